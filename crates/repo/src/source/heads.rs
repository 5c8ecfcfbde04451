//! The references that a repository lists: its branches, its tags, and those that keep commits for rollouts.

use std::collections::BTreeMap;
use std::ffi::CStr;

use super::revision::{CommitId, ObjectId};

/// References under this keep commits for rollouts.
pub const KEPT_ROOT: &str = "refs/flotilla/";

#[derive(Default)]
pub struct Heads {
    pub branches: BTreeMap<String, CommitId>,
    /// Each with the tag object or commit that it names.
    pub tags: BTreeMap<String, ObjectId>,
    /// The whole names of the references under [`KEPT_ROOT`].
    pub kept: Vec<String>,
    /// The branch that HEAD points to.
    head: Option<String>,
}

impl Heads {
    pub fn from_listing(listing: &[git2::RemoteHead]) -> Self {
        let mut heads = Self::default();
        for head in listing {
            if let Some(Announced { name, points_to }) = Announced::read(head) {
                heads.add(name, Some(head.oid()), points_to);
            }
        }
        heads
    }

    /// `points_to` is the target of a symbolic reference.
    pub fn add(&mut self, name: &str, id: Option<ObjectId>, points_to: Option<&str>) {
        if let Some(branch) = name.strip_prefix("refs/heads/")
            && let Some(id) = id
        {
            self.branches.insert(branch.into(), id);
        } else if let Some(tag) = name.strip_prefix("refs/tags/")
            && let Some(id) = id
        {
            // A server lists an annotated tag again as `NAME^{}`, with its commit.
            if !tag.ends_with("^{}") {
                self.tags.insert(tag.into(), id);
            }
        } else if name.starts_with(KEPT_ROOT) {
            self.kept.push(name.into());
        } else if name == "HEAD" {
            self.head = points_to.and_then(|target| target.strip_prefix("refs/heads/")).map(String::from);
        }
    }

    /// `git init --bare` leaves HEAD on a branch that is often never pushed, hence the fallbacks.
    pub fn default_branch(&self) -> Option<String> {
        let candidates = [self.head.as_deref(), Some("main"), Some("master")];
        candidates.into_iter().flatten().find(|name| self.branches.contains_key(*name)).map(String::from)
    }
}

/// The names in one line of a server's list of references.
struct Announced<'a> {
    name: &'a str,
    points_to: Option<&'a str>,
}

impl<'a> Announced<'a> {
    /// `None` if the name is not UTF-8. Git allows that, git2's accessors panic on it, and it offers no others.
    fn read(head: &'a git2::RemoteHead) -> Option<Self> {
        // SAFETY: a RemoteHead is one pointer to libgit2's struct: git2 makes them by casting an array of those. The
        // struct and its strings, each null or ended by a zero, live as long as the list that `head` borrows from.
        unsafe {
            let raw = &*std::mem::transmute_copy::<git2::RemoteHead, *const libgit2_sys::git_remote_head>(head);
            let text = |pointer: *mut std::ffi::c_char| {
                if pointer.is_null() { None } else { CStr::from_ptr(pointer).to_str().ok() }
            };
            Some(Self { name: text(raw.name)?, points_to: text(raw.symref_target) })
        }
    }
}

const _: () = assert!(size_of::<git2::RemoteHead>() == size_of::<*const libgit2_sys::git_remote_head>());
