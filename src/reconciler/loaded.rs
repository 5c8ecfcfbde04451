//! A revision whose files have been read, and how it becomes the desired state. Nothing here does I/O.

use std::sync::Arc;

use flotilla_core::desired::{Assembly, Contents, Desired};
use flotilla_core::interpret;
use flotilla_core::plan::Observed;
use flotilla_core::problem::{Code, Location, Problem};
use flotilla_repo::source::{CommitId, Revision};

#[derive(Clone)]
pub struct Loaded {
    pub revision: Revision,
    pub contents: Contents,
    /// The remote, branch and path, as inventories name them.
    pub source: String,
    /// The commits since the last one synced that have the trailer `Flotilla-Prune: approve`.
    pub trailers: Vec<CommitId>,
    /// This is the last commit that was synced, met again after a restart.
    pub was_active: bool,
    /// The commit that was synced before this one, if that is certain.
    pub previous: Option<String>,
    /// This revision was active before a restart, and the remote has not said that it still is.
    pub unconfirmed: bool,
    pub fetched_at: std::time::Instant,
}

/// The result of asking the source once.
#[derive(Default)]
pub struct Fetched {
    /// Why the source could not be read.
    pub failure: Option<String>,
    /// The tip, if it has changed since the last fetch.
    pub tip: Option<Loaded>,
    /// The last good revision, to use if none is active.
    pub fallback: Option<Loaded>,
}

impl Loaded {
    /// The commit, or for a folder a digest of what was read.
    pub fn id(&self) -> String {
        match &self.revision.commit {
            Some(commit) => commit.id.to_string(),
            None => format!("folder-{}", self.contents.digest().short()),
        }
    }

    /// Refuses a revision with no Cluster, which would end all drift repair and erase every binding. With
    /// `discovers_clusters` none is needed, since Cluster API may list some later.
    pub fn assemble_to_deploy(
        &self,
        last: &Assembly,
        observed: &Observed,
        discovers_clusters: bool,
    ) -> Result<Assembly, Vec<Problem>> {
        let assembly = self.assemble_after(last, observed)?;
        if assembly.desired.clusters.is_empty() && !discovers_clusters {
            let hint = "check --path and --branch, or add one";
            return Err(vec![Problem::error(
                Code::NoCluster,
                &Location::default(),
                "the repository has no Cluster",
                hint,
            )]);
        }
        Ok(assembly)
    }

    /// Costs what differs from `last`, which must have come from here or be empty.
    pub fn assemble_after(&self, last: &Assembly, observed: &Observed) -> Result<Assembly, Vec<Problem>> {
        let assembly = last.next(&self.contents.joined_by(&observed.joined), || observed.scopes())?;
        if assembly.desired.is_interpreted_like(&last.desired) {
            return Ok(assembly);
        }
        let problems = interpret::check(&assembly.desired);
        if problems.is_empty() { Ok(assembly) } else { Err(problems) }
    }

    pub fn assemble(&self, observed: &Observed) -> Result<Desired, Vec<Problem>> {
        let assembly = self.assemble_after(&Assembly::default(), observed)?;
        Ok(Arc::unwrap_or_clone(assembly.desired))
    }
}
