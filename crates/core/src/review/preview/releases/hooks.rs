//! The hooks that a change to a release runs on one cluster, as `plan::sequence` will run them.

use std::collections::BTreeSet;

use super::deployed::{Deployed, DeployedObject};
use super::facts::HookEvent;
use crate::api::identity::Identity;
use crate::api::kinds::{Tier, tier};
use crate::api::marks::{self, Stamp};
use crate::api::release::{Hook, POST_DELETE, PRE_DELETE};
use crate::desired::HookEvents;
use crate::json::annotation;
use crate::plan::Observed;

struct PlannedHook<'a> {
    identity: &'a Identity,
    object: DeployedObject<'a>,
    hook: Hook,
}

/// Only the events that have a hook.
pub(super) fn events(old: Option<&Deployed>, new: &Deployed, cluster: &str, applied: &Observed) -> Vec<HookEvent> {
    let Some(render) = new.render else { return Vec::new() };
    let hooks = hooks_of(new);
    let last_change = old.and_then(|old| change_of(&hooks_of(old)));
    let change = change_of(&hooks);
    if change.is_none() || change == last_change {
        return Vec::new();
    }
    let is_installed = new.objects.iter().any(|(identity, object)| {
        let is_ordinary = tier(&identity.kind) != Tier::Containers && Hook::of(&object.template.object).is_none();
        is_ordinary && applied.copy(cluster, identity).is_some()
    });
    let HookEvents { before, after, is_enabled } = render.hook_events(old.is_some() || is_installed, false);
    if is_enabled { listed(&hooks, [before, after]) } else { Vec::new() }
}

/// The hooks that run when a release leaves a cluster.
pub(super) fn of_removal(old: &Deployed) -> Vec<HookEvent> {
    let is_deleted = |object: &DeployedObject| {
        Hook::of(&object.template.object).is_none()
            && annotation(&object.work.manifest.object(), marks::PRUNE).is_none()
    };
    if !old.objects.values().any(is_deleted) {
        return Vec::new();
    }
    listed(&hooks_of(old), [PRE_DELETE.into(), POST_DELETE.into()])
}

fn listed(hooks: &[PlannedHook], before_and_after: [String; 2]) -> Vec<HookEvent> {
    let mut events = Vec::new();
    for (position, event) in before_and_after.into_iter().enumerate() {
        let own: Vec<_> = hooks.iter().filter(|planned| planned.hook.events.contains(&event)).collect();
        if own.is_empty() {
            continue;
        }
        let identities = own.iter().map(|planned| planned.identity);
        events.push(HookEvent {
            position,
            event,
            objects: identities.clone().map(ToString::to_string).collect(),
            runs: identities.filter(|identity| identity.kind.runs_once()).map(ToString::to_string).collect(),
            held: own.iter().find_map(|planned| planned.object.work.hold.as_ref()).map(ToString::to_string),
        });
    }
    events
}

/// The hooks that are in none of `events`, and so are not written.
pub(super) fn idle<'a>(deployed: &Deployed<'a>, events: &[HookEvent]) -> BTreeSet<&'a Identity> {
    let runs = |hook: &Hook| events.iter().any(|due| hook.events.contains(&due.event));
    let is_idle = |object: &DeployedObject| Hook::of(&object.template.object).is_some_and(|hook| !runs(&hook));
    deployed.objects.iter().filter(|(_, object)| is_idle(object)).map(|(identity, _)| *identity).collect()
}

/// In the order in which they run.
fn hooks_of<'a>(deployed: &Deployed<'a>) -> Vec<PlannedHook<'a>> {
    let mut hooks = Vec::new();
    for (&identity, &object) in &deployed.objects {
        let written = &object.template.object;
        hooks.extend(Hook::of(written).or_else(|| Hook::merged_into(written)).map(|hook| PlannedHook {
            identity,
            object,
            hook,
        }));
    }
    hooks.sort_by_key(|planned| planned.hook.turn(planned.identity));
    hooks
}

/// The planner stamps each hook with the change that it runs for, and runs it once for each.
fn change_of(hooks: &[PlannedHook]) -> Option<String> {
    let mut changes = hooks.iter().map(|planned| Stamp::on(&planned.object.work.manifest.object()).change);
    changes.find(|change| !change.is_empty())
}
