//! What decides a template's manifest for one cluster, wherever its replicas are.

use super::overrides;
use crate::api::cluster::Cluster;
use crate::api::variables::{self, Variables};
use crate::desired::Template;
use crate::digest::Digest;
use crate::plan::catalog::claim::Claimed;

#[derive(Hash)]
pub struct Basics<'a> {
    template: Digest,
    file: &'a str,
    rules: Vec<(Digest, Option<usize>)>,
    variables: Option<Digest>,
}

impl<'a> Basics<'a> {
    pub fn of(claimed: &'a Claimed, template: &Template, cluster: &Cluster) -> Self {
        let mut rules = Vec::new();
        let mut has_variables = variables::is_opted_in(&template.object);
        for policy in &claimed.overrides {
            rules.extend(overrides::rules_for(policy, cluster).map(|rule| (policy.digest, rule.index)));
            has_variables |= policy.has_variables;
        }
        let variables = has_variables.then(|| Variables::of(cluster).digest());
        Self { template: template.digest, file: &claimed.template.file, rules, variables }
    }
}
