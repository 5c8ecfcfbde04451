//! The handle on one member: the applier for a Push member, or the link to the agent of a Pull member.
//!
//! Either takes the newest input and publishes the newest report. Dropping the handle stops all its work.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::api::cluster::Cluster;
use flotilla_system::scripts::Executor;
use flotilla_system::tasks::{Background, survive};
use tokio::sync::{Notify, mpsc, watch};

use crate::applier::{MemberInput, Report, SyncEvent, driver};
use crate::client::Api;
use crate::protocol::remote;

/// How long a member's task stays down after a panic.
const RESTART_PAUSE: Duration = Duration::from_secs(5);

/// The handle of a member's task.
pub struct Member {
    pub api: Arc<Api>,
    pub input: watch::Sender<MemberInput>,
    pub reports: watch::Receiver<Arc<Report>>,
    _task: Background,
}

impl Member {
    /// `reported` is notified of each report that differs from the last. `history` gets what was done to each object.
    pub fn start(
        api: Arc<Api>,
        executor: Executor,
        first: MemberInput,
        reported: Arc<Notify>,
        history: mpsc::Sender<SyncEvent>,
    ) -> Self {
        let (input_sender, inputs) = watch::channel(first);
        let (report_sender, reports) = watch::channel(Arc::<Report>::default());
        let publish = move |report| {
            if **report_sender.borrow() != report {
                report_sender.send_replace(Arc::new(report));
                reported.notify_one();
            }
        };
        let task = Background::spawn(run_for_ever(api.clone(), executor, inputs, history, publish));
        Self { api, input: input_sender, reports, _task: task }
    }

    /// Whether this task can go on for `cluster`, or must be replaced.
    pub fn serves(&self, cluster: &Cluster) -> bool {
        !self.api.has_moved() && self.api.cluster.is_reached_like(cluster)
    }
}

/// What one member sends must not take the others down, so its task starts again after a panic.
async fn run_for_ever(
    api: Arc<Api>,
    executor: Executor,
    inputs: watch::Receiver<MemberInput>,
    history: mpsc::Sender<SyncEvent>,
    publish: impl Fn(Report),
) {
    loop {
        match api.tunnel_slot() {
            Some(slot) => {
                survive(remote::run(api.clone(), slot.clone(), inputs.clone(), history.clone(), &publish)).await
            }
            None => {
                survive(driver::run(api.clone(), executor.clone(), inputs.clone(), history.clone(), &publish)).await
            }
        };
        tracing::error!(cluster = api.cluster.name, "its task has died, and starts again");
        // The last report may have said that all is well.
        publish(Report::default());
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}
