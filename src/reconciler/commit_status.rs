//! Telling the forge how each commit's deployment went.
//!
//! Statuses go out in order from a background queue, so a forge that is down delays no round. A commit that has
//! deployed stays a success: later trouble is the fleet's, and the fleet's status reports it.

use std::collections::HashMap;
use std::time::Duration;

use flotilla_core::problem::{Problem, count};
use flotilla_core::published::Summary;
use flotilla_system::retry::backoff;
use flotilla_system::tasks::Background;
use tokio::sync::mpsc;

use super::round::Round;
use crate::forge::{CommitState, Forge};

const ATTEMPTS: u32 = 5;
const QUEUE: usize = 64;
/// Forges limit their callers' rates, so the first retry waits up to 2 seconds and not a quarter of one.
const SKIPPED_BACKOFF_STEPS: u32 = 3;
const LONGEST_RETRY: Duration = Duration::from_secs(32);

struct Update {
    commit: String,
    state: CommitState,
    description: String,
}

pub struct CommitStatuses {
    queue: mpsc::Sender<Update>,
    /// What the active commit and the refused one were last said to be.
    sent: HashMap<String, CommitState>,
    _task: Background,
}

impl CommitStatuses {
    pub fn start(forge: Forge, fleet: &str) -> Self {
        let (queue, updates) = mpsc::channel(QUEUE);
        let task = Background::spawn(deliver_all(forge, format!("flotilla/{fleet}"), updates));
        Self { queue, sent: HashMap::new(), _task: task }
    }

    pub fn report_refusal(&mut self, commit: &str, problems: &[Problem]) {
        let first_error = problems.iter().find(|problem| problem.is_error());
        let description = first_error.map(|problem| format!("Does not load: {} {}", problem.at, problem.cause));
        self.set(commit, CommitState::Failure, description.unwrap_or_default());
    }

    /// A commit that `was_active` before this process started is not pending again, and does not fail.
    pub fn report_round(&mut self, round: &Round, was_active: bool) {
        let summary = &round.status.summary;
        self.close_replaced(summary);
        let Some(commit) = &summary.commit else { return };
        if summary.refused_commit.is_some() {
            return;
        }
        if !was_active && !self.sent.contains_key(commit) {
            self.set(commit, CommitState::Pending, "Deploying".into());
        }
        if let Some(error) = summary.problems.iter().find(|problem| problem.is_error()) {
            if round.is_settled && !was_active {
                self.set(commit, CommitState::Failure, error.cause.clone());
            }
        } else if summary.synced && summary.healthy {
            let description = format!("Synced and healthy on {}", count(round.status.clusters.len(), "cluster"));
            self.set(commit, CommitState::Success, description);
        }
    }

    /// Forgets the commits that are neither active nor refused, and leaves none of them pending for ever.
    fn close_replaced(&mut self, summary: &Summary) {
        let is_current = |commit: &String| {
            summary.commit.as_ref() == Some(commit) || summary.refused_commit.as_ref() == Some(commit)
        };
        for (commit, state) in self.sent.clone() {
            if is_current(&commit) {
                continue;
            }
            if state == CommitState::Pending {
                self.set(&commit, CommitState::Failure, "Replaced by a later commit before it was healthy".into());
            }
            self.sent.remove(&commit);
        }
    }

    fn set(&mut self, commit: &str, state: CommitState, description: String) {
        if self.sent.get(commit).is_some_and(|sent| *sent == state || *sent == CommitState::Success) {
            return;
        }
        if self.queue.try_send(Update { commit: commit.into(), state, description }).is_ok() {
            self.sent.insert(commit.into(), state);
        }
    }
}

async fn deliver_all(forge: Forge, context: String, mut updates: mpsc::Receiver<Update>) {
    while let Some(Update { commit, state, description }) = updates.recv().await {
        for attempt in 1..=ATTEMPTS {
            let Err(error) = forge.set_status(&commit, &context, state, &description).await else { break };
            tracing::warn!("the commit status of {commit} is not set: {error:#}");
            tokio::time::sleep(backoff(attempt + SKIPPED_BACKOFF_STEPS, LONGEST_RETRY)).await;
        }
    }
}
