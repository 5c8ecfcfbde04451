//! The images that an object starts or stops naming.
//!
//! Any kind counts, since an operator's custom resource names the image that it will run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::facts::ImageChange;
use crate::api::identity::Identity;
use crate::api::image::Image;

/// Each image by the place that names it. A place survives a reordering of containers, variables or flags.
type Images<'a> = BTreeMap<String, &'a str>;

pub(super) fn changes(identity: &Identity, before: &Value, after: &Value) -> Vec<ImageChange> {
    let old = images_in(before);
    let new = images_in(after);
    let old_images = BTreeSet::from_iter(old.values());
    let new_images = BTreeSet::from_iter(new.values());
    let mut pairs = BTreeSet::new();
    for place in old.keys().chain(new.keys()) {
        let pair = (old.get(place), new.get(place));
        let is_change = match pair {
            (Some(before), Some(after)) => before != after,
            // An image that only moves, as when its container is renamed, is no change.
            (Some(before), None) => !new_images.contains(before),
            (None, after) => after.is_some_and(|after| !old_images.contains(after)),
        };
        if is_change {
            pairs.insert(pair);
        }
    }
    let change = |(before, after): (Option<&&str>, Option<&&str>)| ImageChange {
        objects: vec![identity.to_string()],
        before: before.map(ToString::to_string),
        after: after.map(ToString::to_string),
    };
    pairs.into_iter().map(change).collect()
}

fn images_in(object: &Value) -> Images<'_> {
    let mut images = Images::new();
    collect(&object["spec"], "", &mut images);
    images
}

fn collect<'a>(value: &'a Value, place: &str, images: &mut Images<'a>) {
    match value {
        Value::Object(map) => {
            for (key, field) in map {
                collect(field, &format!("{place}/{key}"), images);
            }
        }
        Value::Array(list) => {
            let mut seen = BTreeMap::<String, usize>::new();
            for (index, item) in list.iter().enumerate() {
                let flag = item.as_str().and_then(|argument| argument.split_once('=')).map(|(flag, _)| flag);
                let label = item["name"].as_str().or(flag).map_or(index.to_string(), String::from);
                // A flag can be repeated.
                let repeats = *seen.entry(label.clone()).and_modify(|count| *count += 1).or_default();
                let suffix = if repeats == 0 { String::new() } else { format!("#{repeats}") };
                collect(item, &format!("{place}/{label}{suffix}"), images);
            }
        }
        Value::String(image) if place.ends_with("/image") && !image.is_empty() => {
            images.insert(place.into(), image);
        }
        // Operators are told in a flag or variable which images to start.
        Value::String(text) => {
            let value = text.split_once('=').map_or(text.as_str(), |(_, value)| value);
            if is_full_reference(value) {
                images.insert(place.into(), value);
            }
        }
        _ => {}
    }
}

/// Without its registry and version, an image cannot be told from a path or an address.
fn is_full_reference(text: &str) -> bool {
    let Some(image) = Image::parse(text) else { return false };
    let has_version = !image.tag.is_empty() || !image.digest.is_empty();
    has_version && !image.registry.is_empty()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pairs(before: Value, after: Value) -> Vec<String> {
        let found = changes(&Identity::new("v1", "Pod", "", "a"), &json!({"spec": before}), &json!({"spec": after}));
        let side = |image: &Option<String>| image.clone().unwrap_or("-".into());
        found.iter().map(|change| format!("{} {}", side(&change.before), side(&change.after))).collect()
    }

    #[test]
    fn containers_are_followed_by_name_and_a_renamed_one_is_no_change() {
        let container = |name: &str, image: &str| json!({"name": name, "image": image});
        let before = [container("a", "a:1"), container("b", "b:1"), container("c", "c:1")];
        let after = [container("d", "d:1"), container("renamed", "b:1"), container("a", "a:2")];
        assert_eq!(pairs(json!({"containers": before}), json!({"containers": after})), ["- d:1", "a:1 a:2", "c:1 -"]);
    }

    #[test]
    fn each_value_of_a_repeated_flag_counts() {
        let spec = |tag: &str| json!({"args": [format!("--image=quay.io/a:{tag}"), "--image=quay.io/b:1"]});
        assert_eq!(pairs(spec("1"), spec("2")), ["quay.io/a:1 quay.io/a:2"]);
    }

    #[test]
    fn images_in_flags_and_variables_count_and_addresses_do_not() {
        let spec = |tag: &str, first: &[&str]| {
            let flags = [format!("--reloader=quay.io/reloader:{tag}"), format!("--peer=db.example.com:{tag}")];
            let args: Vec<_> = first.iter().map(ToString::to_string).chain(flags).collect();
            let env = json!([{"name": "PROXY", "value": format!("quay.io/proxy:{tag}")},
                {"name": "URL", "value": format!("https://example.com/a:{tag}")}]);
            json!({"args": args, "env": env})
        };
        assert_eq!(
            pairs(spec("1", &[]), spec("2", &["--new"])),
            ["quay.io/proxy:1 quay.io/proxy:2", "quay.io/reloader:1 quay.io/reloader:2"]
        );
    }
}
