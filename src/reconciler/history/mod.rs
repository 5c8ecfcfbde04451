//! What has happened lately: commits, failovers, drift repairs and people's actions.
//!
//! Takes rounds, refusals and actions, and keeps a bounded list of entries, which the state folder saves.

mod entry;
mod file;

pub use entry::{Entry, Kind};

use std::time::{Duration, Instant};

use flotilla_cluster::applier::SyncAction;
use flotilla_core::digest::Digest;
use flotilla_core::problem::{Problem, clipped, count};
use flotilla_core::time;
use flotilla_repo::source::Revision;

use super::round::{Round, Snapshot};
use super::settings::RepoSettings;
use entry::Outcome;
use file::HistoryFile;

/// The title of an action that a CI job may repeat after every push, so only each caller's last is kept.
pub const SYNC: &str = "Asked for a sync";
/// For each kind, so that a storm of repairs does not push out the commits.
const ENTRY_LIMIT: usize = 200;
const SAVE_GAP: Duration = Duration::from_secs(5);

pub struct History {
    /// The oldest first.
    pub entries: Vec<Entry>,
    file: HistoryFile,
    /// `None` if the active commit's entry was made by an earlier process.
    deployment: Option<Deployment>,
    has_changed: bool,
    is_saved: bool,
    next_save: Instant,
}

/// The active commit's way to the members.
struct Deployment {
    fetched_at: Instant,
    was_applied: bool,
}

impl History {
    pub(super) fn open(repo: &RepoSettings, fleet: &str) -> Self {
        let name = Digest::of(&(repo.source.address.canonical(), &repo.path, fleet)).short();
        let mut file = HistoryFile::new(repo.source.state_dir.join("history").join(name).with_extension("json"));
        let entries = file.read();
        Self { entries, file, deployment: None, has_changed: false, is_saved: true, next_save: Instant::now() }
    }

    fn add(&mut self, entry: Entry) {
        let is_alike = |other: &Entry| other.kind == entry.kind;
        if self.entries.iter().filter(|other| is_alike(other)).count() >= ENTRY_LIMIT
            && let Some(oldest) = self.entries.iter().position(is_alike)
        {
            self.entries.remove(oldest);
        }
        self.entries.push(Entry { at: time::now(), ..entry });
        self.has_changed = true;
    }

    pub(super) fn add_action(&mut self, who: &str, title: String) {
        if title == SYNC {
            self.entries.retain(|old| !(old.kind == Kind::Action && old.title == SYNC && old.who == who));
        }
        self.add(Entry { kind: Kind::Action, title, who: who.into(), ..Entry::default() });
        self.next_save = Instant::now();
    }

    pub(super) fn add_refusal(&mut self, revision: &Revision, problems: &[Problem]) {
        let id = revision.commit.as_ref().map(|commit| commit.id.to_string()).unwrap_or_default();
        let cause = first_error(problems).unwrap_or_default();
        let last_commit = self.entries.iter().rfind(|entry| entry.kind == Kind::Commit);
        if !last_commit.is_some_and(|last| last.commit == id && last.cause == cause) {
            self.add(Entry { cause, ..Entry::of_commit(revision, &id, Outcome::Refused) });
        }
    }

    /// Returns how long the commit took, in the round that finds it applied.
    pub(super) fn add_round(&mut self, round: &Round) -> Option<Duration> {
        self.add_commit_if_new(&round.snapshot);
        self.add_evictions(round);
        self.add_repairs(round);
        if self.active_entry()?.outcome == Some(Outcome::Deployed) {
            return None;
        }
        let elapsed = self.deployment.as_ref().map(|deployment| deployment.fetched_at.elapsed());
        if update_commit_entry(self.active_entry()?, round, elapsed) {
            self.has_changed = true;
            self.next_save = Instant::now();
        }
        let deployment = self.deployment.as_mut()?;
        if deployment.was_applied || !round.status.summary.synced {
            return None;
        }
        deployment.was_applied = true;
        elapsed
    }

    fn active_entry(&mut self) -> Option<&mut Entry> {
        self.entries.iter_mut().rfind(|entry| entry.outcome.is_some_and(|outcome| outcome != Outcome::Refused))
    }

    fn add_commit_if_new(&mut self, snapshot: &Snapshot) {
        if let Some(entry) = self.active_entry() {
            if entry.commit == snapshot.id {
                return;
            }
            if entry.outcome == Some(Outcome::Deploying) {
                entry.outcome = Some(Outcome::Replaced);
            }
        }
        self.add(Entry::of_commit(&snapshot.revision, &snapshot.id, Outcome::Deploying));
        self.deployment = Some(Deployment { fetched_at: snapshot.fetched_at, was_applied: false });
    }

    fn add_evictions(&mut self, round: &Round) {
        for (cluster, evictions) in &round.evictions {
            let title = format!("{} moved off {cluster}", count(evictions.len(), "template"));
            let mut entry = Entry { kind: Kind::Failover, title, ..Entry::default() };
            for eviction in evictions {
                for destination in &eviction.destinations {
                    entry.add_change("now runs", eviction.template.clone(), destination);
                }
            }
            self.add(entry);
        }
    }

    fn add_repairs(&mut self, round: &Round) {
        for event in &round.sync_events {
            if let SyncAction::Repairing(manager) = &event.kind {
                let title = format!("Repaired {} on {}", event.identity, event.cluster);
                let cause = format!("It was changed or deleted by {}.", clipped(manager, 100));
                self.add(Entry { kind: Kind::Drift, title, cause, ..Entry::default() });
            }
        }
    }

    /// Whether the history has changed since the last call. Saves it when that is due.
    pub(super) fn take_changed(&mut self) -> bool {
        if self.has_changed {
            self.is_saved = false;
        }
        if self.next_save <= Instant::now() {
            self.save();
        }
        std::mem::take(&mut self.has_changed)
    }

    pub(super) fn save(&mut self) {
        if !self.is_saved {
            self.is_saved = true;
            self.next_save = Instant::now() + SAVE_GAP;
            self.file.write(&self.entries);
        }
    }
}

/// Adds the round's writes and outcome to the active commit's entry. Returns whether the outcome has changed.
fn update_commit_entry(entry: &mut Entry, round: &Round, elapsed: Option<Duration>) -> bool {
    let summary = &round.status.summary;
    let mut error = None;
    // What happens once a commit is applied is not the commit's doing.
    if entry.outcome != Some(Outcome::Applied) {
        for event in &round.sync_events {
            let action = match event.kind {
                SyncAction::Created => "created",
                SyncAction::Updated => "updated",
                SyncAction::Removed => "removed",
                SyncAction::Failed | SyncAction::Repairing(_) => continue,
            };
            entry.add_change(action, event.identity.to_string(), &event.cluster);
        }
        if round.is_settled && !round.has_source_trouble {
            error = first_error(&summary.problems);
        }
    }
    let outcome = match (summary.synced, summary.healthy) {
        (true, true) => Outcome::Deployed,
        (true, false) => Outcome::Applied,
        (false, _) if error.is_some() => Outcome::Failed,
        (false, _) => return false,
    };
    if entry.outcome == Some(outcome) {
        return false;
    }
    entry.outcome = Some(outcome);
    entry.cause = error.unwrap_or_default();
    entry.seconds = elapsed.map(|elapsed| elapsed.as_secs_f64());
    true
}

fn first_error(problems: &[Problem]) -> Option<String> {
    let first = problems.iter().find(|problem| problem.is_error())?;
    Some(clipped(&first.located_cause(), 500))
}
