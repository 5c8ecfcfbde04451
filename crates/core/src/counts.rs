//! A set that counts how often each key was added, so that one user of a key can leave without asking the others.

use std::sync::Arc;

use crate::map::Map;

/// Copies share what they have in common.
#[derive(Clone)]
pub struct Counts<K>(Map<K, usize>);

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self(Map::new())
    }
}

impl<K: Ord + Clone> Counts<K> {
    pub fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    pub fn remove(&mut self, key: &K) {
        match self.0.get_mut(key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.0.remove(key)),
        }
    }

    pub fn contains(&self, key: &K) -> bool {
        self.0.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }
}

impl Counts<Arc<str>> {
    pub fn get(&self, text: &str) -> Option<&Arc<str>> {
        self.0.get_key_value(text).map(|(key, _)| key)
    }

    pub fn has_key_starting_with(&self, prefix: &str) -> bool {
        let first = self.0.range::<_, Arc<str>>(Arc::from(prefix)..).next();
        first.is_some_and(|(key, _)| key.starts_with(prefix))
    }
}
