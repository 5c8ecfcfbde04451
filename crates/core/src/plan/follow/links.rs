//! Stage: takes a placed object, and returns what it refers to and where that must therefore go.
//!
//! A row has no counts or status, so scaling a workload or changing its image does not plan what it refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::identity::{BindingKey, Identity};
use crate::api::ids::ClusterId;
use crate::api::names::is_dns_label;
use crate::api::propagation::ConflictResolution;
use crate::api::services::{self, BACKEND_PREFIX, IMPORT, IMPORT_PREFIX};
use crate::interpret::flux;
use crate::plan::catalog::claim::Claimed;
use crate::plan::catalog::references::{Reference, nearest};
use crate::plan::engine::{ObjectId, Reads, Round, Row, Table, Topic, Variants};
use crate::plan::interpret::{Interpretations, leaders_of};
use crate::plan::place::placed::{Placed, Placements, placed};
use crate::plan::stage::Pin;
use crate::problem::Code;
use crate::time::Timestamp;

pub type LinkTable = Table<ObjectId, Variants<Links>>;

/// Topics: each object that it names, each kind that it selects by labels, and the release that it leads.
#[derive(PartialEq)]
pub struct Links {
    pub key: BindingKey,
    /// Of several variants of an object, the one nearest to this file is meant.
    pub file: Arc<str>,
    /// Also for a template that does not take them along, whose copies need them all the same.
    pub references: Box<[Reference]>,
    pub takes_references_along: bool,
    pub derived_services: Box<[BindingKey]>,
    leads: Option<Topic<'static>>,
    /// For a release's workload, those that take its place on some clusters.
    pub stand_ins: BTreeSet<ObjectId>,
    /// For a release's workload, the clusters whose render has neither it nor a stand-in.
    pub left_out_on: BTreeSet<String>,
    pub pull: Pull,
}

/// What a template passes on to those that it takes along.
#[derive(Default, PartialEq)]
pub struct Pull {
    pub clusters: Vec<ClusterId>,
    pub evicted: BTreeMap<ClusterId, Timestamp>,
    pub overwrite: bool,
    pub preserve: bool,
}

impl Pull {
    /// All but the clusters.
    pub fn own_settings(placed: &Placed) -> Self {
        let spec = placed.claimed().policy.as_ref().map(|policy| &policy.spec);
        let evictions = placed.binding.evictions();
        Self {
            clusters: Vec::new(),
            evicted: evictions.map(|past| (past.from_cluster.as_str().into(), past.creation_timestamp)).collect(),
            overwrite: spec.is_some_and(|spec| spec.conflict_resolution == ConflictResolution::Overwrite),
            preserve: spec.is_some_and(|spec| spec.preserve_resources_on_deletion),
        }
    }

    fn of(cx: &Reads, placed: &Placed) -> Self {
        let members = placed.binding.spec.clusters.iter().filter_map(|target| cx.fleet().get(&target.name));
        let clusters = members.map(|member| member.id.clone()).filter(|name| !placed.unvouched.contains(name));
        Self { clusters: clusters.collect(), ..Self::own_settings(placed) }
    }
}

impl Row for Links {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics = Vec::from_iter(self.leads);
        for reference in &self.references {
            let Identity { kind, namespace, .. } = &reference.identity;
            topics.push(if reference.is_by_name() {
                Topic::Object(&reference.identity)
            } else {
                Topic::KindIn(kind, namespace)
            });
        }
        topics.extend(self.derived_services.iter().map(|key| Topic::Object(&key.identity)));
        topics
    }
}

pub fn run(round: &mut Round, table: &mut LinkTable, interpretations: &Interpretations, placements: &Placements) {
    table.run(round, |cx, identity| {
        let variants = placed(cx, placements, identity)?.iter();
        let links: Vec<_> = variants.filter_map(|placed| links(cx, interpretations, placements, placed)).collect();
        if links.is_empty() { None } else { Some(links.into_iter().map(Arc::new).collect()) }
    });
}

fn links(cx: &Reads, interpretations: &Interpretations, placements: &Placements, placed: &Placed) -> Option<Links> {
    let claimed = placed.claimed();
    let references = references(cx, interpretations, placed);
    let derived_services = derived_services(cx, interpretations, placed);
    let leads = if placed.interpreted.leads_release() { leaders_of(claimed) } else { None };
    if references.is_empty() && derived_services.is_empty() && leads.is_none() {
        return None;
    }
    let mut pull = Pull::of(cx, placed);
    if placed.follows_release
        && let Some(topic) = leaders_of(claimed)
    {
        let leaders = placements.tagged(cx, topic).flat_map(|(_, variants)| variants.iter());
        for leader in leaders.filter(|leader| leaders_of(leader.claimed()) == Some(topic)) {
            let theirs = Pull::of(cx, leader);
            pull.clusters.extend(theirs.clusters);
            pull.evicted.extend(theirs.evicted);
        }
        pull.clusters.sort();
        pull.clusters.dedup();
    }
    let mut stand_ins = BTreeSet::new();
    let mut left_out_on = BTreeSet::new();
    if leads.is_some() {
        let all = claimed.template.part.iter().flat_map(|part| part.stand_ins.values());
        stand_ins.extend(all.cloned().map(ObjectId::from));
        left_out_on.extend(placed.staged().left_out_on().cloned());
    }
    Some(Links {
        key: claimed.key.clone(),
        file: claimed.template.file.clone(),
        references: references.into(),
        takes_references_along: claimed.policy.as_ref().is_some_and(|policy| policy.spec.propagates_dependencies()),
        derived_services: derived_services.into_iter().collect(),
        leads,
        stand_ins,
        left_out_on,
        pull,
    })
}

impl Links {
    pub fn leads(&self, topic: Topic) -> bool {
        self.leads == Some(topic)
    }
}

/// The versions of a template that rollouts hold clusters at, each once.
fn earlier_versions(placed: &Placed) -> Vec<&Claimed> {
    let mut versions: Vec<&Claimed> = Vec::new();
    for (_, pin) in placed.staged().pins() {
        if let Pin::At { claimed, .. } = pin
            && !versions.iter().any(|known| known.template == claimed.template)
        {
            versions.push(claimed);
        }
    }
    versions
}

fn references(cx: &Reads, interpretations: &Interpretations, placed: &Placed) -> Vec<Reference> {
    let claimed = placed.claimed();
    if claimed.key.identity.namespace.is_empty() {
        return Vec::new();
    }
    let mut references = match placed.interpreted.facts.as_ref().and_then(|facts| facts.dependencies.as_ref()) {
        Some(listed) => listed.to_vec(),
        None if cx.fleet().is_online => claimed.references().to_vec(),
        // Offline there are no copies to protect.
        None => return Vec::new(),
    };
    for earlier in earlier_versions(placed) {
        if earlier.template.digest != claimed.template.digest {
            references.extend_from_slice(earlier.references());
        }
    }
    // A Flux source is of no use without its credentials.
    for source in references.clone().iter().filter(|reference| flux::is_flux(&reference.identity.kind)) {
        let variants = interpretations.get(cx, &source.identity).map_or(&[][..], |variants| variants);
        let variants: Vec<_> = variants.iter().map(|variant| variant.claimed()).collect();
        if let Some(source) = nearest(&variants, |variant| &variant.key, &claimed.template.file) {
            references.extend_from_slice(source.references());
        }
    }
    references
}

/// The derived Services that go wherever an import or an Ingress does.
fn derived_services(cx: &Reads, interpretations: &Interpretations, placed: &Placed) -> BTreeSet<BindingKey> {
    let claimed = placed.claimed();
    let template = &claimed.template;
    if services::is_import(&template.identity.kind) && template.object["spec"]["type"] == "Headless" {
        let cause = "a Headless import gets no derived Service";
        claimed.warn(cx, Code::ServiceNotShared, cause, "use `type: ClusterSetIP`");
    }
    let variants_of = |service: &Identity| {
        let variants = interpretations.get(cx, service).map_or(&[][..], |variants| variants);
        variants.iter().map(|variant| variant.claimed())
    };
    let mut keys = BTreeSet::new();
    // A cluster that a rollout holds back uses the backends of its own version.
    for service in earlier_versions(placed).into_iter().flat_map(|earlier| earlier.template.derived_services()) {
        keys.extend(variants_of(&service).map(|variant| variant.key.clone()));
    }
    for service in template.derived_services() {
        let is_own = |variant: &&Claimed| ["", &*template.variant].contains(&&*variant.template.variant);
        if !is_dns_label(&service.name) {
            let cause = format!("`{}` is not a valid name for its Service", service.name);
            claimed.fail(cx, Code::ServiceNotShared, cause, "shorten the name");
        } else if let Some(own) = variants_of(&service).rfind(is_own) {
            keys.insert(own.key.clone());
        } else {
            let missing = match service.name.strip_prefix(IMPORT_PREFIX) {
                Some(name) => format!("{IMPORT} {name}"),
                None => format!("Service {}", service.name.strip_prefix(BACKEND_PREFIX).unwrap_or(&service.name)),
            };
            let cause = format!("its backend, {missing}, is not in the repository");
            claimed.fail(cx, Code::ServiceNotShared, cause, "add it");
        }
    }
    keys
}
