//! Nothing is taken away while something still needs it, or before its replacement serves.
//!
//! Members do not report what their pods use. Where a template cannot tell either, as when a workload has left Git or
//! is in mid-change, whatever is in the workload's namespace counts as used.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::brake::BrakeReason;
use super::candidate::{Candidate, Candidates, ClusterView};
use crate::api::identity::Identity;
use crate::api::ids::RolloutId;
use crate::api::services::{BACKEND_PREFIX, IMPORT_PREFIX};
use crate::plan::catalog::references::{may_refer, references_in};
use crate::plan::decide::decided::{Decided, Intent, RemoveReason, Transition, topic};
use crate::plan::decide::departures::serves;
use crate::plan::engine::Topic;
use crate::plan::follow::links::LinkTable;
use crate::plan::sequence::hooks::HookTable;
use crate::problem::Code;

/// Marks each candidate that is needed, and drops those that are to be kept.
pub fn check<'a>(view: ClusterView<'a>, links: &'a LinkTable, hooks: &HookTable, candidates: &mut Candidates<'a>) {
    let mut needs = Needs { view, links, transition: HashMap::new(), arrivals: HashMap::new() };
    let cluster = &*view.member.id;
    for candidate in candidates.values_mut().filter(|candidate| !candidate.is_purged_directly(cluster)) {
        needs.await_successor(candidate);
        needs.await_workloads_in_transition(candidate);
        needs.await_new_users(candidate);
    }
    await_leaving_workloads(cluster, candidates);
    needs.follow_users(candidates);
    for candidate in candidates.values_mut().filter(|candidate| !candidate.copy.stamp.release.is_empty()) {
        let steps = hooks.get(view.cx, &candidate.copy.stamp.release).and_then(|hooks| hooks.0.get(&view.member.id));
        if let Some(awaited) = steps.and_then(|steps| steps.hooks.awaited.as_ref()) {
            candidate.wait_for(|| awaited.clone());
        }
    }
    candidates.retain(|_, candidate| !candidate.is_kept);
}

/// The objects that refer to one, in any version that is in use.
pub fn users_of<'a>(view: ClusterView<'a>, links: &'a LinkTable, decided: &'a Decided) -> Vec<&'a Identity> {
    if decided.rendered.is_none() {
        return links.tagged(view.cx, Topic::Object(&decided.identity)).map(|(user, _)| &**user).collect();
    }
    decided.variants().iter().flat_map(|variant| &variant.to.users).map(|user| &**user).collect()
}

/// For each kind of transition in one namespace, the first object that has it.
#[derive(Default)]
struct InTransition<'a> {
    evicted: Option<&'a Identity>,
    evicted_for_good: Option<&'a Identity>,
    retired: Option<&'a Identity>,
    draining: Option<&'a Identity>,
    unplaced: Option<&'a Identity>,
    outdated: Option<&'a Identity>,
    left_as_it_is: Option<&'a Identity>,
    with_old_pods: Option<&'a Identity>,
    left_with_old_pods: Option<&'a Identity>,
    partly_ready: Option<&'a Identity>,
}

impl<'a> InTransition<'a> {
    fn add(&mut self, identity: &'a Identity, transition: Transition) {
        for (first, has_it) in [
            (&mut self.evicted, transition.is_evicted),
            (&mut self.evicted_for_good, transition.is_evicted_for_good),
            (&mut self.draining, transition.is_evicted || transition.is_to_be_evicted),
            (&mut self.retired, transition.is_retired),
            (&mut self.unplaced, transition.is_unplaced),
            (&mut self.outdated, transition.is_outdated),
            (&mut self.left_as_it_is, transition.is_left_as_it_is),
            (&mut self.with_old_pods, transition.has_old_pods && !transition.is_left_as_it_is),
            (&mut self.left_with_old_pods, transition.has_old_pods && transition.is_left_as_it_is),
            (&mut self.partly_ready, transition.is_partly_ready),
        ] {
            if has_it {
                first.get_or_insert(identity);
            }
        }
    }
}

struct Needs<'a> {
    view: ClusterView<'a>,
    links: &'a LinkTable,
    // These spare looking through a namespace again for each of its candidates.
    transition: HashMap<&'a str, InTransition<'a>>,
    arrivals: HashMap<(Topic<'static>, Option<&'a RolloutId>, bool), Option<&'a Decided>>,
}

impl<'a> Needs<'a> {
    /// A workload that was renamed, or moved to another namespace, serves until the new one is healthy.
    fn await_successor(&mut self, candidate: &mut Candidate<'a>) {
        let identity = candidate.identity();
        let is_serving = serves(&identity.kind) && candidate.copy.serves_more_than(0);
        if candidate.reason != RemoveReason::LeftGit || !is_serving || candidate.copy.prune_disabled {
            return;
        }
        let view = self.view;
        let cluster = &view.member.id;
        let mut rollouts =
            candidate.decided.variants().iter().filter_map(|variant| variant.to.placed.staged().rollout.as_ref());
        let rolled_back_by = rollouts.find(|rollout| !rollout.is_retired).map(|rollout| &rollout.name);
        // No rollback would bring this one back, so it also stays while one could take its successor away.
        let is_unstaged = candidate.decided.rendered.is_none();
        let is_awaited = |decided: &&Decided| {
            let Some(arrival) = &decided.arrival else { return false };
            let is_needed =
                arrival.awaited_on.contains(cluster) || is_unstaged && arrival.revocable_on.contains(cluster);
            is_needed && arrival.returns_with.as_ref() == rolled_back_by
        };
        for topic in topic::arrivals_for(identity) {
            let known = self.arrivals.entry((topic, rolled_back_by, is_unstaged));
            let successor = *known.or_insert_with(|| view.tagged(topic).find(is_awaited));
            let Some((successor, Some(arrival))) = successor.map(|decided| (&decided.identity, &decided.arrival))
            else {
                continue;
            };
            candidate.wait_for(|| format!("{successor} to be healthy"));
            // A rollout can wait for a person, and says so itself.
            candidate.is_kept |= is_unstaged && arrival.is_rolling_out;
            if arrival.is_stuck {
                candidate.hold = Some(BrakeReason::NotReplaced(successor.to_string()));
            }
        }
    }

    fn in_transition(&mut self, namespace: &'a str) -> &InTransition<'a> {
        let view = self.view;
        self.transition.entry(namespace).or_insert_with(|| {
            let mut workloads = InTransition::default();
            for decided in view.tagged(Topic::NamespaceOn(namespace, &view.member.id)) {
                workloads.add(&decided.identity, decided.transition.get(&view.member.id).copied().unwrap_or_default());
            }
            workloads
        })
    }

    fn await_workloads_in_transition(&mut self, candidate: &mut Candidate<'a>) {
        let identity = candidate.identity();
        let workloads = self.in_transition(&identity.namespace);
        let is_dependency = candidate.copy.stamp.dependency;
        if is_dependency && candidate.reason != RemoveReason::LeftGit {
            candidate.is_kept |= workloads.left_as_it_is.is_some();
            if let Some(user) = workloads.outdated {
                candidate.wait_for(|| format!("{user} to be updated"));
            }
        }
        // It came for a template, and none names it any more. Copies of an earlier version still may.
        let is_dropped = is_dependency
            && candidate.reason == RemoveReason::Moved
            && candidate.decided.variants().iter().all(|variant| variant.to.users.is_empty());
        if candidate.can_be_mounted() {
            if let Some(user) = workloads.with_old_pods {
                candidate.wait_for(|| format!("{user} to replace its old pods"));
            }
            if is_dropped && let Some(user) = workloads.partly_ready {
                candidate.wait_for(|| format!("{user} to be healthy"));
            }
            // Waiting would not end, since the workload is paused or suspended.
            if let Some(user) = workloads.left_with_old_pods {
                candidate.hold = Some(BrakeReason::MayBeInUse(user.to_string()));
            }
        }
        if candidate.decided.is_workload() || identity.namespace.is_empty() {
            return;
        }
        match candidate.reason {
            // The workloads that take it along are known, and it follows those.
            RemoveReason::Evicted(_) | RemoveReason::Moved if is_dependency && !is_dropped => {}
            RemoveReason::Evicted(_) | RemoveReason::Moved => {
                candidate.is_kept |= workloads.evicted_for_good.is_some();
                let leaving = if candidate.evicted_at().is_some() { workloads.draining } else { workloads.evicted };
                if let Some(user) = leaving {
                    candidate.wait_for(|| format!("{user} to leave"));
                }
                if let Some(user) = workloads.unplaced {
                    candidate.wait_for(|| format!("{user} to be placed"));
                }
            }
            RemoveReason::LeftGit => {
                // A rollout does not know a workload's Service, and could not bring it back.
                candidate.is_kept |= workloads.retired.is_some() && candidate.decided.rendered.is_none();
                // An evicted workload is not updated, and may still use what has left Git since.
                if is_dependency && let Some(user) = workloads.evicted {
                    candidate.wait_for(|| format!("{user} to leave"));
                }
            }
        }
    }

    /// What Flotilla or Kustomize has made under a new name stays until its users have changed over.
    fn await_new_users(&self, candidate: &mut Candidate<'a>) {
        if candidate.reason != RemoveReason::LeftGit {
            return;
        }
        let ClusterView { cx, member, live, .. } = self.view;
        let identity = candidate.identity();
        let successors = topic::generated_like(identity).into_iter().flat_map(|topic| self.view.tagged(topic));
        for user in successors.flat_map(|successor| users_of(self.view, self.links, successor)) {
            let is_rolled_out = self.view.decided(user).is_some_and(|user| user.wanted_on(&member.id).is_healthy(cx));
            if live.copies.contains_key(user) && !is_rolled_out {
                candidate.wait_for(|| format!("{user} to be healthy"));
            }
        }

        let has_derived_name = [BACKEND_PREFIX, IMPORT_PREFIX].iter().any(|prefix| identity.name.starts_with(prefix));
        if identity.kind.pair() != ("", "Service") || !has_derived_name || !candidate.copy.stamp.dependency {
            return;
        }
        for ingress in self.view.tagged(topic::ingresses_in(&identity.namespace)) {
            let mut variants = ingress.variants().iter();
            let has_lost_backend =
                variants.any(|variant| variant.claimed().template.derived_services().contains(identity));
            let is_behind = ingress.wanted_on(&member.id).current_copy(cx).is_none();
            if live.copies.contains_key(&*ingress.identity) && (has_lost_backend || is_behind) {
                candidate.wait_for(|| format!("{} to be updated", ingress.identity));
            }
        }
    }

    /// What a template is known to refer to shares that template's fate on the cluster.
    fn follow_users(&self, candidates: &mut Candidates<'a>) {
        let cluster = &self.view.member.id;
        let mut stays_with = Vec::new();
        let mut waits_for = Vec::new();
        for (identity, candidate) in candidates.iter() {
            for user in users_of(self.view, self.links, candidate.decided) {
                let Some(decided) = self.view.decided(user) else { continue };
                match candidates.get(user) {
                    Some(going) if going.awaited.is_some() && !going.is_kept => waits_for.push((*identity, user)),
                    Some(going) if !going.is_kept => {}
                    _ if uses(decided, cluster, candidate) => {
                        stays_with.push((*identity, decided));
                        break;
                    }
                    _ => {}
                }
            }
        }
        for (identity, user) in waits_for {
            if let Some(candidate) = candidates.get_mut(identity) {
                candidate.wait_for(|| format!("{user} to leave"));
            }
        }
        for (identity, user) in stays_with {
            if let Some(candidate) = candidates.get_mut(identity) {
                self.keep_for(candidate, user);
            }
        }
    }

    fn keep_for(&self, candidate: &mut Candidate, user: &Decided) {
        let cluster = &self.view.member.id;
        if candidate.reason == RemoveReason::LeftGit {
            candidate.hold.get_or_insert_with(|| BrakeReason::InUse(user.identity.to_string()));
            return;
        }
        // A user that is kept or on its way out says so itself.
        if !candidate.is_kept && user.work(cluster).is_some() && !candidate.copy.terminating {
            let cause = format!("stays on {cluster} as it is, because {} uses it there", user.identity);
            let hint = "place it there too, or set propagateDeps in the policy of what uses it";
            for variant in candidate.decided.variants() {
                variant.claimed().warn(self.view.cx, Code::InUse, &cause, hint);
            }
        }
        candidate.is_kept = true;
    }
}

/// Whether an object that is not going needs the candidate on this cluster.
fn uses(user: &Decided, cluster: &str, candidate: &Candidate) -> bool {
    let wanted = candidate.identity();
    let Some(intent) = user.intents.get(cluster) else { return false };
    if let Some(work) = intent.work() {
        // The manifest tells best, since overrides and rollouts make clusters differ.
        if may_refer(&user.identity.kind) {
            return references_in(&work.manifest.object()).iter().any(|reference| reference.identity == *wanted);
        }
        let current = user.variants().iter().map(|variant| &variant.to.placed.interpreted);
        let facts = current.filter(|one| one.staged.pin(cluster).is_none()).filter_map(|one| one.facts.as_ref());
        let mut from_scripts = facts.flat_map(|facts| facts.dependencies.iter().flatten());
        return from_scripts.any(|reference| reference.identity == *wanted);
    }
    if candidate.reason != RemoveReason::LeftGit {
        return true;
    }
    let mut references = user.variants().iter().flat_map(|variant| variant.claimed().references());
    matches!(intent, Intent::Keep(_)) && references.any(|reference| reference.identity == *wanted)
}

/// A workload that serves until it is replaced keeps its Service, and whatever else goes from its namespace or release.
fn await_leaving_workloads(cluster: &str, candidates: &mut Candidates) {
    // For each namespace and release, the first workload that is leaving, and the first that has left Git.
    let mut leaving: BTreeMap<&str, &Identity> = BTreeMap::new();
    let mut renamed: BTreeMap<&str, &Identity> = BTreeMap::new();
    let mut kept = BTreeSet::new();
    for workload in candidates.values().filter(|candidate| candidate.decided.is_workload()) {
        if workload.awaited.is_none() || workload.copy.terminating {
            continue;
        }
        let identity = workload.identity();
        let copy = workload.copy;
        for group in [&*identity.namespace, &copy.stamp.release].into_iter().filter(|group| !group.is_empty()) {
            if workload.is_kept {
                kept.insert(group);
                continue;
            }
            leaving.entry(group).or_insert(identity);
            if workload.reason == RemoveReason::LeftGit {
                renamed.entry(group).or_insert(identity);
            }
        }
    }
    for candidate in candidates.values_mut() {
        if candidate.decided.is_workload() || candidate.is_purged_directly(cluster) {
            continue;
        }
        let copy = candidate.copy;
        // Something that was deleted from Git on its own has nothing to do with another's move.
        let is_deleted = candidate.reason == RemoveReason::LeftGit && !copy.stamp.dependency;
        let workloads = if is_deleted { &renamed } else { &leaving };
        let groups = [&*candidate.identity().namespace, &copy.stamp.release];
        let has_left_git = candidate.reason == RemoveReason::LeftGit;
        candidate.is_kept |= has_left_git && groups.iter().any(|group| kept.contains(group));
        if let Some(workload) = groups.into_iter().find_map(|group| workloads.get(group)) {
            candidate.wait_for(|| format!("{workload} to leave"));
        }
    }
}
