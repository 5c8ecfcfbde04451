//! Telling which workload of one cluster's render takes the place of which in the release's base render.
//!
//! An override can give a chart's workload another kind, name or namespace. Helm does not say that the two are the
//! same, so they are paired by name, or else by their containers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::template::Template;
use crate::api::identity::Identity;
use crate::api::kinds;
use crate::api::release::Hook;
use crate::json::items;

pub(super) type RenderTemplates = BTreeMap<Identity, Arc<Template>>;

/// For each workload of `base` that `own` lacks, the workload that takes its place there, if any does.
pub(super) fn stand_ins(base: &RenderTemplates, own: &RenderTemplates) -> BTreeMap<Identity, Identity> {
    let added = workloads_only_in(own, base);
    let mut pairs = Vec::new();
    for original in workloads_only_in(base, own) {
        // A DaemonSet has no count, so it is not scheduled in the first place.
        if is_daemon_set(original) {
            continue;
        }
        for other in &added {
            if let Some(likeness) = Likeness::of(original, other) {
                pairs.push((Reverse(likeness), &original.identity, &other.identity));
            }
        }
    }
    pairs.sort();
    let mut paired = BTreeMap::new();
    for (_, original, other) in pairs {
        if !paired.contains_key(original) && !paired.values().any(|taken| taken == other) {
            paired.insert(original.clone(), other.clone());
        }
    }
    paired
}

fn workloads_only_in<'a>(one: &'a RenderTemplates, other: &RenderTemplates) -> Vec<&'a Template> {
    let only_here = one.values().map(Arc::as_ref).filter(|template| !other.contains_key(&template.identity));
    only_here.filter(|template| keeps_pods_running(template) && Hook::of(&template.object).is_none()).collect()
}

pub(crate) fn keeps_pods_running(template: &Template) -> bool {
    let kind = &template.identity.kind;
    match kinds::pod_spec_pointer(kind) {
        Some(_) => &*kind.group == "apps",
        None => template.object["spec"]["replicas"].is_number(),
    }
}

fn is_daemon_set(template: &Template) -> bool {
    template.identity.kind.pair() == ("apps", "DaemonSet")
}

/// The fields are in order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    has_same_name: bool,
    /// Charts put the release's name before the component's.
    common_ending: usize,
    has_same_kind: bool,
}

impl Likeness {
    /// `None` for workloads that have nothing to do with each other.
    fn of(one: &Template, other: &Template) -> Option<Self> {
        let has_same_name = one.identity.name == other.identity.name;
        let has_same_kind = one.identity.kind == other.identity.kind;
        let runs_the_same = if containers(one).is_empty() {
            has_same_kind
        } else {
            have_same(one, other, &["name"]) || have_same(one, other, &["image", "command", "args"])
        };
        if !has_same_name && !runs_the_same {
            return None;
        }
        let endings = one.identity.name.bytes().rev().zip(other.identity.name.bytes().rev());
        Some(Self { has_same_name, common_ending: endings.take_while(|(a, b)| a == b).count(), has_same_kind })
    }
}

fn containers(template: &Template) -> &[Value] {
    items(&template.object["spec"]["template"]["spec"]["containers"])
}

/// Whether the workloads' containers agree in these fields.
fn have_same(one: &Template, other: &Template, fields: &[&str]) -> bool {
    let agree = |(a, b): (&Value, &Value)| fields.iter().all(|field| a[*field] == b[*field]);
    containers(one).len() == containers(other).len() && containers(one).iter().zip(containers(other)).all(agree)
}
