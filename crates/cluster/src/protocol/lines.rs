//! Lines of JSON over a byte stream, with a limit on their size and a deadline on every wait.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::time::timeout;

/// Each side says something at least this often.
pub const BEAT: Duration = Duration::from_secs(3);
/// After this much silence, the other side is given up.
pub const LEASE: Duration = Duration::from_secs(12);
/// Ten times the largest object that a server stores.
const LINE_LIMIT: u64 = 16 << 20;

pub struct Sender<W>(BufWriter<W>);

impl<W: AsyncWrite + Unpin> Sender<W> {
    pub fn new(pipe: W) -> Self {
        Self(BufWriter::new(pipe))
    }

    pub async fn send(&mut self, lines: Vec<impl Serialize>) -> Result<()> {
        for line in lines {
            let text = serde_json::to_string(&line)? + "\n";
            timeout(LEASE, self.0.write_all(text.as_bytes())).await.ok().context("it has stopped reading")??;
        }
        timeout(LEASE, self.0.flush()).await.ok().context("it has stopped reading")??;
        Ok(())
    }
}

pub struct Receiver<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Receiver<R> {
    pub fn new(pipe: R) -> Self {
        Self(BufReader::new(pipe))
    }

    /// Any byte renews the deadline, so a long line over a slow link is no silence.
    pub async fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            let waited = timeout(LEASE, self.0.fill_buf()).await;
            let read = waited.ok().with_context(|| format!("it was silent for {LEASE:?}"))?;
            let ready = read.map_or(0, <[u8]>::len);
            ensure!(ready > 0, "the connection ended");
            (&mut self.0).take(ready as u64).read_until(b'\n', &mut line).await?;
            ensure!(line.len() as u64 <= LINE_LIMIT, "it sent a line of more than {} MiB", LINE_LIMIT >> 20);
        }
        Ok(line)
    }
}

/// The parser's own message is dropped, since it could quote a Secret.
pub fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    serde_json::from_slice(line).ok().context("it sent a line that this version cannot read")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::wire::ToHub;

    #[tokio::test]
    async fn an_endless_or_unreadable_line_is_refused_without_being_quoted() {
        let endless = Receiver::new(tokio::io::repeat(b' ')).line().await;
        assert!(endless.err().unwrap().to_string().contains("16 MiB"));
        let unreadable = parse::<ToHub>(br#"{"Copy": "hunter2"}"#);
        assert!(!format!("{:#}", unreadable.err().unwrap()).contains("hunter2"));
    }
}
