//! `get --watch`. A member that is lost is reported, and listed again when it returns.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use flotilla_cluster::client::{WatchEvent, follow_as};
use flotilla_cluster::inspect::columns::{Layout, rows, titles};
use flotilla_cluster::inspect::query::{Scope, Shape, Target, resolve};
use flotilla_system::tasks::Background;
use serde_json::Value;
use tokio::sync::mpsc;

use super::printer::Printer;
use crate::cli::exit::{Exit, Usage};
use crate::cli::lookup::refuse_unknown_kinds;
use crate::cli::members::Members;
use crate::cli::output::{print_more, warn};
use crate::cli::signals::stop_signal;

struct Event {
    cluster: String,
    change: WatchEvent<Value>,
}

pub async fn run(mut members: Members, targets: &[Target], scope: &Scope, printer: &Printer) -> Result<Exit> {
    let (sender, mut events) = mpsc::channel(256);
    let watches = start_watches(&mut members, targets, scope, printer.shape(), sender).await?;
    let mut stopped = std::pin::pin!(stop_signal()?);
    let mut output = Output { printer, layout: printer.layout(), titles: BTreeMap::new() };
    let mut lost = BTreeSet::new();
    loop {
        let event = tokio::select! {
            event = events.recv() => event,
            () = &mut stopped => None,
        };
        let Some(Event { cluster, change }) = event else {
            return Ok(Exit::success_if(members.is_complete && lost.is_empty()));
        };
        let values = match change {
            WatchEvent::Listed(values, _) => {
                lost.remove(&cluster);
                values
            }
            WatchEvent::Put(value) | WatchEvent::Gone(value) => vec![value],
            WatchEvent::Failed(error) => {
                if lost.insert(cluster.clone()) {
                    let retry = if error.is_transient() { "; trying again" } else { "" };
                    warn(&cluster, format_args!("{error}{retry}"));
                }
                if !error.is_transient() && lost.len() == watches.len() {
                    return Ok(Exit::Failure);
                }
                continue;
            }
        };
        for value in values {
            if !print_more(output.text(&cluster, value))? {
                return Ok(members.exit());
            }
        }
    }
}

/// One watch on each member that serves the target's kind.
async fn start_watches(
    members: &mut Members,
    targets: &[Target],
    scope: &Scope,
    shape: Shape,
    sender: mpsc::Sender<Event>,
) -> Result<Vec<Background>> {
    let answers = members.ask(async |api| resolve(api, targets, scope).await).await;
    refuse_unknown_kinds(targets, &answers.iter().map(|(_, resolved)| resolved).collect::<Vec<_>>())?;
    if targets.len() > 1 || answers.iter().any(|(_, resolved)| resolved.queries.len() > 1) {
        bail!(Usage::new("--watch takes one kind, or one object"));
    }
    let mut watches = Vec::new();
    for (api, mut resolved) in answers {
        let Some((_, query)) = resolved.queries.pop() else { continue };
        let url = query.url(shape);
        let cluster = api.cluster.name.clone();
        let to_event = move |change| Event { cluster: cluster.clone(), change };
        watches.push(follow_as(shape.accept(), api, url, move |object| query.typed(object), sender.clone(), to_event));
    }
    Ok(watches)
}

struct Output<'a> {
    printer: &'a Printer,
    layout: Layout,
    /// Each cluster's column titles, which an API server sends only with the first event of a watch.
    titles: BTreeMap<String, Vec<Option<String>>>,
}

impl Output<'_> {
    fn text(&mut self, cluster: &str, value: Value) -> String {
        if self.printer.shape() == Shape::Objects {
            return self.printer.stream_item(&self.printer.with_cluster(value, cluster));
        }
        if let Some(titles) = titles(&value, self.printer.options) {
            self.titles.insert(cluster.into(), titles);
        }
        let titles = self.titles.get(cluster).map(Vec::as_slice).unwrap_or_default();
        self.layout.lines(&rows(cluster, titles, &value))
    }
}
