//! Filling in a CRD's defaults, as the server does before admission.

use serde_json::Value;

use crate::json::entries;

pub fn apply_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(list) => {
            for item in list {
                apply_defaults(item, &schema["items"]);
            }
        }
        Value::Object(map) => {
            for (key, property) in entries(&schema["properties"]) {
                // A null counts as absent unless the schema allows it.
                if property["nullable"] != true && map.get(key).is_some_and(Value::is_null) {
                    map.remove(key);
                }
                if let Some(default) = property.get("default") {
                    map.entry(key).or_insert_with(|| default.clone());
                }
            }
            for (key, field) in map {
                apply_defaults(field, schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]));
            }
        }
        _ => {}
    }
}
