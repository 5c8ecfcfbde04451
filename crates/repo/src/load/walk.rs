//! Decides which files of a tree are read.
//!
//! Takes the folder that `--path` names, and returns the manifests, kustomizations and charts below it. Hidden entries
//! and those in a `.flotillaignore` are skipped. A folder that cannot be read is an error, and never counts as empty.

use flotilla_core::paths::{is_within, join};
use flotilla_core::problem::{Code, Location, Problem};
use flotilla_core::yaml;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::files::{FOLDER_DEPTH_LIMIT, File, Files, Resolved};
use crate::source::{Entry, EntryKind};

const IGNORE_FILE: &str = ".flotillaignore";
/// Stops links to folders from multiplying a small tree without end.
const ENTRY_LIMIT: usize = 500_000;

const IGNORE_HINT: &str = "fix it, or list it in .flotillaignore";

pub const KUSTOMIZATION_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Each list is in order of path.
#[derive(Default)]
pub(super) struct Found {
    pub manifests: Vec<File>,
    pub kustomizations: Vec<Bundle>,
    pub charts: Vec<Bundle>,
}

/// A folder that is a kustomization or a chart.
pub(crate) struct Bundle {
    /// The path of the kustomization file or `Chart.yaml`, as the repository shows it.
    pub file: String,
    /// The folder, with links resolved.
    pub folder: String,
}

pub(super) fn find(files: &mut Files, root: &str, problems: &mut Vec<Problem>) -> Found {
    let mut walk = Walk {
        files,
        ignore_files: Vec::new(),
        ancestors: Vec::new(),
        entry_count: 0,
        is_in_kustomization: false,
        found: Found::default(),
        problems,
    };
    let hint = "correct --path; a missing folder is not an empty one";
    match walk.files.resolve("", root) {
        Ok(Resolved { target, kind: EntryKind::Folder }) => {
            walk.read_ignore_files_above(root);
            walk.visit_folder(root, &target);
        }
        Ok(_) => walk.fail(Code::FileUnreadable, root, "cannot read --path: it is not a folder", hint),
        Err(cause) => walk.fail(Code::FileUnreadable, root, format!("cannot read --path: {cause}"), hint),
    }
    walk.found
}

struct IgnoreFile {
    folder: String,
    rules: Gitignore,
}

/// In the methods, a `path` is as the repository shows it, and a `target` is the same with links resolved.
struct Walk<'a, 'tree> {
    files: &'a mut Files<'tree>,
    /// Those that apply to the current folder, the outermost first.
    ignore_files: Vec<IgnoreFile>,
    /// The targets of the folders that the walk is inside.
    ancestors: Vec<String>,
    entry_count: usize,
    /// Inside a kustomization's folder, files are inputs of the build and not manifests of their own.
    is_in_kustomization: bool,
    found: Found,
    problems: &'a mut Vec<Problem>,
}

impl Walk<'_, '_> {
    fn fail(&mut self, code: Code, path: &str, cause: impl Into<String>, hint: &str) {
        self.problems.push(Problem::error(code, &Location::file(path), cause, hint));
    }

    /// Ignore files above `--path` count too, as they do in Git.
    fn read_ignore_files_above(&mut self, root: &str) {
        if root.is_empty() {
            return;
        }
        let mut folders = vec![""];
        folders.extend(root.match_indices('/').map(|(end, _)| &root[..end]));
        for folder in folders {
            if let Ok(resolved) = self.files.resolve("", folder) {
                self.read_ignore_file(folder, &resolved.target);
            }
        }
    }

    fn read_ignore_file(&mut self, path: &str, target: &str) {
        let exists = self.files.list(target).is_ok_and(|entries| entries.iter().any(|entry| entry.name == IGNORE_FILE));
        if !exists {
            return;
        }
        match self.files.find_and_read(target, IGNORE_FILE).and_then(|bytes| parse_ignore_file(&bytes)) {
            Ok(rules) => self.ignore_files.push(IgnoreFile { folder: path.into(), rules }),
            Err(cause) => self.fail(
                Code::FileUnreadable,
                &join(path, IGNORE_FILE),
                format!("cannot read it: {cause}"),
                "use gitignore syntax",
            ),
        }
    }

    /// The innermost ignore file that has a rule for the path decides.
    fn is_ignored(&self, path: &str, is_folder: bool) -> bool {
        for IgnoreFile { folder, rules } in self.ignore_files.iter().rev() {
            if !is_within(path, folder) {
                continue;
            }
            match rules.matched(path[folder.len()..].trim_start_matches('/'), is_folder) {
                Match::Ignore(_) => return true,
                Match::Whitelist(_) => return false,
                Match::None => {}
            }
        }
        false
    }

    fn visit_folder(&mut self, path: &str, target: &str) {
        if self.ancestors.iter().any(|ancestor| ancestor == target) {
            return self.fail(Code::FileUnreadable, path, "the link leads to a folder that contains it", IGNORE_HINT);
        }
        if self.ancestors.len() >= FOLDER_DEPTH_LIMIT {
            return self.fail(
                Code::LimitExceeded,
                path,
                format!("folders are nested deeper than {FOLDER_DEPTH_LIMIT} levels"),
                IGNORE_HINT,
            );
        }
        let entries = match self.files.list(target) {
            Ok(entries) => entries,
            Err(cause) => {
                return self.fail(Code::FileUnreadable, path, format!("cannot read the folder: {cause}"), IGNORE_HINT);
            }
        };
        let outer_ignore_files = self.ignore_files.len();
        let was_in_kustomization = self.is_in_kustomization;
        self.read_ignore_file(path, target);
        self.ancestors.push(target.into());

        // A chart's templates are not YAML, so the walk does not enter a chart.
        if let Some(file) = self.file_named(&["Chart.yaml"], path, &entries) {
            self.found.charts.push(Bundle { file, folder: target.into() });
        } else {
            if let Some(file) = self.file_named(&KUSTOMIZATION_NAMES, path, &entries) {
                self.found.kustomizations.push(Bundle { file, folder: target.into() });
                self.is_in_kustomization = true;
            }
            for entry in entries.iter().filter(|entry| !entry.name.starts_with('.')) {
                self.visit_entry(path, target, &entry.name);
            }
        }

        self.ancestors.pop();
        self.is_in_kustomization = was_in_kustomization;
        self.ignore_files.truncate(outer_ignore_files);
    }

    /// The path of the folder's first entry that has one of `names` and is not ignored.
    fn file_named(&self, names: &[&str], folder: &str, entries: &[Entry]) -> Option<String> {
        entries
            .iter()
            .filter(|entry| names.contains(&entry.name.as_str()))
            .map(|entry| join(folder, &entry.name))
            .find(|path| !self.is_ignored(path, false))
    }

    fn visit_entry(&mut self, folder_path: &str, folder_target: &str, name: &str) {
        self.entry_count += 1;
        if self.entry_count == ENTRY_LIMIT {
            self.fail(
                Code::LimitExceeded,
                folder_path,
                format!("the repository has more than {ENTRY_LIMIT} files"),
                "narrow it with --path",
            );
        }
        if self.entry_count >= ENTRY_LIMIT {
            return;
        }
        let path = join(folder_path, name);
        let resolved = self.files.resolve(folder_target, name);
        let is_file = matches!(resolved, Ok(Resolved { kind: EntryKind::File(_), .. }));
        if self.is_ignored(&path, !is_file) {
            return;
        }
        let is_manifest = !self.is_in_kustomization && has_manifest_extension(name);
        match resolved {
            Ok(Resolved { target, kind: EntryKind::Folder }) => self.visit_folder(&path, &target),
            Ok(_) if !is_manifest => {}
            Ok(Resolved { target, kind: EntryKind::File(blob) }) => {
                self.found.manifests.push(File { path, target, blob });
            }
            Ok(_) => self.fail(Code::FileUnreadable, &path, "not a regular file", IGNORE_HINT),
            // The kustomization's scan reports a broken link, if the build uses that link.
            Err(_) if self.is_in_kustomization => {}
            Err(cause) => {
                self.fail(Code::FileUnreadable, &path, format!("cannot follow the link: {cause}"), IGNORE_HINT)
            }
        }
    }
}

fn parse_ignore_file(bytes: &[u8]) -> Result<Gitignore, String> {
    let mut builder = GitignoreBuilder::new("");
    for line in yaml::decode(bytes).map_err(|_| "it is not UTF-8")?.lines() {
        builder.add_line(None, line).map_err(|error| error.to_string())?;
    }
    builder.build().map_err(|error| error.to_string())
}

fn has_manifest_extension(name: &str) -> bool {
    let Some((_, extension)) = name.rsplit_once('.') else { return false };
    matches!(extension.to_ascii_lowercase().as_str(), "yaml" | "yml" | "json")
}
