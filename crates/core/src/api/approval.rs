//! Held deletions, and people's approvals of them. An approval is for named objects, and is spent once.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::identity::{GroupKind, Identity};
use super::is_default;
use crate::digest::Digest;
use crate::problem::count;
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DeletionAction")]
pub enum Action {
    #[default]
    Delete,
    /// Delete and create again, because an immutable field has changed.
    Recreate,
    /// Lower the replicas of a StatefulSet that then deletes their claims.
    ScaleDown,
    /// Deploy to a cluster whose inventory names another repository, branch or path.
    TakeOver,
    /// Upgrade a HelmRelease whose generated passwords cannot be kept.
    Regenerate,
}

impl Action {
    /// How inventories name this action on one instance of an object. The variant's serde name is hashed, so it is format.
    pub fn key(self, identity: &Identity, instance: &str) -> String {
        Digest::of(&(self, identity.canonical(), instance)).short()
    }
}

/// One thing that Flotilla would destroy on one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Deletion {
    pub cluster: String,
    pub action: Action,
    #[serde(skip_serializing_if = "is_default")]
    pub group: String,
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
    /// Tells the object from a later one of its name. It starts with the uid, or is the source that is taken over from.
    pub instance: String,
    /// Why it is held.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// What would go with it.
    #[serde(skip_serializing_if = "is_default")]
    pub collateral: Collateral,
}

impl Deletion {
    pub fn new(cluster: &str, action: Action, identity: &Identity, instance: String) -> Self {
        Self {
            cluster: cluster.into(),
            action,
            group: identity.kind.group.to_string(),
            kind: identity.kind.kind.to_string(),
            namespace: identity.namespace.to_string(),
            name: identity.name.to_string(),
            instance,
            ..Self::default()
        }
    }

    pub fn identity(&self) -> Identity {
        let kind = GroupKind { group: self.group.as_str().into(), kind: self.kind.as_str().into() };
        Identity { kind, namespace: self.namespace.as_str().into(), name: self.name.as_str().into() }
    }

    pub fn key(&self) -> String {
        self.action.key(&self.identity(), &self.instance)
    }

    /// Whether both are the same action on the same instance, whatever is known of it.
    pub fn is_same(&self, other: &Self) -> bool {
        self.action == other.action
            && self.instance == other.instance
            && self.cluster == other.cluster
            && self.identity() == other.identity()
    }
}

/// Completes "approved …".
impl std::fmt::Display for Deletion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.action {
            Action::Delete => write!(f, "deleting {} on {}", self.identity(), self.cluster)?,
            Action::Recreate => write!(f, "recreating {} on {}", self.identity(), self.cluster)?,
            Action::ScaleDown => write!(f, "scaling {} down on {}", self.identity(), self.cluster)?,
            Action::TakeOver => write!(f, "taking {} over from {}", self.cluster, self.instance)?,
            Action::Regenerate => write!(f, "new generated values for {} on {}", self.identity(), self.cluster)?,
        }
        if !self.collateral.is_empty() {
            write!(f, ", which takes along {}", self.collateral)?;
        }
        Ok(())
    }
}

/// The objects that a deletion destroys beside its own: what is in a Namespace or of a CRD, and the claims that it owns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Collateral {
    pub count: usize,
    /// The first few, claims before the rest.
    #[serde(skip_serializing_if = "is_default")]
    pub names: Vec<String>,
    /// When the newest was created.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub newest: Option<Timestamp>,
    /// The kinds that could not be listed, and of which there may be any number.
    #[serde(skip_serializing_if = "is_default")]
    pub unlisted: Vec<String>,
}

impl Collateral {
    pub const SHOWN_NAMES: usize = 20;

    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.unlisted.is_empty()
    }

    pub fn extent(&self) -> Extent {
        Extent { count: self.count, newest: self.newest, unlisted: self.unlisted.len() }
    }
}

impl std::fmt::Display for Collateral {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut parts = self.names.clone();
        if self.count > self.names.len() {
            parts.push(count(self.count - self.names.len(), "more object"));
        }
        match &self.unlisted[..] {
            [] => {}
            [kind] => parts.push(format!("any {kind}, which Flotilla cannot list")),
            kinds => parts.push(format!("any object of {} that Flotilla cannot list", count(kinds.len(), "kind"))),
        }
        f.write_str(&parts.join(", "))
    }
}

/// How much collateral an approval covers. Signatures cover these fields, so their names and order are format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extent {
    #[serde(skip_serializing_if = "is_default")]
    count: usize,
    #[serde(skip_serializing_if = "is_default")]
    newest: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    unlisted: usize,
}

impl Extent {
    /// Objects may have gone since the approval, but none may have come.
    pub fn covers(&self, collateral: &Collateral) -> bool {
        collateral.count <= self.count && collateral.newest <= self.newest && collateral.unlisted.len() <= self.unlisted
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DeletionApproval")]
pub struct Approval {
    /// The revision at which the deletions were held.
    pub commit: String,
    pub by: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub deletions: Vec<Deletion>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signature: String,
}

impl Approval {
    pub fn new(commit: &str, by: &str, at: Timestamp, deletions: Vec<Deletion>) -> Self {
        let deletions = deletions.into_iter().map(|deletion| Deletion { reason: String::new(), ..deletion }).collect();
        Self { commit: commit.into(), by: by.into(), at, deletions, signature: String::new() }
    }

    /// A digest of all that the approval allows. Signatures cover it, so the tuple is format.
    pub fn digest(&self) -> Digest {
        let allowed = |deletion: &Deletion| (deletion.cluster.clone(), deletion.key(), deletion.collateral.extent());
        Digest::of(&(&self.commit, &self.by, self.at, self.deletions.iter().map(allowed).collect::<Vec<_>>()))
    }
}
