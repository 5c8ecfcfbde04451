//! Bringing the [`Plan`] up to date with the stages' rows. Only the units that a round has touched are looked at.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::claim::contenders;
use super::decide::decided::Decided;
use super::engine::{Changes, Input, Remark, Round};
use super::observed::ObservedCluster;
use super::output::{Bound, ClusterPlan, Plan, RolloutPlan, Trace};
use super::place::failover::state_rules;
use super::rollout::advance::versions;
use super::stages::Stages;
use super::work::Work;
use crate::api::identity::{BindingKey, Identity};
use crate::desired::Template;
use crate::jsonpath::JsonPath;
use crate::map::{self, Map};

pub fn publish(plan: &mut Plan, stages: &Stages, round: &mut Round) {
    publish_clusters(plan, stages, round);
    publish_works(plan, stages, &round.changes);
    for identity in &round.changes.objects {
        publish_bindings(plan, identity, stages.decisions.peek(identity).map(Arc::as_ref));
    }
    publish_rollouts(plan, stages, &round.changes);
    publish_problems(plan, round);
    publish_traces(plan, stages, round);
    plan.pending = round.journal.is_pending() || round.context.lookups.charts.is_rendering();
    plan.wake_at = round.journal.wake_at();
}

fn publish_clusters(plan: &mut Plan, stages: &Stages, round: &Round) {
    for cluster in round.changes.clusters.iter().filter(|cluster| stages.orders.has_changed(&round.changes, cluster)) {
        let last = plan.clusters.remove(&**cluster).unwrap_or_default();
        if let Some(orders) = stages.orders.peek(cluster) {
            let mut planned = ClusterPlan::clone(orders);
            planned.work_set.works = last.work_set.works;
            plan.clusters.insert(cluster.to_string(), planned);
        }
    }
    let observed = &round.context.inputs.observed.clusters;
    for (member, (name, planned)) in round.context.fleet.members.iter().zip(&mut plan.clusters) {
        let status = observed.get(name).map(|cluster| cluster.status.clone()).unwrap_or_default();
        planned.observed = ObservedCluster { taints: member.taints.clone(), status };
    }
}

/// One cluster's works before and after a round, with the edits in between.
struct Patched<'a> {
    before: Map<Identity, Arc<Work>>,
    edits: Vec<(&'a Identity, Option<&'a Arc<Work>>)>,
    after: Map<Identity, Arc<Work>>,
}

fn publish_works(plan: &mut Plan, stages: &Stages, changes: &Changes) {
    let mut touched = Vec::new();
    for identity in &changes.objects {
        if stages.decisions.has_changed(changes, identity) || stages.final_works.has_changed(changes, identity) {
            touched.push((&**identity, stages.decisions.peek(identity), stages.final_works.peek(identity)));
        }
    }
    // Neighbouring clusters often get the very same works, and then share one map.
    let mut last: Option<Patched> = None;
    for (name, planned) in &mut plan.clusters {
        let before = std::mem::take(&mut planned.work_set.works);
        let mut edits = Vec::new();
        for (identity, decided, changed) in &touched {
            let work = changed.and_then(|changed| changed.get(name)).or_else(|| decided.as_ref()?.work(name));
            if before.get(*identity) != work {
                edits.push((*identity, work));
            }
        }
        let had_the_same = |last: &&Patched| last.before.ptr_eq(&before) || last.before.is_empty() && before.is_empty();
        let mut after = match last.as_ref().filter(had_the_same) {
            Some(last) if last.edits == edits => last.after.clone(),
            _ => edited(before.clone(), &edits),
        };
        // Maps that differed for a while, as during a rollout, can be shared again.
        if let Some(last) = &last
            && !edits.is_empty()
            && last.after == after
        {
            after = last.after.clone();
        }
        planned.work_set.works = after.clone();
        last = Some(Patched { before, edits, after });
    }
}

fn edited(mut works: Map<Identity, Arc<Work>>, edits: &[(&Identity, Option<&Arc<Work>>)]) -> Map<Identity, Arc<Work>> {
    for (identity, work) in edits {
        map::set(&mut works, *identity, work.cloned());
    }
    works
}

fn publish_bindings(plan: &mut Plan, identity: &Identity, decided: Option<&Decided>) {
    let mut bounds = decided.map(bounds).unwrap_or_default();
    let stale = plan.variants(identity).map(|(key, _)| key).filter(|key| !bounds.contains_key(*key));
    for key in stale.cloned().collect::<Vec<_>>() {
        plan.bindings.remove(&key);
    }
    while let Some((key, bound)) = bounds.pop_first() {
        plan.bindings.insert(key, Arc::new(bound));
    }
}

fn bounds(decided: &Decided) -> BTreeMap<BindingKey, Bound> {
    let mut bounds = BTreeMap::new();
    for (variant, binding) in decided.variants().iter().zip(&decided.bindings) {
        if binding.destinations().next().is_none() && binding.status.conditions.is_empty() {
            continue;
        }
        let claimed = variant.claimed();
        let rules = claimed.policy.iter().flat_map(|policy| state_rules(policy));
        let bound = Bound {
            binding: binding.clone(),
            template: claimed.template.0.clone(),
            absent: binding
                .destinations()
                .filter(|name| variant.to.placed.staged().is_absent_from(name))
                .cloned()
                .collect(),
            preserved_state: rules.filter_map(|rule| JsonPath::parse(&rule.json_path)).collect(),
        };
        bounds.insert(claimed.key.clone(), bound);
    }
    for (key, binding) in &decided.kept_bindings {
        let template = Arc::new(Template::standing_for(&binding.spec.resource));
        let bound =
            Bound { binding: binding.clone(), template, absent: Default::default(), preserved_state: Vec::new() };
        bounds.insert(key.clone(), bound);
    }
    bounds
}

fn publish_rollouts(plan: &mut Plan, stages: &Stages, changes: &Changes) {
    let mut has_any_changed = false;
    for name in &changes.rollouts {
        if stages.pins.has_changed(changes, name) {
            plan.rollouts.remove(&**name);
            if let Some(pinned) = stages.pins.peek(name) {
                let planned = RolloutPlan {
                    policy: pinned.policy.0.clone(),
                    templates: pinned.group.identities.clone(),
                    versions: versions(pinned),
                    status: None,
                };
                plan.rollouts.insert(name.to_string(), planned);
            }
        } else if !stages.advances.has_changed(changes, name) {
            continue;
        }
        has_any_changed = true;
        if let Some(planned) = plan.rollouts.get_mut(&**name) {
            planned.status = stages.advances.peek(name).map(|advanced| advanced.status.clone());
        }
    }
    if has_any_changed {
        plan.earlier_revisions = stages.pins.peek_all().flat_map(|(_, pinned)| &pinned.revisions).cloned().collect();
        let recorded = stages.advances.peek_all().flat_map(|(_, advanced)| &advanced.commits);
        plan.needed_commits =
            recorded.chain(plan.earlier_revisions.iter().map(|revision| &revision.commit)).cloned().collect();
    }
}

fn publish_problems(plan: &mut Plan, round: &mut Round) {
    let have_remarks_changed = round.journal.take_remarks_changed();
    if !have_remarks_changed && !round.changes.has(Input::Fleet) && round.changes.releases.is_empty() {
        return;
    }
    plan.problems = round.context.fleet.problems.clone();
    for rendered in &round.context.inputs.desired.rendered_releases {
        plan.problems.extend(rendered.problems.iter().cloned());
    }
    for (_, remark) in round.journal.remarks() {
        if let Remark::Problem(problem) = remark {
            plan.problems.push(problem.clone());
        }
    }
    plan.problems.sort();
    plan.problems.dedup();
}

fn publish_traces(plan: &mut Plan, stages: &Stages, round: &Round) {
    plan.traces.clear();
    let explained = round.context.inputs.options.explain.iter().filter_map(|identity| stages.decisions.peek(identity));
    for variant in explained.flat_map(|decided| decided.variants()) {
        let claimed = variant.claimed();
        let (contenders, _) = contenders(stages.revisions.contents.peek_policies(), &claimed.template);
        let mut notes = Vec::new();
        if let Some(part) = &claimed.template.part {
            notes.push(format!("It is rendered by {}.", part.release.template.identity));
            if claimed.inherits && claimed.policy.is_some() {
                notes.push("No policy selects it by name, so it has its release's.".into());
            }
        }
        let trace = Trace {
            template: claimed.template.0.clone(),
            replicas: variant.to.placed.replicas(),
            contenders: contenders.into_iter().map(|(policy, specificity)| (policy.clone(), specificity)).collect(),
            attempts: Vec::new(),
            notes,
            changes: BTreeMap::new(),
            problems: Vec::new(),
        };
        plan.traces.insert(claimed.key.clone(), trace);
    }
    if plan.traces.is_empty() {
        return;
    }
    for (key, remark) in round.journal.remarks() {
        let Some(trace) = key.as_ref().and_then(|key| plan.traces.get_mut(key)) else { continue };
        match remark {
            Remark::Problem(problem) => trace.problems.push(problem.clone()),
            Remark::Note(note) => trace.notes.push(note.clone()),
            Remark::Attempt(attempt) => trace.attempts.push(attempt.clone()),
            Remark::FieldChanges { cluster, changes } => {
                trace.changes.insert(cluster.clone(), changes.clone());
            }
        }
    }
    for (key, trace) in &mut plan.traces {
        for (cluster, planned) in &plan.clusters {
            let awaited = planned.leaving.get(&key.identity);
            trace
                .notes
                .extend(awaited.map(|awaited| format!("Its copy on {cluster} goes after waiting for {awaited}.")));
        }
    }
}
