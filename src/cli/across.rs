//! What the commands that go straight to members share: which clusters, which objects, and who failed to answer.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::join_all;

use super::flags::{Common, parse_positive};
use super::offline::{in_time, read_revision};
use super::output::{report, say};
use super::{Usage, Verdict};
use crate::api::cluster::Cluster;
use crate::api::problem::printable;
use crate::api::time::Period;
use crate::inspect::query::Scope;
use crate::member::cluster_api::admit;
use crate::member::{Access, Api, ApiError, context_names, hub_for};

fn by_context(name: &str) -> Arc<Cluster> {
    Arc::new(Cluster { name: name.into(), context: name.into(), ..Cluster::default() })
}

/// Each name once. One that is not declared is taken as a kubeconfig context.
pub fn named(names: &[String], declared: &[Arc<Cluster>]) -> Vec<Arc<Cluster>> {
    let firsts = names.iter().enumerate().filter(|(position, name)| !names[..*position].contains(name));
    let cluster =
        |name: &String| declared.iter().find(|known| known.name == *name).cloned().unwrap_or_else(|| by_context(name));
    firsts.map(|(_, name)| cluster(name)).collect()
}

/// The named clusters, or with no names all that the repository declares, and whether those are surely the ones meant.
pub async fn clusters(common: &Common, repo: &str, names: &[String]) -> Result<(Vec<Arc<Cluster>>, bool)> {
    let repo = repo.to_owned();
    let loaded = in_time(common, move |common| read_revision(common, &repo)).await?;
    let (mut declared, mut is_listed) = (loaded.contents.clusters(), true);
    if let Some(source) = common.cluster_api.source(&common.kubeconfig) {
        let listing = source.list_once().await;
        let (mut joined, problems) = admit(&listing, &[]);
        joined.retain(|one| declared.iter().all(|known| known.name != one.name));
        declared.append(&mut joined);
        is_listed = report(&problems) && matches!(listing, Some(Ok(_)));
    }
    let loads = || is_listed && loaded.assemble(&Default::default()).is_ok();
    if !names.is_empty() {
        let are_declared = names.iter().all(|name| declared.iter().any(|known| known.name == *name));
        return Ok((named(names, &declared), are_declared || loads()));
    }
    let all = Some(declared).filter(|all| !all.is_empty());
    Ok((all.ok_or(Usage("the repository has no Cluster; give --repo, or name clusters with -C".into()))?, loads()))
}

#[derive(clap::Args)]
pub struct Across {
    /// The clusters. A name that the repository lacks is taken as a kubeconfig context [default: all]
    #[arg(long, short = 'C', value_delimiter = ',')]
    pub clusters: Vec<String>,
    /// Kubeconfig contexts to use as the clusters, with no repository
    #[arg(long, value_delimiter = ',', conflicts_with = "clusters")]
    context: Vec<String>,
    /// The repository that declares the clusters, as a URL or a path
    #[arg(long, env = "FLOTILLA_REPO", default_value = ".")]
    pub repo: String,
    /// [default: the namespace of each cluster's context]
    #[arg(long, short, value_parser = parse_namespace)]
    pub namespace: Option<String>,
    /// How long one request to a member may take
    #[arg(long, env = "FLOTILLA_REQUEST_TIMEOUT", default_value = "15s", value_parser = parse_positive, value_name = "DURATION")]
    request_timeout: Period,
}

pub fn parse_namespace(text: &str) -> Result<String, &'static str> {
    crate::api::names::is_dns_label(text).then(|| text.into()).ok_or("this is not a namespace's name")
}

#[derive(clap::Args)]
pub struct Filters {
    /// Look in every namespace
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    /// Only objects with these labels, such as `app=web,tier!=db`
    #[arg(long, short = 'l', default_value = "", hide_default_value = true)]
    pub selector: String,
    /// Only objects with these fields, such as `status.phase=Running`
    #[arg(long, default_value = "", hide_default_value = true, value_name = "SELECTOR")]
    pub field_selector: String,
}

impl Filters {
    pub fn scope(&self, across: &Across) -> Scope {
        let namespace = if self.all_namespaces { Some(String::new()) } else { across.namespace.clone() };
        Scope { namespace, labels: self.selector.clone(), fields: self.field_selector.clone(), takes_prefixes: false }
    }
}

pub struct Members {
    pub apis: Vec<Arc<Api>>,
    /// Whether every cluster is known and has answered.
    pub is_whole: bool,
    deadline: Period,
}

impl Members {
    /// Only the caller's kubeconfig is used, and never the reconciler's Secrets.
    pub async fn of(across: &Across, common: &Common) -> Result<Self> {
        let (clusters, is_whole) = match across.context.is_empty() {
            true => clusters(common, &across.repo, &across.clusters).await?,
            false => (named(&across.context, &[]), true),
        };
        if !is_whole {
            say(
                "warning: the repository does not load, so clusters may be missing or mistaken; fix it, or give --context",
            );
        }
        let access = Arc::new(Access { request_timeout: across.request_timeout.0, ..common.own_access() });
        let api = |cluster: Arc<Cluster>| {
            let mut cluster = Arc::unwrap_or_clone(cluster);
            cluster.spec.secret_ref = None;
            Arc::new(Api::new(Arc::new(cluster), access.clone()))
        };
        Ok(Self { apis: clusters.into_iter().map(api).collect(), is_whole, deadline: common.timeout })
    }

    /// Asks all at once, and warns of each that fails. The answers are in the clusters' order.
    pub async fn ask<T>(&mut self, question: impl AsyncFn(&Arc<Api>) -> Result<T, ApiError>) -> Vec<(Arc<Api>, T)> {
        let one = async |api: &Arc<Api>| {
            let answer = tokio::time::timeout(self.deadline.0, question(api)).await;
            let answer = answer.unwrap_or_else(|_| Err(ApiError::unanswered("no answer within --timeout")));
            answer.map(|answer| (api.clone(), answer)).inspect_err(|error| warn(&api.cluster.name, error)).ok()
        };
        let answers: Vec<_> = join_all(self.apis.iter().map(one)).await.into_iter().flatten().collect();
        self.is_whole &= answers.len() == self.apis.len();
        answers
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(self.is_whole)
    }
}

pub fn warn(about: &str, what: impl std::fmt::Display) {
    say(printable(&format!("warning: {about}: {what}")));
}

/// The real kubectl, pointed at one member.
pub fn kubectl(program: &std::path::Path, api: &Api, common: &Common) -> Result<std::process::Command> {
    let mut command = std::process::Command::new(program);
    if api.cluster.is_pull() && !context_names(&api.access)?.contains(&api.cluster.context) {
        let kubeconfig = super::elsewhere::kubeconfig_through(hub_for(&api.access)?, &api.cluster.name, common)?;
        command.arg(format!("--context={}", api.cluster.name)).env("KUBECONFIG", kubeconfig);
    } else {
        command.arg(format!("--context={}", api.cluster.context));
        command.envs(api.access.kubeconfig.iter().map(|path| ("KUBECONFIG", path)));
    }
    Ok(command)
}

pub async fn find_kubectl() -> Result<std::path::PathBuf> {
    crate::programs::find_or_download("kubectl").await.context("this command needs kubectl")
}
