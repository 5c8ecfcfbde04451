//! Revisions that are written in the test.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::desired::{Contents, Desired, ParsedFile, Scopes, WrittenRelease};
use crate::digest::Digest;
use crate::problem::Problem;

/// Keeps a file's parse while its text is the same, as the real loader does.
#[derive(Default)]
pub struct FileCache(BTreeMap<String, CachedFile>);

struct CachedFile {
    parsed: Arc<ParsedFile>,
    releases: Vec<Arc<WrittenRelease>>,
}

impl CachedFile {
    fn new(path: &str, text: &str, version: Digest) -> Self {
        let parsed = Arc::new(ParsedFile::new(path, text.as_bytes(), version, |_, _| {}));
        let manifests = parsed.releases.iter().cloned();
        let releases = manifests
            .map(|manifest| Arc::new(WrittenRelease { manifest, folder: None, values_files: Default::default() }))
            .collect();
        Self { parsed, releases }
    }
}

impl FileCache {
    pub fn read(&mut self, files: BTreeMap<String, String>) -> Contents {
        let mut known = std::mem::take(&mut self.0);
        for (path, text) in files {
            let version = Digest::of_bytes(&text);
            let file = match known.remove(&path) {
                Some(file) if file.parsed.is_reusable_for(version) => file,
                _ => CachedFile::new(&path, &text, version),
            };
            self.0.insert(path, file);
        }
        Contents {
            releases: Arc::new(self.0.values().flat_map(|file| file.releases.clone()).collect()),
            ..Contents::of_files(self.0.values().map(|file| file.parsed.clone()).collect())
        }
    }
}

pub fn load(files: &[(&str, &str)]) -> Result<Desired, Vec<Problem>> {
    let files = files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect();
    Desired::assemble(&FileCache::default().read(files), &Scopes::new())
}
