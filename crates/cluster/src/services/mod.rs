//! Copying EndpointSlices between members along a plan's routes.
//!
//! [`Sharing`] takes each member's imports from the plan, and runs beside the reconciler, so that a change of endpoints
//! costs neither a round nor a commit. A slice that is not ours is never overwritten, and a copy is deleted only when
//! it is known to be unwanted.

mod copier;
mod peer;
mod sharing;
mod slices;

pub use copier::MemberImports;
pub use sharing::Sharing;
