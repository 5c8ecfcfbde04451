//! Cluster variables: `{{cluster.name}}` and its kin, inside string values.

use std::sync::LazyLock;

use handlebars::template::{Template, TemplateElement};
use handlebars::{Context, Handlebars};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::digest::Digest;
use super::json::{strings, strings_mut};
use super::marks;
use super::object::Head;
use super::problem::{Findings, clipped};

pub const HINT: &str = "use cluster.name, .region, .provider, .zone, .labels.KEY or .annotations.KEY, with \
    [brackets] around a KEY that has `.` or `/`; write \\{{ for braces";

static ENGINE: LazyLock<Handlebars> = LazyLock::new(|| {
    let mut engine = Handlebars::new();
    engine.set_strict_mode(true);
    engine.register_escape_fn(handlebars::no_escape);
    engine
});

pub fn is_opted_in(object: &impl Head) -> bool {
    object.annotation(marks::VARIABLES) == Some("true")
}

/// The variables that a text names. Blocks, helpers and partials are refused, since they can run without end.
fn names(text: &str) -> Result<Vec<String>, String> {
    let openings = text.split("{{").zip(text.split("{{").skip(1)).filter(|(before, _)| !before.ends_with('\\'));
    // The parser recurses into blocks and brackets, so they must not reach it.
    if openings.clone().any(|(_, rest)| {
        let inside = rest.split("}}").next().unwrap_or_default();
        !inside.trim_start().starts_with("cluster.") || inside.len() > 400 || inside.contains(['(', '{'])
    }) {
        return Err("braces may only hold a variable of the cluster".into());
    }
    let template = Template::compile(text).map_err(|_| "the braces do not hold a valid variable")?;
    let named = template.elements.iter().filter_map(|element| match element {
        TemplateElement::RawString(_) => None,
        TemplateElement::Expression(call) if call.params.is_empty() && call.hash.is_empty() => {
            Some(call.name.as_name().filter(|name| is_known(name)).map(String::from))
        }
        _ => Some(None),
    });
    named.collect::<Option<_>>().ok_or("the braces hold no variable that a cluster has".into())
}

fn is_known(name: &str) -> bool {
    ["cluster.name", "cluster.region", "cluster.provider", "cluster.zone"].contains(&name)
        || ["cluster.labels.", "cluster.annotations."].iter().any(|map| name.starts_with(map))
}

/// Checks the syntax of every string value in `value`, which is at the field path `root`.
pub fn check(value: &Value, root: &str, findings: &mut Findings) {
    for (pointer, text) in strings(value).into_iter().filter(|(_, text)| text.contains("{{")) {
        if let Err(cause) = names(text) {
            findings.error(format!("{root}{}", pointer.replace('/', ".")).trim_matches('.'), cause, HINT);
        }
    }
}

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

    pub fn expand_text(&self, text: &mut String) -> Result<(), String> {
        if !text.contains("{{") {
            return Ok(());
        }
        let render = |text: &str| ENGINE.render_template_with_context(text, &self.context);
        if let Some(name) = names(text)?.iter().find(|name| render(&format!("{{{{{name}}}}}")).is_err()) {
            return Err(format!("{} has no {}", self.cluster, clipped(name, 100)));
        }
        *text = render(text).map_err(|_| "a variable cannot be expanded")?;
        Ok(())
    }

    /// Keys and types stay as they are, so no value can change the document's structure.
    pub fn expand(&self, value: &mut Value) -> Result<(), String> {
        strings_mut(value).into_iter().try_for_each(|field| match field {
            Value::String(text) => self.expand_text(text),
            _ => Ok(()),
        })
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
}
