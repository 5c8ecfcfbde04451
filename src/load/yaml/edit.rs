//! Changing a file by its text, so that comments and layout stay. Every edit is read back before it is believed.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use granit_parser::Event;
use serde_json::{Value, json};

use super::build::parser;
use super::{Document, read, write};
use crate::api::json::{Operator, entries, escape_step, items, patch};
use crate::api::problem::Problem;

const TOO_UNUSUAL: &str = "its layout is too unusual to edit safely; change it by hand";

/// A document of the file, and a JSON pointer into it.
#[derive(Clone)]
pub struct Place {
    document: usize,
    pointer: String,
}

impl Place {
    pub fn at(&self, step: impl std::fmt::Display) -> Self {
        Self { document: self.document, pointer: format!("{}/{}", self.pointer, escape_step(&step.to_string())) }
    }
}

#[derive(Default)]
struct Node {
    key: Option<String>,
    /// From its key, if it has one, to the end of its value.
    span: Range<usize>,
    /// Where the bracket of a flow collection is.
    opening: Option<usize>,
    children: Vec<Node>,
}

/// The spans of a document that has been read already, and so is not nested without limit.
fn outline(chunk: &str) -> Option<Node> {
    let mut open = vec![(Node::default(), false, None::<Node>)];
    for next in parser(chunk, false) {
        let (event, span) = next.ok()?;
        let Range { start, end } = span.byte_range()?;
        let mut node = match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                let is_map = matches!(event, Event::MappingStart { .. });
                let opening =
                    (end > start && chunk[start..].starts_with(if is_map { '{' } else { '[' })).then_some(start);
                open.push((Node { opening, span: start..end, ..Node::default() }, is_map, None));
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let (mut node, ..) = open.pop()?;
                node.span = match node.opening {
                    Some(opening) => opening..start + 1,
                    None => node.span.start.min(node.children.first()?.span.start)..node.children.last()?.span.end,
                };
                node
            }
            _ if event.is_node() => {
                let key = event.scalar().map(|(text, _)| text.to_owned());
                Node { key, span: start..chunk[..end].trim_end().len(), ..Node::default() }
            }
            _ => continue,
        };
        let (parent, is_map, key) = open.last_mut()?;
        match key.take() {
            None if *is_map => *key = Some(node),
            None => parent.children.push(Node { key: None, ..node }),
            Some(key) => {
                (node.key, node.span) = (key.key, key.span.start..node.span.end.max(key.span.end + 1));
                parent.children.push(node);
            }
        }
    }
    open.pop()?.0.children.pop()
}

impl Node {
    fn position(&self, step: &str) -> Option<usize> {
        self.children
            .iter()
            .position(|child| child.key.as_deref().is_some_and(|key| escape_step(key) == step))
            .or(step.parse().ok())
    }

    fn find(&self, pointer: &str) -> Option<&Self> {
        pointer.split('/').skip(1).try_fold(self, |node, step| node.children.get(node.position(step)?))
    }
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |end| at + end)
}

/// Where a child of a block collection begins: at its key, or at its dash.
fn lead(text: &str, child: &Node) -> usize {
    let dash = text[..child.span.start].rfind('-').filter(|_| child.key.is_none());
    dash.unwrap_or(child.span.start)
}

/// Each on a line of its own. What only looks like a comment, inside a string, does no harm as one.
fn comments_in(lines: &str) -> String {
    let comment = |line: &str| {
        let content = line.trim_start();
        let start = content.starts_with('#').then_some(0).or(content.find(" #").map(|space| space + 1))?;
        Some(format!("{}{}\n", &line[..line.len() - content.len()], &content[start..]))
    };
    lines.lines().filter_map(comment).collect()
}

fn on_one_line(value: &Value, is_json: bool) -> String {
    let pair = |(key, value): (&String, &Value)| {
        format!("{}: {}", on_one_line(&json!(key), is_json), on_one_line(value, is_json))
    };
    match value {
        Value::Object(_) => {
            // A thing's key reads best before what is said of it.
            let mut fields: Vec<_> = entries(value).collect();
            fields.sort_by_key(|(key, _)| (*key != "key", *key != "value"));
            format!("{{{}}}", fields.into_iter().map(pair).collect::<Vec<_>>().join(", "))
        }
        Value::Array(all) => {
            format!("[{}]", all.iter().map(|item| on_one_line(item, is_json)).collect::<Vec<_>>().join(", "))
        }
        _ if is_json => value.to_string(),
        _ => write(value).trim_end().into(),
    }
}

pub struct Editor {
    /// With plain line ends, and no byte order mark.
    text: String,
    documents: Vec<Document>,
    has_returns: bool,
    has_mark: bool,
}

impl Editor {
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let whole = std::str::from_utf8(bytes).ok().context("it is not UTF-8")?;
        let text = whole.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let documents = read_whole(&text).context("it does not load")?;
        Ok(Self { text, documents, has_returns: whole.contains("\r\n"), has_mark: whole.starts_with('\u{feff}') })
    }

    pub fn text(&self) -> String {
        let text = if self.has_returns { self.text.replace('\n', "\r\n") } else { self.text.clone() };
        format!("{}{text}", if self.has_mark { "\u{feff}" } else { "" })
    }

    /// The first object that fits, among the documents and the items of Lists.
    pub fn find(&self, fits: impl Fn(&Value) -> bool) -> Option<Place> {
        self.documents.iter().enumerate().find_map(|(document, Document { value, .. })| {
            let in_list = || items(&value["items"]).iter().position(&fits).map(|index| format!("/items/{index}"));
            Some(Place { document, pointer: fits(value).then(String::new).or_else(in_list)? })
        })
    }

    pub fn get(&self, place: &Place) -> Option<&Value> {
        self.documents.get(place.document)?.value.pointer(&place.pointer)
    }

    /// Adds an item to the list in a map's field, which need not exist yet.
    pub fn push(&mut self, map: &Place, field: &str, item: Value) -> Result<()> {
        let list = map.at(field);
        if self.get(&list).is_some_and(Value::is_null) {
            self.remove(&list)?;
        }
        match self.get(&list) {
            Some(_) => self.add(&list, None, item),
            None => self.add(map, Some(field), json!([item])),
        }
    }

    /// Sets one annotation of an object.
    pub fn annotate(&mut self, object: &Place, key: &str, value: &str) -> Result<()> {
        let (metadata, annotations) = (object.at("metadata"), object.at("metadata").at("annotations"));
        let has_others = self.get(&annotations).is_some_and(|all| entries(all).any(|(other, _)| other != key));
        let replaced = if has_others { annotations.at(key) } else { annotations.clone() };
        if self.get(&replaced).is_some() {
            self.remove(&replaced)?;
        }
        if has_others {
            self.add(&annotations, Some(key), value.into())
        } else {
            self.add(&metadata, Some("annotations"), json!({key: value}))
        }
    }

    /// Adds a field to a map, or with no field an item to a list.
    fn add(&mut self, parent: &Place, field: Option<&str>, added: Value) -> Result<()> {
        self.change(&parent.at(field.unwrap_or("-")), Some(added.clone()), |text, root| {
            let parent = root.find(&parent.pointer)?;
            let is_json = text[root.children.first()?.span.start..].starts_with('"');
            let Some(opening) = parent.opening else {
                let (first, end) = (lead(text, parent.children.first()?), line_end(text, parent.span.end));
                let indent = " ".repeat(first - line_start(text, first));
                let lines = match (field, &added) {
                    (None, item) => format!("- {}", on_one_line(item, false)),
                    (Some(field), Value::Array(one)) => {
                        format!("{field}:\n{indent}  - {}", on_one_line(one.first()?, false))
                    }
                    (Some(field), value) => format!("{field}: {}", on_one_line(value, false)),
                };
                return Some((end..end, format!("\n{indent}{lines}")));
            };
            let key = field.map(|field| format!("{}: ", on_one_line(&json!(field), is_json))).unwrap_or_default();
            let (at, gap) = parent.children.last().map_or((opening + 1, String::new()), |last| {
                let before = &text[line_start(text, last.span.start)..last.span.start];
                (last.span.end, if before.trim().is_empty() { format!(",\n{before}") } else { ", ".into() })
            });
            Some((at..at, format!("{gap}{key}{}", on_one_line(&added, is_json))))
        })
    }

    /// Removes a field, an item or a whole document. Only a document's own comments go with it.
    pub fn remove(&mut self, place: &Place) -> Result<()> {
        let lines = |text: &str, start, end| line_start(text, start)..text.len().min(line_end(text, end) + 1);
        self.change(place, None, |text, root| {
            let Some((parent, step)) = place.pointer.rsplit_once('/') else {
                return Some((lines(text, root.span.start, root.span.end), String::new()));
            };
            let parent = root.find(parent)?;
            let (all, position) = (&parent.children, parent.position(step)?);
            let child = all.get(position)?;
            let cut = match (parent.opening, all[..position].last(), all.get(position + 1)) {
                (None, ..) => lines(text, lead(text, child), child.span.end),
                (_, Some(previous), _) => previous.span.end..child.span.end,
                (_, None, Some(next)) => child.span.start..next.span.start,
                (_, None, None) => child.span.clone(),
            };
            let comments = comments_in(text.get(cut.clone())?);
            (parent.opening.is_none() || comments.is_empty()).then_some((cut, comments))
        })
    }

    /// `splice` gets one document's text. Its result must read as that document with `value` at the place, or nothing there.
    fn change(
        &mut self,
        place: &Place,
        value: Option<Value>,
        splice: impl Fn(&str, &Node) -> Option<(Range<usize>, String)>,
    ) -> Result<()> {
        let mut expected: Vec<_> = self.documents.iter().map(|document| document.value.clone()).collect();
        let origin = &self.documents.get(place.document).context(TOO_UNUSUAL)?.origin;
        if place.pointer.is_empty() {
            expected.remove(place.document);
        } else {
            let operator = if value.is_some() { Operator::Add } else { Operator::Remove };
            patch(&mut expected[place.document], operator, &place.pointer, value.unwrap_or_default())
                .ok()
                .context(TOO_UNUSUAL)?;
        }
        let line: usize = self.text.split_inclusive('\n').take(origin.first_line - 1).map(str::len).sum();
        let start = line + self.text[line..].find(origin.text.trim_end()).context(TOO_UNUSUAL)?;
        let (before, rest) = self.text.split_at(start);
        let (chunk, after) = rest.split_at(if rest.starts_with(&*origin.text) {
            origin.text.len()
        } else {
            origin.text.trim_end().len()
        });
        let (range, new) = outline(chunk).and_then(|root| splice(chunk, &root)).context(TOO_UNUSUAL)?;
        let chunk =
            [chunk.get(..range.start), Some(&new), chunk.get(range.end..)].into_iter().collect::<Option<String>>();
        let chunk = chunk.context(TOO_UNUSUAL)?;
        let text = match (chunk.trim().is_empty(), before.strip_suffix("---\n")) {
            (true, Some(before)) => format!("{before}{after}"),
            (true, None) => format!("{before}{}", after.strip_prefix("---\n").unwrap_or(after)),
            (false, _) => format!("{before}{chunk}{after}"),
        };
        let documents = read_whole(&text).context(TOO_UNUSUAL)?;
        ensure!(documents.iter().map(|document| &document.value).eq(&expected), TOO_UNUSUAL);
        (self.text, self.documents) = (text, documents);
        Ok(())
    }
}

fn read_whole(text: &str) -> Option<Vec<Document>> {
    let mut problems = Vec::new();
    Some(read("", text.as_bytes(), &mut problems)).filter(|_| !problems.iter().any(Problem::is_error))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(text: &str) -> (Editor, Place) {
        let editor = Editor::new(text.as_bytes()).unwrap();
        let place = editor.find(|object| object["name"] == "b").unwrap();
        (editor, place)
    }

    #[test]
    fn an_item_is_added_in_the_files_own_style_and_removed_without_trace() {
        for (before, after) in [
            (
                "name: b # é\nspec:\n    a: 1  # one\n# end\n",
                "name: b # é\nspec:\n    a: 1  # one\n    list:\n      - {key: k}\n# end\n",
            ),
            (
                "name: a\n---\nname: b\nspec:\n  list:\n  - x: 1\n    z: 2\n  c: 3",
                "name: a\n---\nname: b\nspec:\n  list:\n  - x: 1\n    z: 2\n  - {key: k}\n  c: 3",
            ),
            ("name: b\nspec: {a: 1} # c\n", "name: b\nspec: {a: 1, list: [{key: k}]} # c\n"),
            ("name: b\nspec: {list: [x]}\n", "name: b\nspec: {list: [x, {key: k}]}\n"),
            (
                "\u{feff}name: b\r\nspec:\r\n  a: |\r\n    x\r\n\r\n",
                "\u{feff}name: b\r\nspec:\r\n  a: |\r\n    x\r\n  list:\r\n    - {key: k}\r\n\r\n",
            ),
            (
                "items:\n- name: b\n  spec:\n    a: 1\n- name: c\n",
                "items:\n- name: b\n  spec:\n    a: 1\n    list:\n      - {key: k}\n- name: c\n",
            ),
            (
                "{}\n{\"name\": \"b\", \"spec\": {\n  \"a\": 1\n}}",
                "{}\n{\"name\": \"b\", \"spec\": {\n  \"a\": 1,\n  \"list\": [{\"key\": \"k\"}]\n}}",
            ),
        ] {
            let (mut editor, object) = opened(before);
            let list = object.at("spec").at("list");
            let added = editor.get(&list).map_or(list.clone(), |all| list.at(items(all).len()));
            editor
                .push(&object.at("spec"), "list", json!({"key": "k"}))
                .unwrap_or_else(|error| panic!("{before}: {error}"));
            assert_eq!(editor.text(), after);
            editor.remove(&added).unwrap();
            assert_eq!(editor.text(), before);
        }
    }

    #[test]
    fn an_annotation_is_added_or_replaced() {
        for (before, others) in [
            ("", 0),
            ("  annotations:\n", 0),
            ("  annotations: {a/b: old}\n", 0),
            ("  annotations:\n    a/b: old\n    c: d\n", 1),
        ] {
            let (mut editor, object) = opened(&format!("name: b\nmetadata:\n{before}  name: x # kept\n"));
            editor.annotate(&object, "a/b", "2030-01-01T00:00:00Z").unwrap();
            let annotations = editor.get(&object.at("metadata").at("annotations")).unwrap();
            assert_eq!(
                (&annotations["a/b"], entries(annotations).count()),
                (&json!("2030-01-01T00:00:00Z"), others + 1)
            );
            assert!(editor.text().contains("# kept"));
        }
    }

    #[test]
    fn an_empty_list_takes_an_item() {
        for empty in ["  list:\n", "  list: []\n", "  list: null # none\n"] {
            let (mut editor, object) = opened(&format!("name: b\nspec:\n{empty}  a: 1\n"));
            editor.push(&object.at("spec"), "list", json!({"value": "on"})).unwrap();
            assert_eq!(editor.get(&object.at("spec")), Some(&json!({"a": 1, "list": [{"value": "on"}]})));
        }
    }

    #[test]
    fn comments_outlast_what_they_were_beside() {
        let (mut editor, object) = opened("name: b\nspec:\n  a: 1\n  list: # one\n    # two\n    - x # three\n");
        editor.remove(&object.at("spec").at("list")).unwrap();
        assert_eq!(editor.text(), "name: b\nspec:\n  a: 1\n  # one\n    # two\n    # three\n");
        let (mut editor, object) = opened("name: b\nlist: [\n  j, # about j\n  k\n]\n");
        assert!(editor.remove(&object.at("list").at(1)).is_err());
    }

    #[test]
    fn a_document_goes_with_one_separator_and_no_comment() {
        for (before, after) in [
            ("name: a\n---\nname: b\nx: 1\n---\nname: c\n", "name: a\n---\nname: c\n"),
            ("name: b\n---\nname: c\n", "name: c\n"),
            ("# All of them.\nname: b\n---\nname: c\n", "# All of them.\n---\nname: c\n"),
            ("---\nname: b", ""),
        ] {
            let (mut editor, object) = opened(before);
            editor.remove(&object).unwrap();
            assert_eq!(editor.text(), after);
        }
    }

    #[test]
    fn an_edit_that_would_reach_further_through_an_anchor_is_refused() {
        let text = "name: b\nspec: &shared\n  a: 1\nother: *shared\n";
        let (mut editor, object) = opened(text);
        assert!(editor.push(&object.at("spec"), "list", json!(1)).is_err());
        assert_eq!(editor.text(), text);
    }
}
