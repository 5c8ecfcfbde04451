//! The order in which works are written: a release's hooks, and `flotilla.dev/depends-on`.

pub mod depends_on;
mod hook_run;
pub mod hooks;
pub mod record;
pub mod record_orders;
