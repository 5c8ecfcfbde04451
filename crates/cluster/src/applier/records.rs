//! The ConfigMaps that Flotilla keeps in each member's `kube-system`: the inventory, the writer record and the pause.
//!
//! This module names, reads and writes them. `inventory` and `writer` know what is in them.

use std::collections::BTreeMap;
use std::time::Duration;

use flotilla_core::api::marks::{FIELD_MANAGER, RECORD_PREFIX};
use flotilla_core::problem::clipped;
use http::Method;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use tokio::time::timeout;

use crate::client::api::parse;
use crate::client::{Api, ApiError, Call, encode};

const COLLECTION: &str = "/api/v1/namespaces/kube-system/configmaps";
const LABEL: &str = "flotilla.dev/record-of";
/// The key in the pause's `data`.
pub(super) const NOTE_KEY: &str = "note";
/// How much of a pause's earlier notes is kept.
const NOTE_LIMIT: usize = 1500;
/// The emergency stop matters more than its earlier note.
const NOTE_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RecordKind {
    Inventory,
    Writer,
    /// The emergency stop. Nothing but the writer record is written while this exists.
    Pause,
}

impl RecordKind {
    pub fn name(self, fleet: &str) -> String {
        let kind = match self {
            Self::Inventory => "inventory",
            Self::Writer => "writer",
            Self::Pause => "pause",
        };
        format!("{RECORD_PREFIX}{kind}-{fleet}")
    }

    fn path(self, fleet: &str) -> String {
        format!("{COLLECTION}/{}", self.name(fleet))
    }

    fn config_map(self, fleet: &str, key: &str, text: String) -> ConfigMap {
        let metadata = ObjectMeta {
            name: Some(self.name(fleet)),
            labels: Some(BTreeMap::from([(LABEL.into(), fleet.into())])),
            ..ObjectMeta::default()
        };
        ConfigMap { metadata, data: Some(BTreeMap::from([(key.into(), text)])), ..ConfigMap::default() }
    }
}

/// One of the ConfigMaps, as the server has it.
#[derive(Clone)]
pub(super) struct Record {
    pub name: String,
    pub resource_version: String,
    pub data: BTreeMap<String, String>,
    pub binary_data: BTreeMap<String, ByteString>,
}

impl Record {
    pub fn parse(json: &[u8]) -> Result<Self, ApiError> {
        let ConfigMap { metadata, data, binary_data, .. } = parse(json)?;
        Ok(Self {
            name: metadata.name.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            data: data.unwrap_or_default(),
            binary_data: binary_data.unwrap_or_default(),
        })
    }

    /// Zero if the resource version is not a number.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    pub fn text(&self, key: &str) -> &str {
        self.data.get(key).map_or("", String::as_str)
    }
}

/// A write of one record, which the server refuses unless the record is still as it was last seen.
pub(super) struct RecordWrite {
    pub kind: RecordKind,
    pub key: &'static str,
    pub text: String,
    pub binary_data: Option<BTreeMap<String, ByteString>>,
    /// The resource version to replace. With none, the record is created.
    pub replaces: Option<String>,
}

impl RecordWrite {
    /// Returns the record as stored.
    pub async fn send(self, api: &Api) -> Result<Record, ApiError> {
        let fleet = &api.access.fleet;
        let (method, path) = match self.replaces {
            Some(_) => (Method::PUT, self.kind.path(fleet)),
            None => (Method::POST, COLLECTION.into()),
        };
        let mut config_map = self.kind.config_map(fleet, self.key, self.text);
        config_map.binary_data = self.binary_data;
        config_map.metadata.resource_version = self.replaces;
        let mut call = Call::with_body(method, format!("{path}?fieldManager={FIELD_MANAGER}"), &json!(config_map));
        if self.kind == RecordKind::Writer {
            call = call.for_upkeep();
        }
        Record::parse(&api.bytes(call).await?)
    }
}

pub(super) fn watch_url(fleet: &str) -> String {
    format!("{COLLECTION}?labelSelector={}&", encode(&format!("{LABEL}={fleet}")))
}

pub(super) async fn get(api: &Api, kind: RecordKind) -> Result<Record, ApiError> {
    Record::parse(&api.bytes(Call::get(kind.path(&api.access.fleet))).await?)
}

/// `None` if the record does not exist.
pub(super) async fn find(api: &Api, kind: RecordKind) -> Result<Option<Record>, ApiError> {
    match get(api, kind).await {
        Err(ApiError { code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Sets the emergency stop, or with no note lifts it.
pub async fn set_pause(api: &Api, note: Option<&str>) -> Result<(), ApiError> {
    match note {
        Some(note) => pause(api, note).await,
        None => resume(api).await,
    }
}

/// The note is added to the one that is there, whose reason may still hold.
async fn pause(api: &Api, note: &str) -> Result<(), ApiError> {
    let mut note = note.to_owned();
    if let Ok(Ok(Some(record))) = timeout(NOTE_DEADLINE, find(api, RecordKind::Pause)).await
        && let Some(earlier) = record.data.get(NOTE_KEY)
    {
        note += &format!("; before that, {}", clipped(earlier, NOTE_LIMIT));
    }
    let fleet = &api.access.fleet;
    let config_map = RecordKind::Pause.config_map(fleet, NOTE_KEY, note);
    api.json(Call::apply(&RecordKind::Pause.path(fleet), &json!(config_map))).await?;
    Ok(())
}

async fn resume(api: &Api) -> Result<(), ApiError> {
    let path = RecordKind::Pause.path(&api.access.fleet);
    match api.json(Call::with_body(Method::DELETE, path, &json!({}))).await {
        Ok(_) | Err(ApiError { code: 404, .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
