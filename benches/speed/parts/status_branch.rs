//! What each commit adds to the status branch, and how long the branch grows.

use std::time::Duration;

use anyhow::{Context, Result};
use git2::{ObjectType, Oid, Tree};

use crate::fleet::Fleet;
use crate::repository::{Repository, STATUS_BRANCH};
use crate::settings::{self, scaled};
use crate::table::{Row, count, median, percent, size, time};
use crate::waiting::{POLL_INTERVAL, pause};

/// Git objects, uncompressed.
#[derive(Clone, Copy, Default)]
struct Cost {
    objects: usize,
    bytes: u64,
}

impl Cost {
    fn add(&mut self, remote: &git2::Repository, object: Oid) -> Result<()> {
        self.objects += 1;
        self.bytes += remote.odb()?.read_header(object)?.0 as u64;
        Ok(())
    }

    fn add_tree(&mut self, remote: &git2::Repository, tree: &Tree, earlier: Option<&Tree>) -> Result<()> {
        self.add(remote, tree.id())?;
        for entry in tree {
            let before = earlier.and_then(|earlier| earlier.get_name_bytes(entry.name_bytes())).map(|entry| entry.id());
            if before == Some(entry.id()) {
                continue;
            }
            match entry.kind() {
                Some(ObjectType::Tree) => {
                    let before = before.and_then(|id| remote.find_tree(id).ok());
                    self.add_tree(remote, &remote.find_tree(entry.id())?, before.as_ref())?;
                }
                _ => self.add(remote, entry.id())?,
            }
        }
        Ok(())
    }

    /// Compares with the `earlier` tip and not with the parent, which a commit lacks once history is cut.
    fn of_commit(remote: &git2::Repository, commit: Oid, earlier: Option<Oid>) -> Result<Self> {
        let tree_of = |commit| remote.find_commit(commit)?.tree();
        let mut cost = Self::default();
        cost.add(remote, commit)?;
        cost.add_tree(remote, &tree_of(commit)?, earlier.map(tree_of).transpose()?.as_ref())?;
        Ok(cost)
    }
}

/// The cost of each status commit that has been seen.
struct StatusCommits {
    tip: Oid,
    costs: Vec<Cost>,
}

impl StatusCommits {
    /// Commits are seconds apart, so looking ten times a second misses none.
    fn poll(&mut self, repository: &Repository) -> Result<()> {
        if let Some(tip) = repository.status_tip().filter(|tip| *tip != self.tip) {
            self.costs.push(Cost::of_commit(&repository.remote, tip, Some(self.tip))?);
            self.tip = tip;
        }
        Ok(())
    }

    fn follow_until_synced(&mut self, fleet: &mut Fleet) -> Result<()> {
        fleet.daemon.until("the status branch says synced", POLL_INTERVAL, |_| {
            let is_synced = fleet.repository.is_published_as_synced()?;
            self.poll(&fleet.repository)?;
            Ok(is_synced)
        })
    }
}

/// A status commit for each change would take over half an hour, so only the first changes wait for theirs.
pub fn measure(fleet: &mut Fleet) -> Result<Vec<Row>> {
    fleet.wait_for_status()?;
    let changes = scaled(1000);
    let tip = fleet.repository.status_tip().context("no status branch")?;
    let awaited = settings::get().awaited_changes.min(changes);
    let whole = Cost::of_commit(&fleet.repository.remote, tip, None)?;
    let mut commits = StatusCommits { tip, costs: Vec::new() };
    let cpu_before = fleet.daemon.cpu()?;
    for _ in 0..awaited {
        fleet.push_change()?;
        commits.follow_until_synced(fleet)?;
    }
    let singles = commits.costs.clone();
    let cpu = (fleet.daemon.cpu()? - cpu_before) / awaited as u32;
    for _ in awaited..changes {
        fleet.push_change()?;
        pause(Duration::from_millis(100))?;
        commits.poll(&fleet.repository)?;
    }
    commits.follow_until_synced(fleet)?;
    let bytes = median(singles.iter().map(|cost| cost.bytes));
    let share = bytes as f64 / whole.bytes as f64;
    let apps = count(fleet.workload.apps);
    let single = format!(
        "{} in {} objects (median of {}), and {} of CPU with the change; the whole status is {} in {}",
        size(bytes),
        median(singles.iter().map(|cost| cost.objects)),
        singles.len(),
        time(cpu),
        size(whole.bytes),
        count(whole.objects),
    );
    let all = format!(
        "{} commits added {} in {} objects, the largest {}",
        count(commits.costs.len()),
        size(commits.costs.iter().map(|cost| cost.bytes).sum()),
        count(commits.costs.iter().map(|cost| cost.objects).sum()),
        size(commits.costs.iter().map(|cost| cost.bytes).max().unwrap_or(0)),
    );
    let length = fleet.repository.git(&["--git-dir=../remote.git", "rev-list", "--count", STATUS_BRANCH])?;
    Ok(vec![
        Row::new(format!("Status commit for one change, N = {apps}"), single)
            .giving(percent(share))
            .judged("About what it changed: ≤ 1% of the whole", share <= 0.01),
        Row::new(format!("Status branch after {} changes, N = {apps}", count(changes)), all)
            .giving(format!("{length} commits long"))
            .unjudged("History has a stated bound"),
    ])
}
