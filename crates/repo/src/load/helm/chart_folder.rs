//! Reads a chart that is a folder of the repository.
//!
//! Each `file://` dependency is placed in `charts/`, as `helm dependency build` would place it. Listing is apart from
//! reading, so that a chart that has not changed need not be read again.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::desired::ChartFolder;
use flotilla_core::digest::Digest;
use flotilla_core::paths::join;
use flotilla_core::vault::CIPHERTEXT_START;

use super::metadata::{Dependency, Metadata, Packing, REQUIREMENTS_FILE};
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
        let (folder, metadata) = open_chart(files, &from, &path)?;
        let own_files = files.all_in(&folder)?;
        used_folders.insert(folder.clone());
        let dependencies = declared_dependencies(files, metadata, &own_files)?;
        let mut taken: BTreeSet<_> = own_files.iter().filter_map(subchart_folder_name).map(String::from).collect();
        for ((name, _), path) in missing_local_charts(files, &folder, &dependencies, &own_files)? {
            let prefix = join(&prefix, &format!("charts/{}", take_free_name(name, &mut taken)));
            pending.push(PendingChart { from: folder.clone(), path: path.into(), prefix, depth: depth + 1 });
        }
        listed.extend(own_files.into_iter().map(|file| File { path: join(&prefix, &file.path), ..file }));
    }
    Ok(listed)
}

/// The chart's folder, with links resolved, and its `Chart.yaml`.
fn open_chart(files: &mut Files, from: &str, path: &str) -> Result<(String, Metadata), String> {
    let Resolved { target: folder, kind: EntryKind::Folder } = files.resolve(from, path)? else {
        return Err(format!("`{path}` is not a folder"));
    };
    let metadata = Metadata::parse(&join(&folder, "Chart.yaml"), &files.find_and_read(&folder, "Chart.yaml")?)?;
    Ok((folder, metadata))
}

fn declared_dependencies(files: &Files, chart: Metadata, own_files: &[File]) -> Result<Vec<Dependency>, String> {
    let required = match own_files.iter().find(|file| file.path == REQUIREMENTS_FILE) {
        Some(file) => Metadata::parse(&file.target, &files.read(file)?)?.dependencies,
        None => None,
    };
    Ok(required.or(chart.dependencies).unwrap_or_default())
}

/// The path of each `file://` dependency that is not in `charts/`, by its name and version.
fn missing_local_charts<'a>(
    files: &mut Files,
    folder: &str,
    dependencies: &'a [Dependency],
    own_files: &[File],
) -> Result<BTreeMap<(&'a str, String), &'a str>, String> {
    // A subchart's folder need not have the subchart's name.
    let described = files.read_all(own_files.iter().filter(|file| Packing::of(&file.path) == Some(Packing::Folder)))?;
    let unpacked: Vec<_> = described.iter().filter_map(|(path, bytes)| Metadata::parse(path, bytes).ok()).collect();
    let archives: Vec<_> = own_files.iter().filter(|file| Packing::of(&file.path) == Some(Packing::Archive)).collect();

    let mut missing = BTreeMap::new();
    for dependency in dependencies {
        let Some(path) = dependency.local_path() else { continue };
        let name = dependency.name.as_str();
        let has_folder = unpacked.iter().any(|subchart| subchart.name == name);
        if has_folder && !dependency.is_told_by_version(dependencies) {
            continue;
        }
        let has_archive = archives.iter().any(|file| file.path.starts_with(&format!("charts/{name}-")));
        let version = match open_chart(files, folder, path) {
            Ok((_, source)) => source.version,
            // A chart that was copied from elsewhere has its dependencies in `charts/`, and their sources stayed behind.
            Err(_) if has_folder || has_archive => continue,
            Err(cause) => return Err(cause),
        };
        let is_present = unpacked.iter().any(|subchart| subchart.name == name && subchart.version == version)
            || archives.iter().any(|file| file.path == format!("charts/{name}-{version}.tgz"));
        if !is_present {
            missing.insert((name, version), path);
        }
    }
    Ok(missing)
}

fn subchart_folder_name(file: &File) -> Option<&str> {
    let (name, _) = file.path.strip_prefix("charts/")?.split_once('/')?;
    Some(name)
}

/// Two versions of one chart need a folder each.
fn take_free_name(name: &str, taken: &mut BTreeSet<String>) -> String {
    let mut free = name.to_owned();
    while !taken.insert(free.clone()) {
        free.push('+');
    }
    free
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
