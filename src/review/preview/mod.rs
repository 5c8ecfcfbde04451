//! What a change does to the fleet: two plans compared.

pub mod diff;
mod show;
mod stages;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::api::binding::{Health, ResourceRef};
use crate::api::identity::Identity;
use crate::api::json::{keep_values, remove_key};
use crate::api::map::{self, Map};
use crate::api::problem::{Location, Problem, count};
use crate::api::release::Hook;
use crate::api::time::Timestamp;
use crate::load::Desired;
use crate::plan::{Copy, Live, Manner, Observed, Plan, Recreate};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    format_version: u32,
    pub base: String,
    pub head: String,
    pub observation: Observation,
    summary: BTreeMap<Action, usize>,
    risks: Vec<Risk>,
    workloads: Vec<Workload>,
    rollouts: Vec<stages::Rollout>,
    pub changes: Vec<Change>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    /// The branch or file, or `None` if nothing is known of the fleet.
    pub source: Option<String>,
    pub changed_at: Option<Timestamp>,
    /// The commit that was in force then.
    pub commit: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
    /// The object stays, and is no longer managed.
    Release,
}

/// From the gravest down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum RiskKind {
    Deletion,
    HeldPrune,
    ImmutableField,
    NoLongerFits,
    LostPolicy,
    ReplicasMove,
    Cluster,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Risk {
    kind: RiskKind,
    message: String,
}

#[derive(Serialize)]
struct Workload {
    template: String,
    before: BTreeMap<String, u32>,
    after: BTreeMap<String, u32>,
}

/// One change to one object, for all the clusters where it is the same.
#[derive(Serialize)]
pub struct Change {
    #[serde(skip)]
    pub identity: Identity,
    resource: ResourceRef,
    pub action: Action,
    /// Why it will not happen yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    pub clusters: Vec<String>,
    #[serde(flatten)]
    at: Location,
    fields: Vec<diff::Field>,
}

/// Up to five names, and how many more there are.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    let shown = names.iter().take(5).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > 5 { format!("{shown} and {} more", names.len() - 5) } else { shown }
}

pub fn shown_shares(shares: &BTreeMap<String, u32>) -> String {
    let each: Vec<_> = shares
        .iter()
        .map(|(name, share)| if *share == 0 { name.clone() } else { format!("{name}: {share}") })
        .collect();
    if each.is_empty() { "-".into() } else { listed(&each) }
}

/// The fleet as it is once `base` has been applied, so that planning the head against it finds the real deletions.
pub fn as_applied(base: &Plan, mut observed: Observed) -> Observed {
    for (key, bound) in &base.bindings {
        observed.bindings.entry(key.clone()).or_insert_with(|| bound.binding.clone());
    }
    let (mut by_digest, mut last) = (BTreeMap::new(), Map::new());
    for (name, cluster) in &base.clusters {
        let existing = || Copy { uid: "planned".into(), health: Health::Healthy, ..Copy::default() };
        // A template that does not render at the base still has the copies that its binding names.
        let bound = base.bindings.iter().filter(|(key, _)| {
            observed.bindings[*key].member_status(name).is_some_and(|status| status.health != Health::Unknown)
        });
        let mut copies: Map<_, _> = bound.map(|(key, _)| (key.identity.clone(), Arc::new(existing()))).collect();
        for (identity, work) in &cluster.orders.works {
            let marked = || {
                Arc::new(Copy {
                    uid: existing().uid,
                    health: Health::Healthy,
                    ..Copy::marked_on(&work.manifest.object())
                })
            };
            copies.insert(identity.clone(), by_digest.entry(work.manifest.digest).or_insert_with(marked).clone());
        }
        map::share_if_equal(&mut last, &mut copies);
        observed.live.insert(
            name.clone(),
            Arc::new(Live { answering: !cluster.observed.status.is_down(), listed: true, copies, ..Live::default() }),
        );
    }
    observed
}

/// A revision and its plan.
pub type Side<'a> = (&'a Desired, &'a Plan);

/// `applied` is what [`as_applied`] gave, and what the head was planned against.
pub fn compare(base: Side, head: Side, applied: &Observed) -> Preview {
    let mut preview = Preview { format_version: 1, ..Preview::default() };
    preview.summary =
        [Action::Create, Action::Update, Action::Delete, Action::Release].map(|action| (action, 0)).into();
    let mut changes: BTreeMap<Identity, Vec<Change>> = BTreeMap::new();
    for name in head.1.clusters.keys() {
        for change in changes_on(name, base, head, applied) {
            *preview.summary.entry(change.action).or_default() += 1;
            let alike = changes.entry(change.identity.clone()).or_default();
            match alike.iter_mut().find(|other| {
                (other.action, &other.held, &other.fields) == (change.action, &change.held, &change.fields)
            }) {
                Some(other) => other.clusters.push(name.clone()),
                None => alike.push(change),
            }
        }
    }
    preview.changes = changes.into_values().flatten().collect();
    preview.add_change_risks(base.1, head.1);
    preview.add_placements(base, head);
    preview.add_cluster_risks(base.1, head.1);
    preview.risks.sort();
    preview.rollouts = stages::of(base, head, &preview.changes);
    preview
}

fn changes_on(name: &str, (base, base_plan): Side, (_, head): Side, applied: &Observed) -> Vec<Change> {
    let (planned, earlier) = (&head.clusters[name], base_plan.clusters.get(name).map(|cluster| &cluster.orders.works));
    let change = |identity: &Identity, api_version: &str, action, held, at: &Location, fields| Change {
        identity: identity.clone(),
        resource: ResourceRef::new(api_version, identity),
        action,
        held,
        clusters: vec![name.into()],
        at: at.clone(),
        fields,
    };
    let mut changes = Vec::new();
    for (identity, work) in &planned.orders.works {
        let old = earlier.and_then(|works| works.get(identity));
        // Lifting a suspension writes whatever it held back, which only the member knows.
        if old.is_some_and(|old| {
            old.manifest.digest == work.manifest.digest && (old.hold.is_none() || work.hold.is_some())
        }) {
            continue;
        }
        let (before, mut object) = (old.map(|old| old.manifest.object()), work.manifest.object());
        let mut targets = head.bindings_of(identity).flat_map(|binding| &binding.spec.clusters);
        if let Some(before) = &before {
            keep_values(&mut object, before, &work.manifest.ignored);
        } else if targets
            .any(|target| target.name == name && target.replicas > 0 && object["spec"]["replicas"] == target.replicas)
        {
            // The table has each cluster's count. Without it, the copies are shown once.
            remove_key(&mut object, "/spec", "replicas");
        }
        let action = if applied.copy(name, identity).is_some() { Action::Update } else { Action::Create };
        let is_hook = !Copy::marked_on(&object).stamp.change.is_empty() && Hook::of(&object).is_some();
        let mut fields = diff::fields(before, object);
        fields.extend(is_hook.then(diff::Field::hook));
        changes.push(change(
            identity,
            &work.manifest.api_version,
            action,
            work.hold.as_ref().map(ToString::to_string),
            &work.at,
            fields,
        ));
    }
    let removed =
        planned.orders.removals.iter().map(|(identity, removal)| (identity, removal.manner == Manner::Release, None));
    let held = planned.held.iter().map(|(identity, reason)| (identity, false, Some(reason.to_string())));
    for (identity, is_released, held) in
        removed.chain(held).chain(planned.leaving.iter().map(|identity| (identity, false, None)))
    {
        let is_released = is_released || applied.copy(name, identity).is_some_and(|copy| copy.prune_disabled);
        let Some(template) = base.templates_of(identity).first() else { continue };
        let action = if is_released { Action::Release } else { Action::Delete };
        changes.push(change(identity, template.api_version(), action, held, &template.origin.at, Vec::new()));
    }
    changes
}

impl Preview {
    pub fn may_change_members(&self) -> bool {
        !self.changes.is_empty() || self.risks.iter().any(|risk| risk.kind == RiskKind::Deletion)
    }

    fn add_change_risks(&mut self, base: &Plan, head: &Plan) {
        for Change { identity, action, held, clusters, fields, .. } in &self.changes {
            let what = format!("{identity} on {}", listed(clusters));
            let work = |plan: &Plan| plan.clusters.get(&clusters[0])?.orders.works.get(identity).cloned();
            match (action, held, work(base).zip(work(head))) {
                (Action::Delete, None, _) => self.risks.push(Risk { kind: RiskKind::Deletion, message: what }),
                (Action::Delete, Some(why), _) => {
                    self.risks.push(Risk { kind: RiskKind::HeldPrune, message: format!("{what}: {why}") })
                }
                (Action::Update, _, Some((old, new))) => {
                    let before = old.manifest.object();
                    let paths: Vec<_> = fields
                        .iter()
                        .map(|field| &field.path)
                        .filter(|path| diff::is_immutable(&before, path) && Hook::of(&before).is_none())
                        .collect();
                    let result = match new.recreate {
                        Recreate::Allowed => "it will be deleted and created anew",
                        Recreate::NeedsApproval => "recreating it needs approval",
                        Recreate::Never if new.manifest.run_digest.is_some() => {
                            "it runs again once its TTL has removed it"
                        }
                        Recreate::Never => "the members will refuse it",
                    };
                    let risk = Risk {
                        kind: RiskKind::ImmutableField,
                        message: format!("{what}: {}; {result}", listed(&paths)),
                    };
                    self.risks.extend((!paths.is_empty()).then_some(risk));
                }
                _ => {}
            }
        }
    }

    fn add_placements(&mut self, (base_desired, base): Side, (desired, head): Side) {
        let shares = |plan: &Plan, identity: &Identity| -> BTreeMap<String, u32> {
            plan.bindings_of(identity)
                .flat_map(|binding| &binding.spec.clusters)
                .map(|target| (target.name.clone(), target.replicas))
                .collect()
        };
        let failure = |plan: &Plan, identity: &Identity| {
            let mut conditions = plan.bindings_of(identity).flat_map(|binding| &binding.status.conditions);
            conditions
                .find(|condition| condition.kind == "Scheduled" && !condition.holds())
                .map(|condition| condition.message.clone())
        };
        let identities: BTreeSet<_> =
            base_desired.templates.iter().chain(&desired.templates).map(|template| &template.identity).collect();
        let changed: BTreeSet<_> = self.changes.iter().map(|change| &change.identity).collect();
        for identity in identities {
            let mut raise =
                |kind, message: String| self.risks.push(Risk { kind, message: format!("{identity}{message}") });
            let (before, mut after, is_in_git) =
                (shares(base, identity), shares(head, identity), !desired.templates_of(identity).is_empty());
            for (name, share) in &mut after {
                let work = head.clusters.get(name).and_then(|cluster| cluster.orders.works.get(identity));
                let is_retained =
                    work.is_some_and(|work| work.manifest.ignored.iter().any(|pointer| pointer == "/spec/replicas"));
                *share = *before.get(name).filter(|_| is_retained).unwrap_or(share);
            }
            if let Some(why) = failure(head, identity).filter(|_| failure(base, identity).is_none()) {
                raise(RiskKind::NoLongerFits, format!(": {why}"));
                continue;
            }
            // Copies that the base does not place are known only to the members.
            let gains_policy = !base_desired.templates_of(identity).is_empty()
                && base.bindings_of(identity).next().is_none()
                && head.bindings_of(identity).any(|binding| !binding.spec.policy.is_empty());
            if !is_in_git && head.bindings_of(identity).next().is_some() {
                // Its chart does not render, so it stays.
                continue;
            } else if !is_in_git && !changed.contains(identity) {
                raise(RiskKind::Deletion, " wherever an earlier commit has left a copy".into());
            } else if gains_policy && after.len() < head.clusters.len() {
                raise(RiskKind::Deletion, " on any other cluster where an earlier policy has left a copy".into());
            }
            if is_in_git && after.is_empty() && !before.is_empty() {
                raise(
                    RiskKind::LostPolicy,
                    format!(" stays on {}, and gets no more changes", listed(&Vec::from_iter(before.keys()))),
                );
                continue;
            }
            let gain = |from: &BTreeMap<String, u32>, to: &BTreeMap<String, u32>| -> u64 {
                to.iter().map(|(name, share)| u64::from(share.saturating_sub(*from.get(name).unwrap_or(&0)))).sum()
            };
            let moved = gain(&before, &after).min(gain(&after, &before));
            if moved > 0 {
                raise(
                    RiskKind::ReplicasMove,
                    format!(
                        ": {}, from ({}) to ({})",
                        count(moved, "replica"),
                        shown_shares(&before),
                        shown_shares(&after)
                    ),
                );
            }
            if before != after && before.values().chain(after.values()).any(|share| *share > 0) {
                self.workloads.push(Workload { template: identity.to_string(), before, after });
            }
        }
    }

    fn add_cluster_risks(&mut self, base: &Plan, head: &Plan) {
        for name in base.clusters.keys().chain(head.clusters.keys()).collect::<BTreeSet<_>>() {
            let message = match head.clusters.get(name).map(|cluster| &cluster.observed.status) {
                None => "leaves the fleet; what runs there stays, unmanaged",
                Some(status) if status.is_down() => "is not ready; its changes wait, and its deletions are not shown",
                Some(status) if status.paused.is_some() => "is paused; its changes wait",
                Some(_) => continue,
            };
            self.risks.push(Risk { kind: RiskKind::Cluster, message: format!("{name} {message}") });
        }
    }
}
