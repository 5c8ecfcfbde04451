//! Runs `kustomize build`.
//!
//! Takes the kustomizations that the walk has found, and returns each build's output as one parsed file. A build runs
//! again only when its inputs change. The program sees masks in place of encrypted values.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_core::budget::Cost;
use flotilla_core::desired::ParsedFile;
use flotilla_core::digest::Digest;
use flotilla_core::paths::join;
use flotilla_core::problem::{Code, Location, Problem};
use flotilla_core::vault::Vault;
use flotilla_core::yaml::{self, Origin};
use flotilla_system::programs::{Tool, ToolError, on_path};

use super::inputs::{COPY_FOLDER, FileRole, Inputs};
use super::redact::without_secrets;
use super::scan::scan;
use crate::load::files::Files;
use crate::load::settings::LoadSettings;
use crate::load::sops::{AgeKeys, is_encrypted};
use crate::load::walk::{Bundle, KUSTOMIZATION_NAMES};

/// A kustomization that the scan has accepted.
struct Build<'a> {
    kustomization: &'a Bundle,
    inputs: Inputs,
}

/// Builds each kustomization that is not a base of another. Earlier outputs are taken from `cached`, by path.
pub(crate) fn build_all(
    files: &mut Files,
    kustomizations: &[Bundle],
    settings: &LoadSettings,
    cached: &mut HashMap<String, Arc<ParsedFile>>,
    problems: &mut Vec<Problem>,
) -> Vec<Arc<ParsedFile>> {
    let mut builds = Vec::new();
    let mut bases = BTreeSet::new();
    for kustomization in kustomizations {
        let scanned = scan(files, &kustomization.folder, settings.allow_remote_bases);
        bases.extend(scanned.inputs.kustomizations.keys().filter(|folder| **folder != kustomization.folder).cloned());
        if scanned.problems.is_empty() {
            builds.push(Build { kustomization, inputs: scanned.inputs });
        }
        problems.extend(scanned.problems);
    }

    // In a circle, every kustomization is a base, so no build reaches any of them. After a failed scan, a base may be
    // unreached only because the kustomization that uses it has failed.
    let all_scans_passed = builds.len() == kustomizations.len();
    let top_builds = builds.iter().filter(|build| !bases.contains(&build.kustomization.folder));
    let reached: BTreeSet<_> = top_builds.flat_map(|build| build.inputs.kustomizations.keys()).collect();

    let mut outputs = Vec::new();
    for build in &builds {
        if files.budget.is_exhausted() {
            break;
        }
        let Bundle { file, folder } = build.kustomization;
        let at = Location::file(file);
        if all_scans_passed && !reached.contains(folder) {
            problems.push(Problem::error(
                Code::KustomizeFailed,
                &at,
                "kustomizations refer to each other in a circle",
                "remove one reference",
            ));
            continue;
        }
        if bases.contains(folder) {
            continue;
        }
        if build.inputs.kustomizations[folder]["kind"] == "Component" {
            problems.push(Problem::notice(Code::Unused, &at, "skipped: no kustomization uses this component", ""));
            continue;
        }
        match build.run_if_changed(files, &settings.age_keys, cached.remove(file)) {
            Ok(parsed) => {
                files.budget.charge(file, parsed.cost);
                outputs.push(parsed);
            }
            Err(cause) => {
                problems.push(Problem::error(Code::KustomizeFailed, &at, format!("cannot build it: {cause}"), ""))
            }
        }
    }
    outputs
}

/// In the methods, `contents` has the path and bytes of each input file.
impl Build<'_> {
    /// A failure that the same inputs would repeat is a problem in the parsed file, and is cached with it. A failure
    /// that may be transient is an `Err`.
    fn run_if_changed(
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
