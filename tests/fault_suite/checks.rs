//! What must hold after every step, judged from each request that reached a member, and what must hold in the end.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{FLOATING_REPLICAS, KINDS, RARE_KIND, Revision};
use super::scenario::{RESTARTS, Scenario};
use crate::support::*;

/// A write to one of the fleet's objects.
struct Write {
    name: String,
    /// `None` for a deletion.
    object: Option<Value>,
    /// The instance that a deletion is conditional on.
    uid: String,
}

impl Scenario {
    fn writes_to(&self, member: usize) -> Vec<Write> {
        let within = format!("/namespaces/{}/", self.world.name);
        let requests = self.world.proxies[member].requests();
        let writes = requests.into_iter().filter(|request| request.is_write() && request.path.contains(&within));
        writes
            .map(|request| Write {
                name: request.path.split('?').next().unwrap().rsplit('/').next().unwrap().into(),
                uid: serde_json::from_slice::<Value>(&request.body).unwrap()["preconditions"]["uid"].to_string(),
                object: (request.method != "DELETE").then(|| serde_json::from_slice(&request.body).unwrap()),
            })
            .collect()
    }

    #[track_caller]
    fn require(&self, holds: bool, what: impl FnOnce() -> String) {
        assert!(holds, "seed {}: {}, after {}", self.seed, what(), self.taken.join(", "));
    }

    pub fn check_safety(&self) {
        for member in 0..MEMBERS.len() {
            self.check_writes(member);
        }
        // Later stages are read first, so that a write between two readings cannot look early.
        let staged_versions = |member: usize| -> BTreeSet<_> {
            let staged = self.writes_to(member).into_iter().filter(|write| write.name == "staged");
            staged.filter_map(|write| Some(write.object?["data"].to_string())).collect()
        };
        let third = staged_versions(2);
        let second = staged_versions(1);
        let first = staged_versions(0);
        self.require(third.is_subset(&second) && second.is_subset(&first), || {
            "a version came before its stage was open".into()
        });
        let _up = RESTARTS.read().unwrap();
        for theirs in &self.foreign {
            self.require(self.world.members[0].get(theirs) == *theirs, || "a foreign object was touched".into());
        }
    }

    /// Follows one member through the pushed revisions, in which it may only move forward.
    fn check_writes(&self, member: usize) {
        let pushed = &self.history.pushed;
        let cluster = MEMBERS[member];
        let is_wanted =
            |revision: &Revision, name: &str| revision.wanted.get(name).is_some_and(|(_, on)| on.contains(&member));
        let advance = |from: usize, what: &str, is_it: &dyn Fn(&Revision) -> bool| {
            let found = pushed[from..].iter().position(is_it);
            self.require(found.is_some(), || format!("{cluster} was set back to {what}"));
            from + found.unwrap_or(0)
        };
        // A deletion from the revision before can still be on its way when the next one's anchor arrives.
        let mut reached = 0;
        let mut oldest_possible = 0;
        let mut hook_reached = 0;
        let mut deleted: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for Write { name, object, uid } in self.writes_to(member) {
            match (name.as_str(), object) {
                ("anchor", Some(object)) => {
                    let number = object["data"]["key"].as_str().unwrap();
                    oldest_possible = reached;
                    reached = advance(reached, &format!("revision {number}"), &|it| it.number.to_string() == number);
                }
                ("migrate", Some(object)) => {
                    let image = image_of(&object).as_str().unwrap();
                    hook_reached = advance(hook_reached, image, &|revision| revision.hook == image);
                }
                // A hook is deleted to run again, and failover moves the floating Deployment.
                ("migrate" | "floating", _) | ("charted", Some(_)) => {}
                (_, Some(_)) => {
                    let is_meant = pushed.iter().any(|revision| is_wanted(revision, &name));
                    self.require(is_meant, || format!("{name} was written to {cluster}, where it was never wanted"));
                }
                (_, None) => {
                    // A revision from before the object was added does not want it either.
                    let added = pushed.iter().position(|revision| is_wanted(revision, &name)).unwrap_or(pushed.len());
                    let is_unwanted = pushed[oldest_possible.max(added)..].iter().any(|it| !is_wanted(it, &name));
                    self.require(is_unwanted && name != "contested", || {
                        format!("{name} was deleted from {cluster} while wanted")
                    });
                    let instances = deleted.entry(name.clone()).or_default();
                    instances.insert(uid);
                    let approvals =
                        self.approved.iter().filter(|approved| **approved == (member, name.clone())).count();
                    let is_approved = !name.starts_with("claim") || instances.len() <= approvals;
                    self.require(is_approved, || format!("{name} was deleted from {cluster} with no approval"));
                }
            }
        }
    }

    /// Each copy as `member/name` with its digest.
    fn live(&self) -> BTreeMap<String, Value> {
        let mut live = BTreeMap::new();
        for (member, cluster) in self.world.members.iter().zip(MEMBERS) {
            for (api_version, kind) in KINDS.iter().chain(&[RARE_KIND, ("v1", "PersistentVolumeClaim")]) {
                for copy in member.list(&object(api_version, kind, "", "")) {
                    let digest = &copy["metadata"]["annotations"]["flotilla.dev/digest"];
                    if digest.is_string() && copy["metadata"]["deletionTimestamp"].is_null() {
                        live.insert(format!("{cluster}/{}", copy["metadata"]["name"]), digest.clone());
                    }
                }
            }
        }
        live
    }

    fn planned(&self) -> BTreeMap<String, Value> {
        let rendered = self.world.flotilla(&["render", &self.world.address, "-o", "json"]).exits(0).json();
        let mut planned = BTreeMap::new();
        for cluster in MEMBERS {
            for copy in rendered["clusters"][cluster].as_array().unwrap().iter().filter(|copy| copy["kind"] != "Job") {
                let metadata = &copy["metadata"];
                planned.insert(
                    format!("{cluster}/{}", metadata["name"]),
                    metadata["annotations"]["flotilla.dev/digest"].clone(),
                );
            }
        }
        planned
    }

    pub fn check_convergence(&self) {
        eventually(&format!("seed {}: the members equal the plan, with no orphan", self.seed), || {
            // Polls slowly, since each attempt renders the fleet.
            pause(500);
            self.live() == self.planned()
        });
        let wanted: usize = self.history.wanted.values().map(|(_, members)| members.len()).sum();
        let is_listed = |key: &&String| !key.contains("floating") && !key.contains("charted");
        assert_eq!(self.live().keys().filter(is_listed).count(), wanted, "seed {}", self.seed);
        let replicas: u64 = self.world.replicas(&deployment("floating", 0, "")).into_iter().flatten().sum();
        assert_eq!(replicas, u64::from(FLOATING_REPLICAS), "seed {}", self.seed);
    }
}
