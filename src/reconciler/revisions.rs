//! Fetching and loading revisions, and finding the last good one again after a restart. Every call blocks.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::api::digest::Digest;
use crate::api::problem::Problem;
use crate::interpret;
use crate::load::{Contents, Desired, LoadSettings, Loader};
use crate::plan::Observed;
use crate::programs::write_private;
use crate::source::{CommitId, Revision, Source, SourceOptions};

#[derive(Clone)]
pub struct Loaded {
    pub revision: Revision,
    pub contents: Contents,
    /// The remote, branch and path, as inventories name them.
    pub source: String,
    /// A commit since the last one synced has the trailer `Flotilla-Prune: approve`.
    pub has_approval: bool,
    /// It is the last one synced, met again after a restart.
    pub was_in_force: bool,
    /// The commit that was synced before it, if that is certain.
    pub previous: Option<String>,
    pub unconfirmed: bool,
    pub fetched_at: std::time::Instant,
}

impl Loaded {
    /// Its commit, or for a folder a digest of what was read.
    pub fn id(&self) -> String {
        self.revision
            .commit
            .as_ref()
            .map_or_else(|| format!("folder-{}", self.contents.digest().short()), |commit| commit.id.to_string())
    }

    /// With no Cluster, a revision would end all drift repair and erase every binding, so it is not put in force.
    /// Discovery may find some later, so with it none is needed.
    pub fn assemble_to_deploy(&self, observed: &Observed, discovers: bool) -> Result<Desired, Vec<Problem>> {
        let no_cluster = || {
            vec![Problem::error(
                &Default::default(),
                "the repository has no Cluster",
                "check --path and --branch, or add one",
            )]
        };
        Some(self.assemble(observed)?)
            .filter(|desired| discovers || !desired.clusters.is_empty())
            .ok_or_else(no_cluster)
    }

    pub fn assemble(&self, observed: &Observed) -> Result<Desired, Vec<Problem>> {
        let desired = Desired::assemble(&self.contents.joined_by(&observed.joined), &observed.scopes());
        match desired.as_ref().map(interpret::check) {
            Ok(problems) if !problems.is_empty() => Err(problems),
            _ => desired,
        }
    }
}

/// The commit that this machine last put in force.
#[derive(Serialize, Deserialize)]
struct Pin {
    format: u32,
    branch: String,
    commit: String,
}

pub struct Revisions {
    pub source: Source,
    loader: Loader,
    address: String,
    path: String,
    pin_file: PathBuf,
    /// The commit that the status store named at the start.
    published: Option<CommitId>,
    last: Option<Loaded>,
    /// The commit that the loader last saw.
    last_read: Option<CommitId>,
}

impl Revisions {
    pub fn open(
        options: &SourceOptions,
        load: &LoadSettings,
        path: &str,
        fleet: &str,
        published: Option<&str>,
    ) -> Result<Self> {
        let address = options.address.canonical();
        let name = Digest::of(&(&address, &options.branch, path, fleet)).short();
        Ok(Self {
            source: Source::open(options.clone())?,
            loader: Loader::new(load.clone()),
            address,
            path: path.into(),
            pin_file: options.state_dir.join("in-force").join(name).with_extension("json"),
            published: published.and_then(|id| id.parse().ok()),
            last: None,
            last_read: None,
        })
    }

    /// `None` if nothing has changed since the last call.
    pub fn next(&mut self) -> Result<Option<Loaded>> {
        let revision = self.source.latest()?;
        if revision.commit.is_some()
            && self.last.as_ref().is_some_and(|last| last.revision == revision && !last.contents.may_improve())
        {
            return Ok(None);
        }
        let loaded = self.load(revision)?;
        let is_same = self
            .last
            .as_ref()
            .is_some_and(|last| last.revision == loaded.revision && last.contents.is_same(&loaded.contents));
        self.last = Some(loaded.clone());
        Ok((!is_same).then_some(loaded))
    }

    fn read(&mut self, revision: &Revision) -> Result<Contents> {
        let (tree, commit) = (self.source.tree(revision)?, revision.commit.as_ref().map(|commit| commit.id));
        let last = std::mem::replace(&mut self.last_read, commit);
        let edited =
            self.source.git().zip(last.zip(commit)).and_then(|(git, (last, commit))| git.edited_files(last, commit));
        let quick = edited.and_then(|edited| self.loader.read_edited(&*tree, &edited));
        Ok(quick.unwrap_or_else(|| self.loader.read(&*tree, &self.path)))
    }

    fn load(&mut self, revision: Revision) -> Result<Loaded> {
        let fetched_at = std::time::Instant::now();
        let signed = self
            .source
            .git()
            .zip(revision.commit.as_ref())
            .map(|(git, commit)| git.check_signature(commit.id, self.source.signers()));
        let mut contents = match signed {
            // Nothing of it is parsed, and no program runs on it.
            Some(Err(error)) => {
                let hint = "push a commit that is signed by a key in --allowed-signers or --gpg-keys";
                Contents::refused(Problem::error(
                    &Default::default(),
                    format!("commit {} {error:#}", revision.shown()),
                    hint,
                ))
            }
            _ => self.read(&revision)?,
        };
        // A folder can be caught in mid-change, with files missing. It counts once two readings agree.
        for _ in (0..10).filter(|_| revision.commit.is_none() && self.last.is_some()) {
            let again = self.loader.read(&*self.source.tree(&revision)?, &self.path);
            if std::mem::replace(&mut contents, again).is_same(&contents) {
                break;
            }
        }
        let synced: Vec<_> = self.published.into_iter().chain(self.pinned().map(|(_, id)| id)).collect();
        let (mut has_approval, mut was_in_force) = (false, false);
        if let Some((git, commit)) = self.source.git().zip(revision.commit.as_ref()) {
            has_approval = git.approves_prune(commit.id, &synced, self.source.signers())?;
            was_in_force = synced.contains(&commit.id);
        }
        let parts = [("", &self.address), (", branch ", &revision.branch), (", path ", &self.path)];
        let source =
            parts.iter().filter(|(_, part)| !part.is_empty()).map(|(label, part)| format!("{label}{part}")).collect();
        let previous = synced
            .first()
            .filter(|first| !was_in_force && synced.iter().all(|id| id == *first))
            .map(ToString::to_string);
        Ok(Loaded { revision, contents, source, has_approval, was_in_force, previous, unconfirmed: false, fetched_at })
    }

    pub fn earlier(&mut self, fleet: &str, branch: &str, id: &str) -> Result<Loaded> {
        let id = id.parse().ok().context("only a commit can be found again")?;
        let revision = self.source.earlier(fleet, branch, id)?;
        self.load(revision)
    }

    fn pinned(&self) -> Option<(String, CommitId)> {
        let pin: Pin = serde_json::from_slice(&std::fs::read(&self.pin_file).ok()?).ok()?;
        Some((pin.branch, pin.commit.parse().ok()?))
    }

    pub fn pin(&mut self, revision: &Revision) -> Result<()> {
        let Some(commit) = &revision.commit else { return Ok(()) };
        let pin = Pin { format: 1, branch: revision.branch.clone(), commit: commit.id.to_string() };
        write_private(&self.pin_file, serde_json::to_vec(&pin)?)?;
        self.published = None;
        Ok(())
    }

    /// The revision that was in force before this process started, for when the tip cannot be had or does not load.
    pub fn last_good(&mut self) -> Option<Loaded> {
        let git = self.source.git()?;
        let pinned =
            self.pinned().and_then(|(branch, id)| Some(Revision { branch, commit: Some(git.commit(id).ok()?) }));
        // Whoever writes the status branch must not get to deploy a commit that was never merged.
        let published = self.last.as_ref().zip(self.published).and_then(|(tip, id)| {
            git.is_in_history(id, tip.revision.commit.as_ref()?.id).then_some(())?;
            Some(Revision { branch: tip.revision.branch.clone(), commit: Some(git.commit(id).ok()?) })
        });
        // Another machine may have synced since this one did.
        let is_behind = |pinned: &Revision| {
            let ids = pinned.commit.as_ref().zip(self.published).filter(|_| published.is_some());
            ids.is_some_and(|(pinned, published)| pinned.id != published && git.is_in_history(pinned.id, published))
        };
        let pinned = pinned.filter(|pinned| !is_behind(pinned));
        let unconfirmed = pinned.is_none();
        Some(Loaded { unconfirmed, ..self.load(pinned.or(published)?).ok()? })
    }
}
