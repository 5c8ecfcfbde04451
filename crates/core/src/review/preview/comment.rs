//! A preview as Markdown for a pull request. The page always fits in one comment.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::changes::Change;
use super::releases::Paragraph;
use super::report::Preview;
use super::risks::Risk;
use crate::problem::{clipped, count};
use crate::review::markdown;
use crate::time::Timestamp;

/// GitHub takes 65,536 characters in a comment, the fewest of the forges.
const COMMENT_LIMIT: usize = 60_000;
/// No comment has room for more than this many of anything.
const ITEM_LIMIT: usize = 2000;
/// This many problems are kept for as long as any line of a list of risks is.
const PROBLEMS_KEPT: usize = 10;
/// Each section of a release keeps this many lines for as long as any release is shown.
const RELEASE_LINES_KEPT: usize = 3;
const ROLLOUT_LIMIT: usize = 20;

/// How many items of each list a page shows.
struct Shown {
    changes: usize,
    /// The first changes, which are all but those of CRDs.
    changes_before_crds: usize,
    workloads: usize,
    lines_of_each_section: usize,
    releases: usize,
    problems: usize,
    risks_of_each_kind: usize,
}

impl Shown {
    /// Drops a sixth of the least important list. Returns false if there is nothing left to drop.
    fn shrink(&mut self) -> bool {
        let problems_kept = if self.risks_of_each_kind > 0 { PROBLEMS_KEPT } else { 0 };
        // Dropping the CRDs often makes room for all the rest.
        let changes_kept = if self.changes > self.changes_before_crds { self.changes_before_crds } else { 0 };
        let lists = [
            (&mut self.changes, changes_kept),
            (&mut self.workloads, 0),
            (&mut self.lines_of_each_section, RELEASE_LINES_KEPT),
            (&mut self.releases, 0),
            (&mut self.problems, problems_kept),
            (&mut self.risks_of_each_kind, 0),
        ];
        for (length, floor) in lists {
            if *length > floor {
                *length = floor.max(*length * 5 / 6);
                return true;
            }
        }
        false
    }
}

impl Preview {
    /// Fits a comment by leaving out diffs, rows, releases and problems, in that order. Every kind of risk stays.
    pub fn markdown(&self, template: Option<&str>, now: Timestamp) -> Result<String> {
        let mut problems: Vec<_> = self.problems.iter().collect();
        problems.sort_by_key(|problem| problem.severity);
        let all_changes = self.changes_to_show();
        let changes: Vec<_> = all_changes.iter().take(ITEM_LIMIT).map(|change| change_values(change)).collect();
        let releases: Vec<_> =
            self.releases.iter().take(ITEM_LIMIT).map(|block| (block.title(), block.paragraphs())).collect();
        let sections = releases.iter().flat_map(|(_, paragraphs)| paragraphs);
        let longest_section = sections.map(|paragraph| paragraph.lines.len()).max().unwrap_or(0);
        let rollouts: Vec<_> =
            self.rollouts.iter().take(ROLLOUT_LIMIT).map(|rollout| clipped(&rollout.to_string(), 500)).collect();
        let rows = self.rows();
        let mut shown = Shown {
            changes: changes.len(),
            changes_before_crds: all_changes.partition_point(|change| !change.identity.kind.is_crd()),
            workloads: self.workloads.len().min(ITEM_LIMIT),
            lines_of_each_section: longest_section.min(ITEM_LIMIT),
            releases: releases.len(),
            problems: problems.len().min(ITEM_LIMIT),
            risks_of_each_kind: self.risks.len().min(ITEM_LIMIT),
        };
        loop {
            let risks_by_kind = self.risks.chunk_by(|a, b| a.kind == b.kind);
            let risks: Vec<_> = risks_by_kind.map(|risks| risk_values(risks, shown.risks_of_each_kind)).collect();
            let blocks = releases[..shown.releases].iter();
            let blocks: Vec<_> = blocks
                .map(|(title, paragraphs)| release_values(title, paragraphs, shown.lines_of_each_section))
                .collect();
            // Users' own templates read these names.
            let values = json!({
                "headline": self.headline(),
                "base": self.base,
                "head": self.head,
                "observation": self.observation_in_words(now),
                "risks": risks,
                "problems": problems[..shown.problems],
                "rollouts": rollouts,
                "more_rollouts": self.rollouts.len() - rollouts.len(),
                "columns": rows[0],
                "rows": rows[1..][..shown.workloads],
                "releases": blocks,
                "changes": changes[..shown.changes],
                "omitted": self.omitted(all_changes.len(), &shown),
            });
            let page = match template {
                Some(custom) => markdown::render_custom(custom, &values)?,
                None => markdown::render(include_str!("comment.md.hbs"), &values)?,
            };
            if page.len() <= COMMENT_LIMIT {
                return Ok(page);
            }
            if !shown.shrink() {
                bail!("the template's own text is longer than a comment may be");
            }
        }
    }

    /// Such as "3 changes and 1 problem". Empty if everything is shown.
    fn omitted(&self, change_count: usize, shown: &Shown) -> String {
        let omitted = [
            (change_count - shown.changes, "change"),
            (self.workloads.len() - shown.workloads, "workload"),
            (self.releases.len() - shown.releases, "release"),
            (self.problems.len() - shown.problems, "problem"),
        ];
        let parts = omitted.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun));
        parts.collect::<Vec<_>>().join(" and ")
    }
}

fn change_values(change: &Change) -> Value {
    let diff = (!change.fields.is_empty()).then(|| markdown::fenced("diff", &(change.lines().join("\n") + "\n")));
    json!({"action": change.action.word(), "title": change.title(), "diff": diff})
}

fn release_values(title: &str, paragraphs: &[Paragraph], limit: usize) -> Value {
    let mut sections = Vec::new();
    for Paragraph { title, lines } in paragraphs {
        let items = &lines[..limit.min(lines.len())];
        sections.push(json!({"title": title, "more": lines.len() - items.len(), "items": items}));
    }
    json!({"title": title, "sections": sections})
}

/// `risks` are all of one kind.
fn risk_values(risks: &[Risk], limit: usize) -> Value {
    let items: Vec<_> = risks.iter().take(limit).map(|risk| clipped(&risk.message, 1000)).collect();
    json!({"title": risks[0].kind.title(), "count": risks.len(), "more": risks.len() - items.len(), "items": items})
}
