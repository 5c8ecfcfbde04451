//! Keeping the plan and the gathered status current, at a cost that follows what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::cluster::Cluster;
use crate::api::identity::Identity;
use crate::api::map;
use crate::interpret::Interpreter;
use crate::member::Report;
use crate::plan::{self, Inputs, Memo, Plan};
use crate::status::Gathered;

/// The whole fleet is planned now and then whatever has changed, for about a thousandth of the time.
const WHOLE_PAUSE_FACTOR: u32 = 1000;
const SHORTEST_WHOLE_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_WHOLE_PAUSE: Duration = Duration::from_secs(600);

pub struct Planning {
    pub plan: Plan,
    pub gathered: Gathered,
    /// How long the last plan took, if it was of the whole fleet.
    pub took: Option<Duration>,
    pub whole_due: Instant,
    memo: Memo,
    /// The objects whose template, binding or copies have changed. `None` if anything else has.
    changed: Option<BTreeSet<Identity>>,
}

impl Planning {
    pub fn new() -> Self {
        let (plan, gathered, memo) = Default::default();
        Self { plan, gathered, took: None, whole_due: Instant::now(), memo, changed: None }
    }

    pub fn touch(&mut self, identities: impl IntoIterator<Item = Identity>) {
        if let Some(changed) = &mut self.changed {
            changed.extend(identities);
        }
    }

    pub fn touch_all_if(&mut self, has_changed: bool) {
        self.changed.take_if(|_| has_changed);
    }

    pub fn plan(&mut self, inputs: &Inputs) {
        let started = Instant::now();
        let few = self.changed.take().filter(|changed| {
            started < self.whole_due && !self.gathered.pending && changed.len() <= 100.max(self.plan.bindings.len() / 2)
        });
        self.changed = few.and_then(|changed| plan::replan(inputs, &mut self.plan, changed, &mut self.memo));
        self.took = None;
        if self.changed.is_some() {
            // The tests run a build with this check, so each of their rounds tries the shortcut against the long way.
            return debug_assert_eq!(self.difference_from_whole(inputs), None);
        }
        let earlier = std::mem::take(&mut self.plan).clusters;
        self.plan = plan::plan(inputs, &mut self.memo);
        for (name, planned) in &mut self.plan.clusters {
            earlier.get(name).inspect(|earlier| map::rebase(&earlier.orders.works, &mut planned.orders.works));
        }
        self.took = Some(started.elapsed());
        self.whole_due =
            started + (started.elapsed() * WHOLE_PAUSE_FACTOR).clamp(SHORTEST_WHOLE_PAUSE, LONGEST_WHOLE_PAUSE);
    }

    fn difference_from_whole(&self, inputs: &Inputs) -> Option<String> {
        let whole = tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
            plan::plan(inputs, &mut Memo::default())
        });
        // Their answers can come between the two plans.
        let has_scripts = !inputs.desired.customizations.is_empty() || !inputs.desired.webhooks.is_empty();
        self.plan.difference_from(&whole).filter(|_| !has_scripts)
    }

    /// Returns whether the bindings are as they were. Planning reads them, so those that are not are planned again.
    pub fn gather(
        &mut self,
        members: &BTreeMap<String, (Arc<Cluster>, Arc<Report>)>,
        interpreter: &Interpreter,
    ) -> bool {
        let earlier = self.gathered.bindings.clone();
        self.gathered.update(&self.plan, members, interpreter, self.changed.replace(BTreeSet::new()).as_ref());
        let changes: Vec<_> = map::changes(&earlier, &self.gathered.bindings).collect();
        // A placement that has just changed bears on capacity, and so on others.
        let has_moved = changes
            .iter()
            .any(|(key, new)| earlier.get(*key).map(|old| &old.spec.clusters) != new.map(|new| &new.spec.clusters));
        self.changed = (!has_moved).then(|| changes.iter().map(|(key, _)| key.identity.clone()).collect());
        changes.is_empty()
    }
}
