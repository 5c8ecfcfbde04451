//! A workload that gets another name or namespace serves until the new one does.

use super::shop::{Shop, assert_serves, on, serving};
use super::*;
use crate::api::approval::Approval;

/// Each successor, with what a cluster has once it has taken over.
fn successors(shop: &Shop) -> [(Shop, [&'static str; 3]); 2] {
    let renamed = Shop { name: "site".into(), ..shop.clone() };
    let moved = Shop { namespace: "shop".into(), ..shop.clone() };
    [
        (renamed, ["ConfigMap default/web", "Deployment default/site", "Service default/web"]),
        (moved, ["ConfigMap shop/web", "Deployment shop/web", "Service shop/web"]),
    ]
}

#[test]
fn the_old_workload_stays_with_all_that_it_uses_until_the_new_one_is_healthy() {
    let shop = Shop::new("web", 4, &on("a"));
    for (successor, at_last) in successors(&shop) {
        let mut world = serving(&shop.documents());
        world.commit(&successor.documents());
        let plan = assert_serves(&mut world, "web", 4, 2);
        assert_eq!(plan.clusters["a"].leaving[&shop.identity()], format!("{} to be healthy", successor.identity()));
        world.restart();
        assert_serves(&mut world, "web", 4, 1);
        world.forget_status();
        assert_serves(&mut world, "web", 4, 3);
        assert_eq!(world.objects_on("a"), at_last);
    }
}

#[test]
fn a_replacement_that_is_stuck_holds_the_deletion_until_it_is_approved() {
    let shop = Shop::new("web", 4, &on("a"));
    for (successor, at_last) in successors(&shop) {
        let mut world = serving(&shop.documents());
        world.limit_pods("a", Some(0));
        world.commit(&successor.documents());
        assert_eq!(assert_serves(&mut world, "web", 4, 55).approvable().count(), 0);
        let plan = assert_serves(&mut world, "web", 4, 10);
        let reason = BrakeReason::NotReplaced(successor.identity().to_string());
        assert_eq!(plan.clusters["a"].held, [(shop.identity(), reason)]);

        let deletions = plan.approvable().cloned().collect();
        let approval = Approval::new("c1", "test", at_second(world.bench.second), deletions);
        world.bench.options.grants.push(Grant::of_list(approval));
        world.run(4);
        assert_eq!(world.objects_on("a"), at_last);
    }
}

#[test]
fn a_successor_that_is_divided_otherwise_is_awaited_on_every_cluster() {
    let shop = Shop::new("web", 6, &format!("{}, {EVENLY}", on("a")));
    for (successor, at_last) in successors(&shop.placed(EVENLY)) {
        let mut world = serving(&shop.documents());
        world.limit_pods("c", Some(0));
        world.commit(&successor.documents());
        assert_serves(&mut world, "web", 6, 6);
        world.limit_pods("c", None);
        assert_serves(&mut world, "web", 6, 4);
        assert_eq!(world.objects_on("a"), at_last);
    }
}

#[test]
fn a_workload_that_is_only_deleted_waits_for_no_unhealthy_neighbour() {
    let neighbour = Shop { config_ref: "absent".into(), ..Shop::new("api", 1, &on("a")) };
    let mut world = serving(&[Shop::new("web", 2, &on("a")).documents(), neighbour.documents()].concat());
    world.commit(&neighbour.documents());
    world.run(2);
    assert_eq!(world.objects_on("a"), ["Deployment default/api", "Service default/api"]);
}
