//! `get clusters` and `get bindings`, which read the published status and ask no member.

use anyhow::{Result, bail};
use flotilla_cluster::inspect::query::{Shape, Target};
use flotilla_cluster::inspect::template::plain;
use flotilla_core::json::{condition, items, number, text};
use flotilla_core::review::table;
use serde_json::{Value, json};

use super::args::Args;
use super::printer::Printer;
use crate::cli::exit::{Exit, Usage};
use crate::cli::output::print;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Clusters,
    Bindings,
}

impl Kind {
    pub fn of(target: &Target) -> Option<Self> {
        match target.kind.trim_end_matches('s') {
            "cluster" => Some(Self::Clusters),
            "binding" | "resourcebinding" | "rb" => Some(Self::Bindings),
            _ => None,
        }
    }
}

pub async fn run(args: &Args, targets: &[Target], printer: &Printer) -> Result<Exit> {
    let kind = match targets.first().and_then(Kind::of) {
        Some(kind) if targets.iter().all(|other| Kind::of(other) == Some(kind)) => kind,
        _ => bail!(Usage::new("get clusters or bindings without other kinds")),
    };
    let has_selector = !args.filters.selector.is_empty() || !args.filters.field_selector.is_empty();
    if args.watch || args.show_labels || has_selector {
        bail!(Usage::new("clusters and bindings take no selector, --show-labels or --watch"));
    }
    let status = args.status.read(&args.members.repo).await?;
    if let Some(unknown) = args.members.clusters.iter().find(|name| !status.clusters.contains_key(*name)) {
        bail!(Usage::no_such_cluster(unknown, status.clusters.keys()));
    }
    let all = match kind {
        Kind::Clusters => json!(status.cluster_objects()),
        Kind::Bindings => json!(status.binding_objects()),
    };
    let mut objects: Vec<_> = items(&all)
        .iter()
        .filter(|object| is_in_scope(args, kind, object))
        .filter(|object| targets.iter().any(|target| has_name(target, object)))
        .cloned()
        .collect();
    let absent = targets.iter().find(|target| !objects.iter().any(|object| has_name(target, object)));
    if let Some(Target { kind, name: Some(name) }) = absent {
        bail!("the published status has no {kind}/{name}");
    }
    if printer.shape() == Shape::Objects {
        print(&printer.object_list(objects))?;
    } else {
        printer.sort(&mut objects, |object| object);
        print(&table_of(kind, &objects, printer))?;
    }
    Ok(Exit::Success)
}

/// Whether `-C` and `-n` let the object through.
fn is_in_scope(args: &Args, kind: Kind, object: &Value) -> bool {
    let clusters = &args.members.clusters;
    let is_chosen = |name: &Value| clusters.iter().any(|chosen| name == chosen);
    match kind {
        Kind::Clusters => clusters.is_empty() || is_chosen(&object["metadata"]["name"]),
        Kind::Bindings => {
            let is_in_namespace = args.filters.all_namespaces
                || args.members.namespace.as_ref().is_none_or(|wanted| object["metadata"]["namespace"] == **wanted);
            let is_on_cluster = clusters.is_empty() || destinations(object).any(is_chosen);
            is_in_namespace && is_on_cluster
        }
    }
}

fn has_name(target: &Target, object: &Value) -> bool {
    target.name.as_ref().is_none_or(|name| object["metadata"]["name"] == **name)
}

/// One object's cells, each with the title of its column.
struct Cells {
    usual: Vec<(&'static str, String)>,
    /// Added by `-o wide`.
    wide: Vec<(&'static str, String)>,
}

fn table_of(kind: Kind, objects: &[Value], printer: &Printer) -> String {
    let shown_cells = |object: &Value| {
        let Cells { mut usual, wide } = match kind {
            Kind::Clusters => cluster_cells(object),
            Kind::Bindings => binding_cells(object),
        };
        if printer.options.is_wide {
            usual.extend(wide);
        }
        usual.into_iter()
    };
    let mut rows = Vec::new();
    if printer.options.with_head {
        rows.push(shown_cells(&Value::Null).map(|(title, _)| title.into()).collect());
    }
    for object in objects {
        rows.push(shown_cells(object).map(|(_, cell)| if cell.is_empty() { "-".into() } else { cell }).collect());
    }
    table("", &rows)
}

fn field(object: &Value, pointer: &str) -> String {
    object.pointer(pointer).map(plain).unwrap_or_default()
}

fn condition_status(object: &Value, kind: &str) -> String {
    condition(&object["status"], kind).map_or("Unknown", |condition| text(&condition["status"])).into()
}

fn joined(list: &Value, each: impl Fn(&Value) -> String) -> String {
    items(list).iter().map(each).collect::<Vec<_>>().join(",")
}

fn cluster_cells(cluster: &Value) -> Cells {
    let usual = vec![
        ("NAME", field(cluster, "/metadata/name")),
        ("VERSION", field(cluster, "/status/kubernetesVersion")),
        ("MODE", field(cluster, "/spec/syncMode")),
        ("READY", condition_status(cluster, "Ready")),
    ];
    let wide = vec![
        ("ZONES", joined(&cluster["spec"]["zones"], plain)),
        ("REGION", field(cluster, "/spec/region")),
        ("PROVIDER", field(cluster, "/spec/provider")),
        (
            "TAINTS",
            joined(&cluster["spec"]["taints"], |taint| format!("{}:{}", field(taint, "/key"), field(taint, "/effect"))),
        ),
    ];
    Cells { usual, wide }
}

/// Where a binding is scheduled, and where others need it.
fn destinations(binding: &Value) -> impl Iterator<Item = &Value> {
    items(&binding["spec"]["clusters"]).iter().map(|share| &share["name"]).chain(items(&binding["spec"]["requiredOn"]))
}

fn binding_cells(binding: &Value) -> Cells {
    let has_replicas = number(&binding["spec"]["replicas"]) > 0;
    let placement =
        |cluster: &Value| match items(&binding["spec"]["clusters"]).iter().find(|share| share["name"] == *cluster) {
            Some(share) if has_replicas => format!("{}={}", text(cluster), number(&share["replicas"])),
            _ => text(cluster).to_owned(),
        };
    let usual = vec![
        ("NAMESPACE", field(binding, "/metadata/namespace")),
        ("NAME", field(binding, "/metadata/name")),
        ("SCHEDULED", condition_status(binding, "Scheduled")),
        ("FULLYAPPLIED", condition_status(binding, "FullyApplied")),
        ("CLUSTERS", destinations(binding).map(placement).collect::<Vec<_>>().join(",")),
    ];
    let wide = vec![("KIND", field(binding, "/spec/resource/kind")), ("REPLICAS", field(binding, "/spec/replicas"))];
    Cells { usual, wide }
}
