//! Makes every command accept every shared flag, so that one script or alias can pass the same flags to all of them.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::cluster_api::ClusterApiFlags;
use super::common::{EndpointFlag, FleetFlag, KubeconfigFlag, StateDirFlag, TimeoutFlag};
use super::git::{GitFlags, PathFlag};
use super::host::HostFlags;
use super::hub::HubFlags;
use super::loading::{ChartFlags, LoadFlags};
use super::logging::LogFlags;
use super::shared::{add_missing, flags_of};
use super::status_store::{ObservedFlag, StoreFlags};
use crate::cli::exit::Usage;

/// Adds to `root`, and to each command under it, the shared flags that the command does not take itself. They are
/// hidden from its help, except for the logging flags, which apply to every command.
pub fn accept_shared_flags(root: Command) -> Command {
    let groups = [
        flags_of::<FleetFlag>(),
        flags_of::<KubeconfigFlag>(),
        flags_of::<StateDirFlag>(),
        flags_of::<TimeoutFlag>(),
        flags_of::<EndpointFlag>(),
        flags_of::<PathFlag>(),
        flags_of::<GitFlags>(),
        flags_of::<LoadFlags>(),
        flags_of::<ChartFlags>(),
        flags_of::<StoreFlags>(),
        flags_of::<ObservedFlag>(),
        flags_of::<HostFlags>(),
        flags_of::<HubFlags>(),
        flags_of::<ClusterApiFlags>(),
    ];
    let mut flags = flags_of::<LogFlags>();
    for flag in groups.into_iter().flatten() {
        flags.push(flag.hide(true));
    }
    add_at_each_level(root, &flags)
}

/// clap would pass a command's global flags down by itself, but then a subcommand would show all that its parent shows.
fn add_at_each_level(command: Command, flags: &[Arg]) -> Command {
    add_missing(command, flags).mut_subcommands(|inner| add_at_each_level(inner, flags))
}

/// Of a repeatable flag that is given at several levels, clap keeps only the last level's values.
pub fn refuse_split_lists(root: &Command, words: &[OsString], matches: &ArgMatches) -> Result<(), Usage> {
    for flag in root.get_arguments().filter(|flag| matches!(flag.get_action(), ArgAction::Append)) {
        let name = format!("--{}", flag.get_long().unwrap_or_default());
        let is_the_flag = |word: &&OsString| word.to_string_lossy().split('=').next() == Some(&name);
        let typed = words.iter().take_while(|word| *word != "--").filter(is_the_flag).count();
        let kept = matches.get_raw_occurrences(flag.get_id().as_str()).map_or(0, Iterator::count);
        if typed > kept {
            return Err(Usage(format!("{name} is both before and after the command; put them all on one side")));
        }
    }
    Ok(())
}
