//! Takes a program's name and returns its path.
//!
//! A program that reads a repository is the pinned build, so that every machine gets the same objects from a commit,
//! unless a variable such as `FLOTILLA_HELM` names another. Any other program comes from `PATH` if it is there. A pinned
//! build is downloaded once.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::download::{self, PLATFORM_HAS_BUILDS};
use super::folders::cache_folder;

/// The programs that repositories and commands need, and that can be downloaded.
pub const HELPERS: [&str; 4] = ["helm", "kustomize", "sops", "kubectl"];
const REPOSITORY_READERS: [&str; 3] = ["helm", "kustomize", "sops"];

/// With no network, each of a hundred renders would otherwise wait in turn for a download of its own to fail.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

struct FailedDownload {
    at: Instant,
    cause: String,
}

pub async fn find_or_download(program: &str) -> Result<PathBuf> {
    if let Some(path) = installed(program)? {
        return Ok(path);
    }
    let downloaded = pinned(program).await;
    if !REPOSITORY_READERS.contains(&program) {
        return downloaded;
    }
    downloaded.map_err(|error| {
        let variable = variable_for(program);
        anyhow!("{error:#}; put what `flotilla fetch-programs` saves on PATH, or name another {program} in {variable}")
    })
}

/// The pinned build, whatever is named or on `PATH`.
pub async fn pinned(program: &str) -> Result<PathBuf> {
    download::fetch(program, &download_folder()?).await
}

/// [`find_or_download`] for code that blocks.
pub fn locate(program: &str) -> Result<PathBuf> {
    if let Some(path) = installed(program)? {
        return Ok(path);
    }
    // The caller's thread may belong to a Tokio runtime, where a second runtime cannot be started.
    let joined = std::thread::scope(|scope| scope.spawn(|| download_blocking(program)).join());
    joined.ok().context("the download failed")?
}

fn download_blocking(program: &str) -> Result<PathBuf> {
    // Many renders can need the same program at once. The first downloads it, and the others find it in the cache.
    static FAILURES: Mutex<BTreeMap<String, FailedDownload>> = Mutex::new(BTreeMap::new());
    let mut failures = FAILURES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(failure) = failures.get(program)
        && failure.at.elapsed() < PAUSE_AFTER_FAILURE
    {
        bail!("{}", failure.cause);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(find_or_download(program));
    if let Err(error) = &outcome {
        failures.insert(program.into(), FailedDownload { at: Instant::now(), cause: format!("{error:#}") });
    }
    outcome
}

fn download_folder() -> Result<PathBuf> {
    Ok(cache_folder()?.join("programs"))
}

/// `None` if the program must be downloaded.
fn installed(program: &str) -> Result<Option<PathBuf>> {
    if !REPOSITORY_READERS.contains(&program) {
        return Ok(on_path(program));
    }
    if let Some(path) = named(program)? {
        return Ok(Some(path));
    }
    if !PLATFORM_HAS_BUILDS {
        return Ok(on_path(program));
    }
    let downloaded = download_folder().ok().and_then(|folder| download::cached(program, &folder));
    Ok(downloaded.or_else(|| pinned_copy_on_path(program)))
}

fn variable_for(program: &str) -> String {
    format!("FLOTILLA_{}", program.to_uppercase())
}

/// What the program's variable names, if it is set: an absolute path, or a name on `PATH`.
fn named(program: &str) -> Result<Option<PathBuf>> {
    let variable = variable_for(program);
    let name = PathBuf::from(std::env::var_os(&variable).unwrap_or_default());
    if name.as_os_str().is_empty() {
        return Ok(None);
    }
    let shown = name.to_string_lossy().into_owned();
    if name.is_absolute() {
        ensure!(is_executable(&name), "{variable} names {shown}, which is not an executable file");
        return Ok(Some(name));
    }
    // A relative path would find a program in the repository that Flotilla is started from.
    ensure!(!shown.contains('/'), "{variable} names {shown}; give an absolute path, or a name on PATH");
    on_path(&shown).map(Some).with_context(|| format!("{variable} names {shown}, which is not on PATH"))
}

/// For a machine that cannot download. The copy is remembered, since checking one reads all of it.
fn pinned_copy_on_path(program: &str) -> Option<PathBuf> {
    static COPIES: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut copies = COPIES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(copy) = copies.get(program)
        && is_executable(copy)
    {
        return Some(copy.clone());
    }
    let copy = all_on_path(program).into_iter().find(|path| download::is_pinned_build(program, path))?;
    copies.insert(program.into(), copy.clone());
    Some(copy)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    all_on_path(program).into_iter().next()
}

fn all_on_path(program: &str) -> Vec<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    // A relative entry would find programs in the repository that Flotilla is started from.
    let folders = std::env::split_paths(&search_path).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(program)).filter(|path| is_executable(path)).collect()
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
