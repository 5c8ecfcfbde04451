//! Running a release's hooks on each cluster: one at a time, by weight, before and after its other objects.

use super::claim::Entry;
use super::observed::{MemberState, ObservedObject};
use super::{ClusterPlan, Inputs, Plan, Removal, RemovalMode, WaitReason, gate, parts};
use crate::api::binding::Health;
use crate::api::checkpoint::{HookEnd, HookRun};
use crate::api::identity::Identity;
use crate::api::kinds::{Tier, tier};
use crate::api::release::Hook;
use crate::desired::{ClusterRender, Render};
use crate::interpret::has_finished;
use crate::problem::{Code, Location, Problem};

pub fn sequence(inputs: &Inputs, entries: &[Entry], plan: &mut Plan) {
    let groups = parts::by_release(entries);
    for (cluster, planned) in plan.clusters.iter_mut().filter(|_| inputs.options.online) {
        let live = inputs.observed.live.get(cluster).filter(|live| live.listed);
        let mut advanced = Vec::new();
        for group in &groups {
            let here = group
                .iter()
                .map(|index| &entries[*index])
                .filter(|entry| planned.work_set.works.contains_key(&entry.key.identity));
            let Some(part) = here.clone().find_map(|entry| entry.template_on(cluster).part.as_ref()) else { continue };
            let Some(render) = part.render_on(cluster).and_then(ClusterRender::done) else { continue };
            let forms = here.filter_map(|entry| {
                Some((
                    entry.key.identity.clone(),
                    Hook::of(&entry.template_on(cluster).template_for_cluster(cluster)?.object),
                ))
            });
            let (mut hooks, mut others) = (Vec::new(), Vec::new());
            for (identity, hook) in forms {
                match hook {
                    Some(hook) => hooks.push((identity, hook)),
                    None => others.push(identity),
                }
            }
            hooks.sort_by(|(a, first), (b, second)| {
                (first.weight, &a.name, tier(&a.kind)).cmp(&(second.weight, &b.name, tier(&b.kind)))
            });
            let (name, at) = (part.release.name(), &part.release.template.origin.at);
            advanced.extend((!hooks.is_empty()).then(|| name.clone()));
            let mut steps = Steps {
                inputs,
                planned,
                problems: &mut plan.problems,
                cluster,
                at,
                hooks: &hooks,
                others: &others,
                release: &name,
            };
            match live {
                _ if hooks.is_empty() => {}
                Some(live) => steps.advance(live, render),
                None => steps.hold_all("its hooks"),
            }
        }
        if let Some((notes, live)) =
            planned.work_set.notes.as_mut().zip(live.filter(|live| live.unknown_kinds.is_empty()))
        {
            let is_unsure = inputs.observed.awaiting || plan.pending || plan.unsure.contains(cluster);
            let is_here = |name: &String| live.copies.values().any(|copy| copy.stamp.release == *name);
            notes.releases.retain(|name, _| is_unsure || advanced.contains(name) || is_here(name));
        }
    }
}

struct Steps<'a> {
    inputs: &'a Inputs<'a>,
    planned: &'a mut ClusterPlan,
    problems: &'a mut Vec<Problem>,
    cluster: &'a str,
    at: &'a Location,
    hooks: &'a [(Identity, Hook)],
    others: &'a [Identity],
    release: &'a String,
}

impl Steps<'_> {
    fn hold(&mut self, identity: &Identity, hold: Option<WaitReason>) {
        let work = self.planned.work_set.works.get_mut(identity);
        if let Some(work) =
            work.filter(|work| matches!(work.hold, None | Some(WaitReason::Waiting(_) | WaitReason::Spent)))
        {
            work.hold = hold;
        }
    }

    /// CRDs and Namespaces go before any hook, which may need them. What the change drops stays meanwhile.
    fn hold_others(&mut self, live: Option<&MemberState>, what: &str) {
        let (ClusterPlan { work_set, leaving, .. }, observed) = (&mut *self.planned, self.inputs.observed);
        let is_dropped = |identity: &Identity, _: &mut Removal| {
            !work_set.works.contains_key(identity)
                && observed.copy(self.cluster, identity).is_some_and(|copy| copy.stamp.release == *self.release)
        };
        leaving.extend(work_set.removals.extract_if(.., is_dropped).map(|(identity, _)| identity));
        for identity in self.others.iter().filter(|identity| tier(&identity.kind) != Tier::Containers) {
            if live.is_none_or(|live| self.current(live, identity).is_none()) {
                self.hold(identity, Some(WaitReason::Waiting(what.into())));
            }
        }
    }

    fn hold_all(&mut self, what: &str) {
        self.hold_others(None, what);
        for (identity, _) in self.hooks {
            self.hold(identity, Some(WaitReason::Waiting(what.into())));
        }
    }

    fn current<'l>(&self, live: &'l MemberState, identity: &Identity) -> Option<&'l ObservedObject> {
        let wanted = self.planned.work_set.works.get(identity)?.manifest.digest;
        live.copies.get(identity).filter(|copy| copy.digest == Some(wanted) && !copy.terminating).map(|copy| &**copy)
    }

    fn advance(&mut self, live: &MemberState, render: &Render) {
        let (stored, change) = (live.notes.releases.get(self.release), render.output.short());
        let mut run = stored.filter(|run| run.change == change).cloned().unwrap_or_else(|| {
            let is_there = self
                .others
                .iter()
                .any(|other| tier(&other.kind) != Tier::Containers && live.copies.contains_key(other));
            let is_upgrade = stored.map_or(is_there, |run| run.is_upgrade || run.is_complete);
            HookRun { change, is_upgrade, ..HookRun::default() }
        });
        let is_blind =
            self.hooks.iter().map(|(hook, _)| hook).chain(self.others).any(|i| live.unknown_kinds.contains(&i.kind));
        if is_blind && !run.is_complete {
            return self.hold_all("its hooks");
        } else if stored != Some(&run) {
            self.hold_all("its hooks");
        } else {
            for (identity, _) in self.hooks {
                self.hold(identity, Some(WaitReason::Spent));
            }
            let (verb, is_enabled) = match run.is_upgrade {
                true => ("upgrade", render.runs_upgrade_hooks),
                false => ("install", render.runs_install_hooks),
            };
            let [before, after] = ["pre", "post"].map(|when| format!("{when}-{verb}"));
            let is_in_place = |other: &Identity| other.kind.is_namespace() || self.current(live, other).is_some();
            let are_others_in_place = self.others.iter().all(is_in_place);
            if is_enabled && let Some(blocker) = self.event(live, &before, &mut run) {
                self.hold_others(Some(live), &blocker);
                self.wait(&after, &blocker, &before);
            } else if !are_others_in_place && !run.is_complete {
                self.wait(&after, "the release's other objects", &before);
            } else {
                run.is_complete |= !is_enabled || self.event(live, &after, &mut run).is_none();
            }
        }
        if let Some(checkpoint) = &mut self.planned.work_set.notes {
            checkpoint.releases.insert(self.release.clone(), run);
        }
    }

    /// Marks the hooks of `event` as still to come, except those that belong to `except` too.
    fn wait(&mut self, event: &String, what: &str, except: &String) {
        for (identity, _) in
            self.hooks.iter().filter(|(_, hook)| hook.events.contains(event) && !hook.events.contains(except))
        {
            self.hold(identity, Some(WaitReason::Waiting(what.into())));
        }
    }

    /// Takes the event's next step. Returns what it waits for, or `None` once all its hooks have succeeded and gone as they should.
    fn event(&mut self, live: &MemberState, event: &String, run: &mut HookRun) -> Option<String> {
        let hooks: Vec<_> = self.hooks.iter().filter(|(_, hook)| hook.events.contains(event)).collect();
        let key = |identity: &Identity| format!("{event} {identity}");
        let (mut blocker, mut has_failed) = (None::<String>, false);
        for (identity, hook) in hooks.iter().filter(|_| !run.is_complete).collect::<Vec<_>>() {
            match (&blocker, run.ended.get(&key(identity))) {
                (Some(blocker), _) => self.hold(identity, Some(WaitReason::Waiting(blocker.clone()))),
                (None, Some(HookEnd { failed: false, .. })) => {}
                (None, ended) => {
                    blocker = Some(format!("the {event} hook {identity}"));
                    has_failed = ended.is_some() || self.start(live, identity, hook, key(identity), run);
                    if has_failed {
                        let cause = format!(
                            "the {event} hook {identity} failed on {}, so its release stops there",
                            self.cluster
                        );
                        let hint = "push a change to the release; if the failed hook is still there, deleting it runs it again";
                        let problem = Problem::error(Code::HookFailed, self.at, cause, hint).about(identity);
                        let detail = format!("this {event} hook failed, so its release stops there");
                        self.problems.push(problem.on(self.cluster).with_detail(&detail));
                    }
                }
            }
        }
        let stored = |identity: &Identity| {
            live.notes.releases.values().filter(|r| r.change == run.change).find_map(|r| r.ended.get(&key(identity)))
        };
        for (identity, hook) in hooks {
            let is_due = |end: &&HookEnd| {
                if end.failed {
                    hook.deleted_on_failure
                } else {
                    hook.deleted_on_success && (blocker.is_none() || has_failed)
                }
            };
            let copy = stored(identity)
                .filter(is_due)
                .and_then(|end| live.copies.get(identity).filter(|copy| copy.uid == end.uid));
            if let Some(copy) = copy {
                self.remove(identity, copy);
            }
        }
        blocker
    }

    /// Runs one hook, and notes its end. Returns whether it has failed.
    fn start(&mut self, live: &MemberState, identity: &Identity, hook: &Hook, key: String, run: &mut HookRun) -> bool {
        let runs = identity.kind.runs_once();
        let has_served =
            |copy: &&ObservedObject| runs && !copy.uid.is_empty() && run.ended.values().any(|end| end.uid == copy.uid);
        let Some(copy) = self.current(live, identity).filter(|copy| !has_served(copy)) else {
            let is_going = live.copies.get(identity).is_some_and(|earlier| self.remove(identity, earlier));
            let is_in_the_way =
                runs && !is_going && live.copies.get(identity).is_some_and(|earlier| !earlier.uid.is_empty());
            if is_in_the_way {
                let cause =
                    format!("the hook {identity} cannot run on {}, as its last run may not be deleted", self.cluster);
                self.problems.push(
                    Problem::error(Code::HookBlocked, self.at, cause, "delete it by hand")
                        .about(identity)
                        .on(self.cluster),
                );
            }
            self.hold(
                identity,
                (is_going || is_in_the_way).then(|| WaitReason::Waiting("the deletion of its last run".into())),
            );
            if identity.kind.is_namespace() {
                run.ended.insert(key, HookEnd::default());
            }
            return false;
        };
        // One that is only remembered was removed by its TTL, and so has ended.
        let has_ended = !runs || has_finished(&copy.status) || copy.uid.is_empty();
        let failed = runs && has_ended && copy.health == Health::Unhealthy;
        // A failure that stays visible is not noted, so that deleting the hook runs it again.
        if has_ended && (!failed || hook.deleted_on_failure) {
            run.ended.insert(key, HookEnd { uid: copy.uid.clone(), failed });
        } else if !has_ended {
            self.planned.underway += 1;
        }
        self.hold(identity, None);
        failed
    }

    /// Returns whether it goes. What holds data or a generated password is updated in place instead.
    fn remove(&mut self, identity: &Identity, copy: &ObservedObject) -> bool {
        let runs = identity.kind.runs_once();
        let Some(live) = self.inputs.observed.live.get(self.cluster) else { return false };
        let is_protected = gate::protection(self.inputs, live, identity, copy).is_some();
        if is_protected && live.surveys.contains_key(&copy.uid) {
            self.planned.work_set.surveys.insert(identity.clone());
        }
        let work = self.planned.work_set.works.get(identity).filter(|work| work.hold != Some(WaitReason::Suspended));
        let is_disposable = work.is_some_and(|work| runs || !work.manifest.is_generated);
        let goes = is_disposable && !is_protected && !copy.uid.is_empty() && !copy.prune_disabled;
        if goes && !copy.terminating {
            self.planned
                .work_set
                .removals
                .insert(identity.clone(), Removal { uid: copy.uid.clone(), manner: RemovalMode::Delete });
        }
        goes
    }
}
