//! One revision's templates, policies and clusters, checked against each other.

use std::collections::btree_map::{BTreeMap, Entry};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::config::{Config, Configured, OverridePolicy, Policy, RolloutPolicy};
use super::helm::{ClusterRender, Release, Rendition};
use super::walk::is_within;
use super::{Contents, Template, yaml::Origin};
use crate::api::registry::RegistrySpec;
use crate::api::services::SharedServiceSpec;

use crate::api::cluster::{Cluster, ClusterSpec};
use crate::api::digest::Digest;
use crate::api::fleet::FleetSpec;
use crate::api::identity::{BindingKey, GroupKind, Identity};
use crate::api::interpreter::{CustomizationSpec, Webhooks};
use crate::api::json::text;
use crate::api::object::Object;
use crate::api::problem::{Location, Problem, closest};
use crate::api::propagation::RebalancerSpec;
use crate::api::taint::TaintPolicySpec;
use crate::api::{kinds, marks};

/// Whether each kind that members serve is namespaced.
pub type Scopes = HashMap<GroupKind, bool>;

/// Every list is in order of identity.
#[derive(Clone, Default)]
pub struct Desired {
    pub templates: Vec<Arc<Template>>,
    pub releases: Vec<Arc<Release>>,
    /// Empty until the releases are expanded, which also adds their objects to `templates`.
    pub renditions: Vec<Arc<Rendition>>,
    pub clusters: Vec<Arc<Cluster>>,
    pub fleet: FleetSpec,
    pub fleet_digest: Digest,
    pub policies: Vec<Arc<Policy>>,
    pub overrides: Vec<Arc<OverridePolicy>>,
    pub rollouts: Vec<Arc<RolloutPolicy>>,
    pub taint_policies: Vec<Arc<Configured<TaintPolicySpec>>>,
    pub rebalancers: Vec<Arc<Configured<RebalancerSpec>>>,
    pub customizations: Vec<Arc<Configured<CustomizationSpec>>>,
    pub webhooks: Vec<Arc<Configured<Webhooks>>>,
    pub registries: Vec<Arc<Configured<RegistrySpec>>>,
    pub shared_services: Vec<Arc<Configured<SharedServiceSpec>>>,
    /// What members had said of the kinds whose scope the repository does not settle.
    pub assumed_scopes: BTreeMap<GroupKind, Option<bool>>,
    /// The templates that are written more than once, alike.
    pub repeated: BTreeSet<Identity>,
    /// Warnings and notices.
    pub problems: Vec<Problem>,
}

impl Desired {
    /// A revision with any error is refused whole, with all its problems.
    pub fn assemble(contents: &Contents, scopes: &Scopes) -> Result<Self, Vec<Problem>> {
        let mut desired = Self { problems: contents.problems.clone(), ..Self::default() };
        desired.problems.extend(contents.files.iter().flat_map(|file| file.problems.iter().cloned()));
        desired.add_configs(contents.files.iter().flat_map(|file| &file.configs), &contents.joined);
        desired.add_templates(contents, scopes);
        // A file that failed may hold the very cluster or folder that these would miss.
        if !desired.problems.iter().any(Problem::is_error) {
            desired.warn_of_dangling_names();
            desired.problems.extend(super::prerequisites::check(&desired));
        }
        desired.problems.sort();
        if desired.problems.iter().any(Problem::is_error) { Err(desired.problems) } else { Ok(desired) }
    }

    /// Whether assembling with these scopes would give the same.
    pub fn agrees_with(&self, scopes: &Scopes) -> bool {
        self.assumed_scopes.iter().all(|(kind, assumed)| scopes.get(kind) == assumed.as_ref())
    }

    /// Whether some chart has yet to be fetched or rendered.
    pub fn is_rendering(&self) -> bool {
        let mut renders = self.renditions.iter().flat_map(|rendition| rendition.clusters.values());
        renders.any(|render| matches!(render, ClusterRender::Pending))
    }

    /// All variants of one identity.
    pub fn templates_of(&self, identity: &Identity) -> &[Arc<Template>] {
        let start = self.templates.partition_point(|template| template.identity < *identity);
        let length = self.templates[start..].iter().take_while(|template| template.identity == *identity).count();
        &self.templates[start..start + length]
    }

    fn add_configs<'a>(&mut self, configs: impl Iterator<Item = &'a Config>, joined: &[Arc<Cluster>]) {
        let (mut clusters, mut fleets) = (Vec::<Arc<Configured<ClusterSpec>>>::new(), Vec::new());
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
        self.clusters.extend_from_slice(joined);
        self.clusters.sort_by(|a, b| a.name.cmp(&b.name));
        self.clusters.dedup_by(|a, b| a.name == b.name);
        if let Some((first, others)) = fleets.split_first() {
            (self.fleet, self.fleet_digest) = (first.spec.clone(), first.digest);
            let cause = format!("a repository has one Fleet, and there is one at {}", first.origin.at);
            problems.extend(others.iter().map(|fleet| Problem::error(&fleet.origin.at, &cause, "merge the two")));
        }
    }

    fn add_templates(&mut self, contents: &Contents, observed: &Scopes) {
        let manifests = || contents.files.iter().flat_map(|file| &file.templates);
        let declared: Scopes = manifests().filter_map(|manifest| scope_defined_by(&manifest.object)).collect();
        let folders: BTreeSet<&Arc<str>> = self.policies.iter().map(|policy| &policy.path).collect();
        let mut templates: BTreeMap<BindingKey, Template> = BTreeMap::new();
        let mut charts = HashMap::new();
        let releases = contents.releases.iter().map(|(release, folder)| (release, Some(folder)));
        for (manifest, folder) in manifests().map(|manifest| (manifest, None)).chain(releases) {
            let kind = GroupKind::of_head(&manifest.object);
            let is_namespaced = kinds::is_namespaced(&kind)
                .or(folder.map(|_| true))
                .or_else(|| declared.get(&kind).copied())
                .or_else(|| *self.assumed_scopes.entry(kind.clone()).or_insert(observed.get(&kind).copied()));
            let file = manifest.origin.at.file[contents.root.len()..].trim_start_matches('/');
            let variant = folders.iter().rfind(|folder| is_within(file, folder)).map_or("".into(), |f| Arc::clone(f));
            let template = Template::new(manifest, is_namespaced, "default", file.into(), variant);
            charts.extend(folder.map(|folder| (template.digest, folder.clone())));
            match templates.entry(BindingKey { identity: template.identity.clone(), path: template.variant.clone() }) {
                Entry::Vacant(slot) => drop(slot.insert(template)),
                Entry::Occupied(first) if first.get().digest == template.digest => {
                    self.repeated.extend([template.identity])
                }
                Entry::Occupied(first) => {
                    self.problems.push(differing(&template.identity, &first.get().origin.at, &template.origin.at))
                }
            }
        }
        for template in templates.into_values().map(Arc::new) {
            match charts.get(&template.digest).cloned() {
                Some(folder) => self.releases.push(Arc::new(Release { template, folder })),
                None => self.templates.push(template),
            }
        }
    }

    /// A misspelt cluster or folder matches nothing, which is legal and almost never meant.
    fn warn_of_dangling_names(&mut self) {
        let names: BTreeSet<&str> = self.clusters.iter().map(|cluster| cluster.name.as_str()).collect();
        if names.is_empty() {
            let hint = "add a Cluster for each member; see docs/tutorial.md";
            return self.problems.push(Problem::warning(&Location::default(), "the repository has no Cluster", hint));
        }
        let mut check = |origin: &Origin, field: &str, named: BTreeSet<&String>| {
            for name in named.into_iter().filter(|name| !names.contains(name.as_str())) {
                let near = closest(name, names.iter().copied()).map(|near| format!("did you mean `{near}`?"));
                let hint = near.unwrap_or("add the Cluster, or remove the name".into());
                self.problems.push(Problem::warning(
                    &origin.locate(field),
                    format!("no Cluster is named `{name}`"),
                    hint,
                ));
            }
        };
        for policy in &self.policies {
            let placement = &policy.spec.placement;
            let weights = placement.replica_scheduling.iter().flat_map(|s| &s.weight_preference);
            let terms = placement.cluster_affinities.iter().flat_map(|term| term.overflow.iter().chain([term]));
            let affinities = (placement.cluster_affinity.iter())
                .chain(terms.map(|term| &term.affinity))
                .chain(weights.flat_map(|weights| &weights.static_weight_list).map(|rule| &rule.target_cluster));
            check(
                &policy.origin,
                "spec.placement",
                affinities.flat_map(|a| a.cluster_names.iter().chain(&a.exclude)).collect(),
            );
        }
        for policy in &self.overrides {
            let targets = policy.spec.rules().filter_map(|rule| rule.target);
            check(&policy.origin, "spec", targets.flat_map(|a| a.cluster_names.iter().chain(&a.exclude)).collect());
        }
        for policy in &self.rollouts {
            let stages = policy.spec.stages.iter().map(|stage| &stage.cluster_affinity);
            let affinities = stages.chain(policy.spec.windows.iter().map(|window| &window.cluster_affinity));
            check(&policy.origin, "spec", affinities.flat_map(|a| a.cluster_names.iter().chain(&a.exclude)).collect());
        }
        for registry in &self.registries {
            let target = &registry.spec.target_cluster;
            check(&registry.origin, "spec.targetCluster", target.cluster_names.iter().chain(&target.exclude).collect());
        }
        for shared in &self.shared_services {
            check(&shared.origin, "spec", shared.spec.providers().into_iter().chain(shared.spec.consumers()).collect());
        }
        let confined = self
            .policies
            .iter()
            .map(|p| (&p.path, &p.origin))
            .chain(self.overrides.iter().map(|p| (&p.path, &p.origin)));
        for (path, origin) in confined.filter(|(path, _)| !path.is_empty()) {
            let releases = self.releases.iter().map(|release| &release.template);
            if !self.templates.iter().chain(releases).any(|template| is_within(&template.file, path)) {
                let cause = format!("{}: the folder `{path}` has no templates", marks::PATH);
                self.problems.push(Problem::warning(&origin.at, cause, "write the folder from the root of --path"));
            }
        }
    }
}

pub fn differing(identity: &Identity, first: &Location, second: &Location) -> Problem {
    let hint = "remove one, or make them variants with a flotilla.dev/path policy for each folder";
    Problem::error(second, format!("{identity} is already defined differently at {first}"), hint)
}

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

pub fn scope_defined_by(object: &Object) -> Option<(GroupKind, bool)> {
    let spec = GroupKind::of_head(object).is_crd().then(|| &object["spec"])?;
    Some((
        GroupKind { group: text(&spec["group"]).into(), kind: text(&spec["names"]["kind"]).into() },
        spec["scope"] != "Cluster",
    ))
}
