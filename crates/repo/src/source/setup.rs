//! The settings for Git that hold for the whole process.

use std::path::Path;

use anyhow::Result;

use super::transport;

/// How many packs may be open at once. libgit2 would keep each one open that it has ever read.
const OPEN_PACK_LIMIT: usize = 128;

/// Sets libgit2's global options, and trusts the certificate authorities in a file. Call it before any thread starts.
pub fn initialize(authority: Option<&Path>) -> Result<()> {
    // For `git://`, where libgit2 would wait for ever.
    let silence_limit = i32::try_from(transport::SILENCE_LIMIT.as_millis())?;
    // SAFETY: no other thread exists yet.
    unsafe {
        flotilla_system::http::keep_system_authorities()?;
        git2::opts::set_server_connect_timeout_in_milliseconds(silence_limit)?;
        git2::opts::set_server_timeout_in_milliseconds(silence_limit)?;
        git2::opts::set_mwindow_file_limit(OPEN_PACK_LIMIT)?;
    }
    if let Some(file) = authority {
        transport::trust_authorities_in(file)?;
    }
    Ok(())
}
