//! Finds the fields of a preview that depend on chance, and masks just that part of each where it can be told.

use std::collections::{BTreeMap, HashSet};

use flotilla_core::digest::Digest;
use flotilla_core::vault::{Cause, Vault, mask};

use crate::load::helm::fields::{Field, Place, fields, spots};
use crate::load::helm::template::{Objects, RunOutput};

/// How a field depends on chance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dependence {
    /// The draws are in it as they are, or in one of the usual forms.
    Visible,
    /// It has something that is made of them, such as a checksum, or has the time.
    Derived,
}

/// Each field's text with masks for the draws in it. The vault gets their stand-ins.
fn with_masks(output: &RunOutput, fields: &[Field], vault: &mut Vault) -> Vec<String> {
    let draws = &output.calls.draws;
    let mut texts: Vec<_> = fields.iter().map(|field| field.text.clone()).collect();
    for spot in spots(draws.iter().map(|drawn| &drawn.draw), fields).into_iter().rev() {
        let draw = &draws[spot.draw].draw;
        // A hash's recipe has its password, which may be a stand-in that differs between the two runs.
        let masked = mask(Cause::Random, &"".into(), Digest::of(&(&draw.function, spot.part)));
        vault.put(masked.clone(), &fields[spot.field].text[spot.span.clone()].into());
        texts[spot.field].replace_range(spot.span, &masked);
    }
    texts
}

/// `first` and `second` differ only in their stand-ins. `objects` are those of `first`, with some fields masked already.
pub fn mask_fields(
    objects: &mut Objects,
    [first, second]: [&RunOutput; 2],
    namespace: &str,
    vault: &mut Vault,
) -> BTreeMap<Place, Dependence> {
    let own_fields = fields(&first.objects, namespace);
    let other_fields = fields(&second.objects, namespace);
    // Texts are compared wherever they are, since a random name makes an object another.
    let unchanged: HashSet<_> = other_fields.iter().map(|field| &field.text).collect();
    let other_texts: HashSet<_> = with_masks(second, &other_fields, &mut Vault::default()).into_iter().collect();
    let recipes = recipes_by_field(first, &own_fields);

    let mut found = BTreeMap::new();
    for (index, text) in with_masks(first, &own_fields, vault).into_iter().enumerate() {
        let field = &own_fields[index];
        if unchanged.contains(&field.text) {
            continue;
        }
        let dependence = if other_texts.contains(&text) { Dependence::Visible } else { Dependence::Derived };
        found.insert(field.place.clone(), dependence);
        let written = first.objects[&field.identity].pointer(&field.pointer);
        let Some(value) = field.value_in(objects).filter(|value| !field.is_identity() && Some(&**value) == written)
        else {
            continue;
        };
        let is_one_draw = text.len() == mask(Cause::Random, value, Digest::default()).len();
        if dependence == Dependence::Visible && !is_one_draw && !field.identity.kind.is_secret() {
            *value = text.into();
            continue;
        }
        let seed = Digest::of(&(field.identity.canonical(), &field.place.path, text, recipes.get(&index)));
        let masked = mask(Cause::Random, value, seed);
        vault.put(masked.clone(), value);
        *value = masked.into();
    }
    found
}

/// So that a certificate for another host, or a longer password, shows as a change.
fn recipes_by_field<'a>(output: &'a RunOutput, fields: &[Field]) -> BTreeMap<usize, Vec<&'a str>> {
    let draws = &output.calls.draws;
    let mut recipes: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
    for spot in spots(draws.iter().map(|drawn| &drawn.draw), fields) {
        recipes.entry(spot.field).or_default().push(&draws[spot.draw].draw.recipe);
    }
    recipes
}
