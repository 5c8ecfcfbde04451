//! What jobs say beside their rows: problems, explanations, and when to plan again.

use std::collections::BTreeMap;

use super::key::Hashed;
use crate::api::identity::BindingKey;
use crate::plan::render::overrides::FieldChange;
use crate::plan::schedule::attempt::Attempt;
use crate::problem::Problem;
use crate::time::Timestamp;

pub enum Remark {
    Problem(Problem),
    /// The rest are made only for a template that is to be explained.
    Note(String),
    Attempt(Attempt),
    FieldChanges {
        cluster: String,
        changes: Vec<FieldChange>,
    },
}

/// What one job said when it last ran.
#[derive(Default)]
pub struct Outcome {
    /// Each with the variant that it is about, if any.
    pub remarks: Vec<(Option<BindingKey>, Remark)>,
    pub wake_at: Option<Timestamp>,
    pub is_pending: bool,
}

#[derive(Default)]
pub struct Journal {
    /// By table, in the order of the stages, and by unit. Most jobs say nothing, and have no entry.
    outcomes: BTreeMap<(u32, Hashed), Outcome>,
    tables: u32,
    have_remarks_changed: bool,
}

impl Journal {
    /// Numbers tables from 1, in the order in which they first run.
    pub(super) fn new_table(&mut self) -> u32 {
        self.tables += 1;
        self.tables
    }

    pub(super) fn set(&mut self, table: u32, unit: Hashed, outcome: Outcome) {
        let has_remarks = !outcome.remarks.is_empty();
        let earlier = if has_remarks || outcome.wake_at.is_some() || outcome.is_pending {
            self.outcomes.insert((table, unit), outcome)
        } else {
            self.outcomes.remove(&(table, unit))
        };
        self.have_remarks_changed |= has_remarks || earlier.is_some_and(|earlier| !earlier.remarks.is_empty());
    }

    /// Whether any remark may have changed since this was last asked.
    pub fn take_remarks_changed(&mut self) -> bool {
        std::mem::take(&mut self.have_remarks_changed)
    }

    pub fn remarks(&self) -> impl Iterator<Item = &(Option<BindingKey>, Remark)> {
        self.outcomes.values().flat_map(|outcome| &outcome.remarks)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.outcomes.values().filter_map(|outcome| outcome.wake_at).min()
    }

    pub fn is_pending(&self) -> bool {
        self.outcomes.values().any(|outcome| outcome.is_pending)
    }
}
