//! Removing a release, and what a chart that does not render holds up.

use super::lab::Lab;
use super::lab::objects::*;
use super::*;
use crate::api::progress::{RolloutState, RolloutStatus};

const CANARY: &str = "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}, soak: 20s}]";
const GATED: &str = "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}}, {name: rest, manual: true}]";

fn shop(tag: &str) -> Vec<Value> {
    deployed(&[release("shop", tag, &[workload("web", "TAG", 1), object("Service", "front")])], "")
}

/// A Deployment in the namespace `other`.
fn api(image: &str) -> Vec<Value> {
    deployed(&within("other", &[workload("api", image, 1)]), "")
}

fn api_rollout(name: &str) -> Vec<Value> {
    within("other", &[staging(name, &[], CANARY)])
}

/// What the clusters have done to the chart's objects.
fn take_shop_log(lab: &mut Lab) -> Vec<String> {
    let entries = lab.members.values_mut().flat_map(|member| std::mem::take(&mut member.log));
    entries.filter(|entry| entry.ends_with(" web") || entry.ends_with(" front")).collect()
}

#[test]
fn an_operator_stays_until_its_custom_resource_has_gone() {
    let objects = [
        widget_crd(),
        workload("operator", "v1", 1),
        object("ServiceAccount", "account"),
        widget("gadget", Some("operator")),
    ];
    let mut lab = Lab::new(&["a"]);
    lab.write("api", &api("v1"));
    lab.push("shop", &deployed(&[release("shop", "v1", &objects)], ""));
    lab.log_after(5, "a");
    lab.member("a").slow.insert("gadget".into());
    lab.push("shop", &[]);
    assert_eq!(lab.log_after(5, "a"), "delete gadget");
    lab.restart();
    assert_eq!(lab.log_after(5, "a"), "");
    lab.member("a").slow.clear();
    assert_eq!(lab.log_after(5, "a"), "delete account, orphan widgets.example.com, delete operator");
    assert_eq!(lab.members["a"].find("gadget"), None);
}

#[test]
fn a_chart_that_never_renders_holds_only_what_may_be_its_own() {
    let mut lab = Lab::new(&["a", "b"]);
    lab.write("api", &api("v1"));
    lab.write("rollout", &api_rollout("r"));
    lab.write("far", &deployed(&within("other", &[config_map("far", "")]), ""));
    lab.write("near", &deployed(&[config_map("near", "")], ""));
    lab.push("shop", &shop("v1"));
    lab.run(6);
    take_shop_log(&mut lab);
    lab.charts().pending.insert("shop".into());
    lab.write("far", &[]);
    lab.write("near", &[]);
    lab.write("api", &api("v2"));
    lab.push("shop", &shop("v2"));
    lab.run(4);
    assert_eq!(lab.images("api"), "a=v2 b=v1");
    lab.run(12);
    assert_eq!((lab.images("api"), lab.state("other/r")), ("a=v2 b=v2".into(), RolloutState::Complete));
    assert_eq!(take_shop_log(&mut lab), [""; 0]);
    for member in lab.members.values() {
        assert!(member.find("far").is_none());
        assert!(member.find("near").is_some(), "the chart may be taking over what is in its namespace");
    }
    lab.charts().pending.clear();
    assert_eq!(lab.log_after(4, "b"), "update web, delete near");
}

#[test]
fn a_new_or_renamed_rollout_does_not_wait_for_a_chart_in_another_namespace() {
    for earlier in [Vec::new(), api_rollout("earlier")] {
        let mut lab = Lab::new(&["a", "b"]);
        lab.charts().pending.insert("shop".into());
        lab.write("api", &api("v1"));
        lab.write("rollout", &earlier);
        lab.push("shop", &shop("v1"));
        lab.run(6);
        lab.write("api", &api("v2"));
        lab.push("rollout", &api_rollout("r"));
        lab.run(6);
        assert_eq!(lab.images("api"), "a=v2 b=v1");
        lab.run(12);
        assert_eq!((lab.images("api"), lab.state("other/r")), ("a=v2 b=v2".into(), RolloutState::Complete));
    }
}

/// Restarts while `b` waits for a promotion, in a rollout that knows the chart only by the name of one of its objects.
/// The releases or tags in `trouble` then do not render.
fn restart_in_mid_rollout(trouble: &str, has_failed: bool) {
    let mut lab = Lab::new(&["a", "b"]);
    lab.write("api", &api("v1"));
    lab.write("rollouts", &[api_rollout("r"), vec![staging("r", &[deployment("web", 1)], GATED)]].concat());
    lab.push("shop", &shop("v1"));
    lab.run(6);
    lab.push("shop", &shop("v2"));
    lab.run(10);
    assert_eq!(lab.images("web"), "a=v2 b=v1");
    take_shop_log(&mut lab);

    lab.restart();
    let charts = lab.charts();
    let troubled = if has_failed { &mut charts.failing } else { &mut charts.pending };
    troubled.insert(trouble.into());
    lab.run(10);
    lab.push("api", &api("v2"));
    lab.run(20);
    assert_eq!(lab.images("api"), "a=v2 b=v2", "{trouble}");
    assert_ne!(lab.state("default/r"), RolloutState::Complete, "{trouble}");

    lab.charts().pending.clear();
    lab.charts().failing.clear();
    lab.run(10);
    assert_eq!(take_shop_log(&mut lab), [""; 0], "{trouble}");
    assert_eq!(lab.state("default/r"), RolloutState::AwaitingPromotion, "{trouble}");
    lab.decide("default/r", RolloutStatus::abort);
    lab.run(6);
    assert_eq!(lab.images("web"), "a=v1 b=v1", "{trouble}");
}

#[test]
fn a_rollout_keeps_its_place_across_a_restart_while_its_chart_is_rendering() {
    for trouble in ["shop", "v1", "v2"] {
        restart_in_mid_rollout(trouble, false);
    }
}

#[test]
fn a_rollout_keeps_its_place_across_a_restart_while_its_chart_fails() {
    for trouble in ["shop", "v1", "v2"] {
        restart_in_mid_rollout(trouble, true);
    }
}
