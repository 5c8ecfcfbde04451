//! The files that one build reads. Only these are given to `kustomize`, so it can read nothing else.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::load::files::File;

/// Where the inputs are copied to, within the scratch folder of `kustomize`.
pub const COPY_FOLDER: &str = "repository";

#[derive(Default)]
pub struct Inputs {
    /// By folder. They are written out as they were parsed, so that `kustomize` sees exactly what was checked.
    pub kustomizations: BTreeMap<String, Value>,
    /// By path from the top of the tree.
    pub files: BTreeMap<String, InputFile>,
    /// The references lead back to the kustomization that is built.
    pub is_own_base: bool,
    pub has_remote: bool,
    pub has_ssh_remote: bool,
}

pub struct InputFile {
    pub file: File,
    pub role: FileRole,
}

/// How `kustomize` reads a file, which decides how its encrypted values are masked.
#[derive(Clone, Copy, PartialEq)]
pub enum FileRole {
    Manifests,
    /// `KEY=value` lines, in a generator's `envs`.
    GeneratorEnv,
    /// One whole value, in a generator's `files`.
    GeneratorFile,
}

impl Inputs {
    /// A file that is used in several ways keeps its last role in a generator.
    pub(super) fn add(&mut self, file: File, role: FileRole) {
        let input = self.files.entry(file.path.clone()).or_insert(InputFile { file, role });
        if role != FileRole::Manifests {
            input.role = role;
        }
    }
}
