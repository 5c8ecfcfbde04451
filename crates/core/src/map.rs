//! A sorted map whose copies share what they have in common, so that copying and comparing cost what has changed.

use imbl::ordmap::DiffItem;

pub type Map<K, V> = imbl::OrdMap<K, V>;

/// Each key whose value differs, with its value in `new`.
pub fn changes<'a, K: Ord, V: PartialEq>(
    old: &'a Map<K, V>,
    new: &'a Map<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>)> {
    old.diff(new).map(|change| match change {
        DiffItem::Add(key, value) | DiffItem::Update { new: (key, value), .. } => (key, Some(value)),
        DiffItem::Remove(key, _) => (key, None),
    })
}

/// Sets a key, or with `None` removes it. Setting the value that is there already keeps the map shared.
pub fn set<K: Ord + Clone, V: Clone + PartialEq>(map: &mut Map<K, V>, key: &K, value: Option<V>) {
    if map.get(key) == value.as_ref() {
        return;
    }
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    };
}

/// Keeps one copy of a run of equal maps. `last` becomes `next`.
pub(crate) fn share_if_equal<K: Ord + Clone, V: Clone + PartialEq>(last: &mut Map<K, V>, next: &mut Map<K, V>) {
    if last == next { next.clone_from(last) } else { last.clone_from(next) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_what_is_shared_misses_no_change() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut map = Map::new();
            for _ in 0..30 {
                let old = map.clone();
                for _ in 0..random.choice([1, 3, 20, 300]).unwrap() {
                    set(&mut map, &random.u16(..600), Some(random.u8(..4)).filter(|value| *value > 0));
                }
                let expected: Vec<_> = (0..600).filter(|key| old.get(key) != map.get(key)).collect();
                assert_eq!(changes(&old, &map).map(|(key, _)| *key).collect::<Vec<_>>(), expected, "seed {seed}");
            }
        }
    }
}
