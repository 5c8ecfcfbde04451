//! Stage: takes a release's rendered objects, and returns what its record and its hooks hold back on each cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hook_run::{HookSteps, ReleaseObject, ReleaseOn, run_hooks};
use super::record::{self, RecordStep};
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
use crate::plan::stage::Pin;
use crate::plan::work::{WaitReason, Work};

/// Has rows only online.
pub type HookTable = Table<ReleaseId, Arc<Hooks>>;

/// Topics: each cluster that it goes to.
#[derive(PartialEq)]
pub struct Hooks(pub ByCluster<ReleaseSteps>);

#[derive(PartialEq)]
pub struct ReleaseSteps {
    pub record: RecordStep,
    pub hooks: HookSteps,
}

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
) -> Option<ReleaseSteps> {
    let mut part = None;
    let mut hooks = Vec::new();
    let mut others = Vec::new();
    let mut lacks_a_manifest = false;
    let mut has_hooks = false;
    let mut is_held_back = false;
    for (rendered, variant) in objects {
        let work = rendered.works.get(&member.id);
        if work.is_none() && !variant.is_unmade_for(&member.id) {
            continue;
        }
        let written = &variant.to.placed.staged().claimed_on(&member.id).template;
        part = part.or(written.part.as_ref());
        is_held_back |= matches!(variant.to.placed.staged().pin(&member.id), Some(Pin::At { .. }));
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
    let part = part?;
    let render = part.render_on(&member.id).and_then(ClusterRender::done)?;
    hooks.sort_by_key(|(object, hook)| hook.turn(object.identity));
    let at = &part.release.template.origin.at;
    let on = ReleaseOn { cx, member, release, at, hooks: &hooks, others: &others, lacks_a_manifest };
    let (record, installed) = record::check(on, &part.release, render, is_held_back);
    let hooks = match installed {
        None => awaiting_record(on, &record),
        Some(installed) if has_hooks || render.member_use.is_some() => {
            run_hooks(on, render, part.change_on(&member.id)?, installed)
        }
        Some(_) => HookSteps::default(),
    };
    Some(ReleaseSteps { record, hooks })
}

fn awaiting_record(on: ReleaseOn, record: &RecordStep) -> HookSteps {
    let mut awaited = "its release's next revision".to_owned();
    if let Some(prerequisite) = record.prerequisites.first() {
        awaited += &format!(", which follows {prerequisite}");
    }
    let holds = on.objects().map(|object| (object.identity.clone(), WaitReason::Waiting(awaited.as_str().into())));
    HookSteps { holds: holds.collect(), awaited: Some(awaited), ..HookSteps::default() }
}

/// The steps of each release that an object is part of, on one cluster.
pub fn steps_for<'t>(cx: &Reads, table: &'t HookTable, rendered: &Rendered, cluster: &str) -> Vec<&'t HookSteps> {
    let releases = rendered.variants.iter().filter_map(|variant| variant.claimed().release.as_ref());
    releases.filter_map(|release| Some(&table.get(cx, release)?.0.get(cluster)?.hooks)).collect()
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
