//! A repository in memory, for tests and fuzzing.

use std::collections::BTreeMap;

use super::revision::ObjectId;
use super::tree::{Entry, EntryKind, Tree};

/// Path to content. Content that starts with `-> ` is a link.
pub struct MemoryTree(pub BTreeMap<String, String>);

impl MemoryTree {
    pub fn of(files: &[(&str, &str)]) -> Self {
        Self(files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect())
    }
}

impl Tree for MemoryTree {
    fn list(&self, folder: &str) -> anyhow::Result<Vec<Entry>> {
        let prefix = flotilla_core::paths::join(folder, "");
        let mut kinds = BTreeMap::new();
        for (path, content) in &self.0 {
            let Some(rest) = path.strip_prefix(&prefix) else { continue };
            if let Some((name, _)) = rest.split_once('/') {
                kinds.insert(name, EntryKind::Folder);
            } else if let Some(target) = content.strip_prefix("-> ") {
                kinds.insert(rest, EntryKind::Link(target.into()));
            } else {
                kinds.insert(rest, EntryKind::File(None));
            }
        }
        Ok(kinds.into_iter().map(|(name, kind)| Entry { name: name.into(), kind }).collect())
    }

    fn read(&self, path: &str, _: Option<ObjectId>, _: usize) -> anyhow::Result<Vec<u8>> {
        Ok(self.0[path].clone().into_bytes())
    }
}
