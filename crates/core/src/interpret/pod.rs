//! What a pod spec needs of a node and of its namespace's quota.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::is_default;
use crate::api::quantity::{Quantity, Resources, add_times};
use crate::api::selector::Expression;
use crate::api::taint::Toleration;
use crate::desired::config::drop_nulls;
use crate::json::{entries, items, text};

/// What one replica needs of a node and of its namespace's quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirements {
    #[serde(skip_serializing_if = "is_default")]
    pub resource_request: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub node_claim: NodeClaim,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_class_name: String,
    /// Only quotas count these, and Karmada's schema has no place for them.
    #[serde(skip)]
    pub limits: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeClaim {
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "is_default")]
    pub hard_node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeAffinity {
    pub node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    #[serde(skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Expression>,
    #[serde(skip_serializing_if = "is_default")]
    pub match_fields: Vec<Expression>,
}

/// The requirements that scripts see.
pub fn requirements(spec: &Value) -> Result<Requirements, String> {
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let mut claim =
        json!({"nodeSelector": spec["nodeSelector"], "tolerations": spec["tolerations"], "hardNodeAffinity": required});
    drop_nulls(&mut claim);
    let node_claim = serde_path_to_error::deserialize(claim).map_err(|error| format!("the pod's {error}"))?;
    Ok(Requirements { resource_request: requests(spec)?, node_claim, ..Default::default() })
}

/// The [`requirements`], with the limits and the priority class that quotas look at.
pub fn full_requirements(spec: &Value) -> Result<Requirements, String> {
    let priority_class_name = text(&spec["priorityClassName"]).into();
    Ok(Requirements { limits: total(spec, Amounts::Limits)?, priority_class_name, ..requirements(spec)? })
}

pub fn requests(spec: &Value) -> Result<Resources, String> {
    total(spec, Amounts::Requests)
}

#[derive(Clone, Copy, PartialEq)]
enum Amounts {
    Limits,
    /// A limit counts as the request where no request is stated.
    Requests,
}

/// Sums as the Kubernetes scheduler does.
fn total(spec: &Value, amounts: Amounts) -> Result<Resources, String> {
    // Sidecars run beside every init container that starts after them, and beside the main containers.
    let mut running = Resources::new();
    let mut init_peak = Resources::new();
    for container in items(&spec["initContainers"]) {
        let mut during = of_container(container, amounts)?;
        add_times(&mut during, &running, 1);
        let is_sidecar = container["restartPolicy"] == "Always";
        if is_sidecar { running = during } else { raise(&mut init_peak, during) }
    }
    for container in items(&spec["containers"]) {
        add_times(&mut running, &of_container(container, amounts)?, 1);
    }
    raise(&mut running, init_peak);
    // Pod-level amounts replace the sum. A pod-level limit stands in for a request only where nothing else is stated.
    let pod_limits = parse(&spec["resources"]["limits"])?;
    match amounts {
        Amounts::Limits => running.extend(pod_limits),
        Amounts::Requests => {
            for (name, amount) in pod_limits {
                running.entry(name).or_insert(amount);
            }
            running.extend(parse(&spec["resources"]["requests"])?);
        }
    }
    add_times(&mut running, &parse(&spec["overhead"])?, 1);
    running.retain(|_, amount| amount.0 > 0);
    Ok(running)
}

fn of_container(container: &Value, amounts: Amounts) -> Result<Resources, String> {
    let mut resources = parse(&container["resources"]["limits"])?;
    if amounts == Amounts::Requests {
        resources.extend(parse(&container["resources"]["requests"])?);
    }
    Ok(resources)
}

fn parse(map: &Value) -> Result<Resources, String> {
    let mut resources = Resources::new();
    for (name, value) in entries(map).filter(|(_, value)| !value.is_null()) {
        let Some(amount) = Quantity::from_json(value).filter(|amount| amount.0 >= 0) else {
            return Err(format!("{name}: {value} is not a quantity such as 250m or 2Gi"));
        };
        resources.insert(name.clone(), amount);
    }
    Ok(resources)
}

/// Raises each amount of `resources` to at least the one in `floor`.
fn raise(resources: &mut Resources, floor: Resources) {
    for (name, amount) in floor {
        resources.entry(name).and_modify(|own| *own = amount.max(*own)).or_insert(amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu(spec: Value) -> String {
        requests(&spec).unwrap()["cpu"].to_string()
    }

    fn asking(amount: &str) -> Value {
        json!({"resources": {"requests": {"cpu": amount}}})
    }

    #[test]
    fn requests_are_summed_as_the_scheduler_sums_them() {
        let limited = json!({"resources": {"limits": {"cpu": "300m"}}});
        assert_eq!(cpu(json!({"containers": [asking("200m"), limited], "initContainers": [asking("400m")]})), "500m");
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        assert_eq!(cpu(json!({"containers": [asking("1")], "initContainers": [sidecar]})), "2");
        assert_eq!(cpu(json!({"containers": [asking("1")], "initContainers": [sidecar, asking("3")]})), "4");
        assert_eq!(cpu(json!({"containers": [asking("1")], "initContainers": [asking("3"), sidecar]})), "3");
        let pod_level =
            json!({"containers": [asking("1")], "resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "100m"}});
        assert_eq!(cpu(pod_level), "2100m");
    }
}
