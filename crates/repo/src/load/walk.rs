//! Decides which files of a tree are read.
//!
//! Takes the folder that `--path` names, and returns the manifests, kustomizations and charts below it. Hidden entries
//! and those in a `.flotillaignore` are skipped. A folder that cannot be read is an error, and never counts as empty.
//! A walk can be confined to some paths, and then finds there what a whole walk would.

use flotilla_core::desired::KUSTOMIZATION_NAMES;
use flotilla_core::paths::{is_within, join, split};
use flotilla_core::problem::{Code, Location, Problem};
use flotilla_core::yaml;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::files::{FOLDER_DEPTH_LIMIT, File, Files, Resolved, position};
use super::stale::{Stale, Step};
use crate::source::{Entry, EntryKind};

const IGNORE_FILE: &str = ".flotillaignore";
const CHART_FILE: &str = "Chart.yaml";
/// Stops links to folders from multiplying a small tree without end.
pub(super) const ENTRY_LIMIT: usize = 500_000;

const IGNORE_HINT: &str = "fix it, or list it in .flotillaignore";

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

/// The step that a change to `path` calls for. Some files decide how their whole folder is read.
pub(super) fn step_for(path: &str) -> Step {
    let (folder, name) = split(path);
    let is_for_folder = name == IGNORE_FILE || name == CHART_FILE || KUSTOMIZATION_NAMES.contains(&name);
    Step::Walk(if is_for_folder { folder.into() } else { path.into() })
}

/// How much of a folder to visit.
#[derive(Clone, Copy, PartialEq)]
enum Extent<'a> {
    Whole,
    /// Paths below the folder, in the order of the walk.
    Only(&'a [String]),
}

/// Finds what is at or below `stale.paths`.
pub(super) fn find(files: &mut Files, root: &str, stale: &Stale, problems: &mut Vec<Problem>) -> Found {
    let mut walk = Walk {
        files,
        ignore_files: Vec::new(),
        ancestors: Vec::new(),
        is_in_kustomization: false,
        found: Found::default(),
        problems,
    };
    let hint = "correct --path; a missing folder is not an empty one";
    let outer = walk.files.begin(Step::Walk(root.into()));
    match walk.files.resolve("", root) {
        Ok(Resolved { target, kind: EntryKind::Folder }) => {
            walk.read_ignore_files_above(root);
            // Through a link, the path of a change does not tell where the walk would meet it.
            if target == root {
                walk.files.end(outer.clone());
            }
            walk.visit_folder(
                root,
                &target,
                if stale.is_everything() { Extent::Whole } else { Extent::Only(&stale.paths) },
            );
        }
        Ok(_) => walk.fail(Code::FileUnreadable, root, "cannot read --path: it is not a folder", hint),
        Err(cause) => walk.fail(Code::FileUnreadable, root, format!("cannot read --path: {cause}"), hint),
    }
    walk.files.end(outer);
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
        if !matches!(self.files.look_up(target, IGNORE_FILE), Ok(Some(_))) {
            return;
        }
        // The file may be a link.
        let outer = self.files.begin(Step::Walk(path.into()));
        let bytes = self.files.find_and_read(target, IGNORE_FILE);
        self.files.end(outer);
        match bytes.and_then(|bytes| parse_ignore_file(&bytes)) {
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

    fn visit_folder(&mut self, path: &str, target: &str, extent: Extent) {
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
        if let Some(file) = self.file_named(&[CHART_FILE], path, &entries) {
            if extent == Extent::Whole {
                self.found.charts.push(Bundle { file, folder: target.into() });
            }
        } else {
            if let Some(file) = self.file_named(&KUSTOMIZATION_NAMES, path, &entries) {
                if extent == Extent::Whole {
                    self.found.kustomizations.push(Bundle { file, folder: target.into() });
                }
                self.is_in_kustomization = true;
            }
            for (entry, extent) in entries_to_visit(path, &entries, extent) {
                if entry.name.starts_with('.') {
                    continue;
                }
                if matches!(entry.kind, EntryKind::Link(_)) {
                    let outer = self.files.begin(Step::Walk(join(path, &entry.name).into()));
                    self.visit_entry(path, target, &entry.name, extent);
                    self.files.end(outer);
                } else {
                    self.visit_entry(path, target, &entry.name, extent);
                }
            }
        }

        self.ancestors.pop();
        self.is_in_kustomization = was_in_kustomization;
        self.ignore_files.truncate(outer_ignore_files);
    }

    /// The path of the folder's first entry that has one of `names` and is not ignored.
    fn file_named(&self, names: &[&str], folder: &str, entries: &[Entry]) -> Option<String> {
        let present = names.iter().filter(|name| position(entries, name).is_ok());
        present.map(|name| join(folder, name)).filter(|path| !self.is_ignored(path, false)).min()
    }

    fn visit_entry(&mut self, folder_path: &str, folder_target: &str, name: &str, extent: Extent) {
        self.files.visited += 1;
        if self.files.visited == ENTRY_LIMIT {
            self.fail(
                Code::LimitExceeded,
                folder_path,
                format!("the repository has more than {ENTRY_LIMIT} files"),
                "narrow it with --path",
            );
        }
        if self.files.visited >= ENTRY_LIMIT {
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
            Ok(Resolved { target, kind: EntryKind::Folder }) => self.visit_folder(&path, &target, extent),
            Ok(_) if !is_manifest || extent != Extent::Whole => {}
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

/// The entries of `folder` that are in `extent`, each with how much of it is.
fn entries_to_visit<'a>(folder: &str, entries: &'a [Entry], extent: Extent<'a>) -> Vec<(&'a Entry, Extent<'a>)> {
    fn first_step<'p>(folder: &str, path: &'p str) -> &'p str {
        path[folder.len()..].trim_start_matches('/').split('/').next().unwrap_or_default()
    }
    let Extent::Only(paths) = extent else { return entries.iter().map(|entry| (entry, Extent::Whole)).collect() };
    let mut visits = Vec::new();
    for group in paths.chunk_by(|a, b| first_step(folder, a) == first_step(folder, b)) {
        let name = first_step(folder, &group[0]);
        if let Ok(index) = position(entries, name) {
            let is_whole = group[0] == join(folder, name);
            visits.push((&entries[index], if is_whole { Extent::Whole } else { Extent::Only(group) }));
        }
    }
    visits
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
