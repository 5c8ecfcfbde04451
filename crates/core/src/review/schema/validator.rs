//! Checking one value against one OpenAPI schema: types, unknown and required fields, enums and bounds.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::json::{entries, items, text};
use crate::problem::{Findings, closest};
use crate::vault::is_masked;

const PRESERVES_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// An object with no properties is free-form, and `required` is not checked.
    BuiltIn,
    Crd,
}

pub(super) struct Validator<'a> {
    /// What `$ref` refers to.
    pub definitions: &'a Map<String, Value>,
    pub dialect: Dialect,
    pub findings: &'a mut Findings,
}

impl Validator<'_> {
    pub fn check(&mut self, value: &Value, schema: &Value, path: &str) {
        // A mask is text, whatever it stands for.
        if value.is_null() || is_masked(text(value)) {
            return;
        }
        let schema = resolve(schema, self.definitions);
        let is_free_form = schema.get("properties").is_none() && schema.get("additionalProperties").is_none();
        let (fits, wanted) = match text(&schema["type"]) {
            _ if schema["x-kubernetes-int-or-string"] == true => {
                (value.is_number() || value.is_string(), "a number or text")
            }
            "object" if is_free_form && self.dialect == Dialect::BuiltIn => return,
            "object" => (value.is_object(), "a map"),
            "array" => (value.is_array(), "a list"),
            "string" => (value.is_string(), "text"),
            "integer" => (value.is_i64() || value.is_u64(), "a whole number"),
            "number" => (value.is_number(), "a number"),
            "boolean" => (value.is_boolean(), "true or false"),
            _ => return,
        };
        if !fits {
            let lacks_quotes = wanted == "text" && !value.is_object() && !value.is_array();
            let hint = if lacks_quotes { "put the value in quotes" } else { "check its quotes and indentation" };
            self.findings.error(path, format!("must be {wanted}"), hint);
            return;
        }
        self.check_bounds(value, schema, path);
        self.check_items(value, schema, path);
        self.check_fields(value, schema, path);
        if self.dialect == Dialect::Crd {
            self.check_required(value, schema, path);
        }
    }

    fn check_bounds(&mut self, value: &Value, schema: &Value, path: &str) {
        if schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
            self.findings.error(path, "not an allowed value", format!("use one of {}", schema["enum"]));
        }
        let Some(number) = value.as_f64() else { return };
        if schema["minimum"].as_f64().is_some_and(|minimum| number < minimum) {
            self.findings.error(path, format!("beyond its minimum of {}", schema["minimum"]), "change the value");
        }
        if schema["maximum"].as_f64().is_some_and(|maximum| number > maximum) {
            self.findings.error(path, format!("beyond its maximum of {}", schema["maximum"]), "change the value");
        }
    }

    fn check_items(&mut self, value: &Value, schema: &Value, path: &str) {
        let mut item_schema = Cow::Borrowed(&schema["items"]);
        // A list that preserves unknown fields does so in its items.
        if schema[PRESERVES_UNKNOWN] == true && item_schema.is_object() {
            item_schema.to_mut()[PRESERVES_UNKNOWN] = true.into();
        }
        for (index, item) in items(value).iter().enumerate() {
            self.check(item, &item_schema, &format!("{path}[{index}]"));
        }
    }

    fn check_fields(&mut self, value: &Value, schema: &Value, path: &str) {
        let is_embedded_object = schema["x-kubernetes-embedded-resource"] == true;
        for (key, field) in entries(value) {
            if is_embedded_object && ["apiVersion", "kind", "metadata"].contains(&key.as_str()) {
                continue;
            }
            if let Some(field_schema) = schema["properties"].get(key).or(schema.get("additionalProperties")) {
                self.check(field, field_schema, &child(path, key));
            } else if schema[PRESERVES_UNKNOWN] != true {
                let hint = match closest(key, entries(&schema["properties"]).map(|(name, _)| name.as_str())) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "check its spelling and indentation".into(),
                };
                self.findings.error(child(path, key), "unknown field", hint);
            }
        }
    }

    fn check_required(&mut self, value: &Value, schema: &Value, path: &str) {
        for key in items(&schema["required"]).iter().map(text) {
            let has_default = schema["properties"][key].get("default").is_some();
            let is_standard = path.is_empty() && ["apiVersion", "kind", "metadata", "status"].contains(&key);
            if value.get(key).is_none() && !has_default && !is_standard {
                self.findings.error(child(path, key), "required", "add it");
            }
        }
    }
}

/// Follows a `$ref`, if the schema is one.
fn resolve<'a>(schema: &'a Value, definitions: &'a Map<String, Value>) -> &'a Value {
    let reference = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
    reference.and_then(|reference| definitions.get(reference.rsplit('/').next()?)).unwrap_or(schema)
}

fn child(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}
