//! Flotilla in charge of three real members. A fleet takes long to start, so consecutive parts share one.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use crate::arrivals::Arrivals;
use crate::daemon::Daemon;
use crate::members::Members;
use crate::repository::Repository;
use crate::settings::{self, scaled};
use crate::usage;
use crate::workload::{Workload, cluster_name, new_image};

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Small,
    Large,
}

impl Size {
    pub fn workload(self) -> Workload {
        let factor = match self {
            Self::Small => 1,
            Self::Large => 10,
        };
        Workload::on_three_members(scaled(1000) * factor)
    }
}

#[derive(Clone, Copy)]
pub struct FirstSync {
    /// From the start of the process until the last object is on its member.
    pub wall: Duration,
    /// Until status is published, which is part of the work.
    pub cpu: Duration,
    pub servers_cpu: Duration,
    pub etcd_cpu: Duration,
}

pub struct Fleet {
    pub daemon: Daemon,
    pub members: Members,
    pub repository: Repository,
    pub workload: Workload,
    pub first_sync: FirstSync,
    pub changes: usize,
}

impl Fleet {
    /// Returns once the fleet has converged.
    fn start(workload: Workload) -> Result<Self> {
        let repository = Repository::new(&format!("fleet-{}", workload.apps), workload.files())?;
        let members = Members::start(&workload.namespaces())?;
        let helm = flotilla_system::programs::locate("helm")?;
        let arrivals = Arrivals::of_both_kinds(&members.all)?;
        let servers_before = members.cpu()?;
        let etcd_before = members.etcd_cpu()?;
        let mut daemon = Daemon::start(&repository, &members.kubeconfig(), Some(&helm))?;
        let wall = arrivals.creations(workload.apps, || daemon.check())? - daemon.started;
        let servers_cpu = members.cpu()? - servers_before;
        let etcd_cpu = members.etcd_cpu()? - etcd_before;
        daemon.wait_for_status(&repository)?;
        let first_sync = FirstSync { wall, cpu: daemon.cpu()?, servers_cpu, etcd_cpu };
        Ok(Self { daemon, members, repository, workload, first_sync, changes: 0 })
    }

    /// Gives one application a new image, and returns it with the moment when the push landed.
    pub fn push_change(&mut self) -> Result<(String, std::time::Instant)> {
        let image = new_image();
        let landed = self.repository.land(&self.workload.app_file(self.workload.any_app(), &image))?;
        self.changes += 1;
        Ok((image, landed))
    }

    pub fn time_change(&mut self, arrivals: &Arrivals) -> Result<Duration> {
        let (image, landed) = self.push_change()?;
        Ok(arrivals.image(&image, || self.daemon.check())? - landed)
    }

    pub fn wait_for_status(&mut self) -> Result<()> {
        self.daemon.wait_for_status(&self.repository)
    }
}

/// What `flotilla render` prints for each of the three members.
pub fn finished_manifests(repository: &Repository) -> Result<Vec<Vec<Value>>> {
    let (_, printed) = usage::of_one_run(repository, &settings::get().binary, &["render", "-o", "json"])?;
    let rendered: Value = serde_json::from_str(&printed)?;
    let of_member = |index| rendered["clusters"][cluster_name(index)].as_array().cloned().context("no manifests");
    (0..3).map(of_member).collect()
}

/// At most one runs at a time. One that failed to start is not tried again for each part.
#[derive(Default)]
pub struct Fleets {
    current: Option<(Size, Result<Fleet>)>,
    /// The median time of one change in the small fleet, if that has been measured.
    pub small_change: Option<Duration>,
}

impl Fleets {
    pub fn get(&mut self, size: Size) -> Result<&mut Fleet> {
        self.current.take_if(|(current, _)| *current != size);
        let (_, started) = self.current.get_or_insert_with(|| (size, Fleet::start(size.workload())));
        started.as_mut().map_err(|error| anyhow!("the fleet did not start: {error:#}"))
    }

    /// Stops the running fleet, so that `action` has the machine to itself.
    pub fn without<T>(&mut self, action: impl FnOnce() -> T) -> T {
        self.current = None;
        action()
    }
}
