//! Finishing a binding once its works are known: ending the evictions and moves that are over.
//!
//! The copies that this frees go in the next round. A cluster that is wanted again is thus rescheduled first.

use std::time::Duration;

use super::decided::Decided;
use crate::api::binding::{Binding, Eviction, EvictionReason};
use crate::api::propagation::PurgeMode;
use crate::plan::catalog::claim::Claimed;
use crate::plan::current::Wanted;
use crate::plan::engine::Reads;
use crate::plan::place::recall::State;
use crate::plan::render::works::{RenderedVariant, Renders};
use crate::plan::stage::Staged;
use crate::problem::Code;
use crate::time::after;

const DEFAULT_GRACE_SECONDS: u32 = 600;

/// What a cluster is to run of a variant: the object itself, or its stand-in.
pub fn wanted_on<'a>(
    cx: &Reads,
    renders: &'a Renders,
    decided: &'a Decided,
    variant: &'a RenderedVariant,
    cluster: &'a str,
) -> Wanted<'a> {
    variant.stand_in_on(cx, renders, cluster).unwrap_or_else(|| decided.wanted_on(cluster))
}

pub fn finish_binding(cx: &Reads, renders: &Renders, decided: &Decided, variant: &RenderedVariant) -> Binding {
    let mut binding = Binding::clone(&variant.to.binding);
    if variant.to.placed.state == State::Bound {
        let is_healthy_on = |cluster: &str| wanted_on(cx, renders, decided, variant, cluster).is_healthy(cx);
        let is_up_on = |cluster: &str| wanted_on(cx, renders, decided, variant, cluster).is_up(cx);
        end_evictions(cx, variant.to.placed.staged(), is_healthy_on, &mut binding);
        end_move(cx, variant.claimed(), is_up_on, &mut binding);
        for target in &mut binding.spec.clusters {
            if !variant.untouched.contains(target.name.as_str()) {
                target.overridden_replicas = variant.overridden_replicas.get(&target.name).copied();
            }
        }
    }
    binding.spec.held_at.clear();
    if let Some(rollout) = &variant.to.placed.staged().rollout {
        for name in variant.to.binding.destinations() {
            binding.spec.held_at.extend(rollout.held_at.get(name).map(|commit| (name.clone(), commit.clone())));
        }
    }
    binding
}

/// Ends each eviction whose old copy is no longer needed, or is gone.
fn end_evictions(cx: &Reads, staged: &Staged, is_healthy_on: impl Fn(&str) -> bool, binding: &mut Binding) {
    let spec = &mut binding.spec;
    if spec.graceful_eviction_tasks.is_empty() {
        return;
    }
    let serves = |name: &str| !cx.fleet().is_down(name) && is_healthy_on(name);
    let is_replaced = !spec.clusters.is_empty() && spec.clusters.iter().all(|target| serves(&target.name));
    let stated = staged.claimed.policy.as_ref().and_then(|policy| policy.spec.failover.application.as_ref());
    let grace = stated.and_then(|stated| stated.grace_period_seconds).unwrap_or(DEFAULT_GRACE_SECONDS);
    let is_over = |task: &mut Eviction| {
        let from = &task.from_cluster;
        if staged.may_run_unseen(cx, from) {
            staged.report_unseen(cx, from);
        } else if cx.fleet().get(from).is_some_and(|member| cx.lacks(member, staged.identity_on(from))) {
            return true;
        }
        if matches!(task.purge_mode, PurgeMode::Never | PurgeMode::Directly) {
            return false;
        }
        let has_grace = task.reason == EvictionReason::ApplicationFailure;
        is_replaced || has_grace && cx.is_due(after(task.creation_timestamp, Duration::from_secs(grace.into())))
    };
    let ended: Vec<_> = spec.graceful_eviction_tasks.extract_if(.., is_over).collect();
    if !ended.is_empty() {
        spec.past_evictions.extend(ended);
        cx.plan_again();
    }
}

fn end_move(cx: &Reads, claimed: &Claimed, is_up_on: impl Fn(&str) -> bool, binding: &mut Binding) {
    let Some(moving) = &binding.spec.moving else { return };
    // A cluster that answers again replaces nothing until it is Ready. It gets no traffic yet, and may be flapping.
    let is_awaited = |name: &&str| cx.fleet().is_down(name) || !is_up_on(name);
    let awaited: Vec<_> = moving.to.iter().map(String::as_str).filter(is_awaited).collect();
    if awaited.is_empty() {
        binding.spec.moving = None;
        cx.plan_again();
        return;
    }
    let limit = cx.settings().moves.stuck_after;
    if cx.is_due(after(moving.since, limit.0)) {
        let from = Vec::from_iter(moving.from.keys().map(String::as_str)).join(", ");
        let to = awaited.join(", ");
        let cause =
            format!("its move is stuck: after {limit} it is not healthy on {to}, so it keeps its replicas on {from}");
        let hint = "fix it there, revert the move, or set moves.makeBeforeBreak to false in the Fleet";
        claimed.fail(cx, Code::MoveStuck, cause, hint);
    }
}
