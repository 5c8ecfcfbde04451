//! Looking at whatever runs on the members, with the caller's own credentials. Nothing here writes.

pub mod clean;
pub mod columns;
pub mod logs;
pub mod pods;
pub mod query;
pub mod template;
pub mod usage;
