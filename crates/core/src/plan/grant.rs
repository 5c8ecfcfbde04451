//! An approval that has been checked against the active revision.

use std::collections::BTreeSet;

use super::observed::MemberState;
use crate::api::approval::Approval;

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Members remember it by this.
    pub id: String,
    pub approval: Approval,
    /// The members that note it as spent, even if it has come to cover nothing. A trailer names none, and so means all.
    clusters: Option<BTreeSet<String>>,
}

impl Grant {
    pub fn of_list(approval: Approval) -> Self {
        let clusters = approval.deletions.iter().map(|deletion| deletion.cluster.clone()).collect();
        Self { id: approval.digest().short(), approval, clusters: Some(clusters) }
    }

    pub fn of_trailer(commit: &str, approval: Approval) -> Self {
        Self { id: commit.chars().take(16).collect(), approval, clusters: None }
    }

    /// Whether it concerns this member, which has not stored it yet.
    pub fn is_open_on(&self, cluster: &str, live: &MemberState) -> bool {
        let is_concerned = self.clusters.as_ref().is_none_or(|clusters| clusters.contains(cluster));
        is_concerned && !live.has_old_agent && !live.notes.approvals.spent.contains(&self.id)
    }
}
