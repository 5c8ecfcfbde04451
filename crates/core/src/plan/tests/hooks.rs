//! When a release's hooks run, and when they are deleted.

use super::lab::Lab;
use super::lab::objects::*;
use super::*;
use crate::api::progress::RolloutStatus;

const BEFORE: &str = "pre-install,pre-upgrade";
const AFTER: &str = "post-install,post-upgrade";

/// One cluster, and a release with the Deployment `web`.
struct Shop {
    lab: Lab,
    objects: Vec<Value>,
}

impl Shop {
    fn new(objects: &[Value]) -> Self {
        let mut shop = Self { lab: Lab::new(&["a"]), objects: [&[workload("web", "TAG", 1)], objects].concat() };
        shop.push("v1");
        shop
    }

    fn installed(objects: &[Value]) -> Self {
        let mut shop = Self::new(objects);
        shop.log();
        shop
    }

    fn push(&mut self, tag: &str) {
        self.lab.push("shop", &deployed(&[release("shop", tag, &self.objects)], ""));
    }

    /// What the cluster does until nothing more happens.
    fn log(&mut self) -> String {
        self.lab.log_after(25, "a")
    }
}

fn weighing(hook: Value, weight: &str) -> Value {
    annotated(hook, "helm.sh/hook-weight", weight)
}

fn deleted_when(hook: Value, policy: &str) -> Value {
    annotated(hook, "helm.sh/hook-delete-policy", policy)
}

#[test]
fn hooks_run_one_at_a_time_by_weight_and_name_around_the_other_objects() {
    let mut shop = Shop::new(&[
        hook("smoke", AFTER),
        weighing(hook("alpha", BEFORE), "10"),
        weighing(hook("gamma", BEFORE), "9"),
        weighing(hook("beta", BEFORE), "9"),
        hook("backup", "pre-upgrade"),
        object("Namespace", "jobs"),
    ]);
    shop.lab.member("a").slow.insert("gamma".into());
    assert_eq!(shop.log(), "create jobs, create beta, create gamma");
    assert_eq!(shop.lab.plan().clusters["a"].underway, 1);
    shop.lab.member("a").slow.clear();
    assert_eq!(shop.log(), "create alpha, create web, create smoke");
}

#[test]
fn an_upgrade_runs_its_own_hooks_again_and_nothing_else_does() {
    let mut shop = Shop::installed(&[
        hook("seed", "pre-install"),
        hook("backup", "pre-upgrade"),
        hook("migrate", BEFORE),
        hook("smoke", AFTER),
    ]);
    shop.push("v2");
    assert_eq!(shop.log(), "create backup, delete migrate, create migrate, update web, delete smoke, create smoke");
    shop.push("v2");
    shop.lab.restart();
    shop.lab.observed.bindings.clear();
    shop.lab.member("a").delete_by_hand("migrate");
    shop.lab.member("a").delete_by_hand("web");
    assert_eq!(shop.log(), "create web");
}

#[test]
fn a_restart_at_any_step_runs_no_hook_twice() {
    let mut shop = Shop::installed(&[deleted_when(hook("migrate", BEFORE), "hook-succeeded"), hook("smoke", AFTER)]);
    shop.push("v2");
    for _ in 0..20 {
        shop.lab.restart();
        shop.lab.run(1);
    }
    assert_eq!(shop.log(), "create migrate, delete migrate, update web, delete smoke, create smoke");
}

#[test]
fn no_step_is_taken_until_the_member_has_stored_the_last() {
    let mut shop = Shop::installed(&[deleted_when(hook("migrate", BEFORE), "hook-succeeded")]);
    shop.lab.member("a").loses_notes = true;
    shop.push("v2");
    assert_eq!(shop.log(), "");
    shop.lab.member("a").loses_notes = false;
    shop.lab.run(1);
    shop.lab.member("a").loses_notes = true;
    assert_eq!(shop.log(), "create migrate");
    shop.lab.member("a").loses_notes = false;
    assert_eq!(shop.log(), "delete migrate, update web");
}

#[test]
fn a_hook_of_both_events_runs_for_each() {
    let mut shop = Shop::new(&[hook("check", "pre-install,post-install")]);
    assert_eq!(shop.log(), "create check, create web, delete check, create check");
}

#[test]
fn a_failed_hook_stops_its_release_until_it_is_deleted_or_fixed() {
    let mut shop = Shop::installed(&[hook("migrate", BEFORE), hook("smoke", AFTER)]);
    shop.push("broken");
    assert_eq!(shop.log(), "delete migrate, create migrate");
    assert_says(shop.lab.plan(), "the pre-upgrade hook Job default/migrate failed on a");
    shop.lab.member("a").delete_by_hand("migrate");
    assert_eq!(shop.log(), "create migrate");
    shop.push("v2");
    assert_eq!(shop.log(), "delete migrate, create migrate, update web, delete smoke, create smoke");
    assert_eq!(shop.lab.plan().problems, []);
}

#[test]
fn a_hook_that_is_deleted_on_success_stays_until_its_event_is_over() {
    let mut shop = Shop::new(&[deleted_when(hook("first", BEFORE), "hook-succeeded"), hook("second", BEFORE)]);
    shop.lab.member("a").slow.insert("second".into());
    assert_eq!(shop.log(), "create first, create second");
    shop.lab.member("a").slow.clear();
    assert_eq!(shop.log(), "delete first, create web");
}

#[test]
fn what_two_events_use_and_delete_is_made_anew_for_the_second() {
    let account = annotated(object("ServiceAccount", "account"), "helm.sh/hook", "pre-install,post-install");
    let mut lab = Lab::new(&["a"]);
    // With no other object to wait for, the second event starts before the first has cleaned up.
    let hooks = [deleted_when(account, "hook-succeeded"), hook("smoke", AFTER)];
    lab.push("shop", &deployed(&[release("shop", "v1", &hooks)], ""));
    assert_eq!(lab.log_after(25, "a"), "create account, delete account, create account, create smoke, delete account");
}

#[test]
fn a_hook_that_is_deleted_on_failure_still_counts_as_failed() {
    let mut shop = Shop::new(&[deleted_when(hook("migrate", BEFORE), "hook-failed")]);
    assert_eq!(shop.log(), "create migrate, create web");
    shop.push("broken");
    assert_eq!(shop.log(), "delete migrate, create migrate, delete migrate");
    shop.lab.restart();
    assert_eq!(shop.log(), "");
    assert_says(shop.lab.plan(), "the pre-upgrade hook Job default/migrate failed on a");
}

#[test]
fn a_hook_that_holds_data_is_updated_in_place() {
    let claim = annotated(object("PersistentVolumeClaim", "claim"), "helm.sh/hook", BEFORE);
    let mut shop = Shop::installed(&[deleted_when(claim, "hook-succeeded")]);
    shop.push("v2");
    assert_eq!(shop.log(), "update claim, update web");
}

#[test]
fn what_an_upgrade_drops_stays_until_its_first_hooks_have_succeeded() {
    let mut shop = Shop::installed(&[hook("migrate", "pre-upgrade"), object("Service", "old")]);
    shop.objects.pop();
    shop.push("broken");
    assert_eq!(shop.log(), "create migrate");
    shop.lab.member("a").slow.insert("migrate".into());
    shop.push("v2");
    assert_eq!(shop.log(), "delete migrate, create migrate");
    shop.lab.member("a").slow.clear();
    assert_eq!(shop.log(), "delete old, update web");
}

#[test]
fn an_unconfirmed_revision_leaves_a_later_ones_running_hook_alone() {
    let mut shop = Shop::installed(&[hook("migrate", BEFORE)]);
    shop.lab.member("a").slow.insert("migrate".into());
    shop.push("v2");
    assert_eq!(shop.log(), "delete migrate, create migrate");
    let notes = shop.lab.members["a"].state.notes.clone();
    shop.lab.restart_unconfirmed("c0");
    assert_eq!(shop.log(), "");
    assert_eq!(shop.lab.members["a"].state.notes, notes);
}

#[test]
fn no_delete_policy_applies_while_the_revision_is_unconfirmed() {
    let mut shop = Shop::new(&[deleted_when(hook("migrate", BEFORE), "hook-succeeded")]);
    assert_eq!(shop.lab.log_after(4, "a"), "create migrate");
    assert_eq!(shop.lab.members["a"].state.notes.releases["default/shop"].ended.len(), 1);
    shop.lab.restart_unconfirmed("c0");
    assert!(!shop.log().contains("delete"));
    shop.lab.confirm();
    assert!(shop.log().starts_with("delete migrate"));
}

const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn with_image(object: &Value, cluster: &str, image: &str) -> Value {
    overriding(
        &format!("image-{}", crate::json::text(&object["metadata"]["name"])),
        object,
        cluster,
        IMAGE,
        image.into(),
    )
}

#[test]
fn hooks_run_again_for_an_override_of_any_object() {
    let migrate = hook("migrate", BEFORE);
    let web = deployment("web", 1);
    let mut shop = Shop::installed(&[migrate.clone(), hook("smoke", AFTER)]);
    let upgrade = "delete migrate, create migrate, update web, delete smoke, create smoke";
    shop.lab.push("overrides", &[with_image(&web, "a", "v2"), with_image(&migrate, "a", "v2")]);
    assert_eq!(shop.log(), upgrade);
    assert_eq!(shop.lab.images("migrate"), "a=v2");
    shop.lab.push("overrides", &[with_image(&web, "a", "v3"), with_image(&migrate, "a", "v2")]);
    assert_eq!(shop.log(), upgrade);
    shop.lab.restart();
    assert_eq!(shop.log(), "");
    shop.lab.push("overrides", &[]);
    assert_eq!(shop.log(), upgrade);
}

#[test]
fn no_hook_runs_for_a_count_or_an_override_that_changes_nothing() {
    let web = deployment("web", 1);
    let mut shop = Shop::installed(&[hook("migrate", BEFORE)]);
    shop.lab.push("overrides", &[with_image(&web, "a", "v1"), overriding("n", &web, "a", "/spec/replicas", 5.into())]);
    assert_eq!(shop.log(), "update web");
}

#[test]
fn no_hook_runs_for_the_replicas_of_a_failed_cluster() {
    let web = workload("web", "TAG", 4);
    let mut lab = Lab::new(&["a", "b"]);
    let failover = yaml("{failover: {enabled: true, failureThreshold: 10s, evictionTimeout: 20s}}");
    let fleet =
        json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "Fleet", "metadata": {"name": "f"}, "spec": failover});
    lab.write("more", &[fleet, with_image(&web, "a", "v2")]);
    let shop = release("shop", "v1", &[web, hook("migrate", BEFORE)]);
    lab.push("shop", &deployed(&[shop], &format!("placement: {{{EVENLY}}}")));
    lab.log_after(10, "a");
    lab.member("b").is_down = true;
    assert_eq!(lab.log_after(15, "a"), "update web");
    assert_eq!(lab.contents("a"), "Deployment default/web=4, Job default/migrate");
}

#[test]
fn what_the_first_release_recorded_as_done_stays_done() {
    let web = deployment("web", 1);
    let mut shop = Shop::new(&[deleted_when(hook("migrate", BEFORE), "hook-succeeded")]);
    shop.lab.push("overrides", &[with_image(&web, "a", "v2")]);
    shop.log();
    let run = shop.lab.member("a").state.notes.releases.get_mut("default/shop").unwrap();
    run.change.truncate(run.change.find('+').unwrap());
    shop.lab.restart();
    assert_eq!(shop.log(), "");
    shop.lab.push("overrides", &[with_image(&web, "a", "v3")]);
    assert_eq!(shop.log(), "create migrate, delete migrate, update web");
}

#[test]
fn an_upgrade_waits_while_an_override_fails_on_one_of_its_objects() {
    let migrate = hook("migrate", BEFORE);
    for broken in [&migrate, &deployment("web", 1)] {
        let mut shop = Shop::installed(&[migrate.clone(), config_map("settings", "TAG")]);
        shop.lab.write("overrides", &[overriding("o", broken, "a", "/spec/no/such/field", 1.into())]);
        shop.push("v2");
        assert_eq!(shop.log(), "");
        assert_says(shop.lab.plan(), "plaintext fails on");
        shop.lab.push("overrides", &[]);
        assert_eq!(shop.log(), "delete migrate, create migrate, update settings, update web");
    }
}

#[test]
fn the_hooks_of_an_override_wait_for_their_clusters_turn_in_a_rollout() {
    let web = workload("web", "TAG", 1);
    let shop = release("shop", "v1", &[web.clone(), hook("migrate", BEFORE)]);
    let stages = "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}}, {name: rest, manual: true}]";
    let mut lab = Lab::new(&["a", "b"]);
    lab.write("rollout", &[staging("r", std::slice::from_ref(&shop), stages)]);
    lab.push("shop", &deployed(&[shop], ""));
    lab.run(15);
    lab.decide("default/r", RolloutStatus::promotion);
    lab.log_after(15, "b");
    assert_eq!(lab.images("web"), "a=v1 b=v1");
    lab.push("overrides", &["a", "b"].map(|name| overriding(name, &web, name, IMAGE, "v2".into())));
    assert_eq!(lab.log_after(15, "b"), "");
    assert_eq!(lab.images("web"), "a=v2 b=v1");
    lab.decide("default/r", RolloutStatus::promotion);
    assert_eq!(lab.log_after(15, "b"), "delete migrate, create migrate, update web");
}

#[test]
fn a_hook_that_its_ttl_removed_counts_only_if_it_was_seen_to_succeed() {
    let mut shop = Shop::installed(&[hook("migrate", "pre-upgrade")]);
    shop.push("broken");
    assert_eq!(shop.lab.log_after(2, "a"), "create migrate");
    shop.lab.member("a").collect("migrate");
    shop.lab.restart();
    assert_eq!(shop.log(), "");
    assert_says(shop.lab.plan(), "the pre-upgrade hook Job default/migrate may have failed on a");
    assert_eq!(shop.lab.plan().clusters["a"].underway, 0);

    shop.push("v2");
    assert_eq!(shop.lab.log_after(3, "a"), "create migrate");
    shop.lab.member("a").collect("migrate");
    assert_eq!(shop.log(), "update web");
}

#[test]
fn what_depends_on_a_job_whose_result_was_never_seen_waits() {
    let web = annotated(workload("web", "v1", 1), crate::api::marks::DEPENDS_ON, "Job/migrate");
    let mut lab = Lab::new(&["a"]);
    lab.push("shop", &deployed(&[web, job("migrate", "broken")], ""));
    assert_eq!(lab.log_after(1, "a"), "create migrate");
    lab.member("a").collect("migrate");
    assert_eq!(lab.log_after(5, "a"), "");
    assert_says(lab.plan(), "which its TTL removed from a before its result was seen");
}

#[test]
fn an_upgrade_reaches_a_release_whose_own_api_is_down() {
    let gadget = widget("gadget", None);
    let mut shop = Shop::installed(&[hook("migrate", BEFORE), gadget.clone()]);
    shop.lab.member("a").state.unknown_kinds.insert(Identity::of(&gadget).kind);
    shop.push("v2");
    assert_eq!(shop.log(), "delete migrate, create migrate, update web");
}

#[test]
fn an_ordinary_object_that_is_also_a_hook_is_applied_in_that_hooks_turn_and_stays() {
    let account = annotated(object("ServiceAccount", "account"), "version", "TAG");
    let as_hook = deleted_when(weighing(annotated(account.clone(), "helm.sh/hook", BEFORE), "-5"), "hook-succeeded");
    let merged = crate::api::release::merge_with_hook(&as_hook, &account).unwrap();
    let mut shop = Shop::new(&[merged, weighing(hook("first", "pre-install"), "-9"), hook("migrate", BEFORE)]);
    shop.lab.member("a").slow.insert("first".into());
    assert_eq!(shop.log(), "create first");
    shop.lab.member("a").slow.clear();
    assert_eq!(shop.log(), "create account, create migrate, create web");
    shop.push("v2");
    assert_eq!(shop.log(), "update account, delete migrate, create migrate, update web");
    shop.lab.member("a").delete_by_hand("account");
    assert_eq!(shop.log(), "create account");
}

#[test]
fn an_unknown_result_is_reported_before_its_dependant_needs_a_write() {
    let web = annotated(workload("web", "v1", 1), crate::api::marks::DEPENDS_ON, "Job/migrate");
    let mut lab = Lab::new(&["a"]);
    lab.push("shop", &deployed(&[web, job("migrate", "v1")], ""));
    assert_eq!(lab.log_after(6, "a"), "create migrate, create web");
    let member = lab.member("a");
    let migrate = Identity::of(member.find("migrate").unwrap());
    member.collect("migrate");
    lab.run(2);
    assert_eq!(lab.plan().problems, []);
    lab.member("a").edit_copy(&migrate, |copy| copy.status = Value::Null);
    assert_eq!(lab.log_after(2, "a"), "");
    assert_says(lab.plan(), "will wait for Job default/migrate, whose result on a is not known");
}

#[test]
fn an_ordinary_object_takes_the_events_of_all_its_hooks_and_the_lowest_weight() {
    use crate::api::release::{Hook, merge_with_hook};
    let mut merged = object("ServiceAccount", "account");
    for (events, weight) in [("pre-install", "-5"), ("pre-upgrade,pre-install", "3"), ("post-install", "-9")] {
        let twin = weighing(annotated(object("ServiceAccount", "account"), "helm.sh/hook", events), weight);
        merged = merge_with_hook(&merged, &twin).unwrap();
    }
    let hook = Hook::merged_into(&merged).unwrap();
    assert_eq!((hook.events.join(","), hook.weight), (BEFORE.into(), -5));
}
