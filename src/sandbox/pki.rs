//! Throwaway keys for a sandbox.

use std::path::Path;

use anyhow::Result;
use flotilla_system::programs::write_private;
use flotilla_system::secret::random_text;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

/// Where pods look for the API server.
pub const SERVICE_ADDRESS: &str = "10.96.0.1";

/// Writes a CA, one certificate that all servers and etcd's clients share, and the key for service accounts_key.
/// Returns the administrator's token.
pub fn create(folder: &Path) -> Result<String> {
    let authority_key = KeyPair::generate()?;
    let leaf_key = KeyPair::generate()?;
    let accounts_key = KeyPair::generate()?;
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "flotilla-sandbox-ca");
    let leaf = CertificateParams::new(["127.0.0.1", "localhost", SERVICE_ADDRESS].map(String::from))?;
    let token = random_text()?;
    let files = [
        ("ca.crt", authority.self_signed(&authority_key)?.pem()),
        ("tls.crt", leaf.signed_by(&leaf_key, &Issuer::from_params(&authority, &authority_key))?.pem()),
        ("tls.key", leaf_key.serialize_pem()),
        ("accounts.key", accounts_key.serialize_pem()),
        ("accounts.pub", accounts_key.public_key_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ];
    for (name, content) in files {
        write_private(&folder.join(name), content)?;
    }
    Ok(token)
}
