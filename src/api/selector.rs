//! Choosing objects and clusters.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::names::{check_label_key, check_label_value, check_labels, is_label_key, is_label_value};
use super::object::Head;
use super::problem::Findings;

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

    fn validate(&self, path: &str, findings: &mut Findings) {
        check_labels(&format!("{path}.matchLabels"), &self.match_labels, findings);
        for (index, expression) in self.match_expressions.iter().enumerate() {
            let path = format!("{path}.matchExpressions[{index}]");
            check_label_key(&path, &expression.key, findings);
            expression.values.iter().for_each(|value| check_label_value(&path, value, findings));
            use SelectorOperator::*;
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
        use SelectorOperator::*;
        let mut depth = 0;
        let terms = text.split(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        });
        let expression = |term: &str| {
            let signs = [("!=", NotIn), ("==", In), ("=", In)];
            let compared = signs.iter().find_map(|(sign, operator)| Some((term.split_once(sign)?, *operator)));
            let listed = term.strip_suffix(')').and_then(|term| term.split_once('('));
            let (key, operator, values) = match (listed, compared) {
                (Some((head, list)), _) => match head.split_whitespace().collect::<Vec<_>>()[..] {
                    [key, "in"] => (key, In, list.split(',').collect()),
                    [key, "notin"] => (key, NotIn, list.split(',').collect()),
                    _ => return None,
                },
                (_, Some(((key, value), operator))) => (key, operator, vec![value]),
                _ => term.strip_prefix('!').map_or((term, Exists, Vec::new()), |key| (key, DoesNotExist, Vec::new())),
            };
            let values: Vec<String> = values.into_iter().map(|value: &str| value.trim().into()).collect();
            (is_label_key(key.trim()) && values.iter().all(|value| is_label_value(value))).then(|| Expression {
                key: key.trim().into(),
                operator,
                values,
            })
        };
        let terms = terms.map(str::trim).filter(|_| !text.trim().is_empty());
        let parsed = terms.map(|term| expression(term).ok_or(format!("`{term}` is not a label selector's term")));
        Ok(Self { match_expressions: parsed.collect::<Result<_, _>>()?, ..Self::default() })
    }
}

/// How closely a selector names an object. The order is the order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Specificity {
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
    pub fn matches(&self, object: &impl Head) -> Option<Specificity> {
        let in_scope = object.kind() == self.kind
            && object.api_version() == self.api_version
            && (self.namespace.is_empty() || object.namespace() == Some(&self.namespace));
        match &self.label_selector {
            _ if !in_scope => None,
            _ if !self.name.is_empty() => (object.name() == self.name).then_some(Specificity::Name),
            Some(selector) => selector.matches(|key| object.label(key)).then_some(Specificity::Labels),
            None => Some(Specificity::Kind),
        }
    }

    pub fn validate(&self, path: &str, findings: &mut Findings) {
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

pub fn best_match(selectors: &[ResourceSelector], object: &impl Head) -> Option<Specificity> {
    selectors.iter().filter_map(|selector| selector.matches(object)).max()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FieldSelector {
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterAffinity {
    pub label_selector: Option<LabelSelector>,
    pub field_selector: Option<FieldSelector>,
    pub cluster_names: Vec<String>,
    pub exclude: Vec<String>,
}

/// The part of an affinity that a cluster fails.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Mismatch {
    #[error("listed in exclude")]
    Excluded,
    #[error("labels do not match labelSelector")]
    Labels,
    #[error("{0} does not match fieldSelector")]
    Field(String),
    #[error("not in clusterNames")]
    NotNamed,
}

impl ClusterAffinity {
    pub fn matches(&self, cluster: &Cluster) -> bool {
        self.check(cluster).is_ok()
    }

    pub fn check(&self, cluster: &Cluster) -> Result<(), Mismatch> {
        if self.exclude.contains(&cluster.name) {
            return Err(Mismatch::Excluded);
        }
        if self.label_selector.as_ref().is_some_and(|selector| !selector.matches(|key| cluster.label(key))) {
            return Err(Mismatch::Labels);
        }
        for expression in self.field_selector.iter().flat_map(|selector| &selector.match_expressions) {
            let values = match expression.key.as_str() {
                "provider" => std::slice::from_ref(&cluster.spec.provider),
                "region" => std::slice::from_ref(&cluster.spec.region),
                _ => cluster.spec.zones(),
            };
            let listed = values.iter().any(|value| !value.is_empty() && expression.values.contains(value));
            if listed != (expression.operator == SelectorOperator::In) {
                return Err(Mismatch::Field(expression.key.clone()));
            }
        }
        if !self.cluster_names.is_empty() && !self.cluster_names.contains(&cluster.name) {
            return Err(Mismatch::NotNamed);
        }
        Ok(())
    }

    pub fn validate(&self, path: &str, findings: &mut Findings) {
        if let Some(selector) = &self.label_selector {
            selector.validate(&format!("{path}.labelSelector"), findings);
        }
        for (index, expression) in self.field_selector.iter().flat_map(|s| &s.match_expressions).enumerate() {
            let path = format!("{path}.fieldSelector.matchExpressions[{index}]");
            if !["provider", "region", "zone"].contains(&expression.key.as_str()) {
                let cause = format!("clusters have no field `{}`", expression.key);
                findings.error(&path, cause, "use provider, region or zone, or a labelSelector");
            }
            if !matches!(expression.operator, SelectorOperator::In | SelectorOperator::NotIn) {
                findings.error(path, "a fieldSelector cannot use this operator", "use In or NotIn");
            }
        }
    }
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
