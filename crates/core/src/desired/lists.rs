//! Comparing and patching long lists of shared items. An item that has not changed costs a pointer's copy or comparison.

use std::collections::HashSet;
use std::sync::Arc;

/// The items that only the old list has, and those that only the new one has, each in its list's order.
pub struct Differences<T> {
    pub gone: Vec<Arc<T>>,
    pub came: Vec<Arc<T>>,
}

impl<T> Default for Differences<T> {
    fn default() -> Self {
        Self { gone: Vec::new(), came: Vec::new() }
    }
}

impl<T> Differences<T> {
    /// Items are compared by address. Neither list may hold an item twice.
    pub fn between(mut old: &[Arc<T>], mut new: &[Arc<T>]) -> Self {
        let mut gone = Unmatched::default();
        let mut came = Unmatched::default();
        while let ([before, old_rest @ ..], [after, new_rest @ ..]) = (old, new) {
            if Arc::ptr_eq(before, after) {
                old = old_rest;
                new = new_rest;
            } else if came.take(before) {
                old = old_rest;
            } else if gone.take(after) {
                new = new_rest;
            } else {
                gone.add(before);
                came.add(after);
                old = old_rest;
                new = new_rest;
            }
        }
        for item in old {
            if !came.take(item) {
                gone.add(item);
            }
        }
        for item in new {
            if !gone.take(item) {
                came.add(item);
            }
        }
        Self { gone: gone.into_list(), came: came.into_list() }
    }

    /// Makes the affected items of the `new` list count as gone and come again.
    pub fn renew(&mut self, new: &[Arc<T>], is_affected: impl Fn(&T) -> bool) {
        let came: HashSet<_> = self.came.iter().map(Arc::as_ptr).collect();
        for item in new.iter().filter(|item| is_affected(item) && !came.contains(&Arc::as_ptr(item))) {
            self.gone.push(item.clone());
            self.came.push(item.clone());
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        self.gone.iter().chain(&self.came)
    }

    pub fn is_empty(&self) -> bool {
        self.gone.is_empty() && self.came.is_empty()
    }
}

/// Items of one list that have not been met in the other so far.
struct Unmatched<'a, T> {
    seen: Vec<&'a Arc<T>>,
    addresses: HashSet<*const T>,
}

impl<T> Default for Unmatched<'_, T> {
    fn default() -> Self {
        Self { seen: Vec::new(), addresses: HashSet::new() }
    }
}

impl<'a, T> Unmatched<'a, T> {
    fn add(&mut self, item: &'a Arc<T>) {
        self.seen.push(item);
        self.addresses.insert(Arc::as_ptr(item));
    }

    fn take(&mut self, item: &Arc<T>) -> bool {
        self.addresses.remove(&Arc::as_ptr(item))
    }

    fn into_list(self) -> Vec<Arc<T>> {
        self.seen.into_iter().filter(|item| self.addresses.contains(&Arc::as_ptr(item))).cloned().collect()
    }
}

pub fn are_same<T>(one: &[Arc<T>], other: &[Arc<T>]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| Arc::ptr_eq(one, other))
}

/// Copies a sorted list, with some runs of it replaced. The runs must be taken in order.
pub(super) struct Splicer<'a, T> {
    rest: &'a [Arc<T>],
    copy: Vec<Arc<T>>,
}

impl<'a, T> Splicer<'a, T> {
    pub fn new(list: &'a [Arc<T>]) -> Self {
        Self { rest: list, copy: Vec::with_capacity(list.len()) }
    }

    /// Leaves out the items that `compare` finds equal, and returns them.
    pub fn take(&mut self, compare: impl Fn(&T) -> std::cmp::Ordering) -> &'a [Arc<T>] {
        let (before, rest) = self.rest.split_at(self.rest.partition_point(|item| compare(item).is_lt()));
        let (run, rest) = rest.split_at(rest.iter().take_while(|item| compare(item).is_eq()).count());
        self.copy.extend_from_slice(before);
        self.rest = rest;
        run
    }

    /// Adds an item where the last run was taken.
    pub fn put(&mut self, item: Arc<T>) {
        self.copy.push(item);
    }

    pub fn finish(mut self) -> Vec<Arc<T>> {
        self.copy.extend_from_slice(self.rest);
        self.copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_are_what_only_one_list_has() {
        let items: Vec<_> = (0..30).map(Arc::new).collect();
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let old: Vec<_> = items.iter().filter(|_| random.u8(..4) > 0).cloned().collect();
            let mut new: Vec<_> = items.iter().filter(|_| random.u8(..4) > 0).cloned().collect();
            if seed % 3 == 0 {
                random.shuffle(&mut new);
            }
            let only = |one: &[Arc<i32>], other: &[Arc<i32>]| -> Vec<_> {
                one.iter().filter(|item| !other.contains(item)).cloned().collect()
            };
            let found = Differences::between(&old, &new);
            assert_eq!((found.gone, found.came), (only(&old, &new), only(&new, &old)), "seed {seed}");
        }
    }
}
