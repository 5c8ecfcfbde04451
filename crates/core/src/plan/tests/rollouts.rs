use super::world::World;
use super::*;
use crate::api::progress::{RolloutState, RolloutStatus};

const CANARY: &str = "{name: canary, clusterAffinity: {clusterNames: [a]}, soak: 60s}";
const GATED: &str = "{name: rest, manual: true}";

pub fn rollout(spec: &str) -> Value {
    let selectors = "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]";
    let selectors = if spec.contains("resourceSelectors") { "" } else { &format!("{selectors},") };
    yaml(&format!(
        "{{apiVersion: flotilla.dev/v1alpha1, kind: RolloutPolicy, metadata: {{name: r}}, spec: {{{selectors} {spec}}}}}"
    ))
}

/// A Deployment with its policy, and a ConfigMap that is named after the image.
pub fn app(name: &str, image: &str, replicas: u32, placement: &str) -> Vec<Value> {
    let (mut workload, settings) = (deployment(name, replicas), format!("{name}-{image}"));
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    workload["spec"]["template"]["spec"]["volumes"] = json!([{"configMap": {"name": settings}}]);
    vec![
        workload,
        object("ConfigMap", &settings),
        policy(name, &format!("propagateDeps: true, placement: {{{placement}}}")),
    ]
}

struct Staged {
    world: World,
    policy: Value,
}

impl Staged {
    fn new(spec: &str) -> Self {
        let world = World::new(&["a", "b", "c"], "enabled: true, evictionTimeout: 0s");
        let mut staged = Self { world, policy: rollout(spec) };
        staged.push("v1", 6);
        assert_eq!(staged.after(4), "a=v1 b=v1 c=v1", "the first deployment of a fleet has nothing to keep");
        staged
    }

    fn push(&mut self, image: &str, replicas: u32) {
        self.world.commit(&[app("web", image, replicas, EVENLY), vec![self.policy.clone()]].concat());
    }

    fn after(&mut self, ticks: usize) -> String {
        self.world.run(ticks);
        self.world.images("web")
    }

    fn status(&mut self) -> RolloutStatus {
        self.world.tick().rollouts.pop_first().unwrap().1.status.unwrap()
    }

    fn waits(&mut self) -> Vec<String> {
        self.status().clusters().map(|cluster| cluster.waiting_for.clone()).collect()
    }
}

#[test]
fn a_change_passes_soak_gate_and_turns_in_order_with_its_config_map() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}, {{name: rest, manual: true, maxConcurrent: 1}}]"));
    staged.push("v2", 6);
    assert_eq!(staged.after(5), "a=v2 b=v1 c=v1");
    assert_eq!([staged.world.running("web-v1"), staged.world.running("web-v2")], ["b=0 c=0", "a=0"]);
    assert_eq!(staged.waits()[1..], ["stage canary"; 2]);
    assert_eq!(staged.after(100), "a=v2 b=v1 c=v1");
    assert_eq!(
        (staged.status().state, staged.waits()),
        (RolloutState::AwaitingPromotion, ["", "promotion", "promotion"].map(String::from).into())
    );
    staged.world.decide(RolloutStatus::promotion);
    assert_eq!([2, 1, 1].map(|ticks| staged.after(ticks)), ["a=v2 b=v2 c=v1", "a=v2 b=v2 c=v1", "a=v2 b=v2 c=v2"]);
    let plan = staged.world.run(4);
    assert_eq!((staged.status().state, staged.world.running("web-v1")), (RolloutState::Complete, String::new()));
    assert_eq!(Vec::from_iter(plan.needed_commits), ["c1"]);

    let writes = staged.world.writes;
    staged.push("v2", 6);
    staged.after(3);
    assert_eq!(staged.world.writes, writes, "an unrelated commit writes nothing");
}

#[test]
fn waiting_clusters_are_repaired_scaled_and_failed_over_to_on_their_old_version() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}, {GATED}]"));
    staged.push("v2", 6);
    staged.after(20);
    staged.world.restart();
    staged.world.forget_status();
    staged.world.copies.get_mut("b").unwrap().clear();
    assert_eq!(staged.after(4), "a=v2 b=v1 c=v1");
    assert_eq!(staged.world.running("web-v1"), "b=0 c=0");
    staged.push("v2", 12);
    assert_eq!((staged.after(3), staged.world.running("web")), ("a=v2 b=v1 c=v1".into(), "a=4 b=4 c=4".into()));
    staged.world.down.insert("a".into());
    assert_eq!((staged.after(8), staged.world.running("web")), ("a=v2 b=v1 c=v1".into(), "a=4 b=6 c=6".into()));
}

#[test]
fn a_missed_deadline_halts_or_rolls_back_until_the_manifests_change() {
    for (on_failure, canary, state) in
        [("Halt", "broken", RolloutState::Halted), ("Rollback", "v1", RolloutState::RolledBack)]
    {
        let mut staged = Staged::new(&format!("stages: [{CANARY}], deadline: 2m, onFailure: {on_failure}"));
        staged.push("broken", 6);
        assert_eq!(staged.after(11), "a=broken b=v1 c=v1");
        staged.after(10);
        staged.world.restart();
        assert_eq!((staged.after(100), staged.status().state), (format!("a={canary} b=v1 c=v1"), state));
        assert_says(&staged.world.tick(), "in stage canary, Deployment default/web was not healthy on a within 2m");
        assert_eq!(staged.world.running("web-broken").is_empty(), canary == "v1");
        let writes = staged.world.writes;
        staged.push("broken", 6);
        staged.after(5);
        assert_eq!((staged.status().state, staged.world.writes), (state, writes), "a commit alone is no fix");
        staged.push("v2", 6);
        assert_eq!([5, 15].map(|ticks| staged.after(ticks)), ["a=v2 b=v1 c=v1", "a=v2 b=v2 c=v2"]);
    }
}

#[test]
fn a_newer_commit_starts_again_and_needs_its_own_promotion_and_abort_returns_every_cluster() {
    let mut staged = Staged::new(&format!(
        "stages: [{CANARY}, {{name: second, clusterAffinity: {{clusterNames: [b]}}, manual: true, soak: 1h}}]"
    ));
    staged.push("v2", 6);
    staged.after(3);
    staged.world.decide(RolloutStatus::promotion);
    assert_eq!(staged.after(20), "a=v2 b=v2 c=v1");
    staged.world.decide(RolloutStatus::abort);
    assert_eq!((staged.after(50), staged.status().state), ("a=v1 b=v1 c=v1".into(), RolloutState::Aborted));
    staged.world.decide(RolloutStatus::promotion);
    assert_eq!(staged.after(20), "a=v2 b=v1 c=v1", "the abort has closed the gate again");
    staged.world.decide(RolloutStatus::promotion);
    assert_eq!(staged.after(20), "a=v2 b=v2 c=v1");
    staged.push("v3", 6);
    assert_eq!(staged.after(500), "a=v3 b=v2 c=v1");
}

#[test]
fn an_unreachable_cluster_blocks_or_is_skipped() {
    for (choice, meanwhile) in [("Block", "a=v1 b=v1 c=v1"), ("Skip", "a=v1 b=v2 c=v2")] {
        let mut staged = Staged::new(&format!("stages: [{CANARY}], onUnreachable: {choice}"));
        staged.world.down.insert("a".into());
        staged.push("v2", 6);
        assert_eq!(staged.after(100), meanwhile);
        staged.world.down.clear();
        assert_eq!((staged.after(20).matches("v1").count(), staged.status().state), (0, RolloutState::Complete));
    }
}

#[test]
fn a_window_of_any_policy_that_selects_it_holds_changes_but_not_scaling() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}]"));
    let mut freeze = rollout(
        "resourceSelectors: [], windows: [{kind: Deny, schedule: '0 0 * * *', duration: 1h, clusterAffinity: {clusterNames: [c]}}]",
    );
    freeze["metadata"]["name"] = "z-freeze".into();
    staged.world.commit(&[app("web", "v2", 9, EVENLY), vec![staged.policy.clone(), freeze]].concat());
    assert_eq!((staged.after(300), staged.world.running("web")), ("a=v2 b=v2 c=v1".into(), "a=3 b=3 c=3".into()));
    assert_eq!(staged.waits()[2], "the end of the Deny window `0 0 * * *`");
    assert_eq!(staged.world.tick().wake_at, Some(at_second(3600)));
    assert_eq!(staged.after(60), "a=v2 b=v2 c=v2");
}

#[test]
fn a_new_policy_stages_the_change_that_comes_with_it_and_nothing_else() {
    for (image, is_restarted, expected) in [
        ("v1", false, RolloutState::Complete),
        ("v2", false, RolloutState::AwaitingPromotion),
        ("v2", true, RolloutState::AwaitingPromotion),
    ] {
        let mut staged = Staged {
            world: World::new(&["a", "b", "c"], ""),
            policy: rollout(&format!("stages: [{CANARY}, {GATED}]")),
        };
        staged.world.commit(&app("web", "v1", 6, EVENLY));
        staged.after(3);
        staged.push(image, 6);
        is_restarted.then(|| staged.world.restart());
        assert_eq!((staged.after(20), staged.status().state), (format!("a={image} b=v1 c=v1"), expected));
        assert!(staged.world.running("web-v1").ends_with("b=0 c=0"));
    }
}

#[test]
fn renaming_a_template_or_its_rollout_reaches_the_canary_only() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}, {GATED}]"));
    let renamed = app("site", "v2", 6, EVENLY);
    staged.world.commit(&[renamed.clone(), vec![staged.policy.clone()]].concat());
    staged.after(20);
    assert_eq!([staged.world.running("web"), staged.world.running("site")], ["b=2 c=2", "a=2"]);
    staged.world.decide(RolloutStatus::abort);
    staged.after(6);
    assert_eq!([staged.world.running("web"), staged.world.running("site")], ["a=2 b=2 c=2", ""]);

    staged.policy["metadata"]["name"] = "other".into();
    staged.world.commit(&[renamed, vec![staged.policy.clone()]].concat());
    staged.after(20);
    assert_eq!(staged.status().state, RolloutState::Aborted, "the policy keeps its state under its new name");
    staged.world.decide(RolloutStatus::promotion);
    staged.after(20);
    assert_eq!([staged.world.running("web"), staged.world.running("site")], ["b=2 c=2", "a=2"]);
}

#[test]
fn a_template_that_joins_a_rollout_is_neither_deleted_nor_set_back() {
    let selecting = |names: &[&str]| {
        let selectors = names.iter().map(|name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name}));
        rollout(&format!("resourceSelectors: {}, stages: [{CANARY}, {GATED}]", json!(Vec::from_iter(selectors))))
    };
    let mut world = World::new(&["a", "b", "c"], "");
    for (api, names) in [
        (app("api", "v1", 1, ""), &["web"][..]),
        ([app("api", "v2", 1, ""), app("new", "v1", 1, "")].concat(), &["web"]),
        ([app("api", "v3", 1, ""), app("new", "v3", 1, "")].concat(), &["web", "api", "new"]),
    ] {
        world.commit(&[app("web", "v1", 1, ""), api, vec![selecting(names)]].concat());
        world.run(20);
    }
    assert_eq!([world.images("api"), world.images("new")], ["a=v3 b=v2 c=v2", "a=v3 b=v1 c=v1"]);
    assert_eq!([world.running("api-v2"), world.running("new-v1")], ["b=0 c=0"; 2]);
}

#[test]
fn without_its_revision_a_waiting_cluster_is_left_alone() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}, {GATED}]"));
    staged.push("v2", 6);
    staged.world.history.remove("c0");
    assert_eq!((staged.after(20), staged.world.running("web-v1")), ("a=v2 b=v1 c=v1".into(), "b=0 c=0".into()));
    assert_says(&staged.world.tick(), "the revision that b is to stay on (c0) cannot be had");
}

#[test]
fn a_version_that_drives_its_workload_off_the_canary_does_not_pass() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}], deadline: 5m"));
    let mut documents = app("web", "broken", 6, EVENLY);
    documents[2]["spec"]["failover"] = json!({"application": {"decisionConditions": {"tolerationSeconds": 30}}});
    staged.world.commit(&[documents, vec![staged.policy.clone()]].concat());
    assert_eq!((staged.after(100), staged.status().state), ("b=v1 c=v1".into(), RolloutState::Halted));
}

#[test]
fn mistakes_in_a_policy_are_refused() {
    for (spec, expected) in [
        ("", "holds nothing back"),
        ("stages: [{name: all}, {name: more}]", "has taken every cluster"),
        ("stages: [{name: others}]", "is taken"),
        ("stages: [{name: a, maxConcurrent: 0}]", "at least 1"),
        ("stages: [{name: a, soak: 10}]", "put the value in quotes"),
        ("windows: [{kind: Allow, schedule: daily, duration: 1h}]", "not a cron schedule"),
        ("windows: [{kind: Deny, schedule: '0 0 * * *', duration: 1h, timeZone: Berlin}]", "not a time zone"),
    ] {
        let problems = load(&[("r.json", &rollout(spec).to_string())]).err().unwrap();
        assert!(problems[0].to_string().contains(expected), "{problems:?}");
    }
}

#[test]
fn a_change_that_is_suspended_or_not_placed_yet_does_not_slip_through() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}]"));
    let mut suspended = app("web", "broken", 6, EVENLY);
    suspended[2]["spec"]["suspension"] = json!({"dispatching": true});
    staged.world.commit(&[suspended, vec![staged.policy.clone()]].concat());
    staged.after(30);
    staged.push("broken", 6);
    assert_eq!(staged.after(10), "a=broken b=v1 c=v1");

    let (mut staged, new) = (Staged::new(&format!("stages: [{CANARY}]")), app("new", "broken", 1, ""));
    for documents in [&new[..2], &new] {
        staged.world.commit(&[&app("web", "v1", 6, EVENLY), documents, &[staged.policy.clone()]].concat());
        staged.after(30);
    }
    assert_eq!(staged.world.running("new"), "a=1");
}

#[test]
fn skipping_a_cluster_does_not_skip_its_gate_and_a_new_cluster_does_not_lift_an_abort() {
    let mut staged = Staged::new(&format!(
        "onUnreachable: Skip, stages: [{CANARY}, {{name: second, clusterAffinity: {{clusterNames: [b]}}, manual: true}}]"
    ));
    staged.push("v2", 6);
    staged.world.down.insert("b".into());
    staged.world.restart();
    assert_eq!(staged.after(30), "a=v2 b=v1 c=v1");
    staged.world.decide(RolloutStatus::abort);
    staged.after(3);
    staged.world.clusters.push(cluster("d", ""));
    staged.world.copies.insert("d".into(), BTreeMap::new());
    staged.push("v2", 6);
    assert_eq!((staged.after(30).contains("v2"), staged.status().state), (false, RolloutState::Aborted));
}

#[test]
fn a_deletion_keeps_the_last_counts_and_obeys_soaks_and_windows() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}]"));
    let mut freeze = rollout(
        "resourceSelectors: [], windows: [{kind: Deny, schedule: '0 0 * * *', duration: 1h, clusterAffinity: {clusterNames: [c]}}]",
    );
    freeze["metadata"]["name"] = "z-freeze".into();
    let policies = vec![staged.policy.clone(), freeze, object("Namespace", "other")];
    staged.world.commit(&[app("web", "v1", 9, "clusterAffinity: {clusterNames: [a, c]}"), policies.clone()].concat());
    staged.after(8);
    staged.world.commit(&policies);
    staged.after(5);
    assert_eq!((staged.world.running("web"), staged.waits()[1].as_str()), ("c=9".into(), "stage canary"));
    staged.after(100);
    assert_eq!(staged.world.running("web"), "c=9");
    staged.after(300);
    assert_eq!(staged.world.running("web"), "");
}

#[test]
fn a_canary_that_fails_after_passing_is_rolled_back_and_an_old_failure_is_excused() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}, {GATED}], deadline: 1m, onFailure: Rollback"));
    let commit = |staged: &mut Staged, image, policies: &[Value]| {
        staged.world.commit(&[&app("web", image, 6, EVENLY), &app("old", "broken", 1, ""), policies].concat());
        staged.after(20)
    };
    let policies = [staged.policy.clone()];
    commit(&mut staged, "v1", &[]);
    commit(&mut staged, "v1", &policies);
    assert_eq!(
        (commit(&mut staged, "v2", &policies), staged.status().state),
        ("a=v2 b=v1 c=v1".into(), RolloutState::AwaitingPromotion)
    );
    staged.world.sick.insert("a".into());
    assert_eq!((staged.after(12), staged.status().state), ("a=v1 b=v1 c=v1".into(), RolloutState::RolledBack));
}

#[test]
fn a_migration_is_staged_with_what_depends_on_it() {
    let mut staged = Staged::new(&format!("stages: [{CANARY}, {GATED}]"));
    let mut documents = app("web", "v2", 6, EVENLY);
    documents[0]["metadata"]["annotations"] = json!({"flotilla.dev/depends-on": "Job/migrate"});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}});
    documents.extend([
        job,
        policy("jobs", "resourceSelectors: [{apiVersion: batch/v1, kind: Job}]"),
        staged.policy.clone(),
    ]);
    staged.world.commit(&documents);
    staged.after(5);
    assert_eq!(staged.world.running("migrate"), "a=0");
}
