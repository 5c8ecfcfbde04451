//! Stands between Flotilla and one real API server: records every request, and injects faults.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::clusters::Member;
use super::http::{Request, Server, respond};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// 429 comes with `Retry-After: 1`.
    Status(u16),
    /// Accepts the request and never answers.
    Hang,
    HangMidReply,
    /// Closes the connection unanswered, as a partition would.
    Drop,
    /// The server acts on the request, and its reply is lost.
    LoseReply,
    /// Ends a watch with the event for an expired resource version.
    Expired,
    /// Answers for a kubelet, which the sandbox does not have.
    Text(&'static str),
    TextThenSilence(&'static str),
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

/// What happens to the replies that are under way.
#[derive(Clone, Copy, PartialEq)]
enum Interruption {
    /// Their connections close.
    Cut,
    /// Their connections stay open and carry nothing more, until a cut.
    Silence,
}

struct Shared {
    upstream: Member,
    rule: Mutex<Rule>,
    requests: Mutex<Vec<Request>>,
    interruption: watch::Sender<Interruption>,
    /// Each new value chooses replies under way, whose connections close.
    chosen_for_cut: watch::Sender<fn(&Request) -> bool>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    pub server: Server,
}

impl Proxy {
    pub fn start(upstream: Member) -> Self {
        let shared = Arc::new(Shared {
            upstream,
            rule: Mutex::new(Box::new(|_| None)),
            requests: Mutex::default(),
            interruption: watch::Sender::new(Interruption::Cut),
            chosen_for_cut: watch::Sender::new(|_| false),
        });
        let state = shared.clone();
        Self { shared, server: Server::plain(move |stream| serve(state.clone(), stream)) }
    }

    /// Replaces the rule that chooses a fault for each new request.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    pub fn cut_connections(&self) {
        self.shared.interruption.send_replace(Interruption::Cut);
    }

    pub fn cut_only(&self, is_chosen: fn(&Request) -> bool) {
        self.shared.chosen_for_cut.send_replace(is_chosen);
    }

    pub fn silence_connections(&self) {
        self.shared.interruption.send_replace(Interruption::Silence);
    }

    pub fn partition(&self) {
        self.inject(|_| Some(Fault::Drop));
        self.cut_connections();
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// Each as `METHOD path`, with no query.
    pub fn writes(&self) -> Vec<String> {
        let requests = self.shared.requests.lock().unwrap();
        requests
            .iter()
            .filter(|request| request.is_write())
            .map(|request| format!("{} {}", request.method, request.path.split('?').next().unwrap()))
            .collect()
    }
}

async fn serve(shared: Arc<Shared>, mut stream: TcpStream) {
    let mut interruption = shared.interruption.subscribe();
    let chosen_for_cut = shared.chosen_for_cut.subscribe();
    let Some(request) = Request::read(&mut stream).await else { return };
    shared.requests.lock().unwrap().push(request.clone());
    let fault = shared.rule.lock().unwrap()(&request);
    let is_silenced = tokio::select! {
        _ = answer(&shared.upstream, request.clone(), fault, &mut stream) => false,
        () = wait_until_chosen(chosen_for_cut, &request) => false,
        _ = interruption.changed() => *interruption.borrow() == Interruption::Silence,
    };
    if is_silenced {
        let _ = interruption.wait_for(|latest| *latest == Interruption::Cut).await;
    }
}

async fn wait_until_chosen(mut choices: watch::Receiver<fn(&Request) -> bool>, request: &Request) {
    while choices.changed().await.is_ok() {
        if choices.borrow_and_update()(request) {
            return;
        }
    }
}

/// Returns `None` if a connection broke.
async fn answer(upstream: &Member, request: Request, fault: Option<Fault>, stream: &mut TcpStream) -> Option<()> {
    let status = |code: u16| json!({"kind": "Status", "code": code, "message": format!("injected {code}")});
    match fault {
        Some(Fault::Status(code)) => {
            respond(stream, code, "retry-after: 1\r\n", status(code).to_string().as_bytes()).await
        }
        Some(Fault::Expired) => {
            respond(stream, 200, "", format!("{}\n", json!({"type": "ERROR", "object": status(410)})).as_bytes()).await
        }
        Some(Fault::Text(text)) => respond(stream, 200, "", text.as_bytes()).await,
        Some(Fault::TextThenSilence(text)) => {
            stream.write_all(format!("HTTP/1.1 200 Test\r\nconnection: close\r\n\r\n{text}").as_bytes()).await.ok()?;
            std::future::pending().await
        }
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Drop) => {}
        Some(Fault::LoseReply) => {
            send_upstream(upstream, request).await?;
        }
        Some(Fault::HangMidReply) => {
            let response = send_upstream(upstream, request).await?;
            write_head(stream, &response).await?;
            write_chunk(stream, b"{").await?;
            std::future::pending().await
        }
        None => {
            let mut response = send_upstream(upstream, request).await?;
            write_head(stream, &response).await?;
            while let Some(chunk) = response.chunk().await.ok()? {
                write_chunk(stream, &chunk).await?;
            }
            write_chunk(stream, b"").await?;
        }
    }
    Some(())
}

async fn send_upstream(upstream: &Member, request: Request) -> Option<reqwest::Response> {
    let url = format!("{}{}", upstream.url, request.path);
    let mut forwarded = upstream.client.request(request.method.parse().unwrap(), url);
    for name in ["accept", "content-type"] {
        forwarded = forwarded.header(name, request.header(name));
    }
    forwarded.bearer_auth(&upstream.token).body(request.body).send().await.ok()
}

async fn write_head(stream: &mut TcpStream, response: &reqwest::Response) -> Option<()> {
    let code = response.status().as_u16();
    let content_type = response.headers().get("content-type").map_or("text/plain", |value| value.to_str().unwrap());
    let head = format!(
        "HTTP/1.1 {code} Test\r\ncontent-type: {content_type}\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await.ok()
}

/// An empty chunk ends the body.
async fn write_chunk(stream: &mut TcpStream, chunk: &[u8]) -> Option<()> {
    let length = format!("{:x}\r\n", chunk.len());
    stream.write_all(&[length.as_bytes(), chunk, b"\r\n"].concat()).await.ok()
}
