//! Listing, fetching from and pushing to a Git server, and keeping the cache of its objects small and sound.
//!
//! A failure of the server leaves the cache as it was, and a damaged cache is repaired by the next fetch. No error
//! shows the credentials of the URL.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use flotilla_core::digest::Digest;
use git2::{ErrorClass, ErrorCode, RemoteCallbacks, Repository};

use super::address::Address;
use super::cache::{Cache, Guard};
use super::compact::{self, Retention};
use super::credentials::GitCredentials;
use super::heads::Heads;
use super::pins::commits_named_in;
use super::references::set_reference;
use super::revision::CommitId;
use super::transport::{self, Deadline};

/// Compaction keeps so many times the first fetch's depth, because merging a branch that forked before the kept
/// history costs a fetch of all history.
const HISTORY_FACTOR: usize = 5;
/// The depth that asks a server for all that a shallow clone lacks.
const UNSHALLOW: i32 = i32::MAX;

#[derive(Debug, thiserror::Error)]
pub enum PushError {
    #[error("another writer moved the branch")]
    Raced,
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

impl From<git2::Error> for PushError {
    fn from(error: git2::Error) -> Self {
        Self::Failed(anyhow!("{}", error.message()))
    }
}

/// How much history a fetch takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// So many commits from each tip.
    Commits(u16),
    /// Every commit since those that are cached. A shallow cache stays shallow.
    AllNew,
    All,
}

/// What a push does to a reference.
#[derive(Clone, Copy)]
pub enum Update {
    FastForward(CommitId),
    /// A force push, made only if the server still has `old` there.
    Replace {
        old: CommitId,
        new: CommitId,
    },
    Delete,
}

pub struct Remote {
    url: String,
    credentials: GitCredentials,
    cache: Cache,
    /// How much history the first fetch of a branch or tag takes. Compaction keeps at least that. Zero is all.
    pub depth: u16,
    /// A folder of files that name commits which compaction must keep.
    pub pins_folder: Option<PathBuf>,
    /// Further commits that compaction must keep.
    pub pinned_commits: Vec<CommitId>,
}

impl Remote {
    pub fn new(url: &str, credentials: &GitCredentials, caches: &Path) -> Self {
        let cache = Cache::new(caches.join(Digest::of_bytes(Address::Url(url.into()).shown()).short()));
        Self {
            url: url.into(),
            credentials: credentials.clone(),
            cache,
            depth: 0,
            pins_folder: None,
            pinned_commits: Vec::new(),
        }
    }

    pub fn open_cache(&mut self) -> Result<Repository> {
        let guard = self.cache.lock()?;
        self.cache.open(&guard)
    }

    /// Moves to the cache's newest generation, and compacts that if it is due. Call it only once the server has
    /// answered: whatever the handle loses by this can then be fetched again.
    pub fn tidy(&mut self, repository: &mut Repository, announced: Option<&Heads>) -> Result<()> {
        let guard = self.cache.lock()?;
        *repository = self.cache.open(&guard)?;
        self.cache.want_depth(&guard, self.depth)?;
        if !compact::is_due(repository)? {
            return Ok(());
        }
        *repository = match self.compact(&guard, repository, announced) {
            Ok(compacted) => compacted,
            Err(error) if error.downcast_ref().is_some_and(is_unreadable_object) => {
                tracing::warn!("cloning again, because the cached clone is damaged: {error:#}");
                self.cache.replace(&guard, |_| Ok(()))?
            }
            Err(error) => return Err(error),
        };
        self.cache.want_depth(&guard, self.depth)
    }

    fn compact(&mut self, guard: &Guard, repository: &Repository, announced: Option<&Heads>) -> Result<Repository> {
        let mut pinned = match &self.pins_folder {
            Some(folder) => commits_named_in(folder)?,
            None => Vec::new(),
        };
        pinned.extend(&self.pinned_commits);
        let retention = Retention {
            depth: self.cache.wanted_depth(guard)?.saturating_mul(HISTORY_FACTOR),
            pinned,
            recent: self.cache.recent_commits(),
            announced,
        };
        self.cache.replace(guard, |empty| compact::copy(repository, empty, &retention))
    }

    /// Keeps a commit through the next compactions, even if no reference leads to it.
    pub fn mark_recently_read(&self, commit: CommitId) -> Result<()> {
        self.cache.add_recent_commit(commit)
    }

    /// Sets a reference in the cache alone. With no commit, it deletes the reference.
    pub fn set_cached_reference(&self, repository: &Repository, name: &str, commit: Option<CommitId>) -> Result<()> {
        let guard = self.cache.lock()?;
        set_reference(repository, name, commit)?;
        if let Some(newer) = self.cache.open_newer(&guard)?
            && commit.is_none_or(|id| newer.find_commit(id).is_ok())
        {
            set_reference(&newer, name, commit)?;
        }
        Ok(())
    }

    fn connect<T>(
        &self,
        repository: &Repository,
        operation: impl FnOnce(&mut git2::Remote) -> Result<T, git2::Error>,
    ) -> Result<T, git2::Error> {
        transport::with_remote(repository, &self.url, &self.credentials, operation)
    }

    fn explain(&self, action: &str, error: &git2::Error) -> anyhow::Error {
        let shown = Address::Url(self.url.clone()).shown();
        anyhow!("cannot {action} {shown}: {}", error.message().replace(&self.url, &shown))
    }

    pub fn heads(&self, repository: &Repository) -> Result<Heads> {
        let listed = self.connect(repository, |remote| {
            let connection = remote.connect_auth(git2::Direction::Fetch, None, None)?;
            Ok(Heads::from_listing(connection.list()?))
        });
        listed.map_err(|error| self.explain("reach", &error))
    }

    pub fn check_push(&self, repository: &Repository) -> Result<()> {
        let connected =
            self.connect(repository, |remote| remote.connect_auth(git2::Direction::Push, None, None).map(drop));
        connected.map_err(|error| self.explain("push to", &error))
    }

    /// Also moves `repository` to the newest generation of the cache.
    pub fn fetch(&mut self, repository: &mut Repository, refspecs: &[&str], mut depth: Depth) -> Result<()> {
        let guard = self.cache.lock()?;
        *repository = self.cache.open(&guard)?;
        if depth == Depth::All {
            self.cache.want_depth(&guard, 0)?;
        }
        let mut fetched = self.download(repository, refspecs, depth);
        if fetched.as_ref().is_err_and(|error| error.message().contains("support shallow")) {
            self.cache.keep_all_history(&guard)?;
            depth = Depth::AllNew;
            fetched = self.download(repository, refspecs, depth);
        }
        match fetched {
            Ok(()) => Ok(()),
            Err(error) if is_remote_fault(&error) => Err(self.explain("fetch", &error)),
            Err(error) => {
                tracing::warn!("repairing the cached clone: {}", error.message());
                self.repair_and_fetch(&guard, repository, refspecs, depth)
            }
        }
    }

    /// A killed fetch leaves locks and partial files, which a compacted copy lacks. The copy still has the pinned
    /// commits, which the server may have lost, so a new clone is the last resort and counts only once it is whole.
    fn repair_and_fetch(
        &mut self,
        guard: &Guard,
        repository: &mut Repository,
        refspecs: &[&str],
        depth: Depth,
    ) -> Result<()> {
        self.cache.want_depth(guard, self.depth)?;
        if let Ok(copy) = self.compact(guard, repository, None) {
            *repository = copy;
            match self.download(repository, refspecs, depth) {
                Ok(()) => return Ok(()),
                Err(error) if is_remote_fault(&error) => return Err(self.explain("fetch", &error)),
                Err(_) => {}
            }
        }
        let staged = self.cache.stage(guard, |empty| {
            self.download(empty, refspecs, depth).map_err(|error| self.explain("fetch", &error))
        })?;
        *repository = self.cache.adopt(guard, staged)?;
        Ok(())
    }

    fn download(&self, repository: &Repository, refspecs: &[&str], depth: Depth) -> Result<(), git2::Error> {
        let mut options = git2::FetchOptions::new();
        options.depth(match depth {
            Depth::Commits(count) => count.into(),
            Depth::All if repository.is_shallow() => UNSHALLOW,
            Depth::All | Depth::AllNew => 0,
        });
        options.remote_callbacks(callbacks_with_deadline()).update_fetchhead(false);
        options.download_tags(git2::AutotagOption::None);
        self.connect(repository, |remote| remote.fetch(refspecs, Some(&mut options), None))
    }

    pub fn push(&self, repository: &Repository, name: &str, update: Update) -> Result<(), PushError> {
        let (refspec, commit) = match update {
            Update::FastForward(new) => (format!("{new}:{name}"), Some(new)),
            Update::Replace { new, .. } => (format!("+{new}:{name}"), Some(new)),
            Update::Delete => (format!(":{name}"), None),
        };
        // libgit2 returns success when the server refuses a reference; only this callback is told.
        let refusal = RefCell::new(None);
        let mut callbacks = callbacks_with_deadline();
        callbacks.push_update_reference(|_, status| {
            refusal.replace(status.map(String::from));
            Ok(())
        });
        callbacks.push_negotiation(|negotiated| {
            if let Update::Replace { old, .. } = update
                && negotiated.iter().any(|reference| reference.src() != old)
            {
                return Err(git2::Error::new(ErrorCode::NotFastForward, ErrorClass::Reference, "the branch has moved"));
            }
            Ok(())
        });
        let mut options = git2::PushOptions::new();
        options.remote_callbacks(callbacks);
        match self.connect(repository, |remote| remote.push(&[refspec], Some(&mut options))) {
            Err(error) if error.code() == ErrorCode::NotFastForward => return Err(PushError::Raced),
            Err(error) => return Err(self.explain("push to", &error).into()),
            Ok(()) => {}
        }
        if let Some(reason) = refusal.take() {
            return Err(anyhow!("the server refused {name}: {reason}").into());
        }
        // The push has succeeded, and a cache that does not know costs only a fetch.
        if let Err(error) = self.set_cached_reference(repository, name, commit) {
            tracing::debug!("{name} is pushed, but not cached: {error:#}");
        }
        Ok(())
    }
}

/// Ends a transfer over `git://` that takes too long. Flotilla's own transports watch the time themselves.
fn callbacks_with_deadline<'a>() -> RemoteCallbacks<'a> {
    let deadline = Deadline::start();
    let mut callbacks = RemoteCallbacks::new();
    callbacks.transfer_progress(move |_| !deadline.has_passed());
    callbacks.sideband_progress(move |_| !deadline.has_passed());
    callbacks
}

/// Whether the server or the network failed. Anything else may be damage to the cache.
fn is_remote_fault(error: &git2::Error) -> bool {
    use ErrorClass::{Callback, Http, Net, None, Ssh, Ssl};
    matches!(error.class(), Net | Http | Ssh | Ssl | Callback | None)
        || error.message().contains("connect")
        || error.message().contains("cannot fetch a specific object")
}

fn is_unreadable_object(error: &git2::Error) -> bool {
    matches!(error.class(), ErrorClass::Odb | ErrorClass::Zlib | ErrorClass::Object | ErrorClass::Tree)
}
