//! Templates that travel without a placement of their own: what workloads refer to, a chart's other objects, and
//! derived Services.
//!
//! [`links`] has each template say what it takes along, and to which clusters. [`destinations`] has each template
//! gather what is said of it. Two templates that refer to each other thus stay separate units.

pub mod destinations;
pub mod links;
