//! Several replicas, of which one writes.

use std::sync::{Arc, Mutex};

use crate::support::process::Daemon;
use crate::support::proxy::Proxy;
use crate::support::*;

/// Which replica made each write to a member, in order.
type Writers = Arc<Mutex<Vec<usize>>>;

struct Replica {
    daemon: Daemon,
    /// Its own way to each member. The first is also its way to the Lease.
    proxies: [Proxy; 3],
}

fn replica(world: &World, number: usize, writers: &Writers) -> Replica {
    let proxies = world.members.clone().map(Proxy::start);
    let mut kubeconfig = std::fs::read_to_string(world.path("kubeconfig")).unwrap();
    for (own, shared) in proxies.iter().zip(&world.proxies) {
        kubeconfig = kubeconfig.replace(&format!(":{}\"", shared.server.port), &format!(":{}\"", own.server.port));
        let writers = writers.clone();
        own.inject(move |request| {
            if request.is_write() && !request.path.contains("/leases") {
                writers.lock().unwrap().push(number);
            }
            None
        });
    }
    std::fs::write(world.path(&format!("kubeconfig{number}")), kubeconfig).unwrap();
    let words = format!(
        "run {} --interval=1s --kubeconfig=../kubeconfig{number} --state-dir=../state{number} --listen=127.0.0.1:0 --leader-elect \
         --lease-duration=9s --host-context=member1 --host-namespace={} --advertise-address=127.0.0.1",
        world.address, world.name
    );
    let daemon = world.start(
        env!("CARGO_BIN_EXE_flotilla"),
        &words.split(' ').collect::<Vec<_>>(),
        &format!("replica{number}.log"),
    );
    Replica { daemon, proxies }
}

#[test]
fn a_leader_that_is_killed_frozen_or_cut_off_in_mid_rollout_is_replaced_with_never_two_writers() {
    let world = World::new();
    let writers = Writers::default();
    world.prepared_member();
    let stages = MEMBERS.map(|name| json!({"name": name, "clusterAffinity": {"clusterNames": [name]}, "soak": "2s"}));
    let web = |image| deployment("web", 4, image);
    world.write("rollout.json", &[rollout_policy("web", &[web("")], &format!("stages: {}", json!(stages)))]);
    let commit = world.deploy(&[web("v0")], EVENLY);
    let mut leader = replica(&world, 0, &writers);
    leader.daemon.waits_to_say("leading");
    leader.daemon.site().reaches(&commit, "Synced and healthy");
    let shares = world.replicas(&web(""));
    for (number, image) in [(1, "killed"), (2, "frozen"), (3, "cut-off")] {
        let standby = replica(&world, number, &writers);
        standby.daemon.waits_to_say("standing by");
        assert_eq!(
            standby.daemon.site().get("fleet")["state"],
            "Synced and healthy",
            "it passes requests to the leader"
        );
        let commit = world.deploy(&[web(image)], EVENLY);
        eventually("the canary has it", || image_of(&world.members[0].get(&web(""))) == image);
        match image {
            "killed" => leader.daemon.signal(libc::SIGKILL),
            "frozen" => leader.daemon.signal(libc::SIGSTOP),
            _ => {
                let writers = writers.clone();
                leader.proxies[0].inject(move |request| {
                    let is_lease = request.path.contains("/leases");
                    if request.is_write() && !is_lease {
                        writers.lock().unwrap().push(number - 1);
                    }
                    is_lease.then_some(Fault::Hang)
                });
            }
        }
        standby.daemon.waits_to_say("leading");
        // The old leader wakes to drift, which it must not repair.
        world.members[0].edit(&web(""), "metadata: {annotations: {flotilla.dev/digest: edited}}");
        eventually("the new leader writes", || writers.lock().unwrap().last() == Some(&number));
        leader.daemon.signal(libc::SIGCONT);
        assert_eq!(leader.daemon.ends(), (image != "killed").then_some(1));
        standby.daemon.site().reaches(&commit, "Synced and healthy");
        assert!(world.members.iter().all(|member| image_of(&member.get(&web(""))) == image));
        assert_eq!(world.replicas(&web("")), shares);
        leader = standby;
    }
    assert!(writers.lock().unwrap().is_sorted(), "{writers:?}");

    let last = replica(&world, 4, &writers);
    let commit = world.git(&["rev-parse", "HEAD"]);
    last.daemon.waits_to_say("standing by");
    assert_eq!(leader.daemon.stop(libc::SIGTERM), Some(0));
    last.daemon.waits_to_say("leading");
    last.daemon.site().reaches(&commit, "Synced and healthy");
    assert!(!writers.lock().unwrap().contains(&4), "a takeover at rest writes nothing");
}

#[test]
fn a_takeover_keeps_a_pull_members_share_and_the_status_objects() {
    let mut world = crate::status_objects::hosted();
    let writers = Writers::default();
    world.pull_member3();
    let web = |image| deployment("web", 4, image);
    let commit = world.deploy(&[web("v1")], EVENLY);
    let leader = replica(&world, 0, &writers);
    leader.daemon.waits_to_say("leading");
    let standby = replica(&world, 1, &writers);
    standby.daemon.waits_to_say("standing by");
    let _agent = world.start_agent(&standby.daemon.site().url);
    let is_published = |commit: &str| world.status()["commit"] == commit && world.status()["healthy"] == true;
    eventually("the first leader has published", || is_published(&commit));
    let shares = world.replicas(&web(""));
    assert!(shares.iter().all(Option::is_some), "{shares:?}");
    world.assert_no_writes_during(|| {
        leader.daemon.signal(libc::SIGKILL);
        standby.daemon.waits_to_say("leading");
        standby.daemon.site().reaches(&commit, "Synced and healthy");
    });
    let commit = world.deploy(&[web("v2")], EVENLY);
    eventually("the second leader has published", || is_published(&commit));
    assert_eq!((world.replicas(&web("")), image_of(&world.members[2].get(&web("")))), (shares, &json!("v2")));
    assert!(writers.lock().unwrap().is_sorted(), "{writers:?}");
}
