//! The command line: parses the process's arguments, runs one command, and picks the exit code.
//!
//! To add a command, write `commands/NAME.rs` with an `Args` and a `run`, as `commands/validate.rs` does. Then add two
//! lines to `commands/mod.rs`: `mod NAME;`, and an entry in the `commands!` list. A command takes a group of shared
//! flags by having a `Shared<Group>` field in its `Args`, and that field also puts the group in its `--help`.
//!
//! `flags` has those groups. The other files here are what several commands do with them.

mod clusters;
mod commands;
mod deadline;
mod decisions;
mod exit;
mod flags;
mod kubectl;
mod local_hub;
mod lookup;
mod members;
mod offline;
mod output;
mod parsers;
mod published;
#[cfg(test)]
mod reference;
mod repository;
mod signals;
#[cfg(test)]
mod tests;
mod working_tree;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, FromArgMatches};
use flotilla_core::problem::printable;
use flotilla_system::programs::launcher;
use flotilla_system::scripts::lua_worker;

use commands::Command;
use exit::{Exit, Usage};
use flags::everywhere::refuse_split_lists;
use flags::git::GitFlags;
use flags::logging::LogFlags;

/// Runs the command that the process's arguments name. Exit 0 is success, 1 a problem, 2 wrong usage.
pub fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    if words.next().is_some_and(|first| first == launcher::LAUNCH_COMMAND) {
        return launcher::launch(words);
    }
    launcher::enable();
    match run() {
        Ok(Exit::Success) => ExitCode::SUCCESS,
        Ok(Exit::Failure) => ExitCode::FAILURE,
        Err(error) => {
            output::say(format_args!("error: {}", printable(&format!("{error:#}"))));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn run() -> Result<Exit> {
    if std::env::args_os().nth(1).is_some_and(|first| first == lua_worker::WORKER_COMMAND) {
        lua_worker::serve()?;
        return Ok(Exit::Success);
    }
    let matches = parse(&arguments())?;
    let command = Command::from_arg_matches(&matches)?;

    // These two settings are for the whole process, and libgit2's must be made before a second thread starts.
    flotilla_repo::source::initialize(GitFlags::from_arg_matches(&matches)?.ca_file())?;
    LogFlags::from_arg_matches(&matches)?.start_logging();

    // Planning runs on this thread. Workers that outnumber the remaining cores would mostly wake each other.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).max(1);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let result = runtime.block_on(command.run());
    // A stalled fetch must not keep the process alive.
    runtime.shutdown_background();
    result
}

fn parse(words: &[OsString]) -> Result<ArgMatches> {
    let mut parser = commands::parser();
    let matches = parser.try_get_matches_from_mut(words).unwrap_or_else(|error| error.exit());
    refuse_split_lists(&parser, words, &matches)?;
    Ok(matches)
}

/// kubectl runs a plugin by the name `kubectl-flotilla`, and help should show what the user types.
fn arguments() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    if let Some(program) = words.first_mut()
        && Path::new(program).ends_with("kubectl-flotilla")
    {
        *program = "kubectl flotilla".into();
    }
    words
}
