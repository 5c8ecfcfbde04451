//! What the operator decides about where status is kept.

use std::sync::Arc;
use std::time::Duration;

use flotilla_cluster::client::Access;

const DEFAULT_BRANCH: &str = "flotilla/status";

/// Whether status goes to a Git branch, to objects in a cluster, or to both.
#[derive(Clone, Copy, PartialEq)]
pub enum StoreKind {
    Git,
    Crd,
    Both,
}

#[derive(Clone)]
pub struct StoreOptions {
    pub form: StoreKind,
    /// `None` is the default branch, which an observer does not write to.
    pub branch: Option<String>,
    /// The namespace of the objects. `None` is the one that Flotilla runs in.
    pub namespace: Option<String>,
    pub access: Arc<Access>,
    /// How often the objects are listed again, since someone may have deleted or edited them.
    pub relist_after: Duration,
}

impl StoreOptions {
    pub fn branch(&self) -> &str {
        self.branch.as_deref().unwrap_or(DEFAULT_BRANCH)
    }
}
