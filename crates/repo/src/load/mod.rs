//! Reads a tree of files into the `Contents` that `Desired` is assembled from.
//!
//! [`Loader`] runs the steps: [`walk`] finds the files, [`kustomize`] builds the kustomizations, and [`helm`] reads
//! what HelmReleases need. All of them go through [`files`], so nothing outside the tree is read, and through [`sops`],
//! so decrypted values stay out of the manifests. [`files`] also records what each step reads, from which
//! [`stale`] tells the steps that a commit calls for.

pub mod files;
pub mod helm;
pub mod kustomize;
mod loader;
mod observed;
mod settings;
pub mod sops;
mod stale;
#[cfg(test)]
mod tests;
mod walk;

pub use loader::{Loader, contents_of_file};
pub use observed::read_observed;
pub use settings::LoadSettings;
