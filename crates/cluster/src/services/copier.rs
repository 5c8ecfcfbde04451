//! All members' EndpointSlices together: whose are watched, and which writes each member needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::plan::Imports;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::peer::{FinishedWrite, Peer, Role, SliceEvent};
use super::slices::{self, Key, Origin, Sources, Step};
use crate::client::{Api, WatchEvent};

/// What one member is to import, and whether it can be written to.
#[derive(Clone)]
pub struct MemberImports {
    pub api: Arc<Api>,
    pub imports: Imports,
    pub is_answering: bool,
    pub is_paused: bool,
}

impl PartialEq for MemberImports {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.api, &other.api)
            && self.imports == other.imports
            && self.is_answering == other.is_answering
            && self.is_paused == other.is_paused
    }
}

/// By the cluster's name.
pub(super) type Members = BTreeMap<String, MemberImports>;

#[derive(Default)]
pub(super) struct Copier {
    members: Arc<Members>,
    /// Those of `members` that have answered.
    peers: BTreeMap<String, Peer>,
    /// The Services whose slices are copied.
    exported: BTreeSet<Key>,
}

impl Copier {
    /// Starts and stops watches, which send to `events`.
    pub fn set_members(&mut self, members: Arc<Members>, events: &mpsc::Sender<SliceEvent>) {
        self.members = members;
        self.exported.clear();
        let mut providers = BTreeSet::new();
        for (service, route) in self.members.values().flat_map(|member| &member.imports.routes) {
            self.exported.insert(Key { namespace: service.namespace.to_string(), name: route.source.clone() });
            providers.extend(&route.providers);
        }
        // A member with a new client may be another cluster, so all that was seen of it is forgotten.
        self.peers
            .retain(|name, peer| self.members.get(name).is_some_and(|member| Arc::ptr_eq(&member.api, &peer.api)));
        for (name, member) in self.members.iter().filter(|(_, member)| member.is_answering) {
            let role = if providers.contains(name) {
                Role::Provider
            } else if !member.imports.routes.is_empty() {
                Role::Consumer
            } else {
                Role::Uninvolved
            };
            self.peers.entry(name.clone()).or_insert_with(|| Peer::new(member.api.clone())).set_role(role, events);
        }
    }

    /// Records what a watch reports. Returns whether that may call for a write.
    pub fn observe(&mut self, SliceEvent { cluster, watch_id, event }: SliceEvent) -> bool {
        let is_relevant = match &event {
            WatchEvent::Put(slice) | WatchEvent::Gone(slice) if slice.origin == Origin::Local => {
                self.exported.contains(&Key { namespace: slice.key.namespace.clone(), name: slice.service.clone() })
            }
            _ => true,
        };
        let Some(peer) = self.peers.get_mut(&cluster) else { return false };
        peer.observe(watch_id, event);
        is_relevant
    }

    /// Records the result of a write. Returns whether that may call for another.
    pub fn finish_write(&mut self, write: FinishedWrite) -> bool {
        let Some(peer) = self.peers.get_mut(&write.cluster) else { return false };
        peer.finish_write(write.key, write.result);
        true
    }

    /// Compares each member's copies with their sources, and starts the writes that can start now.
    pub fn start_writes(&mut self, writes: &mut JoinSet<FinishedWrite>) {
        let sources = self.sources();
        let steps: Vec<_> = self.peers.iter().map(|(name, peer)| self.steps_for(name, peer, &sources)).collect();
        for (peer, steps) in self.peers.values_mut().zip(steps) {
            peer.stop_watching_if_done();
            peer.start_writes(steps, writes);
        }
    }

    /// When a failed write is next due to be tried again.
    pub fn next_retry(&self) -> Option<Instant> {
        self.peers.values().filter_map(Peer::next_retry).min()
    }

    pub fn is_settled(&self) -> bool {
        self.answering_peers().all(|(_, peer)| peer.is_settled())
    }

    /// Each is a cluster's name and a message.
    pub fn troubles(&self) -> Vec<(String, String)> {
        self.answering_peers().filter_map(|(name, peer)| Some((name.clone(), peer.trouble()?))).collect()
    }

    fn answering_peers(&self) -> impl Iterator<Item = (&String, &Peer)> {
        self.peers.iter().filter(|(name, _)| self.members[*name].is_answering)
    }

    fn sources(&self) -> Sources<'_> {
        let mut sources = Sources::new();
        for (name, peer) in &self.peers {
            let Some(slices) = peer.all_slices() else { continue };
            let by_service = sources.entry(name).or_default();
            for slice in slices.values().filter(|slice| slice.origin == Origin::Local) {
                by_service.entry((&slice.key.namespace, &slice.service)).or_default().push(slice);
            }
        }
        sources
    }

    fn steps_for(&self, name: &str, peer: &Peer, sources: &Sources) -> Vec<Step> {
        let member = &self.members[name];
        let takes_writes = member.is_answering && !member.is_paused;
        match peer.slices() {
            Some(present) if takes_writes => slices::steps(&member.imports, sources, present),
            _ => Vec::new(),
        }
    }
}
