//! Stage: takes each object's last bindings, and returns its new ones. Objects take their turns in order of priority.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::placed::{Placed, Placements};
use super::recall::{QueuePosition, Recalled, Recollections, State, shared_with};
use super::scheduler::Scheduler;
use super::shared::{Shared, Totals};
use super::{failover, moves};
use crate::api::binding::{Binding, Target};
use crate::api::marks;
use crate::api::object::Head;
use crate::plan::engine::{Reads, Round};
use crate::problem::Code;

pub fn run(round: &mut Round, placements: &mut Placements, recollections: &Recollections) {
    let touched = round.changes.objects.iter();
    let turns =
        touched.filter_map(|identity| Some(QueuePosition::of(identity, recollections.peek(identity)?))).collect();
    let mut totals = Totals::default();
    placements.run_in_order(round, turns, |cx, turn, placements| {
        let variants = recollections.peek(&turn.identity)?;
        // The object has another priority now, and so another row.
        if QueuePosition::of(&turn.identity, variants) != *turn {
            return None;
        }
        let variants = recollections.get(cx, &turn.identity)?;
        let mut siblings = Vec::new();
        for recalled in variants.iter() {
            let shared = Shared { cx, turn, recollections, placements, totals: &mut totals, siblings: &siblings };
            let mut placed = place(cx, shared, recalled);
            if goes_everywhere(recalled, variants) && matches!(placed.state, State::Unclaimed | State::Bound) {
                send_everywhere(cx, &mut placed);
            }
            siblings.push(Arc::new(placed));
        }
        Some(siblings.into())
    });
}

fn place<'a>(cx: &'a Reads<'a>, shared: Shared<'a>, recalled: &'a Recalled) -> Placed {
    let interpreted = &recalled.interpreted;
    let claimed = interpreted.claimed();
    let unchanged = Placed {
        interpreted: interpreted.clone(),
        state: recalled.state,
        follows_release: recalled.follows_release,
        workload: recalled.workload.clone(),
        binding: recalled.binding.clone(),
        is_divided: interpreted.is_divided,
        is_stateful: interpreted.is_stateful,
        unvouched: BTreeSet::new(),
        unheard: BTreeSet::new(),
        added: Vec::new(),
        evictions: 0,
    };
    let (State::Bound, Some(policy)) = (recalled.state, &claimed.policy) else { return unchanged };
    let mut scheduler = Scheduler {
        cx,
        shared,
        staged: &interpreted.staged,
        claimed,
        policy,
        workload: recalled.workload.as_deref(),
        binding: Binding::clone(&recalled.binding),
        is_divided: interpreted.is_divided,
        is_stateful: interpreted.is_stateful,
        unvouched: BTreeSet::new(),
        evictions: 0,
    };
    if scheduler.has_fixed_parts() && !scheduler.is_whole() {
        let cause = "its parts have started, and cannot be divided anew";
        claimed.fail(cx, Code::JobStarted, cause, "revert the change, or rename the Job to run it again");
        return Placed { state: State::Frozen, ..unchanged };
    }

    let before = scheduler.shares();
    let is_started_job = scheduler.is_started_job();
    failover::follow_git(&mut scheduler);
    scheduler.reschedule(is_started_job);
    if !is_started_job {
        failover::react(&mut scheduler);
    }
    scheduler.warn_of_empty_groups();
    let unheard = moves::keep_serving_replicas(&mut scheduler, &before);
    let added = scheduler.reserve_additions(&before);
    Placed {
        binding: shared_with(&recalled.binding, scheduler.binding),
        is_divided: scheduler.is_divided,
        is_stateful: scheduler.is_stateful,
        unvouched: scheduler.unvouched,
        evictions: scheduler.evictions,
        unheard,
        added,
        ..unchanged
    }
}

/// A Namespace does, unless it is a chart's, has opted out, or has variants that their policies tell apart.
fn goes_everywhere(recalled: &Recalled, variants: &[Arc<Recalled>]) -> bool {
    let claimed = recalled.interpreted.claimed();
    let template = &claimed.template;
    if !template.identity.kind.is_namespace() || template.part.is_some() || &*template.identity.name == "default" {
        return false;
    }
    let opts_out = template.object.label(marks::KARMADA_SKIP_NAMESPACE).is_some_and(|v| v.eq_ignore_ascii_case("true"));
    let variants_differ = variants.iter().any(|other| other.interpreted.claimed().template.digest != template.digest);
    let follows_policy = variants_differ && claimed.policy.is_some();
    !opts_out && !follows_policy
}

fn send_everywhere(cx: &Reads, placed: &mut Placed) {
    let members = cx.fleet().members.iter();
    let targets = members.map(|member| Target { name: member.id.to_string(), ..Default::default() });
    Arc::make_mut(&mut placed.binding).spec.clusters = targets.collect();
    placed.state = State::Bound;
    placed.is_stateful = false;
    placed.unvouched.clear();
    placed.claimed().note(cx, || "A Namespace goes to every cluster.".into());
}
