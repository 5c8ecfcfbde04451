//! Planning with no member connected, for previews, drills and checks of approvals.
//!
//! Takes a desired state and what was last observed, and returns a plan in which nothing is pending. It waits for
//! charts, scripts and webhooks up to a deadline, and writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_core::allow_list::AllowList;
use flotilla_core::desired::Desired;
use flotilla_core::interpret::{Interpreter, Unanswered};
use flotilla_core::plan::{self, Inputs, Observed, Options, Plan};
use flotilla_core::review::drill::{self, Drill};
use flotilla_core::time::{self, Timestamp};
use flotilla_repo::load::helm::ChartRenderer;
use flotilla_system::scripts::Executor;

pub struct Planner {
    pub executor: Executor,
    pub options: Options,
    pub now: Timestamp,
    /// Each plan reuses what it shares with the last, such as the manifests of a base and its head.
    planner: plan::Planner,
    deadline: Duration,
}

impl Planner {
    pub fn new(fleet: &str, allowed: AllowList, deadline: Duration) -> Self {
        let options = Options { fleet: fleet.into(), ..Options::default() };
        Self {
            executor: Executor::new(allowed),
            options,
            now: time::now(),
            planner: plan::Planner::default(),
            deadline,
        }
    }

    pub fn interpreter(&self, desired: &Desired, observed: &Observed) -> Interpreter {
        Interpreter::new(desired, observed.apis(), Arc::new(self.executor.clone()))
    }

    /// Waits until every chart is rendered, or has failed to.
    pub async fn expand(
        &self,
        written: &Arc<Desired>,
        observed: &Observed,
        renderer: &ChartRenderer,
    ) -> Result<Arc<Desired>> {
        let mut progress = renderer.progress();
        let rendering = async {
            loop {
                let desired = plan::expand(written, observed, renderer, false);
                if !desired.is_rendering() || progress.changed().await.is_err() {
                    return desired;
                }
            }
        };
        tokio::time::timeout(self.deadline, rendering)
            .await
            .ok()
            .context("the charts were not rendered within --timeout")
    }

    /// Plans until every script and webhook has answered.
    pub async fn plan(&mut self, desired: &Arc<Desired>, observed: &Observed) -> Result<Plan> {
        let inputs = Inputs {
            desired,
            observed,
            interpreter: &self.interpreter(desired, observed),
            options: &self.options,
            now: self.now,
        };
        let answered = self.executor.settle(|| {
            self.planner.update(&inputs);
            let plan = self.planner.plan();
            if plan.pending { Err(Unanswered::Pending) } else { Ok(plan.clone()) }
        });
        let plan = tokio::time::timeout(self.deadline, answered).await;
        plan.ok().context("scripts or webhooks did not answer within --timeout")?.map_err(anyhow::Error::msg)
    }
}

/// A drill: plans at the moment when the `lost` clusters go, and again at each timer that their loss starts.
pub async fn lose(
    planner: &mut Planner,
    desired: &Arc<Desired>,
    before: &Plan,
    loss: &str,
    lost: &BTreeSet<String>,
) -> Result<Drill> {
    planner.options.explain = drill::affected(before, lost).map(|(key, _)| key.identity.clone()).collect();
    planner.options.unpaced = true;
    planner.now = time::now();
    let mut observed = before.observed();
    drill::mark_lost(&mut observed, lost, planner.now);
    let mut traces = BTreeMap::<_, Vec<_>>::new();
    loop {
        let mut plan = planner.plan(desired, &observed).await?;
        for (key, trace) in std::mem::take(&mut plan.traces) {
            traces.entry(key).or_default().push(trace);
        }
        // The loop ends, since each timer is later than the last and there are only so many.
        let Some(wake_at) = plan.wake_at else {
            return Ok(drill::judge(desired, loss, lost, before, &plan, &traces));
        };
        observed = plan.observed();
        planner.now = wake_at.max(time::after(planner.now, Duration::from_secs(1)));
    }
}
