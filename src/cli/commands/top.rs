//! `top`: the CPU and memory that pods or nodes use, from each member's metrics API.

use std::cmp::Reverse;

use anyhow::Result;
use flotilla_cluster::inspect::usage::{Usage, measure};
use flotilla_core::review::table;

use crate::cli::exit::Exit;
use crate::cli::members::{FilterFlags, MemberFlags, Members};
use crate::cli::output::{print, say};

#[derive(clap::Args)]
pub struct Args {
    kind: Kind,
    /// One pod or node
    name: Option<String>,
    /// Put the largest first
    #[arg(long)]
    sort_by: Option<Resource>,
    /// Leave out the titles
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    members: MemberFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    #[value(aliases = ["pod", "po"])]
    Pods,
    #[value(aliases = ["node", "no"])]
    Nodes,
}

// In the order of the amounts in a `Usage`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Resource {
    Cpu,
    Memory,
}

#[derive(Clone, Copy)]
enum Column {
    Namespace,
    Name,
    Cluster,
    Used(Resource),
    /// What is used, of what a node can give to pods.
    Share(Resource),
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut members = Members::select(&args.members).await?;
    let scope = args.filters.scope(&args.members);
    let plural = match args.kind {
        Kind::Pods => "pods",
        Kind::Nodes => "nodes",
    };
    let answers = members.ask(async |api| measure(api, plural, &args.name, &scope).await).await;
    let mut usages: Vec<_> =
        answers.iter().flat_map(|(api, usages)| usages.iter().map(|usage| (&api.cluster.name, usage))).collect();
    if usages.is_empty() {
        if !answers.is_empty() {
            say("No metrics were found.");
        }
        return Ok(Exit::success_if(members.is_complete && args.name.is_none()));
    }
    if let Some(resource) = args.sort_by {
        usages.sort_by_key(|(_, usage)| Reverse(usage.used[resource as usize]));
    }
    let columns = columns(&args);
    let mut rows = Vec::new();
    if !args.no_headers {
        rows.push(columns.iter().map(|column| column.title().into()).collect());
    }
    for (cluster, usage) in usages {
        rows.push(columns.iter().map(|column| column.cell(cluster, usage)).collect());
    }
    print(&table("", &rows))?;
    Ok(members.exit())
}

fn columns(args: &Args) -> Vec<Column> {
    use Column::{Cluster, Name, Namespace, Share, Used};
    use Resource::{Cpu, Memory};
    match args.kind {
        Kind::Nodes => vec![Name, Cluster, Used(Cpu), Share(Cpu), Used(Memory), Share(Memory)],
        Kind::Pods if args.filters.all_namespaces => vec![Namespace, Name, Cluster, Used(Cpu), Used(Memory)],
        Kind::Pods => vec![Name, Cluster, Used(Cpu), Used(Memory)],
    }
}

impl Column {
    fn title(self) -> &'static str {
        match self {
            Self::Namespace => "NAMESPACE",
            Self::Name => "NAME",
            Self::Cluster => "CLUSTER",
            Self::Used(Resource::Cpu) => "CPU(cores)",
            Self::Share(Resource::Cpu) => "CPU(%)",
            Self::Used(Resource::Memory) => "MEMORY(bytes)",
            Self::Share(Resource::Memory) => "MEMORY(%)",
        }
    }

    fn cell(self, cluster: &str, usage: &Usage) -> String {
        // A quantity counts thousandths: of a core, or of a byte.
        let used = |resource: Resource| usage.used[resource as usize].0;
        match self {
            Self::Namespace => usage.namespace.clone(),
            Self::Name => usage.name.clone(),
            Self::Cluster => cluster.into(),
            Self::Used(Resource::Cpu) => format!("{}m", used(Resource::Cpu)),
            Self::Used(Resource::Memory) => format!("{}Mi", (used(Resource::Memory) / 1000) >> 20),
            Self::Share(resource) => match (used(resource) * 100).checked_div(usage.allocatable[resource as usize].0) {
                Some(percent) => format!("{percent}%"),
                None => "<unknown>".into(),
            },
        }
    }
}
