//! Many byte streams over the one connection that an agent has made.
//!
//! The agent dials the hub, and then the roles swap: the hub is the HTTP/2 client, and opens each stream with a CONNECT
//! request. [`Tunnel`] is the hub's end and [`accept`] is the agent's. A stream that nobody reads stalls no other.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use flotilla_system::tasks::Background;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::upgrade::Upgraded;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};

use super::error::ApiError;

/// The `Upgrade` that an agent asks for. A change that an earlier release would misread gets a new number.
pub const PROTOCOL: &str = "flotilla-agent/1";
const STREAM_LIMIT: u32 = 2000;
const STREAM_WINDOW: u32 = 256 << 10;
/// Room for every stream, so that an unread log cannot stall the stream that carries the works.
const CONNECTION_WINDOW: u32 = STREAM_LIMIT * STREAM_WINDOW;
const COPY_BUFFER: usize = 64 << 10;

/// One stream of bytes, both ways.
pub type Pipe = TokioIo<Upgraded>;

/// What a stream is opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The member's input goes to the agent, and reports come back.
    Input,
    /// One HTTP/1.1 request to the member's API server.
    Request,
}

impl Purpose {
    /// The target of the CONNECT request.
    fn authority(self) -> &'static str {
        match self {
            Self::Input => "directions:1",
            Self::Request => "request:1",
        }
    }

    fn of(request: &Request<Incoming>) -> Option<Self> {
        [Self::Input, Self::Request].into_iter().find(|purpose| request.uri() == purpose.authority())
    }
}

/// The hub's end. Dropping it ends every stream.
pub struct Tunnel {
    sender: http2::SendRequest<Body>,
    /// Of the cluster that the agent runs in.
    pub physical_id: String,
    _copier: Background,
}

/// Where a Pull member's tunnel is, while it has one.
pub type TunnelSlot = watch::Sender<Option<Arc<Tunnel>>>;

fn broken(error: impl std::error::Error + 'static) -> ApiError {
    ApiError::unanswered(format!("the connection to its agent broke: {}", ApiError::from_transport(&error)))
}

impl Tunnel {
    pub async fn over(mut connection: Pipe, physical_id: String) -> Result<Self, ApiError> {
        // hyper would keep the connection for as long as any stream lives. So hyper gets an in-memory pipe, and the
        // connection belongs to a task that ends with the tunnel.
        let (for_hyper, mut for_copier) = tokio::io::duplex(COPY_BUFFER);
        let copier = Background::spawn(async move {
            let _ = tokio::io::copy_bidirectional(&mut connection, &mut for_copier).await;
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, driver) = builder.handshake(TokioIo::new(for_hyper)).await.map_err(broken)?;
        tokio::spawn(driver);
        Ok(Self { sender, physical_id, _copier: copier })
    }

    /// The future does not borrow the tunnel, so a stream that is opening does not keep the tunnel alive.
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
pub(super) fn client(slot: TunnelSlot) -> kube::Client {
    let send = move |mut request: Request<kube::client::Body>| {
        let opening = slot.borrow().as_ref().map(|tunnel| tunnel.open(Purpose::Request));
        async move {
            let Some(opening) = opening else {
                return Err(ApiError::unanswered("its agent is not connected"));
            };
            let pipe = opening.await?;
            let (mut sender, driver) = http1::handshake(TokioIo::new(pipe)).await.map_err(broken)?;
            tokio::spawn(driver.with_upgrades());
            request.headers_mut().insert("host", http::HeaderValue::from_static("member"));
            sender.send_request(request).await.map_err(broken)
        }
    };
    kube::Client::new(tower::service_fn(send), "default")
}

/// The agent's end. Sends each stream that the hub opens to `opened`, until the connection ends.
pub async fn accept(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    opened: mpsc::Sender<(Purpose, Pipe)>,
) {
    let answer = hyper::service::service_fn(move |request: Request<Incoming>| {
        let mut response = Response::new(Body::empty());
        match Purpose::of(&request) {
            Some(purpose) => {
                // The upgrade completes only after the response is sent.
                tokio::spawn(hand_over(request, purpose, opened.clone()));
            }
            None => *response.status_mut() = http::StatusCode::NOT_FOUND,
        }
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    let _ = builder.max_concurrent_streams(STREAM_LIMIT).serve_connection(TokioIo::new(connection), answer).await;
}

async fn hand_over(request: Request<Incoming>, purpose: Purpose, opened: mpsc::Sender<(Purpose, Pipe)>) {
    if let Ok(stream) = hyper::upgrade::on(request).await {
        // The receiver goes only when the agent leaves this connection.
        let _ = opened.send((purpose, TokioIo::new(stream))).await;
    }
}
