//! Properties of the YAML reader, writer and editor.

use flotilla_core::json::{entries, strings};
use flotilla_core::problem::{Problem, is_invisible};
use flotilla_core::yaml::edit::{Editor, FieldRef};
use flotilla_core::yaml::{read, write};
use serde_json::{Value, json};

/// The documents of a text that must be valid.
fn read_valid(text: &str) -> Vec<Value> {
    let mut problems = Vec::new();
    let documents = read("file", text.as_bytes(), &mut problems);
    assert!(!problems.iter().any(Problem::is_error), "{problems:?} in {text:?}");
    documents.into_iter().map(|document| document.value).collect()
}

fn assert_reads_back(value: Value) {
    let text = write(&value);
    assert!(!text.contains(is_invisible), "{text:?}");
    assert_eq!(read_valid(&text), [value], "written as {text:?}");
}

/// Every line that the reader names is in the file, and whatever is written reads back the same.
pub fn yaml(bytes: &[u8]) {
    let last_line = 1 + bytes.iter().filter(|byte| **byte == b'\n').count();
    let mut problems = Vec::new();
    for document in read("file", bytes, &mut problems) {
        for (pointer, _) in strings(&document.value).iter().take(10) {
            let line = document.origin.locate(&pointer.replace('/', ".")).line;
            assert!((1..=last_line).contains(&line), "{pointer} is on line {line} of {last_line}");
        }
        if document.value.is_object() {
            assert_reads_back(document.value);
        }
    }
    for problem in problems {
        assert!((1..=last_line).contains(&problem.at.line), "{problem}");
    }
    let text = String::from_utf8_lossy(bytes);
    assert_reads_back(json!({"value": text, "map": {text.as_ref(): [text]}}));
}

/// An edit is refused, or the file then reads as before with exactly that change.
pub fn yaml_editor(text: &str) {
    let Ok(editor) = Editor::new(text.as_bytes()) else { return };
    assert_eq!(editor.text().replace('\r', ""), text.replace('\r', ""));
    let before = read_valid(text);
    let Some(position) = before.iter().position(|document| document.is_object()) else { return };
    let check = EditCheck { text, before: &before };

    check.assert_agree(|editor, object| editor.remove(object), |documents| drop(documents.remove(position)));
    check.assert_agree(
        |editor, object| editor.annotate(object, "a/b", "on"),
        |documents| {
            let annotations = &mut documents[position]["metadata"]["annotations"];
            if !annotations.is_object() {
                *annotations = json!({});
            }
            annotations["a/b"] = "on".into();
        },
    );
    for (key, _) in entries(&before[position]).take(4) {
        check.assert_agree(
            |editor, object| editor.remove(&object.at(key)),
            |documents| drop(documents[position].as_object_mut().expect("it is an object").remove(key)),
        );
        let item = json!({"key": "no"});
        check.assert_agree(
            |editor, object| editor.push(object, key, item.clone()),
            |documents| match &mut documents[position][key] {
                Value::Array(list) => list.push(item.clone()),
                other => *other = json!([item]),
            },
        );
    }
}

/// A file that the editor opens, and the documents that it reads as.
struct EditCheck<'a> {
    text: &'a str,
    before: &'a [Value],
}

impl EditCheck<'_> {
    /// `edit` changes the text of the file's first object, and `model` makes the same change to the parsed documents.
    fn assert_agree(
        &self,
        edit: impl FnOnce(&mut Editor, &FieldRef) -> anyhow::Result<()>,
        model: impl FnOnce(&mut Vec<Value>),
    ) {
        let mut editor = Editor::new(self.text.as_bytes()).expect("it opened before");
        let object = editor.find(Value::is_object).expect("there is an object");
        if edit(&mut editor, &object).is_ok() {
            let mut expected = self.before.to_vec();
            model(&mut expected);
            assert_eq!(read_valid(&editor.text()), expected, "edited to {:?}", editor.text());
        }
    }
}
