//! The desired state: one revision's templates, policies and clusters, each validated and with its file and line.
//!
//! Each file becomes a [`ParsedFile`], checked as far as it can be alone. [`Desired::assemble`] then checks a
//! revision's [`Contents`] against each other, and returns a [`Desired`] only if there is no error at all.

mod amend;
mod assemble;
mod chart;
pub mod config;
mod contents;
mod dangling;
mod deserialize;
mod envelope;
mod ingress;
pub mod manifest;
mod prerequisites;
mod renderer;
pub(crate) mod services;
mod state;
mod template;
mod template_checks;

pub use amend::Amendment;
pub use assemble::{differing, scope_defined_by};
pub use chart::{ChartFolder, ClusterRender, Render};
pub use config::{Configured, OverridePolicy, Policy, RolloutPolicy};
pub use contents::{Contents, ParsedFile};
pub use renderer::{Charts, Pinned, Progress, RenderRequest};
pub use state::{Desired, Scopes};
pub use template::{Release, ReleaseObject, RenderedRelease, Template};
