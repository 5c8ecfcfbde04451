//! The values that one cluster gets from a release's `valuesFrom`: from the repository's ConfigMap or Secret of that
//! name, or else from the member's. Whatever a member's or an encrypted Secret holds is masked.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::target::{Merged, Target, Unresolved};
use crate::api::identity::Identity;
use crate::api::overrides::OverrideSpec;
use crate::api::values::{ValuesFrom, ValuesKind, merge};
use crate::api::variables::{self, Variables};
use crate::desired::{Charts, Desired, Lookup, Progress, Template};
use crate::digest::Digest;
use crate::json::text;
use crate::plan::catalog::policy_index::PolicyIndex;
use crate::plan::render::overrides::{self, Log};
use crate::problem::Problem;
use crate::vault::{self, Cause, Vault};
use crate::yaml;

const HINT: &str = "check its name and valuesKey, or mark it `optional: true`";

pub struct ObjectSources<'a> {
    pub written: &'a Desired,
    pub overrides: &'a PolicyIndex<OverrideSpec>,
    /// `None` offline.
    pub members: Option<&'a dyn Charts>,
}

enum Content {
    Missing,
    /// It is on the member or encrypted, and cannot be had offline.
    Unknown,
    /// It is in an encrypted file, and this is its mask.
    Masked(String),
    /// With the seed of its masks, if it is to be masked.
    Text(String, Option<Digest>),
}

impl ObjectSources<'_> {
    pub(super) fn merge_all(&self, target: Target, all: &[&ValuesFrom], merged: &mut Merged) -> Result<(), Unresolved> {
        for from in all {
            let has_variables = variables::between_variables(&from.name).len() > 1;
            let mut name = from.name.clone();
            Variables::of(target.cluster)
                .expand_text(&mut name)
                .map_err(|cause| target.fail(cause, variables::HINT))?;
            let object = Lookup::new("v1", from.kind.name(), &target.release.template.identity.namespace, &name);
            let template = self.template(target, &object.identity())?;
            if target.is_common && (has_variables || template.is_none()) {
                continue;
            }
            let content = match template {
                Some(template) => self.of_template(target, template, from, &mut merged.vault)?,
                None => self.of_member(target, &object, from)?,
            };
            merge_content(content, from, &object.identity(), merged).map_err(|cause| target.fail(cause, HINT))?;
        }
        Ok(())
    }

    fn template(&self, target: Target, identity: &Identity) -> Result<Option<&Template>, Problem> {
        let variants = self.written.templates_of(identity);
        let own = variants.iter().find(|variant| variant.variant == target.release.template.variant);
        if own.is_none() && variants.len() > 1 {
            let hint = "keep the release in the folder of one of them";
            return Err(target.fail(format_args!("{identity} has several variants"), hint));
        }
        Ok(own.or(variants.first()).map(|template| &**template))
    }

    /// The object counts as the cluster would get it.
    fn of_template(
        &self,
        target: Target,
        template: &Template,
        from: &ValuesFrom,
        vault: &mut Vault,
    ) -> Result<Content, Problem> {
        let mut object = template.object.parse();
        if variables::is_opted_in(&object) {
            Variables::of(target.cluster).expand(&mut object).map_err(|cause| target.fail(cause, variables::HINT))?;
        }
        if !target.is_common {
            let policies: Vec<_> = self.overrides.candidates(template).into_iter().map(|policy| &**policy).collect();
            overrides::apply(&mut object, &policies, target.cluster, &mut Log::default())?;
        }
        let key = &from.values_key;
        let written = json!([object["stringData"][key], object["data"][key]]);
        if vault::pointers(&written, Cause::Sealed).is_empty() {
            return Ok(text_at(&object, from).map_or(Content::Missing, |text| Content::Text(text, None)));
        }
        if let Err(locked) = template.vault.reveal(&mut object) {
            if self.members.is_some() {
                let hint = "give a key that fits with --sops-age-key-file";
                return Err(target.fail(format_args!("{}: {locked}", template.identity), hint));
            }
            if from.target_path.is_none() {
                return Ok(Content::Unknown);
            }
            vault.locked.get_or_insert(locked);
        }
        // A mask must not depend on the key being there, so that a plan is the same without it.
        let seed = Digest::of(&written);
        if from.target_path.is_none() {
            return Ok(text_at(&object, from).map_or(Content::Missing, |text| Content::Text(text, Some(seed))));
        }
        let mask = placeholder(seed);
        if let (None, Some(text)) = (&template.vault.locked, text_at(&object, from)) {
            vault.put(mask.clone(), &text.into());
        }
        Ok(Content::Masked(mask))
    }

    fn of_member(&self, target: Target, object: &Lookup, from: &ValuesFrom) -> Result<Content, Unresolved> {
        let Some(members) = self.members else { return Ok(Content::Unknown) };
        let live = match members.member_object(&target.cluster.name, object) {
            Progress::Done(live, _) => live,
            Progress::Pending => return Err(Unresolved::Pending),
            Progress::Failed(cause) | Progress::Interrupted(cause) => {
                let cause = format!("{} cannot be read: {cause}", object.identity());
                return Err(target.fail(cause, "it will be tried again").into());
            }
        };
        let Some(found) = text_at(&live, from) else { return Ok(Content::Missing) };
        // The uid is known only on the member, so a mask does not help to guess a short password.
        let seed = (from.kind == ValuesKind::Secret).then(|| Digest::of(&(text(&live["metadata"]["uid"]), &found)));
        Ok(Content::Text(found, seed))
    }
}

/// A mask for a text whose length is not known.
fn placeholder(seed: Digest) -> String {
    vault::with_length(vault::mask(Cause::Sealed, &"".into(), seed), 32)
}

fn text_at(object: &Value, from: &ValuesFrom) -> Option<String> {
    let key = &from.values_key;
    if from.kind == ValuesKind::ConfigMap {
        return object["data"][key].as_str().map(String::from);
    }
    if let Some(plain) = object["stringData"][key].as_str() {
        return Some(plain.into());
    }
    let bytes = BASE64_STANDARD.decode(object["data"][key].as_str()?.replace('\n', "")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// An error quotes nothing of the content.
fn merge_content(content: Content, from: &ValuesFrom, identity: &Identity, merged: &mut Merged) -> Result<(), String> {
    let key = &from.values_key;
    let (mut values, seed) = match (content, from.target_path.is_some()) {
        (Content::Missing, _) if from.optional => return Ok(()),
        (Content::Missing, _) => return Err(format!("there is no {identity} with the key {key}")),
        (Content::Unknown, is_targeted) => {
            merged.unknown.push(identity.to_string());
            if !is_targeted || from.optional {
                return Ok(());
            }
            // The chart may require the value.
            (placeholder(Digest::of(&(identity, key))).into(), None)
        }
        (Content::Masked(mask), _) => (mask.into(), None),
        (Content::Text(text, seed), true) if from.kind == ValuesKind::Secret => (text.into(), seed),
        (Content::Text(text, seed), true) => (typed_like_set(text), seed),
        (Content::Text(text, seed), false) => {
            (parse_values(&text).map_err(|cause| format!("{key} of {identity} {cause}"))?, seed)
        }
    };
    if let Some(seed) = seed {
        merged.vault.seal(&mut values, seed);
    }
    merged.has_values_from_secret |= !vault::pointers(&json!([&values]), Cause::Sealed).is_empty();
    for key in from.target_keys().into_iter().flatten().rev() {
        values = json!({key: values});
    }
    merge(&mut merged.values, &values);
    Ok(())
}

fn parse_values(text: &str) -> Result<Value, String> {
    let mut problems = Vec::new();
    let documents = yaml::read("", text.as_bytes(), &mut problems);
    if let Some(problem) = problems.iter().find(|problem| problem.is_error()) {
        return Err(format!("is not YAML, at its line {}", problem.at.line));
    }
    let mut values = json!({});
    for document in documents {
        if !document.value.is_object() {
            return Err("is not a map of values; a single value needs a targetPath".into());
        }
        merge(&mut values, &document.value);
    }
    Ok(values)
}

/// As `helm --set` reads a value.
fn typed_like_set(text: String) -> Value {
    match (text.to_lowercase().as_str(), text.parse::<i64>()) {
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        (_, Ok(number)) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}
