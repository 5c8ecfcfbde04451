//! The requests that a member's task makes about one object, as data, and how they end.

use std::sync::Arc;

use flotilla_core::api::approval::Extent;
use flotilla_core::api::identity::Identity;
use flotilla_core::interpret::Interpreter;
use flotilla_core::json::map_at;
use flotilla_core::plan::{Removal, Survey, Work};
use serde_json::Value;

use super::live::LiveObject;
use super::messages::Outcome;
use crate::client::discovery::{Discovery, Served};

/// A busy controller can change an object between our read and our write several times over.
pub const WRITE_ATTEMPTS: usize = 8;
pub const UNREADABLE: &str = "the live object is nested too deeply to be read";
pub const PAUSED: &str = "paused by flotilla.dev/paused on the live object";

pub enum Request {
    Apply(Box<ApplyRequest>),
    Remove(Box<RemoveRequest>),
    /// Read the object, and say what applying the work would do.
    DiffLive(Box<DiffRequest>),
}

pub struct ApplyRequest {
    pub identity: Identity,
    pub served: Served,
    pub work: Work,
    pub interpreter: Arc<Interpreter>,
    /// The live object, if a watch has seen it.
    pub live: Option<Value>,
    /// The object probably exists without our label, so a read is cheaper than a refused create.
    pub read_first: bool,
    /// With none, the object is never deleted to be created again.
    pub recreation: Option<Allowance>,
    /// The claims that a scale-down may lose. `None` for a dry run, which loses none.
    pub approved_loss: Option<Extent>,
}

pub struct RemoveRequest {
    pub path: String,
    pub removal: Removal,
    pub live: Value,
    pub allowance: Allowance,
}

pub struct DiffRequest {
    pub identity: Identity,
    pub path: String,
    pub work: Work,
}

/// What one deletion may take along, and the kinds to look for that in.
pub struct Allowance {
    pub approved: Extent,
    pub discovery: Arc<Discovery>,
}

/// How a [`Request`] ended.
pub struct Reply {
    pub outcome: Outcome,
    /// The object, if the server returned one.
    pub object: Option<LiveObject>,
    pub written: Option<Written>,
    /// What stood in the way of a deletion or a recreation.
    pub survey: Option<Box<Survey>>,
}

#[derive(Clone, Copy)]
pub enum Written {
    Created,
    Updated,
    /// Deleted or orphaned.
    Removed,
}

impl From<Outcome> for Reply {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, object: None, written: None, survey: None }
    }
}

/// Makes a write fail with 409 unless the object is still exactly `live`.
pub fn conditional(mut body: Value, live: &Value) -> Value {
    let metadata = map_at(&mut body, &["metadata"]);
    for key in ["uid", "resourceVersion"] {
        metadata.insert(key.into(), live["metadata"][key].clone());
    }
    body
}
