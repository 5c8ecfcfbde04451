//! Reading YAML and JSON files to the same values as kubectl does, and writing values that read back unchanged.
//!
//! [`read`] takes a file's bytes, and returns its documents with their lines. No input makes it panic or use memory
//! without limit, and its messages never quote the file, which may hold a Secret.

mod build;
pub mod edit;
mod encoding;
mod limits;
mod locate;
mod origin;
mod outline;
mod parser;
mod reader;
mod scalar;
mod splice;
mod split;
#[cfg(test)]
mod tests;
mod writer;

pub use encoding::decode;
pub use limits::FILE_LIMIT;
pub use origin::{Document, Origin};
pub use reader::{read, read_embedded, read_with_cost};
pub use writer::write;

pub(crate) use scalar::from_float;
