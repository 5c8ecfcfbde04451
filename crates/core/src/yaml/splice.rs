//! The text to put in or cut out for one edit, in the style of the text around it.
//!
//! A splice is a guess, which the editor checks by reading the result. `None` means that there is no good guess.

use std::ops::Range;

use serde_json::{Value, json};

use super::outline::Node;
use super::writer::write;

/// Replaces a range of a document's text.
pub(super) struct Splice {
    range: Range<usize>,
    replacement: String,
}

impl Splice {
    fn insert(at: usize, text: String) -> Self {
        Self { range: at..at, replacement: text }
    }

    pub fn apply(&self, text: &str) -> Option<String> {
        Some([text.get(..self.range.start)?, &self.replacement, text.get(self.range.end..)?].concat())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Yaml,
    Json,
}

/// Adds `field` to the map at the pointer `parent`, or with no field an item to the list there.
pub(super) fn addition(text: &str, root: &Node, parent: &str, field: Option<&str>, value: &Value) -> Option<Splice> {
    let parent = root.find(parent)?;
    let first_key = &text[root.children.first()?.span.start..];
    let syntax = if first_key.starts_with('"') { Syntax::Json } else { Syntax::Yaml };
    let Some(bracket) = parent.bracket else { return addition_to_block(text, parent, field, value) };
    let entry = match field {
        Some(field) => flow_field(field, value, syntax),
        None => on_one_line(value, syntax),
    };
    let Some(last) = parent.children.last() else { return Some(Splice::insert(bracket + 1, entry)) };
    let before_last = &text[line_start(text, last.span.start)..last.span.start];
    let has_own_line = before_last.trim().is_empty();
    let separated = if has_own_line { format!(",\n{before_last}{entry}") } else { format!(", {entry}") };
    Some(Splice::insert(last.span.end, separated))
}

fn addition_to_block(text: &str, parent: &Node, field: Option<&str>, value: &Value) -> Option<Splice> {
    let first = parent.children.first()?.start_in_block(text);
    let indent = " ".repeat(first - line_start(text, first));
    let lines = match (field, value) {
        (None, item) => format!("- {}", on_one_line(item, Syntax::Yaml)),
        (Some(field), Value::Array(list)) => {
            format!("{field}:\n{indent}  - {}", on_one_line(list.first()?, Syntax::Yaml))
        }
        (Some(field), value) => format!("{field}: {}", on_one_line(value, Syntax::Yaml)),
    };
    Some(Splice::insert(line_end(text, parent.span.end), format!("\n{indent}{lines}")))
}

/// Removes what `pointer` names. The comments among a field's or an item's lines stay.
pub(super) fn removal(text: &str, root: &Node, pointer: &str) -> Option<Splice> {
    let Some((parent, step)) = pointer.rsplit_once('/') else {
        return Some(Splice { range: whole_lines(text, root.span.clone()), replacement: String::new() });
    };
    let parent = root.find(parent)?;
    let position = parent.position(step)?;
    let child = parent.children.get(position)?;
    let is_flow = parent.bracket.is_some();
    let range = if !is_flow {
        whole_lines(text, child.start_in_block(text)..child.span.end)
    } else if let Some(previous) = parent.children[..position].last() {
        previous.span.end..child.span.end
    } else if let Some(next) = parent.children.get(position + 1) {
        child.span.start..next.span.start
    } else {
        child.span.clone()
    };
    let comments = comments_in(text.get(range.clone())?);
    // Between brackets, there is no safe place to leave a comment.
    if is_flow && !comments.is_empty() {
        return None;
    }
    Some(Splice { range, replacement: comments })
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |end| at + end)
}

fn whole_lines(text: &str, span: Range<usize>) -> Range<usize> {
    line_start(text, span.start)..text.len().min(line_end(text, span.end) + 1)
}

/// The comments, each on a line of its own. Part of a string that only looks like a comment does no harm as one.
fn comments_in(lines: &str) -> String {
    let comment = |line: &str| {
        let content = line.trim_start();
        let indent = &line[..line.len() - content.len()];
        let start = if content.starts_with('#') { 0 } else { content.find(" #")? + 1 };
        Some(format!("{indent}{}\n", &content[start..]))
    };
    lines.lines().filter_map(comment).collect()
}

fn flow_field(key: &str, value: &Value, syntax: Syntax) -> String {
    format!("{}: {}", on_one_line(&json!(key), syntax), on_one_line(value, syntax))
}

fn on_one_line(value: &Value, syntax: Syntax) -> String {
    match value {
        Value::Object(map) => {
            // A taint reads best as key, value, effect.
            let mut fields: Vec<_> = map.iter().collect();
            fields.sort_by_key(|(key, _)| (*key != "key", *key != "value"));
            let fields: Vec<_> = fields.into_iter().map(|(key, value)| flow_field(key, value, syntax)).collect();
            format!("{{{}}}", fields.join(", "))
        }
        Value::Array(list) => {
            let items: Vec<_> = list.iter().map(|item| on_one_line(item, syntax)).collect();
            format!("[{}]", items.join(", "))
        }
        scalar if syntax == Syntax::Json => scalar.to_string(),
        scalar => write(scalar).trim_end().into(),
    }
}
