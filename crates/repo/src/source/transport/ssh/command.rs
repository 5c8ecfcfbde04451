//! The command line of `ssh`. Whatever `~/.ssh/config` says, it never prompts, accepts only a known host key, and
//! forwards nothing.

use std::ffi::{CStr, OsStr};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use flotilla_system::programs;
use flotilla_system::secret::Secret;
use tempfile::{NamedTempFile, TempPath};

use super::address::SshAddress;

const OPTIONS: [&str; 11] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    // A shared connection may have been made with another key, and would outlive this one.
    "ControlPath=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    // Leaves the server's banner out of messages.
    "LogLevel=ERROR",
];
const DEFAULT_KEYS: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];

pub struct SshCommand {
    pub command: Command,
    /// Files that the command names. Each is deleted when it is dropped.
    pub key_copies: Vec<TempPath>,
}

impl SshCommand {
    /// Runs `program` on the server. With no `key`, ssh tries the agent and then the user's own keys.
    pub fn new(address: &SshAddress, program: &str, key: Option<&Path>) -> Result<Self> {
        let path = programs::on_path("ssh").context("ssh is not on PATH; install OpenSSH's client")?;
        let mut ssh = Self { command: Command::new(path), key_copies: Vec::new() };
        for option in OPTIONS {
            ssh.command.args(["-o", option]);
        }
        if let Some(key) = key {
            ssh.command.args(["-o", "IdentitiesOnly=yes"]);
            ssh.add_key(key)?;
        }
        if let Some(home) = std::env::home_dir() {
            // To ssh, `~` is the account's home whatever HOME says. To Flotilla, it is HOME.
            let is_home_moved = account_home().as_ref() != Some(&home);
            let folder = home.join(".ssh");
            if is_home_moved {
                ssh.read_settings_from(&folder);
            }
            if key.is_none() {
                ssh.add_default_keys(&folder, is_home_moved);
            }
        }
        if let Some(port) = address.port {
            ssh.command.args(["-p", &port.to_string()]);
        }
        ssh.command.args(["-l", &address.user, "--", &address.host]);
        ssh.command.arg(format!("{program} {}", address.quoted_path()));
        Ok(ssh)
    }

    fn read_settings_from(&mut self, folder: &Path) {
        self.command.args(["-o", &path_option("UserKnownHostsFile", &folder.join("known_hosts"))]);
        let config = folder.join("config");
        if config.is_file() {
            self.command.arg("-F").arg(config);
        }
    }

    /// Names only the keys that ssh would miss, since a named key is tried before those of `~/.ssh/config`.
    fn add_default_keys(&mut self, folder: &Path, is_home_moved: bool) {
        for key in DEFAULT_KEYS.map(|name| folder.join(name)) {
            let would_be_missed = is_home_moved || !is_usable_in_place(&key);
            if would_be_missed
                && key.exists()
                && let Err(error) = self.add_key(&key)
            {
                tracing::debug!("an SSH key is left out: {error:#}");
            }
        }
    }

    fn add_key(&mut self, key: &Path) -> Result<()> {
        if is_usable_in_place(key) {
            self.command.args(["-o", &path_option("IdentityFile", key)]);
            return Ok(());
        }
        let text = Secret::File(key.into()).read()?.replace('\r', "");
        let mut copy = NamedTempFile::new().context("cannot make a private copy of the SSH key")?;
        writeln!(copy, "{text}").context("cannot make a private copy of the SSH key")?;
        self.command.args(["-o", &path_option("IdentityFile", copy.path())]);
        self.key_copies.push(copy.into_temp_path());
        Ok(())
    }
}

/// ssh refuses a key that others may read, as they may one from a Kubernetes Secret. It also refuses one with carriage
/// returns, or with no newline at its end.
fn is_usable_in_place(key: &Path) -> bool {
    let is_private = key.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 == 0);
    is_private && std::fs::read(key).is_ok_and(|text| text.ends_with(b"\n") && !text.contains(&b'\r'))
}

/// ssh splits an option's value at spaces, and expands `%` in it.
fn path_option(name: &str, path: &Path) -> String {
    let escaped = path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
    format!("{name}=\"{escaped}\"")
}

/// The home folder in the user's passwd entry, if there is one.
fn account_home() -> Option<PathBuf> {
    let mut entry = std::mem::MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0; 16 << 10];
    let mut found = std::ptr::null_mut();
    // SAFETY: `found` stays null, or points to the filled `entry`, whose strings are in `strings` and end with a zero.
    unsafe {
        libc::getpwuid_r(libc::getuid(), entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found);
        let home = found.as_ref()?.pw_dir;
        if home.is_null() {
            return None;
        }
        Some(OsStr::from_bytes(CStr::from_ptr(home).to_bytes()).into())
    }
}
