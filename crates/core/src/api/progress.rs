//! How far a rollout has come, and what people have decided about it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::digest::Digest;
use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// Digest of what every cluster is to get. A decision holds for one change.
    pub change: String,
    pub state: RolloutState,
    /// Why it has stopped. It completes "the rollout …".
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// Those that have clusters.
    pub stages: Vec<StageStatus>,
    #[serde(skip_serializing_if = "is_default")]
    pub decisions: Vec<Decision>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutState {
    Complete,
    Progressing,
    AwaitingPromotion,
    Halted,
    RolledBack,
    Aborted,
    /// For a window or a cluster.
    #[default]
    #[serde(other)]
    Waiting,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StageStatus {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub needs_promotion: bool,
    pub clusters: Vec<ClusterProgress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterProgress {
    pub name: String,
    pub state: Step,
    /// The commit that it stays on.
    #[serde(skip_serializing_if = "is_default")]
    pub held_at: String,
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_for: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Step {
    Updating,
    Soaking,
    Done,
    Skipped,
    #[default]
    #[serde(other)]
    Waiting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub action: Action,
    pub change: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: String,
    pub by: String,
    /// It has fractions of a second, so that two decisions never have one id.
    #[schemars(with = "String")]
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signature: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Promote,
    Abort,
    /// Lifts a halt or an abort.
    Retry,
}

/// For each rollout, the decisions about the last change that had any.
pub type Decisions = BTreeMap<String, Vec<Decision>>;

impl RolloutState {
    pub fn words(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Progressing => "in progress",
            Self::AwaitingPromotion => "awaiting promotion",
            Self::Waiting => "waiting",
            Self::Halted => "halted",
            Self::RolledBack => "rolled back",
            Self::Aborted => "aborted",
        }
    }

    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Halted | Self::RolledBack | Self::Aborted)
    }
}

impl RolloutStatus {
    pub fn clusters(&self) -> impl Iterator<Item = &ClusterProgress> {
        self.stages.iter().flat_map(|stage| &stage.clusters)
    }

    /// Opens the next manual stage, or has a stopped rollout try again. The error completes "the rollout …".
    ///
    /// A promoted stage that has not started yet is promoted again, so that a command that runs twice opens one stage.
    pub fn promotion(&self, by: &str, at: Timestamp) -> Result<Decision, &'static str> {
        if self.state.is_stopped() {
            return Ok(self.decision(Action::Retry, "", by, at));
        }
        if self.state == RolloutState::Complete {
            return Err("is complete");
        }
        let is_closed = |stage: &&StageStatus| {
            let is_promoted = promotions(&self.decisions).any(|decision| decision.stage == stage.name);
            let has_started = stage.clusters.iter().any(|cluster| cluster.state != Step::Waiting);
            stage.needs_promotion || (is_promoted && !has_started)
        };
        let stage = self.stages.iter().find(is_closed).ok_or("has no manual stage left to open")?;
        Ok(self.decision(Action::Promote, &stage.name, by, at))
    }

    pub fn abort(&self, by: &str, at: Timestamp) -> Result<Decision, &'static str> {
        match self.state {
            RolloutState::Complete => Err("is complete; to undo it, revert its commit"),
            _ => Ok(self.decision(Action::Abort, "", by, at)),
        }
    }

    pub fn decision(&self, action: Action, stage: &str, by: &str, at: Timestamp) -> Decision {
        Decision {
            action,
            change: self.change.clone(),
            stage: stage.into(),
            by: by.into(),
            at,
            signature: String::new(),
        }
    }
}

/// The promotions that count. An abort closes every manual stage again.
pub fn promotions(decisions: &[Decision]) -> impl Iterator<Item = &Decision> {
    let since_abort = decisions.iter().rev().take_while(|decision| decision.action != Action::Abort);
    since_abort.filter(|decision| decision.action == Action::Promote)
}

impl Decision {
    /// Signatures cover this digest and members store it, so the tuple is format.
    pub fn digest(&self) -> Digest {
        Digest::of(&(self.action, &self.change, &self.stage, &self.by, self.at))
    }

    pub fn id(&self) -> String {
        self.digest().short()
    }
}

impl std::fmt::Display for Decision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.action {
            Action::Promote => write!(f, "promoted to {}", self.stage)?,
            Action::Abort => write!(f, "aborted")?,
            Action::Retry => write!(f, "tried again")?,
        }
        write!(f, " by {} at {:.0}", self.by, self.at)
    }
}
