//! Reads a tree of files into the `Contents` that `Desired` is assembled from.
//!
//! [`Loader`] runs the steps: [`walk`] finds the files, [`kustomize`] builds the kustomizations, and [`helm`] reads
//! what HelmReleases need. All of them go through [`files`], so nothing outside the tree is read, and through [`sops`],
//! so decrypted values stay out of the manifests. A new source format is a new step of `Loader::read`.

pub mod files;
pub mod helm;
pub mod kustomize;
mod loader;
mod observed;
mod settings;
pub mod sops;
#[cfg(test)]
mod tests;
pub mod walk;

pub use loader::{Loader, contents_of_file};
pub use observed::read_observed;
pub use settings::LoadSettings;
