//! A preview as text for the terminal. The comment for a pull request uses the same words.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::changes::{Action, Change};
use super::diff::Field;
use super::placements::Workload;
use super::report::Preview;
use super::risks::RiskKind;
use crate::api::kinds::pod_spec_pointer;
use crate::problem::{count, printable, short_commit};
use crate::review::lists::listed;
use crate::review::table::table;
use crate::time::Timestamp;

/// With more clusters than this, the table lists each workload's changes instead of giving each cluster a column.
const COLUMN_LIMIT: usize = 8;

// Terminal styles.
const BOLD: &str = "1";
const BOLD_YELLOW: &str = "1;33";
const GREEN: &str = "32";
const RED: &str = "31";

impl RiskKind {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Deletion => "Deletes",
            Self::HeldPrune => "Held by the prune brake until approved",
            Self::StoredVersion => "Drops a CRD's stored version",
            Self::ImmutableField => "Changes an immutable field",
            Self::NoLongerFits => "Does not fit",
            Self::LostPolicy => "Loses its policy",
            Self::ReplicasMove => "Moves replicas between clusters",
            Self::Cluster => "Clusters",
        }
    }
}

impl Action {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Orphan => "let go",
        }
    }
}

impl Change {
    pub(super) fn title(&self) -> String {
        let held = self.held.as_ref().map(|why| format!("; held, because {why}")).unwrap_or_default();
        let bookkeeping =
            if self.action == Action::Update && self.fields.is_empty() { "; no field of Git's changes" } else { "" };
        format!("{} on {} ({}){held}{bookkeeping}", self.identity, listed(&self.clusters), self.at)
    }

    /// Nearly every object of a chart has version labels, so they get one line.
    pub(super) fn lines(&self) -> Vec<String> {
        let is_folded = |field: &&Field| !self.helm_release.is_empty() && field.is_version_label();
        let (folded, shown): (Vec<_>, Vec<_>) = self.fields.iter().partition(is_folded);
        let mut lines: Vec<_> = shown.into_iter().flat_map(Field::lines).collect();
        if !folded.is_empty() {
            lines.push("  (its version labels change)".into());
        }
        lines
    }

    /// A custom resource counts if its image changes.
    fn is_to_a_workload(&self) -> bool {
        pod_spec_pointer(&self.identity.kind).is_some()
            || self.fields.iter().any(|field| field.path.ends_with(".image"))
    }

    /// Whether the release's block says all that there is to say.
    fn is_summed_up(&self) -> bool {
        let is_unchanged_hook = self.held.is_none() && matches!(&self.fields[..], [field] if field.is_hook());
        self.version_labels_only || is_unchanged_hook && !self.is_resumed
    }
}

impl Workload {
    fn changes_on(&self, cluster: &str) -> bool {
        self.before.get(cluster) != self.after.get(cluster)
    }

    fn cell(&self, cluster: &str) -> String {
        let shown = |share: Option<&u32>| share.map_or("-".into(), ToString::to_string);
        let before = shown(self.before.get(cluster));
        if self.changes_on(cluster) { format!("{before} → {}", shown(self.after.get(cluster))) } else { before }
    }
}

fn age_in_words(seconds: i64) -> String {
    match seconds {
        ..120 => count(seconds, "second"),
        120..7200 => count(seconds / 60, "minute"),
        7200..172_800 => count(seconds / 3600, "hour"),
        _ => count(seconds / 86_400, "day"),
    }
}

impl Preview {
    pub(super) fn headline(&self) -> String {
        let parts = self
            .summary
            .iter()
            .filter(|(_, total)| **total > 0)
            .map(|(action, total)| format!("{total} to {}", action.word()));
        let clusters: BTreeSet<_> = self.changes.iter().flat_map(|change| &change.clusters).collect();
        let changes = if clusters.is_empty() {
            "no changes".into()
        } else {
            format!("{}, on {}", parts.collect::<Vec<_>>().join(", "), count(clusters.len(), "cluster"))
        };
        match self.problems.iter().filter(|problem| problem.is_error()).count() {
            0 => changes,
            errors => format!("{}; {changes}", count(errors, "error")),
        }
    }

    pub(super) fn observation_in_words(&self, now: Timestamp) -> String {
        let Some(source) = &self.observation.source else {
            return "No status is published, so capacity and current placements are assumed.".into();
        };
        let mut words = format!("Observation: {source}");
        if let Some(changed_at) = self.observation.changed_at {
            let seconds = (now.as_second() - changed_at.as_second()).max(0);
            words += &format!(", last changed {} ago", age_in_words(seconds));
        }
        if let Some(commit) = &self.observation.commit {
            words += &format!(", with {} in force", short_commit(commit));
        }
        words + "."
    }

    /// Workloads come first and CRDs last, since a comment leaves out changes from the end.
    pub(super) fn changes_to_show(&self) -> Vec<&Change> {
        let mut changes: Vec<_> = self.changes.iter().filter(|change| !change.is_summed_up()).collect();
        changes.sort_by_cached_key(|change| (change.identity.kind.is_crd(), !change.is_to_a_workload()));
        changes
    }

    /// The row of titles, then a row for each workload whose counts change.
    pub(super) fn rows(&self) -> Vec<Vec<String>> {
        let clusters: BTreeSet<_> =
            self.workloads.iter().flat_map(|workload| workload.before.keys().chain(workload.after.keys())).collect();
        let has_cluster_columns = clusters.len() <= COLUMN_LIMIT;
        let mut titles = vec!["Workload".to_owned()];
        if has_cluster_columns {
            titles.extend(clusters.iter().map(ToString::to_string));
        } else {
            titles.push("Changes".into());
        }
        let mut rows = vec![titles];
        for workload in &self.workloads {
            let mut row = vec![workload.template.clone()];
            if has_cluster_columns {
                row.extend(clusters.iter().map(|cluster| workload.cell(cluster)));
            } else {
                let changed = clusters.iter().filter(|cluster| workload.changes_on(cluster));
                let cells: Vec<_> = changed.map(|cluster| format!("{cluster}: {}", workload.cell(cluster))).collect();
                row.push(cells.join(", "));
            }
            rows.push(row);
        }
        rows
    }

    /// Leaves out the problems, which go to standard error.
    pub fn text(&self, colour: bool, now: Timestamp) -> String {
        let paint = |code: &str, text: &str| {
            if colour { format!("\x1b[{code}m{}\x1b[0m", printable(text)) } else { printable(text) }
        };
        let mut out = format!(
            "{}\n{}\n",
            paint(BOLD, &format!("Plan: {}", self.headline())),
            printable(&format!("{} against {}. {}", self.head, self.base, self.observation_in_words(now)))
        );
        for risks in self.risks.chunk_by(|a, b| a.kind == b.kind) {
            let _ =
                writeln!(out, "\n{}", paint(BOLD_YELLOW, &format!("! {} ({})", risks[0].kind.title(), risks.len())));
            out.extend(risks.iter().map(|risk| format!("  {}\n", printable(&risk.message))));
        }
        out.extend(self.rollouts.iter().map(|rollout| format!("\n{}\n", printable(&rollout.to_string()))));
        if !self.workloads.is_empty() {
            let _ = write!(out, "\n{}", table("", &self.rows()));
        }
        for block in &self.releases {
            let _ = writeln!(out, "\n{}", paint(BOLD, &block.title()));
            for paragraph in block.paragraphs() {
                let _ = writeln!(out, "  {}", paragraph.title);
                out.extend(paragraph.lines.iter().map(|line| format!("    {}\n", printable(line))));
            }
        }
        for change in self.changes_to_show() {
            let _ = writeln!(out, "\n{}", paint(BOLD, &format!("{} {}", change.action.word(), change.title())));
            out.extend(change.lines().into_iter().map(|line| match line.chars().next() {
                Some('+') => paint(GREEN, &line) + "\n",
                Some('-') => paint(RED, &line) + "\n",
                _ => line + "\n",
            }));
        }
        out
    }
}
