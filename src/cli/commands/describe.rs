//! `describe`: Flotilla finds the objects, and the real kubectl describes them.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use flotilla_cluster::inspect::query::{Scope, Shape, targets};
use flotilla_core::json::{items, text};
use flotilla_core::problem::{clipped, printable};
use flotilla_system::programs::{Limits, finish};
use futures::{StreamExt, stream};

use crate::cli::exit::{Exit, Usage};
use crate::cli::kubectl::Kubectl;
use crate::cli::lookup::{self, Found};
use crate::cli::members::{FilterFlags, MemberFlags, Members};
use crate::cli::output::{escape_for_terminal, print_more, warn};

const PROCESSES: usize = 8;
const OBJECTS_PER_PROCESS: usize = 100;
const OUTPUT_LIMIT: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// `KIND[,KIND…] [NAME…]` or `KIND/NAME…`
    #[arg(required = true, value_name = "WHAT")]
    words: Vec<String>,
    #[command(flatten)]
    members: MemberFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

/// One run of `kubectl describe`.
struct Batch {
    cluster: String,
    command: Command,
}

pub async fn run(args: Args) -> Result<Exit> {
    let targets = targets(&args.words).map_err(Usage)?;
    let kubectl = Kubectl::find(&args.members.reader.git.state).await?;
    let mut members = Members::select(&args.members).await?;
    let scope = Scope { takes_prefixes: true, ..args.filters.scope(&args.members) };
    let mut batches = Vec::new();
    for found in lookup::find(&mut members, &targets, &scope, Shape::Table).await? {
        batches.extend(batches_for(&found, &kubectl)?);
    }
    let limits = Limits { deadline: args.members.timeout.duration(), output: OUTPUT_LIMIT };
    let start = |Batch { cluster, command }| tokio::task::spawn_blocking(move || (cluster, output_of(command, limits)));
    let mut results = stream::iter(batches).map(start).buffered(PROCESSES);
    while let Some(result) = results.next().await {
        match result? {
            (cluster, Ok(description)) => print_description(&cluster, &description)?,
            (cluster, Err(error)) => {
                warn(&cluster, error);
                members.is_complete = false;
            }
        }
    }
    Ok(members.exit())
}

fn batches_for(found: &Found, kubectl: &Kubectl) -> Result<Vec<Batch>> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for row in found.values.iter().flat_map(|page| items(&page["rows"])) {
        let metadata = &row["object"]["metadata"];
        let object = format!("{}/{}", found.query.resource.title(), text(&metadata["name"]));
        by_namespace.entry(text(&metadata["namespace"])).or_default().push(object);
    }
    let mut batches = Vec::new();
    for (namespace, objects) in by_namespace {
        for chunk in objects.chunks(OBJECTS_PER_PROCESS) {
            let mut command = kubectl.command_for(&found.api)?;
            command.args(["describe", &format!("--namespace={namespace}"), "--"]).args(chunk);
            batches.push(Batch { cluster: found.api.cluster.name.clone(), command });
        }
    }
    Ok(batches)
}

fn output_of(mut command: Command, limits: Limits) -> Result<Vec<u8>> {
    let output = finish(&mut command, b"", limits)?;
    ensure!(output.status.success(), "{}", clipped(String::from_utf8_lossy(&output.stderr).trim(), 500));
    Ok(output.stdout)
}

fn print_description(cluster: &str, description: &[u8]) -> Result<()> {
    let mut section = format!("=== Cluster {} ===\n", printable(cluster)).into_bytes();
    for line in description.split(|byte| *byte == b'\n') {
        section.extend(escape_for_terminal(line));
        section.push(b'\n');
    }
    print_more(section)?;
    Ok(())
}
