//! A member as one render sees it. Each object is read once, so that every run of Helm finds the same.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::identity::GroupKind;
use flotilla_core::api::marks::Stamp;
use flotilla_core::desired::Lookup;
use flotilla_core::json::{items, remove_key, strings};
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

/// Far above real charts, of which the busiest make a few dozen.
const LOOKUP_LIMIT: usize = 2000;

/// Reads one member, and never writes.
pub trait MemberReader: Send + Sync {
    /// The object or the list, or null if there is none. An error says why the member has not answered.
    fn lookup(&self, lookup: Lookup) -> BoxFuture<'static, Result<Value, String>>;
}

pub struct MemberView {
    reader: Arc<dyn MemberReader>,
    known: Mutex<BTreeMap<Lookup, Value>>,
}

impl MemberView {
    pub fn new(reader: Arc<dyn MemberReader>) -> Arc<Self> {
        Arc::new(Self { reader, known: Mutex::default() })
    }

    pub async fn get(&self, lookup: &Lookup) -> Result<Value, String> {
        let mut known = self.known.lock().await;
        if let Some(found) = known.get(lookup) {
            return Ok(found.clone());
        }
        if known.len() >= LOOKUP_LIMIT {
            return Err(format!("it looks up more than {LOOKUP_LIMIT} objects"));
        }
        let found = self.reader.lookup(lookup.clone()).await;
        let found = found.map_err(|cause| format!("{} cannot be looked up: {cause}", lookup.identity()))?;
        known.insert(lookup.clone(), found.clone());
        Ok(found)
    }

    pub fn get_blocking(&self, lookup: &Lookup) -> Result<Value, String> {
        Handle::current().block_on(self.get(lookup))
    }
}

/// Whether an object, or any of a list, holds values that must not be shown.
pub fn has_secrets(found: &Value) -> bool {
    GroupKind::of(found).is_secret() || Stamp::on(found).hidden || items(&found["items"]).iter().any(has_secrets)
}

/// Puts other values in the place of the secret ones.
pub fn scramble(found: &mut Value) {
    if let Some(Value::Array(list)) = found.get_mut("items") {
        for item in list {
            scramble(item);
        }
        return;
    }
    if !has_secrets(found) {
        return;
    }
    remove_key(found, "/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration");
    let is_encoded = GroupKind::of(found).is_secret();
    let is_revealing =
        |pointer: &str| !pointer.starts_with("/metadata/") && !["/apiVersion", "/kind", "/type"].contains(&pointer);
    let pointers: Vec<_> =
        strings(found).into_iter().map(|(pointer, _)| pointer).filter(|one| is_revealing(one)).collect();
    for pointer in pointers {
        let other = format!("flotilla-hidden-{}", pointer.rsplit('/').next().unwrap_or_default());
        if let Some(field) = found.pointer_mut(&pointer) {
            *field = if is_encoded { BASE64_STANDARD.encode(other) } else { other }.into();
        }
    }
}
