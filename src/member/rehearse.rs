//! Asking a member what it would say to some works, by server-side dry run.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::Outcome;
use super::api::{Api, encode};
use super::apply::Apply;
use super::discovery::Discovery;
use crate::api::identity::Identity;
use crate::api::problem::Problem;
use crate::api::release::Hook;
use crate::interpret::{Executor, Interpreter};
use crate::plan::{Recreate, Work};

fn sets_rules(identity: &Identity) -> bool {
    identity.kind.is_crd()
        || &*identity.kind.group == "admissionregistration.k8s.io"
        || matches!(identity.kind.pair(), ("", "ResourceQuota" | "LimitRange"))
}

fn may_govern(rule: &Identity, subject: &Identity) -> bool {
    match rule.name.split_once('.').filter(|_| rule.kind.is_crd()) {
        Some((_, group)) => group == &*subject.kind.group,
        None => !sets_rules(subject) && (rule.namespace.is_empty() || rule.namespace == subject.namespace),
    }
}

/// Goes through the code that applies, on a client that turns every write into a dry run.
pub async fn rehearse(
    api: Api,
    executor: &Executor,
    interpreter: &Arc<Interpreter>,
    works: Vec<(Identity, Work)>,
) -> Vec<Problem> {
    let api = &Arc::new(api.dry_running());
    let name = &api.cluster.name;
    let discovery = match Discovery::run(api, &Discovery::default()).await {
        Ok(discovery) => discovery,
        Err(error) => {
            return vec![Problem::error(&api.cluster.at, format!("cluster {name} cannot be asked: {error}"), "")];
        }
    };
    let discovery = &discovery;
    // A dry run meets the member's present rules, not the ones that come with it.
    let new_rules: &Vec<_> = &works.iter().map(|(identity, _)| identity.clone()).filter(sets_rules).collect();
    let one = |(identity, work): (Identity, Work)| async move {
        let (at, may_recreate) = (work.at.clone(), work.recreate == Recreate::Allowed);
        let unchecked =
            |why: &str| Some(Problem::warning(&at, format!("{identity} on {name} was not checked: {why}"), ""));
        let Some(served) = discovery.exactly(&identity.kind, &work.manifest.api_version).cloned() else {
            return unchecked("its API is not served there yet");
        };
        if work.manifest.is_sealed && work.vault.locked.is_some() {
            return unchecked("it is encrypted");
        } else if Hook::of(&work.manifest.object()).is_some() {
            return unchecked("it is a hook");
        }
        if !identity.namespace.is_empty()
            && api.find(&format!("/api/v1/namespaces/{}", encode(&identity.namespace))).await == Ok(None)
        {
            return unchecked("its namespace does not exist there yet");
        }
        let (api, executor, interpreter, work) =
            (api.clone(), executor.clone(), interpreter.clone(), Work { recreate: Recreate::Never, ..work });
        match (Apply {
            api,
            executor,
            interpreter,
            identity: identity.clone(),
            served,
            work,
            live: None,
            look_first: true,
        })
        .run()
        .await
        .outcome
        {
            Outcome::Done(_) | Outcome::Foreseen(_) => None,
            Outcome::Held(why) => unchecked(&why),
            Outcome::Failed(failure) if may_recreate && failure.cause.starts_with(super::apply::IMMUTABLE) => {
                unchecked("it will be created anew")
            }
            Outcome::Failed(failure) => {
                let cause = format!("{identity} on {name}: {}", failure.cause);
                Some(match new_rules.iter().find(|rule| may_govern(rule, &identity)) {
                    Some(rule) => Problem::warning(&at, cause, format!("the change to {rule} may lift this")),
                    None => Problem::error(&at, cause, failure.hint),
                })
            }
        }
    };
    stream::iter(works).map(one).buffered(api.access.concurrency).filter_map(std::future::ready).collect().await
}
