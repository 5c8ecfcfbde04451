//! When `run` publishes its status, and the guarantee that the same status is never offered twice in a row.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::published::Status;
use tokio::time::Instant;

use super::effect::Effect;
use super::environment::Now;
use crate::reconciler::round::Round;

/// Status that is still in flux is published after this long.
const UNSETTLED_DELAY: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Publication {
    last_offered: Option<Arc<Status>>,
    unsettled_since: Option<Instant>,
}

impl Publication {
    /// Whether the round's status is to be reported now. If it is only put off, asks to be woken when it is due.
    pub fn is_due(&mut self, round: &Round, now: Now, effects: &mut Vec<Effect>) -> bool {
        // An eviction is published at once, since a restart must not forget it.
        let can_wait = !round.is_settled && round.evictions.is_empty();
        if can_wait {
            let since = *self.unsettled_since.get_or_insert(now.instant);
            if let Some(due) = now.upcoming(since + UNSETTLED_DELAY) {
                effects.push(Effect::WakeAt(due));
                return false;
            }
        }
        if round.is_informed {
            self.unsettled_since = None;
        }
        round.is_informed
    }

    pub fn offer(&mut self, status: &Status, effects: &mut Vec<Effect>) {
        if self.last_offered.as_deref() != Some(status) {
            let status = Arc::new(status.clone());
            self.last_offered = Some(status.clone());
            effects.push(Effect::Publish(status));
        }
    }

    pub fn discard(&mut self, effects: &mut Vec<Effect>) {
        self.last_offered = None;
        effects.push(Effect::DiscardStatus);
    }

    /// Whether people have been shown a rollout or a deletion that waits for them.
    pub fn awaits_decision(&self) -> bool {
        self.last_offered.as_ref().is_some_and(|status| status.summary.awaits_decision())
    }
}
