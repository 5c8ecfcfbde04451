//! Services that are shared between members, with the real EndpointSlice controller.

use crate::support::*;

const MULTICLUSTER: &str = "multicluster.x-k8s.io/v1alpha1";

fn slices(member: &Member, service: &str) -> Vec<Value> {
    let all = member.list(&object("discovery.k8s.io/v1", "EndpointSlice", "", "")).into_iter();
    let labels = |slice: &Value| slice["metadata"]["labels"].clone();
    all.filter(|slice| {
        labels(slice)["kubernetes.io/service-name"] == service && labels(slice)["flotilla.dev/provider"].is_string()
    })
    .collect()
}

/// Waits until the ready endpoints that a member imports for a Service come from exactly these clusters.
#[track_caller]
fn imports(member: &Member, service: &str, providers: &[&str]) {
    eventually(&format!("{service} has endpoints from {providers:?}"), || {
        let ready = |slice: &Value| {
            let endpoints =
                slice["endpoints"].as_array().into_iter().flatten().filter(|one| one["conditions"]["ready"] == true);
            vec![slice["metadata"]["labels"]["flotilla.dev/provider"].clone(); endpoints.count()]
        };
        json!(slices(member, service).iter().flat_map(ready).collect::<Vec<_>>()) == json!(providers)
    });
}

fn on(objects: &[Value], clusters: &str) -> Vec<Value> {
    let name = objects[0]["kind"].as_str().unwrap().to_lowercase();
    [objects, &[policy(&name, objects, &format!("placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}}}"))]]
        .concat()
}

#[test]
fn an_import_follows_scaling_and_readiness_with_no_commit_and_drops_a_failed_cluster() {
    let world = World::alone();
    let kinds = ["ServiceExport", "ServiceImport"];
    let crds = kinds.map(|kind| loose_crd(MULTICLUSTER, kind));
    let import = object(
        MULTICLUSTER,
        "ServiceImport",
        "cart",
        "spec: {type: ClusterSetIP, ports: [{name: web, port: 80, protocol: TCP}]}",
    );
    world.write(
        "apis.json",
        &[&on(&crds, "member1, member2, member3")[..], &[fleet("failover: {failureThreshold: 2s}")]].concat(),
    );
    world.write("export.json", &on(&[service("cart"), object(MULTICLUSTER, kinds[0], "cart", "")], "member1, member2"));
    world.write("import.json", &on(&[import], "member3"));
    world.write("app.json", &on(&[deployment("cart", 1, "app:1")], "member1, member2"));
    world.push("Share");
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    let consumer = &world.members[2];
    let derived = service("derived-cart");
    imports(consumer, "derived-cart", &["member1", "member2"]);
    let made = consumer.get(&derived);
    let slice = slices(consumer, "derived-cart").remove(0);
    assert!(
        made["spec"]["selector"].is_null() && made["spec"]["ports"][0]["port"] == 80 && !world.members[0].has(&derived)
    );
    assert!(
        slice["metadata"]["name"].as_str().unwrap().starts_with("imported-member1-cart-")
            && slice["ports"][0]["port"] == 8080
    );

    world.write("app.json", &on(&[deployment("cart", 2, "app:1")], "member1, member2"));
    let commit = world.push("Scale");
    imports(consumer, "derived-cart", &["member1", "member1", "member2", "member2"]);
    let is_published = |commit: &str| {
        let status = world.status();
        status["commit"] == commit && status["healthy"] == true
    };
    eventually("all is published", || is_published(&commit));
    // The status of an empty commit takes along whatever was still waiting to be published.
    let publish_marker = || {
        let marker = world.push("Change nothing");
        eventually("the marker is published", || is_published(&marker));
        marker
    };
    publish_marker();
    let tip = world.status_tip();
    let pod =
        object("v1", "Pod", "extra", "metadata: {labels: {app: cart}}, spec: {containers: [{name: a, image: a}]}");
    world.members[0].create("someone", &pod);
    imports(consumer, "derived-cart", &["member1", "member1", "member1", "member2", "member2"]);
    world.members[0].patch("kubelet", &pod, "/status", "status: {conditions: [{type: Ready, status: 'False'}]}");
    imports(consumer, "derived-cart", &["member1", "member1", "member2", "member2"]);
    consumer.delete(&with(slice, "apiVersion: discovery.k8s.io/v1, kind: EndpointSlice"));
    imports(consumer, "derived-cart", &["member1", "member1", "member2", "member2"]);
    let names_marker = format!("-S{}", publish_marker());
    let tip_before_marker =
        world.remote_git(&["log", "--format=%P", &names_marker, "flotilla/status", "--", "status.yaml"]);
    assert_eq!(tip_before_marker, tip);

    world.proxies[1].partition();
    imports(consumer, "derived-cart", &["member1", "member1"]);
    world.proxies[1].heal();
    imports(consumer, "derived-cart", &["member1", "member1", "member2", "member2"]);
    drop(daemon);
    world.assert_at_rest();

    world.remove("import.json");
    world.push("Stop importing");
    world.sync(&[]).exits(0);
    assert!(slices(consumer, "derived-cart").is_empty() && !consumer.has(&derived));
    for member in &world.members {
        for crd in &crds {
            member.delete(crd);
        }
    }
}

#[test]
fn a_service_is_shared_under_its_own_name_and_an_ingress_is_backed_by_every_cluster() {
    let world = World::new();
    let karmada = "networking.karmada.io/v1alpha1";
    let shared = object(
        karmada,
        "MultiClusterService",
        "cart",
        "spec: {types: [CrossCluster], providerClusters: [{name: member1}], consumerClusters: [{name: member1}, {name: member3}]}",
    );
    let route = "{path: /, pathType: Prefix, backend: {service: {name: cart, port: {number: 80}}}}";
    let front =
        object(karmada, "MultiClusterIngress", "front", &format!("spec: {{rules: [{{http: {{paths: [{route}]}}}}]}}"));
    world.write("front.json", &on(std::slice::from_ref(&front), "member2, member3"));
    world.flotilla(&["validate"]).exits(1).says("its backend, Service cart, is not in the repository");
    world.write("shared.json", &[shared]);
    world.deploy(
        &[deployment("cart", 1, "app:1"), service("cart")],
        "placement: {clusterAffinity: {exclude: [member3]}}",
    );
    let _daemon = world.run(&[]);
    let [first, second, third] = &world.members;
    imports(third, "cart", &["member1"]);
    assert!(third.has(&service("cart")) && slices(first, "cart").is_empty() && slices(second, "cart").is_empty());
    let ingress = object("networking.k8s.io/v1", "Ingress", "front", "");
    for (member, address) in [(second, "192.0.2.2"), (third, "192.0.2.3")] {
        imports(member, "mci-cart", &["member1", "member2"]);
        assert_eq!(
            member.get(&ingress)["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"],
            "mci-cart"
        );
        member.patch(
            "controller",
            &ingress,
            "/status",
            &format!("status: {{loadBalancer: {{ingress: [{{ip: {address}}}]}}}}"),
        );
    }
    let addresses = || world.binding("front")["status"]["resourceStatus"]["loadBalancer"]["ingress"].clone();
    eventually("the addresses are aggregated", || addresses() == json!([{"ip": "192.0.2.2"}, {"ip": "192.0.2.3"}]));
    assert!(!first.has(&ingress) && !first.has(&service("mci-cart")));

    world.remove("shared.json");
    world.push("Stop sharing");
    eventually("the consumer loses the Service", || slices(third, "cart").is_empty() && !third.has(&service("cart")));
    assert!(first.has(&service("cart")));

    // Neither losing its policy nor losing its backend takes an Ingress's endpoints away.
    let settles = |commit: String| {
        eventually("it is published", || world.status()["commit"] == commit);
        world.wait_for_marker(third);
        assert!(third.has(&service("mci-cart")) && slices(third, "mci-cart").len() == 2);
    };
    world.write("front.json", std::slice::from_ref(&front));
    world.remove("policy.json");
    settles(world.push("Remove the policies"));
    world.write("front.json", &on(&[front], "member2, member3"));
    settles(world.deploy(&[deployment("cart", 1, "app:1")], "placement: {clusterAffinity: {exclude: [member3]}}"));
}

#[test]
fn a_cluster_that_a_rollout_holds_back_keeps_its_old_backend() {
    let world = World::new();
    let front = |backend: &str| {
        let spec = format!("spec: {{defaultBackend: {{service: {{name: {backend}, port: {{number: 80}}}}}}}}");
        [object("networking.karmada.io/v1alpha1", "MultiClusterIngress", "front", &spec)]
    };
    let stages = "stages: [{name: canary, clusterAffinity: {clusterNames: [member2]}}, {name: rest, clusterAffinity: {}, manual: true}]";
    world.write("rollout.json", &[rollout_policy("front", &front(""), stages)]);
    world.write("front.json", &on(&front("old"), "member2, member3"));
    world.deploy(&[deployment("old", 1, "app:1"), service("old"), service("new")], ON_MEMBER1);
    let daemon = world.run(&[]);
    let [_, canary, held] = &world.members;
    imports(held, "mci-old", &["member1"]);
    for member in [canary, held] {
        member.patch(
            "controller",
            &object("networking.k8s.io/v1", "Ingress", "front", ""),
            "/status",
            "status: {loadBalancer: {ingress: [{ip: 192.0.2.2}]}}",
        );
    }
    daemon.waits_to_say("Synced and healthy");
    world.write("front.json", &on(&front("new"), "member2, member3"));
    world.push("Switch");
    eventually("the canary has switched", || canary.has(&service("mci-new")) && !canary.has(&service("mci-old")));
    world.wait_for_marker(held);
    assert!(held.has(&service("mci-old")) && slices(held, "mci-old").len() == 1);
}
