//! Throwaway keys for a sandbox.

use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::api::digest::Digest;
use crate::programs::write_private;

/// Writes a CA, one certificate for every server and for etcd's clients, and the service account key. Returns the admin token.
pub fn create(folder: &Path) -> Result<String> {
    let (authority_key, key, accounts) = (KeyPair::generate()?, KeyPair::generate()?, KeyPair::generate()?);
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "flotilla-sandbox-ca");
    let leaf = CertificateParams::new(["127.0.0.1", "localhost", super::SERVICE_ADDRESS].map(String::from))?;
    let token = Digest::of_bytes(KeyPair::generate()?.serialize_pem()).to_string();
    let files = [
        ("ca.crt", authority.self_signed(&authority_key)?.pem()),
        ("tls.crt", leaf.signed_by(&key, &Issuer::from_params(&authority, &authority_key))?.pem()),
        ("tls.key", key.serialize_pem()),
        ("accounts.key", accounts.serialize_pem()),
        ("accounts.pub", accounts.public_key_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ];
    files.iter().try_for_each(|(name, content)| write_private(&folder.join(name), content))?;
    Ok(token)
}
