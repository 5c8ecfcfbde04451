//! Deciding each claimed template's binding: when to schedule, and what stays when scheduling fails.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::claim::{Entry, State};
use super::fleet::Fleet;
use super::memo::PlanCache;
use super::schedule::{self, Failure, Ledger, Mode, Neighbours, Request, Shares};
use super::{Inputs, Plan, failover, moves, parts, previous};
use crate::api::binding::{Health, Reservation, Target};
use crate::api::cluster::{Condition, Scale};
use crate::api::identity::Identity;
use crate::api::placement::{AffinityTerm, SpreadField};
use crate::api::placement_digest::placement_digest;
use crate::api::propagation::DEFAULT_SCHEDULER;
use crate::api::{kinds, marks};
use crate::desired::Policy;
use crate::interpret::{Unanswered, has_finished};
use crate::json::{annotation, number, text};
use crate::problem::Code;

/// What scheduling one template needs to know of the others.
pub struct Binder<'a> {
    pub inputs: &'a Inputs<'a>,
    pub fleet: &'a Fleet<'a>,
    pub plan: &'a mut Plan,
    pub pace: failover::Pace,
    ledger: Ledger<'a>,
    neighbours: Neighbours,
    /// The clusters that get the CRD of each apiVersion and kind in this plan.
    promised_apis: HashMap<(String, String), BTreeSet<String>>,
    rebalancers: HashMap<Identity, Vec<String>>,
}

/// How one scheduling run departs from an ordinary one.
#[derive(Default)]
pub struct Run {
    pub mode: Mode,
    pub previous: Shares,
    pub evicting: BTreeSet<String>,
    /// Clusters that may keep what they have, and take no more.
    pub full: BTreeSet<String>,
    pub preferred: BTreeSet<String>,
}

pub struct Scheduled {
    pub shares: Shares,
    term: AffinityTerm,
}

pub fn bind_all<'a>(
    inputs: &'a Inputs<'a>,
    fleet: &'a Fleet<'a>,
    entries: &mut [Entry],
    memo: &mut PlanCache,
    plan: &'a mut Plan,
) {
    let mut binder = Binder {
        inputs,
        fleet,
        plan,
        pace: failover::Pace::new(inputs),
        ledger: Ledger::new(fleet),
        neighbours: Neighbours::default(),
        promised_apis: HashMap::new(),
        rebalancers: rebalancers(inputs),
    };
    let prepare = |entry: &mut Entry| entry.policy.map_or(0, |policy| binder.prepare(entry, policy, memo));
    let priorities: Vec<_> = entries.iter_mut().map(prepare).collect();
    parts::choose_followers(entries);
    let mut queue = Vec::new();
    for (index, priority) in priorities.into_iter().enumerate() {
        let is_variant =
            |other: Option<&Entry>| other.is_some_and(|other| other.key.identity == entries[index].key.identity);
        let is_only = !is_variant(entries.get(index.wrapping_sub(1))) && !is_variant(entries.get(index + 1));
        let entry = &mut entries[index];
        if entry.policy.is_none() || entry.state == State::Unclaimed {
            binder.promise_apis(entry);
            continue;
        }
        let has_previous = previous::restore(inputs, fleet, entry, is_only);
        if entry.state == State::Bound
            && inputs.observed.awaiting
            && (!has_previous || previous::may_be_outdated(fleet, entry))
        {
            (entry.state, binder.plan.pending) = (State::Frozen, true);
        }
        if entry.is_retired && has_previous {
            previous::keep_count(entry);
        }
        binder.account_for(entry);
        queue.extend((entry.state == State::Bound).then_some((
            !kinds::defines_api(&entry.key.identity.kind),
            Reverse(priority),
            index,
        )));
    }
    // CRDs go first, since they decide where their resources can.
    queue.sort();
    for (.., index) in queue {
        binder.bind(&mut entries[index]);
    }
}

fn rebalancers(inputs: &Inputs) -> HashMap<Identity, Vec<String>> {
    let mut digests: HashMap<_, Vec<_>> = HashMap::new();
    for rebalancer in &inputs.desired.rebalancers {
        for workload in &rebalancer.spec.workloads {
            let named = |namespace| Identity::new(&workload.api_version, &workload.kind, namespace, &workload.name);
            let identity = named(&workload.namespace);
            let identity = if inputs.desired.templates_of(&identity).is_empty() && workload.namespace.is_empty() {
                named("default")
            } else {
                identity
            };
            digests.entry(identity).or_default().push(rebalancer.digest.short());
        }
    }
    digests
}

pub fn shares_of(entry: &Entry) -> Shares {
    entry.binding.spec.clusters.iter().map(|target| (target.name.clone(), target.replicas)).collect()
}

impl Binder<'_> {
    /// Reads the template and checks the policy's preconditions. Freezes the entry if either fails.
    fn prepare(&mut self, entry: &mut Entry, policy: &Policy, memo: &mut PlanCache) -> i64 {
        let (spec, see_policy) = (&policy.spec, format!("see {} at {}", policy.identity, policy.origin.at));
        let problems_before = entry.problems.len();
        match memo.facts(self.inputs, entry.template, spec.propagates_dependencies()) {
            Ok(facts) => entry.facts = Some(parts::limit_facts(entry.template, facts)),
            Err(Unanswered::Pending) => (entry.state, self.plan.pending) = (State::Frozen, true),
            Err(Unanswered::Failed(cause)) => {
                entry.fail(Code::InterpreterFailed, cause, "its copies stay as they are until this is fixed")
            }
        }
        let (placement, object) = (&spec.placement, &entry.template.object);
        let has_replicas = entry.facts.as_ref().map(|facts| facts.workload.is_some());
        entry.divided = has_replicas == Some(true) && placement.strategy().divides();
        entry.stateful = entry.divided
            || spec.is_lazy()
            || !placement.enforced_spread().is_empty()
            || !placement.cluster_affinities.is_empty();
        let is_custom = kinds::is_namespaced(&entry.key.identity.kind).is_none();
        let looks_scalable = has_replicas == Some(false) && is_custom && object["spec"]["replicas"].is_number();
        let goes_whole =
            placement.enforced_spread().iter().any(|c| c.field() == Some(SpreadField::Cluster) && c.max() == 1);
        // A chart's other objects follow its workloads, so nobody expects them to be divided.
        let looks_scalable = looks_scalable && !entry.inherits;
        if placement.strategy().divides()
            && !goes_whole
            && (looks_scalable || entry.divided && !self.inputs.interpreter.can_revise(object))
        {
            let hint =
                "give its CRD a scale subresource, add replicaResource and replicaRevision scripts, or use Duplicated";
            entry.fail(
                Code::CannotDivide,
                "cannot be divided, because Flotilla does not know how to write its replicas",
                hint,
            );
        }
        let exists = |name: &String| {
            let mut overrides = self.inputs.desired.overrides.iter().map(|o| &o.identity);
            overrides.any(|o| *o.name == **name && o.namespace == policy.identity.namespace)
        };
        for name in spec.dependent_overrides.iter().filter(|name| !exists(name)) {
            entry.fail(
                Code::MissingOverride,
                format_args!("its policy waits for the override policy `{name}`, which does not exist"),
                &see_policy,
            );
        }
        if !["", DEFAULT_SCHEDULER].contains(&spec.scheduler_name.as_str()) {
            entry.warn(
                Code::OtherScheduler,
                format_args!("not scheduled, because its policy names the scheduler `{}`", spec.scheduler_name),
                &see_policy,
            );
            entry.state = State::Frozen;
        }
        let class = spec.schedule_priority.as_ref().map(|priority| &priority.priority_class_name);
        let priority = class.map_or(Some(0), |class| self.priority_of(class));
        if let (Some(class), None) = (class, priority) {
            entry.fail(
                Code::MissingPriorityClass,
                format_args!("its policy needs the PriorityClass `{class}`, which is not in the repository"),
                &see_policy,
            );
        }
        if entry.problems.len() > problems_before {
            entry.state = State::Frozen;
        }
        priority.unwrap_or(0)
    }

    fn priority_of(&self, class: &str) -> Option<i64> {
        let identity = Identity::new("scheduling.k8s.io/v1", "PriorityClass", "", class);
        match class {
            "system-cluster-critical" => Some(2_000_000_000),
            "system-node-critical" => Some(2_000_001_000),
            _ => self.inputs.desired.templates_of(&identity).first().map(|template| number(&template.object["value"])),
        }
    }

    /// Enters a previous result before anything is scheduled, so that the order of scheduling cannot overlook it.
    fn account_for(&mut self, entry: &mut Entry) {
        let statuses = &entry.binding.status.aggregated_status;
        for target in &mut entry.binding.spec.clusters {
            let status = statuses.iter().find(|status| status.cluster_name == target.name && status.applied);
            let has_pods = status.is_some_and(|s| {
                s.health == Health::Healthy || number(&s.status["replicas"]) >= target.replicas.into()
            });
            let capacity = || self.fleet.get(&target.name).map(|member| member.capacity_digest());
            let is_over = status.is_some_and(|status| has_finished(&status.status));
            target.reserved.take_if(|reserved| is_over || has_pods && Some(&*reserved.capacity) != capacity());
            if let (Some(reserved), Some(facts)) = (&target.reserved, &entry.facts) {
                self.ledger.reserve(&target.name, facts, reserved.replicas.min(target.replicas));
            }
        }
        self.neighbours.record(entry, self.fleet);
        self.promise_apis(entry);
    }

    fn promise_apis(&mut self, entry: &Entry) {
        let (kind, object) = (&entry.key.identity.kind, &entry.template.object);
        let (spec, api_versions): (_, Vec<_>) = match kind.is_crd() {
            _ if !kinds::defines_api(kind) => return,
            true => (&object["spec"], Scale::defined_by(object).map(|(api_version, _)| api_version).collect()),
            // Gatekeeper generates a CRD from each ConstraintTemplate.
            false => (
                &object["spec"]["crd"]["spec"],
                ["v1beta1", "v1alpha1"].map(|version| format!("constraints.gatekeeper.sh/{version}")).into(),
            ),
        };
        let followed = self.fleet.members.iter().map(|member| member.name().to_owned()).filter(|_| entry.follows);
        for api_version in api_versions {
            self.promised_apis
                .entry((api_version, text(&spec["names"]["kind"]).into()))
                .or_default()
                .extend(shares_of(entry).into_keys().chain(followed.clone()));
        }
    }

    fn bind(&mut self, entry: &mut Entry) {
        let Some(policy) = entry.policy else { return };
        let before = shares_of(entry);
        let template_digest = entry.template.digest.short();
        let is_edited = !["", &template_digest].contains(&entry.binding.spec.template_digest.as_str());
        if is_edited {
            failover::forget_application_failures(entry);
        }
        failover::follow_purge_mode(self.inputs, entry, policy);
        let rebalancers =
            self.rebalancers.get(&entry.key.identity).filter(|_| entry.stateful).cloned().unwrap_or_default();
        let is_rebalanced = rebalancers.iter().any(|digest| !entry.binding.spec.rebalancers.contains(digest));
        let is_started_job = self.is_started_job(entry, &before);
        let is_whole = entry
            .replicas()
            .is_none_or(|all| schedule::total(&before) == u64::from(all) || before.values().all(|share| *share == all));
        if !is_whole && self.has_fixed_parts(entry) {
            entry.state = State::Frozen;
            return entry.fail(
                Code::JobStarted,
                "its parts have started, and cannot be divided anew",
                "revert the change, or rename the Job to run it again",
            );
        }
        entry.binding.status.conditions.retain(|condition| condition.kind != "Scheduled");
        let mut scheduled = Condition::new("Scheduled", true, "Success", "");
        // Its policy is as old as its last staged change, and the binding knows better.
        if entry.is_retired && !before.is_empty() {
            self.keep_previous(entry, policy);
        } else if is_started_job
            || policy.spec.is_lazy() && is_whole && !is_edited && !is_rebalanced && !before.is_empty()
        {
            let why = if is_started_job {
                "a started Job keeps its division"
            } else {
                "the policy is Lazy, and the template is unchanged"
            };
            entry.note(|| format!("Not rescheduled: {why}."));
            if policy.spec.is_lazy() {
                entry.binding.spec.template_digest = template_digest;
            }
            self.keep_previous(entry, policy);
        } else {
            let mode = if is_rebalanced { Mode::Fresh } else { Mode::Steady };
            match self.schedule(entry, &Run { mode, previous: before.clone(), ..Run::default() }) {
                Ok(result) => {
                    self.adopt(entry, result);
                    let remembers_template = policy.spec.is_lazy() || policy.spec.failover.application.is_some();
                    entry.binding.spec.template_digest =
                        if remembers_template { template_digest } else { String::new() };
                    if is_rebalanced {
                        entry.binding.spec.rebalancers = rebalancers;
                    }
                }
                Err(failure) => {
                    scheduled = Condition::new("Scheduled", false, failure.reason(), failure.to_string());
                    let stays = if before.is_empty() { "" } else { "; its previous placement stays" };
                    let hint = format!("{} ({})", failure.hint(), policy.origin.at);
                    entry.fail(Code::Unschedulable, format_args!("cannot be placed: {failure}{stays}"), hint);
                    self.keep_previous(entry, policy);
                }
            }
        }
        entry.binding.status.conditions.insert(0, scheduled);
        if !is_started_job {
            failover::react(self, entry, policy);
        }
        moves::keep_givers(self.inputs, self.fleet, entry, &before);
        self.reserve_additions(entry, &before);
        self.neighbours.record(entry, self.fleet);
        self.promise_apis(entry);
    }

    /// Its parts' `completions` cannot change, and a part that is moved would run again.
    fn is_started_job(&self, entry: &Entry, shares: &Shares) -> bool {
        let wanted = entry.replicas();
        let has_started = |cluster: &String| match self.inputs.observed.live.get(cluster) {
            Some(live) => !live.lacks(&entry.key.identity),
            None => entry.binding.member_status(cluster).is_some_and(|status| status.applied),
        };
        entry.divided
            && entry.key.identity.kind.is_job()
            && Some(schedule::total(shares)) == wanted.map(u64::from)
            && shares.keys().any(has_started)
    }

    /// Whether a Job has live parts whose `completions` another division would change.
    fn has_fixed_parts(&self, entry: &Entry) -> bool {
        let (object, observed) = (&entry.template.object, self.inputs.observed);
        let is_live = |name: &String| match self.inputs.options.online {
            true => observed.copy(name, &entry.key.identity).is_some_and(|copy| !copy.uid.is_empty()),
            false => {
                object["spec"]["ttlSecondsAfterFinished"].is_null()
                    && entry.binding.member_status(name).is_some_and(|status| status.applied)
            }
        };
        entry.divided
            && entry.key.identity.kind.is_job()
            && !object["spec"]["completions"].is_null()
            && annotation(object, marks::RECREATE) != Some("true")
            && entry.binding.destinations().any(is_live)
    }

    /// The store may name clusters that the policy does not. Only a copy that is really there vouches for one.
    fn keep_previous(&self, entry: &mut Entry, policy: &Policy) {
        // Shares stay shares, even if the policy now asks for duplicates.
        if entry.replicas().is_some_and(|all| entry.binding.spec.clusters.iter().any(|target| target.replicas != all)) {
            (entry.divided, entry.stateful) = (true, true);
        }
        let terms = policy.spec.placement.terms();
        for target in entry.binding.spec.clusters.iter().filter(|_| self.inputs.options.online) {
            let is_allowed = self
                .fleet
                .get(&target.name)
                .is_some_and(|m| terms.iter().any(|t| schedule::tier_of(t, m.cluster).is_ok()));
            if !is_allowed && self.inputs.observed.copy(&target.name, &entry.key.identity).is_none() {
                entry.untouched.insert(target.name.clone());
            }
        }
    }

    /// Tries the policy's affinities in order, from the one in use.
    pub fn schedule(&mut self, entry: &mut Entry, run: &Run) -> Result<Scheduled, Failure> {
        let (Some(policy), Some(facts)) = (entry.policy, entry.facts.clone()) else { return Err(Failure::NoClusters) };
        let (placement, terms) = (&policy.spec.placement, policy.spec.placement.terms());
        let in_use = terms.iter().position(|term| term.name == entry.binding.status.affinity_name);
        let mut barred = self.neighbours.bars(entry, self.fleet, run);
        let paused =
            self.fleet.members.iter().filter(|member| member.status.paused.is_some() && run.mode != Mode::Steady);
        let newcomers = paused.map(|member| member.name().to_owned()).filter(|name| !run.previous.contains_key(name));
        barred.extend(newcomers.map(|name| (name, schedule::Reason::Paused)));
        barred.extend(
            failover::barred(entry).chain(run.evicting.iter().cloned()).map(|name| (name, schedule::Reason::Evicted)),
        );
        barred.extend(parts::absent_from(entry).map(|name| (name.clone(), schedule::Reason::NotInChart)));
        let api = (entry.template.api_version().to_owned(), entry.key.identity.kind.kind.to_string());
        let mut first_failure = None;
        for term in terms.into_iter().skip(in_use.filter(|_| run.mode != Mode::Fresh).unwrap_or(0)) {
            let request = Request {
                template: entry.template,
                facts: &facts,
                placement,
                term: &term,
                run,
                barred: &barred,
                promised_api: self.promised_apis.get(&api),
                placement_unchanged: entry.stateful
                    && entry.binding.spec.placement_digest == placement_digest(placement, &term),
                explain: entry.trace.is_some(),
            };
            let attempt = schedule::schedule(self.inputs, self.fleet, &mut self.ledger, &request);
            let result = attempt.result.clone();
            if attempt.guessed_capacity {
                let hint = "pass --observed, or publish status with `flotilla sync`";
                entry.warn(Code::CapacityUnknown, "no capacity is known, so all clusters count as equal", hint);
            }
            if let Some(trace) = &mut entry.trace {
                trace.attempts.push(attempt);
            }
            match result {
                Ok(shares) => return Ok(Scheduled { shares, term }),
                Err(failure) => first_failure.get_or_insert(failure),
            };
        }
        Err(first_failure.unwrap_or(Failure::NoClusters))
    }

    pub fn adopt(&mut self, entry: &mut Entry, Scheduled { shares, term }: Scheduled) {
        entry.binding.spec.replicas = entry.replicas().unwrap_or(0);
        entry.divided &= entry.policy.is_some_and(|policy| policy.spec.placement.strategy().divides());
        let spec = &mut entry.binding.spec;
        let mut earlier: BTreeMap<_, _> = spec.clusters.drain(..).map(|target| (target.name.clone(), target)).collect();
        spec.past_evictions.retain(|eviction| !shares.contains_key(&eviction.from_cluster));
        let target = |(name, replicas)| Target {
            replicas,
            ..earlier.remove(&name).unwrap_or(Target { name, ..Default::default() })
        };
        spec.clusters = shares.into_iter().map(target).collect();
        let placement = entry.policy.filter(|_| entry.stateful).map(|policy| &policy.spec.placement);
        spec.placement_digest = placement.map(|placement| placement_digest(placement, &term)).unwrap_or_default();
        entry.binding.status.affinity_name = term.name;
        entry.untouched.clear();
    }

    fn reserve_additions(&mut self, entry: &mut Entry, before: &Shares) {
        let Some(facts) = &entry.facts else { return };
        for target in &mut entry.binding.spec.clusters {
            let (had, member) = (before.get(&target.name).copied().unwrap_or(0), self.fleet.get(&target.name));
            let Some(member) =
                member.filter(|m| had != target.replicas && m.status.capacity.resource_summary.is_some())
            else {
                continue;
            };
            self.ledger.reserve(&target.name, facts, target.replicas.saturating_sub(had));
            let carried = target.reserved.take().map_or(0, |reserved| reserved.replicas);
            let replicas = carried.saturating_add(target.replicas).saturating_sub(had).min(target.replicas);
            target.reserved =
                (replicas > 0).then(|| Reservation { replicas, capacity: member.capacity_digest().into() });
        }
    }
}
