//! One seed's fleet: its processes, its Git remote, and what has been done to them so far.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};

use fastrand::Rng;

use super::history::History;
use crate::support::http::Server;
use crate::support::process::Daemon;
use crate::support::*;

pub const FLAGS: [&str; 3] = ["--request-timeout=5s", "--lease-duration=9s", "--prune-free=100"];

/// Held for writing while a member is down, since the test's own requests need it up.
pub static RESTARTS: RwLock<()> = RwLock::new(());

pub struct Scenario {
    pub seed: u64,
    pub random: Rng,
    pub daemon: Option<Daemon>,
    /// A `run` or `sync` of the same fleet, with a state folder of its own.
    pub rival: Option<Daemon>,
    /// Set on odd seeds, where member3 is in Pull mode.
    pub hub_url: Option<String>,
    pub agent: Option<Daemon>,
    pub is_git_down: Arc<AtomicBool>,
    _git: Server,
    pub world: World,
    pub history: History,
    /// The claims that somebody has approved deleting, each with its member, once for each approval.
    pub approved: Vec<(usize, String)>,
    pub foreign: Vec<Value>,
    pub state_copies: usize,
    /// The steps so far, for a failure's message.
    pub taken: Vec<String>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut world = World::within(None);
        let hub_url = if seed % 2 == 1 { Some(format!("http://{}", world.pull_member3())) } else { None };
        let (git, is_git_down) = crate::remotes::serve_over_https(&mut world.repo);
        world.repo.set_env("FLOTILLA_GIT_TOKEN", crate::remotes::TOKEN);
        let member = world.prepared_member();
        let copied_marks = format!("metadata: {{labels: {{flotilla.dev/fleet: {}}}}}", world.name);
        let foreign = [config_map("contested", "theirs"), with(config_map("child", "theirs"), &copied_marks)]
            .map(|object| member.create("operator", &object))
            .into();
        Self {
            seed,
            random: Rng::with_seed(seed),
            daemon: None,
            rival: None,
            hub_url,
            agent: None,
            is_git_down,
            _git: git,
            // Rendering a chart at each restart is slow, so only some seeds have one.
            history: History::new(&world, seed.is_multiple_of(3)),
            world,
            approved: Vec::new(),
            foreign,
            state_copies: 0,
            taken: Vec::new(),
        }
    }

    pub fn start(&mut self) {
        self.daemon = Some(self.world.run(&FLAGS));
    }

    pub fn restart_agent(&mut self) {
        self.agent = None;
        if let Some(hub) = &self.hub_url {
            self.agent = Some(self.world.start_agent(hub));
        }
    }

    /// Ends every fault.
    pub fn heal(&mut self) {
        self.rival = None;
        self.is_git_down.store(false, Ordering::SeqCst);
        self.world.write_kubeconfig(|_, _| {});
        for proxy in &self.world.proxies {
            proxy.heal();
        }
    }
}
