//! The verdict of one bound ValidatingAdmissionPolicy on one candidate.

use serde::Deserialize;
use serde_json::Value;

use super::candidate::{Candidate, Coverage, manifest_on};
use super::defaults::Uncertain;
use super::environment::Programs;
use super::evaluator::{Evaluator, NoValue, Subject};
use crate::api::identity::Identity;
use crate::api::selector::LabelSelector;
use crate::json::{items, label, text};
use crate::plan::ClusterPlan;
use crate::problem::clipped;
use crate::review::schema::{Schemas, apply_defaults};

const GROUP_VERSION: &str = "admissionregistration.k8s.io/v1";

/// Each with its reason. Functions here return `None` for a candidate that is admitted.
pub enum Verdict {
    Refuses(String),
    Unknown(String),
}

/// A policy with one of its bindings.
pub struct BoundPolicy {
    policy: Value,
    binding: Value,
}

impl BoundPolicy {
    /// Leaves out a binding whose policy does not go to the cluster.
    pub fn all_on(cluster: &ClusterPlan) -> Vec<Self> {
        let mut all = Vec::new();
        for (identity, work) in &cluster.work_set.works {
            if identity.kind.pair() != ("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding") {
                continue;
            }
            let binding = work.manifest.object();
            let wanted =
                Identity::new(GROUP_VERSION, "ValidatingAdmissionPolicy", "", text(&binding["spec"]["policyName"]));
            if let Some(policy) = manifest_on(cluster, &wanted) {
                all.push(Self { policy, binding });
            }
        }
        all
    }

    pub fn name(&self) -> &str {
        text(&self.policy["metadata"]["name"])
    }

    pub fn has_action(&self, action: &str) -> bool {
        items(&self.binding["spec"]["validationActions"]).iter().any(|listed| listed == action)
    }

    pub fn judge(
        &self,
        candidate: &Candidate,
        cluster: &ClusterPlan,
        schemas: &Schemas,
        programs: &mut Programs,
    ) -> Option<Verdict> {
        let by_policy = candidate.coverage(&self.policy["spec"]["matchConstraints"]);
        let by_binding = candidate.coverage(&self.binding["spec"]["matchResources"]);
        if by_policy == Coverage::No || by_binding == Coverage::No {
            return None;
        }
        let verdict = self.judge_as_covered(candidate, cluster, schemas, programs)?;
        match (by_policy, by_binding) {
            (Coverage::Unknown(why), _) | (_, Coverage::Unknown(why)) => Some(Verdict::Unknown(why.into())),
            _ => Some(verdict),
        }
    }

    /// Evaluates the policy once for each of its parameter objects.
    fn judge_as_covered(
        &self,
        candidate: &Candidate,
        cluster: &ClusterPlan,
        schemas: &Schemas,
        programs: &mut Programs,
    ) -> Option<Verdict> {
        let mut all_params = self.parameters(candidate, cluster);
        if all_params.is_empty() {
            return Some(Verdict::Unknown("its parameters are not in the repository".into()));
        }
        let mut uncertain = Uncertain::of(&candidate.object, candidate.has_schema);
        for params in all_params.iter_mut().filter(|params| !params.is_null()) {
            let custom = schemas.custom_kind_of(params);
            if let Some(custom) = custom {
                apply_defaults(params, custom.schema);
            }
            uncertain.merge(Uncertain::of(params, custom.is_some()));
        }
        let spec = &self.policy["spec"];
        let reads_secret = candidate.identity.kind.is_secret() || spec["paramKind"]["kind"] == "Secret";
        let namespace = candidate.namespace_object();
        strongest(all_params.iter().filter_map(|params| {
            let subject = Subject { object: &candidate.object, uncertain: &uncertain, namespace, params };
            let evaluator = Evaluator::new(programs, &subject, &spec["variables"]);
            Evaluation { spec, evaluator, reads_secret }.verdict()
        }))
    }

    /// The parameter objects that the binding names among the cluster's manifests. One null if it takes none.
    fn parameters(&self, candidate: &Candidate, cluster: &ClusterPlan) -> Vec<Value> {
        let kind = &self.policy["spec"]["paramKind"];
        let reference = &self.binding["spec"]["paramRef"];
        if kind.is_null() || reference.is_null() {
            return vec![Value::Null];
        }
        let namespace = reference["namespace"].as_str().unwrap_or(&candidate.identity.namespace);
        let wanted = Identity::new(text(&kind["apiVersion"]), text(&kind["kind"]), namespace, text(&reference["name"]));
        let is_named = |identity: &&Identity| {
            let name_matches = wanted.name.is_empty() || identity.name == wanted.name;
            identity.kind == wanted.kind && name_matches && ["", namespace].contains(&&*identity.namespace)
        };
        let selector = LabelSelector::deserialize(&reference["selector"]).unwrap_or_default();
        let objects =
            cluster.work_set.works.keys().filter(is_named).filter_map(|identity| manifest_on(cluster, identity));
        objects.filter(|object| selector.matches(|key| label(object, key))).collect()
    }
}

/// One certain refusal decides, whatever else is unknown.
fn strongest(verdicts: impl Iterator<Item = Verdict>) -> Option<Verdict> {
    verdicts.min_by_key(|verdict| matches!(verdict, Verdict::Unknown(_)))
}

/// A policy's expressions, on one object with one parameter object.
struct Evaluation<'a> {
    spec: &'a Value,
    evaluator: Evaluator<'a>,
    /// The object or the parameters are a Secret, so no message that is computed from them may be shown.
    reads_secret: bool,
}

impl Evaluation<'_> {
    fn verdict(&mut self) -> Option<Verdict> {
        let spec = self.spec;
        let mut failures = Vec::new();
        for condition in items(&spec["matchConditions"]) {
            match self.evaluator.holds(text(&condition["expression"])) {
                Ok(true) => {}
                Ok(false) => return None,
                Err(failure) => failures.push(failure),
            }
        }
        // An unknown condition outranks one that fails: if it is false, the server ignores the failure.
        let failure = failures.into_iter().min_by_key(|failure| matches!(failure, NoValue::Error(_)));
        if let Some(error @ NoValue::Error(_)) = failure {
            return self.without_value(error);
        }
        let verdict = strongest(items(&spec["validations"]).iter().filter_map(|validation| self.validate(validation)))?;
        match failure {
            Some(unknown) => self.without_value(unknown),
            None => Some(verdict),
        }
    }

    fn validate(&mut self, validation: &Value) -> Option<Verdict> {
        match self.evaluator.holds(text(&validation["expression"])) {
            Ok(true) => None,
            Ok(false) => Some(Verdict::Refuses(clipped(&self.message(validation), 400))),
            Err(failure) => self.without_value(failure),
        }
    }

    fn message(&mut self, validation: &Value) -> String {
        if !self.reads_secret
            && let Some(source) = validation["messageExpression"].as_str()
            && let Ok(cel::Value::String(message)) = self.evaluator.value(source)
        {
            return message.to_string();
        }
        match validation["message"].as_str() {
            Some(message) => message.into(),
            None => format!("failed expression: {}", text(&validation["expression"]).trim()),
        }
    }

    fn without_value(&self, failure: NoValue) -> Option<Verdict> {
        match failure {
            NoValue::Unknown(why) => Some(Verdict::Unknown(why)),
            NoValue::Error(_) if self.spec["failurePolicy"] == "Ignore" => None,
            NoValue::Error(_) if self.reads_secret => Some(Verdict::Refuses("its expression fails".into())),
            NoValue::Error(error) => Some(Verdict::Refuses(format!("its expression fails: {error}"))),
        }
    }
}
