//! What people type: words, `"a phrase"`, `field:pattern`, and `-` before any of them.

use regex::{Regex, RegexBuilder};

use super::Source;
use super::item::Item;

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

impl Term {
    fn parse(word: &str) -> Result<Self, String> {
        let (is_negated, word) =
            word.strip_prefix('-').filter(|rest| !rest.is_empty()).map_or((false, word), |rest| (true, rest));
        // Any other word with a colon, such as `nginx:1.27`, is text.
        let named = word.split_once(':').and_then(|(name, value)| {
            Some((FIELDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?.1, value))
        });
        let (field, value) = named.unwrap_or((Field::Text, word));
        let value = value.trim_matches('"');
        let glob = |text: &str, any: &str| text.split('*').map(regex::escape).collect::<Vec<_>>().join(any);
        let choices = value.split(',').map(|choice| glob(choice, ".*")).collect::<Vec<_>>().join("|");
        let pattern = match field {
            _ if value.is_empty() => String::new(),
            // Text is looked for in the object's JSON, where quotes and backslashes are escaped.
            Field::Text => {
                let escaped = serde_json::Value::from(value).to_string();
                glob(&escaped[1..escaped.len() - 1], "[^\"]*")
            }
            Field::Image => choices,
            Field::Label => format!("^(?:{choices})(?:=|$)"),
            Field::Kind => format!(
                "^(?:{choices})$|^(?:{})$",
                value.split(',').map(|kind| glob(kind.trim_end_matches('s'), ".*")).collect::<Vec<_>>().join("|")
            ),
            _ => format!("^(?:{choices})$"),
        };
        let pattern = RegexBuilder::new(&pattern).case_insensitive(true).size_limit(1 << 20).build();
        Ok(Self { field, is_negated, pattern: pattern.map_err(|_| "a term is too long; shorten it")? })
    }

    /// `None` if that depends on the item, and there is none.
    fn holds(&self, source: &Source, item: Option<&Item>) -> Option<bool> {
        let any = |texts: &[Box<str>]| texts.iter().any(|text| self.pattern.is_match(text));
        let is_found = match self.field {
            Field::Cluster => self.pattern.is_match(&source.cluster),
            Field::Kind => self.pattern.is_match(&source.selector.kind),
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
    /// Without an item, whether any from this source could match.
    pub fn admits(&self, source: &Source, item: Option<&Item>) -> bool {
        self.0.iter().all(|term| term.holds(source, item) != Some(false))
    }

    /// Such a result comes first.
    pub fn names(&self, item: &Item) -> bool {
        self.0.iter().any(|term| term.field == Field::Text && !term.is_negated && term.pattern.is_match(&item.name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::registry::KindSelector;

    fn finds(text: &str) -> bool {
        let selector = KindSelector { api_version: "v1".into(), kind: "Pod".into(), namespace: String::new() };
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Running"},
            "metadata": {"namespace": "shop", "name": "web-1", "labels": {"app": "web"}, "annotations": {"note": "Größe C:\\ (big one)"}},
            "spec": {"nodeName": "n1", "containers": [{"image": "docker.example/nginx:1.27"}]}});
        let item = Item::new(pod, &Default::default());
        text.parse::<Query>().unwrap().admits(&Source { cluster: "eu-west".into(), selector }, Some(&item))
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
        found.iter().for_each(|text| assert!(finds(text), "{text}"));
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
        missed.iter().for_each(|text| assert!(!finds(text), "{text}"));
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
