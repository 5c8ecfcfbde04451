//! One policy's CEL expressions, evaluated as far as they can be without a server.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use cel::{Context, ExecutionError, Value as Cel};
use regex::Regex;
use serde_json::{Value, json};

use super::defaults::Uncertain;
use super::environment::{Programs, context, to_cel};
use crate::api::identity::GroupKind;
use crate::json::{items, text};
use crate::problem::clipped;

static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[A-Za-z_]\w*").expect("a valid pattern"));

/// Counting or walking the keys of a map that the server adds to.
static WHOLE_MAP: LazyLock<Regex> = LazyLock::new(|| {
    let map = r"\b(object|spec|metadata)";
    let walks = "size|all|exists|exists_one|map|filter";
    Regex::new(&format!(r"size\([\w.]*{map}\)|{map}\.({walks})\(|namespaceObject\.spec")).expect("a valid pattern")
});

/// Why an expression has no value.
#[derive(Clone, Debug)]
pub enum NoValue {
    /// The server would fail on the expression too.
    Error(String),
    /// Only a server can tell.
    Unknown(String),
}

/// What a policy is evaluated on. A part that is `Err` says why it is not known.
pub struct Subject<'a> {
    pub object: &'a Value,
    pub uncertain: &'a Uncertain,
    pub namespace: Result<&'a Value, &'static str>,
    pub params: &'a Value,
}

pub struct Evaluator<'a> {
    context: Context<'static, 'static>,
    programs: &'a mut Programs,
    subject: &'a Subject<'a>,
    /// The words of each variable, and of those that it uses.
    variable_words: BTreeMap<String, BTreeSet<String>>,
    /// Each variable whose value only a server can tell, and why.
    unknown_variables: BTreeMap<String, String>,
}

impl<'a> Evaluator<'a> {
    pub fn new(programs: &'a mut Programs, subject: &'a Subject<'a>, variables: &Value) -> Self {
        let mut context = context().expect("its functions have new names");
        let metadata = &subject.object["metadata"];
        let namespace = if GroupKind::of(subject.object).is_namespace() { "name" } else { "namespace" };
        let request = json!({"name": metadata["name"], "namespace": text(&metadata[namespace])});
        let values = [
            ("object", subject.object),
            ("params", subject.params),
            ("request", &request),
            ("namespaceObject", subject.namespace.unwrap_or(&Value::Null)),
        ];
        for (name, value) in values {
            context.add_variable_from_value(name, to_cel(value));
        }
        let mut evaluator =
            Self { context, programs, subject, variable_words: BTreeMap::new(), unknown_variables: BTreeMap::new() };
        let mut known = HashMap::new();
        for variable in items(variables) {
            let name = text(&variable["name"]);
            let source = text(&variable["expression"]);
            match evaluator.value(source) {
                Ok(value) => {
                    known.insert(name.to_owned(), value);
                }
                Err(NoValue::Unknown(why)) => {
                    evaluator.unknown_variables.insert(name.into(), why);
                }
                // The variable is left out, so that only an expression that reads it fails.
                Err(NoValue::Error(_)) => {}
            }
            evaluator.variable_words.insert(name.into(), evaluator.words(source));
            evaluator.context.add_variable_from_value("variables", known.clone());
        }
        evaluator
    }

    /// The identifiers in an expression, and in the variables that it uses.
    fn words(&self, source: &str) -> BTreeSet<String> {
        let uses_variables = source.contains("variables");
        let mut words = BTreeSet::new();
        for word in WORD.find_iter(source).map(|word| word.as_str()) {
            words.insert(word.to_owned());
            if uses_variables && let Some(inherited) = self.variable_words.get(word) {
                words.extend(inherited.iter().cloned());
            }
        }
        words
    }

    /// Why a server might give the expression another value. This goes by words alone, so it finds too many reasons
    /// rather than too few.
    fn why_unknown(&self, source: &str) -> Option<String> {
        let words = self.words(source);
        let uncertain = self.subject.uncertain;
        let reads_request =
            WORD.find_iter(source).any(|word| word.as_str() == "request" && !source[word.end()..].starts_with(".name"));
        if words.contains("oldObject") || words.contains("authorizer") || reads_request {
            return Some("it needs the request, its user or the live object".into());
        }
        if words.contains("namespaceObject")
            && let Err(why) = self.subject.namespace
        {
            return Some(why.into());
        }
        let compares_text = !words.contains("quantity");
        let is_changed = |word: &&String| {
            uncertain.fields.contains(*word) || (compares_text && uncertain.reformatted.contains(*word))
        };
        if let Some(field) = words.iter().find(is_changed) {
            return Some(format!("it reads `{field}`, which the server fills in or rewrites"));
        }
        let is_ascii = || [self.subject.object, self.subject.params].iter().all(|value| value.to_string().is_ascii());
        if words.contains("matches") && source.contains('\\') && !is_ascii() {
            return Some("character classes differ from the server's on text that is not ASCII".into());
        }
        let tests_presence = words.contains("has") || words.contains("in") || source.contains(".?");
        let tests_unknown_default = uncertain.any_absent_field && tests_presence && words.contains("spec");
        if WHOLE_MAP.is_match(source) || tests_unknown_default {
            return Some("it tests for a field that the server may fill in".into());
        }
        if words.contains("variables") {
            return words.iter().find_map(|word| self.unknown_variables.get(word)).cloned();
        }
        None
    }

    pub fn value(&mut self, source: &str) -> Result<Cel, NoValue> {
        if let Some(why) = self.why_unknown(source) {
            return Err(NoValue::Unknown(why));
        }
        let program = self.programs.get(source).map_err(|why| NoValue::Unknown(why.into()))?;
        program.execute(&self.context).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) if !self.subject.uncertain.any_absent_field => {
                NoValue::Error(format!("no such key: {}", clipped(&key, 80)))
            }
            ExecutionError::NoSuchKey(_) => NoValue::Unknown("it reads a field that the server may fill in".into()),
            ExecutionError::UndeclaredReference(name) => NoValue::Unknown(format!("Flotilla does not have `{name}`")),
            // Other messages quote values.
            _ => NoValue::Unknown("Flotilla cannot evaluate it".into()),
        })
    }

    pub fn holds(&mut self, source: &str) -> Result<bool, NoValue> {
        match self.value(source)? {
            Cel::Bool(holds) => Ok(holds),
            _ => Err(NoValue::Unknown("it does not give true or false".into())),
        }
    }
}
