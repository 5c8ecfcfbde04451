//! The task that copies EndpointSlices, and the reconciler's handle on it.

use std::sync::Arc;
use std::time::Duration;

use flotilla_system::tasks::Background;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::copier::{Copier, Members};

/// Changes that come within this time of the first are handled together.
const BATCH_WINDOW: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
struct Input {
    /// Rises with each change of `members`.
    generation: u64,
    members: Arc<Members>,
}

#[derive(Default, PartialEq)]
struct Status {
    /// The newest input for which all that could be done was done.
    settled_generation: u64,
    troubles: Vec<(String, String)>,
}

/// Dropping this stops the task.
pub struct Sharing {
    input: watch::Sender<Input>,
    status: watch::Receiver<Status>,
    _task: Background,
}

impl Sharing {
    /// `reported` is notified when the copying settles, or its troubles change.
    pub fn start(reported: Arc<Notify>) -> Self {
        let (input, input_receiver) = watch::channel(Input::default());
        let (status_sender, status) = watch::channel(Status::default());
        let report = move |status| {
            let before = status_sender.send_replace(status);
            if before != *status_sender.borrow() {
                reported.notify_one();
            }
        };
        Self { input, status, _task: Background::spawn(run(input_receiver, report)) }
    }

    /// Says what each member is to import from now on.
    pub fn direct(&self, members: Members) {
        if *self.input.borrow().members == members {
            return;
        }
        self.input.send_modify(|input| {
            input.generation += 1;
            input.members = Arc::new(members);
        });
    }

    /// Whether all that can be done for the latest imports is done.
    pub fn is_settled(&self) -> bool {
        self.status.borrow().settled_generation == self.input.borrow().generation
    }

    /// Each is a cluster's name and a message.
    pub fn troubles(&self) -> Vec<(String, String)> {
        self.status.borrow().troubles.clone()
    }
}

async fn run(mut input: watch::Receiver<Input>, report: impl Fn(Status)) {
    let (event_sender, mut events) = mpsc::channel(512);
    let mut copier = Copier::default();
    let mut writes = JoinSet::new();
    let mut generation = 0;
    let mut settled_generation = 0;
    // When the copies are next compared with their sources.
    let mut next_pass: Option<Instant> = None;
    loop {
        let needs_pass = tokio::select! {
            biased;
            () = sleep_until(next_pass.unwrap_or_else(Instant::now)), if next_pass.is_some() => {
                copier.start_writes(&mut writes);
                next_pass = copier.next_retry();
                if copier.is_settled() {
                    settled_generation = generation;
                }
                report(Status { settled_generation, troubles: copier.troubles() });
                false
            }
            Ok(()) = input.changed() => {
                let latest = input.borrow_and_update().clone();
                generation = latest.generation;
                copier.set_members(latest.members, &event_sender);
                true
            }
            Some(Ok(finished)) = writes.join_next() => copier.finish_write(finished),
            Some(event) = events.recv() => copier.observe(event),
        };
        if needs_pass {
            let soon = Instant::now() + BATCH_WINDOW;
            next_pass = Some(next_pass.map_or(soon, |planned| planned.min(soon)));
        }
    }
}
