//! Releases whose workloads an override gives another kind, name or namespace on some cluster.

use super::lab::Lab;
use super::lab::objects::*;
use super::*;
use crate::api::progress::{RolloutState, RolloutStatus};

const ORIGINAL: &str = "Deployment default/web=4, Service default/front";
const RENAMED: &str = "Deployment default/site=4, Service default/front";
const NAME: &str = "/spec/values/objects/0/metadata/name";
const KIND: &str = "/spec/values/objects/0/kind";

fn shop(tag: &str) -> Value {
    release("shop", tag, &[workload("web", "TAG", 4), object("Service", "front")])
}

fn on_b(path: &str, value: &str) -> Vec<Value> {
    vec![overriding("b", &shop(""), "b", path, value.into())]
}

fn lab_with(placement: &str, overrides: &[Value]) -> Lab {
    let mut lab = Lab::new(&["a", "b"]);
    let failover = yaml("{failover: {enabled: true, failureThreshold: 10s, evictionTimeout: 20s}}");
    let fleet =
        json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "Fleet", "metadata": {"name": "f"}, "spec": failover});
    lab.write("fleet", &[fleet]);
    lab.write("overrides", overrides);
    lab.push("shop", &deployed(&[shop("v1")], &format!("placement: {{{placement}}}")));
    lab.run(6);
    lab
}

fn both(lab: &Lab) -> [String; 2] {
    ["a", "b"].map(|cluster| lab.contents(cluster))
}

#[test]
fn a_cluster_gets_what_its_render_makes() {
    for (path, value, expected) in [
        (NAME, "site", RENAMED),
        (KIND, "StatefulSet", "Service default/front, StatefulSet default/web=4"),
        (KIND, "DaemonSet", "DaemonSet default/web=4, Service default/front"),
        ("/spec/targetNamespace", "other", "Deployment other/web=4, Service other/front"),
        ("/spec/values/without", "web", "Service default/front"),
    ] {
        assert_eq!(both(&lab_with("", &on_b(path, value))), [ORIGINAL, expected], "{value}, from the start");
        let mut lab = lab_with("", &[]);
        lab.push("overrides", &on_b(path, value));
        lab.run(8);
        assert_eq!(both(&lab), [ORIGINAL, expected], "{value}");
        assert_eq!(lab.plan().problems, [], "{value}");
        lab.push("overrides", &[]);
        lab.run(8);
        assert_eq!(both(&lab), [ORIGINAL, ORIGINAL], "{value}, taken back");
    }
}

#[test]
fn the_old_workload_and_its_service_stay_until_the_new_one_is_healthy() {
    let elsewhere = on_b("/spec/targetNamespace", "other");
    for (before, after) in [(&[][..], &elsewhere[..]), (&elsewhere[..], &[][..])] {
        let mut lab = lab_with("", before);
        lab.log_after(1, "b");
        lab.member("b").slow.insert("web".into());
        lab.push("overrides", after);
        assert_eq!(lab.log_after(8, "b"), "create front, create web");
        lab.member("b").slow.clear();
        assert_eq!(lab.log_after(8, "b"), "delete front, delete web");
    }
}

#[test]
fn a_stand_in_runs_its_clusters_share() {
    let mut lab = lab_with(EVENLY, &on_b(NAME, "site"));
    assert_eq!(both(&lab), [ORIGINAL, RENAMED].map(|contents| contents.replace('4', "2")));
    lab.log_after(1, "b");
    lab.restart();
    lab.observed.bindings.clear();
    assert_eq!(lab.log_after(5, "b"), "");
    lab.member("a").is_down = true;
    lab.run(10);
    assert_eq!(lab.contents("b"), RENAMED);
}

#[test]
fn a_workload_that_every_cluster_renames_is_still_divided() {
    let overrides = ["a", "b"].map(|name| overriding(name, &shop(""), name, NAME, format!("web-{name}").into()));
    let expected = ["a", "b"].map(|name| format!("Deployment default/web-{name}=2, Service default/front"));
    assert_eq!(both(&lab_with(EVENLY, &overrides)), expected);
}

#[test]
fn a_standby_gets_its_own_render_only_on_failover() {
    let mut lab = lab_with(A_FIRST, &on_b(NAME, "site"));
    assert_eq!(both(&lab), [ORIGINAL, ""]);
    lab.member("a").is_down = true;
    lab.run(10);
    lab.member("a").is_down = false;
    lab.run(10);
    assert_eq!(both(&lab), ["", RENAMED]);
}

#[test]
fn a_stand_in_on_a_cluster_that_its_policy_drops_serves_until_the_original_is_healthy() {
    let mut lab = lab_with("clusterAffinity: {clusterNames: [b]}", &on_b(NAME, "site"));
    lab.member("a").slow.insert("web".into());
    lab.push("shop", &deployed(&[shop("v1")], "placement: {clusterAffinity: {clusterNames: [a]}}"));
    lab.run(8);
    assert_eq!(both(&lab), [ORIGINAL, RENAMED]);
    lab.member("a").slow.clear();
    lab.run(8);
    assert_eq!(both(&lab), [ORIGINAL, ""]);
}

#[test]
fn a_stand_in_serves_through_a_drain_or_a_move_until_the_original_is_healthy() {
    for is_drain in [true, false] {
        let mut lab = lab_with(B_FIRST, &on_b(NAME, "site"));
        assert_eq!(both(&lab), ["", RENAMED]);
        lab.member("a").slow.insert("web".into());
        if is_drain {
            lab.push("clusters/b", &[cluster("b", "taints: [{key: drain, effect: NoExecute}]")]);
        } else {
            let a_first = "placement: {clusterAffinities: [{affinityName: one, clusterNames: [a]}, \
                           {affinityName: two, clusterNames: [b]}]}";
            lab.push("shop", &deployed(&[shop("v1")], a_first));
        }
        lab.run(8);
        assert_eq!(both(&lab), [ORIGINAL, RENAMED], "drain: {is_drain}");
        lab.member("a").slow.clear();
        lab.run(8);
        assert_eq!(both(&lab), [ORIGINAL, ""], "drain: {is_drain}");
    }
}

#[test]
fn a_stand_in_goes_only_where_the_policy_that_names_its_original_says() {
    let shop = release("shop", "v1", &[workload("web", "TAG", 4), stateful_set("db", 1)]);
    let mut lab = Lab::new(&["a", "b"]);
    lab.write("db", &[policy("web", "placement: {clusterAffinity: {clusterNames: [a]}}")]);
    lab.write("overrides", &on_b("/spec/targetNamespace", "other"));
    lab.push("shop", &deployed(&[shop], ""));
    lab.run(6);
    assert_eq!(both(&lab), ["Deployment default/web=4, StatefulSet default/db=1", "StatefulSet other/db=1"]);
}

#[test]
fn a_rollout_stages_judges_and_takes_back_a_stand_in() {
    let stages = "stages: [{name: canary, clusterAffinity: {clusterNames: [b]}}, {name: rest, manual: true}]";
    let mut lab = lab_with("", &[]);
    lab.push("rollout", &[staging("r", &[shop("")], stages)]);
    lab.run(6);
    lab.member("b").slow.insert("site".into());
    lab.write("overrides", &on_b(NAME, "site"));
    lab.push("shop", &deployed(&[shop("v2")], ""));
    lab.run(8);
    assert_eq!(lab.state("default/r"), RolloutState::Progressing);
    lab.member("b").slow.clear();
    lab.run(8);
    assert_eq!(lab.state("default/r"), RolloutState::AwaitingPromotion);
    assert_eq!([lab.images("web"), lab.images("site")], ["a=v1", "b=v2"]);
    lab.decide("default/r", RolloutStatus::abort);
    lab.run(10);
    assert_eq!([lab.images("web"), lab.images("site")], ["a=v1 b=v1", ""]);
}

#[test]
fn a_cluster_that_a_rollout_holds_back_keeps_its_stand_in() {
    let stages = "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}}, {name: rest, manual: true}]";
    let mut lab = lab_with(EVENLY, &on_b(NAME, "site"));
    lab.push("rollout", &[staging("r", &[shop("")], stages)]);
    lab.log_after(6, "b");
    lab.push("shop", &deployed(&[shop("v2")], &format!("placement: {{{EVENLY}}}")));
    assert_eq!(lab.log_after(10, "b"), "");
    lab.decide("default/r", RolloutStatus::promotion);
    assert_eq!(lab.log_after(10, "b"), "update site");
    assert_eq!(lab.state("default/r"), RolloutState::Complete);
}

const B_FIRST: &str =
    "clusterAffinities: [{affinityName: one, clusterNames: [b]}, {affinityName: two, clusterNames: [a]}]";
const A_FIRST: &str =
    "clusterAffinities: [{affinityName: one, clusterNames: [a]}, {affinityName: two, clusterNames: [b]}]";

/// Gives b a render of its own, which a test can hold up by the tag `for-b`.
fn renamed_and_tagged() -> Vec<Value> {
    [on_b(NAME, "site"), vec![overriding("tag", &shop(""), "b", "/spec/values/tag", "for-b".into())]].concat()
}

fn drain_b(lab: &mut Lab) {
    lab.push("clusters/b", &[cluster("b", "taints: [{key: drain, effect: NoExecute}]")]);
}

/// Whether the binding of `web` still has b give way to another cluster.
fn is_leaving_b(lab: &Lab) -> bool {
    let (_, bound) = lab.plan().bindings.iter().find(|(key, _)| &*key.identity.name == "web").unwrap();
    let spec = &bound.binding.spec;
    spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == "b")
        || spec.moving.as_ref().is_some_and(|moving| moving.from.contains_key("b"))
}

#[test]
fn a_missing_render_ends_neither_the_eviction_nor_the_move_of_a_stand_in() {
    for (is_drain, fails) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut lab = lab_with(B_FIRST, &renamed_and_tagged());
        lab.member("a").slow.insert("web".into());
        if is_drain {
            drain_b(&mut lab);
        } else {
            lab.push("shop", &deployed(&[shop("v1")], &format!("placement: {{{A_FIRST}}}")));
        }
        lab.run(6);
        // The base render is that of the first cluster, with no overrides, so it is not held up.
        let charts = lab.charts();
        if fails { &mut charts.failing } else { &mut charts.pending }.insert("for-b".into());
        lab.run(4);
        assert!(is_leaving_b(&lab), "drain: {is_drain}, fails: {fails}");
        lab.charts().failing.clear();
        lab.charts().pending.clear();
        lab.run(6);
        assert_eq!(both(&lab), [ORIGINAL, RENAMED], "drain: {is_drain}, fails: {fails}");
        lab.member("a").slow.clear();
        lab.run(8);
        assert_eq!(both(&lab), [ORIGINAL, ""], "drain: {is_drain}, fails: {fails}");
    }
}

#[test]
fn a_lost_binding_is_not_rebuilt_without_the_share_of_an_unidentified_stand_in() {
    let mut lab = lab_with(EVENLY, &renamed_and_tagged());
    lab.log_after(1, "a");
    lab.restart();
    lab.observed.bindings.clear();
    lab.charts().failing.insert("for-b".into());
    assert_eq!(lab.log_after(5, "a"), "");
    assert_says(lab.plan(), "it is not known whether b runs it under another name");
    lab.charts().failing.clear();
    assert_eq!(lab.log_after(5, "a"), "");
    assert_eq!(both(&lab), [ORIGINAL, RENAMED].map(|contents| contents.replace('4', "2")));
}

#[test]
fn a_cluster_that_is_held_back_is_drained_by_the_name_that_it_runs() {
    let stages = "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}}, {name: rest, manual: true}]";
    let mut lab = lab_with(EVENLY, &on_b(NAME, "site"));
    lab.push("rollout", &[staging("r", &[shop("")], stages)]);
    lab.run(6);
    lab.write("overrides", &on_b(NAME, "portal"));
    lab.push("shop", &deployed(&[shop("v2")], &format!("placement: {{{EVENLY}}}")));
    lab.run(10);
    lab.member("a").slow.insert("web".into());
    drain_b(&mut lab);
    lab.run(6);
    assert!(is_leaving_b(&lab));
    assert_eq!(lab.images("site"), "b=v1");
}

#[test]
fn a_workload_whose_replacement_stays_unhealthy_is_held_for_an_approval() {
    let renamed = on_b(NAME, "site");
    for (before, after, old, new) in [(&[][..], &renamed[..], "web", "site"), (&renamed[..], &[][..], "site", "web")] {
        let mut lab = lab_with("", before);
        lab.member("b").slow.insert(new.into());
        lab.push("overrides", after);
        lab.log_after(50, "b");
        assert!(lab.held("b").is_empty());
        assert_eq!(lab.log_after(15, "b"), "");
        assert_eq!(lab.held("b"), [(old, BrakeReason::NotReplaced(format!("Deployment default/{new}")))].into());
        lab.approve(|name| name == old);
        assert_eq!(lab.log_after(5, "b"), format!("delete {old}"));
    }
}
