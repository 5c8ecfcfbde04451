//! `approve`: releases held deletions through the status store, with no cluster credentials.

use anyhow::{Result, bail, ensure};
use flotilla_core::api::approval::{Action, Approval, Deletion};
use flotilla_core::api::kinds::{guess_plural, is_short_name};
use flotilla_core::problem::{count, printable};
use flotilla_core::published::HELD_LIMIT;
use flotilla_core::review::preview::listed;
use flotilla_core::time::Timestamp;

use crate::cli::deadline::blocking_within;
use crate::cli::decisions::{DecisionFlags, record};
use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::shared::Shared;
use crate::cli::output::{print, say};
use crate::cli::published::{StatusReader, at_commit};
use crate::status::Entry;

#[derive(clap::Args)]
pub struct Args {
    /// What to approve. `cluster/NAME` is the takeover of a cluster, with the deletions that it brings
    #[arg(value_name = "KIND/NAME", required_unless_present = "all", conflicts_with = "all")]
    objects: Vec<String>,
    /// Everything that the status lists as held
    #[arg(long)]
    all: bool,
    /// Only in this namespace. It is needed if objects of one name are held in several
    #[arg(long, short)]
    namespace: Option<String>,
    /// Only on these clusters
    #[arg(long, short = 'C', value_delimiter = ',')]
    clusters: Vec<String>,
    /// A URL or a path
    #[arg(long, default_value = ".")]
    repo: String,
    #[command(flatten)]
    decision: DecisionFlags,
    #[command(flatten)]
    status: Shared<StatusReader>,
}

pub async fn run(args: Args) -> Result<Exit> {
    blocking_within(args.status.timeout.duration(), move || approve(&args)).await?;
    Ok(Exit::Success)
}

fn approve(args: &Args) -> Result<()> {
    let (mut store, summary) = args.status.open_store(&args.repo)?;
    args.decision.check_commit(&store, &summary)?;
    ensure!(
        !summary.held.is_empty(),
        "nothing waits for an approval{}; if a deletion is held, let `sync` or `run` publish that first",
        at_commit(&summary)
    );
    let chosen = args.choose(&summary.held)?;
    let approval = Approval::new(&summary.held_at, &args.decision.author(&args.repo)?, Timestamp::now(), chosen);
    let entry = Entry::Approval { approval: approval.clone(), held: summary.held.clone() };
    record(&mut store, &summary, entry, &args.status.git, &args.repo)?;
    for deletion in &approval.deletions {
        print(&(printable(&format!("Approved {deletion}")) + "\n"))?;
    }
    say(printable(&format!(
        "{} approved{}. It takes effect at the next fetch.",
        count(approval.deletions.len(), "deletion"),
        at_commit(&summary)
    )));
    if summary.held.len() >= HELD_LIMIT {
        say(format_args!("The status lists at most {HELD_LIMIT} held deletions, so more may follow."));
    }
    Ok(())
}

impl Args {
    /// The held deletions that the command line names, each once.
    fn choose(&self, held: &[Deletion]) -> Result<Vec<Deletion>> {
        if self.all {
            let chosen: Vec<_> = held.iter().filter(|deletion| self.is_in_scope(deletion)).cloned().collect();
            ensure!(!chosen.is_empty(), "nothing is held there; these are: {}", names(held));
            return Ok(chosen);
        }
        let mut chosen: Vec<Deletion> = Vec::new();
        for object in &self.objects {
            let mut found = self.deletions_of(object, held)?;
            found.retain(|deletion| !chosen.contains(deletion));
            chosen.append(&mut found);
        }
        Ok(chosen)
    }

    /// The held deletions of one `KIND/NAME`, on every cluster in scope.
    fn deletions_of(&self, object: &str, held: &[Deletion]) -> Result<Vec<Deletion>> {
        let (kind, name) = object.split_once('/').ok_or(Usage(format!("`{object}` is not of the form KIND/NAME")))?;
        let is_meant =
            |deletion: &&Deletion| self.is_in_scope(deletion) && deletion.name == name && names_kind(kind, deletion);
        let found: Vec<_> = held.iter().filter(is_meant).cloned().collect();
        let Some(first) = found.first() else { bail!("{object} is not held; these are: {}", names(held)) };
        if found.iter().any(|other| other.identity() != first.identity()) {
            bail!(Usage(format!("{object} could be any of {}; give -n, or the kind with its group", names(&found))));
        }
        if first.action == Action::TakeOver {
            return Ok(held.iter().filter(|deletion| deletion.cluster == name).cloned().collect());
        }
        Ok(found)
    }

    fn is_in_scope(&self, deletion: &Deletion) -> bool {
        let is_on_cluster = self.clusters.is_empty() || self.clusters.contains(&deletion.cluster);
        let is_in_namespace = self.namespace.as_ref().is_none_or(|wanted| *wanted == deletion.namespace);
        // As in kubectl, -n does not hide a cluster-scoped object that is asked for by name.
        let ignores_namespace = deletion.namespace.is_empty() && !self.all;
        is_on_cluster && (is_in_namespace || ignores_namespace)
    }
}

/// A kind is named as for kubectl: in any letter case, singular, plural or short, and with or without its group.
fn names_kind(word: &str, deletion: &Deletion) -> bool {
    let word = word.to_lowercase();
    let (name, group) = word.split_once('.').unwrap_or((&word, &deletion.group));
    let is_named = name == deletion.kind.to_lowercase()
        || name == guess_plural(&deletion.kind)
        || is_short_name(name, &deletion.kind);
    is_named && group == deletion.group
}

fn names(held: &[Deletion]) -> String {
    let mut names: Vec<_> = held.iter().map(|deletion| deletion.identity().to_string()).collect();
    names.sort();
    names.dedup();
    listed(&names)
}
