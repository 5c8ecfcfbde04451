//! Finding, downloading and running outside programs.
//!
//! A program that reads a repository's content runs as a [`Tool`], which confines it. The operator's own programs, such
//! as credential helpers, run through [`output`] or [`finish`], which limit only time and output.

mod confine;
mod download;
mod find;
mod folders;
pub mod launcher;
mod run;
mod tool;
mod unpack;

pub(crate) use confine::{Permissions, confine_this_thread};
pub use find::{HELPERS, find_or_download, locate, on_path, pinned};
pub use folders::{cache_folder, create_private_folder, write_private};
pub use run::{Limits, die_with_parent, finish, output};
pub use tool::{Tool, ToolError};
