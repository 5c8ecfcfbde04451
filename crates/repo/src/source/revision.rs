//! What names one state of a repository.

use flotilla_core::problem::short_commit;
use flotilla_core::time::Timestamp;

pub type CommitId = git2::Oid;
/// The id of a blob or a tree.
pub type ObjectId = git2::Oid;

#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub id: CommitId,
    pub summary: String,
    pub author: String,
    pub time: Timestamp,
}

impl Commit {
    pub fn short_id(&self) -> String {
        short_commit(&self.id.to_string()).into()
    }
}

/// One state of the repository. A folder has no commit, and is read when its tree is.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub branch: String,
    pub commit: Option<Commit>,
}

impl Revision {
    pub fn shown(&self) -> String {
        self.commit.as_ref().map_or("the folder".into(), Commit::short_id)
    }
}
