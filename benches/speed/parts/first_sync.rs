//! Empty members filled by the floor, by kubectl and by Flotilla, each on servers of its own.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use crate::arrivals::Arrivals;
use crate::fleet::{FirstSync, Fleets, Size, finished_manifests};
use crate::members::{Apply, Members};
use crate::process::Process;
use crate::repository::Repository;
use crate::table::{Row, count, median, percent, spread, time};
use crate::workload::Workload;
use crate::{baselines, settings, usage};

pub fn measure(fleets: &mut Fleets) -> Result<Vec<Row>> {
    let workload = Size::Small.workload();
    let kubectl = baselines::pinned("kubectl")?;
    let repository = Repository::new("floor", workload.files())?;
    let manifests = finished_manifests(&repository)?;
    let (_, version) = usage::of_one_run(&repository, &kubectl, &["version", "--client"])?;
    let version = version.split_whitespace().nth(2).unwrap_or_default();
    let rounds = settings::get().first_sync_rounds;
    let mut floors = Vec::new();
    let mut syncs = Vec::new();
    let kubectl = fleets.without(|| by_kubectl(&workload, &manifests, &repository, &kubectl))?;
    for round in 1..=rounds {
        let (floor, floors_cpu) = fleets.without(|| by_the_floor(&workload, &manifests))?;
        let sync = fleets.get(Size::Small)?.first_sync;
        eprintln!(
            "round {round}: the floor {}, with {} of the servers' CPU; Flotilla {}, with {} of theirs and {} of its own",
            time(floor),
            time(floors_cpu),
            time(sync.wall),
            time(sync.servers_cpu),
            time(sync.cpu)
        );
        floors.push(floor);
        syncs.push(sync);
    }
    let middle = |figure: fn(&FirstSync) -> Duration| median(syncs.iter().map(figure));
    let wall = middle(|sync| sync.wall);
    let cpu = middle(|sync| sync.cpu);
    let servers = middle(|sync| sync.servers_cpu);
    let title = format!("First sync, N = {}", count(workload.apps));
    let own = spread(&Vec::from_iter(syncs.iter().map(|sync| sync.wall)));
    let etcd = middle(|sync| sync.etcd_cpu);
    let share = cpu.div_duration_f64(servers);
    Ok(vec![
        Row::new(title.clone(), format!("Flotilla {own}; the floor {}", spread(&floors))).at_most(
            wall.div_duration_f64(median(floors)),
            1.1,
            "the floor",
        ),
        Row::new(title, format!("Flotilla {own}; kubectl {version} {}", time(kubectl))).at_most(
            wall.div_duration_f64(kubectl),
            1.0,
            "kubectl",
        ),
        Row::new(
            "Flotilla's CPU for it".into(),
            format!("Flotilla {}; the API servers {}, and etcd another {}", time(cpu), time(servers), time(etcd)),
        )
        .giving(percent(share))
        .judged("≤ 15% of the API servers'", share <= 0.15),
    ])
}

/// Also returns the API servers' CPU time.
fn by_the_floor(workload: &Workload, manifests: &[Vec<Value>]) -> Result<(Duration, Duration)> {
    let applies = manifests.iter().map(|own| own.iter().map(Apply::of).collect()).collect();
    let members = Members::start(&workload.namespaces())?;
    let arrivals = Arrivals::of_both_kinds(&members.all)?;
    let cpu = members.cpu()?;
    let start = Instant::now();
    members.apply(applies)?;
    Ok((arrivals.creations(workload.apps, || Ok(()))? - start, members.cpu()? - cpu))
}

fn by_kubectl(
    workload: &Workload,
    manifests: &[Vec<Value>],
    repository: &Repository,
    kubectl: &std::path::Path,
) -> Result<Duration> {
    let members = Members::start(&workload.namespaces())?;
    let mut commands = Vec::new();
    for (member, own) in members.all.iter().zip(manifests) {
        let file = repository.path(&format!("{}.json", member.name));
        let mut command = repository.command(kubectl);
        std::fs::write(&file, own.iter().map(|object| format!("{object}\n")).collect::<String>())?;
        command.args(["apply", "--server-side", "--context", &member.name]).env("KUBECONFIG", members.kubeconfig());
        command.arg("--filename").arg(&file);
        commands.push((command, file));
    }
    let arrivals = Arrivals::of_both_kinds(&members.all)?;
    let start = Instant::now();
    let running = commands.iter_mut().map(|(command, file)| Process::start(command, file));
    let mut running = running.collect::<Result<Vec<_>>>()?;
    let check = || {
        for process in &mut running {
            process.has_ended()?;
        }
        Ok(())
    };
    Ok(arrivals.creations(workload.apps, check)? - start)
}
