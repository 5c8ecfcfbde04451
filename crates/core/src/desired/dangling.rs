//! Warnings for clusters and folders that policies name and the repository lacks.
//!
//! A misspelt name matches nothing, which is legal and almost never meant.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::config::Config;
use super::definitions::{ConfigEntry, Definition};
use super::lists::Differences;
use super::state::Desired;
use super::template::Template;
use crate::api::affinity::ClusterAffinity;
use crate::api::cluster::Cluster;
use crate::api::identity::BindingKey;
use crate::api::marks;
use crate::api::placement::Placement;
use crate::counts::Counts;
use crate::map::{self, Map};
use crate::paths::self_and_folders;
use crate::problem::{Code, Location, Problem, closest};

#[derive(Clone, Default)]
pub(super) struct Dangling {
    /// The file of each template and release.
    files: Counts<Arc<str>>,
    /// By the config that they are about.
    warnings: Map<BindingKey, Vec<Problem>>,
}

impl Dangling {
    /// Checks the configs that a change bears on, and returns the warnings of all.
    pub fn check(
        &mut self,
        last: &Desired,
        desired: &Desired,
        configs: &[Arc<ConfigEntry>],
        changed_configs: &Differences<ConfigEntry>,
        changed_templates: &Differences<Template>,
    ) -> Vec<Problem> {
        let folders = self.update_files(changed_templates);
        for entry in &changed_configs.gone {
            self.warnings.remove(&entry.key());
        }
        let last_names = last.clusters.iter().map(|cluster| &cluster.name);
        let mut stale = Vec::new();
        if last_names.eq(desired.clusters.iter().map(|cluster| &cluster.name)) {
            stale.extend(&changed_configs.came);
            if !folders.is_empty() {
                stale.extend(configs.iter().filter(|entry| folders.contains(&**entry.variant())));
            }
        } else {
            stale.extend(configs);
        }
        for entry in stale {
            let mut warnings = unknown_clusters(entry, &desired.clusters);
            warnings.extend(self.empty_folder(entry));
            map::set(&mut self.warnings, &entry.key(), if warnings.is_empty() { None } else { Some(warnings) });
        }
        if desired.clusters.is_empty() {
            let hint = "add a Cluster for each member; see docs/tutorial.md";
            return vec![Problem::warning(
                Code::NoCluster,
                &Location::default(),
                "the repository has no Cluster",
                hint,
            )];
        }
        self.warnings.values().flatten().cloned().collect()
    }

    /// Returns the folders around each file that has gained its first template or lost its last.
    fn update_files<'a>(&mut self, changes: &'a Differences<Template>) -> BTreeSet<&'a str> {
        let before = self.files.clone();
        for template in &changes.came {
            self.files.add(template.file.clone());
        }
        for template in &changes.gone {
            self.files.remove(&template.file);
        }
        let files = changes.all().map(|template| &template.file);
        let changed = files.filter(|file| before.contains(file) != self.files.contains(file));
        changed.flat_map(|file| self_and_folders(file)).collect()
    }

    fn empty_folder(&self, entry: &ConfigEntry) -> Option<Problem> {
        let path = entry.variant();
        let is_confined = !path.is_empty() && matches!(entry.config, Config::Policy(_) | Config::Override(_));
        if !is_confined || self.files.contains(path) || self.files.has_key_starting_with(&format!("{path}/")) {
            return None;
        }
        let cause = format!("{}: the folder `{path}` has no templates", marks::PATH);
        let hint = "write the folder from the root of --path";
        Some(Problem::warning(Code::SelectsNothing, &entry.origin().at, cause, hint).about(entry.identity()))
    }
}

fn unknown_clusters(entry: &ConfigEntry, clusters: &[Arc<Cluster>]) -> Vec<Problem> {
    let (field, named) = match &entry.config {
        Config::Policy(policy) => ("spec.placement", names_in(affinities_of(&policy.spec.placement))),
        Config::Override(policy) => ("spec", names_in(policy.spec.rules().filter_map(|rule| rule.target))),
        Config::Rollout(policy) => {
            let stages = policy.spec.stages.iter().map(|stage| &stage.cluster_affinity);
            let windows = policy.spec.windows.iter().map(|window| &window.cluster_affinity);
            ("spec", names_in(stages.chain(windows)))
        }
        Config::Registry(registry) => ("spec.targetCluster", names_in([&registry.spec.target_cluster])),
        Config::SharedService(shared) => {
            ("spec", shared.spec.providers().into_iter().chain(shared.spec.consumers()).collect())
        }
        _ => return Vec::new(),
    };
    let mut problems = Vec::new();
    for name in named {
        if clusters.binary_search_by(|cluster| cluster.name.cmp(name)).is_ok() {
            continue;
        }
        let hint = match closest(name, clusters.iter().map(|cluster| cluster.name.as_str())) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "add the Cluster, or remove the name".into(),
        };
        let cause = format!("no Cluster is named `{name}`");
        let problem = Problem::warning(Code::UnknownCluster, &entry.origin().locate(field), cause, hint);
        problems.push(problem.about(entry.identity()).on(name));
    }
    problems
}

fn affinities_of(placement: &Placement) -> Vec<&ClusterAffinity> {
    let mut affinities = Vec::from_iter(&placement.cluster_affinity);
    for term in &placement.cluster_affinities {
        affinities.push(&term.affinity);
        affinities.extend(term.overflow.iter().map(|tier| &tier.affinity));
    }
    if let Some(scheduling) = &placement.replica_scheduling
        && let Some(weights) = &scheduling.weight_preference
    {
        affinities.extend(weights.static_weight_list.iter().map(|rule| &rule.target_cluster));
    }
    affinities
}

fn names_in<'a>(affinities: impl IntoIterator<Item = &'a ClusterAffinity>) -> BTreeSet<&'a String> {
    affinities.into_iter().flat_map(|affinity| affinity.cluster_names.iter().chain(&affinity.exclude)).collect()
}
