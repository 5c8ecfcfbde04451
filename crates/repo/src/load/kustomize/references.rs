//! Takes a kustomization, and returns the fields in which it can name a file, a folder or an address.

use flotilla_core::json::{entries, items};
use serde_json::Value;

use super::inputs::FileRole;

pub struct Reference {
    /// A JSON pointer into the kustomization. The field need not exist.
    pub pointer: String,
    pub role: FileRole,
    /// The field may name another kustomization's folder.
    pub may_be_base: bool,
    /// The field may hold YAML itself.
    pub may_be_inline: bool,
}

impl Reference {
    fn file(pointer: String, role: FileRole) -> Self {
        Self { pointer, role, may_be_base: false, may_be_inline: false }
    }

    fn manifests(pointer: String) -> Self {
        Self::file(pointer, FileRole::Manifests)
    }

    fn or_base(self) -> Self {
        Self { may_be_base: true, ..self }
    }

    fn or_inline(self) -> Self {
        Self { may_be_inline: true, ..self }
    }
}

pub fn references(kustomization: &Value) -> Vec<Reference> {
    let mut found = Vec::new();
    for (field, value) in entries(kustomization) {
        // Go matches field names in any case.
        let name = field.to_lowercase();
        if name == "openapi" {
            found.push(Reference::manifests(format!("/{field}/path")));
        }
        for (index, item) in items(value).iter().enumerate() {
            let pointer = format!("/{field}/{index}");
            match name.as_str() {
                "resources" | "bases" | "components" => found.push(Reference::manifests(pointer).or_base()),
                "generators" | "transformers" | "validators" => {
                    found.push(Reference::manifests(pointer).or_base().or_inline());
                }
                "patchesstrategicmerge" => found.push(Reference::manifests(pointer).or_inline()),
                "crds" | "configurations" => found.push(Reference::manifests(pointer)),
                "patches" | "patchesjson6902" | "replacements" => found.push(Reference::manifests(pointer + "/path")),
                "configmapgenerator" | "secretgenerator" => found.extend(generator_references(&pointer, item)),
                _ => {}
            }
        }
    }
    found
}

fn generator_references(pointer: &str, generator: &Value) -> Vec<Reference> {
    let mut found = vec![Reference::file(format!("{pointer}/env"), FileRole::GeneratorEnv)];
    for (list, role) in [("envs", FileRole::GeneratorEnv), ("files", FileRole::GeneratorFile)] {
        for index in 0..items(&generator[list]).len() {
            found.push(Reference::file(format!("{pointer}/{list}/{index}"), role));
        }
    }
    found
}
