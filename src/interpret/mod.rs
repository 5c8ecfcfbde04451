//! What a kind's fields mean. Each operation asks a Lua script, else a webhook, else the built-in rules.

mod aggregate;
mod calls;
pub mod flux;
mod health;
pub mod lua;
pub mod pod;
mod replicas;
mod webhook;

pub use pod::references_of;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use calls::Executor;
pub use health::has_finished;
pub use pod::Requirements;

use crate::api::binding::MemberStatus;
use crate::api::cluster::{Apis, Scale};
use crate::api::digest::Digest;
use crate::api::identity::{GroupKind, Identity};
use crate::api::interpreter::{Operation, Webhook};
use crate::api::is_default;
use crate::api::object::{Head, Object};
use crate::api::problem::{Problem, clipped};
use crate::api::selector::LabelSelector;
use crate::load::Desired;

/// Above any real workload. Bounds the work of dividing.
const REPLICA_LIMIT: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Unanswered {
    /// A script or webhook is working on it. Ask again when the executor reports progress.
    Pending,
    Failed(String),
}

pub type Answer<T> = Result<T, Unanswered>;

/// The seam that keeps planning synchronous: it answers from memory or says Pending, and never waits.
pub trait Calls: Send + Sync {
    fn call(&self, provider: &Arc<Provider>, request: &Request) -> Answer<Value>;
}

#[derive(Serialize, Deserialize)]
pub struct Provider {
    name: String,
    digest: Digest,
    code: Code,
}

#[derive(Serialize, Deserialize)]
enum Code {
    Lua(String),
    Webhook(Webhook),
}

/// The reply to one is an object with the keys that `flotilla interpret` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub operation: Operation,
    pub object: Value,
    /// The member's object for Retain, the count for ReviseReplica, the items for AggregateStatus.
    pub argument: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub replicas: u32,
    pub requirements: Requirements,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dependency {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
}

pub struct Interpreter {
    scripts: HashMap<ScriptTarget, Vec<Arc<Provider>>>,
    webhooks: Vec<Arc<Provider>>,
    scales: BTreeMap<(String, String), Scale>,
    calls: Arc<dyn Calls>,
    /// Changes whenever an answer might.
    pub digest: Digest,
}

/// An interpreter in the form that goes to agents.
#[derive(Default, Serialize, Deserialize)]
pub struct Rules {
    scripts: Vec<(ScriptTarget, Vec<Arc<Provider>>)>,
    webhooks: Vec<Arc<Provider>>,
    scales: Vec<((String, String), Scale)>,
    digest: Digest,
}

/// With an apiVersion and a kind.
type ScriptTarget = (Operation, String, String);

impl Interpreter {
    pub fn rules(&self) -> Rules {
        let (scripts, scales) = (Vec::from_iter(self.scripts.clone()), Vec::from_iter(self.scales.clone()));
        Rules { scripts, webhooks: self.webhooks.clone(), scales, digest: self.digest }
    }

    pub fn from_rules(Rules { scripts, webhooks, scales, digest }: Rules, calls: Arc<dyn Calls>) -> Self {
        Self { scripts: scripts.into_iter().collect(), webhooks, scales: scales.into_iter().collect(), calls, digest }
    }

    pub fn new<'a>(desired: &Desired, served: impl Iterator<Item = &'a Apis>, calls: Arc<dyn Calls>) -> Self {
        let mut scripts: HashMap<_, Vec<_>> = HashMap::new();
        for customization in &desired.customizations {
            let target = &customization.spec.target;
            for (operation, key, script) in customization.spec.scripts() {
                let name = format!("the {key} script of {}", customization.identity.name);
                let provider = Provider { name, digest: Digest::of_bytes(script), code: Code::Lua(script.into()) };
                scripts
                    .entry((operation, target.api_version.clone(), target.kind.clone()))
                    .or_default()
                    .push(provider.into());
            }
        }
        let hooks = desired.webhooks.iter().flat_map(|config| config.spec.0.iter().map(move |hook| (config, hook)));
        let provider = |(config, hook): (&Arc<crate::load::Configured<_>>, &Webhook)| {
            let name = format!("webhook {}/{}", config.identity.name, hook.name);
            Arc::new(Provider { name, digest: Digest::of(hook), code: Code::Webhook(hook.clone()) })
        };
        let mut webhooks: Vec<_> = hooks.map(provider).collect();
        webhooks.sort_by(|a, b| a.name.cmp(&b.name));
        let scales = replicas::scales(desired, served);
        let sources = desired.customizations.iter().map(|c| c.digest).chain(desired.webhooks.iter().map(|w| w.digest));
        let digest = Digest::of(&(sources.collect::<Vec<_>>(), scales.iter().collect::<Vec<_>>()));
        Self { scripts, webhooks, scales, calls, digest }
    }

    fn providers(&self, operation: Operation, object: &impl Head) -> &[Arc<Provider>] {
        let (api_version, kind) = (object.api_version(), object.kind());
        if let Some(scripts) = self.scripts.get(&(operation, api_version.into(), kind.into())) {
            return scripts;
        }
        let handles =
            |p: &&Arc<Provider>| matches!(&p.code, Code::Webhook(hook) if hook.handles(operation, api_version, kind));
        self.webhooks.iter().find(handles).map_or(&[], std::slice::from_ref)
    }

    fn scale(&self, object: &impl Head) -> Option<&Scale> {
        self.scales.get(&(object.api_version().into(), object.kind().into()))
    }

    fn ask<T>(
        &self,
        provider: &Arc<Provider>,
        request: &Request,
        read: impl FnOnce(Value) -> Result<T, String>,
    ) -> Answer<T> {
        let failure = match self.calls.call(provider, request) {
            Err(Unanswered::Pending) => return Err(Unanswered::Pending),
            Err(Unanswered::Failed(failure)) => failure,
            Ok(reply) => match read(reply) {
                Ok(answer) => return Ok(answer),
                Err(failure) => format!("its answer is not valid: {failure}"),
            },
        };
        let is_secret = Identity::of(&request.object).kind.is_secret();
        let failure = if is_secret {
            "its message is withheld, as the object is a Secret".into()
        } else {
            clipped(&failure, 400)
        };
        Err(Unanswered::Failed(format!("{} failed in {:?}: {failure}", provider.name, request.operation)))
    }

    /// `None` if no script or webhook defines the operation.
    fn custom<T>(
        &self,
        operation: Operation,
        object: &Value,
        argument: impl FnOnce() -> Value,
        read: impl FnOnce(Value) -> Result<T, String>,
    ) -> Option<Answer<T>> {
        let provider = self.providers(operation, object).first()?;
        Some(self.ask(provider, &Request { operation, object: object.clone(), argument: argument() }, read))
    }

    /// `None` for a kind without replicas.
    pub fn workload(&self, object: &Value) -> Answer<Option<Workload>> {
        let read = |mut reply: Value| {
            let requirements = field::<Option<Requirements>>(&mut reply, "requires")?.unwrap_or_default();
            Ok(Some(Workload { replicas: field(&mut reply, "replica")?, requirements }))
        };
        let workload = self
            .custom(Operation::InterpretReplica, object, Value::default, read)
            .unwrap_or_else(|| replicas::workload(object, self.scale(object)).map_err(Unanswered::Failed))?;
        match workload {
            Some(Workload { replicas, .. }) if replicas > REPLICA_LIMIT => {
                Err(Unanswered::Failed(format!("{replicas} replicas are more than the limit of {REPLICA_LIMIT}")))
            }
            workload => Ok(workload),
        }
    }

    /// The pod templates of a kind that has several. Such a workload is never divided.
    pub fn components(&self, object: &Value) -> Answer<Vec<Value>> {
        let read = |mut reply: Value| Ok(field::<Option<_>>(&mut reply, "components")?.unwrap_or_default());
        self.custom(Operation::InterpretComponent, object, Value::default, read).unwrap_or(Ok(Vec::new()))
    }

    pub fn can_revise(&self, object: &Object) -> bool {
        !self.providers(Operation::ReviseReplica, object).is_empty() || replicas::can_revise(object, self.scale(object))
    }

    /// Writes the count. Built-in rules add an absent field only if `create`.
    pub fn revise(&self, object: &Value, count: u32, create: bool) -> Answer<Value> {
        self.custom(Operation::ReviseReplica, object, || count.into(), |reply| same_object(object, reply, "revised"))
            .unwrap_or_else(|| Ok(replicas::revise(object, self.scale(object), count, create)))
    }

    /// `None` if the kind has no rule beyond what server-side apply keeps anyway.
    pub fn retain(&self, desired: &Value, observed: &Value) -> Option<Answer<Value>> {
        self.custom(Operation::Retain, desired, || observed.clone(), |reply| same_object(desired, reply, "retained"))
    }

    pub fn status(&self, object: &Value) -> Answer<Value> {
        self.custom(Operation::InterpretStatus, object, Value::default, |mut reply| field(&mut reply, "status"))
            .unwrap_or_else(|| Ok(aggregate::collect(object)))
    }

    /// Whether such an object is healthy and has no status, whatever it holds. They are often the largest and the most.
    pub fn reads_only_kind(&self, kind: &GroupKind) -> bool {
        self.scripts.is_empty() && self.webhooks.is_empty() && matches!(kind.pair(), ("", "ConfigMap" | "Secret"))
    }

    pub fn is_healthy(&self, object: &Value) -> Answer<bool> {
        self.custom(Operation::InterpretHealth, object, Value::default, |mut reply| field(&mut reply, "healthy"))
            .unwrap_or_else(|| Ok(health::is_healthy(object)))
    }

    /// The template's status, folded from its members'.
    pub fn aggregate(&self, template: &Object, members: &[MemberStatus]) -> Answer<Value> {
        let read = |reply: Value| Ok(reply["aggregatedStatus"]["status"].clone());
        let is_custom = !self.providers(Operation::AggregateStatus, template).is_empty();
        is_custom
            .then(|| self.custom(Operation::AggregateStatus, template, || json!(members), read))
            .flatten()
            .unwrap_or_else(|| Ok(aggregate::fold(template, self.scale(template), members)))
    }

    pub fn dependencies(&self, object: &Value) -> Answer<Vec<Dependency>> {
        let operation = Operation::InterpretDependency;
        let providers = self.providers(operation, object);
        if providers.is_empty() {
            return Ok(pod::references_of(object));
        }
        let request = Request { operation, object: object.clone(), argument: Value::Null };
        let read = |mut reply: Value| {
            let list: Vec<Dependency> = field::<Option<_>>(&mut reply, "dependencies")?.unwrap_or_default();
            let is_whole = |d: &Dependency| {
                !d.api_version.is_empty() && !d.kind.is_empty() && (!d.name.is_empty() || d.label_selector.is_some())
            };
            list.iter()
                .all(is_whole)
                .then_some(list)
                .ok_or("a dependency needs apiVersion, kind, and name or labelSelector".into())
        };
        let answers: Vec<_> = providers.iter().map(|provider| self.ask(provider, &request, read)).collect();
        let mut all = answers.into_iter().collect::<Answer<Vec<_>>>()?.concat();
        all.sort_by_cached_key(|d| (d.api_version.clone(), d.kind.clone(), d.namespace.clone(), d.name.clone()));
        all.dedup();
        Ok(all)
    }

    /// A script's or webhook's reply as it is, for `flotilla interpret`.
    pub fn raw(&self, request: &Request) -> Option<Answer<Value>> {
        Some(self.ask(self.providers(request.operation, &request.object).first()?, request, Ok))
    }
}

fn field<T: DeserializeOwned>(reply: &mut Value, key: &str) -> Result<T, String> {
    serde_json::from_value(reply.get_mut(key).map(Value::take).unwrap_or_default())
        .map_err(|error| format!("{key}: {error}"))
}

/// An answer that named another object would be applied as that object, and the real one pruned.
fn same_object(asked: &Value, mut reply: Value, key: &str) -> Result<Value, String> {
    let object: Value = field(&mut reply, key)?;
    let is_same = object.is_object()
        && Identity::of(&object) == Identity::of(asked)
        && object["apiVersion"] == asked["apiVersion"];
    is_same.then_some(object).ok_or("it is not the object that was passed in".into())
}

/// What Karmada checks on admission: scripts compile, and no two define one operation for one kind.
pub fn check(desired: &Desired) -> Vec<Problem> {
    let (mut problems, mut defined) = (Vec::new(), HashMap::new());
    for customization in &desired.customizations {
        let target = &customization.spec.target;
        for (operation, key, script) in customization.spec.scripts() {
            let at = || customization.origin.locate(&format!("spec.customizations.{key}"));
            if let Err(error) = lua::compile(script) {
                problems.push(Problem::error(&at(), format!("{key} does not compile: {error}"), "scripts are Lua 5.1"));
            }
            let earlier = defined.insert((operation, &target.api_version, &target.kind), &customization.origin.at);
            if let Some(earlier) = earlier.filter(|_| operation != Operation::InterpretDependency) {
                problems.push(Problem::error(
                    &at(),
                    format!("{key} of {} is already defined at {earlier}", target.kind),
                    "keep one",
                ));
            }
        }
    }
    problems
}
