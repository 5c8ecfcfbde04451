//! A Git repository: a local one used in place, or the cached copy of a remote one. Both are read in the same way, and
//! a fetch does nothing for a local one.
//!
//! `history`, `kept`, `pack` and `publish` each add the methods for one job.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_core::problem::short_commit;
use flotilla_core::time::at_second;
use git2::Repository;

use super::address::Address;
use super::credentials::GitCredentials;
use super::git_tree::GitTree;
use super::heads::Heads;
use super::remote::{Depth, Remote};
use super::revision::{Commit, CommitId, ObjectId};
use super::signature::Signers;

pub struct GitRepo {
    pub(super) repository: Repository,
    /// `None` for a local repository.
    pub(super) remote: Option<Remote>,
}

impl GitRepo {
    /// A remote is cached in a folder under `caches`. Nothing is fetched yet.
    pub fn open(address: &Address, credentials: &GitCredentials, caches: &Path) -> Result<Self> {
        match address {
            Address::Folder(path) | Address::Local(path) => {
                let repository = Repository::open(path).map_err(|error| {
                    anyhow!("{} is not a usable Git repository: {}", path.display(), error.message())
                })?;
                Ok(Self { repository, remote: None })
            }
            Address::Url(url) => {
                let mut remote = Remote::new(url, credentials, caches);
                Ok(Self { repository: remote.open_cache()?, remote: Some(remote) })
            }
        }
    }

    /// How much history the first fetch of a branch or tag takes. The cache keeps at least that. Zero is all.
    pub fn with_depth(mut self, depth: u16) -> Self {
        if let Some(remote) = &mut self.remote {
            remote.depth = depth;
        }
        self
    }

    /// Has the cache keep every commit that a file in `folder` names.
    pub(super) fn with_pins_folder(mut self, folder: PathBuf) -> Self {
        if let Some(remote) = &mut self.remote {
            remote.pins_folder = Some(folder);
        }
        self
    }

    /// Has the cache keep these commits.
    pub(super) fn with_pinned_commits(mut self, commits: &[CommitId]) -> Self {
        if let Some(remote) = &mut self.remote {
            remote.pinned_commits = commits.to_vec();
        }
        self
    }

    /// Gives back the open files, memory and disk that past commits took. Objects that were stored and are not on a
    /// branch yet may go with them. `announced` is what the server has just listed.
    pub(super) fn tidy(&mut self, announced: Option<&Heads>) {
        let tidied = match &mut self.remote {
            Some(remote) => remote.tidy(&mut self.repository, announced),
            // A local repository is its owner's to repack. But a handle holds on to every pack and object that it has
            // read, even those that `git gc` has deleted.
            None => match Repository::open(self.repository.path()) {
                Ok(reopened) => {
                    self.repository = reopened;
                    Ok(())
                }
                Err(error) => Err(error.into()),
            },
        };
        if let Err(error) = tidied {
            tracing::warn!("cannot tidy {}: {error:#}", self.folder().display());
        }
    }

    /// Keeps a commit in the cache for a while, even if no reference leads to it.
    pub(super) fn mark_recently_read(&self, commit: CommitId) {
        if let Some(remote) = &self.remote
            && let Err(error) = remote.mark_recently_read(commit)
        {
            tracing::warn!("{error:#}");
        }
    }

    pub(super) fn folder(&self) -> &Path {
        self.repository.commondir()
    }

    pub(super) fn heads(&self) -> Result<Heads> {
        if let Some(remote) = &self.remote {
            return remote.heads(&self.repository);
        }
        let mut heads = Heads::default();
        for reference in self.repository.references()? {
            let reference = reference?;
            heads.add(reference.name().unwrap_or_default(), reference.target(), None);
        }
        let head = self.repository.find_reference("HEAD")?;
        heads.add("HEAD", None, head.symbolic_target().unwrap_or_default());
        Ok(heads)
    }

    /// Fetches a reference that `heads` announced, unless it is cached. Returns its commit, which is a newer one if
    /// the reference has moved since.
    pub(super) fn fetch_reference(&mut self, name: &str, announced: ObjectId) -> Result<CommitId> {
        let vanished = || format!("{name} vanished while fetching, or names no commit");
        let cached = self.reference(name);
        let is_cached = cached == Some(announced) && self.peel(announced).is_some_and(|id| self.has_commit(id));
        if is_cached || self.remote.is_none() {
            return self.peel(announced).with_context(vanished);
        }
        let refspec = format!("+{name}:{name}");
        let is_cached_branch = cached.is_some() && name.starts_with("refs/heads/");
        self.fetch(&[&refspec], if is_cached_branch { Depth::AllNew } else { self.first_depth() })?;
        if let Some(before) = cached
            && joins_unknown_history(&self.repository, name, before)
        {
            self.fetch(&[&refspec], Depth::All)?;
        }
        self.reference(name).and_then(|id| self.peel(id)).with_context(vanished)
    }

    /// Asks for the one commit, and then for everything, as not every server serves commits by id.
    pub(super) fn fetch_commit(&mut self, id: CommitId) -> Result<()> {
        self.mark_recently_read(id);
        if self.has_commit(id) {
            return Ok(());
        }
        let _ = self.fetch(&[&id.to_string()], self.first_depth());
        if self.has_commit(id) {
            self.tidy(None);
        }
        if !self.has_commit(id) {
            self.fetch_all()?;
        }
        ensure!(self.has_commit(id), "its commit {} was not pushed", short_commit(&id.to_string()));
        Ok(())
    }

    pub(super) fn fetch(&mut self, refspecs: &[&str], depth: Depth) -> Result<()> {
        match &mut self.remote {
            Some(remote) => remote.fetch(&mut self.repository, refspecs, depth),
            None => Ok(()),
        }
    }

    /// For a branch, tag or commit that is not cached yet.
    fn first_depth(&self) -> Depth {
        match &self.remote {
            Some(remote) if remote.depth > 0 => Depth::Commits(remote.depth),
            _ => Depth::AllNew,
        }
    }

    /// The commit that an id names, itself or through annotated tags.
    fn peel(&self, id: ObjectId) -> Option<CommitId> {
        Some(self.repository.find_object(id, None).ok()?.peel_to_commit().ok()?.id())
    }

    /// Whether the commit and its root folder can be read.
    pub(super) fn has_commit(&self, id: CommitId) -> bool {
        self.tree(id).is_ok()
    }

    /// Whether the server lets these credentials begin a push. Nothing is sent.
    pub fn check_push(&self) -> Result<()> {
        match &self.remote {
            Some(remote) => remote.check_push(&self.repository),
            None => Ok(()),
        }
    }

    /// A branch's tip, without fetching it.
    pub fn announced_tip(&self, branch: &str) -> Result<Option<CommitId>> {
        Ok(self.heads()?.branches.get(branch).copied())
    }

    /// Every branch and tag, with all their history.
    pub(super) fn fetch_all(&mut self) -> Result<()> {
        self.fetch(&["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"], Depth::All)
    }

    /// The commit that a revision names, in any of Git's spellings.
    pub(super) fn resolve(&mut self, rev: &str) -> Result<CommitId> {
        // Anything but a whole id may mean another commit after a fetch.
        let is_cached_id = rev.parse().is_ok_and(|id: CommitId| id.to_string() == rev && self.has_commit(id));
        if !is_cached_id {
            self.fetch_all()?;
        }
        let found = self.repository.revparse_single(rev).and_then(|object| object.peel_to_commit());
        found.map(|commit| commit.id()).map_err(|_| anyhow!("`{rev}` names no commit on any branch or tag"))
    }

    /// Fetches a branch and returns its tip, or `None` if there is no such branch.
    pub fn branch_tip(&mut self, branch: &str) -> Result<Option<CommitId>> {
        let heads = self.heads()?;
        self.tidy(Some(&heads));
        let Some(announced) = heads.branches.get(branch) else { return Ok(None) };
        self.fetch_reference(&format!("refs/heads/{branch}"), *announced).map(Some)
    }

    /// A reference as it stands on this machine, with no fetch.
    pub fn reference(&self, name: &str) -> Option<CommitId> {
        self.repository.refname_to_id(name).ok()
    }

    pub fn commit(&self, id: CommitId) -> Result<Commit> {
        let commit = self.repository.find_commit(id)?;
        let summary = String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default()).into();
        let author = String::from_utf8_lossy(commit.author().name_bytes()).into();
        Ok(Commit { id, summary, author, time: at_second(commit.time().seconds()) })
    }

    pub fn tree(&self, commit: CommitId) -> Result<GitTree<'_>> {
        Ok(GitTree { repository: &self.repository, root: self.repository.find_commit(commit)?.tree()? })
    }

    pub(super) fn merge_base(&self, one: CommitId, other: CommitId) -> Option<CommitId> {
        self.repository.merge_base(one, other).ok()
    }

    pub(super) fn is_bare(&self) -> bool {
        self.repository.is_bare()
    }

    pub(super) fn origin_default_branch(&self) -> Option<String> {
        let head = self.repository.find_reference("refs/remotes/origin/HEAD").ok()?;
        Some(head.symbolic_target().ok()??.strip_prefix("refs/remotes/origin/")?.into())
    }

    pub fn is_in_history(&self, commit: CommitId, tip: CommitId) -> bool {
        commit == tip || self.repository.graph_descendant_of(tip, commit).unwrap_or(false)
    }

    /// The error completes the sentence "the commit …".
    pub fn check_signature(&self, id: CommitId, signers: &Signers) -> Result<()> {
        if !signers.are_required() {
            return Ok(());
        }
        let (signature, payload) =
            self.repository.extract_signature(&id, None).map_err(|_| anyhow!("is not signed"))?;
        signers.verify(&signature, &payload)
    }
}

/// Whether the reference has gained a merge of something that forked before the cached history begins. The commits
/// before that fork would pass for new ones, and their trailers with them, until the gap is filled.
fn joins_unknown_history(repository: &Repository, name: &str, before: CommitId) -> bool {
    let search = || -> Result<bool> {
        let tip = repository.refname_to_id(name)?;
        if !repository.is_shallow() || !repository.graph_descendant_of(tip, before)? {
            return Ok(false);
        }
        let mut walk = repository.revwalk()?;
        walk.push(tip)?;
        walk.hide(before)?;
        for id in walk {
            if repository.find_commit(id?)?.parent_count() == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    };
    // The search fails for an annotated tag, which names no commit directly.
    search().unwrap_or(false)
}
