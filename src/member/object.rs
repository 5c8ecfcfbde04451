//! A member's objects that carry our fleet's label, as its watches report them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::live::LiveObject;
use crate::api::binding::Health;
use crate::api::identity::{GroupKind, Identity};
use crate::api::json::{annotation, label, text};
use crate::api::map::Map;
use crate::api::marks;
use crate::interpret::{Interpreter, Unanswered};
use crate::plan::Copy;

pub fn is_paused(object: &Value) -> bool {
    annotation(object, marks::PAUSED).or(label(object, marks::PAUSED)).is_some_and(|value| value != "false")
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

#[derive(Default)]
pub struct Objects {
    all: HashMap<Identity, Box<LiveObject>>,
    /// Of those that are ours.
    pub copies: Map<Identity, Arc<Copy>>,
    /// Objects whose health and status are not worked out yet.
    unread: BTreeSet<Identity>,
    /// Objects that wait for a script or a webhook, or that one failed on.
    asked: BTreeMap<Identity, Unanswered>,
    /// The storage classes that bind a claim only once a pod uses it.
    late_binding: BTreeSet<String>,
}

impl Objects {
    pub fn get(&self, identity: &Identity) -> Option<&LiveObject> {
        self.all.get(identity).map(Box::as_ref)
    }

    pub fn put(&mut self, mut new: LiveObject) {
        match self.all.get(&new.identity) {
            // A write's reply and its event are the same version.
            Some(old) if old.version >= new.version && new.version > 0 => return,
            // Until the new reading is in, the old one stands, so that status does not flicker.
            Some(old) if old.copy.digest == new.copy.digest && old.copy.uid == new.copy.uid => {
                let copy = Arc::make_mut(&mut new.copy);
                (copy.health, copy.status) = (old.copy.health, old.copy.status.clone());
            }
            _ => {}
        }
        // The key that is there already spares a second copy of the name.
        if let Some(old) = self.all.get(&new.identity) {
            new = new.named(&old.identity);
        }
        self.unread.insert(new.identity.clone());
        self.all.insert(new.identity.clone(), Box::new(new));
    }

    pub fn remove(&mut self, identity: &Identity, as_of: u64) {
        if self.all.get(identity).is_some_and(|old| old.version <= as_of || as_of == 0) {
            self.all.remove(identity);
            self.copies.remove(identity);
        }
    }

    pub fn replace_kind(&mut self, kind: &GroupKind, listed: Vec<LiveObject>) {
        let present: std::collections::HashSet<_> = listed.iter().map(|object| object.identity.clone()).collect();
        for (identity, _) in self.all.extract_if(|identity, _| identity.kind == *kind && !present.contains(identity)) {
            self.copies.remove(&identity);
        }
        for object in listed {
            // A list is the truth even if versions went back, as after a restore from backup.
            if let Some(old) = self.all.get_mut(&object.identity) {
                old.version = 0;
            }
            self.put(object);
        }
    }

    pub fn set_late_binding(&mut self, change: impl FnOnce(&mut BTreeSet<String>)) {
        change(&mut self.late_binding);
        self.unread.extend(self.all.keys().filter(|identity| is_claim(&identity.kind)).cloned());
    }

    pub fn read_all_again(&mut self) {
        self.unread.extend(self.all.keys().cloned());
    }

    pub fn ask_again(&mut self) {
        self.unread.extend(std::mem::take(&mut self.asked).into_keys());
    }

    pub fn is_read(&self) -> bool {
        self.unread.is_empty() && !self.asked.values().any(|answer| *answer == Unanswered::Pending)
    }

    pub fn read(&mut self, interpreter: &Interpreter) {
        for identity in std::mem::take(&mut self.unread) {
            self.asked.remove(&identity);
            let Some(live) = self.all.get_mut(&identity).filter(|live| live.is_ours()) else {
                self.copies.remove(&identity);
                continue;
            };
            let object = match interpreter.reads_only_kind(&identity.kind) {
                true => live.outline(),
                false => live.without_field_sets(),
            };
            let copy = Arc::make_mut(&mut live.copy);
            let awaits_consumer = is_claim(&identity.kind)
                && object["status"]["phase"] == "Pending"
                && self.late_binding.contains(text(&object["spec"]["storageClassName"]))
                && annotation(&object, "volume.kubernetes.io/selected-node").is_none();
            match (interpreter.is_healthy(&object), interpreter.status(&object)) {
                (Ok(is_healthy), Ok(status)) => {
                    let health = if is_healthy || awaits_consumer { Health::Healthy } else { Health::Unhealthy };
                    (copy.health, copy.status, copy.trouble) = (health, status, None);
                }
                (Err(Unanswered::Failed(cause)), _) | (_, Err(Unanswered::Failed(cause))) => {
                    (copy.health, copy.trouble) = (Health::Unknown, Some(cause.clone()));
                    self.asked.insert(identity.clone(), Unanswered::Failed(cause));
                }
                _ => drop(self.asked.insert(identity.clone(), Unanswered::Pending)),
            }
            match self.copies.get(&identity).filter(|known| **known == live.copy) {
                Some(known) => live.copy = known.clone(),
                None => drop(self.copies.insert(live.identity.clone(), live.copy.clone())),
            }
        }
    }
}

pub fn is_claim(kind: &GroupKind) -> bool {
    kind.pair() == ("", "PersistentVolumeClaim")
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
        let (mut objects, identity) = (Objects::default(), at(0).identity);
        [9, 5].into_iter().for_each(|version| objects.put(at(version)));
        objects.remove(&identity, 8);
        assert_eq!(objects.get(&identity).unwrap().version, 9);
        objects.replace_kind(&kind, vec![at(3)]);
        assert_eq!(objects.get(&identity).unwrap().version, 3);
        objects.replace_kind(&kind, Vec::new());
        assert!(objects.get(&identity).is_none());
    }
}
