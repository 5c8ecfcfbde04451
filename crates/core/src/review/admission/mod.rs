//! Judging each cluster's final manifests by the ValidatingAdmissionPolicies that are bound for that cluster.
//!
//! The verdict is the one for creating the object. Where a server could answer otherwise, there is none, and a warning.

mod candidate;
mod defaults;
mod environment;
mod evaluator;
mod policy;

use std::collections::BTreeMap;

use super::lists::listed;
use super::schema::Schemas;
use crate::api::identity::Identity;
use crate::plan::Plan;
use crate::problem::{Code, Location, Problem};
use candidate::Candidate;
use environment::Programs;
use policy::{BoundPolicy, Verdict};

/// One problem for each distinct complaint, with the clusters where it arises.
pub fn check(plan: &Plan, schemas: &Schemas) -> Vec<Problem> {
    let mut programs = Programs::default();
    let mut clusters_by_problem = BTreeMap::<Problem, Vec<&str>>::new();
    for (name, cluster) in &plan.clusters {
        let policies = BoundPolicy::all_on(cluster);
        if policies.is_empty() {
            continue;
        }
        for (identity, work) in &cluster.work_set.works {
            // A server never applies admission policies to policies and their bindings.
            if identity.kind.kind.starts_with("ValidatingAdmissionPolicy") {
                continue;
            }
            let candidate = Candidate::new(identity, work.manifest.object(), cluster, schemas);
            for policy in policies.iter().filter(|policy| policy.has_action("Deny") || policy.has_action("Warn")) {
                if let Some(verdict) = policy.judge(&candidate, cluster, schemas, &mut programs) {
                    let problem = problem(policy, verdict, identity, &work.at).about(identity);
                    clusters_by_problem.entry(problem).or_default().push(name);
                }
            }
        }
    }
    let on_clusters = |(problem, mut clusters): (Problem, Vec<&str>)| {
        clusters.dedup();
        let problem = Problem { cause: format!("{} (on {})", problem.cause, listed(&clusters)), ..problem };
        if let [only] = clusters[..] { problem.on(only) } else { problem }
    };
    clusters_by_problem.into_iter().map(on_clusters).collect()
}

fn problem(policy: &BoundPolicy, verdict: Verdict, identity: &Identity, at: &Location) -> Problem {
    let subject = format!("{identity}: the policy {}", policy.name());
    match verdict {
        Verdict::Unknown(why) => {
            let hint = "once the policy is deployed, `flotilla plan --live` asks the members";
            Problem::warning(Code::NotChecked, at, format!("{subject} cannot be judged offline: {why}"), hint)
        }
        Verdict::Refuses(why) if policy.has_action("Deny") => Problem::error(
            Code::AdmissionRefused,
            at,
            format!("{subject} denies it: {why}"),
            "the members will refuse it",
        ),
        Verdict::Refuses(why) => Problem::warning(Code::AdmissionRefused, at, format!("{subject} warns: {why}"), ""),
    }
}
