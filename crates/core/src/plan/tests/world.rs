//! Modelled members and a virtual clock.

use std::collections::BTreeSet;

use super::pods::{Copies, Pods};
use super::*;
use crate::api::binding::{Health, MemberStatus};
use crate::api::progress::{Decision, RolloutStatus};
use crate::json::text;
use crate::plan::readiness::{ProbeFailure, Probes, condition};

const TICK_SECONDS: i64 = 10;

/// Longer than the failover timers of the tests that wait for a world to settle.
const QUIET_TICKS: usize = 7;

/// Members obey their orders at once, and a copy becomes healthy one tick after it is written, unless its image is `broken`.
/// In a world [with pods](Self::with_pods), those decide its health instead.
pub struct World {
    pub bench: Bench,
    failover: String,
    pub clusters: Vec<Value>,
    pub down: BTreeSet<String>,
    /// Clusters on which nothing becomes healthy.
    pub sick: BTreeSet<String>,
    pub copies: BTreeMap<String, Copies>,
    pods: BTreeMap<String, Pods>,
    pod_changes: usize,
    notes: BTreeMap<String, Checkpoint>,
    /// Members store no notes, as when Flotilla is killed before it can write them.
    pub loses_notes: bool,
    pub history: BTreeMap<String, Arc<Desired>>,
    probes: BTreeMap<String, Probes>,
    pub deletions: usize,
    pub writes: usize,
}

impl World {
    pub fn new(names: &[&str], failover: &str) -> Self {
        let mut bench = Bench::default();
        bench.options.online = true;
        for name in names {
            bench.set_free_cpus(&[(name, 500)]);
        }
        let (down, sick, probes, deletions, writes, notes, loses_notes, history) = Default::default();
        let (clusters, copies) =
            names.iter().map(|name| (cluster(name, ""), (name.to_string(), BTreeMap::new()))).unzip();
        Self {
            bench,
            failover: failover.into(),
            clusters,
            down,
            sick,
            copies,
            pods: BTreeMap::new(),
            pod_changes: 0,
            probes,
            deletions,
            writes,
            notes,
            loses_notes,
            history,
        }
    }

    pub fn with_pods(names: &[&str], failover: &str) -> Self {
        let pods = names.iter().map(|name| (name.to_string(), Pods::default())).collect();
        Self { pods, ..Self::new(names, failover) }
    }

    /// No more pods of a template than `limit` become ready on the cluster.
    pub fn limit_pods(&mut self, name: &str, limit: Option<usize>) {
        self.pods.get_mut(name).unwrap().limit = limit;
    }

    /// A paused member reports, and writes nothing.
    pub fn set_paused(&mut self, name: &str, is_paused: bool) {
        let status = Arc::make_mut(&mut self.bench.observed.clusters.get_mut(name).unwrap().status);
        status.paused = is_paused.then(|| "a test".into());
    }

    /// Sets or removes a NoExecute taint, from the next commit on.
    pub fn set_drained(&mut self, name: &str, is_drained: bool) {
        let stated = self.clusters.iter_mut().find(|stated| stated["metadata"]["name"] == name).unwrap();
        *stated = cluster(name, if is_drained { "taints: [{key: drain, effect: NoExecute}]" } else { "" });
    }

    pub fn commit(&mut self, documents: &[Value]) {
        let fleet = yaml(&format!(
            "{{apiVersion: flotilla.dev/v1alpha1, kind: Fleet, metadata: {{name: f}}, spec: {{failover: {{{}}}}}}}",
            self.failover
        ));
        self.bench.commit(&[&self.clusters, &[fleet], documents]);
        let (options, id) = (&mut self.bench.options, format!("c{}", self.history.len()));
        options.previous_commit =
            Some(std::mem::replace(&mut options.commit, id.as_str().into())).filter(|last| !last.is_empty());
        self.history.insert(id, self.bench.desired.clone());
    }

    /// A restart: only what the status store holds survives.
    pub fn restart(&mut self) {
        let decisions = std::mem::take(&mut self.bench.observed.decisions);
        self.bench.options.previous_commit = None;
        let clusters =
            self.bench.desired.clusters.iter().filter_map(|c| {
                Some((c.name.clone(), (c.clone(), self.bench.observed.clusters.get(&c.name)?.clone())))
            });
        let status = Status {
            clusters: clusters.collect(),
            bindings: self.bench.observed.bindings.clone(),
            ..Status::default()
        };
        let mut read = Status::default();
        read.read_file(
            "",
            stream(&[
                json!({"kind": "List", "items": status.cluster_objects()}),
                json!({"kind": "List", "items": status.binding_objects()}),
            ])
            .as_bytes(),
            &mut Vec::new(),
        );
        assert_eq!(read.bindings, status.bindings);
        (self.bench.observed, self.bench.planner, self.probes) =
            (Observed { decisions, ..read.observed() }, Planner::default(), BTreeMap::new());
    }

    pub fn forget_status(&mut self) {
        self.bench.observed.bindings.clear();
    }

    /// A round at start-up, when only one member has reported its copies.
    pub fn plan_with_only(&mut self, first: &str) {
        self.bench.observed.live.retain(|name, _| name == first);
        self.bench.observed.awaiting = true;
        self.bench.plan();
        self.bench.observed.awaiting = false;
    }

    pub fn run(&mut self, ticks: usize) -> Plan {
        (0..ticks).map(|_| self.tick()).reduce(|_, later| later).unwrap()
    }

    /// Runs until neither objects nor pods change any more.
    pub fn settle(&mut self) -> Plan {
        let mut quiet_ticks = 0;
        for _ in 0..200 {
            let activity = (self.writes, self.deletions, self.pod_changes);
            let plan = self.tick();
            quiet_ticks = if activity == (self.writes, self.deletions, self.pod_changes) { quiet_ticks + 1 } else { 0 };
            if quiet_ticks == QUIET_TICKS {
                return plan;
            }
        }
        panic!("the world does not come to rest")
    }

    fn observe(&mut self) {
        let now = at_second(self.bench.second);
        let interpreter = Interpreter::new(&self.bench.desired, self.bench.observed.apis(), Arc::new(NoCalls));
        for (name, copies) in &mut self.copies {
            let failure = self.down.contains(name).then(|| ProbeFailure {
                kind: crate::plan::readiness::FailureKind::Unreachable,
                message: "down".into(),
            });
            let probes = self.probes.entry(name.clone()).or_insert(Probes {
                failure: failure.clone(),
                since: now,
                first_run: true,
            });
            if probes.failure != failure {
                *probes = Probes { failure: failure.clone(), since: now, first_run: false };
            }
            let status = Arc::make_mut(&mut self.bench.observed.clusters.entry(name.clone()).or_default().status);
            status.conditions = condition(status.condition("Ready"), probes, &self.bench.desired.fleet.failover, now)
                .0
                .into_iter()
                .collect();
            let live = Arc::make_mut(self.bench.observed.live.entry(name.clone()).or_default());
            (live.answering, live.listed) = (failure.is_none(), failure.is_none());
            if failure.is_none() {
                let read = |(identity, (copy, object)): (&Identity, &(ObservedObject, Value))| {
                    let mut copy = copy.clone();
                    let is_healthy = match self.pods.get(name) {
                        Some(pods) => {
                            let live = pods.with_status(identity, object);
                            copy.status = interpreter.status(&live).unwrap();
                            interpreter.is_healthy(&live).unwrap()
                        }
                        None => !self.sick.contains(name) && !object["spec"].to_string().contains("broken"),
                    };
                    copy.health = if is_healthy { Health::Healthy } else { Health::Unhealthy };
                    (identity.clone(), Arc::new(copy))
                };
                live.copies = copies.iter().map(read).collect();
                (live.notes, live.has_notes, live.since) =
                    (self.notes.get(name).cloned().unwrap_or_default(), true, probes.since);
            }
        }
        self.bench.edit_bindings(|binding| {
            let status = |name: &String| MemberStatus {
                cluster_name: name.clone(),
                status: json!({"home": name}),
                ..Default::default()
            };
            binding.status.aggregated_status = binding.destinations().map(status).collect();
        });
    }

    pub fn tick(&mut self) -> Plan {
        self.bench.second += TICK_SECONDS;
        for (name, pods) in &mut self.pods {
            self.pod_changes += usize::from(pods.step(&self.copies[name]));
        }
        self.round()
    }

    /// Observes, plans and writes with no time passing, as the reconciler does right after its own writes.
    pub fn round(&mut self) -> Plan {
        self.observe();
        let decisions = self.bench.observed.decisions.clone();
        let plan = self.bench.plan();
        let earlier_revisions = plan
            .earlier_revisions
            .iter()
            .map(|revision| (revision.clone(), self.history.get(&revision.commit).cloned()));
        (self.bench.observed.earlier_revisions, self.bench.observed.decisions) =
            (earlier_revisions.collect(), decisions);
        for (name, planned) in &plan.clusters {
            if self.down.contains(name) || planned.observed.status.paused.is_some() {
                continue;
            }
            let copies = self.copies.get_mut(name).unwrap();
            let stored = self.notes.entry(name.clone()).or_default();
            if let Some(notes) = planned.work_set.notes.as_ref().filter(|notes| *notes != stored && !self.loses_notes) {
                assert_eq!(notes.serial, stored.serial + 1);
                (*stored, self.writes) = (notes.clone(), self.writes + 1);
            }
            for (identity, work) in planned.work_set.works.iter().filter(|(_, work)| work.hold.is_none()) {
                if copies.get(identity).is_none_or(|(copy, _)| copy.digest != Some(work.manifest.digest)) {
                    let object = work.manifest.object();
                    let copy = ObservedObject { uid: "uid".into(), ..ObservedObject::marked_on(&object) };
                    copies.insert(identity.clone(), (copy, object));
                    self.writes += 1;
                }
            }
            for identity in planned.work_set.removals.keys() {
                assert!(!planned.work_set.works.contains_key(identity), "{identity} is both wanted and deleted");
                assert!(copies.remove(identity).is_some(), "{identity} is not ours to delete");
                self.deletions += 1;
            }
            if let Some(pods) = self.pods.get_mut(name) {
                pods.collect_garbage(copies);
            }
        }
        plan
    }

    /// Whether a cluster gets traffic: it is up, and known to be.
    pub fn is_reachable(&self, name: &str) -> bool {
        !self.down.contains(name) && !self.bench.observed.clusters[name].status.is_down()
    }

    /// An app's ready pods that have a Service, by cluster and Deployment.
    pub fn reachable(&self, app: &str) -> BTreeMap<(String, Identity), usize> {
        let mut reachable = BTreeMap::new();
        for (name, pods) in self.pods.iter().filter(|(name, _)| self.is_reachable(name)) {
            for (identity, count) in pods.reachable(&self.copies[name], app) {
                reachable.insert((name.clone(), identity), count);
            }
        }
        reachable
    }

    /// The ConfigMaps that were deleted from under ready pods.
    pub fn missing_config_maps(&self) -> Vec<String> {
        let mut missing = Vec::new();
        for (name, pods) in &self.pods {
            let identities = pods.missing_config_maps(&self.copies[name]);
            missing.extend(identities.iter().map(|identity| format!("{identity} on {name}")));
        }
        missing
    }

    /// A cluster's objects, in alphabetical order.
    pub fn objects_on(&self, name: &str) -> Vec<String> {
        let mut objects = Vec::from_iter(self.copies[name].keys().map(Identity::to_string));
        objects.sort();
        objects
    }

    /// One field of an object on each cluster that has it.
    pub fn fields(&self, name: &str, pointer: &str) -> BTreeMap<String, Value> {
        let each = self.copies.iter().filter_map(|(cluster, copies)| {
            let (_, (_, object)) = copies.iter().find(|(identity, _)| &*identity.name == name)?;
            Some((cluster.clone(), object.pointer(pointer).cloned().unwrap_or_default()))
        });
        each.collect()
    }

    pub fn counts(&self, name: &str) -> BTreeMap<String, u64> {
        self.fields(name, "/spec/replicas")
            .into_iter()
            .map(|(cluster, count)| (cluster, count.as_u64().unwrap_or(0)))
            .collect()
    }

    pub fn images(&self, name: &str) -> String {
        let images = self.fields(name, "/spec/template/spec/containers/0/image");
        images.iter().map(|(cluster, image)| format!("{cluster}={}", text(image))).collect::<Vec<_>>().join(" ")
    }

    /// Plans, and records what `choose` decides about the one rollout.
    pub fn decide(&mut self, choose: fn(&RolloutStatus, &str, Timestamp) -> Result<Decision, &'static str>) {
        let (name, rollout) = self.tick().rollouts.pop_first().unwrap();
        let decision = choose(&rollout.status.unwrap(), "test", at_second(self.bench.second));
        self.bench.observed.decisions.entry(name).or_default().extend(decision.ok());
    }

    pub fn running(&self, name: &str) -> String {
        self.counts(name).iter().map(|(cluster, count)| format!("{cluster}={count}")).collect::<Vec<_>>().join(" ")
    }
}
