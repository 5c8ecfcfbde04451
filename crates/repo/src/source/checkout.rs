//! What the user's own working tree says: its remote, its user and its commit. Nothing here writes or fetches.

use std::path::Path;

use super::address::Address;
use super::revision::CommitId;

/// The `origin` of the working tree whose top folder is `folder`.
pub fn origin_of(folder: &Path) -> Option<Address> {
    let repository = git2::Repository::open(folder).ok()?;
    let url = repository.find_remote("origin").ok()?.url().ok()?.to_owned();
    let relative = folder.join(&url);
    Address::parse(if relative.exists() { relative.to_str()? } else { &url }, true).ok()
}

/// Git's `user.name` and `user.email`.
pub fn configured_user(folder: &Path) -> Option<String> {
    let config = git_config(folder).ok()?;
    let name = config.get_string("user.name").ok()?;
    match config.get_string("user.email") {
        Ok(email) => Some(format!("{name} <{email}>")),
        Err(_) => Some(name),
    }
}

/// The configuration of the working tree at `folder`, or else the user's.
pub(super) fn git_config(folder: &Path) -> Result<git2::Config, git2::Error> {
    git2::Repository::open(folder).and_then(|repository| repository.config()).or_else(|_| git2::Config::open_default())
}

/// The branch and commit that a working tree has checked out, if it has no changes of its own.
pub fn clean_checkout(folder: &Path) -> Option<(String, CommitId)> {
    let repository = git2::Repository::open(folder).ok()?;
    let changes = repository.statuses(Some(git2::StatusOptions::new().include_untracked(true))).ok()?;
    let head = repository.head().ok()?;
    if !changes.is_empty() || !head.is_branch() {
        return None;
    }
    Some((head.shorthand().ok()?.into(), head.target()?))
}
