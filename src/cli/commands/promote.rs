//! `promote`: a live object and what it refers to become templates, with a policy that adopts them where they are.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use flotilla_cluster::client::Api;
use flotilla_cluster::inspect::clean::template_of;
use flotilla_cluster::inspect::query::{Scope, Shape, Target, resolve, targets};
use flotilla_core::api::identity::Identity;
use flotilla_core::api::marks;
use flotilla_core::api::names::is_dns_subdomain;
use flotilla_core::interpret::references_of;
use flotilla_core::json::{controller, differences, label, text};
use flotilla_core::problem::printable;
use flotilla_core::yaml;
use serde_json::{Value, json};

use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::reach::CallerAccessFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::offline::OfflineFlags;
use crate::cli::output::say;
use crate::cli::working_tree::WorkingTreeFlags;

#[derive(clap::Args)]
pub struct Args {
    /// `KIND/NAME` or `KIND NAME`
    #[arg(required = true, value_name = "WHAT")]
    words: Vec<String>,
    /// The Cluster that has it
    #[arg(long, short = 'C')]
    cluster: String,
    /// [default: the namespace of the cluster's context]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Leave out the ConfigMaps, service account and claims that it refers to
    #[arg(long)]
    no_dependencies: bool,
    /// The file to write, from the repository's root [default: NAMESPACE/NAME-KIND.yaml]
    #[arg(long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    tree: WorkingTreeFlags,
    #[command(flatten)]
    caller: Shared<CallerAccessFlags>,
    #[command(flatten)]
    offline: Shared<OfflineFlags>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let target = match &targets(&args.words).map_err(Usage)?[..] {
        [only] if only.name.is_some() => only.clone(),
        _ => bail!(Usage::new("give one object, such as `deploy/web`")),
    };
    let tree = args.tree.open().await?;
    let known: Vec<_> = tree.desired.templates.iter().map(|template| template.identity.clone()).collect();
    let api = Api::new(tree.cluster(&args.cluster)?, args.caller.access());
    let live = find(&api, target, args.namespace.clone()).await?;
    let live = live.with_context(|| format!("{} has no {}; check -n", args.cluster, args.words.join(" ")))?;
    let root = Identity::of(&live);
    if let Some(why) = obstacle(&root, &live, &known) {
        bail!("{root} {why}");
    }
    let mut templates = vec![template_of(&live)];
    if !args.no_dependencies {
        templates.extend(dependencies(&api, &live, &root, &known).await?);
    }

    let name = policy_name(&root)?;
    let policy = policy(&name, &root, &templates, &args.cluster);
    let file = match &args.file {
        Some(file) => file.clone(),
        None => args.tree.fleet_folder().join(&*root.namespace).join(format!("{name}.yaml")),
    };
    let documents: Vec<_> = templates.iter().chain([&policy]).map(yaml::write).collect();
    tree.create(&file, &documents.join("---\n"))?;
    check_adoption(&args, &templates).await.context("the file is written, but do not push it as it is")?;
    args.tree.finish_new_file(|desired| desired.templates.iter().any(|template| template.identity == root)).await
}

async fn find(api: &Api, target: Target, namespace: Option<String>) -> Result<Option<Value>> {
    let scope = Scope { namespace, ..Scope::default() };
    let queries = resolve(api, std::slice::from_ref(&target), &scope).await?.queries;
    let [(_, query)] = &queries[..] else { bail!("`{}` is not a kind that {} serves", target.kind, api.cluster.name) };
    Ok(query.fetch(api, Shape::Objects).await?.pop())
}

/// Why an object cannot become a template. With a null `live`, only what the identity shows is checked.
fn obstacle(identity: &Identity, live: &Value, known: &[Identity]) -> Option<String> {
    if known.contains(identity) {
        Some("is in the repository already".into())
    } else if identity.kind.is_secret() {
        Some("is a Secret, which is never written to Git in the clear; add it with SOPS".into())
    } else if let Some(owner) = controller(live) {
        Some(format!("is controlled by {} {}", text(&owner["kind"]), text(&owner["name"])))
    } else if let Some(fleet) = label(live, marks::FLEET) {
        Some(format!("is managed by the fleet `{fleet}`"))
    } else if identity.kind.is_namespace() {
        Some("would go to every cluster; write it by hand".into())
    } else if identity.kind.runs_once() {
        Some("runs once, and cannot be adopted".into())
    } else {
        None
    }
}

/// Templates for the objects that `live` refers to. Says which objects are left out, and why.
async fn dependencies(api: &Api, live: &Value, root: &Identity, known: &[Identity]) -> Result<Vec<Value>> {
    let mut templates = Vec::new();
    for used in references_of(live) {
        // Every namespace gets these from its cluster.
        if matches!((&*used.kind, &*used.name), ("ConfigMap", "kube-root-ca.crt") | ("ServiceAccount", "default")) {
            continue;
        }
        let identity = Identity::new(&used.api_version, &used.kind, &root.namespace, &used.name);
        let leave_out = |why: &str| say(printable(&format!("Left out: {identity} {why}.")));
        // Checked before the object is read, so that a Secret is never fetched.
        if let Some(why) = obstacle(&identity, &Value::Null, known) {
            leave_out(&why);
            continue;
        }
        let kind = format!("{}.{}", used.kind.to_lowercase(), identity.kind.group);
        let target = Target { kind, name: Some(used.name) };
        let Some(found) = find(api, target, Some(root.namespace.to_string())).await? else {
            leave_out("does not exist");
            continue;
        };
        match obstacle(&identity, &found, known) {
            Some(why) => leave_out(&why),
            None => templates.push(template_of(&found)),
        }
    }
    Ok(templates)
}

/// Other policies, or a taint, can place or change the templates, and that would restart or move what runs.
async fn check_adoption(args: &Args, templates: &[Value]) -> Result<()> {
    let inputs = args.offline.read(&args.tree.repo).await?;
    let desired = inputs.desired_or_report().context("the working tree does not load")?;
    let plan = args.offline.planner().plan(desired, &inputs.observed).await?;
    for template in templates {
        let identity = Identity::of(template);
        let hint = format!("`flotilla explain {}/{}` says why", identity.kind.kind, identity.name);
        let destinations = plan.clusters.keys().filter(|cluster| plan.work(cluster, &identity).is_some()).count();
        match plan.work(&args.cluster, &identity) {
            Some(work) if destinations == 1 => {
                let changed = differences(template, &work.manifest.object());
                if let Some(field) = changed.iter().find(|field| !field.starts_with("/metadata")) {
                    bail!("{identity} would have its {field} changed; {hint}");
                }
            }
            _ => {
                // A file that Flotilla does not read gets a better message from `finish_new_file`.
                let is_read = desired.templates.iter().any(|known| known.identity == identity);
                ensure!(!is_read, "{identity} would not be placed on {} alone; {hint}", args.cluster);
            }
        }
    }
    Ok(())
}

fn policy_name(root: &Identity) -> Result<String> {
    let name = format!("{}-{}", root.name, root.kind.kind)
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    ensure!(is_dns_subdomain(&name), "no policy can be named `{name}`; write this template by hand");
    Ok(name)
}

fn policy(name: &str, root: &Identity, templates: &[Value], cluster: &str) -> Value {
    let selector = |object: &Value| json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object["metadata"]["name"]});
    let (kind, metadata) = match &*root.namespace {
        "" => ("ClusterPropagationPolicy", json!({"name": name})),
        namespace => ("PropagationPolicy", json!({"name": name, "namespace": namespace})),
    };
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": {
        "resourceSelectors": templates.iter().map(selector).collect::<Vec<_>>(),
        "conflictResolution": "Overwrite",
        "placement": {"clusterAffinity": {"clusterNames": [cluster]}},
    }})
}
