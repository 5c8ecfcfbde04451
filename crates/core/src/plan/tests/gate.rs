//! What the gate holds, and what an approval lets through.

use std::ops::Range;

use super::lab::Lab;
use super::lab::objects::*;
use super::*;
use crate::api::approval::Collateral;
use crate::api::marks;

/// One cluster, which runs `documents` and a ConfigMap that no test removes.
fn running(documents: &[Value]) -> Lab {
    let mut lab = Lab::new(&["a"]);
    lab.write("keeper", &deployed(&[config_map("keeper", "")], ""));
    lab.push("app", documents);
    lab.log_after(4, "a");
    lab
}

fn config_maps(numbers: Range<usize>) -> Vec<Value> {
    deployed(&Vec::from_iter(numbers.map(|number| config_map(&format!("m{number:02}"), ""))), "")
}

fn claim() -> Value {
    object("PersistentVolumeClaim", "claim")
}

fn contents(count: usize) -> Collateral {
    Collateral { count, names: vec!["Secret shop/by-hand".into()], ..Collateral::default() }
}

#[test]
fn the_brake_holds_all_of_a_large_deletion_until_it_is_reverted() {
    let mut lab = running(&config_maps(0..30));
    lab.push("app", &config_maps(0..20));
    assert_eq!(lab.log_after(3, "a").matches("delete").count(), 10);
    lab.push("app", &config_maps(0..9));
    assert_eq!(lab.log_after(3, "a"), "");
    assert_eq!(Vec::from_iter(lab.held("a").into_values()), vec![BrakeReason::TooMany { count: 11, total: 21 }; 11]);
    lab.push("app", &config_maps(0..20));
    assert_eq!(lab.log_after(3, "a"), "");
    assert_eq!((lab.held("a").len(), lab.members["a"].state.braked_total), (0, 0));
}

#[test]
fn neither_new_objects_nor_a_partial_approval_lift_the_brake() {
    let mut lab = running(&config_maps(0..20));
    lab.push("app", &config_maps(0..9));
    lab.run(2);
    lab.push("more", &config_maps(20..80));
    lab.restart();
    assert!(!lab.log_after(3, "a").contains("delete"));
    lab.approve(|name| ["m10", "m11"].contains(&name));
    assert_eq!(lab.log_after(5, "a"), "delete m10, delete m11");
    lab.restart();
    assert_eq!(lab.log_after(5, "a"), "");
    assert_eq!(lab.held("a").len(), 9);
}

#[test]
fn a_revision_with_no_templates_deletes_nothing() {
    let mut lab = running(&[]);
    lab.push("keeper", &[]);
    assert_eq!(lab.log_after(3, "a"), "");
    assert_eq!(lab.held("a"), [("keeper", BrakeReason::EmptyRevision)].into());
}

#[test]
fn what_is_protected_waits_for_an_approval_and_holds_up_nothing_else() {
    let mut labelled = config_map("labelled", "");
    labelled["metadata"]["labels"][marks::KARMADA_DELETION_PROTECTED] = "Always".into();
    // A held workload may use any ConfigMap of its own namespace.
    let plain = within("other", &[config_map("plain", "")]).remove(0);
    let objects = [claim(), labelled, stateful_set("db", 1), object("Secret", "chosen"), plain];
    let mut lab = running(&deployed(&objects, ""));
    lab.options.brake.protected = vec!["secret".into()];
    lab.push("app", &[]);
    assert_eq!(lab.log_after(4, "a"), "delete plain");
    let expected = [
        ("chosen", BrakeReason::Protected),
        ("claim", BrakeReason::Protected),
        ("db", BrakeReason::Claims),
        ("labelled", BrakeReason::Labelled),
    ];
    assert_eq!(lab.held("a"), expected.into());
    lab.approve(|_| true);
    assert_eq!(lab.log_after(4, "a"), "delete labelled, delete claim, delete chosen, delete db");
}

#[test]
fn a_move_does_not_take_a_claim_away_unasked() {
    let on =
        |cluster: &str| deployed(&[claim()], &format!("placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}"));
    let mut lab = Lab::new(&["a", "b"]);
    lab.push("app", &on("a"));
    lab.run(3);
    lab.push("app", &on("b"));
    assert_eq!([lab.log_after(5, "a"), lab.log_after(0, "b")], ["create claim"; 2]);
    assert_eq!(lab.held("a"), [("claim", BrakeReason::Protected)].into());
}

#[test]
fn a_suspension_outlasts_its_policy() {
    let settings = [config_map("settings", "")];
    let mut lab = running(&deployed(&settings, ""));
    lab.push("app", &deployed(&settings, "suspension: {dispatching: true}"));
    lab.run(2);
    lab.push("app", &[]);
    lab.restart();
    assert_eq!(lab.log_after(4, "a"), "");
    assert_eq!(lab.held("a"), [("settings", BrakeReason::Suspended)].into());
}

#[test]
fn an_approval_is_acted_on_only_once_the_member_has_stored_it() {
    let mut lab = running(&deployed(&[claim()], ""));
    lab.push("app", &[]);
    lab.run(2);
    lab.member("a").loses_notes = true;
    lab.approve(|_| true);
    assert_eq!(lab.log_after(5, "a"), "");
    assert_eq!(Vec::from_iter(lab.plan().clusters["a"].leaving.values()), ["its approval to be stored"]);
    lab.member("a").loses_notes = false;
    assert_eq!(lab.log_after(1, "a"), "");
    lab.options.grants.clear();
    lab.restart();
    assert_eq!(lab.log_after(1, "a"), "delete claim");
}

#[test]
fn an_approval_ends_when_its_object_is_wanted_again() {
    let documents = deployed(&[claim()], "");
    let mut lab = running(&documents);
    lab.push("app", &[]);
    lab.run(2);
    lab.approve(|_| true);
    lab.run(1);
    lab.push("app", &documents);
    lab.run(2);
    lab.push("app", &[]);
    assert_eq!(lab.log_after(4, "a"), "");
    assert_eq!(lab.held("a"), [("claim", BrakeReason::Protected)].into());
}

#[test]
fn an_approval_does_not_cover_a_later_object_of_the_same_name() {
    let mut lab = running(&deployed(&[claim()], ""));
    lab.push("app", &[]);
    lab.run(2);
    lab.approve(|_| true);
    let identity = Identity::new("v1", "PersistentVolumeClaim", "default", "claim");
    lab.member("a").edit_copy(&identity, |copy| copy.uid = "restored".into());
    assert_eq!(lab.log_after(4, "a"), "");
    assert_eq!(lab.held("a"), [("claim", BrakeReason::Protected)].into());
}

#[test]
fn an_approval_covers_only_the_contents_that_it_was_shown() {
    for (container, name) in [(object("Namespace", "shop"), "shop"), (widget_crd(), "widgets.example.com")] {
        let mut lab = running(&deployed(&[container], ""));
        lab.member("a").collateral.insert(name.into(), contents(1));
        lab.push("app", &[]);
        lab.run(1);
        assert_eq!(lab.plan().approvable().count(), 0, "the member has yet to look into {name}");
        lab.run(1);
        assert_eq!(Vec::from_iter(lab.plan().approvable().map(|deletion| &deletion.collateral)), [&contents(1)]);
        lab.member("a").collateral.insert(name.into(), contents(2));
        lab.run(1);
        lab.approve(|_| true);
        assert_eq!(lab.log_after(5, "a"), "");
        lab.approve(|_| true);
        assert_eq!(lab.log_after(5, "a"), format!("delete {name}"));
    }
}

#[test]
fn a_namespace_or_crd_with_something_wanted_in_it_is_only_orphaned() {
    let in_namespace = (object("Namespace", "shop"), within("shop", &[config_map("settings", "")]), "shop");
    for (container, inside, name) in [in_namespace, (widget_crd(), vec![widget("gadget", None)], "widgets.example.com")]
    {
        let inside = deployed(&inside, "");
        let mut lab = running(&[deployed(&[container], ""), inside.clone()].concat());
        lab.push("app", &inside);
        lab.run(3);
        lab.approve(|_| true);
        assert_eq!(lab.log_after(4, "a"), format!("orphan {name}"));
    }
}

#[test]
fn an_approved_namespace_waits_for_the_held_claim_in_it() {
    let mut lab = running(&[vec![object("Namespace", "shop")], deployed(&within("shop", &[claim()]), "")].concat());
    lab.push("app", &[]);
    lab.run(3);
    lab.approve(|name| name == "shop");
    assert_eq!(lab.log_after(5, "a"), "");
    lab.approve(|name| name == "claim");
    assert_eq!(lab.log_after(5, "a"), "delete shop, delete claim");
}

#[test]
fn a_namespace_does_not_take_along_what_must_not_be_pruned() {
    let kept = within("shop", &[annotated(config_map("kept", ""), marks::PRUNE, "disabled")]);
    let mut lab = running(&[vec![object("Namespace", "shop")], deployed(&kept, "")].concat());
    lab.push("app", &[]);
    lab.run(4);
    lab.approve(|_| true);
    assert_eq!(lab.log_after(5, "a"), "orphan shop, orphan kept");
}

#[test]
fn only_what_is_protected_needs_an_approval_to_be_recreated() {
    let version = |value: &str| {
        let mut claim = claim();
        claim["spec"] = json!({"storageClassName": value});
        deployed(&[claim, config_map("plain", value)].map(|object| annotated(object, marks::RECREATE, "true")), "")
    };
    let mut lab = running(&version("slow"));
    lab.member("a").immutable.extend(["claim".into(), "plain".into()]);
    lab.push("app", &version("fast"));
    assert_eq!(lab.log_after(4, "a"), "delete plain, create plain");
    lab.approve(|_| true);
    assert_eq!(lab.log_after(4, "a"), "delete claim, create claim");
    lab.push("app", &version("faster"));
    assert_eq!(lab.log_after(4, "a"), "delete plain, create plain");
}

#[test]
fn a_scale_down_that_loses_claims_waits_for_an_approval_of_that_many() {
    let mut lab = running(&deployed(&[stateful_set("db", 3)], ""));
    lab.push("app", &deployed(&[stateful_set("db", 2)], ""));
    assert_eq!(lab.log_after(3, "a"), "");
    lab.approve(|_| true);
    lab.push("app", &deployed(&[stateful_set("db", 1)], ""));
    assert_eq!(lab.log_after(4, "a"), "");
    lab.approve(|_| true);
    assert_eq!(lab.log_after(4, "a"), "update db");
}

#[test]
fn an_unconfirmed_revision_neither_deletes_nor_overwrites_what_a_later_one_wrote() {
    let mut lab = running(&deployed(&[workload("web", "v1", 1), config_map("dropped", "")], ""));
    lab.push("app", &deployed(&[workload("web", "v2", 1), config_map("added", "")], ""));
    lab.log_after(5, "a");
    lab.restart_unconfirmed("c0");
    assert_eq!(lab.log_after(5, "a"), "");
    assert_eq!(lab.held("a"), [("added", BrakeReason::Unconfirmed)].into());
    assert_eq!(lab.plan().approvable().count(), 0);
    assert_says(lab.plan(), "which the remote has not confirmed");
    lab.confirm();
    assert_eq!(lab.log_after(5, "a"), "create dropped, update web, delete added");
}

#[test]
fn an_unconfirmed_revision_repairs_its_own_objects_and_acts_on_no_approval() {
    let mut lab = running(&deployed(&[claim()], ""));
    lab.push("app", &[]);
    lab.run(2);
    lab.approve(|_| true);
    lab.run(1);
    lab.restart_unconfirmed("c1");
    assert_eq!(lab.log_after(5, "a"), "");
    lab.confirm();
    assert_eq!(lab.log_after(3, "a"), "delete claim");
    lab.restart_unconfirmed("c1");
    lab.member("a").delete_by_hand("keeper");
    assert_eq!(lab.log_after(3, "a"), "create keeper");
}

#[test]
fn another_sources_cluster_gets_nothing_until_the_takeover_and_all_its_deletions_are_approved() {
    let mut lab = running(&deployed(&[workload("web", "v1", 1), config_map("theirs", "")], ""));
    lab.options.source = "moved".into();
    lab.push("app", &deployed(&[workload("web", "v2", 1)], ""));
    assert_eq!(lab.log_after(4, "a"), "");
    assert_says(lab.plan(), "cluster a was deployed from ours, so nothing is written to it");
    for part in ["a", "theirs"] {
        lab.approve(|name| name == part);
        assert_eq!(lab.log_after(4, "a"), "", "only {part} is approved");
        lab.options.grants.clear();
        lab.run(1);
    }
    lab.approve(|_| true);
    assert_eq!(lab.log_after(5, "a"), "update web, delete theirs");
    assert_eq!(lab.members["a"].state.source.as_deref(), Some("moved"));
}
