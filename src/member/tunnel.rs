//! Many byte streams over the one connection that an agent has made: HTTP/2 CONNECT, with the hub as the client.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::upgrade::Upgraded;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};

use super::{ApiError, Background};

/// The `Upgrade` that an agent asks for. A change that an earlier release would misread gets a new number.
pub const PROTOCOL: &str = "flotilla-agent/1";
const STREAM_LIMIT: u32 = 2000;
const STREAM_WINDOW: u32 = 256 << 10;
/// Room for every stream, so that an unread log cannot stall the works.
const CONNECTION_WINDOW: u32 = STREAM_LIMIT * STREAM_WINDOW;

pub type Pipe = TokioIo<Upgraded>;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Directions one way, and reports the other.
    Directions,
    /// One HTTP/1.1 request to the member's API server.
    Request,
}

impl Purpose {
    fn authority(self) -> &'static str {
        match self {
            Self::Directions => "directions:1",
            Self::Request => "request:1",
        }
    }
}

/// The hub's end. Dropping it ends every stream.
pub struct Tunnel {
    sender: http2::SendRequest<Body>,
    pub physical_id: String,
    _pump: Background,
}

/// Where a Pull member's tunnel is, while it has one.
pub type Dock = watch::Sender<Option<Arc<Tunnel>>>;

fn broken(error: impl std::error::Error + 'static) -> ApiError {
    ApiError::unanswered(format!("the connection to its agent broke: {}", ApiError::from_transport(&error)))
}

impl Tunnel {
    pub async fn over(mut connection: Pipe, physical_id: String) -> Result<Self, ApiError> {
        // hyper would keep the connection for as long as any stream lives, so it only gets a copy.
        let (near, mut far) = tokio::io::duplex(64 << 10);
        let pump =
            Background::spawn(async move { drop(tokio::io::copy_bidirectional(&mut connection, &mut far).await) });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, driver) = builder.handshake(TokioIo::new(near)).await.map_err(broken)?;
        tokio::spawn(driver);
        Ok(Self { sender, physical_id, _pump: pump })
    }

    pub fn open(&self, purpose: Purpose) -> impl Future<Output = Result<Pipe, ApiError>> + use<> {
        let mut sender = self.sender.clone();
        async move {
            let request = Request::connect(purpose.authority()).body(Body::empty()).map_err(broken)?;
            let response = sender.send_request(request).await.map_err(broken)?;
            hyper::upgrade::on(response).await.map(TokioIo::new).map_err(broken)
        }
    }
}

/// A client whose requests the agent makes on its member.
pub fn client(dock: Dock) -> kube::Client {
    let send = move |mut request: Request<kube::client::Body>| {
        let opening = dock.borrow().as_ref().map(|tunnel| tunnel.open(Purpose::Request));
        async move {
            let pipe = opening.ok_or(ApiError::unanswered("its agent is not connected"))?.await?;
            let (mut sender, driver) = http1::handshake(TokioIo::new(pipe)).await.map_err(broken)?;
            tokio::spawn(driver.with_upgrades());
            request.headers_mut().insert("host", http::HeaderValue::from_static("member"));
            sender.send_request(request).await.map_err(broken)
        }
    };
    kube::Client::new(tower::service_fn(send), "default")
}

/// The agent's end. It passes on each stream that the hub opens, until the connection ends.
pub async fn accept(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    opened: mpsc::Sender<(Purpose, Pipe)>,
) {
    let answer = hyper::service::service_fn(move |request: Request<Incoming>| {
        let purpose =
            [Purpose::Directions, Purpose::Request].into_iter().find(|known| request.uri() == known.authority());
        let (opened, mut response) = (opened.clone(), Response::new(Body::empty()));
        match purpose {
            Some(purpose) => drop(tokio::spawn(async move {
                opened.send((purpose, TokioIo::new(hyper::upgrade::on(request).await.ok()?))).await.ok()
            })),
            None => *response.status_mut() = http::StatusCode::NOT_FOUND,
        }
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    let _ = builder.max_concurrent_streams(STREAM_LIMIT).serve_connection(TokioIo::new(connection), answer).await;
}
