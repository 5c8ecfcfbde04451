//! When a template is scheduled again, and what stays when that fails.

use super::scheduler::Scheduler;
use crate::api::binding::Reservation;
use crate::api::cluster::Condition;
use crate::api::ids::ClusterId;
use crate::api::marks;
use crate::api::object::Head;
use crate::plan::schedule::request::{Mode, Run};
use crate::plan::schedule::{self, Shares};
use crate::problem::{Code, count};

impl Scheduler<'_> {
    /// Whether the binding has all of Git's replicas, as shares or as duplicates.
    pub fn is_whole(&self) -> bool {
        let shares = self.shares();
        self.replicas()
            .is_none_or(|all| schedule::total(&shares) == u64::from(all) || shares.values().all(|n| *n == all))
    }

    /// Its parts' `completions` cannot change, and a part that is moved would run again.
    pub fn is_started_job(&self) -> bool {
        if !self.is_divided || !self.identity().kind.is_job() {
            return false;
        }
        let has_started = |cluster: &String| match self.cx.fleet().get(cluster) {
            Some(member) if member.connection.is_some() => !self.cx.lacks(member, self.identity()),
            _ => self.binding.member_status(cluster).is_some_and(|status| status.applied),
        };
        let shares = self.shares();
        Some(schedule::total(&shares)) == self.replicas().map(u64::from) && shares.keys().any(has_started)
    }

    /// Whether a Job has live parts whose `completions` another division would change.
    pub fn has_fixed_parts(&self) -> bool {
        if !self.is_divided || !self.identity().kind.is_job() {
            return false;
        }
        let object = &self.claimed.template.object;
        let is_live = |name: &String| {
            if self.cx.fleet().is_online {
                return self.cx.copy(name, self.identity()).is_some_and(|copy| !copy.uid.is_empty());
            }
            let was_applied = self.binding.member_status(name).is_some_and(|status| status.applied);
            was_applied && object["spec"]["ttlSecondsAfterFinished"].is_null()
        };
        !object["spec"]["completions"].is_null()
            && object.annotation(marks::RECREATE) != Some("true")
            && self.binding.destinations().any(is_live)
    }

    pub fn is_edited(&self) -> bool {
        let remembered = &self.binding.spec.template_digest;
        !remembered.is_empty() && *remembered != self.claimed.template.digest.short()
    }

    /// Schedules the template unless some rule keeps its placement, and sets its Scheduled condition.
    pub fn reschedule(&mut self, is_started_job: bool) {
        let cx = self.cx;
        let spec = &self.policy.spec;
        let rebalancers = if self.is_stateful { cx.rebalancers(self.identity()) } else { &[] };
        let is_rebalanced = rebalancers.iter().any(|digest| !self.binding.spec.rebalancers.contains(digest));
        let is_placed = !self.binding.spec.clusters.is_empty();
        let stays_lazily = spec.is_lazy() && is_placed && self.is_whole() && !self.is_edited() && !is_rebalanced;

        let mut condition = Condition::new("Scheduled", true, "Success", "");
        if self.staged.is_retired() && is_placed {
            // This template was deleted from Git, so its policy comes from an older revision. The stored placement may
            // be newer than that policy.
            self.keep_previous();
        } else if is_started_job || stays_lazily {
            let why = if is_started_job {
                "a started Job keeps its division"
            } else {
                "the policy is Lazy, and the template is unchanged"
            };
            self.claimed.note(cx, || format!("Not rescheduled: {why}."));
            if spec.is_lazy() {
                self.binding.spec.template_digest = self.claimed.template.digest.short();
            }
            self.keep_previous();
        } else {
            let mode = if is_rebalanced { Mode::Fresh } else { Mode::Steady };
            match self.schedule(&Run { mode, previous: self.shares(), ..Run::default() }) {
                Ok(scheduled) => {
                    self.adopt(scheduled);
                    let remembers_template = spec.is_lazy() || spec.failover.application.is_some();
                    self.binding.spec.template_digest =
                        if remembers_template { self.claimed.template.digest.short() } else { String::new() };
                    if is_rebalanced {
                        self.binding.spec.rebalancers = rebalancers.to_vec();
                    }
                }
                Err(failure) => {
                    condition = Condition::new("Scheduled", false, failure.reason(), failure.to_string());
                    let stays = if is_placed { "; its previous placement stays" } else { "" };
                    let hint = format!("{} ({})", failure.hint(), self.policy.origin.at);
                    self.claimed.fail(
                        cx,
                        Code::Unschedulable,
                        format_args!("cannot be placed: {failure}{stays}"),
                        hint,
                    );
                    self.keep_previous();
                }
            }
        }
        let conditions = &mut self.binding.status.conditions;
        conditions.retain(|condition| condition.kind != "Scheduled");
        conditions.insert(0, condition);
    }

    /// The store may name clusters that the policy does not. Only a copy that is really there vouches for one.
    fn keep_previous(&mut self) {
        let targets = &self.binding.spec.clusters;
        // Shares stay shares, even if the policy now asks for duplicates.
        if self.replicas().is_some_and(|all| targets.iter().any(|target| target.replicas != all)) {
            self.is_divided = true;
            self.is_stateful = true;
        }
        let fleet = self.cx.fleet();
        if !fleet.is_online {
            return;
        }
        let terms = self.policy.spec.placement.terms();
        for member in targets.iter().filter_map(|target| fleet.get(&target.name)) {
            let is_allowed = terms.iter().any(|term| schedule::tier_of(term, &member.cluster).is_ok());
            if !is_allowed
                && self.cx.copy(&member.id, self.staged.identity_on(&member.id)).is_none()
                && !self.staged.may_run_unseen(self.cx, &member.id)
            {
                self.unvouched.insert(member.id.clone());
            }
        }
    }

    /// As in Karmada, `minGroups` counts the clusters that are selected, and a division may leave some of those empty.
    pub fn warn_of_empty_groups(&self) {
        let fleet = self.cx.fleet();
        let constraints = self.policy.spec.placement.enforced_spread();
        if constraints.is_empty() || !self.is_divided || self.binding.spec.replicas == 0 {
            return;
        }
        let members = self.binding.spec.clusters.iter().filter_map(|target| fleet.get(&target.name));
        let clusters: Vec<_> = members.map(|member| &*member.cluster).collect();
        for constraint in constraints {
            let found = schedule::group_count(constraint, &clusters);
            if found > 0 && found < constraint.min() {
                let groups = count(found, &constraint.noun());
                let cause = format!("its replicas are in only {groups}, though minGroups is {}", constraint.min());
                let hint = "minGroups counts the clusters that are selected, not those that get replicas; \
                            to use them all, divide by staticWeightList and run at least one replica for each";
                self.claimed.warn(self.cx, Code::TooFewGroups, cause, hint);
            }
        }
    }

    /// Reserves the replicas that clusters have gained since `before`, and returns them.
    pub fn reserve_additions(&mut self, before: &Shares) -> Vec<(ClusterId, u32)> {
        let mut added = Vec::new();
        for target in &mut self.binding.spec.clusters {
            let had = before.get(&target.name).copied().unwrap_or(0);
            if had == target.replicas {
                continue;
            }
            let Some(capacity) = self.shared.totals.capacity_digests.of(self.cx, &target.name) else { continue };
            if target.replicas > had {
                added.push((target.name.as_str().into(), target.replicas - had));
            }
            // Only the template's own status ends a reservation, and it has none where a stand-in runs.
            if self.staged.stand_in(&target.name).is_some() {
                target.reserved = None;
                continue;
            }
            let carried = target.reserved.take().map_or(0, |reserved| reserved.replicas);
            let replicas = carried.saturating_add(target.replicas).saturating_sub(had).min(target.replicas);
            target.reserved = (replicas > 0).then(|| Reservation { replicas, capacity: capacity.into() });
        }
        added
    }
}
