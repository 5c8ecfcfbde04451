//! The one place that makes HTTP clients, for every server but a Kubernetes API server.
//!
//! Clients take the system's certificate authorities and the proxy variables. They follow no redirect unless the caller
//! sets a policy, since a redirect can lead to an address that the operator has not allowed.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::{Certificate, Client, ClientBuilder, Response, redirect};

/// Allows for a slow resolver or proxy. Most callers have a shorter deadline for the whole request.
const CONNECT_DEADLINE: Duration = Duration::from_secs(60);
const SYSTEM_AUTHORITIES: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

/// Keeps the system's certificate authorities trusted beside those of `SSL_CERT_FILE` or `SSL_CERT_DIR`.
///
/// To OpenSSL, and so to `git` and `curl`, it takes both variables to replace the system's authorities. To rustls one is
/// enough, so naming a company's authority would cut Flotilla off from every public server.
///
/// # Safety
///
/// It changes the environment, so no other thread may exist yet.
pub unsafe fn keep_system_authorities() -> Result<()> {
    let given_folders = env::var_os("SSL_CERT_DIR");
    if env::var_os("SSL_CERT_FILE").is_some() == given_folders.is_some() {
        return Ok(());
    }
    let given_folders = given_folders.iter().flat_map(env::split_paths);
    let system_folders = SYSTEM_AUTHORITIES.into_iter().map(PathBuf::from).filter(|folder| folder.is_dir());
    let folders = env::join_paths(given_folders.chain(system_folders))?;
    // SAFETY: the caller has no other thread.
    unsafe { env::set_var("SSL_CERT_DIR", folders) };
    Ok(())
}

/// A client whose requests each end within `deadline`, the reading of the body included.
pub fn client(deadline: Duration) -> Result<Client> {
    Ok(client_builder().timeout(deadline).build()?)
}

/// For a caller that needs more than [`client`] gives. Only connecting has a deadline, so the caller adds its own.
#[expect(clippy::disallowed_methods, reason = "every other client is made from this one")]
pub fn client_builder() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("flotilla/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_DEADLINE)
}

/// Trusts the authorities of a PEM bundle in place of the system's.
pub fn trusting_only(builder: ClientBuilder, bundle: &[u8]) -> Result<ClientBuilder> {
    let authorities = Certificate::from_pem_bundle(bundle).context("the certificate authority is not PEM")?;
    Ok(builder.tls_certs_only(authorities))
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the answer is larger than {0} bytes")]
    TooLarge(usize),
    #[error(transparent)]
    Broken(Box<dyn std::error::Error + Send + Sync>),
}

impl BodyError {
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Broken(cause) if cause.downcast_ref().is_some_and(reqwest::Error::is_timeout))
    }
}

/// Reads a whole body, and stops as soon as it passes `limit` bytes.
pub async fn read_limited(response: Response, limit: usize) -> Result<Bytes, BodyError> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge(limit)),
        Err(error) => Err(BodyError::Broken(error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_is_read_up_to_its_limit_and_no_further() {
        let response = || Response::from(::http::Response::new("12345"));
        assert_eq!(read_limited(response(), 5).await.unwrap(), "12345");
        assert!(matches!(read_limited(response(), 4).await, Err(BodyError::TooLarge(4))));
    }
}
