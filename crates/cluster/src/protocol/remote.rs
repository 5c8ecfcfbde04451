//! The hub's stand-in for a Pull member's task: it passes input to the agent, and the agent's reports back.
//!
//! An agent is not trusted with the hub's memory, its clock, or which cluster it speaks for. While no agent is
//! connected, the member is reported as not answering, with what was last known of it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flotilla_core::plan::readiness::{FailureKind, ProbeFailure, Probes};
use flotilla_core::problem::printable;
use flotilla_core::time;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::deltas::{FromAgent, ReportAssembler, input_lines};
use super::lines::{self, BEAT, LEASE, Receiver, Sender};
use super::wire::{Identity, ToAgent, ToHub};
use crate::applier::{MemberInput, Report, SyncEvent};
use crate::client::Api;
use crate::client::tunnel::{Purpose, Tunnel, TunnelSlot};

/// What one agent can have the hub remember, as estimated. Some 40,000 objects fit.
const MEMORY_LIMIT: usize = 512 << 20;
const LINE_MEMORY_LIMIT: usize = 32 << 20;
/// A report has the member's whole checkpoint. Some 40,000 rollouts that are under way fit.
const REPORT_MEMORY_LIMIT: usize = 128 << 20;
/// A longer line with an event is dropped.
const EVENT_SIZE_LIMIT: usize = 1024;

struct Remote<Publish> {
    api: Arc<Api>,
    history: mpsc::Sender<SyncEvent>,
    publish: Publish,
    last: Report,
}

/// Ends the tunnel with the task, since a Cluster that has changed may no longer admit its agent.
struct CloseOnDrop(TunnelSlot);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}

/// Never returns. Serves each tunnel that the server puts in `slot`.
pub async fn run(
    api: Arc<Api>,
    slot: TunnelSlot,
    mut inputs: watch::Receiver<MemberInput>,
    history: mpsc::Sender<SyncEvent>,
    publish: impl Fn(Report),
) {
    let mut tunnels = slot.subscribe();
    let slot = CloseOnDrop(slot);
    let mut remote = Remote { api, history, publish, last: Report::default() };
    let first_deadline = tokio::time::sleep(LEASE);
    tokio::pin!(first_deadline);
    loop {
        let Some(tunnel) = tunnels.borrow_and_update().clone() else {
            tokio::select! {
                _ = tunnels.changed() => {}
                Ok(()) = inputs.changed() => remote.publish_absence(None, &inputs),
                () = &mut first_deadline, if remote.last.probes.is_none() => {
                    remote.publish_absence(Some("no agent has connected".into()), &inputs);
                }
            }
            continue;
        };
        let cluster = remote.api.cluster.name.clone();
        tracing::info!(cluster, "its agent has connected");
        let cause = tokio::select! {
            Err(error) = remote.serve(&tunnel, inputs.clone()) => format!("its agent's lease has lapsed: {error:#}"),
            _ = tunnels.changed() => "its agent is connecting again".into(),
        };
        tracing::warn!(cluster, "{}", printable(&cause));
        // A newer tunnel may be in the slot already.
        slot.0.send_if_modified(|current| current.take_if(|current| Arc::ptr_eq(current, &tunnel)).is_some());
        remote.publish_absence(Some(cause), &inputs);
    }
}

impl<Publish: Fn(Report)> Remote<Publish> {
    /// Times are the hub's, so that an agent's clock cannot hurry a failover.
    fn publish_with_own_times(&mut self, mut report: Report) {
        if let Some(probes) = &mut report.probes {
            match &self.last.probes {
                Some(last) if last.failure.is_some() == probes.failure.is_some() => {
                    probes.since = last.since;
                    probes.first_run = last.first_run;
                }
                last => {
                    probes.since = time::now();
                    probes.first_run = last.is_none();
                }
            }
            Arc::make_mut(&mut report.live).since = probes.since;
        }
        self.last = report.clone();
        (self.publish)(report);
    }

    /// What was last seen stays, as for a Push member that does not answer.
    fn publish_absence(&mut self, cause: Option<String>, inputs: &watch::Receiver<MemberInput>) {
        let mut report = Report { generation: inputs.borrow().generation, idle: false, ..self.last.clone() };
        if let Some(message) = cause {
            let failure = Some(ProbeFailure { kind: FailureKind::LeaseLapsed, message });
            report.probes = Some(Probes { failure, since: time::now(), first_run: false });
        }
        let state = Arc::make_mut(&mut report.live);
        state.answering = false;
        state.listed = false;
        state.physical_id.clear();
        self.publish_with_own_times(report);
    }

    /// Returns why the exchange with the agent ended.
    async fn serve(&mut self, tunnel: &Tunnel, inputs: watch::Receiver<MemberInput>) -> Result<Infallible> {
        let pipe = timeout(LEASE, tunnel.open(Purpose::Input)).await.ok().context("it does not answer")??;
        let (from_agent, to_agent) = tokio::io::split(pipe);
        let api = self.api.clone();
        tokio::select! {
            ended = send_inputs(&api, Sender::new(to_agent), inputs) => ended,
            ended = self.receive_reports(Receiver::new(from_agent), &tunnel.physical_id) => ended,
        }
    }

    /// `physical_id` is the cluster that the agent's credential was issued in.
    async fn receive_reports(
        &mut self,
        mut from_agent: Receiver<impl AsyncRead + Unpin>,
        physical_id: &str,
    ) -> Result<Infallible> {
        let mut assembler = ReportAssembler::default();
        let mut memory = MemoryUse::default();
        loop {
            let text = from_agent.line().await?;
            let size = size_when_parsed(&text);
            ensure!(size <= memory_limit_of(&text), "it sent a line that is too large to read");
            let line = lines::parse(&text)?;
            memory.count(&line, size)?;
            match assembler.take(line) {
                None => {}
                Some(FromAgent::Event(..)) if text.len() > EVENT_SIZE_LIMIT => {}
                Some(FromAgent::Event(identity, kind)) => {
                    let _ = self.history.try_send(SyncEvent { cluster: self.api.cluster.name.clone(), identity, kind });
                }
                // An agent that has just started knows less than the hub remembers.
                Some(FromAgent::Report(report)) if report.probes.is_none() => {}
                Some(FromAgent::Report(mut report)) => {
                    let state = Arc::make_mut(&mut report.live);
                    let is_elsewhere = !state.physical_id.is_empty() && state.physical_id != physical_id;
                    ensure!(!is_elsewhere, "it runs in another cluster than its credential was issued in");
                    state.physical_id = physical_id.into();
                    self.publish_with_own_times(*report);
                }
            }
        }
    }
}

async fn send_inputs(
    api: &Api,
    mut to_agent: Sender<impl AsyncWrite + Unpin>,
    mut inputs: watch::Receiver<MemberInput>,
) -> Result<Infallible> {
    let mut sent = None::<MemberInput>;
    loop {
        let newest = inputs.borrow_and_update().clone();
        let lines = match &sent {
            Some(sent) if sent.generation == newest.generation => vec![ToAgent::Beat],
            _ => input_lines(sent.as_ref(), &newest),
        };
        ensure!(api.access.writes.fence.is_open(), "this Flotilla is no longer the leader");
        to_agent.send(lines).await?;
        sent = Some(newest);
        if let Ok(changed) = timeout(BEAT, inputs.changed()).await {
            changed?;
        }
    }
}

fn memory_limit_of(line: &[u8]) -> usize {
    if line.starts_with(br#"{"Report":"#) { REPORT_MEMORY_LIMIT } else { LINE_MEMORY_LIMIT }
}

/// About what a line takes in memory, where a small map costs a hundred times its text.
fn size_when_parsed(line: &[u8]) -> usize {
    let size = |byte: &u8| match byte {
        b'{' => 640,
        b',' | b'[' => 64,
        _ => 1,
    };
    line.iter().map(size).sum()
}

/// The estimated size of each line that the hub still remembers.
#[derive(Default)]
struct MemoryUse {
    each: HashMap<(Subject, Identity), usize>,
    total: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Object,
    Outcome,
    Unschedulable,
}

impl MemoryUse {
    /// Fails once the total is over the limit.
    fn count(&mut self, line: &ToHub, size: usize) -> Result<()> {
        let (subject, identity, is_withdrawn) = match line {
            ToHub::Object(identity, object) => (Subject::Object, identity, object.is_none()),
            ToHub::Outcome(identity, outcome) => (Subject::Outcome, identity, outcome.is_none()),
            ToHub::Unschedulable(identity, times) => (Subject::Unschedulable, identity, times.is_none()),
            // Each of the other lines replaces the last of its kind, or is not kept.
            _ => return Ok(()),
        };
        let key = (subject, identity.clone());
        self.total -= self.each.remove(&key).unwrap_or(0);
        if !is_withdrawn {
            self.each.insert(key, size);
            self.total += size;
        }
        ensure!(self.total <= MEMORY_LIMIT, "it reported more than {} MiB", MEMORY_LIMIT >> 20);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flotilla_core::api::checkpoint::{PinnedRevision, RolloutRecord, Verification, Version};

    use super::*;
    use crate::protocol::deltas::report_lines;

    #[tokio::test]
    async fn a_report_of_thirty_thousand_rollouts_under_way_is_within_the_limits() {
        let revision = PinnedRevision { commit: "c".repeat(40), ..PinnedRevision::default() };
        let version = Version { digest: "d".repeat(16), revision };
        let verification = Some(Verification::default());
        let record = RolloutRecord { good: Some(version.clone()), version, verification, ..RolloutRecord::default() };
        let mut report = Report::default();
        Arc::make_mut(&mut report.live).notes.rollouts =
            (0..30_000).map(|number| (format!("team/application-{number}"), record.clone())).collect();
        let mut sent = Vec::new();
        Sender::new(&mut sent).send(report_lines(&Report::default(), &report)).await.unwrap();
        let line = Receiver::new(&sent[..]).line().await.unwrap();
        assert!((LINE_MEMORY_LIMIT..memory_limit_of(&line)).contains(&size_when_parsed(&line)));
    }
}
