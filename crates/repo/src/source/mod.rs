//! Revisions as trees of files, from Git or from a folder. Every call here blocks.
//!
//! Start at [`Source`], which follows one repository and gives each revision as a [`Tree`]. Below it, [`GitRepo`] is a
//! local repository or the cached copy of a remote one, and `transport` carries the bytes to and from a server.

mod address;
mod base;
mod cache;
mod checkout;
mod compact;
mod credentials;
mod diff;
mod folder_tree;
mod git;
mod git_tree;
mod gitmodules;
mod heads;
mod history;
mod kept;
pub mod memory_tree;
mod options;
mod pack;
mod pins;
mod publish;
mod reader;
mod references;
mod remote;
mod revision;
mod setup;
mod signature;
mod signing;
mod submodules;
mod sweep;
mod tags;
mod transport;
mod tree;
mod watch;
mod working_tree;

pub use address::Address;
pub use checkout::{clean_checkout, configured_user, origin_of};
pub use credentials::GitCredentials;
pub use folder_tree::FolderTree;
pub use git::GitRepo;
pub use options::SourceOptions;
pub use pins::PINS_FOLDER;
pub use publish::Edits;
pub use reader::Source;
pub use remote::PushError;
pub use revision::{Commit, CommitId, Revision};
pub use setup::initialize;
pub use signature::Signers;
pub use signing::sign;
pub(crate) use sweep::trim_chart_cache;
pub use tags::Range;
pub use tree::{Changes, Entry, EntryKind, Tree, TreeVersion};
pub use watch::Watch;
