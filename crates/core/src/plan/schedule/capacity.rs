//! How many more replicas a cluster has room for: the least that any estimator finds.

use super::attempt::{Estimate, Limit};
use crate::api::cluster::{Capacity, Cluster, FreeNodes, NodeClass, Quota};
use crate::api::quantity::{Quantity, Resources, add_times, amount};
use crate::interpret::Requirements;

/// What Karmada's models assume of every node.
const MODEL_PODS: i64 = 110;

/// What a cluster has free.
#[derive(Clone)]
pub struct Room {
    summary: Resources,
    modelled: Option<Vec<FreeNodes>>,
    classes: Option<Vec<NodeClass>>,
    omitted_labels: Vec<String>,
    quotas: Vec<Quota>,
}

/// A replica's requests, with its pod slot.
fn demand(needs: &Requirements) -> Resources {
    let requests =
        needs.resource_request.iter().filter(|(_, amount)| amount.0 > 0).map(|(name, amount)| (name.clone(), *amount));
    requests.chain([("pods".into(), Quantity::units(1))]).collect()
}

/// How many times `each` fits into `free`, and the resource that decides it.
fn fit<'r>(free: &Resources, each: &'r Resources) -> Option<(u64, &'r str)> {
    let times = |name, each: &Quantity| (amount(free, name).max(0) / each.0).min(i32::MAX.into()) as u64;
    each.iter().map(|(name, each)| (times(name, each), name.as_str())).min()
}

fn fit_on<'n>(nodes: impl Iterator<Item = &'n FreeNodes>, each: &Resources) -> u64 {
    nodes
        .map(|nodes| u64::from(nodes.count) * fit(&nodes.free, each).map_or(0, |(times, _)| times))
        .fold(0, u64::saturating_add)
}

/// Fills nodes one after another, and counts `replicas` down.
fn fill(nodes: &mut Vec<FreeNodes>, each: &Resources, replicas: &mut u64) {
    for index in 0..nodes.len() {
        let per_node = fit(&nodes[index].free, each).map_or(0, |(times, _)| times);
        while per_node > 0 && *replicas > 0 && nodes[index].count > 0 {
            let taken = per_node.min(*replicas);
            let count = (*replicas / taken).min(nodes[index].count.into()) as u32;
            let mut free = nodes[index].free.clone();
            add_times(&mut free, each, -i128::from(taken));
            nodes[index].count -= count;
            nodes.push(FreeNodes { count, free });
            *replicas -= taken * u64::from(count);
        }
    }
    nodes.retain(|nodes| nodes.count > 0);
}

fn suits(class: &NodeClass, omitted: &[String], needs: &Requirements) -> bool {
    let (claim, label) = (&needs.node_claim, |key: &str| class.labels.get(key).map(String::as_str));
    let terms = &claim.hard_node_affinity.node_selector_terms;
    claim.node_selector.iter().all(|(key, value)| omitted.contains(key) || label(key) == Some(value))
        && !class.taints.iter().any(|taint| taint.repels(&claim.tolerations))
        && (terms.is_empty()
            || terms.iter().any(|term| {
                term.match_expressions.iter().all(|e| omitted.contains(&e.key) || e.matches(label(&e.key)))
            }))
}

/// What one replica takes from a quota, under the quota's own names. Empty if the quota does not count it.
fn charge(quota: &Quota, needs: &Requirements) -> Resources {
    let class = Some(needs.priority_class_name.as_str()).filter(|class| !class.is_empty());
    let applies = quota.namespace == needs.namespace && quota.priority_classes.iter().all(|e| e.matches(class));
    let charges = quota.hard.keys().filter(|_| applies).map(|name| {
        let each = match (name.as_str(), name.strip_prefix("limits.")) {
            ("pods" | "count/pods", _) => 1000,
            (_, Some(resource)) => amount(&needs.limits, resource),
            _ => amount(&needs.resource_request, name.strip_prefix("requests.").unwrap_or(name)),
        };
        (name.clone(), Quantity(each))
    });
    charges.filter(|(_, each)| each.0 > 0).collect()
}

impl Room {
    pub fn of(cluster: &Cluster, capacity: &Capacity) -> Option<Self> {
        let totals = capacity.resource_summary.as_ref()?;
        let mut summary = totals.allocatable.clone();
        add_times(&mut summary, &totals.allocated, -1);
        add_times(&mut summary, &totals.allocating, -1);
        // The default grades are a coarse stand-in for nodes, so they yield to the real ones.
        let spec = &cluster.spec;
        let uses_models = !totals.allocatable_modelings.is_empty()
            && (capacity.node_classes.is_none() || !spec.resource_models.is_empty());
        let nodes_of = |(grade, mut free): (u32, Resources)| {
            free.insert("pods".into(), Quantity::units(MODEL_PODS));
            let count = totals.allocatable_modelings.iter().find(|counted| counted.grade == grade)?.count;
            Some(FreeNodes { count, free })
        };
        Some(Self {
            summary,
            modelled: uses_models.then(|| spec.grades().into_iter().filter_map(nodes_of).collect()),
            classes: capacity.node_classes.clone(),
            omitted_labels: capacity.omitted_node_labels.clone(),
            quotas: capacity.quotas.clone(),
        })
    }

    pub fn estimate(&self, needs: &Requirements) -> Estimate {
        let each = demand(needs);
        let by_summary = |each: &Resources| {
            let (replicas, name) = fit(&self.summary, each)?;
            let free = Quantity(amount(&self.summary, name).max(0));
            Some(Estimate { replicas, limit: Limit::Resource { name: name.into(), free, each: each[name] } })
        };
        let mut estimates = Vec::new();
        match self
            .modelled
            .as_ref()
            .filter(|_| *needs != Requirements { namespace: needs.namespace.clone(), ..Default::default() })
        {
            Some(nodes) => {
                estimates.extend(by_summary(&demand(&Requirements::default())));
                estimates.push(Estimate { replicas: fit_on(nodes.iter(), &each), limit: Limit::Model });
            }
            None => estimates.extend(by_summary(&each)),
        }
        if let Some(classes) = &self.classes {
            let suitable: Vec<_> = classes.iter().filter(|class| suits(class, &self.omitted_labels, needs)).collect();
            let limit = if suitable.is_empty() { Limit::NoMatchingNode } else { Limit::Nodes };
            estimates.push(Estimate { replicas: fit_on(suitable.iter().flat_map(|class| &class.nodes), &each), limit });
        }
        for quota in &self.quotas {
            let replicas = fit(&quota.free, &charge(quota, needs)).map(|(times, _)| times);
            estimates.extend(replicas.map(|replicas| Estimate { replicas, limit: Limit::Quota(quota.name.clone()) }));
        }
        estimates
            .into_iter()
            .min_by_key(|estimate| estimate.replicas)
            .unwrap_or(Estimate { replicas: 0, limit: Limit::Unknown })
    }

    pub fn take(&mut self, needs: &Requirements, replicas: u64) {
        let each = demand(needs);
        add_times(&mut self.summary, &each, -i128::from(replicas));
        if let Some(nodes) = &mut self.modelled {
            fill(nodes, &each, &mut { replicas });
        }
        let mut left = replicas;
        for class in self.classes.iter_mut().flatten().filter(|class| suits(class, &self.omitted_labels, needs)) {
            fill(&mut class.nodes, &each, &mut left);
        }
        for quota in &mut self.quotas {
            let charged = charge(quota, needs);
            add_times(&mut quota.free, &charged, -i128::from(replicas));
        }
    }
}
