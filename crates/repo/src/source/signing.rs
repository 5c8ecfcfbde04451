//! Signing a text with the key that the user's Git signs commits with.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flotilla_system::programs;

use super::checkout::git_config;

/// Long enough to touch a security key, or to give an agent its passphrase.
const DEADLINE: Duration = Duration::from_secs(120);

/// Follows `gpg.format` and `user.signingKey`, as they are set for a working tree or else for the user.
pub fn sign(folder: &Path, payload: &str) -> Result<String> {
    let config = git_config(folder)?;
    let key = config.get_string("user.signingkey").context("Git has no user.signingKey to sign with")?;
    let scratch = tempfile::tempdir()?;
    let mut command;
    match config.get_string("gpg.format").as_deref().unwrap_or("openpgp") {
        "ssh" => {
            command = Command::new(programs::on_path("ssh-keygen").context("ssh-keygen is not on PATH")?);
            command.args(["-Y", "sign", "-n", "git", "-f"]).arg(key_file(&config, &key, scratch.path())?);
        }
        "openpgp" => {
            command = Command::new(programs::on_path("gpg").context("gpg is not on PATH")?);
            command.args(["--detach-sign", "--armor"]).arg(format!("--local-user={key}"));
        }
        other => bail!("Git's gpg.format is `{other}`, and Flotilla checks only ssh and openpgp"),
    }
    let signature = programs::output(&mut command, payload.as_bytes(), DEADLINE);
    Ok(String::from_utf8(signature.context("cannot sign; a key with a passphrase must be in its agent")?)?)
}

/// The setting is a path, or the public key of one that the agent has.
fn key_file(config: &git2::Config, key: &str, scratch: &Path) -> Result<PathBuf> {
    let public = match key.strip_prefix("key::") {
        Some(public) => public,
        None if key.starts_with("ssh-") => key,
        None => return Ok(config.get_path("user.signingkey")?),
    };
    let file = scratch.join("key.pub");
    programs::write_private(&file, public)?;
    Ok(file)
}
