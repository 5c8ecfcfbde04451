//! A Fleet's `notifications`: who is told of what, and in which words.

use handlebars::Handlebars;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::is_dns_label;
use crate::allow_list::has_credentials;
use crate::problem::Findings;

const TEMPLATE_LIMIT: usize = 2000;
const VARIABLES: [&str; 6] = ["event", "fleet", "commit", "title", "details", "link"];
const DEFAULT_TEMPLATE: &str =
    "Fleet {{fleet}}: {{title}}{{#if details}}\n{{details}}{{/if}}{{#if link}}\n{{link}}{{/if}}";

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    pub name: String,
    #[serde(rename = "type")]
    pub flavour: Flavour,
    /// Leave it out if it is secret, and list the name in `--notification-urls`.
    pub url: Option<String>,
    /// All, if none is listed.
    #[serde(default)]
    pub events: Vec<Event>,
    pub template: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Flavour {
    Slack,
    Generic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    Failure,
    Recovery,
    Failover,
    HeldPrune,
    RolloutHalted,
}

impl Receiver {
    pub fn validate(&self, path: &str, findings: &mut Findings) {
        if !is_dns_label(&self.name) {
            findings.error(format!("{path}.name"), "not a valid name", "use lower case, digits and `-`");
        }
        let is_plain = |url: url::Url| ["http", "https"].contains(&url.scheme()) && !has_credentials(&url);
        if self.url.as_ref().is_some_and(|url| !url.parse().is_ok_and(is_plain)) {
            let hint = "write an https:// address; one that is secret belongs in --notification-urls";
            findings.error(format!("{path}.url"), "not a plain URL", hint);
        }
        let is_valid = |template: &str| is_harmless(template) && handlebars::Template::compile(template).is_ok();
        if !self.template.as_deref().is_none_or(is_valid) {
            let hint =
                format!("in at most {TEMPLATE_LIMIT} bytes, use `#if` and the variables {}", VARIABLES.join(", "));
            findings.error(format!("{path}.template"), "not a valid template", hint);
        }
    }

    pub fn text(&self, values: &impl Serialize) -> Result<String, handlebars::RenderError> {
        let mut engine = Handlebars::new();
        engine.register_escape_fn(match self.flavour {
            // Slack reads these three as links and mentions.
            Flavour::Slack => |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
            Flavour::Generic => handlebars::no_escape,
        });
        engine.render_template(self.template.as_deref().unwrap_or(DEFAULT_TEMPLATE), values)
    }
}

/// Loops and partials could run without end on the operator's machine, and deep blocks exhaust its stack.
fn is_harmless(template: &str) -> bool {
    let mut tags = template.split("{{").skip(1).map(|rest| rest.split("}}").next().unwrap_or_default().trim());
    template.len() <= TEMPLATE_LIMIT
        && template.matches("#if").count() <= 10
        && tags.all(|tag| ["else", "/if"].contains(&tag) || VARIABLES.contains(&tag.trim_start_matches("#if ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_holds_only_variables_and_conditions() {
        assert!(is_harmless(DEFAULT_TEMPLATE));
        for template in
            ["{{> self}}", "{{#each details}}{{/each}}", "{{{title}}}", "{{titel}}", &"{{#if link}}".repeat(11)]
        {
            assert!(!is_harmless(template), "{template}");
        }
    }
}
