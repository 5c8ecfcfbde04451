//! Services across clusters: where each goes, and whose endpoints it gets. The endpoints themselves are no part of a plan.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{Entry, State, variants};
use super::fleet::Fleet;
use super::{ClusterPlan, Inputs, Plan};
use crate::api::identity::Identity;
use crate::api::names::is_dns_label;
use crate::api::services::{self, BACKEND_PREFIX, IMPORT, IMPORT_PREFIX};
use crate::problem::{Code, Problem};

/// The endpoints that one cluster takes from others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Imports {
    /// By the Service that receives them.
    pub routes: BTreeMap<Identity, Route>,
    /// Whatever has no route is known to be unwanted.
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// The providers' Service, in the same namespace.
    pub source: String,
    /// Starts the copies' names.
    pub prefix: &'static str,
    pub providers: BTreeSet<String>,
    /// Providers whose endpoints are to go.
    pub failed: BTreeSet<String>,
}

pub fn position(entries: &[Entry], identity: &Identity) -> std::ops::Range<usize> {
    let start = entries.partition_point(|entry| entry.key.identity < *identity);
    start..start + variants(entries, identity).len()
}

/// Each import or Ingress, with a derived Service that goes wherever it does.
pub fn links(entries: &mut [Entry]) -> Vec<(usize, usize)> {
    let mut links = Vec::new();
    for index in 0..entries.len() {
        let template = entries[index].template;
        if services::is_import(&template.identity.kind) && template.object["spec"]["type"] == "Headless" {
            entries[index].warn(
                Code::ServiceNotShared,
                "a Headless import gets no derived Service",
                "use `type: ClusterSetIP`",
            );
        }
        // A cluster that a rollout holds back uses the backends of its own version.
        let earlier =
            entries[index].held.keys().flat_map(|cluster| entries[index].template_on(cluster).derived_services());
        links.extend(
            earlier
                .collect::<BTreeSet<_>>()
                .iter()
                .flat_map(|wanted| position(entries, wanted))
                .map(|service| (index, service)),
        );
        for wanted in template.derived_services() {
            let is_own = |other: &usize| ["", &*template.variant].contains(&&*entries[*other].template.variant);
            match position(entries, &wanted).rfind(is_own) {
                _ if !is_dns_label(&wanted.name) => entries[index].fail(
                    Code::ServiceNotShared,
                    format_args!("`{}` is not a valid name for its Service", wanted.name),
                    "shorten the name",
                ),
                Some(service) => links.push((index, service)),
                None => {
                    let missing = match wanted.name.strip_prefix(IMPORT_PREFIX) {
                        Some(name) => format!("{IMPORT} {name}"),
                        None => format!("Service {}", wanted.name.strip_prefix(BACKEND_PREFIX).unwrap_or(&wanted.name)),
                    };
                    entries[index].fail(
                        Code::ServiceNotShared,
                        format_args!("its backend, {missing}, is not in the repository"),
                        "add it",
                    );
                }
            }
        }
    }
    links
}

fn chosen(fleet: &Fleet, names: Vec<&String>) -> BTreeSet<String> {
    let all = fleet.members.iter().map(|member| &member.cluster.name);
    all.filter(|name| names.is_empty() || names.contains(name)).cloned().collect()
}

/// Each Service that a MultiClusterService shares, with the clusters that need it. Variants are left to their policies.
pub fn shared(inputs: &Inputs, fleet: &Fleet, entries: &[Entry]) -> Vec<(usize, BTreeSet<String>)> {
    let one = |shared: &std::sync::Arc<crate::desired::Configured<services::SharedServiceSpec>>| {
        let found = position(entries, &services::service(&shared.identity.namespace, &shared.identity.name));
        let clusters = &chosen(fleet, shared.spec.providers()) | &chosen(fleet, shared.spec.consumers());
        (found.len() == 1).then_some((found.start, clusters))
    };
    inputs.desired.shared_services.iter().filter_map(one).collect()
}

pub fn route(inputs: &Inputs, fleet: &Fleet, entries: &[Entry], plan: &mut Plan) {
    // Copies that stay with no placement, as when a policy is removed or the brake holds them, still serve.
    let homes = |plan: &Plan, identity: &Identity| -> BTreeSet<String> {
        let (own, has_copy) =
            (variants(entries, identity), |name: &str| inputs.observed.copy(name, identity).is_some());
        let is_unplaced = own.iter().any(|entry| entry.state != State::Bound);
        let stays = |planned: &ClusterPlan| match is_unplaced {
            true => !planned.work_set.removals.contains_key(identity),
            false => own.is_empty() && planned.held.iter().any(|(held, _)| held == identity),
        };
        let keepers = plan.clusters.iter().filter(|(name, planned)| has_copy(name) && stays(planned));
        own.iter().flat_map(Entry::homes).chain(keepers.map(|(name, _)| name)).cloned().collect()
    };
    for entry in entries {
        let (identity, Some(kind)) = (&entry.key.identity, entry.template.derived_from()) else { continue };
        let (prefix, named) =
            if kind == IMPORT { ("imported-", IMPORT_PREFIX) } else { (BACKEND_PREFIX, BACKEND_PREFIX) };
        let Some(source) = identity.name.strip_prefix(named) else { continue };
        let origin = if kind == IMPORT { services::export } else { services::service }(&identity.namespace, source);
        if variants(entries, &origin).is_empty() {
            let cause = format!("{identity} has no endpoints, because {origin} is not in the repository");
            plan.problems.push(
                Problem::warning(Code::ServiceNotShared, &entry.template.origin.at, cause, "add it, with a policy")
                    .about(identity),
            );
        }
        for consumer in homes(plan, identity) {
            let providers = homes(plan, &origin);
            add(inputs, fleet, plan, &consumer, identity, (source, prefix), providers);
        }
    }
    for shared in &inputs.desired.shared_services {
        let identity = services::service(&shared.identity.namespace, &shared.identity.name);
        let placed = homes(plan, &identity);
        if variants(entries, &identity).is_empty() && !inputs.desired.is_rendering() {
            let cause = format!("{} shares nothing, because {identity} is not in the repository", shared.identity);
            plan.problems.push(
                Problem::error(
                    Code::ServiceNotShared,
                    &shared.origin.at,
                    cause,
                    "give the two the same name and namespace",
                )
                .about(&shared.identity),
            );
        }
        for consumer in chosen(fleet, shared.spec.consumers()).intersection(&placed) {
            let providers = &chosen(fleet, shared.spec.providers()) & &placed;
            add(inputs, fleet, plan, consumer, &identity, (&identity.name, ""), providers);
        }
    }
    let is_sure = !inputs.observed.awaiting && !plan.pending && !inputs.options.unconfirmed && plan.unsure.is_empty();
    for member in &fleet.members {
        let is_ours = |live: &super::observed::MemberState| {
            live.source.as_ref().is_none_or(|source| *source == inputs.options.source)
        };
        let is_known = member.twin.is_none()
            && member.live.is_some_and(|live| is_ours(live) && live.listed && live.unknown_kinds.is_empty());
        let Some(planned) = plan.clusters.get_mut(member.name()) else { continue };
        // While the brake holds a Service, or a move has yet to end, its traffic must not stop either.
        planned.imports.is_complete = is_sure
            && is_known
            && !member.status.is_down()
            && !planned.held.iter().map(|(identity, _)| identity).chain(&planned.leaving).any(is_about_services);
    }
}

pub fn is_about_services(identity: &Identity) -> bool {
    matches!(&*identity.kind.kind, "Service" | "Ingress" | IMPORT | services::EXPORT)
}

fn add(
    inputs: &Inputs,
    fleet: &Fleet,
    plan: &mut Plan,
    consumer: &str,
    service: &Identity,
    (source, prefix): (&str, &'static str),
    providers: BTreeSet<String>,
) {
    // Somebody else's Service of that name must not get our endpoints.
    let is_ours = !inputs.options.online || inputs.observed.copy(consumer, service).is_some();
    let is_alone = fleet.get(consumer).is_some_and(|member| member.twin.is_none());
    let Some(planned) = plan.clusters.get_mut(consumer).filter(|_| is_ours && is_alone) else { return };
    // Just after a start, only the status store says that it is down, and it may be back.
    let is_down =
        |name: &String| fleet.get(name).is_none_or(|member| member.status.is_down() && !inputs.observed.awaiting);
    // If all look dead and the fault is probably ours, their endpoints are still the best there are.
    let is_hopeless = fleet.blind && providers.iter().all(is_down);
    // Under its own name, a Service has its own cluster's endpoints already.
    let others = providers.into_iter().filter(|name| name != consumer || !prefix.is_empty());
    let (failed, providers) = others.partition(|name| is_down(name) && !is_hopeless);
    planned.imports.routes.insert(service.clone(), Route { source: source.into(), prefix, providers, failed });
}
