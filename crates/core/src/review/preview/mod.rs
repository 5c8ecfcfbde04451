//! What a change does to the fleet: the plans of two revisions, compared.
//!
//! Plan the base, turn that plan into an observation with [`as_applied`], and plan the head against that observation.
//! [`compare`] then gives a [`Preview`], which prints as JSON, as text or as a comment for a pull request.

mod baseline;
mod changes;
mod comment;
mod crds;
pub mod diff;
mod long_lines;
mod placements;
mod releases;
mod report;
mod revision;
mod risks;
mod stages;
mod text;

pub use super::lists::listed;
pub use baseline::as_applied;
pub use changes::{Action, Change};
pub use report::{Observation, Preview, compare};
