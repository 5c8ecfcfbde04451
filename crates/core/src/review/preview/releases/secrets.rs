//! The keys of a Secret that change. Values are compared here, and never returned.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::facts::SecretChange;
use crate::api::identity::Identity;
use crate::json::entries;
use crate::review::preview::changes::Action;

/// `None` for an update that leaves the data as it is.
pub(super) fn change(identity: &Identity, action: Action, before: &Value, after: &Value) -> Option<SecretChange> {
    let old = stored_data(before);
    let new = stored_data(after);
    if action == Action::Update && old == new {
        return None;
    }
    let changed = old.iter().filter(|(key, value)| new.get(*key).is_some_and(|other| other != *value));
    Some(SecretChange {
        object: identity.to_string(),
        action,
        changed: changed.map(|(key, _)| key.clone()).collect(),
        added: new.keys().filter(|key| !old.contains_key(*key)).cloned().collect(),
        removed: old.keys().filter(|key| !new.contains_key(*key)).cloned().collect(),
    })
}

/// `data`, once the server has merged `stringData` into it.
fn stored_data(secret: &Value) -> BTreeMap<String, Value> {
    let mut data = BTreeMap::from_iter(entries(&secret["data"]).map(|(key, value)| (key.clone(), value.clone())));
    for (key, value) in entries(&secret["stringData"]) {
        let encoded = value.as_str().map_or_else(|| value.clone(), |plain| BASE64_STANDARD.encode(plain).into());
        data.insert(key.clone(), encoded);
    }
    data
}
