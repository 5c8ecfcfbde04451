//! Markdown in which users' text stays text.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use crate::problem::{printable, printable_lines};

/// What forges turn into a link, a reference or an emoji. Each starts with an ASCII character.
static AUTOLINK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)://|\bwww\.|\bgh-[0-9]|:[a-z+][a-z0-9+\\_-]*:").expect("a valid pattern"));

/// In `template`, `{{value}}` is escaped for Markdown, and a name that does not exist is an error.
pub fn render(template: &str, values: &impl Serialize) -> anyhow::Result<String> {
    Ok(engine().render_template(template, values)?)
}

/// The same for a template that is not Flotilla's own, and so may come from the pull request under review.
pub(super) fn render_custom(template: &str, values: &impl Serialize) -> anyhow::Result<String> {
    super::custom_template::render(engine(), template, values)
}

fn engine() -> handlebars::Handlebars<'static> {
    let mut engine = handlebars::Handlebars::new();
    engine.register_escape_fn(escape);
    engine.set_strict_mode(true);
    engine
}

/// A code block that nothing in `text` can end.
pub(super) fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest_run + 1));
    format!("{fence}{language}\n{}{fence}", printable_lines(text))
}

/// Keeps text from becoming markup, a link, a mention or the end of a table cell.
fn escape(text: &str) -> String {
    let mut out = String::new();
    for c in printable(text).chars() {
        match c {
            '<' => out.push_str("&lt;"),
            '&' => out.push_str("&amp;"),
            // Forges link these after Markdown has done, so a backslash is not enough.
            '@' => out.push_str("@&#8203;"),
            '#' | '!' => out.push_str(&format!("\\{c}&#8203;")),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '>' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    AUTOLINK.replace_all(&out, |found: &regex::Captures| format!("{}&#8203;{}", &found[0][..1], &found[0][1..])).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn bare_links_references_and_emoji_are_broken_up() {
        let escaped = super::escape("www.a.example GH-1 :smile: http://b a.yaml:3: app:1").replace("&#8203;", "·");
        assert_eq!(escaped, "w·ww.a.example G·H-1 :·smile: http:·//b a.yaml:3: app:1");
    }
}
