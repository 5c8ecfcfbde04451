//! One entry of the history.
//!
//! Stored and sent format: the history file and `/api/v1/history` both hold these types as JSON, and the doc comments
//! appear in the OpenAPI document. A field or variant that is renamed needs `#[serde(rename)]`.

use flotilla_core::problem::clipped;
use flotilla_core::time::Timestamp;
use flotilla_repo::source::Revision;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const CHANGE_LIMIT: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "HistoryEntry")]
pub struct Entry {
    #[schemars(with = "String")]
    pub(super) at: Timestamp,
    pub kind: Kind,
    pub title: String,
    /// A commit's author, or who acted.
    pub who: String,
    pub commit: String,
    pub(super) outcome: Option<Outcome>,
    /// The first error, if it failed.
    pub(super) cause: String,
    /// From its fetch to its outcome.
    pub(super) seconds: Option<f64>,
    pub changes: Vec<TemplateChange>,
    /// Writes that are not listed.
    pub(super) more: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "HistoryKind")]
pub enum Kind {
    #[default]
    Commit,
    Failover,
    Drift,
    Action,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CommitOutcome")]
pub(super) enum Outcome {
    Deploying,
    /// All of it is applied, and not all is healthy.
    Applied,
    Deployed,
    Failed,
    /// It did not load.
    Refused,
    Replaced,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Change")]
pub struct TemplateChange {
    action: String,
    pub template: String,
    pub clusters: Vec<String>,
}

impl Entry {
    pub(super) fn of_commit(revision: &Revision, id: &str, outcome: Outcome) -> Self {
        let mut entry = Self { commit: id.into(), outcome: Some(outcome), ..Self::default() };
        match &revision.commit {
            Some(commit) => {
                entry.title = clipped(&commit.summary, 300);
                entry.who = clipped(&commit.author, 100);
            }
            None => entry.title = "The folder as it is".into(),
        }
        entry
    }

    pub(super) fn add_change(&mut self, action: &str, template: String, cluster: &str) {
        let known = self.changes.iter_mut().find(|change| change.action == action && change.template == template);
        if let Some(change) = known {
            if !change.clusters.iter().any(|known| known == cluster) {
                change.clusters.push(cluster.into());
            }
        } else if self.changes.len() >= CHANGE_LIMIT {
            self.more += 1;
        } else {
            self.changes.push(TemplateChange { action: action.into(), template, clusters: vec![cluster.into()] });
        }
    }
}
