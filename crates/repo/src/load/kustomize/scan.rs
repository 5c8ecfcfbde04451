//! Follows a kustomization's references, without running `kustomize`.
//!
//! Takes a folder, and returns the [`Inputs`] of its build. If the scan finds no problem, the build names nothing
//! outside the repository except the remote bases that the operator allows, and does not run Helm.

use std::collections::BTreeSet;

use flotilla_core::desired::KUSTOMIZATION_NAMES;
use flotilla_core::json::{entries, items};
use flotilla_core::paths::{is_within, join};
use flotilla_core::problem::{Code, Location, Problem, clipped};
use flotilla_core::yaml::{self, Document, Origin};
use serde_json::Value;

use super::inputs::{FileRole, Inputs};
use super::references::{Reference, references};
use super::remote::{self, is_remote};
use crate::load::files::{File, Files, Resolved};
use crate::load::sops::is_encrypted;
use crate::source::{Address, EntryKind};

/// Bounds the search, however kustomizations refer to each other.
const BASE_LIMIT: usize = 1000;

pub struct Scanned {
    /// Incomplete if there are problems, or if the revision's budget has run out.
    pub inputs: Inputs,
    pub problems: Vec<Problem>,
}

/// `folder` must have no links in it.
pub fn scan(files: &mut Files, folder: &str, allow_remote: bool) -> Scanned {
    let mut scanner = Scanner {
        files,
        allow_remote,
        pending_folders: vec![folder.to_owned()],
        inputs: Inputs::default(),
        problems: Vec::new(),
    };
    scanner.run(folder);
    Scanned { inputs: scanner.inputs, problems: scanner.problems }
}

struct Scanner<'a, 'tree> {
    files: &'a mut Files<'tree>,
    allow_remote: bool,
    pending_folders: Vec<String>,
    inputs: Inputs,
    problems: Vec<Problem>,
}

/// What an accepted reference names.
enum Referent {
    File(File),
    /// The folder of another kustomization, with links resolved.
    Base(String),
    Remote,
}

struct Refusal {
    cause: String,
    hint: &'static str,
}

impl Refusal {
    fn new(cause: impl Into<String>, hint: &'static str) -> Self {
        Self { cause: cause.into(), hint }
    }
}

impl Scanner<'_, '_> {
    fn run(&mut self, top: &str) {
        let mut seen = BTreeSet::new();
        while let Some(folder) = self.pending_folders.pop() {
            if self.files.budget.is_exhausted() {
                return;
            }
            if !seen.insert(folder.clone()) {
                self.inputs.is_own_base |= folder == top;
                continue;
            }
            let Document { value: mut kustomization, origin, .. } = match self.read_kustomization(&folder) {
                Ok(document) => document,
                Err(problems) => {
                    self.problems.extend(problems);
                    continue;
                }
            };
            if seen.len() > BASE_LIMIT {
                let cause = format!("one build refers to more than {BASE_LIMIT} kustomizations");
                self.problems.push(Problem::error(Code::LimitExceeded, &origin.at, cause, "split it"));
                return;
            }
            for reference in references(&kustomization) {
                let Some(Value::String(entry)) = kustomization.pointer_mut(&reference.pointer) else { continue };
                if let Err(Refusal { cause, hint }) = self.follow(&folder, &reference, entry) {
                    let at = origin.locate(&reference.pointer.replace('/', "."));
                    self.problems.push(Problem::error(Code::KustomizeFailed, &at, cause, hint));
                }
            }
            self.check_plugins(&folder, &kustomization, &origin);
            self.inputs.kustomizations.insert(folder, kustomization);
        }
    }

    fn read_kustomization(&mut self, folder: &str) -> Result<Document, Vec<Problem>> {
        let error = |path: &str, cause: &str, hint: &str| {
            vec![Problem::error(Code::KustomizeFailed, &Location::file(path), cause, hint)]
        };
        let listed = self.files.list(folder).map_err(|cause| error(folder, &cause, ""))?;
        let names: Vec<_> =
            KUSTOMIZATION_NAMES.into_iter().filter(|name| listed.iter().any(|entry| entry.name == *name)).collect();
        let [name] = names[..] else {
            let cause = "the folder must have exactly one kustomization file";
            return Err(error(folder, cause, "or list its files instead"));
        };

        let path = join(folder, name);
        let bytes = self.files.find_and_read(folder, name);
        let bytes = bytes.map_err(|cause| error(&path, &format!("cannot read the file: {cause}"), ""))?;
        let mut problems = Vec::new();
        let (mut documents, cost) = yaml::read_with_cost(&path, &bytes, &mut problems);
        self.files.budget.charge(&path, cost);
        if problems.iter().any(Problem::is_error) {
            return Err(problems);
        }
        if documents.len() != 1 || !is_map_with_ascii_keys(&documents[0].value) {
            return Err(error(&path, "not a kustomization", "write one document, with `resources`"));
        }
        let document = documents.remove(0);
        if is_encrypted(&document.value) {
            let hint = "put its secrets in a generator's file, and encrypt that";
            return Err(error(&path, "a kustomization cannot be encrypted", hint));
        }
        Ok(document)
    }

    /// Adds what `entry` names to the inputs. May rewrite `entry`, to name the same base in the scratch folder.
    fn follow(&mut self, folder: &str, reference: &Reference, entry: &mut String) -> Result<(), Refusal> {
        if reference.may_be_inline && looks_inline(entry) {
            return check_inline(entry);
        }
        let path = match entry.split_once('=') {
            Some((_key, path)) if reference.role == FileRole::GeneratorFile => path,
            _ => entry.as_str(),
        };
        let referent = self.resolve(folder, path, reference).map_err(|Refusal { cause, hint }| {
            let without_login = Address::Url(path.into()).shown();
            Refusal::new(format!("cannot use `{}`: {cause}", clipped(&without_login, 200)), hint)
        })?;
        match referent {
            Referent::File(file) => self.inputs.add(file, reference.role),
            Referent::Remote => {
                self.inputs.has_remote = true;
                self.inputs.has_ssh_remote |= remote::is_ssh(path);
            }
            Referent::Base(base) => {
                // The scratch folder has no links, so a reference through a link must name where the link led.
                let goes_through_link = join_within("", &join(folder, path)).as_ref() != Some(&base);
                if goes_through_link {
                    let depth = folder.split('/').filter(|step| !step.is_empty()).count();
                    *entry = format!("./{}{base}", "../".repeat(depth));
                }
                self.pending_folders.push(base);
            }
        }
        Ok(())
    }

    fn resolve(&mut self, folder: &str, path: &str, reference: &Reference) -> Result<Referent, Refusal> {
        if path.to_lowercase().contains("file://") {
            return Err(Refusal::new("it leads outside the repository", "copy it in, or add it as a submodule"));
        }
        if is_remote(path) {
            if !self.allow_remote {
                let hint = "copy it into the repository, or pass --allow-remote-bases";
                return Err(Refusal::new("remote bases are off", hint));
            }
            remote::check(path).map_err(|(cause, hint)| Refusal::new(cause, hint))?;
            return Ok(Referent::Remote);
        }
        let Resolved { target, kind } =
            self.files.resolve(folder, path).map_err(|cause| Refusal::new(cause, "correct the path"))?;
        match kind {
            EntryKind::Folder if reference.may_be_base => {
                if is_within(folder, &target) {
                    let hint = "move the base to a folder beside it";
                    return Err(Refusal::new("a kustomization cannot have a base around it", hint));
                }
                Ok(Referent::Base(target))
            }
            EntryKind::File(blob) => match join_within(folder, path) {
                Some(path) => Ok(Referent::File(File { path, target, blob })),
                None => Err(Refusal::new("the file is outside the kustomization's folder", "make its folder a base")),
            },
            _ => Err(Refusal::new("it is not a file", "correct the path")),
        }
    }

    fn check_plugins(&mut self, folder: &str, kustomization: &Value, origin: &Origin) {
        for (field, _) in entries(kustomization).filter(|(_, value)| !items(value).is_empty()) {
            match field.to_lowercase().as_str() {
                "helmcharts" | "helmchartinflationgenerator" => {
                    let at = origin.locate(field);
                    self.problems.push(Problem::error(
                        Code::KustomizeFailed,
                        &at,
                        "Kustomize may not run Helm",
                        "use a HelmRelease",
                    ));
                }
                // A plugin's settings can name any file of the folder.
                "generators" | "transformers" | "validators" => {
                    if let Err(cause) = self.add_whole_folder(folder) {
                        let cause = format!("cannot read the folder: {cause}");
                        self.problems.push(Problem::error(Code::FileUnreadable, &origin.locate(field), cause, ""));
                    }
                }
                _ => {}
            }
        }
    }

    fn add_whole_folder(&mut self, folder: &str) -> Result<(), String> {
        for file in self.files.all_in(folder)? {
            self.inputs.add(File { path: join(folder, &file.path), ..file }, FileRole::Manifests);
        }
        Ok(())
    }
}

/// Go matches field names after Unicode folding, so another key could hide a reference from this scan.
fn is_map_with_ascii_keys(value: &Value) -> bool {
    value.is_object() && entries(value).all(|(key, _)| key.is_ascii())
}

fn looks_inline(entry: &str) -> bool {
    entry.contains('\n') || entry.trim_start().starts_with('{')
}

/// `kustomize` takes an entry that it cannot parse for a path or an address, so inline YAML must be harmless as either.
fn check_inline(entry: &str) -> Result<(), Refusal> {
    let leaves_folder = entry.starts_with('/') || join_within("", entry).is_none();
    if leaves_folder || remote::starts_like_address(entry) {
        // The entry is not quoted, since a patch may hold a Secret's values.
        let cause = "kustomize could take this entry for a path that leads outside its folder";
        return Err(Refusal::new(cause, "move the YAML to a file, and name that file"));
    }
    Ok(())
}

/// Joins `path` to `folder` by its text alone. `None` if a `..` leaves the folder.
fn join_within(folder: &str, path: &str) -> Option<String> {
    let mut steps = Vec::new();
    for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
        if step == ".." {
            steps.pop()?;
        } else {
            steps.push(step);
        }
    }
    Some(join(folder, &steps.join("/")))
}
