//! Members that come and go with Cluster API objects. member1 is the management cluster, and member3 is provisioned.

use reqwest::Method;

use crate::support::clusters::SANDBOX;
use crate::support::*;

const VERSION: &str = "cluster.x-k8s.io/v1beta2";

#[test]
fn discovery_needs_a_namespace() {
    let repo = Repo::new();
    repo.write_objects("clusters.json", &[cluster("solo")]);
    let discovering = ["validate", "--cluster-api-context=management"];
    repo.flotilla(&discovering).exits(2).says("--cluster-api-namespace");
    repo.flotilla(&[&discovering[..], &["--cluster-api-namespace="]].concat()).exits(2);
    repo.flotilla(&[&discovering[..], &["--cluster-api-namespace=fleet"]].concat()).exits(0);
}

#[test]
fn a_provisioned_cluster_joins_with_its_labels_outlasts_a_failed_list_and_leaves_when_deleted() {
    let mut world = World::alone();
    world.repo.set_env("FLOTILLA_CLUSTER_API_CONTEXT", "member1");
    world.repo.set_env("FLOTILLA_CLUSTER_API_NAMESPACE", format!("{},another", world.name));
    let management = world.prepared_member();
    let edge = &world.members[2];
    let note = config_map("note", "v");
    management.create("someone", &loose_crd(VERSION, "Cluster"));
    let authority = http::base64(&std::fs::read_to_string(SANDBOX.lock().unwrap().ca_file()).unwrap());
    let kubeconfig = fields(&format!(
        "current-context: x, contexts: [{{name: x, context: {{cluster: x, user: x}}}}], users: [{{name: x, user: {{token: '{}'}}}}], \
         clusters: [{{name: x, cluster: {{server: '{}', certificate-authority-data: {authority}}}}}]",
        edge.token, edge.url
    ));
    let mut secret = object("v1", "Secret", "edge-kubeconfig", "");
    secret["stringData"] = json!({"value": kubeconfig.to_string()});
    management.create("someone", &secret);
    let path = format!("/apis/{VERSION}/namespaces/{}/clusters/edge?fieldManager=test", world.name);
    let set_phase = |phase: &str| {
        let provisioned = object(
            VERSION,
            "Cluster",
            "edge",
            &format!("metadata: {{labels: {{tier: edge}}}}, status: {{phase: {phase}}}"),
        );
        eventually("the object is stored", || {
            management.call(Method::PATCH, &path, "application/apply-patch+yaml", &provisioned).0 < 300
        });
    };
    let stranger = object(VERSION, "Cluster", "stranger", "status: {phase: Provisioned}");
    eventually("a cluster in a namespace that was not named is stored", || {
        let path = format!("/apis/{VERSION}/namespaces/default/clusters");
        management.call(Method::POST, &path, "application/json", &stranger).0 == 201
    });
    let members = || {
        json!(
            world.status()["clusters"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|one| &one["metadata"]["name"])
                .collect::<Vec<_>>()
        )
    };
    world.write_objects("clusters.json", &[cluster("member2")]);
    let deploy = |value| {
        world.deploy(
            &[config_map("note", value)],
            "placement: {clusterAffinity: {labelSelector: {matchLabels: {tier: edge}}}}",
        )
    };
    deploy("v");
    set_phase("Provisioning");
    let daemon = world.run(&[]);
    eventually("only Git's cluster is a member", || members() == json!(["member2"]));

    set_phase("Provisioned");
    eventually("it gets what its labels select", || edge.has(&note) && members() == json!(["edge", "member2"]));
    assert_eq!(world.rendered("edge", &[]).len(), 1, "offline commands know it from the status branch");
    assert!(world.flotilla(&["get", "cm", "note", "-n", &world.name]).exits(0).stdout.contains("edge"));

    world.proxies[0].partition();
    daemon.waits_to_say("cannot list Cluster API's clusters");
    deploy("during");
    eventually("it is still deployed to", || edge.get(&note)["data"]["key"] == "during");
    drop(daemon);
    let daemon = world.run(&[]);
    let commit = deploy("after");
    eventually("a restart removes none", || {
        world.status()["commit"] == commit && members() == json!(["edge", "member2"])
    });
    world.proxies[0].heal();
    eventually("it is reached again", || edge.get(&note)["data"]["key"] == "after");

    management.call(Method::DELETE, &path, "application/json", &json!({}));
    eventually("it leaves", || members() == json!(["member2"]));
    assert!(edge.has(&note) && !daemon.log().contains(&edge.token));
    management.delete(&loose_crd(VERSION, "Cluster"));
}
