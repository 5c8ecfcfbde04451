//! The names of everything that a job can read: the inputs, and the topics by which rows are found.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use crate::api::checkpoint::PinnedRevision;
use crate::api::identity::{GroupKind, Identity};
use crate::api::release_record::HelmName;

/// Keys are kept as hashes, which spares storing their text for each reader.
pub type Hashed = u64;

/// The seed is random, so that nobody can write two names with one hash. No result depends on the order of hashes.
pub fn hash_of(value: impl Hash) -> Hashed {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(value)
}

/// The unit that a key is about. A change to the key plans that unit in every later stage, so a unit need not record
/// what it reads of itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject<'a> {
    Object(&'a Identity),
    Release(&'a str),
    Rollout(&'a str),
    Cluster(&'a str),
    Policy(&'a Identity),
}

/// A part of what the planner is given.
#[derive(Clone, Copy, Hash)]
pub enum Input<'a> {
    // From Git.
    Templates(&'a Identity),
    /// Which templates of a kind a namespace has.
    TemplateNames(&'a GroupKind, &'a str),
    HasTemplates,
    /// The policies of any kind that select by this namespace, kind and name.
    PolicyBucket(Hashed),
    Policy(&'a Identity),
    OverrideNames,
    SuspendingPolicies,
    /// What the Fleet file says is never propagated.
    Skips,
    Release(&'a str),
    UnrenderedReleases,
    Rollout(&'a str),
    AllRollouts,
    Rebalancers(&'a Identity),
    SharedService(&'a Identity),
    Commit,
    EarlierRevision(&'a PinnedRevision),

    // From the members and the status store.
    /// Everything in [`crate::plan::fleet::Fleet`].
    Fleet,
    Apis(&'a str),
    Capacity(&'a str),
    /// All that one member has reported.
    Member(&'a str),
    /// One object's copies, on all members.
    Copies(&'a Identity),
    Bindings(&'a Identity),
    RolloutRecords(&'a str),
    HookRuns(&'a str),
    /// One release's records, on all members.
    ReleaseRecords(&'a HelmName),
    /// Whether the members' records of releases have been read.
    RecordsRead,
    Surveys,
    Decisions(&'a str),
    /// The signs of another revision, while this one is unconfirmed.
    Evidence,

    // From the operator and the process.
    BrakeAndGrants,
    Explain(&'a Identity),
    Clock,
    /// The clock has been set back.
    Rewind,
    AnythingPending,
}

impl<'a> Input<'a> {
    pub fn subject(self) -> Option<Subject<'a>> {
        match self {
            Self::Templates(identity)
            | Self::Rebalancers(identity)
            | Self::SharedService(identity)
            | Self::Copies(identity)
            | Self::Bindings(identity)
            | Self::Explain(identity) => Some(Subject::Object(identity)),
            Self::Release(name) | Self::HookRuns(name) => Some(Subject::Release(name)),
            Self::Rollout(name) | Self::RolloutRecords(name) | Self::Decisions(name) => Some(Subject::Rollout(name)),
            Self::Member(name) => Some(Subject::Cluster(name)),
            Self::Policy(identity) => Some(Subject::Policy(identity)),
            _ => None,
        }
    }
}

/// A label on a row, by which other units find it. Each table has its own topics, and says what they mean there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic<'a> {
    Object(&'a Identity),
    Release(&'a str),
    Rollout(&'a str),
    Cluster(&'a str),
    Name(&'a str),
    Namespace(&'a str),
    KindIn(&'a GroupKind, &'a str),
    NamespaceOn(&'a str, &'a str),
    /// A hash, with what it is of.
    Other(&'static str, Hashed),
}

impl<'a> Topic<'a> {
    /// For a topic that only one or two stages know.
    pub fn other(what: &'static str, which: impl Hash) -> Self {
        Self::Other(what, hash_of(which))
    }

    pub fn subject(self) -> Option<Subject<'a>> {
        match self {
            Self::Object(identity) => Some(Subject::Object(identity)),
            Self::Release(name) => Some(Subject::Release(name)),
            Self::Rollout(name) => Some(Subject::Rollout(name)),
            Self::Cluster(name) => Some(Subject::Cluster(name)),
            _ => None,
        }
    }
}
