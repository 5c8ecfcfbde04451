//! [`Scheduler`]: one variant's binding while it is being decided, and the running of the scheduler on it.

use std::collections::{BTreeMap, BTreeSet};

use super::shared::Shared;
use crate::api::binding::{Binding, EvictionReason, Target};
use crate::api::identity::Identity;
use crate::api::ids::ClusterId;
use crate::api::placement::AffinityTerm;
use crate::api::placement_digest::placement_digest;
use crate::desired::Policy;
use crate::interpret::Workload;
use crate::plan::catalog::claim::Claimed;
use crate::plan::engine::{Reads, Remark};
use crate::plan::schedule::request::{Mode, Request, Run};
use crate::plan::schedule::{self, Failure, Reason, Shares};
use crate::plan::stage::Staged;
use crate::problem::Code;

pub struct Scheduler<'a> {
    pub cx: &'a Reads<'a>,
    pub shared: Shared<'a>,
    pub staged: &'a Staged,
    pub claimed: &'a Claimed,
    pub policy: &'a Policy,
    pub workload: Option<&'a Workload>,

    // These become the fields of `Placed`.
    pub binding: Binding,
    pub is_divided: bool,
    pub is_stateful: bool,
    pub unvouched: BTreeSet<ClusterId>,
    pub evictions: usize,
}

pub struct Scheduled {
    pub shares: Shares,
    term: AffinityTerm,
}

impl<'a> Scheduler<'a> {
    pub fn identity(&self) -> &'a Identity {
        &self.claimed.key.identity
    }

    /// The count that Git asks for. `None` for a kind without replicas.
    pub fn replicas(&self) -> Option<u32> {
        self.workload.map(|workload| workload.replicas)
    }

    pub fn shares(&self) -> Shares {
        self.binding.spec.clusters.iter().map(|target| (target.name.clone(), target.replicas)).collect()
    }

    /// Tries the policy's affinities in order from the one in use, and after the last those before it.
    pub fn schedule(&mut self, run: &Run) -> Result<Scheduled, Failure> {
        let cx = self.cx;
        let placement = &self.policy.spec.placement;
        let mut terms = placement.terms();
        if run.mode != Mode::Fresh {
            let in_use = terms.iter().position(|term| term.name == self.binding.status.affinity_name);
            terms.rotate_left(in_use.unwrap_or(0));
        }
        let barred = self.barred(run);
        let promised_api = self.shared.promised_api(self.claimed);
        let explain = cx.is_explained(self.identity());
        let mut first_failure = None;
        for term in terms {
            let request = Request {
                template: &self.claimed.template,
                workload: self.workload,
                placement,
                term: &term,
                run,
                barred: &barred,
                promised_api: &promised_api,
                placement_unchanged: self.is_stateful
                    && self.binding.spec.placement_digest == placement_digest(placement, &term),
                explain,
            };
            let attempt = schedule::schedule(cx, &request, |member| self.shared.room_on(member, self.workload));
            if attempt.guessed_capacity {
                let cause = "no capacity is known, so all clusters count as equal";
                let hint = "pass --observed, or publish status with `flotilla sync`";
                self.claimed.warn(cx, Code::CapacityUnknown, cause, hint);
            }
            if explain {
                cx.remark(&self.claimed.key, Remark::Attempt(attempt.clone()));
            }
            match attempt.result {
                Ok(shares) => return Ok(Scheduled { shares, term }),
                Err(failure) => first_failure.get_or_insert(failure),
            };
        }
        Err(first_failure.unwrap_or(Failure::NoClusters))
    }

    fn barred(&self, run: &Run) -> BTreeMap<String, Reason> {
        let mut barred = self.shared.barred_by_neighbours(self.claimed, run);
        if run.mode != Mode::Steady {
            for member in &self.cx.fleet().members {
                if member.is_paused && !run.previous.contains_key(&*member.id) {
                    barred.insert(member.id.to_string(), Reason::Paused);
                }
            }
        }
        // It may not return to a cluster while its old copy is still there, or after this version has failed there.
        let spec = &self.binding.spec;
        let failed = spec.past_evictions.iter().filter(|past| past.reason == EvictionReason::ApplicationFailure);
        let evicted = failed.chain(&spec.graceful_eviction_tasks).map(|eviction| &eviction.from_cluster);
        for name in evicted.chain(&run.evicting) {
            barred.insert(name.clone(), Reason::Evicted);
        }
        for name in self.staged.left_out_on() {
            barred.insert(name.clone(), Reason::NotInChart);
        }
        barred
    }

    pub fn adopt(&mut self, Scheduled { shares, term }: Scheduled) {
        let placement = &self.policy.spec.placement;
        self.is_divided &= placement.strategy().divides();
        self.unvouched.clear();
        self.binding.spec.replicas = self.replicas().unwrap_or(0);
        let spec = &mut self.binding.spec;
        spec.past_evictions.retain(|eviction| !shares.contains_key(&eviction.from_cluster));
        let mut earlier: BTreeMap<_, _> = spec.clusters.drain(..).map(|target| (target.name.clone(), target)).collect();
        for (name, replicas) in shares {
            let target = earlier.remove(&name).unwrap_or(Target { name, ..Default::default() });
            spec.clusters.push(Target { replicas, ..target });
        }
        spec.clusters.shrink_to_fit();
        spec.placement_digest = if self.is_stateful { placement_digest(placement, &term) } else { String::new() };
        self.binding.status.affinity_name = term.name;
    }
}
