//! Turning HelmReleases into templates. It comes before planning, and like planning it never waits.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::claim::{self, Index};
use super::observed::Observed;
use super::overrides::{self, Log};
use super::schedule;
use crate::api::cluster::{Cluster, ClusterStatus};
use crate::api::identity::{GroupKind, Identity};
use crate::api::overrides::OverrideSpec;
use crate::api::propagation::PropagationSpec;
use crate::api::release::ReleaseSpec;
use crate::api::variables::{self, Variables};
use crate::desired::config::deserialize;
use crate::desired::services::with_derived;
use crate::desired::{
    Charts, ClusterRender, Desired, OverridePolicy, Policy, Progress, Release, ReleaseObject, Render, RenderRequest,
    RenderedRelease, Scopes, Template, scope_defined_by,
};
use crate::problem::{Code, Findings, Problem, Validate};

const HINT: &str = "what it has deployed stays as it is, and nothing that it might replace is pruned";

/// `written` with each release's objects and each derived Service among its templates. Online, a cluster's version must be known first.
pub fn expand(written: &Arc<Desired>, observed: &Observed, charts: &dyn Charts, online: bool) -> Arc<Desired> {
    if written.releases.is_empty() {
        return with_derived(written.clone());
    }
    let expander = Expander {
        written,
        observed,
        charts,
        online,
        policies: Index::new(&written.policies, |spec| &spec.resource_selectors),
        overrides: Index::new(&written.overrides, |spec| &spec.resource_selectors),
    };
    let rendered: Vec<_> = written.releases.iter().map(|release| expander.release(release)).collect();
    let mut scopes = observed.scopes();
    let objects = rendered.iter().flat_map(|(rendition, base)| renders(rendition).chain(base)).flat_map(|r| &r.objects);
    let objects = objects.map(|manifest| &manifest.object).chain(written.templates.iter().map(|t| &t.object));
    scopes.extend(objects.filter_map(scope_defined_by));
    let mut desired = Desired::clone(written);
    let mut parts = Vec::new();
    for (rendition, base) in rendered {
        let rendition = Arc::new(rendition);
        parts.extend(base.iter().flat_map(|base| parts_of(&rendition, base, &scopes)));
        desired.rendered_releases.push(rendition);
    }
    let mut owners: HashMap<Identity, usize> = HashMap::new();
    for part in &parts {
        *owners.entry(part.identity.clone()).or_default() += 1;
    }
    for mut template in parts {
        let is_shared = owners[&template.identity] > 1 || !written.templates_of(&template.identity).is_empty();
        if let Some(part) = &mut template.part {
            part.is_shared = is_shared;
        }
        desired.templates.push(Arc::new(template));
    }
    desired.templates.sort_by(|a, b| (&a.identity, &a.variant).cmp(&(&b.identity, &b.variant)));
    with_derived(Arc::new(desired))
}

fn renders(rendition: &RenderedRelease) -> impl Iterator<Item = &Arc<Render>> {
    rendition.clusters.values().filter_map(ClusterRender::done)
}

struct Expander<'a> {
    written: &'a Desired,
    observed: &'a Observed,
    charts: &'a dyn Charts,
    online: bool,
    policies: Index<'a, PropagationSpec>,
    overrides: Index<'a, OverrideSpec>,
}

/// The policies that name the kind. One with no selectors is meant for the chart's objects.
pub(super) fn overrides_of<'a>(index: &Index<'a, OverrideSpec>, release: &'a Release) -> Vec<&'a Arc<OverridePolicy>> {
    let mut candidates = index.candidates(&release.template);
    candidates.retain(|policy| !policy.spec.resource_selectors.is_empty());
    candidates
}

fn may_choose(policy: &Policy, cluster: &Cluster) -> bool {
    policy.spec.placement.terms().iter().any(|term| schedule::tier_of(term, cluster).is_ok())
}

impl<'a> Expander<'a> {
    /// Also returns the render with no overrides, without which there are no templates.
    fn release(&self, release: &'a Arc<Release>) -> (RenderedRelease, Option<Arc<Render>>) {
        let policy = claim::contenders(&self.policies, &release.template).first().map(|(policy, _)| *policy);
        let (chosen, others): (Vec<&Cluster>, Vec<_>) = self
            .written
            .clusters
            .iter()
            .map(Arc::as_ref)
            .partition(|c| policy.is_none_or(|policy| may_choose(policy, c)));
        let mut rendition =
            RenderedRelease { release: release.clone(), chart: None, clusters: BTreeMap::new(), problems: Vec::new() };
        // One cluster that the chart refuses, say for its age, must not stop it on the rest.
        let samples = if chosen.is_empty() { &others } else { &chosen };
        let mut tries = samples.iter().map(|cluster| self.render(release, cluster, false, &mut rendition.problems));
        let first = tries.next().unwrap_or(ClusterRender::Pending);
        let is_failure = |tried: &ClusterRender| matches!(tried, ClusterRender::Failed(_));
        let base = if is_failure(&first) { tries.find(|tried| !is_failure(tried)).unwrap_or(first) } else { first };
        let ClusterRender::Done(base) = base else {
            rendition.problems.extend(if let ClusterRender::Failed(problem) = &base {
                Some(problem.clone())
            } else {
                None
            });
            rendition.clusters =
                self.written.clusters.iter().map(|cluster| (cluster.name.clone(), base.clone())).collect();
            return (rendition, None);
        };
        let named: Vec<_> = self.written.policies.iter().filter(|policy| names_any(policy, &base)).collect();
        let also = others.into_iter().filter(|cluster| named.iter().any(|policy| may_choose(policy, cluster)));
        for cluster in chosen.into_iter().chain(also) {
            let render = self.render(release, cluster, true, &mut rendition.problems);
            rendition.clusters.insert(cluster.name.clone(), render);
        }
        if policy.is_none() && named.is_empty() {
            let cause = format!("{}: no policy selects it, so it is not deployed", release.template.identity);
            let hint = "add a PropagationPolicy that selects it; copies already on members stay";
            rendition.problems.push(
                Problem::warning(Code::NoPolicy, &release.template.origin.at, cause, hint)
                    .about(&release.template.identity),
            );
        }
        rendition.chart = Some(base.chart.clone());
        (rendition, Some(base))
    }

    fn render(
        &self,
        release: &'a Release,
        cluster: &Cluster,
        with_overrides: bool,
        warnings: &mut Vec<Problem>,
    ) -> ClusterRender {
        let (at, identity) = (&release.template.origin.at, &release.template.identity);
        let place = if with_overrides { format!(" for {}", cluster.name) } else { String::new() };
        let failed = |cause| {
            let cause = format!("{identity} does not render{place}: {cause}");
            let problem = Problem::error(Code::ChartFailed, at, cause, HINT).about(identity);
            ClusterRender::Failed(if with_overrides { problem.on(&cluster.name) } else { problem })
        };
        let status = self.observed.clusters.get(&cluster.name).map(|observed| &*observed.status);
        let status = status.filter(|status: &&ClusterStatus| !status.kubernetes_version.is_empty());
        match status {
            None if self.online && self.observed.awaiting => return ClusterRender::Pending,
            None if self.online => return failed(format!("the version of {} is not known yet", cluster.name)),
            _ => {}
        }
        let candidates = if with_overrides { overrides_of(&self.overrides, release) } else { Vec::new() };
        let spec = match spec_for(release, &candidates, cluster, &mut Log::default()) {
            Ok(spec) => spec,
            Err(problem) => return ClusterRender::Failed(problem),
        };
        match self.charts.render(&RenderRequest { release, spec: &spec, cluster: status }) {
            Progress::Pending => ClusterRender::Pending,
            Progress::Failed(cause) => failed(cause),
            Progress::Done(ref render, _) if let Some(locked) = render.locked.as_ref().filter(|_| self.online) => {
                failed(format!("{locked}; give a key that fits with --sops-age-key-file"))
            }
            Progress::Done(render, trouble) => {
                let stale = trouble.map(|cause| (cause, "the version that was fetched last stays in force"));
                let all = render.warnings.iter().cloned().chain(stale);
                warnings.extend(all.map(|(cause, hint)| {
                    Problem::warning(Code::ChartWarning, at, format!("{identity}: {cause}"), hint).about(identity)
                }));
                ClusterRender::Done(render)
            }
        }
    }
}

fn names_any(policy: &Policy, render: &Render) -> bool {
    policy.spec.resource_selectors.iter().filter(|selector| !selector.name.is_empty()).any(|selector| {
        let mut objects = render.objects.iter().map(|manifest| &manifest.object);
        objects.any(|object| object["kind"] == selector.kind && object["metadata"]["name"] == selector.name)
    })
}

/// The release as one cluster has it.
pub(super) fn spec_for(
    release: &Release,
    candidates: &[&Arc<OverridePolicy>],
    cluster: &Cluster,
    log: &mut Log,
) -> Result<ReleaseSpec, Problem> {
    let template = &release.template;
    let fail = |cause: String, hint: &str| {
        Problem::error(Code::ChartFailed, &template.origin.at, format!("{}: {cause}", template.identity), hint)
            .about(&template.identity)
    };
    let mut object = template.object.parse();
    if variables::is_opted_in(&object) {
        Variables::of(cluster).expand(&mut object["spec"]).map_err(|cause| fail(cause, variables::HINT))?;
    }
    overrides::apply(&mut object, candidates, cluster, log)?;
    let mut findings = Findings::default();
    let spec: Option<ReleaseSpec> = deserialize(object["spec"].clone(), "spec", &mut findings);
    if let Some(spec) = &spec {
        spec.validate(&mut findings);
    }
    if spec.as_ref().is_some_and(|spec| {
        !spec.values_files.is_empty() || object["spec"]["chart"]["path"] != template.object["spec"]["chart"]["path"]
    }) {
        findings.error("spec", "chart.path and valuesFiles are the same for all clusters", "override `values`");
    }
    match findings.0.pop() {
        Some((path, problem)) => Err(fail(format!("for {}, {path}: {}", cluster.name, problem.cause), &problem.hint)),
        None => spec.ok_or_else(|| fail("not valid".into(), "")),
    }
}

/// A template for each object that the release has on any cluster.
fn parts_of(rendition: &Arc<RenderedRelease>, base: &Arc<Render>, scopes: &Scopes) -> Vec<Template> {
    let release = &rendition.release;
    let mut scoped: HashMap<*const Render, BTreeMap<Identity, Arc<Template>>> = HashMap::new();
    for render in renders(rendition).chain([base]) {
        scoped.entry(Arc::as_ptr(render)).or_insert_with(|| {
            let each = render.objects.iter().map(|manifest| {
                let kind = GroupKind::of(&manifest.object);
                let is_namespaced = crate::api::kinds::is_namespaced(&kind).or(scopes.get(&kind).copied());
                Template::rendered(manifest, is_namespaced.unwrap_or(true), &render.namespace, &release.template)
            });
            each.map(|template| (template.identity.clone(), Arc::new(template))).collect()
        });
    }
    let of = |render: &Arc<Render>| &scoped[&Arc::as_ptr(render)];
    let is_all_known =
        !rendition.clusters.is_empty() && rendition.clusters.values().all(|render| render.done().is_some());
    let identities: BTreeSet<_> = scoped.values().flat_map(BTreeMap::keys).collect();
    let part = |identity: &Identity| {
        let done = rendition.clusters.iter().filter_map(|(name, render)| Some((name, render.done()?)));
        let cluster_templates: BTreeMap<_, _> =
            done.map(|(name, render)| (name.clone(), of(render).get(identity).cloned())).collect();
        let (in_base, in_any) = (of(base).get(identity), cluster_templates.values().flatten().next());
        let form = Template::clone(in_base.filter(|_| in_any.is_some() || !is_all_known).or(in_any)?);
        let part = ReleaseObject {
            release: release.clone(),
            rendered: rendition.clone(),
            is_in_base: in_base.is_some(),
            is_shared: false,
            cluster_templates,
        };
        Some(Template { part: Some(part), ..form })
    };
    identities.into_iter().filter_map(part).collect()
}
