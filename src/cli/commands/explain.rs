//! `explain`: plans with tracing on for one template, or for the objects of one Helm release, and prints the traces.

use anyhow::{Result, anyhow};
use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::api::kinds::guess_plural;
use flotilla_core::desired::Desired;
use flotilla_core::problem::closest;
use flotilla_core::review::explain::explain;
use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::flags::shared::Shared;
use crate::cli::offline::OfflineFlags;
use crate::cli::output::{TextOrJson, report};

const SHORT_NAMES: [(&str, &str); 18] = [
    ("cj", "cronjob"),
    ("cm", "configmap"),
    ("crd", "customresourcedefinition"),
    ("deploy", "deployment"),
    ("ds", "daemonset"),
    ("hpa", "horizontalpodautoscaler"),
    ("hr", "helmrelease"),
    ("ing", "ingress"),
    ("netpol", "networkpolicy"),
    ("ns", "namespace"),
    ("pdb", "poddisruptionbudget"),
    ("po", "pod"),
    ("pv", "persistentvolume"),
    ("pvc", "persistentvolumeclaim"),
    ("rs", "replicaset"),
    ("sa", "serviceaccount"),
    ("sts", "statefulset"),
    ("svc", "service"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The template, such as deployment/web
    #[arg(value_name = "KIND/NAME")]
    target: Target,
    /// Its namespace [default: any]
    #[arg(long, short)]
    namespace: Option<String>,
    /// A URL or a path
    #[arg(long, default_value = ".")]
    repo: String,
    #[arg(long, short, default_value = "text")]
    output: TextOrJson,
    #[command(flatten)]
    offline: Shared<OfflineFlags>,
}

#[derive(Clone)]
struct Target {
    /// In lower case.
    kind: String,
    name: String,
}

impl std::str::FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once('/').ok_or("write KIND/NAME, such as deployment/web")?;
        Ok(Self { kind: kind.to_lowercase(), name: name.into() })
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    let inputs = args.offline.read(&args.repo).await?;
    let Some(desired) = inputs.desired_or_report() else { return Ok(Exit::Failure) };
    let found = args.find_templates(desired);
    if found.is_empty() {
        // The object may be missing because its chart did not render.
        report(&desired.rendered_releases.iter().flat_map(|release| release.problems.clone()).collect::<Vec<_>>());
        return Err(args.not_found(desired));
    }
    let mut planner = args.offline.planner();
    planner.options.explain = found.into_iter().collect();
    let plan = planner.plan(desired, &inputs.observed).await?;
    let explanations: Vec<_> = plan.traces.iter().map(|(key, trace)| explain(&plan, key, trace)).collect();
    let text = || explanations.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    args.output.print(text, || json!({"formatVersion": 1, "templates": explanations}))?;
    let problems: Vec<_> = explanations.into_iter().flat_map(|explanation| explanation.problems).collect();
    Ok(Exit::success_if(report(&problems)))
}

impl Args {
    fn find_templates(&self, desired: &Desired) -> Vec<Identity> {
        let mut found: Vec<_> = self.candidates(desired).filter(|identity| self.has_name(identity)).cloned().collect();
        // A release is explained by its objects.
        for template in desired.templates.iter() {
            let Some(part) = &template.part else { continue };
            let release = &part.release.template.identity;
            if self.has_kind(release) && self.has_name(release) && self.has_namespace(release) {
                found.push(template.identity.clone());
            }
        }
        found
    }

    /// The templates of the target's kind that are in its namespace, or in none.
    fn candidates<'a>(&self, desired: &'a Desired) -> impl Iterator<Item = &'a Identity> {
        desired
            .templates
            .iter()
            .map(|template| &template.identity)
            .filter(|identity| self.has_kind(identity))
            .filter(|identity| identity.namespace.is_empty() || self.has_namespace(identity))
    }

    fn has_kind(&self, identity: &Identity) -> bool {
        names_kind(&self.target.kind, &identity.kind)
    }

    fn has_name(&self, identity: &Identity) -> bool {
        *identity.name == *self.target.name
    }

    fn has_namespace(&self, identity: &Identity) -> bool {
        self.namespace.as_deref().is_none_or(|namespace| namespace == &*identity.namespace)
    }

    fn not_found(&self, desired: &Desired) -> anyhow::Error {
        let Target { kind, name } = &self.target;
        let suggestion = closest(name, self.candidates(desired).map(|identity| &*identity.name));
        let hint = suggestion.map(|name| format!("; did you mean {kind}/{name}?")).unwrap_or_default();
        let scope = self.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        anyhow!("the repository has no {kind}/{name}{scope}{hint}")
    }
}

/// kubectl's ways of naming a kind: singular, plural or short, with or without its group.
fn names_kind(word: &str, kind: &GroupKind) -> bool {
    let (name, group) = word.split_once('.').unwrap_or((word, &kind.group));
    let singular = kind.kind.to_lowercase();
    let is_short_name = SHORT_NAMES.iter().any(|(short, long)| *short == name && *long == singular);
    let is_named = name == singular || name == guess_plural(&kind.kind) || is_short_name;
    is_named && group == &*kind.group
}
