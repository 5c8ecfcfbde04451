//! Which templates move together, and what their version is on a cluster.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::api::checkpoint::{PinnedRevision, Version};
use crate::api::cluster::Cluster;
use crate::api::kinds::{Tier, tier};
use crate::api::overrides::OverrideSpec;
use crate::api::selector::best_match;
use crate::api::variables::{self, Variables};
use crate::desired::{Desired, RolloutPolicy, Template};
use crate::digest::Digest;
use crate::interpret::references_of;
use crate::json::map_at;
use crate::plan::claim::{Entry, Index, Overrides, Source, State};
use crate::plan::memo::PlanCache;
use crate::plan::overrides::{self, Log};
use crate::plan::render::Basics;
use crate::plan::{dependencies, services};

/// For each rollout, every policy that selects one of its templates. The windows of all of them apply.
pub type Overlaps<'a> = HashMap<String, BTreeMap<String, &'a RolloutPolicy>>;

/// Gives each entry that has no rollout yet its best match, or else that of a template that refers to it.
pub fn assign<'a>(policies: &'a [Arc<RolloutPolicy>], entries: &mut [Entry<'a>]) -> Overlaps<'a> {
    let index = Index::new(policies, |spec| &spec.resource_selectors);
    let contenders = |template: &'a Template| {
        index.candidates(template).into_iter().filter_map(|policy| {
            let selectors = &policy.spec.resource_selectors;
            let fit = best_match(selectors, &template.object);
            (fit.is_some() || selectors.is_empty()).then_some((fit, &**policy))
        })
    };
    // A release moves as one.
    let mut units: BTreeMap<(String, usize), Vec<usize>> = BTreeMap::new();
    for (index, entry) in
        entries.iter().enumerate().filter(|(_, entry)| entry.rollout.is_none() && may_be_deployed(entry))
    {
        let release = entry.template.release_name();
        units.entry(if release.is_empty() { (release, index) } else { (release, 0) }).or_default().push(index);
    }
    let (mut overlaps, mut unnamed, mut named) = (Overlaps::new(), Vec::new(), Vec::new());
    for unit in units.into_values() {
        let templates = unit.iter().map(|index| &**entries[*index].template);
        let release = entries[unit[0]].template.part.iter().map(|part| &*part.release.template);
        let all: Vec<_> = templates.chain(release).flat_map(contenders).collect();
        let best = all.iter().min_by_key(|(fit, policy)| {
            (Reverse((fit.is_some(), !policy.identity.namespace.is_empty(), *fit)), &policy.identity.name)
        });
        let Some((fit, best)) = best else { continue };
        overlaps.entry(best.name()).or_default().extend(all.iter().map(|(_, policy)| (policy.name(), *policy)));
        if fit.is_some() { &mut named } else { &mut unnamed }
            .extend(unit.into_iter().map(|index| (index, best.name())));
    }
    // What a selected workload refers to goes with it, sooner than with a policy that takes whatever is left.
    for chosen in [named, unnamed] {
        let claim = |entry: &mut Entry, name: &String| entry.rollout = entry.rollout.take().or(Some(name.clone()));
        for (index, name) in &chosen {
            claim(&mut entries[*index], name);
        }
        for (index, name) in &chosen {
            let template = entries[*index].template;
            let mut needed = dependencies::resolve_all(entries, &entries[*index], &references_of(&template.object));
            for service in template.derived_services() {
                needed.extend(services::position(entries, &service));
            }
            // A migration is part of the change that it prepares for.
            for wanted in template.prerequisites() {
                needed.extend((0..entries.len()).filter(|other| {
                    entries[*other].key.identity.kind.is_job() && wanted.names(&entries[*other].key.identity)
                }));
            }
            for needed in
                needed.into_iter().filter(|needed| entries[*needed].template.part.is_none()).collect::<Vec<_>>()
            {
                claim(&mut entries[needed], name);
            }
        }
    }
    overlaps
}

/// One that nothing places is in no rollout, so that placing it later is a change.
fn may_be_deployed(entry: &Entry) -> bool {
    let may_be_referred_to = tier(&entry.key.identity.kind) < Tier::Workloads || entry.template.part.is_some();
    entry.state != State::Skipped && (entry.policy.is_some() || may_be_referred_to)
}

pub fn selects(policy: &RolloutPolicy, template: &Template) -> bool {
    let (selectors, release) =
        (&policy.spec.resource_selectors, template.part.iter().map(|part| &*part.release.template));
    release
        .chain([template])
        .any(|one| one.is_seen_by(policy) && (selectors.is_empty() || best_match(selectors, &one.object).is_some()))
}

/// One rollout's templates at one revision.
pub struct Group<'a> {
    desired: &'a Desired,
    /// Each with the override policies that may apply to it.
    pub members: Vec<(&'a Arc<Template>, Overrides<'a>)>,
}

impl<'a> Group<'a> {
    pub fn new(name: &str, desired: &'a Desired, overrides: &Index<'a, OverrideSpec>, entries: &[Entry<'a>]) -> Self {
        let members = entries.iter().filter(|entry| entry.rollout.as_deref() == Some(name));
        Self {
            desired,
            members: members.map(|entry| (entry.template, overrides.candidates(entry.template).into())).collect(),
        }
    }

    pub fn releases(&self) -> BTreeSet<String> {
        self.members.iter().filter_map(|(template, _)| Some(template.part.as_ref()?.release.name())).collect()
    }

    /// Whether one of `releases` is in this revision and has not rendered for the cluster.
    pub fn lacks_any(&self, releases: &BTreeSet<String>, cluster: &str) -> bool {
        let mut rendered_releases =
            self.desired.rendered_releases.iter().filter(|rendition| releases.contains(&rendition.release.name()));
        rendered_releases.any(|rendition| rendition.clusters.get(cluster).is_some_and(|render| render.done().is_none()))
    }

    /// It does not depend on placement, so that a cluster has a version to fail over to before it has any copy.
    pub fn version(&self, commit: &str, cluster: &'a Cluster, memo: &mut PlanCache) -> Version {
        let (cluster, mut prints, mut charts) = (as_of(self.desired, cluster), Vec::new(), BTreeMap::new());
        for (template, overrides) in &self.members {
            let source = Source { template, overrides: overrides.clone(), cluster };
            prints.extend(template.template_for_cluster(&cluster.name).map(|form| fingerprint(form, &source, memo)));
            let remote = template.part.as_ref().filter(|part| part.release.folder.is_none());
            charts.extend(remote.and_then(|part| {
                Some((part.release.name(), part.render_on(&cluster.name)?.done()?.chart.version.clone()))
            }));
        }
        prints.sort();
        Version { digest: Digest::of(&prints).short(), revision: PinnedRevision { commit: commit.into(), charts } }
    }
}

/// The Cluster as a revision has it, with its labels of that time.
pub fn as_of<'a>(desired: &'a Desired, cluster: &'a Cluster) -> &'a Cluster {
    desired
        .clusters
        .binary_search_by(|other| other.name.cmp(&cluster.name))
        .map_or(cluster, |index| &desired.clusters[index])
}

/// Of the overridden object without its count, since scaling is not staged.
fn fingerprint(form: &Template, source: &Source, memo: &mut PlanCache) -> Digest {
    let basics = Basics::of(form, source);
    memo.fingerprints.get(&basics).unwrap_or_else(|| {
        let mut object = form.object.parse();
        let is_expanded = !variables::is_opted_in(&object) || Variables::of(source.cluster).expand(&mut object).is_ok();
        if let Some(count) = object.pointer_mut("/spec/replicas") {
            *count = Value::Null;
        }
        map_at(&mut object, &["metadata", "labels"]);
        map_at(&mut object, &["metadata", "annotations"]);
        let is_overridden =
            overrides::apply(&mut object, &source.overrides, source.cluster, &mut Log::default()).is_ok();
        // Members store the versions that are made of these, so the tuple is format.
        let print = Digest::of(&(object, is_expanded, is_overridden));
        memo.fingerprints.put(basics, print);
        print
    })
}
