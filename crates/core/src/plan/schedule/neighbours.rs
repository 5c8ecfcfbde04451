//! Workload affinity: templates that must share clusters, or must not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::filter::{Reason, tier_of};
use crate::api::identity::BindingKey;
use crate::api::object::Head;
use crate::plan::bind::Run;
use crate::plan::claim::Entry;
use crate::plan::fleet::Fleet;

#[derive(PartialEq, Eq, Hash)]
struct Group {
    together: bool,
    namespace: String,
    key: String,
    value: String,
}

/// Where the members of each group are.
#[derive(Default)]
pub struct Neighbours(HashMap<Group, BTreeMap<BindingKey, BTreeSet<String>>>);

fn groups(entry: &Entry) -> Vec<Group> {
    let Some(stated) = entry.policy.map(|policy| &policy.spec.placement.workload_affinity) else { return Vec::new() };
    let groups =
        [(true, &stated.affinity), (false, &stated.anti_affinity)].into_iter().filter_map(|(together, group)| {
            let key = group.as_ref()?.group_by_label_key.clone();
            let value = entry.template.object.label(&key)?.into();
            Some(Group { together, namespace: entry.key.identity.namespace.to_string(), key, value })
        });
    groups.collect()
}

impl Neighbours {
    /// A cluster that its policy no longer allows is one that it is about to leave, and binds no neighbour.
    pub fn record(&mut self, entry: &Entry, fleet: &Fleet) {
        for group in groups(entry) {
            let terms = entry.policy.map(|policy| policy.spec.placement.terms()).unwrap_or_default();
            let members = entry.binding.spec.clusters.iter().filter_map(|target| fleet.get(&target.name));
            let allowed = members.filter(|member| terms.iter().any(|term| tier_of(term, member.cluster).is_ok()));
            let clusters = allowed.map(|member| member.name().to_owned()).collect();
            self.0.entry(group).or_default().insert(entry.key.clone(), clusters);
        }
    }

    /// The clusters that the entry's groups close to it. Those that it is on already stay open.
    pub fn bars(&self, entry: &Entry, fleet: &Fleet, run: &Run) -> BTreeMap<String, Reason> {
        let mut barred = BTreeMap::new();
        for group in groups(entry) {
            let placed = self
                .0
                .get(&group)
                .into_iter()
                .flatten()
                .filter(|(key, clusters)| **key != entry.key && !clusters.is_subset(&run.evicting));
            for (other, clusters) in placed {
                let names =
                    fleet.members.iter().map(|member| member.name()).filter(|name| !run.previous.contains_key(*name));
                for name in names.filter(|name| clusters.contains(*name) != group.together) {
                    let reason = if group.together { Reason::ApartFrom } else { Reason::Beside };
                    barred.entry(name.to_owned()).or_insert_with(|| reason(other.to_string()));
                }
            }
        }
        barred
    }
}
