//! Which promotions, aborts and retries count. Each is about one change, and ends with it.
//!
//! A version that is reverted and pushed again has the same digest, so the members remember which decisions are spent.

use super::target::RolloutTarget;
use crate::api::progress::{Action, Decision, RolloutState, RolloutStatus};

pub fn active(decided: &[Decision], change: &str, targets: &[RolloutTarget]) -> Vec<Decision> {
    let is_spent = |decision: &Decision| {
        let id = decision.id();
        targets.iter().filter_map(|target| target.record.as_ref()).any(|record| record.spent.contains(&id))
    };
    decided.iter().filter(|decision| decision.change == change && !is_spent(decision)).cloned().collect()
}

/// Has each member store the decisions that have ended.
pub fn spend(decided: &[Decision], status: &RolloutStatus, targets: &mut [RolloutTarget]) {
    // Until every chart has rendered, the change's digest is not its final one.
    if decided.is_empty() || targets.iter().any(|target| target.wanted.is_none()) {
        return;
    }
    let has_ended = |decision: &&Decision| {
        let has_opened = decision.action == Action::Promote && status.state == RolloutState::Complete;
        has_opened || !status.decisions.contains(decision)
    };
    for target in targets {
        if let Some(record) = &mut target.record
            && !target.member.has_old_agent()
        {
            record.spent = decided.iter().filter(has_ended).map(Decision::id).collect();
        }
    }
}
