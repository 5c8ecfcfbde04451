//! A driver for tests, with a virtual clock, commits in memory and the fake members `a` and `b`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flotilla_cluster::applier::Report;
use flotilla_cluster::applier::writer::Writer;
use flotilla_cluster::client::{Access, Credentials};
use flotilla_core::desired::{Charts, MemberReleases, Progress, Render, RenderRequest};
use flotilla_core::interpret::{Answer, Calls, Provider, Request};
use flotilla_core::published::Status;
use flotilla_core::time::at_second;
use flotilla_repo::load::Loader;
use flotilla_repo::source::memory_tree::MemoryTree;
use flotilla_repo::source::{Commit, Revision};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::fake_member::FakeMember;
use crate::reconciler::loaded::{Fetched, Loaded};
use crate::reconciler::round::{Round, RoundOutcome};
use crate::reconciler::settings::PruneSettings;
use crate::reconciler::state::effect::Effect;
use crate::reconciler::state::environment::{Command, Environment, Now};
use crate::reconciler::state::event::{Event, FleetEvent, SharingReport};
use crate::reconciler::state::machine::{Start, State};

pub const MEMBERS: [&str; 2] = ["a", "b"];

pub struct World {
    pub state: State,
    pub elapsed: Duration,
    pub members: BTreeMap<String, FakeMember>,
    pub inputs_sent: usize,
    pub published: Vec<Arc<Status>>,
    pub pinned: Vec<Revision>,
    /// As a value of `elapsed`.
    pub wake_at: Option<Duration>,
    last_reports: BTreeMap<String, Arc<Report>>,
    loader: Loader,
    commits: u32,
}

impl World {
    pub fn new() -> Self {
        Self {
            state: start_from(&Status::default()),
            elapsed: Duration::ZERO,
            members: MEMBERS.iter().map(|name| (name.to_string(), FakeMember::default())).collect(),
            inputs_sent: 0,
            published: Vec::new(),
            pinned: Vec::new(),
            wake_at: None,
            last_reports: BTreeMap::new(),
            loader: Loader::default(),
            commits: 0,
        }
    }

    /// Only the members' objects and the published status survive.
    pub fn restart(&mut self) {
        let stored = self.published.last().cloned().unwrap_or_default();
        self.state = start_from(&stored);
        self.last_reports.clear();
        for member in self.members.values_mut() {
            member.input = None;
        }
    }

    /// A new commit with a ConfigMap for each name and value, all placed on every member.
    pub fn commit(&mut self, config_maps: &[(&str, &str)]) -> Loaded {
        let mut files = BTreeMap::new();
        for name in MEMBERS {
            let cluster = json!({
                "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster",
                "metadata": {"name": name}, "spec": {"syncMode": "Push"},
            });
            files.insert(format!("cluster-{name}.yaml"), cluster.to_string());
        }
        let policy = json!({
            "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
            "metadata": {"name": "all", "namespace": "default"},
            "spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "placement": {}},
        });
        files.insert("policy.yaml".into(), policy.to_string());
        for (name, value) in config_maps {
            let config_map = json!({
                "apiVersion": "v1", "kind": "ConfigMap",
                "metadata": {"name": name, "namespace": "default"}, "data": {"value": value},
            });
            files.insert(format!("config-{name}.yaml"), config_map.to_string());
        }
        self.load(&MemoryTree(files))
    }

    pub fn broken_commit(&mut self) -> Loaded {
        self.load(&MemoryTree::of(&[("broken.yaml", "a: [")]))
    }

    fn load(&mut self, tree: &MemoryTree) -> Loaded {
        self.commits += 1;
        let id = format!("{:04}", self.commits).repeat(10).parse().unwrap();
        let commit = Commit { id, summary: "Change".into(), author: "Ada".into(), time: self.now().wall };
        Loaded {
            revision: Revision { branch: "main".into(), commit: Some(commit) },
            contents: self.loader.read(tree, ""),
            source: "memory, branch main".into(),
            trailers: Vec::new(),
            was_active: false,
            previous: None,
            unconfirmed: false,
            fetched_at: self.now().instant.into_std(),
        }
    }

    pub fn fetch(&mut self, tip: &Loaded) {
        self.step(Event::Fetched(Box::new(Fetched { tip: Some(tip.clone()), ..Fetched::default() })));
    }

    /// Commits, fetches, and runs until the fleet has settled.
    pub fn deploy(&mut self, config_maps: &[(&str, &str)]) -> Loaded {
        let commit = self.commit(config_maps);
        self.fetch(&commit);
        self.settle();
        commit
    }

    /// Like a member's task, sends a report only if it differs from the last.
    pub fn report(&mut self, name: &str, report: Report) {
        if self.last_reports.get(name).is_some_and(|last| **last == report) {
            return;
        }
        let report = Arc::new(report);
        self.last_reports.insert(name.into(), report.clone());
        self.step(Event::Fleet(FleetEvent::Reported { cluster: name.into(), report }));
    }

    pub fn let_work(&mut self, name: &str) {
        if let Some(report) = self.members.get_mut(name).unwrap().obey(name) {
            self.report(name, report);
        }
    }

    pub fn tick(&mut self) -> RoundOutcome {
        // No test shares a Service, so there is never anything to copy.
        let sharing = SharingReport { is_settled: true, failures: Vec::new() };
        self.step(Event::Fleet(FleetEvent::SharingReported(sharing)));
        // Nor does any have a release.
        for cluster in MEMBERS.map(String::from) {
            let releases = MemberReleases::Read(Arc::default());
            self.step(Event::Fleet(FleetEvent::ReleasesReported { cluster, releases }));
        }
        self.wake_at = None;
        self.step(Event::Tick).unwrap()
    }

    pub fn round(&mut self) -> Box<Round> {
        let RoundOutcome::Planned(round) = self.tick() else { panic!("the fleet was not planned") };
        round
    }

    /// Lets every member work between rounds, while no time passes.
    pub fn settle(&mut self) -> Box<Round> {
        for _ in 0..20 {
            if let RoundOutcome::Planned(round) = self.tick()
                && round.is_settled
            {
                return round;
            }
            for name in MEMBERS {
                self.let_work(name);
            }
        }
        panic!("the fleet does not settle: {:?}", self.state.source_problems());
    }

    pub fn sleep_until_woken(&mut self) {
        self.elapsed = self.elapsed.max(self.wake_at.expect("a wake was asked for"));
    }

    pub fn step(&mut self, event: Event) -> Option<RoundOutcome> {
        let mut outcome = None;
        for effect in self.state.step(event, self.now()) {
            match effect {
                Effect::StartMember { api, input } => self.member(&api.cluster.name).input = Some(input),
                Effect::StopMember { cluster } => self.member(&cluster).input = None,
                Effect::SendInput { cluster, input } => {
                    self.inputs_sent += 1;
                    self.member(&cluster).input = Some(input);
                }
                Effect::Pin(revision) => self.pinned.push(revision),
                Effect::Publish(status) => self.published.push(status),
                Effect::WakeAt(time) => self.wake_by(time - origin()),
                Effect::WakeAfter(pause) => self.wake_by(self.elapsed + pause),
                Effect::ContinueRound => outcome = self.step(Event::ContinueRound),
                Effect::EndRound(ended) => outcome = Some(ended),
                _ => {}
            }
        }
        outcome
    }

    fn member(&mut self, name: &str) -> &mut FakeMember {
        self.members.get_mut(name).unwrap()
    }

    fn wake_by(&mut self, time: Duration) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn now(&self) -> Now {
        Now { wall: at_second(1_800_000_000) + self.elapsed, instant: origin() + self.elapsed }
    }
}

/// When the virtual clock starts. As a stopwatch, this makes planning take no time.
fn origin() -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    *ORIGIN
}

fn start_from(stored: &Status) -> State {
    let environment = Environment {
        command: Command::Run,
        access: Arc::new(Access::with(Credentials::default())),
        prune: PruneSettings { brake: Default::default(), trust_trailer: true, allow_prune: false },
        takes_agents: false,
        needs_signatures: false,
        charts: Box::new(Unused),
        scripts: Arc::new(Unused),
        stopwatch: origin,
    };
    let summary = stored.summary.clone();
    State::new(
        environment,
        Start { writer: Writer::default(), has_had_rival: false, observed: stored.observed(), summary },
    )
}

struct Unused;

impl Charts for Unused {
    fn render(&self, _: &RenderRequest) -> Progress<Arc<Render>> {
        unreachable!("no test has a chart")
    }
}

impl Calls for Unused {
    fn call(&self, _: &Arc<Provider>, _: &Request) -> Answer<Value> {
        unreachable!("no test has a script")
    }
}
