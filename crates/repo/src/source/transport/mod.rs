//! How libgit2 reaches HTTP, HTTPS and SSH remotes. It is built without TLS and SSH of its own.
//!
//! libgit2 still speaks Git's protocol, and the transports here only carry its bytes: HTTP with Flotilla's client, and
//! SSH with the `ssh` program. Each checks who the server is, ends at a [`Deadline`], and puts no secret in a message.
//! `git://` and `file://` remain libgit2's own.

mod deadline;
mod failure;
mod http;
mod ssh;

pub use deadline::{Deadline, SILENCE_LIMIT};
pub use http::trust_authorities_in;

use std::cell::RefCell;
use std::sync::OnceLock;

use git2::transport::{Transport, register};

use super::credentials::GitCredentials;

thread_local! {
    /// libgit2 tells a custom transport only the URL. But it makes the transport on the thread that called it.
    static CREDENTIALS: RefCell<GitCredentials> = RefCell::default();
}

/// Runs one operation on the remote at `url`. Every connection to a remote is made through this.
pub fn with_remote<T>(
    repository: &git2::Repository,
    url: &str,
    credentials: &GitCredentials,
    operation: impl FnOnce(&mut git2::Remote) -> Result<T, git2::Error>,
) -> Result<T, git2::Error> {
    static REGISTERED: OnceLock<Result<(), String>> = OnceLock::new();
    let registered = REGISTERED.get_or_init(|| register_transports().map_err(|error| error.message().to_owned()));
    if let Err(message) = registered {
        return Err(git2::Error::from_str(message));
    }
    CREDENTIALS.set(credentials.clone());
    operation(&mut repository.remote_anonymous(url)?)
}

fn register_transports() -> Result<(), git2::Error> {
    let credentials = || CREDENTIALS.with_borrow(GitCredentials::clone);
    // SAFETY: no transport is being made meanwhile, since `with_remote` waits for this before it makes one.
    unsafe {
        for scheme in ["http", "https"] {
            register(scheme, move |remote| {
                let is_stateless = true;
                Transport::smart(remote, is_stateless, http::HttpTransport::new(credentials(), Deadline::start()))
            })?;
        }
        // libgit2 gives `host:path` to the transport of `ssh`.
        for scheme in ["ssh", "ssh+git", "git+ssh"] {
            register(scheme, move |remote| {
                let is_stateless = false;
                Transport::smart(remote, is_stateless, ssh::SshTransport::new(credentials(), Deadline::start()))
            })?;
        }
    }
    Ok(())
}
