//! Choosing the commit that `flotilla plan` compares a change with.

use anyhow::{Context, Result, anyhow, bail};

use super::address::Address;
use super::git::GitRepo;
use super::options::SourceOptions;
use super::reader::Source;
use super::revision::{CommitId, Revision};

impl Source {
    /// The same repository as Git, for reading its history. A working tree is otherwise read as a folder.
    pub fn history(options: &SourceOptions) -> Result<Self> {
        let Address::Folder(folder) = &options.address else { return Self::open(options.clone()) };
        Self::open(SourceOptions { address: Address::Local(folder.clone()), ..options.clone() }).context(
            "there is no history to compare with; name the repository's top folder, and give a subfolder as --path",
        )
    }

    /// `named`, or else the merge base of `head` with the deployed branch. Also returns the commit that `head`
    /// is or has checked out.
    pub fn base(
        &mut self,
        head: &Revision,
        named: Option<&str>,
        deployed: Option<&str>,
    ) -> Result<(Revision, CommitId)> {
        let git = self.git.as_mut().context("not a Git repository")?;
        git.fetch_all()?;
        let tip = match &head.commit {
            Some(commit) => commit.id,
            None => git.resolve("HEAD")?,
        };
        let id = match named {
            Some(rev) => {
                git.resolve(rev).map_err(|error| anyhow!("{error}; in a shallow or partial clone, fetch it first"))?
            }
            None => {
                let (branch, branch_tip) = deployed_tip(git, deployed)?;
                git.merge_base(tip, branch_tip).with_context(|| {
                    format!("no common commit with `{branch}` is here; in a shallow clone, run `git fetch --unshallow origin {branch}`, or give --base")
                })?
            }
        };
        Ok((Revision { branch: head.branch.clone(), commit: Some(git.commit(id)?) }, tip))
    }
}

/// The deployed branch's name and tip.
fn deployed_tip(git: &mut GitRepo, deployed: Option<&str>) -> Result<(String, CommitId)> {
    let default = default_branch(git);
    let candidates = match (deployed, &default) {
        (Some(branch), _) => vec![branch],
        (None, Some(default)) => vec![default.as_str(), "main", "master"],
        (None, None) => vec!["main", "master"],
    };
    for &branch in &candidates {
        if let Some(id) = git.reference(&format!("refs/remotes/origin/{branch}")) {
            return Ok((branch.into(), id));
        }
        if let Some(id) = git.branch_tip(branch)? {
            return Ok((branch.into(), id));
        }
    }
    let branch = candidates[0];
    bail!(
        "the deployed branch `{branch}` is not here; run `git fetch origin {branch}:refs/remotes/origin/{branch}`, or give --base"
    )
}

fn default_branch(git: &GitRepo) -> Option<String> {
    if let Some(branch) = git.origin_default_branch() {
        return Some(branch);
    }
    // A clone's own HEAD is the branch under review, so only a bare repository's says which is deployed.
    if git.is_bare() { git.heads().ok()?.default_branch() } else { None }
}
