//! Changing a file by its text, so that comments and layout stay.
//!
//! Every edit is read back, and is refused unless the file then holds exactly the intended values.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::origin::Document;
use super::outline::Node;
use super::reader::read;
use super::splice::{self, Splice};
use crate::json::{Operator, entries, escape_step, items, patch};
use crate::problem::Problem;

const TOO_UNUSUAL: &str = "its layout is too unusual to edit safely; change it by hand";

/// A document of the file, and a JSON pointer into it.
#[derive(Clone)]
pub struct FieldRef {
    document: usize,
    pointer: String,
}

impl FieldRef {
    /// The field or item of this name.
    pub fn at(&self, step: impl std::fmt::Display) -> Self {
        Self { document: self.document, pointer: format!("{}/{}", self.pointer, escape_step(&step.to_string())) }
    }
}

pub struct Editor {
    /// With plain line ends, and no byte order mark.
    text: String,
    documents: Vec<Document>,
    uses_crlf: bool,
    has_byte_order_mark: bool,
}

impl Editor {
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let whole = std::str::from_utf8(bytes).ok().context("it is not UTF-8")?;
        let text = whole.strip_prefix('\u{feff}').unwrap_or(whole).replace("\r\n", "\n");
        // With a second mark or a bare carriage return, the tidied text would not read as the file does.
        ensure!(!text.starts_with('\u{feff}') && !text.contains('\r'), TOO_UNUSUAL);
        let documents = read_whole(&text).context("it does not load")?;
        Ok(Self {
            text,
            documents,
            uses_crlf: whole.contains("\r\n"),
            has_byte_order_mark: whole.starts_with('\u{feff}'),
        })
    }

    pub fn text(&self) -> String {
        let text = if self.uses_crlf { self.text.replace('\n', "\r\n") } else { self.text.clone() };
        format!("{}{text}", if self.has_byte_order_mark { "\u{feff}" } else { "" })
    }

    /// The first object that fits, among the documents and the items of Lists.
    pub fn find(&self, fits: impl Fn(&Value) -> bool) -> Option<FieldRef> {
        for (document, Document { value, .. }) in self.documents.iter().enumerate() {
            if fits(value) {
                return Some(FieldRef { document, pointer: String::new() });
            }
            if let Some(index) = items(&value["items"]).iter().position(&fits) {
                return Some(FieldRef { document, pointer: format!("/items/{index}") });
            }
        }
        None
    }

    pub fn get(&self, place: &FieldRef) -> Option<&Value> {
        self.documents.get(place.document)?.value.pointer(&place.pointer)
    }

    /// Adds an item to the list in a map's field, which need not exist yet.
    pub fn push(&mut self, map: &FieldRef, field: &str, item: Value) -> Result<()> {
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
    pub fn annotate(&mut self, object: &FieldRef, key: &str, value: &str) -> Result<()> {
        let metadata = object.at("metadata");
        let annotations = metadata.at("annotations");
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
    fn add(&mut self, parent: &FieldRef, field: Option<&str>, added: Value) -> Result<()> {
        self.change(&parent.at(field.unwrap_or("-")), Some(added.clone()), |text, root| {
            splice::addition(text, root, &parent.pointer, field, &added)
        })
    }

    /// Removes a field, an item or a whole document. Only a document's own comments go with it.
    pub fn remove(&mut self, place: &FieldRef) -> Result<()> {
        self.change(place, None, |text, root| splice::removal(text, root, &place.pointer))
    }

    /// Edits one document's text. The file must then read as before, but with `value` at `place`, or nothing there.
    fn change(
        &mut self,
        place: &FieldRef,
        value: Option<Value>,
        make_splice: impl Fn(&str, &Node) -> Option<Splice>,
    ) -> Result<()> {
        let (before, document, after) = self.split_around(place.document).context(TOO_UNUSUAL)?;
        let expected = self.values_after(place, value).context(TOO_UNUSUAL)?;
        let root = Node::outline(document).context(TOO_UNUSUAL)?;
        let edited = make_splice(document, &root).and_then(|splice| splice.apply(document)).context(TOO_UNUSUAL)?;
        // A document that is gone takes one `---` line with it.
        let text = if !edited.trim().is_empty() {
            format!("{before}{edited}{after}")
        } else if let Some(before) = before.strip_suffix("---\n") {
            format!("{before}{after}")
        } else {
            format!("{before}{}", after.strip_prefix("---\n").unwrap_or(after))
        };
        let documents = read_whole(&text).context(TOO_UNUSUAL)?;
        ensure!(documents.iter().map(|document| &document.value).eq(&expected), TOO_UNUSUAL);
        self.text = text;
        self.documents = documents;
        Ok(())
    }

    /// The text before a document, the document's own, and the text after it.
    fn split_around(&self, document: usize) -> Option<(&str, &str, &str)> {
        let origin = &self.documents.get(document)?.origin;
        let trimmed = origin.text.trim_end();
        let line_start: usize = self.text.split_inclusive('\n').take(origin.first_line - 1).map(str::len).sum();
        let (before, rest) = self.text.split_at(line_start + self.text[line_start..].find(trimmed)?);
        // The reader adds a line end if the file's last line has none.
        let length = if rest.starts_with(&*origin.text) { origin.text.len() } else { trimmed.len() };
        let (own, after) = rest.split_at(length);
        Some((before, own, after))
    }

    /// The documents' values as they should be after a change. The document of `place` must exist.
    fn values_after(&self, place: &FieldRef, value: Option<Value>) -> Option<Vec<Value>> {
        let mut values: Vec<_> = self.documents.iter().map(|document| document.value.clone()).collect();
        if place.pointer.is_empty() {
            values.remove(place.document);
        } else {
            let operator = if value.is_some() { Operator::Add } else { Operator::Remove };
            patch(&mut values[place.document], operator, &place.pointer, value.unwrap_or_default()).ok()?;
        }
        Some(values)
    }
}

/// `None` if any document has an error.
fn read_whole(text: &str) -> Option<Vec<Document>> {
    let mut problems = Vec::new();
    let documents = read("", text.as_bytes(), &mut problems);
    if problems.iter().any(Problem::is_error) { None } else { Some(documents) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(text: &str) -> (Editor, FieldRef) {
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
