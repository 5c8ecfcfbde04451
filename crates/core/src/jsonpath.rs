//! The part of kubectl's JSONPath that picks one value: `{.a.b[0]}` and `{.list[?(@.type=="X")].value}`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::json::items;

#[derive(Debug)]
enum Step {
    Key(String),
    Index(i64),
    /// The first item of a list whose `field` is this text.
    Where {
        field: String,
        equals: String,
    },
}

#[derive(Debug)]
pub struct JsonPath(Vec<Step>);

static STEP: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"\.(?<key>(?:\\\.|[^.\[\]*\\])+)";
    let filter = r#"\[\?\(@\.(?<field>\w+)\s*==\s*["'](?<value>[^"']*)["']\)\]"#;
    Regex::new(&format!(r"^(?:{key}|\[(?<index>-?\d{{1,9}})\]|{filter})")).expect("a valid pattern")
});

impl JsonPath {
    pub fn parse(path: &str) -> Option<Self> {
        let path = path.trim();
        let inner = path.strip_prefix('{').and_then(|p| p.strip_suffix('}')).unwrap_or(path).trim();
        let mut rest = inner.strip_prefix('$').unwrap_or(inner);
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let found = STEP.captures(rest)?;
            let step = if let Some(key) = found.name("key") {
                Step::Key(key.as_str().replace("\\.", "."))
            } else if let Some(index) = found.name("index") {
                Step::Index(index.as_str().parse().ok()?)
            } else {
                Step::Where { field: found["field"].to_owned(), equals: found["value"].to_owned() }
            };
            steps.push(step);
            rest = &rest[found[0].len()..];
        }
        (!steps.is_empty()).then_some(Self(steps))
    }

    /// The text that the path's filters compare with, which a status must keep for the path to match.
    pub fn filter_values(&self) -> impl Iterator<Item = Value> {
        self.0.iter().filter_map(|step| match step {
            Step::Where { equals, .. } => Some(equals.as_str().into()),
            _ => None,
        })
    }

    pub fn find<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => {
                let list = items(value);
                let from_start = if *index < 0 { index + list.len() as i64 } else { *index };
                list.get(usize::try_from(from_start).ok()?)
            }
            Step::Where { field, equals } => items(value).iter().find(|item| item[field] == **equals),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn picks_keys_indexes_and_filtered_items() {
        let status = json!({"a.b": [1, 2], "conditions": [{"type": "X", "id": 1}, {"type": "Y", "id": 7}]});
        let find = |path| JsonPath::parse(path).unwrap().find(&status).cloned();
        assert_eq!(find(r"{ .a\.b[-1] }"), Some(json!(2)));
        assert_eq!(find(r#"{.conditions[?(@.type=="Y")].id}"#), Some(json!(7)));
        assert_eq!(find(".absent"), None);
        assert!(JsonPath::parse("{.items[*]}").is_none());
    }
}
