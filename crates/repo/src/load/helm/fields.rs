//! The text fields of a render, and where in them a draw has ended up.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::api::identity::Identity;
use flotilla_core::api::release_record::Draw;
use flotilla_core::json::{entries, escape_step, text};
use serde_json::Value;

use super::encoding::decoded;
use super::template::Objects;

/// A shorter value would be found where it is not.
const SHORTEST_FOUND: usize = 4;

/// Names one field in any render of a release, and on the member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// With the release's namespace if it states none, whatever its scope.
    pub object: Identity,
    /// Like a JSON pointer, but with `data` for `stringData`, and with the names of a list's items if they have any.
    pub path: String,
}

impl Place {
    /// Whether it only describes or names something, so that nothing can have stored its value.
    pub fn is_metadata(&self) -> bool {
        self.path.contains("/metadata/")
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.path.strip_prefix("/data/") {
            Some(key) => write!(f, "the key {key} of {}", self.object),
            None => write!(f, "{} of {}", self.path, self.object),
        }
    }
}

pub struct Field {
    pub place: Place,
    /// The object's key among those that it was read from.
    pub identity: Identity,
    pub pointer: String,
    /// A Secret's data is decoded, unless it is not text.
    pub text: String,
    pub is_decoded: bool,
    /// If it is in a list whose items have no name: the path with `*` for each index, and the item's other texts.
    pub item: Option<(String, String)>,
}

impl Field {
    /// An object must be identifiable, so these are never masked.
    pub fn is_identity(&self) -> bool {
        ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"].contains(&self.pointer.as_str())
    }

    pub fn value_in<'a>(&self, objects: &'a mut Objects) -> Option<&'a mut Value> {
        objects.get_mut(&self.identity)?.pointer_mut(&self.pointer)
    }
}

pub fn in_namespace(identity: &Identity, namespace: &str) -> Identity {
    let namespace = if identity.namespace.is_empty() { namespace.into() } else { identity.namespace.clone() };
    Identity { namespace, ..identity.clone() }
}

pub fn fields(objects: &Objects, namespace: &str) -> Vec<Field> {
    let mut found = Vec::new();
    for (identity, object) in objects {
        let mut pending = vec![(Position::default(), object)];
        while let Some((at, value)) = pending.pop() {
            match value {
                // A CRD's schemas are most of many renders, and hold nothing that is generated.
                _ if identity.kind.is_crd() && at.pointer == "/spec/versions" => {}
                Value::String(written) => found.push(at.field(identity, namespace, written)),
                Value::Array(list) => {
                    pending.extend(list.iter().enumerate().map(|(index, item)| (at.item(index, item), item)))
                }
                _ => pending.extend(entries(value).map(|(key, inner)| (at.key(key), inner))),
            }
        }
    }
    found
}

/// Where the walk through an object is.
#[derive(Default)]
struct Position<'a> {
    pointer: String,
    path: String,
    pattern: String,
    /// The innermost item of a list that has no name.
    unnamed_item: Option<&'a Value>,
}

impl<'a> Position<'a> {
    fn key(&self, key: &str) -> Self {
        let step = escape_step(key);
        let named = if self.pointer.is_empty() && key == "stringData" { "data" } else { &step };
        self.below([&step, named, named], self.unnamed_item)
    }

    fn item(&self, index: usize, item: &'a Value) -> Self {
        let index = &index.to_string();
        match item["name"].as_str().map(escape_step) {
            Some(name) => self.below([index, &name, &name], self.unnamed_item),
            None => self.below([index, index, "*"], Some(item)),
        }
    }

    fn below(&self, [in_pointer, in_path, in_pattern]: [&str; 3], unnamed_item: Option<&'a Value>) -> Self {
        Self {
            pointer: format!("{}/{in_pointer}", self.pointer),
            path: format!("{}/{in_path}", self.path),
            pattern: format!("{}/{in_pattern}", self.pattern),
            unnamed_item,
        }
    }

    fn field(self, identity: &Identity, namespace: &str, written: &str) -> Field {
        let is_encoded = identity.kind.is_secret() && self.pointer.starts_with("/data/");
        let decoded = if is_encoded { decoded(written) } else { None };
        let other_texts = |item: &Value| {
            let texts = entries(item).filter_map(|(_, value)| value.as_str()).filter(|text| *text != written);
            texts.collect::<Vec<_>>().join("\n")
        };
        Field {
            place: Place { object: in_namespace(identity, namespace), path: self.path },
            identity: identity.clone(),
            pointer: self.pointer,
            is_decoded: decoded.is_some(),
            text: decoded.unwrap_or_else(|| written.into()),
            item: self.unnamed_item.map(|item| (self.pattern, other_texts(item))),
        }
    }
}

/// What charts commonly do to a draw before they write it.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    /// A block in YAML may lose the line break at its end.
    Trimmed,
    Base64,
    Lowercase,
    Uppercase,
}

impl Form {
    fn of(self, text: &str) -> String {
        match self {
            Self::Plain => text.into(),
            Self::Trimmed => text.trim_end().into(),
            Self::Base64 => BASE64_STANDARD.encode(text),
            Self::Lowercase => text.to_lowercase(),
            Self::Uppercase => text.to_uppercase(),
        }
    }

    /// A value that has this form.
    pub fn undo(self, text: &str) -> Option<String> {
        match self {
            Self::Plain | Self::Lowercase | Self::Uppercase => Some(text.into()),
            Self::Trimmed => Some(format!("{}\n", text.trim_end())),
            Self::Base64 => decoded(text),
        }
    }
}

/// One draw within one field.
pub struct Spot {
    /// Indexes of the draws and the fields that were searched.
    pub draw: usize,
    pub field: usize,
    /// `Cert` or `Key` of a certificate, and empty for any other value.
    pub part: &'static str,
    pub form: Form,
    pub span: Range<usize>,
}

pub fn parts(value: &Value) -> Vec<(&'static str, &str)> {
    if value.is_object() {
        ["Cert", "Key"].map(|part| (part, text(&value[part]))).into()
    } else {
        vec![("", text(value))]
    }
}

/// In order of field and position. No two overlap.
pub fn spots<'a>(draws: impl Iterator<Item = &'a Draw>, fields: &[Field]) -> Vec<Spot> {
    let mut found = Vec::new();
    for (index, draw) in draws.enumerate() {
        for (part, value) in parts(&draw.value).into_iter().filter(|(_, value)| value.len() >= SHORTEST_FOUND) {
            for form in [Form::Plain, Form::Trimmed, Form::Base64, Form::Lowercase, Form::Uppercase] {
                let wanted = form.of(value);
                for (position, field) in fields.iter().enumerate().filter(|(_, field)| field.text.len() >= wanted.len())
                {
                    let spans = field.text.match_indices(&wanted).map(|(start, _)| start..start + wanted.len());
                    found.extend(spans.map(|span| Spot { draw: index, field: position, part, form, span }));
                }
            }
        }
    }
    found.sort_by_key(|spot| (spot.field, spot.span.start, std::cmp::Reverse(spot.span.end)));
    found.dedup_by(|later, earlier| later.field == earlier.field && later.span.start < earlier.span.end);
    found
}

/// Up to `limit` bytes of the text before a spot, from the end of the spot before it.
pub fn text_before<'a>(spots: &[Spot], index: usize, fields: &'a [Field], limit: usize) -> &'a str {
    let spot = &spots[index];
    let earlier = spots[..index].last().filter(|earlier| earlier.field == spot.field);
    let text = &fields[spot.field].text;
    let start = spot.span.start.saturating_sub(limit).max(earlier.map_or(0, |earlier| earlier.span.end));
    &text[text.ceil_char_boundary(start)..spot.span.start]
}
