//! Finds and reads the files that a HelmRelease's `valuesFiles` can name. Encrypted values come back as masks.

use std::sync::Arc;

use flotilla_core::api::values::{merge, step_matches};
use flotilla_core::api::variables::path_steps;
use flotilla_core::budget::Cost;
use flotilla_core::desired::config::Config;
use flotilla_core::desired::{ParsedFile, ValuesFile};
use flotilla_core::json::{entries, items};
use flotilla_core::paths::join;
use flotilla_core::vault::Vault;
use flotilla_core::yaml;
use serde_json::{Value, json};

use crate::load::files::{File, Files};
use crate::load::sops::{AgeKeys, is_encrypted};

/// Far above a file for each cluster.
const MATCH_LIMIT: usize = 10_000;

pub struct ReadValues {
    pub file: Arc<ValuesFile>,
    pub cost: Cost,
}

pub fn read(files: &mut Files, file: &File, keys: &AgeKeys) -> Result<ReadValues, String> {
    let bytes = files.read(file)?;
    let mut problems = Vec::new();
    let (mut documents, cost) = yaml::read_with_cost(&file.target, &bytes, &mut problems);
    files.budget.charge(&file.target, cost);
    if let Some(problem) = problems.iter().find(|problem| problem.is_error()) {
        return Err(format!("{}: {}", problem.at, problem.cause));
    }
    if documents.iter().any(|document| is_encrypted_whole(&document.value)) {
        return Err("sops has encrypted it whole; name it .yaml, and encrypt it again".into());
    }

    let mut vault = Vault::default();
    keys.mask_documents(&bytes, &mut documents, &mut vault);
    let mut values = json!({});
    for document in documents {
        if !document.value.is_object() {
            return Err(format!("{} is not a map of values", document.origin.at));
        }
        merge(&mut values, &document.value);
    }
    Ok(ReadValues { file: Arc::new(ValuesFile { values, vault }), cost })
}

/// sops encrypts a file whose format it does not know as the one string `data`, beside its own `sops` key.
fn is_encrypted_whole(document: &Value) -> bool {
    is_encrypted(document) && entries(document).count() == 2 && document["data"].is_string()
}

/// The paths from `root` that exist, and that some values of its variables would make `pattern` name.
pub fn matching(files: &mut Files, root: &str, pattern: &str) -> Result<Vec<String>, String> {
    let mut paths = vec![String::new()];
    for step in path_steps(pattern) {
        let mut next = Vec::new();
        for path in &paths {
            let Some(folder) = files.folder_if_any(&join(root, path))? else { continue };
            if step == ".." {
                next.push(join(path, &step));
            } else if step.contains("{{") {
                let entries = files.list(&folder)?;
                let names = entries.iter().map(|entry| &entry.name).filter(|name| step_matches(&step, name));
                next.extend(names.map(|name| join(path, name)));
            } else if files.look_up(&folder, &step)?.is_some() {
                next.push(join(path, &step));
            }
        }
        if next.len() > MATCH_LIMIT {
            return Err(format!("it could name more than {MATCH_LIMIT} files"));
        }
        paths = next;
    }
    Ok(paths)
}

/// A path that an override policy gives in `valuesFiles`.
#[derive(Clone, PartialEq)]
pub struct OverriddenPath {
    /// The name of the HelmRelease. Empty for any.
    pub release: String,
    pub pattern: String,
}

pub fn overridden_paths<'a>(parsed: impl Iterator<Item = &'a Arc<ParsedFile>>) -> Vec<OverriddenPath> {
    let mut found = Vec::new();
    for config in parsed.flat_map(|file| &file.configs) {
        let Config::Override(policy) = config else { continue };
        let patches = policy.spec.rules().flat_map(|rule| &rule.overriders.plaintext);
        for patch in patches.filter(|patch| patch.path.starts_with("/spec/valuesFiles")) {
            for entry in items(&patch.value).iter().chain([&patch.value]) {
                let Some(pattern) = entry.as_str().or(entry["path"].as_str()) else { continue };
                let names = policy.spec.resource_selectors.iter().map(|selector| selector.name.clone());
                found.extend(names.map(|release| OverriddenPath { release, pattern: pattern.into() }));
            }
        }
    }
    found
}
