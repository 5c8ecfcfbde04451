//! What operators can do. Each action names what it was decided from, and is refused if that has changed since.

use anyhow::Context;
use flotilla_core::api::approval;
use flotilla_core::api::progress::{Action, Decision, RolloutStatus};
use flotilla_core::problem::{count, short_commit};
use flotilla_core::time::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::context::{Call, Nothing};
use super::refusal::Refusal;
use crate::reconciler::history::SYNC;

#[derive(Serialize, JsonSchema)]
pub struct Done {
    /// As the log and the history have it.
    message: String,
}

impl<T> Call<T> {
    fn done(&self, message: String) -> Result<Done, Refusal> {
        self.server.shared.audit(&self.caller.name, message.clone());
        Ok(Done { message })
    }
}

pub async fn sync(call: Call<Nothing>) -> Result<Done, Refusal> {
    call.server.shared.fetch_now();
    call.done(SYNC.into())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneChange {
    /// The rollout's name and `change`, as the list of rollouts has them.
    name: String,
    change: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Promotion {
    /// The rollout's name and `change`, as the list of rollouts has them.
    name: String,
    change: String,
    /// The stage to open, or the empty name to have a stopped rollout try again.
    stage: String,
}

pub async fn promote(Call { server, caller, input }: Call<Promotion>) -> Result<Done, Refusal> {
    let Promotion { name, change, stage } = input;
    decide(Call { server, caller, input: OneChange { name, change } }, &stage, RolloutStatus::promotion).await
}

pub async fn abort(call: Call<OneChange>) -> Result<Done, Refusal> {
    decide(call, "", RolloutStatus::abort).await
}

async fn decide(
    call: Call<OneChange>,
    stage: &str,
    choose: fn(&RolloutStatus, &str, Timestamp) -> Result<Decision, &'static str>,
) -> Result<Done, Refusal> {
    let shared = call.server.shared.clone();
    let name = call.input.name.clone();
    let rollout = shared.view().status.summary.rollouts.get(&name).cloned().ok_or(Refusal::missing("such rollout"))?;
    let mut decision = choose(&rollout, &call.caller.name, Timestamp::now())
        .map_err(|why| Refusal::conflict(format!("the rollout {why}")))?;
    // A stage that is named can be promoted before the one ahead of it has opened.
    let is_manual = rollout.stages.iter().any(|known| known.name == stage && known.needs_promotion);
    if decision.action == Action::Promote && is_manual {
        decision.stage = stage.into();
    }
    if rollout.change != call.input.change || stage != decision.stage {
        return Err(Refusal::conflict("the rollout has moved on since you looked; look again"));
    }
    let message = match decision.action {
        Action::Promote => format!("Promoted rollout {name} to stage {}", decision.stage),
        Action::Abort => format!("Aborted rollout {name}"),
        Action::Retry => format!("Had rollout {name} try again"),
    };
    // One task does both, so that a caller who hangs up cannot leave a decision unlogged.
    let recorded = tokio::task::spawn_blocking(move || {
        shared.decide(&name, &decision)?;
        call.done(message)
    });
    recorded.await.context("the decision was not recorded")?
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// As the list of held deletions has it.
    approval: String,
}

pub async fn approve(call: Call<Approval>) -> Result<Done, Refusal> {
    let snapshot = call.server.shared.view().snapshot.clone().ok_or(Refusal::missing("revision in force yet"))?;
    let held: Vec<_> = snapshot.plan.approvable().cloned().collect();
    let how_many = count(held.len(), "deletion");
    if held.is_empty() || snapshot.held_digest() != call.input.approval {
        return Err(Refusal::conflict(format!("what is held ({how_many}) is not what was approved; look again")));
    }
    call.server.shared.approve_prunes(approval::Approval::new(&snapshot.id, &call.caller.name, Timestamp::now(), held));
    call.done(format!("Approved {how_many} at {}", short_commit(&snapshot.id)))
}
