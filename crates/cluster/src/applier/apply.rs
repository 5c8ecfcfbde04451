//! Bringing one object to its work, by server-side apply.
//!
//! Takes an [`ApplyRequest`] and returns a [`Reply`]. Every write is conditional on the state that it was decided from.
//! If that state has changed, the object is read again and the decision is made again.

use std::sync::Arc;

use flotilla_core::api::marks;
use flotilla_core::json::{self, items, map_at, text};
use flotilla_core::plan::{Recreate, Survey, shrink};
use flotilla_core::problem::Code;
use flotilla_system::scripts::Executor;
use http::Method;
use serde_json::{Value, json};

use super::fields::{self, Owner};
use super::live::LiveObject;
use super::manifest::{self, Unmasked};
use super::messages::{Failure, Outcome};
use super::object::{is_paused, is_terminating};
use super::refusal;
use super::remove;
use super::request::{ApplyRequest, PAUSED, Reply, UNREADABLE, WRITE_ATTEMPTS, Written, conditional};
use super::survey::{OwnedCache, Surveyor};
use crate::client::{Api, ApiError, Call, encode};

/// No object ever has this version. The server ignores it when creating and refuses it when updating,
/// which makes an apply create-only without a read first.
const NO_SUCH_VERSION: &str = "1";

pub async fn run(api: Arc<Api>, executor: Executor, cache: OwnedCache, request: ApplyRequest) -> Reply {
    let path = request.served.path(&request.identity);
    let mut apply = Apply { api, executor, cache, path, request };
    apply.converge().await.unwrap_or_else(|failure| Outcome::failed(failure).into())
}

struct Apply {
    api: Arc<Api>,
    executor: Executor,
    cache: OwnedCache,
    path: String,
    /// `request.live` is replaced whenever the object is read again.
    request: ApplyRequest,
}

/// Why one attempt ended without a reply.
enum AttemptError {
    /// The object is not as it was thought to be.
    Stale,
    Refused(ApiError),
    Failed(Failure),
}

impl From<ApiError> for AttemptError {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}

impl From<Failure> for AttemptError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Apply {
    async fn converge(&mut self) -> Result<Reply, Failure> {
        let mut must_read = self.request.read_first && self.request.live.is_none();
        for _ in 0..WRITE_ATTEMPTS {
            if must_read {
                self.request.live = self.api.find(&self.path).await.map_err(|error| self.explain(&error))?;
            }
            let attempt = match self.request.live.clone() {
                None => self.create().await,
                Some(live) => self.update(live).await,
            };
            match attempt {
                Ok(reply) => return Ok(reply),
                Err(AttemptError::Failed(failure)) => return Err(failure),
                Err(AttemptError::Refused(error)) if !refusal::is_conflict(&error) => return Err(self.explain(&error)),
                Err(AttemptError::Refused(_) | AttemptError::Stale) => must_read = true,
            }
        }
        Err(Failure::transient(
            Code::ApplyFailed,
            "the object keeps changing while Flotilla writes it",
            "it will be tried again",
        ))
    }

    async fn create(&self) -> Result<Reply, AttemptError> {
        let call = self.create_only_call()?;
        let result = match self.write(call.clone(), String::new()).await {
            Err(error) if error.code == 404 && error.details["kind"] == "namespaces" => {
                self.create_namespace().await?;
                self.write(call, String::new()).await
            }
            // An aggregated API server may not ignore the version, and then only a read can tell.
            Err(error) if error.code != 409 && error.message.contains("resourceVersion") => {
                if self.api.find(&self.path).await?.is_some() {
                    return Err(AttemptError::Stale);
                }
                let object = self.unmask(self.request.work.manifest.object())?.object;
                self.write(Call::apply(&self.path, &object), String::new()).await
            }
            other => other,
        };
        Ok(result?)
    }

    fn create_only_call(&self) -> Result<Call, Failure> {
        let ApplyRequest { identity, work, .. } = &self.request;
        let manifest = &work.manifest;
        // Most manifests go as they are, with no parse. See `manifest::unmask` for what the rest need.
        let needs_preparing =
            manifest.is_sealed || manifest.is_generated || identity.kind.is_secret() || identity.namespace.is_empty();
        if !needs_preparing && let Some(text) = manifest.text_with(&format!(r#""resourceVersion":"{NO_SUCH_VERSION}""#))
        {
            return Ok(Call::apply_text(&self.path, &identity.kind, &text));
        }
        let mut object = self.unmask(manifest.object())?.object;
        object["metadata"]["resourceVersion"] = NO_SUCH_VERSION.into();
        Ok(Call::apply(&self.path, &object))
    }

    /// For a namespace that Git does not declare. The namespace gets no fleet label, so it is never pruned.
    async fn create_namespace(&self) -> Result<(), ApiError> {
        let name = &*self.request.identity.namespace;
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

    async fn update(&self, mut live: Value) -> Result<Reply, AttemptError> {
        let work = &self.request.work;
        let owner = fields::owner(&live, &self.api.access.fleet);
        if let Some(outcome) = self.reason_to_leave_alone(&live, &owner) {
            return Ok(outcome.into());
        }
        let Unmasked { mut object, generated } = self.unmask(self.with_retained_fields(&live).await?)?;
        keep_generated(&mut object, &live, &generated);

        let mut ignored = work.manifest.ignored.clone();
        let mut note = String::new();
        if let Some(name) = self.autoscaler(&object, &live).await? {
            ignored.push("/spec/replicas".into());
            note = format!("replicas are left to HorizontalPodAutoscaler {name}");
        }
        let is_same_work = json::annotation(&live, marks::DIGEST) == Some(&work.manifest.digest.to_string());
        if owner == Owner::Us && is_same_work && fields::is_intact(&object, &live, &[&ignored[..], &generated].concat())
        {
            return Ok(Reply { object: Some(self.read(&live.to_string())?), ..Outcome::Done(note).into() });
        }

        // Leaving an ignored field out would delete it, if only we ever wrote it.
        json::keep_values(&mut object, &live, &ignored);
        self.check_scale_down(&object, &live)?;
        if owner == Owner::Stranger {
            live = self.take_over_fields(&object, live).await?;
        }
        let may_recreate = work.recreate != Recreate::Never && owner == Owner::Us;
        match self.write(Call::apply(&self.path, &conditional(object, &live)), note).await {
            Err(error) if may_recreate && refusal::is_about_immutable_field(&error) => {
                self.recreate(&live, error).await
            }
            other => Ok(other?),
        }
    }

    /// The outcome to report, if this live object must not be written.
    fn reason_to_leave_alone(&self, live: &Value, owner: &Owner) -> Option<Outcome> {
        if live["metadata"].is_null() {
            return Some(Outcome::failed(Failure::permanent(Code::ApplyFailed, UNREADABLE, "delete it by hand")));
        }
        if is_terminating(live) {
            let hint = "it will be created again once it is gone";
            return Some(Outcome::failed(Failure::transient(
                Code::Terminating,
                "the live object is being deleted",
                hint,
            )));
        }
        match owner {
            Owner::Us | Owner::PartlyUs => {}
            Owner::Stranger if self.request.work.manifest.overwrite => {}
            Owner::OtherFleet(_) | Owner::Stranger if self.request.identity.kind.is_namespace() => {
                return Some(Outcome::Done("it existed already, and is used but not managed".into()));
            }
            Owner::OtherFleet(fleet) => {
                let cause = format!("it belongs to the fleet `{fleet}`");
                return Some(Outcome::failed(Failure::permanent(
                    Code::NotOwned,
                    cause,
                    "remove it from one of the two repositories",
                )));
            }
            Owner::Stranger => {
                let cause = "it exists already and is not managed by Flotilla, so it is left alone";
                let hint = "to adopt it, set `conflictResolution: Overwrite` in its policy";
                return Some(Outcome::failed(Failure::permanent(Code::NotOwned, cause, hint)));
            }
        }
        is_paused(live).then(|| Outcome::Held(PAUSED.into()))
    }

    /// The manifest, after the kind's Retain script or webhook if it has one.
    async fn with_retained_fields(&self, live: &Value) -> Result<Value, Failure> {
        let interpreter = &self.request.interpreter;
        let object = self.request.work.manifest.object();
        if interpreter.retain(&object, live).is_none() {
            return Ok(object);
        }
        let retained = self.executor.settle(|| interpreter.retain(&object, live).unwrap_or(Ok(object.clone()))).await;
        retained.map_err(|cause| {
            Failure::permanent(Code::InterpreterFailed, cause, "the live object stays as it is until this is fixed")
        })
    }

    /// The HorizontalPodAutoscaler that has taken over a count that Git states.
    async fn autoscaler(&self, wanted: &Value, live: &Value) -> Result<Option<String>, ApiError> {
        let identity = &self.request.identity;
        let states_replicas = wanted["spec"].get("replicas").is_some();
        if !states_replicas || !fields::may_be_autoscaled(live) || identity.namespace.is_empty() {
            return Ok(None);
        }
        let path = format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers", encode(&identity.namespace));
        let list = match self.api.json(Call::get(path)).await {
            Err(ApiError { code: 403, .. }) => return Ok(None),
            other => other?,
        };
        let autoscaler = items(&list["items"]).iter().find(|autoscaler| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            target["kind"] == *identity.kind.kind && target["name"] == *identity.name
        });
        Ok(autoscaler.map(|autoscaler| text(&autoscaler["metadata"]["name"]).into()))
    }

    /// Fails if the update would make a StatefulSet delete claims that no approval covers.
    fn check_scale_down(&self, wanted: &Value, live: &Value) -> Result<(), Failure> {
        let Some(approved) = self.request.approved_loss else { return Ok(()) };
        let Some(running) = shrink::claimed_ordinals(live) else { return Ok(()) };
        let mut wanted = wanted.clone();
        // A count that is left out goes back to 1 only if it was ours.
        if wanted["spec"]["replicas"].is_null() && !fields::owns_replicas(live) {
            map_at(&mut wanted, &["spec"]).insert("replicas".into(), live["spec"]["replicas"].clone());
        }
        let lost = shrink::lost_claims(&self.request.identity, &running, &wanted);
        if approved.covers(&lost) {
            return Ok(());
        }
        let hint = "if that is meant, run `flotilla approve`, or scale it down by hand";
        Err(Failure::permanent(Code::WriteHeld, format!("scaling it down would delete {lost}"), hint))
    }

    /// Makes the fields of the tool that deployed the object ours. Returns the live object after that.
    async fn take_over_fields(&self, wanted: &Value, live: Value) -> Result<Value, ApiError> {
        let Some(managers) = fields::after_takeover(&live, wanted) else { return Ok(live) };
        // If the manifest is refused, the object must stay its earlier owner's.
        self.api.json(Call::apply(&self.path, &conditional(wanted.clone(), &live)).dry_run()).await?;
        let patch = conditional(json!({"metadata": {"managedFields": managers}}), &live);
        self.api.json(Call::merge_patch(&self.path, &patch)).await
    }

    /// Deletes the object if that is safe, so that the next attempt creates it.
    async fn recreate(&self, live: &Value, refused_update: ApiError) -> Result<Reply, AttemptError> {
        let ApplyRequest { identity, served, work, recreation, .. } = &self.request;
        let Some(allowance) = recreation else { return Err(refused_update.into()) };
        let surveyor = Surveyor::new(self.api.clone(), allowance.discovery.clone(), self.cache.clone());
        let collateral = surveyor.collateral(live).await?;
        if work.recreate == Recreate::NeedsApproval || !allowance.approved.covers(&collateral) {
            let mut failure = self.explain(&refused_update);
            if !collateral.is_empty() {
                failure.cause += &format!("; recreating it would take along {collateral}");
            }
            let survey = Survey { collateral, refused_update: Some(work.manifest.digest) };
            return Ok(Reply { survey: Some(Box::new(survey)), ..Outcome::failed(failure).into() });
        }
        // The server validates before it notices that the name is taken, so 409 means that the new object is sound.
        let object = self.unmask(work.manifest.object())?.object;
        let trial = Call::with_body(Method::POST, served.collection(&identity.namespace), &object).dry_run();
        match self.api.json(trial).await {
            Ok(_) | Err(ApiError { code: 409, .. }) => {}
            Err(error) => return Err(error.into()),
        }
        remove::delete(&self.api, &self.path, live).await?;
        tracing::info!(cluster = %self.api.cluster.name, "deleted {identity} to create it anew");
        Err(AttemptError::Stale)
    }

    async fn write(&self, call: Call, note: String) -> Result<Reply, ApiError> {
        let stored = self.read(&String::from_utf8_lossy(&self.api.bytes(call).await?))?;
        let written = if self.request.live.is_none() { Written::Created } else { Written::Updated };
        Ok(Reply { outcome: Outcome::Done(note), object: Some(stored), written: Some(written), survey: None })
    }

    fn read(&self, text: &str) -> Result<LiveObject, ApiError> {
        let ApplyRequest { identity, served, .. } = &self.request;
        let live = LiveObject::read(text, &identity.kind, &served.api_version, &self.api.access.fleet)?;
        Ok(live.sharing_name_with(identity))
    }

    fn unmask(&self, object: Value) -> Result<Unmasked, Failure> {
        manifest::unmask(&self.request.identity, &self.request.work, object)
            .map_err(|locked| Failure::permanent(Code::SecretLocked, locked.to_string(), "nothing is written"))
    }

    fn explain(&self, error: &ApiError) -> Failure {
        refusal::explain(error, &self.request.identity, &self.request.work, self.request.live.as_ref())
    }
}

/// Only a dry run has such fields. The member's own render will keep what the live object has in them.
fn keep_generated(object: &mut Value, live: &Value, pointers: &[String]) {
    for pointer in pointers {
        if let Some(kept) = json::counterpart(object, live, pointer)
            && let Some(field) = object.pointer_mut(pointer)
        {
            *field = kept.clone();
        }
    }
}
