//! How long the loop rests after a round, so that planning takes about a third of a core at most.

use std::time::Duration;

use tokio::time::Instant;

/// One change can take a few rounds in a row, as when a member must store a rollout's step first. After a rest, this
/// much planning needs no pause.
const BURST: Duration = Duration::from_millis(100);
/// Planning gets one part in so many of the time.
const PARTS: u32 = 3;

pub struct Pace {
    /// When the rounds so far will have been made up for.
    rested_at: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { rested_at: now }
    }

    /// Returns when the next round may begin.
    pub fn after_round(&mut self, began: Instant, ended: Instant) -> Instant {
        let credit = BURST * (PARTS - 1);
        // A commit ends a rest early. What was left of the rest must not delay that commit's later rounds.
        self.rested_at = self.rested_at.clamp(began, began + credit) + (ended - began) * PARTS;
        ended + (self.rested_at - ended).saturating_sub(credit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pauses after rounds of 40 ms that each begin as soon as they may.
    fn pauses(pace: &mut Pace, now: &mut Instant) -> [u128; 5] {
        [(); 5].map(|()| {
            let ended = *now + Duration::from_millis(40);
            *now = pace.after_round(*now, ended);
            (*now - ended).as_millis()
        })
    }

    #[test]
    fn a_few_rounds_follow_at_once_and_endless_ones_take_a_third_of_the_time() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        assert_eq!(pauses(&mut pace, &mut now), [0, 0, 40, 80, 80]);
        now += Duration::from_secs(3600);
        assert_eq!(pauses(&mut pace, &mut now), [0, 0, 40, 80, 80]);
    }

    #[test]
    fn a_rest_that_is_cut_short_is_not_made_up_later() {
        let began = Instant::now();
        let mut pace = Pace::new(began);
        let mut now = began + Duration::from_secs(10);
        assert!(pace.after_round(began, now) > now + Duration::from_secs(19));
        assert_eq!(pauses(&mut pace, &mut now), [80; 5]);
    }
}
