//! Reads a HelmRelease's values files, and merges values as Helm does. Encrypted values come back as masks.

use flotilla_core::budget::Cost;
use flotilla_core::json::{entries, map_at};
use flotilla_core::vault::Vault;
use flotilla_core::yaml;
use serde_json::{Value, json};

use crate::load::files::{File, Files};
use crate::load::sops::{AgeKeys, is_encrypted};

pub struct ValuesFile {
    pub values: Value,
    pub vault: Vault,
    pub cost: Cost,
}

impl ValuesFile {
    pub fn read(files: &mut Files, file: &File, keys: &AgeKeys) -> Result<Self, String> {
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
        Ok(Self { values, vault, cost })
    }
}

/// sops encrypts a file whose format it does not know as the one string `data`, beside its own `sops` key.
fn is_encrypted_whole(document: &Value) -> bool {
    is_encrypted(document) && entries(document).count() == 2 && document["data"].is_string()
}

/// Maps are merged key by key, and anything else is replaced whole.
pub fn merge(into: &mut Value, from: &Value) {
    for (key, value) in entries(from) {
        let existing = map_at(into, &[]).entry(key).or_insert(Value::Null);
        if existing.is_object() && value.is_object() {
            merge(existing, value);
        } else {
            *existing = value.clone();
        }
    }
}
