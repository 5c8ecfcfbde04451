//! The command reference, made from the same definitions as `--help`.

use std::collections::BTreeMap;

use clap::{Arg, Command, CommandFactory};

fn row(argument: &Arg) -> String {
    let value = argument.get_value_names().and_then(<[_]>::first).filter(|_| argument.get_action().takes_values());
    let short = argument.get_short().map(|short| format!("-{short},"));
    let words = short
        .into_iter()
        .chain(argument.get_long().map(|long| format!("--{long}")))
        .chain(value.map(ToString::to_string));
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let choices: Vec<_> = argument.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    let default =
        argument.get_default_values().first().and_then(|default| default.to_str()).filter(|it| !it.is_empty());
    if value.is_some() {
        help.extend((!choices.is_empty()).then(|| format!(" [one of: {}]", choices.join(", "))));
        help.extend(default.map(|default| format!(" [default: {default}]")));
    }
    let variable = argument.get_env().map(|name| format!("`{}`", name.display())).unwrap_or_default();
    format!(
        "| `{}` | {variable} | {} |\n",
        words.collect::<Vec<_>>().join(" ").replace('|', "\\|"),
        help.trim().replace('|', "\\|")
    )
}

fn table(rows: &str) -> String {
    if rows.is_empty() { String::new() } else { format!("\n| Argument | Variable | Meaning |\n|---|---|---|\n{rows}") }
}

/// Flags under a heading are listed once, after the commands that share them.
fn describe(command: &Command, name: &str, groups: &mut BTreeMap<String, String>) -> String {
    let (mut own, mut shared) = (String::new(), BTreeMap::<String, String>::new());
    for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
        let is_shared = |heading: &&str| !argument.is_positional() && !heading.is_empty();
        argument
            .get_help_heading()
            .filter(is_shared)
            .map_or(&mut own, |heading| shared.entry(heading.into()).or_default())
            .push_str(&row(argument));
    }
    let mut links = Vec::new();
    for (heading, rows) in shared {
        let known = groups.entry(heading.clone()).or_insert(rows.clone());
        own.extend(rows.split_inclusive('\n').filter(|row| !known.contains(row)));
        links.push(format!("[{heading}](#{})", heading.to_lowercase().replace(' ', "-")));
    }
    let links = if links.is_empty() { String::new() } else { format!(" Also takes: {}.", links.join(", ")) };
    let mut text = format!("\n## {name}\n\n{}.{links}\n{}", command.get_about().unwrap_or_default(), table(&own));
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        text += &describe(inner, &format!("{name} {}", inner.get_name()), groups);
    }
    text
}

#[test]
fn the_generated_command_reference_is_current() {
    let mut groups = BTreeMap::new();
    let commands = describe(&super::Cli::command(), "flotilla", &mut groups);
    let groups: String = groups.iter().map(|(heading, rows)| format!("\n## {heading}\n{}", table(rows))).collect();
    let head = "# Commands\n\nThis page is generated from the code. Every command takes the common options. Exit 0 is success, 1 a problem in \
        the\nrepository or the fleet, and 2 wrong usage.\n";
    crate::assert_generated("docs/commands.md", &format!("{head}{commands}{groups}"));
}
