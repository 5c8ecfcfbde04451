//! How a command takes a group of shared flags.
//!
//! A `#[command(flatten)]` field of type `Shared<Group>` gives the command the group's values and shows the group in its
//! `--help`. A command has no other way to those values, so its help lists exactly the groups that it is handed.
//! `everywhere.rs` then makes the command accept and ignore the other groups.

use std::ops::Deref;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

/// Unlike a group that is flattened directly, a shared group can be given before or after the subcommand, and can be
/// included more than once. So each group includes the groups that it needs, whatever else the command has.
#[derive(Clone)]
pub struct Shared<Group>(Group);

impl<Group> Deref for Shared<Group> {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}

impl<Group: Args> Args for Shared<Group> {
    fn augment_args(command: Command) -> Command {
        add_missing(command, &flags_of::<Group>())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// Reads the values without taking them out of the matches, since another field may include the same group.
impl<Group: FromArgMatches> FromArgMatches for Shared<Group> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Group::from_arg_matches(matches).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.update_from_arg_matches(matches)
    }
}

/// The group's flags, made global: clap copies a global flag's value to each level of the command line.
pub fn flags_of<Group: Args>() -> Vec<Arg> {
    let holder = Group::augment_args(Command::new(""));
    holder.get_arguments().map(|flag| flag.clone().global(true)).collect()
}

/// Adds those of `flags` that `command` does not have yet.
pub fn add_missing(mut command: Command, flags: &[Arg]) -> Command {
    for flag in flags {
        let is_declared = command.get_arguments().any(|declared| declared.get_id() == flag.get_id());
        if !is_declared {
            command = command.arg(flag.clone());
        }
    }
    command
}
