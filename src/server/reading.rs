//! The routes that answer from what the reconciler knows, with no request to a member.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use axum::http::StatusCode;
use flotilla_core::api::approval;
use flotilla_core::api::binding::ResourceRef;
use flotilla_core::api::cluster::Cluster;
use flotilla_core::api::identity::BindingKey;
use flotilla_core::api::progress::{RolloutState, RolloutStatus};
use flotilla_core::plan::ObservedCluster;
use flotilla_core::problem::Location;
use flotilla_core::review::drill::{Domain, Drill};
use flotilla_core::review::explain::{Explanation, explain};
use flotilla_core::time::at_second;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::context::{Call, Nothing, Server};
use super::guard::REQUEST_DEADLINE;
use super::index::{App, Cell, Finding, Index, Item, State};
use super::paging::{Page, paged};
use super::refusal::Refusal;
use crate::offline_planner::{Planner, lose};
use crate::reconciler::history::{Entry, Kind};

const TRACE_DEADLINE: Duration = Duration::from_secs(60);

/// A list takes the filters that make sense for it.
#[derive(Deserialize, JsonSchema)]
pub struct Filter {
    /// Words that must all occur, in any letter case.
    q: Option<String>,
    cluster: Option<String>,
    app: Option<String>,
    state: Option<State>,
    kind: Option<Kind>,
    /// 100 by default, and at most 1,000.
    limit: Option<usize>,
    offset: Option<usize>,
}

impl Filter {
    fn finds(&self, texts: &[&str]) -> bool {
        self.q.as_ref().is_none_or(|words| {
            let text = texts.join(" ").to_lowercase();
            words.to_lowercase().split_whitespace().take(20).all(|word| text.contains(word))
        })
    }

    fn admits(&self, item: &Item) -> bool {
        let is_on = |cluster: &String| item.binding.iter().any(|binding| binding.goes_to(cluster));
        self.cluster.as_ref().is_none_or(is_on)
            && self.app.as_ref().is_none_or(|app| *app == item.app)
            && self.finds(&[&item.title, &item.app, &item.template.file])
    }

    fn page<A, T>(&self, all: impl Iterator<Item = A>, build: impl FnMut(A) -> T) -> Result<Page<T>, Refusal> {
        paged(all, self.limit, self.offset, build)
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    name: String,
    /// In a few words, as `flotilla status` has it.
    state: String,
    synced: bool,
    healthy: bool,
    /// The commit in force, or for a folder a digest of it.
    revision: Option<String>,
    commit: Option<Commit>,
    /// A later commit that does not load.
    refused_commit: Option<String>,
    fetched_at: Option<String>,
    apps: BTreeMap<State, usize>,
    templates: usize,
    clusters: usize,
    ready_clusters: usize,
    open_rollouts: usize,
    held_prunes: usize,
    /// What `drill` can be asked about.
    losses: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Commit {
    id: String,
    subject: String,
    author: String,
    time: String,
    branch: String,
}

pub async fn fleet(Call { server, .. }: Call<Nothing>) -> Result<Fleet, Refusal> {
    let index = server.index().await?;
    let status = &index.view.status;
    let snapshot = index.view.snapshot.as_deref();
    let fetched_at = server.shared.metrics.last_fetch.get() as i64;
    let mut apps = BTreeMap::new();
    for app in &index.apps {
        *apps.entry(app.state).or_default() += 1;
    }
    let is_starting = !index.view.is_informed && status.summary.problems.iter().all(|problem| !problem.is_error());
    Ok(Fleet {
        name: server.shared.settings.access.fleet.clone(),
        state: if is_starting { "Starting" } else { status.state() }.into(),
        synced: status.summary.synced,
        healthy: status.summary.healthy,
        revision: snapshot.map(|snapshot| snapshot.id.clone()),
        commit: snapshot.and_then(|snapshot| {
            let commit = snapshot.revision.commit.clone()?;
            let branch = snapshot.revision.branch.clone();
            Some(Commit {
                id: commit.id.to_string(),
                subject: commit.summary,
                author: commit.author,
                time: commit.time.to_string(),
                branch,
            })
        }),
        refused_commit: status.summary.refused_commit.clone(),
        fetched_at: (fetched_at > 0).then(|| at_second(fetched_at).to_string()),
        apps,
        templates: index.items.len(),
        clusters: status.clusters.len(),
        ready_clusters: status
            .clusters
            .values()
            .filter(|(_, observed)| observed.status.condition("Ready").is_some_and(|ready| ready.holds()))
            .count(),
        open_rollouts: status
            .summary
            .rollouts
            .values()
            .filter(|rollout| rollout.state != RolloutState::Complete)
            .count(),
        held_prunes: snapshot
            .iter()
            .flat_map(|snapshot| snapshot.plan.clusters.values())
            .map(|planned| planned.held_deletions().count())
            .sum(),
        losses: snapshot.iter().flat_map(|snapshot| Domain::all_losses(&snapshot.desired).into_keys()).collect(),
    })
}

pub async fn problems(Call { server, input, .. }: Call<Filter>) -> Result<Page<Finding>, Refusal> {
    let index = server.index().await?;
    let is_wanted = |finding: &&Finding| {
        (input.app.is_none() || input.app == finding.app)
            && input.cluster.as_ref().is_none_or(|cluster| finding.clusters.contains(cluster))
            && input.finds(&[&finding.problem.cause, &finding.problem.at.file])
    };
    input.page(index.findings.iter().filter(is_wanted), Finding::clone)
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Cluster")]
pub struct ClusterRow {
    name: String,
    /// Null until it has been probed.
    ready: Option<bool>,
    message: String,
    since: Option<String>,
    /// Who paused it, and why.
    paused: Option<String>,
    version: String,
    provider: String,
    region: String,
    zones: Vec<String>,
    labels: BTreeMap<String, String>,
    taints: Vec<String>,
    /// Ready, and in all.
    nodes: Option<[u32; 2]>,
    /// For each resource, what is requested and what there is.
    capacity: BTreeMap<String, [f64; 2]>,
    copies: usize,
    total: Option<Cell>,
}

fn cluster_row(
    server: &Server,
    index: &Index,
    cluster: &Cluster,
    ObservedCluster { taints, status }: &ObservedCluster,
) -> ClusterRow {
    let ready = status.condition("Ready");
    let totals = index.totals.get(&cluster.name);
    // What is published moves only in large steps.
    let fresh = server
        .shared
        .view()
        .snapshot
        .as_ref()
        .and_then(|snapshot| snapshot.members.get(&cluster.name)?.1.capacity.clone());
    let capacity = fresh.as_deref().unwrap_or(&status.capacity).resource_summary.iter().flat_map(|summary| {
        let used = |name| summary.allocated.get(name).map_or(0.0, |amount| amount.as_f64());
        summary.allocatable.iter().map(move |(name, amount)| (name.clone(), [used(name), amount.as_f64()]))
    });
    ClusterRow {
        name: cluster.name.clone(),
        ready: ready.map(|ready| ready.holds()),
        message: ready.map(|ready| ready.message.clone()).unwrap_or_default(),
        since: ready.and_then(|ready| Some(ready.last_transition_time?.to_string())),
        paused: status.paused.clone(),
        version: status.kubernetes_version.clone(),
        provider: cluster.spec.provider.clone(),
        region: cluster.spec.region.clone(),
        zones: cluster.spec.zones().into(),
        labels: cluster.labels.clone(),
        taints: taints.iter().map(ToString::to_string).collect(),
        nodes: status.capacity.node_summary.as_ref().map(|nodes| [nodes.ready_num, nodes.total_num]),
        capacity: capacity.collect(),
        copies: totals.map_or(0, |totals| totals.copies),
        total: totals.map(|totals| totals.cell),
    }
}

pub async fn clusters(Call { server, input, .. }: Call<Filter>) -> Result<Page<ClusterRow>, Refusal> {
    let index = server.index().await?;
    let found = index.view.status.clusters.values().filter(|(cluster, _)| {
        let labels: Vec<_> = cluster.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        input.finds(&[&cluster.name, &cluster.spec.region, &cluster.spec.provider, &labels.join(" ")])
    });
    input.page(found, |(cluster, observed)| cluster_row(&server, &index, cluster, observed))
}

#[derive(Deserialize, JsonSchema)]
pub struct OneCluster {
    cluster: String,
}

pub async fn cluster(Call { server, input, .. }: Call<OneCluster>) -> Result<ClusterRow, Refusal> {
    let index = server.index().await?;
    let (cluster, observed) = index.view.status.clusters.get(&input.cluster).ok_or(Refusal::missing("such cluster"))?;
    Ok(cluster_row(&server, &index, cluster, observed))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "App")]
pub struct AppRow {
    /// `release/NAMESPACE/NAME`, `kustomization/FOLDER` or `folder/FOLDER`.
    id: String,
    state: State,
    templates: usize,
    clusters: BTreeMap<String, Cell>,
}

fn app_row(index: &Index, app: &App) -> AppRow {
    let clusters = index.cells_of(app.items.iter().map(|position| &index.items[*position]));
    AppRow { id: app.id.clone(), state: app.state, templates: app.items.len(), clusters }
}

pub async fn apps(Call { server, input, .. }: Call<Filter>) -> Result<Page<AppRow>, Refusal> {
    let index = server.index().await?;
    let is_wanted = |app: &&App| {
        input.state.is_none_or(|state| state == app.state)
            && app.items.iter().any(|position| input.admits(&index.items[*position]))
    };
    input.page(index.apps.iter().filter(is_wanted), |app| app_row(&index, app))
}

#[derive(Deserialize, JsonSchema)]
pub struct OneApp {
    app: String,
}

pub async fn app(Call { server, input, .. }: Call<OneApp>) -> Result<AppRow, Refusal> {
    let index = server.index().await?;
    Ok(app_row(
        &index,
        index.apps.iter().find(|app| app.id == input.app).ok_or(Refusal::missing("such app in the commit in force"))?,
    ))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Binding")]
pub struct BindingRow {
    id: String,
    resource: ResourceRef,
    app: String,
    #[serde(flatten)]
    at: Location,
    state: State,
    /// The count in Git. Zero for a kind that has none.
    replicas: u32,
    clusters: BTreeMap<String, Share>,
}

#[derive(Serialize, JsonSchema)]
struct Share {
    #[serde(flatten)]
    cell: Cell,
    assigned: u32,
    /// Why it is not applied, or not at the commit in force.
    message: String,
}

fn binding_row(index: &Index, item: &Item) -> BindingRow {
    let binding = item.binding.clone().unwrap_or_default();
    let share = |(name, cell): (String, Cell)| {
        let held = binding.spec.held_at.get(&name).map(|_| "a rollout holds it at an earlier commit".to_owned());
        let said =
            binding.member_status(&name).map(|status| status.applied_message.clone()).filter(|said| !said.is_empty());
        let assigned = binding.target(&name).map_or(0, |target| target.wanted_replicas());
        (name, Share { cell, assigned, message: said.or(held).unwrap_or_default() })
    };
    BindingRow {
        id: item.id.clone(),
        resource: item.template.reference(),
        app: item.app.clone(),
        at: item.template.origin.at.clone(),
        state: item.state,
        replicas: binding.spec.replicas,
        clusters: index.cells_of(std::iter::once(item)).into_iter().map(share).collect(),
    }
}

pub async fn bindings(Call { server, input, .. }: Call<Filter>) -> Result<Page<BindingRow>, Refusal> {
    let index = server.index().await?;
    let found =
        index.items.iter().filter(|item| input.state.is_none_or(|state| state == item.state) && input.admits(item));
    input.page(found, |item| binding_row(&index, item))
}

#[derive(Deserialize, JsonSchema)]
pub struct OneBinding {
    id: String,
}

#[derive(Serialize, JsonSchema)]
pub struct BindingDetail {
    #[serde(flatten)]
    row: BindingRow,
    /// The `spec` and `status` of its ResourceBinding, as on the status branch.
    binding: Value,
}

pub async fn binding(Call { server, input, .. }: Call<OneBinding>) -> Result<BindingDetail, Refusal> {
    let index = server.index().await?;
    let item = index.item(&input.id)?;
    Ok(BindingDetail { row: binding_row(&index, item), binding: json!(item.binding) })
}

/// From the reconciler's own next plan, so it is what really happens.
pub async fn explanation(Call { server, input, .. }: Call<OneBinding>) -> Result<Explanation, Refusal> {
    let BindingKey { identity, path } = server.index().await?.item(&input.id)?.key.clone();
    let mut views = server.shared.views();
    let traced = async {
        loop {
            server.shared.trace(&identity);
            let snapshot = views.borrow_and_update().snapshot.clone()?;
            let variants = snapshot.plan.traces.iter().filter(|(key, _)| key.identity == identity);
            if let Some((key, trace)) = variants.max_by_key(|(key, _)| key.path == path) {
                return Some(explain(&snapshot.plan, key, trace));
            }
            let is_bound = snapshot.plan.bindings_of(&identity).next().is_some();
            if !is_bound && snapshot.desired.templates_of(&identity).is_empty() {
                return None;
            }
            views.changed().await.ok()?;
        }
    };
    tokio::time::timeout(TRACE_DEADLINE, traced)
        .await
        .ok()
        .flatten()
        .ok_or(Refusal::missing("plan for this template just now"))
}

pub async fn history(Call { server, input, .. }: Call<Filter>) -> Result<Page<Entry>, Refusal> {
    let is_wanted = |entry: &&Entry| {
        let changes = entry.changes.iter().flat_map(|change| change.clusters.iter().chain([&change.template]));
        let texts: Vec<_> =
            [&entry.title, &entry.who, &entry.commit].into_iter().chain(changes).map(String::as_str).collect();
        input.kind.is_none_or(|kind| kind == entry.kind) && input.finds(&texts)
    };
    input.page(server.shared.history().entries.iter().rev().filter(is_wanted), Entry::clone)
}

#[derive(Serialize, JsonSchema)]
pub struct Rollout {
    name: String,
    #[serde(flatten)]
    status: RolloutStatus,
}

pub async fn rollouts(Call { server, input, .. }: Call<Filter>) -> Result<Page<Rollout>, Refusal> {
    let view = server.shared.view();
    let mut found: Vec<_> = view.status.summary.rollouts.iter().filter(|(name, _)| input.finds(&[name])).collect();
    found.sort_by_key(|(_, rollout)| (!rollout.state.is_stopped(), rollout.state == RolloutState::Complete));
    input.page(found.into_iter(), |(name, status)| Rollout { name: name.clone(), status: status.clone() })
}

#[derive(Serialize, JsonSchema)]
pub struct Prune {
    object: String,
    cluster: String,
    reason: String,
    /// Names all the deletions that are held just now, for an approval. Null if none can release this one.
    approval: Option<String>,
}

pub async fn prunes(Call { server, input, .. }: Call<Filter>) -> Result<Page<Prune>, Refusal> {
    let view = server.shared.view();
    let approval = view.snapshot.as_ref().map(|snapshot| snapshot.held_digest());
    let held = view.snapshot.iter().flat_map(|snapshot| {
        let clusters = snapshot
            .plan
            .clusters
            .iter()
            .filter(|(name, _)| input.cluster.as_ref().is_none_or(|wanted| wanted == *name));
        clusters.flat_map(|(_, planned)| planned.held_deletions())
    });
    input.page(held.filter(|held| input.finds(&[&held.deletion.identity().to_string()])), |held| {
        let deletion = &held.deletion;
        let mut reason = deletion.reason.clone();
        match deletion.action {
            approval::Action::Recreate => reason = format!("it must be deleted and created again, and {reason}"),
            approval::Action::ScaleDown => reason = "it is to have fewer replicas".into(),
            _ => {}
        }
        if !deletion.collateral.is_empty() {
            reason += &format!("; it would take along {}", deletion.collateral);
        }
        Prune {
            object: deletion.identity().to_string(),
            cluster: deletion.cluster.clone(),
            reason,
            approval: if held.is_approvable { approval.clone() } else { None },
        }
    })
}

#[derive(Deserialize, JsonSchema)]
pub struct Loss {
    /// `cluster=NAME`, `zone=NAME`, `region=NAME` or `provider=NAME`.
    fail: String,
}

pub async fn drill(Call { server, input, .. }: Call<Loss>) -> Result<Drill, Refusal> {
    let snapshot = server.shared.view().snapshot.clone().ok_or(Refusal::missing("revision in force yet"))?;
    let lost = Domain::all_losses(&snapshot.desired)
        .remove(&input.fail)
        .ok_or(Refusal::missing("such cluster, zone, region or provider"))?;
    let permit = server
        .drills
        .clone()
        .acquire_owned()
        .await
        .map_err(|error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let access = server.shared.settings.access.clone();
    let runtime = tokio::runtime::Handle::current();
    let drilled = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let mut planner = Planner::new(&access.fleet, access.credentials.allowed.clone(), REQUEST_DEADLINE);
        runtime.block_on(lose(&mut planner, &snapshot.desired, &snapshot.plan, &input.fail, &lost))
    });
    Ok(drilled.await.context("the drill failed")??)
}
