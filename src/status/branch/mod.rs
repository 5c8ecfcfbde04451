//! Keeps status and decisions on a branch of the repository.
//!
//! Every push builds on the tip that was last read, so another writer's decisions are never lost. Status that cannot go
//! to the branch goes to a file in the state folder, and is read from there until the branch moves.

mod format;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use flotilla_cluster::client::WriteFence;
use flotilla_core::digest::Digest;
use flotilla_core::problem::{Code, Location, Problem, printable, short_commit};
use flotilla_core::published::{Status, Summary};
use flotilla_repo::load::read_observed;
use flotilla_repo::source::{Address, CommitId, Edits, GitRepo, PushError, SourceOptions, origin_of};
use flotilla_system::programs::write_private;

use super::decisions::{self, Entry, RecordedDecisions};
use super::options::StoreOptions;
use format::LocalStatus;

const RACE_ATTEMPTS: usize = 4;
/// In the state folder.
const LOCAL_FOLDER: &str = "unpublished";

pub struct BranchStore {
    source: SourceOptions,
    /// The fleet's folder in the source.
    path: String,
    /// `None` if the source is a plain folder.
    git: Option<GitRepo>,
    branch: String,
    /// Whether the user chose the branch. An observer pushes only to such a branch.
    is_explicit_branch: bool,
    fleet: String,
    fence: WriteFence,
    local_file: PathBuf,
    tip: Option<CommitId>,
    /// This store has checked or written `tip`, so a push may build on it.
    is_tip_checked: bool,
    /// What `tip` is known to hold, so that a push need only write what differs.
    published: Option<Status>,
    /// As last read. If the branch is lost, these decisions are published again.
    pub decided: RecordedDecisions,
    /// Why the branch was out of reach, if the last read found nothing for that reason alone.
    pub why_unread: Option<String>,
    /// The fleet whose status a read has found on the branch, in place of this fleet's.
    other_fleet: Option<String>,
}

impl BranchStore {
    pub fn open(source: &SourceOptions, path: &str, options: &StoreOptions) -> Result<Self> {
        let branch = options.branch();
        let fleet = options.access.fleet.as_str();
        let git = match &source.address {
            Address::Folder(_) => None,
            address => Some(open_repo(source, address)?),
        };
        Ok(Self {
            source: source.clone(),
            path: path.into(),
            git,
            branch: branch.into(),
            is_explicit_branch: options.branch.is_some(),
            fleet: fleet.into(),
            fence: options.access.writes.fence.clone(),
            local_file: local_file(source, path, branch, fleet),
            tip: None,
            is_tip_checked: false,
            published: None,
            decided: RecordedDecisions::default(),
            why_unread: None,
            other_fleet: None,
        })
    }

    /// The last status, if there is one. Parts that cannot be read are left out, with a warning.
    pub fn read(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        if let Some(git) = &mut self.git {
            match git.branch_tip(&self.branch) {
                Ok(tip) => self.tip = tip,
                Err(error) => {
                    warnings.push(out_of_date_warning(&error));
                    self.tip = git.reference(&format!("refs/heads/{}", self.branch));
                    let is_unread = self.tip.is_none() && !self.local_file.exists();
                    self.why_unread = is_unread.then(|| format!("{error:#}"));
                }
            }
        }
        self.read_decisions()?;
        if let Some(local) = self.local_status()? {
            return Ok(Some(local.into_status()));
        }
        let Some((git, tip)) = self.git_and_tip() else { return Ok(None) };
        let status = self.read_commit(git, tip, warnings)?;
        Ok(self.if_own(status))
    }

    /// Like [`Self::read`], but a working tree that was never synced itself gets the status of its `origin`.
    pub fn read_for_review(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        if let Some(status) = self.read(warnings)? {
            return Ok(Some(status));
        }
        let (Address::Folder(folder) | Address::Local(folder)) = &self.source.address else { return Ok(None) };
        let Ok(checkout) = open_repo(&self.source, &self.source.address) else { return Ok(None) };
        if let Some(origin) = origin_of(folder) {
            match self.fetch_from(&origin) {
                Ok(Some((git, tip))) => {
                    let status = self.read_commit(&git, tip, warnings)?;
                    return Ok(self.if_own(status));
                }
                Ok(None) => {}
                Err(error) => warnings.push(out_of_date_warning(&error)),
            }
        }
        // The user may have fetched the branch before.
        for prefix in ["refs/heads", "refs/remotes/origin"] {
            if let Some(tip) = checkout.reference(&format!("{prefix}/{}", self.branch)) {
                let status = self.read_commit(&checkout, tip, warnings)?;
                return Ok(self.if_own(status));
            }
        }
        Ok(None)
    }

    /// Fails if a read has found another fleet's status on the branch, which can hold only one.
    pub fn check_fleet(&self) -> Result<()> {
        let Some(other) = &self.other_fleet else { return Ok(()) };
        bail!(
            "branch {} holds the status of the fleet `{other}`, not `{}`; give --fleet {other}, or this fleet's --status-branch",
            self.branch,
            self.fleet,
            other = printable(other)
        )
    }

    /// The fleets that have a status of this source in the state folder.
    pub fn local_fleets(&self) -> Vec<String> {
        let files = std::fs::read_dir(self.source.state_dir.join(LOCAL_FOLDER)).into_iter().flatten().flatten();
        let mut fleets = Vec::new();
        for file in files.map(|entry| entry.path()) {
            if let Ok(Some(local)) = LocalStatus::read(&file)
                && file == local_file(&self.source, &self.path, &self.branch, &local.summary.fleet)
            {
                fleets.push(local.summary.fleet);
            }
        }
        fleets
    }

    /// Whether the deployed branch has moved since this status was written.
    pub fn is_behind(&self, summary: &Summary) -> Result<bool> {
        let Some(git) = &self.git else { return Ok(false) };
        let Some(deployed_branch) = &summary.branch else { return Ok(false) };
        let Some(tip) = git.announced_tip(deployed_branch)? else { return Ok(false) };
        let tip = Some(tip.to_string());
        Ok(summary.commit != tip && summary.refused_commit != tip)
    }

    /// Fetches what others have written, and checks that the branch is ours to build on.
    pub fn refresh(&mut self) -> Result<()> {
        if let Some(git) = &mut self.git {
            let tip = git.branch_tip(&self.branch)?;
            if tip != self.tip || !self.is_tip_checked {
                if let Some(tip) = tip {
                    format::check_ownership(&git.tree(tip)?, &self.branch, &self.fleet)?;
                }
                self.tip = tip;
                self.is_tip_checked = true;
                self.published = None;
            }
        }
        if let Err(error) = self.read_decisions() {
            // A push would overwrite the decisions that cannot be read.
            self.is_tip_checked = false;
            return Err(error);
        }
        Ok(())
    }

    /// Records a decision, and changes nothing else.
    pub fn record(&mut self, entry: &Entry) -> Result<()> {
        let message = commit_message(&printable(&entry.to_string()));
        for _ in 0..RACE_ATTEMPTS {
            self.refresh()?;
            let mut decided = self.decided.clone();
            decided.add(entry)?;
            let Some(git) = &mut self.git else {
                return write_private(&self.local_decisions_file(), decisions::write(&decided));
            };
            let mut edits = Edits { is_whole: false, ..Edits::default() };
            add_decisions_file(git, &decided, &mut edits)?;
            match git.publish(&self.branch, self.tip, &edits, &message) {
                Ok(_) => return self.refresh(),
                Err(PushError::Raced) => {}
                Err(PushError::Failed(error)) => return Err(error),
            }
        }
        bail!("another writer keeps moving branch {}", self.branch)
    }

    /// Returns the new commit, or `None` if nothing was pushed.
    pub fn publish(&mut self, status: &Status) -> Result<Option<CommitId>> {
        let is_observer = status.summary.observe_only;
        if is_observer && self.has_deployed_status()? {
            return Ok(None);
        }
        let may_push = self.is_explicit_branch || !is_observer;
        if self.git.is_none() || !may_push {
            self.write_local_status(status)?;
            return Ok(None);
        }
        match self.push(status) {
            Ok(commit) => {
                // The file exists only after a failed push.
                let _ = std::fs::remove_file(&self.local_file);
                Ok(commit)
            }
            Err(error) => {
                self.write_local_status(status)?;
                Err(error)
            }
        }
    }

    fn push(&mut self, status: &Status) -> Result<Option<CommitId>> {
        let revision = status.summary.commit.as_deref().map_or("the folder", short_commit);
        let message = commit_message(&format!("{revision}: {}", status.state()));
        for _ in 0..RACE_ATTEMPTS {
            if !self.is_tip_checked {
                self.refresh()?;
            }
            let Some(git) = &mut self.git else { return Ok(None) };
            let mut edits = format::edits(git, self.published.take().as_ref(), status)?;
            if self.decided != RecordedDecisions::default() {
                add_decisions_file(git, &self.decided, &mut edits)?;
            }
            ensure!(self.fence.is_open(), "this Flotilla is no longer the leader");
            let pushed = git.publish(&self.branch, self.tip, &edits, &message);
            self.is_tip_checked = pushed.is_ok();
            match pushed {
                Ok(commit) => {
                    self.tip = commit.or(self.tip);
                    self.published = Some(status.clone());
                    return Ok(commit);
                }
                Err(PushError::Raced) => {}
                Err(PushError::Failed(error)) => return Err(error),
            }
        }
        bail!("another writer keeps moving branch {}", self.branch)
    }

    /// Whether the stored status is that of a Flotilla that deploys, which an observer must leave alone.
    fn has_deployed_status(&mut self) -> Result<bool> {
        self.refresh()?;
        let on_branch = self.git_and_tip().and_then(|(git, tip)| format::read_summary(&git.tree(tip).ok()?));
        let local = self.local_status()?;
        Ok(on_branch.is_some_and(|summary| !summary.observe_only)
            || local.is_some_and(|local| !local.summary.observe_only))
    }

    fn git_and_tip(&self) -> Option<(&GitRepo, CommitId)> {
        self.git.as_ref().zip(self.tip)
    }

    /// `None` if that repository has no status branch.
    fn fetch_from(&self, address: &Address) -> Result<Option<(GitRepo, CommitId)>> {
        let mut git = open_repo(&self.source, address)?;
        let tip = git.branch_tip(&self.branch)?;
        Ok(tip.map(|tip| (git, tip)))
    }

    fn if_own(&mut self, status: Status) -> Option<Status> {
        if status.summary.fleet == self.fleet {
            return Some(status);
        }
        self.other_fleet = Some(status.summary.fleet);
        None
    }

    /// Of another fleet's status, only the summary is read.
    fn read_commit(&self, git: &GitRepo, tip: CommitId, warnings: &mut Vec<Problem>) -> Result<Status> {
        let tree = git.tree(tip)?;
        let summary =
            format::read_summary(&tree).unwrap_or_else(|| Summary { fleet: self.fleet.clone(), ..Summary::default() });
        format::check_version(summary.format_version)?;
        if summary.fleet != self.fleet {
            return Ok(Status { summary, ..Status::default() });
        }
        let mut problems = Vec::new();
        let status = Status { summary, changed_at: Some(git.commit(tip)?.time), ..read_observed(&tree, &mut problems) };
        for Problem { at, cause, .. } in problems {
            let cause = format!("skipped {at} of branch {}: {cause}", self.branch);
            warnings.push(Problem::warning(Code::StatusUnreadable, &Location::default(), cause, ""));
        }
        Ok(status)
    }

    /// A missing or damaged file leaves the decisions as they were last read.
    fn read_decisions(&mut self) -> Result<()> {
        let bytes = match &self.git {
            Some(git) => self.tip.and_then(|tip| format::read_file(&git.tree(tip).ok()?, decisions::FILE)),
            None => std::fs::read(self.local_decisions_file()).ok(),
        };
        if let Some(bytes) = bytes
            && let Some(decided) = decisions::read(&bytes)?
        {
            self.decided = decided;
        }
        Ok(())
    }

    fn local_decisions_file(&self) -> PathBuf {
        self.local_file.with_extension(decisions::FILE)
    }

    /// What the state folder has, unless the branch has moved since.
    fn local_status(&self) -> Result<Option<LocalStatus>> {
        let tip = self.tip.map(|tip| tip.to_string());
        Ok(LocalStatus::read(&self.local_file)?.filter(|local| local.tip == tip))
    }

    fn write_local_status(&self, status: &Status) -> Result<()> {
        let local = LocalStatus {
            tip: self.tip.map(|tip| tip.to_string()),
            summary: status.summary.clone(),
            objects: status.observed_file(),
        };
        write_private(&self.local_file, serde_json::to_vec(&local)?)
    }
}

fn local_file(source: &SourceOptions, path: &str, branch: &str, fleet: &str) -> PathBuf {
    // Stored format: a later run finds the file by this name.
    let name = Digest::of(&(source.address.canonical(), path, branch, fleet)).short();
    source.state_dir.join(LOCAL_FOLDER).join(name).with_extension("json")
}

/// Only the tip of the status branch is ever read, so no history is fetched.
fn open_repo(source: &SourceOptions, address: &Address) -> Result<GitRepo> {
    Ok(GitRepo::open(address, &source.credentials, &source.state_dir.join("status"))?.with_depth(1))
}

fn add_decisions_file(git: &GitRepo, decided: &RecordedDecisions, edits: &mut Edits) -> Result<()> {
    let blob = git.store_blob(decisions::write(decided).as_bytes())?;
    edits.files.insert(decisions::FILE.into(), Some(blob));
    Ok(())
}

/// Forges run no pipeline for a commit that says `[skip ci]`.
fn commit_message(subject: &str) -> String {
    format!("{subject}\n\n[skip ci]\n")
}

fn out_of_date_warning(error: &anyhow::Error) -> Problem {
    Problem::warning(Code::StatusUnreadable, &Location::default(), format!("status may be out of date: {error:#}"), "")
}
