//! Reads files that sops has encrypted.
//!
//! Each encrypted value becomes a mask, and what it decrypts to goes to a vault. A mask depends only on the ciphertext,
//! so a plan is the same with and without the keys. If decryption fails, the vault is marked as locked.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::anyhow;
use flotilla_core::digest::Digest;
use flotilla_core::json::{remove_key, strings};
use flotilla_core::vault::{CIPHERTEXT_START, Cause, Locked, Vault, is_ciphertext, mask, with_length};
use flotilla_core::yaml::{self, Document};
use flotilla_system::programs::{Tool, ToolError};
use serde_json::Value;

const KEY_VARIABLE: &str = "SOPS_AGE_KEY";

/// Where the operator keeps the age keys. The keys themselves are read at each use.
#[derive(Clone, Debug, Default)]
pub struct AgeKeys {
    pub file: Option<PathBuf>,
}

impl AgeKeys {
    /// Masks the `documents` that were parsed from `bytes`, a YAML or JSON file. Plain documents stay as they are.
    pub(super) fn mask_documents(&self, bytes: &[u8], documents: &mut [Document], vault: &mut Vault) {
        if !documents.iter().any(|document| is_encrypted(&document.value)) {
            return;
        }
        let decrypted = self.decrypt_documents(bytes, documents.len());
        for (index, document) in documents.iter_mut().enumerate() {
            let plain = decrypted.as_ref().ok().map(|decrypted| &decrypted[index].value);
            mask_document(&mut document.value, plain, vault);
        }
        if let Err(locked) = decrypted {
            vault.locked.get_or_insert(locked);
        }
    }

    /// The `KEY=value` lines of a generator's file, masked. `None` if the file is not encrypted.
    pub(super) fn mask_env_file(&self, bytes: &[u8], vault: &mut Vault) -> Option<String> {
        let text = str::from_utf8(bytes).ok().filter(|text| has_dotenv_mac(text))?;
        let plain = match self.decrypt(bytes, "dotenv") {
            Ok(plain) => Some(String::from_utf8_lossy(&plain).into_owned()),
            Err(locked) => {
                vault.locked.get_or_insert(locked);
                None
            }
        };
        let mut masked = String::new();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            if key.starts_with("sops_") || key.starts_with('#') {
                continue;
            }
            if !is_ciphertext(value) {
                masked += &format!("{key}={value}\n");
                continue;
            }
            let mask = mask_of(value);
            masked += &format!("{key}={mask}\n");
            if let Some(real) = plain.as_deref().and_then(|plain| env_value(plain, key)) {
                vault.put(mask, &real.into());
            }
        }
        Some(masked)
    }

    /// One mask for the whole of a generator's file. `None` if the file is not encrypted.
    pub(super) fn mask_whole_file(&self, path: &str, bytes: &[u8], vault: &mut Vault) -> Option<String> {
        let format = encrypted_format(path, bytes)?;
        let mask = mask_of(&Digest::of_bytes(bytes).to_string());
        match self.decrypt(bytes, format) {
            Ok(plain) => vault.put_bytes(mask.clone(), &plain),
            Err(locked) => vault.locked = Some(locked),
        }
        Some(mask)
    }

    fn decrypt_documents(&self, bytes: &[u8], expected_count: usize) -> Result<Vec<Document>, Locked> {
        let text = yaml::decode(bytes).unwrap_or_default();
        let format = if text.trim_start().starts_with('{') { "json" } else { "yaml" };
        let plain = self.decrypt(text.as_bytes(), format)?;
        let documents = yaml::read("", &plain, &mut Vec::new());
        if documents.len() != expected_count {
            return Err(Locked::Failed("what it decrypts to cannot be read".into()));
        }
        Ok(documents)
    }

    fn decrypt(&self, bytes: &[u8], format: &str) -> Result<Vec<u8>, Locked> {
        let inline_key = std::env::var_os(KEY_VARIABLE).filter(|key| !key.is_empty());
        if self.file.is_none() && inline_key.is_none() {
            return Err(Locked::NoKey);
        }
        self.run_sops(inline_key, bytes, format).map_err(|fault| Locked::Failed(explain_failure(fault)))
    }

    /// The plain text passes only through a pipe, and never reaches the disk.
    fn run_sops(&self, inline_key: Option<OsString>, bytes: &[u8], format: &str) -> Result<Vec<u8>, ToolError> {
        let mut sops = Tool::new("sops")?;
        sops.set("SOPS_DISABLE_VERSION_CHECK", "true");
        if let Some(key) = inline_key {
            sops.set(KEY_VARIABLE, key);
        }
        if let Some(file) = &self.file {
            let path = file.canonicalize().map_err(|error| anyhow!("cannot read {}: {error}", file.display()))?;
            sops.allow_reading(&path);
            sops.set("SOPS_AGE_KEY_FILE", path);
        }
        sops.run(["--decrypt", "--input-type", format, "--output-type", format, "/dev/stdin"], bytes)
    }
}

/// sops's own message is not passed on, since it can quote a key or a value.
fn explain_failure(fault: ToolError) -> String {
    match fault {
        ToolError::Refused(message) if message.contains("data key") => {
            "none of the age keys is among its recipients".into()
        }
        ToolError::Refused(message) if message.contains("MAC") => {
            "it was edited without sops, so its MAC does not match".into()
        }
        ToolError::Refused(_) => "sops refuses the file; run `sops decrypt` on it to see why".into(),
        unavailable => unavailable.brief(),
    }
}

pub(super) fn is_encrypted(document: &Value) -> bool {
    document["sops"].get("mac").is_some()
}

fn has_dotenv_mac(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("sops_mac="))
}

/// The `--input-type` for a file, or `None` if the file is not encrypted. As in sops, the file's name decides.
fn encrypted_format(path: &str, bytes: &[u8]) -> Option<&'static str> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.contains(CIPHERTEXT_START))?;
    let extension = path.rsplit('.').next();
    if extension == Some("ini") && text.contains("[sops]") {
        return Some("ini");
    }
    if has_dotenv_mac(text) {
        return Some("dotenv");
    }
    if !yaml::read("", bytes, &mut Vec::new()).iter().any(|document| is_encrypted(&document.value)) {
        return None;
    }
    match extension {
        Some("yaml" | "yml") => Some("yaml"),
        Some("json") => Some("json"),
        _ => Some("binary"),
    }
}

fn env_value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
}

/// `plain` is the decrypted document, if there is one.
fn mask_document(document: &mut Value, plain: Option<&Value>, vault: &mut Vault) {
    remove_key(document, "", "sops");
    drop_comments(document);
    let masks: Vec<_> = strings(document)
        .into_iter()
        .filter(|(_, text)| is_ciphertext(text))
        .map(|(pointer, ciphertext)| (pointer, mask_of(ciphertext)))
        .collect();
    for (pointer, mask) in masks {
        if let Some(real) = plain.and_then(|plain| plain.pointer(&pointer)) {
            vault.put(mask.clone(), real);
        }
        if let Some(field) = document.pointer_mut(&pointer) {
            *field = mask.into();
        }
    }
}

/// A ciphertext reads `ENC[AES256_GCM,data:BASE64,iv:…,tag:…,type:str]`, which tells the value's type and length.
fn mask_of(ciphertext: &str) -> String {
    let same_type: Value = match ciphertext.rsplit_once(",type:").map(|(_, type_name)| type_name) {
        Some("int]" | "float]") => 0.into(),
        Some("bool]") => false.into(),
        _ => "".into(),
    };
    let base64 = ciphertext.split([':', ',']).nth(2).unwrap_or_default().trim_end_matches('=');
    with_length(mask(Cause::Sealed, &same_type, Digest::of_bytes(ciphertext)), base64.len() * 3 / 4)
}

/// Within a list, sops keeps a comment as an item, which would shift the items after it.
fn drop_comments(value: &mut Value) {
    let is_comment =
        |item: &Value| item.as_str().is_some_and(|text| is_ciphertext(text) && text.ends_with("type:comment]"));
    match value {
        Value::Array(list) => {
            list.retain(|item| !is_comment(item));
            for item in list {
                drop_comments(item);
            }
        }
        Value::Object(map) => {
            for field in map.values_mut() {
                drop_comments(field);
            }
        }
        _ => {}
    }
}
