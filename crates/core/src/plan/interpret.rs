//! Stage: takes an object's staged variants, and returns what scheduling needs to know of each.
//!
//! A variant whose script has not answered, or whose policy's preconditions fail, comes out frozen.

use std::sync::Arc;

use super::catalog::claim::{Claim, Claimed};
use super::catalog::references::Reference;
use super::catalog::revisions::Catalog;
use super::counts::has_agreed_count;
use super::engine::{ObjectId, Reads, Round, Row, Table, Topic, Variants};
use super::rollout::pin::{Pins, UNSURE, UnknownVersions};
use super::stage::{Pin, Staged, stage};
use crate::api::identity::Identity;
use crate::api::kinds;
use crate::api::placement::{Placement, SpreadField};
use crate::api::propagation::DEFAULT_SCHEDULER;
use crate::api::release::Hook;
use crate::desired::{Policy, Template};
use crate::digest::Digest;
use crate::interpret::{Answer, Unanswered, Workload};
use crate::json::number;
use crate::problem::Code;

pub type Interpretations = Table<ObjectId, Variants<Interpreted>>;

/// What the interpreter says of a template.
#[derive(PartialEq)]
pub struct InterpretedTemplate {
    /// `None` for a kind without replicas.
    pub workload: Option<Arc<Workload>>,
    /// Asked for only if its policy propagates them.
    pub dependencies: Option<Box<[Reference]>>,
}

/// Topics: the release that it leads, and its namespace on each cluster whose version of it is not known.
#[derive(PartialEq)]
pub struct Interpreted {
    pub staged: Staged,
    /// `None` with no policy, or while the interpreter has no answer.
    pub facts: Option<Arc<InterpretedTemplate>>,
    pub priority: i64,
    pub is_divided: bool,
    /// Its placement depends on its last one, so its copies carry a stamp.
    pub is_stateful: bool,
    pub is_frozen: bool,
    /// Of all that `facts` depends on.
    facts_key: Digest,
}

impl Interpreted {
    pub fn claimed(&self) -> &Claimed {
        &self.staged.claimed
    }

    pub fn workload(&self) -> Option<&Arc<Workload>> {
        self.facts.as_ref()?.workload.as_ref()
    }

    /// Whether its release's other objects go wherever it does. One whose facts are not known yet may be a workload.
    pub fn leads_release(&self) -> bool {
        let claimed = self.claimed();
        claimed.release.is_some() && claimed.policy.is_some() && (self.facts.is_none() || self.workload().is_some())
    }
}

/// The topic of the workloads in the same variant of the same release as `claimed`.
pub fn leaders_of(claimed: &Claimed) -> Option<Topic<'static>> {
    let part = claimed.template.part.as_ref()?;
    Some(Topic::other("leads", (&claimed.release, &part.release.template.variant)))
}

impl Row for Interpreted {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics = Vec::new();
        if self.leads_release() {
            topics.extend(leaders_of(self.claimed()));
        }
        for (cluster, _) in self.staged.pins().filter(|(_, pin)| **pin == Pin::Unknown) {
            topics.extend([Topic::NamespaceOn(&self.claimed().key.identity.namespace, cluster), UNSURE]);
        }
        topics
    }
}

pub fn run(
    round: &mut Round,
    interpretations: &mut Interpretations,
    head: &Catalog,
    pins: &Pins,
    unknown: &UnknownVersions,
) {
    interpretations.run_in_order(round, Vec::new(), |cx, identity, own| {
        let last = own.peek(identity).map_or(&[][..], |variants| variants);
        let staged = stage(cx, head, pins, unknown, identity);
        if staged.is_empty() {
            return None;
        }
        Some(staged.into_iter().map(|staged| Arc::new(interpret(cx, head, staged, last))).collect())
    });
}

fn interpret(cx: &Reads, head: &Catalog, staged: Staged, last: &[Arc<Interpreted>]) -> Interpreted {
    let claimed = staged.claimed.clone();
    let mut interpreted = Interpreted {
        staged,
        facts: None,
        priority: 0,
        is_divided: false,
        is_stateful: false,
        is_frozen: claimed.claim == Claim::Conflicting,
        facts_key: Digest::default(),
    };
    let Some(policy) = &claimed.policy else { return interpreted };

    let request = FactsRequest::new(&claimed.template, policy);
    let key = Digest::of_hashed((cx.fleet().settings_digest, claimed.template.digest, &request));
    let known = last.iter().find(|last| last.facts_key == key).and_then(|last| last.facts.clone());
    interpreted.facts_key = key;
    match known.map_or_else(|| ask(cx, &claimed.template, &request), Ok) {
        Ok(facts) => interpreted.facts = Some(facts),
        Err(unanswered) => {
            report_unanswered(cx, &claimed, unanswered);
            interpreted.is_frozen = true;
        }
    }

    let placement = &policy.spec.placement;
    if placement.strategy().divides() && interpreted.facts.is_some() && !interpreted.staged.is_retired() {
        let is_agreed = has_agreed_count(cx, head, &claimed).unwrap_or_else(|unanswered| {
            report_unanswered(cx, &claimed, unanswered);
            false
        });
        if !is_agreed {
            // With no facts it keeps its binding, and its release's other objects stay with it.
            interpreted.facts = None;
            interpreted.is_frozen = true;
        }
    }
    interpreted.is_divided = interpreted.workload().is_some() && placement.strategy().divides();
    interpreted.is_stateful = interpreted.is_divided
        || policy.spec.is_lazy()
        || !placement.enforced_spread().is_empty()
        || !placement.cluster_affinities.is_empty();
    let can_divide = check_division(cx, &interpreted, placement);
    let may_schedule = check_policy(cx, &claimed, policy);
    let priority = priority(cx, head, &claimed, policy);
    interpreted.is_frozen |= !can_divide || !may_schedule || priority.is_none();
    interpreted.priority = priority.unwrap_or(0);
    interpreted
}

pub fn report_unanswered(cx: &Reads, claimed: &Claimed, unanswered: Unanswered) {
    cx.ask_again();
    match unanswered {
        Unanswered::Pending => cx.mark_pending(),
        Unanswered::Failed(cause) => {
            claimed.fail(cx, Code::InterpreterFailed, cause, "its copies stay as they are until this is fixed");
        }
    }
}

#[derive(Hash)]
struct FactsRequest {
    with_dependencies: bool,
    /// A hook's replicas are not divided, and neither are those of an object that only an override brings.
    with_workload: bool,
}

impl FactsRequest {
    fn new(template: &Template, policy: &Policy) -> Self {
        let is_whole =
            template.part.as_ref().is_some_and(|part| !part.is_in_base || Hook::of(&template.object).is_some());
        Self { with_dependencies: policy.spec.propagates_dependencies(), with_workload: !is_whole }
    }
}

fn ask(cx: &Reads, template: &Template, request: &FactsRequest) -> Answer<Arc<InterpretedTemplate>> {
    let interpreter = cx.interpreter();
    let object = template.object.parse();
    // Both are asked before either answer is looked at, so that two scripts run side by side.
    let dependencies = request.with_dependencies.then(|| interpreter.dependencies(&object));
    let mut workload = interpreter.workload(&object)?;
    if !request.with_workload {
        workload = None;
    }
    if let Some(workload) = &mut workload {
        workload.requirements.namespace = template.identity.namespace.to_string();
    }
    let dependencies = dependencies.transpose()?.map(|listed| listed.into_iter().map(Reference::new).collect());
    Ok(Arc::new(InterpretedTemplate { workload: workload.map(Arc::new), dependencies }))
}

/// Returns false if the policy divides replicas that cannot be written.
fn check_division(cx: &Reads, interpreted: &Interpreted, placement: &Placement) -> bool {
    let claimed = interpreted.claimed();
    let object = &claimed.template.object;
    let mut constraints = placement.enforced_spread().iter();
    let goes_whole = constraints.any(|spread| spread.field() == Some(SpreadField::Cluster) && spread.max() == 1);
    if !placement.strategy().divides() || goes_whole || interpreted.facts.is_none() {
        return true;
    }
    let can_divide = if interpreted.is_divided {
        cx.interpreter().can_revise(object)
    } else {
        let is_custom = kinds::is_namespaced(&claimed.key.identity.kind).is_none();
        // A chart's other objects follow its workloads, so nobody expects them to be divided.
        let looks_scalable = is_custom && !claimed.inherits && object["spec"]["replicas"].is_number();
        !looks_scalable
    };
    if !can_divide {
        let cause = "cannot be divided, because Flotilla does not know how to write its replicas";
        let hint =
            "give its CRD a scale subresource, add replicaResource and replicaRevision scripts, or use Duplicated";
        claimed.fail(cx, Code::CannotDivide, cause, hint);
    }
    can_divide
}

fn see(policy: &Policy) -> String {
    format!("see {} at {}", policy.identity, policy.origin.at)
}

/// Returns false if the policy waits for an override, or is meant for another scheduler.
fn check_policy(cx: &Reads, claimed: &Claimed, policy: &Policy) -> bool {
    let mut may_schedule = true;
    for name in &policy.spec.dependent_overrides {
        if !cx.has_override(&policy.identity.namespace, name) {
            let cause = format!("its policy waits for the override policy `{name}`, which does not exist");
            claimed.fail(cx, Code::MissingOverride, cause, see(policy));
            may_schedule = false;
        }
    }
    let scheduler = policy.spec.scheduler_name.as_str();
    if !["", DEFAULT_SCHEDULER].contains(&scheduler) {
        let cause = format!("not scheduled, because its policy names the scheduler `{scheduler}`");
        claimed.warn(cx, Code::OtherScheduler, cause, see(policy));
        may_schedule = false;
    }
    may_schedule
}

/// `None` if the policy names a PriorityClass that is not in the repository.
fn priority(cx: &Reads, head: &Catalog, claimed: &Claimed, policy: &Policy) -> Option<i64> {
    let Some(stated) = &policy.spec.schedule_priority else { return Some(0) };
    let class = stated.priority_class_name.as_str();
    let priority = match class {
        "system-cluster-critical" => Some(2_000_000_000),
        "system-node-critical" => Some(2_000_001_000),
        _ => {
            let identity = Identity::new("scheduling.k8s.io/v1", "PriorityClass", "", class);
            head.variants(cx, &identity).first().map(|class| number(&class.template.object["value"]))
        }
    };
    if priority.is_none() {
        let cause = format!("its policy needs the PriorityClass `{class}`, which is not in the repository");
        claimed.fail(cx, Code::MissingPriorityClass, cause, see(policy));
    }
    priority
}
