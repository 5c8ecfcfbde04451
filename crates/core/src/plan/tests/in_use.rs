//! Nothing that running pods use is deleted.

use super::shop::{A_THEN_B, Shop, assert_serves, on, serving};
use super::*;

fn config_map() -> Identity {
    Identity::new("v1", "ConfigMap", "default", "web")
}

#[test]
fn a_config_map_stays_when_propagate_deps_is_removed() {
    let shop = Shop::new("web", 2, &on("a"));
    let mut world = serving(&shop.documents());
    world.commit(&Shop { propagates_deps: false, ..shop }.documents());
    assert_serves(&mut world, "web", 2, 3);
    world.restart();
    let plan = assert_serves(&mut world, "web", 2, 3);
    assert_says(&plan, "stays on a as it is, because Deployment default/web uses it there");
    assert_eq!(world.deletions, 0);
}

#[test]
fn a_config_map_stays_through_a_typo_and_goes_with_the_last_pod_that_uses_it() {
    let shop = Shop::new("web", 3, &on("a"));
    let mut world = serving(&shop.documents());
    let misspelt = Shop { config_ref: "wbe".into(), ..shop }.documents();
    world.commit(&misspelt);
    let plan = assert_serves(&mut world, "web", 3, 10);
    assert_eq!(plan.clusters["a"].leaving[&config_map()], "Deployment default/web to replace its old pods");
    world.commit(&[misspelt, vec![object("ConfigMap", "wbe")]].concat());
    assert_serves(&mut world, "web", 3, 5);
    assert_eq!(world.objects_on("a"), ["ConfigMap default/wbe", "Deployment default/web", "Service default/web"]);
}

/// Just after the write, its status looks like that of a workload with no old pods.
#[test]
fn a_typo_takes_no_config_map_from_a_workload_that_is_partly_ready() {
    let shop = Shop::new("web", 3, &on("a"));
    let mut world = serving(&[]);
    world.limit_pods("a", Some(2));
    world.commit(&shop.documents());
    world.settle();
    world.commit(&Shop { config_ref: "wbe".into(), ..shop }.documents());
    assert_serves(&mut world, "web", 2, 5);
}

#[test]
fn deleting_a_config_map_that_a_workload_still_names_is_held() {
    for propagates_deps in [true, false] {
        let mut documents = Shop { propagates_deps, ..Shop::new("web", 2, &on("a")) }.documents();
        if !propagates_deps {
            documents.push(policy("config", "resourceSelectors: [{apiVersion: v1, kind: ConfigMap}]"));
        }
        let mut world = serving(&documents);
        documents.retain(|document| document["kind"] != "ConfigMap");
        world.commit(&documents);
        let plan = assert_serves(&mut world, "web", 2, 5);
        assert_eq!(plan.clusters["a"].held, [(config_map(), BrakeReason::InUse("Deployment default/web".into()))]);
        assert_eq!(plan.approvable().count(), 1);
        assert_eq!(world.objects_on("b"), [""; 0], "nothing uses it there");
    }
}

#[test]
fn an_evicted_workload_keeps_the_config_map_that_its_template_no_longer_names() {
    let shop = Shop::new("web", 2, A_THEN_B);
    let mut world = serving(&shop.documents());
    world.set_drained("a", true);
    world.commit(&Shop { config_ref: "wbe".into(), ..shop.clone() }.documents());
    assert_serves(&mut world, "web", 2, 5);
    world.commit(&shop.documents());
    assert_serves(&mut world, "web", 2, 5);
    assert_eq!(world.objects_on("a"), [""; 0]);
}

#[test]
fn an_evicted_workload_whose_cluster_is_back_keeps_its_service_when_the_policy_drops_that_cluster() {
    let shop = Shop::new("web", 4, &format!("{}, {EVENLY}", on("a, b")));
    let mut world = serving(&shop.documents());
    world.limit_pods("b", Some(2));
    world.down.insert("a".into());
    world.settle();
    world.down.clear();
    world.settle();
    world.commit(&shop.placed(&format!("{}, {EVENLY}", on("b"))).documents());
    assert_serves(&mut world, "web", 4, 5);
    world.limit_pods("b", None);
    assert_serves(&mut world, "web", 4, 4);
    assert_eq!(world.objects_on("a"), [""; 0]);
}
