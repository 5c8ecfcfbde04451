//! What hub and agent tell each other: lines of JSON, each with one thing that has changed. Any line renews the lease.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::time::timeout;

use super::{Deed, DeedKind, Directions, Outcome, Report, Terms};
use crate::api::cluster::{Apis, Capacity};
use crate::api::digest::Digest;
use crate::api::identity::Identity;
use crate::api::map::{self, Map};
use crate::api::time::Timestamp;
use crate::interpret::Rules;
use crate::plan::{Copy, Orders, Removal, Work};

/// Each side says something at least this often.
pub const BEAT: Duration = Duration::from_secs(3);
/// After this much silence, the other side is given up.
pub const LEASE: Duration = Duration::from_secs(12);
/// Ten times the largest object that a server stores.
const LINE_LIMIT: u64 = 16 << 20;

/// Nothing counts until the next `Directions`. `None` withdraws a work or a removal.
#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    Beat,
    Work(Identity, Option<Work>),
    Removal(Identity, Option<Removal>),
    Rules(Rules),
    Directions { generation: u64, orders: Arc<Orders>, terms: Terms, census: u32 },
}

/// Nothing but a deed counts until the next `Report`.
#[derive(Serialize, Deserialize)]
pub enum ToHub {
    Beat,
    Deed(Identity, DeedKind),
    Copy(Identity, Option<Arc<Copy>>),
    Outcome(Identity, Option<(Digest, Outcome)>),
    Unschedulable(Identity, Option<Vec<Timestamp>>),
    Apis(Option<Arc<Apis>>),
    Capacity(Option<Arc<Capacity>>),
    Report(Box<Report>),
}

impl From<Deed> for ToHub {
    fn from(deed: Deed) -> Self {
        Self::Deed(deed.identity, deed.kind)
    }
}

fn changes<'a, V: Clone + PartialEq, F>(
    old: &'a Map<Identity, V>,
    new: &'a Map<Identity, V>,
    frame: impl Fn(Identity, Option<V>) -> F + 'a,
) -> impl Iterator<Item = F> + 'a {
    map::changes(old, new).map(move |(key, value)| frame(key.clone(), value.cloned()))
}

pub fn direction_frames(sent: Option<&Directions>, new: &Directions) -> Vec<ToAgent> {
    let old = sent.map(|sent| sent.orders.clone()).unwrap_or_default();
    let narrowed = |work: Work| match work.vault.is_empty() {
        true => work,
        false => Work { vault: Arc::new(work.vault.narrowed_to(&work.manifest.object())), ..work },
    };
    let works = changes(&old.works, &new.orders.works, |identity, work| ToAgent::Work(identity, work.map(narrowed)));
    let removals = [&old, &new.orders].map(|orders| Map::from_iter(orders.removals.clone()));
    let mut frames: Vec<_> = works.chain(changes(&removals[0], &removals[1], ToAgent::Removal)).collect();
    if sent.is_none_or(|sent| sent.interpreter.digest != new.interpreter.digest) {
        frames.push(ToAgent::Rules(new.interpreter.rules()));
    }
    let Directions { generation, orders, terms, census, .. } = new.clone();
    frames.push(ToAgent::Directions { generation, orders, terms, census });
    frames
}

pub fn report_frames(old: &Report, new: Report) -> Vec<ToHub> {
    let mut frames: Vec<_> = changes(&old.live.copies, &new.live.copies, ToHub::Copy).collect();
    frames.extend(changes(&old.outcomes, &new.outcomes, ToHub::Outcome));
    frames.extend(changes(&old.live.unschedulable, &new.live.unschedulable, ToHub::Unschedulable));
    frames.extend((old.apis != new.apis).then(|| ToHub::Apis(new.apis.clone())));
    frames.extend((old.capacity != new.capacity).then(|| ToHub::Capacity(new.capacity.clone())));
    frames.push(ToHub::Report(Box::new(new)));
    frames
}

pub struct Sender<W>(BufWriter<W>);

impl<W: AsyncWrite + Unpin> Sender<W> {
    pub fn new(pipe: W) -> Self {
        Self(BufWriter::new(pipe))
    }

    pub async fn send(&mut self, frames: Vec<impl Serialize>) -> Result<()> {
        for frame in frames {
            let line = serde_json::to_string(&frame)? + "\n";
            timeout(LEASE, self.0.write_all(line.as_bytes())).await.ok().context("it has stopped reading")??;
        }
        Ok(timeout(LEASE, self.0.flush()).await.ok().context("it has stopped reading")??)
    }
}

pub struct Receiver<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Receiver<R> {
    pub fn new(pipe: R) -> Self {
        Self(BufReader::new(pipe))
    }

    pub async fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            let waited = timeout(LEASE, self.0.fill_buf()).await;
            let ready = waited.ok().with_context(|| format!("it was silent for {LEASE:?}"))?.map_or(0, <[u8]>::len);
            ensure!(ready > 0, "the connection ended");
            (&mut self.0).take(ready as u64).read_until(b'\n', &mut line).await?;
            ensure!(line.len() as u64 <= LINE_LIMIT, "it sent a line of more than {} MiB", LINE_LIMIT >> 20);
        }
        Ok(line)
    }
}

/// The parser's own message could quote a Secret.
pub fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    serde_json::from_slice(line).ok().context("it sent a line that this version cannot read")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    /// Hubs and agents of different releases meet, so the file is never edited, only added to.
    #[test]
    fn the_lines_of_protocol_1_are_read_and_written_as_ever() {
        let recorded: Value = serde_json::from_str(include_str!("wire.json")).unwrap();
        let to_agent: Vec<ToAgent> = serde_json::from_value(recorded["toAgent"].clone()).unwrap();
        let to_hub: Vec<ToHub> = serde_json::from_value(recorded["toHub"].clone()).unwrap();
        assert_eq!(json!({"toAgent": to_agent, "toHub": to_hub}), recorded);
    }

    #[tokio::test]
    async fn an_endless_or_unreadable_line_is_refused_without_being_quoted() {
        let endless = Receiver::new(tokio::io::repeat(b' ')).line().await;
        assert!(endless.err().unwrap().to_string().contains("16 MiB"));
        let unreadable = parse::<ToHub>(br#"{"Copy": "hunter2"}"#);
        assert!(!format!("{:#}", unreadable.err().unwrap()).contains("hunter2"));
    }
}
