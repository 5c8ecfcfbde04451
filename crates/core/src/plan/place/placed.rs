//! [`Placed`]: the clusters that one variant is scheduled to.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::recall::{EVICTS, QueuePosition, RESERVES, State, shared_topics};
use crate::api::binding::Binding;
use crate::api::identity::Identity;
use crate::api::ids::ClusterId;
use crate::interpret::Workload;
use crate::plan::catalog::claim::Claimed;
use crate::plan::engine::{Changes, Reads, Ref, Row, Subject, Table, Topic, Unit, Variants};
use crate::plan::interpret::{Interpreted, leaders_of};
use crate::plan::stage::Staged;

pub type Placements = Table<QueuePosition, Variants<Placed>>;

/// Topics: its own object, the release that it leads, and what it shares with other templates.
#[derive(PartialEq)]
pub struct Placed {
    pub interpreted: Ref<Interpreted>,
    pub state: State,
    /// It goes wherever its release's workloads do.
    pub follows_release: bool,
    pub workload: Option<Arc<Workload>>,
    pub binding: Arc<Binding>,
    /// The binding has shares, and not duplicates.
    pub is_divided: bool,
    pub is_stateful: bool,
    /// Clusters that only the status store places it on, against its policy. Nothing is written or removed there.
    pub unvouched: BTreeSet<ClusterId>,
    /// Clusters that give up replicas in a move, and have not reported how many they run.
    pub unheard: BTreeSet<ClusterId>,
    /// The replicas that this plan adds to each cluster.
    pub added: Vec<(ClusterId, u32)>,
    /// How many turns this plan takes from the pace of evictions.
    pub evictions: usize,
}

impl Placed {
    pub fn staged(&self) -> &Staged {
        &self.interpreted.staged
    }

    pub fn claimed(&self) -> &Claimed {
        self.interpreted.claimed()
    }

    /// Whether it is a scheduled workload in the same variant of the same release as `other`.
    pub fn leads(&self, other: &Self) -> bool {
        self.interpreted.leads_release() && leaders_of(self.claimed()) == leaders_of(other.claimed())
    }

    /// The count that Git asks for. `None` for a kind without replicas.
    pub fn replicas(&self) -> Option<u32> {
        self.workload.as_ref().map(|workload| workload.replicas)
    }
}

impl Row for Placed {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics = vec![Topic::Object(&self.claimed().key.identity)];
        topics.extend(shared_topics(self.claimed()));
        if self.interpreted.leads_release() {
            topics.extend(leaders_of(self.claimed()));
        }
        if !self.added.is_empty() {
            topics.push(RESERVES);
        }
        if self.evictions > 0 {
            topics.push(EVICTS);
        }
        topics
    }
}

/// An object's turn changes with its priority, so its row is found by topic.
pub fn placed<'p>(cx: &Reads, placements: &'p Placements, identity: &Identity) -> Option<&'p Variants<Placed>> {
    placements.tagged(cx, Topic::Object(identity)).next().map(|(_, variants)| variants)
}

impl Unit for QueuePosition {
    type Name = Self;

    fn subject(_: &Self) -> Option<Subject<'_>> {
        None
    }

    fn touched(_: &Changes) -> BTreeSet<Self> {
        BTreeSet::new()
    }
}
