//! Editing the working tree, for the user to commit. A file is changed in one step or not at all.

use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use flotilla_core::api::cluster::Cluster;
use flotilla_core::desired::Desired;
use flotilla_core::problem::printable;
use flotilla_core::yaml::edit::{Editor, FieldRef};
use flotilla_repo::source::Address;

use super::exit::{Exit, Usage};
use super::flags::common::TimeoutFlag;
use super::flags::shared::Shared;
use super::output::{report, say};
use super::repository::{RepoReader, read_file};

#[derive(clap::Args)]
pub struct WorkingTreeFlags {
    /// The working tree to edit
    #[arg(long, default_value = ".", value_name = "FOLDER")]
    pub repo: String,
    #[command(flatten)]
    reader: Shared<RepoReader>,
    #[command(flatten)]
    timeout: Shared<TimeoutFlag>,
}

impl WorkingTreeFlags {
    /// The folder that Flotilla reads, from the repository's root.
    pub fn fleet_folder(&self) -> &Path {
        Path::new(self.reader.git.path.folder())
    }

    /// A tree that does not load is refused, since Clusters could be missing from it.
    pub async fn open(&self) -> Result<WorkingTree> {
        let Address::Folder(root) = self.reader.git.source(&self.repo)?.address else {
            bail!(Usage::new("this edits a working tree; give --repo a folder, with no --branch or --rev"));
        };
        let loaded = self.reader.read(&self.repo, self.timeout.duration()).await?;
        match loaded.assemble(&Default::default()) {
            Ok(desired) => Ok(WorkingTree { root, desired }),
            Err(problems) => {
                report(&problems);
                bail!("the working tree does not load")
            }
        }
    }

    /// Checks that the tree still loads after an edit, and says what to do next.
    pub async fn finish_edit(&self) -> Result<Exit> {
        self.finish_new_file(|_| true).await
    }

    /// The same for a new file, which a kustomization may leave out. `has_content` looks for what the file declares.
    pub async fn finish_new_file(&self, has_content: impl Fn(&Desired) -> bool) -> Result<Exit> {
        let tree = self.open().await?;
        ensure!(
            has_content(&tree.desired),
            "Flotilla does not read that file; list it in its kustomization, or move it"
        );
        say("Review it with `flotilla plan`, then commit and push.");
        Ok(Exit::Success)
    }
}

pub struct WorkingTree {
    pub root: PathBuf,
    pub desired: Desired,
}

impl WorkingTree {
    pub fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        let all = &self.desired.clusters;
        match all.iter().find(|cluster| cluster.name == name) {
            Some(cluster) => Ok(cluster.clone()),
            None => bail!(Usage::no_such_cluster(name, all.iter().map(|cluster| &cluster.name))),
        }
    }

    /// Lets `change` edit the Cluster called `name`. Returns whether its file has changed.
    pub fn edit_cluster(&self, name: &str, change: impl FnOnce(&mut Editor, &FieldRef) -> Result<()>) -> Result<bool> {
        let file = self.cluster(name)?.at.file.clone();
        let has_changed =
            edit_file(&self.root.join(&*file), name, change).with_context(|| format!("{file} is left as it is"))?;
        if has_changed {
            say(printable(&format!("Changed {file}.")));
        }
        Ok(has_changed)
    }

    /// The full path for a new file. Fails if `file` is outside the tree, or exists.
    pub fn unused_path(&self, file: &Path) -> Result<PathBuf> {
        let is_inside = file.components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, "give --file from the repository's root, with no `..`");
        let path = self.root.join(file);
        ensure!(path.symlink_metadata().is_err(), "{} exists already; choose another with --file", file.display());
        Ok(path)
    }

    pub fn create(&self, file: &Path, text: &str) -> Result<()> {
        let path = self.unused_path(file)?;
        create_file(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        say(printable(&format!("Wrote {}.", file.display())));
        Ok(())
    }
}

fn edit_file(file: &Path, cluster: &str, change: impl FnOnce(&mut Editor, &FieldRef) -> Result<()>) -> Result<bool> {
    let real_path = file.canonicalize()?;
    let mut editor = Editor::new(&read_file(&real_path)?)?;
    let place = editor.find(|object| object["kind"] == "Cluster" && object["metadata"]["name"] == cluster);
    let place = place.context("the Cluster comes from a kustomization; change its own file by hand")?;
    let before = editor.text();
    change(&mut editor, &place)?;
    let after = editor.text();
    if after == before {
        return Ok(false);
    }
    // Removing the target of a link would leave the link dangling.
    if after.trim().is_empty() && !file.is_symlink() {
        std::fs::remove_file(&real_path)?;
    } else {
        replace_file(&real_path, &after)?;
    }
    Ok(true)
}

fn replace_file(path: &Path, text: &str) -> Result<()> {
    let mut staged = tempfile::NamedTempFile::new_in(path.parent().context("not a file")?)?;
    staged.write_all(text.as_bytes())?;
    staged.as_file().set_permissions(path.metadata()?.permissions())?;
    staged.persist(path)?;
    Ok(())
}

fn create_file(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    std::fs::File::create_new(path)?.write_all(text.as_bytes())
}
