//! Choosing who answers each operation, and checking the replies of scripts and webhooks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::{Answer, Calls, Code, Provider, Request, Unanswered};
use super::dependency::Dependency;
use super::pod::Requirements;
use super::replicas::{self, Workload};
use super::{aggregate, collect, health, references};
use crate::api::binding::MemberStatus;
use crate::api::cluster::{Apis, Scale};
use crate::api::identity::{GroupKind, Identity};
use crate::api::interpreter::Operation;
use crate::api::marks::Stamp;
use crate::api::object::{Head, Object};
use crate::desired::Desired;
use crate::digest::Digest;
use crate::problem::clipped;

/// Above any real workload. Bounds the work of dividing.
const REPLICA_LIMIT: u32 = 1_000_000;

pub struct Interpreter {
    scripts: HashMap<ScriptTarget, Vec<Arc<Provider>>>,
    webhooks: Vec<Arc<Provider>>,
    scales: BTreeMap<(String, String), Scale>,
    calls: Arc<dyn Calls>,
    /// Changes whenever an answer might.
    pub digest: Digest,
}

/// An interpreter in the form that goes to agents. The names of the fields are format.
#[derive(Default, Serialize, Deserialize)]
pub struct Rules {
    scripts: Vec<(ScriptTarget, Vec<Arc<Provider>>)>,
    webhooks: Vec<Arc<Provider>>,
    scales: Vec<((String, String), Scale)>,
    digest: Digest,
}

/// An operation, an apiVersion and a kind.
type ScriptTarget = (Operation, String, String);

impl Interpreter {
    pub fn rules(&self) -> Rules {
        Rules {
            scripts: Vec::from_iter(self.scripts.clone()),
            webhooks: self.webhooks.clone(),
            scales: Vec::from_iter(self.scales.clone()),
            digest: self.digest,
        }
    }

    pub fn from_rules(Rules { scripts, webhooks, scales, digest }: Rules, calls: Arc<dyn Calls>) -> Self {
        Self { scripts: scripts.into_iter().collect(), webhooks, scales: scales.into_iter().collect(), calls, digest }
    }

    /// `served` is what each member's discovery found.
    pub fn new<'a>(desired: &Desired, served: impl Iterator<Item = &'a Apis>, calls: Arc<dyn Calls>) -> Self {
        let scales = replicas::scales(desired, served);
        let script_digests = desired.customizations.iter().map(|customization| customization.digest);
        let webhook_digests = desired.webhooks.iter().map(|config| config.digest);
        let sources: Vec<_> = script_digests.chain(webhook_digests).collect();
        let digest = Digest::of(&(sources, Vec::from_iter(&scales)));
        Self { scripts: script_providers(desired), webhooks: webhook_providers(desired), scales, calls, digest }
    }

    fn providers(&self, operation: Operation, object: &impl Head) -> &[Arc<Provider>] {
        let api_version = object.api_version();
        let kind = object.kind();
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

    /// Calls one provider. `read` checks the reply and takes the answer from it.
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
        // A script's error message can quote the object.
        let failure = if Identity::of(&request.object).kind.is_secret() {
            "its message is withheld, as the object is a Secret".into()
        } else if Stamp::on(&request.object).hidden || Stamp::on(&request.argument).hidden {
            "its message is withheld, as the object has decrypted or generated values".into()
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
            .unwrap_or_else(|| Ok(collect::status(object)))
    }

    /// Whether someone chose the fields of this kind's status: a script, a webhook or a built-in rule.
    pub fn picks_status(&self, object: &impl Head) -> bool {
        !self.providers(Operation::InterpretStatus, object).is_empty()
            || collect::picks_custom_status(&GroupKind::of_head(object))
    }

    pub fn has_own_aggregation(&self, object: &impl Head) -> bool {
        !self.providers(Operation::AggregateStatus, object).is_empty()
    }

    /// Whether every object of this kind is healthy and has no status, so that none needs parsing. ConfigMaps and Secrets
    /// are often the largest and the most numerous objects.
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
        // Passing the template to `custom` parses it for good, so look for a provider first.
        if self.has_own_aggregation(template)
            && let Some(answer) = self.custom(Operation::AggregateStatus, template, || json!(members), read)
        {
            return answer;
        }
        Ok(aggregate::fold(template, self.scale(template), members))
    }

    pub fn dependencies(&self, object: &Value) -> Answer<Vec<Dependency>> {
        let operation = Operation::InterpretDependency;
        let providers = self.providers(operation, object);
        if providers.is_empty() {
            return Ok(references::references_of(object));
        }
        let request = Request { operation, object: object.clone(), argument: Value::Null };
        let read = |mut reply: Value| {
            let list: Vec<Dependency> = field::<Option<_>>(&mut reply, "dependencies")?.unwrap_or_default();
            if !list.iter().all(Dependency::is_complete) {
                return Err("a dependency needs apiVersion, kind, and name or labelSelector".into());
            }
            Ok(list)
        };
        // Ask every provider before looking at any answer, so that all of them start working.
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

fn script_providers(desired: &Desired) -> HashMap<ScriptTarget, Vec<Arc<Provider>>> {
    let mut scripts: HashMap<_, Vec<_>> = HashMap::new();
    for customization in &desired.customizations {
        let target = &customization.spec.target;
        for (operation, key, script) in customization.spec.scripts() {
            let name = format!("the {key} script of {}", customization.identity.name);
            let provider = Provider { name, digest: Digest::of_bytes(script), code: Code::Lua(script.into()) };
            let target = (operation, target.api_version.clone(), target.kind.clone());
            scripts.entry(target).or_default().push(Arc::new(provider));
        }
    }
    scripts
}

/// In order of name. The first that handles an operation is the one that is called.
fn webhook_providers(desired: &Desired) -> Vec<Arc<Provider>> {
    let mut webhooks = Vec::new();
    for config in &desired.webhooks {
        for hook in &config.spec.0 {
            let name = format!("webhook {}/{}", config.identity.name, hook.name);
            webhooks.push(Arc::new(Provider { name, digest: Digest::of(hook), code: Code::Webhook(hook.clone()) }));
        }
    }
    webhooks.sort_by(|a, b| a.name.cmp(&b.name));
    webhooks
}

/// Takes one field out of a reply.
fn field<T: DeserializeOwned>(reply: &mut Value, key: &str) -> Result<T, String> {
    serde_json::from_value(reply.get_mut(key).map(Value::take).unwrap_or_default())
        .map_err(|error| format!("{key}: {error}"))
}

/// The object in a reply. One that named another object would be applied as that object, and the real one pruned.
fn same_object(asked: &Value, mut reply: Value, key: &str) -> Result<Value, String> {
    let object: Value = field(&mut reply, key)?;
    let is_same = object.is_object()
        && Identity::of(&object) == Identity::of(asked)
        && object["apiVersion"] == asked["apiVersion"];
    if is_same { Ok(object) } else { Err("it is not the object that was passed in".into()) }
}
