//! Bringing one object to its work. Every write is conditional on the state that it was decided from.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};

use super::api::{Api, ApiError, Call, encode};
use super::discovery::Served;
use super::fields::{self, Owner};
use super::live::LiveObject;
use super::object::{is_paused, is_terminating};
use super::{Failure, Outcome, remove};
use crate::api::identity::Identity;
use crate::api::json::{self, entries, items, map_at, remove_key, text};
use crate::api::masks::{self, Cause, Locked};
use crate::interpret::{Executor, Interpreter};
use crate::plan::{Recreate, Work};

/// A busy controller can change an object between our read and our write several times over.
const ATTEMPTS: usize = 8;
/// No object ever has this version. The server ignores it when creating and refuses it when updating,
/// which makes an apply create-only without a read first.
const NO_SUCH_VERSION: &str = "1";
pub const IMMUTABLE: &str = "an immutable field changed";
pub const UNREADABLE: &str = "the live object is nested too deeply to be read";
pub const PAUSED: &str = "paused by flotilla.dev/paused on the live object";

/// How a request ended, with the object if the server returned one.
pub struct Effect {
    pub outcome: Outcome,
    pub object: Option<LiveObject>,
    pub wrote: bool,
    pub is_new: bool,
}

impl From<Outcome> for Effect {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, object: None, wrote: false, is_new: false }
    }
}

pub struct Apply {
    pub api: Arc<Api>,
    pub executor: Executor,
    pub interpreter: Arc<Interpreter>,
    pub identity: Identity,
    pub served: Served,
    pub work: Work,
    /// The live object, if a watch has seen it.
    pub live: Option<Value>,
    /// It probably exists without our label.
    pub look_first: bool,
}

/// The manifest in the form that server-side apply needs.
pub fn for_the_wire(identity: &Identity, mut object: Value) -> Value {
    match identity.kind.pair() {
        // The server tracks ownership of `data` only, so a key dropped from `stringData` would stay for ever.
        ("", "Secret")
            if object["stringData"]
                .as_object()
                .map_or(object["stringData"].is_null(), |all| all.values().all(Value::is_string)) =>
        {
            for (key, value) in entries(&remove_key(&mut object, "", "stringData").unwrap_or_default()) {
                map_at(&mut object, &["data"]).insert(key.clone(), BASE64_STANDARD.encode(text(value)).into());
            }
        }
        ("rbac.authorization.k8s.io", "ClusterRole") if !object["aggregationRule"].is_null() => {
            drop(remove_key(&mut object, "", "rules"))
        }
        _ => {}
    }
    // An empty bundle is a slot for an injector to fill.
    let hooks = (0..items(&object["webhooks"]).len()).map(|index| format!("/webhooks/{index}/clientConfig"));
    for pointer in hooks.chain(["/spec".into(), "/spec/conversion/webhook/clientConfig".into()]).collect::<Vec<_>>() {
        let is_slot = object
            .pointer(&pointer)
            .and_then(|holder| holder.get("caBundle"))
            .is_some_and(|b| matches!(text(b), "" | "Cg=="));
        if is_slot && crate::api::kinds::is_namespaced(&identity.kind) == Some(false) {
            remove_key(&mut object, &pointer, "caBundle");
        }
    }
    object
}

/// The same with its masks filled, and the pointers of the values that a chart generated.
pub fn unmasked(identity: &Identity, work: &Work, mut object: Value) -> Result<(Value, Vec<String>), Locked> {
    let mut generated = Vec::new();
    if work.manifest.is_sealed || work.manifest.is_generated {
        generated = masks::pointers(&object, Cause::Random);
        work.vault.reveal(&mut object)?;
    }
    let on_the_wire = |pointer: String| match pointer.strip_prefix("/stringData/").filter(|_| identity.kind.is_secret())
    {
        Some(key) => format!("/data/{key}"),
        None => pointer,
    };
    Ok((for_the_wire(identity, object), generated.into_iter().map(on_the_wire).collect()))
}

impl Apply {
    fn unmasked(&self, object: Value) -> Result<(Value, Vec<String>), Failure> {
        unmasked(&self.identity, &self.work, object)
            .map_err(|locked| Failure::lasting(locked.to_string(), "nothing is written"))
    }

    pub async fn run(mut self) -> Effect {
        self.converge().await.unwrap_or_else(|failure| Outcome::Failed(failure).into())
    }

    async fn converge(&mut self) -> Result<Effect, Failure> {
        let path = self.served.path(&self.identity);
        let mut must_look = self.look_first && self.live.is_none();
        for _ in 0..ATTEMPTS {
            if must_look {
                self.live = self.api.find(&path).await.map_err(|error| self.explain(&error))?;
            }
            let step = match self.live.clone() {
                None => self.create(&path).await,
                Some(live) => self.update(&path, live).await,
            };
            match step {
                Ok(effect) => return Ok(effect),
                Err(Setback::Failed(failure)) => return Err(failure),
                Err(Setback::Refused(error)) if error.code != 409 && !error.message.contains("metadata.uid") => {
                    return Err(self.explain(&error));
                }
                Err(_) => must_look = true,
            }
        }
        Err(Failure::passing("the object keeps changing while Flotilla writes it", "it will be tried again"))
    }

    fn read(&self, text: &str) -> Result<LiveObject, ApiError> {
        let read = LiveObject::read(text, &self.identity.kind, &self.served.api_version, &self.api.access.fleet)?;
        Ok(read.named(&self.identity))
    }

    async fn write(&self, call: Call, note: String) -> Result<Effect, ApiError> {
        let stored = self.read(&String::from_utf8_lossy(&self.api.bytes(call).await?))?;
        Ok(Effect { outcome: Outcome::Done(note), object: Some(stored), wrote: true, is_new: self.live.is_none() })
    }

    async fn create(&self, path: &str) -> Result<Effect, Setback> {
        let (manifest, kind) = (&self.work.manifest, &self.identity.kind);
        // Most manifests go as they are; see `for_the_wire` for the rest.
        let is_ready =
            !(manifest.is_sealed || manifest.is_generated || kind.is_secret() || self.identity.namespace.is_empty());
        let call = match is_ready
            .then(|| manifest.text_with(&format!(r#""resourceVersion":"{NO_SUCH_VERSION}""#)))
            .flatten()
        {
            Some(text) => Call::apply_text(path, kind, &text),
            None => {
                let (mut object, _) = self.unmasked(manifest.object())?;
                object["metadata"]["resourceVersion"] = NO_SUCH_VERSION.into();
                Call::apply(path, &object)
            }
        };
        let result = match self.write(call.clone(), String::new()).await {
            Err(error) if error.code == 404 && error.details["kind"] == "namespaces" => {
                self.create_namespace().await?;
                self.write(call, String::new()).await
            }
            // An aggregated API server may not ignore the version, and then only a read can tell.
            Err(error) if error.code != 409 && error.message.contains("resourceVersion") => {
                if self.api.find(path).await?.is_some() {
                    return Err(Setback::Stale);
                }
                self.write(Call::apply(path, &self.unmasked(manifest.object())?.0), String::new()).await
            }
            other => other,
        };
        Ok(result?)
    }

    /// For a namespace that Git does not declare. It gets no fleet label, so it is never pruned.
    async fn create_namespace(&self) -> Result<(), ApiError> {
        let name = &*self.identity.namespace;
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {
            "name": name,
            "resourceVersion": NO_SUCH_VERSION,
            "annotations": {"flotilla.dev/implied": "true"},
        }});
        match self.api.json(Call::apply(&format!("/api/v1/namespaces/{}", encode(name)), &namespace)).await {
            Ok(_) | Err(ApiError { code: 409, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn update(&self, path: &str, mut live: Value) -> Result<Effect, Setback> {
        let (manifest, owner) = (&self.work.manifest, fields::owner(&live, &self.api.access.fleet));
        match &owner {
            _ if live["metadata"].is_null() => return Err(Failure::lasting(UNREADABLE, "delete it by hand").into()),
            _ if is_terminating(&live) => {
                return Err(Failure::passing(
                    "the live object is being deleted",
                    "it will be created again once it is gone",
                )
                .into());
            }
            Owner::Stranger if manifest.overwrite => {}
            Owner::OtherFleet(_) | Owner::Stranger if self.identity.kind.is_namespace() => {
                return Ok(Outcome::Done("it existed already, and is used but not managed".into()).into());
            }
            Owner::OtherFleet(fleet) => {
                return Err(Failure::lasting(
                    format!("it belongs to the fleet `{fleet}`"),
                    "remove it from one of the two repositories",
                )
                .into());
            }
            Owner::Stranger => {
                let hint = "to adopt it, set `conflictResolution: Overwrite` in its policy";
                return Err(Failure::lasting(
                    "it exists already and is not managed by Flotilla, so it is left alone",
                    hint,
                )
                .into());
            }
            Owner::Us | Owner::PartlyUs => {}
        }
        if is_paused(&live) {
            return Ok(Outcome::Held(PAUSED.into()).into());
        }
        let mut object = manifest.object();
        if self.interpreter.retain(&object, &live).is_some() {
            let retained =
                self.executor.settle(|| self.interpreter.retain(&object, &live).unwrap_or(Ok(object.clone()))).await;
            object = retained
                .map_err(|cause| Failure::lasting(cause, "the live object stays as it is until this is fixed"))?;
        }
        let (mut object, generated) = self.unmasked(object)?;
        keep_generated(&mut object, &live, &generated);
        let autoscaler = self.autoscaler(&object, &live).await?;
        let ignored: Vec<_> =
            manifest.ignored.iter().cloned().chain(autoscaler.iter().map(|_| "/spec/replicas".into())).collect();
        let note =
            autoscaler.map(|name| format!("replicas are left to HorizontalPodAutoscaler {name}")).unwrap_or_default();
        let is_same_work = json::annotation(&live, crate::api::marks::DIGEST) == Some(&manifest.digest.to_string());
        if owner == Owner::Us && is_same_work && fields::is_intact(&object, &live, &[&ignored[..], &generated].concat())
        {
            return Ok(Effect {
                outcome: Outcome::Done(note),
                object: Some(self.read(&live.to_string())?),
                wrote: false,
                is_new: false,
            });
        }
        // Leaving an ignored field out would delete it, if only we ever wrote it.
        json::keep_values(&mut object, &live, &ignored);
        if let Some(managers) = fields::after_takeover(&live, &object).filter(|_| owner == Owner::Stranger) {
            // If the manifest is refused, the object must stay its earlier owner's.
            self.api
                .json(Call::apply(path, &conditional(object.clone(), &live)).dry_run())
                .await
                .map_err(Setback::Refused)?;
            live = self
                .api
                .json(Call::merge_patch(path, &conditional(json!({"metadata": {"managedFields": managers}}), &live)))
                .await?;
        }
        match self.write(Call::apply(path, &conditional(object, &live)), note).await {
            Err(error) if is_immutable(&error) && self.work.recreate == Recreate::Allowed && owner == Owner::Us => {
                self.recreate(path, &live).await
            }
            other => Ok(other?),
        }
    }

    /// The HorizontalPodAutoscaler that has taken over a count that Git states.
    async fn autoscaler(&self, wanted: &Value, live: &Value) -> Result<Option<String>, ApiError> {
        if wanted["spec"].get("replicas").is_none()
            || !fields::may_be_autoscaled(live)
            || self.identity.namespace.is_empty()
        {
            return Ok(None);
        }
        let path =
            format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers", encode(&self.identity.namespace));
        let list = self
            .api
            .json(Call::get(path))
            .await
            .or_else(|error| if error.code == 403 { Ok(Value::Null) } else { Err(error) })?;
        let targets_it = |hpa: &&Value| {
            let target = &hpa["spec"]["scaleTargetRef"];
            target["kind"] == *self.identity.kind.kind && target["name"] == *self.identity.name
        };
        Ok(items(&list["items"]).iter().find(targets_it).map(|hpa| text(&hpa["metadata"]["name"]).into()))
    }

    async fn recreate(&self, path: &str, live: &Value) -> Result<Effect, Setback> {
        // The server validates before it notices that the name is taken, so 409 means that the new object is sound.
        let (object, generated) = self.unmasked(self.work.manifest.object())?;
        match self
            .api
            .json(Call::with_body(Method::POST, self.served.collection(&self.identity.namespace), &object).dry_run())
            .await
        {
            Ok(_) | Err(ApiError { code: 409, .. }) => {}
            Err(error) => return Err(error.into()),
        }
        if !generated.is_empty() {
            let hint = "rename it, or delete it by hand to get new values";
            return Err(Failure::lasting(
                format!("{IMMUTABLE}, and creating it anew would lose its generated values"),
                hint,
            )
            .into());
        }
        remove::delete(&self.api, path, live).await?;
        tracing::info!(cluster = %self.api.cluster.name, "deleted {} to create it anew", self.identity);
        Err(Setback::Stale)
    }

    fn explain(&self, error: &ApiError) -> Failure {
        let is_about_access = matches!(error.code, 401 | 403) && error.message.contains("cannot patch resource");
        let is_secret =
            self.identity.kind.is_secret() || self.work.manifest.is_sealed || self.work.manifest.is_generated;
        let cause = if is_secret && !is_about_access { error.without_values() } else { error.message.clone() };
        match self.work.recreate {
            _ if error.message.contains("duplicate entries for key") => {
                Failure::lasting(cause, "remove the repeated entry: server-side apply does not allow it")
            }
            _ if error.message.contains("failed to create typed patch object") => {
                Failure::lasting(cause, "correct the field's name or type")
            }
            _ if !is_immutable(error) && error.is_transient() => Failure::passing(cause, "it will be tried again"),
            _ if !is_immutable(error) => {
                Failure::lasting(cause, "correct the manifest, or the member's policy or permissions")
            }
            Recreate::NeedsApproval => {
                let hint = "recreating it loses data; approve with `sync --allow-prune` or the trailer `Flotilla-Prune: approve`";
                Failure::lasting(format!("{IMMUTABLE}, and the prune brake holds its recreation: {cause}"), hint)
            }
            _ => {
                let hint = "revert the field, rename the object, or annotate it `flotilla.dev/recreate: \"true\"` to delete and create it";
                Failure::lasting(format!("{IMMUTABLE}: {cause}"), hint)
            }
        }
    }
}

/// A generated value is set once. A field that an upgrade adds has none yet, and takes the new one.
fn keep_generated(object: &mut Value, live: &Value, pointers: &[String]) {
    for pointer in pointers {
        let kept = json::counterpart(object, live, pointer).cloned();
        object.pointer_mut(pointer).zip(kept).into_iter().for_each(|(field, kept)| *field = kept);
    }
}

enum Setback {
    /// The object is not as it was thought to be.
    Stale,
    Refused(ApiError),
    Failed(Failure),
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// Makes a write fail with 409 unless the object is still exactly `live`.
pub fn conditional(mut body: Value, live: &Value) -> Value {
    map_at(&mut body, &["metadata"])
        .extend(["uid", "resourceVersion"].map(|key| (key.to_owned(), live["metadata"][key].clone())));
    body
}

fn is_immutable(error: &ApiError) -> bool {
    let phrases = [
        "immutable",
        "may not change once set",
        "cannot change roleRef",
        "updates to statefulset spec",
        "pod updates may not change",
        "are forbidden",
        "may not be changed",
    ];
    error.code == 422
        && !error.message.contains("metadata.uid")
        && phrases.iter().any(|phrase| error.message.contains(phrase))
}
