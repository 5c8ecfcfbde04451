//! The one gate that every deletion, recreation and loss of claims passes.
//!
//! For each copy that an intent would remove, [`pass`] asks in order:
//!
//! 1. Does anything still need it, or has its replacement yet to serve? ([`needs`])
//! 2. Does it wait for a person, and has that person approved? ([`brake`], [`protection`], [`approvals`])
//! 3. Must something else go first, and what would it take along? ([`order`])
//!
//! [`authority`] then has the last word: another source's cluster, or an unconfirmed revision, changes nothing.

mod approvals;
pub mod authority;
pub mod brake;
mod candidate;
pub mod gated;
mod needs;
mod order;
pub mod pass;
pub mod protection;
mod releases;
mod updates;
mod verdicts;
