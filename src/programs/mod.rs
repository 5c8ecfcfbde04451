//! Finding, downloading and running outside programs.

mod download;
mod run;
mod secret;
mod tool;

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use run::{Limits, die_with_parent, finish, output};
pub use secret::{Secret, random_text};
pub use tool::{Fault, Tool};

/// The programs that repositories and commands need, and that can be downloaded.
pub const HELPERS: [&str; 4] = ["helm", "kustomize", "sops", "kubectl"];

/// The program on `PATH`, else a pinned build that is downloaded once into the cache.
pub async fn find_or_download(program: &str) -> Result<PathBuf> {
    match on_path(program) {
        Some(path) => Ok(path),
        None => pinned(program).await,
    }
}

pub async fn pinned(program: &str) -> Result<PathBuf> {
    download::fetch(program, &cache_folder()?.join("programs")).await
}

/// The same for code that blocks, on whatever thread.
pub fn locate(program: &str) -> Result<PathBuf> {
    static DOWNLOADING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let download = || {
        let _alone = DOWNLOADING.lock();
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(find_or_download(program))
    };
    let on_own_thread =
        || std::thread::scope(|scope| scope.spawn(download).join()).ok().context("the download failed")?;
    on_path(program).map_or_else(on_own_thread, Ok)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    let is_executable =
        |path: &PathBuf| path.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0);
    // A relative entry would find programs in the repository that Flotilla is started from.
    let folders = std::env::split_paths(&std::env::var_os("PATH")?).filter(|f| f.is_absolute()).collect::<Vec<_>>();
    folders.into_iter().map(|folder| folder.join(program)).find(is_executable)
}

pub fn cache_folder() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let root = configured.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(root.context("neither XDG_CACHE_HOME nor HOME is set")?.join("flotilla"))
}

/// Creates the folder and its parents, readable by the current user alone.
pub fn create_private_folder(path: &Path) -> Result<()> {
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Replaces a file in one step, readable by the current user alone.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("not a file's path")?;
        create_private_folder(folder)?;
        let staged = tempfile::NamedTempFile::new_in(folder)?;
        std::fs::write(&staged, content)?;
        staged.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
