//! Status as flotilla.dev objects in the cluster that Flotilla runs in. Only what has changed is written.

mod events;
mod kinds;
mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, stream};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;

pub use kinds::{Kind, definitions};

use super::{Status, StoreOptions, decisions};
use crate::api::binding::Binding;
use crate::api::digest::Digest;
use crate::api::json::text;
use crate::api::problem::{Problem, clipped};
use crate::api::progress::{Decision, Decisions};
use crate::api::time;
use crate::member::{Api, ApiError, Call, collection_path, encode, list};
use kinds::{API_VERSION, SyncSpec};
use records::Record;

const LABEL: &str = "flotilla.dev/status-of";
/// For one publication. A first sync of thousands of templates must not flood the cluster.
const EVENT_LIMIT: usize = 200;
const RACE_ATTEMPTS: usize = 4;

/// What is remembered of a stored object.
#[derive(Default)]
struct Stored {
    status: Digest,
    conditions: Value,
    facts: Vec<Digest>,
    /// Spares making the record of a binding that has not changed.
    made_from: Option<Arc<Binding>>,
}

impl Stored {
    fn of(record: &Record) -> Self {
        let facts = events::facts(record).iter().map(events::Event::digest).collect();
        Self {
            status: Digest::of(&record.status),
            conditions: record.status["conditions"].clone(),
            facts,
            made_from: None,
        }
    }
}

pub struct Objects {
    api: Api,
    namespace: Option<String>,
    runtime: Handle,
    /// `None` until they have been listed.
    stored: Option<BTreeMap<(Kind, String), Stored>>,
    listed_at: Instant,
    relist_after: Duration,
    pub decisions: Decisions,
}

impl Objects {
    pub fn new(options: &StoreOptions) -> Self {
        let (api, namespace) = (Api::for_host("host", options.access.clone()), options.namespace.clone());
        Self {
            api,
            namespace,
            runtime: Handle::current(),
            stored: None,
            listed_at: Instant::now(),
            relist_after: options.relist_after,
            decisions: Decisions::new(),
        }
    }

    fn fleet(&self) -> &str {
        &self.api.access.fleet
    }

    async fn collection(&self, kind: Kind) -> Result<String, ApiError> {
        Ok(collection_path(API_VERSION, &kind.plural(), &self.api.namespace_or_own(self.namespace.as_ref()).await?))
    }

    pub fn read(&mut self, warnings: &mut Vec<Problem>) -> Result<Option<Status>> {
        let (mut status, mut stored) = (Status::default(), BTreeMap::new());
        for kind in Kind::ALL {
            let listing = async {
                let url = format!(
                    "{}?labelSelector={}&",
                    self.collection(kind).await?,
                    encode(&format!("{LABEL}={}", self.fleet()))
                );
                list(&self.api, &url, "application/json", |mut object| {
                    (object["metadata"]["name"].take(), object["status"].take())
                })
                .await
            };
            for (name, mut found) in self.runtime.block_on(listing).map_err(explain)?.0 {
                let (name, mut problems) = (text(&name).to_owned(), Vec::new());
                super::branch::check_format(&super::Summary {
                    format_version: found["formatVersion"].as_u64().unwrap_or(0) as u32,
                    ..Default::default()
                })?;
                if !found.is_null()
                    && (status.read_record(kind, &name, &found, &mut problems).is_none() || !problems.is_empty())
                {
                    warnings.push(Problem::warning(
                        &Default::default(),
                        format!("skipped the {kind:?} {name}, which is not valid"),
                        "",
                    ));
                }
                found.as_object_mut().map(|fields| fields.remove("lastChangeTime"));
                stored.insert((kind, name.clone()), Stored::of(&Record { kind, name, spec: None, status: found }));
            }
        }
        let is_empty = stored.is_empty();
        (self.stored, self.listed_at) = (Some(stored), Instant::now());
        self.refresh()?;
        status.summary.fleet = self.fleet().into();
        Ok((!is_empty).then_some(status))
    }

    /// Reads the decisions, and returns the path and resource version of the FleetSync that has them.
    fn read_decisions(&mut self) -> Result<Option<(String, Value)>> {
        let reading = async {
            let path = format!("{}/{}", self.collection(Kind::FleetSync).await?, self.fleet());
            Ok((self.api.find(&path).await?, path))
        };
        let (Some(mut sync), path) = self.runtime.block_on(reading).map_err(explain)? else { return Ok(None) };
        self.decisions = SyncSpec::deserialize(&sync["spec"]).unwrap_or_default().decisions;
        Ok(Some((path, sync["metadata"]["resourceVersion"].take())))
    }

    pub fn refresh(&mut self) -> Result<()> {
        self.read_decisions().map(drop)
    }

    pub fn decide(&mut self, rollout: &str, decision: &Decision) -> Result<()> {
        for _ in 0..RACE_ATTEMPTS {
            let (path, version) = self.read_decisions()?.context("there is no FleetSync yet")?;
            decisions::add(&mut self.decisions, rollout, decision)?;
            let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"decisions": {rollout: self.decisions[rollout]}}});
            match self.runtime.block_on(self.api.json(Call::merge_patch(&path, &patch))) {
                Err(ApiError { code: 409, .. }) => {}
                other => return other.map(drop).map_err(explain),
            }
        }
        bail!("another writer keeps changing the FleetSync")
    }

    pub fn relist_in(&self) -> Duration {
        self.relist_after.saturating_sub(self.listed_at.elapsed())
    }

    pub fn publish(&mut self, status: &Status) -> Result<()> {
        if self.stored.is_none() || self.relist_in().is_zero() {
            self.read(&mut Vec::new())?;
        }
        let mut stored = self.stored.take().unwrap_or_default();
        let written = self.runtime.block_on(self.write_changes(status, &mut stored));
        self.stored = Some(stored);
        written.map_err(explain)
    }

    async fn write_changes(
        &self,
        status: &Status,
        stored: &mut BTreeMap<(Kind, String), Stored>,
    ) -> Result<(), ApiError> {
        let (mut spare, mut due): (BTreeSet<_>, _) = (stored.keys().cloned().collect(), Vec::new());
        for (key, binding) in &status.bindings {
            let id = (Kind::TemplateBinding, records::template_name(self.fleet(), key));
            spare.remove(&id);
            if stored.get(&id).is_none_or(|known| known.made_from.as_ref() != Some(binding)) {
                due.push((Record::of_binding(id.1, key, binding), Some(binding.clone())));
            }
        }
        due.extend(
            status
                .clusters
                .values()
                .map(|(cluster, observed)| (Record::of_cluster(self.fleet(), cluster, observed), None)),
        );
        due.push((Record::of_sync(status), None));
        due.retain_mut(|(record, made_from)| {
            let id = (record.kind, record.name.clone());
            spare.remove(&id);
            record.date_conditions(stored.get(&id).map_or(&Value::Null, |known| &known.conditions));
            let same = stored.get_mut(&id).filter(|known| known.status == Digest::of(&record.status));
            same.map(|known| known.made_from = made_from.clone()).is_none()
        });
        if due.is_empty() && spare.is_empty() {
            return Ok(());
        }
        due.retain(|(record, _)| record.kind != Kind::FleetSync);
        let (mut events, mut failure) = (Vec::new(), None);
        for id in spare {
            let path = format!("{}/{}", self.collection(id.0).await?, encode(&id.1));
            match self.api.json(Call::with_body(Method::DELETE, path, &json!({}))).await {
                Ok(_) | Err(ApiError { code: 404, .. }) => drop(stored.remove(&id)),
                Err(error) => failure = Some(error),
            }
        }
        for is_last in [false, true] {
            let batch = if is_last {
                vec![(self.last_word(status, failure.as_ref(), stored), None)]
            } else {
                std::mem::take(&mut due)
            };
            let is_whole = failure.is_none();
            let write =
                async |(record, made_from): (Record, _)| (self.write(&record, is_whole).await, record, made_from);
            let mut writes = stream::iter(batch).map(write).buffer_unordered(self.api.access.concurrency);
            while let Some((written, record, made_from)) = writes.next().await {
                match written {
                    Ok(subject) => {
                        let earlier = stored
                            .insert((record.kind, record.name.clone()), Stored { made_from, ..Stored::of(&record) })
                            .unwrap_or_default();
                        let news =
                            events::facts(&record).into_iter().filter(|event| !earlier.facts.contains(&event.digest()));
                        events.extend(news.map(|event| (subject.clone(), event)));
                    }
                    // The rest would each wait for the same dead server.
                    Err(error) if error.code == 0 => return Err(error),
                    Err(error) => failure = Some(error),
                }
            }
        }
        events.sort_by_key(|(subject, event)| (subject["kind"] != "FleetSync", !event.is_warning));
        stream::iter(events)
            .take(EVENT_LIMIT)
            .for_each_concurrent(self.api.access.concurrency, |(subject, event)| self.emit(subject, event))
            .await;
        failure.map_or(Ok(()), Err)
    }

    /// The FleetSync, which is not Ready unless every other object has been written.
    fn last_word(
        &self,
        status: &Status,
        failure: Option<&ApiError>,
        stored: &BTreeMap<(Kind, String), Stored>,
    ) -> Record {
        let mut status = status.clone();
        if let Some(error) = failure {
            status.summary.synced = false;
            status.summary.problems.push(Problem::error(
                &Default::default(),
                format!("a status object is not written: {error}"),
                "",
            ));
        }
        let mut sync = Record::of_sync(&status);
        sync.date_conditions(
            stored.get(&(Kind::FleetSync, sync.name.clone())).map_or(&Value::Null, |known| &known.conditions),
        );
        sync
    }

    /// One write, once the object exists. Returns a reference to it.
    async fn write(&self, Record { kind, name, spec, status }: &Record, is_whole: bool) -> Result<Value, ApiError> {
        let path = format!("{}/{}", self.collection(*kind).await?, encode(name));
        let head = json!({"apiVersion": API_VERSION, "kind": format!("{kind:?}"), "metadata": {"name": name}});
        let (mut object, mut update) = (head.clone(), head);
        object["metadata"]["labels"] = json!({LABEL: self.fleet()});
        spec.iter().for_each(|spec| object["spec"] = spec.clone());
        update["status"] = status.clone();
        // With no time, a complete status on the branch counts as the newer.
        if *kind == Kind::FleetSync && is_whole {
            update["status"]["lastChangeTime"] = json!(time::now());
        }
        let update = Call::apply(&format!("{path}/status"), &update);
        let stored = match self.api.json(update.clone()).await {
            Err(ApiError { code: 404, .. }) => {
                self.api.json(Call::apply(&path, &object)).await?;
                self.api.json(update).await?
            }
            // Without its label it would not be listed, and so be written again and again.
            Ok(stored) if stored["metadata"]["labels"][LABEL] != self.fleet() => {
                self.api.json(Call::apply(&path, &object)).await?
            }
            other => other?,
        };
        let metadata = &stored["metadata"];
        Ok(
            json!({"apiVersion": API_VERSION, "kind": stored["kind"], "name": name, "namespace": metadata["namespace"], "uid": metadata["uid"]}),
        )
    }

    /// Events are a courtesy, so one that fails is dropped.
    async fn emit(&self, subject: Value, event: events::Event) {
        let (path, now) = (collection_path("v1", "events", text(&subject["namespace"])), time::now());
        let event = json!({
            "metadata": {"generateName": "flotilla-"},
            "involvedObject": subject,
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": clipped(&event.message, 900),
            "source": {"component": "flotilla"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        if let Err(error) = self.api.json(Call::with_body(Method::POST, path, &event)).await {
            tracing::debug!("an Event is lost: {error}");
        }
    }
}

fn explain(error: ApiError) -> anyhow::Error {
    let hint = match error.code {
        404 => "; check the namespace, and install the CRDs with `flotilla crds | kubectl apply --server-side -f -`",
        _ => "",
    };
    anyhow!("cannot use the status objects: {error}{hint}")
}
