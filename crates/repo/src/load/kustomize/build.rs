//! Runs `kustomize build`.
//!
//! Takes a kustomization's inputs, and returns the build's output as one parsed file. A build runs again only when its
//! inputs change. The program sees masks in place of encrypted values.

use std::sync::Arc;

use flotilla_core::budget::Cost;
use flotilla_core::desired::{KUSTOMIZATION_NAMES, ParsedFile};
use flotilla_core::digest::Digest;
use flotilla_core::paths::join;
use flotilla_core::problem::{Code, Location, Problem};
use flotilla_core::vault::Vault;
use flotilla_core::yaml::{self, Origin};
use flotilla_system::programs::{Tool, ToolError, on_path};

use super::inputs::{COPY_FOLDER, FileRole, Inputs};
use super::redact::without_secrets;
use crate::load::files::Files;
use crate::load::sops::{AgeKeys, is_encrypted};
use crate::load::walk::Bundle;

/// A kustomization that the scan has accepted.
pub(super) struct Build<'a> {
    pub kustomization: &'a Bundle,
    pub inputs: Inputs,
}

/// In the methods, `contents` has the path and bytes of each input file.
impl Build<'_> {
    /// A failure that the same inputs would repeat is a problem in the parsed file, and is cached with it. A failure
    /// that may be transient is an `Err`.
    pub fn run_if_changed(
        &self,
        files: &Files,
        keys: &AgeKeys,
        cached: Option<Arc<ParsedFile>>,
    ) -> Result<Arc<ParsedFile>, String> {
        let Bundle { file, folder } = self.kustomization;
        let input_files = || self.inputs.files.values().map(|input| &input.file);
        let version = Digest::of(&(folder, &self.inputs.kustomizations, files.versions(input_files())?));
        if let Some(cached) = cached
            && cached.is_reusable_for(version)
        {
            return Ok(cached);
        }

        tracing::debug!("building {file}");
        let contents = files.read_all(input_files())?;
        let mut parsed = ParsedFile { path: file.clone(), version, ..ParsedFile::default() };
        parsed.cost.aliases = self.measure_aliases(&contents, &mut parsed.problems);
        if !parsed.problems.is_empty() || parsed.cost.is_too_high() {
            return Ok(Arc::new(parsed));
        }
        let mut vault = Vault::default();
        match self.run_kustomize(&contents, keys, &mut vault) {
            Ok(output) => add_output(&mut parsed, &output, vault),
            Err(ToolError::Refused(message)) if !self.inputs.has_remote => {
                let cause = format!("kustomize build fails: {}", without_secrets(&message, &self.inputs, &contents));
                let hint = "run `kustomize build` in this folder to see more";
                parsed.problems.push(Problem::error(Code::KustomizeFailed, &Location::file(file), cause, hint));
            }
            Err(fault) => return Err(without_secrets(&fault.to_string(), &self.inputs, &contents)),
        }
        Ok(Arc::new(parsed))
    }

    /// What the aliases in the manifests expand to. `kustomize` would expand them with no limit of its own.
    fn measure_aliases(&self, contents: &[(String, Vec<u8>)], problems: &mut Vec<Problem>) -> usize {
        let mut total = Cost::default();
        for (path, bytes) in contents {
            let is_yaml = self.inputs.files[path].role == FileRole::Manifests;
            let may_have_aliases = is_yaml && bytes.contains(&b'&') && bytes.contains(&b'*');
            if !may_have_aliases {
                continue;
            }
            let mut found = Vec::new();
            let (_, cost) = yaml::read_with_cost(path, bytes, &mut found);
            total.aliases += cost.aliases;
            // Whether the file is valid otherwise is for `kustomize` to say.
            if let Some(problem) = found.into_iter().find(|problem| problem.code == Code::TooManyAliases) {
                problems.push(problem);
            }
            if total.is_too_high() {
                break;
            }
        }
        total.aliases
    }

    fn run_kustomize(
        &self,
        contents: &[(String, Vec<u8>)],
        keys: &AgeKeys,
        vault: &mut Vault,
    ) -> Result<Vec<u8>, ToolError> {
        let mut tool = Tool::new("kustomize")?;
        if self.inputs.has_remote {
            tool = self.allow_fetching(tool);
        }
        for (path, bytes) in contents {
            // Only the kustomizations that the scan has checked may be there to be built.
            if KUSTOMIZATION_NAMES.iter().any(|name| path.rsplit('/').next() == Some(name)) {
                continue;
            }
            let masked = match self.inputs.files[path].role {
                FileRole::Manifests => mask_manifests(bytes, keys, vault),
                FileRole::GeneratorEnv => keys.mask_env_file(bytes, vault),
                FileRole::GeneratorFile => keys.mask_whole_file(path, bytes, vault),
            };
            tool.write(&join(COPY_FOLDER, path), masked.as_ref().map_or(bytes, |masked| masked.as_bytes()))?;
        }
        for (folder, kustomization) in &self.inputs.kustomizations {
            let path = join(COPY_FOLDER, &join(folder, KUSTOMIZATION_NAMES[0]));
            tool.write(&path, yaml::write(kustomization).as_bytes())?;
        }
        tool.run(["build", &join(COPY_FOLDER, &self.kustomization.folder)], b"")
    }

    fn allow_fetching(&self, tool: Tool) -> Tool {
        let mut tool = tool.with_network();
        tool.set("GIT_ALLOW_PROTOCOL", "https:ssh");
        tool.set("GIT_TERMINAL_PROMPT", "0");
        for program in ["git", "ssh"].into_iter().filter_map(on_path) {
            tool.allow_running(&program);
        }
        // ssh finds its keys and known hosts in the user's real home, whatever HOME says.
        if self.inputs.has_ssh_remote
            && let Some(home) = std::env::home_dir()
        {
            tool.allow_reading(&home.join(".ssh"));
        }
        tool
    }
}

fn add_output(parsed: &mut ParsedFile, output: &[u8], vault: Vault) {
    let (mut documents, cost) = yaml::read_with_cost(&parsed.path, output, &mut parsed.problems);
    // Lines of the output would mean nothing to someone who looks at the repository.
    let at = Location::file(&parsed.path);
    for document in &mut documents {
        document.origin = Origin::at(at.clone());
    }
    for problem in &mut parsed.problems {
        problem.at = at.clone();
    }
    parsed.cost = parsed.cost + cost;
    parsed.add(documents, vault);
}

/// `None` if the file is not encrypted.
fn mask_manifests(bytes: &[u8], keys: &AgeKeys, vault: &mut Vault) -> Option<String> {
    // Most files are plain, and need not be parsed here.
    if !String::from_utf8_lossy(bytes).contains("sops") {
        return None;
    }
    let mut documents = yaml::read("", bytes, &mut Vec::new());
    if !documents.iter().any(|document| is_encrypted(&document.value)) {
        return None;
    }
    keys.mask_documents(bytes, &mut documents, vault);
    Some(documents.iter().map(|document| format!("---\n{}", yaml::write(&document.value))).collect())
}
