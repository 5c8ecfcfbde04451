//! Calling scripts and webhooks. Agents and the Lua worker receive these types, so their serde names are format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::interpreter::{Operation, Webhook};
use crate::digest::Digest;

#[derive(Clone, Debug, PartialEq)]
pub enum Unanswered {
    /// A script or webhook is working on it. Ask again when the executor reports progress.
    Pending,
    Failed(String),
}

pub type Answer<T> = Result<T, Unanswered>;

/// Keeps planning synchronous: a call answers from memory or says Pending, and never waits.
pub trait Calls: Send + Sync {
    fn call(&self, provider: &Arc<Provider>, request: &Request) -> Answer<Value>;
}

/// One script or webhook.
#[derive(Serialize, Deserialize)]
pub struct Provider {
    /// As messages name it.
    pub(super) name: String,
    pub digest: Digest,
    pub code: Code,
}

#[derive(Serialize, Deserialize)]
pub enum Code {
    Lua(String),
    Webhook(Webhook),
}

/// The reply to a request is an object with the keys that `flotilla interpret` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub operation: Operation,
    pub object: Value,
    /// The member's object for Retain, the count for ReviseReplica, the items for AggregateStatus.
    pub argument: Value,
}
