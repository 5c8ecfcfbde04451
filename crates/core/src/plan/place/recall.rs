//! Stage: takes an interpreted object, and returns each variant's last binding: from the status store, or rebuilt from
//! the members' copies.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::api::binding::{Binding, Health, Target};
use crate::api::cluster::Scale;
use crate::api::kinds;
use crate::api::object::Head;
use crate::digest::Digest;
use crate::interpret::{Workload, has_finished};
use crate::json::{number, text};
use crate::plan::catalog::claim::{Claim, Claimed};
use crate::plan::engine::{ObjectId, Reads, Ref, Round, Row, Table, Topic, Variants};
use crate::plan::interpret::{Interpretations, Interpreted, leaders_of};
use crate::problem::Code;
use crate::time::{Timestamp, after};

pub type Recollections = Table<ObjectId, Variants<Recalled>>;

/// Evictions are limited to so many in this time.
pub const PACE_WINDOW: Duration = Duration::from_secs(60);

/// The topic of the rows that have replicas reserved.
pub const RESERVES: Topic = Topic::Other("reserves", 0);
/// The topic of the rows that count toward the pace of evictions.
pub const EVICTS: Topic = Topic::Other("evicts", 0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// No policy wants it. Its copies stay, unless they came only as dependencies.
    Unclaimed,
    /// The Fleet or a label keeps it from members. Its copies stay.
    Skipped,
    /// It cannot be planned just now. Its copies and its binding stay as they are.
    Frozen,
    /// Its binding says where it belongs.
    Bound,
}

#[derive(PartialEq)]
pub struct Recalled {
    pub interpreted: Ref<Interpreted>,
    pub state: State,
    /// It goes wherever its release's workloads do.
    pub follows_release: bool,
    pub workload: Option<Arc<Workload>>,
    pub binding: Arc<Binding>,
    /// When each of its evictions within [`PACE_WINDOW`] began. They are read from the binding, so a restart does not
    /// reset the pace.
    pub recent_evictions: Vec<Timestamp>,
}

impl Row for Recalled {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics = shared_topics(self.interpreted.claimed());
        if self.binding.spec.clusters.iter().any(|target| target.reserved.is_some()) {
            topics.push(RESERVES);
        }
        if !self.recent_evictions.is_empty() {
            topics.push(EVICTS);
        }
        topics
    }
}

/// The place of an object in the queue. CRDs go first, since they decide where their resources can.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueuePosition {
    is_after_crds: bool,
    priority: Reverse<i64>,
    pub identity: ObjectId,
}

impl QueuePosition {
    pub fn of(identity: &ObjectId, variants: &[Arc<Recalled>]) -> Self {
        let priority = variants.iter().map(|variant| variant.interpreted.priority).max().unwrap_or(0);
        Self {
            is_after_crds: !kinds::defines_api(&identity.kind),
            priority: Reverse(priority),
            identity: identity.clone(),
        }
    }
}

/// A workload affinity group that a template is in.
pub struct AffinityGroup {
    pub is_together: bool,
    pub topic: Topic<'static>,
}

pub fn affinity_groups(claimed: &Claimed) -> Vec<AffinityGroup> {
    let Some(policy) = &claimed.policy else { return Vec::new() };
    let stated = &policy.spec.placement.workload_affinity;
    let mut groups = Vec::new();
    for (is_together, group) in [(true, &stated.affinity), (false, &stated.anti_affinity)] {
        let Some(key) = group.as_ref().map(|group| &group.group_by_label_key) else { continue };
        let Some(value) = claimed.template.object.label(key) else { continue };
        let topic = Topic::other("affinity group", (is_together, &claimed.key.identity.namespace, key, value));
        groups.push(AffinityGroup { is_together, topic });
    }
    groups
}

/// The topic of the rows that make a cluster serve this API.
pub fn defines(api_version: &str, kind: &str) -> Topic<'static> {
    Topic::other("defines", (api_version, kind))
}

/// The topics by which other templates find where this one is: its affinity groups, and the APIs that it defines.
pub fn shared_topics(claimed: &Claimed) -> Vec<Topic<'static>> {
    let mut topics = Vec::from_iter(affinity_groups(claimed).into_iter().map(|group| group.topic));
    let kind = &claimed.key.identity.kind;
    let object = &claimed.template.object;
    if kind.is_crd() {
        let defined = text(&object["spec"]["names"]["kind"]);
        topics.extend(Scale::defined_by(object).map(|(api_version, _)| defines(&api_version, defined)));
    } else if kinds::defines_api(kind) {
        // Gatekeeper generates a CRD from each ConstraintTemplate.
        let defined = text(&object["spec"]["crd"]["spec"]["names"]["kind"]);
        for version in ["v1beta1", "v1alpha1"] {
            topics.push(defines(&format!("constraints.gatekeeper.sh/{version}"), defined));
        }
    }
    topics
}

/// `earlier` if `binding` equals it. Each stage then shares the stored binding while nothing changes.
pub fn shared_with(earlier: &Arc<Binding>, binding: Binding) -> Arc<Binding> {
    if binding == **earlier { earlier.clone() } else { Arc::new(binding) }
}

pub fn run(round: &mut Round, recollections: &mut Recollections, interpretations: &Interpretations) {
    let mut digests = CapacityDigests::default();
    recollections.run(round, |cx, identity| {
        let variants = interpretations.get(cx, identity)?;
        let recall = |variant| Arc::new(recall(cx, interpretations, variant, variants.len() == 1, &mut digests));
        Some(variants.iter().map(recall).collect())
    });
}

/// Spares hashing a cluster's capacity for each template in a round.
#[derive(Default)]
pub struct CapacityDigests(HashMap<String, String>);

impl CapacityDigests {
    /// `None` if the capacity is not known. Reservations store this digest, so it is format.
    pub fn of(&mut self, cx: &Reads, cluster: &str) -> Option<&str> {
        let capacity = cx.capacity(cluster)?;
        Some(self.0.entry(cluster.into()).or_insert_with(|| Digest::of(capacity).short()))
    }
}

fn recall(
    cx: &Reads,
    interpretations: &Interpretations,
    interpreted: &Arc<Interpreted>,
    is_only_variant: bool,
    digests: &mut CapacityDigests,
) -> Recalled {
    let claimed = interpreted.claimed();
    let follows_release = follows_release(cx, interpretations, interpreted);
    let mut state = match claimed.claim {
        _ if interpreted.is_frozen => State::Frozen,
        Claim::Skipped => State::Skipped,
        Claim::Selected if !(follows_release && claimed.inherits) => State::Bound,
        _ => State::Unclaimed,
    };
    let stored = stored_binding(cx, claimed, is_only_variant);
    let mut binding = Binding::default();
    if claimed.policy.is_some() && state != State::Unclaimed {
        binding = last_binding(cx, interpreted, stored.map(Arc::as_ref), is_only_variant);
    }
    binding.spec.resource = claimed.template.reference();
    binding.spec.path = claimed.key.path.to_string();
    binding.spec.policy = claimed.policy.as_ref().map(|policy| policy.identity.to_string()).unwrap_or_default();
    binding.spec.release = claimed.template.release_name();

    let has_previous = !binding.spec.clusters.is_empty();
    if state == State::Bound && cx.fleet().is_awaiting && (!has_previous || may_be_outdated(cx, interpreted, &binding))
    {
        state = State::Frozen;
        cx.mark_pending();
    }
    if state == State::Bound
        && !has_previous
        && let Some(cluster) = cluster_with_unseen_share(cx, interpreted)
    {
        state = State::Frozen;
        interpreted.staged.report_unseen(cx, cluster);
    }
    let mut workload = interpreted.workload().cloned();
    if interpreted.staged.is_retired() && has_previous {
        workload =
            workload.map(|workload| Arc::new(Workload { replicas: last_count(&binding), ..(*workload).clone() }));
    }
    end_reservations(cx, &mut binding, digests);
    let evictions = binding.evictions().filter(|eviction| eviction.replicas > 0);
    let times = evictions.map(|eviction| eviction.creation_timestamp);
    let recent_evictions = times.filter(|time| !cx.has_passed(after(*time, PACE_WINDOW))).collect();
    let binding = match stored {
        Some(stored) => shared_with(stored, binding),
        None => Arc::new(binding),
    };
    Recalled { interpreted: Ref::to(interpreted), state, follows_release, workload, binding, recent_evictions }
}

/// Where a release has workloads, its other objects get no placement of their own, unless a policy names them.
fn follows_release(cx: &Reads, interpretations: &Interpretations, interpreted: &Interpreted) -> bool {
    let claimed = interpreted.claimed();
    let Some(leaders) = leaders_of(claimed) else { return false };
    if !interpreted.leads_release() {
        return claimed.claim != Claim::Skipped && interpretations.has_tagged(cx, leaders);
    }
    if interpreted.is_divided && claimed.key.identity.kind.pair() == ("apps", "StatefulSet") {
        let cause = "it is divided, so each cluster runs a set of its own, numbered from 0";
        let hint = "to keep it whole, select it by name in a policy that does not divide";
        claimed.warn(cx, Code::DividedStatefulSet, cause, hint);
    }
    false
}

fn stored_binding<'a>(cx: &Reads<'a>, claimed: &Claimed, is_only_variant: bool) -> Option<&'a Arc<Binding>> {
    let stored = cx.stored_bindings(&claimed.key.identity);
    match stored.iter().find(|(key, _)| **key == claimed.key) {
        Some((_, own)) => Some(own),
        // A folder that is renamed takes its only variant along.
        None if is_only_variant => stored.first().map(|(_, binding)| *binding),
        None => None,
    }
}

fn last_binding(cx: &Reads, interpreted: &Interpreted, stored: Option<&Binding>, is_only_variant: bool) -> Binding {
    let fleet = cx.fleet();
    let is_placed = stored.is_some_and(|stored| !stored.spec.clusters.is_empty());
    let is_doubtful = !is_placed || stored.is_some_and(|stored| is_overtaken(stored, interpreted));
    let mut binding = stored.cloned().unwrap_or_default();
    // Until every member has reported, the copies seen so far would pass for the whole placement.
    if is_doubtful
        && !fleet.is_awaiting
        && cluster_with_unseen_share(cx, interpreted).is_none()
        && let Some(rebuilt) = rebuild(cx, interpreted, is_only_variant)
    {
        let is_newer = rebuilt.is_division && !is_overtaken(&rebuilt.binding, interpreted);
        if !is_placed || is_newer {
            binding = rebuilt.binding;
        }
    }
    let spec = &mut binding.spec;
    spec.clusters.retain(|target| fleet.get(&target.name).is_some());
    spec.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    spec.clusters.dedup_by(|a, b| a.name == b.name);
    spec.required_on.retain(|name| fleet.get(name).is_some());
    for evictions in [&mut spec.graceful_eviction_tasks, &mut spec.past_evictions] {
        evictions.retain(|eviction| fleet.get(&eviction.from_cluster).is_some());
    }
    binding
}

/// A cluster whose part of the placement may be stamped on a stand-in that cannot be identified just now.
fn cluster_with_unseen_share<'a>(cx: &'a Reads, interpreted: &Interpreted) -> Option<&'a str> {
    let mut names = cx.fleet().members.iter().map(|member| &*member.id);
    names.find(|name| {
        interpreted.staged.possible_stand_ins(cx, name).iter().any(|copy| !copy.stamp.placement.is_empty())
    })
}

/// The count that a template from an earlier revision was last scaled to.
fn last_count(binding: &Binding) -> u32 {
    let spec = &binding.spec;
    if spec.clusters.iter().all(|target| target.replicas == spec.replicas) {
        return spec.replicas;
    }
    spec.clusters.iter().fold(0, |total: u32, target| total.saturating_add(target.replicas))
}

/// Whether the members may know better than the store: it may have missed a division, or the eviction from a failed
/// cluster.
fn may_be_outdated(cx: &Reads, interpreted: &Interpreted, binding: &Binding) -> bool {
    let has_cluster_down = binding.destinations().any(|name| cx.fleet().is_down(name));
    is_overtaken(binding, interpreted) || interpreted.is_stateful && has_cluster_down
}

/// A division for another total. If the members hold one for the right total, the store missed its last write.
fn is_overtaken(binding: &Binding, interpreted: &Interpreted) -> bool {
    let wanted = interpreted.workload().map(|workload| u64::from(workload.replicas));
    let placed = binding.spec.clusters.iter().map(|target| u64::from(target.replicas)).sum();
    interpreted.is_divided && Some(placed) != wanted
}

struct Rebuilt {
    binding: Binding,
    /// The copies are shares of a division, and not duplicates.
    is_division: bool,
}

fn rebuild(cx: &Reads, interpreted: &Interpreted, is_only_variant: bool) -> Option<Rebuilt> {
    let key = &interpreted.claimed().key;
    let whole = interpreted.workload().map_or(0, |workload| workload.replicas);
    let mut binding = Binding::default();
    let mut is_division = true;
    for member in &cx.fleet().members {
        let Some(copy) = cx.copy(&member.id, interpreted.staged.identity_on(&member.id)) else { continue };
        let stamp = &copy.stamp;
        let is_of_another_variant = !is_only_variant && *stamp.path != *key.path;
        if copy.terminating || !interpreted.staged.has_scheduled(&member.id, stamp) || is_of_another_variant {
            continue;
        }
        // Copies that disagree were caught in mid-change, so the placement counts as unknown.
        let agrees = binding.spec.clusters.is_empty() || binding.spec.placement_digest == stamp.placement;
        binding.spec.placement_digest = if agrees { stamp.placement.clone() } else { String::new() };
        binding.spec.template_digest = stamp.template.clone();
        binding.spec.rebalancers = stamp.rebalancers.clone();
        binding.status.affinity_name = stamp.affinity.clone();
        is_division &= stamp.replicas.is_some();
        let replicas = stamp.replicas.unwrap_or(whole);
        binding.spec.clusters.push(Target { name: member.id.to_string(), replicas, ..Default::default() });
    }
    binding.spec.replicas = whole;
    (!binding.spec.clusters.is_empty()).then_some(Rebuilt { binding, is_division })
}

/// A reservation ends once the cluster's published capacity accounts for the pods, or they have run to their end.
fn end_reservations(cx: &Reads, binding: &mut Binding, digests: &mut CapacityDigests) {
    let statuses = &binding.status.aggregated_status;
    for target in &mut binding.spec.clusters {
        let Some(reserved) = &target.reserved else { continue };
        let Some(status) = statuses.iter().find(|status| status.cluster_name == target.name && status.applied) else {
            continue;
        };
        let has_pods = status.health == Health::Healthy || number(&status.status["replicas"]) >= target.replicas.into();
        let is_counted = has_pods && digests.of(cx, &target.name) != Some(&reserved.capacity);
        if is_counted || has_finished(&status.status) {
            target.reserved = None;
        }
    }
}
