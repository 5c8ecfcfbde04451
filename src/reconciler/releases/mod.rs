//! Keeps the members' records of Helm releases, beside the loop.
//!
//! Takes each plan's orders, and reports what each member has stored. It decides nothing: a release is rendered for a
//! member, and its delete hooks are run, only when the planner says so.

mod member;
mod orders;

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_cluster::client::Api;
use flotilla_core::api::release_record::HelmName;
use flotilla_core::desired::MemberReleases;
use flotilla_core::plan::ReleaseOrder;
use flotilla_repo::load::helm::ChartRenderer;
use flotilla_system::tasks::Background;
use tokio::sync::{Notify, watch};

use member::MemberRecords;
use orders::Reader;

pub struct ReleaseKeeper {
    renderer: ChartRenderer,
    reported: Arc<Notify>,
    members: BTreeMap<String, Kept>,
}

struct Kept {
    records: Arc<MemberRecords>,
    reading: Option<Background>,
    releases: BTreeMap<HelmName, (watch::Sender<Option<ReleaseOrder>>, Background)>,
}

impl ReleaseKeeper {
    /// `reported` is notified when there is a report to take.
    pub fn new(renderer: ChartRenderer, reported: Arc<Notify>) -> Self {
        Self { renderer, reported, members: BTreeMap::new() }
    }

    pub fn start_member(&mut self, api: &Arc<Api>) {
        let name = &api.cluster.name;
        self.renderer.connect(name, Arc::new(Reader(api.clone())));
        let records = Arc::new(MemberRecords::new(api.clone(), self.renderer.clone(), self.reported.clone()));
        self.members.insert(name.clone(), Kept { records, reading: None, releases: BTreeMap::new() });
    }

    pub fn stop_member(&mut self, cluster: &str) {
        self.members.remove(cluster);
    }

    pub fn read(&mut self, cluster: &str) {
        if let Some(member) = self.members.get_mut(cluster) {
            member.reading = Some(Background::spawn(member.records.clone().read_all()));
        }
    }

    /// These replace all of the member's earlier orders.
    pub fn direct(&mut self, cluster: &str, orders: &BTreeMap<HelmName, ReleaseOrder>) {
        let Some(Kept { records, releases, .. }) = self.members.get_mut(cluster) else { return };
        for name in orders.keys() {
            releases.entry(name.clone()).or_insert_with(|| {
                let (sender, receiver) = watch::channel(None);
                (sender, Background::spawn(records.clone().follow_orders(name.clone(), receiver)))
            });
        }
        for (name, (sender, _)) in releases {
            let order = orders.get(name);
            if sender.borrow().as_ref() != order {
                sender.send_replace(order.cloned());
                records.forget_setback(name);
            }
        }
    }

    pub fn take_reports(&self) -> Vec<(String, MemberReleases)> {
        self.members.iter().filter_map(|(name, member)| Some((name.clone(), member.records.take_report()?))).collect()
    }
}
