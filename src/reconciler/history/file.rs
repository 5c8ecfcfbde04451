//! The history's file in the state folder. A file that a newer Flotilla wrote is never replaced.

use std::path::PathBuf;
use std::time::SystemTime;

use flotilla_system::programs::write_private;
use serde::{Deserialize, Serialize};

use super::entry::Entry;

const FORMAT: u32 = 1;

/// Stored format: other releases read these field names.
#[derive(Serialize, Deserialize)]
struct StoredHistory {
    format: u32,
    entries: Vec<Entry>,
}

/// Stored format: the one field that every version of the file has.
#[derive(Deserialize)]
struct StoredHeader {
    format: u64,
}

pub struct HistoryFile {
    path: PathBuf,
    /// When the file was last changed, as of this process's last look at it.
    last_modified: Option<SystemTime>,
    /// A newer Flotilla wrote the file, so this one keeps its history in memory only.
    is_newer: bool,
}

impl HistoryFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, last_modified: None, is_newer: false }
    }

    /// Returns no entries if the file is missing, damaged or newer.
    pub fn read(&mut self) -> Vec<Entry> {
        self.last_modified = self.modified();
        self.is_newer = false;
        let Ok(bytes) = std::fs::read(&self.path) else { return Vec::new() };
        let path = self.path.display();
        if let Ok(StoredHeader { format }) = serde_json::from_slice(&bytes)
            && format > FORMAT.into()
        {
            tracing::warn!(
                "the history in {path} is in format {format}, and this Flotilla reads up to {FORMAT}; it is left as it \
                 is, and new history is not saved until you upgrade Flotilla or delete the file"
            );
            self.is_newer = true;
            return Vec::new();
        }
        match serde_json::from_slice::<StoredHistory>(&bytes) {
            Ok(stored) => stored.entries,
            Err(error) => {
                tracing::warn!("the history in {path} is damaged, and starts again: {error}");
                Vec::new()
            }
        }
    }

    pub fn write(&mut self, entries: &[Entry]) {
        // A newer Flotilla may have led while this one stood by.
        if self.modified() != self.last_modified {
            self.read();
        }
        if self.is_newer {
            return;
        }
        let stored = serde_json::json!(StoredHistory { format: FORMAT, entries: entries.to_vec() });
        match write_private(&self.path, stored.to_string()) {
            Ok(()) => self.last_modified = self.modified(),
            Err(error) => tracing::warn!("history is not saved: {error:#}"),
        }
    }

    fn modified(&self) -> Option<SystemTime> {
        self.path.metadata().ok()?.modified().ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_file_in_format_1_is_written_back_as_it_was() {
        let entry = |kind: &str, outcome: Option<&str>| {
            json!({
                "at": "2026-01-02T03:04:05Z", "kind": kind, "title": "Add web", "who": "Ada", "commit": "abc",
                "outcome": outcome, "cause": "", "seconds": 1.5, "more": 2,
                "changes": [{"action": "created", "template": "Deployment web", "clusters": ["a"]}],
            })
        };
        let mut entries = Vec::new();
        for outcome in ["Deploying", "Applied", "Deployed", "Failed", "Refused", "Replaced"] {
            entries.push(entry("Commit", Some(outcome)));
        }
        for kind in ["Failover", "Drift", "Action"] {
            entries.push(entry(kind, None));
        }
        let recorded = json!({"format": 1, "entries": entries});
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history.json");
        std::fs::write(&path, recorded.to_string()).unwrap();

        let mut file = HistoryFile::new(path.clone());
        let entries = file.read();
        file.write(&entries);

        assert_eq!(serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap(), recorded);
    }
}
