//! What is known of the releases that a member has stored, and the render that each stands for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::chart::{Render, output_of_revision};
use super::manifest::Manifest;
use crate::api::identity::Identity;
use crate::api::object::Object;
use crate::api::release_record::{HelmName, OwnObjects, ReleaseRecord, RemovalStep, Revision, RevisionEvent};
use crate::digest::Digest;
use crate::problem::{Code, Location, Problem};

#[derive(Clone)]
pub enum MemberReleases {
    Reading,
    Unreadable(String),
    Read(Arc<BTreeMap<HelmName, ReleaseState>>),
}

impl MemberReleases {
    pub fn state(&self, name: &HelmName) -> Option<&ReleaseState> {
        if let Self::Read(states) = self { states.get(name) } else { None }
    }

    /// The releases whose state differs. `None` if anything may.
    pub fn differing_from<'a>(&'a self, other: &'a Self) -> Option<Vec<&'a HelmName>> {
        match (self, other) {
            (Self::Reading, Self::Reading) => Some(Vec::new()),
            (Self::Unreadable(one), Self::Unreadable(other)) if one == other => Some(Vec::new()),
            (Self::Read(one), Self::Read(other)) if Arc::ptr_eq(one, other) => Some(Vec::new()),
            (Self::Read(one), Self::Read(other)) => {
                Some(one.keys().chain(other.keys()).filter(|name| one.get(*name) != other.get(*name)).collect())
            }
            _ => None,
        }
    }

    /// Whether both give every release the same render.
    pub fn has_same_renders(&self, other: &Self) -> bool {
        let own = |releases: &Self, name| {
            let installed = releases.state(name)?.installed.as_ref()?;
            installed.own.is_some().then_some(Arc::as_ptr(installed))
        };
        self.differing_from(other).is_some_and(|names| names.iter().all(|name| own(self, name) == own(other, name)))
    }
}

/// The release's record is needed, and the member's cannot be read.
pub(crate) fn unreadable(at: &Location, cluster: &str, cause: &str) -> Problem {
    let cause = format!("the records of Helm releases on {cluster} cannot be read: {cause}");
    let hint = "Flotilla needs to list and write Secrets in kube-system; until then releases stay as they are there";
    Problem::error(Code::ChartFailed, at, cause, hint).on(cluster)
}

#[derive(Clone, Default)]
pub struct ReleaseState {
    pub installed: Option<Arc<Installed>>,
    /// Why the last order has not been carried out.
    pub setback: Option<Setback>,
}

impl PartialEq for ReleaseState {
    fn eq(&self, other: &Self) -> bool {
        self.installed.as_ref().map(Arc::as_ptr) == other.installed.as_ref().map(Arc::as_ptr)
            && self.setback == other.setback
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    Failed {
        cause: String,
        hint: String,
    },
    /// The revision for these inputs would give the named fields other generated values.
    Regenerates {
        inputs: Digest,
        fields: Vec<String>,
    },
}

/// A release's record, as far as planning needs it.
pub struct Installed {
    /// The HelmRelease, as `namespace/name`.
    pub release: String,
    /// The name of the Secret.
    pub secret: String,
    pub revision: u32,
    pub inputs: Digest,
    pub event: RevisionEvent,
    pub chart_version: String,
    pub delete_hooks: Option<Digest>,
    pub removal: RemovalStep,
    own: Option<OwnObjects>,
    /// The last result of `render`, so that planning sees no change in it.
    render: Mutex<Option<Arc<Render>>>,
}

impl Installed {
    pub fn new(record: ReleaseRecord, secret: String) -> Self {
        let Revision { number, inputs, event, chart_version, own, .. } =
            record.revisions.into_iter().next().unwrap_or_default();
        Self {
            release: record.release,
            secret,
            revision: number,
            inputs,
            event,
            chart_version,
            delete_hooks: record.delete_hooks.digest,
            removal: record.removal.step,
            own,
            render: Mutex::default(),
        }
    }

    /// Whether the objects of `render` are the ones that the member has stored.
    pub fn stands_for(&self, render: &Render) -> bool {
        let is_same_revision =
            render.member_use.is_none() || render.output == output_of_revision(self.inputs, self.revision);
        self.inputs == render.inputs && is_same_revision && self.removal == RemovalStep::NotBegun
    }

    /// The member's own render. `None` if it has none for this preview.
    pub fn render(&self, preview: &Arc<Render>) -> Option<Arc<Render>> {
        let own = self.own.as_ref().filter(|_| self.inputs == preview.inputs)?;
        let mut last = self.render.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|last| !Arc::ptr_eq(last.shared(), preview));
        let render = last.get_or_insert_with(|| {
            Arc::new(Render {
                output: output_of_revision(self.inputs, self.revision),
                objects: own_objects(own, preview),
                preview: Some(preview.clone()),
                ..Render::clone(preview)
            })
        });
        Some(render.clone())
    }
}

fn own_objects(own: &OwnObjects, preview: &Render) -> Vec<Manifest> {
    let mut objects = BTreeMap::new();
    if !own.is_whole {
        objects.extend(preview.objects.iter().map(|manifest| (Identity::of_head(&manifest.object), manifest.clone())));
    }
    for identity in &own.dropped {
        objects.remove(identity);
    }
    let vault = Arc::new(own.vault.clone());
    for object in &own.changed {
        let manifest = Manifest {
            object: Object::as_text(object),
            digest: Digest::of(object),
            origin: Default::default(),
            vault: vault.clone(),
        };
        objects.insert(Identity::of(object), manifest);
    }
    objects.into_values().collect()
}
