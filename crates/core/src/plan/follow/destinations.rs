//! Stage: takes a placed object and the links to it, and returns every cluster that should hold a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::links::{LinkTable, Links, Pull};
use crate::api::binding::Binding;
use crate::api::identity::Identity;
use crate::api::ids::ClusterId;
use crate::api::taint::Effect;
use crate::plan::catalog::references::nearest;
use crate::plan::engine::{ObjectId, Reads, Ref, Topic};
use crate::plan::fleet::Fleet;
use crate::plan::interpret::leaders_of;
use crate::plan::place::placed::Placed;
use crate::plan::place::recall::State;
use crate::problem::Code;
use crate::time::Timestamp;

#[derive(PartialEq)]
pub struct Destinations {
    pub placed: Ref<Placed>,
    /// With `required_on` set.
    pub binding: Arc<Binding>,
    /// Clusters that it, or a workload that takes it along, was evicted from.
    pub evicted: BTreeMap<ClusterId, Timestamp>,
    pub overwrite: bool,
    pub preserve: bool,
    /// The objects that refer to it or lead its release, whether or not they take it along.
    pub users: Box<[ObjectId]>,
}

impl Destinations {
    /// The clusters that should hold a copy now.
    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        self.binding.destinations().filter(|name| !self.placed.staged().is_absent_from(name))
    }
}

/// One template's link to the variant that is being planned.
struct Link<'a> {
    object: &'a ObjectId,
    from: &'a Links,
    takes_along: bool,
}

/// One for each variant.
pub fn destinations(cx: &Reads, table: &LinkTable, identity: &Identity, variants: &[Arc<Placed>]) -> Vec<Destinations> {
    let mut naming = BTreeMap::from_iter(table.tagged(cx, Topic::Object(identity)));
    naming.extend(table.tagged(cx, Topic::KindIn(&identity.kind, &identity.namespace)));
    // Variants are left to their policies.
    let is_service = identity.kind.pair() == ("", "Service") && variants.len() == 1;
    let shared = if is_service { cx.shared_service(identity) } else { None };

    let mut all = Vec::new();
    for placed in variants {
        let mut links = release_links(cx, table, placed);
        let mut required = clusters_with_no_workload(cx, placed, &links);
        for (object, row) in &naming {
            links.extend(row.iter().filter_map(|from| link_to(placed, variants, object, from)));
        }
        if let Some(shared) = shared {
            let providers = chosen(cx.fleet(), &shared.spec.providers());
            required = Some(&providers | &chosen(cx.fleet(), &shared.spec.consumers()));
            placed.claimed().note(cx, || "A MultiClusterService sends it to its providers and consumers.".into());
        }
        all.push(follow(cx, placed, &links, required));
    }
    all
}

/// The named clusters, or with no names all.
pub fn chosen<'f>(fleet: &'f Fleet, names: &[&String]) -> BTreeSet<&'f ClusterId> {
    let members = fleet.members.iter().filter(|member| names.is_empty() || names.contains(&&member.cluster.name));
    members.map(|member| &member.id).collect()
}

fn release_links<'t>(cx: &Reads, table: &'t LinkTable, placed: &Placed) -> Vec<Link<'t>> {
    let mut links = Vec::new();
    if placed.follows_release
        && let Some(topic) = leaders_of(placed.claimed())
    {
        for (object, row) in table.tagged(cx, topic) {
            links.extend(row.iter().filter(|from| from.leads(topic)).map(|from| Link {
                object,
                from,
                takes_along: true,
            }));
        }
    }
    links
}

/// A cluster whose render has none of the release's workloads gets the other objects by the release's policy, as with
/// a chart that has no workload at all. A policy that picks among clusters has picked one with the workloads instead.
fn clusters_with_no_workload<'a>(cx: &Reads<'a>, placed: &Placed, leaders: &[Link]) -> Option<BTreeSet<&'a ClusterId>> {
    let claimed = placed.claimed();
    let placement = &claimed.policy.as_ref()?.spec.placement;
    let left_out_on = &leaders.first()?.from.left_out_on;
    if left_out_on.is_empty() || !claimed.inherits || placement.picks_among_clusters() {
        return None;
    }
    let terms = placement.terms();
    let mut clusters = BTreeSet::new();
    for member in left_out_on.iter().filter_map(|name| cx.fleet().get(name)) {
        let has_no_workload = leaders.iter().all(|leader| leader.from.left_out_on.contains(&*member.id));
        let is_chosen = terms.iter().any(|term| term.affinity.matches(&member.cluster));
        let is_newcomer = || cx.copy(&member.id, &claimed.key.identity).is_none();
        let mut taints = member.cluster.spec.taints.iter().filter(|taint| taint.repels(&placement.cluster_tolerations));
        if has_no_workload && is_chosen && !taints.any(|taint| taint.effect == Effect::NoExecute || is_newcomer()) {
            clusters.insert(&member.id);
        }
    }
    Some(clusters)
}

fn link_to<'t>(placed: &Placed, variants: &[Arc<Placed>], object: &'t ObjectId, from: &'t Links) -> Option<Link<'t>> {
    let key = &placed.claimed().key;
    if from.key == *key {
        return None;
    }
    if from.derived_services.contains(key) {
        return Some(Link { object, from, takes_along: true });
    }
    let is_meant =
        from.references.iter().filter(|reference| reference.matches(&placed.claimed().template)).any(|reference| {
            let matching =
                variants.iter().map(|variant| variant.claimed()).filter(|other| reference.matches(&other.template));
            nearest(&Vec::from_iter(matching), |other| &other.key, &from.file)
                .is_some_and(|nearest| nearest.key == *key)
        });
    is_meant.then_some(Link { object, from, takes_along: from.takes_references_along })
}

fn follow<'a>(
    cx: &Reads,
    placed: &Arc<Placed>,
    links: &[Link<'a>],
    mut required: Option<BTreeSet<&'a ClusterId>>,
) -> Destinations {
    let claimed = placed.claimed();
    let Pull { mut evicted, mut overwrite, mut preserve, .. } = Pull::own_settings(placed);
    for Link { from, .. } in links.iter().filter(|link| link.takes_along) {
        required.get_or_insert_default().extend(&from.pull.clusters);
        evicted.extend(from.pull.evicted.clone());
        if claimed.policy.is_none() {
            overwrite |= from.pull.overwrite;
            preserve |= from.pull.preserve;
        }
        claimed.note(cx, || {
            let why = match claimed.template.derived_from() {
                Some(_) => "it is derived from",
                None if placed.follows_release => "is a workload of its release",
                None => "refers to it",
            };
            format!("It goes wherever {} does, which {why}.", from.key)
        });
    }
    // A release with no policy is reported once, and not for each of its objects.
    let is_accounted_for = required.is_some() || claimed.release.is_some() || placed.staged().is_retired();
    if placed.state == State::Unclaimed && !is_accounted_for {
        let hint = "add a PropagationPolicy that selects it; copies already on members stay";
        claimed.warn(cx, Code::NoPolicy, "no policy selects it, so it is not deployed", hint);
    }

    let mut binding = placed.binding.clone();
    if matches!(placed.state, State::Unclaimed | State::Bound) {
        let mut clusters = required.unwrap_or_default();
        clusters.retain(|name| binding.target(name).is_none());
        // A stand-in goes only where its original is scheduled, whatever the release's other workloads do.
        clusters.retain(|name| {
            let mut originals = links.iter().filter(|link| placed.staged().original(name) == Some(&**link.object));
            originals.all(|original| original.from.pull.clusters.contains(name))
        });
        let unrendered: BTreeSet<&str> = placed.staged().unrendered_on().map(String::as_str).collect();
        let names = clusters.into_iter().filter(|name| !unrendered.contains(&***name));
        let required_on: Vec<_> = names.map(|name| name.to_string()).collect();
        if required_on != binding.spec.required_on {
            Arc::make_mut(&mut binding).spec.required_on = required_on;
        }
    }
    let stand_ins = links.iter().flat_map(|link| &link.from.stand_ins).filter(|user| ***user != claimed.key.identity);
    let users = links.iter().map(|link| link.object).chain(stand_ins).cloned().collect();
    Destinations { placed: Ref::to(placed), binding, evicted, overwrite, preserve, users }
}
