//! Stored format: the files of the status branch, and the local file for status that is not on a branch.
//!
//! | Path on the branch | Content |
//! |---|---|
//! | `status.yaml` | The [`Summary`], with the format version of the whole branch |
//! | `clusters/NAME.yaml` | A Cluster with its status |
//! | `bindings/…` | One binding in each file |
//! | `decisions.yaml` | See `decisions.rs` |
//! | `README.md` | For people, and never read back |
//!
//! Paths and field names must not change. Status in a newer format is an error, so that it is never overwritten.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use flotilla_core::json::text;
use flotilla_core::published::objects::{binding_object, binding_path, cluster_object};
use flotilla_core::published::{FORMAT_VERSION, Status, Summary};
use flotilla_core::{map, yaml};
use flotilla_repo::source::{Edits, EntryKind, GitRepo, Tree};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::status::decisions;
use crate::status::readme::readme;

const SUMMARY_FILE: &str = "status.yaml";
const README_FILE: &str = "README.md";

/// Status in the state folder, because the source is a folder, the push failed, or an observer does not push.
#[derive(Serialize, Deserialize)]
pub struct LocalStatus {
    /// The branch's tip at the time. If the tip has moved since, the branch is newer.
    pub tip: Option<String>,
    pub summary: Summary,
    /// The clusters and bindings, as a stream of YAML documents.
    pub objects: String,
}

impl LocalStatus {
    /// `None` if the file is missing or damaged.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Ok(bytes) = std::fs::read(path) else { return Ok(None) };
        let Ok(stored) = serde_json::from_slice::<Value>(&bytes) else { return Ok(None) };
        if let Some(version) = stored["summary"]["formatVersion"].as_u64() {
            check_version(version.try_into().unwrap_or(u32::MAX))?;
        }
        Ok(serde_json::from_value(stored).ok())
    }

    pub fn into_status(self) -> Status {
        let mut status = Status { summary: self.summary, ..Status::default() };
        status.read_file("", self.objects.as_bytes(), &mut Vec::new());
        status
    }
}

/// The edits that turn a branch with `earlier` into one with `status`. With no `earlier`, they replace all its files.
pub fn edits(git: &GitRepo, earlier: Option<&Status>, status: &Status) -> Result<Edits> {
    let mut edits = Edits { is_whole: earlier.is_none(), ..Edits::default() };
    let mut paths = Vec::new();
    let mut texts = Vec::new();
    for FileChange { path, text } in changed_files(earlier.unwrap_or(&Status::default()), status)? {
        if let Some(text) = text {
            paths.push(path);
            texts.push(text);
        } else {
            edits.files.insert(path, None);
        }
    }
    let blobs = git.store_blobs(&texts.iter().map(String::as_str).collect::<Vec<_>>())?;
    for (path, blob) in paths.into_iter().zip(blobs) {
        edits.files.insert(path, Some(blob));
    }
    Ok(edits)
}

struct FileChange {
    path: String,
    /// `None` deletes the file.
    text: Option<String>,
}

fn changed_files(earlier: &Status, status: &Status) -> Result<Vec<FileChange>> {
    let mut changes = vec![
        FileChange { path: SUMMARY_FILE.into(), text: Some(yaml::write(&status.summary)) },
        FileChange { path: README_FILE.into(), text: Some(readme(status)?) },
    ];
    let cluster_names: BTreeSet<_> = earlier.clusters.keys().chain(status.clusters.keys()).collect();
    for name in cluster_names {
        let current = status.clusters.get(name);
        if current != earlier.clusters.get(name) {
            let text = current.map(|(cluster, observed)| yaml::write(&cluster_object(cluster, observed)));
            changes.push(FileChange { path: format!("clusters/{name}.yaml"), text });
        }
    }
    for (key, binding) in map::changes(&earlier.bindings, &status.bindings) {
        let text = binding.map(|binding| yaml::write(&binding_object(key, binding)));
        changes.push(FileChange { path: binding_path(key), text });
    }
    Ok(changes)
}

/// A file in the tree's top folder.
pub fn read_file(tree: &dyn Tree, name: &str) -> Option<Vec<u8>> {
    let entry = tree.list("").ok()?.into_iter().find(|entry| entry.name == name)?;
    let EntryKind::File(blob) = entry.kind else { return None };
    tree.read(name, blob, yaml::FILE_LIMIT).ok()
}

pub fn read_summary(tree: &dyn Tree) -> Option<Summary> {
    let bytes = read_file(tree, SUMMARY_FILE)?;
    let value = yaml::read(SUMMARY_FILE, &bytes, &mut Vec::new()).pop()?.value;
    // A newer format must be recognised even if nothing else of it can be read.
    let format_version = value["formatVersion"].as_u64()?.try_into().ok()?;
    let fleet = text(&value["fleet"]).into();
    Some(serde_json::from_value(value).unwrap_or(Summary { format_version, fleet, ..Summary::default() }))
}

pub fn check_version(found: u32) -> Result<()> {
    ensure!(
        found <= FORMAT_VERSION,
        "the status is in format {found}, and this Flotilla reads up to {FORMAT_VERSION}; upgrade it"
    );
    Ok(())
}

/// Publishing replaces a branch's whole content, so the branch must not be another fleet's or hold a user's files.
pub fn check_ownership(tree: &dyn Tree, branch: &str, fleet: &str) -> Result<()> {
    let Some(summary) = read_summary(tree) else {
        let names: Vec<_> = tree.list("")?.into_iter().map(|entry| entry.name).collect();
        let is_unused = names.iter().all(|name| name == README_FILE);
        let has_status_files =
            names.iter().any(|name| ["bindings", SUMMARY_FILE, decisions::FILE].contains(&name.as_str()));
        ensure!(
            is_unused || has_status_files,
            "branch {branch} holds other files; choose another with --status-branch"
        );
        return Ok(());
    };
    check_version(summary.format_version)?;
    ensure!(
        summary.fleet == fleet,
        "branch {branch} holds the status of the fleet `{}`; choose another with --status-branch",
        summary.fleet
    );
    Ok(())
}
