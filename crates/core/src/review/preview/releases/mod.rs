//! One block for each HelmRelease that a change touches: what a reviewer of a chart upgrade asks first.
//!
//! Takes both plans and their changes. Everything is read from each cluster's final manifests, after overrides. A block
//! has each fact once, with the clusters where it holds.

mod block;
mod deployed;
mod facts;
mod hooks;
mod images;
mod rbac;
mod secrets;
mod webhooks;
mod words;

pub(super) use block::{Block, blocks};
pub(super) use words::Paragraph;
