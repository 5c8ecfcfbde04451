//! Which promotions, aborts and retries count. Each is about one change, and ends with it.
//!
//! A version that is reverted and pushed again has the same digest, so the members remember which decisions are spent.

use super::{Place, Rollout};
use crate::api::progress::{Action, Decision, RolloutState, RolloutStatus};

pub fn in_force(decided: &[Decision], change: &str, places: &[Place]) -> Vec<Decision> {
    let is_spent = |decision: &Decision| {
        let id = decision.id();
        places.iter().filter_map(|place| place.record.as_ref()).any(|record| record.spent.contains(&id))
    };
    decided.iter().filter(|decision| decision.change == change && !is_spent(decision)).cloned().collect()
}

/// Has each member store the decisions that have ended.
pub fn spend(decided: &[Decision], status: &RolloutStatus, rollout: &mut Rollout) {
    // Until every chart has rendered, the change's digest is not its final one.
    let is_change_known = rollout.is_resolved && rollout.places.iter().all(|place| place.target.is_some());
    if decided.is_empty() || !is_change_known {
        return;
    }
    let has_ended = |decision: &&Decision| {
        let has_opened = decision.action == Action::Promote && status.state == RolloutState::Complete;
        has_opened || !status.decisions.contains(decision)
    };
    for place in &mut rollout.places {
        let can_store = place.member.live.is_some_and(|live| !live.has_old_agent);
        if let Some(record) = &mut place.record
            && can_store
        {
            record.spent = decided.iter().filter(has_ended).map(Decision::id).collect();
        }
    }
}
