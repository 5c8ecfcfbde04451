//! What the hub and a Pull member's agent send each other.
//!
//! - `wire` defines the lines, and `convert` maps them to and from the planner's and applier's types.
//! - `deltas` turns a change of input or report into lines, and back.
//! - `lines` sends and receives them.
//! - `remote` is the hub's end. The agent's end is in the binary.

pub mod agent_token;
mod convert;
pub mod deltas;
pub mod lines;
pub(crate) mod remote;
pub mod wire;
