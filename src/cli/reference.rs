//! The command reference, made from the same definitions as `--help`.
//!
//! The flags under a help heading are listed once, after the commands. Each command links to the headings that it has.

use std::collections::BTreeMap;

use clap::{Arg, Command};

use super::commands::parser;

const INTRODUCTION: &str = "\
# Commands

This page is generated from the code. Each command names the groups of flags that it uses, and the groups are listed
after the commands. Every command takes the [Logging](#logging) flags. Exit 0 is success, 1 a problem in the repository
or the fleet, and 2 wrong usage.
";

/// Flags by their heading.
type Groups<'a> = BTreeMap<&'a str, Vec<&'a Arg>>;

fn shown_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| !argument.is_hide_set())
}

fn shown_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set())
}

fn group_of(argument: &Arg) -> Option<&str> {
    if argument.is_positional() { None } else { argument.get_help_heading() }
}

fn add_own_groups<'a>(command: &'a Command, groups: &mut Groups<'a>) {
    for flag in shown_arguments(command) {
        let Some(heading) = group_of(flag) else { continue };
        let group = groups.entry(heading).or_default();
        if group.iter().all(|known| known.get_id() != flag.get_id()) {
            group.push(flag);
        }
    }
}

fn add_all_groups<'a>(command: &'a Command, groups: &mut Groups<'a>) {
    add_own_groups(command, groups);
    for inner in shown_subcommands(command) {
        add_all_groups(inner, groups);
    }
}

fn row(argument: &Arg) -> String {
    let mut words = Vec::new();
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if let Some(short) = argument.get_short() {
        words.push(format!("-{short},"));
    }
    if let Some(long) = argument.get_long() {
        words.push(format!("--{long}"));
    }
    if argument.get_action().takes_values()
        && let Some([value_name, ..]) = argument.get_value_names()
    {
        words.push(value_name.to_string());
        let choices: Vec<_> =
            argument.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
        if !choices.is_empty() {
            help += &format!(" [one of: {}]", choices.join(", "));
        }
        if let [default, ..] = argument.get_default_values()
            && !default.is_empty()
        {
            help += &format!(" [default: {}]", default.display());
        }
    }
    let variable = argument.get_env().map(|name| format!("`{}`", name.display())).unwrap_or_default();
    format!("| `{}` | {variable} | {} |\n", words.join(" ").replace('|', "\\|"), help.trim().replace('|', "\\|"))
}

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let rows: String = arguments.map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Variable | Meaning |\n|---|---|---|\n{rows}") }
}

/// Links to the command's groups. If the command uses only part of a group, the link is followed by that part.
fn group_links(command: &Command, all_groups: &Groups) -> Vec<String> {
    let mut groups = Groups::new();
    add_own_groups(command, &mut groups);
    // The introduction names this group for all commands.
    groups.remove("Logging");
    let mut links = Vec::new();
    for (heading, flags) in groups {
        let mut link = format!("[{heading}](#{})", heading.to_lowercase().replace(' ', "-"));
        if flags.len() < all_groups[heading].len() {
            let names: Vec<_> =
                flags.iter().filter_map(|flag| flag.get_long()).map(|long| format!("`--{long}`")).collect();
            link += &format!(" ({})", names.join(", "));
        }
        links.push(link);
    }
    links
}

fn sections(command: &Command, name: &str, all_groups: &Groups) -> String {
    let mut text = format!("\n## {name}\n\n{}.\n", command.get_about().unwrap_or_default());
    text += &table(shown_arguments(command).filter(|argument| group_of(argument).is_none()));
    let links = group_links(command, all_groups);
    if !links.is_empty() {
        text += &format!("\nAlso takes: {}.\n", links.join(", "));
    }
    for inner in shown_subcommands(command) {
        text += &sections(inner, &format!("{name} {}", inner.get_name()), all_groups);
    }
    text
}

#[test]
fn the_generated_command_reference_is_current() {
    let root = parser();
    let mut groups = Groups::new();
    add_all_groups(&root, &mut groups);
    let mut page = INTRODUCTION.to_owned() + &sections(&root, "flotilla", &groups);
    for (heading, flags) in groups {
        page += &format!("\n## {heading}\n{}", table(flags.into_iter()));
    }
    crate::assert_generated("docs/commands.md", &page);
}
