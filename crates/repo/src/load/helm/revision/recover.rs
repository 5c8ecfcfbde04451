//! Reads the draws of a release that has no record out of its live objects.
//!
//! Takes a render with new draws, which shows where each goes, and returns those that the member has in the same spots.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::release_record::Draw;
use flotilla_core::json::{items, text};
use flotilla_core::time::Timestamp;
use serde_json::{Value, json};

use super::keep::Kept;
use super::traced::Traced;
use crate::load::helm::calls::draws::{Drawn, LOST_KEY, class_of, key_of, signer_digest};
use crate::load::helm::fields::text_before;
use crate::load::helm::instrument::functions::Class;
use crate::load::helm::template::Objects;

/// Enough to find a password in a file, and little enough to leave out most of what may have changed around it.
const CONTEXT_LENGTH: usize = 24;
/// How a certificate's DER form starts its subject key identifier, which is the 20 bytes after these.
const KEY_IDENTIFIER_START: [u8; 7] = [0x55, 0x1d, 0x0e, 0x04, 0x16, 0x04, 0x14];
const TEXT_TAGS: [u8; 2] = [0x0c, 0x13];
const HOST_TAG: u8 = 0x82;
const ADDRESS_TAG: u8 = 0x87;

/// The live objects, by the identities that the render has for them.
pub struct Live {
    pub objects: Objects,
    pub traced: Traced,
}

/// `calls` are the draws of `new`.
pub fn draws(new: &Traced, calls: &[Drawn], live: &Live) -> Kept {
    let mut recovered: BTreeMap<usize, Draw> = BTreeMap::new();
    for (index, call) in calls.iter().enumerate() {
        let draw = match class_of(&call.draw) {
            Class::Password => {
                part(new, index, "", live).map(|(value, _)| Draw { value: value.into(), ..call.draw.clone() })
            }
            Class::Certificate(_) => certificate(new, index, calls, live, &recovered),
            // Only hashing it again would tell whether it is of the same password.
            Class::Hash => None,
        };
        recovered.extend(draw.map(|draw| (index, draw)));
    }
    recovered.into_values().map(|draw| (key_of(&draw), draw)).collect()
}

/// With the time at which its object was created. A Secret's word counts before any other's.
fn part(new: &Traced, draw: usize, part: &str, live: &Live) -> Option<(String, Timestamp)> {
    let is_meant = |index: &usize| new.spots[*index].draw == draw && new.spots[*index].part == part;
    let mut own: Vec<_> = (0..new.spots.len()).filter(is_meant).collect();
    own.sort_by_key(|index| !new.fields[new.spots[*index].field].identity.kind.is_secret());
    own.into_iter().find_map(|index| {
        let spot = &new.spots[index];
        let field = &new.fields[spot.field];
        let before = text_before(&new.spots, index, &new.fields, CONTEXT_LENGTH);
        let is_first = spot.span.start == before.len();
        let found = between(
            live.traced.text_at(&field.place)?,
            (before, is_first),
            spot.span.len(),
            &field.text[spot.span.end..],
        )?;
        let created = text(&live.objects.get(&field.identity)?["metadata"]["creationTimestamp"]).parse().ok()?;
        Some((spot.form.undo(found)?, created))
    })
}

/// What a live text has where a new one has `length` bytes between `before` and `after`.
fn between<'a>(live: &'a str, (before, is_first): (&str, bool), length: usize, after: &str) -> Option<&'a str> {
    let rest = if is_first {
        live.strip_prefix(before)?
    } else if live.matches(before).count() == 1 {
        live.split_once(before)?.1
    } else {
        return None;
    };
    let found = if let Some(whole) = rest.strip_suffix(after).filter(|found| after.is_empty() || found.len() == length)
    {
        whole
    } else if rest.get(length..).is_some_and(|following| following.chars().next() == after.chars().next()) {
        &rest[..length]
    } else {
        rest.split_once(&after[..after.floor_char_boundary(CONTEXT_LENGTH)])?.0
    };
    // At the end of a longer text, more may follow that is no part of it.
    let is_whole_field = is_first && before.is_empty() && after.is_empty();
    let is_plausible = is_whole_field || found.len() == length || found.starts_with("-----BEGIN ");
    (is_plausible && !found.is_empty()).then_some(found)
}

/// `None` unless the live certificate is for the same names, and is signed by the authority that is kept with it.
fn certificate(
    new: &Traced,
    draw: usize,
    calls: &[Drawn],
    live: &Live,
    recovered: &BTreeMap<usize, Draw>,
) -> Option<Draw> {
    let call = &calls[draw];
    let (certificate, drawn_at) = part(new, draw, "Cert", live)?;
    let der = der_of(&certificate)?;
    if call.draw.function.ends_with("WithKey") || !has_names(&der, &call.arguments) {
        return None;
    }
    let mut signer = String::new();
    if let Some(mut authority) = call.authority() {
        if let Some(drawn) = calls.iter().position(|other| other.draw.value == *authority) {
            authority = &recovered.get(&drawn)?.value;
        }
        if !contains(&der, &key_identifier(authority)?) {
            return None;
        }
        signer = signer_digest(std::slice::from_ref(authority));
    }
    let key = part(new, draw, "Key", live).map_or(LOST_KEY.into(), |(key, _)| key);
    Some(Draw { value: json!({"Cert": certificate, "Key": key}), signer, drawn_at, ..call.draw.clone() })
}

/// The arguments start with the common name, and for all but an authority go on with addresses and host names. In DER
/// each has a tag and its length before it.
fn has_names(der: &[u8], arguments: &[Value]) -> bool {
    let has = |tag: u8, bytes: &[u8]| contains(der, &[&[tag, bytes.len() as u8], bytes].concat());
    let list = |index: usize| arguments.get(index).map_or(&[][..], items).iter().map(text);
    let common_name = arguments.first().map_or("", text).as_bytes();
    let has_address = |address: &str| match address.parse() {
        Ok(IpAddr::V4(address)) => has(ADDRESS_TAG, &address.octets()),
        Ok(IpAddr::V6(address)) => has(ADDRESS_TAG, &address.octets()),
        Err(_) => false,
    };
    (common_name.is_empty() || TEXT_TAGS.into_iter().any(|tag| has(tag, common_name)))
        && list(1).all(has_address)
        && list(2).all(|host| has(HOST_TAG, host.as_bytes()))
}

fn der_of(pem: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(pem.lines().filter(|line| !line.starts_with("-----")).collect::<String>()).ok()
}

/// Each certificate that an authority has signed has this too.
fn key_identifier(authority: &Value) -> Option<Vec<u8>> {
    let der = der_of(text(&authority["Cert"]))?;
    let start = der.windows(KEY_IDENTIFIER_START.len()).position(|bytes| bytes == KEY_IDENTIFIER_START)?;
    Some(der[start + KEY_IDENTIFIER_START.len()..].get(..20)?.to_vec())
}

fn contains(bytes: &[u8], wanted: &[u8]) -> bool {
    bytes.windows(wanted.len()).any(|window| window == wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_has_only_its_whole_names() {
        let der = rcgen::generate_simple_self_signed(["www.example.com".into(), "10.0.0.1".into()])
            .unwrap()
            .cert
            .der()
            .to_vec();
        let has = |addresses: Value, hosts: Value| has_names(&der, &["".into(), addresses, hosts]);
        assert!(has(json!(["10.0.0.1"]), json!(["www.example.com"])));
        assert!(!has(json!(null), json!(["example.com"])) && !has(json!(["10.0.0.2"]), json!(null)));
    }

    #[test]
    fn a_value_is_found_only_where_the_text_around_it_says_so() {
        assert_eq!(between("any length", ("", true), 5, ""), Some("any length"));
        assert_eq!(between("pg://app:AAAAA@old", ("pg://app:", true), 5, "@new"), Some("AAAAA"));
        assert_eq!(between("a: 1\npw: AAAAA\nb: 2", ("pw: ", false), 5, "\nb: 3"), Some("AAAAA"));
        assert_eq!(between("pg://bob:AAAAA@old", ("pg://app:", true), 5, "@old"), None);
        assert_eq!(between("pw: AAAAA\npw: BBBBB", ("pw: ", false), 5, ""), None);
        assert_eq!(between("pw: AAAAA\nmore: 1", ("pw: ", true), 5, ""), None);
        assert_eq!(between("pw: éééé", ("pw: ", true), 5, "é"), None);
        assert_eq!(between("", ("", true), 5, ""), None);
    }
}
