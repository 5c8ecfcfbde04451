//! An object from the repository, kept as text with its metadata beside it.
//!
//! A parsed object takes twenty times the memory of its text, so most are parsed only while they are rendered.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::intern::shared;
use crate::json::{entries, text};

/// The parts of an object that selectors and marks look at, which an [`Object`] gives without parsing.
pub trait Head {
    fn api_version(&self) -> &str;
    fn kind(&self) -> &str;
    fn namespace(&self) -> Option<&str>;
    fn name(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
}

impl Head for Value {
    fn api_version(&self) -> &str {
        text(&self["apiVersion"])
    }

    fn kind(&self) -> &str {
        text(&self["kind"])
    }

    fn namespace(&self) -> Option<&str> {
        self["metadata"].get("namespace").map(text)
    }

    fn name(&self) -> &str {
        text(&self["metadata"]["name"])
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }
}

/// Dereferencing one parses it for good, so code that sees every template uses [`Head`] or [`Object::parse`].
#[derive(Clone)]
pub struct Object(Arc<Stored>);

type Pairs = Box<[(Arc<str>, Arc<str>)]>;

struct Stored {
    api_version: Arc<str>,
    kind: Arc<str>,
    namespace: Option<Arc<str>>,
    name: Box<str>,
    labels: Pairs,
    annotations: Pairs,
    /// Empty if the object has been parsed from the start.
    json: Box<str>,
    parsed: OnceLock<Value>,
}

impl Stored {
    fn head_of(value: &Value, json: String) -> Self {
        let pairs = |map: &str| {
            entries(&value["metadata"][map])
                .filter_map(|(key, value)| Some((shared(key), shared(value.as_str()?))))
                .collect()
        };
        Self {
            api_version: shared(value.api_version()),
            kind: shared(value.kind()),
            namespace: value.namespace().map(shared),
            name: value.name().into(),
            labels: pairs("labels"),
            annotations: pairs("annotations"),
            json: json.as_str().into(),
            parsed: OnceLock::new(),
        }
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        let head = Stored::head_of(&value, String::new());
        Self(Arc::new(Stored { parsed: value.into(), ..head }))
    }
}

impl Object {
    /// Keeps only the value's text.
    pub(crate) fn as_text(value: &Value) -> Self {
        Self(Arc::new(Stored::head_of(value, value.to_string())))
    }

    /// A parsed copy, which the object does not keep.
    pub fn parse(&self) -> Value {
        self.0.parsed.get().cloned().unwrap_or_else(|| {
            serde_json::from_str(&self.0.json).expect("written from a value within the nesting limit")
        })
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.0.parsed.get_or_init(|| self.parse())
    }
}

fn find<'a>(pairs: &'a Pairs, key: &str) -> Option<&'a str> {
    pairs.iter().find(|(known, _)| **known == *key).map(|(_, value)| &**value)
}

impl Head for Object {
    fn api_version(&self) -> &str {
        &self.0.api_version
    }

    fn kind(&self) -> &str {
        &self.0.kind
    }

    fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    fn name(&self) -> &str {
        &self.0.name
    }

    fn label(&self, key: &str) -> Option<&str> {
        find(&self.0.labels, key)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        find(&self.0.annotations, key)
    }
}

#[cfg(test)]
impl Object {
    pub(crate) fn is_parsed(&self) -> bool {
        self.0.parsed.get().is_some()
    }
}
