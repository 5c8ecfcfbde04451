//! What one plan leaves for the next to reuse.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use super::Inputs;
use super::render::{Basics, Facts, Manifest, Recipe};
use crate::desired::Template;
use crate::digest::Digest;
use crate::interpret::{Answer, Dependency, references_of};

/// Keeps what the last plan used, and forgets the rest.
pub(super) struct Recent<K, V>(HashMap<Box<K>, V>, HashMap<Box<K>, V>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(HashMap::new(), HashMap::new())
    }
}

impl<K: Eq + Hash + Clone, V: Clone> Recent<K, V> {
    fn age(&mut self) {
        self.1 = std::mem::take(&mut self.0);
    }

    pub fn put(&mut self, key: K, value: V) {
        self.0.insert(Box::new(key), value);
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        if let Some((key, value)) = self.1.remove_entry(key) {
            self.0.insert(key, value);
        }
        self.0.get(key).cloned()
    }
}

/// Results by the digests of their inputs. It changes how fast a plan is made, never what it says.
#[derive(Default)]
pub struct PlanCache {
    settings: Digest,
    facts: Recent<(Digest, bool), Arc<Facts>>,
    references: Recent<Digest, Arc<[Dependency]>>,
    pub(super) manifests: Recent<Recipe, Arc<Manifest>>,
    pub(super) fingerprints: Recent<Basics, Digest>,
}

impl PlanCache {
    pub(super) fn begin(&mut self, inputs: &Inputs) {
        let settings = Digest::of(&(inputs.interpreter.digest, inputs.desired.fleet_digest, &inputs.options.fleet));
        if settings != self.settings {
            *self = Self { settings, ..Self::default() };
        }
        self.facts.age();
        self.references.age();
        self.manifests.age();
        self.fingerprints.age();
    }

    /// What a template refers to by the built-in rules.
    pub(super) fn references(&mut self, template: &Template) -> Arc<[Dependency]> {
        let found =
            self.references.get(&template.digest).unwrap_or_else(|| references_of(&template.object.parse()).into());
        self.references.put(template.digest, found.clone());
        found
    }

    pub(super) fn facts(
        &mut self,
        inputs: &Inputs,
        template: &Template,
        with_dependencies: bool,
    ) -> Answer<Arc<Facts>> {
        let key = (template.digest, with_dependencies);
        if let Some(facts) = self.facts.get(&key) {
            return Ok(facts);
        }
        let object = template.object.parse();
        let dependencies = with_dependencies.then(|| inputs.interpreter.dependencies(&object));
        let mut workload = inputs.interpreter.workload(&object)?;
        if let Some(workload) = &mut workload {
            workload.requirements.namespace = template.identity.namespace.to_string();
        }
        let facts = Arc::new(Facts { workload, dependencies: dependencies.transpose()? });
        self.facts.put(key, facts.clone());
        Ok(facts)
    }
}
