//! `logs`: the lines of many pods on many members, merged.
//!
//! Each container's log is read by a task of its own. With `--follow`, a watch on each member brings new containers.
//! The tasks and the watches send to one channel, and one loop prints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use flotilla_cluster::client::{Api, ApiError, WatchEvent, follow};
use flotilla_cluster::inspect::logs::{self, ContainerRun, Containers, LogEvent, Options, Reader};
use flotilla_cluster::inspect::pods;
use flotilla_cluster::inspect::query::{Query, Scope, Shape, Target};
use flotilla_core::problem::printable;
use flotilla_core::time::Period;
use flotilla_system::tasks::Background;
use futures::future::OptionFuture;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use crate::cli::exit::Exit;
use crate::cli::members::{MemberFlags, Members};
use crate::cli::output::{escape_for_terminal, print_more, say, warn};
use crate::cli::parsers;
use crate::cli::signals::stop_signal;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, or KIND/NAME for all the pods of a workload or Service
    #[arg(value_parser = parsers::pod_or_workload, value_name = "POD", required_unless_present = "selector")]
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
    #[arg(long, value_parser = parsers::positive_duration, value_name = "DURATION")]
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
    members: MemberFlags,
}

impl Args {
    fn containers(&self) -> Containers {
        match self.container.clone().or(self.second.clone()) {
            Some(name) => Containers::Named(name),
            None if self.all_containers => Containers::All,
            None => Containers::Default,
        }
    }

    /// As in kubectl, `--tail=-1` means all lines.
    fn tail(&self) -> Option<i64> {
        self.tail.filter(|lines| *lines >= 0)
    }
}

/// The pods that one member has now, and the query that finds them.
struct MemberPods {
    api: Arc<Api>,
    query: Query,
    pods: Vec<Value>,
}

enum Event {
    Line(Vec<u8>),
    /// A log broke off, and its task will open it again.
    Interrupted {
        title: String,
        error: ApiError,
    },
    Resumed {
        title: String,
    },
    Abandoned {
        title: String,
    },
    Failed {
        title: String,
        error: ApiError,
    },
    Pods(Arc<Api>, WatchEvent<Value>),
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut members = Members::select(&args.members).await?;
    let found = find_pods(&args, &mut members).await;
    let containers = args.containers();
    let mut sources = Vec::new();
    for member in &found {
        for source in member.pods.iter().flat_map(|pod| logs::sources(pod, &containers)) {
            sources.push((&member.api, source));
        }
    }
    let is_one_pod = found.iter().all(|member| member.query.name.is_some());
    let clusters_with_pods: BTreeSet<_> =
        found.iter().filter(|member| !member.pods.is_empty()).map(|member| member.api.cluster.name.clone()).collect();
    if sources.is_empty() {
        if !clusters_with_pods.is_empty() {
            bail!("no such container was found; check -c");
        }
        let waits_for_pods = args.follow && !is_one_pod;
        if !waits_for_pods {
            bail!("no pod was found; check the name, -l and -n");
        }
    }

    let (sender, events) = mpsc::channel(1024);
    let mut session = Session {
        args: &args,
        is_one_pod,
        with_prefix: args.prefix.unwrap_or(!is_one_pod || sources.len() > 1),
        opened: BTreeSet::new(),
        slots: Arc::new(Semaphore::new(args.max_log_requests.into())),
        tasks: JoinSet::new(),
        sender,
        unfinished_clusters: clusters_with_pods,
        lost_clusters: BTreeSet::new(),
        outages: BTreeMap::new(),
    };
    for (api, source) in sources {
        if source.has_started {
            session.open(api, source, args.tail());
        } else {
            warn(&format!("{}/{}", api.cluster.name, source.pod), format_args!("{} has not started", source.container));
        }
    }
    let mut watches = Vec::new();
    if args.follow {
        watches.extend(found.iter().map(|member| session.watch_pods(member)));
    } else if session.opened.is_empty() {
        members.is_complete = false;
    }
    session.print_until_done(events, &mut members).await?;
    Ok(members.exit())
}

async fn find_pods(args: &Args, members: &mut Members) -> Vec<MemberPods> {
    let target = args.target.clone().unwrap_or(Target { kind: "pod".into(), name: None });
    let labels = args.selector.clone().unwrap_or_default();
    let scope = Scope { namespace: args.members.namespace.clone(), labels, ..Scope::default() };
    let asking = members.ask(async |api| {
        let Some(query) = pods::query(api, &target, &scope).await? else { return Ok(None) };
        let pods = query.fetch(api, Shape::Objects).await?;
        Ok(Some(MemberPods { api: api.clone(), query, pods }))
    });
    let answers = asking.await;
    let Some(first) = answers.iter().find_map(|(_, found)| found.as_ref()) else { return Vec::new() };
    // A member that lacks the workload now may get it in a failover, so that member is given another's query.
    let borrowed_query = first.query.clone();
    let without_pods = |api| MemberPods { api, query: borrowed_query.clone(), pods: Vec::new() };
    answers.into_iter().map(|(api, found)| found.unwrap_or_else(|| without_pods(api))).collect()
}

struct Session<'a> {
    args: &'a Args,
    /// Whether a pod was named, and not a workload or labels.
    is_one_pod: bool,
    with_prefix: bool,
    /// The logs that are or were open, each with the name of its cluster.
    opened: BTreeSet<(String, ContainerRun)>,
    slots: Arc<Semaphore>,
    tasks: JoinSet<()>,
    sender: mpsc::Sender<Event>,
    /// The clusters whose pods have not been seen to end.
    unfinished_clusters: BTreeSet<String>,
    /// The clusters whose watch has failed, so that each outage gets one warning.
    lost_clusters: BTreeSet<String>,
    /// Tells each cluster's readers that its watch has broken.
    outages: BTreeMap<String, watch::Sender<()>>,
}

impl Session<'_> {
    /// Starts a task that reads one container's log, unless that log has been opened before.
    fn open(&mut self, api: &Arc<Api>, source: ContainerRun, tail: Option<i64>) {
        if !self.opened.insert((api.cluster.name.clone(), source.clone())) {
            return;
        }
        let args = self.args;
        let title = printable(&format!("{}/{}/{}", api.cluster.name, source.pod, source.container));
        // Tasks that have ended must not count against the limit.
        while self.tasks.try_join_next().is_some() {}
        if args.follow && self.tasks.len() >= args.max_log_requests.into() {
            warn(&title, "it waits until another log ends; raise --max-log-requests");
        }
        let prefix = if self.with_prefix { format!("[{title}] ") } else { String::new() };
        let since = args.since.map(|since| since.0);
        let options =
            Options { follow: args.follow, previous: args.previous, timestamps: args.timestamps, tail, since };
        let api = api.clone();
        let events = self.sender.clone();
        let slots = self.slots.clone();
        let outages = self.outages.entry(api.cluster.name.clone()).or_default().subscribe();
        self.tasks.spawn(async move {
            let _slot = slots.acquire().await;
            let wrap = |news| match news {
                LogEvent::Line(line) => Event::Line([prefix.as_bytes(), &escape_for_terminal(&line), b"\n"].concat()),
                LogEvent::Broken(error) => Event::Interrupted { title: title.clone(), error },
                LogEvent::Resumed => Event::Resumed { title: title.clone() },
                LogEvent::Abandoned => Event::Abandoned { title: title.clone() },
            };
            let reader = Reader { api: &api, source: &source, options, outages, events: &events, wrap };
            if let Err(error) = reader.read().await {
                // The receiver goes only when the command ends.
                let _ = events.send(Event::Failed { title, error }).await;
            }
        });
    }

    fn watch_pods(&self, member: &MemberPods) -> Background {
        let api = member.api.clone();
        let to_event = move |change| Event::Pods(api.clone(), change);
        follow(member.api.clone(), member.query.url(Shape::Objects), |pod| pod, self.sender.clone(), to_event)
    }

    /// Ends when no more lines can come, when the output is closed, or at a signal.
    async fn print_until_done(&mut self, mut events: mpsc::Receiver<Event>, members: &mut Members) -> Result<()> {
        let is_following = self.args.follow;
        // Only a followed log is meant to be ended by a signal.
        let signal = if is_following { Some(stop_signal()?) } else { None };
        let mut stopped = std::pin::pin!(OptionFuture::from(signal));
        loop {
            let has_named_pod_ended = self.is_one_pod && self.unfinished_clusters.is_empty();
            let may_open_more = is_following && !has_named_pod_ended;
            let event = tokio::select! {
                biased;
                Some(()) = &mut stopped, if is_following => None,
                event = events.recv() => event,
                ended = self.tasks.join_next(), if !may_open_more => match ended {
                    Some(_) => continue,
                    None => events.try_recv().ok(),
                },
            };
            match event {
                None => return Ok(()),
                Some(Event::Line(line)) => {
                    if !print_more(&line)? {
                        return Ok(());
                    }
                }
                Some(Event::Interrupted { title, error }) => warn(&title, format_args!("{error}; trying again")),
                Some(Event::Resumed { title }) => say(format_args!("note: {title}: the log is open again")),
                Some(Event::Abandoned { title }) => {
                    warn(&title, "the log broke off, and its lines have no times to go on from; run the command again");
                }
                Some(Event::Failed { title, error }) => {
                    warn(&title, error);
                    members.is_complete = false;
                }
                Some(Event::Pods(api, change)) => self.on_pod_change(&api, change),
            }
        }
    }

    fn on_pod_change(&mut self, api: &Arc<Api>, change: WatchEvent<Value>) {
        let cluster = &api.cluster.name;
        let pods = match change {
            WatchEvent::Listed(pods, _) => {
                self.lost_clusters.remove(cluster);
                pods
            }
            WatchEvent::Put(pod) => vec![pod],
            WatchEvent::Gone(_) => Vec::new(),
            WatchEvent::Failed(error) => {
                if self.lost_clusters.insert(cluster.clone()) {
                    warn(cluster, format_args!("{error}; trying again"));
                    if error.is_transient()
                        && let Some(outages) = self.outages.get(cluster)
                    {
                        outages.send_replace(());
                    }
                }
                return;
            }
        };
        if pods.iter().all(|pod| matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))) {
            self.unfinished_clusters.remove(cluster);
        }
        let containers = self.args.containers();
        for source in pods.iter().flat_map(|pod| logs::sources(pod, &containers)) {
            if source.has_started {
                // A container that starts while it is followed is read from its first line.
                self.open(api, source, None);
            }
        }
    }
}
