//! Problems in the forms that CI systems show on the offending line.

use std::path::PathBuf;

use anyhow::{Context, Result};
use flotilla_core::digest::Digest;
use flotilla_core::problem::{Problem, Severity, printable};
use serde_json::{Value, json};

use crate::cli::output::{report, say};

#[derive(clap::Args)]
pub struct AnnotationFlags {
    /// Also print problems as GitHub Actions annotations
    #[arg(long, env = "GITHUB_ACTIONS", value_parser = clap::builder::FalseyValueParser::new())]
    github_annotations: bool,
    /// Also write problems to a GitLab code quality report
    #[arg(long, value_name = "FILE")]
    code_quality: Option<PathBuf>,
}

impl AnnotationFlags {
    /// Prints the problems in every form that was asked for. Returns whether none is an error.
    pub fn report(&self, problems: &[Problem]) -> Result<bool> {
        let in_files: Vec<_> = problems.iter().filter(|problem| !problem.at.file.is_empty()).collect();
        if self.github_annotations {
            for problem in &in_files {
                say(github_annotation(problem));
            }
        }
        if let Some(path) = &self.code_quality {
            let issues: Value = in_files.into_iter().map(code_quality_issue).collect();
            std::fs::write(path, issues.to_string()).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(report(problems))
    }
}

fn code_quality_issue(problem: &Problem) -> Value {
    let severity = match problem.severity {
        Severity::Error => "critical",
        Severity::Warning => "minor",
        Severity::Notice => "info",
    };
    json!({
        "check_name": "flotilla",
        "description": printable(&format!("{} ({})", problem.cause, problem.hint)),
        "fingerprint": Digest::of(&(&problem.at.file, &problem.cause)).short(),
        "severity": severity,
        "location": {"path": printable(&problem.at.file), "lines": {"begin": problem.at.line.max(1)}},
    })
}

fn github_annotation(problem: &Problem) -> String {
    let escaped = |text: &str| printable(text).replace('%', "%25");
    let file = escaped(&problem.at.file).replace(':', "%3A").replace(',', "%2C");
    let level = format!("{:?}", problem.severity).to_lowercase();
    let mut message = escaped(&problem.cause);
    if !problem.hint.is_empty() {
        message += &format!("%0A{}", escaped(&problem.hint));
    }
    format!("::{level} file={file},line={}::{message}", problem.at.line.max(1))
}
