//! Checking Flotilla's own marks on a template. A misspelt safeguard must not pass for one that works.

use super::manifest::Manifest;
use crate::api::{marks, variables};
use crate::json::{entries, text};
use crate::problem::{Code, Findings, Location, Problem};

const PAUSED_HINT: &str = "put it on the live object, or use `suspension` in the policy";

/// Returns whether the template is valid.
pub(super) fn check(manifest: &Manifest, problems: &mut Vec<Problem>) -> bool {
    let object = &manifest.object;
    let problems_before = problems.len();
    let refusal = |at: &Location, cause: String, hint: &str| Problem {
        object: manifest.written_identity(),
        ..Problem::error(Code::InvalidField, at, cause, hint)
    };
    for (key, value) in entries(&object["metadata"]["annotations"]) {
        if let Some(hint) = hint_if_refused(key, text(value)) {
            let at = manifest.origin.locate("metadata.annotations");
            problems.push(refusal(&at, format!("annotation `{key}` is not valid here"), hint));
        }
    }
    if object["metadata"]["labels"].get(marks::PAUSED).is_some() {
        let at = manifest.origin.locate("metadata.labels");
        problems.push(refusal(&at, format!("label `{}` is not valid here", marks::PAUSED), PAUSED_HINT));
    }
    let mut findings = Findings::default();
    if variables::is_opted_in(object) {
        variables::check(object, "", |_| false, &mut findings);
        if text(&object["metadata"]["name"]).contains("{{") {
            findings.error("metadata.name", "a name cannot hold a variable", "an object has one name on all clusters");
        }
    }
    manifest.report(findings, problems);
    problems.len() == problems_before
}

/// `None` if a template may have this annotation.
fn hint_if_refused(key: &str, value: &str) -> Option<&'static str> {
    if !key.starts_with("flotilla.dev/") {
        return None;
    }
    match (key, value) {
        (marks::DIGEST | marks::STAMP | marks::DEPENDS_ON, _) => None,
        (marks::PRUNE, "disabled") => None,
        (marks::PRUNE, _) => Some("its one value is `disabled`"),
        (marks::RECREATE | marks::VARIABLES, "true" | "false") => None,
        (marks::RECREATE | marks::VARIABLES, _) => Some("write \"true\" or \"false\""),
        (marks::PAUSED, _) => Some(PAUSED_HINT),
        _ => Some("templates take flotilla.dev/depends-on, /prune, /recreate and /variables"),
    }
}
