//! A rollout's first clusters really try the change, and can be taken back, whatever else the commit changes.

use super::lab::Lab;
use super::lab::objects::*;
use super::*;
use crate::api::progress::{RolloutState, RolloutStatus};

const CANARY: &str = "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}, soak: 60s}], deadline: 2m";

/// Writes a Deployment, with a ConfigMap that is named after its image.
fn write_app(lab: &mut Lab, name: &str, image: &str, clusters: &str) {
    lab.write(name, &rollouts::app(name, image, 1, &format!("clusterAffinity: {{clusterNames: [{clusters}]}}")));
}

/// Commits a policy that selects these Deployments.
fn push_policy(lab: &mut Lab, name: &str, deployments: &[&str], on_failure: &str) {
    let selected: Vec<_> = deployments.iter().map(|name| deployment(name, 1)).collect();
    lab.push("rollout", &[staging(name, &selected, &format!("{CANARY}, onFailure: {on_failure}"))]);
}

/// `web` is in the rollout `default/r`, and `api` in none.
fn web_and_api(on_failure: &str) -> Lab {
    let mut lab = Lab::new(&["a", "b", "c"]);
    write_app(&mut lab, "web", "v1", "a, b, c");
    write_app(&mut lab, "api", "v1", "a, b, c");
    push_policy(&mut lab, "r", &["web"], on_failure);
    lab.run(6);
    for member in lab.members.values_mut() {
        member.log.clear();
    }
    lab
}

#[test]
fn the_next_stage_waits_for_a_job_that_the_change_adds() {
    for (image, expected) in [("v1", "a=v1 b=v1"), ("broken", "a=broken")] {
        let mut lab = Lab::new(&["a", "b"]);
        write_app(&mut lab, "web", "v1", "a, b");
        lab.push("rollout", &[staging("r", &[], &CANARY.replace("2m", "10m"))]);
        lab.run(6);
        lab.member("a").slow.insert("migrate".into());
        lab.push("job", &deployed(&[job("migrate", image)], ""));
        lab.run(30);
        assert_eq!(lab.images("migrate"), format!("a={image}"));
        lab.member("a").slow.clear();
        lab.run(15);
        assert_eq!(lab.images("migrate"), expected);
    }
}

#[test]
fn a_template_that_joins_in_the_commit_that_breaks_it_is_rolled_back() {
    for name in ["r", "renamed"] {
        let mut lab = web_and_api("Rollback");
        // The rollout's own record is then older than the version to return to.
        write_app(&mut lab, "api", "v2", "a, b, c");
        lab.commit().unwrap();
        lab.log_after(6, "b");
        write_app(&mut lab, "api", "broken", "a, b, c");
        push_policy(&mut lab, name, &["web", "api"], "Rollback");
        lab.run(10);
        assert_eq!(lab.images("api"), "a=broken b=v2 c=v2", "{name}");
        lab.restart();
        assert_eq!(lab.log_after(20, "b"), "", "{name}");
        assert_eq!(lab.images("api"), "a=v2 b=v2 c=v2", "{name}");
        assert_eq!(lab.state(&format!("default/{name}")), RolloutState::RolledBack);
        assert!(lab.members["a"].find("api-v2").is_some() && lab.members["a"].find("api-broken").is_none());
    }
}

#[test]
fn a_policy_that_is_renamed_in_the_commit_that_breaks_its_template_rolls_it_back() {
    for is_restarted in [false, true] {
        let mut lab = web_and_api("Rollback");
        write_app(&mut lab, "web", "broken", "a, b, c");
        push_policy(&mut lab, "renamed", &["web"], "Rollback");
        if is_restarted {
            lab.restart();
        }
        lab.run(10);
        assert_eq!(lab.images("web"), "a=broken b=v1 c=v1");
        assert_eq!(lab.log_after(20, "b"), "");
        assert_eq!(lab.images("web"), "a=v1 b=v1 c=v1");
        assert_eq!(lab.state("default/renamed"), RolloutState::RolledBack);
        assert_eq!(Vec::from_iter(lab.members["a"].state.notes.rollouts.keys()), ["default/renamed"]);
    }
}

#[test]
fn a_policy_that_is_renamed_while_it_is_stopped_stays_so_and_keeps_its_last_good_version() {
    for (on_failure, state) in [("Halt", RolloutState::Halted), ("Rollback", RolloutState::RolledBack)] {
        let mut lab = web_and_api(on_failure);
        write_app(&mut lab, "web", "broken", "a, b, c");
        lab.commit().unwrap();
        lab.log_after(25, "a");
        assert_eq!(lab.state("default/r"), state);
        push_policy(&mut lab, "renamed", &["web"], on_failure);
        assert_eq!(lab.log_after(6, "a"), "");
        assert_eq!(lab.state("default/renamed"), state);
        lab.decide("default/renamed", RolloutStatus::abort);
        assert_eq!(lab.log_after(8, "b"), "");
        assert_eq!(lab.images("web"), "a=v1 b=v1 c=v1");
    }
}

#[test]
fn if_the_canary_runs_nothing_that_changed_the_first_cluster_that_does_stands_in() {
    for (image, expected) in [("v2", "b=v2 c=v2 d=v2"), ("broken", "b=broken c=v1 d=v1")] {
        let mut lab = Lab::new(&["a", "b", "c", "d"]);
        write_app(&mut lab, "web", "v1", "a, b, c, d");
        write_app(&mut lab, "api", "v1", "b, c, d");
        push_policy(&mut lab, "r", &["web", "api"], "Halt");
        lab.run(6);
        write_app(&mut lab, "api", image, "b, c, d");
        lab.commit().unwrap();
        let mut seen = Vec::new();
        for _ in 0..40 {
            lab.run(1);
            seen.push(lab.images("api"));
        }
        let ticks_alone = seen.iter().filter(|images| **images == format!("b={image} c=v1 d=v1")).count();
        assert!(ticks_alone > 6, "b did not soak as the canary would: {seen:?}");
        assert_eq!(lab.images("api"), expected);
    }
}

/// A Deployment with its Service, and a policy that stages the namespace's Deployments.
fn served(namespace: &str, name: &str, image: &str) -> Vec<Value> {
    let mut objects = deployed(&[workload(name, image, 1), object("Service", &format!("{name}-service"))], "");
    objects[2]["kind"] = "PropagationPolicy".into();
    objects.push(rollouts::rollout(&format!("{CANARY}, onFailure: Rollback")));
    within(namespace, &objects)
}

#[test]
fn a_rename_that_is_rolled_back_never_loses_the_old_service() {
    let mut lab = Lab::new(&["a", "b"]);
    lab.push("app", &served("shop", "web", "v1"));
    lab.run(6);
    lab.push("app", &served("shop", "site", "broken"));
    for _ in 0..30 {
        lab.run(1);
        assert!(lab.members.values().all(|member| member.find("web-service").is_some()));
    }
    assert_eq!((lab.state("shop/r"), lab.images("web")), (RolloutState::RolledBack, "a=v1 b=v1".into()));
    lab.push("app", &served("shop", "site", "v2"));
    lab.run(30);
    assert_eq!([lab.images("site"), lab.images("web")], ["a=v2 b=v2", ""]);
    assert!(lab.members.values().all(|member| member.find("web-service").is_none()));
}

#[test]
fn a_workload_that_moves_with_its_rollout_policy_stays_until_no_rollback_can_remove_the_new_one() {
    let namespaces = |lab: &Lab| {
        let copies = lab.observed.live["a"].copies.keys().filter(|identity| &*identity.name == "web");
        Vec::from_iter(copies.map(|identity| identity.namespace.to_string())).join(" ")
    };
    for (aborts, expected) in [(true, "old"), (false, "new")] {
        let mut lab = Lab::new(&["a", "b"]);
        lab.push("app", &served("old", "web", "v1"));
        lab.run(6);
        lab.push("app", &served("new", "web", "v1"));
        lab.run(6);
        assert_eq!(namespaces(&lab), "new old");
        if aborts {
            lab.decide("new/r", RolloutStatus::abort);
        }
        lab.run(30);
        assert_eq!(namespaces(&lab), expected);
    }
}

#[test]
fn a_workload_outside_the_rollout_waits_for_a_config_map_that_the_rollout_withholds() {
    let mut lab = Lab::new(&["a", "b"]);
    let write = |lab: &mut Lab, version: &str| {
        lab.write("settings", &[config_map(version, "v")]);
        for name in ["web", "api"] {
            lab.write(name, &deployed(&[mounting(workload(name, version, 1), version)], "propagateDeps: true"));
        }
        push_policy(lab, "r", &["web"], "Halt");
        lab.run(6);
    };
    write(&mut lab, "v1");
    write(&mut lab, "v2");
    assert_eq!([lab.images("web"), lab.images("api")], ["a=v2 b=v1"; 2]);
    lab.run(20);
    assert_eq!([lab.images("web"), lab.images("api")], ["a=v2 b=v2"; 2]);
}

#[test]
fn a_workload_leaves_a_frozen_cluster_only_when_a_new_one_may_take_its_place() {
    let on = |name: &str, clusters: &str| {
        deployed(&[workload(name, "v1", 2)], &format!("placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}}}"))
    };
    let window = "windows: [{kind: Deny, schedule: '0 0 * * *', duration: 12h, clusterAffinity: {clusterNames: [b]}}]";
    let mut lab = Lab::new(&["a", "b"]);
    lab.push("web", &on("web", "a, b"));
    lab.run(4);
    lab.push("freeze", &[staging("freeze", &[], window)]);
    lab.run(6);
    lab.push("web", &[on("web", "a"), on("web-b", "b")].concat());
    lab.run(8);
    assert_eq!([lab.images("web"), lab.images("web-b")], ["a=v1 b=v1", ""]);
    lab.push("freeze", &[]);
    lab.run(8);
    assert_eq!([lab.images("web"), lab.images("web-b")], ["a=v1", "b=v1"]);
}
