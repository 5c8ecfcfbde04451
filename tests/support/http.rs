//! A small HTTP/1.1 server, for proxies, webhooks and Git remotes. Each connection carries one request.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use super::runtime::RUNTIME;
use super::waiting::eventually;

/// For the tests' own requests, which all go to loopback.
pub fn client_builder() -> reqwest::ClientBuilder {
    // An API server names a write's field manager after the user agent, and these writes are not Flotilla's.
    flotilla_system::http::client_builder().user_agent("test").no_proxy()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub fn wait_for_listener(server: &str, port: u16) {
    eventually(&format!("{server} listens"), || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Renewals of the writer record do not count, since they go on while the fleet is at rest.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.is_upkeep()
    }

    /// Whether this writes the writer record.
    pub fn is_upkeep(&self) -> bool {
        self.method != "GET" && String::from_utf8_lossy(&self.body).contains("flotilla-record-writer-")
    }

    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    pub async fn read(stream: impl AsyncRead + Unpin) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let first = line(&mut reader).await?;
        let mut words = first.split(' ');
        let method = words.next()?;
        let path = words.next()?;
        let mut request = Self { method: method.into(), path: path.into(), headers: BTreeMap::new(), body: Vec::new() };
        while let Some((name, value)) = line(&mut reader).await?.split_once(": ") {
            request.headers.insert(name.to_lowercase(), value.into());
        }
        request.body.resize(request.header("content-length").parse().unwrap_or(0), 0);
        reader.read_exact(&mut request.body).await.ok()?;
        if request.header("transfer-encoding") == "chunked" {
            request.body = chunked_body(&mut reader).await?;
        }
        Some(request)
    }
}

async fn chunked_body(reader: &mut (impl AsyncBufReadExt + Unpin)) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let length = usize::from_str_radix(&line(reader).await?, 16).ok()?;
        let mut chunk = vec![0; length];
        reader.read_exact(&mut chunk).await.ok()?;
        body.extend(chunk);
        let has_line_end = line(reader).await.is_some();
        if length == 0 || !has_line_end {
            return Some(body);
        }
    }
}

/// The next line without its end, or `None` once the connection has ended.
async fn line(reader: &mut (impl AsyncBufReadExt + Unpin)) -> Option<String> {
    let mut line = String::new();
    if reader.read_line(&mut line).await.ok()? == 0 {
        return None;
    }
    Some(line.trim_end().into())
}

/// `headers` are whole lines.
pub async fn respond(stream: &mut (impl AsyncWrite + Unpin), code: u16, headers: &str, body: &[u8]) {
    let head = format!("HTTP/1.1 {code} Test\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    let _ = stream.write_all(&[head.as_bytes(), body].concat()).await;
    let _ = stream.shutdown().await;
}

/// Listens on loopback until it is dropped.
pub struct Server {
    pub port: u16,
    /// For a TLS server, the certificate to trust.
    pub certificate: String,
    task: tokio::task::JoinHandle<()>,
}

impl Server {
    pub fn plain<F: Future<Output = ()> + Send + 'static>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let task = RUNTIME.spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                connections.spawn(serve(stream));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, certificate: String::new(), task }
    }

    /// `answer` gives a code, header lines and a body, or `None` to hang.
    pub fn tls(answer: impl Fn(Request) -> Option<(u16, String, Vec<u8>)> + Send + Sync + 'static) -> Self {
        let names = ["localhost", "127.0.0.1", flotilla::sandbox::SERVICE_ADDRESS].map(String::from);
        let made = rcgen::generate_simple_self_signed(names).unwrap();
        let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
        let config =
            ServerConfig::builder_with_provider(Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![made.cert.der().clone()], key)
                .unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let answer = Arc::new(answer);
        let mut server = Self::plain(move |stream| {
            let acceptor = acceptor.clone();
            let answer = answer.clone();
            async move {
                let Ok(mut stream) = acceptor.accept(stream).await else { return };
                let Some(request) = Request::read(&mut stream).await else { return };
                match tokio::task::spawn_blocking(move || answer(request)).await.unwrap() {
                    Some((code, headers, body)) => respond(&mut stream, code, &headers, &body).await,
                    None => std::future::pending().await,
                }
            }
        });
        server.certificate = made.cert.pem();
        server
    }

    /// A webhook that answers JSON with JSON.
    pub fn webhook(answer: impl Fn(serde_json::Value) -> Option<serde_json::Value> + Send + Sync + 'static) -> Self {
        Self::tls(move |request| {
            let reply = answer(serde_json::from_slice(&request.body).unwrap())?;
            Some((200, "content-type: application/json\r\n".into(), reply.to_string().into()))
        })
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}", self.port)
    }

    /// The inside of a `clientConfig`.
    pub fn client_config(&self) -> String {
        format!("url: '{}', caBundle: '{}'", self.url(), base64(&self.certificate))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn base64(text: &str) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text)
}
