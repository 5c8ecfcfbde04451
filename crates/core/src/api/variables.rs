//! Cluster variables: `{{cluster.name}}` and the like, inside string values.
//!
//! Expanding changes only strings, never reads a value as a template, and adds a limited number of bytes.

use std::sync::LazyLock;

use handlebars::template::{Template, TemplateElement};
use handlebars::{Context, Handlebars};
use regex::Regex;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::marks;
use super::object::Head;
use crate::digest::Digest;
use crate::json::{field_path, strings, strings_mut};
use crate::problem::{Findings, clipped};

pub(crate) const HINT: &str = "use cluster.name, .region, .provider, .zone, .labels.KEY or .annotations.KEY, with \
    [brackets] around a KEY that has `.` or `/`; write \\{{ for braces";

/// What variables may add to one object. An API server stores little more than 1 MiB.
const GROWTH_LIMIT: usize = 4 << 20;

/// What may follow an opening `{{`. Nothing in it can hide the closing braces from this check.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*cluster(\.([\w-]+|\[[\w./-]+\]))+\s*~?\}\}").expect("a valid pattern"));

/// Opening braces with the backslashes before them, and the rest of a variable if they start one.
static BRACES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?<escape>\\{0,2})\{\{(?<variable>\s*cluster\.[^{}]*\}\})?").expect("a valid pattern")
});

static ENGINE: LazyLock<Handlebars> = LazyLock::new(|| {
    let mut engine = Handlebars::new();
    engine.set_strict_mode(true);
    engine.register_escape_fn(handlebars::no_escape);
    engine
});

pub(crate) fn is_opted_in(object: &impl Head) -> bool {
    object.annotation(marks::VARIABLES) == Some("true")
}

/// The variables that a text names. Blocks, helpers and partials are refused, since they can run without end.
fn names(text: &str) -> Result<Vec<String>, String> {
    // The parser recurses into blocks and brackets, so they must not reach it.
    for (before, rest) in text.split("{{").zip(text.split("{{").skip(1)) {
        // A second backslash escapes the first, and the braces count again.
        let is_escaped = before.ends_with('\\') && !before.ends_with("\\\\");
        if !is_escaped && !VARIABLE.is_match(rest) {
            return Err("braces may only hold a variable of the cluster".into());
        }
    }
    let template = Template::compile(text).map_err(|_| "the braces do not hold a valid variable")?;
    let mut names = Vec::new();
    for element in &template.elements {
        let name = match element {
            TemplateElement::RawString(_) => continue,
            TemplateElement::Expression(call) if call.params.is_empty() && call.hash.is_empty() => call.name.as_name(),
            _ => None,
        };
        match name {
            Some(name) if is_known(name) => names.push(name.to_owned()),
            _ => return Err("the braces hold no variable that a cluster has".into()),
        }
    }
    Ok(names)
}

fn is_known(name: &str) -> bool {
    ["cluster.name", "cluster.region", "cluster.provider", "cluster.zone"].contains(&name)
        || ["cluster.labels.", "cluster.annotations."].iter().any(|map| name.starts_with(map))
}

/// The pieces of a text around its variables. A text with none is one piece.
pub fn between_variables(text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    for found in BRACES.captures_iter(text).filter(|found| found.name("variable").is_some()) {
        pieces.push(&text[start..found.get_match().start()]);
        start = found.get_match().end();
    }
    pieces.push(&text[start..]);
    pieces
}

pub(crate) fn is_valid(text: &str) -> bool {
    names(text).is_ok()
}

/// The steps of a path, each with `{{cluster.name}}` for any variable, since the key of a label can have a `/`.
pub fn path_steps(path: &str) -> Vec<String> {
    let plain = between_variables(path).join("{{cluster.name}}");
    plain.split('/').filter(|step| !matches!(*step, "" | ".")).map(String::from).collect()
}

/// Replaces each variable, and leaves other braces as they are: a chart's values often hold templates for Helm,
/// Prometheus or Grafana.
fn replace_variables(text: &str, mut value_of: impl FnMut(&str) -> Result<String, String>) -> Result<String, String> {
    let mut replaced = String::new();
    let mut copied_to = 0;
    for found in BRACES.captures_iter(text) {
        let whole = found.get_match();
        let braces = &whole.as_str()[found["escape"].len()..];
        replaced += &text[copied_to..whole.start()];
        copied_to = whole.end();
        match (&found["escape"], found.name("variable")) {
            ("\\", _) => replaced += braces,
            (_, None) => replaced += whole.as_str(),
            // A second backslash escapes the first.
            (escape, Some(_)) => replaced += &format!("{}{}", &escape[escape.len() / 2..], value_of(braces)?),
        }
    }
    Ok(replaced + &text[copied_to..])
}

/// Checks the syntax of every string value in `value`, which is at the field path `root`. `is_for_chart` says which
/// pointers lead to a chart's values.
pub fn check(value: &Value, root: &str, is_for_chart: impl Fn(&str) -> bool, findings: &mut Findings) {
    for (pointer, text) in strings(value).into_iter().filter(|(_, text)| text.contains("{{")) {
        let checked = if is_for_chart(&pointer) {
            replace_variables(text, |variable| names(variable).map(|_| String::new())).map(drop)
        } else {
            names(text).map(drop)
        };
        if let Err(cause) = checked {
            findings.error(field_path(&format!("{root}{pointer}")), cause, HINT);
        }
    }
}

/// The values of the variables for one cluster.
pub struct Variables<'a> {
    cluster: &'a str,
    context: Context,
}

impl<'a> Variables<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let mut known = json!({"name": cluster.name, "labels": cluster.labels, "annotations": cluster.annotations});
        let zone = cluster.spec.zones().first().cloned().unwrap_or_default();
        for (key, value) in [("region", &cluster.spec.region), ("provider", &cluster.spec.provider), ("zone", &zone)] {
            if !value.is_empty() {
                known[key] = value.as_str().into();
            }
        }
        Self { cluster: &cluster.name, context: json!({"cluster": known}).into() }
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.context.data())
    }

    pub(crate) fn expand_text(&self, text: &mut String) -> Result<(), String> {
        self.expand_counting(text, &mut 0)
    }

    /// Keys and types stay as they are, so no value can change the document's structure.
    pub fn expand(&self, value: &mut Value) -> Result<(), String> {
        let mut growth = 0;
        for field in strings_mut(value) {
            if let Value::String(text) = field {
                self.expand_counting(text, &mut growth)?;
            }
        }
        Ok(())
    }

    /// For a chart's values, in which braces that hold no variable stay text.
    pub fn expand_values(&self, values: &mut Value) -> Result<(), String> {
        let mut growth = 0;
        for field in strings_mut(values) {
            let Some(text) = field.as_str().filter(|text| text.contains("{{")) else { continue };
            let expanded = replace_variables(text, |variable| {
                let mut value = variable.to_owned();
                self.expand_counting(&mut value, &mut growth).map(|()| value)
            })?;
            *field = expanded.into();
        }
        Ok(())
    }

    /// Adds the length of the values to `growth`, and refuses before a text is built that would pass the limit.
    fn expand_counting(&self, text: &mut String, growth: &mut usize) -> Result<(), String> {
        if !text.contains("{{") {
            return Ok(());
        }
        let render = |text: &str| ENGINE.render_template_with_context(text, &self.context);
        for name in names(text)? {
            let Ok(value) = render(&format!("{{{{{name}}}}}")) else {
                return Err(format!("{} has no {}", self.cluster, clipped(&name, 100)));
            };
            *growth += value.len();
            if *growth > GROWTH_LIMIT {
                return Err(format!("its variables expand to more than {} MiB", GROWTH_LIMIT >> 20));
            }
        }
        *text = render(text).map_err(|_| "a variable cannot be expanded")?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<Value, String> {
        let hostile = "\"\n- {{cluster.name}}: <b>";
        let cluster = Cluster {
            name: "eu1".into(),
            labels: [("a.io/zone".into(), "z".into()), ("on-call".into(), "true".into())].into(),
            annotations: [("note".into(), hostile.into())].into(),
            ..Cluster::default()
        };
        let mut value = json!({"{{cluster.name}}": [text]});
        Variables::of(&cluster).expand(&mut value).map(|()| value["{{cluster.name}}"][0].take())
    }

    #[test]
    fn values_arrive_as_text_and_are_not_expanded_again() {
        assert_eq!(expanded("{{cluster.name}}-{{ cluster.labels.[a.io/zone] }}").unwrap(), "eu1-z");
        assert_eq!(expanded("{{cluster.labels.on-call}}").unwrap(), "true");
        assert_eq!(expanded("{{cluster.annotations.note}}").unwrap(), "\"\n- {{cluster.name}}: <b>");
        assert_eq!(expanded("\\{{ $value }}\n {{cluster.name}}\n").unwrap(), "{{ $value }}\n eu1\n");
    }

    #[test]
    fn other_peoples_braces_stay_text_in_a_charts_values() {
        let cluster = Cluster { name: "eu1".into(), ..Cluster::default() };
        let expanded = |text: &str| {
            let mut value = json!(text);
            Variables::of(&cluster).expand_values(&mut value).map(|()| value)
        };
        let foreign = "{{ $labels.job }} {{cluster}} {{- if .a }} {{{ x }}} \\\\{{ y }}";
        assert_eq!(expanded(&format!("{foreign} {{{{ cluster.name }}}}")).unwrap(), format!("{foreign} eu1"));
        assert_eq!(expanded("\\{{ $value }} \\{{cluster.name}}").unwrap(), "{{ $value }} {{cluster.name}}");
        assert_eq!(expanded("\\\\{{cluster.name}}").unwrap(), "\\eu1");
        assert!(expanded("{{cluster.nam}}").is_err() && expanded("{{cluster.region}}").is_err());
    }

    #[test]
    fn a_missing_variable_and_anything_but_a_variable_are_errors() {
        assert_eq!(expanded("{{cluster.region}}").unwrap_err(), "eu1 has no cluster.region");
        assert_eq!(expanded("{{cluster.labels.env}}").unwrap_err(), "eu1 has no cluster.labels.env");
        let deep = "{{#if a}}".repeat(100_000);
        for text in
            ["{{cluster.labels}}", "{{> self}}", "{{#each cluster}}{{/each}}", "{{cluster.name", "{{name}}", &deep]
        {
            assert!(expanded(text).is_err(), "{}", clipped(text, 40));
        }
    }

    #[test]
    fn no_escape_or_string_gets_nesting_past_the_check() {
        let behind_backslashes = "\\\\{{#if a}}".repeat(100_000);
        let behind_string = format!("{{{{cluster.name \"}}}}\" {}", "(a ".repeat(100_000));
        for text in [behind_backslashes, behind_string] {
            assert_eq!(expanded(&text).unwrap_err(), "braces may only hold a variable of the cluster");
        }
    }

    #[test]
    fn a_long_value_cannot_be_multiplied() {
        let cluster = Cluster { annotations: [("a".into(), "x".repeat(1 << 20))].into(), ..Cluster::default() };
        let mut value = json!(vec!["{{cluster.annotations.a}}"; 5]);
        assert!(Variables::of(&cluster).expand(&mut value).unwrap_err().contains("more than 4 MiB"));
    }
}
