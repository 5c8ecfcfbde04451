//! Handing a transport's error to libgit2. Both kinds come back from it in the class `Net`, so that a fetch does not
//! take them for damage to the cache.

use git2::{ErrorClass, ErrorCode};

pub fn to_git_error(error: anyhow::Error) -> git2::Error {
    git2::Error::new(ErrorCode::GenericError, ErrorClass::Net, one_line(&error))
}

pub fn to_io_error(error: anyhow::Error) -> std::io::Error {
    std::io::Error::other(one_line(&error))
}

/// The text may quote the server, and git2 panics on a message with a zero byte.
fn one_line(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    let parts: Vec<_> = text.split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect();
    parts.join(" ")
}
