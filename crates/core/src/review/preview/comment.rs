//! A preview as Markdown for a pull request. The page always fits in one comment.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::changes::Change;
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
const ROLLOUT_LIMIT: usize = 20;

/// How many items of each list a page shows.
struct Shown {
    changes: usize,
    workloads: usize,
    problems: usize,
    risks_of_each_kind: usize,
}

impl Shown {
    /// Drops a sixth of the least important list. Returns false if there is nothing left to drop.
    fn shrink(&mut self) -> bool {
        let problems_kept = if self.risks_of_each_kind > 0 { PROBLEMS_KEPT } else { 0 };
        let lists = [
            (&mut self.changes, 0),
            (&mut self.workloads, 0),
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
    /// Fits a comment by leaving out diffs, then rows, then problems. Every kind of risk stays, with its count.
    pub fn markdown(&self, template: Option<&str>, now: Timestamp) -> Result<String> {
        let mut problems: Vec<_> = self.problems.iter().collect();
        problems.sort_by_key(|problem| problem.severity);
        let changes: Vec<_> = self.changes.iter().take(ITEM_LIMIT).map(change_values).collect();
        let rollouts: Vec<_> =
            self.rollouts.iter().take(ROLLOUT_LIMIT).map(|rollout| clipped(&rollout.to_string(), 500)).collect();
        let rows = self.rows();
        let mut shown = Shown {
            changes: changes.len(),
            workloads: self.workloads.len().min(ITEM_LIMIT),
            problems: problems.len().min(ITEM_LIMIT),
            risks_of_each_kind: self.risks.len().min(ITEM_LIMIT),
        };
        loop {
            let risks_by_kind = self.risks.chunk_by(|a, b| a.kind == b.kind);
            let risks: Vec<_> = risks_by_kind.map(|risks| risk_values(risks, shown.risks_of_each_kind)).collect();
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
                "changes": changes[..shown.changes],
                "omitted": self.omitted(&shown),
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
    fn omitted(&self, shown: &Shown) -> String {
        let omitted = [
            (self.changes.len() - shown.changes, "change"),
            (self.workloads.len() - shown.workloads, "workload"),
            (self.problems.len() - shown.problems, "problem"),
        ];
        let parts = omitted.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun));
        parts.collect::<Vec<_>>().join(" and ")
    }
}

fn change_values(change: &Change) -> Value {
    let diff = (!change.fields.is_empty())
        .then(|| markdown::fenced("diff", &change.lines().map(|line| line + "\n").collect::<String>()));
    json!({"action": change.action.word(), "title": change.title(), "diff": diff})
}

/// `risks` are all of one kind.
fn risk_values(risks: &[Risk], limit: usize) -> Value {
    let items: Vec<_> = risks.iter().take(limit).map(|risk| clipped(&risk.message, 1000)).collect();
    json!({"title": risks[0].kind.title(), "count": risks.len(), "more": risks.len() - items.len(), "items": items})
}
