//! One cluster in one rollout.

use std::sync::Arc;

use super::earlier::EarlierVersion;
use crate::api::checkpoint::{RolloutRecord, Version};
use crate::plan::engine::{Reads, Ref};
use crate::plan::fleet::Member;

#[derive(Clone, PartialEq)]
pub struct RolloutTarget {
    pub member: Arc<Member>,
    pub stage: usize,
    /// What Git wants. `None` while a chart has not rendered. It has no commit, so that not every commit changes it.
    pub wanted: Option<Version>,
    pub record: Option<RolloutRecord>,
    /// The member has that record. If not, the record is one for it to store.
    pub is_stored: bool,
    pub basis: Basis,
    /// Set with [`Basis::Earlier`].
    pub earlier: Option<Ref<EarlierVersion>>,
    /// The rollout's templates there are not all known, so a copy with no template may be one of them.
    pub is_unsure: bool,
}

/// What a cluster's works are rendered from.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    Head,
    Earlier,
    /// It gets none, and keeps what it has.
    Unknown,
}

impl RolloutTarget {
    /// The wanted version as a record holds it.
    pub fn wanted_to_store(&self, cx: &Reads) -> Option<Version> {
        let mut wanted = self.wanted.clone()?;
        wanted.revision.commit = cx.commit().to_string();
        Some(wanted)
    }

    /// The commit that the cluster stays on, if it is behind.
    pub fn held_at(&self) -> Option<&str> {
        let record = self.record.as_ref()?;
        (self.basis != Basis::Head).then_some(&record.version.revision.commit)
    }

    /// Whether the Cluster itself differs in the revision that it is held at. Any manifest may then differ too.
    pub fn has_changed_cluster(&self) -> bool {
        let now = &self.member.cluster;
        self.earlier.as_ref().is_some_and(|version| version.revision.cluster(now) != now)
    }

    /// It can be judged and given a version just now.
    pub fn is_reachable(&self) -> bool {
        !self.is_away() && self.member.is_answering() && self.member.is_listed()
    }

    /// It is out of reach for longer than a moment.
    pub fn is_away(&self) -> bool {
        self.member.is_down() || self.member.is_paused || self.member.is_duplicate
    }

    /// It has taken a version since the rollout was last complete.
    pub fn is_on_trial(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.good.is_some() || record.verification.is_some())
    }

    pub fn go_back(&mut self) {
        if let Some(record) = &mut self.record
            && let Some(good) = record.good.take()
        {
            record.version = good;
            record.verification = None;
            record.untried = false;
            self.basis = Basis::Earlier;
        }
    }
}
