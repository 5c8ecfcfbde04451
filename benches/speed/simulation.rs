//! Flotilla in charge of stand-in members.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::daemon::Daemon;
use crate::repository::{File, Repository};
use crate::settings::scaled;
use crate::stand_in::StandIns;
use crate::table::{count, size, spread, time};
use crate::waiting::pause_between_changes;
use crate::workload::{app_name, namespace_of, new_image};

pub struct Simulation {
    pub daemon: Daemon,
    pub stand_ins: StandIns,
    pub repository: Repository,
    /// Each is a Deployment and a ConfigMap on every member.
    apps: usize,
    helm: Option<PathBuf>,
}

impl Simulation {
    pub fn start(repository: Repository, stand_ins: StandIns, apps: usize, helm: Option<PathBuf>) -> Result<Self> {
        std::fs::write(repository.path("kubeconfig"), stand_ins.kubeconfig().to_string())?;
        let daemon = Daemon::start(&repository, &repository.path("kubeconfig"), helm.as_deref())?;
        Ok(Self { daemon, stand_ins, repository, apps, helm })
    }

    pub fn first_sync(&mut self) -> Result<String> {
        for member in &self.stand_ins.members {
            self.daemon.until("every object is on the members", Duration::from_millis(10), |_| {
                // The inventory is one more ConfigMap.
                Ok(member.count("deployments") >= self.apps && member.count("configmaps") > self.apps)
            })?;
        }
        let wall = self.daemon.started.elapsed();
        let objects = 2 * self.apps * self.stand_ins.members.len();
        self.daemon.wait_for_status(&self.repository)?;
        Ok(format!("first sync of {} objects {}, with {} of CPU", count(objects), time(wall), time(self.daemon.cpu()?)))
    }

    /// `file_with` gives an application's file with another image.
    pub fn changes(&mut self, file_with: impl Fn(usize, &str) -> File) -> Result<String> {
        let mut samples = Vec::new();
        for _ in 0..scaled(5) {
            pause_between_changes()?;
            let app = fastrand::usize(..self.apps);
            let image = new_image();
            let namespace = namespace_of(app);
            let name = app_name(app);
            let landed = self.repository.land(&file_with(app, &image))?;
            for member in &self.stand_ins.members {
                self.daemon.until("the new image is on the members", Duration::from_millis(1), |_| {
                    Ok(member.get("deployments", &namespace, &name).is_some_and(|live| live.json.contains(&image)))
                })?;
            }
            samples.push(landed.elapsed());
        }
        self.daemon.wait_for_status(&self.repository)?;
        Ok(format!("one change {}", spread(&samples)))
    }

    pub fn peak_memory(&self) -> Result<String> {
        Ok(format!("peak {}", size(self.daemon.peak_memory()?)))
    }

    pub fn restart(&mut self) -> Result<String> {
        self.daemon.stop()?;
        let before = self.stand_ins.writes();
        self.daemon = Daemon::start(&self.repository, &self.repository.path("kubeconfig"), self.helm.as_deref())?;
        let ready = self.daemon.wait_until_ready()?;
        Ok(format!("restart {}, with {} writes", time(ready), count(self.stand_ins.writes() - before)))
    }
}
