//! A member's objects that carry our fleet's label, as its watches and the replies to our writes show them.
//!
//! Takes live objects in any order, and keeps the newest version of each. Health and status are worked out later, in
//! [`ObjectCache::interpret`], so an object that changes many times between two rounds is parsed once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use flotilla_core::api::binding::Health;
use flotilla_core::api::identity::{GroupKind, Identity};
use flotilla_core::interpret::{Interpreter, Unanswered};
use flotilla_core::json::{annotation, text};
use flotilla_core::map::Map;
use flotilla_core::plan::ObservedObject;
use serde_json::Value;

use super::fields;
use super::live::LiveObject;
use super::object::is_claim;
use crate::client::WatchEvent;

#[derive(Default)]
pub struct ObjectCache {
    all: HashMap<Identity, Box<LiveObject>>,
    /// What the planner is told of the objects that are ours.
    pub observed: Map<Identity, Arc<ObservedObject>>,
    /// Objects whose health and status are not worked out yet.
    uninterpreted: BTreeSet<Identity>,
    /// Objects that wait for a script or a webhook, or that one failed on.
    unanswered: BTreeMap<Identity, Unanswered>,
    /// The storage classes that bind a claim only once a pod uses it.
    late_binding_classes: BTreeSet<String>,
}

impl ObjectCache {
    pub fn get(&self, identity: &Identity) -> Option<&LiveObject> {
        self.all.get(identity).map(Box::as_ref)
    }

    pub fn put(&mut self, mut new: LiveObject) {
        if let Some(old) = self.all.get(&new.identity) {
            // A write's reply and its watch event are the same version. Zero is a version that cannot be compared.
            if old.version >= new.version && new.version > 0 {
                return;
            }
            // The old health and status stand until the new ones are worked out, so that they do not flicker.
            if old.observed.digest == new.observed.digest && old.observed.uid == new.observed.uid {
                let observed = Arc::make_mut(&mut new.observed);
                observed.health = old.observed.health;
                observed.status = old.observed.status.clone();
            }
            new = new.sharing_name_with(&old.identity);
        }
        self.uninterpreted.insert(new.identity.clone());
        self.all.insert(new.identity.clone(), Box::new(new));
    }

    /// Does nothing if the object has been created again since the version `as_of`.
    pub fn remove(&mut self, identity: &Identity, as_of: u64) {
        if self.all.get(identity).is_some_and(|old| old.version <= as_of || as_of == 0) {
            self.all.remove(identity);
            self.observed.remove(identity);
        }
    }

    pub fn replace_kind(&mut self, kind: &GroupKind, listed: Vec<LiveObject>) {
        let present: HashSet<_> = listed.iter().map(|object| object.identity.clone()).collect();
        for (identity, _) in self.all.extract_if(|identity, _| identity.kind == *kind && !present.contains(identity)) {
            self.observed.remove(&identity);
        }
        for object in listed {
            // A list is the truth even if versions went back, as after a restore from backup.
            if let Some(old) = self.all.get_mut(&object.identity) {
                old.version = 0;
            }
            self.put(object);
        }
    }

    /// Each storage class comes as its name if it binds late, and as `None` if not.
    pub fn storage_classes_changed(&mut self, change: WatchEvent<Option<String>>) {
        match change {
            WatchEvent::Listed(all, _) => self.late_binding_classes = all.into_iter().flatten().collect(),
            WatchEvent::Put(Some(name)) => drop(self.late_binding_classes.insert(name)),
            WatchEvent::Gone(Some(name)) => drop(self.late_binding_classes.remove(&name)),
            WatchEvent::Put(None) | WatchEvent::Gone(None) | WatchEvent::Failed(_) => {}
        }
        self.uninterpreted.extend(self.all.keys().filter(|identity| is_claim(&identity.kind)).cloned());
    }

    pub fn interpret_all_again(&mut self) {
        self.uninterpreted.extend(self.all.keys().cloned());
    }

    pub fn interpret_unanswered_again(&mut self) {
        self.uninterpreted.extend(std::mem::take(&mut self.unanswered).into_keys());
    }

    pub fn is_interpreted(&self) -> bool {
        self.uninterpreted.is_empty() && !self.unanswered.values().any(|answer| *answer == Unanswered::Pending)
    }

    /// Brings `observed` up to date.
    pub fn interpret(&mut self, interpreter: &Interpreter) {
        for identity in std::mem::take(&mut self.uninterpreted) {
            self.unanswered.remove(&identity);
            let Some(live) = self.all.get_mut(&identity).filter(|live| live.is_ours()) else {
                self.observed.remove(&identity);
                continue;
            };
            if let Err(unanswered) = interpret_one(live, interpreter, &self.late_binding_classes) {
                self.unanswered.insert(identity.clone(), unanswered);
            }
            // An equal value stays, so that successive reports share it and compare cheaply.
            match self.observed.get(&identity) {
                Some(known) if *known == live.observed => live.observed = known.clone(),
                _ => drop(self.observed.insert(live.identity.clone(), live.observed.clone())),
            }
        }
    }
}

fn interpret_one(
    live: &mut LiveObject,
    interpreter: &Interpreter,
    late_binding_classes: &BTreeSet<String>,
) -> Result<(), Unanswered> {
    let kind = &live.identity.kind;
    let object = if interpreter.reads_only_kind(kind) { live.outline() } else { live.without_field_sets() };
    let awaits_consumer = is_claim(kind) && awaits_first_consumer(&object, late_binding_classes);
    let observed = Arc::make_mut(&mut live.observed);
    observed.read_spec(&object);
    if observed.claimed_ordinals.is_some() && fields::may_be_autoscaled(&object) {
        observed.claimed_ordinals = None;
    }
    match (interpreter.is_healthy(&object), interpreter.status(&object)) {
        (Ok(is_healthy), Ok(status)) => {
            observed.health = if is_healthy || awaits_consumer { Health::Healthy } else { Health::Unhealthy };
            observed.status = status;
            observed.trouble = None;
            Ok(())
        }
        (Err(Unanswered::Failed(cause)), _) | (_, Err(Unanswered::Failed(cause))) => {
            observed.health = Health::Unknown;
            observed.trouble = Some(cause.clone());
            Err(Unanswered::Failed(cause))
        }
        _ => Err(Unanswered::Pending),
    }
}

/// Such a claim is Pending until a pod uses it, and nothing is wrong with it.
fn awaits_first_consumer(claim: &Value, late_binding_classes: &BTreeSet<String>) -> bool {
    claim["status"]["phase"] == "Pending"
        && late_binding_classes.contains(text(&claim["spec"]["storageClassName"]))
        && annotation(claim, "volume.kubernetes.io/selected-node").is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_event_is_dropped_but_a_list_always_wins() {
        let kind = GroupKind::new("v1", "ConfigMap");
        let at = |version: u64| {
            let text = format!(r#"{{"metadata":{{"name":"a","namespace":"b","resourceVersion":"{version}"}}}}"#);
            LiveObject::read(&text, &kind, "v1", "f").unwrap()
        };
        let mut objects = ObjectCache::default();
        let identity = at(0).identity;
        objects.put(at(9));
        objects.put(at(5));
        objects.remove(&identity, 8);
        assert_eq!(objects.get(&identity).unwrap().version, 9);
        objects.replace_kind(&kind, vec![at(3)]);
        assert_eq!(objects.get(&identity).unwrap().version, 3);
        objects.replace_kind(&kind, Vec::new());
        assert!(objects.get(&identity).is_none());
    }
}
