//! The JSON in a member's inventory and writer record.
//!
//! Other releases read and write the same ConfigMaps, so no name here may change. `stored.json` has recorded examples.

use std::collections::BTreeMap;

use flotilla_core::api::checkpoint::Checkpoint;
use flotilla_core::api::is_default;
use flotilla_core::api::marks::Stamp;
use flotilla_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The keys in the ConfigMaps' `data`.
pub const INVENTORY_KEY: &str = "inventory.json";
pub const WRITER_KEY: &str = "writer.json";
/// The key in `binaryData` of an inventory that is too large for `data`. The value is its JSON, as a Zstandard frame.
pub const COMPRESSED_INVENTORY_KEY: &str = "inventory.json.zst";

/// The formats that this release writes, and the newest that it understands.
pub const INVENTORY_FORMAT: u32 = 1;
pub const WRITER_FORMAT: u32 = 1;
/// All that `data` says beside a compressed inventory, so that a release that cannot read one leaves it alone.
pub const COMPRESSED_INVENTORY_FORMAT: u32 = 2;

/// Indented and with sorted keys, for people who read the ConfigMap.
pub fn to_text(value: &impl Serialize) -> String {
    format!("{:#}", json!(value))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    pub format: u32,
    pub source: String,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub braked_total: usize,
    pub kinds: BTreeMap<String, String>,
    pub jobs: BTreeMap<String, Job>,
    #[serde(rename = "notes", skip_serializing_if = "is_default")]
    pub checkpoint: Checkpoint,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub run: String,
    pub stamp: Stamp,
    pub failed: bool,
    pub status: Value,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WriterRecord {
    pub format: u32,
    pub writer: Writer,
    pub renewed_at: Timestamp,
    pub is_released: bool,
    pub commit: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Writer {
    pub id: String,
    pub command: String,
    pub host: String,
    pub pid: u32,
    pub process_table: String,
    pub since: Timestamp,
    pub lease_seconds: u64,
    pub source: String,
}
