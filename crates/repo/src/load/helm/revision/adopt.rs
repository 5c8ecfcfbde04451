//! Whether a release that has no record is running just as it would be rendered, so that it is taken over untouched.

use std::collections::BTreeSet;

use anyhow::anyhow;
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::identity::Identity;
use flotilla_core::api::release::{Hook, is_kept};
use flotilla_core::api::release_record::{Draw, Revision};
use flotilla_core::desired::Lookup;
use flotilla_core::json::{differences, text};
use flotilla_system::programs::ToolError;
use serde_json::Value;

use super::helm_install::HelmInstall;
use super::own::{OwnRender, Rendered};
use super::traced::Traced;
use crate::load::helm::calls::member_view::MemberView;
use crate::load::helm::fields::{Field, in_namespace, spots};
use crate::load::helm::preview::first_release::is_checksum;
use crate::load::helm::preview::{Dependence, Preview};
use crate::load::helm::template::Objects;

/// Who has deployed it.
#[derive(Clone, Copy)]
pub enum Predecessor<'a> {
    Helm(&'a HelmInstall),
    /// Flotilla's first release, which kept no records.
    FirstRelease,
    /// Flotilla, whose record someone has deleted.
    LostRecord,
}

/// For a chart that takes nothing from the member.
pub fn is_as_previewed(preview: &Preview, predecessor: Predecessor) -> bool {
    let Predecessor::Helm(helm) = predecessor else { return false };
    let mut objects = Objects::new();
    for manifest in &preview.render.objects {
        let mut object = manifest.object.parse();
        if manifest.vault.reveal(&mut object).is_err() {
            return false;
        }
        objects.insert(Identity::of(&object), object);
    }
    is_as_installed(&objects, helm, &[])
}

/// Helm's manifest has neither the hooks nor what is in `crds/`.
fn is_as_installed(objects: &Objects, helm: &HelmInstall, may_differ: &[&Field]) -> bool {
    let is_same = |(identity, object): (&Identity, &Value)| match helm.objects.get(identity) {
        Some(installed) => differences(object, installed).iter().all(|pointer| {
            let is_our_mark = pointer.starts_with("/metadata/annotations/flotilla.dev~1");
            is_our_mark || may_differ.iter().any(|field| field.identity == *identity && field.pointer == *pointer)
        }),
        None => identity.kind.is_crd() || Hook::of(object).is_some(),
    };
    objects.iter().all(is_same) && helm.objects.keys().all(|identity| objects.contains_key(identity))
}

/// A live object of Helm's release that `helm upgrade` would delete.
pub fn left_behind(
    helm: &HelmInstall,
    preview: &Preview,
    revision: &Revision,
    member: &MemberView,
) -> Result<Option<Identity>, ToolError> {
    let full = |identity: &Identity| in_namespace(identity, &preview.render.name.namespace);
    let mut wanted: BTreeSet<_> = preview.render.objects.iter().map(|one| full(&Identity::of(&one.object))).collect();
    if let Some(own) = &revision.own {
        wanted.retain(|identity| !own.is_whole && own.dropped.iter().all(|dropped| full(dropped) != *identity));
        wanted.extend(own.changed.iter().map(|object| full(&Identity::of(object))));
    }
    for (identity, object) in
        helm.objects.iter().filter(|(one, object)| !wanted.contains(&full(one)) && !is_kept(object))
    {
        let Identity { kind, namespace, name } = full(identity);
        let lookup = Lookup::new(text(&object["apiVersion"]), &kind.kind, &namespace, &name);
        if !member.get_blocking(&lookup).map_err(|cause| anyhow!(cause))?.is_null() {
            return Ok(Some(identity.clone()));
        }
    }
    Ok(None)
}

/// Gives the live value to each field that chance has made, and that could not be made again, such as a checksum or a
/// hash. Returns false if the render differs from what is running in more than that.
pub fn keep_live_values(own: &OwnRender, rendered: &mut Rendered, predecessor: Predecessor) -> Result<bool, ToolError> {
    let new = Traced::of_run(&rendered.output, own.namespace());
    let live = own.live(&new, &rendered.output.objects)?;
    let by_chance = &own.preview.by_chance;
    let fields: Vec<_> =
        new.fields.iter().enumerate().filter(|(_, field)| by_chance.contains_key(&field.place)).collect();
    if let Predecessor::Helm(helm) = predecessor
        && !is_as_installed(&rendered.output.objects, helm, &Vec::from_iter(fields.iter().map(|(_, field)| *field)))
    {
        return Ok(false);
    }
    let mut has_derived_data = false;
    for (index, field) in fields.into_iter().filter(|(_, field)| !field.is_identity()) {
        let Some(running) = live.traced.text_at(&field.place).filter(|running| *running != field.text) else {
            continue;
        };
        let has_hash_or_certificate = new.spots.iter().any(|spot| spot.field == index && !new.is_password(spot.draw));
        let is_made_anew = by_chance[&field.place] == Dependence::Derived || has_hash_or_certificate;
        let has_changed = match predecessor {
            Predecessor::FirstRelease => is_checksum(&field.pointer) && running != own.preview.first_release.checksum,
            // Other values may be why it differs.
            Predecessor::Helm(helm) => !field.place.is_metadata() && !helm.has_values(&own.values),
            Predecessor::LostRecord => false,
        };
        if has_changed || !is_made_anew && !field.place.is_metadata() {
            return Ok(false);
        }
        has_derived_data |= !field.place.is_metadata();
        if let Some(value) = field.value_in(&mut rendered.output.objects) {
            *value = if field.is_decoded { BASE64_STANDARD.encode(running) } else { running.into() }.into();
        }
    }
    if has_derived_data {
        // The draws that cannot be seen are not the ones that such a field was made of, and must not pass for them.
        let seen: Vec<_> = spots(rendered.draws.iter(), &new.fields).iter().map(|spot| spot.draw).collect();
        let draws = std::mem::take(&mut rendered.draws).into_iter().enumerate();
        let is_certificate = |draw: &Draw| draw.value.is_object();
        rendered.draws =
            draws.filter(|(index, draw)| seen.contains(index) || is_certificate(draw)).map(|(_, draw)| draw).collect();
    }
    Ok(true)
}
