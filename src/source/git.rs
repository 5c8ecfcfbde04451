//! A Git repository: a local one used in place, or the cached copy of a remote one.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use git2::Repository;

use super::remote::{Heads, KEPT_ROOT, Remote};
use super::tree::GitTree;
use super::{Address, GitCredentials, Signers};
use crate::api::problem::short_commit;
use crate::api::time::{Timestamp, at_second};

pub type CommitId = git2::Oid;

/// How long a connection may stay silent. libgit2 would wait for ever.
const SILENCE_LIMIT_MS: i32 = 20_000;
/// Bounds the search for a trailer after a very large push.
const HISTORY_LIMIT: usize = 10_000;
/// Past this many, reading the whole tree is as quick.
const EDIT_LIMIT: usize = 500;

/// Sets libgit2's global options. Call it before any thread starts: it also sets environment variables.
pub fn initialize(authority: Option<&Path>) -> Result<()> {
    // SAFETY: no other thread exists yet.
    unsafe {
        git2::opts::set_server_connect_timeout_in_milliseconds(SILENCE_LIMIT_MS)?;
        git2::opts::set_server_timeout_in_milliseconds(SILENCE_LIMIT_MS)?;
        if let Some(file) = authority {
            git2::opts::set_ssl_cert_file(file).map_err(|_| anyhow!("{} holds no PEM certificate", file.display()))?;
        }
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub id: CommitId,
    pub summary: String,
    pub author: String,
    pub time: Timestamp,
}

impl Commit {
    pub fn short_id(&self) -> String {
        short_commit(&self.id.to_string()).into()
    }
}

pub struct GitRepo {
    pub(super) repository: Repository,
    pub(super) remote: Option<Remote>,
    /// How much history the first fetch of a branch or tag takes. Zero is all.
    depth: u16,
}

impl GitRepo {
    pub fn open(address: &Address, credentials: &GitCredentials, caches: &Path) -> Result<Self> {
        match address {
            Address::Folder(path) | Address::Local(path) => {
                let repository = Repository::open(path).map_err(|error| {
                    anyhow!("{} is not a usable Git repository: {}", path.display(), error.message())
                })?;
                Ok(Self { repository, remote: None, depth: 0 })
            }
            Address::Url(url) => {
                let remote = Remote::new(url, credentials, caches);
                Ok(Self { repository: remote.open_cache()?, remote: Some(remote), depth: 0 })
            }
        }
    }

    pub fn with_depth(self, depth: u16) -> Self {
        Self { depth, ..self }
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
        heads.add("HEAD", None, head.symbolic_target()?);
        Ok(heads)
    }

    /// Makes the commit of a reference that `heads` announced available, or a newer one if it has moved since.
    pub(super) fn obtain(&mut self, name: &str, announced: CommitId) -> Result<CommitId> {
        let commit_of = |git: &Self, id| Some(git.repository.find_object(id, None).ok()?.peel_to_commit().ok()?.id());
        let cached = self.reference(name);
        let is_cached = cached == Some(announced) && commit_of(self, announced).is_some_and(|id| self.tree(id).is_ok());
        let mut found = Some(announced);
        if let Some(remote) = self.remote.as_ref().filter(|_| !is_cached) {
            let depth = if cached.is_some() && name.starts_with("refs/heads/") { 0 } else { self.depth.into() };
            remote.fetch(&mut self.repository, &[&format!("+{name}:{name}")], depth)?;
            found = self.reference(name);
        }
        found
            .and_then(|id| commit_of(self, id))
            .with_context(|| format!("{name} vanished while fetching, or names no commit"))
    }

    /// Asks for the one commit, and then for everything, as not every server serves commits by id.
    pub(super) fn obtain_commit(&mut self, id: CommitId) -> Result<()> {
        let is_lacking = self.tree(id).is_err();
        if let Some(remote) = self.remote.as_ref().filter(|_| is_lacking) {
            let _ = remote.fetch(&mut self.repository, &[&id.to_string()], self.depth.into());
        }
        if self.tree(id).is_err() {
            self.fetch_all()?;
        }
        self.tree(id).map(drop).map_err(|_| anyhow!("its commit {} was not pushed", short_commit(&id.to_string())))
    }

    /// Has a reference keep each commit through any force push. With `only`, the fleet's other such references go.
    pub fn keep(&self, fleet: &str, commits: &BTreeSet<CommitId>, only: bool) -> Result<()> {
        let (folder, mut spare) = (format!("{KEPT_ROOT}{fleet}/"), self.heads()?.kept);
        let wanted = commits.iter().map(|id| (format!("{folder}{id}"), Some(*id)));
        let mut changes: Vec<_> =
            wanted.filter(|(name, _)| spare.extract_if(.., |kept| kept == name).count() == 0).collect();
        changes.retain(|(_, id)| id.is_some_and(|id| self.tree(id).is_ok()));
        changes.extend(spare.into_iter().filter(|name| only && name.starts_with(&folder)).map(|name| (name, None)));
        // The cache keeps them even if the server will not.
        for (name, id) in changes.iter().filter_map(|(name, id)| Some((name, (*id)?))) {
            self.repository.reference(name, id, true, "rollout")?;
        }
        for (name, id) in changes {
            match (&self.remote, id) {
                (Some(remote), _) => remote.push(&self.repository, id, &name, None)?,
                (None, Some(_)) => {}
                (None, None) => self.repository.find_reference(&name)?.delete()?,
            }
        }
        Ok(())
    }

    /// Only one that [`Self::keep`] has kept or that the deployed branch has, so that a member cannot ask for an unmerged commit.
    pub(super) fn obtain_kept(&mut self, fleet: &str, branch: &str, id: CommitId) -> Result<()> {
        let names = [format!("{KEPT_ROOT}{fleet}/{id}"), format!("refs/heads/{branch}")];
        let is_vouched_for = |git: &Self| {
            git.tree(id).is_ok()
                && names.iter().any(|name| git.reference(name).is_some_and(|tip| git.is_in_history(id, tip)))
        };
        for (name, depth) in names.iter().zip([1, i32::MAX]) {
            let is_lacking = !is_vouched_for(self);
            if let Some(remote) = self.remote.as_ref().filter(|_| is_lacking) {
                remote.fetch(&mut self.repository, &[&format!("+{name}:{name}")], depth)?;
            }
        }
        is_vouched_for(self).then_some(()).context("the deployed branch does not have it")
    }

    /// Whether the server lets these credentials begin a push. Nothing is sent.
    pub fn check_push(&self) -> Result<()> {
        self.remote.as_ref().map_or(Ok(()), |remote| remote.check_push(&self.repository))
    }

    /// A branch's tip, without fetching it.
    pub fn announced_tip(&self, branch: &str) -> Result<Option<CommitId>> {
        Ok(self.heads()?.branches.get(branch).copied())
    }

    /// Every branch and tag, with all their history.
    pub(super) fn fetch_all(&mut self) -> Result<()> {
        let refspecs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        self.remote.as_ref().map_or(Ok(()), |remote| remote.fetch(&mut self.repository, &refspecs, i32::MAX))
    }

    pub(super) fn resolve(&mut self, rev: &str) -> Result<CommitId> {
        if !rev.parse().is_ok_and(|id: CommitId| id.to_string() == rev && self.tree(id).is_ok()) {
            self.fetch_all()?;
        }
        let found = self.repository.revparse_single(rev).and_then(|object| object.peel_to_commit());
        found.map(|commit| commit.id()).map_err(|_| anyhow!("`{rev}` names no commit on any branch or tag"))
    }

    /// Fetches a branch and returns its tip, or `None` if there is no such branch.
    pub fn branch_tip(&mut self, branch: &str) -> Result<Option<CommitId>> {
        self.heads()?.branches.get(branch).map(|id| self.obtain(&format!("refs/heads/{branch}"), *id)).transpose()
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

    /// The files whose content differs, with their new blobs. `None` if the commits differ in any other way.
    pub fn edited_files(&self, old: CommitId, new: CommitId) -> Option<Vec<(String, CommitId)>> {
        let (mut open, mut edited) =
            (vec![(String::new(), self.tree(old).ok()?.root, self.tree(new).ok()?.root)], Vec::new());
        while let Some((folder, old, new)) = open.pop() {
            (old.len() == new.len() && edited.len() + open.len() < EDIT_LIMIT && folder.len() < 4096).then_some(())?;
            for (before, after) in old.iter().zip(new.iter()) {
                ((before.name_bytes(), before.filemode()) == (after.name_bytes(), after.filemode())).then_some(())?;
                let path = || Some(format!("{folder}{}", str::from_utf8(after.name_bytes()).ok()?));
                let tree = |id| self.repository.find_tree(id).ok();
                match after.filemode() {
                    _ if before.id() == after.id() => {}
                    0o040000 => open.push((path()? + "/", tree(before.id())?, tree(after.id())?)),
                    0o100644 | 0o100755 => edited.push((path()?, after.id())),
                    _ => return None,
                }
            }
        }
        Some(edited)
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

    /// Whether `tip`, or a commit after `synced`, has the trailer `Flotilla-Prune: approve`.
    /// Only the tip counts if `synced` is not behind it.
    pub fn approves_prune(&self, tip: CommitId, synced: &[CommitId], signers: &Signers) -> Result<bool> {
        let mut commits = vec![tip];
        if !synced.is_empty() && synced.iter().all(|id| self.is_in_history(*id, tip)) {
            let mut walk = self.repository.revwalk()?;
            walk.push(tip)?;
            synced.iter().try_for_each(|id| walk.hide(*id))?;
            commits.extend(walk.take(HISTORY_LIMIT).collect::<Result<Vec<_>, _>>()?);
        }
        for id in commits {
            let message = String::from_utf8_lossy(self.repository.find_commit(id)?.message_bytes()).replace('\0', "");
            let trailers = git2::message_trailers_strs(&message)?;
            if trailers
                .iter()
                .any(|(k, v)| k.eq_ignore_ascii_case("Flotilla-Prune") && v.trim().eq_ignore_ascii_case("approve"))
                && self.check_signature(id, signers).is_ok()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn check_signature(&self, id: CommitId, signers: &Signers) -> Result<()> {
        if !signers.are_required() {
            return Ok(());
        }
        let (signature, payload) =
            self.repository.extract_signature(&id, None).map_err(|_| anyhow!("is not signed"))?;
        signers.verify(&signature, &payload)
    }
}
