//! Placement from live capacity. The rules themselves are tested with the planner.

use crate::support::*;

#[test]
fn a_workload_too_big_for_one_cluster_is_divided_by_real_room_and_then_stays_put() {
    let world = World::alone();
    // Three CPUs of each of member1's three nodes are taken: 3 are free there, and no 2 together.
    let filler = requesting(deployment("filler", 3, "app:1"), "3");
    world.prepared_member().create("someone", &filler);
    eventually("the filler runs", || world.members[0].get(&filler)["status"]["readyReplicas"] == 3);
    let web = requesting(deployment("web", 6, "app:1"), "2");
    world.deploy(std::slice::from_ref(&web), BY_ROOM);
    world.sync(&["--wait"]).exits(0);
    assert_eq!(world.replicas(&web), [None, Some(3), Some(3)]);

    world.deploy(&[requesting(deployment("web", 9, "app:1"), "2")], BY_ROOM);
    world.flotilla(&["validate"]).exits(1).says("room for 2 of the 3 replicas to place, 1 short");
    world.sync(&[]).exits(1).says("room for 2 of the 3 replicas to place, 1 short");

    world.members[0].delete(&filler);
    eventually("the room is free", || world.members[0].list(&object("v1", "Pod", "", "")).is_empty());
    world.deploy(std::slice::from_ref(&web), BY_ROOM);
    world.assert_at_rest();
    world.lose_status_branch();
    world.lose_state_folder();
    world.assert_at_rest();

    world.deploy(&[requesting(deployment("web", 10, "app:1"), "2")], BY_ROOM);
    let preview = world.flotilla(&["render", "-o", "json"]).exits(0).json();
    world.sync(&["--wait"]).exits(0);
    assert_eq!(world.replicas(&web), MEMBERS.map(|name| preview["clusters"][name][0]["spec"]["replicas"].as_u64()));
}

#[test]
fn a_quota_and_a_cordon_take_room_away() {
    let world = World::alone();
    let quota = object("v1", "ResourceQuota", "small", "spec: {hard: {requests.cpu: '1'}}");
    world.prepared_member().create("admin", &quota);
    let cordon = |state| {
        for number in 1..=2 {
            let node = object("v1", "Node", &format!("member2-node{number}"), "");
            world.members[1].edit(&node, &format!("spec: {{unschedulable: {state}}}"));
        }
    };
    cordon(true);
    let web = requesting(deployment("web", 9, "app:1"), "1");
    world.deploy(std::slice::from_ref(&web), BY_ROOM);
    let synced = world.sync(&["--wait"]);
    cordon(false);
    synced.exits(0);
    assert_eq!(world.replicas(&web), [Some(1), None, Some(8)]);
}

#[test]
fn a_jobs_parts_complete_their_status_is_summed_and_they_keep_their_division() {
    let world = World::new();
    let batch = [job("batch", "parallelism: 3, completions: 6")];
    world.deploy(&batch, EVENLY);
    let daemon = world.run(&[]);
    eventually("it completes", || {
        world.binding("batch")["status"]["resourceStatus"]["conditions"][0]["type"] == "Complete"
    });
    assert_eq!(world.binding("batch")["status"]["resourceStatus"]["succeeded"], 6);
    assert!(world.members.iter().all(|member| member.get(&batch[0])["spec"]["completions"] == 2));
    drop(daemon);
    world.deploy(&batch, "placement: {clusterAffinity: {clusterNames: [member1]}, replicaScheduling: {}}");
    world.assert_at_rest();
}
