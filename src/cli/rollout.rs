//! Following rollouts, and deciding on them through the status store.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::flags::{Common, TextOrJson};
use super::offline::in_time;
use super::output::{report, say};
use super::{Usage, Verdict};
use crate::api::problem::{clipped, printable, short_commit};
use crate::api::progress::{Decision, RolloutState, RolloutStatus};
use crate::api::time::{self, Timestamp};
use crate::review::table;
use crate::source::{Address, SourceOptions, configured_user, origin_of};
use crate::status::{RolloutRow, Store, Summary};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Show each cluster's stage, and what it waits for
    Status {
        #[command(flatten)]
        which: Which,
        #[arg(long, short, default_value = "text")]
        output: TextOrJson,
    },
    /// Open the next manual stage, or have a halted or aborted rollout try again
    Promote(Deciding),
    /// Stop the change, and return the clusters that have it to their last good version
    Abort(Deciding),
}

#[derive(clap::Args)]
pub struct Which {
    /// The policy, as NAME or NAMESPACE/NAME. It can be left out if only one is under way
    name: Option<String>,
    #[arg(long, short)]
    namespace: Option<String>,
    /// A URL or a path
    #[arg(long, default_value = ".")]
    repo: String,
}

#[derive(clap::Args)]
pub struct Deciding {
    #[command(flatten)]
    which: Which,
    /// Who is deciding [default: Git's user.name, else the login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// The commit in force that the decision is about [default: the branch's tip]
    #[arg(long, value_name = "ID")]
    commit: Option<String>,
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let work = move |common: &Common| match args {
        Args::Status { which, output } => show(&which, output, common),
        Args::Promote(deciding) => decide(deciding, RolloutStatus::promotion, common),
        Args::Abort(deciding) => decide(deciding, RolloutStatus::abort, common),
    };
    in_time(common, work).await.map(|()| Verdict::Fine)
}

impl Which {
    /// The store that has the status, and that status with only the rollouts that are meant.
    fn open(&self, common: &Common) -> Result<(Store, Summary)> {
        let (source, mut warnings) = (common.source(&self.repo)?, Vec::new());
        let origin = if let Address::Folder(folder) | Address::Local(folder) = &source.address {
            origin_of(folder)
        } else {
            None
        };
        for address in [source.address.clone()].into_iter().chain(origin) {
            let mut store = Store::open(
                &SourceOptions { address, ..source.clone() },
                &common.path,
                &common.store(common.own_access().into()),
            )?;
            let status = store.read(&mut warnings)?;
            report(&std::mem::take(&mut warnings));
            if let Some(status) = status {
                return Ok((store, self.narrow(status.summary)?));
            }
        }
        Err(anyhow!("the fleet `{}` has published no status; run `flotilla sync` first", common.fleet))
    }

    fn narrow(&self, mut summary: Summary) -> Result<Summary, Usage> {
        let (known, is_exact) =
            (names(&summary), self.name.as_ref().is_some_and(|name| summary.rollouts.contains_key(name)));
        summary.rollouts.retain(|full, _| {
            let (namespace, name) = full.split_once('/').unwrap_or(("", full));
            let is_named =
                |wanted: &String| wanted == full || wanted == name && (!is_exact || self.namespace.is_some());
            self.name.as_ref().is_none_or(is_named) && self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
        });
        match self.name.as_ref().filter(|_| summary.rollouts.is_empty()) {
            Some(name) => Err(Usage(format!("the status has no rollout `{name}`; it has: {known}"))),
            None => Ok(summary),
        }
    }
}

fn names(summary: &Summary) -> String {
    Some(Vec::from_iter(summary.rollouts.keys().cloned()).join(", "))
        .filter(|names| !names.is_empty())
        .unwrap_or("none".into())
}

pub fn rollout_table(rows: impl IntoIterator<Item = RolloutRow>) -> String {
    let head = ["ROLLOUT", "STAGE", "CLUSTER", "STATE", "WAITING FOR"].map(String::from).to_vec();
    let rows = rows.into_iter().map(|RolloutRow { rollout, stage, cluster, state, waiting_for }| {
        vec![rollout, stage, cluster, state, waiting_for]
    });
    Some([head].into_iter().chain(rows).collect::<Vec<_>>())
        .filter(|all| all.len() > 1)
        .map(|all| table("", &all))
        .unwrap_or_default()
}

fn show(which: &Which, output: TextOrJson, common: &Common) -> Result<()> {
    let (store, mut summary) = which.open(common)?;
    // A decision shows at once, before a reconciler has read it.
    for (name, rollout) in &mut summary.rollouts {
        rollout.decisions = store
            .decisions()
            .get(name)
            .into_iter()
            .flatten()
            .filter(|decision| decision.change == rollout.change)
            .cloned()
            .collect();
    }
    if store.is_behind(&summary).unwrap_or(false) {
        say("The branch has a later commit, which the status does not show yet.");
    }
    if summary.rollouts.is_empty() {
        say("There is no rollout. See docs/rollouts.md to add a RolloutPolicy.");
    }
    let text = |(name, rollout): (&String, &RolloutStatus)| {
        let head = format!("Rollout {name}{}: {}", at(&summary), rollout.state.words());
        let reason = Some(format!("  It {}.", rollout.reason)).filter(|_| !rollout.reason.is_empty());
        let lines =
            [head].into_iter().chain(reason).chain(rollout.decisions.iter().map(|decision| format!("  {decision}")));
        lines.map(|line| printable(&line) + "\n").collect::<String>()
            + "\n"
            + &rollout_table(RolloutRow::all(name, rollout))
    };
    output.print(
        || summary.rollouts.iter().map(text).collect::<Vec<_>>().join("\n"),
        || json!({"formatVersion": 1, "commit": summary.commit, "rollouts": summary.rollouts}),
    )
}

fn at(summary: &Summary) -> String {
    summary.commit.as_ref().map(|id| format!(" at {} ({})", short_commit(id), summary.subject)).unwrap_or_default()
}

type Choice = fn(&RolloutStatus, &str, Timestamp) -> Result<Decision, &'static str>;

fn decide(Deciding { which, by, commit }: Deciding, choose: Choice, common: &Common) -> Result<()> {
    let (mut store, mut summary) = which.open(common)?;
    let is_meant = match &commit {
        Some(meant) => meant.len() >= 4 && summary.commit.as_ref().is_some_and(|id| id.starts_with(meant)),
        None => !store.is_behind(&summary)?,
    };
    ensure!(
        is_meant,
        "the status is{}, which is not the commit meant; wait for Flotilla to catch up, or name that one with --commit",
        at(&summary)
    );
    summary.rollouts.retain(|_, rollout| which.name.is_some() || rollout.state != RolloutState::Complete);
    if summary.rollouts.len() > 1 {
        return Err(Usage(format!("name one of: {}", names(&summary))).into());
    }
    let (name, rollout) = summary.rollouts.first_key_value().context("no rollout is under way")?;
    let by = by.or_else(|| configured_user(which.repo.as_ref())).or_else(|| std::env::var("USER").ok());
    let by = by.filter(|by| !by.trim().is_empty()).ok_or(Usage("say who you are with --by".into()))?;
    let decision = choose(rollout, &clipped(&by, 200), time::now()).map_err(|why| anyhow!("rollout {name} {why}"))?;
    store.decide(name, &decision)?;
    say(printable(&format!("Rollout {name}{} is {decision}. It takes effect at the next fetch.", at(&summary))));
    Ok(())
}
