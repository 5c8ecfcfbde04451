//! From parser events to a value, expanding aliases and merges within the limits.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

use super::limits::{ALIAS_LIMIT, DEPTH_LIMIT};
use super::origin::Origin;
use super::{parser, scalar};
use crate::json::depth;
use crate::problem::{Code, Location, Problem};

/// The document's value and the line where it starts. `budget` is the bytes that aliases may still expand to.
pub fn document(origin: &Origin, budget: &mut usize, problems: &mut Vec<Problem>) -> Result<(Value, usize), Problem> {
    let mut builder = Builder {
        parser: parser::events_with_anchors(&origin.text),
        origin,
        line: 1,
        last_line: origin.text.lines().count(),
        anchors: HashMap::new(),
        budget,
        problems,
    };
    let mut root = (Value::Null, origin.first_line);
    loop {
        match builder.next()? {
            Event::StreamEnd { .. } => return Ok(root),
            event if event.is_node() => {
                let line = builder.at().line;
                root = (builder.node(event, 0)?, line);
            }
            _ => {}
        }
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    origin: &'a Origin,
    line: usize,
    /// The parser places what is missing at the end of a document on the line after this one.
    last_line: usize,
    anchors: HashMap<usize, Value>,
    budget: &'a mut usize,
    problems: &'a mut Vec<Problem>,
}

impl<'a> Builder<'a> {
    fn at(&self) -> Location {
        Location { file: self.origin.at.file.clone(), line: self.origin.first_line + self.line.max(1) - 1 }
    }

    fn fail<T>(&self, cause: impl Into<String>, hint: &str) -> Result<T, Problem> {
        Err(Problem::error(Code::InvalidYaml, &self.at(), cause, hint))
    }

    fn next(&mut self) -> Result<Event<'a>, Problem> {
        let (event, span) = match self.parser.next_event() {
            Some(Ok(next)) => next,
            Some(Err(error)) => {
                self.line = error.marker().line().min(self.last_line);
                let hint = syntax_hint(&self.origin.text, self.line);
                return self.fail(format!("not valid YAML: {}", error.info()), hint);
            }
            None => return self.fail("not valid YAML: the document ends early", "check its brackets and quotes"),
        };
        self.line = span.start.line().min(self.last_line);
        let Event::Anchor { name, .. } = &event else { return Ok(event) };
        // kubectl ends an anchor's name at any other character, and reads the rest as the value.
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
            return self.fail("this anchor's name is not valid", "use letters, digits, `_` and `-`");
        }
        self.next()
    }

    fn check_depth(&self, level: usize) -> Result<(), Problem> {
        if level > DEPTH_LIMIT {
            let cause = format!("nested deeper than {DEPTH_LIMIT} levels");
            return Err(Problem::error(Code::LimitExceeded, &self.at(), cause, "flatten the document"));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, level: usize) -> Result<Value, Problem> {
        self.check_depth(level)?;
        if let Some(id) = event.alias_id() {
            let Some(value) = self.anchors.get(&id) else {
                return self.fail("an alias refers to the node that contains it", "remove the alias");
            };
            self.check_depth(level + depth(value))?;
            self.spend(weight(value))?;
            return Ok(self.anchors[&id].clone());
        }
        let value = match (&event, event.scalar()) {
            (_, Some((text, style))) => {
                let tag = event.tag().map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let text = if matches!(style, ScalarStyle::Plain { implicit: true, .. }) { "" } else { text };
                scalar::resolve(text, is_plain, tag.as_deref())
                    .or_else(|cause| self.fail(cause, "put the value in quotes"))?
            }
            (Event::SequenceStart { .. }, _) => self.sequence(level)?,
            _ => self.mapping(level)?,
        };
        if let Some(id) = event.anchor_id() {
            self.spend(weight(&value))?;
            self.anchors.insert(id, value.clone());
        }
        Ok(value)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Problem> {
        let Some(left) = self.budget.checked_sub(bytes) else {
            let cause = format!("aliases expand to more than {} MiB", ALIAS_LIMIT >> 20);
            return Err(Problem::error(Code::TooManyAliases, &self.at(), cause, "use fewer nested aliases"));
        };
        *self.budget = left;
        Ok(())
    }

    fn sequence(&mut self, level: usize) -> Result<Value, Problem> {
        let mut list = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => {
                    list.shrink_to_fit();
                    return Ok(Value::Array(list));
                }
                event => list.push(self.node(event, level + 1)?),
            }
        }
    }

    fn mapping(&mut self, level: usize) -> Result<Value, Problem> {
        let mut map = Map::new();
        // A key that came from a merge may be written once more without a warning.
        let mut merged = HashSet::new();
        loop {
            let event = match self.next()? {
                Event::MappingEnd { .. } => return Ok(Value::Object(map)),
                event => event,
            };
            let is_merge = match event.tag() {
                Some(tag) => tag.suffix() == "merge",
                None => matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))),
            };
            let key_line = self.line;
            let Some(key) = scalar::key_text(self.node(event, level + 1)?) else {
                return self
                    .fail("this key is not text", "put it in quotes; a value that starts with `{{` needs them too");
            };
            let event = self.next()?;
            let value = self.node(event, level + 1)?;
            self.line = key_line;
            if is_merge {
                let sources = if let Value::Array(list) = value { list } else { vec![value] };
                // The first source wins, and all of them overwrite the keys written before the `<<`.
                for source in sources.into_iter().rev() {
                    let Value::Object(source) = source else { return self.fail("`<<` needs maps", "merge a map") };
                    merged.extend(source.keys().cloned());
                    map.extend(source);
                }
            } else {
                if map.contains_key(&key) && !merged.remove(&key) {
                    let cause = "this key is repeated, and only the last counts";
                    let hint = "remove one; between two objects, put a `---` line";
                    self.problems.push(Problem::warning(Code::InvalidYaml, &self.at(), cause, hint));
                }
                map.insert(key, value);
            }
        }
    }
}

/// Roughly the memory that a copy takes.
fn weight(value: &Value) -> usize {
    32 + match value {
        Value::String(text) => text.len(),
        Value::Array(list) => list.iter().map(weight).sum(),
        Value::Object(map) => 256 + map.iter().map(|(key, value)| key.len() + weight(value)).sum::<usize>(),
        _ => 0,
    }
}

/// Names the usual mistake on the failing line or the one before.
fn syntax_hint(text: &str, line: usize) -> &'static str {
    let near = |test: fn(&str) -> bool| text.lines().skip(line.saturating_sub(2)).take(2).any(test);
    if text.lines().any(|line| line.starts_with("<<<<<<< ")) {
        "resolve the merge conflict"
    } else if text.lines().any(|line| line.starts_with("```")) {
        "remove the Markdown code fence"
    } else if near(|line| line.trim_start_matches(' ').starts_with('\t')) {
        "indent with spaces, not tabs"
    } else if near(|line| line.contains('\u{a0}')) {
        "replace the no-break spaces with plain ones"
    } else if near(|line| line.contains(['“', '”', '‘', '’'])) {
        "replace the curly quotes with straight ones"
    } else if near(|line| line.contains("{{")) {
        "quote values that hold `{{`; list template files in .flotillaignore"
    } else {
        "check the indentation, colons and quotes on this line and the one before"
    }
}
