//! Reading which commits are active. The reconciler writes a file for each, and the Git caches keep those commits.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::revision::CommitId;

/// The part of the state folder that holds those files.
pub const PINS_FOLDER: &str = "in-force";
const COMMIT_ID_LENGTH: usize = 40;

/// The commits that the files in `folder` name. Reading words and not fields also honours pins of a later format.
pub fn commits_named_in(folder: &Path) -> Result<Vec<CommitId>> {
    let mut commits = Vec::new();
    if !folder.exists() {
        return Ok(commits);
    }
    for entry in fs::read_dir(folder)? {
        let bytes = match fs::read(entry?.path()) {
            Ok(bytes) => bytes,
            // A pin is written under a temporary name and then renamed.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            Err(error) => return Err(error.into()),
        };
        for word in String::from_utf8_lossy(&bytes).split(|letter: char| !letter.is_ascii_hexdigit()) {
            if word.len() == COMMIT_ID_LENGTH {
                commits.push(word.parse()?);
            }
        }
    }
    Ok(commits)
}
