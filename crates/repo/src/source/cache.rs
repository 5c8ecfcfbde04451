//! The folder that caches one remote's objects, which several handles and processes may share.
//!
//! Nothing is ever removed from a repository that someone reads. The cache is a series of generations, each a bare
//! repository: `NAME`, `NAME.1`, `NAME.2` and so on. A smaller or repaired one is built beside the newest and renamed
//! into place, so a crash leaves one or the other whole. An older one goes once no handle has it open.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use flotilla_system::programs::{create_private_folder, write_private};
use git2::{ErrorClass, ErrorCode, Repository, RepositoryInitOptions, RepositoryOpenFlags};

use super::revision::CommitId;

/// As long as another process's fetch may take.
const LOCK_WAIT: Duration = Duration::from_secs(600);
/// How many of the commits that were last read are kept, wherever the branches have gone since.
const RECENT_LIMIT: usize = 20;
/// How many remotes one folder caches. A revision may have 200 submodules.
const CACHE_LIMIT: usize = 256;
/// Each handle holds a shared lock on this file of its generation.
const LEASE_FILE: &str = "in-use";
/// An empty file `depth-N` in a generation says that one of its users wants N commits of history.
const DEPTH_PREFIX: &str = "depth-";

/// The right to change a cache. The kernel lifts it when its holder dies.
pub struct Guard {
    _file: File,
}

/// A generation that is whole, and not yet in place.
pub struct Staged(PathBuf);

pub struct Cache {
    /// The first generation. The others, and the cache's own files, differ from it by their extension.
    base: PathBuf,
    /// The generation that this handle reads.
    generation: u64,
    lease: Option<File>,
}

impl Cache {
    pub fn new(base: PathBuf) -> Self {
        Self { base, generation: 0, lease: None }
    }

    pub fn lock(&self) -> Result<Guard> {
        create_private_folder(self.parent()?)?;
        // Creating it again also records when the cache was last used.
        let file = File::create(self.base.with_extension("guard"))?;
        let end = Instant::now() + LOCK_WAIT;
        while let Err(error) = file.try_lock() {
            let is_busy = matches!(error, TryLockError::WouldBlock);
            ensure!(is_busy && Instant::now() < end, "cannot lock {}: {error}", self.base.display());
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Guard { _file: file })
    }

    /// Moves this handle to the newest generation. An empty one is made if there is none that can be read.
    pub fn open(&mut self, guard: &Guard) -> Result<Repository> {
        let Some(newest) = self.generations()?.pop() else {
            self.remove_least_used_caches()?;
            return self.replace(guard, |_| Ok(()));
        };
        match open_bare(&self.folder_of(newest)) {
            Ok(repository) => {
                self.move_to(newest)?;
                Ok(repository)
            }
            // Having no file descriptor or memory to spare says nothing against the cache.
            Err(error) if error.class() == ErrorClass::Os && error.code() != ErrorCode::NotFound => {
                bail!("cannot open {}: {}", self.folder_of(newest).display(), error.message())
            }
            Err(_) => self.replace(guard, |_| Ok(())),
        }
    }

    /// The newest generation, if another handle has made one since this one moved.
    pub fn open_newer(&self, _: &Guard) -> Result<Option<Repository>> {
        match self.generations()?.pop() {
            Some(newest) if newest != self.generation => Ok(Some(open_bare(&self.folder_of(newest))?)),
            _ => Ok(None),
        }
    }

    /// Makes a new generation and moves to it. If `fill` fails, the cache stays as it was.
    pub fn replace(&mut self, guard: &Guard, fill: impl FnOnce(&Repository) -> Result<()>) -> Result<Repository> {
        let staged = self.stage(guard, fill)?;
        self.adopt(guard, staged)
    }

    /// Builds a new generation, which no handle sees until [`Self::adopt`].
    pub fn stage(&self, _: &Guard, fill: impl FnOnce(&Repository) -> Result<()>) -> Result<Staged> {
        let folder = self.base.with_extension("new");
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        if let Err(error) = build(&folder, fill) {
            // The disk may be full. If this fails too, the next attempt removes it.
            let _ = fs::remove_dir_all(&folder);
            return Err(error);
        }
        Ok(Staged(folder))
    }

    /// Makes a staged generation the newest, and moves to it.
    pub fn adopt(&mut self, _: &Guard, Staged(staged): Staged) -> Result<Repository> {
        let next = self.generations()?.pop().map_or(0, |newest| newest + 1);
        fs::rename(&staged, self.folder_of(next))?;
        File::open(self.parent()?)?.sync_all()?;
        let repository = open_bare(&self.folder_of(next))?;
        self.move_to(next)?;
        Ok(repository)
    }

    /// Asks the next compaction to keep so many commits of history. Zero is all.
    pub fn want_depth(&self, _: &Guard, depth: u16) -> Result<()> {
        let marker = self.folder_of(self.generation).join(format!("{DEPTH_PREFIX}{depth}"));
        if !marker.exists() {
            File::create(marker)?;
        }
        Ok(())
    }

    /// For a server that cannot talk to a shallow clone.
    pub fn keep_all_history(&self, _: &Guard) -> Result<()> {
        write_private(&self.base.with_extension("whole"), "")
    }

    /// The most history that any user of this generation wants.
    pub fn wanted_depth(&self, _: &Guard) -> Result<usize> {
        if self.base.with_extension("whole").exists() {
            return Ok(usize::MAX);
        }
        let mut deepest = 1;
        for entry in fs::read_dir(self.folder_of(self.generation))? {
            let name = entry?.file_name();
            match name.to_string_lossy().strip_prefix(DEPTH_PREFIX).map(str::parse) {
                Some(Ok(0)) => return Ok(usize::MAX),
                Some(Ok(depth)) => deepest = deepest.max(depth),
                _ => {}
            }
        }
        Ok(deepest)
    }

    /// The commits that were last read, the latest first.
    pub fn recent_commits(&self) -> Vec<CommitId> {
        let text = fs::read_to_string(self.base.with_extension("recent")).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    pub fn add_recent_commit(&self, commit: CommitId) -> Result<()> {
        if self.recent_commits().first() == Some(&commit) {
            return Ok(());
        }
        let _guard = self.lock()?;
        let mut commits = self.recent_commits();
        commits.retain(|other| *other != commit);
        commits.insert(0, commit);
        commits.truncate(RECENT_LIMIT);
        let lines: String = commits.iter().map(|id| format!("{id}\n")).collect();
        write_private(&self.base.with_extension("recent"), lines)
    }

    fn parent(&self) -> Result<&Path> {
        self.base.parent().context("no cache folder")
    }

    fn folder_of(&self, generation: u64) -> PathBuf {
        if generation == 0 { self.base.clone() } else { self.base.with_extension(generation.to_string()) }
    }

    /// The oldest first.
    fn generations(&self) -> Result<Vec<u64>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(self.parent()?)? {
            let path = entry?.path();
            if path.file_stem() != self.base.file_name() {
                continue;
            }
            let number = path.extension().map_or("0".into(), |extension| extension.to_string_lossy());
            if let Ok(generation) = number.parse::<u64>() {
                found.push(generation);
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    fn move_to(&mut self, generation: u64) -> Result<()> {
        let lease = open_lease(&self.folder_of(generation))?;
        lease.lock_shared()?;
        self.lease = Some(lease);
        self.generation = generation;
        for older in self.generations()? {
            if older >= generation {
                continue;
            }
            if let Err(error) = self.remove_if_unused(older) {
                tracing::warn!("cannot remove {}: {error:#}", self.folder_of(older).display());
            }
        }
        Ok(())
    }

    fn remove_if_unused(&self, generation: u64) -> Result<()> {
        let folder = self.folder_of(generation);
        if open_lease(&folder)?.try_lock().is_ok() {
            fs::remove_dir_all(folder)?;
        }
        Ok(())
    }

    /// Commits can name ever new submodules, and each gets a cache.
    fn remove_least_used_caches(&self) -> Result<()> {
        let mut guards = Vec::new();
        for entry in fs::read_dir(self.parent()?)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "guard")
                && let Ok(metadata) = path.metadata()
            {
                guards.push((metadata.modified()?, path));
            }
        }
        guards.sort();
        for (_, path) in guards.iter().rev().skip(CACHE_LIMIT) {
            let Ok(guard) = File::options().write(true).open(path) else { continue };
            if guard.try_lock().is_err() {
                continue;
            }
            let other = Self::new(path.with_extension(""));
            for generation in other.generations()? {
                other.remove_if_unused(generation)?;
            }
            if other.generations()?.is_empty() {
                for extension in ["recent", "whole", "guard"] {
                    // Not every cache has all of them.
                    let _ = fs::remove_file(path.with_extension(extension));
                }
            }
        }
        Ok(())
    }
}

/// `Repository::open_bare` does not read the `shallow` file, so a walk or a push would look for parents that were
/// never fetched.
fn open_bare(folder: &Path) -> Result<Repository, git2::Error> {
    let flags = RepositoryOpenFlags::BARE | RepositoryOpenFlags::NO_SEARCH | RepositoryOpenFlags::NO_DOTGIT;
    Repository::open_ext(folder, flags, std::iter::empty::<&Path>())
}

fn open_lease(folder: &Path) -> Result<File> {
    Ok(File::options().read(true).append(true).create(true).open(folder.join(LEASE_FILE))?)
}

fn build(folder: &Path, fill: impl FnOnce(&Repository) -> Result<()>) -> Result<()> {
    create_private_folder(folder)?;
    let mut options = RepositoryInitOptions::new();
    options.bare(true).external_template(false);
    let repository =
        Repository::init_opts(folder, &options).with_context(|| format!("cannot create {}", folder.display()))?;
    // Flotilla's transport has its own rule. After a rollback, libgit2's would send the token along any redirect.
    repository.config()?.set_bool("http.followRedirects", false)?;
    fill(&repository)?;
    // The older generation is about to go, so this one must outlast a power cut.
    if folder.join("objects/pack").read_dir()?.next().is_some() {
        sync_to_disk(folder)?;
    }
    Ok(())
}

fn sync_to_disk(path: &Path) -> Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            sync_to_disk(&entry?.path())?;
        }
    }
    Ok(File::open(path)?.sync_all()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(base: &Path) -> (Cache, Repository) {
        let mut cache = Cache::new(base.into());
        let guard = cache.lock().unwrap();
        let repository = cache.open(&guard).unwrap();
        (cache, repository)
    }

    #[test]
    fn a_generation_stays_whole_until_its_last_reader_has_moved() {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().join("remote");
        let (mut reader, repository) = opened(&base);
        let blob = repository.blob(b"not committed yet").unwrap();
        let (mut writer, _) = opened(&base);
        let guard = writer.lock().unwrap();
        writer.replace(&guard, |_| Ok(())).unwrap();
        assert!(open_bare(&base).unwrap().find_blob(blob).is_ok());
        assert!(reader.open(&guard).unwrap().find_blob(blob).is_err());
        // A child that another test is starting holds a copy of the lock until it has called exec.
        if let Ok(lease) = open_lease(&base) {
            lease.lock().unwrap();
            lease.unlock().unwrap();
        }
        reader.open(&guard).unwrap();
        assert_eq!(reader.generations().unwrap(), [1]);
    }

    #[test]
    fn a_replacement_that_fails_or_was_killed_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().join("remote");
        let blob = opened(&base).1.blob(b"kept").unwrap();
        fs::create_dir_all(base.with_extension("new").join("objects")).unwrap();
        let (mut cache, repository) = opened(&base);
        assert!(repository.find_blob(blob).is_ok());
        let guard = cache.lock().unwrap();
        assert!(cache.replace(&guard, |_| bail!("the disk is full")).is_err());
        assert!(cache.open(&guard).unwrap().find_blob(blob).is_ok());
        assert!(!base.with_extension("new").exists());
    }

    #[test]
    fn the_least_used_caches_go_unless_they_are_open() {
        let folder = tempfile::tempdir().unwrap();
        let _open = opened(&folder.path().join("open"));
        let unused = folder.path().join("unused");
        fs::create_dir(&unused).unwrap();
        for name in ["open.guard", "unused.guard"] {
            File::create(folder.path().join(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        for index in 0..CACHE_LIMIT {
            File::create(folder.path().join(format!("other{index}.guard"))).unwrap();
        }
        opened(&folder.path().join("newcomer"));
        assert!(folder.path().join("open").exists());
        assert!(!unused.exists());
    }
}
