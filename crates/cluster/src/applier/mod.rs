//! Brings one member cluster to the works that the planner gave it, and reports what the member holds.
//!
//! The applier takes a [`MemberInput`] and returns [`Report`]s. It never chooses what is deployed or deleted.
//!
//! - `task` has the rules, as a state machine with no clock and no I/O.
//! - `driver` carries out the task's effects, and feeds their results back as events.
//! - `apply`, `remove`, `diff_live`, `survey`, `probe` and `observer` make the requests.
//! - `records`, `inventory` and `writer` are about the ConfigMaps that Flotilla keeps on each member.

mod apply;
mod cache;
pub mod capacity;
mod diff_live;
pub(crate) mod driver;
mod dry_run;
mod fields;
mod inventory;
mod live;
mod manifest;
mod messages;
pub(crate) mod object;
mod observer;
mod probe;
mod queue;
pub mod records;
mod refusal;
mod remove;
mod request;
mod stored;
mod survey;
mod task;
pub mod writer;

pub use dry_run::dry_run;
pub use fields::is_applied_by_us;
pub use manifest::for_the_wire;
pub use messages::{Failure, MemberInput, MemberSettings, Outcome, Report, SyncAction, SyncEvent};
