//! Builds kustomizations with the real `kustomize`.
//!
//! `scan` finds and checks everything that a kustomization refers to. `build` copies only those files to a scratch
//! folder, and runs the program there. `redact` takes secrets out of the program's messages.

mod build;
mod inputs;
mod redact;
mod references;
mod remote;
mod scan;

pub(super) use build::build_all;
pub use inputs::{FileRole, InputFile, Inputs};
pub use scan::{Scanned, scan};
