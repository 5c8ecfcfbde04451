//! The hub's stand-in for a Pull member's task: it passes directions to the agent, and its reports back.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::tunnel::{Dock, Purpose, Tunnel};
use super::wire::{self, BEAT, LEASE, Receiver, Sender, ToAgent, ToHub};
use super::{Api, Deed, Directions, Report};
use crate::api::identity::Identity;
use crate::api::map;
use crate::api::problem::printable;
use crate::api::time;
use crate::plan::Live;
use crate::plan::readiness::{FailureKind, ProbeFailure, Probes};

/// What one agent can have the hub remember, as estimated. Some 40,000 objects fit.
const MEMORY_LIMIT: usize = 512 << 20;
const LINE_MEMORY_LIMIT: usize = 32 << 20;
const DEED_SIZE_LIMIT: usize = 1024;

struct Remote<F> {
    api: Arc<Api>,
    deeds: mpsc::Sender<Deed>,
    publish: F,
    last: Report,
}

/// Ends the tunnel with the task, since a Cluster that has changed may no longer admit its agent.
struct Closing(Dock);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}

pub async fn run(
    api: Arc<Api>,
    dock: Dock,
    mut told: watch::Receiver<Directions>,
    deeds: mpsc::Sender<Deed>,
    publish: impl Fn(Report),
) {
    let (mut docked, dock) = (dock.subscribe(), Closing(dock));
    let mut remote = Remote { api, deeds, publish, last: Report::default() };
    let patience = tokio::time::sleep(LEASE);
    tokio::pin!(patience);
    loop {
        let Some(tunnel) = docked.borrow_and_update().clone() else {
            tokio::select! {
                _ = docked.changed() => {}
                Ok(()) = told.changed() => remote.tell_of_absence(None, &told),
                () = &mut patience, if remote.last.probes.is_none() => remote.tell_of_absence(Some("no agent has connected".into()), &told),
            }
            continue;
        };
        let cluster = remote.api.cluster.name.clone();
        tracing::info!(cluster, "its agent has connected");
        let ended = tokio::select! {
            Err(error) = remote.converse(&tunnel, told.clone()) => format!("its agent's lease has lapsed: {error:#}"),
            _ = docked.changed() => "its agent is connecting again".into(),
        };
        tracing::warn!(cluster, "{}", printable(&ended));
        dock.0.send_if_modified(|current| current.take_if(|current| Arc::ptr_eq(current, &tunnel)).is_some());
        remote.tell_of_absence(Some(ended), &told);
    }
}

impl<F: Fn(Report)> Remote<F> {
    /// Times are the hub's, so that an agent's clock cannot hurry a failover.
    fn tell(&mut self, mut report: Report) {
        if let Some(new) = &mut report.probes {
            let run = self.last.probes.as_ref().filter(|last| last.failure.is_some() == new.failure.is_some());
            (new.since, new.first_run) =
                run.map_or((time::now(), self.last.probes.is_none()), |run| (run.since, run.first_run));
            Arc::make_mut(&mut report.live).since = new.since;
        }
        self.last = report.clone();
        (self.publish)(report);
    }

    /// What was last seen stays, as for a Push member that does not answer.
    fn tell_of_absence(&mut self, cause: Option<String>, told: &watch::Receiver<Directions>) {
        let mut report = Report { generation: told.borrow().generation, idle: false, ..self.last.clone() };
        if let Some(message) = cause {
            let failure = Some(ProbeFailure { kind: FailureKind::LeaseLapsed, message });
            report.probes = Some(Probes { failure, since: time::now(), first_run: false });
        }
        let live = Arc::make_mut(&mut report.live);
        (live.answering, live.listed, live.physical_id) = (false, false, String::new());
        self.tell(report);
    }

    async fn converse(&mut self, tunnel: &Tunnel, told: watch::Receiver<Directions>) -> Result<Infallible> {
        let pipe = timeout(LEASE, tunnel.open(Purpose::Directions)).await.ok().context("it does not answer")??;
        let ((from, to), api) = (tokio::io::split(pipe), self.api.clone());
        tokio::select! {
            ended = direct(&api, Sender::new(to), told) => ended,
            ended = self.listen(Receiver::new(from), &tunnel.physical_id) => ended,
        }
    }

    async fn listen(&mut self, mut lines: Receiver<impl AsyncRead + Unpin>, physical_id: &str) -> Result<Infallible> {
        let (mut draft, mut live, mut weights) = (Report::default(), Live::default(), Weights::default());
        loop {
            let line = lines.line().await?;
            let weight = weight_of(&line);
            ensure!(weight <= LINE_MEMORY_LIMIT, "it sent a line that is too large to read");
            let frame = wire::parse(&line)?;
            weights.count(&frame, weight)?;
            match frame {
                ToHub::Beat => {}
                ToHub::Deed(..) if line.len() > DEED_SIZE_LIMIT => {}
                ToHub::Deed(identity, kind) => {
                    drop(self.deeds.try_send(Deed { cluster: self.api.cluster.name.clone(), identity, kind }))
                }
                ToHub::Copy(identity, copy) => map::set(&mut live.copies, &identity, copy),
                ToHub::Outcome(identity, outcome) => map::set(&mut draft.outcomes, &identity, outcome),
                ToHub::Unschedulable(identity, times) => map::set(&mut live.unschedulable, &identity, times),
                ToHub::Apis(apis) => draft.apis = apis,
                ToHub::Capacity(capacity) => draft.capacity = capacity,
                // An agent that has just started knows less than the hub remembers.
                ToHub::Report(head) if head.probes.is_none() => {}
                ToHub::Report(head) => {
                    let is_elsewhere = !["", physical_id].contains(&&*head.live.physical_id);
                    ensure!(!is_elsewhere, "it runs in another cluster than its credential was issued in");
                    let (Report { outcomes, apis, capacity, .. }, Live { copies, unschedulable, .. }) =
                        (draft.clone(), live.clone());
                    let live =
                        Live { copies, unschedulable, physical_id: physical_id.into(), ..Live::clone(&head.live) };
                    self.tell(Report { outcomes, apis, capacity, live: Arc::new(live), ..*head });
                }
            }
        }
    }
}

async fn direct(
    api: &Api,
    mut lines: Sender<impl AsyncWrite + Unpin>,
    mut told: watch::Receiver<Directions>,
) -> Result<Infallible> {
    let mut sent = None::<Directions>;
    loop {
        let newest = told.borrow_and_update().clone();
        let frames = match &sent {
            Some(sent) if sent.generation == newest.generation => vec![ToAgent::Beat],
            _ => wire::direction_frames(sent.as_ref(), &newest),
        };
        ensure!(api.access.gate.is_open(), "this Flotilla is no longer the leader");
        lines.send(frames).await?;
        sent = Some(newest);
        timeout(BEAT, told.changed()).await.unwrap_or(Ok(()))?;
    }
}

/// About what a line takes once it is parsed, where a small map costs a hundred times its text.
fn weight_of(line: &[u8]) -> usize {
    let weight = |byte: &u8| match byte {
        b'{' => 640,
        b',' | b'[' => 64,
        _ => 1,
    };
    line.iter().map(weight).sum()
}

/// The weight of each line that is still remembered.
#[derive(Default)]
struct Weights {
    each: HashMap<(std::mem::Discriminant<ToHub>, Identity), usize>,
    total: usize,
}

impl Weights {
    fn count(&mut self, frame: &ToHub, size: usize) -> Result<()> {
        let (identity, size) = match frame {
            ToHub::Copy(identity, None) | ToHub::Outcome(identity, None) | ToHub::Unschedulable(identity, None) => {
                (identity, 0)
            }
            ToHub::Copy(identity, _) | ToHub::Outcome(identity, _) | ToHub::Unschedulable(identity, _) => {
                (identity, size)
            }
            _ => return Ok(()),
        };
        let key = (std::mem::discriminant(frame), identity.clone());
        let replaced = if size == 0 { self.each.remove(&key) } else { self.each.insert(key, size) };
        self.total = self.total + size - replaced.unwrap_or(0);
        ensure!(self.total <= MEMORY_LIMIT, "it reported more than {} MiB", MEMORY_LIMIT >> 20);
        Ok(())
    }
}
