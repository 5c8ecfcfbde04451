//! Templates that travel without a placement of their own: Namespaces, and what workloads refer to.

use std::collections::BTreeSet;

use super::claim::{Entry, State};
use super::fleet::Fleet;
use super::memo::PlanCache;
use super::{Inputs, parts, services};
use crate::api::binding::Target;
use crate::api::identity::Identity;
use crate::api::marks;
use crate::api::object::Head;
use crate::interpret::{Dependency, flux};
use crate::paths::is_within;
use crate::problem::Code;

pub fn distribute(inputs: &Inputs, fleet: &Fleet, entries: &mut [Entry], memo: &mut PlanCache) {
    for entry in entries.iter_mut() {
        entry.evicted = entry.binding.evictions().map(|e| (e.from_cluster.clone(), e.creation_timestamp)).collect();
        if entry.state != State::Frozen {
            entry.binding.spec.required_on.clear();
        }
    }
    send_namespaces_everywhere(fleet, entries);
    let mut required: Vec<Option<BTreeSet<String>>> = vec![None; entries.len()];
    let mut links: Vec<_> =
        parts::links(entries).into_iter().map(|(leader, follower)| (leader, follower, true)).collect();
    links.extend(services::links(entries).into_iter().map(|(owner, service)| (owner, service, true)));
    for (service, clusters) in services::shared(inputs, fleet, entries) {
        required[service] = Some(clusters);
        entries[service].note(|| "A MultiClusterService sends it to its providers and consumers.".into());
    }
    for index in 0..entries.len() {
        let pulls = entries[index].policy.is_some_and(|policy| policy.spec.propagates_dependencies());
        links.extend(needs(inputs, entries, index, memo).into_iter().map(|needed| (index, needed, pulls)));
    }
    for (index, needed, pulls) in links {
        let Ok([dependant, dependency]) = entries.get_disjoint_mut([index, needed]) else { continue };
        dependency.dependants.push(index);
        if pulls {
            dependency.pulled_by.push(index);
            // A chart's own links come first, so an object that follows has all its clusters by now.
            let followed = required[index].clone().filter(|_| dependant.follows).unwrap_or_default();
            let targets = dependant.binding.spec.clusters.iter().map(|target| &target.name).chain(&followed);
            required[needed]
                .get_or_insert_default()
                .extend(targets.filter(|name| !dependant.untouched.contains(*name)).cloned());
            dependency.evicted.extend(dependant.evicted.clone());
            dependency.overwrite |= dependency.policy.is_none() && dependant.overwrite;
            dependency.preserve |= dependency.policy.is_none() && dependant.preserve;
            let (name, why) = (
                dependant.key.clone(),
                match dependency.template.derived_from() {
                    Some(_) => "it is derived from",
                    None if dependency.follows => "is a workload of its release",
                    None => "refers to it",
                },
            );
            dependency.note(|| format!("It goes wherever {name} does, which {why}."));
        }
    }
    for (entry, required) in entries.iter_mut().zip(required) {
        // A release with no policy is reported once, and not for each of its objects.
        let is_required = required.is_some() || entry.template.part.is_some() || entry.is_retired;
        if matches!(entry.state, State::Unclaimed | State::Bound) {
            entry.binding.spec.required_on = required
                .into_iter()
                .flatten()
                .filter(|name| {
                    entry.binding.target(name).is_none() && !parts::absent_from(entry).any(|absent| absent == name)
                })
                .collect();
        }
        if entry.state == State::Unclaimed && !is_required {
            let hint = "add a PropagationPolicy that selects it; copies already on members stay";
            entry.warn(Code::NoPolicy, "no policy selects it, so it is not deployed", hint);
        }
    }
}

fn send_namespaces_everywhere(fleet: &Fleet, entries: &mut [Entry]) {
    for variants in entries.chunk_by_mut(|a, b| a.key.identity == b.key.identity) {
        let differ = variants.iter().any(|variant| variant.template.digest != variants[0].template.digest);
        for entry in
            variants.iter_mut().filter(|entry| entry.key.identity.kind.is_namespace() && entry.template.part.is_none())
        {
            let opts_out = entry
                .template
                .object
                .label(marks::KARMADA_SKIP_NAMESPACE)
                .is_some_and(|v| v.eq_ignore_ascii_case("true"));
            let follows_policy = opts_out || &*entry.key.identity.name == "default" || differ && entry.policy.is_some();
            if !follows_policy && matches!(entry.state, State::Unclaimed | State::Bound) {
                let target = |name: &str| Target { name: name.into(), ..Default::default() };
                entry.binding.spec.clusters = fleet.members.iter().map(|member| target(member.name())).collect();
                (entry.state, entry.stateful) = (State::Bound, false);
                entry.untouched.clear();
                entry.note(|| "A Namespace goes to every cluster.".into());
            }
        }
    }
}

/// The entries that one refers to. They are also found for a template that is not placed now, whose copies need them.
fn needs(inputs: &Inputs, entries: &[Entry], index: usize, memo: &mut PlanCache) -> Vec<usize> {
    let entry = &entries[index];
    let mut listed = match entry.facts.as_ref().and_then(|facts| facts.dependencies.as_ref()) {
        Some(listed) => listed.clone(),
        None if inputs.options.online => memo.references(entry.template).to_vec(),
        None => return Vec::new(),
    };
    let mut seen = BTreeSet::from([entry.template.digest]);
    let earlier =
        entry.held.keys().map(|cluster| entry.template_on(cluster)).filter(|template| seen.insert(template.digest));
    listed.extend(earlier.flat_map(|template| memo.references(template).to_vec()));
    resolve_all(entries, entry, &listed)
}

pub fn resolve_all(entries: &[Entry], entry: &Entry, listed: &[Dependency]) -> Vec<usize> {
    let namespace = &entry.key.identity.namespace;
    let usable = listed.iter().filter(|_| !namespace.is_empty());
    let resolved = |dependency| resolve(entries, dependency, &entry.template.file);
    let direct: Vec<_> = usable.flat_map(resolved).collect();
    // A Flux source is of no use without its credentials.
    let sources =
        direct.iter().map(|index| entries[*index].template).filter(|source| flux::is_flux(&source.identity.kind));
    let theirs: Vec<_> = sources.flat_map(|source| flux::references_of(&source.object)).collect();
    direct.iter().copied().chain(theirs.iter().flat_map(resolved)).collect()
}

fn resolve(entries: &[Entry], dependency: &Dependency, from_file: &str) -> Vec<usize> {
    let first = Identity::new(&dependency.api_version, &dependency.kind, &dependency.namespace, &dependency.name);
    let in_range = |index: &usize| {
        let identity = &entries[*index].key.identity;
        identity.kind == first.kind
            && identity.namespace == first.namespace
            && (first.name.is_empty() || identity.name == first.name)
    };
    let is_selected = |index: &usize| {
        let selector = dependency.label_selector.as_ref().filter(|_| first.name.is_empty());
        selector.is_none_or(|selector| selector.matches(|key| entries[*index].template.object.label(key)))
    };
    let start = entries.partition_point(|entry| entry.key.identity < first);
    let found: Vec<_> = (start..entries.len()).take_while(in_range).filter(is_selected).collect();
    // Of several variants, the one from the nearest folder around the dependant.
    let nearest = |variants: &[usize]| {
        let around = variants.iter().rfind(|index| is_within(from_file, &entries[**index].key.path));
        around.or(variants.first().filter(|_| variants.len() == 1)).copied()
    };
    found.chunk_by(|a, b| entries[*a].key.identity == entries[*b].key.identity).filter_map(nearest).collect()
}
