//! Reads what the `helm` program has stored of a release, in Secrets of its namespace.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::identity::Identity;
use flotilla_core::desired::Lookup;
use flotilla_core::desired::manifest::from_documents;
use flotilla_core::json::{is_blank, items, label, text};
use flotilla_core::vault::Vault;
use flotilla_core::yaml;
use serde_json::Value;

use crate::load::helm::template::Objects;

/// A Secret holds 1 MiB, which no real chart packs this well.
const UNPACKED_LIMIT: u64 = 128 << 20;

pub struct HelmInstall {
    pub(super) revision: u32,
    /// Its last install, upgrade or rollback has succeeded.
    pub(super) is_deployed: bool,
    pub(super) objects: Objects,
    values: Value,
    /// The Jobs and Pods among its hooks.
    pub hook_runs: Vec<Lookup>,
}

impl HelmInstall {
    /// `None` if Helm has no such release, or has uninstalled it.
    pub fn latest(secrets: &[Value]) -> Result<Option<Self>, String> {
        let revision = |secret: &Value| label(secret, "version").and_then(|number| number.parse::<u32>().ok());
        let Some((revision, secret)) =
            secrets.iter().filter_map(|one| Some((revision(one)?, one))).max_by_key(|one| one.0)
        else {
            return Ok(None);
        };
        let name = text(&secret["metadata"]["name"]);
        let status = label(secret, "status").unwrap_or_default();
        if status == "uninstalled" {
            return Ok(None);
        }
        if status.starts_with("pending") || status == "uninstalling" {
            return Err(format!("helm is at work on it, or was stopped half-way: its Secret {name} says {status}"));
        }
        let mut release = unpack(secret).ok_or_else(|| format!("helm's Secret {name} cannot be read"))?;
        let namespace = text(&secret["metadata"]["namespace"]);
        let mut hook_runs = Vec::new();
        for hook in items(&release["hooks"]) {
            for (identity, object) in objects(text(&hook["manifest"])).iter().filter(|(one, _)| one.kind.runs_once()) {
                let namespace = if identity.namespace.is_empty() { namespace } else { &identity.namespace };
                hook_runs.push(Lookup::new(
                    text(&object["apiVersion"]),
                    &identity.kind.kind,
                    namespace,
                    &identity.name,
                ));
            }
        }
        Ok(Some(Self {
            revision,
            is_deployed: status == "deployed",
            objects: objects(text(&release["manifest"])),
            values: release["config"].take(),
            hook_runs,
        }))
    }

    pub(super) fn has_values(&self, values: &Value) -> bool {
        self.values == *values || is_blank(&self.values) && is_blank(values)
    }
}

/// Helm encodes it once, and the Secret does again.
fn unpack(secret: &Value) -> Option<Value> {
    let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(text(&secret["data"]["release"])).ok()?).ok()?;
    let mut json = Vec::new();
    flate2::read::GzDecoder::new(packed.as_slice()).take(UNPACKED_LIMIT).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok().filter(Value::is_object)
}

/// What cannot be read is left out, so the release then counts as changed.
fn objects(manifest: &str) -> Objects {
    let documents = yaml::read("", manifest.as_bytes(), &mut Vec::new());
    let manifests = from_documents(documents, Vault::default(), &mut Vec::new());
    manifests.iter().map(|manifest| (Identity::of(&manifest.object), manifest.object.parse())).collect()
}
