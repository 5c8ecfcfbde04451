//! Stage: warns of propagation and override policies that select nothing, and says what they may have meant.

use super::claim::{matched_by, selector_id};
use super::policy_index::Selects;
use super::revisions::Catalog;
use crate::api::identity::GroupKind;
use crate::api::selector::ResourceSelector;
use crate::desired::{Configured, Template};
use crate::plan::engine::{PolicyId, Reads, Round, Table, Topic};
use crate::problem::{Code, Problem, closest};

/// How many names a misspelt one is compared with. It bounds the work for thousands of such policies.
const NEARBY_NAMES: usize = 40;

/// The stage has no rows, only problems.
pub type Unmatched = Table<PolicyId, ()>;

pub fn run(round: &mut Round, unmatched: &mut Unmatched, catalog: &Catalog) {
    unmatched.run(round, |cx, PolicyId(identity)| {
        let (policies, overrides) = cx.policies_named(identity);
        for policy in policies {
            check(cx, catalog, policy);
        }
        for policy in overrides {
            check(cx, catalog, policy);
        }
        None
    });
}

fn check<T: Selects>(cx: &Reads, catalog: &Catalog, policy: &Configured<T>) {
    let selectors = policy.spec.selectors();
    let matches_nothing = |index: &usize| {
        let topic = matched_by(selector_id(policy, *index));
        !catalog.claims.has_tagged(cx, topic) && !catalog.releases.has_tagged(cx, topic)
    };
    let idle: Vec<_> = (0..selectors.len()).filter(matches_nothing).collect();
    // A chart that has not rendered may have the objects that are meant.
    let namespace = &policy.identity.namespace;
    if idle.is_empty() || cx.charts().unrendered.iter().any(|release| release.may_render_into(namespace)) {
        return;
    }
    let warn = |field: &str, cause: String, hint: String| {
        cx.report(
            Problem::warning(Code::SelectsNothing, &policy.origin.locate(field), cause, hint).about(&policy.identity),
        );
    };
    let mut has_warned = false;
    for index in &idle {
        let selector = &selectors[*index];
        if let Some(hint) = near_miss(cx, catalog, policy, selector) {
            let cause =
                format!("{}: its selector for {} {} selects nothing", policy.identity, selector.kind, selector.name);
            warn(&format!("spec.resourceSelectors[{index}]"), cause.replace("  ", " "), hint);
            has_warned = true;
        }
    }
    // Beside one that matches, a selector with no near miss is likely to be there for objects to come.
    if !has_warned && idle.len() == selectors.len() {
        let hint = "check each selector's apiVersion, kind, name and labels, and the policy's namespace and folder";
        warn("spec.resourceSelectors", format!("{} selects nothing", policy.identity), hint.into());
    }
}

/// A hint that names the object which the selector was probably meant for.
fn near_miss<T: Selects>(
    cx: &Reads,
    catalog: &Catalog,
    policy: &Configured<T>,
    selector: &ResourceSelector,
) -> Option<String> {
    let kind = GroupKind::new(&selector.api_version, &selector.kind);
    let namespace = if selector.namespace.is_empty() { &*policy.identity.namespace } else { &selector.namespace };
    let nearby = cx.names_around(&kind, namespace, &selector.name, NEARBY_NAMES);
    // A selector with no name is compared with any one object of its kind.
    let name = if selector.name.is_empty() { nearby.first()? } else { selector.name.as_str() };
    let claims = catalog.claims.tagged(cx, Topic::Name(name)).flat_map(|(_, variants)| variants.iter());
    let releases = catalog.releases.tagged(cx, Topic::Name(name)).flat_map(|(_, release)| &release.rendered);
    let namesakes: Vec<&Template> = claims
        .map(|claimed| &*claimed.template)
        .chain(releases.map(|rendered| &*rendered.release.template))
        .filter(|template| template.identity.kind.kind.eq_ignore_ascii_case(&selector.kind))
        .collect();

    let is_in_namespace = |template: &&&Template| namespace.is_empty() || *template.identity.namespace == *namespace;
    if let Some(template) = namesakes.iter().find(is_in_namespace) {
        let identity = &template.identity;
        if template.api_version() != selector.api_version || *identity.kind.kind != selector.kind {
            return Some(format!(
                "{identity} has apiVersion {} and kind {}",
                template.api_version(),
                identity.kind.kind
            ));
        }
        if selector.name.is_empty() {
            return None;
        }
        return Some(format!("{identity} is in {}, outside the folder that the policy is confined to", template.file));
    }
    if let Some(template) = namesakes.first() {
        return Some(format!("{} is in another namespace", template.identity));
    }
    let is_selected = |name: &str| policy.spec.selectors().iter().any(|other| other.name == name);
    let near = closest(&selector.name, nearby.into_iter().filter(|name| !is_selected(name)))?;
    Some(format!("did you mean `{near}`?"))
}
