//! `rollout`: shows staged rollouts, and records decisions on them in the status store.

use anyhow::{Context, Result, anyhow, bail};
use flotilla_core::api::progress::{Decision, RolloutState, RolloutStatus};
use flotilla_core::problem::printable;
use flotilla_core::published::Summary;
use flotilla_core::time::Timestamp;
use serde_json::json;

use crate::cli::deadline::blocking_within;
use crate::cli::decisions::{DecisionFlags, record};
use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::shared::Shared;
use crate::cli::output::{TextOrJson, say};
use crate::cli::published::{StatusReader, at_commit, rollout_table};
use crate::status::{Entry, RolloutRow, StatusStore};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show each cluster's stage, and what it waits for
    Status {
        #[command(flatten)]
        selector: Selector,
        #[arg(long, short, default_value = "text")]
        output: TextOrJson,
    },
    /// Open the next manual stage, or have a halted or aborted rollout try again
    Promote(DecisionArgs),
    /// Stop the change, and return the clusters that have it to their last good version
    Abort(DecisionArgs),
}

#[derive(clap::Args)]
pub struct Selector {
    /// The policy, as NAME or NAMESPACE/NAME. It can be left out if only one is under way
    name: Option<String>,
    #[arg(long, short)]
    namespace: Option<String>,
    /// A URL or a path
    #[arg(long, default_value = ".")]
    repo: String,
    #[command(flatten)]
    status: Shared<StatusReader>,
}

#[derive(clap::Args)]
pub struct DecisionArgs {
    #[command(flatten)]
    selector: Selector,
    #[command(flatten)]
    decision: DecisionFlags,
}

pub async fn run(action: Action) -> Result<Exit> {
    let selector = match &action {
        Action::Status { selector, .. } => selector,
        Action::Promote(args) | Action::Abort(args) => &args.selector,
    };
    let timeout = selector.status.timeout.duration();
    let work = move || match action {
        Action::Status { selector, output } => show(&selector, output),
        Action::Promote(args) => decide(&args, RolloutStatus::promotion),
        Action::Abort(args) => decide(&args, RolloutStatus::abort),
    };
    blocking_within(timeout, work).await?;
    Ok(Exit::Success)
}

impl Selector {
    /// The store that has the status, and that status with only the rollouts that are meant.
    fn open(&self) -> Result<(StatusStore, Summary)> {
        let (store, mut summary) = self.status.open_store(&self.repo)?;
        let known = names(&summary);
        let has_exact_match = self.name.as_ref().is_some_and(|name| summary.rollouts.contains_key(name));
        // Without -n, a name that a cluster-scoped policy has means that policy alone.
        let needs_full_name = has_exact_match && self.namespace.is_none();
        summary.rollouts.retain(|full_name, _| {
            let (namespace, name) = full_name.split_once('/').unwrap_or(("", full_name));
            let is_named = match &self.name {
                None => true,
                Some(wanted) if needs_full_name => wanted == full_name,
                Some(wanted) => wanted == full_name || wanted == name,
            };
            is_named && self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
        });
        if let Some(name) = &self.name
            && summary.rollouts.is_empty()
        {
            bail!(Usage(format!("the status has no rollout `{name}`; it has: {known}")));
        }
        Ok((store, summary))
    }
}

fn names(summary: &Summary) -> String {
    let names: Vec<_> = summary.rollouts.keys().map(String::as_str).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn show(selector: &Selector, output: TextOrJson) -> Result<()> {
    let (mut store, mut summary) = selector.open()?;
    add_recent_decisions(&mut summary, &mut store);
    if store.is_behind(&summary).unwrap_or(false) {
        say("The branch has a later commit, which the status does not show yet.");
    }
    if summary.rollouts.is_empty() {
        say("There is no rollout. See docs/rollouts.md to add a RolloutPolicy.");
    }
    let sections = summary.rollouts.iter().map(|(name, rollout)| describe(name, rollout, &summary));
    output.print(
        || sections.collect::<Vec<_>>().join("\n"),
        || json!({"formatVersion": 1, "commit": summary.commit, "rollouts": summary.rollouts}),
    )
}

/// A decision shows at once, before a reconciler has read it and put it in the status.
fn add_recent_decisions(summary: &mut Summary, store: &mut StatusStore) {
    let (decided, _) = store.decisions();
    for (name, rollout) in &mut summary.rollouts {
        for decision in decided.rollouts.get(name).into_iter().flatten() {
            if decision.change == rollout.change && rollout.decisions.iter().all(|known| known.id() != decision.id()) {
                rollout.decisions.push(Decision { signature: String::new(), ..decision.clone() });
            }
        }
    }
}

fn describe(name: &str, rollout: &RolloutStatus, summary: &Summary) -> String {
    let mut lines = vec![format!("Rollout {name}{}: {}", at_commit(summary), rollout.state.words())];
    if !rollout.reason.is_empty() {
        lines.push(format!("  It {}.", rollout.reason));
    }
    for decision in &rollout.decisions {
        lines.push(format!("  {decision}"));
    }
    let heading: String = lines.iter().map(|line| printable(line) + "\n").collect();
    format!("{heading}\n{}", rollout_table(RolloutRow::all(name, rollout)))
}

/// Takes the author and the time. The error says why the rollout cannot take that decision now.
type MakeDecision = fn(&RolloutStatus, &str, Timestamp) -> Result<Decision, &'static str>;

fn decide(args: &DecisionArgs, make_decision: MakeDecision) -> Result<()> {
    let selector = &args.selector;
    let (mut store, mut summary) = selector.open()?;
    args.decision.check_commit(&store, &summary)?;
    if selector.name.is_none() {
        summary.rollouts.retain(|_, rollout| rollout.state != RolloutState::Complete);
    }
    if summary.rollouts.len() > 1 {
        bail!(Usage(format!("name one of: {}", names(&summary))));
    }
    let (name, rollout) = summary.rollouts.first_key_value().context("no rollout is under way")?;
    let author = args.decision.author(&selector.repo)?;
    let decision = make_decision(rollout, &author, Timestamp::now()).map_err(|why| anyhow!("rollout {name} {why}"))?;
    let entry = Entry::Rollout { name: name.clone(), decision: decision.clone() };
    record(&mut store, &summary, entry, &selector.status.git, &selector.repo)?;
    say(printable(&format!("Rollout {name}{} is {decision}. It takes effect at the next fetch.", at_commit(&summary))));
    Ok(())
}
