//! Keeping each rollout's [`Group`] in step with the assignments, at the cost of those that change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::assign::Assigned;
use super::group::{Edits, Group};
use crate::api::ids::RolloutId;
use crate::map::Map;
use crate::plan::engine::{ObjectId, Rows, Variants};

#[derive(Default)]
pub struct Groups {
    /// A rollout with no templates has no entry.
    pub by_rollout: Map<RolloutId, Arc<Group>>,
    made_from: Rows<ObjectId, Variants<Assigned>>,
}

impl Groups {
    pub fn update(&mut self, assignments: &Rows<ObjectId, Variants<Assigned>>) {
        let before = std::mem::replace(&mut self.made_from, assignments.clone());
        let mut edits = BTreeMap::<&RolloutId, Edits>::new();
        for identity in assignments.peek_differing_from(&before) {
            for old in before.peek(identity).into_iter().flat_map(|variants| variants.iter()) {
                edits.entry(&old.rollout).or_default().insert(&old.claimed.key, None);
            }
            for new in assignments.peek(identity).into_iter().flat_map(|variants| variants.iter()) {
                edits.entry(&new.rollout).or_default().insert(&new.claimed.key, Some(&new.claimed.0));
            }
        }
        for (rollout, edits) in edits {
            let group = self.by_rollout.remove(rollout).unwrap_or_default().edited(edits);
            if !group.is_empty() {
                self.by_rollout.insert(rollout.clone(), Arc::new(group));
            }
        }
    }
}
