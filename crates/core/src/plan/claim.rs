//! Which policy gets each template, and the record that the later steps fill in for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::render::Facts;
use super::slice::Ties;
use super::{Bound, Inputs, Plan, Trace};
use crate::api::binding::Binding;
use crate::api::cluster::Cluster;
use crate::api::identity::{BindingKey, Identity};
use crate::api::marks;
use crate::api::object::Head;
use crate::api::propagation::{ConflictResolution, PropagationSpec};
use crate::api::selector::{ResourceSelector, Specificity, best_match};
use crate::desired::{Configured, OverridePolicy, Policy, Template, differing};
use crate::jsonpath::JsonPath;
use crate::problem::{Code, Problem};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// No policy wants it. Its copies stay, unless they came only as dependencies.
    Unclaimed,
    /// Fleet or a label keeps it from members. Its copies stay.
    Skipped,
    /// It cannot be planned just now. Its copies and its binding stay as they are.
    Frozen,
    /// Its binding says where it belongs.
    Bound,
}

pub type Overrides<'a> = Rc<[&'a Arc<OverridePolicy>]>;

/// What one cluster's copy is rendered from.
#[derive(Clone)]
pub struct Source<'a> {
    pub template: &'a Arc<Template>,
    pub overrides: Overrides<'a>,
    pub cluster: &'a Cluster,
}

/// What a cluster gets in place of the template as it is now.
#[derive(Clone)]
pub enum Held<'a> {
    At(Source<'a>),
    /// The version that it runs has no such object.
    Absent,
    /// It keeps whatever it has.
    Unknown,
}

#[derive(Clone)]
pub struct Entry<'a> {
    pub key: BindingKey,
    pub template: &'a Arc<Template>,
    pub policy: Option<&'a Policy>,
    pub state: State,
    pub binding: Binding,
    pub facts: Option<Arc<Facts>>,
    pub divided: bool,
    /// Its result depends on its last one, so its copies carry a stamp.
    pub stateful: bool,
    /// Clusters whose copy is neither written nor removed.
    pub untouched: BTreeSet<String>,
    /// Clusters that it, or a workload that needs it, was evicted from.
    pub evicted: BTreeMap<String, Timestamp>,
    /// The entries that refer to this one.
    pub dependants: Vec<usize>,
    /// Those of them that take it along.
    pub pulled_by: Vec<usize>,
    /// It has no policy but its release's.
    pub inherits: bool,
    /// It goes wherever its release's workloads do.
    pub follows: bool,
    /// The name of the rollout policy that its changes go through.
    pub rollout: Option<String>,
    /// It has left Git, and is planned only for the clusters that a rollout holds back.
    pub is_retired: bool,
    pub held: BTreeMap<String, Held<'a>>,
    pub overwrite: bool,
    pub preserve: bool,
    pub problems: Vec<Problem>,
    pub trace: Option<Trace>,
}

impl<'a> Entry<'a> {
    pub fn template_on(&self, cluster: &str) -> &'a Template {
        if let Some(Held::At(source)) = self.held.get(cluster) { source.template } else { self.template }
    }

    pub fn is_absent_from(&self, cluster: &str) -> bool {
        matches!(self.held.get(cluster), Some(Held::Absent))
    }

    /// The clusters that should hold a copy now.
    pub fn homes(&self) -> impl Iterator<Item = &String> {
        self.binding.destinations().filter(|name| !self.is_absent_from(name))
    }

    /// The count that Git asks for. `None` for a kind without replicas.
    pub fn replicas(&self) -> Option<u32> {
        Some(self.facts.as_ref()?.workload.as_ref()?.replicas)
    }

    pub fn fail(&mut self, code: Code, cause: impl std::fmt::Display, hint: impl Into<String>) {
        self.problems.push(
            Problem::error(code, &self.template.origin.at, format!("{}: {cause}", self.key), hint)
                .about(&self.key.identity),
        );
    }

    pub fn warn(&mut self, code: Code, cause: impl std::fmt::Display, hint: impl Into<String>) {
        self.problems.push(
            Problem::warning(code, &self.template.origin.at, format!("{}: {cause}", self.key), hint)
                .about(&self.key.identity),
        );
    }

    pub fn note(&mut self, note: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.notes.push(note());
        }
    }

    pub fn finish(mut self, inputs: &Inputs, ties: Option<Ties>, plan: &mut Plan) {
        if let Some(trace) = self.trace.take() {
            plan.traces.insert(
                self.key.clone(),
                Trace { replicas: self.replicas(), problems: self.problems.clone(), ..trace },
            );
        }
        plan.problems.append(&mut self.problems);
        let is_placed = self.binding.destinations().next().is_some();
        if is_placed || !self.binding.status.conditions.is_empty() {
            let absent = self.binding.destinations().filter(|name| self.is_absent_from(name)).cloned().collect();
            let same = inputs.observed.bindings.get(&self.key).filter(|stored| ***stored == self.binding);
            let binding = same.cloned().unwrap_or_else(|| Arc::new(self.binding));
            let rules = self.policy.into_iter().flat_map(super::failover::state_rules);
            let preserved_state = rules.filter_map(|rule| JsonPath::parse(&rule.json_path)).collect();
            let bound = Bound { binding, template: self.template.clone(), absent, preserved_state, ties };
            plan.bindings.insert(self.key, Arc::new(bound));
        }
    }
}

/// The entries of one identity.
pub fn variants<'e, 'a>(entries: &'e [Entry<'a>], identity: &Identity) -> &'e [Entry<'a>] {
    let rest = &entries[entries.partition_point(|entry| entry.key.identity < *identity)..];
    &rest[..rest.iter().take_while(|entry| entry.key.identity == *identity).count()]
}

/// Finds the policies that might select an object without trying them all.
pub struct Index<'a, T>(HashMap<NamespaceKindName<'a>, Vec<&'a Arc<Configured<T>>>>);

/// An empty part stands for any.
type NamespaceKindName<'a> = (&'a str, &'a str, &'a str);

impl<'a, T> Index<'a, T> {
    pub fn new(policies: &'a [Arc<Configured<T>>], selectors: fn(&T) -> &[ResourceSelector]) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for policy in policies {
            let selectors = selectors(&policy.spec);
            let keys = selectors.iter().map(|selector| (selector.kind.as_str(), selector.name.as_str()));
            for (kind, name) in keys.chain(selectors.is_empty().then_some(("", ""))) {
                index.entry((&*policy.identity.namespace, kind, name)).or_default().push(policy);
            }
        }
        Self(index)
    }

    /// In order of identity.
    pub fn candidates(&self, template: &'a Template) -> Vec<&'a Arc<Configured<T>>> {
        let (kind, name) = (&*template.identity.kind.kind, &*template.identity.name);
        let keys =
            ["", &*template.identity.namespace].map(|scope| [(scope, kind, name), (scope, kind, ""), (scope, "", "")]);
        let found = keys.as_flattened().iter().filter_map(|key| self.0.get(key)).flatten().copied();
        let mut found: Vec<_> = found.filter(|policy| template.is_seen_by(policy)).collect();
        found.sort_by_key(|policy| (&policy.identity, &policy.path));
        found.dedup_by(|a, b| Arc::ptr_eq(a, b));
        found
    }
}

/// An entry for each binding key, in order.
pub fn claim<'a>(inputs: &Inputs<'a>, plan: &mut Plan) -> Vec<Entry<'a>> {
    let index = Index::new(&inputs.desired.policies, |spec| &spec.resource_selectors);
    let mut entries: Vec<Entry> =
        inputs.desired.templates.iter().map(|template| entry(inputs, &index, template)).collect();
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    // Variants that one policy claims are not variants after all.
    entries.dedup_by(|later, first| {
        let is_repeat = later.key == first.key;
        if is_repeat && later.template.digest != first.template.digest {
            plan.problems.push(differing(&first.key.identity, &first.template.origin.at, &later.template.origin.at));
            first.state = State::Frozen;
        }
        is_repeat
    });
    entries
}

/// The policies that select a template, the winner first.
pub fn contenders<'a>(
    index: &Index<'a, PropagationSpec>,
    template: &'a Template,
) -> Vec<(&'a Arc<Policy>, Specificity)> {
    let matching =
        |policy: &'a Arc<Policy>| Some((policy, best_match(&policy.spec.resource_selectors, &template.object)?));
    let mut contenders: Vec<_> = index.candidates(template).into_iter().filter_map(matching).collect();
    contenders.sort_by_key(|(policy, specificity)| {
        let is_namespaced = !policy.identity.namespace.is_empty();
        (Reverse((policy.path.len(), is_namespaced, policy.spec.priority, *specificity)), &policy.identity.name)
    });
    contenders
}

fn entry<'a>(inputs: &Inputs, index: &Index<'a, PropagationSpec>, template: &'a Arc<Template>) -> Entry<'a> {
    tracing::trace!("planning {}", template.identity);
    let mut contenders = contenders(index, template);
    contenders.retain(|(_, specificity)| template.part.is_none() || *specificity == Specificity::Name);
    contenders.retain(|_| template.derived_from().is_none());
    let release = template.part.as_ref().filter(|_| contenders.is_empty()).map(|part| &part.release);
    let inherits = release.is_some();
    contenders.extend(release.into_iter().flat_map(|release| self::contenders(index, &release.template)));
    let policy = contenders.first().map(|&(policy, _)| policy.as_ref());
    let identity = &template.identity;
    let key = BindingKey {
        identity: identity.clone(),
        path: match (policy.map_or(&template.variant, |policy| &policy.path), &template.part) {
            (path, Some(part)) if part.is_shared => format!("{path}@{}", part.release.name()).into(),
            (path, _) => path.clone(),
        },
    };
    let mut binding = Binding::default();
    binding.spec.path = key.path.to_string();
    binding.spec.policy = policy.map(|policy| policy.identity.to_string()).unwrap_or_default();
    binding.spec.resource = template.reference();
    binding.spec.release = template.release_name();
    let trace = || Trace {
        template: template.clone(),
        replicas: None,
        contenders: contenders.iter().map(|(policy, specificity)| (Arc::clone(policy), *specificity)).collect(),
        attempts: Vec::new(),
        notes: Vec::new(),
        changes: BTreeMap::new(),
        problems: Vec::new(),
    };
    let mut entry = Entry {
        key,
        template,
        policy,
        state: if policy.is_some() { State::Bound } else { State::Unclaimed },
        binding,
        facts: None,
        divided: false,
        stateful: false,
        untouched: BTreeSet::new(),
        evicted: BTreeMap::new(),
        dependants: Vec::new(),
        pulled_by: Vec::new(),
        inherits,
        follows: false,
        rollout: None,
        is_retired: false,
        held: BTreeMap::new(),
        overwrite: policy.is_some_and(|policy| policy.spec.conflict_resolution == ConflictResolution::Overwrite),
        preserve: policy.is_some_and(|policy| policy.spec.preserve_resources_on_deletion),
        problems: Vec::new(),
        trace: inputs.options.explain.contains(identity).then(trace),
    };
    if let Some(part) = &template.part {
        entry.note(|| format!("It is rendered by {}.", part.release.template.identity));
        if inherits && policy.is_some() {
            entry.note(|| "No policy selects it by name, so it has its release's.".into());
        }
    }
    if let Some((cause, hint)) = reason_to_skip(inputs, template) {
        entry.warn(Code::Skipped, format_args!("skipped, because {cause}"), hint);
        (entry.state, entry.policy) = (State::Skipped, None);
    }
    entry
}

fn reason_to_skip(inputs: &Inputs, template: &Template) -> Option<(&'static str, &'static str)> {
    let (fleet, identity) = (&inputs.desired.fleet, &template.identity);
    let namespace = if identity.kind.is_namespace() { &identity.name } else { &identity.namespace };
    let is_reserved = &*identity.namespace == "kube-system"
        && identity.kind.pair() == ("", "ConfigMap")
        && (&*identity.name == "extension-apiserver-authentication" || identity.name.starts_with(marks::RECORD_PREFIX));
    if is_reserved {
        Some(("each cluster keeps its own", "remove it"))
    } else if fleet.skips_api(template.api_version(), &identity.kind.kind) {
        Some(("its API is never propagated", "see skippedAPIs in the Fleet; Events and Leases are always skipped"))
    } else if fleet.skips_namespace(namespace) {
        Some(("its namespace is never propagated", "set skippedNamespaces in the Fleet; the default is kube-.*"))
    } else if template.object.label(marks::KARMADA_CLAIMED_BY).is_some_and(|claimant| !claimant.is_empty()) {
        Some(("a label says that another controller claims it", "remove the claimed-by label"))
    } else {
        None
    }
}
