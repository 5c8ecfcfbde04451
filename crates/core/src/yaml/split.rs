//! Cutting a file into the texts of its documents. kubectl does so before any parsing, so anchors never cross a `---`.

use std::sync::Arc;

use crate::problem::{Code, Location, Problem};

/// The text of one document.
pub(super) struct Chunk {
    pub first_line: usize,
    pub text: String,
}

#[derive(PartialEq)]
enum Position {
    InDocument,
    /// After a `...` line.
    AfterEnd,
    /// After a `...` line, and text there has been reported once.
    Warned,
}

/// Returns no chunk at all if the text holds a character that kubectl refuses.
pub(super) fn split(file: &Arc<str>, text: &str, problems: &mut Vec<Problem>) -> Vec<Chunk> {
    let mut chunks = vec![Chunk { first_line: 1, text: String::new() }];
    let mut position = Position::InDocument;
    for (line, content) in (1..).zip(text.lines()) {
        let at = || Location { file: file.clone(), line };
        if let Some(rest) = content.strip_prefix("---") {
            if !is_blank_or_comment(rest) {
                problems.push(Problem::error(
                    Code::InvalidYaml,
                    &at(),
                    "text follows the `---` separator",
                    "move it to the next line",
                ));
            }
            chunks.push(Chunk { first_line: line + 1, text: String::new() });
            position = Position::InDocument;
        } else if let Some(character) = content.chars().find(|character| is_refused(*character)) {
            problems.push(refusal(&at(), character));
            return Vec::new();
        } else if position != Position::InDocument {
            if position == Position::AfterEnd && !is_blank_or_comment(content) {
                problems.push(Problem::warning(
                    Code::InvalidYaml,
                    &at(),
                    "text after `...` is not read",
                    "start it with a `---` line",
                ));
                position = Position::Warned;
            }
        } else if is_end_marker(content) {
            position = Position::AfterEnd;
        } else if let Some(chunk) = chunks.last_mut() {
            chunk.text.push_str(content);
            chunk.text.push('\n');
        }
    }
    chunks
}

fn is_blank_or_comment(text: &str) -> bool {
    text.trim().is_empty() || text.trim().starts_with('#')
}

fn is_end_marker(line: &str) -> bool {
    line.strip_prefix("...").is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t']))
}

/// kubectl refuses control characters, and takes the three Unicode line breaks for real ones.
fn is_refused(character: char) -> bool {
    match character {
        '\t' => false,
        '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => true,
        other => other.is_control(),
    }
}

fn refusal(at: &Location, character: char) -> Problem {
    if character == '\r' {
        return Problem::error(
            Code::InvalidYaml,
            at,
            "a line ends in a bare carriage return",
            "save the file with LF or CRLF line ends",
        );
    }
    let cause = format!("the line holds the invisible character U+{:04X}", u32::from(character));
    Problem::error(Code::InvalidYaml, at, cause, "remove it, or write it as an escape inside double quotes")
}
