//! Small indexes of the active revision. Each is built again only when the list that it is made from changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::changes::Changes;
use super::charts::ChartProgress;
use super::key::Input;
use crate::api::identity::Identity;
use crate::api::ids::RolloutId;
use crate::api::services;
use crate::desired::lists::{Differences, are_same};
use crate::desired::{Desired, Policy, RolloutPolicy};

#[derive(Default)]
pub struct Lookups {
    pub rollouts: BTreeMap<RolloutId, Arc<RolloutPolicy>>,
    /// The digests of the WorkloadRebalancers that name each workload.
    pub rebalancers: HashMap<Identity, Vec<String>>,
    /// The policies that suspend dispatching to some cluster.
    pub suspending: Vec<Arc<Policy>>,
    pub charts: ChartProgress,
}

impl Lookups {
    pub fn update(&mut self, old: &Desired, new: &Desired, changes: &mut Changes) {
        self.update_policies(old, new, changes);
        self.update_rollouts(old, new, changes);
        self.update_rebalancers(old, new, changes);
        self.update_charts(old, new, changes);
        for shared in Differences::between(&old.shared_services, &new.shared_services).all() {
            changes.mark(Input::SharedService(&services::service(&shared.identity.namespace, &shared.identity.name)));
        }
        if old.templates.is_empty() != new.templates.is_empty() {
            changes.mark(Input::HasTemplates);
        }
    }

    fn update_policies(&mut self, old: &Desired, new: &Desired, changes: &mut Changes) {
        let suspends = |policy: &Policy| policy.spec.suspension.covers_any();
        let policies = Differences::between(&old.policies, &new.policies);
        for policy in policies.all() {
            changes.mark(Input::Policy(&policy.identity));
        }
        if policies.all().any(|policy| suspends(policy)) {
            self.suspending = new.policies.iter().filter(|policy| suspends(policy)).cloned().collect();
            changes.mark(Input::SuspendingPolicies);
        }
        for policy in Differences::between(&old.overrides, &new.overrides).all() {
            changes.mark(Input::Policy(&policy.identity));
            changes.mark(Input::OverrideNames);
        }
    }

    fn update_rollouts(&mut self, old: &Desired, new: &Desired, changes: &mut Changes) {
        let differing = Differences::between(&old.rollouts, &new.rollouts);
        for policy in &differing.gone {
            self.rollouts.remove(policy.name().as_str());
        }
        for policy in &differing.came {
            self.rollouts.insert(policy.name().into(), Arc::clone(policy));
        }
        for policy in differing.all() {
            changes.mark(Input::Rollout(&policy.name()));
            changes.mark(Input::AllRollouts);
        }
    }

    fn update_rebalancers(&mut self, old: &Desired, new: &Desired, changes: &mut Changes) {
        if are_same(&old.rebalancers, &new.rebalancers) {
            return;
        }
        let earlier = std::mem::take(&mut self.rebalancers);
        for rebalancer in &new.rebalancers {
            for workload in &rebalancer.spec.workloads {
                // With no namespace, the workload is cluster-scoped or in `default`.
                let namespaces = match workload.namespace.as_str() {
                    "" => vec!["", "default"],
                    namespace => vec![namespace],
                };
                for namespace in namespaces {
                    let identity = Identity::new(&workload.api_version, &workload.kind, namespace, &workload.name);
                    self.rebalancers.entry(identity).or_default().push(rebalancer.digest.short());
                }
            }
        }
        for identity in earlier.keys().chain(self.rebalancers.keys()) {
            if earlier.get(identity) != self.rebalancers.get(identity) {
                changes.mark(Input::Rebalancers(identity));
            }
        }
    }

    fn update_charts(&mut self, old: &Desired, new: &Desired, changes: &mut Changes) {
        let has_new_overrides = !self.charts.unrendered.is_empty() && !are_same(&old.overrides, &new.overrides);
        if are_same(&old.rendered_releases, &new.rendered_releases) && !has_new_overrides {
            return;
        }
        let charts = ChartProgress::of(new);
        // While every release is rendered, no job asks which there are.
        if !charts.unrendered.is_empty() || !self.charts.unrendered.is_empty() {
            changes.mark(Input::UnrenderedReleases);
        }
        self.charts = charts;
    }
}
