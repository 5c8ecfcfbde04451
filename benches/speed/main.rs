//! Measures Flotilla against its speed targets, and prints a Markdown table. `docs/performance.md` has the method.

mod daemon;
mod fleet;
mod members;
mod other_people;
mod parts;
mod process;
mod repository;
mod rivals;
mod settings;
mod sightings;
mod simulation;
mod stand_in;
mod table;
mod usage;
mod waiting;
mod workload;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use fleet::Fleets;
use parts::{PARTS, Part};
use table::Row;

static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().expect("a runtime starts"));

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [role, rest @ ..] if role == usage::GO_BETWEEN => usage::go_between(rest),
        [role, program] if role == rivals::LOCATOR => rivals::print_location(program),
        _ => run_parts(&arguments),
    }
}

fn run_parts(arguments: &[String]) -> Result<ExitCode> {
    // Cargo adds `--bench`.
    let chosen = choose(&arguments.iter().map(String::as_str).filter(|name| *name != "--bench").collect::<Vec<_>>())?;
    settings::read()?;
    process::allow_many_open_files();
    waiting::end_waits_on_signals()?;
    table::print_head();
    let (mut fleets, mut has_failed) = (Fleets::default(), false);
    for (name, measure) in chosen.into_iter().take_while(|_| !waiting::is_interrupted()) {
        let start = Instant::now();
        let outcome =
            catch_unwind(AssertUnwindSafe(|| measure(&mut fleets))).unwrap_or_else(|_| Err(anyhow!("it panicked")));
        has_failed |= outcome.is_err();
        outcome.unwrap_or_else(|error| vec![Row::failure(name, &error)]).iter().for_each(Row::print);
        eprintln!("({name} took {})", table::time(start.elapsed()));
    }
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// `memory` stands for `memory-small` and `memory-large`.
fn choose(names: &[&str]) -> Result<Vec<Part>> {
    let covers = |name: &str, part: &str| part == name || part.starts_with(&format!("{name}-"));
    let known: Vec<_> = PARTS.iter().map(|(part, _)| *part).collect();
    for name in names {
        ensure!(known.iter().any(|part| covers(name, part)), "`{name}` is none of the parts: {}", known.join(", "));
    }
    let is_chosen = |(part, _): &Part| names.is_empty() || names.iter().any(|name| covers(name, part));
    Ok(PARTS.iter().copied().filter(is_chosen).collect())
}
