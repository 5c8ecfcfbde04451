//! Logging each problem once, when it appears, and the fleet's headline when it changes.

use std::collections::BTreeSet;

use flotilla_core::problem::{Problem, Severity, printable};

#[derive(Default)]
pub struct ProblemLog {
    problems: BTreeSet<Problem>,
    headline: Option<String>,
}

impl ProblemLog {
    pub fn record(&mut self, problems: Vec<Problem>, headline: Option<String>) {
        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            log(problem);
        }
        if headline != self.headline
            && let Some(headline) = &headline
        {
            tracing::info!("{headline}");
        }
        self.problems = problems.into_iter().collect();
        self.headline = headline;
    }
}

pub fn log(problem: &Problem) {
    let message = printable(&problem.located_cause());
    let hint = if problem.hint.is_empty() { None } else { Some(problem.hint.as_str()) };
    match problem.severity {
        Severity::Error => tracing::error!(hint, "{message}"),
        Severity::Warning => tracing::warn!(hint, "{message}"),
        Severity::Notice => tracing::info!(hint, "{message}"),
    }
}
