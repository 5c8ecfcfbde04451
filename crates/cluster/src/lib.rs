//! Everything that talks to a member cluster, directly or through its agent.
//!
//! [`client`] makes the requests, and the rest is built on it. [`member`] is the reconciler's handle on one cluster: it
//! runs the [`applier`] for a Push member, and speaks the agent [`protocol`] for a Pull member. [`releases`],
//! [`search`] and [`services`] run beside the reconciler, and [`inspect`] and [`setup`] serve commands.

pub mod applier;
pub mod client;
pub mod inspect;
pub mod member;
pub mod protocol;
pub mod releases;
pub mod search;
pub mod services;
pub mod setup;
