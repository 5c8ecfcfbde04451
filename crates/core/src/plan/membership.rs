//! Whether the cluster that answers for a Cluster is the one that is meant.

use std::sync::Arc;

use super::observed::MemberState;
use crate::api::cluster::Cluster;

/// Says what answers instead, if it is another. `last_id` is the id that the status store has for the Cluster.
pub fn impostor(cluster: &Cluster, live: &MemberState, last_id: &str, fleet: &[Arc<Cluster>]) -> Option<String> {
    let (stated, found) = (&cluster.spec.id, &live.physical_id);
    // Git's own word on which cluster is meant outranks whatever was deployed there before.
    if !stated.is_empty() {
        return match found.as_str() {
            _ if found == stated => None,
            "" => Some("its spec.id cannot be checked, as the namespace kube-system cannot be read".into()),
            _ => Some(format!("it leads to the cluster with the id {found}, and its spec.id is {stated}")),
        };
    }
    let name = live.cluster.as_ref().filter(|name| **name != cluster.name)?;
    // After a rename, the old name has left Git, and the new one has never led anywhere else.
    let is_renamed = fleet.iter().all(|other| other.name != *name) && (last_id.is_empty() || last_id == found);
    (!is_renamed).then(|| format!("it leads to the cluster that was deployed as {name}, whose id is {found}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_refused(spec_id: &str, inventory: Option<&str>, last_id: &str) -> bool {
        let named = |name: &str| Cluster { name: name.into(), ..Cluster::default() };
        let mut cluster = named("a");
        cluster.spec.id = spec_id.into();
        let live =
            MemberState { physical_id: "uid".into(), cluster: inventory.map(Into::into), ..MemberState::default() };
        impostor(&cluster, &live, last_id, &[named("a").into(), named("b").into()]).is_some()
    }

    #[test]
    fn a_swapped_or_mistaken_context_is_refused() {
        assert!(is_refused("", Some("b"), ""));
        assert!(is_refused("", Some("unjoined"), "another uid"));
        assert!(is_refused("another uid", None, ""));
    }

    #[test]
    fn a_renamed_rebuilt_or_restored_cluster_is_not() {
        assert!(!is_refused("", Some("old-name"), "") && !is_refused("", Some("old-name"), "uid"));
        assert!(!is_refused("", None, "another uid") && !is_refused("", Some("a"), "another uid"));
        assert!(!is_refused("uid", Some("b"), "another uid"));
    }
}
