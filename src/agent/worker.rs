//! The member's task, which outlives each connection to the hub.
//!
//! Takes the hub's lines as the task's input, and sends the task's reports and history back.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use flotilla_cluster::applier::{MemberInput, Report, SyncEvent};
use flotilla_cluster::client::Api;
use flotilla_cluster::client::tunnel::Pipe;
use flotilla_cluster::member::Member;
use flotilla_cluster::protocol::deltas::{InputAssembler, report_lines};
use flotilla_cluster::protocol::lines::{self, BEAT, Receiver, Sender};
use flotilla_cluster::protocol::wire::ToHub;
use flotilla_core::plan::{Recreate, Work, WorkSet};
use flotilla_system::scripts::Executor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};

const HISTORY_QUEUE: usize = 10_000;

pub struct Worker {
    local: LocalMember,
    history: mpsc::Receiver<SyncEvent>,
}

struct LocalMember {
    api: Arc<Api>,
    executor: Executor,
    history: mpsc::Sender<SyncEvent>,
    /// `None` until the first input.
    member: Option<Member>,
}

/// The member's reports, and the newest input. Each hub counts generations afresh, so the agent keeps its own count.
#[derive(Clone)]
struct Subscription {
    reports: watch::Receiver<Arc<Report>>,
    own_generation: u64,
    hub_generation: u64,
}

impl Worker {
    pub fn new(api: Arc<Api>) -> Self {
        let (sender, history) = mpsc::channel(HISTORY_QUEUE);
        let executor = Executor::new(api.access.credentials.allowed.clone());
        Self { local: LocalMember { api, executor, history: sender, member: None }, history }
    }

    /// Obeys the hub at the other end of `pipe`, and returns why that ended.
    pub async fn follow(&mut self, pipe: Pipe) -> Result<Infallible> {
        if self.local.member.as_ref().is_some_and(|member| !member.serves(&self.local.api.cluster)) {
            self.local.member = None;
        }
        let (from_hub, to_hub) = tokio::io::split(pipe);
        let (subscriber, subscriptions) = watch::channel(None);
        tokio::select! {
            ended = self.local.receive_input(Receiver::new(from_hub), &subscriber) => ended,
            ended = send_reports(Sender::new(to_hub), subscriptions, &mut self.history) => ended,
        }
    }

    pub fn stop_writing(&mut self) {
        if self.local.member.take().is_some() {
            tracing::warn!("the agent writes nothing more, as the hub no longer wants it");
        }
    }

    /// With no hub, the last works stay active and nothing more is deleted, not even to be created again.
    pub fn stop_deleting(&self) {
        let Some(member) = &self.local.member else { return };
        member.input.send_modify(|input| {
            let never_recreated = |work: &Work| Arc::new(Work { recreate: Recreate::Never, ..work.clone() });
            let works = input.work_set.works.iter().map(|(identity, work)| (identity.clone(), never_recreated(work)));
            let works = works.collect();
            input.work_set = Arc::new(WorkSet { works, source: input.work_set.source.clone(), ..WorkSet::default() });
            input.generation += 1;
        });
    }
}

impl LocalMember {
    async fn receive_input(
        &mut self,
        mut from_hub: Receiver<impl AsyncRead + Unpin>,
        subscriber: &watch::Sender<Option<Subscription>>,
    ) -> Result<Infallible> {
        let mut assembler = InputAssembler::new(Arc::new(self.executor.clone()));
        loop {
            let line = lines::parse(&from_hub.line().await?)?;
            if let Some(input) = assembler.take(line) {
                subscriber.send_replace(Some(self.set_input(input)));
            }
        }
    }

    /// Starts the member's task if there is none.
    fn set_input(&mut self, mut input: MemberInput) -> Subscription {
        let hub_generation = input.generation;
        let own_generation = self.member.as_ref().map_or(1, |member| member.input.borrow().generation + 1);
        input.generation = own_generation;
        let member = match self.member.take() {
            Some(member) => {
                member.input.send_replace(input);
                member
            }
            None => Member::start(self.api.clone(), self.executor.clone(), input, Arc::default(), self.history.clone()),
        };
        let reports = member.reports.clone();
        self.member = Some(member);
        Subscription { reports, own_generation, hub_generation }
    }
}

async fn send_reports(
    mut to_hub: Sender<impl AsyncWrite + Unpin>,
    mut subscriptions: watch::Receiver<Option<Subscription>>,
    history: &mut mpsc::Receiver<SyncEvent>,
) -> Result<Infallible> {
    let mut sent = Report::default();
    loop {
        let subscription = subscriptions.borrow_and_update().clone();
        let Some(Subscription { mut reports, own_generation, hub_generation }) = subscription else {
            to_hub.send(vec![ToHub::Beat]).await?;
            let _ = tokio::time::timeout(BEAT, subscriptions.changed()).await;
            continue;
        };
        let mut newest = Report::clone(&reports.borrow_and_update());
        // A report on older input gets a generation that the hub never waits for.
        newest.generation = if newest.generation == own_generation { hub_generation } else { 0 };
        let mut lines = Vec::new();
        while let Ok(event) = history.try_recv() {
            lines.push(ToHub::from(event));
        }
        lines.extend(report_lines(&sent, &newest));
        to_hub.send(lines).await?;
        sent = newest;
        loop {
            tokio::select! {
                changed = reports.changed() => break changed.ok().context("the member's task has ended")?,
                _ = subscriptions.changed() => break,
                () = tokio::time::sleep(BEAT) => to_hub.send(vec![ToHub::Beat]).await?,
            }
        }
    }
}
