//! Properties of selectors, patches, masks and image references.

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::image::Image;
use flotilla_core::api::names::{is_label_key, is_label_value};
use flotilla_core::api::selector::{Expression, LabelSelector, SelectorOperator};
use flotilla_core::digest::Digest;
use flotilla_core::json::{Operator, differences, patch, text};
use flotilla_core::vault::{Cause, Vault, is_masked, mask, pointers, stand_ins, with_length};
use serde_json::{Value, json};

use super::input::split_first_line;

/// A selector that parses has only valid labels, means the same in its long form, and narrows when terms are added.
pub fn selectors(text: &str) {
    let Ok(selector) = text.parse::<LabelSelector>() else { return };
    let mut terms = Vec::new();
    for Expression { key, operator, values } in &selector.match_expressions {
        assert!(is_label_key(key) && values.iter().all(|value| is_label_value(value)), "{key} {values:?}");
        terms.push(match operator {
            SelectorOperator::In => format!("{key} in ({})", values.join(",")),
            SelectorOperator::NotIn => format!("{key} notin ({})", values.join(",")),
            SelectorOperator::Exists => key.clone(),
            SelectorOperator::DoesNotExist => format!("!{key}"),
            SelectorOperator::Gt | SelectorOperator::Lt => panic!("label selectors cannot compare"),
        });
    }
    assert_eq!(terms.join(",").parse().as_ref(), Ok(&selector));
    assert_eq!(terms.is_empty(), text.trim().is_empty(), "only a blank selector selects everything");
    let label = |key: &str| if key == "app" { Some("web") } else { None };
    let each_matches = terms.iter().all(|term| term.parse::<LabelSelector>().is_ok_and(|term| term.matches(label)));
    assert_eq!(selector.matches(label), each_matches);
}

/// A patch changes one place or nothing, and agrees with serde_json's pointers. The input is a pointer, then JSON.
pub fn patches(input: &str) {
    let (pointer, document) = split_first_line(input);
    let Ok(before) = serde_json::from_str::<Value>(document) else { return };
    // Unlike anything in the document, since it is longer than all of it.
    let new = Value::from("n".repeat(input.len() + 1));
    let patched = |operator| {
        let mut after = before.clone();
        match patch(&mut after, operator, pointer, new.clone()) {
            Ok(()) => Some(after),
            Err(_) => {
                assert_eq!(after, before, "a failed patch changes nothing");
                None
            }
        }
    };
    let replaced = patched(Operator::Replace);
    let mut expected = before.clone();
    if !pointer.is_empty()
        && let Some(field) = expected.pointer_mut(pointer)
    {
        *field = new.clone();
        assert_eq!(replaced, Some(expected));
    }
    let removed = patched(Operator::Remove);
    assert_eq!(removed.is_some(), replaced.is_some(), "both need the field to exist");
    for after in [&replaced, &removed, &patched(Operator::Add)].into_iter().flatten() {
        assert_eq!(differences(&before, after).len(), 1, "{after}");
    }
    if let Some(mut removed) = removed {
        assert_eq!(patch(&mut removed, Operator::Add, pointer, new.clone()), Ok(()));
        assert_eq!(Some(removed), replaced, "removing and adding is replacing");
    }
}

/// A mask is found and filled wherever it stands, and its value is hidden wherever it is echoed. The input is the
/// value, the text before its mask, and the text after.
pub fn masks(input: &str) {
    let (secret, rest) = split_first_line(input);
    let (before, after) = split_first_line(rest);
    let masked = with_length(mask(Cause::Sealed, &json!(""), Digest::of_bytes(secret)), secret.len());
    let mut vault = Vault::default();
    vault.put(masked.clone(), &secret.into());

    let mut stand_in = json!([masked]);
    assert_eq!(stand_ins(&mut stand_in, false), Ok(()));
    assert_eq!(text(&stand_in[0]).len(), secret.len().min(0xffff));

    let mut echoed = json!(format!("{before}{secret}{after}"));
    vault.conceal(&mut echoed);
    let is_shown = text(&echoed).split("(hidden)").any(|piece| piece.contains(secret));
    assert!(secret.len() < 4 || !is_shown, "{echoed}");

    // Text that only looks like a mask is refused or left alone.
    let mut stray = json!([rest]);
    let is_stray = Vault::default().reveal(&mut stray).is_err();
    assert_eq!(is_stray, is_masked(rest));
    assert_eq!(stray, json!([rest]));
    let _ = stand_ins(&mut stray, true);

    let field = format!("{before}{masked}{after}");
    // The mask's first letter is a hexadecimal digit too, and may complete another that starts before it.
    if is_masked(&format!("{before}f")) || is_masked(after) {
        return;
    }
    let mut object = json!([field, BASE64_STANDARD.encode(format!("{masked}{after}"))]);
    assert_eq!(pointers(&object, Cause::Sealed), ["/0", "/1"]);
    assert_eq!(vault.narrowed_to(&object), vault);
    assert_eq!(vault.reveal(&mut object), Ok(()));
    assert_eq!(object, json!([format!("{before}{secret}{after}"), BASE64_STANDARD.encode(format!("{secret}{after}"))]));
}

/// A reference prints as it was written, and a new version changes nothing else. The input is a reference, then a
/// version.
pub fn images(input: &str) {
    let (reference, version) = split_first_line(input);
    let Some(mut image) = Image::parse(reference) else { return };
    assert_eq!(image.to_string(), reference);
    let registry = image.registry.clone();
    let repository = image.repository.clone();
    if !image.set_version(version) {
        return assert_eq!(image.to_string(), reference);
    }
    assert_eq!((&image.registry, &image.repository), (&registry, &repository));
    assert_eq!(format!("{}{}", image.tag, image.digest), version);
    // As in Karmada, a digest of any algorithm can be set, though only the known ones parse.
    match Image::parse(&image.to_string()) {
        Some(again) => assert_eq!(again, image),
        None => assert!(!image.digest.is_empty(), "{image}"),
    }
}
