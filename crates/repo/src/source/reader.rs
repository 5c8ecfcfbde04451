//! The repository that Flotilla follows. Takes [`SourceOptions`], and returns the revision that they name now, an
//! earlier one, and the files of either.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::address::Address;
use super::git::GitRepo;
use super::heads::Heads;
use super::options::SourceOptions;
use super::pins::PINS_FOLDER;
use super::revision::{CommitId, Revision};
use super::signature::Signers;
use super::submodules::TreeWithSubmodules;
use super::sweep::sweep;
use super::tree::Tree;
use super::watch::Watch;
use super::working_tree::WorkingTree;

const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// How many of the repository's branches a message lists.
const SHOWN_BRANCHES: usize = 10;

pub struct Source {
    options: SourceOptions,
    /// `None` for a folder.
    pub(super) git: Option<GitRepo>,
    next_sweep: Instant,
}

impl Source {
    pub fn open(options: SourceOptions) -> Result<Self> {
        let git = match &options.address {
            Address::Folder(_) => None,
            address => {
                let git = GitRepo::open(address, &options.credentials, &options.state_dir.join("source"))?;
                Some(git.with_depth(options.depth).with_pins_folder(options.state_dir.join(PINS_FOLDER)))
            }
        };
        Ok(Self { options, git, next_sweep: Instant::now() })
    }

    pub fn signers(&self) -> &Signers {
        &self.options.signers
    }

    pub fn git(&self) -> Option<&GitRepo> {
        self.git.as_ref()
    }

    /// Fetches, and returns what the options name now.
    pub fn latest(&mut self) -> Result<Revision> {
        self.sweep_if_due();
        let Some(git) = &mut self.git else { return Ok(Revision { branch: String::new(), commit: None }) };
        let heads = git.heads()?;
        git.tidy(Some(&heads));
        // Once chosen, the branch stays: deleting it must not switch the fleet to another.
        if self.options.branch.is_none() {
            self.options.branch = heads.default_branch();
        }
        let branch = self.options.branch.clone().unwrap_or_default();
        let id = fetch_wanted(git, &self.options, &branch, &heads)?;
        git.mark_recently_read(id);
        Ok(Revision { branch, commit: Some(git.commit(id)?) })
    }

    fn sweep_if_due(&mut self) {
        if Instant::now() < self.next_sweep {
            return;
        }
        self.next_sweep = Instant::now() + SWEEP_INTERVAL;
        if let Err(error) = sweep(&self.options.state_dir) {
            tracing::debug!("cannot sweep the state folder: {error:#}");
        }
    }

    /// A commit that was active once.
    pub fn earlier(&mut self, fleet: &str, branch: &str, id: CommitId) -> Result<Revision> {
        let git = self.git.as_mut().context("a folder has no history")?;
        git.fetch_kept(fleet, branch, id)?;
        Ok(Revision { branch: branch.into(), commit: Some(git.commit(id)?) })
    }

    pub fn tree(&self, revision: &Revision) -> Result<Box<dyn Tree + '_>> {
        match (&self.git, &revision.commit, &self.options.address) {
            (Some(git), Some(commit), _) => Ok(Box::new(TreeWithSubmodules::new(git, commit.id, &self.options))),
            (_, _, Address::Folder(root)) => Ok(Box::new(WorkingTree::new(root))),
            _ => bail!("the revision is not from this source"),
        }
    }

    /// Calls `changed` when a source on this machine may have changed. A URL can only be polled.
    pub fn watch(&self, changed: impl Fn() + Send + 'static) -> Result<Option<Watch>> {
        match (&self.options.address, &self.git) {
            (Address::Folder(root), _) => Watch::folder(root, changed).map(Some),
            (Address::Local(_), Some(git)) => Watch::branches(git.folder(), changed).map(Some),
            _ => Ok(None),
        }
    }
}

/// Fetches the highest tag in the range, or else the named revision, or else the branch's tip.
fn fetch_wanted(git: &mut GitRepo, options: &SourceOptions, branch: &str, heads: &Heads) -> Result<CommitId> {
    let rev = match &options.semver {
        Some(range) => {
            let highest = range.highest(heads.tags.keys());
            Some(highest.with_context(|| format!("no tag is a version in `{range}`"))?)
        }
        None => options.rev.as_ref(),
    };
    if let Some(rev) = rev {
        return match heads.tags.get(rev) {
            Some(id) => git.fetch_reference(&format!("refs/tags/{rev}"), *id),
            None => git.resolve(rev),
        };
    }
    match heads.branches.get(branch) {
        Some(id) => git.fetch_reference(&format!("refs/heads/{branch}"), *id),
        None => Err(no_such_branch(&options.address, branch, heads)),
    }
}

fn no_such_branch(address: &Address, branch: &str, heads: &Heads) -> anyhow::Error {
    let wanted = if branch.is_empty() { "default branch".into() } else { format!("branch `{branch}`") };
    let names: Vec<_> = heads.branches.keys().take(SHOWN_BRANCHES).map(String::as_str).collect();
    let known = if names.is_empty() { "it has no commits yet".into() } else { format!("it has: {}", names.join(", ")) };
    anyhow!("{} has no {wanted} ({known}); push one, or choose with --branch", address.shown())
}
