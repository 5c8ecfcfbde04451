//! Collecting each member's status and folding them into one, with no script to ask.

use serde_json::{Map, Value, json};

use super::replicas::steps;
use crate::api::binding::{Health, MemberStatus};
use crate::api::cluster::Scale;
use crate::api::identity::GroupKind;
use crate::api::json::{condition_holds, entries, items, map_at, number, text};
use crate::api::kinds;
use crate::api::object::Head;

/// The fields that are summed.
fn counters(kind: &GroupKind) -> &'static [&'static str] {
    match kind.pair() {
        ("apps", "Deployment") => {
            &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"]
        }
        ("apps", "ReplicaSet") => &["replicas", "readyReplicas", "availableReplicas"],
        ("apps", "StatefulSet") => {
            &["replicas", "currentReplicas", "updatedReplicas", "readyReplicas", "availableReplicas"]
        }
        ("apps", "DaemonSet") => &[
            "currentNumberScheduled",
            "desiredNumberScheduled",
            "updatedNumberScheduled",
            "numberReady",
            "numberAvailable",
            "numberUnavailable",
            "numberMisscheduled",
        ],
        ("batch", "Job") => &["active", "succeeded", "failed"],
        ("policy", "PodDisruptionBudget") => {
            &["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"]
        }
        ("constraints.gatekeeper.sh", _) => &["totalViolations"],
        ("autoscaling", "HorizontalPodAutoscaler") => &["currentReplicas", "desiredReplicas"],
        _ => &[],
    }
}

/// The part of a live object's status that is worth a commit when it changes.
pub fn collect(object: &Value) -> Value {
    let (kind, status) = (GroupKind::of(object), &object["status"]);
    let extra: &[&str] = match kind.pair() {
        ("batch", "Job") => &["conditions", "startTime", "completionTime"],
        ("policy", "PodDisruptionBudget") => &["disruptedPods"],
        ("", "Service") if object["spec"]["type"] == "LoadBalancer" => &["loadBalancer"],
        ("", "Service" | "Namespace" | "ResourceQuota") => &[],
        // The rest of Gatekeeper's status changes with each audit and each of its pods, and would be a commit every time.
        ("constraints.gatekeeper.sh", _) => &["violations"],
        ("templates.gatekeeper.sh", _) => &["created"],
        ("kyverno.io", "ClusterPolicy" | "Policy") => &["ready", "conditions", "rulecount"],
        _ if kind.is_crd() || !counters(&kind).is_empty() => &[],
        _ if super::flux::is_flux(&kind) => return super::flux::collect(status),
        _ => return status.clone(),
    };
    let kept = entries(status).filter(|(key, _)| counters(&kind).iter().chain(extra).any(|field| field == key));
    or_null(kept.map(|(key, value)| (key.clone(), value.clone())).collect())
}

fn or_null(map: Map<String, Value>) -> Value {
    if map.is_empty() { Value::Null } else { Value::Object(map) }
}

pub fn fold(template: &impl Head, scale: Option<&Scale>, members: &[MemberStatus]) -> Value {
    let kind = GroupKind::of_head(template);
    let all = |field: &'static str| members.iter().map(move |member| &member.status[field]);
    let concatenated = |field| all(field).flat_map(items).cloned().collect::<Vec<_>>();
    let phase = |order: &[&str]| {
        let phases: Vec<_> = all("phase").map(|phase| phase.as_str().unwrap_or("Pending")).collect();
        json!(order.iter().find(|phase| phases.contains(phase)))
    };
    let mut folded = Map::new();
    let mut set = |key: &str, value: Value| {
        if !value.is_null() && value != json!([]) {
            folded.insert(key.into(), value);
        }
    };
    for field in counters(&kind) {
        set(field, sum(all(field)).into());
    }
    match kind.pair() {
        ("", "Service") | ("networking.k8s.io", "Ingress") => {
            let mut ingress: Vec<_> = all("loadBalancer").flat_map(|balancer| items(&balancer["ingress"])).collect();
            ingress.sort_by_cached_key(|entry| (text(&entry["hostname"]), text(&entry["ip"]), entry.to_string()));
            ingress.dedup();
            set("loadBalancer", if ingress.is_empty() { Value::Null } else { json!({"ingress": ingress}) });
        }
        ("batch", "Job") => {
            let once_all_have = |field| all(field).map(Value::as_str).collect::<Option<Vec<_>>>().unwrap_or_default();
            set("startTime", json!(once_all_have("startTime").iter().min()));
            set("completionTime", json!(once_all_have("completionTime").iter().max()));
            set("conditions", job_conditions(members).into());
        }
        ("batch", "CronJob") => {
            set("active", concatenated("active").into());
            for field in ["lastScheduleTime", "lastSuccessfulTime"] {
                set(field, json!(all(field).filter_map(Value::as_str).max()));
            }
        }
        ("", "Pod") => {
            set("phase", phase(&["Failed", "Pending", "Running", "Succeeded"]));
            for field in ["containerStatuses", "initContainerStatuses"] {
                set(
                    field,
                    concatenated(field).iter().map(|c| json!({"ready": c["ready"], "state": c["state"]})).collect(),
                );
            }
        }
        ("", "PersistentVolume") => set("phase", phase(&["Failed", "Pending", "Available", "Bound", "Released"])),
        ("", "PersistentVolumeClaim") => set("phase", phase(&["Lost", "Pending", "Bound"])),
        ("policy", "PodDisruptionBudget") => {
            let pods = members.iter().flat_map(|member| {
                entries(&member.status["disruptedPods"])
                    .map(|(pod, time)| (format!("{}/{pod}", member.cluster_name), time.clone()))
            });
            set("disruptedPods", or_null(pods.collect()));
        }
        ("constraints.gatekeeper.sh", _) => {
            let on_cluster = |member: &MemberStatus, violation: &Value| {
                let mut violation = violation.clone();
                map_at(&mut violation, &[]).insert("cluster".into(), member.cluster_name.as_str().into());
                violation
            };
            set(
                "violations",
                members
                    .iter()
                    .flat_map(|member| items(&member.status["violations"]).iter().map(move |v| on_cluster(member, v)))
                    .collect(),
            );
        }
        ("templates.gatekeeper.sh", _) => set("created", all("created").all(|created| created == true).into()),
        _ if kinds::is_namespaced(&kind).is_none() => return fold_custom(scale, members),
        _ => {}
    }
    or_null(folded)
}

fn sum<'a>(values: impl Iterator<Item = &'a Value>) -> i64 {
    values.map(number).fold(0, i64::saturating_add)
}

fn job_conditions(members: &[MemberStatus]) -> Vec<Value> {
    let holding = |kind| members.iter().filter(move |member| condition_holds(&member.status, kind));
    let failed: Vec<_> = holding("Failed").map(|member| member.cluster_name.as_str()).collect();
    if !failed.is_empty() {
        let message = format!("failed on {}", failed.join(", "));
        return vec![json!({"type": "Failed", "status": "True", "reason": "JobFailed", "message": message})];
    }
    let everywhere = |kind: &&'static str| !members.is_empty() && holding(kind).count() == members.len();
    let reached = ["Complete", "SuccessCriteriaMet"].into_iter().take_while(everywhere);
    reached.map(|kind| json!({"type": kind, "status": "True", "reason": "Completed"})).collect()
}

/// Sums what `scale` names and the customary counters beside it, and joins the Ready conditions.
fn fold_custom(scale: Option<&Scale>, members: &[MemberStatus]) -> Value {
    let mut folded = Value::Null;
    let customary = ["readyReplicas", "availableReplicas", "updatedReplicas"].map(|field| vec![field]);
    let named = scale.map(|scale| steps(&scale.status_replicas_path).into_iter().skip(1).collect::<Vec<_>>());
    for path in named.into_iter().flat_map(|named| customary.iter().cloned().chain([named])) {
        let values = || members.iter().map(|member| path.iter().fold(&member.status, |value, step| &value[step]));
        if let Some((field, parents)) = path.split_last().filter(|_| values().any(Value::is_number)) {
            map_at(&mut folded, parents).insert((*field).into(), sum(values()).into());
        }
    }
    if members.iter().any(|member| crate::api::json::condition(&member.status, "Ready").is_some()) {
        let is_ready =
            members.iter().all(|member| member.health == Health::Healthy && condition_holds(&member.status, "Ready"));
        let ready = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
        map_at(&mut folded, &[]).insert("conditions".into(), ready);
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(api_version: &str, kind: &str, statuses: &[Value]) -> Value {
        let member = |(index, status): (usize, &Value)| MemberStatus {
            cluster_name: format!("m{index}"),
            status: status.clone(),
            ..Default::default()
        };
        fold(
            &json!({"apiVersion": api_version, "kind": kind}),
            None,
            &statuses.iter().enumerate().map(member).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn a_job_completes_when_all_parts_do_and_fails_when_one_does() {
        let part = |kind| json!({"succeeded": 2, "conditions": [{"type": kind, "status": "True"}]});
        assert_eq!(folded("batch/v1", "Job", &[part("Complete"), Value::Null])["conditions"], Value::Null);
        let done = folded("batch/v1", "Job", &[part("Complete"), part("Complete")]);
        assert_eq!((&done["succeeded"], &done["conditions"][0]["type"]), (&json!(4), &json!("Complete")));
        assert_eq!(
            folded("batch/v1", "Job", &[part("Complete"), part("Failed")])["conditions"][0]["message"],
            "failed on m1"
        );
    }

    #[test]
    fn addresses_are_merged_and_the_worst_phase_wins() {
        let at = |ip| json!({"loadBalancer": {"ingress": [{"ip": ip}]}});
        assert_eq!(
            folded("v1", "Service", &[at("b"), at("a"), at("b")])["loadBalancer"]["ingress"],
            json!([{"ip": "a"}, {"ip": "b"}])
        );
        assert_eq!(folded("v1", "Pod", &[json!({"phase": "Running"}), Value::Null])["phase"], "Pending");
    }
}
