//! Flotilla is a command-line program. Its Rust interface is [`main`] alone; see `docs/architecture.md` for the layers.

mod agent;
mod cli;
mod forge;
mod offline_planner;
/// For this package's own tests and fuzz targets. Not a stable interface.
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod properties;
mod reconciler;
/// For this package's own tests. Not a stable interface.
#[doc(hidden)]
pub mod sandbox;
mod server;
mod status;

pub use cli::main;

/// Fails if a file that is made from the code is stale. `UPDATE=1 cargo test --lib generated` rewrites all such files.
#[cfg(test)]
fn assert_generated(file: &str, text: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "{file} is stale; run `UPDATE=1 cargo test --lib generated`"
    );
}
