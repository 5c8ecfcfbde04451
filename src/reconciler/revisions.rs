//! Fetching and loading revisions, and finding the last good one again after a restart.
//!
//! A commit that lacks a required signature is never parsed. Every call blocks.

use anyhow::{Context, Result};
use flotilla_core::desired::Contents;
use flotilla_core::problem::{Code, Location, Problem};
use flotilla_repo::load::{LoadSettings, Loader};
use flotilla_repo::source::{Address, CommitId, Revision, Source, SourceOptions};

use super::loaded::Loaded;
use super::pin::Pin;

/// How often a folder is read again in the hope that two readings agree.
const FOLDER_REREADS: usize = 10;

/// How inventories name what they were deployed from.
pub fn describe_source(address: &Address, branch: &str, path: &str) -> String {
    let mut source = address.canonical();
    for (label, part) in [("branch", branch), ("path", path)] {
        if !part.is_empty() {
            source += &format!(", {label} {part}");
        }
    }
    source
}

pub struct Revisions {
    pub source: Source,
    loader: Loader,
    address: Address,
    path: String,
    pin: Pin,
    /// The commit that the status store named at the start.
    published: Option<CommitId>,
    last_tip: Option<Loaded>,
}

impl Revisions {
    pub fn open(
        options: &SourceOptions,
        load: &LoadSettings,
        path: &str,
        fleet: &str,
        published: Option<&str>,
    ) -> Result<Self> {
        Ok(Self {
            source: Source::open(options.clone())?,
            loader: Loader::new(load.clone()),
            address: options.address.clone(),
            path: path.into(),
            pin: Pin::of(options, path, fleet),
            published: published.and_then(|id| id.parse().ok()),
            last_tip: None,
        })
    }

    pub(super) fn is_folder(&self) -> bool {
        matches!(self.address, Address::Folder(_))
    }

    /// The tip, or `None` if nothing has changed since the last call.
    pub fn next(&mut self) -> Result<Option<Loaded>> {
        let revision = self.source.latest()?;
        let last = self.last_tip.as_ref().filter(|last| last.revision == revision);
        let is_same_revision = last.is_some();
        // A folder can change under the same name, and a commit that failed to load may load at the next try.
        if revision.commit.is_some() && last.is_some_and(|last| !last.contents.may_improve()) {
            return Ok(None);
        }
        let loaded = self.load(revision)?;
        let last = self.last_tip.replace(loaded.clone());
        if is_same_revision && last.is_some_and(|last| last.contents.is_same(&loaded.contents)) {
            return Ok(None);
        }
        Ok(Some(loaded))
    }

    /// A commit that a rollout needs, which is fetched if need be.
    pub(super) fn earlier(&mut self, fleet: &str, branch: &str, id: &str) -> Result<Loaded> {
        let id = id.parse().ok().context("only a commit can be found again")?;
        let revision = self.source.earlier(fleet, branch, id)?;
        self.load(revision)
    }

    /// A commit that has been fetched already.
    pub(super) fn at(&mut self, branch: &str, id: CommitId) -> Result<Loaded> {
        let commit = self.source.git().context("a folder has no history")?.commit(id)?;
        self.load(Revision { branch: branch.into(), commit: Some(commit) })
    }

    /// The revision that was active before this process started, for when the tip is unavailable or does not load.
    pub(super) fn last_good(&mut self) -> Option<Loaded> {
        let revision = match (self.pinned_revision(), self.published_revision()) {
            // Another machine has synced since this one did.
            (Some(pinned), Some(published)) if self.is_before(&pinned, &published) => published,
            (pinned, published) => pinned.or(published)?,
        };
        // The state folder can be any earlier copy, and the status can be behind, so neither confirms the revision.
        Some(Loaded { unconfirmed: true, ..self.load(revision).ok()? })
    }

    fn pinned_revision(&self) -> Option<Revision> {
        let git = self.source.git()?;
        let pinned = self.pin.read()?;
        Some(Revision { branch: pinned.branch, commit: Some(git.commit(pinned.commit).ok()?) })
    }

    fn published_revision(&self) -> Option<Revision> {
        let git = self.source.git()?;
        let published = self.published?;
        let tip = &self.last_tip.as_ref()?.revision;
        // Whoever writes the status branch must not get to deploy a commit that was never merged.
        if !git.is_in_history(published, tip.commit.as_ref()?.id) {
            return None;
        }
        Some(Revision { branch: tip.branch.clone(), commit: Some(git.commit(published).ok()?) })
    }

    fn is_before(&self, earlier: &Revision, later: &Revision) -> bool {
        match (self.source.git(), &earlier.commit, &later.commit) {
            (Some(git), Some(earlier), Some(later)) => {
                earlier.id != later.id && git.is_in_history(earlier.id, later.id)
            }
            _ => false,
        }
    }

    fn load(&mut self, revision: Revision) -> Result<Loaded> {
        let fetched_at = std::time::Instant::now();
        let contents = match self.signature_problem(&revision) {
            // Nothing of the commit is parsed, and no program runs on it.
            Some(problem) => Contents::refused(problem),
            None if revision.commit.is_none() && self.last_tip.is_some() => self.read_until_steady(&revision)?,
            None => self.read(&revision)?,
        };
        let pinned = self.pin.read().map(|pinned| pinned.commit);
        let synced: Vec<_> = [self.published, pinned].into_iter().flatten().collect();
        let mut trailers = Vec::new();
        let mut was_active = false;
        if let Some(git) = self.source.git()
            && let Some(commit) = &revision.commit
        {
            trailers = git.approving_commits(commit.id, &synced, self.source.signers())?;
            was_active = synced.contains(&commit.id);
        }
        let previous = match synced.first() {
            Some(first) if !was_active && synced.iter().all(|id| id == first) => Some(first.to_string()),
            _ => None,
        };
        let source = describe_source(&self.address, &revision.branch, &self.path);
        Ok(Loaded { revision, contents, source, trailers, was_active, previous, unconfirmed: false, fetched_at })
    }

    fn signature_problem(&self, revision: &Revision) -> Option<Problem> {
        let commit = revision.commit.as_ref()?;
        let error = self.source.git()?.check_signature(commit.id, self.source.signers()).err()?;
        let hint = "push a commit that is signed by a key in --allowed-signers or --gpg-keys";
        Some(Problem::error(
            Code::NotSigned,
            &Location::default(),
            format!("commit {} {error:#}", revision.shown()),
            hint,
        ))
    }

    fn read(&mut self, revision: &Revision) -> Result<Contents> {
        Ok(self.loader.read(&*self.source.tree(revision)?, &self.path))
    }

    /// A folder can be caught in mid-change, with files missing. A reading counts once the next one agrees.
    fn read_until_steady(&mut self, folder: &Revision) -> Result<Contents> {
        let mut contents = self.read(folder)?;
        for _ in 0..FOLDER_REREADS {
            let earlier = contents;
            contents = self.read(folder)?;
            if earlier.is_same(&contents) {
                break;
            }
        }
        Ok(contents)
    }
}
