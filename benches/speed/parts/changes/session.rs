//! What the kinds of change share: choosing an application, pushing to a Flotilla at rest, and watching the members.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::arrivals::Arrivals;
use crate::fleet::Fleet;
use crate::members::{Member, namespace};
use crate::repository::File;
use crate::runtime::RUNTIME;
use crate::waiting::{POLL_INTERVAL, until};
use crate::workload::{APPS_IN_A_FOLDER, REGISTRY_PATH, app_name, first_image, namespace_of};

/// The share of a core under which Flotilla counts as quiet. It allows one tick of the kernel's clock in each reading.
const QUIET_LOAD: f64 = 0.15;
const SHORTEST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(2);

/// The numbers of the applications that this part adds. They follow the workload's, in namespaces of their own.
#[derive(Clone, Copy)]
pub struct AddedApps {
    pub dependent: usize,
    pub staged: usize,
    pub release: usize,
    pub protected: usize,
    /// Alone in its namespace.
    pub frozen: usize,
}

pub struct Session<'a> {
    pub fleet: &'a mut Fleet,
    pub added: AddedApps,
    /// Deployments are watched in two groups, since a rollout or a freeze treats the first member differently.
    first_member: Arrivals,
    other_members: Arrivals,
    config_maps: Arrivals,
    /// Only their images change.
    reused_apps: Vec<usize>,
    /// Each is changed once, so an event with its name is about that change.
    fresh_apps: Vec<usize>,
    cpu_when_quiet: Duration,
}

impl<'a> Session<'a> {
    pub fn begin(fleet: &'a mut Fleet) -> Result<Self> {
        // The watches of the search cache would slow every change.
        if fleet.repository.read(REGISTRY_PATH).is_ok() {
            fleet.repository.land_removal(REGISTRY_PATH)?;
        }
        fleet.wait_for_status()?;
        let first = fleet.workload.apps.next_multiple_of(APPS_IN_A_FOLDER);
        let added = AddedApps {
            dependent: first,
            staged: first + 1,
            release: first + 2,
            protected: first + 3,
            frozen: first + APPS_IN_A_FOLDER,
        };
        fleet.members.apply_everywhere(&[first, added.frozen].map(|app| namespace(&namespace_of(app))))?;
        let mut reused_apps = Vec::from_iter(0..fleet.workload.apps);
        fastrand::shuffle(&mut reused_apps);
        let fresh_apps = reused_apps.split_off(fleet.workload.apps / 2);
        Ok(Self {
            added,
            first_member: Arrivals::of_deployments(&fleet.members.all[..1])?,
            other_members: Arrivals::of_deployments(&fleet.members.all[1..])?,
            config_maps: Arrivals::of_config_maps(&fleet.members.all)?,
            reused_apps,
            fresh_apps,
            cpu_when_quiet: fleet.daemon.cpu()?,
            fleet,
        })
    }

    pub fn reused_app(&self) -> usize {
        self.reused_apps[fastrand::usize(..self.reused_apps.len())]
    }

    pub fn fresh_apps_left(&self) -> usize {
        self.fresh_apps.len()
    }

    pub fn fresh_app(&mut self) -> Result<usize> {
        self.fresh_apps.pop().context("every application has been changed")
    }

    /// The application's file as the branch has it, with any image that an earlier part gave it.
    pub fn current_file(&self, app: usize) -> Result<File> {
        self.fleet.repository.read(&self.fleet.workload.app_file(app, &first_image()).path)
    }

    /// Flotilla rests after a plan for twice as long as it took, which must not count against the next change.
    pub fn wait_until_quiet(&mut self) -> Result<()> {
        let daemon = &mut self.fleet.daemon;
        let mut rested_at = Instant::now() + SHORTEST_WAIT;
        until("Flotilla is quiet", Duration::ZERO, || {
            let burst = daemon.cpu()? - self.cpu_when_quiet;
            rested_at = rested_at.max(Instant::now() + (burst * 2).min(LONGEST_REST));
            if daemon.load_at_rest(POLL_INTERVAL)? > QUIET_LOAD {
                return Ok(false);
            }
            self.cpu_when_quiet = daemon.cpu()?;
            Ok(Instant::now() >= rested_at)
        })
    }

    /// Returns when the ref moved.
    pub fn push(&mut self, file: &File) -> Result<Instant> {
        self.wait_until_quiet()?;
        self.fleet.repository.land(file)
    }

    pub fn push_removal(&mut self, path: &str) -> Result<Instant> {
        self.wait_until_quiet()?;
        self.fleet.repository.land_removal(path)
    }

    /// The moment when the first member had sent an event of a Deployment with these words.
    pub fn seen_on_first_member(&mut self, words: &[&str]) -> Result<Instant> {
        self.first_member.event(words, || self.fleet.daemon.check())
    }

    pub fn seen_on_other_members(&mut self, words: &[&str]) -> Result<Instant> {
        self.other_members.event(words, || self.fleet.daemon.check())
    }

    pub fn deployments_seen(&mut self, words: &[&str]) -> Result<Instant> {
        Ok(self.seen_on_first_member(words)?.max(self.seen_on_other_members(words)?))
    }

    pub fn config_maps_seen(&mut self, words: &[&str]) -> Result<Instant> {
        self.config_maps.event(words, || self.fleet.daemon.check())
    }

    pub fn both_kinds_seen(&mut self, words: &[&str]) -> Result<Instant> {
        Ok(self.deployments_seen(words)?.max(self.config_maps_seen(words)?))
    }

    /// An event does not show every field, so this checks that it was the awaited one. Takes a value for each member.
    pub fn ensure_live(&self, path: &str, pointer: &str, values: [Value; 3]) -> Result<()> {
        for (member, value) in self.fleet.members.all.iter().zip(values) {
            let object = live_object(member, path)?;
            ensure!(object.pointer(pointer) == Some(&value), "{pointer} of {path} on {} is not {value}", member.name);
        }
        Ok(())
    }

    /// `sample` is a line of `/metrics`.
    pub fn wait_for_metric(&mut self, sample: &str) -> Result<()> {
        self.fleet.daemon.until(&format!("the metrics have `{sample}`"), Duration::from_millis(20), |daemon| {
            Ok(daemon.get("/metrics")?.lines().any(|line| line == sample))
        })
    }
}

pub fn live_object(member: &Member, path: &str) -> Result<Value> {
    Ok(serde_json::from_str(&RUNTIME.block_on(member.get(path))?)?)
}

pub fn deployment_path(app: usize) -> String {
    format!("/apis/apps/v1/namespaces/{}/deployments/{}", namespace_of(app), app_name(app))
}

pub fn config_map_path(app: usize) -> String {
    format!("/api/v1/namespaces/{}/configmaps/{}", namespace_of(app), app_name(app))
}
