//! Data goes to standard output, and messages and logs to standard error. No message can drive the terminal.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::LazyLock;

use anyhow::Result;
use flotilla_core::problem::{Problem, printable, printable_json, printable_lines};
use flotilla_core::review::table;
use indicatif::ProgressBar;
use serde::Serialize;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

impl TextOrJson {
    pub fn print(self, text: impl FnOnce() -> String, json: impl FnOnce() -> serde_json::Value) -> Result<()> {
        match self {
            Self::Text => print(&text()),
            Self::Json => print_json(&json()),
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum YamlOrJson {
    Yaml,
    Json,
}

/// Draws only on a terminal, and only once it is given a message.
pub static SPINNER: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::new_spinner);

/// Standard error, with the spinner out of the way during each write.
struct AboveSpinner;

impl Write for AboveSpinner {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        // A log line may be JSON, or hold the logger's own colours, so only what is never meant is escaped here.
        let text = printable_json(&String::from_utf8_lossy(bytes));
        let write = || std::io::stderr().write_all(text.as_bytes()).map(|()| bytes.len());
        if SPINNER.message().is_empty() || SPINNER.is_finished() { write() } else { SPINNER.suspend(write) }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Only Flotilla's own events are logged: at their finer levels, libraries print requests and their bodies.
pub fn start_logging(level: tracing::Level, format: TextOrJson) {
    let layer =
        tracing_subscriber::fmt::layer().with_writer(|| AboveSpinner).with_target(false).log_internal_errors(false);
    let has_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let layer = match format {
        TextOrJson::Text => layer.with_ansi(has_colour).boxed(),
        TextOrJson::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(Targets::new().with_target("flotilla", level)).init();
}

/// A reader that stops early, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    print_more(text).map(drop)
}

/// Like [`print`], and returns whether anything still reads the output.
pub fn print_more(text: impl AsRef<[u8]>) -> Result<bool> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        written => Ok(written.is_ok()),
    }
}

/// Escapes a line from a member, so that the line cannot drive a terminal. A pipe or file gets the line unchanged.
pub fn escape_for_terminal(line: &[u8]) -> Vec<u8> {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| std::io::stdout().is_terminal());
    if !*IS_TERMINAL {
        return line.into();
    }
    printable_lines(String::from_utf8_lossy(line).trim_end_matches('\r')).into()
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(printable_json(&serde_json::to_string_pretty(value)?) + "\n"))
}

pub fn say(message: impl Display) {
    // With standard error closed, there is nowhere to complain.
    let _ = AboveSpinner.write(printable_lines(&format!("{message}\n")).as_bytes());
}

pub fn warn(subject: &str, message: impl Display) {
    say(printable(&format!("warning: {subject}: {message}")));
}

/// Prints problems, errors last so that they stay in view. Returns whether none is an error.
pub fn report(problems: &[Problem]) -> bool {
    let (errors, others): (Vec<_>, Vec<_>) = problems.iter().partition(|problem| problem.is_error());
    for problem in others.iter().chain(&errors) {
        say(problem);
    }
    errors.is_empty()
}

/// Aligns `rows` under `titles`. The titles are there even if there is no row.
pub fn titled_table(titles: &[&str], rows: Vec<Vec<String>>) -> String {
    let mut lines = vec![titles.iter().map(ToString::to_string).collect()];
    lines.extend(rows);
    table("", &lines)
}

/// Like [`titled_table`], but empty if there is no row.
pub fn table_if_any(titles: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() { String::new() } else { titled_table(titles, rows) }
}
