//! What the commands that record a decision share: which commit it is about, who decides, and signing.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use flotilla_core::problem::clipped;
use flotilla_core::published::Summary;
use flotilla_repo::source::configured_user;

use super::exit::Usage;
use super::flags::git::GitFlags;
use super::published::at_commit;
use crate::status::{Entry, StatusStore};

/// The fewest characters of a commit's id that `--commit` takes.
const SHORTEST_ID: usize = 4;

#[derive(clap::Args)]
pub struct DecisionFlags {
    /// Who is deciding [default: Git's user.name, else the login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// The commit in force that the decision is about [default: the branch's tip]
    #[arg(long, value_name = "ID")]
    commit: Option<String>,
}

impl DecisionFlags {
    /// Refuses a decision about a status that is not the one that the user has in mind.
    pub fn check_commit(&self, store: &StatusStore, summary: &Summary) -> Result<()> {
        let is_meant = match &self.commit {
            Some(meant) => {
                meant.len() >= SHORTEST_ID && summary.commit.as_ref().is_some_and(|id| id.starts_with(meant))
            }
            None => !store.is_behind(summary)?,
        };
        ensure!(
            is_meant,
            "the status is{}, which is not the commit meant; wait for Flotilla to catch up, or name that one with --commit",
            at_commit(summary)
        );
        Ok(())
    }

    pub fn author(&self, repo: &str) -> Result<String> {
        let name = self.by.clone().or_else(|| configured_user(repo.as_ref())).or_else(|| std::env::var("USER").ok());
        let name = name.filter(|name| !name.trim().is_empty()).ok_or(Usage::new("say who you are with --by"))?;
        Ok(clipped(&name, 200))
    }
}

/// Writes a decision to the store. Where signatures are needed, it is signed as Git is set up for `repo`.
pub fn record(store: &mut StatusStore, summary: &Summary, entry: Entry, git: &GitFlags, repo: &str) -> Result<()> {
    let must_sign = summary.needs_signatures || git.signers().are_required();
    if !must_sign {
        return store.record(entry, None);
    }
    let folder = if Path::new(repo).is_dir() { Path::new(repo) } else { Path::new(".") };
    store.record(entry, Some(folder)).context("this fleet takes only signed decisions, and none was recorded")
}
