//! Stage: takes a release's rendered objects, and returns what its hooks hold back on each cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hook_run::{HookSteps, ReleaseObject, Runner};
use crate::api::identity::Identity;
use crate::api::ids::ReleaseId;
use crate::api::object::Head;
use crate::api::release::{HOOK, Hook};
use crate::desired::ClusterRender;
use crate::plan::by_cluster::ByCluster;
use crate::plan::engine::{Reads, Round, Row, Table, Topic};
use crate::plan::fleet::Member;
use crate::plan::place::recall::State;
use crate::plan::render::works::{Rendered, RenderedVariant, Renders};
use crate::plan::work::Work;

/// A release with no hooks has no row.
pub type HookTable = Table<ReleaseId, Arc<Hooks>>;

/// Topics: each cluster on which it has hooks.
#[derive(PartialEq)]
pub struct Hooks(pub ByCluster<HookSteps>);

impl Row for Hooks {
    fn topics(&self) -> Vec<Topic<'_>> {
        self.0.iter().map(|(cluster, _)| Topic::Cluster(cluster)).collect()
    }
}

pub fn run(round: &mut Round, table: &mut HookTable, renders: &Renders) {
    table.run(round, |cx, release| {
        // By the folder of the release's variant.
        let mut variants: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (_, rendered) in renders.tagged(cx, Topic::Release(release)) {
            for variant in rendered.variants.iter().filter(|variant| variant.to.placed.state != State::Skipped) {
                if let Some(part) = &variant.claimed().template.part
                    && variant.claimed().release.as_ref() == Some(release)
                {
                    variants.entry(&part.release.template.variant).or_default().push((&**rendered, variant));
                }
            }
        }
        if variants.is_empty() || !cx.fleet().is_online {
            return None;
        }
        let mut steps = Vec::new();
        for member in &cx.fleet().members {
            let own = variants.values().find_map(|objects| steps_on(cx, release, objects, member));
            steps.extend(own.map(|own| (member.id.clone(), own)));
        }
        if steps.is_empty() { None } else { Some(Arc::new(Hooks(steps.into_iter().collect()))) }
    });
}

fn steps_on(
    cx: &Reads,
    release: &ReleaseId,
    objects: &[(&Rendered, &RenderedVariant)],
    member: &Member,
) -> Option<HookSteps> {
    let mut part = None;
    let mut hooks = Vec::new();
    let mut others = Vec::new();
    let mut lacks_a_manifest = false;
    let mut has_hooks = false;
    for (rendered, variant) in objects {
        let work = rendered.works.get(&member.id);
        if work.is_none() && !variant.is_unmade_for(&member.id) {
            continue;
        }
        let written = &variant.to.placed.staged().claimed_on(&member.id).template;
        part = part.or(written.part.as_ref());
        let Some(template) = written.template_for_cluster(&member.id) else { continue };
        has_hooks |= template.object.annotation(HOOK).is_some();
        let Some(work) = work else {
            lacks_a_manifest = true;
            continue;
        };
        let object = ReleaseObject { identity: &variant.claimed().key.identity, work };
        match Hook::of(&template.object) {
            Some(hook) => hooks.push((object, hook)),
            None => {
                hooks.extend(Hook::merged_into(&template.object).map(|hook| (object, hook)));
                others.push(object);
            }
        }
    }
    if !has_hooks {
        return None;
    }
    let part = part?;
    let render = part.render_on(&member.id).and_then(ClusterRender::done)?;
    hooks.sort_by_key(|(object, hook)| hook.turn(object.identity));
    let at = &part.release.template.origin.at;
    let steps = HookSteps::default();
    let runner = Runner { cx, member, release, at, hooks: &hooks, others: &others, lacks_a_manifest, steps };
    Some(runner.run(render, part.change_on(&member.id)?))
}

/// The steps of each release that an object is part of, on one cluster.
pub fn steps_for<'t>(cx: &Reads, table: &'t HookTable, rendered: &Rendered, cluster: &str) -> Vec<&'t HookSteps> {
    let releases = rendered.variants.iter().filter_map(|variant| variant.claimed().release.as_ref());
    releases.filter_map(|release| table.get(cx, release)?.0.get(cluster)).collect()
}

/// An object's work on one cluster, held if it must wait for a hook or is one whose turn it is not.
pub fn work_after_hooks(
    cx: &Reads,
    table: &HookTable,
    identity: &Identity,
    rendered: &Rendered,
    cluster: &str,
) -> Option<Arc<Work>> {
    let work = rendered.works.get(cluster)?;
    let hold = steps_for(cx, table, rendered, cluster).into_iter().find_map(|steps| steps.holds.get(identity));
    Some(hold.map_or_else(|| work.clone(), |reason| work.held(reason.clone())))
}
