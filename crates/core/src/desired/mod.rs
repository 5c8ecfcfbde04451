//! The desired state: one revision's templates, policies and clusters, each validated and with its file and line.
//!
//! Each file becomes a [`ParsedFile`], checked as far as it can be alone. An [`Assembly`] then checks a revision's
//! [`Contents`] against each other, and has a [`Desired`] only if there is no error at all. An [`Expansion`] adds the
//! objects of charts and the derived Services. Both keep each item that has not changed as the same `Arc`.

mod assemble;
mod chart;
pub mod config;
mod contents;
mod context;
mod dangling;
mod definitions;
mod deserialize;
mod envelope;
mod expansion;
mod ingress;
mod installed;
pub mod lists;
pub mod manifest;
mod prerequisites;
mod renderer;
mod services;
pub(crate) mod stand_ins;
mod state;
mod template;
mod template_checks;

pub use assemble::Assembly;
pub(crate) use chart::HookEvents;
pub use chart::{
    ChartFolder, ClusterRender, MemberUse, ReleaseChange, Render, ValuesFile, ValuesFiles, output_of_revision,
};
pub use config::{Configured, OverridePolicy, Policy, RolloutPolicy};
pub use contents::{Contents, KUSTOMIZATION_NAMES, ParsedFile, WrittenRelease, reading_order};
pub use context::scope_defined_by;
pub use definitions::differing;
pub use expansion::Expansion;
pub(crate) use expansion::Rendering;
pub(crate) use installed::unreadable;
pub use installed::{Installed, MemberReleases, ReleaseState, Setback};
pub use renderer::{Charts, Lookup, Pinned, Progress, RenderRequest};
pub use state::{Desired, Scopes};
pub use template::{Release, ReleaseObject, RenderedRelease, Template};
