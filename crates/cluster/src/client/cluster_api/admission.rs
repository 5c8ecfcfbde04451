//! Which of Cluster API's clusters are members. Takes a listing and the present members, and does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::api::cluster::Cluster;
use flotilla_core::api::names::is_cluster_name;
use flotilla_core::json::{string_map, text};
use flotilla_core::problem::{Code, Problem};
use serde_json::Value;

/// A Cluster API object that is not being deleted.
#[derive(Clone, PartialEq)]
pub struct Candidate {
    pub(super) namespace: String,
    pub(super) name: String,
    labels: BTreeMap<String, String>,
    created: String,
    is_provisioned: bool,
}

impl Candidate {
    /// `None` if the object is being deleted.
    pub(super) fn of(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        if !metadata["deletionTimestamp"].is_null() {
            return None;
        }
        Some(Self {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            labels: string_map(&metadata["labels"]),
            created: text(&metadata["creationTimestamp"]).into(),
            is_provisioned: object["status"]["phase"] == "Provisioned",
        })
    }

    fn is_among(&self, members: &[Arc<Cluster>]) -> bool {
        members.iter().any(|member| member.name == self.name && member.discovered_in.as_ref() == Some(&self.namespace))
    }

    fn to_member(&self) -> Arc<Cluster> {
        Arc::new(Cluster {
            name: self.name.clone(),
            labels: self.labels.clone(),
            discovered_in: Some(self.namespace.clone()),
            ..Cluster::default()
        })
    }

    fn refusal(&self, reason: &str) -> Problem {
        let cause = format!("Cluster API's cluster {}/{} does not join: {reason}", self.namespace, self.name);
        Problem::warning(Code::ClusterApiFailed, &Default::default(), cause, "declare it in Git under another name")
    }
}

/// The candidates, or why they could not be listed. `None` until the first answer.
pub type Listing = Option<Result<Vec<Candidate>, String>>;

/// The members after a listing, and what is wrong. Only a list that succeeded can remove a member.
pub fn admit(listing: &Listing, joined: &[Arc<Cluster>]) -> (Vec<Arc<Cluster>>, Vec<Problem>) {
    let candidates = match listing {
        Some(Ok(candidates)) => candidates,
        Some(Err(cause)) => return (joined.into(), vec![listing_failure(cause)]),
        None => return (joined.into(), vec![listing_failure("no answer yet")]),
    };
    // A cluster that has joined stays a member whatever its phase becomes.
    let mut eligible: Vec<&Candidate> =
        candidates.iter().filter(|candidate| candidate.is_provisioned || candidate.is_among(joined)).collect();
    // Of two with one name, a present member keeps the name. Otherwise the older one gets it.
    eligible.sort_by_key(|candidate| (!candidate.is_among(joined), &candidate.created, &candidate.namespace));

    let mut members = BTreeMap::new();
    let mut problems = Vec::new();
    for candidate in eligible {
        if members.contains_key(&candidate.name) {
            problems.push(candidate.refusal("another namespace has a member of that name"));
        } else if !is_cluster_name(&candidate.name) {
            problems.push(candidate.refusal("a member's name has at most 48 letters, digits and `-`"));
        } else {
            members.insert(&candidate.name, candidate.to_member());
        }
    }
    (members.into_values().collect(), problems)
}

fn listing_failure(cause: &str) -> Problem {
    let cause = format!("cannot list Cluster API's clusters: {cause}");
    Problem::error(Code::ClusterApiFailed, &Default::default(), cause, "those that have joined stay")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(all: &[(&str, &str, &str)]) -> Listing {
        let one = |(namespace, name, phase): &(&str, &str, &str)| {
            Candidate::of(&json!({"metadata": {"namespace": namespace, "name": name}, "status": {"phase": phase}}))
        };
        Some(Ok(all.iter().filter_map(one).collect()))
    }

    #[test]
    fn a_cluster_joins_when_provisioned_and_leaves_only_when_a_list_lacks_it() {
        let shown = |members: &[Arc<Cluster>]| {
            members
                .iter()
                .map(|one| format!("{}/{}", one.discovered_in.as_ref().unwrap(), one.name))
                .collect::<Vec<_>>()
        };
        let (joined, _) = admit(&listed(&[("z", "a", "Provisioned"), ("z", "b", "Provisioning")]), &[]);
        assert_eq!(shown(&joined), ["z/a"]);
        for listing in [None, Some(Err("down".into())), listed(&[("z", "a", "Failed")])] {
            assert_eq!(admit(&listing, &joined).0, joined);
        }
        let rivals = listed(&[("y", "a", "Provisioned"), ("z", "a", "Provisioned"), ("z", "a.b", "Provisioned")]);
        let (after, problems) = admit(&rivals, &joined);
        assert_eq!((after, problems.len()), (joined.clone(), 2));
        assert_eq!(admit(&listed(&[]), &joined).0, []);
    }
}
