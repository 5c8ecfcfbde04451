//! Planning from repositories and observations written in the test.

mod canaries;
mod charts;
mod costs;
mod digests;
mod drills;
mod failover;
mod files;
mod gate;
mod hooks;
mod in_use;
mod incremental;
mod lab;
mod moves;
mod order;
mod pods;
mod properties;
mod records;
mod renames;
mod rendering;
mod reviews;
mod rollouts;
mod scheduling;
mod selectors;
mod shop;
mod simulation;
mod stand_ins;
mod traffic;
mod whole;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::api::binding::Binding;
use crate::api::checkpoint::Checkpoint;
use crate::api::identity::Identity;
use crate::desired::Desired;
use crate::interpret::{Answer, Calls, Interpreter, Provider, Request};
use crate::published::Status;
use crate::time::{Timestamp, at_second};
use files::load;

struct NoCalls;

impl Calls for NoCalls {
    fn call(&self, _: &Arc<Provider>, _: &Request) -> Answer<Value> {
        panic!("these repositories have no scripts or webhooks")
    }
}

fn stream(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("{document}\n")).collect()
}

fn yaml(text: &str) -> Value {
    crate::yaml::read_embedded(text).unwrap()
}

fn cluster(name: &str, spec: &str) -> Value {
    let mut spec = yaml(&format!("{{{spec}}}"));
    spec["syncMode"] = "Push".into();
    json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec})
}

fn trio() -> Vec<Value> {
    ["a", "b", "c"].map(|name| cluster(name, "")).into()
}

/// Each replica requests one CPU.
fn deployment(name: &str, replicas: u32) -> Value {
    let container = json!({"name": "app", "image": "app:1", "resources": {"requests": {"cpu": "1"}}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": {"team": "shop"}},
        "spec": {"replicas": replicas, "template": {"spec": {"containers": [container]}}}})
}

fn object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

/// Selects the Deployment of the same name, unless `spec` says otherwise.
fn policy(name: &str, spec: &str) -> Value {
    let mut spec = yaml(&format!("{{{spec}}}"));
    if spec.get("resourceSelectors").is_none() {
        spec["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]);
    }
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"name": name}, "spec": spec})
}

const EVENLY: &str = "replicaScheduling: {replicaSchedulingType: Divided}";
const BY_ROOM: &str = "replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}";
const AGGREGATED: &str = "replicaScheduling: {replicaDivisionPreference: Aggregated}";

/// A repository, what is observed, and a clock. Each plan is observed by the next.
#[derive(Default)]
struct Bench {
    desired: Arc<Desired>,
    observed: Observed,
    options: Options,
    planner: Planner,
    second: i64,
    /// Compares each plan with one made from nothing, which doubles the time.
    checks_fresh_plans: bool,
}

impl Bench {
    fn new(parts: &[&[Value]]) -> Self {
        let mut bench = Self::default();
        bench.commit(parts);
        bench
    }

    fn commit(&mut self, parts: &[&[Value]]) {
        self.desired = load(&[("all.json", &stream(&parts.concat()))]).unwrap().into();
    }

    fn set_status(&mut self, name: &str, status: Value) {
        let (mut read, mut problems) = (Status::default(), Vec::new());
        read.read_file(
            "",
            json!({"kind": "Cluster", "metadata": {"name": name}, "status": status}).to_string().as_bytes(),
            &mut problems,
        );
        assert_eq!(problems, []);
        self.observed.clusters.entry(name.into()).or_default().status = read.clusters[name].1.status.clone();
    }

    fn edit_bindings(&mut self, mut edit: impl FnMut(&mut Binding)) {
        for (key, mut binding) in self.observed.bindings.clone() {
            edit(Arc::make_mut(&mut binding));
            self.observed.bindings.insert(key, binding);
        }
    }

    fn set_free_cpus(&mut self, free: &[(&str, u32)]) {
        for (name, cpus) in free {
            self.set_status(name, json!({"resourceSummary": {"allocatable": {"cpu": cpus, "pods": 1000}}}));
        }
    }

    fn plan(&mut self) -> Plan {
        let interpreter = Interpreter::new(&self.desired, self.observed.apis(), Arc::new(NoCalls));
        let (desired, observed, options) = (&self.desired, &self.observed, &self.options);
        let inputs = Inputs { desired, observed, interpreter: &interpreter, options, now: at_second(self.second) };
        self.planner.update(&inputs);
        let plan = self.planner.plan().clone();
        if self.checks_fresh_plans
            && let Some(difference) = plan.difference_from(&super::plan(&inputs))
        {
            panic!("the incremental plan differs from a fresh one: {difference}");
        }
        self.observed = Observed { live: std::mem::take(&mut self.observed.live), ..plan.observed() };
        plan
    }

    /// Plans, and gives one template's copies as `a=2 b=1`.
    fn placed(&mut self, name: &str) -> String {
        placed(&self.plan(), name)
    }
}

fn manifest(plan: &Plan, cluster: &str, name: &str) -> Option<Value> {
    let works = &plan.clusters[cluster].work_set.works;
    works.iter().find(|(identity, _)| &*identity.name == name).map(|(_, work)| work.manifest.object())
}

fn placed(plan: &Plan, name: &str) -> String {
    let copies = plan.clusters.keys().filter_map(|cluster| {
        let replicas = manifest(plan, cluster, name)?["spec"]["replicas"].as_u64();
        Some(replicas.map_or(cluster.clone(), |replicas| format!("{cluster}={replicas}")))
    });
    copies.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(plan: &Plan, words: &str) {
    assert!(
        plan.problems.iter().any(|problem| problem.to_string().contains(words)),
        "{words:?} is not in {:#?}",
        plan.problems
    );
}
