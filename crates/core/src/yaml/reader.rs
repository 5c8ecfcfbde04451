//! From a file's bytes to its documents. A document that fails is left out with a problem, and the others are kept.

use std::sync::Arc;

use serde_json::Value;

use super::encoding::decode;
use super::limits::{ALIAS_LIMIT, DEPTH_LIMIT, PATHS_LIMIT};
use super::origin::{Document, Origin};
use super::split::split;
use super::{build, scalar};
use crate::budget::Cost;
use crate::json::depth;
use crate::problem::{Code, Location, Problem};

/// A file's documents, leaving out empty ones. Messages never quote the file: it may hold a Secret.
pub fn read(file: &str, bytes: &[u8], problems: &mut Vec<Problem>) -> Vec<Document> {
    read_with_cost(file, bytes, problems).0
}

/// Like [`read`], and also returns what reading cost, for the revision's budget.
pub fn read_with_cost(file: &str, bytes: &[u8], problems: &mut Vec<Problem>) -> (Vec<Document>, Cost) {
    let mut budget = ALIAS_LIMIT;
    let mut documents = read_documents(file, bytes, &mut budget, problems);
    for refused in documents.extract_if(.., |document| paths_size(&document.value, 0) > PATHS_LIMIT) {
        let cause = format!("the paths to the document's values total more than {} MiB", PATHS_LIMIT >> 20);
        problems.push(Problem::error(Code::LimitExceeded, &refused.origin.at, cause, "shorten its keys, or split it"));
    }
    (documents, Cost { text: bytes.len(), aliases: ALIAS_LIMIT - budget })
}

/// The total length of the paths to `value` and to everything inside it. `own_path` is the length of the first.
fn paths_size(value: &Value, own_path: usize) -> usize {
    let below: usize = match value {
        Value::Array(list) => list.iter().map(|item| paths_size(item, own_path + 2)).sum(),
        Value::Object(map) => map.iter().map(|(key, field)| paths_size(field, own_path + 1 + key.len())).sum(),
        _ => 0,
    };
    own_path + below
}

fn read_documents(file: &str, bytes: &[u8], budget: &mut usize, problems: &mut Vec<Problem>) -> Vec<Document> {
    let file: Arc<str> = file.into();
    let text = match decode(bytes) {
        Ok(text) => text,
        Err(line) => {
            let cause = "the file is neither UTF-8 nor UTF-16 with a byte order mark";
            problems.push(Problem::error(Code::InvalidYaml, &Location { file, line }, cause, "save it as UTF-8"));
            return Vec::new();
        }
    };
    if text.trim_start().starts_with('{')
        && let Some(documents) = read_json(&file, &text)
    {
        return documents;
    }
    let mut documents = Vec::new();
    for chunk in split(&file, &text, problems) {
        let mut origin = Origin::new(Location { file: file.clone(), line: 0 }, &chunk.text, chunk.first_line);
        match build::document(&origin, budget, problems) {
            Ok((Value::Null, _)) => {}
            Ok((value, line)) => {
                origin.at.line = line;
                documents.push(Document { value, origin });
            }
            Err(problem) => problems.push(problem),
        }
    }
    documents
}

/// A stream of JSON objects. `None` leaves the text to the YAML parser, which words the errors.
fn read_json(file: &Arc<str>, text: &str) -> Option<Vec<Document>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut documents = Vec::new();
    let mut start = 0;
    let mut first_line = 1;
    while let Some(value) = stream.next() {
        let mut value = value.ok().filter(|value| depth(value) <= DEPTH_LIMIT)?;
        scalar::normalise_numbers(&mut value);
        let chunk = &text[start..stream.byte_offset()];
        let leading_space = &chunk[..chunk.len() - chunk.trim_start().len()];
        let at = Location { file: file.clone(), line: first_line + leading_space.matches('\n').count() };
        documents.push(Document { value, origin: Origin::new(at, chunk, first_line) });
        first_line += chunk.matches('\n').count();
        start = stream.byte_offset();
    }
    Some(documents)
}

/// The one document of a text that is embedded in another.
pub fn read_embedded(text: &str) -> Result<Value, String> {
    let mut problems = Vec::new();
    let mut documents = read("", text.as_bytes(), &mut problems);
    match problems.iter().find(|problem| problem.is_error()) {
        Some(problem) => Err(format!("{} on its line {}", problem.cause, problem.at.line)),
        None if documents.len() > 1 => Err("it holds several documents".into()),
        None => Ok(documents.pop().map_or(Value::Null, |document| document.value)),
    }
}
