//! The preview itself. Its JSON is the output of `flotilla plan`, so the serde names are format.

use std::collections::BTreeMap;

use serde::Serialize;

use super::changes::{self, Action, Change};
use super::placements::{self, Workload};
use super::releases::{self, Block};
use super::revision::Revision;
use super::risks::{self, Risk, RiskKind};
use super::stages::{self, Rollout};
use crate::desired::Desired;
use crate::plan::{Observed, Plan};
use crate::problem::Problem;
use crate::time::Timestamp;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    format_version: u32,
    pub base: String,
    pub head: String,
    pub observation: Observation,
    /// How many copies each action affects.
    pub(super) summary: BTreeMap<Action, usize>,
    /// Sorted, so that risks of one kind are together.
    pub(super) risks: Vec<Risk>,
    pub(super) workloads: Vec<Workload>,
    pub(super) rollouts: Vec<Rollout>,
    pub(super) releases: Vec<Block>,
    pub changes: Vec<Change>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    /// The branch or file, or `None` if nothing is known of the fleet.
    pub source: Option<String>,
    pub changed_at: Option<Timestamp>,
    /// The commit that was active then.
    pub commit: Option<String>,
}

/// `applied` is what [`super::as_applied`] gave, and what the head was planned against.
pub fn compare(base: (&Desired, &Plan), head: (&Desired, &Plan), applied: &Observed) -> Preview {
    let base = Revision { desired: base.0, plan: base.1 };
    let head = Revision { desired: head.0, plan: head.1 };
    let changes = changes::between(base, head, applied);
    let mut summary =
        BTreeMap::from([Action::Create, Action::Update, Action::Delete, Action::Orphan].map(|action| (action, 0)));
    for change in &changes {
        *summary.entry(change.action).or_default() += change.clusters.len();
    }
    let mut risks = risks::of_changes(base, head, &changes);
    risks.extend(risks::of_scaling_down(head.plan));
    risks.extend(risks::of_clusters(base.plan, head.plan));
    let workloads = placements::compare(base, head, &changes, &mut risks);
    risks.sort();
    let rollouts = stages::of(base, head, &changes);
    let releases = releases::blocks(base, head, applied, &changes);
    Preview { format_version: 1, summary, risks, workloads, rollouts, releases, changes, ..Preview::default() }
}

impl Preview {
    pub fn may_change_members(&self) -> bool {
        !self.changes.is_empty() || self.risks.iter().any(|risk| risk.kind == RiskKind::Deletion)
    }
}
