//! `exec`: Flotilla finds the pod and then becomes kubectl, so the terminal, signals and exit code are kubectl's own.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, bail, ensure};

use super::Verdict;
use super::across::{Across, Members, find_kubectl, kubectl};
use super::flags::Common;
use super::logs::parse_target;
use crate::api::json::{condition_holds, text};
use crate::inspect::pods;
use crate::inspect::query::{Scope, Shape, Target};

#[derive(clap::Args)]
pub struct Args {
    /// A pod, or KIND/NAME for one of a workload's pods
    #[arg(value_parser = parse_target, value_name = "POD")]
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
    across: Across,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let (mut members, program) = (Members::of(&args.across, common).await?, find_kubectl().await?);
    let scope = Scope { namespace: args.across.namespace.clone(), ..Scope::default() };
    ensure!(members.is_whole, "the command is not run");
    let found = members.ask(async |api| {
        let pods = match pods::query(api, &args.target, &scope).await? {
            Some(query) => query.fetch(api, Shape::Objects).await?,
            None => Vec::new(),
        };
        Ok((pods, api.default_namespace().await?))
    });
    let found = found.await;
    let is_one_namespace = scope.namespace.is_some() || found.windows(2).all(|pair| pair[0].1.1 == pair[1].1.1);
    ensure!(is_one_namespace, "the clusters' contexts have different namespaces; give -n");
    let found: Vec<_> =
        found.into_iter().map(|(api, (pods, _))| (api, pods)).filter(|(_, pods)| !pods.is_empty()).collect();
    let what = format!("{}/{}", args.target.kind, args.target.name.as_deref().unwrap_or_default());
    // A command must never run on a cluster that its author did not mean.
    ensure!(members.is_whole, "not every cluster answered, so {what} may be elsewhere; choose a cluster with -C");
    let (api, pods) = match &found[..] {
        [only] => only,
        [] => bail!("no cluster has a pod for {what}; check the name and -n"),
        several => {
            let names: Vec<_> = several.iter().map(|(api, _)| &*api.cluster.name).collect();
            bail!("{what} is on {}; choose one with -C", names.join(", "))
        }
    };
    let pod = pods.iter().min_by_key(|pod| {
        let (status, is_leaving) = (&pod["status"], pod["metadata"]["deletionTimestamp"].is_string());
        (status["phase"] != "Running", is_leaving, !condition_holds(status, "Ready"))
    });
    let metadata = &pod.context("no pod")?["metadata"];
    let mut command = kubectl(&program, api, common)?;
    command.args(["exec", &format!("--namespace={}", text(&metadata["namespace"]))]);
    command.args([format!("--stdin={}", args.stdin), format!("--tty={}", args.tty)]);
    command.args(args.container.map(|name| format!("--container={name}")));
    command.arg(format!("pod/{}", text(&metadata["name"]))).arg("--").args(args.command);
    Err(command.exec()).context("cannot start kubectl")
}
