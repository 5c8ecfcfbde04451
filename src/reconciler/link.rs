//! The reconciler's side of one member: what it was told, what it has said, and how long to wait for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::planning::Planning;
use crate::api::cluster::{ClusterStatus, Condition};
use crate::api::fleet::FailoverSettings;
use crate::api::identity::Identity;
use crate::api::map;
use crate::api::time::Timestamp;
use crate::interpret::Interpreter;
use crate::member::{Directions, Member, Outcome, Report, Terms, capacity};
use crate::plan::{Live, Orders, readiness};

/// While a member has this much to do, its next report will soon lead to a round anyway.
pub const LONG_QUEUE: usize = 100;
/// How long first placements wait for a member that refuses connections, is silent, or is listing its objects.
const WAIT_REFUSED: Duration = Duration::from_secs(2);
const WAIT_SILENT: Duration = Duration::from_secs(6);
const WAIT_LISTING: Duration = Duration::from_secs(20);
/// How long a failure may last before the member counts as having done what it can.
const PATIENCE_LASTING: Duration = Duration::from_secs(1);
const PATIENCE_UNREACHABLE: Duration = Duration::from_secs(3);
const PATIENCE_TRANSIENT: Duration = Duration::from_secs(15);

pub struct Link {
    pub member: Member,
    pub report: Arc<Report>,
    /// It is a Pull member, and this process takes no agents.
    pub is_out_of_reach: bool,
    /// When its Ready condition may flip.
    pub flips_at: Option<Timestamp>,
    started: Instant,
    was_observed: bool,
    was_listed: bool,
    /// When it last began to fail, or made progress while failing.
    troubled_since: Option<Instant>,
    /// The objects that fail, each with whether that may pass.
    failing: HashMap<Identity, bool>,
}

impl Link {
    pub fn new(member: Member, takes_agents: bool) -> Self {
        Self {
            is_out_of_reach: member.api.dock().is_some() && !takes_agents,
            member,
            report: Arc::default(),
            flips_at: None,
            started: Instant::now(),
            was_observed: false,
            was_listed: false,
            troubled_since: None,
            failing: HashMap::new(),
        }
    }

    /// Returns whether there is a new one.
    pub fn take_report(&mut self, planning: &mut Planning) -> bool {
        let report = self.member.reports.borrow_and_update().clone();
        // Silence that is Flotilla's own doing must not lead to a failover.
        if self.is_out_of_reach || Arc::ptr_eq(&report, &self.report) {
            return false;
        }
        let (old, new) = (&self.report.live, &report.live);
        // An inventory that has just been written with our own source says nothing new.
        let is_ours =
            old.source.is_none() && new.source.as_ref() == Some(&self.member.directions.borrow().orders.source);
        let source = if is_ours { &new.source } else { &old.source }.clone();
        planning.touch_all_if(Live { copies: new.copies.clone(), source, ..Live::clone(old) } != **new);
        planning.touch(map::changes(&old.copies, &new.copies).map(|(identity, _)| identity.clone()));
        for (identity, outcome) in map::changes(&self.report.outcomes, &report.outcomes) {
            planning.touch([identity.clone()]);
            match outcome {
                Some((_, Outcome::Failed(failure))) => self.failing.insert(identity.clone(), failure.transient),
                _ => self.failing.remove(identity),
            };
        }
        let has_progressed = (report.applied, report.removed) != (self.report.applied, self.report.removed);
        self.report = report;
        self.was_observed |= self.report.observed;
        self.was_listed |= self.report.live.listed;
        self.troubled_since =
            self.patience().map(|_| self.troubled_since.filter(|_| !has_progressed).unwrap_or_else(Instant::now));
        true
    }

    pub fn was_ever_listed(&self) -> bool {
        self.was_listed
    }

    /// Until when first placements wait for it.
    pub fn awaited_until(&self) -> Option<Instant> {
        let wait = match &self.report.probes {
            _ if self.was_observed || self.is_out_of_reach => return None,
            Some(probes) if probes.failure.is_some() => WAIT_REFUSED,
            _ if self.report.apis.is_some() && !self.report.live.listed && self.report.troubles.is_empty() => {
                WAIT_LISTING
            }
            _ => WAIT_SILENT,
        };
        Some(self.started + wait).filter(|until| *until > Instant::now())
    }

    /// It is still awaited, even counting the report that has not been taken yet.
    pub fn is_starting(&self) -> bool {
        self.awaited_until().is_some() && !self.member.reports.borrow().observed
    }

    /// It has a report that has not been taken, and that is more than progress through a long queue.
    pub fn has_urgent_report(&self) -> bool {
        let newest = self.member.reports.borrow();
        !Arc::ptr_eq(&newest, &self.report) && (newest.queued <= LONG_QUEUE || !newest.live.answering)
    }

    /// `None` if nothing is failing.
    fn patience(&self) -> Option<Duration> {
        if self.report.probes.as_ref().is_some_and(|probes| probes.failure.is_some()) {
            return Some(PATIENCE_UNREACHABLE);
        }
        let failures =
            self.failing.values().copied().chain(self.report.troubles.iter().map(|failure| failure.transient));
        failures.map(|may_pass| if may_pass { PATIENCE_TRANSIENT } else { PATIENCE_LASTING }).max()
    }

    pub fn may_yet_recover(&self) -> bool {
        self.patience().is_some_and(|patience| patience > PATIENCE_LASTING)
    }

    /// When a failing member will count as settled, if that is still to come.
    pub fn patient_until(&self) -> Option<Instant> {
        Some(self.troubled_since? + self.patience()?).filter(|until| *until > Instant::now())
    }

    /// It has done what it can of its newest orders.
    pub fn is_settled(&self) -> bool {
        let is_cut_off = self.troubled_since.is_some() && !self.report.live.listed;
        self.is_out_of_reach
            || self.report.generation == self.member.directions.borrow().generation
                && (self.report.idle || is_cut_off)
                && self.patient_until().is_none()
    }

    pub fn direct(&self, orders: &Orders, interpreter: &Arc<Interpreter>, terms: Terms) {
        self.member.directions.send_if_modified(|told| {
            let is_news =
                *told.orders != *orders || told.interpreter.digest != interpreter.digest || told.terms != terms;
            if is_news {
                *told = Directions {
                    generation: told.generation + 1,
                    orders: Arc::new(orders.clone()),
                    interpreter: interpreter.clone(),
                    terms,
                    census: told.census,
                };
            }
            is_news
        });
    }

    pub fn ask_for_census(&self) {
        self.member
            .directions
            .send_modify(|told| (told.generation, told.census) = (told.generation + 1, told.census + 1));
    }

    /// The status to publish and to plan from, and when its Ready condition may flip.
    pub fn status(
        &self,
        published: &ClusterStatus,
        settings: &FailoverSettings,
        now: Timestamp,
    ) -> (ClusterStatus, Option<Timestamp>) {
        let (report, mut status) = (&self.report, published.clone());
        let Some(probes) = &report.probes else { return (status, None) };
        let (ready, flips_at) = readiness::condition(published.condition("Ready"), probes, settings, now);
        let mut complete = published.condition("CompleteAPIEnablements").cloned();
        if let Some(apis) = &report.apis {
            (status.kubernetes_version, status.apis) = (report.version.clone(), (**apis).clone());
            let is_complete = apis.unknown_api_groups.is_empty();
            complete = Some(Condition::new(
                "CompleteAPIEnablements",
                is_complete,
                if is_complete { "Complete" } else { "Partial" },
                "",
            ));
        }
        status.conditions = ready.into_iter().chain(complete).collect();
        if let Some(fresh) = report.capacity.as_ref().filter(|fresh| capacity::has_moved(&published.capacity, fresh)) {
            status.capacity = (**fresh).clone();
        }
        if report.live.listed {
            status.paused = report.paused.clone();
        }
        (status, flips_at)
    }
}
