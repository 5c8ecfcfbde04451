//! `join`: writes a Cluster into the working tree, after checking that the fleet does not have that cluster already.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use flotilla_cluster::client::{Access, Api};
use flotilla_cluster::setup::enrol;
use flotilla_core::api::cluster::{self, Cluster};
use flotilla_core::api::marks;
use flotilla_core::json::is_blank;
use flotilla_core::yaml;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::cli::exit::Exit;
use crate::cli::flags::reach::CallerAccessFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::output::{say, warn};
use crate::cli::parsers;
use crate::cli::working_tree::WorkingTreeFlags;

#[derive(clap::Args)]
pub struct Args {
    /// The new Cluster's name
    #[arg(value_parser = parsers::cluster_name)]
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
    #[arg(long, value_delimiter = ',', value_parser = parsers::label, value_name = "KEY=VALUE")]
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
    tree: WorkingTreeFlags,
    #[command(flatten)]
    caller: Shared<CallerAccessFlags>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let name = &args.name;
    let tree = args.tree.open().await?;
    let others = &tree.desired.clusters;
    if let Some(known) = others.iter().find(|other| other.name == *name) {
        bail!("{}: there is a Cluster `{name}` already", known.at);
    }
    // The paths are checked before anything is made on the cluster.
    let file = args.file_to_write(others);
    tree.unused_path(&file)?;
    if let Some(path) = &args.service_account_to {
        keep_out_of_git(path, &tree.root)?;
    }

    let access = args.caller.access();
    let context = args.context();
    let cluster = Cluster { name: name.clone(), context: context.into(), ..Cluster::default() };
    let api = Api::new(Arc::new(cluster), access.clone());
    let mut physical_id = None;
    if !args.pull {
        let id = enrol::physical_id(&api).await.with_context(|| format!("cannot identify {name}"))?;
        refuse_duplicate(&id, others, &access).await?;
        physical_id = Some(id);
    }
    if let Some(path) = &args.service_account_to {
        let account = enrol::service_account(&api, path).await.context("no service account was stored")?;
        say(format_args!("The service account {account} is in {}, as the context `{context}`.", path.display()));
    }
    tree.create(&file, &yaml::write(&args.manifest(physical_id)))?;
    args.tree.finish_new_file(|desired| desired.clusters.iter().any(|cluster| cluster.name == *name)).await
}

impl Args {
    fn context(&self) -> &str {
        self.context.as_deref().unwrap_or(&self.name)
    }

    fn file_to_write(&self, others: &[Arc<Cluster>]) -> PathBuf {
        if let Some(file) = &self.file {
            return file.clone();
        }
        let folder = match others.first().and_then(|other| Path::new(&*other.at.file).parent()) {
            Some(folder) => folder.to_owned(),
            None => self.tree.fleet_folder().join("fleet"),
        };
        folder.join(format!("{}.yaml", self.name))
    }

    fn manifest(&self, physical_id: Option<String>) -> Value {
        let labels: BTreeMap<_, _> = self.labels.iter().cloned().collect();
        let mut metadata = json!({"name": self.name, "labels": labels});
        if self.context() != self.name {
            metadata["annotations"] = json!({marks::CONTEXT: self.context()});
        }
        let spec = json!({
            "syncMode": if self.pull { "Pull" } else { "Push" },
            "id": physical_id,
            "provider": self.provider,
            "region": self.region,
            "zones": self.zones,
        });
        json!({
            "apiVersion": cluster::API_VERSION,
            "kind": "Cluster",
            "metadata": without_blank_fields(metadata),
            "spec": without_blank_fields(spec),
        })
    }
}

fn without_blank_fields(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !is_blank(value));
    }
    object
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
async fn refuse_duplicate(id: &str, others: &[Arc<Cluster>], access: &Arc<Access>) -> Result<()> {
    let ask = async |other: &Arc<Cluster>| enrol::physical_id(&Api::new(other.clone(), access.clone())).await;
    for (other, answer) in others.iter().zip(join_all(others.iter().map(ask)).await) {
        if let Err(error) = &answer
            && other.spec.id.is_empty()
        {
            warn(&other.name, format_args!("cannot tell whether it is the same cluster: {error}"));
        }
        let known = answer.unwrap_or_else(|_| other.spec.id.clone());
        ensure!(known != id, "{}: that cluster is in the fleet already, as `{}`", other.at, other.name);
    }
    Ok(())
}
