//! The operator's credentials for Git servers, and the choice of a login for an HTTP one.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use flotilla_core::allow_list::may_carry_secrets;
use flotilla_system::programs;
use flotilla_system::secret::Secret;
use url::Url;

const TOKEN_VARIABLE: &str = "FLOTILLA_GIT_TOKEN";
const HELPER_DEADLINE: Duration = Duration::from_secs(30);

/// Holds paths and no secrets. Files are read at each use, so that rotation needs no restart.
#[derive(Clone, Debug, Default)]
pub struct GitCredentials {
    pub username: String,
    pub token_file: Option<PathBuf>,
    pub ssh_key: Option<PathBuf>,
    /// Withholds the token, since the server is not the one that it is for.
    pub withholds_token: bool,
}

pub(super) struct Login {
    pub username: String,
    pub password: String,
}

impl GitCredentials {
    /// The token, or else what Git's credential helper has for `url`. `username` is the one in the URL.
    pub(super) fn login(&self, url: &Url, username: Option<String>) -> Result<Login> {
        ensure!(may_carry_secrets(url), "the server wants a password, which Flotilla sends only over HTTPS");
        if !self.withholds_token
            && let Some(token) = Secret::choose(self.token_file.clone(), TOKEN_VARIABLE)
        {
            return Ok(Login { username: username.unwrap_or_else(|| self.username.clone()), password: token.read()? });
        }
        match ask_helper(url) {
            Some(login) => Ok(login),
            None if self.withholds_token => bail!("the server wants credentials; set a Git credential helper"),
            None => bail!("the server wants credentials; set {TOKEN_VARIABLE}, or a Git credential helper"),
        }
    }
}

/// Asks through `git` itself, which knows every helper and can be given a deadline.
fn ask_helper(url: &Url) -> Option<Login> {
    let mut command = Command::new(programs::on_path("git")?);
    command.args(["credential", "fill"]).env("GIT_TERMINAL_PROMPT", "0").env("GIT_ASKPASS", "").current_dir("/");
    let answer = programs::output(&mut command, format!("url={url}\n\n").as_bytes(), HELPER_DEADLINE).ok()?;
    let answer = String::from_utf8(answer).ok()?;
    let field = |prefix| answer.lines().find_map(|line| line.strip_prefix(prefix)).map(String::from);
    Some(Login { username: field("username=")?, password: field("password=")? })
}
