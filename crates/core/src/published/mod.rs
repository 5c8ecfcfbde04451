//! The status as it is published, on the status branch and in `--observed` files.

pub mod objects;
mod read;
mod status;

pub use status::{FORMAT_VERSION, HELD_LIMIT, Status, Summary};
