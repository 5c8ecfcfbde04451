//! What makes two objects the same object.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::object::Head;
use crate::intern::shared;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKind {
    pub group: Arc<str>,
    pub kind: Arc<str>,
}

impl GroupKind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { group: shared(group_of(api_version)), kind: shared(kind) }
    }

    pub fn of(object: &Value) -> Self {
        Self::of_head(object)
    }

    pub(crate) fn of_head(object: &impl Head) -> Self {
        Self::new(object.api_version(), object.kind())
    }

    pub fn pair(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn is_namespace(&self) -> bool {
        self.pair() == ("", "Namespace")
    }

    pub fn is_secret(&self) -> bool {
        self.pair() == ("", "Secret")
    }

    pub fn is_job(&self) -> bool {
        self.pair() == ("batch", "Job")
    }

    pub fn runs_once(&self) -> bool {
        self.is_job() || self.pair() == ("", "Pod")
    }

    pub fn is_crd(&self) -> bool {
        self.pair() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { write!(f, "{}", self.kind) } else { write!(f, "{}.{}", self.kind, self.group) }
    }
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// An object's kind, namespace and name, but not its version. The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub kind: GroupKind,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Identity {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: GroupKind::new(api_version, kind), namespace: shared(namespace), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        Self::of_head(object)
    }

    pub(crate) fn of_head(object: &impl Head) -> Self {
        Self::new(object.api_version(), object.kind(), object.namespace().unwrap_or_default(), object.name())
    }

    /// Unambiguous text. Stored digests hash it, so it is format.
    pub fn canonical(&self) -> String {
        format!("{}/{}/{}/{}", self.kind.group, self.kind.kind, self.namespace, self.name)
    }
}

/// The order that `derive` would give, but faster. Every lookup compares identities, and most of
/// their parts are the same text in memory.
impl Ord for Identity {
    fn cmp(&self, other: &Self) -> Ordering {
        let compare =
            |a: &Arc<str>, b: &Arc<str>| if Arc::ptr_eq(a, b) { Ordering::Equal } else { a.bytes().cmp(b.bytes()) };
        compare(&self.kind.group, &other.kind.group)
            .then_with(|| compare(&self.kind.kind, &other.kind.kind))
            .then_with(|| compare(&self.namespace, &other.namespace))
            .then_with(|| compare(&self.name, &other.name))
    }
}

impl PartialOrd for Identity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.kind, self.name),
        }
    }
}

/// A binding's key: variants of one identity differ by the folder that their policy is confined to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BindingKey {
    pub identity: Identity,
    pub path: Arc<str>,
}

impl BindingKey {
    /// Sorts before every other key of the identity.
    pub fn first_of(identity: &Identity) -> Self {
        Self { identity: identity.clone(), path: Arc::default() }
    }
}

impl fmt::Display for BindingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.path {
            "" => write!(f, "{}", self.identity),
            path => write!(f, "{} ({path})", self.identity),
        }
    }
}
