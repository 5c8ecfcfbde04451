//! Thousands of commits from a URL remote, each one deployed, with few open files allowed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::daemon::Daemon;
use crate::git_server::GitServer;
use crate::process::limit_open_files;
use crate::repository::Repository;
use crate::settings::scaled;
use crate::stand_in::StandIns;
use crate::table::{Row, count, size, time};
use crate::workload::{Workload, app_name, namespace_of, new_image};

const OPEN_FILE_LIMIT: u64 = 1024;
const WEBHOOK_SECRET: &str = "the-benchmarks-own";

/// The most that was seen over a stretch of commits. The caches fill and are compacted in turn, so a single reading
/// would say more about its moment than about a trend.
#[derive(Default)]
struct Peaks {
    descriptors: u64,
    memory: u64,
    disk: u64,
}

impl Peaks {
    fn observe(&mut self, daemon: &Daemon, state: &Path) -> Result<()> {
        self.descriptors = self.descriptors.max(daemon.open_files()?);
        self.memory = self.memory.max(daemon.resident_memory()?);
        self.disk = self.disk.max(disk_use(state));
        Ok(())
    }
}

pub fn measure() -> Result<Vec<Row>> {
    let workload = Workload::everywhere(5, 3);
    let repository = Repository::new("long-run", workload.files())?;
    let stand_ins = StandIns::start(workload.clusters)?;
    let server = GitServer::start(&repository)?;
    let kubeconfig = repository.path("kubeconfig");
    std::fs::write(&kubeconfig, stand_ins.kubeconfig().to_string())?;
    let state = repository.path("state");
    let mut command = Daemon::command(&repository, server.url.as_ref(), &kubeconfig);
    command.arg("--state-dir").arg(&state).env("FLOTILLA_WEBHOOK_SECRET", WEBHOOK_SECRET);
    let mut daemon = Daemon::spawn(&repository, limit_open_files(&mut command, OPEN_FILE_LIMIT))?;
    daemon.wait_for_status(&repository)?;

    let first = scaled(1000);
    let last = 5 * first;
    let stretch = first / 2;
    let mut early = Peaks::default();
    let mut late = Peaks::default();
    for number in 1..=last {
        let app = workload.any_app();
        let image = new_image();
        repository.land(&workload.app_file(app, &image))?;
        daemon.announce_push(WEBHOOK_SECRET)?;
        for member in &stand_ins.members {
            daemon.until(&format!("commit {number} is on the members"), Duration::from_millis(2), |_| {
                let live = member.get("deployments", &namespace_of(app), &app_name(app));
                Ok(live.is_some_and(|live| live.json.contains(&image)))
            })?;
        }
        if number > first - stretch && number <= first {
            early.observe(&daemon, &state)?;
        } else if number > last - stretch {
            late.observe(&daemon, &state)?;
        }
    }
    daemon.wait_for_status(&repository)?;
    eprintln!("({} commits took {})", count(last), time(daemon.started.elapsed()));

    let row = |what: &str, early: u64, late: u64, show: fn(u64) -> String| {
        let title = format!("{what} after {} commits from a URL", count(last));
        let figures = format!("{}; {} after {}", show(late), show(early), count(first));
        Row::new(title, figures).at_most(late as f64 / early as f64, 1.2, &format!("that at {}", count(first)))
    };
    Ok(vec![
        row("Open files", early.descriptors, late.descriptors, |number| number.to_string()),
        row("Memory", early.memory, late.memory, size),
        row("The state folder", early.disk, late.disk, size),
    ])
}

/// As `du` counts. What Flotilla removes meanwhile counts as nothing.
fn disk_use(path: &Path) -> u64 {
    let mut bytes = path.symlink_metadata().map_or(0, |metadata| metadata.blocks() * 512);
    if let Ok(entries) = path.read_dir() {
        bytes += entries.flatten().map(|entry| disk_use(&entry.path())).sum::<u64>();
    }
    bytes
}
