//! Stage: takes a Service that is shared or derived, and returns whose endpoints it gets on each cluster. The endpoints
//! themselves are no part of a plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::by_cluster::ByCluster;
use super::decide::decided::Decisions;
use super::engine::{ObjectId, Reads, Round, Row, Table, Topic};
use super::follow::destinations::chosen;
use super::gate::gated::Gates;
use super::output::Route;
use crate::api::identity::Identity;
use crate::api::ids::ClusterId;
use crate::api::services::{self, BACKEND_PREFIX, IMPORT, IMPORT_PREFIX};
use crate::desired::Template;

use crate::problem::{Code, Problem};

pub type Routes = Table<ObjectId, Arc<Routed>>;

/// Topics: each cluster that has a route.
#[derive(PartialEq)]
pub struct Routed(pub ByCluster<Route>);

impl Row for Routed {
    fn topics(&self) -> Vec<Topic<'_>> {
        self.0.iter().map(|(cluster, _)| Topic::Cluster(cluster)).collect()
    }
}

pub fn is_about_services(identity: &Identity) -> bool {
    matches!(&*identity.kind.kind, "Service" | "Ingress" | IMPORT | services::EXPORT)
}

pub fn run(round: &mut Round, routes: &mut Routes, decisions: &Decisions, gates: &Gates) {
    routes.run(round, |cx, service| {
        if service.kind.pair() != ("", "Service") {
            return None;
        }
        let router = Router { cx, decisions, gates, service };
        let mut routes = router.shared_routes();
        for variant in decisions.get(cx, service).map_or(&[][..], |decided| decided.variants()) {
            routes.extend(router.derived_routes(&variant.claimed().template));
        }
        if routes.is_empty() { None } else { Some(Arc::new(Routed(routes.into_iter().collect()))) }
    });
}

struct Router<'a> {
    cx: &'a Reads<'a>,
    decisions: &'a Decisions,
    gates: &'a Gates,
    service: &'a Identity,
}

impl<'a> Router<'a> {
    fn is_in_git(&self, identity: &Identity) -> bool {
        self.decisions.get(self.cx, identity).is_some_and(|decided| decided.rendered.is_some())
    }

    /// Copies that stay with no placement, as when a policy is removed or the gate holds them back, still serve.
    fn serving_clusters(&self, identity: &Identity) -> BTreeSet<&'a ClusterId> {
        let cx = self.cx;
        let variants = self.decisions.get(cx, identity).map_or(&[][..], |decided| decided.variants());
        let placed = variants.iter().flat_map(|variant| variant.to.clusters());
        let mut clusters: BTreeSet<_> = placed.filter_map(|name| Some(&cx.fleet().get(name)?.id)).collect();
        for member in &cx.fleet().members {
            if clusters.contains(&member.id) || cx.copy(&member.id, identity).is_none() {
                continue;
            }
            let Some(gated) = self.gates.get(cx, &member.id) else { continue };
            let is_put_off =
                gated.leaving.contains_key(identity) || gated.held.iter().any(|(held, _)| held == identity);
            let stays = if variants.is_empty() { is_put_off } else { !gated.removals.contains_key(identity) };
            if stays {
                clusters.insert(&member.id);
            }
        }
        clusters
    }

    /// For a Service that Flotilla has made from an import or an Ingress.
    fn derived_routes(&self, template: &Template) -> Vec<(ClusterId, Route)> {
        let service = self.service;
        let Some(kind) = template.derived_from() else { return Vec::new() };
        let (prefix, own_prefix) =
            if kind == IMPORT { ("imported-", IMPORT_PREFIX) } else { (BACKEND_PREFIX, BACKEND_PREFIX) };
        let Some(source) = service.name.strip_prefix(own_prefix) else { return Vec::new() };
        let origin = if kind == IMPORT {
            services::export(&service.namespace, source)
        } else {
            services::service(&service.namespace, source)
        };
        if !self.is_in_git(&origin) {
            let cause = format!("{service} has no endpoints, because {origin} is not in the repository");
            let problem = Problem::warning(Code::ServiceNotShared, &template.origin.at, cause, "add it, with a policy");
            self.cx.report(problem.about(service));
        }
        self.routes(&self.serving_clusters(service), &self.serving_clusters(&origin), source, prefix)
    }

    /// For a Service that a MultiClusterService shares.
    fn shared_routes(&self) -> Vec<(ClusterId, Route)> {
        let cx = self.cx;
        let service = self.service;
        let Some(shared) = cx.shared_service(service) else { return Vec::new() };
        if !self.is_in_git(service) && !cx.charts().is_rendering() {
            let cause = format!("{} shares nothing, because {service} is not in the repository", shared.identity);
            let hint = "give the two the same name and namespace";
            cx.report(Problem::error(Code::ServiceNotShared, &shared.origin.at, cause, hint).about(&shared.identity));
        }
        let clusters = self.serving_clusters(service);
        let consumers = &chosen(cx.fleet(), &shared.spec.consumers()) & &clusters;
        let providers = &chosen(cx.fleet(), &shared.spec.providers()) & &clusters;
        self.routes(&consumers, &providers, &service.name, "")
    }

    fn routes(
        &self,
        consumers: &BTreeSet<&ClusterId>,
        providers: &BTreeSet<&ClusterId>,
        source: &str,
        prefix: &'static str,
    ) -> Vec<(ClusterId, Route)> {
        let fleet = self.cx.fleet();
        // Just after a start, only the status store says that a cluster is down, and it may be back.
        let is_down = |name: &str| fleet.is_down(name) && !fleet.is_awaiting;
        // If all look dead and the fault is probably ours, their endpoints are still the best there are.
        let is_hopeless = fleet.is_majority_unreachable && providers.iter().all(|name| is_down(name));
        let mut routes = Vec::new();
        for consumer in consumers {
            // Somebody else's Service of that name must not get our endpoints.
            let is_ours = !fleet.is_online || self.cx.copy(consumer, self.service).is_some();
            if !is_ours || fleet.get(consumer).is_none_or(|member| member.is_duplicate) {
                continue;
            }
            // Under its own name, a Service has its own cluster's endpoints already.
            let others = providers.iter().filter(|name| *name != consumer || !prefix.is_empty());
            let (failed, providers) =
                others.map(|name| name.to_string()).partition(|name| is_down(name) && !is_hopeless);
            routes.push((ClusterId::clone(consumer), Route { source: source.into(), prefix, providers, failed }));
        }
        routes
    }
}
