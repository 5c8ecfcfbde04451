//! The pin: a file in the state folder that names the commit which this machine last made active.
//!
//! After a restart it says which trailers are spent, and what to stay on if the tip is unavailable.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use flotilla_core::digest::Digest;
use flotilla_repo::source::{CommitId, PINS_FOLDER, Revision, SourceOptions};
use flotilla_system::programs::write_private;
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 1;

/// Stored format: other releases read these field names.
#[derive(Serialize, Deserialize)]
struct StoredPin {
    format: u64,
    branch: String,
    commit: String,
}

/// Stored format: the one field that every version of the file has.
#[derive(Deserialize)]
struct StoredHeader {
    format: u64,
}

pub struct PinnedCommit {
    pub branch: String,
    pub commit: CommitId,
}

/// Every call blocks.
#[derive(Clone)]
pub struct Pin {
    file: PathBuf,
}

impl Pin {
    pub fn of(options: &SourceOptions, path: &str, fleet: &str) -> Self {
        let name = Digest::of(&(options.address.canonical(), &options.branch, path, fleet)).short();
        Self { file: options.state_dir.join(PINS_FOLDER).join(name).with_extension("json") }
    }

    /// Fails if a newer Flotilla wrote the file. A missing or damaged file is no error.
    pub fn check_format(&self) -> Result<()> {
        let bytes = std::fs::read(&self.file).unwrap_or_default();
        let Ok(StoredHeader { format }) = serde_json::from_slice(&bytes) else { return Ok(()) };
        let file = self.file.display();
        ensure!(format <= FORMAT, "{file} is in format {format}, and this Flotilla reads up to {FORMAT}; upgrade it");
        Ok(())
    }

    pub fn read(&self) -> Option<PinnedCommit> {
        let stored: StoredPin = serde_json::from_slice(&std::fs::read(&self.file).ok()?).ok()?;
        Some(PinnedCommit { branch: stored.branch, commit: stored.commit.parse().ok()? })
    }

    /// A folder has no commit, and is not pinned.
    pub fn write(&self, revision: &Revision) -> Result<()> {
        let Some(commit) = &revision.commit else { return Ok(()) };
        let stored = StoredPin { format: FORMAT, branch: revision.branch.clone(), commit: commit.id.to_string() };
        write_private(&self.file, serde_json::to_vec(&stored)?)
    }
}

#[cfg(test)]
mod tests {
    use flotilla_repo::source::Commit;

    use super::*;

    #[test]
    fn the_last_pin_is_in_the_stored_format() {
        let folder = tempfile::tempdir().unwrap();
        let pin = Pin { file: folder.path().join("pin.json") };
        for digit in ["1", "2"] {
            let id = digit.repeat(40).parse().unwrap();
            let commit = Commit { id, summary: String::new(), author: String::new(), time: Default::default() };
            pin.write(&Revision { branch: "main".into(), commit: Some(commit) }).unwrap();
        }

        let recorded = r#"{"format":1,"branch":"main","commit":"2222222222222222222222222222222222222222"}"#;
        assert_eq!(std::fs::read_to_string(&pin.file).unwrap(), recorded);
        assert_eq!(pin.read().unwrap().commit.to_string(), "2".repeat(40));
    }
}
