//! Takes a message of `kustomize`, and returns it without the build's secrets.
//!
//! The program quotes whole objects and single values. The message is cut off where an object starts, and each word of
//! a value that may be secret is replaced.

use std::cmp::Reverse;

use flotilla_core::json::{items, strings, text};
use flotilla_core::problem::clipped;
use flotilla_core::yaml;
use serde_json::Value;

use super::inputs::{COPY_FOLDER, FileRole, Inputs};

/// How an object starts, when Go prints it as a map, as JSON or as YAML.
const OBJECT_STARTS: [&str; 5] = ["map[", "{", "apiVersion:", "data:", "Data:"];
/// Replacing shorter words would make the message unreadable.
const SHORTEST_HIDDEN_WORD: usize = 4;

/// `contents` has the path and bytes of each input file.
pub fn without_secrets(message: &str, inputs: &Inputs, contents: &[(String, Vec<u8>)]) -> String {
    let message = match OBJECT_STARTS.iter().filter_map(|start| message.find(start)).min() {
        Some(start) => format!("{}…", &message[..start]),
        None => message.to_owned(),
    };
    let mut message = clipped(&message, 20_000).replace(&format!("{COPY_FOLDER}/"), "");

    let secrets = possible_secrets(inputs, contents);
    let mut words: Vec<_> = secrets.iter().flat_map(|secret| secret.split([' ', '\n', '"', '\\'])).collect();
    words.retain(|word| word.len() >= SHORTEST_HIDDEN_WORD);
    // The longest first, or replacing a short word would leave the rest of a longer one that contains it.
    words.sort_by_key(|word| Reverse(word.len()));
    for word in words {
        message = message.replace(word, "***");
    }
    clipped(&message, 700)
}

fn possible_secrets(inputs: &Inputs, contents: &[(String, Vec<u8>)]) -> Vec<String> {
    let secret_generators: String =
        inputs.kustomizations.values().map(|kustomization| kustomization["secretGenerator"].to_string()).collect();
    let mut secrets = Vec::new();
    for (path, bytes) in contents {
        let file_name = path.rsplit('/').next().unwrap_or(path);
        if inputs.files[path].role == FileRole::Manifests {
            secrets.extend(secrets_in_yaml(bytes));
        } else if secret_generators.contains(file_name) {
            secrets.extend(String::from_utf8_lossy(bytes).lines().map(without_key));
        }
    }
    for kustomization in inputs.kustomizations.values() {
        secrets.extend(secrets_in_yaml(kustomization.to_string().as_bytes()));
        let patches = items(&kustomization["patches"]).iter().map(|patch| &patch["patch"]);
        for inline_patch in patches.chain(items(&kustomization["patchesStrategicMerge"])) {
            secrets.extend(secrets_in_yaml(text(inline_patch).as_bytes()));
        }
    }
    secrets
}

fn secrets_in_yaml(bytes: &[u8]) -> Vec<String> {
    let mut secrets = Vec::new();
    for document in yaml::read("", bytes, &mut Vec::new()) {
        for (pointer, value) in strings(&document.value) {
            if may_be_secret(&document.value, &pointer) {
                secrets.push(value.to_owned());
                secrets.push(without_key(value));
            }
        }
    }
    secrets
}

fn may_be_secret(document: &Value, pointer: &str) -> bool {
    match pointer.split('/').nth(1) {
        Some("data" | "stringData") => document["kind"] == "Secret",
        Some("secretGenerator") => pointer.contains("/literals"),
        // A list is a JSON patch, which does not tell what kind it is for.
        _ => document.is_array() && pointer.contains("/value"),
    }
}

/// The value of a `KEY=value` line, or else the whole line.
fn without_key(line: &str) -> String {
    line.split_once('=').map_or(line, |(_, value)| value).to_owned()
}
