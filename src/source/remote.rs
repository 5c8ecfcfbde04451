//! Talking to a Git server, and the cache that its objects go to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use git2::{ErrorClass, ErrorCode, RemoteCallbacks, Repository};

use super::{Address, CommitId, GitCredentials};
use crate::api::digest::Digest;
use crate::programs::create_private_folder;

pub const KEPT_ROOT: &str = "refs/flotilla/";
/// Ends a transfer that trickles on without ever going silent.
const TRANSFER_LIMIT: Duration = Duration::from_secs(600);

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

#[derive(Default)]
pub struct Heads {
    pub branches: BTreeMap<String, CommitId>,
    /// Each with the tag object or commit that it names.
    pub tags: BTreeMap<String, CommitId>,
    /// The references that keep commits for rollouts.
    pub kept: Vec<String>,
    head: Option<String>,
}

impl Heads {
    pub fn add(&mut self, name: &str, id: Option<CommitId>, points_to: Option<&str>) {
        if let (Some(branch), Some(id)) = (name.strip_prefix("refs/heads/"), id) {
            self.branches.insert(branch.into(), id);
        } else if let (Some(tag), Some(id)) = (name.strip_prefix("refs/tags/").filter(|tag| !tag.ends_with("^{}")), id)
        {
            self.tags.insert(tag.into(), id);
        } else if name.starts_with(KEPT_ROOT) {
            self.kept.push(name.into());
        } else if name == "HEAD" {
            self.head = points_to.and_then(|target| target.strip_prefix("refs/heads/")).map(String::from);
        }
    }

    /// `git init --bare` leaves HEAD on a branch that is often never pushed, hence the fallbacks.
    pub fn default_branch(&self) -> Option<String> {
        let mut candidates = self.head.as_deref().into_iter().chain(["main", "master"]);
        candidates.find(|name| self.branches.contains_key(*name)).map(String::from)
    }
}

pub struct Remote {
    url: String,
    credentials: GitCredentials,
    cache: PathBuf,
}

impl Remote {
    pub fn new(url: &str, credentials: &GitCredentials, caches: &Path) -> Self {
        let cache = caches.join(Digest::of_bytes(Address::Url(url.into()).shown()).short());
        Self { url: url.into(), credentials: credentials.clone(), cache }
    }

    pub fn open_cache(&self) -> Result<Repository> {
        let _guard = self.lock()?;
        Repository::open_bare(&self.cache).or_else(|_| self.recreate_cache())
    }

    pub fn empty_cache(&self) -> Result<Repository> {
        let _guard = self.lock()?;
        self.recreate_cache()
    }

    fn recreate_cache(&self) -> Result<Repository> {
        if self.cache.exists() {
            std::fs::remove_dir_all(&self.cache)?;
        }
        create_private_folder(&self.cache)?;
        let repository =
            Repository::init_bare(&self.cache).with_context(|| format!("cannot create {}", self.cache.display()))?;
        // A redirect to another host would be sent the token. Redirects within the host are still followed.
        repository.config()?.set_bool("http.followRedirects", false)?;
        Ok(repository)
    }

    /// Excludes other processes from the cache. The kernel lifts it when its holder dies.
    fn lock(&self) -> Result<File> {
        create_private_folder(self.cache.parent().context("no cache folder")?)?;
        let (file, end) = (File::create(self.cache.with_extension("guard"))?, Instant::now() + TRANSFER_LIMIT);
        while let Err(error) = file.try_lock() {
            let is_busy = matches!(error, std::fs::TryLockError::WouldBlock);
            ensure!(is_busy && Instant::now() < end, "cannot lock {}: {error}", self.cache.display());
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(file)
    }

    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let (mut callbacks, end) = (RemoteCallbacks::new(), Instant::now() + TRANSFER_LIMIT);
        callbacks.credentials(self.credentials.offer(&self.url));
        callbacks.transfer_progress(move |_| Instant::now() < end);
        callbacks.sideband_progress(move |_| Instant::now() < end);
        callbacks
    }

    fn proxy() -> git2::ProxyOptions<'static> {
        let mut options = git2::ProxyOptions::new();
        options.auto();
        options
    }

    fn explain(&self, action: &str, error: &git2::Error) -> anyhow::Error {
        let shown = Address::Url(self.url.clone()).shown();
        let hint = match (error.code(), error.class()) {
            (ErrorCode::Certificate, ErrorClass::Ssh) => "; verify the server's key and put it in ~/.ssh/known_hosts",
            (ErrorCode::Certificate, _) => "; for a private CA, give --git-ca-file",
            _ => "",
        };
        anyhow!("cannot {action} {shown}: {}{hint}", error.message().replace(&self.url, &shown))
    }

    pub fn heads(&self, repository: &Repository) -> Result<Heads> {
        let list = || {
            let mut remote = repository.remote_anonymous(&self.url)?;
            let connection =
                remote.connect_auth(git2::Direction::Fetch, Some(self.callbacks()), Some(Self::proxy()))?;
            let mut heads = Heads::default();
            connection.list()?.iter().for_each(|head| heads.add(head.name(), Some(head.oid()), head.symref_target()));
            Ok(heads)
        };
        list().map_err(|error| self.explain("reach", &error))
    }

    pub fn check_push(&self, repository: &Repository) -> Result<()> {
        let mut remote = repository.remote_anonymous(&self.url)?;
        let connected = remote.connect_auth(git2::Direction::Push, Some(self.callbacks()), Some(Self::proxy()));
        connected.map(drop).map_err(|error| self.explain("push to", &error))
    }

    /// `depth` is how many commits to take from each tip. Zero takes all that are new, and `i32::MAX` all there are.
    pub fn fetch(&self, repository: &mut Repository, refspecs: &[&str], depth: i32) -> Result<()> {
        let _guard = self.lock()?;
        let fetch = |repository: &Repository, depth| {
            let mut options = git2::FetchOptions::new();
            options.depth(if depth == i32::MAX && !repository.is_shallow() { 0 } else { depth });
            options
                .remote_callbacks(self.callbacks())
                .proxy_options(Self::proxy())
                .update_fetchhead(false)
                .follow_redirects(git2::RemoteRedirect::None);
            options.download_tags(git2::AutotagOption::None);
            repository.remote_anonymous(&self.url)?.fetch(refspecs, Some(&mut options), None)
        };
        let is_remote_fault = |error: &git2::Error| {
            use ErrorClass::*;
            matches!(error.class(), Net | Http | Ssh | Ssl | Callback | None) || error.message().contains("connect")
        };
        match fetch(repository, depth) {
            Err(error) if error.message().contains("support shallow") => fetch(repository, 0),
            // A killed fetch leaves locks and partial files. The cache holds nothing that the server lacks.
            Err(error) if !is_remote_fault(&error) => {
                tracing::warn!("cloning again, because the cached clone is damaged: {}", error.message());
                *repository = self.recreate_cache()?;
                fetch(repository, depth)
            }
            other => other,
        }
        .map_err(|error| self.explain("fetch", &error))
    }

    /// With no commit, it deletes the reference. With `replacing`, it forces, if that is what the server has.
    pub fn push(
        &self,
        repository: &Repository,
        commit: Option<CommitId>,
        name: &str,
        replacing: Option<CommitId>,
    ) -> Result<(), PushError> {
        let refspec = format!(
            "{}{}:{name}",
            if replacing.is_some() { "+" } else { "" },
            commit.map(|id| id.to_string()).unwrap_or_default()
        );
        // libgit2 returns success when the server refuses a reference; only this callback is told.
        let refusal = RefCell::new(None);
        let mut callbacks = self.callbacks();
        callbacks.push_update_reference(|_, status| {
            refusal.replace(status.map(String::from));
            Ok(())
        });
        callbacks.push_negotiation(|updates| {
            match replacing.is_none_or(|id| updates.iter().all(|update| update.src() == id)) {
                true => Ok(()),
                false => {
                    Err(git2::Error::new(ErrorCode::NotFastForward, ErrorClass::Reference, "the branch has moved"))
                }
            }
        });
        let mut options = git2::PushOptions::new();
        options.remote_callbacks(callbacks).proxy_options(Self::proxy()).follow_redirects(git2::RemoteRedirect::None);
        match repository.remote_anonymous(&self.url)?.push(&[refspec], Some(&mut options)) {
            Err(error) if error.code() == ErrorCode::NotFastForward => return Err(PushError::Raced),
            Err(error) => return Err(self.explain("push to", &error).into()),
            Ok(()) => {}
        }
        if let Some(reason) = refusal.take() {
            return Err(anyhow!("the server refused {name}: {reason}").into());
        }
        // This only saves the next fetch.
        commit.map(|commit| repository.reference(name, commit, true, "push"));
        Ok(())
    }
}
