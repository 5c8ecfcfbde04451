//! The loop that takes revisions from Git and reports from members, and gives members their work and people the status.
//!
//! - [`state`] decides everything, as `step(event, now) -> effects`. It has no I/O, so unit tests can step it.
//! - [`driver`] owns the tasks and channels. It turns what they say into events, and carries out the effects.
//! - [`run()`] and [`sync()`] each turn a driver: for good, or until the fleet has settled.
//!
//! Four questions sound alike, and each has its own word:
//!
//! | Word | About | Means |
//! |---|---|---|
//! | Ready | a cluster | Its probes have succeeded for long enough. This is the condition that failover acts on. |
//! | informed | the fleet | Every member has been heard from, or waited for long enough, so placing and pruning may begin. |
//! | settled | a member, or the fleet | It has done what it can, and nothing more happens without a new cause. |
//! | [`SharedState::is_ready`] | this process | It has planned once or stands by, so Kubernetes may send it traffic. |

mod alerts;
mod approval_check;
mod commit_status;
mod coverage;
mod driver;
mod election;
mod follower;
pub mod history;
mod loaded;
mod metrics;
mod notifier;
mod pace;
mod pin;
mod poller;
mod problem_log;
mod publisher;
mod releases;
mod reporters;
mod revision_store;
mod revisions;
mod round;
mod run;
mod settings;
mod shared_state;
mod state;
mod sync;
mod view;

pub use coverage::Coverage;
pub use election::Election;
pub use loaded::Loaded;
pub use revisions::Revisions;
pub use round::{Round, Snapshot};
pub use run::run;
pub use settings::{DEFAULT_LEASE, DaemonSettings, NotifySettings, PruneSettings, RepoSettings, Settings};
pub use shared_state::SharedState;
pub use sync::{Synced, sync};
pub use view::View;
