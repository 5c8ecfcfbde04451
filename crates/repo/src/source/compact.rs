//! Copying what a cache still needs into one pack. Every fetch adds a pack and every status commit some loose objects,
//! and libgit2 never removes either.
//!
//! The copy is a valid shallow clone: each commit in it has its whole tree, and either all its parents or a line in
//! the `shallow` file. It needs neither the server nor the `git` program.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use anyhow::Result;
use git2::{ObjectType, PackBuilder, Repository};

use super::heads::{Heads, KEPT_ROOT};
use super::revision::{CommitId, ObjectId};

/// A cache with fewer files of objects is left alone. A pack is two files.
const FEWEST_FILES: usize = 64;
/// A cache with more is compacted however large its first pack is, as each pack slows every lookup.
const MOST_PACKS: usize = 256;
/// Bounds the history between a pinned commit and a branch's tip.
const UNSYNCED_LIMIT: usize = 10_000;
/// Loose objects are small, and each takes a block of the disk.
const BLOCK_SIZE: u64 = 4096;

/// What to keep beside the branches and the references under `refs/flotilla/`.
pub struct Retention<'a> {
    /// How many commits to keep of each branch, and before each pinned commit.
    pub depth: usize,
    /// Kept with all that lies between them and the branches' tips, where trailers are looked for.
    pub pinned: Vec<CommitId>,
    /// The commits that were last read, the latest first. That one counts as a tip, since a tag may have led to it.
    pub recent: Vec<CommitId>,
    /// What the server announced, if it was just asked. Branches that it no longer has go.
    pub announced: Option<&'a Heads>,
}

/// Compacting rewrites everything, so a large repository waits until it has grown by a quarter.
pub fn is_due(repository: &Repository) -> Result<bool> {
    let mut sizes = Vec::new();
    let mut packs = 0;
    for folder in fs::read_dir(repository.path().join("objects"))? {
        let folder = folder?;
        if !folder.file_type()?.is_dir() {
            continue;
        }
        for file in fs::read_dir(folder.path())? {
            let file = file?;
            // Another process's temporary file may be gone already.
            let Ok(metadata) = file.metadata() else { continue };
            match file.path().extension().and_then(|extension| extension.to_str()) {
                Some("idx") => sizes.push(BLOCK_SIZE),
                Some("pack") => {
                    packs += 1;
                    sizes.push(metadata.len().max(BLOCK_SIZE));
                }
                _ => sizes.push(metadata.len().max(BLOCK_SIZE)),
            }
        }
    }
    let largest = sizes.iter().copied().max().unwrap_or(0);
    let growth = sizes.iter().sum::<u64>() - largest;
    let has_grown = sizes.len() > FEWEST_FILES && growth > largest / 4;
    Ok(has_grown || packs > MOST_PACKS)
}

/// `to` is an empty repository.
pub fn copy(from: &Repository, to: &Repository, retention: &Retention) -> Result<()> {
    let references = references(from, retention.announced)?;
    let commits = needed_commits(from, &references, retention)?;
    let kept: Vec<_> = references.iter().filter(|reference| commits.contains(&reference.commit)).collect();

    let mut pack = from.packbuilder()?;
    let mut seen = HashSet::new();
    for id in &commits {
        pack.insert_object(*id, None)?;
        add_tree(from, from.find_commit(*id)?.tree_id(), &mut pack, &mut seen)?;
    }
    for reference in &kept {
        let mut target = reference.target;
        while let Ok(tag) = from.find_tag(target) {
            pack.insert_object(target, None)?;
            target = tag.target_id();
        }
    }
    if commits.is_empty() {
        return Ok(());
    }
    pack.write(&to.path().join("objects/pack"), 0)?;

    let boundary: String = shallow_commits(from, &commits)?.iter().map(|id| format!("{id}\n")).collect();
    if !boundary.is_empty() {
        fs::write(to.path().join("shallow"), boundary)?;
    }
    to.odb()?.refresh()?;
    for reference in kept {
        to.reference(&reference.name, reference.target, true, "compact")?;
    }
    Ok(())
}

struct Reference {
    name: String,
    /// The commit, or an annotated tag of it.
    target: ObjectId,
    commit: CommitId,
}

fn references(repository: &Repository, announced: Option<&Heads>) -> Result<Vec<Reference>> {
    let mut found = Vec::new();
    for reference in repository.references()? {
        let reference = reference?;
        let Ok(name) = reference.name() else { continue };
        let Some(target) = reference.target() else { continue };
        let Ok(commit) = reference.peel_to_commit() else { continue };
        if let Some(branch) = name.strip_prefix("refs/heads/")
            && let Some(heads) = announced
            && !heads.branches.contains_key(branch)
        {
            continue;
        }
        found.push(Reference { name: name.into(), target, commit: commit.id() });
    }
    Ok(found)
}

fn needed_commits(
    repository: &Repository,
    references: &[Reference],
    retention: &Retention,
) -> Result<BTreeSet<CommitId>> {
    let is_here = |id: &CommitId| repository.find_commit(*id).is_ok();
    // The state folder also has the pins of other repositories.
    let pinned: Vec<_> = retention.pinned.iter().copied().filter(is_here).collect();
    let recent: Vec<_> = retention.recent.iter().copied().filter(is_here).collect();
    let mut tips: BTreeSet<_> = recent.first().copied().into_iter().collect();
    let mut kept_for_rollouts = Vec::new();
    for reference in references {
        if reference.name.starts_with("refs/heads/") {
            tips.insert(reference.commit);
        } else if reference.name.starts_with(KEPT_ROOT) {
            kept_for_rollouts.push(reference.commit);
        }
    }

    let mut needed = BTreeSet::new();
    let mut level: Vec<_> = tips.iter().chain(&pinned).copied().collect();
    for _ in 0..retention.depth {
        level.retain(|id| is_here(id) && needed.insert(*id));
        if level.is_empty() {
            break;
        }
        level = parents_of(repository, &level)?;
    }
    for pin in &pinned {
        for tip in &tips {
            add_unsynced_commits(repository, *pin, *tip, &mut needed)?;
        }
    }
    needed.extend(recent);
    needed.extend(kept_for_rollouts);
    Ok(needed)
}

/// Adds what has come since `pin`, and enough around it to tell those commits from older ones.
fn add_unsynced_commits(
    repository: &Repository,
    pin: CommitId,
    tip: CommitId,
    needed: &mut BTreeSet<CommitId>,
) -> Result<()> {
    let is_here = |id: &CommitId| repository.find_commit(*id).is_ok();
    let unsynced = commits_between(repository, pin, tip)?;
    // A merge that lacked one parent would be shallow, and so cut off from the other.
    let parents: BTreeSet<_> = parents_of(repository, &unsynced)?.into_iter().filter(is_here).collect();
    needed.extend(unsynced);
    for fork in parents {
        if needed.insert(fork) {
            // Without the way from the pin back to it, a merged branch's fork would pass for a new commit.
            let way_back = commits_between(repository, fork, pin)?;
            needed.extend(parents_of(repository, &way_back)?.into_iter().filter(is_here));
        }
    }
    Ok(())
}

fn parents_of(repository: &Repository, commits: &[CommitId]) -> Result<Vec<CommitId>> {
    let mut parents = Vec::new();
    for id in commits {
        parents.extend(repository.find_commit(*id)?.parent_ids());
    }
    Ok(parents)
}

fn commits_between(repository: &Repository, ancestor: CommitId, tip: CommitId) -> Result<Vec<CommitId>> {
    if !repository.graph_descendant_of(tip, ancestor).unwrap_or(false) {
        return Ok(Vec::new());
    }
    let mut walk = repository.revwalk()?;
    walk.push(tip)?;
    walk.hide(ancestor)?;
    Ok(walk.take(UNSYNCED_LIMIT).collect::<Result<_, _>>()?)
}

/// Those of `commits` whose history ends with them.
fn shallow_commits(repository: &Repository, commits: &BTreeSet<CommitId>) -> Result<Vec<CommitId>> {
    let database = repository.odb()?;
    let mut shallow = Vec::new();
    for id in commits {
        // The object's own text, since libgit2 shows a commit that is shallow already with no parents.
        let object = database.read(*id)?;
        let text = String::from_utf8_lossy(object.data());
        let mut parents = text.lines().skip(1).map_while(|line| line.strip_prefix("parent "));
        if parents.any(|parent| !parent.parse().is_ok_and(|parent| commits.contains(&parent))) {
            shallow.push(*id);
        }
    }
    Ok(shallow)
}

/// `PackBuilder::insert_tree` would walk the unchanged folders again for each commit.
fn add_tree(
    repository: &Repository,
    root: ObjectId,
    pack: &mut PackBuilder,
    seen: &mut HashSet<ObjectId>,
) -> Result<()> {
    let mut unvisited = vec![(root, String::new())];
    while let Some((id, name)) = unvisited.pop() {
        if !seen.insert(id) {
            continue;
        }
        // Objects of one name are tried as each other's deltas.
        pack.insert_object(id, Some(&name))?;
        for entry in &repository.find_tree(id)? {
            let name = String::from_utf8_lossy(entry.name_bytes());
            match entry.kind() {
                Some(ObjectType::Tree) => unvisited.push((entry.id(), name.into_owned())),
                Some(ObjectType::Blob) if seen.insert(entry.id()) => pack.insert_object(entry.id(), Some(&name))?,
                _ => {}
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commit(repository: &Repository, text: &str, parents: &[CommitId]) -> CommitId {
        let mut tree = repository.treebuilder(None).unwrap();
        tree.insert("file", repository.blob(text.as_bytes()).unwrap(), 0o100644).unwrap();
        let tree = repository.find_tree(tree.write().unwrap()).unwrap();
        let parents: Vec<_> = parents.iter().map(|id| repository.find_commit(*id).unwrap()).collect();
        let author = git2::Signature::now("Test", "test@localhost").unwrap();
        repository.commit(None, &author, &author, text, &tree, &Vec::from_iter(&parents)).unwrap()
    }

    #[test]
    fn what_is_needed_is_kept_and_real_git_finds_the_copy_sound() {
        let folder = tempfile::tempdir().unwrap();
        let from = Repository::init_bare(folder.path().join("from")).unwrap();
        let mut line = vec![commit(&from, "0", &[])];
        for number in 1..40 {
            let mut parents = vec![line[number - 1]];
            // A merge of something far older than the pin.
            if number == 30 {
                parents.push(line[10]);
            }
            line.push(commit(&from, &number.to_string(), &parents));
        }
        let rewritten = commit(&from, "lost to a force push", &[line[1]]);
        let author = git2::Signature::now("Test", "test@localhost").unwrap();
        from.reference("refs/heads/main", line[39], true, "").unwrap();
        from.reference("refs/heads/deleted", line[5], true, "").unwrap();
        from.reference("refs/flotilla/default/kept", rewritten, true, "").unwrap();
        from.tag("old", &from.find_object(line[6], None).unwrap(), &author, "", false).unwrap();
        from.tag("read", &from.find_object(line[3], None).unwrap(), &author, "", false).unwrap();
        let mut heads = Heads::default();
        heads.add("refs/heads/main", Some(line[39]), None);

        let path = folder.path().join("to");
        let of_another_repository = CommitId::hash_object(ObjectType::Commit, b"").unwrap();
        let retention = Retention {
            depth: 3,
            pinned: vec![line[25], of_another_repository],
            recent: vec![line[39], line[3]],
            announced: Some(&heads),
        };
        copy(&from, &Repository::init_bare(&path).unwrap(), &retention).unwrap();

        let to = Repository::open(&path).unwrap();
        let kept: Vec<_> = (0..40).filter(|number| to.find_commit(line[*number]).is_ok()).collect();
        assert_eq!(kept, [3, 10].into_iter().chain(11..40).collect::<Vec<_>>());
        assert!(to.graph_descendant_of(line[39], line[25]).unwrap());
        assert!(to.graph_descendant_of(line[25], line[10]).unwrap());
        let names: BTreeSet<_> =
            to.references().unwrap().map(|found| found.unwrap().name().unwrap().to_owned()).collect();
        assert_eq!(Vec::from_iter(names), ["refs/flotilla/default/kept", "refs/heads/main", "refs/tags/read"]);
        let checked = std::process::Command::new("git").arg("-C").arg(&path).args(["fsck", "--full"]).output().unwrap();
        assert!(checked.status.success(), "{checked:?}");
        assert!(is_due(&from).unwrap());
        assert!(!is_due(&to).unwrap());
    }
}
