//! `search` asks a running Flotilla, which answers from its cache.

use anyhow::Result;
use serde_json::Value;

use super::flags::{Common, TextOrJson};
use super::output::say;
use super::{Verdict, across};
use crate::api::json::{items, number, text};
use crate::api::problem::printable;
use crate::review::table;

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
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let declared = match &args.repo {
        Some(repo) => across::clusters(common, repo, &[]).await?.0.iter().map(|cluster| cluster.name.clone()).collect(),
        None => args.clusters,
    };
    // The shell has taken the quotes off a phrase, but `'kind:Pod image:nginx'` is two terms.
    let is_phrase = |term: &str| term.contains(' ') && !term.contains([':', '"']);
    let mut terms: Vec<_> =
        args.terms.iter().map(|term| if is_phrase(term) { format!("\"{term}\"") } else { term.clone() }).collect();
    terms.push(format!("cluster:{}", declared.join(",")));
    terms.extend(args.namespace.filter(|_| !args.all_namespaces).map(|namespace| format!("ns:{namespace}")));
    let (hub, wants_objects) = (common.hub.or_local(common)?, matches!(args.output, TextOrJson::Json));
    let (mut found, mut answer) = (Vec::new(), Value::Null);
    while answer.is_null() || !answer["next"].is_null() && found.len() < args.limit {
        let size = (args.limit - found.len()).clamp(1, PAGE_SIZE);
        let query = serde_urlencoded::to_string([("q", terms.join(" "))])?;
        let path = format!("api/v1/search?{query}&objects={wants_objects}&limit={size}&offset={}", found.len());
        answer = hub
            .expect(hub.request(http::Method::GET, &path, hub.own_token()?)?.timeout(common.timeout.0), 200)
            .await?
            .json()
            .await?;
        anyhow::ensure!(answer["items"].is_array(), "{} is not a Flotilla", hub.url);
        found.extend(items(&answer["items"]).iter().cloned());
    }
    anyhow::ensure!(
        !items(&answer["kinds"]).is_empty(),
        "nothing is cached; add a ResourceRegistry, as in docs/search.md"
    );
    items(&answer["warnings"]).iter().for_each(|warning| say(printable(&format!("warning: {}", text(warning)))));
    match number(&answer["total"]) {
        0 => say("Nothing matches."),
        total if total as usize > found.len() => {
            say(format_args!("The first {} of {total}; raise --limit.", found.len()))
        }
        _ => {}
    }
    let whole = || serde_json::json!({"items": found, "total": answer["total"], "warnings": answer["warnings"]});
    args.output.print(|| rows(&found), whole)?;
    Ok(Verdict::of(!found.iter().any(|one| one["stale"] == true)))
}

fn rows(found: &[Value]) -> String {
    let head = ["KIND", "NAMESPACE", "NAME", "CLUSTER", "STATUS", "DETAIL"].map(String::from).into();
    let row = |one: &Value| {
        let mut row: Vec<String> =
            ["kind", "namespace", "name", "cluster", "status", "message"].map(|key| text(&one[key]).into()).into();
        row[3] += if one["stale"] == true { " (stale)" } else { "" };
        row[5] += &items(&one["images"]).iter().map(text).collect::<Vec<_>>().join(",");
        row
    };
    if found.is_empty() { String::new() } else { table("", &[vec![head], found.iter().map(row).collect()].concat()) }
}
