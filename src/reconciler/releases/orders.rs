//! Carries out one order about one release's record on one member.
//!
//! Each attempt starts by reading the record, so it can be repeated after any interruption.

use std::sync::Arc;

use flotilla_cluster::client::{Api, ApiError};
use flotilla_cluster::releases::delete_hooks::{self, Step};
use flotilla_cluster::releases::records::{self, Stored};
use flotilla_cluster::releases::{helm_storage, lookup};
use flotilla_core::api::release::{POST_DELETE, PRE_DELETE};
use flotilla_core::api::release_record::{DeleteHooks, HelmName, ReleaseRecord, RemovalStep};
use flotilla_core::desired::{Lookup, Setback};
use flotilla_core::plan::{NewRevision, ReleaseOrder};
use flotilla_core::time;
use flotilla_repo::load::helm::{ChartRenderer, HelmInstall, MemberReader, RevisionError, Situation};
use flotilla_system::programs::ToolError;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;

const RETRY_HINT: &str = "it will be tried again";

/// Answers a chart's lookups from a member.
pub struct Reader(pub Arc<Api>);

impl MemberReader for Reader {
    fn lookup(&self, wanted: Lookup) -> BoxFuture<'static, Result<Value, String>> {
        let api = self.0.clone();
        async move { lookup::lookup(&api, &wanted).await.map_err(|error| error.message) }.boxed()
    }
}

pub enum Outcome {
    Done,
    /// A hook has yet to end.
    Running,
}

pub struct Failure {
    pub setback: Setback,
    /// It says nothing of the release, and the next attempt may well succeed.
    pub is_transient: bool,
}

impl Failure {
    fn lasting(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { setback: Setback::Failed { cause: cause.into(), hint: hint.into() }, is_transient: false }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let is_transient = error.is_transient() || error.code == 409;
        Self { is_transient, ..Self::lasting(error.message, RETRY_HINT) }
    }
}

impl From<RevisionError> for Failure {
    fn from(error: RevisionError) -> Self {
        match error {
            RevisionError::Render(refusal @ ToolError::Refused(_)) => {
                let cause = format!("its chart does not render there: {}", refusal.brief());
                Self::lasting(cause, "correct the release, or what its chart looks up")
            }
            RevisionError::Render(other) => Self { is_transient: true, ..Self::lasting(other.brief(), RETRY_HINT) },
            RevisionError::LeavesBehind(_) => Self::lasting(
                error.to_string(),
                "take the release over with the chart and values that it has, or delete that",
            ),
            RevisionError::Regenerates(inputs, fields) => {
                Self { setback: Setback::Regenerates { inputs, fields }, is_transient: false }
            }
        }
    }
}

pub struct Attempt<'a> {
    pub api: &'a Arc<Api>,
    pub renderer: &'a ChartRenderer,
    pub name: &'a HelmName,
    /// The record as the attempt has last seen it, whatever its outcome. `None` until it has been read.
    pub seen: Option<Option<Stored>>,
}

impl Attempt<'_> {
    pub async fn run(&mut self, order: &ReleaseOrder) -> Result<Outcome, Failure> {
        let stored = records::find(self.api, self.name).await?;
        self.seen = Some(stored.clone());
        match (order, stored) {
            (ReleaseOrder::Revise(revision), stored) => self.revise(revision, stored).await,
            (_, None) => Ok(Outcome::Done),
            (ReleaseOrder::Amend { release, delete_hooks, digest }, Some(Stored { record, .. })) => {
                let objects = delete_hooks.iter().map(|work| delete_hooks::manifest(work)).collect::<Result<_, _>>();
                let objects =
                    objects.map_err(|locked| Failure::lasting(format!("a delete hook: {locked}"), RETRY_HINT))?;
                let delete_hooks = DeleteHooks { digest: *digest, objects };
                self.store(ReleaseRecord { release: release.clone(), delete_hooks, ..record }).await?;
                Ok(Outcome::Done)
            }
            (ReleaseOrder::RunPreDeleteHooks, Some(stored)) => self.run_pre_delete_hooks(stored).await,
            (ReleaseOrder::Finish, Some(mut stored)) => match self.run_hooks(&mut stored, POST_DELETE).await? {
                Outcome::Done => self.forget(&stored).await,
                running => Ok(running),
            },
            (ReleaseOrder::Forget, Some(stored)) => self.forget(&stored).await,
        }
    }

    async fn store(&mut self, record: ReleaseRecord) -> Result<Stored, ApiError> {
        let stored = if self.api.access.writes.observe_only {
            Stored { record, secret: String::new(), resource_version: String::new() }
        } else {
            let last = self.seen.as_ref().and_then(Option::as_ref);
            records::write(self.api, record, last.map(|last| last.resource_version.as_str())).await?
        };
        self.seen = Some(Some(stored.clone()));
        Ok(stored)
    }

    async fn revise(&mut self, order: &NewRevision, stored: Option<Stored>) -> Result<Outcome, Failure> {
        let record = stored.map(|stored| stored.record);
        if let Some(record) = &record
            && record.removal.step == RemovalStep::NotBegun
            && record.revisions.first().is_some_and(|last| last.inputs == order.inputs)
        {
            return Ok(Outcome::Done);
        }
        let helm_secrets = if record.is_none() { helm_storage::list(self.api, self.name).await? } else { Vec::new() };
        // Once the objects are ours, what Helm says of them is out of date.
        let helm = if order.has_copies { None } else { installed_by_helm(order, &helm_secrets)? };
        let hook_runs = helm.as_ref().map(|helm| helm.hook_runs.clone()).unwrap_or_default();

        let member = Arc::new(Reader(self.api.clone()));
        let situation = Situation { order: order.clone(), record, helm, member, now: time::now() };
        let next = self.renderer.next_record(situation).await?;
        if !self.api.access.writes.observe_only {
            helm_storage::take_over(self.api, &helm_secrets).await?;
            helm_storage::delete_finished_hooks(self.api, &hook_runs).await?;
        }
        self.store(next).await?;
        Ok(Outcome::Done)
    }

    async fn run_pre_delete_hooks(&mut self, mut stored: Stored) -> Result<Outcome, Failure> {
        if stored.record.removal.step == RemovalStep::NotBegun {
            stored.record.removal.step = RemovalStep::PreDeleteHooks;
            stored = self.store(stored.record).await?;
        }
        if stored.record.removal.step == RemovalStep::PreDeleteHooks {
            if let running @ Outcome::Running = self.run_hooks(&mut stored, PRE_DELETE).await? {
                return Ok(running);
            }
            stored.record.removal.step = RemovalStep::Deleting;
            self.store(stored.record).await?;
        }
        Ok(Outcome::Done)
    }

    /// Each hook's success is stored before the next hook starts.
    async fn run_hooks(&mut self, stored: &mut Stored, event: &str) -> Result<Outcome, Failure> {
        let skipping = format!("to go without its hooks, delete the Secret kube-system/{}", stored.secret);
        loop {
            match delete_hooks::step(self.api, &stored.record, event).await {
                Ok(Step::Done) => return Ok(Outcome::Done),
                Ok(Step::Running) => return Ok(Outcome::Running),
                Ok(Step::Succeeded(hook)) => {
                    stored.record.removal.ended.push(hook);
                    *stored = self.store(stored.record.clone()).await?;
                }
                Ok(Step::Failed(cause, hint)) => return Err(Failure::lasting(cause, format!("{hint}; {skipping}"))),
                Err(error) if error.is_transient() => return Err(error.into()),
                Err(error) => return Err(Failure::lasting(error.message, skipping)),
            }
        }
    }

    async fn forget(&mut self, stored: &Stored) -> Result<Outcome, Failure> {
        helm_storage::forget(self.api, self.name).await?;
        records::delete(self.api, stored).await?;
        self.seen = Some(None);
        Ok(Outcome::Done)
    }
}

fn installed_by_helm(order: &NewRevision, secrets: &[Value]) -> Result<Option<HelmInstall>, Failure> {
    let helm = HelmInstall::latest(secrets).map_err(|cause| Failure::lasting(cause, "finish that with helm"))?;
    if helm.is_some() && !order.may_adopt {
        let hint = "to take it over, set `conflictResolution: Overwrite` in its policy";
        return Err(Failure::lasting("helm has installed a release of its name there", hint));
    }
    Ok(helm)
}
