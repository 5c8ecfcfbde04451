//! One revision's templates, releases and policies, as the catalog's jobs read them.

use std::sync::Arc;

use super::policy_index::{PolicyIndex, buckets_of};
use crate::api::fleet::Skip;
use crate::api::identity::Identity;
use crate::api::overrides::OverrideSpec;
use crate::api::propagation::PropagationSpec;
use crate::api::rollout::RolloutSpec;
use crate::desired::lists::Differences;
use crate::desired::{Desired, RenderedRelease, Template};
use crate::plan::engine::{Changes, Input, Reads};

#[derive(Default)]
pub struct Contents {
    desired: Arc<Desired>,
    policies: Policies,
}

#[derive(Default)]
pub struct Policies {
    pub propagation: PolicyIndex<PropagationSpec>,
    pub overrides: PolicyIndex<OverrideSpec>,
    pub rollouts: PolicyIndex<RolloutSpec>,
}

impl Contents {
    /// Turns to another revision, and marks how it differs.
    pub fn update(&mut self, new: &Arc<Desired>, changes: &mut Changes) {
        let old = std::mem::replace(&mut self.desired, new.clone());
        if Arc::ptr_eq(&old, new) {
            return;
        }
        for template in Differences::between(&old.templates, &new.templates).all() {
            let identity = &template.identity;
            changes.mark(Input::Templates(identity));
            if old.templates_of(identity).is_empty() || new.templates_of(identity).is_empty() {
                changes.mark(Input::TemplateNames(&identity.kind, &identity.namespace));
            }
        }
        for rendered in Differences::between(&old.rendered_releases, &new.rendered_releases).all() {
            changes.mark(Input::Release(&rendered.release.name()));
        }
        let buckets = [
            self.policies.propagation.update(&new.policies),
            self.policies.overrides.update(&new.overrides),
            self.policies.rollouts.update(&new.rollouts),
        ];
        for bucket in buckets.into_iter().flatten() {
            changes.mark(Input::PolicyBucket(bucket));
        }
        if old.fleet_digest != new.fleet_digest {
            changes.mark(Input::Skips);
        }
    }

    pub fn templates(&self, cx: &Reads, identity: &Identity) -> &[Arc<Template>] {
        cx.record(Input::Templates(identity));
        self.desired.templates_of(identity)
    }

    /// Each variant of a release.
    pub fn releases(&self, cx: &Reads, name: &str) -> &[Arc<RenderedRelease>] {
        cx.record(Input::Release(name));
        let wanted = name.split_once('/').unwrap_or_default();
        let order = |rendered: &RenderedRelease| {
            let identity = &rendered.release.template.identity;
            (&*identity.namespace, &*identity.name).cmp(&wanted)
        };
        let all = &self.desired.rendered_releases;
        let rest = &all[all.partition_point(|rendered| order(rendered).is_lt())..];
        &rest[..rest.partition_point(|rendered| order(rendered).is_eq())]
    }

    /// The indexes, of which the job may ask about this template. An empty bucket counts as read too, so that a new
    /// policy plans the templates that it might select.
    pub fn policies_for(&self, cx: &Reads, template: &Template) -> &Policies {
        for bucket in buckets_of(template) {
            cx.record(Input::PolicyBucket(bucket));
        }
        &self.policies
    }

    /// Records nothing. It is for code outside jobs.
    pub fn peek_policies(&self) -> &Policies {
        &self.policies
    }

    pub fn skips_api(&self, cx: &Reads, template: &Template) -> Option<Skip> {
        cx.record(Input::Skips);
        self.desired.fleet.skips_api(template.api_version(), &template.identity.kind.kind)
    }

    pub fn skips_namespace(&self, cx: &Reads, namespace: &str) -> Option<Skip> {
        cx.record(Input::Skips);
        self.desired.fleet.skips_namespace(namespace)
    }
}
