//! The language of a search: words, `"a phrase"`, `field:pattern`, and `-` before any of them.
//!
//! Case is ignored, and `*` stands for any characters. Any text within the length limits is a valid search.

use regex::{Regex, RegexBuilder};

use super::item::Item;
use super::key::CacheKey;

const LENGTH_LIMIT: usize = 2000;
const TERM_LIMIT: usize = 30;
const FIELDS: [(&str, Field); 9] = [
    ("cluster", Field::Cluster),
    ("kind", Field::Kind),
    ("namespace", Field::Namespace),
    ("ns", Field::Namespace),
    ("name", Field::Name),
    ("image", Field::Image),
    ("label", Field::Label),
    ("node", Field::Node),
    ("status", Field::Status),
];

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Cluster,
    Kind,
    Namespace,
    Name,
    Image,
    Label,
    Node,
    Status,
    /// A term that names no field.
    Text,
}

struct Term {
    field: Field,
    pattern: Regex,
    is_negated: bool,
}

/// Every term must hold. A pattern holds if one of its alternatives, between commas, does.
pub struct Query(Vec<Term>);

/// Splits at spaces outside quotes.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let split = text.split(move |c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    split.filter(|word| !word.is_empty())
}

impl std::str::FromStr for Query {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > LENGTH_LIMIT || words(text).count() > TERM_LIMIT {
            return Err(format!("a search has at most {TERM_LIMIT} terms and {LENGTH_LIMIT} characters"));
        }
        words(text).map(Term::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl Field {
    fn named(name: &str) -> Option<Self> {
        FIELDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, field)| *field)
    }

    /// The regular expression for what was typed as this field's value.
    fn pattern_for(self, value: &str) -> String {
        if value.is_empty() {
            return String::new();
        }
        let choices = any_of(value.split(','));
        match self {
            Self::Text => {
                // Text is looked for in the object's JSON, where quotes and backslashes are escaped.
                let quoted = serde_json::Value::from(value).to_string();
                glob(&quoted[1..quoted.len() - 1], "[^\"]*")
            }
            Self::Image => choices,
            // A label is `key=value`, and the key alone matches too.
            Self::Label => format!("^(?:{choices})(?:=|$)"),
            Self::Kind => {
                let singulars = any_of(value.split(',').map(|kind| kind.trim_end_matches('s')));
                format!("^(?:{choices})$|^(?:{singulars})$")
            }
            Self::Cluster | Self::Namespace | Self::Name | Self::Node | Self::Status => format!("^(?:{choices})$"),
        }
    }
}

/// A regular expression for `text`, with `wildcard` in place of each `*`.
fn glob(text: &str, wildcard: &str) -> String {
    text.split('*').map(regex::escape).collect::<Vec<_>>().join(wildcard)
}

fn any_of<'a>(choices: impl Iterator<Item = &'a str>) -> String {
    choices.map(|choice| glob(choice, ".*")).collect::<Vec<_>>().join("|")
}

impl Term {
    fn parse(word: &str) -> Result<Self, String> {
        let is_negated = word.starts_with('-') && word.len() > 1;
        let word = if is_negated { &word[1..] } else { word };
        let (field, value) = if let Some((name, value)) = word.split_once(':')
            && let Some(field) = Field::named(name)
        {
            (field, value)
        } else {
            // Any other word with a colon, such as `nginx:1.27`, is text too.
            (Field::Text, word)
        };
        let pattern = RegexBuilder::new(&field.pattern_for(value.trim_matches('"')))
            .case_insensitive(true)
            .size_limit(1 << 20)
            .build()
            .map_err(|_| "a term is too long; shorten it")?;
        Ok(Self { field, pattern, is_negated })
    }

    /// Whether the term holds. `None` if that depends on an item, and none is given.
    fn holds(&self, key: &CacheKey, item: Option<&Item>) -> Option<bool> {
        let any = |texts: &[Box<str>]| texts.iter().any(|text| self.pattern.is_match(text));
        let is_found = match self.field {
            Field::Cluster => self.pattern.is_match(&key.cluster),
            Field::Kind => self.pattern.is_match(&key.selector.kind),
            Field::Namespace => self.pattern.is_match(&item?.namespace),
            Field::Name => self.pattern.is_match(&item?.name),
            Field::Node => self.pattern.is_match(&item?.node),
            Field::Status => self.pattern.is_match(&item?.status),
            Field::Image => any(&item?.images),
            Field::Label => any(&item?.labels),
            Field::Text => self.pattern.is_match(&item?.json) || any(&item?.images),
        };
        Some(is_found != self.is_negated)
    }
}

impl Query {
    /// Whether the item matches. Without an item, whether any in the cache with this key could.
    pub fn admits(&self, key: &CacheKey, item: Option<&Item>) -> bool {
        self.0.iter().all(|term| term.holds(key, item) != Some(false))
    }

    /// Whether a plain word matches the item's name. Such a result is listed first.
    pub fn names(&self, item: &Item) -> bool {
        self.0.iter().any(|term| term.field == Field::Text && !term.is_negated && term.pattern.is_match(&item.name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use flotilla_core::api::registry::KindSelector;

    fn finds(text: &str) -> bool {
        let selector = KindSelector { api_version: "v1".into(), kind: "Pod".into(), namespace: String::new() };
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Running"},
            "metadata": {"namespace": "shop", "name": "web-1", "labels": {"app": "web"}, "annotations": {"note": "Größe C:\\ (big one)"}},
            "spec": {"nodeName": "n1", "containers": [{"image": "docker.example/nginx:1.27"}]}});
        let item = Item::new(pod, &Default::default());
        text.parse::<Query>().unwrap().admits(&CacheKey { cluster: "eu-west".into(), selector }, Some(&item))
    }

    #[test]
    fn fields_match_whole_values_and_words_match_anywhere() {
        let found = [
            "",
            "kind:Pod image:nginx cluster:eu-*",
            "KIND:pods",
            "kind:Node,Pod ns:shop",
            "nginx:1.27",
            "label:app",
            "label:app=web",
            "-status:Failed node:n1",
            "\"big one)\" GRÖßE",
            "C:\\",
            "name:web*",
            "web-*",
            "name:",
        ];
        for text in found {
            assert!(finds(text), "{text}");
        }
        let missed = [
            "cluster:eu",
            "name:web",
            "label:ap",
            "label:app=we",
            "-web",
            "\"one big\"",
            "web absent",
            "name:web.1",
            "image:shop",
        ];
        for text in missed {
            assert!(!finds(text), "{text}");
        }
    }

    #[test]
    fn any_text_is_a_search_unless_it_is_too_long() {
        let mut random = fastrand::Rng::with_seed(9);
        let pieces = ["\"", "-", "*", ":", ",", " ", "\\", "(", "[", "é", "kind", "label", "\u{0}", "|"];
        for _ in 0..500 {
            finds(&(0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>());
        }
        assert!("a ".repeat(TERM_LIMIT + 1).parse::<Query>().is_err());
    }
}
