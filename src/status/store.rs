//! The status store, in either or both of its forms. Every call blocks.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::branch::Branch;
use super::crd::Objects;
use super::{Status, Summary};
use crate::api::problem::Problem;
use crate::api::progress::{Decision, Decisions};
use crate::member::Access;
use crate::source::SourceOptions;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Form {
    Git,
    Crd,
    Both,
}

#[derive(Clone)]
pub struct StoreOptions {
    pub form: Form,
    pub branch: String,
    /// For the objects. With none, the namespace that Flotilla runs in.
    pub namespace: Option<String>,
    pub access: Arc<Access>,
    /// How often the objects are listed again, since someone may have deleted or edited them.
    pub relist_after: Duration,
}

pub struct Store {
    /// With `crd` alone, it is only asked about the deployed branch.
    branch: Branch,
    uses_branch: bool,
    objects: Option<Objects>,
}

impl Store {
    pub fn open(source: &SourceOptions, path: &str, options: &StoreOptions) -> Result<Self> {
        Ok(Self {
            branch: Branch::open(source, path, &options.branch, &options.access)?,
            uses_branch: options.form != Form::Crd,
            objects: (options.form != Form::Git).then(|| Objects::new(options)),
        })
    }

    /// The last status, if there is one. Parts that cannot be read are left out, with a warning.
    pub fn read(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        self.newer(warnings, Branch::read)
    }

    /// The same, but a working tree that was never synced itself gets the status of its `origin`.
    pub fn read_for_review(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        self.newer(warnings, Branch::read_for_review)
    }

    fn newer(
        &mut self,
        warnings: &mut Vec<Problem>,
        read_branch: fn(&mut Branch, &mut Vec<Problem>) -> Result<Option<Status>>,
    ) -> Result<Option<Status>> {
        let on_branch = if self.uses_branch { read_branch(&mut self.branch, warnings)? } else { None };
        let in_objects = match self.objects.as_mut().map(|objects| objects.read(warnings)) {
            Some(Err(error)) if on_branch.is_some() => {
                warnings.push(Problem::warning(&Default::default(), format!("{error:#}"), ""));
                None
            }
            other => other.transpose()?.flatten(),
        };
        Ok(on_branch.into_iter().chain(in_objects).max_by_key(|status| status.changed_at))
    }

    /// Whether the last read found nothing only because the branch was out of reach.
    pub fn is_unread(&self) -> bool {
        self.branch.is_unread
    }

    /// Whether the deployed branch has moved since this status was written.
    pub fn is_behind(&self, summary: &Summary) -> Result<bool> {
        self.branch.is_behind(summary)
    }

    /// As last read, from both forms, the oldest first.
    pub fn decisions(&self) -> Decisions {
        let mut all = self.branch.decisions.clone();
        for (rollout, more) in self.objects.iter().flat_map(|objects| &objects.decisions) {
            let list = all.entry(rollout.clone()).or_default();
            list.extend(more.iter().cloned());
            list.sort_by_key(|decision| decision.at);
        }
        all
    }

    /// How long until the status is to be published again, though it has not changed.
    pub fn due_in(&self) -> Option<Duration> {
        self.objects.as_ref().map(Objects::relist_in)
    }

    /// Fetches what others have decided.
    pub fn refresh(&mut self) -> Result<()> {
        let objects = self.objects.as_mut().map_or(Ok(()), Objects::refresh);
        objects.and(if self.uses_branch { self.branch.refresh() } else { Ok(()) })
    }

    /// Records a decision, and changes nothing else.
    pub fn decide(&mut self, rollout: &str, decision: &Decision) -> Result<()> {
        match &mut self.objects {
            Some(objects) => objects.decide(rollout, decision),
            None => self.branch.decide(rollout, decision),
        }
    }

    /// One form's failure does not keep the other from being written.
    pub fn publish(&mut self, status: &Status) -> Result<()> {
        let objects = self.objects.as_mut().map_or(Ok(()), |objects| objects.publish(status));
        if let Some(commit) = self.uses_branch.then(|| self.branch.publish(status)).transpose()?.flatten() {
            tracing::debug!(%commit, "published status");
        }
        objects
    }
}
