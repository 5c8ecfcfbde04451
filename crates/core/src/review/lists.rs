//! Lists of names, cut to a length that suits a message.

use std::collections::BTreeMap;

const SHOWN: usize = 5;

/// Up to five names, and how many more there are.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

/// Each cluster with its replicas, as in `a: 2, b: 1`.
pub(super) fn shown_shares(shares: &BTreeMap<String, u32>) -> String {
    let each: Vec<_> = shares
        .iter()
        .map(|(name, share)| if *share == 0 { name.clone() } else { format!("{name}: {share}") })
        .collect();
    if each.is_empty() { "-".into() } else { listed(&each) }
}
