use super::*;

fn web(replicas: u32, placement: &str) -> Vec<Value> {
    vec![deployment("web", replicas), policy("web", &format!("placement: {{{placement}}}"))]
}

fn with_room(replicas: u32, placement: &str, free: [u32; 3]) -> Bench {
    let mut bench = Bench::new(&[&trio(), &web(replicas, placement)]);
    bench.set_free_cpus(&[("a", free[0]), ("b", free[1]), ("c", free[2])]);
    bench
}

#[test]
fn dynamic_weight_adds_by_free_room_and_shrinks_by_what_is_held() {
    let mut bench = with_room(10, BY_ROOM, [20, 12, 5]);
    assert_eq!(bench.placed("web"), "a=6 b=3 c=1");
    bench.commit(&[&trio(), &web(13, BY_ROOM)]);
    assert_eq!(bench.placed("web"), "a=8 b=4 c=1");
    bench.commit(&[&trio(), &web(3, BY_ROOM)]);
    assert_eq!(bench.placed("web"), "a=2 b=1");
}

#[test]
fn aggregated_uses_the_fewest_clusters_and_apportions_among_them() {
    assert_eq!(with_room(10, AGGREGATED, [20, 12, 5]).placed("web"), "a=10");
    assert_eq!(with_room(25, AGGREGATED, [20, 12, 5]).placed("web"), "a=16 b=9");
}

#[test]
fn too_little_room_keeps_the_previous_placement_and_says_how_much_is_missing() {
    let mut bench = with_room(3, BY_ROOM, [2, 1, 1]);
    let before = bench.placed("web");
    bench.commit(&[&trio(), &web(9, BY_ROOM)]);
    let plan = bench.plan();
    assert_eq!(placed(&plan, "web"), before);
    assert_says(&plan, "room for 1 of the 6 replicas to place, 5 short");
}

#[test]
fn a_taint_or_a_missing_api_turns_away_only_newcomers() {
    let mut bench = Bench::new(&[&trio()[..2], &web(1, "")]);
    bench.plan();
    let tainted = ["a", "b", "c"]
        .map(|name| cluster(name, if name == "b" { "" } else { "taints: [{key: k, effect: NoSchedule}]" }));
    bench.commit(&[&tainted, &[cluster("d", "")], &web(1, "")]);
    for name in ["b", "d"] {
        bench.set_status(name, yaml("apiEnablements: [{groupVersion: v1, resources: []}]"));
    }
    assert_eq!(bench.placed("web"), "a=1 b=1");
}

#[test]
fn a_group_whose_discovery_failed_rules_no_cluster_out() {
    let mut bench = Bench::new(&[&trio()[..1], &web(1, "")]);
    bench.set_status("a", yaml("{apiEnablements: [{groupVersion: v1}], unknownApiGroups: [apps]}"));
    assert_eq!(bench.placed("web"), "a=1");
}

#[test]
fn a_divided_workload_ignores_a_new_cluster_until_each_change_of_its_rebalancer() {
    let rebalancer = |round: &str| {
        json!({"apiVersion": "apps.karmada.io/v1alpha1", "kind": "WorkloadRebalancer", "metadata": {"name": "r", "annotations": {"round": round}},
            "spec": {"workloads": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "namespace": "default"}]}})
    };
    let mut bench = Bench::new(&[&trio()[..1], &web(6, EVENLY)]);
    bench.plan();
    let steps = [(2, None, "a=6"), (2, Some("1"), "a=3 b=3"), (3, Some("1"), "a=3 b=3"), (3, Some("2"), "a=2 b=2 c=2")];
    for (clusters, round, expected) in steps {
        bench.commit(&[&trio()[..clusters], &web(6, EVENLY), &Vec::from_iter(round.map(rebalancer))]);
        assert_eq!(bench.placed("web"), expected);
    }
}

#[test]
fn a_divided_workload_leaves_a_cluster_that_no_longer_matches() {
    let placement = format!(
        "clusterAffinity: {{fieldSelector: {{matchExpressions: [{{key: region, operator: NotIn, values: [us]}}]}}}}, {EVENLY}"
    );
    let mut bench = Bench::new(&[&trio(), &web(6, &placement)]);
    bench.plan();
    bench.commit(&[&trio()[..2], &[cluster("c", "region: us")], &web(6, &placement)]);
    assert_eq!(bench.placed("web"), "a=3 b=3");
}

#[test]
fn zero_replicas_stay_where_they_were() {
    let mut bench = with_room(2, AGGREGATED, [1, 9, 1]);
    bench.plan();
    bench.commit(&[&trio(), &web(0, AGGREGATED)]);
    assert_eq!(bench.placed("web"), "b=0");
    assert_eq!(with_room(0, AGGREGATED, [1, 9, 1]).placed("web"), "a=0 b=0 c=0");
}

#[test]
fn affinities_are_tried_in_order_and_never_fall_back_by_themselves() {
    let terms = format!(
        "clusterAffinities: [{{affinityName: one, clusterNames: [a]}}, {{affinityName: two, clusterNames: [b]}}], {BY_ROOM}"
    );
    let mut bench = with_room(4, &terms, [3, 9, 9]);
    assert_eq!(bench.placed("web"), "b=4");
    bench.set_free_cpus(&[("a", 99)]);
    bench.commit(&[&trio(), &web(5, &terms)]);
    assert_eq!(bench.placed("web"), "b=5");
}

#[test]
fn overflow_fills_tiers_in_order_and_empties_them_in_reverse() {
    let terms = format!(
        "clusterAffinities: [{{affinityName: own, clusterNames: [a], overflowAffinities: [{{affinityName: spare, clusterNames: [b]}}]}}], {BY_ROOM}"
    );
    let mut bench = with_room(5, &terms, [3, 9, 9]);
    assert_eq!(bench.placed("web"), "a=3 b=2");
    bench.commit(&[&trio(), &web(3, &terms)]);
    assert_eq!(bench.placed("web"), "a=3");
}

#[test]
fn spread_trades_a_previous_cluster_for_one_with_room() {
    let spread = format!("spreadConstraints: [{{spreadByField: cluster, maxGroups: 2}}], {BY_ROOM}");
    let mut bench = with_room(5, &spread, [3, 2, 0]);
    assert_eq!(bench.placed("web"), "a=3 b=2");
    bench.set_free_cpus(&[("c", 10)]);
    bench.commit(&[&trio(), &web(9, &spread)]);
    assert_eq!(bench.placed("web"), "a=3 c=6");
}

#[test]
fn spread_is_enforced_for_zones_providers_and_several_at_once() {
    let clusters = [("a", "x", "p"), ("b", "x", "p"), ("c", "y", "p"), ("d", "z", "q")];
    let clusters =
        clusters.map(|(name, zone, provider)| cluster(name, &format!("zones: ['{zone}', w], provider: {provider}")));
    let spread = |fields: &[&str]| {
        let constraints: Vec<_> =
            fields.iter().map(|field| format!("{{spreadByField: {field}, minGroups: 2, maxGroups: 2}}")).collect();
        Bench::new(&[&clusters, &web(1, &format!("spreadConstraints: [{}]", constraints.join(", ")))]).placed("web")
    };
    assert_eq!(spread(&["cluster"]), "a=1 b=1");
    assert_eq!(spread(&["cluster", "zone"]), "a=1 c=1");
    assert_eq!(spread(&["cluster", "provider"]), "a=1 d=1");
    assert_eq!(spread(&["cluster", "provider", "zone"]), "a=1 d=1");
}

#[test]
fn nodes_quotas_selectors_and_taints_limit_what_fits() {
    let fits = |status: &str, replicas| {
        let mut workload = web(replicas, BY_ROOM);
        workload[0]["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2".into();
        workload[0]["spec"]["template"]["spec"]["nodeSelector"] = json!({"disk": "ssd"});
        let mut bench = Bench::new(&[&trio()[..1], &workload]);
        bench.set_status("a", yaml(&format!("{{resourceSummary: {{allocatable: {{cpu: 10, pods: 99}}}}, {status}}}")));
        !bench.placed("web").is_empty()
    };
    let nodes = |class: &str, count, cpu| {
        format!("nodeClasses: [{{{class}, nodes: [{{count: {count}, free: {{cpu: {cpu}, pods: 9}}}}]}}]")
    };
    let ssd = "labels: {disk: ssd}";
    assert!(!fits(&nodes(ssd, 10, 1), 1), "ten nodes with 1 CPU free hold no 2-CPU pod");
    assert!(fits(&nodes(ssd, 2, 5), 4) && !fits(&nodes(ssd, 2, 5), 5));
    assert!(!fits(&nodes("labels: {disk: hdd}", 2, 5), 1));
    assert!(!fits(&nodes(&format!("{ssd}, taints: [{{key: k, effect: NoSchedule}}]"), 2, 5), 1));
    let quota = "quotas: [{namespace: default, name: q, hard: {requests.cpu: 9}, free: {requests.cpu: 5}}]";
    assert!(fits(quota, 2) && !fits(quota, 3));
}

#[test]
fn added_replicas_reserve_room_in_order_of_priority() {
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    let urgent = policy(
        "worker",
        &format!(
            "placement: {{{BY_ROOM}}}, schedulePriority: {{priorityClassSource: KubePriorityClass, priorityClassName: high}}"
        ),
    );
    let mut bench = Bench::new(&[&trio()[..1], &web(3, BY_ROOM), &[class, deployment("worker", 3), urgent]]);
    bench.set_free_cpus(&[("a", 4)]);
    for _ in 0..2 {
        let plan = bench.plan();
        assert_eq!([placed(&plan, "worker"), placed(&plan, "web")], ["a=3", ""]);
    }
}

#[test]
fn workload_groups_share_or_avoid_clusters() {
    let group = |kind: &str, first: &str| {
        let rule = format!("workloadAffinity: {{{kind}: {{groupByLabelKey: team}}}}");
        let api = [
            deployment("api", 1),
            policy("api", &format!("placement: {{{rule}, clusterAffinity: {{clusterNames: [{first}]}}}}")),
        ];
        Bench::new(&[&trio(), &api, &web(1, &rule)]).placed("web")
    };
    assert_eq!(group("affinity", "b"), "b=1");
    assert_eq!(group("antiAffinity", "b"), "a=1 c=1");
}

#[test]
fn a_lazy_policy_waits_for_its_template_to_change() {
    let lazy = |name: &str| {
        policy(
            "web",
            &format!("activationPreference: Lazy, placement: {{clusterAffinity: {{clusterNames: [{name}]}}}}"),
        )
    };
    let mut bench = Bench::new(&[&trio(), &[deployment("web", 1), lazy("a")]]);
    bench.plan();
    bench.commit(&[&trio(), &[deployment("web", 1), lazy("b")]]);
    assert_eq!(bench.placed("web"), "a=1");
    bench.commit(&[&trio(), &[deployment("web", 2), lazy("b")]]);
    assert_eq!(bench.placed("web"), "b=2");
}

#[test]
fn unmet_preconditions_place_nothing_and_say_why() {
    let cases = [
        ("dependentOverrides: [absent]", "waits for the override policy `absent`"),
        ("schedulerName: other", "names the scheduler `other`"),
        (
            "schedulePriority: {priorityClassSource: KubePriorityClass, priorityClassName: absent}",
            "needs the PriorityClass",
        ),
    ];
    for (spec, words) in cases {
        let plan = Bench::new(&[&trio(), &[deployment("web", 1), policy("web", spec)]]).plan();
        assert_eq!(placed(&plan, "web"), "");
        assert_says(&plan, words);
    }
}

#[test]
fn a_jobs_completions_follow_its_parallelism() {
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"parallelism": 4, "completions": 10}});
    let weights = "staticWeightList: [{targetCluster: {clusterNames: [a]}, weight: 1}, {targetCluster: {clusterNames: [b]}, weight: 3}]";
    let divided = policy(
        "job",
        &format!(
            "resourceSelectors: [{{apiVersion: batch/v1, kind: Job}}], placement: {{replicaScheduling: {{weightPreference: {{{weights}}}}}}}"
        ),
    );
    let plan = Bench::new(&[&trio(), &[job, divided]]).plan();
    let parts = ["a", "b"].map(|name| manifest(&plan, name, "job").unwrap()["spec"].clone());
    assert_eq!(parts, [json!({"parallelism": 1, "completions": 3}), json!({"parallelism": 3, "completions": 7})]);
}

#[test]
fn a_kind_whose_replicas_cannot_be_written_is_not_divided() {
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w", "namespace": "default"}, "spec": {"replicas": 6}});
    let divided = policy(
        "w",
        &format!("resourceSelectors: [{{apiVersion: example.com/v1, kind: Widget}}], placement: {{{EVENLY}}}"),
    );
    assert_says(&Bench::new(&[&trio(), &[widget, divided]]).plan(), "does not know how to write its replicas");
}

#[test]
fn a_forged_binding_cannot_place_outside_the_policy() {
    let pinned = format!("clusterAffinity: {{clusterNames: [a, b]}}, {EVENLY}");
    let mut bench = Bench::new(&[&trio(), &web(2, &pinned)]);
    bench.plan();
    bench.edit_bindings(|binding| binding.spec.clusters[1].name = "c".into());
    assert_eq!(bench.placed("web"), "a=1 b=1");
}

#[test]
fn a_division_that_is_kept_is_not_multiplied() {
    let mut bench = Bench::new(&[&trio(), &web(9, EVENLY)]);
    bench.plan();
    bench.commit(&[&trio(), &[deployment("web", 9), policy("web", "activationPreference: Lazy")]]);
    assert_eq!(bench.placed("web"), "a=3 b=3 c=3");
    bench.commit(&[&trio()[..2], &[deployment("web", 9), policy("web", "activationPreference: Lazy")]]);
    assert_eq!(bench.placed("web"), "a=9 b=9", "losing a cluster activates a Lazy policy");
}

#[test]
fn a_finished_job_reserves_nothing_and_a_started_one_is_not_divided_anew() {
    let job = |parallelism: u32| {
        let spec =
            json!({"parallelism": parallelism, "completions": 9, "template": deployment("", 0)["spec"]["template"]});
        let placing = policy(
            "job",
            &format!("resourceSelectors: [{{apiVersion: batch/v1, kind: Job}}], placement: {{{EVENLY}}}"),
        );
        [json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec}), placing]
    };
    let mut bench = Bench::new(&[&trio()[..1], &job(2)]);
    bench.set_free_cpus(&[("a", 2)]);
    bench.plan();
    let done = yaml("[{clusterName: a, applied: true, status: {conditions: [{type: Complete, status: 'True'}]}}]");
    bench.edit_bindings(|b| b.status.aggregated_status = serde_json::from_value(done.clone()).unwrap());
    bench.commit(&[&trio()[..1], &job(2), &web(2, BY_ROOM)]);
    assert_eq!(bench.placed("web"), "a=2");
    bench.commit(&[&trio()[..1], &job(3)]);
    assert_says(&bench.plan(), "cannot be divided anew");
}

#[test]
fn an_affinity_group_can_move_together() {
    let on = |cluster: &str| {
        let placement = format!(
            "placement: {{workloadAffinity: {{affinity: {{groupByLabelKey: team}}}}, clusterAffinity: {{clusterNames: [{cluster}]}}}}"
        );
        ["x", "z"].map(|name| [deployment(name, 1), policy(name, &placement)]).concat()
    };
    let mut bench = Bench::new(&[&trio(), &on("a")]);
    bench.plan();
    bench.commit(&[&trio(), &on("b")]);
    let plan = bench.plan();
    assert_eq!([placed(&plan, "x"), placed(&plan, "z")], ["b=1", "b=1"]);
}

#[test]
fn an_override_cannot_make_a_divided_job_indexed() {
    let spec = json!({"parallelism": 2, "completions": 6});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec});
    let selecting = format!("resourceSelectors: [{{apiVersion: batch/v1, kind: Job}}], placement: {{{EVENLY}}}");
    let indexing = yaml(
        "{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {name: o}, spec: {overrideRules: \
         [{overriders: {plaintext: [{path: /spec/completionMode, operator: add, value: Indexed}]}}]}}",
    );
    let plan = Bench::new(&[&trio()[..2], &[job, policy("job", &selecting), indexing]]).plan();
    assert_says(&plan, "an override makes it Indexed");
    assert_eq!(placed(&plan, "job"), "");
}

#[test]
fn an_indexed_job_runs_each_index_once_or_is_refused() {
    let plan = |parallelism: u32, placement: &str| {
        let spec = json!({"parallelism": parallelism, "completions": 6, "completionMode": "Indexed"});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec});
        let selecting = format!("resourceSelectors: [{{apiVersion: batch/v1, kind: Job}}], placement: {{{placement}}}");
        Bench::new(&[&trio()[..2], &[job, policy("job", &selecting)]]).plan()
    };
    let completions = |plan: &Plan| {
        let jobs = ["a", "b"].into_iter().filter_map(|name| manifest(plan, name, "job"));
        Vec::from_iter(jobs.map(|job| job["spec"]["completions"].as_u64().unwrap()))
    };
    let refused = plan(2, EVENLY);
    assert_eq!(completions(&refused), [0_u64; 0]);
    assert_says(&refused, "an Indexed Job cannot be divided");
    assert!(refused.problems[0].is_error());

    // Static weights ignore spread constraints, so the hint must have them removed.
    let as_hinted = "spreadConstraints: [{spreadByField: cluster, maxGroups: 1}]";
    assert!(refused.problems[0].hint.contains(&format!("remove replicaScheduling, and set {as_hinted}")));
    for whole in [plan(2, as_hinted), plan(1, EVENLY)] {
        assert_eq!((completions(&whole), whole.problems), (vec![6], vec![]));
    }
}

#[test]
fn a_division_that_leaves_one_of_min_groups_empty_is_warned_of_in_every_plan() {
    let spread = format!("spreadConstraints: [{{spreadByField: cluster, minGroups: 2, maxGroups: 2}}], {BY_ROOM}");
    let mut bench = with_room(4, &spread, [100, 8, 0]);
    bench.options.explain.insert(Identity::new("apps/v1", "Deployment", "default", "web"));
    for _ in 0..2 {
        let plan = bench.plan();
        assert_eq!(placed(&plan, "web"), "a=4");
        assert_says(&plan, "its replicas are in only 1 cluster, though minGroups is 2");
        assert!(!plan.problems[0].is_error());
        let (key, trace) = plan.traces.first_key_value().unwrap();
        assert_eq!(crate::review::explain::explain(&plan, key, trace).problems, plan.problems);
    }
    let even = with_room(4, &spread, [100, 100, 0]).plan();
    assert_eq!((placed(&even, "web"), even.problems), ("a=2 b=2".into(), vec![]));
}
