//! From nodes, pods and quotas to the rounded capacity that is published, and when to publish it again.
//!
//! Nodes and pods are read from plain JSON and trimmed at once, since a member may have 150,000 pods that all change.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flotilla_core::api::cluster::{Capacity, FreeNodes, GradeCount, NodeClass, NodeSummary, Quota, ResourceSummary};
use flotilla_core::api::identity::Identity;
use flotilla_core::api::quantity::{Quantity, Resources, add_times, amount};
use flotilla_core::api::selector::{Expression, SelectorOperator};
use flotilla_core::api::taint::{Effect, Taint};
use flotilla_core::interpret::pod;
use flotilla_core::json::{condition, condition_holds, controller, entries, items, label, string_map, text};
use flotilla_core::time::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::object::is_terminating;

/// Capacity is published again once it has moved by more than this share of the whole.
const HYSTERESIS_PERCENT: i128 = 10;
/// A label with more values than this, most of them on one node only, names nodes and does not group them.
const LABEL_VALUE_LIMIT: usize = 16;

pub(super) struct Node {
    name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    ready: bool,
    allocatable: Resources,
}

fn resources(map: &Value) -> Resources {
    entries(map).filter_map(|(name, value)| Some((name.clone(), Quantity::from_json(value)?))).collect()
}

impl Node {
    pub fn of(node: &Value) -> Self {
        let stated = items(&node["spec"]["taints"]).iter().filter_map(|taint| Taint::deserialize(taint).ok());
        let mut taints: Vec<_> = stated.map(|taint| Taint { time_added: None, ..taint }).collect();
        let ready = condition_holds(&node["status"], "Ready");
        // The controller manager adds these too, but only after a while.
        if node["spec"]["unschedulable"] == true {
            taints.push(Taint::new("node.kubernetes.io/unschedulable", Effect::NoSchedule));
        }
        if !ready {
            taints.push(Taint::new("node.kubernetes.io/not-ready", Effect::NoSchedule));
        }
        taints.sort();
        taints.dedup();
        let mut allocatable = resources(&node["status"]["allocatable"]);
        allocatable.retain(|_, amount| amount.0 > 0);
        Self {
            name: text(&node["metadata"]["name"]).into(),
            labels: string_map(&node["metadata"]["labels"]),
            taints,
            ready,
            allocatable,
        }
    }
}

pub(super) struct Pod {
    /// Empty until the pod is scheduled.
    node: Box<str>,
    /// These include the pod's slot on its node. A list is far smaller than a map, and there may be 150,000.
    requests: Box<[(Box<str>, Quantity)]>,
    unschedulable: Option<Box<Unschedulable>>,
}

struct Unschedulable {
    workload: Identity,
    since: Timestamp,
}

impl Pod {
    pub fn of(pod: &Value) -> Self {
        let mut requests = Vec::new();
        for (name, amount) in pod::requests(&pod["spec"]).unwrap_or_default() {
            requests.push((name.into(), amount));
        }
        requests.push(("pods".into(), Quantity::units(1)));
        Self {
            node: text(&pod["spec"]["nodeName"]).into(),
            requests: requests.into(),
            unschedulable: Unschedulable::of(pod).map(Box::new),
        }
    }
}

impl Unschedulable {
    fn of(pod: &Value) -> Option<Self> {
        let scheduled = condition(&pod["status"], "PodScheduled")?;
        if scheduled["status"] != "False" || scheduled["reason"] != "Unschedulable" || is_terminating(pod) {
            return None;
        }
        Some(Self { since: text(&scheduled["lastTransitionTime"]).parse().ok()?, workload: workload_of(pod)? })
    }
}

fn workload_of(pod: &Value) -> Option<Identity> {
    let owner = controller(pod)?;
    let api_version = text(&owner["apiVersion"]);
    let namespace = text(&pod["metadata"]["namespace"]);
    let name = text(&owner["name"]);
    // A Deployment's ReplicaSets are named after it and their pods' template hash.
    let deployment = label(pod, "pod-template-hash").and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
    Some(match deployment {
        Some(deployment) => Identity::new(api_version, "Deployment", namespace, deployment),
        None => Identity::new(api_version, text(&owner["kind"]), namespace, name),
    })
}

/// For each workload, since when each of its pods has been unschedulable, the oldest first.
pub(super) fn unschedulable<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeMap<Identity, Vec<Timestamp>> {
    let mut by_workload: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for Unschedulable { workload, since } in pods.filter_map(|pod| pod.unschedulable.as_deref()) {
        by_workload.entry(workload.clone()).or_default().push(*since);
    }
    for times in by_workload.values_mut() {
        times.sort();
    }
    by_workload
}

/// `None` for a quota that does not limit ordinary pods.
pub(super) fn quota(quota: &Value) -> Option<Quota> {
    let priority_classes = priority_classes(&quota["spec"])?;
    let mut hard = resources(&quota["spec"]["hard"]);
    hard.retain(|name, _| limits_pods(name));
    if hard.is_empty() {
        return None;
    }
    let used = resources(&quota["status"]["used"]);
    let free = hard.iter().map(|(name, hard)| (name.clone(), Quantity(hard.0 - amount(&used, name)))).collect();
    Some(Quota {
        namespace: text(&quota["metadata"]["namespace"]).into(),
        name: text(&quota["metadata"]["name"]).into(),
        priority_classes,
        hard,
        free: rounded(free, Rounding::Down),
    })
}

/// The quota's conditions on a pod's priority class. `None` if one of its scopes leaves ordinary pods out.
fn priority_classes(spec: &Value) -> Option<Vec<Expression>> {
    // A plain scope is a selector's rule with no operator, which means `Exists`.
    let plain = items(&spec["scopes"]).iter().map(|scope| (text(scope), &Value::Null));
    let selected =
        items(&spec["scopeSelector"]["matchExpressions"]).iter().map(|rule| (text(&rule["scopeName"]), rule));
    let mut conditions = Vec::new();
    for (scope, rule) in plain.chain(selected) {
        match scope {
            "NotTerminating" | "NotBestEffort" => {}
            "PriorityClass" => conditions.push(Expression {
                key: scope.into(),
                operator: SelectorOperator::deserialize(&rule["operator"]).unwrap_or(SelectorOperator::Exists),
                values: items(&rule["values"]).iter().map(|value| text(value).into()).collect(),
            }),
            _ => return None,
        }
    }
    Some(conditions)
}

fn limits_pods(resource: &str) -> bool {
    match resource {
        "pods" | "count/pods" | "cpu" | "memory" | "ephemeral-storage" => true,
        "requests.storage" => false,
        _ => resource.starts_with("limits.") || resource.starts_with("requests."),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Up,
    Down,
}

/// Bytes keep six binary digits and everything else two decimal ones, so that whole CPUs and gibibytes stay exact.
fn rounded(mut resources: Resources, rounding: Rounding) -> Resources {
    for (name, Quantity(milli)) in &mut resources {
        *milli = (*milli).max(0);
        let is_bytes = ["memory", "storage", "hugepages"].iter().any(|part| name.contains(part));
        let step = if is_bytes {
            1000 << (*milli / 1000).max(1).ilog2().saturating_sub(5)
        } else {
            10_i128.pow((*milli).max(1).ilog10().saturating_sub(1))
        };
        if rounding == Rounding::Up {
            *milli += step - 1;
        }
        *milli = *milli / step * step;
    }
    resources
}

/// The pods' requests in thousandths, summed by node and resource.
struct Requested<'a>(HashMap<&'a str, BTreeMap<&'a str, i128>>);

impl<'a> Requested<'a> {
    fn by(pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut by_node: HashMap<&str, BTreeMap<&str, i128>> = HashMap::new();
        for pod in pods {
            let sums = by_node.entry(&pod.node).or_default();
            for (name, amount) in &pod.requests {
                *sums.entry(name).or_default() += amount.0;
            }
        }
        Self(by_node)
    }

    fn on(&self, node: &str) -> Resources {
        let Some(sums) = self.0.get(node) else { return Resources::new() };
        sums.iter().map(|(name, sum)| (name.to_string(), Quantity(*sum))).collect()
    }

    fn unscheduled(&self) -> Resources {
        self.on("")
    }
}

/// Nodes that agree in these form one class.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ClassKey {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

#[derive(Default)]
struct ClassTotals {
    allocatable: Resources,
    /// How many nodes have each rounded amount free.
    nodes: BTreeMap<Resources, u32>,
}

fn node_class((key, totals): (ClassKey, ClassTotals)) -> NodeClass {
    NodeClass {
        labels: key.labels,
        taints: key.taints,
        allocatable: totals.allocatable,
        nodes: totals.nodes.into_iter().map(|(free, count)| FreeNodes { count, free }).collect(),
    }
}

pub(super) fn summarise<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    pods: impl Iterator<Item = &'a Pod>,
    mut quotas: Vec<Quota>,
    grades: &[(u32, Resources)],
) -> Capacity {
    let nodes: Vec<_> = nodes.collect();
    let requested = Requested::by(pods);
    let omitted_labels = naming_labels(&nodes);
    let mut summary =
        ResourceSummary { allocating: rounded(requested.unscheduled(), Rounding::Up), ..Default::default() };
    let mut classes: BTreeMap<ClassKey, ClassTotals> = BTreeMap::new();
    let mut grade_counts: BTreeMap<u32, u32> = grades.iter().map(|(grade, _)| (*grade, 0)).collect();
    for node in &nodes {
        let taken = requested.on(&node.name);
        add_times(&mut summary.allocatable, &node.allocatable, 1);
        add_times(&mut summary.allocated, &taken, 1);
        let mut free = node.allocatable.clone();
        add_times(&mut free, &taken, -1);
        free.retain(|name, _| node.allocatable.contains_key(name));
        if let Some(grade) = grade_of(&free, grades) {
            *grade_counts.entry(grade).or_default() += 1;
        }
        let labels = node.labels.iter().filter(|(key, _)| !omitted_labels.contains(*key));
        let labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
        let class = classes.entry(ClassKey { labels, taints: node.taints.clone() }).or_default();
        add_times(&mut class.allocatable, &node.allocatable, 1);
        *class.nodes.entry(rounded(free, Rounding::Down)).or_default() += 1;
    }
    round_allocated(&mut summary);
    summary.allocatable_modelings =
        grade_counts.into_iter().map(|(grade, count)| GradeCount { grade, count }).collect();
    quotas.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Capacity {
        node_summary: Some(NodeSummary {
            total_num: nodes.len() as u32,
            ready_num: nodes.iter().filter(|node| node.ready).count() as u32,
        }),
        resource_summary: Some(summary),
        node_classes: Some(classes.into_iter().map(node_class).collect()),
        omitted_node_labels: omitted_labels.into_iter().collect(),
        quotas,
    }
}

/// The last grade whose minimums a node has free. A node with no room for a pod has none.
fn grade_of(free: &Resources, grades: &[(u32, Resources)]) -> Option<u32> {
    if amount(free, "pods") <= 0 {
        return None;
    }
    let is_met = |minimums: &Resources| minimums.iter().all(|(name, least)| amount(free, name) >= least.0);
    grades.iter().rfind(|(_, minimums)| is_met(minimums)).map(|(grade, _)| *grade)
}

/// What is left is rounded, not what is taken, so that a nearly full cluster keeps its last room.
fn round_allocated(ResourceSummary { allocatable, allocated, .. }: &mut ResourceSummary) {
    let left = allocated.iter().map(|(name, taken)| (name.clone(), Quantity(amount(allocatable, name) - taken.0)));
    let left = rounded(left.collect(), Rounding::Down);
    for (name, taken) in allocated {
        taken.0 = amount(allocatable, name) - amount(&left, name);
    }
}

/// The keys of the labels that name single nodes, and so would give each node a class of its own.
fn naming_labels(nodes: &[&Node]) -> BTreeSet<String> {
    let mut values: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for (key, value) in nodes.iter().flat_map(|node| &node.labels) {
        values.entry(key).or_default().insert(value);
    }
    values.retain(|key, values| {
        *key == "kubernetes.io/hostname" || values.len() > LABEL_VALUE_LIMIT.max(nodes.len() / 2)
    });
    values.into_keys().cloned().collect()
}

/// Whether `fresh` should replace `published`. Any change of nodes or quotas counts; a change of use must be large.
pub fn has_moved(published: &Capacity, fresh: &Capacity) -> bool {
    let (Some(old), Some(new)) = (&published.resource_summary, &fresh.resource_summary) else {
        return published != fresh;
    };
    let old_classes = published.node_classes.as_deref().unwrap_or_default();
    let new_classes = fresh.node_classes.as_deref().unwrap_or_default();
    let old_grades = old.allocatable_modelings.iter().map(|count| count.grade);
    let new_grades = new.allocatable_modelings.iter().map(|count| count.grade);
    let has_other_shape = published.node_summary != fresh.node_summary
        || old_classes.len() != new_classes.len()
        || published.quotas.len() != fresh.quotas.len()
        || !old_grades.eq(new_grades);
    let has_demand_moved = new
        .allocatable
        .iter()
        .any(|(name, whole)| is_large((amount(&old.allocating, name) - amount(&new.allocating, name)).abs(), whole));
    has_other_shape
        || has_demand_moved
        || old_classes.iter().zip(new_classes).any(|(old, new)| has_class_moved(old, new))
        || published.quotas.iter().zip(&fresh.quotas).any(|(old, new)| has_quota_moved(old, new))
}

fn has_class_moved(old: &NodeClass, new: &NodeClass) -> bool {
    if old.labels != new.labels || old.taints != new.taints || old.allocatable != new.allocatable {
        return true;
    }
    new.allocatable.iter().any(|(name, whole)| {
        // Nodes are compared in order of what they have free, so that pods moving between like nodes are no change.
        let before = free_on_each_node(old, name);
        let after = free_on_each_node(new, name);
        let distance = before.iter().zip(&after).map(|(before, after)| (before - after).abs()).sum();
        is_large(distance, whole) || has_room_opened(before.iter().sum(), after.iter().sum(), whole)
    })
}

/// Sorted.
fn free_on_each_node(class: &NodeClass, resource: &str) -> Vec<i128> {
    let mut free = Vec::new();
    for nodes in &class.nodes {
        // The count may come from an agent, so it must not decide how much is allocated.
        free.extend(std::iter::repeat_n(amount(&nodes.free, resource), nodes.count.min(100_000) as usize));
    }
    free.sort();
    free
}

fn has_quota_moved(old: &Quota, new: &Quota) -> bool {
    if *old != (Quota { free: old.free.clone(), ..new.clone() }) {
        return true;
    }
    new.hard.iter().any(|(name, whole)| {
        let before = amount(&old.free, name);
        let after = amount(&new.free, name);
        is_large((before - after).abs(), whole) || has_room_opened(before, after, whole)
    })
}

fn is_large(distance: i128, whole: &Quantity) -> bool {
    distance * 100 > whole.0 * HYSTERESIS_PERCENT
}

/// Room that opens on a full cluster is worth publishing even if it is small: doubled, and over 1% of the whole.
fn has_room_opened(free_before: i128, free_after: i128, whole: &Quantity) -> bool {
    free_after > 2 * free_before && (free_after - free_before) * 100 > whole.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// Two nodes of 10 CPUs, with pods of these requests on the nodes named.
    fn capacity(pods: &[(&str, &str)]) -> Capacity {
        let node = |name| {
            let status = json!({"allocatable": {"cpu": "10", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
            Node::of(&json!({"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}, "status": status}))
        };
        let pod = |(node, cpu): &(&str, &str)| {
            Pod::of(&json!({"spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]}}))
        };
        summarise([node("a"), node("b")].iter(), pods.iter().map(pod).collect::<Vec<_>>().iter(), Vec::new(), &[])
    }

    #[test]
    fn like_nodes_form_one_class_and_free_amounts_round_down() {
        let classes = capacity(&[("a", "1050m"), ("b", "1010m")]).node_classes.unwrap();
        assert_eq!((classes.len(), classes[0].nodes.len(), classes[0].nodes[0].count), (1, 1, 2));
        assert_eq!(classes[0].nodes[0].free["cpu"].to_string(), "8900m");
    }

    #[test]
    fn churn_is_no_change_and_filling_or_fragmenting_is() {
        let published = capacity(&[("a", "6")]);
        assert!(!has_moved(&published, &capacity(&[("a", "6"), ("b", "500m"), ("", "500m")])));
        assert!(!has_moved(&published, &capacity(&[("b", "6")])));
        assert!(has_moved(&published, &capacity(&[("a", "6"), ("b", "3")])));
        assert!(has_moved(&capacity(&[("a", "10"), ("b", "10")]), &capacity(&[("a", "10"), ("b", "9")])));
        assert!(has_moved(&published, &capacity(&[("a", "3"), ("b", "3")])));
    }
}
