//! Flotilla is a command-line program. Its Rust interface is [`main`] alone; see `docs/architecture.md` for the layers.

mod agent;
mod api;
mod cli;
mod inspect;
mod interpret;
mod load;
mod member;
mod plan;
mod programs;
mod reconciler;
mod review;
/// For this package's own tests. Not a stable interface.
#[doc(hidden)]
pub mod sandbox;
mod search;
mod server;
mod services;
mod source;
mod status;

pub use cli::main;

/// For a file that is made from the code. `UPDATE=1 cargo test --lib generated` writes them all anew.
#[cfg(test)]
fn assert_generated(file: &str, text: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    std::env::var_os("UPDATE").inspect(|_| std::fs::write(&path, text).unwrap());
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "{file} is stale; run `UPDATE=1 cargo test --lib generated`"
    );
}
