//! `logs`: the lines of many pods on many members, merged.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures::future::OptionFuture;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use super::across::{Across, Members, warn};
use super::flags::{Common, parse_positive};
use super::output::{harmless, print_more};
use super::{Verdict, stop_signal};
use crate::api::problem::printable;
use crate::api::time::Period;
use crate::inspect::logs::{self, Containers, News, Options, Reader, Source};
use crate::inspect::pods;
use crate::inspect::query::{Scope, Shape, Target, targets};
use crate::member::{Api, ApiError, Change, follow};

#[derive(clap::Args)]
pub struct Args {
    /// A pod, or KIND/NAME for all the pods of a workload or Service
    #[arg(value_parser = parse_target, value_name = "POD", required_unless_present = "selector")]
    target: Option<Target>,
    /// The same as --container
    #[arg(conflicts_with_all = ["container", "all_containers"], value_name = "CONTAINER")]
    second: Option<String>,
    /// Only pods with these labels
    #[arg(long, short = 'l')]
    selector: Option<String>,
    /// [default: each pod's default container]
    #[arg(long, short)]
    container: Option<String>,
    /// Every container, init containers included
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// Go on, with new pods and restarted containers too, until stopped or until a named pod ends
    #[arg(long, short)]
    follow: bool,
    /// The log of each container's previous run
    #[arg(long, short, conflicts_with = "follow")]
    previous: bool,
    /// Start with this many of each container's last lines [default: all]
    #[arg(long, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..), value_name = "N")]
    tail: Option<i64>,
    /// Only lines newer than this
    #[arg(long, value_parser = parse_positive, value_name = "DURATION")]
    since: Option<Period>,
    /// Start each line with its time
    #[arg(long)]
    timestamps: bool,
    /// Start each line with [cluster/pod/container] [default: unless one container of one pod is read]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    prefix: Option<bool>,
    /// How many logs may be open at once
    #[arg(long, default_value = "100", value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    max_log_requests: u16,
    #[command(flatten)]
    across: Across,
}

pub fn parse_target(word: &str) -> Result<Target, String> {
    let word = if word.contains('/') { word.into() } else { format!("pod/{word}") };
    targets(&[word])?.pop().ok_or("give a pod".into())
}

impl Args {
    /// A container that starts while it is followed is read from its first line.
    fn options(&self, is_new: bool) -> Options {
        let (tail, since) = (self.tail.filter(|lines| *lines >= 0 && !is_new), self.since.map(|since| since.0));
        Options { follow: self.follow, previous: self.previous, timestamps: self.timestamps, tail, since }
    }

    fn containers(&self) -> Containers {
        let unnamed = if self.all_containers { Containers::All } else { Containers::Default };
        self.container.clone().or(self.second.clone()).map_or(unnamed, Containers::Named)
    }
}

enum Event {
    Line(Vec<u8>),
    Broken(String, ApiError),
    Failed(String, ApiError),
    Pods(Arc<Api>, Change<Value>),
}

/// The logs that are or were open.
struct Readers {
    args: Args,
    with_prefix: bool,
    opened: BTreeSet<(String, Source)>,
    slots: Arc<Semaphore>,
    tasks: JoinSet<()>,
    events: mpsc::Sender<Event>,
}

impl Readers {
    fn open(&mut self, api: &Arc<Api>, source: Source, is_new: bool) {
        let title = printable(&format!("{}/{}/{}", api.cluster.name, source.pod, source.container));
        if !self.opened.insert((api.cluster.name.clone(), source.clone())) {
            return;
        }
        while self.tasks.try_join_next().is_some() {}
        if self.args.follow && self.tasks.len() >= self.args.max_log_requests.into() {
            warn(&title, "it waits until another log ends; raise --max-log-requests");
        }
        let prefix = if self.with_prefix { format!("[{title}] ") } else { String::new() };
        let (api, events, slots, options) =
            (api.clone(), self.events.clone(), self.slots.clone(), self.args.options(is_new));
        self.tasks.spawn(async move {
            let _slot = slots.acquire().await;
            let wrap = |news| match news {
                News::Line(line) => Event::Line([prefix.as_bytes(), &harmless(&line), b"\n"].concat()),
                News::Broken(error) => Event::Broken(title.clone(), error),
            };
            if let Err(error) = (Reader { api: &api, source: &source, options, events: &events, wrap }).read().await {
                // The receiver goes only when the command ends.
                let _ = events.send(Event::Failed(title, error)).await;
            }
        });
    }
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let mut members = Members::of(&args.across, common).await?;
    let target = args.target.clone().unwrap_or(Target { kind: "pod".into(), name: None });
    let labels = args.selector.clone().unwrap_or_default();
    let scope = Scope { namespace: args.across.namespace.clone(), labels, ..Scope::default() };
    let found = members.ask(async |api| match pods::query(api, &target, &scope).await? {
        Some(query) => Ok(Some((query.fetch(api, Shape::Objects).await?, query))),
        None => Ok(None),
    });
    let found = found.await;
    // A member that lacks the workload now may get it in a failover.
    let elsewhere = found.iter().find_map(|(_, found)| Some((Vec::new(), found.as_ref()?.1.clone())));
    let found: Vec<_> =
        found.into_iter().filter_map(|(api, found)| Some((api, found.or(elsewhere.clone())?))).collect();
    let (containers, mut sources) = (args.containers(), Vec::new());
    for (api, (pods, _)) in &found {
        sources.extend(pods.iter().flat_map(|pod| logs::sources(pod, &containers)).map(|source| (api, source)));
    }
    let is_one_pod = found.iter().all(|(_, (_, query))| query.name.is_some());
    let holders = found.iter().filter(|(_, (pods, _))| !pods.is_empty());
    let mut unfinished: BTreeSet<_> = holders.map(|(api, _)| api.cluster.name.clone()).collect();
    let has_pods = !unfinished.is_empty();
    if sources.is_empty() && (!args.follow || is_one_pod || has_pods) {
        bail!(if has_pods {
            "no such container was found; check -c"
        } else {
            "no pod was found; check the name, -l and -n"
        });
    }
    let ((sender, mut events), is_following) = (mpsc::channel(1024), args.follow);
    let mut readers = Readers {
        with_prefix: args.prefix.unwrap_or(!is_one_pod || sources.len() > 1),
        slots: Arc::new(Semaphore::new(args.max_log_requests.into())),
        opened: BTreeSet::new(),
        tasks: JoinSet::new(),
        events: sender.clone(),
        args,
    };
    for (api, source) in sources {
        match source.has_started {
            true => readers.open(api, source, false),
            false => warn(
                &format!("{}/{}", api.cluster.name, source.pod),
                format_args!("{} has not started", source.container),
            ),
        }
    }
    let watch = |(api, (_, query)): &(Arc<Api>, (_, crate::inspect::query::Query))| {
        let from = api.clone();
        follow(
            api.clone(),
            query.url(Shape::Objects),
            |pod| pod,
            sender.clone(),
            move |change| Event::Pods(from.clone(), change),
        )
    };
    let _watches: Vec<_> = found.iter().filter(|_| is_following).map(watch).collect();
    members.is_whole &= is_following || !readers.opened.is_empty();
    // Only a followed log is meant to be ended by a signal.
    let mut stopped = std::pin::pin!(OptionFuture::from(is_following.then(stop_signal).transpose()?));
    let mut lost = BTreeSet::new();
    loop {
        let event = tokio::select! {
            biased;
            Some(()) = &mut stopped, if is_following => None,
            event = events.recv() => event,
            ended = readers.tasks.join_next(), if !is_following || is_one_pod && unfinished.is_empty() => match ended {
                Some(_) => continue,
                None => events.try_recv().ok(),
            },
        };
        match event {
            Some(Event::Line(line)) if print_more(&line)? => {}
            None | Some(Event::Line(_)) => return Ok(members.verdict()),
            Some(Event::Broken(title, error)) => warn(&title, format_args!("{error}; trying again")),
            Some(Event::Failed(title, error)) => {
                warn(&title, error);
                members.is_whole = false;
            }
            Some(Event::Pods(api, change)) => {
                let pods = match change {
                    Change::Listed(pods, _) => (lost.remove(&api.cluster.name), pods).1,
                    Change::Put(pod) => vec![pod],
                    Change::Gone(_) => Vec::new(),
                    Change::Failed(error) => {
                        if lost.insert(api.cluster.name.clone()) {
                            warn(&api.cluster.name, format_args!("{error}; trying again"));
                        }
                        continue;
                    }
                };
                if pods.iter().all(|pod| matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))) {
                    unfinished.remove(&api.cluster.name);
                }
                for source in
                    pods.iter().flat_map(|pod| logs::sources(pod, &containers)).filter(|source| source.has_started)
                {
                    readers.open(&api, source, true);
                }
            }
        }
    }
}
