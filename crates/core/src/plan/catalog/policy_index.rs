//! Finding the policies that select a template without trying them all.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use crate::api::overrides::OverrideSpec;
use crate::api::propagation::PropagationSpec;
use crate::api::rollout::RolloutSpec;
use crate::api::selector::{ResourceSelector, Specificity, best_match};
use crate::desired::lists::Differences;
use crate::desired::{Configured, Policy, Template};
use crate::plan::engine::{Hashed, hash_of};

/// The spec of any kind of policy that selects templates.
pub trait Selects {
    fn selectors(&self) -> &[ResourceSelector];
}

impl Selects for PropagationSpec {
    fn selectors(&self) -> &[ResourceSelector] {
        &self.resource_selectors
    }
}

impl Selects for OverrideSpec {
    fn selectors(&self) -> &[ResourceSelector] {
        &self.resource_selectors
    }
}

impl Selects for RolloutSpec {
    fn selectors(&self) -> &[ResourceSelector] {
        &self.resource_selectors
    }
}

/// An empty part stands for any.
fn bucket(namespace: &str, kind: &str, name: &str) -> Hashed {
    hash_of((namespace, kind, name))
}

/// The buckets in which a policy that selects this template must be.
pub fn buckets_of(template: &Template) -> [Hashed; 6] {
    let namespace = &*template.identity.namespace;
    let kind = &*template.identity.kind.kind;
    let name = &*template.identity.name;
    [
        bucket("", kind, name),
        bucket("", kind, ""),
        bucket("", "", ""),
        bucket(namespace, kind, name),
        bucket(namespace, kind, ""),
        bucket(namespace, "", ""),
    ]
}

fn buckets_for<T: Selects>(policy: &Configured<T>) -> Vec<Hashed> {
    let namespace = &*policy.identity.namespace;
    let bucket_for = |selector: &ResourceSelector| {
        let kind = if selector.is_for_any_kind() { "" } else { &selector.kind };
        bucket(namespace, kind, &selector.name)
    };
    match policy.spec.selectors() {
        [] => vec![bucket(namespace, "", "")],
        selectors => selectors.iter().map(bucket_for).collect(),
    }
}

pub struct PolicyIndex<T> {
    policies: Vec<Arc<Configured<T>>>,
    buckets: HashMap<Hashed, Vec<Arc<Configured<T>>>>,
}

impl<T> Default for PolicyIndex<T> {
    fn default() -> Self {
        Self { policies: Vec::new(), buckets: HashMap::new() }
    }
}

impl<T: Selects> PolicyIndex<T> {
    /// Makes it an index of `policies`. Returns the buckets that have changed.
    pub fn update(&mut self, policies: &[Arc<Configured<T>>]) -> Vec<Hashed> {
        let differing = Differences::between(&self.policies, policies);
        if differing.is_empty() {
            return Vec::new();
        }
        let mut changed = Vec::new();
        for policy in &differing.gone {
            for key in buckets_for(policy) {
                let bucket = self.buckets.entry(key).or_default();
                bucket.retain(|other| !Arc::ptr_eq(other, policy));
                if bucket.is_empty() {
                    self.buckets.remove(&key);
                }
                changed.push(key);
            }
        }
        for policy in &differing.came {
            for key in buckets_for(policy) {
                self.buckets.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(policy.clone());
                changed.push(key);
            }
        }
        self.policies = policies.to_vec();
        changed
    }

    /// The policies that may select the template, in order of identity.
    pub fn candidates(&self, template: &Template) -> Vec<&Arc<Configured<T>>> {
        if self.buckets.is_empty() {
            return Vec::new();
        }
        let found = buckets_of(template).into_iter().filter_map(|key| self.buckets.get(&key)).flatten();
        let mut found: Vec<_> = found.filter(|policy| template.is_seen_by(policy)).collect();
        found.sort_by_key(|policy| (&policy.identity, &policy.path));
        found.dedup_by(|a, b| Arc::ptr_eq(a, b));
        found
    }
}

impl PolicyIndex<PropagationSpec> {
    /// The policies that select a template, the winner first.
    pub fn contenders(&self, template: &Template) -> Vec<(&Arc<Policy>, Specificity)> {
        let mut contenders = Vec::new();
        for policy in self.candidates(template) {
            if let Some(specificity) = best_match(&policy.spec.resource_selectors, &template.object) {
                contenders.push((policy, specificity));
            }
        }
        contenders.sort_by_key(|(policy, specificity)| {
            let is_namespaced = !policy.identity.namespace.is_empty();
            (Reverse((policy.path.len(), is_namespaced, policy.spec.priority, *specificity)), &policy.identity.name)
        });
        contenders
    }
}
