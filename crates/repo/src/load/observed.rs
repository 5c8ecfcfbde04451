//! Reads a published status back from its files.

use flotilla_core::problem::{Code, Location, Problem};
use flotilla_core::published::Status;
use flotilla_core::yaml;

use super::files::Files;
use super::stale::Stale;
use super::walk;
use crate::source::Tree;

/// Every Cluster and binding in a tree.
pub fn read_observed(tree: &dyn Tree, problems: &mut Vec<Problem>) -> Status {
    let mut status = Status::default();
    for file in walk::find(&mut Files::new(tree), "", &Stale::everything(), problems).manifests {
        match tree.read(&file.target, file.blob, yaml::FILE_LIMIT) {
            Ok(bytes) => status.read_file(&file.path, &bytes, problems),
            Err(error) => {
                let cause = format!("cannot read the file: {error:#}");
                problems.push(Problem::error(Code::FileUnreadable, &Location::file(&file.path), cause, ""));
            }
        }
    }
    status
}
