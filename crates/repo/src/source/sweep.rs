//! Bounding the parts of the state folder that only ever gain files. The Git caches bound themselves.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

const MIB: u64 = 1 << 20;
// Whatever is removed to keep these limits is fetched or written again when it is next needed.
const CHARTS_LIMIT: u64 = 512 * MIB;
const KUBECONFIGS_LIMIT: u64 = MIB;
/// The folders where files are written under a temporary name first.
const FOLDERS: [&str; 8] =
    ["charts", "history", "in-force", "kubeconfigs", "serving", "source", "submodules", "unpublished"];
/// A temporary file of this age was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

struct StoredFile {
    path: PathBuf,
    last_used: SystemTime,
    size: u64,
}

pub fn sweep(state_dir: &Path) -> Result<()> {
    if !state_dir.exists() {
        return Ok(());
    }
    for folder in FOLDERS {
        remove_abandoned(&state_dir.join(folder))?;
    }
    trim_chart_cache(&state_dir.join("charts"));
    remove_least_used(&state_dir.join("kubeconfigs"), KUBECONFIGS_LIMIT)
}

/// Deletes the files that were last read or written longest ago, until the rest fit. A failure is only logged, since
/// the next call tries again.
pub(crate) fn trim_chart_cache(folder: &Path) {
    if let Err(error) = remove_least_used(folder, CHARTS_LIMIT) {
        tracing::debug!("cannot trim {}: {error:#}", folder.display());
    }
}

fn remove_abandoned(folder: &Path) -> Result<()> {
    for file in files_in(folder)? {
        let is_temporary = file.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"));
        if is_temporary && file.last_used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
            fs::remove_file(file.path)?;
        }
    }
    Ok(())
}

fn remove_least_used(folder: &Path, limit: u64) -> Result<()> {
    let mut files = files_in(folder)?;
    files.sort_by_key(|file| std::cmp::Reverse(file.last_used));
    let mut total = 0;
    for file in files {
        total += file.size;
        if total > limit {
            fs::remove_file(file.path)?;
        }
    }
    Ok(())
}

fn files_in(folder: &Path) -> Result<Vec<StoredFile>> {
    let mut files = Vec::new();
    if !folder.is_dir() {
        return Ok(files);
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // Another process may have renamed it since the listing.
        let Ok(metadata) = entry.metadata() else { continue };
        if metadata.is_file() {
            let last_used = metadata.modified()?.max(metadata.accessed()?);
            // A small file still takes a whole block.
            let size = metadata.len().max(metadata.blocks() * 512);
            files.push(StoredFile { path: entry.path(), last_used, size });
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_used_charts_and_abandoned_files_go_and_nothing_else() {
        let state = tempfile::tempdir().unwrap();
        let files = [
            ("charts/new.tgz", 300 * MIB, 0, true),
            ("charts/older.tgz", 200 * MIB, 2, true),
            ("charts/oldest.tgz", 100 * MIB, 3, false),
            ("in-force/pin.json", 1, 1000, true),
            ("in-force/.tmpKilled", 1, 2, false),
            ("in-force/.tmpInUse", 1, 0, true),
        ];
        for (name, size, hours, _) in files {
            let path = state.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let file = fs::File::create(path).unwrap();
            file.set_len(size).unwrap();
            let time = SystemTime::now() - Duration::from_secs(hours * 3600);
            file.set_times(fs::FileTimes::new().set_accessed(time).set_modified(time)).unwrap();
        }
        sweep(state.path()).unwrap();
        for (name, _, _, stays) in files {
            assert_eq!(state.path().join(name).exists(), stays, "{name}");
        }
    }
}
