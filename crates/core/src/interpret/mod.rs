//! What a kind's fields mean: replicas, health, status and dependencies.
//!
//! For each operation, the [`Interpreter`] asks a Lua script, else a webhook, else the built-in rules. No operation
//! waits: a script or webhook that has not replied yet gives [`Unanswered::Pending`].

mod aggregate;
mod calls;
mod collect;
mod dependency;
pub(crate) mod flux;
mod health;
mod interpreter;
pub mod lua;
pub mod pod;
mod references;
mod replicas;
mod validate;

pub use calls::{Answer, Calls, Code, Provider, Request, Unanswered};
pub use dependency::Dependency;
pub use health::has_finished;
pub use interpreter::{Interpreter, Rules};
pub use pod::Requirements;
pub use references::references_of;
pub use replicas::Workload;
pub use validate::check;
