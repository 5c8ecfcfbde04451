//! Which part of a live object's status may be published. Operators write passwords and connection strings there.
//!
//! Takes a status, and returns it with only numbers, booleans and the text that [`KeptText`] allows.

use flotilla_core::api::identity::GroupKind;
use flotilla_core::api::kinds;
use flotilla_core::jsonpath::JsonPath;
use flotilla_core::time::Timestamp;
use serde_json::{Map, Value};

/// The longest key, phase or reason that is kept.
const WORD_LIMIT: usize = 100;

/// How much text a status keeps. Numbers and booleans always stay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeptText {
    /// An interpreter picked the fields.
    All,
    /// Kubernetes defines the fields, but a message can quote anything, such as a container's last words.
    NoMessages,
    /// The phase, and each condition's type, status, reason and time.
    PhaseAndConditions,
    /// For an object with secret values: the same where they are single words, and a load balancer's address.
    WordsOnly,
}

impl KeptText {
    /// For an object that has no secret values, and whose status no interpreter has picked.
    pub fn for_kind(kind: &GroupKind) -> Self {
        let is_built_in = kinds::is_namespaced(kind).is_some();
        if is_built_in { Self::NoMessages } else { Self::PhaseAndConditions }
    }

    /// `path` is the keys that lead to the text, with no list indexes.
    fn keeps(self, path: &[&str], text: &str) -> bool {
        match (self, path) {
            (Self::All, _) => true,
            (Self::NoMessages, _) => path.last() != Some(&"message"),
            (Self::PhaseAndConditions, ["phase"]) => is_word(text) || is_phrase(text),
            (_, ["phase"] | ["conditions", "type" | "status" | "reason"]) => is_word(text),
            (_, ["conditions", "lastTransitionTime"] | ["startTime" | "completionTime"]) => {
                text.parse::<Timestamp>().is_ok()
            }
            (Self::WordsOnly, ["loadBalancer", "ingress", "ip" | "hostname"]) => is_word(text),
            _ => false,
        }
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= WORD_LIMIT && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}

/// Such as "Cluster in healthy state". An error that quotes an address or a value has other characters.
fn is_phrase(text: &str) -> bool {
    text.len() <= WORD_LIMIT && text.chars().all(|c| c.is_ascii_alphabetic() || c == ' ')
}

/// `preserved` are the paths of a policy's `statePreservation`, which failover must still be able to follow.
pub fn published(status: &Value, kept_text: KeptText, preserved: &[JsonPath]) -> Value {
    if kept_text == KeptText::All {
        return status.clone();
    }
    let mut preserved_values = Vec::new();
    for path in preserved {
        if let Some(value) = path.find(status) {
            preserved_values.push(value.clone());
        }
        preserved_values.extend(path.filter_values());
    }
    Filter { kept_text, preserved_values }.apply(status, &mut Vec::new()).unwrap_or_default()
}

struct Filter {
    kept_text: KeptText,
    /// What the preserved paths lead to or compare with. These stay whatever `kept_text` says.
    preserved_values: Vec<Value>,
}

impl Filter {
    /// `None` if nothing of `value` stays. `path` is the keys that lead to it.
    fn apply<'a>(&self, value: &'a Value, path: &mut Vec<&'a str>) -> Option<Value> {
        match value {
            Value::Null => None,
            Value::Bool(_) | Value::Number(_) => Some(value.clone()),
            Value::String(text) => {
                let stays = self.kept_text.keeps(path, text) || self.preserved_values.contains(value);
                stays.then(|| value.clone())
            }
            Value::Array(list) => {
                let kept: Vec<_> = list.iter().map(|item| self.apply(item, path)).collect();
                if kept.iter().all(Option::is_none) {
                    return None;
                }
                if self.preserved_values.is_empty() {
                    return Some(kept.into_iter().flatten().collect());
                }
                // A preserved path can name an item by its position, so an empty map takes a dropped item's place.
                Some(kept.into_iter().map(|item| item.unwrap_or_else(|| Value::Object(Map::new()))).collect())
            }
            Value::Object(map) => {
                let mut kept = Map::new();
                for (key, field) in map.iter().filter(|(key, _)| is_word(key)) {
                    path.push(key);
                    if let Some(field) = self.apply(field, path) {
                        kept.insert(key.clone(), field);
                    }
                    path.pop();
                }
                if kept.is_empty() { None } else { Some(Value::Object(kept)) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn database() -> Value {
        json!({
            "uri": "postgres://app:hunter2@db",
            "phase": "Up and running",
            "size": {"ready": 2, "paused": false, "nodes": ["hunter2"], "app:hunter2@db": 1},
            "conditions": [{"type": "Ready", "status": "True", "reason": "Up", "message": "as hunter2"}],
        })
    }

    #[test]
    fn a_custom_kind_keeps_numbers_booleans_the_phase_and_conditions() {
        let mut expected = json!({
            "phase": "Up and running",
            "size": {"ready": 2, "paused": false},
            "conditions": [{"type": "Ready", "status": "True", "reason": "Up"}],
        });
        assert_eq!(published(&database(), KeptText::PhaseAndConditions, &[]), expected);
        expected.as_object_mut().unwrap().remove("phase");
        assert_eq!(published(&database(), KeptText::WordsOnly, &[]), expected);
        let failed = json!({"phase": "Failed: postgres://app:hunter2@db"});
        assert_eq!(published(&failed, KeptText::PhaseAndConditions, &[]), Value::Null);
    }

    #[test]
    fn text_that_someone_chose_stays() {
        assert_eq!(published(&database(), KeptText::All, &[]), database());
        let status = json!({"jobs": [{"type": "W", "id": "a0"}, {"type": "X", "id": "a1", "token": "b2"}]});
        for path in [r#"{.jobs[?(@.type=="X")].id}"#, "{.jobs[1].id}"] {
            let paths = [JsonPath::parse(path).unwrap()];
            let kept = published(&status, KeptText::PhaseAndConditions, &paths);
            assert_eq!(paths[0].find(&kept), Some(&json!("a1")));
            assert!(!kept.to_string().contains("b2") && !kept.to_string().contains("a0"));
        }
    }

    #[test]
    fn a_pod_loses_its_last_words() {
        let ended = |state| json!({"containerStatuses": [{"state": {"terminated": state}}]});
        let status = ended(json!({"reason": "Error", "message": "bad password hunter2"}));
        assert_eq!(published(&status, KeptText::NoMessages, &[]), ended(json!({"reason": "Error"})));
    }
}
