//! A parsed document, and the way back from each of its fields to a line of its file.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::locate::FieldLines;
use crate::problem::Location;

/// Where a document came from. Keeps the text, so that a field's line can be found when a problem needs it.
#[derive(Clone, Default)]
pub struct Origin {
    pub at: Location,
    pub(super) text: Arc<str>,
    /// The line of the file at which `text` starts. Comments may stand between this line and `at`.
    pub(super) first_line: usize,
    /// Computed when a line is first asked for, and shared with the items of a List.
    lines: Arc<OnceLock<FieldLines>>,
    /// The path of a List's item within the text.
    prefix: String,
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.at)
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at
            && self.first_line == other.first_line
            && self.prefix == other.prefix
            && self.text == other.text
    }
}

impl Origin {
    pub(super) fn new(at: Location, text: &str, first_line: usize) -> Self {
        Self { at, text: text.into(), first_line, ..Self::default() }
    }

    /// For what a program printed, whose lines are in no file.
    pub fn at(at: Location) -> Self {
        Self { at, ..Self::default() }
    }

    /// The place of a field such as `spec.taints[0].key`, or of its nearest ancestor that exists.
    pub fn locate(&self, path: &str) -> Location {
        let line = self.lines.get_or_init(|| FieldLines::of(&self.text)).line_of(&format!("{}.{path}", self.prefix));
        Location { file: self.at.file.clone(), line: line.map_or(self.at.line, |line| self.first_line + line - 1) }
    }

    /// The origin of each item of a List.
    pub fn items(&self, count: usize) -> Vec<Self> {
        let item = |index: usize| Self {
            at: self.locate(&format!("items[{index}]")),
            prefix: format!("{}.items[{index}]", self.prefix),
            ..self.clone()
        };
        (0..count).map(item).collect()
    }
}

pub struct Document {
    pub value: Value,
    pub origin: Origin,
}
