//! Running one release's hooks on one cluster: one at a time, by weight, before and after its other objects.
//!
//! The member stores each step before the next is taken, so that no crash runs a hook twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::binding::Health;
use crate::api::checkpoint::{HookEnd, HookRun};
use crate::api::identity::Identity;
use crate::api::kinds::{Tier, tier};
use crate::api::release::Hook;
use crate::api::release_record::RevisionEvent;
use crate::desired::{HookEvents, Installed, ReleaseChange, Render};
use crate::interpret::has_finished;
use crate::plan::engine::Reads;
use crate::plan::fleet::Member;
use crate::plan::gate::protection::protection;
use crate::plan::observed::ObservedObject;
use crate::plan::work::{WaitReason, Work};
use crate::problem::{Code, Location, Problem};

#[derive(Default, PartialEq)]
pub struct HookSteps {
    pub holds: BTreeMap<Identity, WaitReason>,
    /// The hooks whose copies are to go, to run again or by their delete policy.
    pub discarded: BTreeSet<Identity>,
    /// The hooks that the member must keep reporting a survey of.
    pub surveys: BTreeSet<Identity>,
    /// What the change drops from the release stays until this is over.
    pub awaited: Option<String>,
    /// What the member is to store.
    pub run: Option<HookRun>,
    pub running: usize,
}

#[derive(Clone, Copy)]
pub struct ReleaseObject<'a> {
    pub identity: &'a Identity,
    pub work: &'a Arc<Work>,
}

/// One release's objects on one cluster.
#[derive(Clone, Copy)]
pub struct ReleaseOn<'a> {
    pub cx: &'a Reads<'a>,
    pub member: &'a Member,
    pub release: &'a str,
    pub at: &'a Location,
    /// In the order in which they run.
    pub hooks: &'a [(ReleaseObject<'a>, Hook)],
    pub others: &'a [ReleaseObject<'a>],
    /// One of the release's objects is in neither list, as when an override fails on it.
    pub lacks_a_manifest: bool,
}

impl<'a> ReleaseOn<'a> {
    pub fn objects(self) -> impl Iterator<Item = ReleaseObject<'a>> {
        self.others.iter().copied().chain(self.hooks.iter().map(|(hook, _)| *hook))
    }
}

/// `installed` stands for `render`.
pub fn run_hooks(on: ReleaseOn, render: &Render, wanted: ReleaseChange, installed: &Installed) -> HookSteps {
    Runner { on, steps: HookSteps::default() }.run(render, wanted, installed)
}

struct Runner<'a> {
    on: ReleaseOn<'a>,
    steps: HookSteps,
}

impl<'a> Runner<'a> {
    fn run(mut self, render: &Render, wanted: ReleaseChange, installed: &Installed) -> HookSteps {
        let stored = self.on.cx.hook_run(&self.on.member.id, self.on.release);
        let change = wanted.for_inventory();
        let is_stored = stored.is_some_and(|stored| wanted.is_stored_as(&stored.change));
        let mut run = match stored {
            Some(stored) if is_stored => HookRun { change, ..stored.clone() },
            _ => HookRun { change, ..self.new_run(stored, render, installed) },
        };
        let is_unlisted = |object: &ReleaseObject| self.on.member.cannot_list(&object.identity.kind);
        // The other objects only tell an install from an upgrade. An upgrade may be what repairs their API.
        let may_be_installed = stored.is_none() && !run.is_upgrade && self.on.others.iter().any(is_unlisted);
        let is_partly_unlisted = may_be_installed || self.on.hooks.iter().any(|(hook, _)| is_unlisted(hook));
        let is_partly_unknown = is_partly_unlisted || self.on.lacks_a_manifest;
        if !self.on.member.is_listed() || is_partly_unknown && !run.is_complete {
            self.hold_all();
            return self.steps;
        }
        if is_stored || self.on.hooks.is_empty() {
            self.advance(render, &mut run);
        } else {
            self.hold_all();
        }
        HookSteps { run: Some(run), ..self.steps }
    }

    fn new_run(&self, last: Option<&HookRun>, render: &Render, installed: &Installed) -> HookRun {
        let is_upgrade = last.map_or_else(|| self.is_installed(), |last| last.is_upgrade || last.is_complete);
        let mut run = HookRun { is_upgrade, ..HookRun::default() };
        // An agent of the first release would drop the newer fields, and be told to store them for ever.
        let stores_all = !self.on.member.has_old_agent();
        if stores_all && render.member_use.is_some() {
            run.revision = installed.revision;
        }
        // A change of overrides alone is an upgrade, however the revision came about.
        if last.is_some_and(|last| last.is_for_output(render.output)) {
            return run;
        }
        match installed.event {
            // The last run was of the name that the release had in Helm before.
            RevisionEvent::Install if last.is_some() => run.is_upgrade = false,
            RevisionEvent::Install | RevisionEvent::Upgrade => {}
            RevisionEvent::Rollback => run.is_rollback = stores_all,
            RevisionEvent::Adoption => run.is_complete = true,
            RevisionEvent::UpgradeFromHelm => run.is_upgrade = true,
        }
        run
    }

    fn copy(&self, object: ReleaseObject) -> Option<&'a ObservedObject> {
        self.on.cx.copy(&self.on.member.id, object.identity)
    }

    fn current_copy(&self, object: ReleaseObject) -> Option<&'a ObservedObject> {
        self.copy(object).filter(|copy| copy.digest == Some(object.work.manifest.digest) && !copy.terminating)
    }

    /// CRDs and Namespaces go before any hook, which may need them.
    fn others_after_hooks(&self) -> impl Iterator<Item = ReleaseObject<'a>> + use<'a> {
        self.on.others.iter().copied().filter(|object| tier(&object.identity.kind) != Tier::Containers)
    }

    fn is_installed(&self) -> bool {
        self.others_after_hooks().any(|object| self.copy(object).is_some())
    }

    fn wait(&mut self, object: ReleaseObject, awaited: &str) {
        self.steps.holds.insert(object.identity.clone(), WaitReason::Waiting(awaited.into()));
    }

    fn hold_all(&mut self) {
        self.steps.awaited = Some("its hooks".into());
        for object in self.others_after_hooks().chain(self.on.hooks.iter().map(|(hook, _)| *hook)) {
            self.wait(object, "its hooks");
        }
    }

    fn advance(&mut self, render: &Render, run: &mut HookRun) {
        for (object, _) in self.on.hooks.iter().filter(|(_, hook)| !hook.is_also_ordinary) {
            self.steps.holds.insert(object.identity.clone(), WaitReason::Spent);
        }
        let HookEvents { before, after, is_enabled } = render.hook_events(run.is_upgrade, run.is_rollback);
        let is_in_place =
            |other: &ReleaseObject| other.identity.kind.is_namespace() || self.current_copy(*other).is_some();
        let is_ready = |other: &ReleaseObject| {
            !render.waits || self.current_copy(*other).is_none_or(|copy| copy.health != Health::Unhealthy)
        };
        let has_post_hooks = is_enabled && self.on.hooks.iter().any(|(_, hook)| hook.runs_at(&after));
        let are_others_in_place = self.on.others.iter().all(is_in_place);
        let are_others_ready = !has_post_hooks || self.on.others.iter().all(is_ready);
        if is_enabled && let Some(awaited) = self.run_event(&before, run) {
            for object in self.others_after_hooks() {
                let has_own_turn = self
                    .on
                    .hooks
                    .iter()
                    .any(|(own, hook)| own.identity == object.identity && hook.events.contains(&before));
                if !has_own_turn && self.current_copy(object).is_none() {
                    self.wait(object, &awaited);
                }
            }
            self.hold_later_hooks(&before, &after, &awaited);
            self.steps.awaited = Some(awaited);
        } else if !are_others_in_place && !run.is_complete {
            self.hold_later_hooks(&before, &after, "the release's other objects");
        } else if !are_others_ready && !run.is_complete {
            self.hold_later_hooks(&before, &after, "the release's workloads to be healthy");
        } else {
            run.is_complete |= !is_enabled || self.run_event(&after, run).is_none();
        }
    }

    /// Marks the hooks of the event `after` as still to come, except those that run `before` too.
    fn hold_later_hooks(&mut self, before: &String, after: &String, awaited: &str) {
        for (object, hook) in self.on.hooks {
            if hook.events.contains(after) && !hook.events.contains(before) {
                self.wait(*object, awaited);
            }
        }
    }

    /// Takes the event's next step. Returns what it waits for, or `None` once all its hooks have succeeded.
    fn run_event(&mut self, event: &String, run: &mut HookRun) -> Option<String> {
        let hooks: Vec<_> = self.on.hooks.iter().filter(|(_, hook)| hook.events.contains(event)).collect();
        let key = |object: &ReleaseObject| format!("{event} {}", object.identity);
        let has_succeeded = |object: &ReleaseObject| run.ended.get(&key(object)).is_some_and(|end| !end.failed);
        let next = if run.is_complete { None } else { hooks.iter().position(|(object, _)| !has_succeeded(object)) };

        let mut awaited = None;
        let mut has_failed = false;
        if let Some(index) = next {
            let (object, hook) = hooks[index];
            let name = format!("the {event} hook {}", object.identity);
            has_failed = run.ended.contains_key(&key(object)) || self.start(*object, hook, key(object), run);
            if has_failed {
                self.report_failure(event, object.identity);
            } else if self.current_copy(*object).is_some_and(ObservedObject::has_ended_unseen) {
                self.report_unknown_result(event, object.identity);
            }
            for (later, _) in &hooks[index + 1..] {
                self.wait(*later, &name);
            }
            awaited = Some(name);
        }

        // Only an end that the member has stored lets a hook go.
        let stored = self.on.cx.hook_run(&self.on.member.id, self.on.release);
        let is_event_over = awaited.is_none() || has_failed;
        for (object, hook) in hooks {
            let Some(end) = stored.and_then(|stored| stored.ended.get(&key(object))) else { continue };
            let is_due = if end.failed { hook.deleted_on_failure } else { hook.deleted_on_success && is_event_over };
            if is_due && let Some(copy) = self.copy(*object).filter(|copy| copy.uid == end.uid) {
                self.discard(*object, copy);
            }
        }
        awaited
    }

    fn report_failure(&self, event: &str, identity: &Identity) {
        let cluster = &self.on.member.id;
        let cause = format!("the {event} hook {identity} failed on {cluster}, so its release stops there");
        let hint = "push a change to the release; if the failed hook is still there, deleting it runs it again";
        let problem = Problem::error(Code::HookFailed, self.on.at, cause, hint).about(identity).on(cluster);
        self.on.cx.report(problem.with_detail(&format!("this {event} hook failed, so its release stops there")));
    }

    /// It is not run again unasked, since a hook need not be safe to repeat.
    fn report_unknown_result(&self, event: &str, identity: &Identity) {
        let cluster = &self.on.member.id;
        let cause = format!(
            "the {event} hook {identity} may have failed on {cluster}: its TTL removed it before its result was seen, \
             so its release stops there"
        );
        let hint = "push a change to the release to run it again; a longer ttlSecondsAfterFinished prevents this";
        let problem = Problem::error(Code::HookFailed, self.on.at, cause, hint).about(identity).on(cluster);
        self.on.cx.report(problem.with_detail(&format!("the result of this {event} hook is not known")));
    }

    /// Runs one hook, and notes its end. Returns whether it has failed.
    fn start(&mut self, object: ReleaseObject, hook: &Hook, key: String, run: &mut HookRun) -> bool {
        let identity = object.identity;
        let runs_once = identity.kind.runs_once();
        // An earlier event's ServiceAccount, say, may be on its way out, and must not count for this one.
        let has_served = |copy: &&ObservedObject| {
            let has_ended = !copy.uid.is_empty() && run.ended.values().any(|end| end.uid == copy.uid);
            has_ended && (runs_once || hook.deleted_on_success && !hook.is_also_ordinary && self.may_go(object, copy))
        };
        let unused_copy = self.current_copy(object).filter(|copy| !has_served(copy));
        self.steps.holds.remove(identity);
        let Some(copy) = unused_copy else {
            if !hook.is_also_ordinary {
                self.make_way(object);
            }
            if identity.kind.is_namespace() {
                run.ended.insert(key, HookEnd::default());
            }
            return false;
        };
        if copy.has_ended_unseen() {
            return false;
        }
        let has_ended = !runs_once || has_finished(&copy.status);
        let failed = runs_once && has_ended && copy.health == Health::Unhealthy;
        if !has_ended {
            self.steps.running += 1;
        } else if !failed || hook.deleted_on_failure {
            // A failure that stays visible is not noted, so that deleting the hook runs it again.
            run.ended.insert(key, HookEnd { uid: copy.uid.clone(), failed });
        }
        failed
    }

    /// Has the hook's last run removed, if it is still there.
    fn make_way(&mut self, object: ReleaseObject) {
        let Some(earlier) = self.copy(object) else { return };
        let identity = object.identity;
        let is_going = self.discard(object, earlier);
        let is_in_the_way = !is_going && identity.kind.runs_once() && !earlier.uid.is_empty();
        if is_in_the_way {
            let cluster = &self.on.member.id;
            let cause = format!("the hook {identity} cannot run on {cluster}, as its last run may not be deleted");
            let problem = Problem::error(Code::HookBlocked, self.on.at, cause, "delete it by hand");
            self.on.cx.report(problem.about(identity).on(cluster));
        }
        self.steps.running += usize::from(is_going);
        if is_going || is_in_the_way {
            self.wait(object, "the deletion of its last run");
        }
    }

    /// What holds data is updated in place instead.
    fn may_go(&self, object: ReleaseObject, copy: &ObservedObject) -> bool {
        protection(self.on.cx, &self.on.member.id, object.identity, copy).is_none()
            && object.work.hold != Some(WaitReason::Suspended)
            && copy.is_destroyed_by_removal()
    }

    /// Returns whether it goes.
    fn discard(&mut self, object: ReleaseObject, copy: &ObservedObject) -> bool {
        let (cx, cluster, identity) = (self.on.cx, &self.on.member.id, object.identity);
        if protection(cx, cluster, identity, copy).is_some() && cx.survey(cluster, &copy.uid).is_some() {
            self.steps.surveys.insert(identity.clone());
        }
        let goes = self.may_go(object, copy);
        if goes && !copy.terminating {
            self.steps.discarded.insert(identity.clone());
        }
        goes
    }
}
