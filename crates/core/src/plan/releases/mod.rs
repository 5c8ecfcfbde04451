//! Turning HelmReleases into templates. It comes before planning, and like planning it never waits.

mod expander;
mod policies;

use std::collections::HashSet;
use std::sync::Arc;

pub(super) use policies::overrides_of;

use super::observed::Observed;
use super::promised::Foundations;
use crate::api::selector::ResourceSelector;
use crate::desired::lists::{Differences, are_same};
use crate::desired::{Charts, Desired, Expansion, OverridePolicy, Policy, Release, Rendering};
use expander::render_all;
use policies::{is_for_releases, may_select_from, names_any};

/// `written` with each release's objects and each derived Service among its templates. Online, a cluster's version must be known first.
pub fn expand(written: &Arc<Desired>, observed: &Observed, charts: &dyn Charts, online: bool) -> Arc<Desired> {
    expand_like(&Expansion::default(), written, observed, charts, online)
}

/// As [`expand`], but each template that `model` has too is the same `Arc`. The planner then tells an earlier revision
/// from the active one at the cost of what differs.
pub fn expand_like(
    model: &Expansion,
    written: &Arc<Desired>,
    observed: &Observed,
    charts: &dyn Charts,
    online: bool,
) -> Arc<Desired> {
    if !Expansion::is_needed(written) {
        return written.clone();
    }
    let mut expansion = model.clone();
    expand_again(&mut expansion, written, observed, charts, online, Refresh::All);
    expansion.desired
}

/// The releases to ask `Charts` about.
#[derive(Clone, Copy, PartialEq)]
pub enum Refresh {
    /// For when a member's APIs or a chart's render may have changed.
    All,
    /// Those that the change of `written` bears on.
    Changed,
}

/// Brings `expansion` up to date, so that it has what [`expand`] would return.
pub fn expand_again(
    expansion: &mut Expansion,
    written: &Arc<Desired>,
    observed: &Observed,
    charts: &dyn Charts,
    online: bool,
    refresh: Refresh,
) {
    let stale = match refresh {
        Refresh::All => written.releases.clone(),
        Refresh::Changed => changed_releases(expansion, written),
    };
    let renderings =
        if stale.is_empty() { Vec::new() } else { render_all(&stale, expansion, written, observed, charts, online) };
    expansion.update(written, renderings, || observed.scopes());
}

/// The releases that are new, or that a changed cluster, policy, override or prerequisite can render differently.
fn changed_releases(expansion: &Expansion, written: &Desired) -> Vec<Arc<Release>> {
    let last = &expansion.written;
    if written.releases.is_empty() || !are_same(&last.clusters, &written.clusters) {
        return written.releases.clone();
    }
    let policies = Differences::between(&last.policies, &written.policies);
    let overrides = Differences::between(&last.overrides, &written.overrides);
    let mut affected = HashSet::new();
    for rendering in expansion.renderings() {
        let Rendering { rendered, base } = rendering;
        let name = &*rendered.release.template.identity.name;
        // Labels are left aside, since an override can change them.
        let selects = |selectors: &[ResourceSelector]| {
            selectors.iter().any(|selector| is_for_releases(selector) && ["", name].contains(&selector.name.as_str()))
        };
        let names_an_object = |policy: &Policy| base.as_ref().is_some_and(|base| names_any(policy, base));
        let bears_on_hooks = |policy: &OverridePolicy| {
            rendering.renders().into_iter().any(|render| render.follows_overrides() && may_select_from(policy, render))
        };
        // Any file may hold an object that it takes values from.
        if rendered.reads_objects
            || policies.all().any(|policy| selects(&policy.spec.resource_selectors) || names_an_object(policy))
            || overrides.all().any(|policy| selects(&policy.spec.resource_selectors) || bears_on_hooks(policy))
        {
            affected.insert(Arc::as_ptr(&rendered.release));
        }
    }
    let mut releases = Differences::between(&last.releases, &written.releases);
    if !affected.is_empty() || !releases.is_empty() || !are_same(last.crds(), written.crds()) {
        let changed: HashSet<_> = releases.all().map(|release| &release.template.identity.name).collect();
        let is_changed = |other: &&Arc<Release>| {
            affected.contains(&Arc::as_ptr(other)) || changed.contains(&other.template.identity.name)
        };
        let mut dependants = Vec::new();
        for release in written.releases.iter().filter(|release| release.template.prerequisites().next().is_some()) {
            let foundations = Foundations::of(written, release);
            if !foundations.crds.is_empty() || foundations.releases.iter().any(is_changed) {
                dependants.push(Arc::as_ptr(release));
            }
        }
        affected.extend(dependants);
    }
    if !affected.is_empty() {
        releases.renew(&written.releases, |release| affected.contains(&std::ptr::from_ref(release)));
    }
    releases.came
}
