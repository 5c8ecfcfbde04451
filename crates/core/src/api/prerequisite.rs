//! What `flotilla.dev/depends-on` names.

use serde::{Deserialize, Serialize};

use super::identity::{GroupKind, Identity};
use super::marks;
use super::names::{is_dns_label, is_kind, is_path_segment};
use super::object::Head;

pub(crate) const HINT: &str = "write Kind/name, Kind/namespace/name or Kind.group/name, with commas between several";
const LIMIT: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Prerequisite {
    /// `Kind` or `Kind.group`.
    kind: String,
    namespace: String,
    pub name: String,
}

impl Prerequisite {
    /// `default_namespace` is for a text that names no namespace.
    pub fn parse(text: &str, default_namespace: &str) -> Option<Self> {
        let default_namespace = if default_namespace.is_empty() { "default" } else { default_namespace };
        let (kind, namespace, name) = match text.trim().split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, default_namespace, name),
            [kind, namespace, name] => (kind, namespace, name),
            _ => return None,
        };
        let is_valid = is_kind(kind.split('.').next()?) && is_dns_label(namespace) && is_path_segment(name);
        is_valid.then(|| Self { kind: kind.into(), namespace: namespace.into(), name: name.into() })
    }

    /// What an object's annotation lists. `None` if the annotation is not valid.
    pub(crate) fn all_of(object: &impl Head) -> Option<Vec<Self>> {
        let Some(list) = object.annotation(marks::DEPENDS_ON) else { return Some(Vec::new()) };
        let namespace = object.namespace().unwrap_or_default();
        let all: Vec<_> = list.split(',').map(|text| Self::parse(text, namespace)).collect::<Option<_>>()?;
        (all.len() <= LIMIT).then_some(all)
    }

    /// Whether this refers to `identity`. A kind with no group matches that kind in any group.
    pub fn names(&self, identity: &Identity) -> bool {
        let (kind, group) = self.kind.split_once('.').unwrap_or((&self.kind, &identity.kind.group));
        *self.name == *identity.name
            && kind.eq_ignore_ascii_case(&identity.kind.kind)
            && group == &*identity.kind.group
            && ["", &self.namespace].contains(&&*identity.namespace)
    }

    /// The identities of one kind that this refers to.
    pub(crate) fn identities(&self, kind: &GroupKind) -> Vec<Identity> {
        if !self.kind.split('.').next().is_some_and(|name| name.eq_ignore_ascii_case(&kind.kind)) {
            return Vec::new();
        }
        let identity = |namespace: &str| Identity {
            kind: kind.clone(),
            namespace: namespace.into(),
            name: self.name.as_str().into(),
        };
        ["", &self.namespace].into_iter().map(identity).filter(|identity| self.names(identity)).collect()
    }
}

impl std::fmt::Display for Prerequisite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.kind, self.namespace, self.name)
    }
}
