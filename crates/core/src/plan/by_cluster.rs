//! A value for each of some clusters. There is one of these for every object, so it is a sorted list and not a tree.

use crate::api::ids::ClusterId;

#[derive(Clone, PartialEq)]
pub struct ByCluster<T>(Box<[(ClusterId, T)]>);

impl<T> Default for ByCluster<T> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<T> ByCluster<T> {
    pub fn get(&self, cluster: &str) -> Option<&T> {
        let index = self.0.binary_search_by(|(name, _)| (**name).cmp(cluster)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ClusterId, &T)> {
        self.0.iter().map(|(name, value)| (name, value))
    }
}

/// Of several values for one cluster, the first is kept.
impl<T> FromIterator<(ClusterId, T)> for ByCluster<T> {
    fn from_iter<I: IntoIterator<Item = (ClusterId, T)>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        entries.dedup_by(|(later, _), (first, _)| later == first);
        Self(entries.into())
    }
}
