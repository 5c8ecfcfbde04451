//! What is wrong, where, and what to do about it.
//!
//! A [`Problem`] is safe to print, whatever the repository put in it. Validation reports [`Findings`] by field path,
//! and the loader turns each into a problem with a line. The cause and the hint are for people, and may be reworded at
//! any time: code reads only the other fields.

mod code;
mod stored_object;
mod text;

pub use code::Code;
pub use text::{clipped, closest, count, is_invisible, printable, printable_json, printable_lines, short_commit};

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::identity::Identity;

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
    #[serde(default = "Code::unknown")]
    pub code: Code,
    /// The object that the problem is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "stored_object::serialize", deserialize_with = "stored_object::deserialize")]
    #[schemars(with = "Option<stored_object::ProblemObject>")]
    pub object: Option<Arc<Identity>>,
    /// The cluster, if the problem is about exactly one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Arc<str>>,
    /// The cause without the object and the cluster, if other clusters can have the same problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Arc<str>>,
}

impl Problem {
    pub fn error(code: Code, at: &Location, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            at: at.clone(),
            cause: cause.into(),
            hint: hint.into(),
            code,
            object: None,
            cluster: None,
            rollout: None,
            detail: None,
        }
    }

    pub fn warning(code: Code, at: &Location, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, at, cause, hint) }
    }

    pub fn notice(code: Code, at: &Location, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Notice, ..Self::error(code, at, cause, hint) }
    }

    pub fn about(self, object: &Identity) -> Self {
        Self { object: Some(Arc::new(object.clone())), ..self }
    }

    /// The cause should name the cluster too. Otherwise the problems of several clusters print as repeats.
    pub fn on(self, cluster: &str) -> Self {
        Self { cluster: Some(cluster.into()), ..self }
    }

    pub fn in_rollout(self, name: &str) -> Self {
        Self { rollout: Some(name.into()), ..self }
    }

    /// Lets the dashboard list the problem once for all clusters that have the same `detail`.
    pub fn with_detail(self, detail: &str) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// The cause, after the file and line if there are any.
    pub fn located_cause(&self) -> String {
        if self.at.file.is_empty() { self.cause.clone() } else { format!("{}: {}", self.at, self.cause) }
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
        self.0.push((path.into(), Problem::error(Code::InvalidField, &Location::default(), cause, hint)));
    }

    pub fn warning(&mut self, path: impl Into<String>, cause: impl Into<String>, hint: impl Into<String>) {
        self.0.push((path.into(), Problem::warning(Code::InvalidField, &Location::default(), cause, hint)));
    }
}

/// The checks on one object that need no other object.
pub trait Validate {
    fn validate(&self, findings: &mut Findings);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_problem_is_stored_with_its_fields_and_read_back() {
        let at = Location { file: "web.yaml".into(), line: 3 };
        let web = Identity::new("apps/v1", "Deployment", "shop", "web");
        let problem = Problem::error(Code::RolloutStopped, &at, "c", "h").about(&web).on("eu").in_rollout("shop/r");
        let stored = json!({
            "severity": "error", "file": "web.yaml", "line": 3, "cause": "c", "hint": "h", "code": "RolloutStopped",
            "object": {"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web"},
            "cluster": "eu", "rollout": "shop/r",
        });
        assert_eq!(json!(problem), stored);
        assert_eq!(serde_json::from_value::<Problem>(stored).unwrap(), problem);
    }

    #[test]
    fn a_problem_of_an_earlier_or_a_later_release_has_the_code_unknown() {
        let expected = Problem::warning(Code::Unknown, &Location::file("a.yaml"), "c", "h");
        let mut stored = json!({"severity": "warning", "file": "a.yaml", "line": 0, "cause": "c", "hint": "h"});
        assert_eq!(serde_json::from_value::<Problem>(stored.clone()).unwrap(), expected);
        stored["code"] = json!("NotInventedYet");
        stored["tenant"] = json!("shop");
        assert_eq!(serde_json::from_value::<Problem>(stored).unwrap(), expected);
    }

    #[test]
    fn control_characters_never_reach_the_terminal() {
        let problem = Problem::error(Code::InvalidYaml, &Location::file("a\n.yaml"), "bad \u{1b}[2J name", "");
        assert_eq!(problem.to_string(), "a\\n.yaml: error: bad \\u{1b}[2J name");
    }
}
