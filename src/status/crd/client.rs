//! The requests that read and write one fleet's status objects.

use flotilla_cluster::client::{Api, ApiError, Call, collection_path, encode, list};
use flotilla_core::json::text;
use flotilla_core::problem::clipped;
use flotilla_core::published::FORMAT_VERSION;
use flotilla_core::time::{self, Timestamp};
use http::Method;
use serde_json::{Value, json};

use super::events::Event;
use super::kinds::{API_VERSION, FLEET_LABEL, Kind};
use super::records::{ObjectKey, Record};
use crate::status::options::StoreOptions;

const EVENT_MESSAGE_LIMIT: usize = 900;

pub struct ObjectClient {
    api: Api,
    namespace: Option<String>,
}

pub struct FleetSync {
    pub path: String,
    pub object: Value,
}

impl ObjectClient {
    pub fn new(options: &StoreOptions) -> Self {
        Self { api: Api::for_host("host", options.access.clone()), namespace: options.namespace.clone() }
    }

    pub fn fleet(&self) -> &str {
        &self.api.access.fleet
    }

    pub fn concurrency(&self) -> usize {
        self.api.access.limits.concurrency
    }

    async fn collection(&self, kind: Kind) -> Result<String, ApiError> {
        let namespace = self.api.namespace_or_own(self.namespace.as_ref()).await?;
        Ok(collection_path(API_VERSION, &kind.plural(), &namespace))
    }

    pub async fn path_of(&self, key: &ObjectKey) -> Result<String, ApiError> {
        Ok(format!("{}/{}", self.collection(key.kind).await?, encode(&key.name)))
    }

    /// The records have no `spec`, and a null `status` if none was written yet.
    pub async fn list(&self, kind: Kind) -> Result<Vec<Record>, ApiError> {
        let selector = encode(&format!("{FLEET_LABEL}={}", self.fleet()));
        let url = format!("{}?labelSelector={selector}&", self.collection(kind).await?);
        let into_record = move |mut object: Value| Record {
            kind,
            name: text(&object["metadata"]["name"]).to_owned(),
            spec: None,
            status: object["status"].take(),
        };
        Ok(list(&self.api, &url, "application/json", into_record).await?.0)
    }

    /// Every fleet that has a FleetSync in the namespace.
    pub async fn fleets(&self) -> Result<Vec<String>, ApiError> {
        let url = format!("{}?", self.collection(Kind::FleetSync).await?);
        let name_of = |object: Value| text(&object["metadata"]["name"]).to_owned();
        Ok(list(&self.api, &url, "application/json", name_of).await?.0)
    }

    /// The FleetSync states the format of all the fleet's objects, so this fails if a newer Flotilla has written them.
    pub async fn fleet_sync(&self) -> Result<Option<FleetSync>, ApiError> {
        let path = format!("{}/{}", self.collection(Kind::FleetSync).await?, self.fleet());
        let Some(object) = self.api.find(&path).await? else { return Ok(None) };
        check_version(&object["status"])?;
        Ok(Some(FleetSync { path, object }))
    }

    /// Fails with 409 if the FleetSync has changed since it was read.
    pub async fn replace_spec(&self, sync: &FleetSync, spec: Value) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"resourceVersion": sync.object["metadata"]["resourceVersion"]}, "spec": spec});
        self.api.json(Call::merge_patch(&sync.path, &patch)).await?;
        Ok(())
    }

    /// Takes one request, once the object exists. Returns a reference to the object, for Events about it.
    pub async fn write(&self, record: &Record, changed_at: Option<Timestamp>) -> Result<Value, ApiError> {
        let Record { kind, name, spec, status } = record;
        let path = self.path_of(&record.key()).await?;
        let header = json!({"apiVersion": API_VERSION, "kind": format!("{kind:?}"), "metadata": {"name": name}});

        let mut object = header.clone();
        object["metadata"]["labels"] = json!({FLEET_LABEL: self.fleet()});
        if let Some(spec) = spec {
            object["spec"] = spec.clone();
        }
        let mut with_status = header;
        with_status["status"] = status.clone();
        if let Some(time) = changed_at {
            with_status["status"]["lastChangeTime"] = json!(time);
        }

        let apply_status = Call::apply(&format!("{path}/status"), &with_status);
        let stored = match self.api.json(apply_status.clone()).await {
            Err(ApiError { code: 404, .. }) => {
                self.api.json(Call::apply(&path, &object)).await?;
                self.api.json(apply_status).await?
            }
            // An object that has lost its label would not be listed, and so be written again and again.
            Ok(stored) if stored["metadata"]["labels"][FLEET_LABEL] != self.fleet() => {
                self.api.json(Call::apply(&path, &object)).await?
            }
            other => other?,
        };
        Ok(json!({
            "apiVersion": API_VERSION,
            "kind": stored["kind"],
            "name": name,
            "namespace": stored["metadata"]["namespace"],
            "uid": stored["metadata"]["uid"],
        }))
    }

    /// An object that is already gone counts as deleted.
    pub async fn delete(&self, path: String) -> Result<(), ApiError> {
        match self.api.json(Call::with_body(Method::DELETE, path, &json!({}))).await {
            Ok(_) | Err(ApiError { code: 404, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Nothing depends on Events, so one that fails is dropped.
    pub async fn emit(&self, involved_object: Value, event: Event) {
        let path = collection_path("v1", "events", text(&involved_object["namespace"]));
        let now = time::now();
        let body = json!({
            "metadata": {"generateName": "flotilla-"},
            "involvedObject": involved_object,
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": clipped(&event.message, EVENT_MESSAGE_LIMIT),
            "source": {"component": "flotilla"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        if let Err(error) = self.api.json(Call::with_body(Method::POST, path, &body)).await {
            tracing::debug!("an Event is lost: {error}");
        }
    }
}

pub fn check_version(status: &Value) -> Result<(), ApiError> {
    match status["formatVersion"].as_u64() {
        Some(found) if found > FORMAT_VERSION.into() => Err(ApiError::unanswered(format!(
            "they are in format {found}, and this Flotilla reads up to {FORMAT_VERSION}; upgrade it"
        ))),
        _ => Ok(()),
    }
}
