//! What a block can say of a release on one cluster. These types are in the JSON of `flotilla plan`.

use serde::Serialize;

use crate::api::identity::Identity;
use crate::api::release::ChartVersion;
use crate::desired::MemberUse;
use crate::review::preview::changes::Action;
use crate::review::preview::crds::VersionChanges;

/// In the order in which a block shows them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Section {
    Charts,
    Images,
    Hooks,
    Crds,
    Rbac,
    Webhooks,
    Secrets,
    VersionLabelsOnly,
    FromMembers,
}

impl Section {
    pub const ALL: [Self; 9] = [
        Self::Charts,
        Self::Images,
        Self::Hooks,
        Self::Crds,
        Self::Rbac,
        Self::Webhooks,
        Self::Secrets,
        Self::VersionLabelsOnly,
        Self::FromMembers,
    ];
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub(super) enum Fact {
    Chart(ChartChange),
    Image(ImageChange),
    Hooks(HookEvent),
    Crd(CrdChange),
    /// CRDs that change, but not in their versions.
    SameVersions {
        objects: Vec<String>,
    },
    Rbac(Note),
    Webhook(Note),
    Secret(SecretChange),
    VersionLabelsOnly {
        objects: Vec<String>,
    },
    Member(FromMember),
}

/// What a preview cannot know.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct FromMember {
    pub lookups: Vec<String>,
    pub draws: bool,
    pub revision: bool,
}

impl From<&MemberUse> for FromMember {
    fn from(used: &MemberUse) -> Self {
        let named = |identity: &Identity| match (&*identity.name, &*identity.namespace) {
            ("", "") => format!("every {}", identity.kind.kind),
            ("", namespace) => format!("every {} in {namespace}", identity.kind.kind),
            _ => identity.to_string(),
        };
        Self { lookups: used.lookups.iter().map(named).collect(), draws: used.draws, revision: used.reads_revision }
    }
}

impl Fact {
    pub fn section(&self) -> Section {
        match self {
            Self::Chart(_) => Section::Charts,
            Self::Image(_) => Section::Images,
            Self::Hooks(_) => Section::Hooks,
            Self::Crd(_) | Self::SameVersions { .. } => Section::Crds,
            Self::Rbac(_) => Section::Rbac,
            Self::Webhook(_) => Section::Webhooks,
            Self::Secret(_) => Section::Secrets,
            Self::VersionLabelsOnly { .. } => Section::VersionLabelsOnly,
            Self::Member(_) => Section::FromMembers,
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct ChartChange {
    pub action: ReleaseAction,
    /// In an upgrade, `None` if the base does not render.
    pub before: Option<Chart>,
    pub after: Option<Chart>,
    /// Why some of the release's changes will not happen yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ReleaseAction {
    Install,
    Upgrade,
    Remove,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Chart {
    pub name: String,
    pub version: String,
    pub digest: String,
}

impl From<&ChartVersion> for Chart {
    fn from(chart: &ChartVersion) -> Self {
        Self { name: chart.chart.clone(), version: chart.version.clone(), digest: chart.digest.clone() }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct ImageChange {
    pub objects: Vec<String>,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct HookEvent {
    /// Sorts `pre-` before `post-`.
    #[serde(skip)]
    pub position: usize,
    pub event: String,
    /// In the order in which they are written.
    pub objects: Vec<String>,
    /// The Jobs and Pods among them.
    pub runs: Vec<String>,
    /// Why they will not run yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct CrdChange {
    pub action: Action,
    pub name: String,
    #[serde(flatten)]
    pub versions: VersionChanges,
}

/// One change to one object, in words.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Note {
    pub object: String,
    pub change: String,
}

/// The three lists have keys, and never values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct SecretChange {
    pub object: String,
    pub action: Action,
    pub changed: Vec<String>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
}
