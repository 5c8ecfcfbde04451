//! The digests that members and the status branch store, with recorded values.
//!
//! A failure here means that an upgrade would rewrite objects, schedule workloads again, restart rollouts or void
//! signatures. Restore the digest's input; never record a new value.

use super::rollouts::{app, rollout};
use super::*;
use crate::api::approval::{self, Approval, Collateral, Deletion};
use crate::api::identity::{BindingKey, Identity};
use crate::api::marks::Stamp;
use crate::api::progress::{self, Decision};
use crate::digest::Digest;
use crate::problem::{Code, Location, Problem};
use crate::published::objects::binding_name;
use crate::vault::{self, Cause};

#[test]
fn placement_digests_are_the_recorded_ones() {
    let affinity = "labelSelector: {matchLabels: {}, matchExpressions: [{key: k, operator: NotIn, values: [v]}]}, \
        fieldSelector: {matchExpressions: [{key: region, operator: NotIn, values: [eu]}]}, \
        clusterNames: [a, b], exclude: [c]";
    let placements = [
        "spreadConstraints: [{spreadByField: cluster, minGroups: 1, maxGroups: 2}]".to_owned(),
        format!("clusterAffinity: {{{affinity}}}, {EVENLY}"),
        "replicaScheduling: {weightPreference: {staticWeightList: [{targetCluster: {clusterNames: [a]}, weight: 2}]}}"
            .to_owned(),
        format!(
            "clusterAffinities: [{{affinityName: first, {affinity}, \
             overflowAffinities: [{{affinityName: spare, clusterNames: [c]}}]}}], {BY_ROOM}"
        ),
        format!(
            "clusterTolerations: [{{key: k, operator: Equal, value: v, effect: NoExecute, tolerationSeconds: 5}}], \
             spreadConstraints: [{{spreadByField: cluster, minGroups: 1, maxGroups: 2}}], \
             workloadAffinity: {{affinity: {{groupByLabelKey: x}}, antiAffinity: {{groupByLabelKey: z}}}}, {AGGREGATED}"
        ),
    ];
    let digests = placements.map(|placement| {
        let web = [deployment("web", 2), policy("web", &format!("placement: {{{placement}}}"))];
        let plan = Bench::new(&[&trio(), &web]).plan();
        plan.bindings.values().next().unwrap().binding.spec.placement_digest.clone()
    });
    assert_eq!(
        digests,
        ["4ac71d4e27160ce3", "2a4cdccfb388c5a7", "88ff162241fe9e1c", "1b3900ef6b7a11c3", "a628dafd3734b4ac"]
    );
}

#[test]
fn the_digests_of_a_template_its_manifest_and_its_rollout_are_the_recorded_ones() {
    let mut bench = Bench::new(&[&trio(), &app("web", "v1", 6, EVENLY), &[rollout("stages: [{name: all}]")]]);
    let plan = bench.plan();
    let identity = Identity::new("apps/v1", "Deployment", "default", "web");
    let versions = &plan.rollouts["default/r"].versions;
    let digests = [
        bench.desired.templates_of(&identity)[0].digest.short(),
        plan.clusters["a"].work_set.works[&identity].manifest.digest.short(),
        versions["a"].clone(),
        Digest::of(versions).short(),
        suspension_key(&identity),
    ];
    assert_eq!(
        digests,
        ["36047f85fb26bf0c", "4f44a70b41a27894", "6fc536c3bc0ed930", "891855a6bb536ab7", "a26e33523660bc74"]
    );
}

/// A manifest's digest covers its stamp, and a reservation names a capacity by its digest.
#[test]
fn stamps_and_capacities_have_the_recorded_digests() {
    let stamp: Stamp = serde_json::from_value(yaml(
        "{replicas: 1, kept: 2, path: p, placement: l, affinity: a, template: t, rebalancers: [r], dependency: true, \
         release: e, change: c, after: [f], hidden: true}",
    ))
    .unwrap();
    let mut bench = Bench::default();
    let status = "{nodeSummary: {totalNum: 2, readyNum: 1}, omittedNodeLabels: [host], \
        resourceSummary: {allocatable: {cpu: 4}, allocated: {cpu: 1}, allocatableModelings: [{grade: 1, count: 2}]}, \
        nodeClasses: [{labels: {a: b}, taints: [{key: k, value: v, effect: NoSchedule}], allocatable: {memory: 4Gi}, \
        nodes: [{count: 2, free: {cpu: 500m}}]}], quotas: [{namespace: shop, name: q, hard: {pods: 9}, free: {pods: 3}, \
        priorityClasses: [{key: PriorityClass, operator: In, values: [high]}]}]}";
    bench.set_status("a", yaml(status));
    let digests =
        [Digest::of(&json!(stamp)).short(), Digest::of(&bench.observed.clusters["a"].status.capacity).short()];
    assert_eq!(digests, ["837578b7b70702ce", "3a809178e473d6a0"]);
}

#[test]
fn approvals_and_decisions_have_the_recorded_digests() {
    use approval::Action::{Delete, Recreate, ScaleDown, TakeOver};
    use progress::Action::{Abort, Promote, Retry};

    let identity = Identity::new("apps/v1", "StatefulSet", "shop", "db");
    let collateral =
        Collateral { count: 2, names: Vec::new(), newest: Some(at_second(50)), unlisted: vec!["Widget".into()] };
    let deletions = [Delete, Recreate, ScaleDown, TakeOver].map(|action| Deletion {
        collateral: collateral.clone(),
        ..Deletion::new("a", action, &identity, "uid".into())
    });
    let mut digests = vec![Approval::new("commit", "ann", at_second(100), deletions.into()).digest().short()];
    for action in [Promote, Abort, Retry] {
        let decision = Decision {
            action,
            change: "change".into(),
            stage: "stage".into(),
            by: "ann".into(),
            at: at_second(100),
            signature: String::new(),
        };
        digests.push(decision.id());
    }
    assert_eq!(digests, ["74ba1ecf48964b08", "3d847922bb791c30", "1b079d472a392a1d", "3467c11b474f70d2"]);
}

#[test]
fn folders_binding_names_and_stand_ins_have_the_recorded_digests() {
    let mut contents = files::FileCache::default().read([("a.yaml".to_owned(), "a: 1".to_owned())].into());
    contents.problems.push(Problem::warning(Code::InvalidYaml, &Location::file("b.yaml"), "cause", "hint"));
    let key = BindingKey { identity: Identity::new("x.example/v1", "Widget", "shop", "w"), path: "eu".into() };
    let mut values = json!([vault::with_length(vault::mask(Cause::Sealed, &json!(""), Digest::default()), 16)]);
    vault::stand_ins(&mut values, true).unwrap();
    let digests = [contents.digest().short(), binding_name(&key), values[0].as_str().unwrap().to_owned()];
    assert_eq!(digests, ["d0bf3fead7edd8d9", "w-widget-f579e66d292720f7", "MGJhMThhMjUxNGE4"]);
}
