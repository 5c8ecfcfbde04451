//! Charts that need no Helm: a release's values list the objects that it renders to.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::release::ChartVersion;
use crate::api::release_record::HelmName;
use crate::desired::manifest::read_unchecked;
use crate::desired::{Charts, MemberUse, Progress, Render, RenderRequest};
use crate::digest::Digest;
use crate::json::{items, text};

/// Every chart refuses a cluster of this version.
pub const OLD_KUBERNETES: &str = "v1.20.0";

/// Renders `values.objects`, less the one that `values.without` names, with `values.tag` in place of each `TAG`. An
/// empty tag is refused, and so is a cluster that is not promised the API in `values.needs`. One that is
/// promised the API in `values.prefers` gets the tag `promised`. With `values.draws`, each member needs a render of its own.
#[derive(Default)]
pub struct FakeCharts {
    /// The releases and the tags that do not finish rendering.
    pub pending: BTreeSet<String>,
    /// The releases and the tags that fail to render.
    pub failing: BTreeSet<String>,
    /// The releases and the tags for which `helm` is killed.
    pub interrupted: BTreeSet<String>,
    renders: RefCell<BTreeMap<Digest, Arc<Render>>>,
}

impl FakeCharts {
    pub fn preview(&self, key: Digest) -> Arc<Render> {
        self.renders.borrow().values().find(|render| render.key == key).unwrap().clone()
    }
}

impl Charts for FakeCharts {
    fn render(&self, request: &RenderRequest) -> Progress<Arc<Render>> {
        let RenderRequest { release, spec, cluster, promised_apis, .. } = request;
        let identity = &release.template.identity;
        let tag = text(&spec.values["tag"]);
        let is_among = |names: &BTreeSet<String>| names.contains(&*identity.name) || names.contains(tag);
        if is_among(&self.pending) {
            return Progress::Pending;
        }
        if is_among(&self.interrupted) {
            return Progress::Interrupted("helm was killed".into());
        }
        if tag.is_empty() {
            return Progress::Failed("a tag is required".into());
        }
        if is_among(&self.failing) || cluster.is_some_and(|status| status.kubernetes_version == OLD_KUBERNETES) {
            return Progress::Failed("the chart says no".into());
        }
        if spec.values.get("needs").is_some_and(|api| !promised_apis.contains(text(api))) {
            return Progress::Failed("an API is missing".into());
        }
        let is_preferred = spec.values.get("prefers").is_some_and(|api| promised_apis.contains(text(api)));
        let tag = if is_preferred { "promised" } else { tag };
        let mut manifests = String::new();
        for object in items(&spec.values["objects"]) {
            if spec.values.get("without") != Some(&object["metadata"]["name"]) {
                manifests += &format!("{object}\n").replace("TAG", tag);
            }
        }
        let mut renders = self.renders.borrow_mut();
        let namespace = spec.target_namespace.as_deref().unwrap_or(&identity.namespace);
        let render = renders
            .entry(Digest::of(&(identity, namespace, &spec.chart, &manifests, spec.wait)))
            .or_insert_with(|| {
                let mut problems = Vec::new();
                let objects = read_unchecked("chart.json", manifests.as_bytes(), &mut problems);
                assert_eq!(problems, []);
                let digest = Digest::of(&(&manifests, namespace));
                Arc::new(Render {
                    chart: ChartVersion {
                        chart: spec.chart.name.clone(),
                        version: spec.chart.version.clone(),
                        digest: String::new(),
                    },
                    name: HelmName { namespace: namespace.into(), name: identity.name.to_string() },
                    key: digest,
                    inputs: digest,
                    output: digest,
                    objects,
                    member_use: spec.values.contains_key("draws").then(MemberUse::default),
                    runs_install_hooks: true,
                    runs_upgrade_hooks: true,
                    waits: spec.wait,
                    ..Render::default()
                })
            });
        Progress::Done(render.clone(), None)
    }
}
