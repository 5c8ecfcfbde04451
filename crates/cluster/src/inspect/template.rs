//! kubectl's JSONPath templates: text, `{.path}`, `{"literal"}` and `{range .path}…{end}`.
//!
//! Paths are translated to RFC 9535 and run by jsonpath-rust. Length and nesting are limited when a template is parsed,
//! and rendering cannot fail.

use std::iter::Peekable;
use std::str::{Chars, FromStr};

use flotilla_core::api::quantity::Quantity;
use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;

const LENGTH_LIMIT: usize = 4096;
/// For ranges, and for brackets in a path.
const NESTING_LIMIT: usize = 6;

/// One path, with or without braces around it.
#[derive(Clone, Debug)]
pub struct Path {
    query: JpQuery,
    /// Starts with `$`, so even inside a range the path begins at the whole document.
    is_from_root: bool,
}

impl FromStr for Path {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let path = written.trim();
        let path = path.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(path).trim();
        let steps = path.strip_prefix(['$', '@']).unwrap_or(path);
        let query = standard_form(steps)
            .and_then(|standard| parse_json_path(&standard).ok())
            .ok_or_else(|| format!("`{written}` is not a path such as `.items[*].metadata.name`"))?;
        Ok(Self { query, is_from_root: path.starts_with('$') })
    }
}

impl Path {
    pub fn find<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        js_path_process(&self.query, value).unwrap_or_default().into_iter().map(|found| found.val()).collect()
    }

    /// What to sort by: absent values first, then numbers and quantities by size, then text.
    pub fn sort_key(&self, object: &Value) -> SortKey {
        match self.find(object).first() {
            None | Some(Value::Null) => SortKey::Absent,
            Some(value) => match Quantity::from_json(value) {
                Some(amount) => SortKey::Amount(amount),
                None => SortKey::Text(plain(value)),
            },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SortKey {
    #[default]
    Absent,
    Amount(Quantity),
    Text(String),
}

/// Translates kubectl's dialect to RFC 9535. `None` if the path is malformed or cannot be translated.
///
/// kubectl lets a name after a dot hold any character, where the standard needs such a name in brackets.
fn standard_form(path: &str) -> Option<String> {
    if path.len() > LENGTH_LIMIT {
        return None;
    }
    let dotted = match path {
        "" | "." => String::new(),
        _ if path.starts_with(['.', '[']) => path.to_owned(),
        _ => format!(".{path}"),
    };
    let mut standard = String::from("$");
    let mut rest = dotted.chars().peekable();
    let mut depth = 0_usize;
    while let Some(c) = rest.next() {
        let is_in_number = depth > 0 && standard.ends_with(|last: char| last.is_ascii_digit());
        match c {
            '\'' | '"' => translate_quoted(c, &mut rest, &mut standard)?,
            '.' if !is_in_number => translate_name(&mut rest, &mut standard)?,
            '[' | '(' if depth == NESTING_LIMIT => return None,
            '[' | '(' => {
                depth += 1;
                standard.push(c);
            }
            ']' | ')' => {
                depth = depth.checked_sub(1)?;
                standard.push(c);
            }
            _ => standard.push(c),
        }
    }
    Some(standard)
}

/// Translates what follows an opening quote, up to the closing one.
fn translate_quoted(quote: char, rest: &mut Peekable<Chars>, standard: &mut String) -> Option<()> {
    let quoted: String = rest.by_ref().take_while(|next| *next != quote).collect();
    let is_name = standard.trim_end().ends_with(['[', ',']);
    let has_unescaped_dot = quoted.replace(r"\.", "").contains('.');
    // kubectl takes such a name for a path, which the standard has no way to say.
    if is_name && has_unescaped_dot {
        return None;
    }
    standard.push_str(&format!("{quote}{}{quote}", quoted.replace(r"\.", ".")));
    Some(())
}

/// Translates what follows a dot, up to the end of the name.
fn translate_name(rest: &mut Peekable<Chars>, standard: &mut String) -> Option<()> {
    if rest.next_if_eq(&'.').is_some() {
        standard.push_str("..");
    }
    let mut name = String::new();
    while let Some(next) = rest.next_if(|next| !".[]()=!<>, ".contains(*next)) {
        name.push(if next == '\\' { rest.next()? } else { next });
    }
    match name.as_str() {
        // As in `.[0]`.
        "" if rest.peek() == Some(&'[') => {}
        "" => return None,
        "*" => standard.push_str("[*]"),
        name => standard.push_str(&format!("['{name}']")),
    }
    Some(())
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Values(Path),
    Range(Path, Vec<Piece>),
}

#[derive(Clone, Debug)]
pub struct Template(Vec<Piece>);

/// A `{range}` whose `{end}` has not come.
struct OpenRange {
    path: Path,
    /// The pieces that come before the range.
    outer: Vec<Piece>,
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut rest: &str) -> Result<Self, String> {
        if rest.len() > LENGTH_LIMIT {
            return Err(format!("a template may have {LENGTH_LIMIT} bytes"));
        }
        let mut pieces = Vec::new();
        let mut open_ranges = Vec::new();
        while let Some((before, after)) = rest.split_once('{') {
            pieces.push(Piece::Text(before.into()));
            let end = closing_brace(after).ok_or("a `{` has no `}`")?;
            let action = after[..end].trim();
            rest = &after[end + 1..];
            if let Some(path) = action.strip_prefix("range ") {
                if open_ranges.len() == NESTING_LIMIT {
                    return Err(format!("ranges may be nested {NESTING_LIMIT} deep"));
                }
                open_ranges.push(OpenRange { path: path.parse()?, outer: std::mem::take(&mut pieces) });
            } else if action == "end" {
                let OpenRange { path, outer } = open_ranges.pop().ok_or("an `{end}` has no `{range}`")?;
                let body = std::mem::replace(&mut pieces, outer);
                pieces.push(Piece::Range(path, body));
            } else if action.starts_with(['"', '\'']) {
                pieces.push(Piece::Text(string_literal(action)?));
            } else {
                pieces.push(Piece::Values(action.parse()?));
            }
        }
        pieces.push(Piece::Text(rest.into()));
        if open_ranges.is_empty() { Ok(Self(pieces)) } else { Err("a `{range}` has no `{end}`".into()) }
    }
}

/// Reads a JSON string, or the same between single quotes.
fn string_literal(action: &str) -> Result<String, String> {
    let json = match action.strip_prefix('\'').and_then(|inner| inner.strip_suffix('\'')) {
        Some(inner) => format!("\"{}\"", inner.replace('"', "\\\"")),
        None => action.to_owned(),
    };
    serde_json::from_str(&json).map_err(|_| format!("{action} is not a string"))
}

/// The position of the first `}` that is neither quoted nor escaped.
fn closing_brace(text: &str) -> Option<usize> {
    let mut quote = None;
    let mut chars = text.char_indices();
    while let Some((position, c)) = chars.next() {
        match (c, quote) {
            ('\\', _) => {
                chars.next();
            }
            ('}', None) => return Some(position),
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
    }
    None
}

impl Template {
    pub fn render(&self, root: &Value) -> String {
        render(&self.0, root, root)
    }
}

fn render(pieces: &[Piece], root: &Value, current: &Value) -> String {
    let find = |path: &Path| path.find(if path.is_from_root { root } else { current });
    let render_piece = |piece: &Piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Values(path) => find(path).into_iter().map(plain).collect::<Vec<_>>().join(" "),
        Piece::Range(path, body) => find(path).into_iter().map(|item| render(body, root, item)).collect(),
    };
    pieces.iter().map(render_piece).collect()
}

/// A string without its quotes, and any other value as JSON.
pub fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn templates_print_as_kubectl_prints_them() {
        let list = json!({"items": [
            {"name": "a", "size": 1.5, "labels": {"app.io/x-y": "1"}},
            {"name": "b", "size": 3, "ports": [80, 81]},
        ]});
        for (template, printed) in [
            ("{.items[*].name}", "a b"),
            (r"{.items[0].labels['app\.io/x-y']}", "1"),
            (r#"{range .items[*]}{.name}{"}\n"}{end}"#, "a}\nb}\n"),
            (r"{.items[0].labels.app\.io/x-y}", "1"),
            (r#"is {.items[?(@.name=="b")].ports}{'!'}"#, "is [80,81]!"),
            ("{.items[?(@.size<1.6)].name}", "a"),
            ("{..ports[-1:]}{.absent}", "81"),
            ("{range .items[1].ports[*]}{@}{$.items[0].name}{end}", "80a81a"),
        ] {
            assert_eq!(template.parse::<Template>().unwrap().render(&list), printed, "{template}");
        }
    }

    #[test]
    fn a_wrong_template_is_an_error_and_never_a_panic() {
        for wrong in
            ["{.a", "{end}", "{range .a}", "{.a[}", "{.a]}", "{.a['b.c']}", r#"{"\q"}"#, &"{range .a}".repeat(400)]
        {
            assert!(wrong.parse::<Template>().is_err(), "{wrong}");
        }
        let mut random = fastrand::Rng::with_seed(9);
        let parts =
            ["{", "}", ".", "a", "[", "]", "*", "?(", ")", "@", "==", "'", "\\", "é", "-1", ":", "range ", "end"];
        for _ in 0..3000 {
            let inner: String = (0..random.usize(..9)).map(|_| parts[random.usize(..parts.len())]).collect();
            if let Ok(template) = format!("{{{inner}}}").parse::<Template>() {
                template.render(&json!({"a": [{"a": 1}]}));
            }
        }
    }

    #[test]
    fn amounts_sort_by_size() {
        let key = |value: Value| "size".parse::<Path>().unwrap().sort_key(&json!({"size": value}));
        assert!([json!(null), json!(9), json!("10"), json!("900Mi"), json!("1Gi"), json!("big")].map(key).is_sorted());
    }
}
