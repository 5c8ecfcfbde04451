//! Reads a chart that is a folder of the repository.
//!
//! Each `file://` dependency is placed in `charts/`, as `helm dependency build` would place it. Listing is apart from
//! reading, so that a chart that has not changed need not be read again.

use std::collections::BTreeSet;

use flotilla_core::desired::ChartFolder;
use flotilla_core::digest::Digest;
use flotilla_core::paths::join;
use flotilla_core::vault::CIPHERTEXT_START;

use super::metadata::{Dependency, Metadata, is_subchart_metadata};
use crate::load::files::{File, Files, Resolved};
use crate::source::EntryKind;

const SUBCHART_DEPTH_LIMIT: usize = 8;
const SUBCHART_LIMIT: usize = 200;

/// The chart or one of its `file://` dependencies, not yet listed.
struct PendingChart {
    /// The folder that `path` starts from.
    from: String,
    path: String,
    /// Where the files go within the top chart.
    prefix: String,
    depth: usize,
}

/// The files of the chart at `path`, with paths from the chart's top. Adds each folder that it uses to `used_folders`.
pub fn list(files: &mut Files, path: &str, used_folders: &mut BTreeSet<String>) -> Result<Vec<File>, String> {
    let mut listed = Vec::new();
    let mut pending = vec![PendingChart { from: String::new(), path: path.into(), prefix: String::new(), depth: 0 }];
    let mut chart_count = 0;
    while let Some(PendingChart { from, path, prefix, depth }) = pending.pop() {
        chart_count += 1;
        if depth > SUBCHART_DEPTH_LIMIT || chart_count > SUBCHART_LIMIT {
            return Err("its `file://` dependencies are too many, or form a loop".into());
        }
        let Resolved { target: folder, kind: EntryKind::Folder } = files.resolve(&from, &path)? else {
            return Err(format!("`{path}` is not a folder"));
        };
        let metadata = Metadata::parse(&files.find_and_read(&folder, "Chart.yaml")?)?;
        let own_files = files.all_in(&folder)?;
        used_folders.insert(folder.clone());
        for dependency in missing_dependencies(files, &metadata, &own_files)? {
            if let Some(path) = dependency.repository.strip_prefix("file://") {
                let prefix = join(&prefix, &format!("charts/{}", dependency.name));
                pending.push(PendingChart { from: folder.clone(), path: path.into(), prefix, depth: depth + 1 });
            }
        }
        listed.extend(own_files.into_iter().map(|file| File { path: join(&prefix, &file.path), ..file }));
    }
    Ok(listed)
}

fn missing_dependencies(files: &Files, metadata: &Metadata, own_files: &[File]) -> Result<Vec<Dependency>, String> {
    let paths: Vec<_> = own_files.iter().map(|file| file.path.as_str()).collect();
    let subcharts = files.read_all(own_files.iter().filter(|file| is_subchart_metadata(&file.path)))?;
    let subchart_metadata: Vec<_> = subcharts.iter().map(|(_, bytes)| bytes.as_slice()).collect();
    Ok(metadata.missing_dependencies(&paths, &subchart_metadata))
}

/// Reads the files that [`list`] has found.
pub fn read(files: &Files, listed: &[File]) -> Result<ChartFolder, String> {
    let contents = files.read_all(listed.iter())?;
    for (path, bytes) in &contents {
        let is_values_file = path.rsplit('/').next() == Some("values.yaml");
        if is_values_file && String::from_utf8_lossy(bytes).contains(CIPHERTEXT_START) {
            return Err(format!("its {path} is encrypted; move those values to a file in `valuesFiles`"));
        }
    }
    // By content and not by blob id, so that a working tree and its commit agree.
    let digests: Vec<_> = contents.iter().map(|(path, bytes)| (path, Digest::of_bytes(bytes))).collect();
    Ok(ChartFolder { digest: Digest::of(&digests), files: contents })
}
