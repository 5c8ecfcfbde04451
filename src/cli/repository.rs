//! Reading one revision of the repository, or one file that a flag names. No chart is rendered.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_core::yaml;
use flotilla_repo::source::{FolderTree, SourceOptions, Tree};

use super::deadline::blocking_within;
use super::flags::common::FleetFlag;
use super::flags::git::GitFlags;
use super::flags::loading::LoadFlags;
use super::flags::shared::Shared;
use crate::reconciler::{Loaded, Revisions};

#[derive(clap::Args, Clone)]
pub struct RepoReader {
    #[command(flatten)]
    pub git: Shared<GitFlags>,
    #[command(flatten)]
    pub load: Shared<LoadFlags>,
    #[command(flatten)]
    pub fleet: Shared<FleetFlag>,
}

impl RepoReader {
    pub async fn read(&self, repo: &str, timeout: Duration) -> Result<Loaded> {
        let reader = self.clone();
        let repo = repo.to_owned();
        blocking_within(timeout, move || reader.read_blocking(&repo)).await
    }

    pub fn read_blocking(&self, repo: &str) -> Result<Loaded> {
        self.open(&self.git.source(repo)?)?.next()?.context("no revision")
    }

    pub fn open(&self, source: &SourceOptions) -> Result<Revisions> {
        Revisions::open(source, &self.load.settings(), self.git.path.folder(), self.fleet.id(), None)
    }
}

/// Reads a file under the same limit on size as a manifest.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let read = FolderTree::new(Path::new("")).read(&path.to_string_lossy(), None, yaml::FILE_LIMIT);
    read.with_context(|| format!("cannot read {}", path.display()))
}
