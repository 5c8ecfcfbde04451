//! What the sources of a release's values share: whom they are for, and what they have given so far.

use serde_json::Value;

use crate::api::cluster::Cluster;
use crate::api::variables::{self, Variables};
use crate::desired::{OverridePolicy, Release};
use crate::problem::{Code, Problem};
use crate::vault::Vault;

/// What to resolve a release for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub release: &'a Release,
    pub cluster: &'a Cluster,
    pub overrides: &'a [&'a OverridePolicy],
    /// Leave out the sources that only this cluster has.
    pub is_common: bool,
}

pub enum Unresolved {
    /// A member has yet to answer.
    Pending,
    Failed(Problem),
}

impl From<Problem> for Unresolved {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

/// The values so far.
#[derive(Default)]
pub struct Merged {
    pub values: Value,
    pub vault: Vault,
    pub has_values_from_secret: bool,
    pub unknown: Vec<String>,
}

impl Target<'_> {
    pub fn fail(&self, cause: impl std::fmt::Display, hint: &str) -> Problem {
        let template = &self.release.template;
        let cause = format!("{}: for {}, {cause}", template.identity, self.cluster.name);
        Problem::error(Code::ChartFailed, &template.origin.at, cause, hint).about(&template.identity)
    }

    /// Values files are expanded like the values in the release itself.
    pub fn expand_values(&self, values: &mut Value) -> Result<(), Problem> {
        if !variables::is_opted_in(&self.release.template.object) {
            return Ok(());
        }
        Variables::of(self.cluster).expand_values(values).map_err(|cause| self.fail(cause, variables::HINT))
    }
}
