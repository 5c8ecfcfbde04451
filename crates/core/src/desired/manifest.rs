//! Telling manifests from other documents, and checking what every manifest must have.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::api::identity::{GroupKind, Identity};
use crate::api::object::Object;
use crate::api::{kinds, names};
use crate::digest::Digest;
use crate::json::{entries, field_path, items, strings, text};
use crate::problem::{Code, Findings, Problem};
use crate::vault::{CIPHERTEXT_START, Vault, is_ciphertext, is_masked};
use crate::yaml::{self, Document, Origin};

#[derive(Clone)]
pub struct Manifest {
    pub object: Object,
    pub digest: Digest,
    pub origin: Origin,
    /// What the object's masks stand for.
    pub vault: Arc<Vault>,
}

impl Manifest {
    /// Places each finding at its field's line. Returns whether there was no error among them.
    pub fn report(&self, findings: Findings, problems: &mut Vec<Problem>) -> bool {
        if findings.0.is_empty() {
            return true;
        }
        let is_valid = !findings.0.iter().any(|(_, problem)| problem.is_error());
        let object = self.written_identity();
        problems.extend(findings.0.into_iter().map(|(path, problem)| Problem {
            at: self.origin.locate(&path),
            cause: if path.is_empty() { problem.cause } else { format!("{path}: {}", problem.cause) },
            object: object.clone(),
            ..problem
        }));
        is_valid
    }

    /// The identity as the file has it, with no default namespace. `None` if the file does not name an object.
    pub(super) fn written_identity(&self) -> Option<Arc<Identity>> {
        let identity = Identity::of_head(&self.object);
        let Identity { kind, namespace, name } = &identity;
        let is_named = !kind.kind.is_empty() && names::is_path_segment(name);
        // Each of an object's problems repeats these, so a file must not be able to make them huge.
        let is_short = [&kind.group, &kind.kind, namespace, name].iter().all(|part| part.len() <= 253);
        (is_named && is_short).then(|| Arc::new(identity))
    }
}

/// The valid manifests, with Lists unpacked.
pub fn from_documents(documents: Vec<Document>, vault: Vault, problems: &mut Vec<Problem>) -> Vec<Manifest> {
    let mut manifests = unpack(documents, Arc::new(vault), problems);
    manifests.retain(|manifest| manifest.report(check(&manifest.object), problems));
    manifests
}

/// A file's manifests, with Lists unpacked, whether or not they are valid.
pub(crate) fn read_unchecked(file: &str, bytes: &[u8], problems: &mut Vec<Problem>) -> Vec<Manifest> {
    unpack(yaml::read(file, bytes, problems), Arc::default(), problems)
}

fn unpack(documents: Vec<Document>, vault: Arc<Vault>, problems: &mut Vec<Problem>) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for document in documents {
        let is_bare = ["apiVersion", "kind", "metadata"].iter().all(|key| document.value.get(key).is_none());
        if !is_bare {
            add(document, &vault, &mut manifests);
        } else if let Some(hint) = hint_if_manifest(&document.value) {
            // Skipping it would read as a deletion of the object that it was meant to be.
            problems.push(Problem::error(
                Code::NotAManifest,
                &document.origin.at,
                "this looks like a manifest, but is not one",
                hint,
            ));
        } else {
            let cause = "skipped: the document has no apiVersion, kind or metadata";
            problems.push(Problem::notice(
                Code::Unused,
                &document.origin.at,
                cause,
                "list the file in .flotillaignore to hide this",
            ));
        }
    }
    manifests
}

/// How to repair a document that has no apiVersion, kind or metadata, but looks as if it was meant to.
fn hint_if_manifest(value: &Value) -> Option<&'static str> {
    let is_manifest_key = |key: &str| ["apiversion", "kind", "metadata"].contains(&key.to_lowercase().trim());
    if items(value).iter().any(|item| item.get("apiVersion").is_some() && item.get("metadata").is_some()) {
        Some("separate objects with `---` lines, or wrap them in a List")
    } else if entries(value).filter(|(key, _)| is_manifest_key(key)).count() > 1 {
        Some("write apiVersion, kind and metadata in exactly this case")
    } else if text(value).starts_with("version https://git-lfs") {
        Some("commit the file itself, not a Git LFS pointer")
    } else if text(value).contains("apiVersion:") {
        Some("put a plain space after each colon")
    } else {
        None
    }
}

/// Adds a document, or the items of a List.
fn add(Document { mut value, origin }: Document, vault: &Arc<Vault>, manifests: &mut Vec<Manifest>) {
    let kind = text(&value["kind"]).to_owned();
    let has_items = value.get("items").is_some_and(|items| items.is_array() || items.is_null());
    if has_items && let Some(item_kind) = kind.strip_suffix("List") {
        let list = if let Value::Array(list) = value["items"].take() { list } else { Vec::new() };
        for (origin, mut item) in origin.items(list.len()).into_iter().zip(list) {
            // An API server's typed lists leave these two out of their items.
            if item.is_object() && item.get("kind").is_none() && item.get("apiVersion").is_none() {
                item["kind"] = item_kind.into();
                item["apiVersion"] = value["apiVersion"].clone();
            }
            add(Document { value: item, origin }, vault, manifests);
        }
        return;
    }
    manifests.push(Manifest { digest: Digest::of(&value), object: value.into(), origin, vault: vault.clone() });
}

fn check(object: &Value) -> Findings {
    let mut findings = Findings::default();
    let metadata = &object["metadata"];
    check_identity(object, &mut findings);
    for field in ["labels", "annotations"] {
        if !metadata[field].is_null() && !metadata[field].is_object() {
            findings.error(format!("metadata.{field}"), "not a map", "write `key: value` lines");
        }
        for (key, _) in entries(&metadata[field]).filter(|(_, value)| !value.is_string() && !value.is_null()) {
            findings.error(format!("metadata.{field}.{key}"), "not text", "put the value in quotes");
        }
    }
    // Each of these would give the object another identity, and so read as its deletion.
    if let Some(meant) = kinds::meant_by(&GroupKind::of(object)) {
        let group = if meant.group.is_empty() { "apiVersion v1".into() } else { format!("the group {}", meant.group) };
        findings.error("kind", "this apiVersion has no such kind", format!("did you mean {}, of {group}?", meant.kind));
    }
    if object.get("namespace").is_some() && metadata.get("namespace").is_none() {
        findings.error("namespace", "not a top-level field", "indent it under `metadata`");
    }
    if has_reserved_key(object) {
        findings.error("", format!("a key starts with `{RESERVED_KEY}`, which Flotilla cannot carry"), "rename it");
    }
    if let Some(pointer) = find_ciphertext(object) {
        let hint = "keep the file as sops wrote it; a chart takes encrypted values through `valuesFiles`";
        findings.error(field_path(&pointer), "ciphertext that Flotilla cannot decrypt here", hint);
    }
    findings
}

fn check_identity(object: &Value, findings: &mut Findings) {
    let mut require = |path: &str, value: &Value, is_valid: fn(&str) -> bool, hint: &str| match value {
        Value::Null => findings.error(path, "missing", format!("check its spelling and indentation; {hint}")),
        Value::String(text) if is_masked(text) => {
            let hint =
                "an object must be identifiable without the key; encrypt with `encrypted_regex: ^(data|stringData)$`";
            findings.error(path, "encrypted", hint);
        }
        Value::String(text) if is_valid(text) => {}
        Value::String(_) => findings.error(path, "not valid", hint),
        _ => findings.error(path, "not text", "put the value in quotes"),
    };
    let metadata = &object["metadata"];
    require("apiVersion", &object["apiVersion"], names::is_api_version, "write it like `v1` or `apps/v1`");
    require("kind", &object["kind"], names::is_kind, "write it like `Deployment`");
    require("metadata.name", &metadata["name"], names::is_path_segment, "give a fixed name with no `/` or `%`");
    let namespace = &metadata["namespace"];
    if !namespace.is_null() && namespace != "" {
        require("metadata.namespace", namespace, names::is_dns_label, "use lower case, digits and `-`");
    }
}

/// The JSON parser gives such keys a meaning of its own.
const RESERVED_KEY: &str = "$serde_json::private::";

fn has_reserved_key(value: &Value) -> bool {
    items(value).iter().any(has_reserved_key)
        || entries(value).any(|(key, inner)| key.starts_with(RESERVED_KEY) || has_reserved_key(inner))
}

/// The pointer of a value that is still encrypted. A Secret may hold one in base64, or within a whole file.
fn find_ciphertext(object: &Value) -> Option<String> {
    let is_secret = GroupKind::of(object).is_secret();
    // Most objects have none, and this test builds no pointers.
    if !is_secret && !holds_ciphertext(object) {
        return None;
    }
    let is_encrypted = |text: &str| is_ciphertext(text) || (is_secret && embeds_ciphertext(text));
    strings(object).into_iter().find(|(_, text)| is_encrypted(text)).map(|(pointer, _)| pointer)
}

fn embeds_ciphertext(text: &str) -> bool {
    let decoded = || BASE64_STANDARD.decode(text.replace('\n', "")).unwrap_or_default();
    text.contains(CIPHERTEXT_START) || String::from_utf8_lossy(&decoded()).contains(CIPHERTEXT_START)
}

fn holds_ciphertext(value: &Value) -> bool {
    is_ciphertext(text(value))
        || items(value).iter().chain(entries(value).map(|(_, field)| field)).any(holds_ciphertext)
}
