//! [`Reads`], a job's only way to its inputs and to the clock. Each method records what it hands out.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use super::charts::ChartProgress;
use super::journal::{Outcome, Remark};
use super::key::{Hashed, Input, Subject, hash_of};
use super::lookups::Lookups;
use crate::api::binding::Binding;
use crate::api::checkpoint::{HookRun, RolloutRecord};
use crate::api::cluster::{Apis, Capacity};
use crate::api::fleet::FleetSpec;
use crate::api::identity::{BindingKey, GroupKind, Identity};
use crate::api::ids::{RevisionId, RolloutId};
use crate::api::progress::Decision;
use crate::api::release_record::HelmName;
use crate::api::services::SharedServiceSpec;
use crate::desired::{Configured, MemberReleases, OverridePolicy, Policy, RolloutPolicy};
use crate::digest::Digest;
use crate::interpret::Interpreter;
use crate::plan::fleet::{Fleet, Member};
use crate::plan::gate::brake::Brake;
use crate::plan::grant::Grant;
use crate::plan::inputs::Inputs;
use crate::plan::observed::{MemberState, ObservedObject, Survey};
use crate::problem::Problem;
use crate::time::Timestamp;

/// What all jobs of a round read from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub inputs: Inputs<'a>,
    pub fleet: &'a Fleet,
    pub lookups: &'a Lookups,
    pub is_anything_pending: bool,
}

#[derive(Default)]
pub(super) struct Recording {
    pub keys: Vec<Hashed>,
    /// The job's result may be another from this time on.
    pub valid_until: Option<Timestamp>,
    pub outcome: Outcome,
    /// Nearly every job does, so this is not among the keys.
    pub has_read_fleet: bool,
}

pub struct Reads<'a> {
    context: Context<'a>,
    /// The unit that is being planned.
    subject: Option<Subject<'a>>,
    recording: RefCell<Recording>,
}

fn keep_earliest(known: &mut Option<Timestamp>, time: Timestamp) {
    *known = Some(known.map_or(time, |known| known.min(time)));
}

/// The part of a sorted list of configuration that has this identity.
fn with_identity<'a, T>(all: &'a [Arc<Configured<T>>], identity: &Identity) -> &'a [Arc<Configured<T>>] {
    let rest = &all[all.partition_point(|item| item.identity < *identity)..];
    &rest[..rest.iter().take_while(|item| item.identity == *identity).count()]
}

/// Recording.
impl<'a> Reads<'a> {
    pub(super) fn new(context: Context<'a>, subject: Option<Subject<'a>>) -> Self {
        Self { context, subject, recording: RefCell::default() }
    }

    pub(super) fn finish(self) -> Recording {
        let mut recording = self.recording.into_inner();
        recording.keys.sort_unstable();
        recording.keys.dedup();
        recording
    }

    /// For code that holds an input itself, as the catalog does.
    pub fn record(&self, input: Input) {
        self.record_key(input, input.subject());
    }

    pub(super) fn record_key(&self, key: impl Hash, subject: Option<Subject>) {
        let is_own = subject.is_some() && subject == self.subject;
        if !is_own {
            self.recording.borrow_mut().keys.push(hash_of(key));
        }
    }
}

/// The fleet.
impl<'a> Reads<'a> {
    pub fn fleet(&self) -> &'a Fleet {
        self.recording.borrow_mut().has_read_fleet = true;
        self.context.fleet
    }

    /// For a job about one cluster, which reads nothing more once that has left the fleet.
    pub fn member(&self, cluster: &str) -> Option<&'a Member> {
        self.record(Input::Member(cluster));
        self.context.fleet.get(cluster)
    }

    pub fn settings(&self) -> &'a FleetSpec {
        self.fleet();
        &self.context.inputs.desired.fleet
    }

    pub fn interpreter(&self) -> &'a Interpreter {
        self.fleet();
        self.context.inputs.interpreter
    }

    pub fn apis(&self, cluster: &str) -> Option<&'a Apis> {
        self.record(Input::Apis(cluster));
        Some(&self.context.inputs.observed.clusters.get(cluster)?.status.apis)
    }

    /// `None` if it is not known.
    pub fn capacity(&self, cluster: &str) -> Option<&'a Capacity> {
        self.record(Input::Capacity(cluster));
        let capacity = &self.context.inputs.observed.clusters.get(cluster)?.status.capacity;
        capacity.resource_summary.is_some().then_some(capacity)
    }
}

/// What members have reported, and what the status store holds.
impl<'a> Reads<'a> {
    fn live(&self, cluster: &str) -> Option<&'a MemberState> {
        self.context.inputs.observed.live.get(cluster).map(Arc::as_ref)
    }

    /// Every report from that member plans the reader again, so this is for jobs about a whole cluster.
    pub fn member_state(&self, cluster: &str) -> Option<&'a MemberState> {
        self.record(Input::Member(cluster));
        self.live(cluster)
    }

    pub fn copy(&self, cluster: &str, identity: &Identity) -> Option<&'a ObservedObject> {
        self.record(Input::Copies(identity));
        self.live(cluster)?.copies.get(identity).map(Arc::as_ref)
    }

    /// Whether any member has reported a copy.
    pub fn has_any_copy(&self, identity: &Identity) -> bool {
        self.record(Input::Copies(identity));
        self.context.inputs.observed.live.values().any(|live| live.copies.contains_key(identity))
    }

    /// Whether the object is known not to be on the member.
    pub fn lacks(&self, member: &Member, identity: &Identity) -> bool {
        member.can_tell_of(&identity.kind) && self.copy(&member.id, identity).is_none()
    }

    /// Since when each of a workload's pods has been unschedulable.
    pub fn unschedulable_pods(&self, cluster: &str, identity: &Identity) -> &'a [Timestamp] {
        self.record(Input::Copies(identity));
        self.live(cluster).and_then(|live| live.unschedulable.get(identity)).map_or(&[], Vec::as_slice)
    }

    pub fn survey(&self, cluster: &str, uid: &str) -> Option<&'a Survey> {
        self.record(Input::Surveys);
        self.live(cluster)?.surveys.get(uid)
    }

    pub fn rollout_record(&self, cluster: &str, rollout: &str) -> Option<&'a RolloutRecord> {
        self.record(Input::RolloutRecords(rollout));
        self.live(cluster)?.notes.rollouts.get(rollout)
    }

    pub fn hook_run(&self, cluster: &str, release: &str) -> Option<&'a HookRun> {
        self.record(Input::HookRuns(release));
        self.live(cluster)?.notes.releases.get(release)
    }

    /// For a job about a whole cluster.
    pub fn member_releases(&self, cluster: &str) -> Option<&'a MemberReleases> {
        self.record(Input::Member(cluster));
        self.context.inputs.observed.releases.get(cluster)
    }

    /// For a job that looks at only this one of a member's releases.
    pub fn member_releases_for(&self, cluster: &str, name: &HelmName) -> Option<&'a MemberReleases> {
        self.record(Input::RecordsRead);
        self.record(Input::ReleaseRecords(name));
        self.context.inputs.observed.releases.get(cluster)
    }

    /// The last binding of each variant.
    pub fn stored_bindings(&self, identity: &Identity) -> Vec<(&'a BindingKey, &'a Arc<Binding>)> {
        self.record(Input::Bindings(identity));
        let first = BindingKey::first_of(identity);
        self.context.inputs.observed.bindings.range(first..).take_while(|(key, _)| key.identity == *identity).collect()
    }

    pub fn decisions(&self, rollout: &str) -> &'a [Decision] {
        self.record(Input::Decisions(rollout));
        self.context.inputs.observed.decisions.get(rollout).map_or(&[], Vec::as_slice)
    }

    /// While the revision is unconfirmed: the commit that each member's writer record names.
    pub fn last_commits(&self) -> &'a BTreeMap<String, String> {
        self.record(Input::Evidence);
        &self.context.inputs.observed.last_commits
    }

    /// While the revision is unconfirmed: the digest of every work that it has given.
    pub fn own_digests(&self) -> &'a imbl::HashSet<Digest> {
        self.record(Input::Evidence);
        &self.context.inputs.observed.own_digests
    }
}

/// The active revision. Its templates, and the policies that select them, come from the catalog.
impl<'a> Reads<'a> {
    pub fn commit(&self) -> &'a RevisionId {
        self.record(Input::Commit);
        &self.context.inputs.options.commit
    }

    pub fn previous_commit(&self) -> Option<&'a RevisionId> {
        self.record(Input::Commit);
        self.context.inputs.options.previous_commit.as_ref()
    }

    pub fn has_templates(&self) -> bool {
        self.record(Input::HasTemplates);
        !self.context.inputs.desired.templates.is_empty()
    }

    /// The names of up to `limit` templates of a kind and namespace, from either side of `name` in the alphabet.
    pub fn names_around(&self, kind: &GroupKind, namespace: &str, name: &str, limit: usize) -> Vec<&'a str> {
        self.record(Input::TemplateNames(kind, namespace));
        let templates = &self.context.inputs.desired.templates;
        let first = templates.partition_point(|t| (&t.identity.kind, &*t.identity.namespace) < (kind, namespace));
        let alike = &templates[first..];
        let alike =
            &alike[..alike.partition_point(|t| (&t.identity.kind, &*t.identity.namespace) == (kind, namespace))];
        let middle = alike.partition_point(|template| *template.identity.name < *name);
        let nearby = alike.iter().skip(middle.saturating_sub(limit / 2)).take(limit);
        nearby.map(|template| &*template.identity.name).collect()
    }

    pub fn policies_named(&self, identity: &Identity) -> (&'a [Arc<Policy>], &'a [Arc<OverridePolicy>]) {
        self.record(Input::Policy(identity));
        let desired = self.context.inputs.desired;
        (with_identity(&desired.policies, identity), with_identity(&desired.overrides, identity))
    }

    pub fn has_override(&self, namespace: &str, name: &str) -> bool {
        self.record(Input::OverrideNames);
        let mut overrides = self.context.inputs.desired.overrides.iter();
        overrides.any(|policy| *policy.identity.name == *name && *policy.identity.namespace == *namespace)
    }

    pub fn suspending_policies(&self) -> &'a [Arc<Policy>] {
        self.record(Input::SuspendingPolicies);
        &self.context.lookups.suspending
    }

    pub fn rollout_policy(&self, name: &str) -> Option<&'a Arc<RolloutPolicy>> {
        self.record(Input::Rollout(name));
        self.context.lookups.rollouts.get(name)
    }

    pub fn rollout_policies(&self) -> &'a BTreeMap<RolloutId, Arc<RolloutPolicy>> {
        self.record(Input::AllRollouts);
        &self.context.lookups.rollouts
    }

    pub fn rebalancers(&self, identity: &Identity) -> &'a [String] {
        self.record(Input::Rebalancers(identity));
        self.context.lookups.rebalancers.get(identity).map_or(&[], Vec::as_slice)
    }

    /// The MultiClusterService of a Service.
    pub fn shared_service(&self, service: &Identity) -> Option<&'a Configured<SharedServiceSpec>> {
        self.record(Input::SharedService(service));
        let all = &self.context.inputs.desired.shared_services;
        let wanted = (&service.namespace, &service.name);
        let index = all.binary_search_by(|shared| (&shared.identity.namespace, &shared.identity.name).cmp(&wanted));
        Some(&all[index.ok()?])
    }

    pub fn charts(&self) -> &'a ChartProgress {
        self.record(Input::UnrenderedReleases);
        &self.context.lookups.charts
    }

    pub fn brake(&self) -> &'a Brake {
        self.record(Input::BrakeAndGrants);
        &self.context.inputs.options.brake
    }

    pub fn grants(&self) -> &'a [Grant] {
        self.record(Input::BrakeAndGrants);
        &self.context.inputs.options.grants
    }
}

/// Time, and answers that have yet to come.
impl Reads<'_> {
    /// The job then runs again every second, so ask only when about to store the time.
    pub fn now(&self) -> Timestamp {
        self.record(Input::Clock);
        self.context.inputs.now
    }

    /// Whether `time` has come. Nothing wakes the planner for it.
    pub fn has_passed(&self, time: Timestamp) -> bool {
        if time <= self.context.inputs.now {
            self.record(Input::Rewind);
            return true;
        }
        keep_earliest(&mut self.recording.borrow_mut().valid_until, time);
        false
    }

    /// Whether `time` has come. If not, asks for a round at that time.
    pub fn is_due(&self, time: Timestamp) -> bool {
        let has_passed = self.has_passed(time);
        if !has_passed {
            keep_earliest(&mut self.recording.borrow_mut().outcome.wake_at, time);
        }
        has_passed
    }

    /// Asks for another round at once, since this job's result changes its own next inputs.
    pub fn plan_again(&self) {
        let now = self.now();
        keep_earliest(&mut self.recording.borrow_mut().outcome.wake_at, now);
    }

    /// The plan is not complete until what this job waits for has come.
    pub fn mark_pending(&self) {
        self.recording.borrow_mut().outcome.is_pending = true;
    }

    /// Runs the job again in the next round. Nothing tells the planner when a script or webhook has another answer.
    pub fn ask_again(&self) {
        self.recording.borrow_mut().valid_until = Some(Timestamp::MIN);
    }

    /// Whether any job up to rendering is pending. Only later stages may ask.
    pub fn is_anything_pending(&self) -> bool {
        self.record(Input::AnythingPending);
        self.context.is_anything_pending
    }
}

/// Problems and explanations.
impl Reads<'_> {
    pub fn report(&self, problem: Problem) {
        self.recording.borrow_mut().outcome.remarks.push((None, Remark::Problem(problem)));
    }

    pub fn is_explained(&self, identity: &Identity) -> bool {
        self.record(Input::Explain(identity));
        self.context.inputs.options.explain.contains(identity)
    }

    pub fn remark(&self, key: &BindingKey, remark: Remark) {
        self.recording.borrow_mut().outcome.remarks.push((Some(key.clone()), remark));
    }
}
