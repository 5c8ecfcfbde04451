//! `init`: writes a Cluster for each chosen kubeconfig context, and a first policy. No file is overwritten.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use flotilla_cluster::client::{Credentials, context_names, current_context};
use flotilla_core::api::{cluster, marks};
use flotilla_core::digest::Digest;
use flotilla_core::problem::{count, printable};
use flotilla_core::yaml;
use serde_json::json;

use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::common::KubeconfigFlag;
use crate::cli::flags::git::PathFlag;
use crate::cli::flags::shared::Shared;
use crate::cli::output::say;

const POLICY: &str = "\
# Sends each workload, Service and HelmRelease, with the ConfigMaps and Secrets that it uses, whole to every
# cluster. A PropagationPolicy in a workload's own namespace overrules this one.
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata:
  name: everywhere
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: apps/v1, kind: StatefulSet}
    - {apiVersion: apps/v1, kind: DaemonSet}
    - {apiVersion: v1, kind: Service}
    - {apiVersion: flotilla.dev/v1alpha1, kind: HelmRelease}
  propagateDeps: true
";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// A context to make a Cluster of. Repeatable [default: the current context]
    #[arg(long, value_name = "CONTEXT")]
    context: Vec<String>,
    #[command(flatten)]
    kubeconfig: Shared<KubeconfigFlag>,
    #[command(flatten)]
    path: Shared<PathFlag>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let contexts = chosen_contexts(&args)?;
    let clusters = clusters_file(&contexts);
    let folder = args.folder.join(args.path.folder()).join("fleet");
    let files = [(folder.join("clusters.yaml"), clusters.as_str()), (folder.join("policy.yaml"), POLICY)];
    for (path, _) in &files {
        ensure!(path.symlink_metadata().is_err(), "{} exists already, and is left as it is", path.display());
    }
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for (path, text) in &files {
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    say(format_args!(
        "Wrote {} ({}) and a policy to {}. Add your manifests, and run `flotilla validate`. `flotilla join` adds a cluster.",
        count(contexts.len(), "Cluster"),
        printable(&contexts.join(", ")),
        folder.display()
    ));
    Ok(Exit::Success)
}

/// The default is never all contexts: a kubeconfig often also holds clusters that this repository must not touch.
fn chosen_contexts(args: &Args) -> Result<Vec<String>> {
    let credentials = Credentials { kubeconfig: args.kubeconfig.file(), ..Credentials::default() };
    let mut known = context_names(&credentials)?;
    ensure!(!known.is_empty(), "the kubeconfig has no context; give one with --kubeconfig");
    let choices = known.join(", ");
    let mut wanted = args.context.clone();
    if wanted.is_empty() {
        let Some(current) = current_context(&credentials)?.filter(|current| !current.is_empty()) else {
            bail!(Usage(format!(
                "the kubeconfig has no current context; give --context for each cluster, from: {choices}"
            )));
        };
        wanted.push(current);
    }
    if let Some(unknown) = wanted.iter().find(|context| !known.contains(context)) {
        bail!(Usage(format!("the kubeconfig has no context `{unknown}`; give --context, from: {choices}")));
    }
    known.retain(|context| wanted.contains(context));
    Ok(known)
}

fn clusters_file(contexts: &[String]) -> String {
    let mut names = BTreeSet::new();
    let mut text = String::from("# Add `region`, `zones` and labels for policies to select by.\n");
    for context in contexts {
        let name = cluster_name(context, &names);
        let mut object = json!({
            "apiVersion": cluster::API_VERSION,
            "kind": "Cluster",
            "metadata": {"name": name},
            "spec": {"syncMode": "Push"},
        });
        if name != *context {
            object["metadata"]["annotations"] = json!({marks::CONTEXT: context});
        }
        text += &format!("---\n{}", yaml::write(&object));
        names.insert(name);
    }
    text
}

/// Cloud providers' contexts end in the cluster's own name. A name that is empty, too long or taken gets a digest.
fn cluster_name(context: &str, taken: &BTreeSet<String>) -> String {
    let last = context.rsplit(['/', '@']).next().unwrap_or(context).to_lowercase();
    let words: Vec<_> = last.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let plain = words.join("-");
    if (1..=48).contains(&plain.len()) && !taken.contains(&plain) {
        return plain;
    }
    let stem = plain[..plain.len().min(40)].trim_end_matches('-');
    let digest = Digest::of_bytes(context).short();
    format!("{stem}-{}", &digest[..6]).trim_start_matches('-').into()
}
