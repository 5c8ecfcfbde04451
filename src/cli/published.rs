//! Reading the status that a reconciler has published, and the parts of it that several commands print.

use anyhow::{Result, anyhow};
use flotilla_core::problem::{Problem, short_commit};
use flotilla_core::published::{Status, Summary};
use flotilla_repo::source::{Address, SourceOptions, origin_of};

use super::deadline::blocking_within;
use super::flags::common::TimeoutFlag;
use super::flags::git::GitFlags;
use super::flags::shared::Shared;
use super::flags::status_store::StoreFlags;
use super::output::{report, table_if_any};
use crate::status::{RolloutRow, StatusStore, StoreOptions};

#[derive(clap::Args, Clone)]
pub struct StatusReader {
    #[command(flatten)]
    pub git: Shared<GitFlags>,
    #[command(flatten)]
    store: Shared<StoreFlags>,
    #[command(flatten)]
    pub timeout: Shared<TimeoutFlag>,
}

impl StatusReader {
    /// Prints any warnings, and fails if there is no status.
    pub async fn read(&self, repo: &str) -> Result<Status> {
        let reader = self.clone();
        let repo = repo.to_owned();
        blocking_within(self.timeout.duration(), move || {
            let mut warnings = Vec::new();
            let status = read_status(&reader.git, &reader.store.options(), &repo, &mut warnings);
            report(&warnings);
            status?.ok_or_else(|| reader.no_status())
        })
        .await
    }

    /// Finds the store that has the fleet's status: the repository's own, or else its origin's. Blocks.
    pub fn open_store(&self, repo: &str) -> Result<(StatusStore, Summary)> {
        let source = self.git.source(repo)?;
        let mut addresses = vec![source.address.clone()];
        if let Address::Folder(folder) | Address::Local(folder) = &source.address
            && let Some(origin) = origin_of(folder)
        {
            addresses.push(origin);
        }
        let mut empty_stores = Vec::new();
        for address in addresses {
            let source = SourceOptions { address, ..source.clone() };
            let mut store = StatusStore::open(&source, self.git.path.folder(), &self.store.options())?;
            let mut warnings = Vec::new();
            let status = store.read(&mut warnings)?;
            report(&warnings);
            if let Some(status) = status {
                return Ok((store, status.summary));
            }
            empty_stores.push(store);
        }
        for store in empty_stores {
            let mut warnings = Vec::new();
            store.check_fleet(&mut warnings)?;
            report(&warnings);
        }
        Err(self.no_status())
    }

    fn no_status(&self) -> anyhow::Error {
        anyhow!("the fleet `{}` has published no status; run `flotilla sync` first", self.store.fleet.id())
    }
}

/// The status of `repo`, or of its origin if `repo` is a clone that was never synced itself. Blocks.
pub fn read_status(
    git: &GitFlags,
    store: &StoreOptions,
    repo: &str,
    warnings: &mut Vec<Problem>,
) -> Result<Option<Status>> {
    StatusStore::open(&git.source(repo)?, git.path.folder(), store)?.read_for_review(warnings)
}

/// ` at ID (SUBJECT)` for the active commit, to follow a word such as "status". Empty if there is no commit.
pub fn at_commit(summary: &Summary) -> String {
    match &summary.commit {
        Some(id) => format!(" at {} ({})", short_commit(id), summary.subject),
        None => String::new(),
    }
}

pub fn rollout_table(rows: impl IntoIterator<Item = RolloutRow>) -> String {
    let rows = rows.into_iter().map(|row| vec![row.rollout, row.stage, row.cluster, row.state, row.waiting_for]);
    table_if_any(&["ROLLOUT", "STAGE", "CLUSTER", "STATE", "WAITING FOR"], rows.collect())
}
