//! Joining a revision's files into one [`Desired`], and checking them against each other.

use std::collections::btree_map::{BTreeMap, Entry};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::config::{Config, Configured};
use super::contents::Contents;
use super::manifest::Manifest;
use super::state::{Desired, Scopes};
use super::template::{Release, Template};
use super::{dangling, prerequisites};
use crate::api::cluster::Cluster;
use crate::api::identity::{BindingKey, GroupKind, Identity};
use crate::api::kinds;
use crate::api::object::Object;
use crate::json::text;
use crate::paths::is_within;
use crate::problem::{Code, Location, Problem};

impl Desired {
    /// A revision with any error is refused whole, with all its problems.
    pub fn assemble(contents: &Contents, scopes: &Scopes) -> Result<Self, Vec<Problem>> {
        let mut desired = Self { problems: contents.problems.clone(), ..Self::default() };
        desired.problems.extend(contents.files.iter().flat_map(|file| file.problems.iter().cloned()));
        desired.add_configs(contents.files.iter().flat_map(|file| &file.configs), &contents.joined);
        desired.add_templates(contents, scopes);
        // A file that failed may hold the very cluster or folder that these would miss.
        if !desired.problems.iter().any(Problem::is_error) {
            desired.problems.extend(dangling::check(&desired));
            desired.problems.extend(prerequisites::check(&desired));
        }
        desired.problems.sort();
        if desired.problems.iter().any(Problem::is_error) { Err(desired.problems) } else { Ok(desired) }
    }

    fn add_configs<'a>(&mut self, configs: impl Iterator<Item = &'a Config>, joined: &[Arc<Cluster>]) {
        let mut clusters = Vec::new();
        let mut fleets = Vec::new();
        for config in configs {
            match config.clone() {
                Config::Cluster(configured, cluster) => {
                    clusters.push(configured);
                    self.clusters.push(cluster);
                }
                Config::Fleet(fleet) => fleets.push(fleet),
                Config::Release => {}
                Config::Policy(policy) => self.policies.push(policy),
                Config::Override(policy) => self.overrides.push(policy),
                Config::Rollout(policy) => self.rollouts.push(policy),
                Config::TaintPolicy(policy) => self.taint_policies.push(policy),
                Config::Rebalancer(rebalancer) => self.rebalancers.push(rebalancer),
                Config::Customization(customization) => self.customizations.push(customization),
                Config::Webhooks(webhooks) => self.webhooks.push(webhooks),
                Config::Registry(registry) => self.registries.push(registry),
                Config::SharedService(shared) => self.shared_services.push(shared),
            }
        }
        let problems = &mut self.problems;
        deduplicate(&mut clusters, problems);
        deduplicate(&mut fleets, problems);
        deduplicate(&mut self.policies, problems);
        deduplicate(&mut self.overrides, problems);
        deduplicate(&mut self.rollouts, problems);
        deduplicate(&mut self.taint_policies, problems);
        deduplicate(&mut self.rebalancers, problems);
        deduplicate(&mut self.customizations, problems);
        deduplicate(&mut self.webhooks, problems);
        deduplicate(&mut self.registries, problems);
        deduplicate(&mut self.shared_services, problems);
        // The sort is stable, so a declared cluster stays and a discovered one of the same name is dropped.
        self.clusters.extend_from_slice(joined);
        self.clusters.sort_by(|a, b| a.name.cmp(&b.name));
        self.clusters.dedup_by(|a, b| a.name == b.name);
        if let Some((first, others)) = fleets.split_first() {
            self.fleet = first.spec.clone();
            self.fleet_digest = first.digest;
            let cause = format!("a repository has one Fleet, and there is one at {}", first.origin.at);
            problems.extend(others.iter().map(|fleet| {
                Problem::error(Code::DuplicateDefinition, &fleet.origin.at, &cause, "merge the two")
                    .about(&fleet.identity)
            }));
        }
    }

    fn add_templates(&mut self, contents: &Contents, observed: &Scopes) {
        let manifests = || contents.files.iter().flat_map(|file| &file.templates);
        let declared: Scopes = manifests().filter_map(|manifest| scope_defined_by(&manifest.object)).collect();
        let policy_folders: BTreeSet<Arc<str>> = self.policies.iter().map(|policy| policy.path.clone()).collect();
        let template_of = |manifest: &Manifest, is_namespaced| {
            let file = manifest.origin.at.file[contents.root.len()..].trim_start_matches('/');
            // A folder sorts after the folders around it, so the last match is the deepest.
            let variant = policy_folders.iter().rfind(|folder| is_within(file, folder));
            Template::new(manifest, is_namespaced, "default", file.into(), variant.cloned().unwrap_or_default())
        };
        let mut templates = BTreeMap::new();
        for manifest in manifests() {
            let is_namespaced = self.scope_of(GroupKind::of_head(&manifest.object), &declared, observed);
            self.add_once(template_of(manifest, is_namespaced), &mut templates);
        }
        let mut chart_folders = HashMap::new();
        for (manifest, folder) in &contents.releases {
            let template = template_of(manifest, Some(true));
            chart_folders.insert(template.digest, folder);
            self.add_once(template, &mut templates);
        }
        for template in templates.into_values().map(Arc::new) {
            match chart_folders.get(&template.digest) {
                Some(&folder) => self.releases.push(Arc::new(Release { template, folder: folder.clone() })),
                None => self.templates.push(template),
            }
        }
    }

    /// Whether a kind is namespaced. Where only the members can say, their answer is recorded as an assumption.
    fn scope_of(&mut self, kind: GroupKind, declared: &Scopes, observed: &Scopes) -> Option<bool> {
        if let Some(is_namespaced) = kinds::is_namespaced(&kind).or_else(|| declared.get(&kind).copied()) {
            return Some(is_namespaced);
        }
        let assumed = observed.get(&kind).copied();
        self.assumed_scopes.insert(kind, assumed);
        assumed
    }

    /// A template may be written twice only if both are the same.
    fn add_once(&mut self, template: Template, templates: &mut BTreeMap<BindingKey, Template>) {
        match templates.entry(BindingKey { identity: template.identity.clone(), path: template.variant.clone() }) {
            Entry::Vacant(slot) => {
                slot.insert(template);
            }
            Entry::Occupied(first) if first.get().digest == template.digest => {
                self.repeated.insert(template.identity);
            }
            Entry::Occupied(first) => {
                self.problems.push(differing(&template.identity, &first.get().origin.at, &template.origin.at));
            }
        }
    }
}

/// The error for two different definitions of one object.
pub fn differing(identity: &Identity, first: &Location, second: &Location) -> Problem {
    let hint = "remove one, or make them variants with a flotilla.dev/path policy for each folder";
    let cause = format!("{identity} is already defined differently at {first}");
    Problem::error(Code::DuplicateDefinition, second, cause, hint).about(identity)
}

/// Sorts the list and keeps the first of each identity. A repeat that differs is an error.
fn deduplicate<T>(list: &mut Vec<Arc<Configured<T>>>, problems: &mut Vec<Problem>) {
    list.sort_by(|a, b| (&a.identity, &a.path).cmp(&(&b.identity, &b.path)));
    list.dedup_by(|later, first| {
        let is_repeat = later.identity == first.identity && later.path == first.path;
        if is_repeat && later.digest != first.digest {
            let problem = differing(&later.identity, &first.origin.at, &later.origin.at);
            problems.push(Problem { hint: "remove or rename one".into(), ..problem });
        }
        is_repeat
    });
}

/// For a CRD, the kind that it defines and whether that kind is namespaced.
pub fn scope_defined_by(object: &Object) -> Option<(GroupKind, bool)> {
    if !GroupKind::of_head(object).is_crd() {
        return None;
    }
    let spec = &object["spec"];
    let kind = GroupKind { group: text(&spec["group"]).into(), kind: text(&spec["names"]["kind"]).into() };
    Some((kind, spec["scope"] != "Cluster"))
}
