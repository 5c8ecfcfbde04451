//! Revisions that are written in the test.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::desired::{Contents, Desired, ParsedFile, Scopes};
use crate::digest::Digest;
use crate::problem::Problem;

/// Keeps a file's parse while its text is the same, as the real loader does.
#[derive(Default)]
pub struct FileCache(BTreeMap<String, Arc<ParsedFile>>);

impl FileCache {
    pub fn read(&mut self, files: BTreeMap<String, String>) -> Contents {
        let mut known = std::mem::take(&mut self.0);
        for (path, text) in files {
            let version = Digest::of_bytes(&text);
            let parsed = match known.remove(&path) {
                Some(parsed) if parsed.is_reusable_for(version) => parsed,
                _ => Arc::new(ParsedFile::new(&path, text.as_bytes(), version, |_, _| {})),
            };
            self.0.insert(path, parsed);
        }
        Contents::of_files(self.0.values().cloned().collect())
    }
}

pub fn load(files: &[(&str, &str)]) -> Result<Desired, Vec<Problem>> {
    let files = files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect();
    Desired::assemble(&FileCache::default().read(files), &Scopes::new())
}
