//! Which of the last revision's draws each of a new render's is, and whether any password would be lost.
//!
//! A draw is known best by where it ends up. The order of calls changes with the chart and with its values, and going by
//! that alone would give one user another's password.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::api::release_record::Draw;

use super::sites::{Clue, sites};
use super::traced::Traced;
use crate::load::helm::calls::draws::{DrawKey, class_of, key_of};
use crate::load::helm::fields::{Place, spots};
use crate::load::helm::instrument::functions::Class;
use crate::load::helm::preview::Dependence;

pub type Kept = BTreeMap<DrawKey, Draw>;

pub fn by_key<'a>(draws: impl Iterator<Item = &'a Draw>) -> Kept {
    draws.map(|draw| (key_of(draw), draw.clone())).collect()
}

/// For each draw of `new` that `old` has too, the old one.
pub fn counterparts(old: &Traced, new: &Traced) -> Kept {
    // From the index of a new draw to that of an old one.
    let mut pairs = BTreeMap::new();
    for clue in Clue::ALL {
        let old_sites = sites(old, clue);
        for (site, draw) in sites(new, clue) {
            if let Some(earlier) = old_sites.get(&site) {
                pair(&mut pairs, draw, *earlier);
            }
        }
    }
    for draw in 0..new.draws.len() {
        if let Some(earlier) = same_call(old, new, draw) {
            pair(&mut pairs, draw, earlier);
        }
    }
    // A hash's key follows its password, which is about to become the old one.
    let mut kept = by_key(old.draws.iter().filter(|draw| class_of(draw) == Class::Hash));
    kept.extend(pairs.into_iter().map(|(draw, earlier)| (key_of(&new.draws[draw]), old.draws[earlier].clone())));
    kept
}

fn pair(pairs: &mut BTreeMap<usize, usize>, draw: usize, earlier: usize) {
    if !pairs.values().any(|taken| *taken == earlier) {
        pairs.entry(draw).or_insert(earlier);
    }
}

/// The old draw of the same call, unless it may have been meant for something else.
fn same_call(old: &Traced, new: &Traced, draw: usize) -> Option<usize> {
    let own = &new.draws[draw];
    let earlier = old.draws.iter().rposition(|earlier| key_of(earlier) == key_of(own))?;
    let count =
        |all: &Traced| all.draws.iter().filter(|other| other.file == own.file && other.recipe == own.recipe).count();
    let is_the_only_one = count(old) == 1 && count(new) == 1;
    (is_the_only_one || !new.is_located(draw) && !old.is_located(earlier)).then_some(earlier)
}

/// The old draws that are still in the render, though it has looked them up and not drawn them.
pub fn still_in_use(old: &Traced, new: &Traced) -> Vec<Draw> {
    let found: BTreeSet<_> = spots(old.draws.iter(), &new.fields).iter().map(|spot| spot.draw).collect();
    let draws = found.into_iter().map(|index| &old.draws[index]);
    draws.filter(|draw| new.draws.iter().all(|own| own.value != draw.value)).cloned().collect()
}

/// The fields in which a password would give way to a new one. With `is_recorded`, `old` has all the draws that its
/// fields were made with.
pub fn regenerated(
    old: &Traced,
    new: &Traced,
    is_recorded: bool,
    by_chance: &BTreeMap<Place, Dependence>,
) -> BTreeSet<Place> {
    let is_fresh = |draw: &usize| old.draws.iter().all(|earlier| earlier.value != new.draws[*draw].value);
    let passwords = |all: &Traced| Vec::from_iter((0..all.draws.len()).filter(|draw| all.is_password(*draw)));
    let fresh: Vec<_> = passwords(new).into_iter().filter(is_fresh).collect();
    let fresh_places: BTreeSet<_> =
        fresh.iter().flat_map(|draw| new.places(*draw)).filter(|place| !place.is_metadata()).collect();

    let mut found = BTreeSet::new();
    if !is_recorded {
        found.extend(
            fresh_places.iter().copied().filter(|place| old.text_at(place).is_some_and(|text| !text.is_empty())),
        );
    } else if !fresh_places.is_empty() {
        let in_use: BTreeSet<_> = spots(old.draws.iter(), &new.fields).iter().map(|spot| spot.draw).collect();
        let gone = passwords(old).into_iter().filter(|draw| !in_use.contains(draw));
        // A field that has gone may have been renamed. One that has another value now was given that.
        let is_replaced = |place: &&Place| fresh_places.contains(place) || new.text_at(place).is_none();
        found.extend(gone.flat_map(|draw| old.places(draw)).filter(|place| !place.is_metadata()).filter(is_replaced));
    }

    // Nothing tells which draws a derived field is made of, unless they are the very same as before.
    let hidden_count = |all: &Traced| passwords(all).into_iter().filter(|draw| !all.is_located(*draw)).count();
    let has_other_count = hidden_count(new) > 0 && hidden_count(new) != hidden_count(old);
    let derived = by_chance.iter().filter(|(place, how)| **how == Dependence::Derived && !place.is_metadata());
    let derived: Vec<_> = derived.map(|(place, _)| place).collect();
    let may_have_moved = hidden_count(new) > 1 && derived.iter().any(|place| old.text_at(place).is_none());
    if has_other_count || may_have_moved || fresh.iter().any(|draw| !new.is_located(*draw)) {
        let has_changed = |place: &&Place| old.text_at(place).zip(new.text_at(place)).is_some_and(|(a, b)| a != b);
        found.extend(derived.into_iter().filter(has_changed));
    }
    // A Job that is gone or about to run again has stored nothing under its own name.
    found.into_iter().filter(|place| !place.object.kind.runs_once()).cloned().collect()
}

#[cfg(test)]
mod tests {
    use flotilla_core::api::identity::Identity;
    use serde_json::{Value, json};

    use super::*;
    use crate::load::helm::template::Objects;

    /// One Secret, and draws from one file in this order.
    fn traced(data: Value, values: &[&str]) -> Traced {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": data});
        let draw = |(position, value): (usize, &&str)| Draw {
            function: "randAlpha".into(),
            recipe: value.len().to_string(),
            position,
            value: (*value).into(),
            ..Draw::default()
        };
        let objects = Objects::from([(Identity::of(&secret), secret)]);
        Traced::new(values.iter().enumerate().map(draw).collect(), &objects, "shop")
    }

    fn kept(old: &Traced, new: &Traced) -> Vec<Value> {
        let kept = counterparts(old, new);
        new.draws.iter().map(|draw| kept.get(&key_of(draw)).map_or(Value::Null, |old| old.value.clone())).collect()
    }

    #[test]
    fn each_user_keeps_their_own_password_whatever_the_order_of_calls() {
        let old = traced(json!({"ann": "AAAAA", "bob": "BBBBB"}), &["AAAAA", "BBBBB"]);
        let added = traced(json!({"abe": "VVVVV", "ann": "WWWWW", "bob": "XXXXX"}), &["VVVVV", "WWWWW", "XXXXX"]);
        assert_eq!(kept(&old, &added), [json!(null), json!("AAAAA"), json!("BBBBB")]);
        let replaced = traced(json!({"ann": "VVVVV", "cyd": "WWWWW"}), &["VVVVV", "WWWWW"]);
        assert_eq!(kept(&old, &replaced), [json!("AAAAA"), json!(null)]);

        let old = traced(json!({"users": "ann:\n  pw: AAAAA\nbob:\n  pw: BBBBB\n"}), &["AAAAA", "BBBBB"]);
        let dropped = traced(
            json!({"users": "ann:\n  pw: VVVVV\nabe:\n  pw: WWWWW\nbob:\n  pw: XXXXX\n"}),
            &["VVVVV", "WWWWW", "XXXXX"],
        );
        assert_eq!(kept(&old, &dropped), [json!("AAAAA"), json!(null), json!("BBBBB")]);
    }

    #[test]
    fn users_in_one_file_or_list_keep_theirs_whatever_its_layout() {
        type Layout = fn(&[(&str, &str)]) -> Value;
        let layouts: [Layout; 5] = [
            |users| {
                users.iter().map(|(name, pw)| format!("- password: {pw}\n  user: {name}\n")).collect::<String>().into()
            },
            |users| {
                users.iter().map(|(name, pw)| format!("- user: {name}\n  password: {pw}\n")).collect::<String>().into()
            },
            |users| users.iter().map(|(name, pw)| format!("{pw} {name}\n")).collect::<String>().into(),
            |users| users.iter().map(|(name, pw)| format!("[{name}]\npassword = {pw}\n")).collect::<String>().into(),
            |users| users.iter().map(|(name, pw)| json!({"user": name, "password": pw})).collect(),
        ];
        for layout in layouts {
            let of = |users: &[(&str, &str)]| {
                traced(json!({"users": layout(users)}), &Vec::from_iter(users.iter().map(|user| user.1)))
            };
            let old = of(&[("ann", "AAAAA"), ("bob", "BBBBB")]);
            let added = of(&[("abe", "VVVVV"), ("ann", "WWWWW"), ("bob", "XXXXX")]);
            assert_eq!(kept(&old, &added), [json!(null), json!("AAAAA"), json!("BBBBB")], "{}", old.fields[0].text);
            assert_eq!(kept(&old, &of(&[("bob", "VVVVV"), ("cyd", "WWWWW")])), [json!("BBBBB"), json!(null)]);
            assert_eq!(kept(&old, &of(&[("bob", "VVVVV")])), ["BBBBB"]);
        }
    }

    #[test]
    fn a_lone_password_follows_its_key_and_the_text_around_it() {
        let old = traced(json!({"url": "pg://app:AAAAA@one"}), &["AAAAA"]);
        for data in [json!({"url": "pg://other:VVVVV@two"}), json!({"password": "VVVVV"})] {
            assert_eq!(kept(&old, &traced(data, &["VVVVV"])), ["AAAAA"]);
        }
    }

    #[test]
    fn a_password_that_would_be_replaced_is_named_and_one_that_is_given_or_added_is_not() {
        let old = traced(json!({"a": "AAAAA"}), &["AAAAA"]);
        let named =
            |new: Traced| Vec::from_iter(regenerated(&old, &new, true, &BTreeMap::new()).iter().map(Place::to_string));
        assert_eq!(named(traced(json!({"a": "VVVVVVVV"}), &["VVVVVVVV"])), ["the key a of Secret shop/s"]);
        assert_eq!(named(traced(json!({"b": "VVVVVVVV"}), &["VVVVVVVV"])), ["the key a of Secret shop/s"]);
        assert_eq!(named(traced(json!({"a": "given", "b": "VVVVV"}), &["VVVVV"])), [""; 0]);
        assert_eq!(named(traced(json!({"a": "AAAAA", "b": "VVVVV"}), &["AAAAA", "VVVVV"])), [""; 0]);
    }
}
