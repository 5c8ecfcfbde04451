//! Checking that a commit is signed by a key that the operator lists, with the programs that Git itself uses.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_system::programs::{Tool, ToolError};

/// Holds paths. The files are read at each use, so that a key can be withdrawn with no restart.
#[derive(Clone, Debug, Default)]
pub struct Signers {
    /// OpenSSH's `allowed_signers`.
    pub ssh: Option<PathBuf>,
    /// Exported GPG public keys.
    pub gpg: Option<PathBuf>,
}

impl Signers {
    pub fn are_required(&self) -> bool {
        self.ssh.is_some() || self.gpg.is_some()
    }

    /// The error completes the sentence "the commit …".
    pub fn verify(&self, signature: &[u8], payload: &[u8]) -> Result<()> {
        let is_ssh = signature.starts_with(b"-----BEGIN SSH SIGNATURE-----");
        let is_valid = match (&self.ssh, &self.gpg) {
            (Some(keys), _) if is_ssh => verify_ssh(keys, signature, payload),
            (_, Some(keys)) if !is_ssh => verify_gpg(keys, signature, payload),
            _ => Ok(false),
        };
        match is_valid {
            Ok(true) => Ok(()),
            Ok(false) | Err(ToolError::Refused(_)) => bail!("has no valid signature by a listed key"),
            Err(ToolError::Unavailable(error)) => Err(error.context("cannot be verified")),
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn verify_ssh(keys: &Path, signature: &[u8], payload: &[u8]) -> Result<bool, ToolError> {
    let tool = Tool::new("ssh-keygen")?;
    tool.write("keys", &read(keys)?)?;
    tool.write("signature", signature)?;
    let principals = tool.run(["-Y", "find-principals", "-f", "keys", "-s", "signature"], b"")?;
    let signs =
        |name| tool.run(["-Y", "verify", "-n", "git", "-f", "keys", "-s", "signature", "-I", name], payload).is_ok();
    Ok(String::from_utf8_lossy(&principals).lines().any(signs))
}

fn verify_gpg(keys: &Path, signature: &[u8], payload: &[u8]) -> Result<bool, ToolError> {
    let tool = Tool::new("gpgv")?;
    tool.write("keys.gpg", &without_armour(read(keys)?)?)?;
    tool.write("signature", signature)?;
    let status = tool.run(["--status-fd=1", "--keyring=./keys.gpg", "signature", "-"], payload)?;
    // gpgv also succeeds for a key that has expired or was revoked, but does not call that good.
    Ok(String::from_utf8_lossy(&status).lines().any(|line| line.starts_with("[GNUPG:] GOODSIG ")))
}

/// gpgv reads only binary keyrings.
fn without_armour(keys: Vec<u8>) -> Result<Vec<u8>> {
    let Some(text) = str::from_utf8(&keys).ok().filter(|text| text.contains("-----BEGIN PGP")) else { return Ok(keys) };
    let mut keyring = Vec::new();
    for block in text.split("-----BEGIN PGP PUBLIC KEY BLOCK-----").skip(1) {
        let lines = block.lines().map(str::trim).take_while(|line| !line.starts_with("-----"));
        // A header has a colon, and the checksum starts with `=`.
        let encoded: String = lines.filter(|line| !line.contains(':') && !line.starts_with('=')).collect();
        keyring.extend(BASE64_STANDARD.decode(encoded).context("the GPG keys are damaged")?);
    }
    Ok(keyring)
}
