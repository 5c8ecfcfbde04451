//! What a change does to the versions of a CustomResourceDefinition.

use serde::Serialize;
use serde_json::Value;

use crate::json::{items, text};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VersionChanges {
    pub added: Vec<String>,
    pub dropped: Vec<String>,
    /// These two have only versions that both sides define.
    pub newly_served: Vec<String>,
    pub no_longer_served: Vec<String>,
    pub stored_before: Option<String>,
    pub stored_after: Option<String>,
}

impl VersionChanges {
    /// `before` is null for a new CRD.
    pub fn between(before: &Value, after: &Value) -> Self {
        let mut changes = Self { stored_before: stored(before), stored_after: stored(after), ..Self::default() };
        for old in versions(before) {
            let name = text(&old["name"]).to_owned();
            match counterpart(after, old) {
                None => changes.dropped.push(name),
                Some(new) if is_served(new) && !is_served(old) => changes.newly_served.push(name),
                Some(new) if is_served(old) && !is_served(new) => changes.no_longer_served.push(name),
                Some(_) => {}
            }
        }
        let added = versions(after).iter().filter(|new| counterpart(before, new).is_none());
        changes.added = added.map(|new| text(&new["name"]).to_owned()).collect();
        changes
    }

    pub fn is_empty(&self) -> bool {
        let lists = [&self.added, &self.dropped, &self.newly_served, &self.no_longer_served];
        lists.iter().all(|list| list.is_empty()) && self.stored_before == self.stored_after
    }

    /// An API server refuses a CRD that lacks one of the versions in its `status.storedVersions`.
    pub fn dropped_stored_version(&self) -> Option<&String> {
        self.stored_before.as_ref().filter(|stored| self.dropped.contains(stored))
    }
}

fn versions(crd: &Value) -> &[Value] {
    items(&crd["spec"]["versions"])
}

fn counterpart<'a>(crd: &'a Value, version: &Value) -> Option<&'a Value> {
    versions(crd).iter().find(|own| own["name"] == version["name"])
}

fn is_served(version: &Value) -> bool {
    version["served"] == true
}

fn stored(crd: &Value) -> Option<String> {
    let version = versions(crd).iter().find(|version| version["storage"] == true)?;
    Some(text(&version["name"]).to_owned())
}
