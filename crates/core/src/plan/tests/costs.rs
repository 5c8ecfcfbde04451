//! What a change costs, counted in jobs and never timed.

use super::lab::objects::*;
use super::lab::{Cost, Lab};
use super::rollouts::{app, rollout};
use super::world::World;
use super::*;
use crate::api::progress::{RolloutState, RolloutStatus};

/// Enough for any change here to settle.
const TICKS: usize = 10;

const GATED: &str = "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}}, {name: rest, manual: true}]";
const FROZEN: &str = "windows: [{kind: Deny, schedule: '0 0 * * *', duration: 12h}]";

/// A Deployment, its ConfigMap and its policy.
fn application(name: &str, image: &str, replicas: u32, placement: &str) -> Vec<Value> {
    let settings = format!("{name}-settings");
    let workload = mounting(workload(name, image, replicas), &settings);
    vec![workload, config_map(&settings, ""), policy(name, &format!("propagateDeps: true, placement: {{{placement}}}"))]
}

fn chart(name: &str, tag: &str) -> Vec<Value> {
    let objects = [workload(&format!("{name}-web"), "TAG", 1), hook(&format!("{name}-migrate"), "pre-upgrade")];
    deployed(&[release(name, tag, &objects)], "")
}

/// `web`, and `size` other applications in its namespace, of which a fifth are charts. All are at rest.
fn fleet(size: usize) -> Lab {
    let mut lab = Lab::new(&["a", "b", "c"]);
    // The small fleet goes through the same rounds, and its fresh plans take a tenth of the time.
    lab.skips_fresh_plans = size > 10;
    for index in 0..size {
        let name = format!("app{index}");
        let placement = ["", EVENLY, BY_ROOM, AGGREGATED].get(index % 5);
        let documents =
            placement.map_or_else(|| chart(&name, "v1"), |placement| application(&name, "v1", 3, placement));
        lab.write(&name, &documents);
    }
    lab.push("web", &application("web", "v1", 3, EVENLY));
    lab.run(4);
    // Replicas are reserved until a cluster's capacity accounts for them.
    for member in lab.members.values_mut() {
        member.set_free_cpus(900);
    }
    lab.run(2);
    lab
}

fn cost_of(lab: &mut Lab, change: impl Fn(&mut Lab)) -> Cost {
    lab.cost = Cost::default();
    change(lab);
    lab.run(TICKS);
    let cost = std::mem::take(&mut lab.cost);
    lab.run(1);
    assert_eq!(lab.cost.objects, BTreeSet::new(), "the change has not settled");
    cost
}

/// Checks that `change` runs as many jobs among 100 applications as among 10, and plans only the `planned` objects.
/// Returns the larger fleet.
#[track_caller]
fn assert_costs_the_same(prepare: impl Fn(&mut Lab), change: impl Fn(&mut Lab), planned: &[&str]) -> Lab {
    let mut labs = [10, 100].map(fleet);
    let [small, large] = labs.each_mut().map(|lab| {
        prepare(lab);
        cost_of(lab, &change)
    });
    assert!(small.objects.iter().all(|name| planned.contains(&name.as_str())), "{small:?}");
    assert_eq!(small, large);
    let [_, lab] = labs;
    lab
}

fn as_it_is(_: &mut Lab) {}

fn change_image(lab: &mut Lab) {
    lab.push("web", &application("web", "v2", 3, EVENLY));
}

#[test]
fn a_round_with_no_change_plans_nothing() {
    assert_costs_the_same(as_it_is, |lab| lab.commit().unwrap(), &[]);
}

#[test]
fn an_image_costs_its_own_workload() {
    let lab = assert_costs_the_same(as_it_is, change_image, &["web"]);
    assert_eq!(lab.images("web"), "a=v2 b=v2 c=v2");
}

#[test]
fn a_new_file_costs_its_own_objects() {
    let add = |lab: &mut Lab| lab.push("new", &application("new", "v1", 3, ""));
    let lab = assert_costs_the_same(as_it_is, add, &["new", "new-settings"]);
    assert_eq!(lab.images("new"), "a=v1 b=v1 c=v1");
}

#[test]
fn a_removed_file_costs_its_own_objects() {
    let lab = assert_costs_the_same(as_it_is, |lab| lab.push("web", &[]), &["web", "web-settings"]);
    assert_eq!(lab.images("web"), "");
}

#[test]
fn a_replica_count_costs_its_own_workload_even_if_capacity_decides() {
    for placement in [EVENLY, BY_ROOM] {
        let prepare = |lab: &mut Lab| {
            lab.push("web", &application("web", "v1", 3, placement));
            lab.run(TICKS);
        };
        let scale = |lab: &mut Lab| lab.push("web", &application("web", "v1", 9, placement));
        let lab = assert_costs_the_same(prepare, scale, &["web"]);
        assert_eq!(placed(lab.plan(), "web"), "a=3 b=3 c=3");
    }
}

#[test]
fn a_policy_costs_what_it_selects() {
    let narrow = |lab: &mut Lab| lab.push("web", &application("web", "v1", 3, "clusterAffinity: {clusterNames: [b]}"));
    let lab = assert_costs_the_same(as_it_is, narrow, &["web", "web-settings"]);
    assert_eq!(lab.images("web"), "b=v1");
}

#[test]
fn an_override_costs_what_it_selects() {
    let policy = overriding("o", &deployment("web", 3), "b", "/spec/template/spec/containers/0/image", "v9".into());
    let lab = assert_costs_the_same(as_it_is, |lab| lab.push("override", std::slice::from_ref(&policy)), &["web"]);
    assert_eq!(lab.images("web"), "a=v1 b=v9 c=v1");
}

#[test]
fn a_config_map_does_not_plan_the_workload_that_mounts_it() {
    let mut documents = application("web", "v1", 3, EVENLY);
    documents[1]["data"]["key"] = "new".into();
    let lab = assert_costs_the_same(as_it_is, |lab| lab.push("web", &documents), &["web-settings"]);
    assert_eq!(lab.members["c"].find("web-settings").unwrap()["data"]["key"], "new");
}

fn stage_web(lab: &mut Lab) {
    lab.push("rollout", &[staging("r", &[deployment("web", 3)], GATED)]);
    lab.run(TICKS);
}

#[test]
fn a_rollouts_first_step_costs_its_own_templates() {
    let lab = assert_costs_the_same(stage_web, change_image, &["web", "web-settings"]);
    assert_eq!(lab.images("web"), "a=v2 b=v1 c=v1");
}

#[test]
fn a_rollouts_next_step_costs_its_own_templates() {
    let prepare = |lab: &mut Lab| {
        stage_web(lab);
        change_image(lab);
        lab.run(TICKS);
    };
    let promote = |lab: &mut Lab| lab.decide("default/r", RolloutStatus::promotion);
    let lab = assert_costs_the_same(prepare, promote, &["web", "web-settings"]);
    assert_eq!((lab.images("web"), lab.state("default/r")), ("a=v2 b=v2 c=v2".into(), RolloutState::Complete));
}

#[test]
fn a_held_deletion_adds_nothing_to_an_image_change() {
    let hold = |lab: &mut Lab| {
        for documents in [deployed(&[object("PersistentVolumeClaim", "claim")], ""), Vec::new()] {
            lab.push("claim", &documents);
            lab.run(4);
        }
    };
    let lab = assert_costs_the_same(hold, change_image, &["web"]);
    assert_eq!((lab.images("web"), lab.held("a").len()), ("a=v2 b=v2 c=v2".into(), 1));
}

#[test]
fn a_freeze_of_another_namespace_adds_no_objects_to_an_image_change() {
    let freeze = |lab: &mut Lab| {
        let policy = vec![staging("freeze", &[], FROZEN)];
        for (image, freeze) in [("v1", Vec::new()), ("v1", policy.clone()), ("v2", policy)] {
            let documents = [application("till", image, 1, ""), freeze].concat();
            lab.push("till", &within("shop", &documents));
            lab.run(6);
        }
    };
    let lab = assert_costs_the_same(freeze, change_image, &["web"]);
    assert_eq!([lab.images("web"), lab.images("till")], ["a=v2 b=v2 c=v2", "a=v1 b=v1 c=v1"]);
}

#[test]
fn an_image_change_past_a_frozen_member_does_not_plan_the_rest_of_the_freeze() {
    let freeze = |lab: &mut Lab| {
        let spec = FROZEN.replace("12h", "12h, clusterAffinity: {clusterNames: [a]}");
        lab.push("freeze", &[staging("freeze", &[], &spec)]);
        lab.run(6);
    };
    let lab = assert_costs_the_same(freeze, change_image, &["web", "web-settings"]);
    assert_eq!(lab.images("web"), "a=v1 b=v2 c=v2");
}

#[test]
fn a_release_costs_its_own_objects() {
    let upgrade = |lab: &mut Lab| lab.push("app4", &chart("app4", "v2"));
    let lab = assert_costs_the_same(as_it_is, upgrade, &["app4-migrate", "app4-web"]);
    assert_eq!([lab.images("app4-migrate"), lab.images("app4-web")], ["a=v2 b=v2 c=v2"; 2]);
}

#[test]
fn a_release_costs_the_same_if_its_render_takes_a_while() {
    let upgrade = |lab: &mut Lab| {
        lab.charts().pending.insert("v2".into());
        lab.push("app4", &chart("app4", "v2"));
        lab.run(2);
        lab.charts().pending.clear();
    };
    let lab = assert_costs_the_same(as_it_is, upgrade, &["app4-migrate", "app4-web"]);
    assert_eq!(lab.images("app4-web"), "a=v2 b=v2 c=v2");
}

#[test]
fn a_capacity_report_plans_only_what_waits_for_room() {
    let report = |lab: &mut Lab| lab.member("b").set_free_cpus(5000);
    assert_costs_the_same(as_it_is, report, &[]);
    let overfill = |lab: &mut Lab| {
        lab.push("large", &[workload("large", "v1", 2800), policy("large", &format!("placement: {{{BY_ROOM}}}"))]);
        lab.run(3);
        assert_says(lab.plan(), "cannot be placed");
    };
    let lab = assert_costs_the_same(overfill, report, &["large"]);
    assert_eq!(lab.images("large"), "a=v1 b=v1 c=v1");
}

#[test]
fn planning_leaves_plain_templates_unparsed() {
    let mut lab = fleet(10);
    let others = [object("Service", "front"), object("Namespace", "shop"), stateful_set("db", 1), job("once", "v1")];
    lab.write("others", &deployed(&others, ""));
    lab.write("override", &[overriding("o", &deployment("app1", 3), "b", "/spec/paused", true.into())]);
    stage_web(&mut lab);
    change_image(&mut lab);
    lab.run(TICKS);
    assert_eq!(lab.images("web"), "a=v2 b=v1 c=v1");
    let templates = lab.history.values().flat_map(|revision| &revision.templates);
    let parsed = templates.filter(|template| template.object.is_parsed());
    assert_eq!(Vec::from_iter(parsed.map(|template| template.identity.to_string())), [""; 0]);
}

#[test]
fn nothing_is_kept_of_what_has_left_git() {
    let mut world = World::new(&["a", "b"], "");
    let keeper = app("keeper", "v1", 2, EVENLY);
    world.commit(&keeper);
    world.run(3);
    let size = world.bench.planner.size();

    let staged =
        rollout("resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}], stages: [{name: all}]");
    for image in ["v1", "v2"] {
        world.commit(&[keeper.clone(), app("web", image, 4, BY_ROOM), vec![staged.clone()]].concat());
        world.run(8);
    }
    assert_eq!(world.images("web"), "a=v2 b=v2");
    world.commit(&keeper);
    world.run(8);
    assert_eq!(world.bench.planner.size(), size);
}
