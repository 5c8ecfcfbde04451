//! What must hold for any input to the parsers that Flotilla has of its own.
//!
//! Each function takes raw input and panics if its property is broken. `cargo test` calls them with seeded input from
//! proptest, and the targets in `fuzz/` with input from libFuzzer. Input that has several parts has one on each line.

mod documents;
mod input;
mod paths;
#[cfg(test)]
mod tests;
mod values;

pub use documents::{yaml, yaml_editor};
pub use paths::{kustomize_scan, proxy_paths};
pub use values::{images, masks, patches, selectors};
