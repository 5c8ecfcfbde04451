//! Splits the actions of a Go template into tokens, as far as it takes to find calls and where they end.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A function's name, or a keyword.
    Word,
    /// A string, a number, a field or a variable.
    Operand,
    /// `:=` or `=`.
    Assignment,
    Pipe,
    Open,
    Close,
}

pub struct Token {
    pub kind: Kind,
    pub span: Range<usize>,
}

/// The tokens of each action but comments. Stops at an action that has no end, which Helm will report.
pub fn actions(text: &str) -> Vec<Vec<Token>> {
    let mut actions = Vec::new();
    let mut position = 0;
    while let Some(found) = text[position..].find("{{") {
        position += found + 2;
        if text[position..].strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_whitespace)) {
            position += 1;
        }
        if text[position..].trim_start().starts_with("/*") {
            let Some(length) = text[position..].find("*/") else { break };
            position += length;
            continue;
        }
        let Some(tokens) = action(text, &mut position) else { break };
        actions.push(tokens);
    }
    actions
}

fn action(text: &str, position: &mut usize) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        let rest = text[*position..].trim_start();
        *position = text.len() - rest.len();
        if rest.starts_with("}}") || rest.starts_with("-}}") {
            return Some(tokens);
        }
        let (kind, length) = match rest.chars().next()? {
            '|' => (Kind::Pipe, 1),
            '(' => (Kind::Open, 1),
            ')' => (Kind::Close, 1),
            '=' => (Kind::Assignment, 1),
            ':' if rest.starts_with(":=") => (Kind::Assignment, 2),
            '`' => (Kind::Operand, rest[1..].find('`')? + 2),
            quote @ ('"' | '\'') => (Kind::Operand, quoted_length(rest, quote)?),
            first if first.is_alphabetic() || first == '_' => (Kind::Word, run_length(rest, false)),
            _ => (Kind::Operand, run_length(rest, true)),
        };
        tokens.push(Token { kind, span: *position..*position + length });
        *position += length;
    }
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    for (index, c) in text.char_indices().skip(1) {
        if c == quote && !is_escaped {
            return Some(index + 1);
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    None
}

/// The first character, and the letters and digits after it.
fn run_length(text: &str, takes_dots: bool) -> usize {
    let goes_on = |c: char| c.is_alphanumeric() || c == '_' || takes_dots && c == '.';
    text.char_indices().skip(1).find(|(_, c)| !goes_on(*c)).map_or(text.len(), |(index, _)| index)
}
