//! Why one template is where it is, and looks as it does. [`explain`] words the trace that the planner kept for it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::table::{table, titled_table};
use crate::api::binding::{ResourceRef, Target};
use crate::api::identity::BindingKey;
use crate::api::selector::Specificity;
use crate::desired::Policy;
use crate::plan::schedule::{Attempt, Verdict};
use crate::plan::{FieldChange, Plan, Trace};
use crate::problem::{Location, Problem, clipped, count, printable};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    #[serde(skip)]
    title: String,
    resource: ResourceRef,
    #[serde(flatten)]
    at: Location,
    policies: Vec<Contender>,
    strategy: Option<&'static str>,
    replicas: Option<u32>,
    attempts: Vec<AttemptView>,
    /// Where it ends up, with each cluster's replicas.
    placement: BTreeMap<String, Option<u32>>,
    notes: Vec<String>,
    overrides: BTreeMap<String, Vec<Override>>,
    pub problems: Vec<Problem>,
}

#[derive(Serialize, JsonSchema)]
struct Contender {
    policy: String,
    #[serde(flatten)]
    at: Location,
    won: bool,
    reason: String,
}

#[derive(Serialize, JsonSchema)]
struct AttemptView {
    affinity: String,
    outcome: String,
    clusters: Vec<ClusterView>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ClusterView {
    name: String,
    chosen: bool,
    /// The filter that rejected it.
    filter: Option<&'static str>,
    score: Option<u64>,
    /// How many more replicas it has room for.
    capacity: Option<u64>,
    replicas: Option<u32>,
    reason: String,
}

#[derive(Serialize, JsonSchema)]
struct Override {
    field: String,
    /// Absent if the field was removed, or is a Secret's.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
    policy: String,
    #[serde(flatten)]
    at: Location,
}

pub fn explain(plan: &Plan, key: &BindingKey, trace: &Trace) -> Explanation {
    let has_replicas = trace.replicas.is_some();
    let strategy = match trace.contenders.first() {
        Some((winner, _)) if has_replicas => Some(winner.spec.placement.strategy().name()),
        _ => None,
    };
    let mut placement = BTreeMap::new();
    if let Some(bound) = plan.bindings.get(key) {
        for name in bound.binding.destinations() {
            let share = if has_replicas { bound.binding.target(name).map(Target::wanted_replicas) } else { None };
            placement.insert(name.clone(), share);
        }
    }
    let overridden = trace.changes.iter().filter(|(_, changes)| !changes.is_empty());
    Explanation {
        title: key.to_string(),
        resource: trace.template.reference(),
        at: trace.template.origin.at.clone(),
        policies: trace.contenders.iter().map(|policy| contender(policy, &trace.contenders[0])).collect(),
        strategy,
        replicas: trace.replicas,
        attempts: trace.attempts.iter().map(|attempt| view(attempt, has_replicas)).collect(),
        placement,
        notes: trace.notes.clone(),
        overrides: overridden
            .map(|(cluster, changes)| (cluster.clone(), last_changes(plan, key, cluster, changes)))
            .collect(),
        problems: trace.problems.clone(),
    }
}

/// A policy that selects the template, and how closely.
type Match = (Arc<Policy>, Specificity);

/// Names the first rule of precedence by which a policy loses to the winner.
fn contender((policy, specificity): &Match, (winner, best): &Match) -> Contender {
    let how = |specificity: &Specificity| format!("by {specificity:?}").to_lowercase();
    let won = Arc::ptr_eq(policy, winner);
    let reason = if won {
        format!("selects it {}, with priority {}", how(specificity), policy.spec.priority)
    } else if policy.path != winner.path {
        format!("the winner is confined to `{}`", winner.path)
    } else if policy.identity.namespace != winner.identity.namespace {
        "a namespaced policy beats a cluster-wide one".into()
    } else if policy.spec.priority != winner.spec.priority {
        format!("priority {} is below {}", policy.spec.priority, winner.spec.priority)
    } else if specificity != best {
        format!("selects it {}, and the winner {}", how(specificity), how(best))
    } else {
        "equal otherwise, and its name sorts later".into()
    };
    Contender { policy: policy.identity.to_string(), at: policy.origin.at.clone(), won, reason }
}

fn view(attempt: &Attempt, has_replicas: bool) -> AttemptView {
    let cluster = |(name, verdict): (&String, &Verdict)| match verdict {
        Verdict::Rejected(reason) => ClusterView {
            name: name.clone(),
            filter: Some(reason.filter()),
            reason: reason.to_string(),
            ..Default::default()
        },
        Verdict::Fits { score, estimate } => {
            let share = attempt.result.as_ref().ok().and_then(|shares| shares.get(name));
            ClusterView {
                name: name.clone(),
                chosen: share.is_some(),
                filter: None,
                score: Some(*score),
                capacity: estimate.as_ref().filter(|estimate| !estimate.is_unknown()).map(|estimate| estimate.replicas),
                replicas: has_replicas.then(|| share.copied().unwrap_or(0)),
                reason: estimate.as_ref().map(|estimate| estimate.limit.to_string()).unwrap_or_default(),
            }
        }
    };
    let outcome = match &attempt.result {
        Ok(_) if attempt.kept => "the previous placement still satisfies the policy, and stays".into(),
        Ok(_) => "placed".into(),
        Err(failure) => format!("failed: {failure}"),
    };
    AttemptView {
        affinity: attempt.affinity.clone(),
        outcome,
        clusters: attempt.verdicts.iter().map(cluster).collect(),
    }
}

/// For each field, the rule that had the last word.
fn last_changes(plan: &Plan, key: &BindingKey, cluster: &str, changes: &[FieldChange]) -> Vec<Override> {
    let work = plan.clusters.get(cluster).and_then(|planned| planned.work_set.works.get(&key.identity));
    let object = match work {
        Some(work) if !key.identity.kind.is_secret() => work.manifest.object(),
        _ => Value::Null,
    };
    let last: BTreeMap<_, _> = changes.iter().map(|change| (&change.pointer, change)).collect();
    let change = |change: &FieldChange| Override {
        field: change.pointer.clone(),
        value: object.pointer(&change.pointer).cloned(),
        policy: change.policy.to_string(),
        at: change.at.clone(),
    };
    last.into_values().map(change).collect()
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\nPolicy", printable(&format!("{} ({})", self.title, self.at)))?;
        if self.policies.is_empty() {
            writeln!(f, "  none selects it")?;
        } else {
            f.write_str(&table("  ", &self.policies.iter().map(Contender::row).collect::<Vec<_>>()))?;
        }
        for attempt in &self.attempts {
            self.write_attempt(f, attempt)?;
        }
        let shown = |(name, share): (&String, &Option<u32>)| match share {
            Some(share) => format!("{name}: {share}"),
            None => name.clone(),
        };
        let clusters = self.placement.iter().map(shown).collect::<Vec<_>>().join(", ");
        writeln!(f, "\nResult\n  {}", if clusters.is_empty() { "no cluster" } else { &clusters })?;
        for note in &self.notes {
            writeln!(f, "  {}", printable(note))?;
        }
        for (cluster, overrides) in &self.overrides {
            let rows: Vec<_> = overrides.iter().map(Override::row).collect();
            write!(f, "\nOverrides on {cluster}\n{}", table("  ", &rows))?;
        }
        Ok(())
    }
}

impl Explanation {
    fn write_attempt(&self, f: &mut fmt::Formatter<'_>, attempt: &AttemptView) -> fmt::Result {
        f.write_str("\nScheduling")?;
        if let (Some(replicas), Some(strategy)) = (self.replicas, self.strategy) {
            write!(f, " {}, {strategy}", count(replicas, "replica"))?;
        }
        if !attempt.affinity.is_empty() {
            write!(f, ", affinity {}", attempt.affinity)?;
        }
        writeln!(f, ": {}", printable(&attempt.outcome))?;
        let titles = ["CLUSTER", "VERDICT", "REPLICAS", "SCORE", "ROOM", "WHY"];
        f.write_str(&titled_table("  ", &titles, attempt.clusters.iter().map(ClusterView::row)))
    }
}

impl Contender {
    fn row(&self) -> Vec<String> {
        let result = if self.won { "won" } else { "lost" };
        vec![result.into(), self.policy.clone(), self.at.to_string(), self.reason.clone()]
    }
}

impl ClusterView {
    fn row(&self) -> Vec<String> {
        let shown = |number: Option<u64>| number.map_or("-".into(), |number| number.to_string());
        let verdict = if self.chosen {
            "chosen"
        } else if self.filter.is_some() {
            "rejected"
        } else {
            "not chosen"
        };
        vec![
            self.name.clone(),
            verdict.into(),
            shown(self.replicas.map(u64::from)),
            shown(self.score),
            shown(self.capacity),
            self.reason.clone(),
        ]
    }
}

impl Override {
    fn row(&self) -> Vec<String> {
        let change = match &self.value {
            Some(value) => format!("{} = {}", self.field, clipped(&value.to_string(), 60)),
            None => self.field.clone(),
        };
        vec![change, self.policy.clone(), self.at.to_string()]
    }
}
