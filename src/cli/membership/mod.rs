//! The commands that edit the working tree, for the user to commit.

pub mod join;
pub mod promote;
pub mod revoke;
pub mod taint;
pub mod unjoin;

use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::flags::Common;
use super::offline::{in_time, read_file, read_revision};
use super::output::{report, say};
use super::{Usage, Verdict};
use crate::api::cluster::Cluster;
use crate::api::problem::printable;
use crate::load::Desired;
use crate::load::yaml::edit::{Editor, Place};
use crate::source::Address;

#[derive(clap::Args)]
pub struct Target {
    /// The working tree to edit
    #[arg(long, default_value = ".", value_name = "FOLDER")]
    repo: String,
}

struct WorkingTree {
    root: PathBuf,
    desired: Desired,
}

impl WorkingTree {
    /// A tree that does not load is refused, since Clusters could be missing from it.
    async fn open(target: &Target, common: &Common) -> Result<Self> {
        let Address::Folder(root) = common.source(&target.repo)?.address else {
            return Err(
                Usage("this edits a working tree; give --repo a folder, with no --branch or --rev".into()).into()
            );
        };
        let repo = target.repo.clone();
        match in_time(common, move |common| read_revision(common, &repo)).await?.assemble(&Default::default()) {
            Ok(desired) => Ok(Self { root, desired }),
            Err(problems) => {
                report(&problems);
                bail!("the working tree does not load")
            }
        }
    }

    fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.desired.clusters.clone()
    }

    fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        let all = self.clusters();
        let found = all.iter().find(|cluster| cluster.name == name).cloned();
        Ok(found.ok_or_else(|| Usage::no_such_cluster(name, all.iter().map(|cluster| &cluster.name)))?)
    }

    /// Changes a Cluster's file in one step, or not at all. Says whether anything changed.
    fn edit(&self, name: &str, change: impl FnOnce(&mut Editor, &Place) -> Result<()>) -> Result<bool> {
        let file = self.cluster(name)?.at.file.clone();
        let edit = || -> Result<bool> {
            let (is_link, path) = (self.root.join(&*file).is_symlink(), self.root.join(&*file).canonicalize()?);
            let mut editor = Editor::new(&read_file(&path)?)?;
            let place = editor.find(|object| object["kind"] == "Cluster" && object["metadata"]["name"] == name);
            let before = editor.text();
            change(
                &mut editor,
                &place.context("the Cluster comes from a kustomization; change its own file by hand")?,
            )?;
            match editor.text() {
                same if same == before => return Ok(false),
                blank if blank.trim().is_empty() && !is_link => std::fs::remove_file(&path)?,
                text => {
                    let mut staged = tempfile::NamedTempFile::new_in(path.parent().context("not a file")?)?;
                    staged.write_all(text.as_bytes())?;
                    staged.as_file().set_permissions(path.metadata()?.permissions())?;
                    staged.persist(&path)?;
                }
            }
            Ok(true)
        };
        let has_changed = edit().with_context(|| format!("{file} is left as it is"))?;
        if has_changed {
            say(printable(&format!("Changed {file}.")));
        }
        Ok(has_changed)
    }

    /// The place of a file that is yet to be made.
    fn vacancy(&self, file: &Path) -> Result<PathBuf> {
        let is_inside = file.components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, "give --file from the repository's root, with no `..`");
        let path = self.root.join(file);
        let is_free = path.symlink_metadata().is_err();
        is_free
            .then_some(path)
            .with_context(|| format!("{} exists already; choose another with --file", file.display()))
    }

    fn create(&self, file: &Path, text: &str) -> Result<()> {
        let path = self.vacancy(file)?;
        let write = || {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            std::fs::File::create_new(&path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        say(printable(&format!("Wrote {}.", file.display())));
        Ok(())
    }
}

/// Loads the tree again, and says what the change has led to. `is_done` guards against a file that is not read.
async fn conclude(target: &Target, common: &Common, is_done: impl Fn(&Desired) -> bool) -> Result<Verdict> {
    let is_read = is_done(&WorkingTree::open(target, common).await?.desired);
    ensure!(is_read, "Flotilla does not read that file; list it in its kustomization, or move it");
    say("Review it with `flotilla plan`, then commit and push.");
    Ok(Verdict::Fine)
}
