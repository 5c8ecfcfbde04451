//! Field-level differences between two manifests. A Secret's values never leave this file.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use similar::ChangeTag;

use super::long_lines;
use crate::api::identity::GroupKind;
use crate::api::marks;
use crate::json::{entries, is_blank, items, remove_key};
use crate::problem::printable;
use crate::yaml;

const HIDDEN: &str = "(hidden)";
/// One field shows at most this much. `render` has the rest.
const LINE_LIMIT: usize = 200;
const CONTEXT_LINES: usize = 2;
const HOOK_PATH: &str = "(hook)";
/// The labels in which charts repeat their own version, or their application's.
const VERSION_LABELS: [&str; 3] = ["helm.sh/chart", "app.kubernetes.io/version", "chart"];

#[derive(Clone, PartialEq, Serialize)]
pub struct Field {
    /// Such as `spec.template.spec.containers[app].image`. Empty for a whole new object.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<Value>,
}

/// The object without the marks that every manifest has.
fn without_marks(mut object: Value) -> Value {
    for (map, keys) in [("labels", &[marks::FLEET][..]), ("annotations", &[marks::DIGEST, marks::STAMP])] {
        for key in keys {
            remove_key(&mut object, &format!("/metadata/{map}"), key);
        }
        if entries(&object["metadata"][map]).next().is_none() {
            remove_key(&mut object, "/metadata", map);
        }
    }
    object
}

/// Keeps the keys and hides every value, except in the parts of a Secret that cannot hold one.
fn hide(path: &str, value: &mut Value) {
    let is_public = ["apiVersion", "kind", "type", "immutable", "metadata.name", "metadata.namespace"].contains(&path)
        || path.starts_with("metadata.labels");
    match value {
        _ if is_public => {}
        Value::Object(map) if ["", "metadata", "metadata.annotations", "data", "stringData"].contains(&path) => {
            for (key, field) in map {
                hide(&child(path, key), field);
            }
        }
        _ => *value = HIDDEN.into(),
    }
}

/// A manifest as YAML, with a Secret's values hidden.
pub fn shown(mut object: Value) -> String {
    if GroupKind::of(&object).is_secret() {
        hide("", &mut object);
    }
    yaml::write(&object)
}

/// What `live` has in the fields that `wanted` states. The rest is the server's or somebody else's.
pub fn stated_part(live: &Value, wanted: &Value) -> Value {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => {
            let mut stated = serde_json::Map::new();
            for (key, field) in wanted {
                if let Some(own) = live.get(key) {
                    stated.insert(key.clone(), stated_part(own, field));
                } else if is_blank(field) {
                    // The server drops blank values, which is no difference.
                    stated.insert(key.clone(), field.clone());
                }
            }
            Value::Object(stated)
        }
        (Value::Array(live), Value::Array(wanted)) if names(wanted).is_some() && names(live).is_some() => wanted
            .iter()
            .filter_map(|item| Some(stated_part(live.iter().find(|own| own["name"] == item["name"])?, item)))
            .collect(),
        (Value::Array(live), Value::Array(wanted)) if live.len() == wanted.len() => {
            live.iter().zip(wanted).map(|(own, item)| stated_part(own, item)).collect()
        }
        _ => live.clone(),
    }
}

/// The fields that differ. With no `before`, one field for the whole object.
pub fn fields(before: Option<Value>, after: Value) -> Vec<Field> {
    let is_secret = GroupKind::of(&after).is_secret();
    let mut found = Vec::new();
    walk(before.map(without_marks).as_ref(), Some(&without_marks(after)), String::new(), &mut found);
    if is_secret {
        for Field { path, before, after } in &mut found {
            for value in [before, after].into_iter().flatten() {
                hide(path, value);
            }
        }
    }
    found
}

fn child(path: &str, key: &str) -> String {
    if key.contains(['.', ' ', '[']) {
        format!("{path}[{}]", json!(key))
    } else if path.is_empty() {
        key.into()
    } else {
        format!("{path}.{key}")
    }
}

/// The names of a list's items, if each has its own.
fn names(list: &[Value]) -> Option<Vec<&str>> {
    let names: Vec<_> = list.iter().map(|item| item["name"].as_str()).collect::<Option<_>>()?;
    (names.iter().collect::<BTreeSet<_>>().len() == names.len()).then_some(names)
}

fn walk(before: Option<&Value>, after: Option<&Value>, path: String, found: &mut Vec<Field>) {
    if before == after {
        return;
    }
    if let (Some(Value::Object(before)), Some(Value::Object(after))) = (before, after) {
        for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            walk(before.get(key), after.get(key), child(&path, key), found);
        }
    } else if let (Some(Value::Array(before)), Some(Value::Array(after))) = (before, after)
        && let Some(pairs) = pair_items(before, after)
    {
        for pair in pairs {
            walk(pair.before, pair.after, format!("{path}[{}]", pair.label), found);
        }
    } else {
        found.push(Field { path, before: before.cloned(), after: after.cloned() });
    }
}

/// One item of a list, before and after a change.
struct ItemPair<'a> {
    /// The item's name or index.
    label: String,
    before: Option<&'a Value>,
    after: Option<&'a Value>,
}

/// Pairs items by name if they have names, and else by index. `None` if the lists are to be shown whole.
fn pair_items<'a>(before: &'a [Value], after: &'a [Value]) -> Option<Vec<ItemPair<'a>>> {
    match (names(before), names(after)) {
        (Some(old), Some(new)) => {
            // Order matters in lists such as `env`, so a reordering is shown whole.
            if old.iter().filter(|name| new.contains(name)).ne(new.iter().filter(|name| old.contains(name))) {
                return None;
            }
            let pair = |name: &&str| ItemPair {
                label: name.to_string(),
                before: before.iter().find(|item| item["name"] == *name),
                after: after.iter().find(|item| item["name"] == *name),
            };
            let added = new.iter().filter(|name| !old.contains(name));
            Some(old.iter().chain(added).map(pair).collect())
        }
        (None, None) if before.len() == after.len() => {
            let pair = |index: usize| ItemPair {
                label: index.to_string(),
                before: before.get(index),
                after: after.get(index),
            };
            Some((0..before.len()).map(pair).collect())
        }
        _ => None,
    }
}

/// A value as the lines to compare.
fn as_text(value: Option<&Value>) -> String {
    match value {
        None => String::new(),
        Some(Value::String(text)) if text.contains('\n') || text == HIDDEN => {
            format!("{}\n", text.trim_end_matches('\n'))
        }
        Some(value) if entries(value).next().is_some() || !items(value).is_empty() => yaml::write(value),
        Some(scalar) => format!("{scalar}\n"),
    }
}

impl Field {
    /// A hook changes with its release, even if none of its fields does.
    pub fn hook() -> Self {
        Self { path: HOOK_PATH.into(), before: None, after: Some("runs if this change is one of its events".into()) }
    }

    pub(super) fn is_hook(&self) -> bool {
        self.path == HOOK_PATH
    }

    /// A pod template's labels do not count, since a change to them restarts the pods.
    pub(super) fn is_version_label(&self) -> bool {
        let is_replaced = self.before.is_some() && self.after.is_some();
        is_replaced && VERSION_LABELS.iter().any(|key| self.path == child("metadata.labels", key))
    }

    /// The change as lines of a diff. Each starts with a space, `-` or `+`.
    pub fn lines(&self) -> Vec<String> {
        let before = as_text(self.before.as_ref());
        let after = as_text(self.after.as_ref());
        let mut lines = Vec::new();
        if !self.path.is_empty() {
            lines.push(format!("  {}", long_lines::cut_in_the_middle(&self.path)));
        }
        if before == after {
            let note =
                if before.contains(HIDDEN) { "(changed; the value is hidden)" } else { "(only line ends changed)" };
            lines.push(format!("+   {note}"));
        }
        let difference = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&before, &after);
        for (index, hunk) in difference.grouped_ops(CONTEXT_LINES).iter().enumerate() {
            if index > 0 {
                lines.push("    …".into());
            }
            for operation in hunk {
                let run =
                    difference.iter_changes(operation).map(|line| (line.tag(), line.value().trim_end_matches('\n')));
                push_run(&run.collect::<Vec<_>>(), &mut lines);
            }
        }
        if lines.len() > LINE_LIMIT {
            let more = lines.drain(LINE_LIMIT..).count();
            lines.push(format!("    … and {more} more lines"));
        }
        lines.iter().map(|line| printable(line)).collect()
    }
}

/// Adds lines that stay, go, come or replace each other. A long one is cut around where it differs from its like.
fn push_run(run: &[(ChangeTag, &str)], lines: &mut Vec<String>) {
    for &(tag, line) in run {
        // Lines beyond the limit are only counted.
        if lines.len() >= LINE_LIMIT || !long_lines::is_long(line) {
            lines.push(format!("{tag}   {line}"));
            continue;
        }
        let opposite = run.iter().filter(|(other_tag, _)| *other_tag != tag).map(|(_, other)| *other);
        let cut = match long_lines::most_alike(line, &Vec::from_iter(opposite.take(LINE_LIMIT))) {
            Some(other) => long_lines::cut_around_difference(line, other),
            None => long_lines::cut_in_the_middle(line),
        };
        lines.push(format!("{tag}   {cut}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(before: Option<Value>, after: Value) -> String {
        fields(before, after).iter().flat_map(Field::lines).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn list_items_are_followed_by_name() {
        let pod = |env: Value| json!({"spec": {"env": env}});
        let before = pod(json!([{"name": "a", "value": "1"}]));
        let after = pod(json!([{"name": "new"}, {"name": "a", "value": "2"}]));
        assert_eq!(
            lines_of(Some(before), after),
            "  spec.env[a].value\n-   \"1\"\n+   \"2\"\n  spec.env[new]\n+   name: new"
        );
    }

    #[test]
    fn a_long_line_is_cut_around_where_it_differs_from_its_like() {
        let line = |key: &str, word: &str| format!("{key}: {} {word} {}\n", key.repeat(500), key.repeat(500));
        let before = json!({"text": line("a", "first") + &line("b", "second")});
        let after = json!({"text": format!("new\n{}{}", line("a", "FIRST"), line("b", "SECOND"))});
        let lines = lines_of(Some(before), after);
        for part in ["-   a: a", "a first a", "b second b", "+   b: b", "a FIRST a", "b SECOND b"] {
            assert!(lines.contains(part), "{part:?} is not in {lines}");
        }
        assert!(lines.len() < 700, "{lines}");
    }

    #[test]
    fn a_secret_shows_only_which_keys_changed() {
        let secret = |value: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": {"copy": value}}, "stringData": {"key": value, "same": "PLANTED"}, "dta": [value]});
        let created = lines_of(None, secret("PLANTED"));
        let changed = lines_of(Some(secret("PLANTED-1")), secret("PLANTED-2"));
        assert!(!(created + &changed).contains("PLANTED"));
        assert!(
            changed.contains("  stringData.key\n+   (changed; the value is hidden)") && !changed.contains("same"),
            "{changed}"
        );
    }
}
