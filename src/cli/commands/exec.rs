//! `exec`: Flotilla finds the pod and then becomes kubectl, so the terminal, signals and exit code are kubectl's own.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use flotilla_cluster::client::Api;
use flotilla_cluster::inspect::pods;
use flotilla_cluster::inspect::query::{Scope, Shape, Target};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::exit::Exit;
use crate::cli::kubectl::Kubectl;
use crate::cli::members::{MemberFlags, Members};
use crate::cli::parsers;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, or KIND/NAME for one of a workload's pods
    #[arg(value_parser = parsers::pod_or_workload, value_name = "POD")]
    target: Target,
    /// [default: the pod's default container]
    #[arg(long, short)]
    container: Option<String>,
    /// Pass standard input to the command
    #[arg(long, short = 'i')]
    stdin: bool,
    /// Give the command a terminal
    #[arg(long, short)]
    tty: bool,
    #[command(flatten)]
    members: MemberFlags,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

struct Answer {
    pods: Vec<Value>,
    default_namespace: String,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut members = Members::select(&args.members).await?;
    let kubectl = Kubectl::find(&args.members.reader.git.state).await?;
    ensure!(members.is_complete, "the command is not run");
    let (api, pods) = find_on_one_cluster(&args, &mut members).await?;
    let pods = pods.iter().map(Pod::deserialize).collect::<Result<Vec<_>, _>>().context("cannot read the pods")?;
    let metadata = pods.into_iter().min_by_key(Fitness::of).context("no pod")?.metadata;

    let mut command = kubectl.command_for(&api)?;
    command.args(["exec", &format!("--namespace={}", metadata.namespace.unwrap_or_default())]);
    command.args([format!("--stdin={}", args.stdin), format!("--tty={}", args.tty)]);
    if let Some(container) = &args.container {
        command.arg(format!("--container={container}"));
    }
    command.arg(format!("pod/{}", metadata.name.unwrap_or_default())).arg("--").args(args.command);
    Err(command.exec()).context("cannot start kubectl")
}

/// Fails unless exactly one cluster has the pods. A command must never run on a cluster that its author did not mean.
async fn find_on_one_cluster(args: &Args, members: &mut Members) -> Result<(Arc<Api>, Vec<Value>)> {
    let scope = Scope { namespace: args.members.namespace.clone(), ..Scope::default() };
    let asking = members.ask(async |api| {
        let pods = match pods::query(api, &args.target, &scope).await? {
            Some(query) => query.fetch(api, Shape::Objects).await?,
            None => Vec::new(),
        };
        Ok(Answer { pods, default_namespace: api.default_namespace().await? })
    });
    let mut answers = asking.await;
    let namespaces: Vec<_> = answers.iter().map(|(_, answer)| &answer.default_namespace).collect();
    let defaults_agree = namespaces.windows(2).all(|pair| pair[0] == pair[1]);
    ensure!(scope.namespace.is_some() || defaults_agree, "the clusters' contexts have different namespaces; give -n");

    let what = format!("{}/{}", args.target.kind, args.target.name.as_deref().unwrap_or_default());
    ensure!(members.is_complete, "not every cluster answered, so {what} may be elsewhere; choose a cluster with -C");
    answers.retain(|(_, answer)| !answer.pods.is_empty());
    if answers.len() > 1 {
        let names: Vec<_> = answers.iter().map(|(api, _)| api.cluster.name.as_str()).collect();
        bail!("{what} is on {}; choose one with -C", names.join(", "));
    }
    let (api, answer) =
        answers.pop().with_context(|| format!("no cluster has a pod for {what}; check the name and -n"))?;
    Ok((api, answer.pods))
}

/// Sorts the best pod to run a command in first. An earlier field counts for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fitness {
    is_not_running: bool,
    is_terminating: bool,
    is_not_ready: bool,
}

impl Fitness {
    fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        Self {
            is_not_running: status.phase.as_deref() != Some("Running"),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            is_not_ready: ready.is_none_or(|ready| ready.status != "True"),
        }
    }
}
