//! One test for each rule that keeps a member safe. The rig also checks every write against those rules.

use std::time::Duration;

use flotilla_core::plan::{Recreate, RemovalMode};

use super::rig::{Delivery, LEASE, Rig, claim, identity, start_time};
use crate::applier::messages::{Outcome, SyncAction};
use crate::applier::records::RecordKind;
use crate::applier::stored::INVENTORY_KEY;
use crate::applier::task::effect::Effect;
use crate::applier::task::event::Event;
use crate::applier::writer::Role;

const MINUTE: Duration = Duration::from_secs(60);

/// A task that has applied two objects, and is then stopped by `stop` and told to update one and remove the other.
fn assert_writes_wait(stop: impl FnOnce(&mut Rig), resume: impl FnOnce(&mut Rig)) {
    let kept = identity("ConfigMap", "kept");
    let unwanted = identity("ConfigMap", "unwanted");
    let of_new_kind = identity("Service", "new");
    let mut rig = Rig::with(&[&kept, &unwanted]);
    stop(&mut rig);
    rig.settle();
    rig.want(&kept, "2");
    rig.want(&of_new_kind, "1");
    rig.order_removal(&unwanted);
    rig.run_for(MINUTE);
    assert_eq!(rig.object_writes, 2);
    assert!(!rig.member.inventory_has(&of_new_kind.kind));

    resume(&mut rig);
    rig.run_for(2 * MINUTE);
    assert_eq!(rig.member.value_of(&kept), Some("2"));
    assert_eq!(rig.member.value_of(&of_new_kind), Some("1"));
    assert_eq!(rig.member.value_of(&unwanted), None);
}

#[test]
fn nothing_is_written_while_the_member_is_paused() {
    assert_writes_wait(Rig::pause, |rig| rig.member.delete_record(RecordKind::Pause));
}

#[test]
fn nothing_is_written_while_only_observing() {
    assert_writes_wait(
        |rig| rig.change_input(|_, settings| settings.observe_only = true),
        |rig| rig.change_input(|_, settings| settings.observe_only = false),
    );
}

#[test]
fn nothing_is_written_by_a_process_that_only_watches_the_writer_record() {
    assert_writes_wait(
        |rig| rig.change_input(|_, settings| settings.role = Role::Watch(claim("us"))),
        |rig| rig.change_input(|_, settings| settings.role = Role::Hold(claim("us"))),
    );
}

#[test]
fn nothing_is_written_to_a_member_of_another_source_name_or_id() {
    assert_writes_wait(
        |rig| rig.change_input(|work_set, _| work_set.source = "other".into()),
        |rig| rig.change_input(|work_set, _| work_set.claim_source = true),
    );
    assert_writes_wait(
        |rig| rig.change_input(|_, settings| settings.cluster = "core".into()),
        |rig| rig.change_input(|_, settings| settings.former_name = "edge".into()),
    );
    assert_writes_wait(
        |rig| rig.change_input(|_, settings| settings.id = "other".into()),
        |rig| rig.change_input(|_, settings| settings.id = "id".into()),
    );
}

#[test]
fn nothing_is_written_while_the_inventory_is_of_a_newer_format() {
    let newer = r#"{"format": 3, "kinds": {}}"#;
    assert_writes_wait(
        |rig| drop(rig.member.put_record(RecordKind::Inventory, INVENTORY_KEY, newer.into())),
        |rig| rig.member.delete_record(RecordKind::Inventory),
    );
}

#[test]
fn nothing_is_written_until_the_writer_record_is_taken_or_after_its_lease_runs_out() {
    let is_renewal = |request: &Effect| matches!(request, Effect::RenewWriterRecord(_));
    let config = identity("ConfigMap", "config");
    let mut rig = Rig::new();
    rig.want(&config, "1");
    rig.settle_except(is_renewal);
    assert_eq!(rig.object_writes, 0);
    rig.settle();
    assert_eq!(rig.member.value_of(&config), Some("1"));

    rig.now += LEASE * 2 / 3;
    rig.want(&config, "2");
    rig.settle_except(is_renewal);
    assert_eq!(rig.object_writes, 1);
    rig.settle();
    assert_eq!(rig.member.value_of(&config), Some("2"));
}

#[test]
fn a_rivals_lease_is_waited_out() {
    let config = identity("ConfigMap", "config");
    let mut rig = Rig::new();
    let renewed_at = start_time() - Duration::from_secs(1);
    rig.member.write_record(claim("rival").record(renewed_at, None).into_write(None));
    rig.want(&config, "1");
    rig.run_for(LEASE - Duration::from_secs(2));
    assert_eq!(rig.object_writes, 0);
    assert_eq!(rig.report.writer.rival.as_ref().unwrap().id, "rival");
    rig.run_for(Duration::from_secs(2));
    assert_eq!(rig.member.value_of(&config), Some("1"));
}

#[test]
fn a_rival_that_wrote_since_this_process_started_is_never_replaced() {
    let mut rig = Rig::new();
    rig.member.write_record(claim("rival").record(start_time(), None).into_write(None));
    rig.want(&identity("ConfigMap", "config"), "1");
    rig.run_for(MINUTE);
    assert_eq!(rig.object_writes, 0);
    assert!(rig.report.writer.is_overtaken);
}

#[test]
fn a_new_kind_is_stored_in_the_inventory_before_it_is_first_applied() {
    let is_inventory = |request: &Effect| matches!(request, Effect::StoreInventory(_));
    let config = identity("ConfigMap", "config");
    let service = identity("Service", "web");
    let mut rig = Rig::with(&[&config]);
    rig.want(&service, "1");
    rig.settle_except(is_inventory);
    assert_eq!(rig.object_writes, 1);

    // While the inventory cannot be stored, the kinds that it has go ahead.
    rig.serve(0, Delivery::RequestLost);
    rig.want(&config, "2");
    rig.settle();
    assert_eq!((rig.member.value_of(&config), rig.member.value_of(&service)), (Some("2"), None));

    rig.run_for(Duration::from_secs(1));
    assert_eq!(rig.member.value_of(&service), Some("1"));
}

#[test]
fn nothing_of_a_kind_is_written_before_it_is_listed_or_while_its_watch_is_broken() {
    let is_list = |request: &Effect| matches!(request, Effect::StartWatch(..));
    let config = identity("ConfigMap", "config");
    let mut rig = Rig::new();
    rig.want(&config, "1");
    rig.settle_except(is_list);
    rig.now += Duration::from_secs(3);
    rig.settle_except(is_list);
    assert_eq!(rig.object_writes, 0);
    rig.settle();
    assert_eq!(rig.member.value_of(&config), Some("1"));

    rig.member.break_watch(&config.kind);
    rig.order_removal(&config);
    rig.run_for(MINUTE);
    assert_eq!(rig.object_writes, 1);
    assert!(rig.report.live.unknown_kinds.contains(&config.kind));
    rig.member.list(&config.kind);
    rig.settle();
    assert_eq!(rig.member.value_of(&config), None);
}

#[test]
fn only_an_ordered_removal_is_removed() {
    let dropped = identity("ConfigMap", "dropped");
    let ordered = identity("ConfigMap", "ordered");
    let mut rig = Rig::with(&[&dropped, &ordered]);
    rig.change_input(|work_set, _| work_set.works.clear());
    rig.order_removal(&ordered);
    rig.run_for(MINUTE);
    assert_eq!(rig.member.objects.keys().collect::<Vec<_>>(), [&dropped]);
    assert_eq!((rig.object_writes, rig.report.removed), (3, 1));
}

#[test]
fn paced_deletions_go_one_at_a_time() {
    let first = identity("ConfigMap", "first");
    let second = identity("ConfigMap", "second");
    let mut rig = Rig::with(&[&first, &second]);
    rig.order_removal(&first);
    rig.order_removal(&second);
    rig.change_input(|work_set, _| {
        for removal in work_set.removals.values_mut() {
            removal.mode = RemovalMode::DeletePaced;
        }
    });
    rig.run_for(Duration::from_millis(99));
    assert_eq!(rig.member.objects.len(), 1);
    rig.run_for(Duration::from_millis(1));
    assert_eq!(rig.member.objects.len(), 0);
}

#[test]
fn a_namespace_is_applied_before_its_contents_and_removed_after_them() {
    let pod = identity("Pod", "web");
    let namespace = identity("Namespace", "shop");
    let mut rig = Rig::with(&[&pod, &namespace]);
    rig.order_removal(&namespace);
    rig.order_removal(&pod);
    rig.settle();
    let order: Vec<_> = rig.history.iter().map(|(identity, _)| identity).collect();
    assert_eq!(order, [&namespace, &pod, &pod, &namespace]);
}

#[test]
fn a_failure_is_tried_again_after_its_wait_and_not_before() {
    let config = identity("ConfigMap", "config");
    let mut rig = Rig::with(&[&config]);
    rig.want(&config, "2");
    rig.step(Event::Advance);
    for (attempts, longest_wait) in [(1, 250), (2, 500), (3, 1000)] {
        rig.serve(0, Delivery::RequestLost);
        rig.settle();
        assert!(matches!(rig.outcome(&config), Some(Outcome::Failed(failure)) if failure.attempts == attempts));
        let failed_at = rig.now;
        while rig.requests.is_empty() {
            rig.now = rig.wake_at.unwrap();
            rig.step(Event::Advance);
        }
        let waited = (rig.now - failed_at).as_millis();
        assert!((longest_wait / 2 - 1..=longest_wait).contains(&waited), "attempt {attempts} waited {waited} ms");
    }
    rig.settle();
    assert_eq!(rig.member.value_of(&config), Some("2"));
    assert_eq!(rig.outcome(&config), Some(Outcome::Done(String::new())));
}

#[test]
fn a_work_that_changed_during_a_failed_attempt_is_tried_again_at_once() {
    let config = identity("ConfigMap", "config");
    let mut rig = Rig::with(&[&config]);
    rig.want(&config, "2");
    rig.step(Event::Advance);
    rig.change_input(|work_set, _| std::sync::Arc::make_mut(&mut work_set.works[&config]).recreate = Recreate::Allowed);
    rig.step(Event::Advance);
    rig.serve(0, Delivery::RequestLost);
    rig.settle();
    assert_eq!(rig.member.value_of(&config), Some("2"));
}

#[test]
fn drift_is_repaired_and_an_untouched_object_is_not_written_again() {
    let config = identity("ConfigMap", "config");
    let mut rig = Rig::with(&[&config]);
    rig.run_for(5 * MINUTE);
    assert_eq!(rig.object_writes, 1);
    rig.member.edit(&config);
    rig.settle();
    assert_eq!(rig.member.value_of(&config), Some("1"));
    rig.member.delete(&config);
    rig.settle();
    assert_eq!(rig.member.value_of(&config), Some("1"));
    let actions: Vec<_> = rig.history.into_iter().map(|(_, action)| action).collect();
    let repairing = |manager: &str| SyncAction::Repairing(manager.into());
    assert_eq!(
        actions,
        [
            SyncAction::Created,
            repairing("`kubectl-edit`"),
            SyncAction::Updated,
            repairing("something"),
            SyncAction::Created
        ]
    );
}

#[test]
fn repairs_pause_when_another_controller_keeps_undoing_them() {
    let config = identity("ConfigMap", "config");
    let mut rig = Rig::with(&[&config]);
    for _ in 0..6 {
        rig.member.edit(&config);
        rig.settle();
    }
    rig.run_for(Duration::from_secs(29));
    assert_eq!(rig.member.value_of(&config), Some("edited"));
    rig.run_for(Duration::from_secs(1));
    assert_eq!(rig.member.value_of(&config), Some("1"));
}
