//! The bodies of requests and responses, moved piece by piece for a caller that blocks.

use std::io::{Cursor, Read};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use flotilla_system::http::read_limited;
use reqwest::{Body, RequestBuilder, Response};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::client::{explain, runtime, wait, wait_at_most};
use crate::source::transport::deadline::Deadline;

/// A server that takes less than this of a request within the silence limit counts as silent.
pub const PIECE_SIZE: usize = 64 << 10;
/// How long the unread end of a response is waited for. Past that, a new connection is cheaper.
const DISCARD_WAIT: Duration = Duration::from_millis(250);

/// A request whose body is still being written. Dropping it cancels the request.
pub struct Upload {
    pieces: mpsc::Sender<Bytes>,
    request: JoinSet<reqwest::Result<Response>>,
    deadline: Deadline,
}

impl Upload {
    pub fn begin(builder: RequestBuilder, deadline: Deadline) -> Result<Self> {
        let (pieces, mut receiver) = mpsc::channel::<Bytes>(1);
        let body = futures::stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|piece| piece.map(Ok::<_, std::io::Error>))
        });
        let mut request = JoinSet::new();
        request.spawn_on(async move { builder.body(Body::wrap_stream(body)).send().await }, &runtime()?);
        Ok(Self { pieces, request, deadline })
    }

    pub fn send(&self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PIECE_SIZE).map(Bytes::copy_from_slice) {
            let pieces = self.pieces.clone();
            let was_taken = wait(self.deadline, async move { pieces.send(piece).await.is_ok() })?;
            if !was_taken {
                // The request has failed or was answered early, and `end` tells which.
                break;
            }
        }
        Ok(())
    }

    pub fn end(self) -> Result<Response> {
        let Self { pieces, mut request, deadline } = self;
        drop(pieces);
        let joined = wait(deadline, async move { request.join_next().await })?;
        joined.context("the request was never sent")??.map_err(explain)
    }
}

/// A response whose body is still being read.
pub struct Download {
    /// `None` once the body has ended or failed.
    response: Option<Response>,
    piece: Cursor<Bytes>,
    deadline: Deadline,
}

impl Download {
    pub fn new(response: Response, deadline: Deadline) -> Self {
        Self { response: Some(response), piece: Cursor::default(), deadline }
    }

    /// Like [`Read::read`].
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            let count = self.piece.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let Some(mut response) = self.response.take() else { return Ok(0) };
            let (piece, response) = wait(self.deadline, async move { (response.chunk().await, response) })?;
            if let Some(piece) = piece.map_err(explain)? {
                self.piece = Cursor::new(piece);
                self.response = Some(response);
            }
        }
    }
}

impl Drop for Download {
    /// libgit2 stops reading at Git's last packet, which can be before the end of the body.
    fn drop(&mut self) {
        if let Some(response) = self.response.take() {
            discard(response);
        }
    }
}

/// Reads the rest of a response if that is quick, since only then can its connection be used again.
pub fn discard(response: Response) {
    let _ = wait_at_most(DISCARD_WAIT, read_limited(response, PIECE_SIZE));
}
