//! The entries of a kustomization that name a server, and which of them may be fetched.

const FORGES: [&str; 4] = ["github.com/", "github.com:", "gitlab.com/", "bitbucket.org/"];
const SSH_STARTS: [&str; 3] = ["ssh://", "git@", "github.com:"];
const WEB_STARTS: [&str; 2] = ["https://", "http://"];

/// In lower case, and without the `git::` that older kustomizations put first.
fn normalised(entry: &str) -> String {
    entry.to_lowercase().trim_start_matches("git::").to_owned()
}

fn starts_with_any(entry: &str, starts: &[&str]) -> bool {
    let entry = normalised(entry);
    starts.iter().any(|start| entry.starts_with(start))
}

pub fn is_ssh(entry: &str) -> bool {
    starts_with_any(entry, &SSH_STARTS)
}

/// Also true of the addresses that [`check`] refuses.
pub fn starts_like_address(entry: &str) -> bool {
    let first_word = entry.split_whitespace().next().unwrap_or_default();
    is_remote(first_word.split(['{', '"']).next().unwrap_or_default())
}

pub fn is_remote(entry: &str) -> bool {
    entry.contains("://")
        || entry.to_lowercase().starts_with("git::")
        || is_ssh(entry)
        || starts_with_any(entry, &FORGES)
}

/// Refuses a remote entry with a cause and a hint.
pub fn check(entry: &str) -> Result<(), (&'static str, &'static str)> {
    let is_address = is_ssh(entry) || starts_with_any(entry, &FORGES) || starts_with_any(entry, &WEB_STARTS);
    // What `kustomize` cannot fetch, it tries as a path.
    if !is_address || entry.split('/').any(|step| step == "..") {
        return Err(("it is not a plain address", "start it with https:// or ssh://, and leave out `..`"));
    }
    if starts_with_any(entry, &["http://"]) {
        return Err(("it is not HTTPS", "use https://, or copy it into the repository"));
    }
    let (address, query) = entry.split_once('?').unwrap_or((entry, ""));
    let names_revision = query
        .split('&')
        .filter_map(|pair| pair.split_once('='))
        .any(|(key, value)| matches!(key, "ref" | "version") && !value.is_empty());
    if is_git_repository(address) && !names_revision {
        let hint = "add `?ref=` and a tag or commit; `?ref=main` says that following the branch is meant";
        return Err(("it names no revision, so it could change with no commit here", hint));
    }
    Ok(())
}

/// Goes by the text alone. Any other address is taken for that of a single file.
fn is_git_repository(address: &str) -> bool {
    let lower = normalised(address);
    let host_and_path = lower.trim_start_matches("https://");
    // A double slash parts the repository from a folder in it.
    if is_ssh(address)
        || host_and_path.contains("//")
        || host_and_path.contains(".git/")
        || host_and_path.ends_with(".git")
    {
        return true;
    }
    let is_file = [".yaml", ".yml", ".json"].iter().any(|extension| host_and_path.ends_with(extension));
    starts_with_any(host_and_path, &FORGES) && !is_file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_base_needs_a_revision_and_a_file_does_not() {
        for entry in [
            "https://github.com/team/app//deploy?ref=v1",
            "git@example.com:team/app.git?timeout=90&ref=main",
            "https://github.com/team/app/releases/download/v1/all.yaml",
            "https://example.com/install",
        ] {
            assert_eq!(check(entry), Ok(()), "{entry}");
        }
        for entry in ["github.com/team/app/deploy", "https://example.com/app.git", "ssh://example.com/app?ref="] {
            assert!(check(entry).unwrap_err().0.contains("no revision"), "{entry}");
        }
    }
}
