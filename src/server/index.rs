//! One view of the fleet, sorted into apps and judged.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use flotilla_cluster::applier::Outcome;
use flotilla_core::api::binding::{Binding, Health, MemberStatus};
use flotilla_core::api::identity::{BindingKey, Identity};
use flotilla_core::desired::{ClusterRender, KUSTOMIZATION_NAMES, Release, Template};
use flotilla_core::digest::Digest;
use flotilla_core::plan::WaitReason;
use flotilla_core::problem::{Code, Problem};
use flotilla_core::review::preview::listed;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::refusal::Refusal;
use crate::reconciler::{Snapshot, View};

/// Sync state and health in one word, from the worst down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Failed,
    Unhealthy,
    Unknown,
    Waiting,
    Syncing,
    Undeployed,
    Healthy,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub enum SyncState {
    Failed,
    Unknown,
    Held,
    Pending,
    Synced,
}

/// What one cluster has of a template or an app.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Cell {
    pub state: State,
    sync: SyncState,
    health: Health,
    pub ready: u64,
    /// Of the workloads that report how many are ready.
    pub replicas: u64,
}

impl Cell {
    pub fn join(self, other: Self) -> Self {
        let worse = [Health::Unhealthy, Health::Unknown]
            .into_iter()
            .find(|health| [self.health, other.health].contains(health));
        Self {
            state: self.state.min(other.state),
            sync: self.sync.min(other.sync),
            health: worse.unwrap_or(Health::Healthy),
            ready: self.ready + other.ready,
            replicas: self.replicas + other.replicas,
        }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Finding {
    #[serde(flatten)]
    pub problem: Problem,
    /// What it is about, as far as that is known.
    pub app: Option<String>,
    pub binding: Option<String>,
    pub clusters: Vec<String>,
}

pub struct Item {
    pub id: String,
    pub key: BindingKey,
    pub title: String,
    pub template: Arc<Template>,
    pub binding: Option<Arc<Binding>>,
    pub app: String,
    pub state: State,
}

pub struct App {
    pub id: String,
    pub state: State,
    pub items: Vec<usize>,
}

/// Each list has the worst first.
pub struct Index {
    pub view: Arc<View>,
    pub items: Vec<Item>,
    pub apps: Vec<App>,
    pub findings: Vec<Finding>,
    pub totals: HashMap<String, ClusterTotals>,
}

pub struct ClusterTotals {
    pub copies: usize,
    /// All of the cluster's copies as one.
    pub cell: Cell,
}

/// `release/NAMESPACE/NAME`, `kustomization/FOLDER` or `folder/FOLDER`.
fn app_of(template: &Template) -> String {
    if let Some(part) = &template.part {
        return app_of_release(&part.release);
    }
    let (folder, name) = template.file.rsplit_once('/').unwrap_or(("", &template.file));
    let kind = if KUSTOMIZATION_NAMES.contains(&name) { "kustomization" } else { "folder" };
    format!("{kind}/{folder}").trim_end_matches('/').into()
}

fn app_of_release(release: &Release) -> String {
    format!("release/{}", release.name())
}

impl Item {
    fn new(key: BindingKey, template: &Arc<Template>, binding: Option<&Arc<Binding>>) -> Self {
        Self {
            id: Digest::of(&(key.identity.canonical(), &key.path)).short(),
            title: key.identity.to_string(),
            key,
            template: template.clone(),
            binding: binding.cloned(),
            app: app_of(template),
            state: State::Undeployed,
        }
    }

    pub fn cells<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = (&'a String, Cell)> {
        self.binding.iter().flat_map(move |binding| {
            binding.destinations().filter_map(move |name| Some((name, self.cell(binding, name, snapshot)?)))
        })
    }

    /// `None` if the plan has no such cluster, or another of the chart's workloads takes this one's place there.
    fn cell(&self, binding: &Binding, cluster: &String, snapshot: &Snapshot) -> Option<Cell> {
        let has_stand_in = self.template.part.as_ref().is_some_and(|part| part.stand_ins.contains_key(cluster));
        if has_stand_in && !binding.spec.held_at.contains_key(cluster) {
            return None;
        }
        let statuses = &binding.status.aggregated_status;
        let position = statuses.binary_search_by(|status| status.cluster_name.cmp(cluster));
        let status = position.ok().map(|position| &statuses[position]);
        let sync = self.sync_state(binding, status, cluster, snapshot)?;
        let health = status.map_or(Health::Unknown, |status| status.health);
        let state = match (sync, health) {
            (SyncState::Failed, _) => State::Failed,
            (SyncState::Unknown, _) | (SyncState::Synced, Health::Unknown) => State::Unknown,
            (SyncState::Pending, _) => State::Syncing,
            (_, Health::Unhealthy) => State::Unhealthy,
            (SyncState::Held, _) => State::Waiting,
            (SyncState::Synced, Health::Healthy) => State::Healthy,
        };
        let reported = match status {
            Some(status) if binding.spec.replicas > 0 => status.status["readyReplicas"].as_u64(),
            _ => None,
        };
        // A built-in workload leaves `readyReplicas` out while it is zero.
        let is_built_in = &*self.key.identity.kind.group == "apps" && status.is_some();
        let replicas = match binding.target(cluster) {
            Some(target) if reported.is_some() || is_built_in => target.wanted_replicas().into(),
            _ => 0,
        };
        let ready = if sync == SyncState::Unknown { 0 } else { reported.unwrap_or(0) };
        Some(Cell { state, sync, health, ready, replicas })
    }

    fn sync_state(
        &self,
        binding: &Binding,
        status: Option<&MemberStatus>,
        cluster: &String,
        snapshot: &Snapshot,
    ) -> Option<SyncState> {
        let planned = snapshot.plan.clusters.get(cluster)?;
        if planned.observed.status.is_down() {
            return Some(SyncState::Unknown);
        }
        let is_held_by_rollout = binding.spec.held_at.contains_key(cluster);
        if status.is_some_and(|status| status.applied) && !is_held_by_rollout {
            return Some(SyncState::Synced);
        }
        let identity = &self.key.identity;
        let Some(work) = planned.work_set.works.get(identity) else { return Some(SyncState::Held) };
        let has_failed = || matches!(snapshot.members[cluster].1.outcomes.get(identity), Some((_, Outcome::Failed(_))));
        let is_paused = planned.observed.status.paused.is_some();
        Some(match work.hold {
            Some(WaitReason::Locked(_)) => SyncState::Failed,
            None if has_failed() => SyncState::Failed,
            None if !is_held_by_rollout && !is_paused => SyncState::Pending,
            _ => SyncState::Held,
        })
    }
}

impl Index {
    pub fn new(view: Arc<View>) -> Self {
        let mut index = Self {
            view: view.clone(),
            items: Vec::new(),
            apps: Vec::new(),
            findings: Vec::new(),
            totals: HashMap::new(),
        };
        if let Some(snapshot) = &view.snapshot {
            index.add_items(snapshot);
            index.add_unrendered_releases(snapshot, &view.status.summary.problems);
        }
        index.add_problems(&view.status.summary.problems);
        index.findings.sort_by_key(|finding| finding.problem.severity);
        index
            .items
            .sort_by_key(|item| (item.state, item.binding.as_ref().is_none_or(|binding| binding.spec.replicas == 0)));
        let mut apps: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (position, item) in index.items.iter().enumerate() {
            apps.entry(&item.app).or_default().push(position);
        }
        index.apps = apps
            .into_iter()
            .map(|(id, items)| App { id: id.into(), state: index.items[items[0]].state, items })
            .collect();
        index.apps.sort_by_cached_key(|app| (app.state, app.id.split_once('/').map(|(_, name)| name.to_owned())));
        index
    }

    fn add_items(&mut self, snapshot: &Snapshot) {
        let plan = &snapshot.plan;
        let bound = plan
            .bindings
            .iter()
            .map(|(key, bound)| Item::new(key.clone(), &bound.template, self.view.status.bindings.get(key)));
        let unbound =
            snapshot.desired.templates.iter().filter(|template| plan.bindings_of(&template.identity).next().is_none());
        let unbound = unbound.map(|template| {
            Item::new(
                BindingKey { identity: template.identity.clone(), path: template.variant.clone() },
                template,
                None,
            )
        });
        for mut item in bound.chain(unbound) {
            let mut worst = None::<State>;
            let mut unhealthy = Vec::new();
            for (name, cell) in item.cells(snapshot) {
                worst = Some(worst.map_or(cell.state, |worst| worst.min(cell.state)));
                if cell.state == State::Unhealthy {
                    unhealthy.push(name.clone());
                }
                if let Some(totals) = self.totals.get_mut(name) {
                    totals.copies += 1;
                    totals.cell = totals.cell.join(cell);
                } else {
                    self.totals.insert(name.clone(), ClusterTotals { copies: 1, cell });
                }
            }
            let has_stand_ins = item.template.part.as_ref().is_some_and(|part| !part.stand_ins.is_empty());
            let is_placed = item.binding.as_ref().is_some_and(|binding| !binding.spec.clusters.is_empty());
            // Only its stand-ins run, and each of them is an item.
            if worst.is_none() && has_stand_ins && is_placed {
                continue;
            }
            item.state = worst.unwrap_or(State::Undeployed);
            if !unhealthy.is_empty() {
                let cause = format!("{} is not healthy on {}", item.key, listed(&unhealthy));
                let problem = Problem::warning(Code::Unhealthy, &item.template.origin.at, cause, "");
                let problem = problem.about(&item.key.identity);
                let problem = if let [only] = &unhealthy[..] { problem.on(only) } else { problem };
                self.findings.push(Finding {
                    problem,
                    app: Some(item.app.clone()),
                    binding: Some(item.id.clone()),
                    clusters: unhealthy,
                });
            }
            self.items.push(item);
        }
    }

    /// A release is shown through the objects that it renders. One that has none, or has an error of its own, is listed
    /// itself, so that its app does not vanish or look well.
    fn add_unrendered_releases(&mut self, snapshot: &Snapshot, problems: &[Problem]) {
        let shown_apps: HashSet<_> = self.items.iter().map(|item| item.app.as_str()).collect();
        let errors = problems.iter().filter(|problem| problem.is_error() && problem.code == Code::ChartFailed);
        let failed: HashSet<_> = errors.filter_map(|problem| problem.object.as_deref()).collect();
        let mut items = Vec::new();
        for rendered in &snapshot.desired.rendered_releases {
            let template = &rendered.release.template;
            let app = app_of_release(&rendered.release);
            if shown_apps.contains(app.as_str()) && !failed.contains(&template.identity) {
                continue;
            }
            let is_pending = rendered.clusters.values().any(|render| matches!(render, ClusterRender::Pending));
            let state = if is_pending { State::Syncing } else { State::Undeployed };
            let key = BindingKey { identity: template.identity.clone(), path: template.variant.clone() };
            items.push(Item { app, state, ..Item::new(key, template, None) });
        }
        self.items.extend(items);
    }

    fn add_problems(&mut self, problems: &[Problem]) {
        if problems.is_empty() {
            return;
        }
        let mut by_identity: HashMap<Identity, Vec<usize>> = HashMap::new();
        for (position, item) in self.items.iter().enumerate() {
            by_identity.entry(item.key.identity.clone()).or_default().push(position);
        }
        for mut finding in merge_across_clusters(problems) {
            finding.clusters.retain(|name| self.view.status.clusters.contains_key(name));
            let problem = &finding.problem;
            let variants = problem.object.as_deref().and_then(|object| by_identity.get(object));
            let variants = variants.map_or(&[][..], Vec::as_slice);
            let in_same_file = variants.iter().find(|position| self.items[**position].template.origin.at == problem.at);
            if let Some(position) = in_same_file.or(variants.first()) {
                let item = &mut self.items[*position];
                // These errors refuse their revision, so the object as it is deployed does not have them.
                let is_of_refused_revision = matches!(problem.code, Code::InvalidField | Code::InvalidDependency);
                if problem.is_error() && !is_of_refused_revision {
                    item.state = State::Failed;
                }
                finding.app = Some(item.app.clone());
                finding.binding = Some(item.id.clone());
            }
            self.findings.push(finding);
        }
    }

    pub fn snapshot(&self) -> Result<&Snapshot, Refusal> {
        self.view.snapshot.as_deref().ok_or(Refusal::missing("revision in force yet"))
    }

    pub fn item(&self, id: &str) -> Result<&Item, Refusal> {
        self.items.iter().find(|item| item.id == id).ok_or(Refusal::missing("such template in the commit in force"))
    }

    pub fn cells_of<'a>(&'a self, items: impl Iterator<Item = &'a Item>) -> BTreeMap<String, Cell> {
        let mut cells = BTreeMap::<&String, Cell>::new();
        for (name, cell) in items.flat_map(|item| self.view.snapshot.iter().flat_map(|snapshot| item.cells(snapshot))) {
            cells.entry(name).and_modify(|known| *known = known.join(cell)).or_insert(cell);
        }
        cells.into_iter().map(|(name, cell)| (name.clone(), cell)).collect()
    }
}

/// One finding for each problem, except that a problem which an object has on several clusters is listed once.
fn merge_across_clusters(problems: &[Problem]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut positions = BTreeMap::new();
    for problem in problems {
        let clusters = Vec::from_iter(problem.cluster.as_deref().map(String::from));
        if let Problem { object: Some(object), detail: Some(detail), code, severity, at, .. } = problem {
            let position = *positions.entry((object, detail, code, severity, at)).or_insert(findings.len());
            if let Some(first) = findings.get_mut(position) {
                first.clusters.extend(clusters);
                continue;
            }
        }
        findings.push(Finding { problem: problem.clone(), app: None, binding: None, clusters });
    }
    for ((object, detail, ..), position) in positions {
        let Finding { problem, clusters, .. } = &mut findings[position];
        if clusters.len() > 1 {
            problem.cause = format!("{object} on {}: {detail}", listed(clusters.as_slice()));
            problem.cluster = None;
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_problem_of_the_same_object_is_merged_across_clusters() {
        let refused = |name: &str, cluster: &str, detail: &str| {
            let problem = Problem::error(Code::ApplyFailed, &Default::default(), "any words", "");
            problem.about(&Identity::new("v1", "ConfigMap", "shop", name)).on(cluster).with_detail(detail)
        };
        let problems = [
            refused("a", "eu", "quota"),
            refused("a", "us", "denied"),
            refused("b", "eu", "quota"),
            refused("a", "za", "quota"),
        ];
        let findings = merge_across_clusters(&problems);
        let clusters: Vec<_> = findings.iter().map(|finding| finding.clusters.join(" ")).collect();
        assert_eq!(clusters, ["eu za", "us", "eu"]);
        assert_eq!(findings[0].problem.cause, format!("ConfigMap shop/a on {}: quota", listed(&["eu", "za"])));
        assert_eq!(findings[0].problem.cluster, None);
        assert_eq!(findings[1].problem, problems[1]);
    }
}
