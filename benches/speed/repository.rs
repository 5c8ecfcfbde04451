//! A generated repository: a working tree, a bare remote, and a clean home for the programs that read them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use git2::{FileMode, Oid, Signature, build::TreeUpdateBuilder};
use tempfile::TempDir;

use crate::settings;

const BRANCH: &str = "refs/heads/main";
pub const STATUS_BRANCH: &str = "refs/heads/flotilla/status";

pub struct File {
    pub path: String,
    pub text: String,
}

pub struct Repository {
    pub remote: git2::Repository,
    folder: TempDir,
}

impl Repository {
    /// Commits the files and pushes them.
    pub fn new(name: &str, files: impl IntoIterator<Item = File>) -> Result<Self> {
        let keep = &settings::get().keep;
        let parent = keep.clone().unwrap_or_else(std::env::temp_dir);
        std::fs::create_dir_all(&parent)?;
        let folder =
            tempfile::Builder::new().prefix(&format!("{name}-")).disable_cleanup(keep.is_some()).tempdir_in(parent)?;
        if keep.is_some() {
            eprintln!("(keeping {})", folder.path().display());
        }
        let remote = git2::Repository::init_bare(folder.path().join("remote.git"))?;
        remote.set_head(BRANCH)?;
        let repository = Self { remote, folder };
        std::fs::create_dir(repository.path("home"))?;
        // A collection in the background would take a core from whatever is being timed.
        let configuration = "[user]\nname = Benchmark\nemail = benchmark@localhost\n[gc]\nauto = 0\n";
        std::fs::write(repository.path("home/.gitconfig"), configuration)?;
        for file in files {
            repository.write(&file)?;
        }
        repository.git(&["init", "--initial-branch=main"])?;
        repository.commit("Add everything")?;
        repository.git(&["push", "../remote.git", "main"])?;
        Ok(repository)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The program inherits only `PATH`, and Flotilla's own variables so that settings can be compared.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let is_passed_on = |name: &OsStr| name == "PATH" || name.to_string_lossy().starts_with("FLOTILLA_");
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_passed_on(name)));
        command.env("HOME", self.path("home")).current_dir(self.path("clone"));
        command
    }

    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        let output = self.command("git").args(arguments).output()?;
        ensure!(output.status.success(), "git {}: {}", arguments[0], String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    pub fn write(&self, file: &File) -> Result<()> {
        let path = self.path("clone").join(&file.path);
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        Ok(std::fs::write(path, &file.text)?)
    }

    pub fn commit(&self, message: &str) -> Result<()> {
        self.git(&["add", "--all"])?;
        self.git(&["commit", "--quiet", "--message", message]).map(drop)
    }

    /// A file of the remote's newest commit.
    pub fn read(&self, path: &str) -> Result<File> {
        let entry = self.remote.find_reference(BRANCH)?.peel_to_tree()?.get_path(Path::new(path))?;
        let text = String::from_utf8(self.remote.find_blob(entry.id())?.content().to_vec())?;
        Ok(File { path: path.into(), text })
    }

    /// Returns when the ref moved.
    pub fn land(&self, file: &File) -> Result<Instant> {
        let blob = self.remote.blob(file.text.as_bytes())?;
        let message = format!("Change {}", file.path);
        self.land_update(TreeUpdateBuilder::new().upsert(&file.path, blob, FileMode::Blob), &message)
    }

    pub fn land_removal(&self, path: &str) -> Result<Instant> {
        self.land_update(TreeUpdateBuilder::new().remove(path), &format!("Remove {path}"))
    }

    /// Does to the remote what a small push does: loose objects, and then the ref.
    fn land_update(&self, update: &mut TreeUpdateBuilder, message: &str) -> Result<Instant> {
        let remote = &self.remote;
        let author = Signature::now("Benchmark", "benchmark@localhost")?;
        let parent = remote.find_commit(remote.refname_to_id(BRANCH)?)?;
        let tree = update.create_updated(remote, &parent.tree()?)?;
        let commit = remote.commit(None, &author, &author, message, &remote.find_tree(tree)?, &[&parent])?;
        let landed = Instant::now();
        remote.reference(BRANCH, commit, true, "push")?;
        Ok(landed)
    }

    pub fn status_tip(&self) -> Option<Oid> {
        self.remote.refname_to_id(STATUS_BRANCH).ok()
    }

    /// Whether the status branch says that the newest commit is synced.
    pub fn is_published_as_synced(&self) -> Result<bool> {
        let Some(tip) = self.status_tip() else { return Ok(false) };
        let entry = self.remote.find_commit(tip)?.tree()?.get_path(Path::new("status.yaml"))?;
        let summary: serde_yaml::Value = serde_yaml::from_slice(self.remote.find_blob(entry.id())?.content())?;
        Ok(summary["synced"] == true && summary["commit"] == self.remote.refname_to_id(BRANCH)?.to_string())
    }
}
