//! Takes a status, and returns the README of the status branch. Text from a repository or a cluster is escaped.

use flotilla_core::published::Status;
use flotilla_core::review::markdown;
use serde_json::json;

use super::rows::{binding_rows, cluster_rows, rollout_rows};

/// Keeps the page within what forges render, and each commit small.
const ROW_LIMIT: usize = 100;

pub(super) fn readme(status: &Status) -> anyhow::Result<String> {
    let summary = &status.summary;
    let bindings = binding_rows(status);
    let values = json!({
        "fleet": summary.fleet,
        "state": status.state(),
        "commit": summary.commit,
        "subject": summary.subject,
        "refused": summary.refused_commit,
        "problems": summary.problems[..summary.problems.len().min(ROW_LIMIT)],
        "more_problems": summary.problems.len().saturating_sub(ROW_LIMIT),
        "clusters": cluster_rows(status),
        "rollouts": rollout_rows(status).into_iter().take(ROW_LIMIT).collect::<Vec<_>>(),
        "more_bindings": bindings.len().saturating_sub(ROW_LIMIT),
        "bindings": bindings.take(ROW_LIMIT).collect::<Vec<_>>(),
    });
    markdown::render(include_str!("readme.md.hbs"), &values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_subject_stays_text() {
        let mut status = Status::default();
        status.summary.commit = Some("abc".into());
        status.summary.subject = "<img> [x](y) | `z` @all\n# h".into();
        let expected = "Commit in force: abc (&lt;img\\> \\[x\\](y) \\| \\`z\\` @&#8203;all\\\\n\\#&#8203; h)\n";
        assert!(readme(&status).unwrap().contains(expected), "{}", readme(&status).unwrap());
    }
}
