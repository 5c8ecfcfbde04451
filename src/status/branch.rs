//! Status on a branch of the repository, with a file in the state folder for what cannot go there.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::objects::{binding_object, binding_path, cluster_object};
use super::{FORMAT_VERSION, Status, Summary, decisions, read_observed};
use crate::api::digest::Digest;
use crate::api::map;
use crate::api::problem::{Problem, printable, short_commit};
use crate::api::progress::{Decision, Decisions};
use crate::load::yaml;
use crate::member::{Access, Gate};
use crate::programs::write_private;
use crate::source::{Address, CommitId, Edits, EntryKind, GitRepo, PushError, SourceOptions, Tree, origin_of};

const SUMMARY_FILE: &str = "status.yaml";
const RACE_ATTEMPTS: usize = 4;

/// Status that is not on a branch, because the source is a folder or the push failed.
#[derive(Serialize, Deserialize)]
struct Unpublished {
    /// The branch's tip at the time. If that has moved, the branch is newer.
    tip: Option<String>,
    summary: Summary,
    objects: String,
}

pub struct Branch {
    git: Option<GitRepo>,
    branch: String,
    fleet: String,
    file: PathBuf,
    source: SourceOptions,
    tip: Option<CommitId>,
    /// The tip was read or written by this store, so it is ours to build on.
    tip_checked: bool,
    /// As last read. If the branch is lost, they are published again.
    pub decisions: Decisions,
    /// What the tip is known to hold.
    published: Option<Status>,
    /// It could not be fetched, and this machine has no copy.
    pub is_unread: bool,
    gate: Gate,
}

impl Branch {
    pub fn open(source: &SourceOptions, path: &str, branch: &str, access: &Access) -> Result<Self> {
        let fleet = access.fleet.as_str();
        let git = match &source.address {
            Address::Folder(_) => None,
            address => {
                Some(GitRepo::open(address, &source.credentials, &source.state_dir.join("status"))?.with_depth(1))
            }
        };
        let name = Digest::of(&(source.address.canonical(), path, branch, fleet)).short();
        let file = source.state_dir.join("unpublished").join(name).with_extension("json");
        let (branch, fleet) = (branch.into(), fleet.into());
        Ok(Self {
            git,
            branch,
            fleet,
            file,
            source: source.clone(),
            tip: None,
            tip_checked: false,
            decisions: Decisions::new(),
            published: None,
            is_unread: false,
            gate: access.gate.clone(),
        })
    }

    /// The last status, if there is one. Parts that cannot be read are left out, with a warning.
    pub fn read(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        if let Some(git) = &mut self.git {
            self.tip = git.branch_tip(&self.branch).unwrap_or_else(|error| {
                warnings.push(Problem::warning(
                    &Default::default(),
                    format!("status may be out of date: {error:#}"),
                    "",
                ));
                let cached = git.reference(&format!("refs/heads/{}", self.branch));
                self.is_unread = cached.is_none() && !self.file.exists();
                cached
            });
        }
        self.read_decisions();
        let unpublished =
            std::fs::read(&self.file).ok().and_then(|bytes| serde_json::from_slice::<Unpublished>(&bytes).ok());
        if let Some(Unpublished { summary, objects, .. }) =
            unpublished.filter(|kept| kept.tip == self.tip.map(|tip| tip.to_string()))
        {
            check_format(&summary)?;
            let mut status = Status { summary, ..Status::default() };
            status.read_file("", objects.as_bytes(), &mut Vec::new());
            return Ok(Some(status));
        }
        self.git.as_ref().zip(self.tip).map_or(Ok(None), |(git, tip)| self.read_commit(git, tip, warnings))
    }

    /// Whether the deployed branch has moved since this status was written.
    pub fn is_behind(&self, summary: &Summary) -> Result<bool> {
        let tip = self
            .git
            .as_ref()
            .zip(summary.branch.as_ref())
            .map(|(git, branch)| git.announced_tip(branch))
            .transpose()?
            .flatten();
        Ok(tip.is_some_and(|tip| ![&summary.commit, &summary.refused_commit].contains(&&Some(tip.to_string()))))
    }

    fn decisions_file(&self) -> PathBuf {
        self.file.with_extension(decisions::FILE)
    }

    fn read_decisions(&mut self) {
        let bytes = match &self.git {
            Some(git) => self.tip.and_then(|tip| read_file(&git.tree(tip).ok()?, decisions::FILE)),
            None => std::fs::read(self.decisions_file()).ok(),
        };
        self.decisions = bytes.and_then(|bytes| decisions::read(&bytes)).unwrap_or(std::mem::take(&mut self.decisions));
    }

    /// Fetches what others have written, and checks that the branch is ours to build on.
    pub fn refresh(&mut self) -> Result<()> {
        if let Some(git) = &mut self.git {
            let tip = git.branch_tip(&self.branch)?;
            if tip != self.tip || !self.tip_checked {
                tip.map(|tip| check_ours(&git.tree(tip)?, &self.branch, &self.fleet)).transpose()?;
                self.published = None;
                (self.tip, self.tip_checked) = (tip, true);
            }
        }
        self.read_decisions();
        Ok(())
    }

    /// Records a decision, and changes nothing else.
    pub fn decide(&mut self, rollout: &str, decision: &Decision) -> Result<()> {
        let message = printable(&format!("Rollout {rollout} {decision}")) + "\n\n[skip ci]\n";
        for _ in 0..RACE_ATTEMPTS {
            self.refresh()?;
            let mut decided = self.decisions.clone();
            decisions::add(&mut decided, rollout, decision)?;
            let text = decisions::write(&decided);
            let Some(git) = &mut self.git else { return write_private(&self.decisions_file(), text) };
            let edits = Edits {
                files: [(decisions::FILE.into(), Some(git.store_blob(text.as_bytes())?))].into(),
                is_whole: false,
            };
            match git.publish(&self.branch, self.tip, &edits, &message) {
                Ok(_) => return self.refresh(),
                Err(PushError::Raced) => {}
                Err(PushError::Failed(error)) => return Err(error),
            }
        }
        bail!("another writer keeps moving branch {}", self.branch)
    }

    /// The last status, but a working tree that was never synced itself gets the status of its `origin`.
    pub fn read_for_review(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        let own = self.read(warnings)?;
        let (Address::Folder(folder) | Address::Local(folder)) = &self.source.address else { return Ok(own) };
        let open = |address: &Address| {
            GitRepo::open(address, &self.source.credentials, &self.source.state_dir.join("status"))
                .map(|git| git.with_depth(1))
        };
        let Some(clone) = own.is_none().then(|| open(&self.source.address).ok()).flatten() else { return Ok(own) };
        if let Some(origin) = origin_of(folder) {
            match open(&origin).and_then(|mut git| Ok((git.branch_tip(&self.branch)?, git))) {
                Ok((Some(tip), git)) => return self.read_commit(&git, tip, warnings),
                Ok(_) => {}
                Err(error) => warnings.push(Problem::warning(
                    &Default::default(),
                    format!("status may be out of date: {error:#}"),
                    "",
                )),
            }
        }
        let fetched = ["refs/heads", "refs/remotes/origin"]
            .iter()
            .find_map(|root| clone.reference(&format!("{root}/{}", self.branch)));
        fetched.map_or(Ok(None), |tip| self.read_commit(&clone, tip, warnings))
    }

    fn read_commit(&self, git: &GitRepo, tip: CommitId, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        let tree = git.tree(tip)?;
        let summary =
            read_summary(&tree).unwrap_or_else(|| Summary { fleet: self.fleet.clone(), ..Summary::default() });
        check_format(&summary)?;
        if summary.fleet != self.fleet {
            return Ok(None);
        }
        let mut problems = Vec::new();
        let status = Status { summary, changed_at: Some(git.commit(tip)?.time), ..read_observed(&tree, &mut problems) };
        let skipped = |p: Problem| {
            Problem::warning(
                &Default::default(),
                format!("skipped {} of branch {}: {}", p.at, self.branch, p.cause),
                "",
            )
        };
        warnings.extend(problems.into_iter().map(skipped));
        Ok(Some(status))
    }

    /// Returns the new commit, or `None` if nothing changed or the source is a folder.
    pub fn publish(&mut self, status: &Status) -> Result<Option<CommitId>> {
        let pushed = self.push(status);
        if self.git.is_some() && pushed.is_ok() {
            // Usually there is none.
            let _ = std::fs::remove_file(&self.file);
        } else {
            let kept = Unpublished {
                tip: self.tip.map(|tip| tip.to_string()),
                summary: status.summary.clone(),
                objects: status.observed_file(),
            };
            write_private(&self.file, serde_json::to_vec(&kept)?)?;
        }
        pushed
    }

    fn push(&mut self, status: &Status) -> Result<Option<CommitId>> {
        let revision = status.summary.commit.as_deref().map_or("the folder", short_commit);
        // Forges run no pipeline for a commit that says this.
        let message = format!("{revision}: {}\n\n[skip ci]\n", status.state());
        for _ in 0..RACE_ATTEMPTS {
            if !self.tip_checked {
                self.refresh()?;
            }
            let Some(git) = &mut self.git else { return Ok(None) };
            let mut edits = edits(git, self.published.take().as_ref(), status)?;
            if !self.decisions.is_empty() {
                edits.files.insert(
                    decisions::FILE.into(),
                    Some(git.store_blob(decisions::write(&self.decisions).as_bytes())?),
                );
            }
            ensure!(self.gate.is_open(), "this Flotilla is no longer the leader");
            let published = git.publish(&self.branch, self.tip, &edits, &message);
            (self.tip_checked, self.published) = (published.is_ok(), published.is_ok().then(|| status.clone()));
            match published {
                Ok(commit) => {
                    self.tip = commit.or(self.tip);
                    return Ok(commit);
                }
                Err(PushError::Raced) => {}
                Err(PushError::Failed(error)) => return Err(error),
            }
        }
        bail!("another writer keeps moving branch {}", self.branch)
    }
}

/// With no earlier status, they are the branch's whole content.
fn edits(git: &GitRepo, earlier: Option<&Status>, status: &Status) -> Result<Edits> {
    let (mut edits, nothing) = (Edits { is_whole: earlier.is_none(), ..Edits::default() }, Status::default());
    let earlier = earlier.unwrap_or(&nothing);
    let mut texts = Vec::new();
    let mut put = |path: String, text: Option<String>| match text {
        Some(text) => texts.push((path, text)),
        None => edits.files.extend([(path, None)]),
    };
    put(SUMMARY_FILE.into(), Some(yaml::write(&status.summary)));
    put("README.md".into(), Some(status.readme()?));
    for name in earlier
        .clusters
        .keys()
        .chain(status.clusters.keys())
        .filter(|name| earlier.clusters.get(*name) != status.clusters.get(*name))
        .collect::<BTreeSet<_>>()
    {
        put(
            format!("clusters/{name}.yaml"),
            status.clusters.get(name).map(|(cluster, observed)| yaml::write(&cluster_object(cluster, observed))),
        );
    }
    for (key, binding) in map::changes(&earlier.bindings, &status.bindings) {
        put(binding_path(key), binding.map(|binding| yaml::write(&binding_object(key, binding))));
    }
    let blobs = git.store_blobs(&texts.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>())?;
    edits.files.extend(texts.into_iter().zip(blobs).map(|((path, _), blob)| (path, Some(blob))));
    Ok(edits)
}

fn read_file(tree: &dyn Tree, name: &str) -> Option<Vec<u8>> {
    let EntryKind::File(blob) = tree.list("").ok()?.into_iter().find(|entry| entry.name == name)?.kind else {
        return None;
    };
    tree.read(name, blob, yaml::FILE_LIMIT).ok()
}

fn read_summary(tree: &dyn Tree) -> Option<Summary> {
    let bytes = read_file(tree, SUMMARY_FILE)?;
    let value = yaml::read(SUMMARY_FILE, &bytes, &mut Vec::new()).pop()?.value;
    // A newer format must be recognised even if nothing else of it can be read.
    let format_version = value["formatVersion"].as_u64()?.try_into().ok()?;
    let fleet = crate::api::json::text(&value["fleet"]).into();
    Some(serde_json::from_value(value).unwrap_or(Summary { format_version, fleet, ..Summary::default() }))
}

pub(super) fn check_format(summary: &Summary) -> Result<()> {
    let found = summary.format_version;
    ensure!(
        found <= FORMAT_VERSION,
        "the status is in format {found}, and this Flotilla reads up to {FORMAT_VERSION}; upgrade it"
    );
    Ok(())
}

/// Publishing replaces a branch's whole content, so it must not be somebody else's branch.
fn check_ours(tree: &dyn Tree, branch: &str, fleet: &str) -> Result<()> {
    let Some(summary) = read_summary(tree) else {
        let names: Vec<_> = tree.list("")?.into_iter().map(|entry| entry.name).collect();
        let looks_ours = names.iter().all(|name| name == "README.md")
            || names.iter().any(|name| ["bindings", SUMMARY_FILE, decisions::FILE].contains(&name.as_str()));
        return looks_ours
            .then_some(())
            .with_context(|| format!("branch {branch} holds other files; choose another with --status-branch"));
    };
    check_format(&summary)?;
    ensure!(
        summary.fleet == fleet,
        "branch {branch} holds the status of the fleet `{}`; choose another with --status-branch",
        summary.fleet
    );
    Ok(())
}
