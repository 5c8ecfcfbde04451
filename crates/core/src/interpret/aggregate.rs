//! The built-in rules for folding the members' statuses of one template into one status.

use serde_json::{Map, Value, json};

use super::collect::{counters, or_null};
use super::replicas::steps;
use crate::api::binding::{Health, MemberStatus};
use crate::api::cluster::Scale;
use crate::api::identity::GroupKind;
use crate::api::kinds;
use crate::api::object::Head;
use crate::json::{condition, condition_holds, entries, items, map_at, number, text};

pub fn fold(template: &impl Head, scale: Option<&Scale>, members: &[MemberStatus]) -> Value {
    let kind = GroupKind::of_head(template);
    let mut folded = Map::new();
    let mut set = |key: &str, value: Value| {
        if !value.is_null() && value != json!([]) {
            folded.insert(key.into(), value);
        }
    };
    for field in counters(&kind) {
        set(field, sum(each(members, field)).into());
    }
    match kind.pair() {
        ("", "Service") | ("networking.k8s.io", "Ingress") => set("loadBalancer", load_balancer(members)),
        ("batch", "Job") => {
            let once_all_have =
                |field| each(members, field).map(Value::as_str).collect::<Option<Vec<_>>>().unwrap_or_default();
            set("startTime", json!(once_all_have("startTime").iter().min()));
            set("completionTime", json!(once_all_have("completionTime").iter().max()));
            set("conditions", job_conditions(members).into());
        }
        ("batch", "CronJob") => {
            set("active", each(members, "active").flat_map(items).cloned().collect());
            for field in ["lastScheduleTime", "lastSuccessfulTime"] {
                set(field, json!(each(members, field).filter_map(Value::as_str).max()));
            }
        }
        ("", "Pod") => {
            set("phase", worst_phase(members, &["Failed", "Pending", "Running", "Succeeded"]));
            let summary = |container: &Value| json!({"ready": container["ready"], "state": container["state"]});
            for field in ["containerStatuses", "initContainerStatuses"] {
                set(field, each(members, field).flat_map(items).map(summary).collect());
            }
        }
        ("", "PersistentVolume") => {
            set("phase", worst_phase(members, &["Failed", "Pending", "Available", "Bound", "Released"]))
        }
        ("", "PersistentVolumeClaim") => set("phase", worst_phase(members, &["Lost", "Pending", "Bound"])),
        ("policy", "PodDisruptionBudget") => set("disruptedPods", disrupted_pods(members)),
        ("constraints.gatekeeper.sh", _) => set("violations", violations(members).into()),
        ("templates.gatekeeper.sh", _) => {
            set("created", each(members, "created").all(|created| created == true).into())
        }
        _ if kinds::is_namespaced(&kind).is_none() => return fold_custom(scale, members),
        _ => {}
    }
    or_null(folded)
}

/// One field of each member's status.
fn each<'a>(members: &'a [MemberStatus], field: &'a str) -> impl Iterator<Item = &'a Value> {
    members.iter().map(move |member| &member.status[field])
}

/// The first of `worst_first` that some member is in.
fn worst_phase(members: &[MemberStatus], worst_first: &[&str]) -> Value {
    let phases: Vec<_> = each(members, "phase").map(|phase| phase.as_str().unwrap_or("Pending")).collect();
    json!(worst_first.iter().find(|phase| phases.contains(phase)))
}

fn load_balancer(members: &[MemberStatus]) -> Value {
    let mut ingress: Vec<_> = each(members, "loadBalancer").flat_map(|balancer| items(&balancer["ingress"])).collect();
    ingress.sort_by_cached_key(|entry| (text(&entry["hostname"]), text(&entry["ip"]), entry.to_string()));
    ingress.dedup();
    if ingress.is_empty() { Value::Null } else { json!({"ingress": ingress}) }
}

/// By `cluster/pod`.
fn disrupted_pods(members: &[MemberStatus]) -> Value {
    let mut pods = Map::new();
    for member in members {
        for (pod, time) in entries(&member.status["disruptedPods"]) {
            pods.insert(format!("{}/{pod}", member.cluster_name), time.clone());
        }
    }
    or_null(pods)
}

/// Gatekeeper's violations, each with the name of its cluster.
fn violations(members: &[MemberStatus]) -> Vec<Value> {
    let mut all = Vec::new();
    for member in members {
        for mut violation in items(&member.status["violations"]).iter().cloned() {
            map_at(&mut violation, &[]).insert("cluster".into(), member.cluster_name.as_str().into());
            all.push(violation);
        }
    }
    all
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
    if let Some(scale) = scale {
        let mut paths = vec![vec!["readyReplicas"], vec!["availableReplicas"], vec!["updatedReplicas"]];
        // The path's first step is `status`.
        paths.push(steps(&scale.status_replicas_path).into_iter().skip(1).collect());
        for path in paths {
            let Some((field, parents)) = path.split_last() else { continue };
            let values = || members.iter().map(|member| path.iter().fold(&member.status, |value, step| &value[step]));
            if values().any(Value::is_number) {
                map_at(&mut folded, parents).insert((*field).into(), sum(values()).into());
            }
        }
    }
    if members.iter().any(|member| condition(&member.status, "Ready").is_some()) {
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
