//! Where a HelmRelease takes values from, and how they are merged.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::names::is_dns_subdomain;
use super::variables;
use crate::json::{entries, map_at};
use crate::problem::Findings;

const TARGET_DEPTH_LIMIT: usize = 32;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a path, or a map with `path` and `optional`")]
pub enum ValuesFileRef {
    Path(String),
    Detailed {
        path: String,
        #[serde(default)]
        optional: bool,
    },
}

impl ValuesFileRef {
    /// It may have cluster variables.
    pub fn path(&self) -> &str {
        match self {
            Self::Path(path) | Self::Detailed { path, .. } => path,
        }
    }

    pub fn is_optional(&self) -> bool {
        matches!(self, Self::Detailed { optional: true, .. })
    }

    pub fn has_variables(&self) -> bool {
        variables::between_variables(self.path()).len() > 1
    }
}

/// Whether some values of its variables make `pattern` equal `name`. Both are one step of a path.
pub fn step_matches(pattern: &str, name: &str) -> bool {
    let pieces: Vec<_> = variables::between_variables(pattern).into_iter().map(regex::escape).collect();
    regex::Regex::new(&format!("^{}$", pieces.join(".*"))).is_ok_and(|pattern| pattern.is_match(name))
}

/// A ConfigMap or Secret in the HelmRelease's namespace: the repository's, or else each member's.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ValuesFrom {
    pub kind: ValuesKind,
    pub name: String,
    #[serde(default = "default_values_key")]
    pub values_key: String,
    /// Sets this one value, such as `auth.password`, to the key's text.
    pub target_path: Option<String>,
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum ValuesKind {
    ConfigMap,
    Secret,
}

impl ValuesKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
        }
    }
}

fn default_values_key() -> String {
    "values.yaml".into()
}

impl ValuesFrom {
    pub(super) fn validate(&self, root: &str, findings: &mut Findings) {
        let has_variables = variables::between_variables(&self.name).len() > 1;
        if !has_variables && !is_dns_subdomain(&self.name) {
            findings.error(format!("{root}.name"), "not a name", "use lower case, digits, `-` and `.`");
        }
        let Some(keys) = self.target_keys() else { return };
        if keys.len() > TARGET_DEPTH_LIMIT || keys.iter().any(|key| key.is_empty() || key.contains('[')) {
            let hint = "write keys with dots between them, and `\\.` for a dot in a key; lists cannot be indexed";
            findings.error(format!("{root}.targetPath"), "not a path of keys", hint);
        }
    }

    pub fn target_keys(&self) -> Option<Vec<String>> {
        let marked = self.target_path.as_ref()?.replace("\\.", "\0");
        Some(marked.split('.').map(|key| key.replace('\0', ".")).collect())
    }
}

/// As Helm merges values files: maps key by key, and anything else whole.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_stands_for_any_text_and_the_rest_for_itself() {
        assert!(step_matches("{{cluster.name}}.yaml", "eu1.yaml"));
        assert!(step_matches("v-{{ cluster.region }}-{{cluster.name}}.yaml", "v-eu-a.yaml"));
        assert!(!step_matches("{{cluster.name}}.yaml", "eu1-yaml"));
        assert!(!step_matches("a.yaml", "b.yaml"));
    }
}
