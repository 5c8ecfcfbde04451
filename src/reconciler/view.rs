//! What the dashboard and the metrics see of the reconciler at one moment.

use std::sync::Arc;

use flotilla_core::published::Status;

use super::round::Snapshot;

#[derive(Default)]
pub struct View {
    /// Rises when anything that people see has changed.
    pub version: u64,
    pub status: Status,
    /// `None` until a revision is active, and while another process deploys.
    pub snapshot: Option<Arc<Snapshot>>,
    /// Every member has been heard from, or waited for long enough.
    pub is_informed: bool,
}
