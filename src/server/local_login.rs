//! The login of a Flotilla that was given no tokens and no OIDC. Anyone on the machine is then a viewer, and whoever can
//! read a private file, or the terminal, is the operator.
//!
//! The token is made at each start, so one that is sent to the address after this process has ended is worth nothing.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flotilla_core::digest::Digest;
use flotilla_system::programs::create_private_folder;
use flotilla_system::secret::random_text;
use url::Url;

const LINK_LIFETIME: Duration = Duration::from_secs(3600);
const EXTENSION: &str = "token";

pub struct LocalLogin {
    token: String,
    /// Until it is used.
    link: Mutex<Option<Link>>,
    /// Locked for as long as this process lives, which tells it from the file of one that has ended.
    _file: Option<File>,
}

struct Link {
    code: Digest,
    expires: Instant,
}

impl LocalLogin {
    pub fn new() -> Result<Self> {
        Ok(Self { token: random_text()?, link: Mutex::new(None), _file: None })
    }

    /// Named after the address, so that a command sends a token only to the Flotilla that made it.
    pub fn token_file(folder: &Path, url: &Url) -> PathBuf {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        folder.join(format!("{host}-{port}.{EXTENSION}"))
    }

    /// Returns the file, which only this user can read.
    pub fn save(&mut self, folder: &Path, url: &Url) -> Result<PathBuf> {
        let path = Self::token_file(folder, url);
        create_private_folder(folder)?;
        remove_abandoned_tokens(folder)?;
        let mut staged = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(staged, "{}", self.token)?;
        staged.as_file().lock()?;
        let file = staged.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        self._file = Some(file);
        Ok(path)
    }

    /// A link that logs in once. Its code follows the `#`, which a browser puts in no request and no Referer, and it is
    /// spent by the time that anyone finds it in the browser's history.
    pub fn make_link(&mut self, url: &Url) -> Result<String> {
        let code = random_text()?;
        self.link = Mutex::new(Some(Link { code: Digest::of_bytes(&code), expires: Instant::now() + LINK_LIFETIME }));
        Ok(format!("{url}#/login?code={code}"))
    }

    pub(super) fn has_token(&self, token: Digest) -> bool {
        Digest::of_bytes(&self.token) == token
    }

    /// Whether this is the link's code, which it never is again.
    pub(super) fn spend_link(&self, code: &str, now: Instant) -> bool {
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        link.take_if(|link| link.code == Digest::of_bytes(code) && now < link.expires).is_some()
    }
}

fn remove_abandoned_tokens(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == EXTENSION)
            && let Ok(file) = File::open(&path)
            && file.try_lock_shared().is_ok()
        {
            // Another process that is starting may have been quicker.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_expires_and_a_wrong_guess_does_not_spend_it() {
        let mut login = LocalLogin::new().unwrap();
        let link = login.make_link(&"http://127.0.0.1:8470".parse().unwrap()).unwrap();
        let code = link.strip_prefix("http://127.0.0.1:8470/#/login?code=").unwrap();
        assert!(!login.has_token(Digest::of_bytes(code)));
        assert!(!login.spend_link("a guess", Instant::now()));
        assert!(!login.spend_link(code, Instant::now() + LINK_LIFETIME));
        assert!(login.spend_link(code, Instant::now()));
    }
}
