//! What is to be done about a member's record of one Helm release.

use std::sync::Arc;

use super::work::Work;
use crate::api::checkpoint::HookRun;
use crate::digest::Digest;

/// Each can be repeated without harm.
#[derive(Clone, Debug, PartialEq)]
pub enum ReleaseOrder {
    Revise(NewRevision),
    /// Brings what the record says beside its revisions up to date.
    Amend {
        /// The HelmRelease, as `namespace/name`.
        release: String,
        /// In the order in which they run.
        delete_hooks: Vec<Arc<Work>>,
        digest: Option<Digest>,
    },
    RunPreDeleteHooks,
    /// Runs the post-delete hooks if the pre-delete ones have had their turn, and then deletes the record.
    Finish,
    /// Deletes the record, and runs no hook.
    Forget,
}

/// Render the release for the member, if it needs that, and store the result.
#[derive(Clone, Debug, PartialEq)]
pub struct NewRevision {
    /// The HelmRelease, as `namespace/name`.
    pub release: String,
    /// The `key` and the `inputs` of the preview.
    pub preview: Digest,
    pub inputs: Digest,
    /// Some of the release's objects are there, and are ours.
    pub has_copies: bool,
    /// What the member's inventory says of the release's last change.
    pub last_run: Option<HookRun>,
    /// A rollout holds the cluster at these inputs.
    pub is_held_back: bool,
    /// Its policy lets it take over objects that others have made.
    pub may_adopt: bool,
    /// A person has approved new generated values.
    pub may_regenerate: bool,
}

impl NewRevision {
    /// An install that has not come to its end is tried again as an install.
    pub fn is_upgrade(&self) -> bool {
        self.last_run.as_ref().map_or(self.has_copies, |run| run.is_upgrade || run.is_complete)
    }
}
