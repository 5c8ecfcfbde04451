//! Saying what a write would do, from a read alone.

use std::sync::Arc;

use serde_json::Value;

use super::apply::{Effect, for_the_wire, unmasked};
use super::fields::{Owner, owner};
use super::{Api, Failure, Outcome};
use crate::api::identity::Identity;
use crate::api::json::{entries, is_blank, items, keep_values};
use crate::api::quantity::Quantity;
use crate::plan::Work;

const SHOWN_FIELDS: usize = 5;

pub async fn run(api: Arc<Api>, path: String, identity: Identity, work: Work) -> Effect {
    match api.find(&path).await {
        Ok(None) => Outcome::Foreseen("would be created".into()),
        Ok(Some(live)) => compare(&identity, &work, &live, &api.access.fleet),
        Err(error) => Outcome::Failed(Failure::passing(format!("cannot be read: {error}"), "it will be tried again")),
    }
    .into()
}

/// Names fields and never values, which may be a Secret's.
fn compare(identity: &Identity, work: &Work, live: &Value, fleet: &str) -> Outcome {
    let (mut wanted, generated) = unmasked(identity, work, work.manifest.object())
        .unwrap_or_else(|_| (for_the_wire(identity, work.manifest.object()), Vec::new()));
    keep_values(&mut wanted, live, &[&work.manifest.ignored[..], &generated].concat());
    let mut fields = Vec::new();
    unmet(&wanted, live, String::new(), &mut fields);
    let change = match fields.len() {
        0 => "with no change".into(),
        1..=SHOWN_FIELDS => format!("changing {}", fields.join(", ")),
        all => format!("changing {} and {} more", fields[..SHOWN_FIELDS].join(", "), all - SHOWN_FIELDS),
    };
    Outcome::Foreseen(match owner(live, fleet) {
        Owner::Stranger if work.manifest.overwrite => format!("would be adopted, {change}"),
        Owner::Stranger | Owner::OtherFleet(_) if identity.kind.is_namespace() => {
            return Outcome::Done("it exists already, and would be used but not managed".into());
        }
        Owner::Stranger => format!("would be left alone; `conflictResolution: Overwrite` would adopt it, {change}"),
        Owner::OtherFleet(other) => format!("would be left alone, as it belongs to the fleet `{other}`"),
        Owner::Us | Owner::PartlyUs if fields.is_empty() => "would be updated, with no new value".into(),
        Owner::Us | Owner::PartlyUs => format!("would be updated, {change}"),
    })
}

/// The fields that Git states and the live object does not have, Flotilla's own marks aside.
fn unmet(wanted: &Value, live: &Value, path: String, found: &mut Vec<String>) {
    let amount = |value: &Value| serde_json::from_value::<Quantity>(value.clone()).ok();
    let is_resource = ["resources.", ".hard."].iter().any(|part| path.contains(part));
    match wanted {
        Value::Object(_) => {
            for (key, value) in entries(wanted).filter(|(key, _)| !key.starts_with("flotilla.dev/")) {
                unmet(value, &live[key], if path.is_empty() { key.clone() } else { format!("{path}.{key}") }, found);
            }
        }
        Value::Array(list) if list.len() == items(live).len() => list
            .iter()
            .enumerate()
            .for_each(|(index, item)| unmet(item, &live[index], format!("{path}[{index}]"), found)),
        _ if wanted == live || wanted.is_null() || live.is_null() && is_blank(wanted) => {}
        _ if is_resource && amount(wanted).is_some_and(|own| amount(live) == Some(own)) => {}
        _ => found.push(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn defaults_marks_and_spellings_are_no_difference() {
        let wanted = json!({"labels": {"flotilla.dev/fleet": "f"}, "list": [{"image": "b", "resources": {"cpu": "1000m"}}], "v": "1.0", "no": false});
        let live = json!({"list": [{"image": "a", "pull": "Always", "resources": {"cpu": "1"}}], "v": "1"});
        let mut found = Vec::new();
        unmet(&wanted, &live, String::new(), &mut found);
        assert_eq!(found, ["list[0].image", "v"]);
    }
}
