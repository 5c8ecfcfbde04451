//! `search`: asks a running Flotilla, which answers from its cache. A stale result makes the command exit with 1.

use anyhow::{Result, ensure};
use flotilla_cluster::client::HubAccess;
use flotilla_core::json::{items, number, text};
use flotilla_core::problem::printable;
use serde_json::{Value, json};

use crate::cli::clusters::Selection;
use crate::cli::exit::Exit;
use crate::cli::flags::cluster_api::ClusterApiFlags;
use crate::cli::flags::common::TimeoutFlag;
use crate::cli::flags::hub::HubOrLocalFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::output::{TextOrJson, say, table_if_any};
use crate::cli::repository::RepoReader;

const PAGE_SIZE: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Words, and the fields cluster:, kind:, ns:, name:, image:, label:, node: and status:, with `*` and `,`. Put `--` before any that starts with `-`
    #[arg(value_name = "TERM")]
    terms: Vec<String>,
    /// Only these clusters
    #[arg(long, short = 'C', value_delimiter = ',')]
    clusters: Vec<String>,
    /// Only the clusters that this repository declares
    #[arg(long, conflicts_with = "clusters")]
    repo: Option<String>,
    /// Only this namespace
    #[arg(long, short)]
    namespace: Option<String>,
    /// Look in every namespace, as it does by default
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// The most results to print
    #[arg(long, default_value_t = PAGE_SIZE, value_name = "N")]
    limit: usize,
    /// JSON also has each object whole
    #[arg(long, short, default_value = "text")]
    output: TextOrJson,
    #[command(flatten)]
    hub: Shared<HubOrLocalFlags>,
    #[command(flatten)]
    timeout: Shared<TimeoutFlag>,
    #[command(flatten)]
    reader: Shared<RepoReader>,
    #[command(flatten)]
    cluster_api: Shared<ClusterApiFlags>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let query = query(&args, &cluster_names(&args).await?);
    let hub = args.hub.access()?;
    let mut found = Vec::new();
    let last_page = loop {
        let page = fetch_page(&args, &hub, &query, found.len()).await?;
        found.extend(items(&page["items"]).iter().cloned());
        if page["next"].is_null() || found.len() >= args.limit {
            break page;
        }
    };
    ensure!(!items(&last_page["kinds"]).is_empty(), "nothing is cached; add a ResourceRegistry, as in docs/search.md");
    for warning in items(&last_page["warnings"]) {
        say(printable(&format!("warning: {}", text(warning))));
    }
    let total = number(&last_page["total"]);
    if total == 0 {
        say("Nothing matches.");
    } else if total as usize > found.len() {
        say(format_args!("The first {} of {total}; raise --limit.", found.len()));
    }
    args.output.print(
        || table_if_any(&["KIND", "NAMESPACE", "NAME", "CLUSTER", "STATUS", "DETAIL"], found.iter().map(row).collect()),
        || json!({"items": found, "total": last_page["total"], "warnings": last_page["warnings"]}),
    )?;
    Ok(Exit::success_if(!found.iter().any(is_stale)))
}

/// The clusters to search. Empty means all.
async fn cluster_names(args: &Args) -> Result<Vec<String>> {
    let Some(repo) = &args.repo else { return Ok(args.clusters.clone()) };
    let loaded = args.reader.read(repo, args.timeout.duration()).await?;
    let selection = Selection::of_fleet(&loaded, args.cluster_api.client().as_deref(), &[]).await?;
    Ok(selection.clusters.iter().map(|cluster| cluster.name.clone()).collect())
}

fn query(args: &Args, clusters: &[String]) -> String {
    // The shell has taken the quotes off a phrase, but `'kind:Pod image:nginx'` is two terms.
    let is_phrase = |term: &str| term.contains(' ') && !term.contains([':', '"']);
    let mut terms: Vec<_> =
        args.terms.iter().map(|term| if is_phrase(term) { format!("\"{term}\"") } else { term.clone() }).collect();
    terms.push(format!("cluster:{}", clusters.join(",")));
    if let Some(namespace) = &args.namespace
        && !args.all_namespaces
    {
        terms.push(format!("ns:{namespace}"));
    }
    terms.join(" ")
}

async fn fetch_page(args: &Args, hub: &HubAccess, query: &str, offset: usize) -> Result<Value> {
    let size = (args.limit - offset).clamp(1, PAGE_SIZE);
    let wants_objects = args.output == TextOrJson::Json;
    let query = serde_urlencoded::to_string([("q", query)])?;
    let path = format!("api/v1/search?{query}&objects={wants_objects}&limit={size}&offset={offset}");
    let request = hub.request(http::Method::GET, &path, hub.own_token()?)?.timeout(args.timeout.duration());
    let page: Value = hub.expect(request, 200).await?.json().await?;
    ensure!(page["items"].is_array(), "{} is not a Flotilla", hub.url);
    Ok(page)
}

fn is_stale(result: &Value) -> bool {
    result["stale"] == true
}

fn row(result: &Value) -> Vec<String> {
    let field = |name: &str| text(&result[name]).to_owned();
    let staleness = if is_stale(result) { " (stale)" } else { "" };
    let images: Vec<_> = items(&result["images"]).iter().map(text).collect();
    let detail = field("message") + &images.join(",");
    vec![field("kind"), field("namespace"), field("name"), field("cluster") + staleness, field("status"), detail]
}
