//! Whether this process is the fleet's one writer, judged from the Push members' writer records.
//!
//! Takes the links, and says whether to deploy, wait, stand by or restart. A process never goes from standing by to
//! deploying without a restart, since the other writer has moved the fleet and the status on meanwhile.

use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::applier::writer::{Claim, Role, Writer, WriterState};
use flotilla_cluster::client::Api;
use tokio::time::Instant;

use super::environment::Now;
use super::link::{Link, Links};

/// Once one member has answered, a slow one is waited for this long. Each member is guarded by its own record anyway.
const LOOKING_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Looking { first_record_at: Option<Instant> },
    StandingBy,
    Leading,
}

pub enum WriterDecision {
    Deploy,
    /// It is not known yet whether another process deploys the fleet.
    WaitUntil(Instant),
    StandBy {
        writer: Writer,
        is_alive: bool,
    },
    Restart,
}

/// The members whose writer records name this process, or may.
pub struct HeldMembers {
    pub claim: Arc<Claim>,
    pub apis: Vec<Arc<Api>>,
}

pub struct Leadership {
    pub(super) claim: Arc<Claim>,
    phase: Phase,
    has_had_rival: bool,
    /// An observer writes nothing, so it neither leads nor gives way.
    is_exempt: bool,
}

impl Leadership {
    pub(super) fn new(writer: Writer, has_had_rival: bool, is_exempt: bool) -> Self {
        let phase = Phase::Looking { first_record_at: None };
        Self { claim: Arc::new(Claim::new(writer)), phase, has_had_rival, is_exempt }
    }

    /// What the members' tasks are to do about their writer records.
    pub(super) fn role(&self) -> Role {
        if self.is_exempt {
            Role::Exempt
        } else if self.phase == Phase::Leading {
            Role::Hold(self.claim.clone())
        } else {
            Role::Watch(self.claim.clone())
        }
    }

    pub(super) fn is_standing_by(&self) -> bool {
        self.phase == Phase::StandingBy
    }

    pub(super) fn decide(&mut self, links: &Links, now: Now) -> WriterDecision {
        if self.is_exempt {
            return WriterDecision::Deploy;
        }
        let is_overtaken = writer_records(links).any(|record| record.is_overtaken);
        if self.phase == Phase::Leading {
            let must_restart = is_overtaken || self.has_lost_to_rival(links);
            return if must_restart { WriterDecision::Restart } else { WriterDecision::Deploy };
        }
        let rivals = writer_records(links).filter_map(|record| Some((record.rival.as_ref()?, record.is_rival_alive)));
        if let Some((rival, is_alive)) = rivals.max_by_key(|(_, is_alive)| *is_alive) {
            self.phase = Phase::StandingBy;
            return WriterDecision::StandBy { writer: rival.clone(), is_alive };
        }
        match self.phase {
            Phase::Looking { first_record_at } if !is_overtaken => self.look(first_record_at, links, now),
            // The other writer has gone, and has changed the fleet and the status since they were read.
            _ => WriterDecision::Restart,
        }
    }

    fn has_lost_to_rival(&self, links: &Links) -> bool {
        let rivals = || writer_records(links).filter_map(|record| record.rival.as_ref());
        let has_senior_rival = rivals().any(|rival| rival.is_senior_to(&self.claim.writer));
        let has_lost_every_member = rivals().next().is_some() && !writer_records(links).any(|record| record.is_held);
        has_senior_rival || has_lost_every_member
    }

    /// No rival has been seen. Leads, unless a member that could still name one is worth waiting for.
    fn look(&mut self, mut first_record_at: Option<Instant>, links: &Links, now: Now) -> WriterDecision {
        if has_read_a_record(links) {
            first_record_at.get_or_insert(now.instant);
        } else if self.has_had_rival && links.values().all(Link::is_push) {
            // A standby that has only lost its way to the members must not take their silence for the leader's end.
            return WriterDecision::WaitUntil(now.instant + LOOKING_LIMIT);
        }
        let is_unread = |link: &&Link| link.impostor().is_none() && !link.writer().is_some_and(|record| record.is_read);
        let mut deadline = push_members(links).filter(is_unread).filter_map(|link| link.awaited_until(now)).min();
        // After giving way once, a member that is only slow must not look free, so the wait is not cut short.
        if let Some(first_record_at) = first_record_at
            && !self.has_had_rival
        {
            deadline = deadline.map(|deadline| deadline.min(first_record_at + LOOKING_LIMIT));
        }
        if let Some(deadline) = deadline.and_then(|deadline| now.upcoming(deadline)) {
            self.phase = Phase::Looking { first_record_at };
            return WriterDecision::WaitUntil(deadline);
        }
        self.phase = Phase::Leading;
        WriterDecision::Deploy
    }

    pub(super) fn held_members(&self, links: &Links) -> Option<HeldMembers> {
        if self.is_exempt || self.phase != Phase::Leading {
            return None;
        }
        let apis = push_members(links).filter(|link| link.is_answering()).map(|link| link.api.clone()).collect();
        Some(HeldMembers { claim: self.claim.clone(), apis })
    }
}

/// Only these have a writer record. A Pull member's agent obeys one hub at a time.
fn push_members(links: &Links) -> impl Iterator<Item = &Link> {
    links.values().filter(|link| link.is_push())
}

fn writer_records(links: &Links) -> impl Iterator<Item = &WriterState> {
    push_members(links).filter_map(Link::writer)
}

pub(super) fn has_read_a_record(links: &Links) -> bool {
    writer_records(links).any(|record| record.is_read)
}
