//! `describe`: Flotilla finds the objects, and the real kubectl describes them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};

use super::across::{Across, Filters, Members, find_kubectl, kubectl, warn};
use super::flags::Common;
use super::output::{harmless, print_more};
use super::{Usage, Verdict, get};
use crate::api::json::{items, text};
use crate::api::problem::{clipped, printable};
use crate::inspect::query::{Scope, Shape, targets};
use crate::programs::{Limits, finish};

const PROCESSES: usize = 8;
const OBJECTS_EACH: usize = 100;
const OUTPUT_LIMIT: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// `KIND[,KIND…] [NAME…]` or `KIND/NAME…`
    #[arg(required = true, value_name = "WHAT")]
    words: Vec<String>,
    #[command(flatten)]
    across: Across,
    #[command(flatten)]
    filters: Filters,
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let (targets, program) = (targets(&args.words).map_err(Usage)?, find_kubectl().await?);
    let (mut members, mut commands) = (Members::of(&args.across, common).await?, Vec::new());
    let scope = Scope { takes_prefixes: true, ..args.filters.scope(&args.across) };
    for found in get::find(&mut members, &targets, &scope, Shape::Table).await? {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for metadata in found.values.iter().flat_map(|page| items(&page["rows"])).map(|row| &row["object"]["metadata"])
        {
            let object = format!("{}/{}", found.query.resource.title(), text(&metadata["name"]));
            by_namespace.entry(text(&metadata["namespace"])).or_default().push(object);
        }
        for (namespace, objects) in by_namespace {
            for batch in objects.chunks(OBJECTS_EACH) {
                let mut command = kubectl(&program, &found.api, common)?;
                command.args(["describe", &format!("--namespace={namespace}"), "--"]).args(batch);
                commands.push((found.api.cluster.name.clone(), command));
            }
        }
    }
    let limits = Limits { deadline: common.timeout.0, output: OUTPUT_LIMIT };
    let describe = |(cluster, mut command)| {
        tokio::task::spawn_blocking(move || {
            let described = finish(&mut command, b"", limits).and_then(|output| {
                ensure!(output.status.success(), "{}", clipped(String::from_utf8_lossy(&output.stderr).trim(), 500));
                Ok(output.stdout)
            });
            (cluster, described)
        })
    };
    let mut results = stream::iter(commands).map(describe).buffered(PROCESSES);
    while let Some(result) = results.next().await {
        match result? {
            (cluster, Ok(described)) => {
                let lines: Vec<_> = described.split(|byte| *byte == b'\n').map(harmless).collect();
                print_more(
                    [format!("=== Cluster {} ===\n", printable(&cluster)).into(), lines.join(&b'\n'), vec![b'\n']]
                        .concat(),
                )?;
            }
            (cluster, Err(error)) => {
                warn(&cluster, error);
                members.is_whole = false;
            }
        }
    }
    Ok(members.verdict())
}
