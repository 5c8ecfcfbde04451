//! Keeps status and decisions in the flotilla.dev objects. Every call blocks.
//!
//! Decisions are in the FleetSync's `spec`, which publishing never writes. A decision is recorded only if the FleetSync
//! has not changed since it was read, so that none is lost.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use flotilla_cluster::client::ApiError;
use flotilla_core::problem::{Code, Location, Problem};
use flotilla_core::published::Status;
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::Handle;

use super::cache::{ObjectCache, Write};
use super::client::{FleetSync, ObjectClient, check_version};
use super::kinds::{Kind, SyncSpec};
use super::publish::publish;
use crate::status::decisions::{Entry, RecordedDecisions};
use crate::status::options::StoreOptions;

const RACE_ATTEMPTS: usize = 4;

pub struct ObjectStore {
    client: ObjectClient,
    runtime: Handle,
    /// `None` until the objects have been listed.
    cache: Option<ObjectCache>,
    listed_at: Instant,
    relist_after: Duration,
    /// As last read.
    pub decided: RecordedDecisions,
    /// The FleetSync has the status of a Flotilla that deploys, which an observer must leave alone.
    has_deployed_status: bool,
}

impl ObjectStore {
    pub fn new(options: &StoreOptions) -> Self {
        Self {
            client: ObjectClient::new(options),
            runtime: Handle::current(),
            cache: None,
            listed_at: Instant::now(),
            relist_after: options.relist_after,
            decided: RecordedDecisions::default(),
            has_deployed_status: false,
        }
    }

    /// The last status, if there is one. Objects that cannot be read are left out, with a warning.
    pub fn read(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        let mut status = Status::default();
        let mut cache = ObjectCache::default();
        for kind in Kind::ALL {
            for mut record in self.runtime.block_on(self.client.list(kind)).map_err(explain)? {
                check_version(&record.status).map_err(explain)?;
                if !record.status.is_null() && record.read_into(&mut status).is_err() {
                    let cause = format!("skipped the {kind:?} {}, which is not valid", record.name);
                    warnings.push(Problem::warning(Code::StatusUnreadable, &Location::default(), cause, ""));
                }
                // The time is added at each write, so it must not make the object count as changed.
                if let Some(fields) = record.status.as_object_mut() {
                    fields.remove("lastChangeTime");
                }
                cache.insert(Write { record, binding: None });
            }
        }
        let has_objects = !cache.is_empty();
        self.cache = Some(cache);
        self.listed_at = Instant::now();
        self.refresh()?;
        status.summary.fleet = self.client.fleet().into();
        Ok(has_objects.then_some(status))
    }

    /// Every fleet that has status objects in the namespace.
    pub fn fleets(&self) -> Result<Vec<String>> {
        self.runtime.block_on(self.client.fleets()).map_err(explain)
    }

    /// Fetches what others have decided.
    pub fn refresh(&mut self) -> Result<()> {
        self.read_fleet_sync()?;
        Ok(())
    }

    /// Also updates `decided` and `has_deployed_status`.
    fn read_fleet_sync(&mut self) -> Result<Option<FleetSync>> {
        let Some(sync) = self.runtime.block_on(self.client.fleet_sync()).map_err(explain)? else { return Ok(None) };
        self.decided = RecordedDecisions::default();
        let spec = &sync.object["spec"];
        if !spec.is_null() {
            // Taking unreadable decisions for none would drop an abort, and the next decision would overwrite them.
            let SyncSpec { decisions, approvals } = SyncSpec::deserialize(spec)
                .context("the FleetSync's spec.decisions cannot be read; upgrade Flotilla, or remove them")?;
            self.decided = RecordedDecisions { rollouts: decisions, approvals };
        }
        let status = &sync.object["status"];
        self.has_deployed_status = status.is_object() && status["observeOnly"] != true;
        Ok(Some(sync))
    }

    pub fn record(&mut self, entry: &Entry) -> Result<()> {
        for _ in 0..RACE_ATTEMPTS {
            let sync = self.read_fleet_sync()?.context("there is no FleetSync yet")?;
            self.decided.add(entry)?;
            let spec = SyncSpec { decisions: self.decided.rollouts.clone(), approvals: self.decided.approvals.clone() };
            match self.runtime.block_on(self.client.replace_spec(&sync, json!(spec))) {
                Err(ApiError { code: 409, .. }) => {}
                other => return other.map_err(explain),
            }
        }
        bail!("another writer keeps changing the FleetSync")
    }

    pub fn relist_in(&self) -> Duration {
        self.relist_after.saturating_sub(self.listed_at.elapsed())
    }

    pub fn publish(&mut self, status: &Status) -> Result<()> {
        if self.cache.is_none() || self.relist_in().is_zero() {
            self.read(&mut Vec::new())?;
        }
        if status.summary.observe_only {
            self.refresh()?;
            if self.has_deployed_status {
                return Ok(());
            }
        }
        let cache = self.cache.get_or_insert_default();
        self.runtime.block_on(publish(&self.client, cache, status)).map_err(explain)
    }
}

fn explain(error: ApiError) -> anyhow::Error {
    let hint = match error.code {
        404 => "; check the namespace, and install the CRDs with `flotilla crds | kubectl apply --server-side -f -`",
        _ => "",
    };
    anyhow!("cannot use the status objects: {error}{hint}")
}
