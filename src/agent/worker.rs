//! The member's task, which outlives each connection to the hub.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};

use crate::api::map;
use crate::interpret::{Executor, Interpreter, Rules};
use crate::member::tunnel::Pipe;
use crate::member::wire::{self, BEAT, Receiver, Sender, ToAgent, ToHub};
use crate::member::{Api, Deed, Directions, Member, Report};
use crate::plan::{Orders, Recreate, Work};

const DEED_QUEUE: usize = 10_000;

pub struct Worker {
    api: Arc<Api>,
    executor: Executor,
    /// It starts with the first directions.
    member: Option<Member>,
    deeds: (mpsc::Sender<Deed>, mpsc::Receiver<Deed>),
}

/// The member's reports, with the newest generation as the member counts it and as this hub does.
type Following = Option<(watch::Receiver<Arc<Report>>, u64, u64)>;

impl Worker {
    pub fn new(api: Arc<Api>) -> Self {
        Self {
            executor: Executor::new(api.access.allowed.clone()),
            api,
            member: None,
            deeds: mpsc::channel(DEED_QUEUE),
        }
    }

    pub async fn follow(&mut self, pipe: Pipe) -> Result<Infallible> {
        self.member.take_if(|member| !member.serves(&self.api.cluster));
        let ((from, to), (following, followed)) = (tokio::io::split(pipe), watch::channel(None));
        let Self { api, executor, member, deeds: (deeds, done) } = self;
        let direct = |mut directions: Directions| {
            let theirs = directions.generation;
            directions.generation = member.as_ref().map_or(1, |member| member.directions.borrow().generation + 1);
            let ours = directions.generation;
            member.iter().for_each(|member| drop(member.directions.send_replace(directions.clone())));
            let start = || Member::start(api.clone(), executor.clone(), directions, Arc::default(), deeds.clone());
            following.send_replace(Some((member.get_or_insert_with(start).reports.clone(), ours, theirs)));
        };
        tokio::select! {
            ended = listen(Receiver::new(from), executor, direct) => ended,
            ended = report(Sender::new(to), followed, done) => ended,
        }
    }

    pub fn stand_down(&mut self) {
        self.member.take().inspect(|_| tracing::warn!("the agent writes nothing more, as the hub no longer wants it"));
    }

    /// With no hub, the last works stay in force and nothing more is deleted, not even to be created again.
    pub fn stop_deleting(&self) {
        let Some(member) = &self.member else { return };
        member.directions.send_modify(|told| {
            let cautious = |work: &Work| Work { recreate: Recreate::Never, ..work.clone() };
            let works = told.orders.works.iter().map(|(identity, work)| (identity.clone(), cautious(work))).collect();
            told.orders = Arc::new(Orders { works, source: told.orders.source.clone(), ..Orders::default() });
            told.generation += 1;
        });
    }
}

async fn listen(
    mut lines: Receiver<impl AsyncRead + Unpin>,
    executor: &Executor,
    mut direct: impl FnMut(Directions),
) -> Result<Infallible> {
    let interpreter_of = |rules| Arc::new(Interpreter::from_rules(rules, Arc::new(executor.clone())));
    let (mut draft, mut interpreter) = (Orders::default(), interpreter_of(Rules::default()));
    loop {
        match wire::parse(&lines.line().await?)? {
            ToAgent::Beat => {}
            ToAgent::Work(identity, work) => map::set(&mut draft.works, &identity, work),
            ToAgent::Removal(identity, removal) => match removal {
                Some(removal) => drop(draft.removals.insert(identity, removal)),
                None => drop(draft.removals.remove(&identity)),
            },
            ToAgent::Rules(rules) => interpreter = interpreter_of(rules),
            ToAgent::Directions { generation, orders, terms, census } => {
                let Orders { works, removals, .. } = draft.clone();
                let orders = Arc::new(Orders { works, removals, ..Orders::clone(&orders) });
                direct(Directions { generation, orders, interpreter: interpreter.clone(), terms, census });
            }
        }
    }
}

async fn report(
    mut lines: Sender<impl AsyncWrite + Unpin>,
    mut followed: watch::Receiver<Following>,
    deeds: &mut mpsc::Receiver<Deed>,
) -> Result<Infallible> {
    let mut sent = Report::default();
    loop {
        let Some((mut reports, ours, theirs)) = followed.borrow_and_update().clone() else {
            lines.send(vec![ToHub::Beat]).await?;
            let _ = tokio::time::timeout(BEAT, followed.changed()).await;
            continue;
        };
        let mut newest = Report::clone(&reports.borrow_and_update());
        newest.generation = if newest.generation == ours { theirs } else { 0 };
        let done = std::iter::from_fn(|| deeds.try_recv().ok()).map(ToHub::from);
        lines.send(done.chain(wire::report_frames(&sent, newest.clone())).collect()).await?;
        sent = newest;
        loop {
            tokio::select! {
                changed = reports.changed() => break changed.ok().context("the member's task has ended")?,
                _ = followed.changed() => break,
                () = tokio::time::sleep(BEAT) => lines.send(vec![ToHub::Beat]).await?,
            }
        }
    }
}
