//! The loop, stepped with no server, no task and no real clock.

mod fake_member;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use flotilla_cluster::applier::Report;
use flotilla_cluster::applier::writer::{Role, Writer};
use flotilla_core::plan::readiness::{FailureKind, ProbeFailure, Probes};
use flotilla_core::time::Timestamp;

use super::event::{Event, FleetEvent};
use crate::reconciler::loaded::{Fetched, Loaded};
use crate::reconciler::round::RoundOutcome;
use fake_member::listing_report;
use world::{MEMBERS, World};

fn values(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

/// How long `a`, which answers at once, waits for its first work while `b` says no more than `report_of_b`.
fn first_placement_after(report_of_b: Report) -> Duration {
    let mut world = World::new();
    let commit = world.commit(&[("web", "1")]);
    world.fetch(&commit);
    world.tick();
    world.report("b", report_of_b);
    for _ in 0..20 {
        world.let_work("a");
        world.tick();
        if world.members["a"].has_works() {
            return world.elapsed;
        }
        world.sleep_until_woken();
    }
    panic!("nothing is placed");
}

#[test]
fn first_placements_wait_for_a_member_that_refuses_is_silent_or_is_listing() {
    let failure = ProbeFailure { kind: FailureKind::Unreachable, message: "connection refused".into() };
    let probes = Probes { failure: Some(failure), since: Timestamp::UNIX_EPOCH, first_run: true };
    let refused = Report { probes: Some(probes), ..Report::default() };

    assert_eq!(first_placement_after(refused), Duration::from_secs(2));
    assert_eq!(first_placement_after(Report::default()), Duration::from_secs(6));
    assert_eq!(first_placement_after(listing_report()), Duration::from_secs(20));
}

#[test]
fn a_commit_becomes_member_input_with_no_wait_when_every_member_answers() {
    let mut world = World::new();
    let commit = world.deploy(&[("web", "1")]);

    assert_eq!(world.elapsed, Duration::ZERO);
    for member in world.members.values() {
        assert_eq!(member.values, values(&[("web", "1")]));
    }
    assert_eq!(world.pinned, [commit.revision]);
}

#[test]
fn an_edit_of_one_template_is_not_planned_with_the_whole_fleet() {
    let mut world = World::new();
    world.deploy(&[("web", "1"), ("db", "1")]);
    let inputs_sent = world.inputs_sent;

    let edit = world.commit(&[("web", "2"), ("db", "1")]);
    world.fetch(&edit);

    assert_eq!(world.round().full_plan_duration, None);
    assert_eq!(world.inputs_sent, inputs_sent + MEMBERS.len());
}

#[test]
fn a_refused_commit_leaves_the_active_revision_in_place() {
    let mut world = World::new();
    let good = world.deploy(&[("web", "1")]);
    let inputs_sent = world.inputs_sent;

    let broken = world.broken_commit();
    world.fetch(&broken);
    let summary = world.settle().status.summary;

    assert_eq!(summary.commit, Some(good.id()));
    assert_eq!(summary.refused_commit, Some(broken.id()));
    assert!(!summary.synced);
    let cause = format!("{} does not load, so {} stays in force", broken.revision.shown(), good.revision.shown());
    assert_eq!(summary.problems[0].cause, cause);
    assert_eq!(world.inputs_sent, inputs_sent);
    assert_eq!(world.pinned, [good.revision]);
}

#[test]
fn the_fleet_is_synced_only_once_every_member_has_reported_the_newest_input() {
    let mut world = World::new();
    world.deploy(&[("web", "1")]);
    let edit = world.commit(&[("web", "2")]);
    world.fetch(&edit);
    assert!(!world.round().status.summary.synced);

    world.let_work("a");
    for _ in 0..3 {
        let round = world.round();
        assert!(!round.status.summary.synced && !round.is_settled);
    }

    world.let_work("b");
    assert!(world.round().status.summary.synced);
}

#[test]
fn unsettled_status_is_published_only_after_twenty_seconds() {
    let mut world = World::new();
    world.deploy(&[("web", "1")]);
    let published = world.published.len();

    let edit = world.commit(&[("web", "2")]);
    world.fetch(&edit);
    while !world.round().is_reportable {
        assert_eq!(world.published.len(), published);
        world.sleep_until_woken();
    }

    assert_eq!(world.elapsed, Duration::from_secs(20));
    assert_eq!(world.published[published].summary.commit, Some(edit.id()));
}

#[test]
fn nothing_is_removed_or_pinned_for_an_unconfirmed_revision() {
    let mut world = World::new();
    let earlier = world.deploy(&[("web", "1")]);
    world.deploy(&[("web", "1"), ("db", "1")]);
    world.restart();
    world.pinned.clear();

    let fallback = Loaded { unconfirmed: true, ..earlier.clone() };
    let fetched = Fetched { failure: Some("the remote is down".into()), tip: None, fallback: Some(fallback) };
    world.step(Event::Fetched(Box::new(fetched)));
    world.settle();
    assert!(world.members.values().all(|member| member.removed == 0));
    assert!(world.pinned.is_empty());

    world.fetch(&earlier);
    world.settle();
    assert!(world.members.values().all(|member| member.values == values(&[("web", "1")])));
    assert_eq!(world.pinned, [earlier.revision]);
}

#[test]
fn an_idle_fleet_publishes_and_sends_nothing_new() {
    let mut world = World::new();
    world.deploy(&[("web", "1")]);
    let published = world.published.len();
    let inputs_sent = world.inputs_sent;
    assert!(world.published[published - 1].summary.synced);

    for _ in 0..50 {
        world.sleep_until_woken();
        assert!(world.round().is_settled);
    }

    // The only timer is that of the full plan.
    assert_eq!(world.elapsed, Duration::from_secs(50 * 10));
    assert_eq!(world.published.len(), published);
    assert_eq!(world.inputs_sent, inputs_sent);
}

#[test]
fn a_process_stands_by_for_a_rival_and_restarts_once_that_has_gone() {
    let mut world = World::new();
    let commit = world.commit(&[("web", "1")]);
    world.fetch(&commit);
    world.tick();

    let mut report = world.members.get_mut("a").unwrap().obey("a").unwrap();
    report.writer.rival = Some(Writer { id: "rival".into(), ..Writer::default() });
    world.report("a", report);
    assert!(matches!(world.tick(), RoundOutcome::StandingBy { writer, .. } if writer.id == "rival"));

    world.let_work("a");
    assert!(matches!(world.tick(), RoundOutcome::MustRestart));
    for member in world.members.values() {
        assert!(matches!(member.input.as_ref().unwrap().settings.role, Role::Watch(_)));
    }
    assert!(world.published.is_empty() && world.pinned.is_empty());
}

#[test]
fn a_member_that_has_moved_gets_no_work_until_it_has_answered_again() {
    let mut world = World::new();
    world.deploy(&[("web", "1")]);

    world.step(Event::Fleet(FleetEvent::MemberMoved { cluster: "a".into() }));
    world.round();
    assert!(!world.members["a"].has_works() && world.members["b"].has_works());

    assert!(world.settle().status.summary.synced);
    assert!(world.members["a"].has_works());
}

#[test]
fn a_reset_to_the_commit_that_was_active_at_the_start_is_a_new_deployment() {
    let mut world = World::new();
    let first = Loaded { was_active: true, ..world.commit(&[("web", "1")]) };
    world.fetch(&first);
    world.settle();
    assert!(world.state.active_revision().unwrap().was_active);

    world.deploy(&[("web", "2")]);
    world.fetch(&first);
    assert!(!world.state.active_revision().unwrap().was_active);
}

/// Commits, refusals, members' work, rounds, pauses and restarts come in a random order.
fn simulate(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World::new();
    let mut wanted = vec![("base", "1")];
    let mut last_good = world.commit(&wanted);
    world.fetch(&last_good);
    for _ in 0..80 {
        match random.u8(0..20) {
            0..=2 => {
                wanted = vec![("base", "1")];
                for name in ["web", "db", "cache"] {
                    if random.u8(0..4) > 0 {
                        wanted.push((name, random.choice(["1", "2"]).unwrap()));
                    }
                }
                last_good = world.commit(&wanted);
                world.fetch(&last_good);
            }
            3 => {
                let broken = world.broken_commit();
                world.fetch(&broken);
            }
            4 => {
                world.restart();
                world.fetch(&last_good);
            }
            5..=6 => world.elapsed += Duration::from_millis(random.u64(0..8000)),
            7..=12 => world.let_work(random.choice(MEMBERS).unwrap()),
            _ => {
                if let RoundOutcome::Planned(round) = world.tick()
                    && round.status.summary.synced
                {
                    assert_deployed(&world, &wanted, seed);
                }
            }
        }
    }
    world.fetch(&last_good);
    let summary = world.settle().status.summary;
    assert!(summary.synced && summary.healthy, "seed {seed}: {:?}", summary.problems);
    assert_deployed(&world, &wanted, seed);
    assert_eq!(world.published.last().unwrap().summary.commit, Some(last_good.id()), "seed {seed}");
}

fn assert_deployed(world: &World, wanted: &[(&str, &str)], seed: u64) {
    for (name, member) in &world.members {
        assert_eq!(member.values, values(wanted), "seed {seed}, cluster {name}");
    }
}

#[test]
fn the_fleet_converges_and_is_never_called_synced_too_early() {
    for seed in 0..15 {
        simulate(seed);
    }
}
