//! Choosing objects by their kind, name and labels.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{check_label_key, check_label_value, check_labels, is_label_key, is_label_value};
use super::object::Head;
use crate::problem::Findings;

const ANY: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SelectorOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    pub key: String,
    pub operator: SelectorOperator,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Expression {
    pub fn matches(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|candidate| candidate == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            SelectorOperator::In => listed(),
            SelectorOperator::NotIn => !listed(),
            SelectorOperator::Exists => value.is_some(),
            SelectorOperator::DoesNotExist => value.is_none(),
            SelectorOperator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            SelectorOperator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: BTreeMap<String, String>,
    pub match_expressions: Vec<Expression>,
}

impl LabelSelector {
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|expression| expression.matches(label(&expression.key)))
    }

    pub(super) fn validate(&self, path: &str, findings: &mut Findings) {
        use SelectorOperator::*;
        check_labels(&format!("{path}.matchLabels"), &self.match_labels, findings);
        for (index, expression) in self.match_expressions.iter().enumerate() {
            let path = format!("{path}.matchExpressions[{index}]");
            check_label_key(&path, &expression.key, findings);
            for value in &expression.values {
                check_label_value(&path, value, findings);
            }
            match (expression.operator, expression.values.is_empty()) {
                (In | NotIn, true) => findings.error(path, "In and NotIn need values", "list at least one value"),
                (Exists | DoesNotExist, false) => {
                    findings.error(path, "Exists and DoesNotExist take no values", "remove `values`, or use In")
                }
                (Gt | Lt, _) => {
                    findings.error(path, "label selectors cannot compare", "use In, NotIn, Exists or DoesNotExist")
                }
                _ => {}
            }
        }
    }
}

/// The form in a request: `app=web,tier!=db,env in (a,b),!canary`.
impl std::str::FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut selector = Self::default();
        if text.trim().is_empty() {
            return Ok(selector);
        }
        // A comma inside parentheses separates values, not terms.
        let mut depth = 0;
        let terms = text.split(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        });
        for term in terms.map(str::trim) {
            let expression = parse_term(term).ok_or_else(|| format!("`{term}` is not a label selector's term"))?;
            selector.match_expressions.push(expression);
        }
        Ok(selector)
    }
}

fn parse_term(term: &str) -> Option<Expression> {
    use SelectorOperator::*;
    if let Some((head, list)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values: Vec<_> = list.split(',').collect();
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => checked_expression(key, In, &values),
            [key, "notin"] => checked_expression(key, NotIn, &values),
            _ => None,
        };
    }
    for (sign, operator) in [("!=", NotIn), ("==", In), ("=", In)] {
        if let Some((key, value)) = term.split_once(sign) {
            return checked_expression(key, operator, &[value]);
        }
    }
    match term.strip_prefix('!') {
        Some(key) => checked_expression(key, DoesNotExist, &[]),
        None => checked_expression(term, Exists, &[]),
    }
}

/// `None` if the key or a value could not be a label's.
fn checked_expression(key: &str, operator: SelectorOperator, values: &[&str]) -> Option<Expression> {
    let key = key.trim().to_owned();
    let values: Vec<_> = values.iter().map(|value| value.trim().to_owned()).collect();
    let is_valid = is_label_key(&key) && values.iter().all(|value| is_label_value(value));
    is_valid.then_some(Expression { key, operator, values })
}

/// How closely a selector names an object. The order is the order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Specificity {
    Any,
    Kind,
    Labels,
    Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ResourceSelector {
    pub api_version: String,
    pub kind: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    pub label_selector: Option<LabelSelector>,
}

impl ResourceSelector {
    /// Whether it selects objects of every kind, which only a propagation policy's may.
    pub(crate) fn is_for_any_kind(&self) -> bool {
        self.kind == ANY && self.api_version == ANY
    }

    pub fn matches(&self, object: &impl Head) -> Option<Specificity> {
        let is_of_kind =
            self.is_for_any_kind() || object.kind() == self.kind && object.api_version() == self.api_version;
        let is_in_namespace = || self.namespace.is_empty() || object.namespace() == Some(&self.namespace);
        if !is_of_kind || !is_in_namespace() {
            return None;
        }
        if !self.name.is_empty() {
            return (object.name() == self.name).then_some(Specificity::Name);
        }
        match &self.label_selector {
            Some(selector) => selector.matches(|key| object.label(key)).then_some(Specificity::Labels),
            None if self.is_for_any_kind() => Some(Specificity::Any),
            None => Some(Specificity::Kind),
        }
    }

    pub fn validate(&self, path: &str, findings: &mut Findings) {
        if self.is_for_any_kind() {
            let hint = "name a kind; an override or rollout policy with no resourceSelectors selects everything";
            findings.error(path, "only a propagation policy can select `*`", hint);
        }
        self.validate_allowing_any_kind(path, findings);
    }

    pub(super) fn validate_allowing_any_kind(&self, path: &str, findings: &mut Findings) {
        if (self.api_version == ANY) != (self.kind == ANY) {
            findings.error(path, "only one of apiVersion and kind is `*`", "write '*' for both, or for neither");
        }
        if self.is_for_any_kind() && !self.name.is_empty() {
            findings.error(path, "a selector for `*` takes no name", "give the object's apiVersion and kind");
        }
        if self.api_version.is_empty() || self.kind.is_empty() {
            findings.error(path, "a selector needs apiVersion and kind", "for example `apps/v1` and `Deployment`");
        }
        if let Some(selector) = &self.label_selector {
            selector.validate(&format!("{path}.labelSelector"), findings);
            if !self.name.is_empty() {
                findings.warning(path, "labelSelector has no effect beside name", "remove one of the two");
            }
        }
    }
}

pub(crate) fn best_match(selectors: &[ResourceSelector], object: &impl Head) -> Option<Specificity> {
    selectors.iter().filter_map(|selector| selector.matches(object)).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_selector_means_what_it_does_to_an_api_server() {
        let matches =
            |text: &str| Some(text.parse::<LabelSelector>().ok()?.matches(|key| (key == "app").then_some("web")));
        for text in ["", "app", "app=web", "app == web, !tier", "tier!=db", "app in (a, web),tier notin (db)"] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["tier", "app=db", "!app", "app=web,tier=db", "app notin (web)", "app="] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["=web", "app=a b", "app in web", "app within (web)", "app=web,", "app in (a", ")("] {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
