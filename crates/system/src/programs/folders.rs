//! Flotilla's own folders and files on this machine. Only the current user can read what is made here.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// `$XDG_CACHE_HOME/flotilla`, or else `~/.cache/flotilla`. The folder may not exist yet.
pub fn cache_folder() -> Result<PathBuf> {
    let root = match std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
        Some(configured) if configured.is_absolute() => configured,
        _ => std::env::home_dir().context("neither XDG_CACHE_HOME nor HOME is set")?.join(".cache"),
    };
    Ok(root.join("flotilla"))
}

/// Creates the folder and its parents.
pub fn create_private_folder(path: &Path) -> Result<()> {
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Replaces a file in one step, so that a reader never sees half of it.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace_file(path, content.as_ref()).with_context(|| format!("cannot write {}", path.display()))
}

fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let folder = path.parent().context("not a file's path")?;
    create_private_folder(folder)?;
    let staged = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&staged, content)?;
    staged.persist(path)?;
    Ok(())
}
