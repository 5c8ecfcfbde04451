//! What the planner is given.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::gate::brake::Brake;
use super::grant::Grant;
use super::observed::Observed;
use crate::api::identity::Identity;
use crate::api::ids::{RevisionId, SourceId};
use crate::desired::Desired;
use crate::interpret::Interpreter;
use crate::time::Timestamp;

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub desired: &'a Arc<Desired>,
    pub observed: &'a Observed,
    pub interpreter: &'a Interpreter,
    pub options: &'a Options,
    pub now: Timestamp,
}

/// What the operator decides, and a commit cannot.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub fleet: String,
    /// Members are connected. Offline, a previous binding is believed without their word for it.
    pub online: bool,
    /// Members are connected, and store nothing.
    pub observe_only: bool,
    pub source: SourceId,
    /// The active revision, and the one before it.
    pub commit: RevisionId,
    pub previous_commit: Option<RevisionId>,
    pub brake: Brake,
    pub grants: Vec<Grant>,
    /// This revision was active before a restart, and the remote has not said that it still is.
    pub unconfirmed: bool,
    /// The templates to record a trace for.
    pub explain: BTreeSet<Identity>,
    /// Evict everything that is due at once, to see where a failover ends.
    pub unpaced: bool,
}
