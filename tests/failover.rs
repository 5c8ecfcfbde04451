//! Replicas that move because of trouble. The rules themselves are tested with the planner.

use crate::support::*;

#[test]
fn a_lost_clusters_replicas_move_its_stale_copy_goes_and_its_claim_waits() {
    let world = World::new();
    let data = claim("data", "none");
    let web = with(
        deployment("web", 6, "app:1"),
        "spec: {template: {spec: {volumes: [{name: c, configMap: {name: settings}}]}}}",
    );
    let holder = with(
        deployment("holder", 3, "app:1"),
        "spec: {template: {spec: {volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]}}}",
    );
    world.write("fleet.json", &[fleet("failover: {enabled: true, failureThreshold: 2s, evictionTimeout: 6s}")]);
    world.write("dependencies.json", &[data.clone(), config_map("settings", "v")]);
    world.deploy(&[web.clone(), holder.clone()], &format!("propagateDeps: true, {EVENLY}"));
    let daemon = world.run(&[]);
    eventually("it is deployed", || world.status()["synced"] == true);
    world.proxies[1].partition();
    let ready = || world.status()["clusters"][1]["status"]["conditions"][0].clone();
    eventually("member2 is not ready", || ready()["status"] == "False");
    let since = ready()["lastTransitionTime"].clone();
    drop(daemon);
    world.lose_state_folder();
    let daemon = world.run(&[]);
    eventually("the others take over", || world.replicas(&web) == [Some(3), Some(2), Some(3)]);
    assert_eq!(ready()["lastTransitionTime"], since, "the timer survived the restart");
    world.proxies[1].heal();
    eventually("the stale copies go", || {
        world.replicas(&web) == [Some(3), None, Some(3)] && !world.members[1].has(&config_map("settings", ""))
    });
    assert!(world.members[1].has(&holder), "its replacements are not healthy, since their claims never bind");
    world.members[1].delete(&holder);
    daemon.waits_to_say("holds 1 deletion on member2 (PersistentVolumeClaim");
    assert!(world.members[1].has(&data) && !world.members[1].has(&holder));
}

#[test]
fn short_failures_move_nothing() {
    let world = World::new();
    let web = deployment("web", 3, "app:1");
    world.write("fleet.json", &[fleet("failover: {enabled: true, failureThreshold: 8s, evictionTimeout: 0s}")]);
    world.deploy(std::slice::from_ref(&web), EVENLY);
    let daemon = world.run(&[]);
    daemon.waits_to_say("Synced and healthy");
    world.assert_no_writes_during(|| {
        for _ in 0..3 {
            let probes = || world.proxies[1].requests().iter().filter(|request| request.path == "/readyz").count();
            world.proxies[1].partition();
            let before = probes();
            eventually("two probes fail", || probes() >= before + 2);
            world.proxies[1].heal();
            let before = probes();
            eventually("a probe succeeds, and the next one starts", || probes() >= before + 2);
        }
    });
    assert!(!daemon.log().contains("is not ready"), "{}", daemon.log());
}

#[test]
fn an_unhealthy_application_moves_to_where_it_works() {
    let world = World::new();
    let web = deployment("web", 1, "app:1");
    let rule = "{targetCluster: {clusterNames: [member1]}, overriders: {imageOverrider: [{component: Tag, operator: replace, value: broken}]}}";
    world.write(
        "override.json",
        &[object("policy.karmada.io/v1alpha1", "OverridePolicy", "o", &format!("spec: {{overrideRules: [{rule}]}}"))],
    );
    let terms = "clusterAffinities: [{affinityName: first, clusterNames: [member1]}, {affinityName: second, clusterNames: [member2]}]";
    world.deploy(std::slice::from_ref(&web), &format!("propagateDeps: true, placement: {{{terms}}}, failover: {{application: {{decisionConditions: {{tolerationSeconds: 4}}}}}}"));
    let daemon = world.run(&[]);
    daemon.waits_to_say("ApplicationFailure");
    eventually("only the healthy copy is left", || world.replicas(&web) == [None, Some(1), None]);
}

#[test]
fn replicas_that_stay_unschedulable_move_to_clusters_with_room() {
    let world = World::alone();
    // One pod to a node, which no estimator knows. member1 has three nodes and the others two.
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";
    let web = with(deployment("web", 5, "app:1"), &format!("spec: {{template: {{spec: {{{apart}}}}}}}"));
    world.write("fleet.json", &[fleet("descheduler: {unschedulableFor: 2s}")]);
    world.deploy(std::slice::from_ref(&web), "placement: {replicaScheduling: {replicaDivisionPreference: Aggregated}}");
    let _daemon = world.run(&[]);
    eventually("all are ready", || world.binding("web")["status"]["resourceStatus"]["readyReplicas"] == 5);
    let replicas = world.replicas(&web);
    assert!(replicas[0] == Some(3) && replicas.iter().flatten().sum::<u64>() == 5, "{replicas:?}");
}

#[test]
fn the_descheduler_leaves_a_workload_with_claims_where_its_data_is() {
    let world = World::alone();
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}}";
    let data = "{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], storageClassName: none, resources: {requests: {storage: 1Gi}}}}";
    let spec =
        format!("podManagementPolicy: Parallel, volumeClaimTemplates: [{data}], template: {{spec: {{{apart}}}}}");
    let db = with(deployment("db", 5, "app:1"), &format!("kind: StatefulSet, spec: {{{spec}}}"));
    world.write("fleet.json", &[fleet("descheduler: {unschedulableFor: 2s}")]);
    world.deploy(std::slice::from_ref(&db), "placement: {replicaScheduling: {replicaDivisionPreference: Aggregated}}");
    let daemon = world.run(&[]);
    daemon.waits_to_say("its volumes could not follow them");
    assert_eq!(world.replicas(&db), [Some(5), None, None]);
}
