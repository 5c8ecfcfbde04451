//! Keeping a sorted list with one definition of each object, as files come and go.
//!
//! An object may be written several times if all are alike, and the one that is read first counts. A definition that
//! is as it was stays the same `Arc`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::config::{Config, Configured};
use super::contents::reading_order;
use super::lists::{Differences, Splicer};
use super::template::{Release, Template};
use crate::api::identity::{BindingKey, Identity};
use crate::digest::Digest;
use crate::map::Map;
use crate::problem::{Code, Location, Problem};
use crate::yaml::Origin;

const VARIANTS_HINT: &str = "remove one, or make them variants with a flotilla.dev/path policy for each folder";

pub(super) trait Definition {
    /// What to do about two that differ.
    const HINT: &str = VARIANTS_HINT;

    fn identity(&self) -> &Identity;
    fn variant(&self) -> &Arc<str>;
    fn digest(&self) -> Digest;
    fn origin(&self) -> &Origin;
    /// Whether `other`, which has the same key, can stand for this one.
    fn is_same(&self, other: &Self) -> bool;

    fn key(&self) -> BindingKey {
        BindingKey { identity: self.identity().clone(), path: self.variant().clone() }
    }
}

/// The definitions that are not in the list because an equal one is read before them.
pub(super) type Repeats<T> = Map<BindingKey, Vec<Arc<T>>>;

pub(super) struct Patched<T> {
    pub list: Vec<Arc<T>>,
    pub changes: Differences<T>,
}

/// `written` has all the definitions of each file that has gone or come.
pub(super) fn patch<T: Definition>(
    list: &[Arc<T>],
    repeats: &mut Repeats<T>,
    written: Differences<T>,
    problems: &mut Vec<Problem>,
) -> Patched<T> {
    let gone_files: BTreeSet<_> = written.gone.iter().map(|gone| &gone.origin().at.file).collect();
    let mut touched: BTreeMap<_, _> = written.gone.iter().map(|gone| (gone.key(), Vec::new())).collect();
    for came in written.came {
        touched.entry(came.key()).or_default().push(came);
    }
    let mut splicer = Splicer::new(list);
    let mut changes = Differences::default();
    for (key, came) in touched {
        let old = splicer.take(|item| (item.identity(), item.variant()).cmp(&(&key.identity, &key.path))).first();
        let mut all = Vec::from_iter(old.cloned());
        all.extend(repeats.remove(&key).unwrap_or_default());
        all.retain(|item| !gone_files.contains(&item.origin().at.file));
        all.extend(came);
        all.sort_by(|a, b| reading_order(&a.origin().at.file, &b.origin().at.file));
        if all.is_empty() {
            changes.gone.extend(old.cloned());
            continue;
        }
        let first = all.remove(0);
        for later in all.iter().filter(|later| later.digest() != first.digest()) {
            let problem = differing(&key.identity, &first.origin().at, &later.origin().at);
            problems.push(Problem { hint: T::HINT.into(), ..problem });
        }
        if !all.is_empty() {
            repeats.insert(key, all);
        }
        if let Some(old) = old.filter(|old| old.is_same(&first)) {
            splicer.put(old.clone());
            continue;
        }
        changes.gone.extend(old.cloned());
        changes.came.push(first.clone());
        splicer.put(first);
    }
    Patched { list: splicer.finish(), changes }
}

/// The error for two different definitions of one object.
pub fn differing(identity: &Identity, first: &Location, second: &Location) -> Problem {
    let cause = format!("{identity} is already defined differently at {first}");
    Problem::error(Code::DuplicateDefinition, second, cause, VARIANTS_HINT).about(identity)
}

impl Definition for Template {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn variant(&self) -> &Arc<str> {
        &self.variant
    }

    fn digest(&self) -> Digest {
        self.digest
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn is_same(&self, other: &Self) -> bool {
        self.digest == other.digest && self.origin == other.origin && self.vault == other.vault
    }
}

impl Definition for Release {
    fn identity(&self) -> &Identity {
        &self.template.identity
    }

    fn variant(&self) -> &Arc<str> {
        &self.template.variant
    }

    fn digest(&self) -> Digest {
        self.template.digest
    }

    fn origin(&self) -> &Origin {
        &self.template.origin
    }

    /// The template's digest covers the chart's folder and the text of the values files.
    fn is_same(&self, other: &Self) -> bool {
        self.template.is_same(&other.template)
            && self.values_files.patterns == other.values_files.patterns
            && self.values_files.locked().eq(other.values_files.locked())
    }
}

/// A [`Config`] with the fields that all its kinds have, so that they can share one list.
pub(super) struct ConfigEntry {
    pub config: Config,
    key: BindingKey,
    digest: Digest,
    origin: Origin,
}

impl ConfigEntry {
    pub fn of(config: &Config) -> Option<Self> {
        Some(match config {
            Config::Release => return None,
            Config::Cluster(configured, _) => Self::new(config, configured),
            Config::Fleet(configured) => Self::new(config, configured),
            Config::Policy(configured) => Self::new(config, configured),
            Config::Override(configured) => Self::new(config, configured),
            Config::Rollout(configured) => Self::new(config, configured),
            Config::TaintPolicy(configured) => Self::new(config, configured),
            Config::Rebalancer(configured) => Self::new(config, configured),
            Config::Customization(configured) => Self::new(config, configured),
            Config::Webhooks(configured) => Self::new(config, configured),
            Config::Registry(configured) => Self::new(config, configured),
            Config::SharedService(configured) => Self::new(config, configured),
        })
    }

    fn new<T>(config: &Config, configured: &Configured<T>) -> Self {
        let key = BindingKey { identity: configured.identity.clone(), path: configured.path.clone() };
        Self { config: config.clone(), key, digest: configured.digest, origin: configured.origin.clone() }
    }
}

impl Definition for ConfigEntry {
    const HINT: &str = "remove or rename one";

    fn identity(&self) -> &Identity {
        &self.key.identity
    }

    fn variant(&self) -> &Arc<str> {
        &self.key.path
    }

    fn digest(&self) -> Digest {
        self.digest
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn is_same(&self, other: &Self) -> bool {
        self.digest == other.digest && self.origin == other.origin
    }
}
