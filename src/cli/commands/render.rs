//! `render`: prints the manifests that each cluster would get, after scheduling and overrides.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use flotilla_core::api::kinds::tier;
use flotilla_core::plan::ClusterPlan;
use flotilla_core::yaml;
use serde_json::{Value, json};

use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::git::RepoArgument;
use crate::cli::flags::shared::Shared;
use crate::cli::offline::OfflineFlags;
use crate::cli::output::{YamlOrJson, print, print_json, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: RepoArgument,
    /// Print only this cluster's manifests
    #[arg(long, short = 'C')]
    cluster: Option<String>,
    #[arg(long, short, default_value = "yaml")]
    output: YamlOrJson,
    #[command(flatten)]
    offline: Shared<OfflineFlags>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let inputs = args.offline.read(args.repo.as_str()).await?;
    let Some(desired) = inputs.desired_or_report() else { return Ok(Exit::Failure) };
    let plan = args.offline.planner().plan(desired, &inputs.observed).await?;
    if let Some(name) = &args.cluster
        && !plan.clusters.contains_key(name)
    {
        bail!(Usage::no_such_cluster(name, plan.clusters.keys()));
    }
    let chosen = plan.clusters.iter().filter(|(name, _)| args.cluster.as_ref().is_none_or(|wanted| wanted == *name));
    match args.output {
        YamlOrJson::Json => {
            let clusters: BTreeMap<_, _> = chosen.map(|(name, cluster)| (name, manifests(cluster))).collect();
            print_json(&json!({"clusters": clusters}))?;
        }
        YamlOrJson::Yaml => {
            for (name, cluster) in chosen {
                let document = |object: &Value| format!("---\n# Cluster: {name}\n{}", yaml::write(object));
                print(&manifests(cluster).iter().map(document).collect::<String>())?;
            }
        }
    }
    Ok(Exit::success_if(report(&inputs.problems_with(&plan))))
}

/// In the order that they are applied.
fn manifests(cluster: &ClusterPlan) -> Vec<Value> {
    let mut works: Vec<_> = cluster.work_set.works.iter().collect();
    works.sort_by_key(|(identity, _)| tier(&identity.kind));
    works.into_iter().map(|(_, work)| work.manifest.object()).collect()
}
