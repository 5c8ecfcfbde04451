//! Accepting connections, with or without TLS.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use url::Url;

const DEFAULT_PORT: u16 = 8470;
/// Leaves most of the usual 1,024 file descriptors to the members.
const CONNECTION_LIMIT: usize = 400;
/// Most of them, since a proxy is one peer, but never those that a probe needs.
const PEER_LIMIT: usize = 300;
/// For a handshake, and for a request's head.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// Ends a connection whose other side has stopped reading.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(1800);
const HEAD_LIMIT: usize = 64 << 10;

pub struct Listener {
    pub(super) socket: TcpListener,
    /// The certificate's file and the key's. They are read for each connection, so that renewal needs no restart.
    tls: Option<(PathBuf, PathBuf)>,
    pub address: SocketAddr,
    pub url: Url,
}

impl Listener {
    /// With no address, loopback: the usual port, or any if that is taken.
    pub async fn bind(address: Option<SocketAddr>, tls: Option<(PathBuf, PathBuf)>) -> Result<Self> {
        // A bad certificate is an error now, and not at the first connection.
        if let Some((certificate, key)) = &tls {
            acceptor(certificate, key)?;
        }
        let choices = match address {
            Some(address) => vec![address],
            None => vec![(Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(), (Ipv4Addr::LOCALHOST, 0).into()],
        };
        let socket = TcpListener::bind(&choices[..])
            .await
            .with_context(|| format!("cannot listen on {}; choose with --listen", choices[0]))?;
        let address = socket.local_addr()?;
        let shown =
            if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
        let url = format!("{}://{shown}/", if tls.is_some() { "https" } else { "http" }).parse()?;
        Ok(Self { socket, tls, address, url })
    }

    pub(super) async fn serve(self, router: Router) {
        let mut connections = JoinSet::new();
        let mut peers = HashMap::<IpAddr, Arc<()>>::new();
        loop {
            let accepted = self.socket.accept().await;
            while connections.try_join_next().is_some() {}
            // Each connection holds a clone of its peer's token.
            peers.retain(|_, token| Arc::strong_count(token) > 1);
            let has_room =
                |peer: &SocketAddr| peers.get(&peer.ip()).is_none_or(|token| Arc::strong_count(token) <= PEER_LIMIT);
            match accepted {
                Ok((stream, peer)) if connections.len() < CONNECTION_LIMIT && has_room(&peer) => {
                    let connection =
                        serve_connection(stream, self.tls.clone(), router.clone().layer(Extension(peer.ip())));
                    let token = peers.entry(peer.ip()).or_default().clone();
                    connections.spawn(async move {
                        let _token = token;
                        // A connection that fails or runs out concerns only its peer.
                        let _ = timeout(CONNECTION_LIFETIME, connection).await;
                    });
                }
                Ok(_) => {}
                // Out of file descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("cannot read a certificate from {}", certificate.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .ok()
        .with_context(|| format!("cannot read a private key from {}", key.display()))?;
    let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(
        builder.with_no_client_auth().with_single_cert(chain, key).context("the certificate and key do not fit")?,
    )
    .into())
}

async fn serve_connection(stream: TcpStream, tls: Option<(PathBuf, PathBuf)>, router: Router) -> Result<()> {
    stream.set_nodelay(true)?;
    let Some((certificate, key)) = tls else { return serve_http(stream, router).await };
    let acceptor = acceptor(&certificate, &key).inspect_err(|error| tracing::warn!("{error:#}"))?;
    serve_http(timeout(HANDSHAKE_DEADLINE, acceptor.accept(stream)).await??, router).await
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) -> Result<()> {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_DEADLINE).max_buf_size(HEAD_LIMIT);
    Ok(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).with_upgrades().await?)
}
