//! When a member makes a new revision of a release, and when its rollback and delete hooks run.

use super::lab::Lab;
use super::lab::objects::*;
use super::*;
use crate::api::progress::{RolloutState, RolloutStatus};

const GATED: &str = "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}}, {name: rest, manual: true}]";

/// A release that each member renders for itself.
fn drawing(name: &str, tag: &str, more: &[Value]) -> Value {
    let objects = [&[workload("web", "TAG", 1), config_map("login", "DRAWN")], more].concat();
    let mut shop = release(name, tag, &objects);
    shop["spec"]["values"]["draws"] = true.into();
    shop
}

fn lab_with(clusters: &[&str], shop: Value, spec: &str) -> Lab {
    let mut lab = Lab::new(clusters);
    lab.write("anchor", &deployed(&within("other", &[config_map("anchor", "")]), ""));
    lab.push("shop", &deployed(&[shop], spec));
    for cluster in clusters {
        lab.log_after(8, cluster);
    }
    lab
}

#[test]
fn a_preview_is_never_written_and_a_restart_makes_no_revision() {
    let mut lab = lab_with(&["a"], drawing("shop", "v1", &[]), "");
    assert_eq!(lab.members["a"].find("login").unwrap()["data"]["key"], "OWN");
    lab.restart();
    assert_eq!((lab.log_after(4, "a"), lab.members["a"].records.revisions()), ("".into(), vec![1]));

    lab.member("a").status.paused = Some("incident".into());
    for tag in ["v2", "v3"] {
        lab.push("shop", &deployed(&[drawing("shop", tag, &[])], ""));
        lab.run(3);
    }
    lab.member("a").status.paused = None;
    assert_eq!((lab.log_after(4, "a"), lab.members["a"].records.revisions()), ("update web".into(), vec![2]));
}

#[test]
fn a_release_is_rendered_for_a_member_only_after_what_it_depends_on() {
    let mut lab = Lab::new(&["a"]);
    lab.member("a").slow.insert("database".into());
    lab.write("database", &deployed(&[workload("database", "v1", 1)], ""));
    let shop = annotated(drawing("shop", "v1", &[]), "flotilla.dev/depends-on", "Deployment/database");
    lab.push("shop", &deployed(&[shop], ""));
    assert_eq!((lab.log_after(4, "a"), lab.members["a"].records.revisions()), ("create database".into(), vec![]));
    lab.member("a").slow.clear();
    assert_eq!(lab.log_after(4, "a"), "create login, create web");
}

#[test]
fn a_rollout_makes_a_revision_only_in_a_clusters_turn_and_an_abort_runs_rollback_hooks() {
    let hooks = [hook("migrate", "pre-upgrade"), hook("undo", "pre-rollback")];
    let mut lab = lab_with(&["a", "b"], drawing("shop", "v1", &hooks), "");
    lab.push("rollout", &[staging("r", &[], GATED)]);
    lab.run(6);
    lab.push("shop", &deployed(&[drawing("shop", "v2", &hooks)], ""));
    assert_eq!(lab.log_after(10, "a"), "create migrate, update web");
    lab.restart();
    lab.run(4);
    assert_eq!(lab.state("default/r"), RolloutState::AwaitingPromotion);
    assert_eq!(["a", "b"].map(|name| lab.members[name].records.revisions()), [[2], [1]]);

    lab.decide("default/r", RolloutStatus::abort);
    assert_eq!(lab.log_after(10, "a"), "create undo, update web");
    assert_eq!((lab.images("web"), lab.log_after(1, "b")), ("a=v1 b=v1".into(), "".into()));
}

#[test]
fn with_wait_a_post_hook_follows_healthy_workloads() {
    for (waits, expected) in [(true, "create login, create web"), (false, "create login, create web, create announce")]
    {
        let mut shop = drawing("shop", "broken", &[annotated(job("announce", "fine"), "helm.sh/hook", "post-install")]);
        shop["spec"]["wait"] = waits.into();
        let mut lab = Lab::new(&["a"]);
        lab.push("shop", &deployed(&[shop], ""));
        assert_eq!(lab.log_after(8, "a"), expected);
    }
}

#[test]
fn delete_hooks_run_around_a_removal_also_across_a_restart() {
    let mut lab = lab_with(&["a"], drawing("shop", "v1", &[hook("drain", "pre-delete")]), "");
    lab.member("a").records.is_slow = true;
    lab.push("shop", &[]);
    assert_eq!(lab.log_after(4, "a"), "");
    lab.restart();
    lab.member("a").records.is_slow = false;
    let log = lab.log_after(6, "a");
    assert!(log.starts_with("pre-delete, delete ") && log.ends_with(", post-delete"), "{log}");
    assert_eq!((lab.contents("a"), lab.members["a"].records.revisions()), ("ConfigMap other/anchor".into(), vec![]));
}

#[test]
fn no_delete_hook_runs_while_a_part_is_held_nor_for_a_release_that_stays_or_is_preserved() {
    let drain = hook("drain", "pre-delete");
    let mut lab = lab_with(&["a"], drawing("shop", "v1", &[drain.clone(), stateful_set("data", 1)]), "");
    lab.push("shop", &[]);
    assert_eq!(lab.log_after(6, "a"), "");
    lab.approve(|name| name == "data");
    assert!(lab.log_after(6, "a").starts_with("pre-delete"));

    let mut lab = lab_with(&["a"], drawing("shop", "v1", &[drain.clone(), config_map("dropped", "")]), "");
    lab.push("shop", &deployed(&[drawing("shop", "v1", std::slice::from_ref(&drain))], ""));
    assert_eq!(lab.log_after(6, "a"), "delete dropped");

    let mut lab = lab_with(&["a"], drawing("shop", "v1", &[drain]), "preserveResourcesOnDeletion: true");
    lab.push("shop", &[]);
    let log = lab.log_after(6, "a");
    assert!(log.starts_with("orphan") && !log.contains("delete"), "{log}");
}

#[test]
fn another_target_namespace_is_an_install_and_runs_no_delete_hook() {
    let hooks = [hook("prepare", "pre-install"), hook("migrate", "pre-upgrade"), hook("drain", "pre-delete")];
    let mut shop = drawing("shop", "v1", &hooks);
    let mut lab = lab_with(&["a"], shop.clone(), "");
    shop["spec"]["targetNamespace"] = "elsewhere".into();
    lab.push("shop", &deployed(&[shop], ""));
    let log = lab.log_after(10, "a");
    assert!(log.contains("create prepare") && !log.contains("migrate") && !log.contains("pre-delete"), "{log}");
    assert_eq!(lab.members["a"].records.revisions(), [1]);
}

#[test]
fn new_passwords_need_an_approval_of_those_very_inputs() {
    let mut lab = lab_with(&["a"], drawing("shop", "v1", &[]), "");
    lab.member("a").records.loses_passwords = true;
    lab.push("shop", &deployed(&[drawing("shop", "v2", &[])], ""));
    assert_eq!(lab.log_after(4, "a"), "");
    lab.approve(|name| name == "shop");
    assert_eq!(lab.log_after(4, "a"), "update web");
    lab.push("shop", &deployed(&[drawing("shop", "v3", &[])], ""));
    assert_eq!((lab.log_after(4, "a"), lab.plan().approvable().count()), ("".into(), 1));
}
