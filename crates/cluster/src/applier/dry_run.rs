//! Asking a member what it would say to some works, by server-side dry run.
//!
//! Returns an error for each work that the member would refuse, and a warning for each that cannot be checked.

use std::sync::Arc;

use flotilla_core::api::identity::Identity;
use flotilla_core::api::release::Hook;
use flotilla_core::interpret::Interpreter;
use flotilla_core::plan::{Recreate, Work};
use flotilla_core::problem::{Code, Problem};
use flotilla_system::scripts::Executor;
use futures::{StreamExt, stream};

use super::apply;
use super::messages::Outcome;
use super::request::ApplyRequest;
use super::survey::OwnedCache;
use crate::client::discovery::Discovery;
use crate::client::{Api, encode};

/// Goes through the code that applies, on a client that turns every write into a dry run.
pub async fn dry_run(
    api: Api,
    executor: &Executor,
    interpreter: &Arc<Interpreter>,
    works: Vec<(Identity, Work)>,
) -> Vec<Problem> {
    let api = Arc::new(api.dry_running());
    let discovery = match Discovery::run(&api, &Discovery::default()).await {
        Ok(discovery) => discovery,
        Err(error) => {
            let cause = format!("cluster {} cannot be asked: {error}", api.cluster.name);
            return vec![Problem::error(Code::DiscoveryFailed, &api.cluster.at, cause, "").on(&api.cluster.name)];
        }
    };
    let concurrency = api.access.limits.concurrency;
    let new_rules = works.iter().map(|(identity, _)| identity.clone()).filter(sets_rules).collect();
    let run = DryRun { api, executor: executor.clone(), interpreter: interpreter.clone(), discovery, new_rules };
    let checks = stream::iter(works).map(|(identity, work)| run.check(identity, work));
    checks.buffered(concurrency).filter_map(std::future::ready).collect().await
}

struct DryRun {
    api: Arc<Api>,
    executor: Executor,
    interpreter: Arc<Interpreter>,
    discovery: Discovery,
    /// The works that change what the member admits. A dry run meets the present rules, and not these.
    new_rules: Vec<Identity>,
}

impl DryRun {
    async fn check(&self, identity: Identity, work: Work) -> Option<Problem> {
        let cluster = &self.api.cluster.name;
        let at = work.at.clone();
        let unchecked = |why: &str| {
            Some(
                Problem::warning(Code::NotChecked, &at, format!("{identity} on {cluster} was not checked: {why}"), "")
                    .about(&identity)
                    .on(cluster),
            )
        };
        let Some(served) = self.discovery.exactly(&identity.kind, &work.manifest.api_version) else {
            return unchecked("its API is not served there yet");
        };
        if work.manifest.is_sealed && work.vault.locked.is_some() {
            return unchecked("it is encrypted");
        }
        if Hook::of(&work.manifest.object()).is_some() {
            return unchecked("it is a hook");
        }
        if self.lacks_namespace_of(&identity).await {
            return unchecked("its namespace does not exist there yet");
        }
        let may_recreate = work.recreate == Recreate::Allowed;
        let request = ApplyRequest {
            identity: identity.clone(),
            served: served.clone(),
            work: Work { recreate: Recreate::Never, ..work },
            interpreter: self.interpreter.clone(),
            live: None,
            read_first: true,
            recreation: None,
            approved_loss: None,
        };
        let reply = apply::run(self.api.clone(), self.executor.clone(), OwnedCache::default(), request).await;
        match reply.outcome {
            Outcome::Done(_) | Outcome::Foreseen(_) => None,
            Outcome::Held(why) => unchecked(&why),
            Outcome::Failed(failure) if may_recreate && failure.code == Code::ImmutableField => {
                unchecked("it will be created anew")
            }
            Outcome::Failed(failure) => {
                let cause = format!("{identity} on {cluster}: {}", failure.cause);
                let problem = match self.new_rules.iter().find(|rule| may_govern(rule, &identity)) {
                    Some(rule) => {
                        Problem::warning(failure.code, &at, cause, format!("the change to {rule} may lift this"))
                    }
                    None => Problem::error(failure.code, &at, cause, failure.hint),
                };
                Some(problem.about(&identity).on(cluster))
            }
        }
    }

    async fn lacks_namespace_of(&self, identity: &Identity) -> bool {
        if identity.namespace.is_empty() {
            return false;
        }
        let path = format!("/api/v1/namespaces/{}", encode(&identity.namespace));
        self.api.find(&path).await == Ok(None)
    }
}

/// Whether such an object decides which other objects the member admits.
fn sets_rules(identity: &Identity) -> bool {
    identity.kind.is_crd()
        || &*identity.kind.group == "admissionregistration.k8s.io"
        || matches!(identity.kind.pair(), ("", "ResourceQuota" | "LimitRange"))
}

fn may_govern(rule: &Identity, subject: &Identity) -> bool {
    // A CRD's name is `plural.group`.
    if rule.kind.is_crd()
        && let Some((_, group)) = rule.name.split_once('.')
    {
        return group == &*subject.kind.group;
    }
    let is_in_scope = rule.namespace.is_empty() || rule.namespace == subject.namespace;
    is_in_scope && !sets_rules(subject)
}
