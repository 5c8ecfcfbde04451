//! Measures Flotilla against its speed targets, and prints a Markdown table. `docs/performance.md` has the method.

mod arrivals;
mod baselines;
mod charts;
mod daemon;
mod fleet;
mod git_server;
mod members;
mod parts;
mod process;
mod repository;
mod runtime;
mod settings;
mod simulation;
mod stand_in;
mod table;
mod unmanaged;
mod usage;
mod waiting;
mod workload;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use fleet::Fleets;
use parts::{PARTS, Part};
use table::Row;

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [role, rest @ ..] if role == usage::MEASURE_CHILD => usage::measure_child(rest),
        [role, program] if role == baselines::LOCATOR => baselines::print_location(program),
        _ => run_parts(&arguments),
    }
}

fn run_parts(arguments: &[String]) -> Result<ExitCode> {
    // Cargo adds `--bench`.
    let names: Vec<_> = arguments.iter().map(String::as_str).filter(|name| *name != "--bench").collect();
    let chosen = choose(&names)?;
    settings::read()?;
    process::allow_many_open_files();
    waiting::end_waits_on_signals()?;
    table::print_head();
    let mut fleets = Fleets::default();
    let mut has_failed = false;
    for (name, measure) in chosen {
        if waiting::is_interrupted() {
            break;
        }
        let start = Instant::now();
        let outcome =
            catch_unwind(AssertUnwindSafe(|| measure(&mut fleets))).unwrap_or_else(|_| Err(anyhow!("it panicked")));
        match outcome {
            Ok(rows) => {
                for row in rows {
                    row.print();
                }
            }
            Err(error) => {
                has_failed = true;
                Row::failure(name, &error).print();
            }
        }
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
