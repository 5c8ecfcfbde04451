//! Joins a plan with the members' reports.
//!
//! Takes both after each round, and keeps each binding's status and the fleet's problems up to date. A binding has only
//! the part of each live status that may be published. Updating only the changed templates gives the same result as
//! updating all.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use flotilla_cluster::applier::Report;
use flotilla_core::api::binding::{Binding, Health, MemberStatus};
use flotilla_core::api::cluster::{Cluster, Condition};
use flotilla_core::api::identity::{BindingKey, Identity};
use flotilla_core::interpret::{Interpreter, Unanswered};
use flotilla_core::map::{self, Map};
use flotilla_core::plan::{Bound, Plan};
use flotilla_core::problem::{Code, Problem};

use super::cluster_problems::report_cluster;
use super::disclosure::{self, KeptText};
use super::member_view::{MemberView, needs_warning};

type Members = BTreeMap<String, (Arc<Cluster>, Arc<Report>)>;

#[derive(Default)]
pub struct AggregatedStatus {
    pub bindings: Map<BindingKey, Arc<Binding>>,
    pub problems: Vec<Problem>,
    /// For each cluster, how many works and removals are not done.
    pub unfinished: BTreeMap<String, usize>,
    /// How many of the unfinished ones only wait for their turn.
    pub waiting: usize,
    /// The bindings with an applied object that is not healthy.
    pub unhealthy: HashSet<BindingKey>,
    /// The bindings that are being evicted from some cluster.
    pub moving: HashSet<BindingKey>,
    /// A script or webhook has yet to answer.
    pub pending: bool,
    aggregation_failures: BTreeMap<BindingKey, Problem>,
    /// By cluster. Only these objects can cause a problem, so a round need not look at the others.
    needing_attention: BTreeMap<String, BTreeSet<Identity>>,
}

impl AggregatedStatus {
    /// With `only`, nothing else has changed in the plan or the reports since the last call.
    pub fn update(
        &mut self,
        plan: &Plan,
        members: &Members,
        interpreter: &Interpreter,
        only: Option<&BTreeSet<Identity>>,
    ) {
        if let Some(only) = only {
            for identity in only {
                self.forget_removed(identity, plan);
                for (key, bound) in plan.variants(identity) {
                    self.update_binding(key, bound, plan, members, interpreter);
                }
            }
        } else {
            self.reset(plan);
            for (key, bound) in plan.bindings.iter() {
                self.update_binding(key, bound, plan, members, interpreter);
            }
        }

        self.problems = self.aggregation_failures.values().cloned().collect();
        self.waiting = 0;
        for (name, (cluster, report)) in members {
            let Some(planned) = plan.clusters.get(name) else { continue };
            let member = MemberView { name, planned, report };
            let needing_attention = self.needing_attention.entry(name.clone()).or_default();
            update_needing_attention(needing_attention, member, only);
            let counts = report_cluster(member, &cluster.at, needing_attention, &mut self.problems);
            self.unfinished.insert(name.clone(), counts.unfinished);
            self.waiting += counts.waiting;
        }
    }

    /// Keeps only the bindings that the plan still has, so that an unchanged one stays shared with the published
    /// status.
    fn reset(&mut self, plan: &Plan) {
        let mut bindings = std::mem::take(&mut self.bindings);
        let removed: Vec<_> = bindings.keys().filter(|key| !plan.bindings.contains_key(*key)).cloned().collect();
        for key in &removed {
            bindings.remove(key);
        }
        *self = Self { bindings, ..Self::default() };
    }

    fn forget_removed(&mut self, identity: &Identity, plan: &Plan) {
        let keys = self.bindings.range(BindingKey::first_of(identity)..).map(|(key, _)| key);
        let removed = keys.take_while(|key| key.identity == *identity).filter(|key| !plan.bindings.contains_key(*key));
        for key in removed.cloned().collect::<Vec<_>>() {
            self.bindings.remove(&key);
            self.unhealthy.remove(&key);
            self.moving.remove(&key);
            self.aggregation_failures.remove(&key);
        }
    }

    fn update_binding(
        &mut self,
        key: &BindingKey,
        bound: &Bound,
        plan: &Plan,
        members: &Members,
        interpreter: &Interpreter,
    ) {
        let statuses = MemberStatuses::collect(&key.identity, bound, plan, members, interpreter);
        let is_unhealthy = statuses.published.iter().any(|status| status.applied && status.health != Health::Healthy);
        set_membership(&mut self.unhealthy, key, is_unhealthy);
        set_membership(&mut self.moving, key, !bound.binding.spec.graceful_eviction_tasks.is_empty());

        let mut binding = Binding::clone(&bound.binding);
        set_member_statuses(&mut binding, statuses.published);
        self.aggregation_failures.remove(key);
        match interpreter.aggregate(&bound.template.object, &statuses.to_aggregate) {
            Ok(status) => binding.status.resource_status = status,
            Err(Unanswered::Pending) => self.pending = true,
            Err(Unanswered::Failed(cause)) => {
                let warning =
                    Problem::warning(Code::InterpreterFailed, &bound.template.origin.at, format!("{key}: {cause}"), "")
                        .about(&key.identity);
                self.aggregation_failures.insert(key.clone(), warning);
            }
        }
        // Sharing the plan's binding where it is equal saves a copy of each.
        let binding = if binding == *bound.binding { bound.binding.clone() } else { Arc::new(binding) };
        map::set(&mut self.bindings, key, Some(binding));
    }
}

fn set_membership(set: &mut HashSet<BindingKey>, key: &BindingKey, is_member: bool) {
    if is_member {
        set.insert(key.clone());
    } else {
        set.remove(key);
    }
}

fn update_needing_attention(
    identities: &mut BTreeSet<Identity>,
    member: MemberView,
    only: Option<&BTreeSet<Identity>>,
) {
    let Some(only) = only else {
        let works = member.planned.work_set.works.keys().filter(|identity| member.needs_attention(identity));
        let live = member.report.live.copies.iter().filter(|(_, object)| needs_warning(object));
        *identities = works.chain(live.map(|(identity, _)| identity)).cloned().collect();
        return;
    };
    for identity in only {
        if member.needs_attention(identity) {
            identities.insert(identity.clone());
        } else {
            identities.remove(identity);
        }
    }
}

fn set_member_statuses(binding: &mut Binding, mut statuses: Vec<MemberStatus>) {
    statuses.sort_by(|a, b| a.cluster_name.cmp(&b.cluster_name));
    statuses.shrink_to_fit();
    let is_applied = !statuses.is_empty() && statuses.iter().all(|status| status.applied);
    let reason = if is_applied { "FullyAppliedSuccess" } else { "FullyAppliedFailed" };
    binding.status.conditions.retain(|condition| condition.kind != "FullyApplied");
    binding.status.conditions.reserve_exact(1);
    binding.status.conditions.push(Condition::new("FullyApplied", is_applied, reason, ""));
    binding.status.aggregated_status = statuses;
}

/// The status of one template on each of its clusters.
#[derive(Default)]
struct MemberStatuses {
    published: Vec<MemberStatus>,
    /// What the interpreter sums up. Clusters that are down are left out.
    to_aggregate: Vec<MemberStatus>,
}

impl MemberStatuses {
    fn collect(identity: &Identity, bound: &Bound, plan: &Plan, members: &Members, interpreter: &Interpreter) -> Self {
        let mut statuses = Self::default();
        let is_aggregated_by_script = interpreter.has_own_aggregation(&bound.template.object);
        for name in bound.binding.destinations().filter(|name| !bound.absent.contains(*name)) {
            let Some(planned) = plan.clusters.get(name) else { continue };
            let Some((_, report)) = members.get(name) else { continue };
            let member = MemberView { name, planned, report };

            let mut status = member.status_of(identity, bound.binding.member_status(name));
            let has_secrets = has_secret_values(member, identity);
            match member.work(identity) {
                Some(work) if has_secrets => work.vault.conceal(&mut status.status),
                Some(_) => {}
                // With no work to tell whether the object has secrets, assume that it has the template's.
                None => {
                    let template = bound.template.template_for_cluster(name).unwrap_or(&bound.template);
                    template.vault.conceal(&mut status.status);
                }
            }
            let kept_text = if has_secrets {
                KeptText::WordsOnly
            } else if interpreter.picks_status(&bound.template.object) {
                KeptText::All
            } else {
                KeptText::for_kind(&identity.kind)
            };
            let published = disclosure::published(&status.status, kept_text, &bound.preserved_state);

            if !member.is_down() {
                // A script that aggregates picks its own fields, so it sees all of a status that has no secrets.
                let input = if is_aggregated_by_script && !has_secrets { &status.status } else { &published };
                statuses.to_aggregate.push(MemberStatus { status: input.clone(), ..status.clone() });
            }
            statuses.published.push(MemberStatus { status: published, ..status });
        }
        statuses
    }
}

/// Whether the object has decrypted or generated values, which its status could quote.
fn has_secret_values(member: MemberView, identity: &Identity) -> bool {
    let in_work = member.work(identity).is_some_and(|work| work.manifest.is_sealed || work.manifest.is_generated);
    // A live object that is behind can still hold the values of an earlier revision.
    in_work || member.live_object(identity).is_some_and(|object| object.stamp.hidden)
}
