//! Revisions as trees of files, from Git or from a folder. Every call here blocks.

mod base;
mod credentials;
mod git;
mod pack;
mod publish;
mod remote;
mod signature;
mod submodules;
mod tags;
mod tree;
mod watch;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::api::allow_list::AllowList;
pub use credentials::GitCredentials;
pub use git::{Commit, CommitId, GitRepo, initialize};
pub use publish::Edits;
pub use remote::PushError;
pub use signature::Signers;
pub use tags::Range;
pub use tree::{Entry, EntryKind, FolderTree, Tree};
pub use watch::Watch;

/// Where a repository is, as the user named it.
#[derive(Clone, Debug)]
pub enum Address {
    /// Read as it is on disk.
    Folder(PathBuf),
    /// A Git repository on this machine, read and written in place.
    Local(PathBuf),
    Url(String),
}

impl Address {
    /// `from_git` is set when a branch or revision was asked for, which a working tree is otherwise read without.
    pub fn parse(text: &str, from_git: bool) -> Result<Self> {
        let file_url = url::Url::parse(text).ok().filter(|url| url.scheme() == "file");
        let path = file_url.as_ref().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| text.into());
        let is_scp_like = text.split_once(':').is_some_and(|(host, _)| !host.contains('/'));
        if file_url.is_none() && !path.exists() && is_scp_like {
            return Ok(Self::Url(text.into()));
        }
        let path = path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(path.is_dir(), "{} is a file; name the repository's folder or URL", path.display());
        let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
        Ok(if from_git || is_bare || file_url.is_some() { Self::Local(path) } else { Self::Folder(path) })
    }

    /// The address without credentials, fit for messages.
    pub fn shown(&self) -> String {
        match self {
            Self::Folder(path) | Self::Local(path) => path.display().to_string(),
            Self::Url(text) => match text.split_once("://") {
                Some((scheme, rest)) => {
                    let rest = rest.rsplit_once('@').map_or(rest, |(_, host)| host);
                    format!("{scheme}://{}", rest.split(['?', '#']).next().unwrap_or_default())
                }
                None => text.clone(),
            },
        }
    }

    /// The same text for every spelling of one repository's address, over HTTPS or SSH.
    pub fn canonical(&self) -> String {
        let shown = self.shown();
        let Self::Url(_) = self else { return shown };
        let bare = match shown.split_once("://") {
            Some((_, rest)) => rest.to_owned(),
            None => shown.rsplit_once('@').map_or(&*shown, |(_, rest)| rest).replacen(':', "/", 1),
        };
        bare.trim_end_matches('/').trim_end_matches(".git").to_owned()
    }
}

#[derive(Clone, Debug)]
pub struct SourceOptions {
    pub address: Address,
    pub branch: Option<String>,
    pub rev: Option<String>,
    pub credentials: GitCredentials,
    pub state_dir: PathBuf,
    /// Follow the highest tag in this range, and not the branch.
    pub semver: Option<Range>,
    /// How many commits the first fetch takes. Zero is all.
    pub depth: u16,
    pub signers: Signers,
    /// For submodules that no certificate or host key vouches for.
    pub allowed: AllowList,
}

impl SourceOptions {
    pub fn new(address: Address, state_dir: PathBuf) -> Self {
        let (branch, rev, credentials, semver, depth, signers, allowed) = Default::default();
        Self { address, branch, rev, credentials, state_dir, semver, depth, signers, allowed }
    }
}

/// One state of the repository. A folder has no commit, and is read when its tree is.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub branch: String,
    pub commit: Option<Commit>,
}

impl Revision {
    pub fn shown(&self) -> String {
        self.commit.as_ref().map_or("the folder".into(), Commit::short_id)
    }
}

pub struct Source {
    options: SourceOptions,
    git: Option<GitRepo>,
}

impl Source {
    pub fn open(options: SourceOptions) -> Result<Self> {
        let git = match &options.address {
            Address::Folder(_) => None,
            address => Some(
                GitRepo::open(address, &options.credentials, &options.state_dir.join("source"))?
                    .with_depth(options.depth),
            ),
        };
        Ok(Self { options, git })
    }

    pub fn signers(&self) -> &Signers {
        &self.options.signers
    }

    pub fn git(&self) -> Option<&GitRepo> {
        self.git.as_ref()
    }

    /// Fetches, and returns what the options name now.
    pub fn latest(&mut self) -> Result<Revision> {
        let Some(git) = &mut self.git else { return Ok(Revision { branch: String::new(), commit: None }) };
        let heads = git.heads()?;
        // Once chosen, the branch stays: deleting it must not switch the fleet to another.
        self.options.branch = self.options.branch.take().or_else(|| heads.default_branch());
        let branch = self.options.branch.clone().unwrap_or_default();
        let highest = |range: &Range| {
            range.highest(heads.tags.keys()).with_context(|| format!("no tag is a version in `{range}`"))
        };
        let rev = self.options.semver.as_ref().map(highest).transpose()?.or(self.options.rev.as_ref());
        let id = match (rev, heads.branches.get(&branch)) {
            (Some(tag), _) if heads.tags.contains_key(tag) => {
                git.obtain(&format!("refs/tags/{tag}"), heads.tags[tag])?
            }
            (Some(rev), _) => git.resolve(rev)?,
            (None, Some(id)) => git.obtain(&format!("refs/heads/{branch}"), *id)?,
            (None, None) => {
                let known = heads.branches.keys().take(10).cloned().collect::<Vec<_>>().join(", ");
                let wanted = if branch.is_empty() { "default branch".into() } else { format!("branch `{branch}`") };
                let known = if known.is_empty() { "it has no commits yet".into() } else { format!("it has: {known}") };
                bail!("{} has no {wanted} ({known}); push one, or choose with --branch", self.options.address.shown())
            }
        };
        Ok(Revision { branch, commit: Some(git.commit(id)?) })
    }

    /// A commit that was in force once.
    pub fn earlier(&mut self, fleet: &str, branch: &str, id: CommitId) -> Result<Revision> {
        let git = self.git.as_mut().context("a folder has no history")?;
        git.obtain_kept(fleet, branch, id)?;
        Ok(Revision { branch: branch.into(), commit: Some(git.commit(id)?) })
    }

    pub fn tree(&self, revision: &Revision) -> Result<Box<dyn Tree + '_>> {
        match (&self.git, &revision.commit, &self.options.address) {
            (Some(git), Some(commit), _) => Ok(Box::new(submodules::WholeTree::new(git, commit.id, &self.options))),
            (_, _, Address::Folder(root)) => Ok(Box::new(FolderTree::new(root))),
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

/// The `origin` of the working tree whose top folder is `folder`.
pub fn origin_of(folder: &Path) -> Option<Address> {
    let repository = git2::Repository::open(folder).ok()?;
    let url = repository.find_remote("origin").ok()?.url().ok()?.to_owned();
    let relative = folder.join(&url);
    Address::parse(if relative.exists() { relative.to_str()? } else { &url }, true).ok()
}

/// Git's `user.name` and `user.email`, as they are set for a working tree or else for the user.
pub fn configured_user(folder: &Path) -> Option<String> {
    let config = git2::Repository::open(folder)
        .and_then(|repository| repository.config())
        .or_else(|_| git2::Config::open_default())
        .ok()?;
    let email = config.get_string("user.email").map(|email| format!(" <{email}>")).unwrap_or_default();
    Some(config.get_string("user.name").ok()? + &email)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_in_a_url_are_never_shown_and_spellings_agree() {
        let address = |text| Address::parse(text, false).unwrap();
        assert_eq!(address("https://me:s3cret@example.com/a/b.git").shown(), "https://example.com/a/b.git");
        for spelling in ["https://t@example.com/a/b/", "git@example.com:a/b.git", "ssh://git@example.com/a/b"] {
            assert_eq!(address(spelling).canonical(), "example.com/a/b");
        }
    }
}
