use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use serde_json::json;

use super::{Target, WorkingTree, conclude};
use crate::api::cluster::{self, Cluster};
use crate::api::json::is_blank;
use crate::api::marks;
use crate::api::names::{is_cluster_name, is_label_key, is_label_value};
use crate::cli::Verdict;
use crate::cli::across::warn;
use crate::cli::flags::Common;
use crate::cli::output::say;
use crate::load::yaml;
use crate::member::{Access, Api, enrol};

#[derive(clap::Args)]
pub struct Args {
    /// The new Cluster's name
    #[arg(value_parser = parse_name)]
    name: String,
    /// Its kubeconfig context [default: its name]
    #[arg(long)]
    context: Option<String>,
    /// For policies to select and spread by
    #[arg(long)]
    provider: Option<String>,
    /// The same
    #[arg(long)]
    region: Option<String>,
    /// The same
    #[arg(long, value_delimiter = ',')]
    zones: Vec<String>,
    /// Its labels, such as `env=prod,tier=edge`
    #[arg(long, value_delimiter = ',', value_parser = parse_label, value_name = "KEY=VALUE")]
    labels: Vec<(String, String)>,
    /// Make a service account with cluster-admin on it, and add its token to this kubeconfig, outside the repository
    #[arg(long, value_name = "FILE")]
    service_account_to: Option<PathBuf>,
    /// Declare a Pull cluster, which needs no context here and is not contacted
    #[arg(long, conflicts_with_all = ["context", "service_account_to"])]
    pull: bool,
    /// The file to write, from the repository's root [default: NAME.yaml, beside the other Clusters]
    #[arg(long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

pub fn parse_name(name: &str) -> Result<String, &'static str> {
    is_cluster_name(name).then(|| name.into()).ok_or("use at most 48 lower-case letters, digits and `-`")
}

fn parse_label(pair: &str) -> Result<(String, String), &'static str> {
    let pair = pair.split_once('=').filter(|(key, value)| is_label_key(key) && is_label_value(value));
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("this is not a valid label")
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let (tree, name) = (WorkingTree::open(&args.target, common).await?, &args.name);
    let others = tree.clusters();
    if let Some(known) = others.iter().find(|other| other.name == *name) {
        bail!("{}: there is a Cluster `{name}` already", known.at);
    }
    let usual_folder = || Path::new(&common.path).join("fleet");
    let folder = others
        .first()
        .and_then(|other| Path::new(&*other.at.file).parent().map(Into::into))
        .unwrap_or_else(usual_folder);
    let file = args.file.clone().unwrap_or_else(|| folder.join(format!("{name}.yaml")));
    tree.vacancy(&file)?;
    args.service_account_to.iter().try_for_each(|path| keep_out_of_git(path, &tree.root))?;
    let access = Arc::new(common.own_access());
    let context = args.context.clone().unwrap_or_else(|| name.clone());
    let api = Api::new(
        Arc::new(Cluster { name: name.clone(), context: context.clone(), ..Cluster::default() }),
        access.clone(),
    );
    let mut id = String::new();
    if !args.pull {
        id = enrol::physical_id(&api).await.with_context(|| format!("cannot identify {name}"))?;
        refuse_twin(&id, &others, &access).await?;
    }
    if let Some(path) = &args.service_account_to {
        let account = enrol::service_account(&api, path).await.context("no service account was stored")?;
        say(format_args!("The service account {account} is in {}, as the context `{context}`.", path.display()));
    }
    let mut spec = json!({"syncMode": if args.pull { "Pull" } else { "Push" }, "id": id, "provider": args.provider, "region": args.region, "zones": args.zones});
    let annotations = (context != *name).then(|| json!({marks::CONTEXT: context}));
    let labels: std::collections::BTreeMap<_, _> = args.labels.iter().cloned().collect();
    let mut metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    for part in [&mut spec, &mut metadata].into_iter().filter_map(|part| part.as_object_mut()) {
        part.retain(|_, value| !is_blank(value));
    }
    tree.create(
        &file,
        &yaml::write(
            &json!({"apiVersion": cluster::API_VERSION, "kind": "Cluster", "metadata": metadata, "spec": spec}),
        ),
    )?;
    conclude(&args.target, common, |desired| desired.clusters.iter().any(|cluster| cluster.name == *name)).await
}

fn keep_out_of_git(path: &Path, root: &Path) -> Result<()> {
    let absolute = std::path::absolute(path)?;
    let real = absolute.canonicalize().or_else(|_| absolute.parent().unwrap_or(&absolute).canonicalize());
    let real = real.with_context(|| format!("the folder of {} does not exist", path.display()))?;
    let top = root.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(root);
    ensure!(!real.starts_with(top), "{} is inside the repository, where its token could be committed", path.display());
    Ok(())
}

/// A member that does not answer is judged by the `id` that `join` recorded for it.
async fn refuse_twin(id: &str, others: &[Arc<Cluster>], access: &Arc<Access>) -> Result<()> {
    let ask = async |other: &Arc<Cluster>| enrol::physical_id(&Api::new(other.clone(), access.clone())).await;
    for (other, answer) in others.iter().zip(join_all(others.iter().map(ask)).await) {
        if let (Err(error), true) = (&answer, other.spec.id.is_empty()) {
            warn(&other.name, format_args!("cannot tell whether it is the same cluster: {error}"));
        }
        let known = answer.unwrap_or_else(|_| other.spec.id.clone());
        ensure!(known != id, "{}: that cluster is in the fleet already, as `{}`", other.at, other.name);
    }
    Ok(())
}
