//! Saying what applying a work would do, from a read alone. Names fields and never values, which may be secret.

use flotilla_core::api::identity::Identity;
use flotilla_core::api::quantity::Quantity;
use flotilla_core::json::{entries, items, keep_values};
use flotilla_core::plan::Work;
use flotilla_core::problem::Code;
use serde_json::Value;

use super::fields::{Owner, is_same_value, owner};
use super::manifest::{Unmasked, unmask_for_comparison};
use super::messages::{Failure, Outcome};
use super::request::{DiffRequest, Reply};
use crate::client::Api;

const SHOWN_FIELDS: usize = 5;

pub async fn run(api: &Api, DiffRequest { identity, path, work }: DiffRequest) -> Reply {
    let outcome = match api.find(&path).await {
        Ok(None) => Outcome::Foreseen("would be created".into()),
        Ok(Some(live)) => compare(&identity, &work, &live, &api.access.fleet),
        Err(error) => Outcome::failed(Failure::transient(
            Code::NotChecked,
            format!("cannot be read: {error}"),
            "it will be tried again",
        )),
    };
    outcome.into()
}

fn compare(identity: &Identity, work: &Work, live: &Value, fleet: &str) -> Outcome {
    let Unmasked { object: mut wanted, generated } = unmask_for_comparison(identity, work);
    keep_values(&mut wanted, live, &[&work.manifest.ignored[..], &generated].concat());
    let mut fields = Vec::new();
    find_differences(&wanted, live, String::new(), &mut fields);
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

/// Adds the paths of the fields that Git states and the live object does not have, Flotilla's own marks aside.
fn find_differences(wanted: &Value, live: &Value, path: String, found: &mut Vec<String>) {
    match wanted {
        Value::Null => {}
        Value::Object(_) => {
            for (key, value) in entries(wanted).filter(|(key, _)| !key.starts_with("flotilla.dev/")) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                find_differences(value, &live[key], path, found);
            }
        }
        Value::Array(list) if list.len() == items(live).len() => {
            for (index, item) in list.iter().enumerate() {
                find_differences(item, &live[index], format!("{path}[{index}]"), found);
            }
        }
        _ if is_same_value(wanted, live) || is_same_quantity(wanted, live, &path) => {}
        _ => found.push(path),
    }
}

/// The server respells amounts of resources: `1000m` comes back as `1`.
fn is_same_quantity(wanted: &Value, live: &Value, path: &str) -> bool {
    let amount = |value: &Value| serde_json::from_value::<Quantity>(value.clone()).ok();
    let is_resource = ["resources.", ".hard."].iter().any(|part| path.contains(part));
    is_resource && amount(wanted).is_some_and(|wanted| amount(live) == Some(wanted))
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
        find_differences(&wanted, &live, String::new(), &mut found);
        assert_eq!(found, ["list[0].image", "v"]);
    }
}
