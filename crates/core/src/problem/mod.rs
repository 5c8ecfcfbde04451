//! What is wrong, where, and what to do about it.
//!
//! A [`Problem`] is safe to print, whatever the repository put in it. Validation reports [`Findings`] by field path,
//! and the loader turns each into a problem with a line.

mod text;

pub use text::{clipped, closest, count, is_invisible, printable, printable_json, printable_lines, short_commit};

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Notice,
}

/// A place in the repository. Line 0 means the whole file, and an empty file name the whole fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Location {
    pub file: Arc<str>,
    pub line: usize,
}

impl Location {
    pub fn file(file: &str) -> Self {
        Self { file: file.into(), line: 0 }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub severity: Severity,
    #[serde(flatten)]
    pub at: Location,
    pub cause: String,
    pub hint: String,
}

impl Problem {
    pub fn error(at: &Location, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Error, at: at.clone(), cause: cause.into(), hint: hint.into() }
    }

    pub fn warning(at: &Location, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(at, cause, hint) }
    }

    pub fn notice(at: &Location, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Notice, ..Self::error(at, cause, hint) }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.at.file.is_empty() {
            // GitHub Actions obeys a line of the log that starts with `::`.
            if self.at.file.trim_start().starts_with("::") {
                f.write_str("./")?;
            }
            write!(f, "{}: ", printable(&self.at.to_string()))?;
        }
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Notice => "notice",
        };
        write!(f, "{severity}: {}", printable(&self.cause))?;
        if !self.hint.is_empty() {
            write!(f, "\n  hint: {}", printable(&self.hint))?;
        }
        Ok(())
    }
}

impl std::error::Error for Problem {}

/// Problems within one object, each at a field path such as `spec.taints[0].key`. The loader turns paths into lines.
#[derive(Default)]
pub struct Findings(pub Vec<(String, Problem)>);

impl Findings {
    pub fn error(&mut self, path: impl Into<String>, cause: impl Into<String>, hint: impl Into<String>) {
        self.0.push((path.into(), Problem::error(&Location::default(), cause, hint)));
    }

    pub fn warning(&mut self, path: impl Into<String>, cause: impl Into<String>, hint: impl Into<String>) {
        self.0.push((path.into(), Problem::warning(&Location::default(), cause, hint)));
    }
}

/// The checks on one object that need no other object.
pub trait Validate {
    fn validate(&self, findings: &mut Findings);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_never_reach_the_terminal() {
        let problem = Problem::error(&Location::file("a\n.yaml"), "bad \u{1b}[2J name", "");
        assert_eq!(problem.to_string(), "a\\n.yaml: error: bad \\u{1b}[2J name");
    }
}
