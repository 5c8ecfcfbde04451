//! A folder on disk as `git add --all` would commit it: without `.git`, and without what Git ignores.
//!
//! The ignore files and the index are read directly. libgit2's matcher drops some `!` patterns that Git obeys, and it
//! does not open a checkout that belongs to another user, as is usual in CI.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_system::programs::{self, Limits};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::folder_tree::FolderTree;
use super::revision::ObjectId;
use super::tree::{Entry, EntryKind, Tree};

const LIST_LIMITS: Limits = Limits { deadline: Duration::from_secs(120), output: 256 << 20 };

pub struct WorkingTree {
    /// Absolute, and free of links.
    root: PathBuf,
    disk: FolderTree,
    /// `None` for a folder that no Git checkout contains.
    folders: RefCell<HashMap<PathBuf, Option<Rc<FolderRules>>>>,
}

/// One Git checkout. A submodule is another, with its own rules and index.
struct Checkout {
    top: PathBuf,
    git_folder: PathBuf,
    ignores_case: bool,
    /// Paths from `top`. Read only once a pattern matches.
    tracked: OnceCell<Result<BTreeSet<Vec<u8>>, String>>,
}

/// What decides about the entries of one folder.
struct FolderRules {
    checkout: Rc<Checkout>,
    /// The last one that has a matching pattern wins.
    ignore_files: Vec<Rc<Gitignore>>,
    /// No pattern can bring back an entry of a folder that is excluded itself.
    is_excluded: bool,
}

impl WorkingTree {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), disk: FolderTree::new(root), folders: RefCell::default() }
    }

    fn rules_in(&self, folder: &Path) -> Result<Option<Rc<FolderRules>>> {
        if let Some(known) = self.folders.borrow().get(folder) {
            return Ok(known.clone());
        }
        let mut rules = match git_folder_of(folder) {
            Some(git_folder) => Some(FolderRules::of_checkout(folder, git_folder)?),
            None => self.inherited_rules(folder)?,
        };
        // Git does not follow a link to an ignore file in the tree.
        let own = folder.join(".gitignore");
        if let Some(rules) = &mut rules
            && !own.is_symlink()
        {
            rules.add_ignore_file(folder, &own)?;
        }
        let rules = rules.map(Rc::new);
        self.folders.borrow_mut().insert(folder.into(), rules.clone());
        Ok(rules)
    }

    fn inherited_rules(&self, folder: &Path) -> Result<Option<FolderRules>> {
        let Some(parent) = folder.parent() else { return Ok(None) };
        let Some(above) = self.rules_in(parent)? else { return Ok(None) };
        // A REPO that is ignored whole, such as a build's output, is no part of the checkout around it. Reading it as
        // empty would delete all that it holds.
        if folder == self.root && above.ignores(folder, true)? {
            return Ok(None);
        }
        Ok(Some(FolderRules {
            checkout: above.checkout.clone(),
            ignore_files: above.ignore_files.clone(),
            is_excluded: above.excludes(folder, true),
        }))
    }

    fn absolute(&self, folder: &str) -> PathBuf {
        self.root.join(folder).components().collect()
    }
}

impl Tree for WorkingTree {
    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut entries = self.disk.list(folder)?;
        entries.retain(|entry| entry.name != ".git");
        let folder = self.absolute(folder);
        let Some(rules) = self.rules_in(&folder)? else { return Ok(entries) };
        let mut kept = Vec::new();
        for entry in entries {
            if !rules.ignores(&folder.join(&entry.name), entry.kind == EntryKind::Folder)? {
                kept.push(entry);
            }
        }
        Ok(kept)
    }

    fn read(&self, path: &str, blob: Option<ObjectId>, limit: usize) -> Result<Vec<u8>> {
        self.disk.read(path, blob, limit)
    }

    fn is_ignored(&self, folder: &str, name: &str) -> bool {
        let folder = self.absolute(folder);
        let path = folder.join(name);
        let Ok(Some(rules)) = self.rules_in(&folder) else { return false };
        let Ok(metadata) = path.symlink_metadata() else { return false };
        rules.ignores(&path, metadata.is_dir()).unwrap_or(false)
    }
}

impl FolderRules {
    /// The rules that hold at the top of a checkout, before its own `.gitignore`.
    fn of_checkout(top: &Path, git_folder: PathBuf) -> Result<Self> {
        // A linked worktree has its own index, and shares the rest with the main one.
        let shared = match std::fs::read_to_string(git_folder.join("commondir")) {
            Ok(path) => git_folder.join(path.trim_end()),
            Err(_) => git_folder.clone(),
        };
        let mut config = git2::Config::open_default().context("cannot read Git's configuration")?;
        config
            .add_file(&shared.join("config"), git2::ConfigLevel::Local, true)
            .context("cannot read the checkout's configuration")?;
        let ignores_case = config.get_bool("core.ignoreCase").unwrap_or(false);
        let checkout = Checkout { top: top.into(), git_folder, ignores_case, tracked: OnceCell::new() };
        let mut rules = Self { checkout: Rc::new(checkout), ignore_files: Vec::new(), is_excluded: false };
        if let Some(global) = config.get_path("core.excludesFile").ok().or_else(default_excludes_file) {
            rules.add_ignore_file(top, &top.join(global))?;
        }
        rules.add_ignore_file(top, &shared.join("info/exclude"))?;
        Ok(rules)
    }

    /// Adds the patterns of `file`, if it exists, as counted from `folder`.
    fn add_ignore_file(&mut self, folder: &Path, file: &Path) -> Result<()> {
        if !file.is_file() {
            return Ok(());
        }
        let unreadable = || format!("cannot read {}", file.display());
        let bytes = std::fs::read(file).with_context(unreadable)?;
        let mut patterns = GitignoreBuilder::new(folder);
        patterns.case_insensitive(self.checkout.ignores_case)?;
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            // To Git, a malformed pattern matches nothing.
            let _ = patterns.add_line(None, &as_glob(line));
        }
        self.ignore_files.push(Rc::new(patterns.build().with_context(unreadable)?));
        Ok(())
    }

    /// Whether the patterns exclude an entry of this folder.
    fn excludes(&self, path: &Path, is_folder: bool) -> bool {
        if self.is_excluded {
            return true;
        }
        for file in self.ignore_files.iter().rev() {
            let verdict = file.matched(path, is_folder);
            if !verdict.is_none() {
                return verdict.is_ignore();
            }
        }
        false
    }

    /// Patterns have no say over what is tracked.
    fn ignores(&self, path: &Path, is_folder: bool) -> Result<bool> {
        Ok(self.excludes(path, is_folder) && !self.checkout.tracks(path)?)
    }
}

impl Checkout {
    /// Whether the index has this path, or any below it.
    fn tracks(&self, path: &Path) -> Result<bool> {
        let tracked = self.tracked.get_or_init(|| self.read_index().map_err(|error| format!("{error:#}")));
        let tracked = tracked.as_ref().map_err(|cause| anyhow!("cannot tell which files Git tracks: {cause}"))?;
        let path = self.index_key(path.strip_prefix(&self.top)?.as_os_str().as_bytes());
        let below = [&path[..], b"/"].concat();
        let has_files_below = tracked.range(below.clone()..).next().is_some_and(|next| next.starts_with(&below));
        Ok(has_files_below || tracked.contains(&path))
    }

    fn index_key(&self, path: &[u8]) -> Vec<u8> {
        if self.ignores_case { path.to_ascii_lowercase() } else { path.to_vec() }
    }

    fn read_index(&self) -> Result<BTreeSet<Vec<u8>>> {
        if let Ok(index) = git2::Index::open(&self.git_folder.join("index")) {
            return Ok(index.iter().map(|entry| self.index_key(&entry.path)).collect());
        }
        // libgit2 reads no split, sparse or SHA-256 index.
        let git = programs::on_path("git").context("the index is of a kind that only `git` reads; install git")?;
        let mut command = Command::new(git);
        // Git would run the program that the checkout's configuration names as its file monitor.
        command.args(["-c", "core.fsmonitor=false", "ls-files", "-z"]).current_dir(&self.top);
        let output = programs::finish(&mut command, b"", LIST_LIMITS)?;
        ensure!(output.status.success(), "`git ls-files` fails in {}; run it to see why", self.top.display());
        Ok(output.stdout.split(|byte| *byte == 0).map(|path| self.index_key(path)).collect())
    }
}

/// Where Git keeps its files, if `folder` is the top of a checkout.
fn git_folder_of(folder: &Path) -> Option<PathBuf> {
    let mut git_folder = folder.join(".git");
    // In a submodule or a linked worktree, `.git` is a file that names the real one.
    if git_folder.is_file() {
        let pointer = std::fs::read_to_string(&git_folder).ok()?;
        git_folder = folder.join(pointer.strip_prefix("gitdir:")?.trim());
    }
    if git_folder.join("HEAD").exists() { Some(git_folder) } else { None }
}

fn default_excludes_file() -> Option<PathBuf> {
    let folder = match std::env::var_os("XDG_CONFIG_HOME") {
        Some(folder) if !folder.is_empty() => PathBuf::from(folder),
        _ => std::env::home_dir()?.join(".config"),
    };
    Some(folder.join("git/ignore"))
}

/// Bridges where the matcher's syntax differs from Git's: it reads `{a,b}` as a choice, and has no named classes.
fn as_glob(pattern: &str) -> String {
    let mut glob = String::new();
    let mut is_escaped = false;
    for c in pattern.chars() {
        if matches!(c, '{' | '}') && !is_escaped {
            glob.push('\\');
        }
        is_escaped = c == '\\' && !is_escaped;
        glob.push(c);
    }
    for (class, range) in [
        ("[:alnum:]", "a-zA-Z0-9"),
        ("[:alpha:]", "a-zA-Z"),
        ("[:digit:]", "0-9"),
        ("[:lower:]", "a-z"),
        ("[:space:]", " \t"),
        ("[:upper:]", "A-Z"),
        ("[:xdigit:]", "0-9a-fA-F"),
    ] {
        glob = glob.replace(class, range);
    }
    glob
}
