//! A commit's tree with its submodules in place. Each is fetched only when something in it is read.
//!
//! A commit chooses these addresses. So the token goes only to the repository's own server, and another server must
//! prove who it is or be on the allow-list.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use flotilla_core::paths::self_and_folders;
use url::Url;

use super::address::Address;
use super::credentials::GitCredentials;
use super::diff;
use super::git::GitRepo;
use super::git_tree::GitTree;
use super::gitmodules;
use super::options::SourceOptions;
use super::pins::{PINS_FOLDER, commits_named_in};
use super::revision::{CommitId, ObjectId};
use super::tree::{Changes, Entry, EntryKind, Tree, TreeVersion};

const GITMODULES_LIMIT: usize = 1 << 20;
const NESTING_LIMIT: usize = 8;
const MODULE_LIMIT: usize = 200;

/// A submodule that has been fetched.
struct Mount {
    git: GitRepo,
    commit: CommitId,
    address: Address,
    /// The submodule's commits in the revisions that are pinned or kept for rollouts.
    needed: Vec<CommitId>,
}

pub struct TreeWithSubmodules<'a> {
    git: &'a GitRepo,
    commit: CommitId,
    /// Kept because libgit2 parses a large folder again at each use.
    top: OnceCell<GitTree<'a>>,
    options: &'a SourceOptions,
    /// The commit of each submodule that a listing has shown, by path. A folder is always listed before what is in it.
    links: RefCell<BTreeMap<String, CommitId>>,
    mounts: RefCell<BTreeMap<String, Rc<Mount>>>,
}

impl<'a> TreeWithSubmodules<'a> {
    pub fn new(git: &'a GitRepo, commit: CommitId, options: &'a SourceOptions) -> Self {
        Self { git, commit, top: OnceCell::new(), options, links: RefCell::default(), mounts: RefCell::default() }
    }

    fn top(&self) -> Result<&GitTree<'a>> {
        if let Some(top) = self.top.get() {
            return Ok(top);
        }
        let top = self.git.tree(self.commit)?;
        Ok(self.top.get_or_init(|| top))
    }

    /// Calls `action` with the repository that holds `path`, its address, and the path within it.
    fn within<T>(&self, path: &str, action: impl FnOnce(&dyn Tree, &Address, &str) -> Result<T>) -> Result<T> {
        let holds =
            |link: &&String| path.strip_prefix(*link).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        let enclosing: Vec<String> = self.links.borrow().keys().filter(holds).cloned().collect();
        ensure!(enclosing.len() <= NESTING_LIMIT, "submodules are nested deeper than {NESTING_LIMIT} levels");
        let Some(link) = enclosing.last() else {
            return action(self.top()?, &self.options.address, path);
        };
        let mount = self.mount(link).with_context(|| format!("cannot load the submodule `{link}`"))?;
        action(&mount.git.tree(mount.commit)?, &mount.address, path[link.len()..].trim_start_matches('/'))
    }

    fn mount(&self, link: &str) -> Result<Rc<Mount>> {
        if let Some(mount) = self.mounts.borrow().get(link) {
            return Ok(mount.clone());
        }
        ensure!(self.mounts.borrow().len() < MODULE_LIMIT, "there are more than {MODULE_LIMIT} submodules");
        let (folder, name) = link.rsplit_once('/').unwrap_or(("", link));
        let address = self.within(folder, |tree, parent, folder| {
            let declared = declared_url(tree, format!("{folder}/{name}").trim_start_matches('/'))?;
            let (address, url) = resolve_address(&declared, parent)?;
            self.check_allowed(&address, &url)?;
            Ok(address)
        })?;
        // The token is for the server that the operator named.
        let is_own_server = address.has_same_server(&self.options.address);
        let credentials = GitCredentials { withholds_token: !is_own_server, ..self.options.credentials.clone() };
        let git = GitRepo::open(&address, &credentials, &self.options.state_dir.join("submodules"))?;
        let commit = self.links.borrow()[link];
        let needed = self.needed_commits(link)?;
        let mut git = git.with_depth(1).with_pinned_commits(&needed);
        git.fetch_commit(commit)?;
        let mount = Rc::new(Mount { git, commit, address, needed });
        self.mounts.borrow_mut().insert(link.into(), mount.clone());
        Ok(mount)
    }

    /// What the submodule at `link` is at, in the revisions that must still load while its server is down.
    fn needed_commits(&self, link: &str) -> Result<Vec<CommitId>> {
        // In reverse order, the innermost submodule around this one comes first.
        for (outer, mount) in self.mounts.borrow().iter().rev() {
            if let Some(path) = link.strip_prefix(&format!("{outer}/")) {
                return Ok(linked_commits(&mount.git, &mount.needed, path));
            }
        }
        let mut revisions = commits_named_in(&self.options.state_dir.join(PINS_FOLDER))?;
        revisions.extend(self.git.kept_commits()?.into_values());
        Ok(linked_commits(self.git, &revisions, link))
    }

    /// A certificate or a known host key vouches for a server. Anything else needs the allow-list.
    fn check_allowed(&self, address: &Address, url: &Url) -> Result<()> {
        let is_own_server = url.scheme() != "file" && address.has_same_server(&self.options.address);
        let is_verified = matches!(url.scheme(), "https" | "ssh");
        ensure!(
            is_own_server || is_verified || self.options.allowed.allows(url),
            "{} is neither HTTPS nor SSH, and --allow-endpoint does not list it",
            Address::Url(url.to_string()).shown()
        );
        Ok(())
    }
}

/// What the `url` of a submodule means within the repository at `parent`: the address to fetch, and the same as a URL.
fn resolve_address(text: &str, parent: &Address) -> Result<(Address, Url)> {
    let is_relative = text.starts_with("./") || text.starts_with("../");
    let url = if is_relative {
        let parent_folder = format!("{}/", parent.to_url()?.as_str().trim_end_matches('/'));
        Url::parse(&parent_folder)?.join(text)?
    } else if text.starts_with('/') {
        Address::Local(text.into()).to_url()?
    } else {
        Address::Url(text.into()).to_url()?
    };
    let address = if url.scheme() == "file" {
        Address::Local(url.to_file_path().ok().context("its address is not valid")?)
    } else if !is_relative {
        Address::Url(text.into())
    } else if let Address::Url(parent) = parent
        && !parent.contains("://")
        && let Some((server, parent_path)) = parent.split_once(':')
    {
        // `host:path` is from the user's home, which no ssh:// address can say to every server.
        let is_from_home = !parent_path.starts_with('/');
        let path = if is_from_home { &url.path()[1..] } else { url.path() };
        Address::Url(format!("{server}:{path}"))
    } else {
        Address::Url(url.to_string())
    };
    Ok((address, url))
}

/// The commit that each revision has at `path`.
fn linked_commits(git: &GitRepo, revisions: &[CommitId], path: &str) -> Vec<CommitId> {
    let mut commits = Vec::new();
    for revision in revisions {
        if let Ok(tree) = git.tree(*revision)
            && let Ok(entry) = tree.root.get_path(Path::new(path))
        {
            commits.push(entry.id());
        }
    }
    commits
}

/// The `url` that the tree's `.gitmodules` has for the submodule at `path`.
fn declared_url(tree: &dyn Tree, path: &str) -> Result<String> {
    let file = tree.list("")?.into_iter().find(|entry| entry.name == gitmodules::FILE_NAME);
    let Some(Entry { kind: EntryKind::File(blob), .. }) = file else { bail!("there is no .gitmodules") };
    let bytes = tree.read(gitmodules::FILE_NAME, blob, GITMODULES_LIMIT)?;
    let text = String::from_utf8_lossy(&bytes);
    let url = gitmodules::find(&text, path).and_then(|submodule| submodule.url);
    url.map(String::from).context(".gitmodules has no address for it")
}

impl Tree for TreeWithSubmodules<'_> {
    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut entries = self.within(folder, |tree, _, folder| tree.list(folder))?;
        for entry in &mut entries {
            if let EntryKind::Submodule(commit) = entry.kind {
                let path = format!("{folder}/{}", entry.name);
                self.links.borrow_mut().insert(path.trim_start_matches('/').into(), commit);
                entry.kind = EntryKind::Folder;
            }
        }
        Ok(entries)
    }

    fn read(&self, path: &str, blob: Option<ObjectId>, limit: usize) -> Result<Vec<u8>> {
        self.within(path, |tree, _, path| tree.read(path, blob, limit))
    }

    fn version(&self) -> Option<TreeVersion> {
        Some(TreeVersion { commit: self.commit, submodules: self.links.borrow().clone() })
    }

    fn changes_since(&self, earlier: &TreeVersion) -> Option<Changes> {
        let mut changes = diff::changes(&self.git.tree(earlier.commit).ok()?, self.top().ok()?)?;
        // The caller will not list again the folders that showed these submodules.
        let mut links = earlier.submodules.clone();
        links.retain(|link, _| !self_and_folders(link).any(|path| changes.contains_key(path)));
        for (path, kind) in &mut changes {
            if let Some(EntryKind::Submodule(commit)) = kind {
                links.insert(path.clone(), *commit);
                *kind = Some(EntryKind::Folder);
            }
        }
        // Only a whole reading checks every submodule's address, and counts them all.
        if changes.contains_key(gitmodules::FILE_NAME) || links.len() >= MODULE_LIMIT {
            return None;
        }
        self.links.borrow_mut().extend(links);
        Some(changes)
    }
}
