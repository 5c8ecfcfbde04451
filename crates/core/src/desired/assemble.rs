//! Joining a revision's files into a [`Desired`], and checking them against each other.
//!
//! A revision is assembled from the one before it, at the cost of the files that differ, and the first from an empty
//! one. The result does not depend on the earlier revision, except that an unchanged item is the same `Arc`.

use std::sync::Arc;

use super::config::Config;
use super::contents::{Contents, ParsedFile};
use super::context::Context;
use super::dangling::Dangling;
use super::definitions::{ConfigEntry, Repeats, patch};
use super::lists::Differences;
use super::prerequisites::Prerequisites;
use super::state::{Desired, Scopes};
use super::template::{Release, Template};
use crate::api::cluster::Cluster;
use crate::problem::{Code, Problem};

/// A valid revision, with the indexes that the next one needs.
#[derive(Default)]
pub struct Assembly {
    pub desired: Arc<Desired>,
    contents: Contents,
    configs: Vec<Arc<ConfigEntry>>,
    context: Context,
    indexes: Indexes,
}

/// Copies share their memory, so a refused revision leaves the last one's as they were.
#[derive(Clone, Default)]
struct Indexes {
    repeated_configs: Repeats<ConfigEntry>,
    repeated_templates: Repeats<Template>,
    repeated_releases: Repeats<Release>,
    dangling: Dangling,
    prerequisites: Prerequisites,
}

impl Assembly {
    /// A revision with any error is refused whole, with all its problems. `observed` is called only if the revision
    /// has a kind whose scope it does not settle.
    pub fn next(&self, contents: &Contents, observed: impl FnOnce() -> Scopes) -> Result<Self, Vec<Problem>> {
        let empty = Self::default();
        let last = if contents.root == self.contents.root { self } else { &empty };
        let mut indexes = last.indexes.clone();
        let mut problems = contents.problems.clone();
        problems.extend(contents.files.iter().flat_map(|file| file.problems.iter().cloned()));

        let mut files = Differences::between(&last.contents.files, &contents.files);
        let mut releases = Differences::between(&last.contents.releases, &contents.releases);
        let written = Differences { gone: configs_of(&files.gone), came: configs_of(&files.came) };
        let configs = patch(&last.configs, &mut indexes.repeated_configs, written, &mut problems);
        let context = last.context.next(contents, &configs.changes, &mut files, &mut releases, observed);
        let written = Differences { gone: last.context.templates(&files.gone), came: context.templates(&files.came) };
        let templates = patch(&last.desired.templates, &mut indexes.repeated_templates, written, &mut problems);
        let written =
            Differences { gone: last.context.releases(&releases.gone), came: context.releases(&releases.came) };
        let releases = patch(&last.desired.releases, &mut indexes.repeated_releases, written, &mut problems);

        let mut desired = Desired {
            templates: templates.list,
            releases: releases.list,
            assumed_scopes: context.assumed.clone(),
            ..Desired::default()
        };
        desired.add_configs(&configs.list, &contents.joined, &mut problems);
        // A file that failed may hold the very cluster or folder that these would miss.
        if !problems.iter().any(Problem::is_error) {
            let mut changes = templates.changes;
            changes.gone.extend(releases.changes.gone.iter().map(|release| release.template.clone()));
            changes.came.extend(releases.changes.came.iter().map(|release| release.template.clone()));
            problems.extend(indexes.dangling.check(&last.desired, &desired, &configs.list, &configs.changes, &changes));
            problems.extend(indexes.prerequisites.check(&desired, &context.kinds, &changes));
        }
        problems.sort();
        if problems.iter().any(Problem::is_error) {
            return Err(problems);
        }
        desired.problems = problems;
        Ok(Self { desired: Arc::new(desired), contents: contents.clone(), configs: configs.list, context, indexes })
    }
}

fn configs_of(files: &[Arc<ParsedFile>]) -> Vec<Arc<ConfigEntry>> {
    files.iter().flat_map(|file| &file.configs).filter_map(ConfigEntry::of).map(Arc::new).collect()
}

impl Desired {
    /// For a revision that no other will follow.
    pub fn assemble(contents: &Contents, scopes: &Scopes) -> Result<Self, Vec<Problem>> {
        let assembly = Assembly::default().next(contents, || scopes.clone())?;
        Ok(Arc::unwrap_or_clone(assembly.desired))
    }

    fn add_configs(&mut self, entries: &[Arc<ConfigEntry>], joined: &[Arc<Cluster>], problems: &mut Vec<Problem>) {
        let mut fleets = Vec::new();
        for entry in entries {
            match entry.config.clone() {
                Config::Cluster(_, cluster) => self.clusters.push(cluster),
                Config::Fleet(fleet) => fleets.push(fleet),
                Config::Release => {}
                Config::Policy(policy) => self.policies.push(policy),
                Config::Override(policy) => self.overrides.push(policy),
                Config::Rollout(policy) => self.rollouts.push(policy),
                Config::TaintPolicy(policy) => self.taint_policies.push(policy),
                Config::Rebalancer(rebalancer) => self.rebalancers.push(rebalancer),
                Config::Customization(customization) => self.customizations.push(customization),
                Config::Webhooks(webhooks) => self.webhooks.push(webhooks),
                Config::Registry(registry) => self.registries.push(registry),
                Config::SharedService(shared) => self.shared_services.push(shared),
            }
        }
        // The sort is stable, so a declared cluster stays and a discovered one of the same name is dropped.
        self.clusters.extend_from_slice(joined);
        self.clusters.sort_by(|a, b| a.name.cmp(&b.name));
        self.clusters.dedup_by(|a, b| a.name == b.name);
        if let Some((first, others)) = fleets.split_first() {
            self.fleet = first.spec.clone();
            self.fleet_digest = first.digest;
            let cause = format!("a repository has one Fleet, and there is one at {}", first.origin.at);
            problems.extend(others.iter().map(|fleet| {
                Problem::error(Code::DuplicateDefinition, &fleet.origin.at, &cause, "merge the two")
                    .about(&fleet.identity)
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;

    fn file(path: &str) -> Arc<ParsedFile> {
        let text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
        Arc::new(ParsedFile::new(path, text.as_bytes(), Digest::default(), |_, _| {}))
    }

    #[test]
    fn of_equal_templates_the_first_that_is_read_counts_and_stays_text() {
        let mut files = ["z/kustomization.yaml", "z/a/kustomization.yaml", "a/b.yaml", "a.yaml"].map(file).to_vec();
        let mut assembly = Assembly::default();
        while !files.is_empty() {
            assembly = assembly.next(&Contents::of_files(files.clone()), Scopes::new).unwrap();
            let [template] = &assembly.desired.templates[..] else { panic!("one template") };
            assert_eq!(*template.file, files.remove(0).path);
            assert!(!template.object.is_parsed());
        }
    }
}
