//! Shared flags are accepted by every command, and shown by the commands that use them.

use std::collections::BTreeSet;

use clap::{Command, FromArgMatches};

use super::commands::parser;
use super::flags::common::FleetFlag;
use super::flags::everywhere::refuse_split_lists;

fn global_flags(command: &Command) -> BTreeSet<&str> {
    command.get_arguments().filter(|flag| flag.is_global_set()).filter_map(|flag| flag.get_long()).collect()
}

fn with_descendants(command: &Command) -> Vec<&Command> {
    let mut all = vec![command];
    all.extend(command.get_subcommands().flat_map(with_descendants));
    all
}

fn help(words: &str) -> String {
    let line = format!("flotilla {words} --help");
    parser().try_get_matches_from(line.split_whitespace()).unwrap_err().to_string()
}

#[test]
fn the_parser_passes_claps_own_checks() {
    parser().debug_assert();
}

/// Fails for a shared group that is missing from `accept_shared_flags`.
#[test]
fn every_command_accepts_the_same_shared_flags() {
    let root = parser();
    for command in with_descendants(&root) {
        let mut flags = global_flags(command);
        // Only `demo` and its subcommands share this one.
        flags.remove("dir");
        assert_eq!(flags, global_flags(&root), "{}", command.get_name());
    }
}

#[test]
fn a_shared_flag_reaches_the_command_from_any_position() {
    for words in ["--fleet blue agent token edge", "agent --fleet blue token edge", "agent token edge --fleet blue"] {
        let matches = parser().try_get_matches_from(format!("flotilla {words}").split(' ')).unwrap();
        let token = matches.subcommand_matches("agent").unwrap().subcommand_matches("token").unwrap();
        assert_eq!(FleetFlag::from_arg_matches(token).unwrap().id(), "blue", "{words}");
        assert!(super::commands::Command::from_arg_matches(&matches).is_ok(), "{words}");
    }
}

#[test]
fn no_value_of_a_repeatable_flag_is_dropped() {
    for (line, is_accepted) in [
        ("FLAG=URL sync FLAG URL", false),
        ("agent FLAG URL token edge FLAG URL,URL", false),
        ("FLAG=URL FLAG URL sync", true),
        ("sync FLAG URL,URL FLAG=URL", true),
        ("FLAG=URL exec web -- echo FLAG", true),
    ] {
        let line = line.replace("FLAG", "--allow-endpoint").replace("URL", "https://example.com");
        let words: Vec<_> = format!("flotilla {line}").split(' ').map(Into::into).collect();
        let matches = parser().try_get_matches_from(&words).unwrap();
        assert_eq!(refuse_split_lists(&parser(), &words, &matches).is_ok(), is_accepted, "{line}");
    }
}

#[test]
fn a_command_checks_a_shared_flag_that_it_does_not_use() {
    assert!(parser().try_get_matches_from(["flotilla", "version", "--fleet", "blue"]).is_ok());
    assert!(parser().try_get_matches_from(["flotilla", "version", "--fleet", "Not Valid"]).is_err());
}

#[test]
fn help_shows_only_the_shared_flags_that_a_command_is_handed() {
    for (command, shown, hidden) in [
        ("version", "--log-level <", "--fleet <"),
        ("init", "--path <", "--branch <"),
        ("validate", "--observed <", "--hub <"),
        ("sync", "--timeout <", "--observed <"),
        ("run", "--cluster-api-context <", "--timeout <"),
        ("agent", "--hub <", "--branch <"),
        ("agent token", "--fleet <", "--hub <"),
    ] {
        let help = help(command);
        assert!(help.contains(shown) && !help.contains(hidden), "{help}");
    }
}
