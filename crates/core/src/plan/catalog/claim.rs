//! Stage: takes an object's templates, and returns the policies of every kind that apply to each.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock};

use super::contents::{Contents, Policies};
use super::policy_index::Selects;
use super::references::{Reference, may_refer, references_in};
use crate::api::fleet::Skip;
use crate::api::identity::{BindingKey, Identity};
use crate::api::ids::ReleaseId;
use crate::api::marks;
use crate::api::object::Head;
use crate::api::selector::{ResourceSelector, Specificity, best_match};
use crate::desired::{Configured, OverridePolicy, Policy, RolloutPolicy, Template, differing};
use crate::digest::Digest;
use crate::plan::engine::{Cached, Hashed, ObjectId, Reads, Ref, Remark, Round, Row, Table, Topic, Variants, hash_of};
use crate::problem::{Code, Problem};

pub type Claims = Table<ObjectId, Variants<Claimed>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// By its own policy, or by its release's.
    Selected,
    NoPolicy,
    /// The Fleet or a label keeps it from members.
    Skipped,
    /// Another file defines it differently.
    Conflicting,
}

#[derive(PartialEq)]
pub struct Claimed {
    pub key: BindingKey,
    pub template: Ref<Template>,
    pub claim: Claim,
    pub policy: Option<Ref<Policy>>,
    /// It has no policy but its release's.
    pub inherits: bool,
    pub release: Option<ReleaseId>,
    /// Those that may apply. One override can make another match, so only rendering tells.
    pub overrides: Box<[Ref<OverridePolicy>]>,
    pub rollouts: Box<[RolloutMatch]>,
    /// Each selector that matches it, by [`selector_id`].
    selectors: Box<[Hashed]>,
    references: Cached<OnceLock<Box<[Reference]>>>,
    pub fingerprints: Cached<OnceLock<Box<Fingerprints>>>,
}

/// What rollouts compare of a template.
pub enum Fingerprints {
    Everywhere(Digest),
    /// By the digest of what each was made from.
    ByCluster(Mutex<HashMap<Digest, Digest>>),
}

#[derive(Clone, PartialEq)]
pub struct RolloutMatch {
    pub policy: Ref<RolloutPolicy>,
    /// `None` for a policy with no selectors, which takes whatever is left.
    pub fit: Option<Specificity>,
}

/// The topic of the rows that one selector of a policy matches.
pub fn matched_by<'a>(selector: Hashed) -> Topic<'a> {
    Topic::Other("matched by", selector)
}

pub fn selector_id<T>(policy: &Configured<T>, index: usize) -> Hashed {
    hash_of((&policy.identity, &policy.path, index))
}

impl Row for Claimed {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics = vec![Topic::Name(&self.key.identity.name)];
        topics.extend(self.release.as_deref().map(Topic::Release));
        topics.extend(self.selectors.iter().copied().map(matched_by));
        topics
    }
}

impl Claimed {
    /// What the template refers to by the built-in rules.
    pub fn references(&self) -> &[Reference] {
        let identity = &self.key.identity;
        if identity.namespace.is_empty() || !may_refer(&identity.kind) {
            return &[];
        }
        self.references.0.get_or_init(|| references_in(&self.template.object.parse()))
    }

    /// Whether a cluster gets the same manifest from either.
    pub fn renders_like(&self, other: &Self) -> bool {
        let is_plain = self.release.is_none() && other.release.is_none();
        let is_alike =
            is_plain && self.template.digest == other.template.digest && self.template.file == other.template.file;
        let overrides = self.overrides.iter().map(|policy| policy.digest);
        (is_alike || self.template == other.template)
            && overrides.eq(other.overrides.iter().map(|policy| policy.digest))
    }

    pub fn override_policies(&self) -> Vec<&OverridePolicy> {
        self.overrides.iter().map(|policy| &**policy).collect()
    }

    pub fn fail(&self, cx: &Reads, code: Code, cause: impl Display, hint: impl Into<String>) {
        self.report(cx, Problem::error(code, &self.template.origin.at, format!("{}: {cause}", self.key), hint));
    }

    pub fn warn(&self, cx: &Reads, code: Code, cause: impl Display, hint: impl Into<String>) {
        self.report(cx, Problem::warning(code, &self.template.origin.at, format!("{}: {cause}", self.key), hint));
    }

    pub fn report(&self, cx: &Reads, problem: Problem) {
        cx.remark(&self.key, Remark::Problem(problem.about(&self.key.identity)));
    }

    /// A sentence for `flotilla explain`.
    pub fn note(&self, cx: &Reads, note: impl FnOnce() -> String) {
        if cx.is_explained(&self.key.identity) {
            cx.remark(&self.key, Remark::Note(note()));
        }
    }
}

pub fn run(round: &mut Round, claims: &mut Claims, contents: &Contents) {
    claims.run(round, |cx, identity| claim_variants(cx, contents, identity));
}

fn claim_variants(cx: &Reads, contents: &Contents, identity: &Identity) -> Option<Variants<Claimed>> {
    let templates = contents.templates(cx, identity);
    if templates.is_empty() {
        return None;
    }
    let mut all: Vec<_> = templates.iter().map(|template| claim(cx, contents, template)).collect();
    all.sort_by(|a, b| a.key.cmp(&b.key));
    let mut variants: Vec<Claimed> = Vec::new();
    for later in all {
        // Variants that one policy claims are not variants after all.
        let Some(first) = variants.last_mut().filter(|first| first.key == later.key) else {
            variants.push(later);
            continue;
        };
        if first.template.digest != later.template.digest {
            cx.report(differing(identity, &first.template.origin.at, &later.template.origin.at));
            first.claim = Claim::Conflicting;
        }
    }
    Some(variants.into_iter().map(Arc::new).collect())
}

/// The policies that can claim a template, the winner first, and whether those are its release's.
pub fn contenders<'p>(policies: &'p Policies, template: &Template) -> (Vec<(&'p Arc<Policy>, Specificity)>, bool) {
    if template.derived_from().is_some() {
        return (Vec::new(), false);
    }
    let mut own = policies.propagation.contenders(template);
    let Some(part) = &template.part else { return (own, false) };
    own.retain(|(_, specificity)| *specificity == Specificity::Name);
    if own.is_empty() { (policies.propagation.contenders(&part.release.template), true) } else { (own, false) }
}

fn claim(cx: &Reads, contents: &Contents, template: &Arc<Template>) -> Claimed {
    let policies = contents.policies_for(cx, template);
    if let Some(part) = &template.part {
        contents.policies_for(cx, &part.release.template);
    }
    let (contenders, inherits) = contenders(policies, template);
    let policy = contenders.first().map(|(policy, _)| Ref::to(policy));
    let folder = policy.as_ref().map_or(&template.variant, |policy| &policy.path);
    let path = match &template.part {
        Some(part) if part.is_shared => format!("{folder}@{}", part.release.name()).into(),
        _ => folder.clone(),
    };
    let mut claimed = Claimed {
        key: BindingKey { identity: template.identity.clone(), path },
        template: Ref::to(template),
        claim: if policy.is_some() { Claim::Selected } else { Claim::NoPolicy },
        policy,
        inherits,
        release: template.part.as_ref().map(|part| part.release.name().into()),
        overrides: policies.overrides.candidates(template).into_iter().map(Ref::to).collect(),
        rollouts: rollout_matches(policies, template).into(),
        selectors: matching_selectors(policies, template).into(),
        references: Cached::default(),
        fingerprints: Cached::default(),
    };
    if let Some((cause, hint)) = reason_to_skip(cx, contents, template) {
        if let (Some(release), Some(_)) = (&claimed.release, &claimed.policy) {
            let cause = format_args!("skipped, because {cause}, so the release {release} is not applied whole");
            claimed.fail(cx, Code::Skipped, cause, format!("turn it off in the chart's values, or {hint}"));
        } else {
            claimed.warn(cx, Code::Skipped, format_args!("skipped, because {cause}"), hint);
        }
        claimed.claim = Claim::Skipped;
        claimed.policy = None;
    }
    claimed
}

pub fn rollout_matches(policies: &Policies, template: &Template) -> Vec<RolloutMatch> {
    let mut matches = Vec::new();
    for policy in policies.rollouts.candidates(template) {
        let selectors = &policy.spec.resource_selectors;
        let fit = best_match(selectors, &template.object);
        if fit.is_some() || selectors.is_empty() {
            matches.push(RolloutMatch { policy: Ref::to(policy), fit });
        }
    }
    matches
}

/// The selectors of propagation and override policies that match the template, by [`selector_id`].
pub fn matching_selectors(policies: &Policies, template: &Template) -> Vec<Hashed> {
    fn add<T: Selects>(ids: &mut Vec<Hashed>, policy: &Configured<T>, matches: impl Fn(&ResourceSelector) -> bool) {
        for (index, selector) in policy.spec.selectors().iter().enumerate() {
            if matches(selector) {
                ids.push(selector_id(policy, index));
            }
        }
    }

    let matches = |selector: &ResourceSelector| selector.matches(&template.object).is_some();
    let mut ids = Vec::new();
    for policy in policies.propagation.candidates(template) {
        add(&mut ids, policy, matches);
    }
    let overrides = policies.overrides.candidates(template);
    // A cluster-scoped override runs first, and can set the label that a namespaced one selects by.
    let may_gain_labels = overrides.iter().any(|policy| policy.identity.namespace.is_empty());
    for policy in overrides {
        if may_gain_labels && !policy.identity.namespace.is_empty() {
            add(&mut ids, policy, |selector| matches(&ResourceSelector { label_selector: None, ..selector.clone() }));
        } else {
            add(&mut ids, policy, matches);
        }
    }
    ids
}

/// The cause and a hint.
fn reason_to_skip(cx: &Reads, contents: &Contents, template: &Template) -> Option<(&'static str, &'static str)> {
    let identity = &template.identity;
    let namespace = if identity.kind.is_namespace() { &identity.name } else { &identity.namespace };
    let has_reserved_name =
        &*identity.name == "extension-apiserver-authentication" || identity.name.starts_with(marks::RECORD_PREFIX);
    // A chart means each object that it renders.
    let applies = |skip: Skip| skip == Skip::Stated || template.part.is_none();
    if has_reserved_name && &*identity.namespace == "kube-system" && identity.kind.pair() == ("", "ConfigMap") {
        Some(("each cluster keeps its own", "remove it"))
    } else if contents.skips_api(cx, template).is_some_and(applies) {
        Some((
            "its API is never propagated",
            "see skippedAPIs in the Fleet; Events and Leases in files are always skipped",
        ))
    } else if contents.skips_namespace(cx, namespace).is_some_and(applies) {
        Some(("its namespace is never propagated", "set skippedNamespaces in the Fleet; the default is kube-.*"))
    } else if template.object.label(marks::KARMADA_CLAIMED_BY).is_some_and(|claimant| !claimant.is_empty()) {
        Some(("a label says that another controller claims it", "remove the claimed-by label"))
    } else {
        None
    }
}
