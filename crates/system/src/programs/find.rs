//! Takes a program's name and returns its path: the one on `PATH`, or else a pinned build that is downloaded once.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::download;
use super::folders::cache_folder;

/// The programs that repositories and commands need, and that can be downloaded.
pub const HELPERS: [&str; 4] = ["helm", "kustomize", "sops", "kubectl"];

pub async fn find_or_download(program: &str) -> Result<PathBuf> {
    match on_path(program) {
        Some(path) => Ok(path),
        None => pinned(program).await,
    }
}

/// The pinned build, whatever is on `PATH`.
pub async fn pinned(program: &str) -> Result<PathBuf> {
    download::fetch(program, &cache_folder()?.join("programs")).await
}

/// [`find_or_download`] for code that blocks.
pub fn locate(program: &str) -> Result<PathBuf> {
    if let Some(path) = on_path(program) {
        return Ok(path);
    }
    // The caller's thread may belong to a Tokio runtime, where a second runtime cannot be started.
    let joined = std::thread::scope(|scope| scope.spawn(|| download_blocking(program)).join());
    joined.ok().context("the download failed")?
}

fn download_blocking(program: &str) -> Result<PathBuf> {
    // Many renders can need the same program at once. The first downloads it, and the others find it in the cache.
    static DOWNLOADING: Mutex<()> = Mutex::new(());
    let _guard = DOWNLOADING.lock();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(find_or_download(program))
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH")?;
    // A relative entry would find programs in the repository that Flotilla is started from.
    let folders = std::env::split_paths(&search_path).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(program)).find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
