//! What the commands that go straight to members share: which clusters, which objects, and who failed to answer.
//!
//! A member that fails gets a warning and makes the command exit with 1. The others' answers are still used.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flotilla_cluster::client::{Api, ApiError, RequestLimits};
use flotilla_cluster::inspect::query::Scope;
use flotilla_core::time::Period;
use futures::future::join_all;

use super::clusters::Selection;
use super::exit::Exit;
use super::flags::cluster_api::ClusterApiFlags;
use super::flags::common::TimeoutFlag;
use super::flags::reach::CallerAccessFlags;
use super::flags::shared::Shared;
use super::output::{say, warn};
use super::parsers;
use super::repository::RepoReader;

#[derive(clap::Args)]
pub struct MemberFlags {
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
    #[arg(long, short, value_parser = parsers::namespace)]
    pub namespace: Option<String>,
    /// How long one request to a member may take
    #[arg(long, env = "FLOTILLA_REQUEST_TIMEOUT", default_value = "15s", value_parser = parsers::positive_duration, value_name = "DURATION")]
    request_timeout: Period,
    #[command(flatten)]
    pub reader: Shared<RepoReader>,
    #[command(flatten)]
    caller: Shared<CallerAccessFlags>,
    #[command(flatten)]
    cluster_api: Shared<ClusterApiFlags>,
    #[command(flatten)]
    pub timeout: Shared<TimeoutFlag>,
}

#[derive(clap::Args)]
pub struct FilterFlags {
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

impl FilterFlags {
    pub fn scope(&self, members: &MemberFlags) -> Scope {
        let namespace = if self.all_namespaces { Some(String::new()) } else { members.namespace.clone() };
        Scope { namespace, labels: self.selector.clone(), fields: self.field_selector.clone(), takes_prefixes: false }
    }
}

pub struct Members {
    apis: Vec<Arc<Api>>,
    /// Whether every cluster is known, and nothing has failed on any of them so far.
    pub is_complete: bool,
    timeout: Duration,
}

impl Members {
    /// Only the caller's kubeconfig is used, and never the reconciler's Secrets.
    pub async fn select(flags: &MemberFlags) -> Result<Self> {
        let timeout = flags.timeout.duration();
        let cluster_api = flags.cluster_api.client();
        let selection = if flags.context.is_empty() {
            let loaded = flags.reader.read(&flags.repo, timeout).await?;
            Selection::of_fleet(&loaded, cluster_api.as_deref(), &flags.clusters).await?
        } else {
            Selection::of_contexts(&flags.context)
        };
        if !selection.is_certain {
            say(
                "warning: the repository does not load, so clusters may be missing or mistaken; fix it, or give --context",
            );
        }
        let limits = RequestLimits { timeout: flags.request_timeout.0, ..RequestLimits::default() };
        let access = flags.caller.access_with(cluster_api, limits);
        let mut apis = Vec::new();
        for cluster in selection.clusters {
            let mut cluster = Arc::unwrap_or_clone(cluster);
            cluster.spec.secret_ref = None;
            apis.push(Arc::new(Api::new(Arc::new(cluster), access.clone())));
        }
        Ok(Self { apis, is_complete: selection.is_certain, timeout })
    }

    /// Asks all members at once, and warns of each that fails. The answers are in the clusters' order.
    pub async fn ask<T>(&mut self, question: impl AsyncFn(&Arc<Api>) -> Result<T, ApiError>) -> Vec<(Arc<Api>, T)> {
        let ask_one = async |api: &Arc<Api>| {
            let answer = tokio::time::timeout(self.timeout, question(api)).await;
            match answer.unwrap_or_else(|_| Err(ApiError::unanswered("no answer within --timeout"))) {
                Ok(answer) => Some((api.clone(), answer)),
                Err(error) => {
                    warn(&api.cluster.name, error);
                    None
                }
            }
        };
        let answers: Vec<_> = join_all(self.apis.iter().map(ask_one)).await.into_iter().flatten().collect();
        if answers.len() < self.apis.len() {
            self.is_complete = false;
        }
        answers
    }

    pub fn exit(&self) -> Exit {
        Exit::success_if(self.is_complete)
    }
}
