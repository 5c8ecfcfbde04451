//! Everything that Flotilla decides, as functions of data: no clock, no files and no network.
//!
//! [`desired`] turns a revision's documents into the desired state, [`plan`] places and renders it, and [`review`]
//! puts plans into words.

pub mod allow_list;
pub mod api;
pub mod budget;
pub mod counts;
pub mod desired;
pub mod digest;
pub mod intern;
pub mod interpret;
pub mod json;
pub mod jsonpath;
pub mod map;
pub mod paths;
pub mod plan;
pub mod problem;
pub mod published;
pub mod review;
pub mod time;
pub mod vault;
pub mod yaml;
