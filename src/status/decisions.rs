//! Stored format: `decisions.yaml`, the file of promotions, aborts and approvals.
//!
//! People's commands add to the file, and the reconciler copies it into each status commit. Field names must not
//! change.

use anyhow::{Result, ensure};
use flotilla_core::api::approval::{Approval, Deletion};
use flotilla_core::api::is_default;
use flotilla_core::api::progress::{Decision, Decisions};
use flotilla_core::yaml;
use serde::{Deserialize, Serialize};

pub const FILE: &str = "decisions.yaml";
const FORMAT_VERSION: u32 = 1;
/// For one change to one rollout.
const DECISION_LIMIT: usize = 200;
const APPROVAL_LIMIT: usize = 50;

/// All decisions that are kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordedDecisions {
    pub rollouts: Decisions,
    #[serde(skip_serializing_if = "is_default")]
    pub approvals: Vec<Approval>,
}

/// A new decision, to be added to [`RecordedDecisions`].
#[derive(Clone)]
pub enum Entry {
    Rollout {
        name: String,
        decision: Decision,
    },
    Approval {
        approval: Approval,
        /// All deletions that are held now. An earlier approval of none of them has had its effect, and is dropped.
        held: Vec<Deletion>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DecisionsFile {
    format_version: u32,
    #[serde(flatten)]
    decided: RecordedDecisions,
}

/// `None` if the file is damaged. A newer format is an error, since writing the file again would lose what it says.
pub fn read(bytes: &[u8]) -> Result<Option<RecordedDecisions>> {
    let Some(document) = yaml::read(FILE, bytes, &mut Vec::new()).pop() else { return Ok(None) };
    let found = document.value["formatVersion"].as_u64().unwrap_or(0);
    ensure!(
        found <= FORMAT_VERSION.into(),
        "{FILE} is in format {found}, and this Flotilla reads up to {FORMAT_VERSION}; upgrade it"
    );
    Ok(serde_json::from_value::<DecisionsFile>(document.value).ok().map(|file| file.decided))
}

pub fn write(decided: &RecordedDecisions) -> String {
    yaml::write(&DecisionsFile { format_version: FORMAT_VERSION, decided: decided.clone() })
}

impl RecordedDecisions {
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        match entry {
            Entry::Rollout { name, decision } => {
                let list = self.rollouts.entry(name.clone()).or_default();
                // Decisions about earlier changes no longer matter.
                list.retain(|earlier| earlier.change == decision.change);
                ensure!(list.len() < DECISION_LIMIT, "this change has had {DECISION_LIMIT} decisions; push a new one");
                list.push(decision.clone());
            }
            Entry::Approval { approval, held } => {
                let is_held = |approved: &Deletion| held.iter().any(|other| other.is_same(approved));
                self.approvals.retain(|earlier| earlier.deletions.iter().any(is_held));
                self.approvals.push(approval.clone());
                let excess = self.approvals.len().saturating_sub(APPROVAL_LIMIT);
                self.approvals.drain(..excess);
            }
        }
        Ok(())
    }

    /// Adds what another store has. Each rollout's decisions end up the oldest first.
    pub fn absorb(&mut self, other: &Self) {
        for (rollout, more) in &other.rollouts {
            let list = self.rollouts.entry(rollout.clone()).or_default();
            list.extend(more.iter().cloned());
            list.sort_by_key(|decision| decision.at);
        }
        self.approvals.extend(other.approvals.iter().cloned());
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rollout { name, decision } => write!(f, "Rollout {name} {decision}"),
            Self::Approval { approval, .. } => {
                let how_many = flotilla_core::problem::count(approval.deletions.len(), "deletion");
                write!(f, "{how_many} approved by {} at {}", approval.by, approval.at)
            }
        }
    }
}
