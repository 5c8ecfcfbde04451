//! Which certificates a Git server may show: those that the system's authorities or `--git-ca-file` vouch for.
//!
//! One case that works with `git` would fail with the client's defaults: a server may show a trusted self-signed
//! certificate that is marked as an authority's.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use rustls_native_certs::load_native_certs;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

static EXTRA_AUTHORITIES: OnceLock<Vec<CertificateDer<'static>>> = OnceLock::new();

/// Call it once, before the first connection.
pub fn trust_authorities_in(file: &Path) -> Result<()> {
    let authorities = certificates_in(file);
    ensure!(!authorities.is_empty(), "{} holds no PEM certificate", file.display());
    ensure!(EXTRA_AUTHORITIES.set(authorities).is_ok(), "Git's certificate authorities are set already");
    Ok(())
}

/// Skips the byte order marks that Windows editors write, as OpenSSL does. A bundle can have one for each part.
fn certificates_in(file: &Path) -> Vec<CertificateDer<'static>> {
    let text = String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).replace('\u{feff}', "");
    CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect()
}

pub fn client_config() -> Result<ClientConfig> {
    let provider = crypto::aws_lc_rs::default_provider();
    let verifier = Verifier::new(trusted_certificates(), provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

fn trusted_certificates() -> Vec<CertificateDer<'static>> {
    let mut trusted = load_native_certs().certs;
    if let Some(file) = std::env::var_os("SSL_CERT_FILE") {
        trusted.extend(certificates_in(file.as_ref()));
    }
    if let Some(extra) = EXTRA_AUTHORITIES.get() {
        trusted.extend_from_slice(extra);
    }
    trusted
}

/// rustls's usual checks, with the one exception of [`Self::is_trusted_itself`].
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(trusted: Vec<CertificateDer<'static>>, algorithms: WebPkiSupportedAlgorithms) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self { trusted, roots, algorithms }
    }

    /// Whether the certificate is one of the trusted ones, byte for byte, and was refused only for being marked as an
    /// authority's, as `openssl req -x509` marks them. Its dates are checked before that mark.
    fn is_trusted_itself(&self, certificate: &CertificateDer, refusal: &Error) -> bool {
        let Error::InvalidCertificate(CertificateError::Other(cause)) = refusal else { return false };
        let is_marked = matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity));
        is_marked && self.trusted.iter().any(|trusted| trusted.as_ref() == certificate.as_ref())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        if let Err(refusal) =
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)
            && !self.is_trusted_itself(certificate, &refusal)
        {
            return Err(refusal);
        }
        verify_server_name(&parsed, server_name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(is_ca: IsCa, last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["git.example".to_owned()]).unwrap();
        params.is_ca = is_ca;
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    fn accepts(trusted: &CertificateDer<'static>, shown: &CertificateDer, host: &str) -> bool {
        let algorithms = crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Verifier::new(vec![trusted.clone()], algorithms);
        verifier.verify_server_cert(shown, &[], &host.try_into().unwrap(), &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn a_self_signed_certificate_must_be_trusted_current_and_for_the_host() {
        for is_ca in [IsCa::NoCa, IsCa::Ca(BasicConstraints::Unconstrained)] {
            let current = self_signed(is_ca, 3000);
            let expired = self_signed(is_ca, 2000);
            assert!(accepts(&current, &current, "git.example"));
            assert!(!accepts(&current, &current, "other.example"));
            assert!(!accepts(&current, &self_signed(is_ca, 3000), "git.example"));
            assert!(!accepts(&expired, &expired, "git.example"));
        }
    }
}
