//! Builds kustomizations with the real `kustomize`.
//!
//! `kustomizations` decides which to build. `scan` finds and checks everything that one refers to. `build` copies only
//! those files to a scratch folder, and runs the program there. `redact` takes secrets out of the program's messages.

mod build;
mod inputs;
mod kustomizations;
mod redact;
mod references;
mod remote;
mod scan;

pub use inputs::{FileRole, InputFile, Inputs};
pub(super) use kustomizations::Kustomizations;
pub use scan::{Scanned, scan};
