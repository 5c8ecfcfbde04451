//! `doctor`: checks what `run` would need, with the same flags. Nothing is changed, and no failure ends the checks early.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use flotilla_cluster::client::catalogue::Catalogue;
use flotilla_cluster::client::{Access, Api};
use flotilla_cluster::setup::permissions::{Need, lacking};
use flotilla_core::api::cluster::Cluster;
use flotilla_core::api::identity::{Identity, group_of};
use flotilla_core::plan::{Observed, Plan};
use flotilla_core::problem::{count, printable};
use flotilla_core::review::preview::listed;
use flotilla_repo::source::{Address, GitRepo};
use flotilla_system::programs;
use futures::future::join_all;
use serde::Serialize;

use crate::cli::deadline::blocking_within;
use crate::cli::exit::Exit;
use crate::cli::flags::git::RepoArgument;
use crate::cli::flags::reach::ReconcilerAccessFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::offline::{OfflineFlags, PlanInputs};
use crate::cli::output::TextOrJson;
use crate::status::crd::Kind;
use crate::status::{StoreKind, StoreOptions};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: RepoArgument,
    #[arg(long, short, default_value = "text")]
    output: TextOrJson,
    /// Ask only for the reads that `run --observe-only` makes on members
    #[arg(long, env = "FLOTILLA_OBSERVE_ONLY", value_parser = BoolishValueParser::new())]
    observe_only: bool,
    /// Also check the permissions for the Lease
    #[arg(long, env = "FLOTILLA_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    leader_elect: bool,
    #[command(flatten)]
    offline: Shared<OfflineFlags>,
    #[command(flatten)]
    members: ReconcilerAccessFlags,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Check {
    subject: String,
    result: Grade,
    found: String,
    fix: String,
}

impl Check {
    fn ok(subject: &str, found: impl ToString) -> Self {
        Self { subject: subject.into(), result: Grade::Ok, found: found.to_string(), fix: String::new() }
    }

    fn warning(subject: &str, found: impl ToString, fix: &str) -> Self {
        Self { subject: subject.into(), result: Grade::Warning, found: found.to_string(), fix: fix.into() }
    }

    fn failed(subject: &str, found: impl ToString, fix: &str) -> Self {
        Self { subject: subject.into(), result: Grade::Failed, found: found.to_string(), fix: fix.into() }
    }

    fn of(subject: &str, outcome: Result<String>, fix: &str) -> Self {
        match outcome {
            Ok(found) => Self::ok(subject, found),
            Err(error) => Self::failed(subject, format!("{error:#}"), fix),
        }
    }

    fn text(&self) -> String {
        let grade = match self.result {
            Grade::Ok => "ok",
            Grade::Warning => "warning",
            Grade::Failed => "FAILED",
        };
        let mut text = format!("{grade:8} {}\n", printable(&format!("{}: {}", self.subject, self.found)));
        if !self.fix.is_empty() {
            text += &format!("         fix: {}\n", printable(&self.fix));
        }
        text
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    let access = args.members.access();
    let host_namespace = args.offline.store.host.namespace();
    let mut checks = check_programs(&args).await;
    let mut readable_form = args.offline.store.form();
    if readable_form != StoreKind::Git {
        let outcome = check_status_objects(&access, host_namespace).await;
        if outcome.is_err() {
            // The rest is checked without the status objects.
            readable_form = StoreKind::Git;
        }
        checks.push(Check::of("status objects", outcome, "install the hub's chart, or `flotilla crds` and a Role"));
    }
    if args.leader_elect {
        let outcome = check_lease(&access, host_namespace).await;
        checks.push(Check::of("Lease", outcome, "grant that with a Role, as the hub's chart does"));
    }
    let store = StoreOptions { form: readable_form, ..args.offline.store.options() };
    match args.offline.read_with_store(args.repo.as_str(), store).await {
        Ok(inputs) => checks.extend(check_fleet(&args, &inputs, &access).await),
        Err(error) => {
            checks.push(Check::of("Git", Err(error), "check the address, and FLOTILLA_GIT_TOKEN or --ssh-key"))
        }
    }
    args.output.print(|| checks.iter().map(Check::text).collect(), || serde_json::json!({"checks": checks}))?;
    Ok(Exit::success_if(checks.iter().all(|check| check.result != Grade::Failed)))
}

async fn check_programs(args: &Args) -> Vec<Check> {
    let mut checks = Vec::new();
    for program in programs::HELPERS {
        checks.push(match try_program(program).await {
            Ok(path) => Check::ok(program, path),
            Err(error) => Check::warning(program, format!("{error:#}"), "install it; only what uses it will fail"),
        });
    }
    let signers = args.offline.reader.git.signers();
    for (program, keys) in [("ssh-keygen", signers.ssh), ("gpgv", signers.gpg)] {
        if keys.is_some() {
            let path = programs::on_path(program).map(|path| path.display().to_string()).context("it is not on PATH");
            checks.push(Check::of(program, path, "install it; it checks commits' signatures"));
        }
    }
    checks
}

/// Starts the program, and returns its path.
async fn try_program(program: &'static str) -> Result<String> {
    let path = programs::find_or_download(program).await?;
    let mut command = Command::new(&path);
    tokio::task::spawn_blocking(move || programs::output(command.arg("--help"), b"", Duration::from_secs(30)))
        .await??;
    Ok(path.display().to_string())
}

/// The checks that need the repository: the status branch, the plan, and each member.
async fn check_fleet(args: &Args, inputs: &PlanInputs, access: &Arc<Access>) -> Vec<Check> {
    let mut checks = vec![Check::ok("Git", format!("read {}", inputs.loaded.revision.shown()))];
    if args.offline.store.form() != StoreKind::Crd {
        let outcome = check_push(args).await;
        checks.push(Check::of("status", outcome, "give the Git credential write access, or use --status crd"));
    }
    let plan = match &inputs.desired {
        Some(desired) => args.offline.planner().plan(desired, &inputs.observed).await.unwrap_or_default(),
        None => Plan::default(),
    };
    checks.push(match inputs.problems_with(&plan).iter().find(|problem| problem.is_error()) {
        Some(first) => Check::failed("repository", &first.cause, "run `flotilla validate`"),
        None => Check::ok("repository", count(plan.bindings.len(), "template") + " placed"),
    });
    let clusters = match &inputs.desired {
        Some(desired) => desired.clusters.clone(),
        None => inputs.loaded.contents.clusters(),
    };
    let check_cluster = async |cluster: Arc<Cluster>| {
        let subject = format!("cluster {}", cluster.name);
        if cluster.is_pull() {
            return vec![check_agent(&subject, &cluster, &inputs.observed)];
        }
        let api = Api::new(cluster, access.clone());
        let checking = check_member(&subject, &api, &plan, args.observe_only);
        match tokio::time::timeout(args.offline.timeout.duration(), checking).await {
            Ok(checks) => checks,
            Err(_) => vec![Check::failed(&subject, "no answer within --timeout", "check the network")],
        }
    };
    checks.extend(join_all(clusters.into_iter().map(check_cluster)).await.into_iter().flatten());
    checks
}

async fn check_push(args: &Args) -> Result<String> {
    let git = args.offline.reader.git.clone();
    let repo = args.repo.as_str().to_owned();
    blocking_within(args.offline.timeout.duration(), move || {
        let source = git.source(&repo)?;
        if let Address::Url(_) = source.address {
            GitRepo::open(&source.address, &source.credentials, &source.state_dir.join("status"))?.check_push()?;
        }
        Ok("it can be written".into())
    })
    .await
}

/// A Pull cluster cannot be asked, so the last status speaks for it.
fn check_agent(subject: &str, cluster: &Cluster, observed: &Observed) -> Check {
    let ready = observed.clusters.get(&cluster.name).and_then(|seen| seen.status.condition("Ready"));
    if ready.is_some_and(|ready| ready.holds()) {
        Check::ok(subject, "the last status has its agent connected")
    } else {
        Check::warning(subject, "no status has its agent connected", "install the agent, or read its log")
    }
}

/// Whether the member answers, serves each kind that is planned for it, and lets Flotilla manage those kinds.
async fn check_member(subject: &str, api: &Api, plan: &Plan, observe_only: bool) -> Vec<Check> {
    let catalogue = match Catalogue::read(api).await {
        Ok(catalogue) => catalogue,
        Err(error) => {
            let context = &api.cluster.context;
            let fix = format!("make `kubectl --context {context} get --raw /apis` work, or correct its secretRef");
            return vec![Check::failed(subject, error, &fix)];
        }
    };
    let mut needs = BTreeSet::from(Need::basics());
    let mut bindings = plan.bindings.values().map(|bound| &bound.binding);
    if bindings.any(|binding| !binding.spec.release.is_empty() && binding.goes_to(&api.cluster.name)) {
        needs.insert(Need::new("get list create update delete", "", "secrets", "kube-system"));
    }
    let mut unserved = BTreeSet::new();
    let planned = plan.clusters.get(&api.cluster.name).into_iter().flat_map(|planned| planned.work_set.works.keys());
    for Identity { kind, namespace, .. } in planned {
        let mut resources = catalogue.resources.iter();
        let served =
            resources.find(|resource| *resource.kind == *kind.kind && group_of(&resource.api_version) == &*kind.group);
        if let Some(served) = served {
            needs.insert(Need::new("list watch", &kind.group, &served.plural, ""));
            needs.insert(Need::new("get create patch delete", &kind.group, &served.plural, namespace));
        } else {
            unserved.insert(kind.to_string());
        }
    }
    let needs = needs.into_iter().map(|need| if observe_only { need.reads() } else { need });
    let outcome = require(api, needs).await.map(|()| "it answers, and allows all that the repository needs".into());
    let mut checks =
        vec![Check::of(subject, outcome, "grant that to Flotilla's user there, with a ClusterRoleBinding")];
    if !unserved.is_empty() {
        let found = format!("it does not serve {} yet", listed(&Vec::from_iter(unserved)));
        checks.push(Check::warning(subject, found, "deploy their CRDs there, unless the repository does"));
    }
    checks
}

/// Fails with the permissions that Flotilla lacks, if there are any.
async fn require(api: &Api, needs: impl IntoIterator<Item = Need>) -> Result<()> {
    let denied = lacking(api, needs).await?;
    ensure!(denied.is_empty(), "Flotilla may not {}", denied.join("; "));
    Ok(())
}

async fn check_lease(access: &Arc<Access>, host_namespace: Option<&String>) -> Result<String> {
    let api = Api::for_host("host", access.clone());
    let namespace = api.namespace_or_own(host_namespace).await?;
    let name = format!("flotilla-{}", access.fleet);
    let need = |verbs| Need::new(verbs, "coordination.k8s.io", "leases", &namespace);
    require(&api, [need("create"), Need { name, ..need("get update") }]).await?;
    Ok(format!("it can be held in {namespace}"))
}

async fn check_status_objects(access: &Arc<Access>, host_namespace: Option<&String>) -> Result<String> {
    let api = Api::for_host("host", access.clone());
    let namespace = api.namespace_or_own(host_namespace).await?;
    ensure!(api.find("/apis/flotilla.dev/v1alpha1").await?.is_some(), "their CRDs are not installed");
    let mut needs = Vec::new();
    for plural in Kind::ALL.map(Kind::plural) {
        needs.push(Need::new("get list create patch delete", "flotilla.dev", &plural, &namespace));
        needs.push(Need::new("patch", "flotilla.dev", &format!("{plural}/status"), &namespace));
    }
    needs.push(Need::new("create", "", "events", &namespace));
    require(&api, needs).await?;
    Ok(format!("they can be written in {namespace}"))
}
