//! Where a repository is. Takes the text that the user gave, and shows it with no credentials.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use url::Url;

#[derive(Clone, Debug)]
pub enum Address {
    /// Read as it is on disk.
    Folder(PathBuf),
    /// A Git repository on this machine, read and written in place.
    Local(PathBuf),
    Url(String),
}

impl Address {
    /// `from_git` has a working tree read as a Git repository, as a branch or a revision needs.
    pub fn parse(text: &str, from_git: bool) -> Result<Self> {
        let file_url = Url::parse(text).ok().filter(|url| url.scheme() == "file");
        let path = file_url.as_ref().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| text.into());
        // True of both `scheme://host/path` and `host:path`.
        let looks_remote = text.split_once(':').is_some_and(|(start, _)| !start.contains('/'));
        if file_url.is_none() && !path.exists() && looks_remote {
            return Ok(Self::Url(text.into()));
        }
        let path = path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(path.is_dir(), "{} is a file; name the repository's folder or URL", path.display());
        let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
        Ok(if from_git || is_bare || file_url.is_some() { Self::Local(path) } else { Self::Folder(path) })
    }

    /// The address without credentials, fit for messages.
    pub fn shown(&self) -> String {
        let text = match self {
            Self::Folder(path) | Self::Local(path) => return path.display().to_string(),
            Self::Url(text) => text,
        };
        match text.split_once("://") {
            Some((scheme, rest)) => {
                let host_and_path = without_user(rest).split(['?', '#']).next().unwrap_or_default();
                format!("{scheme}://{host_and_path}")
            }
            None => text.clone(),
        }
    }

    /// The same text for every spelling of one repository's address, over HTTPS or SSH.
    pub fn canonical(&self) -> String {
        let shown = self.shown();
        let Self::Url(_) = self else { return shown };
        let host_and_path = match shown.split_once("://") {
            Some((_, rest)) => rest.to_owned(),
            None => without_user(&shown).replacen(':', "/", 1),
        };
        host_and_path.trim_end_matches('/').trim_end_matches(".git").to_owned()
    }

    /// A path becomes a `file://` URL, and `host:path` an `ssh://` one.
    pub(super) fn to_url(&self) -> Result<Url> {
        let url = match self {
            Self::Folder(path) | Self::Local(path) => Url::from_file_path(path).ok(),
            Self::Url(text) if text.contains("://") => Url::parse(text).ok(),
            Self::Url(text) => text.split_once(':').and_then(|(server, path)| {
                Url::parse(&format!("ssh://{server}/{}", path.trim_start_matches('/'))).ok()
            }),
        };
        url.context("its address is not valid")
    }

    /// Whether the scheme, host and port agree.
    pub(super) fn has_same_server(&self, other: &Self) -> bool {
        let server = |address: &Self| {
            let url = address.to_url().ok()?;
            Some((url.scheme().to_owned(), url.host_str().map(String::from), url.port_or_known_default()))
        };
        server(self) == server(other)
    }
}

fn without_user(text: &str) -> &str {
    text.rsplit_once('@').map_or(text, |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_in_a_url_are_never_shown_and_spellings_agree() {
        let address = |text| Address::parse(text, false).unwrap();
        assert_eq!(address("https://me:s3cret@example.com/a/b.git").shown(), "https://example.com/a/b.git");
        for spelling in ["https://t@example.com/a/b/", "git@example.com:a/b.git", "ssh://git@example.com/a/b"] {
            assert_eq!(address(spelling).canonical(), "example.com/a/b");
        }
    }
}
