//! `doctor`: what `run` would need, checked with the same flags. It changes nothing.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use serde::Serialize;

use super::Verdict;
use super::flags::{Common, Reach, Repo, TextOrJson};
use super::offline::{Reading, in_time, planner};
use crate::api::cluster::Cluster;
use crate::api::identity::Identity;
use crate::api::problem::{count, printable};
use crate::member::catalogue::Catalogue;
use crate::member::permissions::{Need, lacking};
use crate::member::{Access, Api};
use crate::plan::Plan;
use crate::programs;
use crate::review::preview::listed;
use crate::source::{Address, GitRepo};
use crate::status::Form;
use crate::status::crd::Kind;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    repo: Repo,
    #[arg(long, short, default_value = "text")]
    output: TextOrJson,
    /// Ask only for the reads that `run --observe-only` makes on members
    #[arg(long, env = "FLOTILLA_OBSERVE_ONLY", value_parser = BoolishValueParser::new())]
    observe_only: bool,
    /// Also check the permissions for the Lease
    #[arg(long, env = "FLOTILLA_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    leader_elect: bool,
    #[command(flatten)]
    reach: Reach,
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
    fn new(subject: &str, result: Grade, found: impl ToString, fix: &str) -> Self {
        Self { subject: subject.into(), result, found: found.to_string(), fix: fix.into() }
    }

    fn of(subject: &str, outcome: Result<String>, fix: &str) -> Self {
        outcome.map_or_else(
            |error| Self::new(subject, Grade::Failed, format!("{error:#}"), fix),
            |found| Self::new(subject, Grade::Ok, found, ""),
        )
    }

    fn text(&self) -> String {
        let grade = ["ok", "warning", "FAILED"][self.result as usize];
        let fix = if self.fix.is_empty() { String::new() } else { format!("         fix: {}\n", printable(&self.fix)) };
        format!("{grade:8} {}\n{fix}", printable(&format!("{}: {}", self.subject, self.found)))
    }
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let (mut checks, access) = (Vec::new(), args.reach.access(common));
    for program in programs::HELPERS {
        checks.push(helper(program).await);
    }
    let signers = [("ssh-keygen", &common.allowed_signers), ("gpgv", &common.gpg_keys)];
    for (program, _) in signers.iter().filter(|(_, keys)| keys.is_some()) {
        let found = programs::on_path(program)
            .map(|path| path.display().to_string())
            .ok_or(anyhow::anyhow!("it is not on PATH"));
        checks.push(Check::of(program, found, "install it; it checks commits' signatures"));
    }
    if common.status != Form::Git {
        checks.push(Check::of(
            "status objects",
            status_objects(&access, common).await,
            "install the hub's chart, or `flotilla crds` and a Role",
        ));
    }
    // If the status objects cannot be read, the rest is checked without them.
    let is_readable = checks.last().is_some_and(|check| check.result != Grade::Failed);
    let offline = Common { status: if is_readable { common.status } else { Form::Git }, ..common.clone() };
    if args.leader_elect {
        checks.push(Check::of(
            "Lease",
            lease(&access, common).await,
            "grant that with a Role, as the hub's chart does",
        ));
    }
    match Reading::new(&offline, &args.repo.repo).await {
        Ok(reading) => checks.extend(repository(reading, &args, &access, common).await),
        Err(error) => {
            checks.push(Check::of("Git", Err(error), "check the address, and FLOTILLA_GIT_TOKEN or --ssh-key"))
        }
    }
    args.output.print(|| checks.iter().map(Check::text).collect(), || serde_json::json!({"checks": checks}))?;
    Ok(Verdict::of(checks.iter().all(|check| check.result != Grade::Failed)))
}

async fn helper(program: &'static str) -> Check {
    let started = async {
        let path = programs::find_or_download(program).await?;
        let mut command = Command::new(&path);
        tokio::task::spawn_blocking(move || programs::output(command.arg("--help"), b"", Duration::from_secs(30)))
            .await??;
        Ok(path.display().to_string())
    };
    let check = Check::of(program, started.await, "put it on PATH; only what uses it will fail");
    Check { result: if check.result == Grade::Ok { Grade::Ok } else { Grade::Warning }, ..check }
}

async fn repository(reading: Reading, args: &Args, access: &Arc<Access>, common: &Common) -> Vec<Check> {
    let mut checks = vec![Check::new("Git", Grade::Ok, format!("read {}", reading.loaded.revision.shown()), "")];
    if common.status != Form::Crd {
        let repo = args.repo.repo.clone();
        let pushing = in_time(common, move |common| {
            let source = common.source(&repo)?;
            if let Address::Url(_) = source.address {
                GitRepo::open(&source.address, &source.credentials, &source.state_dir.join("status"))?.check_push()?;
            }
            Ok("it can be written".into())
        });
        checks.push(Check::of("status", pushing.await, "give the Git credential write access, or use --status crd"));
    }
    let plan = match &reading.desired {
        Some(desired) => planner(common).plan(desired, &reading.observed).await.unwrap_or_default(),
        None => Plan::default(),
    };
    checks.push(match reading.problems_with(&plan).iter().find(|problem| problem.is_error()) {
        Some(first) => Check::new("repository", Grade::Failed, &first.cause, "run `flotilla validate`"),
        None => Check::new("repository", Grade::Ok, count(plan.bindings.len(), "template") + " placed", ""),
    });
    let clusters =
        reading.desired.as_ref().map_or_else(|| reading.loaded.contents.clusters(), |desired| desired.clusters.clone());
    let each = clusters.into_iter().map(async |cluster| {
        let (subject, deadline) = (format!("cluster {}", cluster.name), common.timeout.0);
        let late = |_| vec![Check::new(&subject, Grade::Failed, "no answer within --timeout", "check the network")];
        tokio::time::timeout(deadline, member(&subject, cluster, &plan, &reading, access, args.observe_only))
            .await
            .unwrap_or_else(late)
    });
    checks.extend(futures::future::join_all(each).await.into_iter().flatten());
    checks
}

async fn member(
    subject: &str,
    cluster: Arc<Cluster>,
    plan: &Plan,
    reading: &Reading,
    access: &Arc<Access>,
    observe_only: bool,
) -> Vec<Check> {
    if cluster.is_pull() {
        let ready = reading.observed.clusters.get(&cluster.name).and_then(|seen| seen.status.condition("Ready"));
        return vec![match ready.filter(|ready| ready.holds()) {
            Some(_) => Check::new(subject, Grade::Ok, "the last status has its agent connected", ""),
            None => Check::new(
                subject,
                Grade::Warning,
                "no status has its agent connected",
                "install the agent, or read its log",
            ),
        }];
    }
    let works = plan.clusters.get(&cluster.name).into_iter().flat_map(|planned| planned.orders.works.keys());
    let api = Api::new(cluster.clone(), access.clone());
    let catalogue = match Catalogue::read(&api).await {
        Ok(catalogue) => catalogue,
        Err(error) => {
            let fix =
                format!("make `kubectl --context {} get --raw /apis` work, or correct its secretRef", cluster.context);
            return vec![Check::new(subject, Grade::Failed, error, &fix)];
        }
    };
    let (mut needs, mut unserved) = (BTreeSet::from(Need::basics()), BTreeSet::new());
    for Identity { kind, namespace, .. } in works {
        let mut served = catalogue.resources.iter().filter(|it| *it.kind == *kind.kind);
        match served.find(|it| crate::api::identity::group_of(&it.api_version) == &*kind.group) {
            Some(served) => needs.extend([
                Need::new("list watch", &kind.group, &served.plural, ""),
                Need::new("get create patch delete", &kind.group, &served.plural, namespace),
            ]),
            None => drop(unserved.insert(kind.to_string())),
        }
    }
    let needs = needs.into_iter().map(|need| if observe_only { need.reads() } else { need });
    let permitted =
        permitted(&api, needs).await.map(|()| "it answers, and allows all that the repository needs".into());
    let mut checks =
        vec![Check::of(subject, permitted, "grant that to Flotilla's user there, with a ClusterRoleBinding")];
    if !unserved.is_empty() {
        let found = format!("it does not serve {} yet", listed(&Vec::from_iter(unserved)));
        checks.push(Check::new(subject, Grade::Warning, found, "deploy their CRDs there, unless the repository does"));
    }
    checks
}

async fn permitted(api: &Api, needs: impl IntoIterator<Item = Need>) -> Result<()> {
    let denied = lacking(api, needs).await?;
    anyhow::ensure!(denied.is_empty(), "Flotilla may not {}", denied.join("; "));
    Ok(())
}

async fn lease(access: &Arc<Access>, common: &Common) -> Result<String> {
    let (api, name) = (Api::for_host("host", access.clone()), format!("flotilla-{}", access.fleet));
    let namespace = api.namespace_or_own(common.host_namespace.as_ref()).await?;
    let need = |verbs| Need::new(verbs, "coordination.k8s.io", "leases", &namespace);
    permitted(&api, [need("create"), Need { name, ..need("get update") }]).await?;
    Ok(format!("it can be held in {namespace}"))
}

async fn status_objects(access: &Arc<Access>, common: &Common) -> Result<String> {
    let api = Api::for_host("host", access.clone());
    let namespace = &api.namespace_or_own(common.host_namespace.as_ref()).await?;
    anyhow::ensure!(api.find("/apis/flotilla.dev/v1alpha1").await?.is_some(), "their CRDs are not installed");
    let needs = Kind::ALL.map(Kind::plural).into_iter().flat_map(|plural| {
        [("get list create patch delete", plural.clone()), ("patch", plural + "/status")]
            .map(|(verbs, resource)| Need::new(verbs, "flotilla.dev", &resource, namespace))
    });
    permitted(&api, needs.chain([Need::new("create", "", "events", namespace)])).await?;
    Ok(format!("they can be written in {namespace}"))
}
