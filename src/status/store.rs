//! The status store: a Git branch, objects in a cluster, or both. Every call blocks.
//!
//! With both, status is written to each and read from the newer. Decisions are read from both, and written to the
//! objects.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_core::problem::{Code, Location, Problem, printable};
use flotilla_core::published::{Status, Summary};
use flotilla_repo::source::SourceOptions;

use super::branch::BranchStore;
use super::crd::ObjectStore;
use super::decisions::{Entry, RecordedDecisions};
use super::options::{StoreKind, StoreOptions};
use super::signatures::{Verifier, add_signature};

/// The fleet of a command that was given no `--fleet`.
const DEFAULT_FLEET: &str = "default";

pub struct StatusStore {
    /// Also there with `StoreKind::Crd`, to look up the tip of the deployed branch.
    branch: BranchStore,
    uses_branch: bool,
    objects: Option<ObjectStore>,
    fleet: String,
    verifier: Verifier,
}

impl StatusStore {
    pub fn open(source: &SourceOptions, path: &str, options: &StoreOptions) -> Result<Self> {
        Ok(Self {
            branch: BranchStore::open(source, path, options)?,
            fleet: options.access.fleet.clone(),
            verifier: Verifier::new(source.signers.clone(), &options.access.fleet),
            uses_branch: options.form != StoreKind::Crd,
            objects: (options.form != StoreKind::Git).then(|| ObjectStore::new(options)),
        })
    }

    /// The last status, if there is one. Parts that cannot be read are left out, with a warning.
    pub fn read(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        let on_branch = if self.uses_branch { self.branch.read(warnings)? } else { None };
        self.newer_of_objects_and(on_branch, warnings)
    }

    /// Like [`Self::read`], but a working tree that was never synced itself gets the status of its `origin`. With
    /// no status, this also does [`Self::check_fleet`].
    pub fn read_for_review(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        let on_branch = if self.uses_branch { self.branch.read_for_review(warnings)? } else { None };
        let status = self.newer_of_objects_and(on_branch, warnings)?;
        if status.is_none() {
            self.check_fleet(warnings)?;
        }
        Ok(status)
    }

    /// After a read that found no status: fails if the store has another fleet's, since `--fleet` was then left out.
    ///
    /// Fleets can share a namespace or a state folder. There, a fleet that was named may be new, and gets a warning.
    pub fn check_fleet(&self, warnings: &mut Vec<Problem>) -> Result<()> {
        self.branch.check_fleet()?;
        let mut others = BTreeSet::new();
        if self.uses_branch {
            others.extend(self.branch.local_fleets());
        }
        if let Some(objects) = &self.objects {
            others.extend(objects.fleets()?);
        }
        others.remove(&self.fleet);
        if others.is_empty() {
            return Ok(());
        }
        let others: Vec<_> = others.iter().map(|fleet| format!("`{}`", printable(fleet))).collect();
        let cause = format!("the fleet `{}` has no status, but there is one of {}", self.fleet, others.join(" and "));
        let hint = "give that fleet's --fleet, or sync this one first";
        if self.fleet == DEFAULT_FLEET {
            bail!("{cause}; {hint}");
        }
        warnings.push(Problem::warning(Code::StatusUnreadable, &Location::default(), cause, hint));
        Ok(())
    }

    /// Objects that cannot be read are an error only if the branch has no status either.
    fn newer_of_objects_and(
        &mut self,
        on_branch: Option<Status>,
        warnings: &mut Vec<Problem>,
    ) -> Result<Option<Status>> {
        let Some(objects) = &mut self.objects else { return Ok(on_branch) };
        let Some(on_branch) = on_branch else { return objects.read(warnings) };
        match objects.read(warnings) {
            Ok(Some(in_objects)) if in_objects.changed_at >= on_branch.changed_at => return Ok(Some(in_objects)),
            Ok(_) => {}
            Err(error) => {
                warnings.push(Problem::warning(Code::StatusUnreadable, &Location::default(), format!("{error:#}"), ""))
            }
        }
        Ok(Some(on_branch))
    }

    /// Why the branch was out of reach, if the last read found nothing for that reason alone.
    pub fn why_unread(&self) -> Option<&str> {
        self.branch.why_unread.as_deref()
    }

    /// Whether the deployed branch has moved since this status was written.
    pub fn is_behind(&self, summary: &Summary) -> Result<bool> {
        self.branch.is_behind(summary)
    }

    /// The decisions as last read, and a line about each that is ignored because it lacks a required signature.
    pub fn decisions(&mut self) -> (RecordedDecisions, Vec<String>) {
        let (mut all, ignored) = self.verifier.keep_signed(self.branch.decided.clone());
        if let Some(objects) = &self.objects {
            all.absorb(&objects.decided);
        }
        (all, ignored)
    }

    /// How long until the status is to be published again, though it has not changed.
    pub fn due_in(&self) -> Option<Duration> {
        self.objects.as_ref().map(ObjectStore::relist_in)
    }

    /// Fetches what others have decided.
    pub fn refresh(&mut self) -> Result<()> {
        let objects_refreshed = match &mut self.objects {
            Some(objects) => objects.refresh(),
            None => Ok(()),
        };
        let branch_refreshed = if self.uses_branch { self.branch.refresh() } else { Ok(()) };
        objects_refreshed.and(branch_refreshed)
    }

    /// Records a decision, and changes nothing else. A decision for the branch is signed as Git is set up in
    /// `signing_folder`.
    pub fn record(&mut self, mut entry: Entry, signing_folder: Option<&Path>) -> Result<()> {
        if let Some(objects) = &mut self.objects {
            return objects.record(&entry);
        }
        if let Some(folder) = signing_folder {
            add_signature(&mut entry, &self.fleet, folder)?;
        }
        self.branch.record(&entry)
    }

    /// The branch is written even if writing the objects fails.
    pub fn publish(&mut self, status: &Status) -> Result<()> {
        let objects_published = match &mut self.objects {
            Some(objects) => objects.publish(status),
            None => Ok(()),
        };
        if self.uses_branch
            && let Some(commit) = self.branch.publish(status)?
        {
            tracing::debug!(%commit, "published status");
        }
        objects_published
    }
}
