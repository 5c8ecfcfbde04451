//! Turning HelmReleases into templates. It comes before planning, and like planning it never waits.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::catalog::policy_index::{PolicyIndex, Selects};
use super::observed::Observed;
use super::promised::{Foundations, apis_defined_by};
use super::render::overridden;
use super::render::overrides::Log;
use super::schedule;
use super::sequence::record::unreadable;
use super::values::{self, ObjectSources, Resolved, Target, Unresolved};
use crate::api::cluster::{Cluster, ClusterStatus};
use crate::api::object::Head;
use crate::api::overrides::OverrideSpec;
use crate::api::propagation::PropagationSpec;
use crate::api::selector::ResourceSelector;
use crate::desired::lists::{Differences, are_same};
use crate::desired::{
    Charts, ClusterRender, Configured, Desired, Expansion, MemberReleases, OverridePolicy, Policy, Progress, Release,
    Render, RenderRequest, RenderedRelease, Rendering,
};
use crate::digest::Digest;
use crate::problem::{Code, Problem};

const HINT: &str = "what it has deployed stays as it is, and nothing that it might replace is pruned";

/// `written` with each release's objects and each derived Service among its templates. Online, a cluster's version must be known first.
pub fn expand(written: &Arc<Desired>, observed: &Observed, charts: &dyn Charts, online: bool) -> Arc<Desired> {
    expand_like(&Expansion::default(), written, observed, charts, online)
}

/// As [`expand`], but each template that `model` has too is the same `Arc`. The planner then tells an earlier revision
/// from the active one at the cost of what differs.
pub fn expand_like(
    model: &Expansion,
    written: &Arc<Desired>,
    observed: &Observed,
    charts: &dyn Charts,
    online: bool,
) -> Arc<Desired> {
    if !Expansion::is_needed(written) {
        return written.clone();
    }
    let mut expansion = model.clone();
    expand_again(&mut expansion, written, observed, charts, online, Refresh::All);
    expansion.desired
}

/// The releases to ask `Charts` about.
#[derive(Clone, Copy, PartialEq)]
pub enum Refresh {
    /// For when a member's APIs or a chart's render may have changed.
    All,
    /// Those that the change of `written` bears on.
    Changed,
}

/// Brings `expansion` up to date, so that it has what [`expand`] would return.
pub fn expand_again(
    expansion: &mut Expansion,
    written: &Arc<Desired>,
    observed: &Observed,
    charts: &dyn Charts,
    online: bool,
    refresh: Refresh,
) {
    let stale = match refresh {
        Refresh::All => written.releases.clone(),
        Refresh::Changed => changed_releases(expansion, written),
    };
    let mut renderings = Vec::new();
    if !stale.is_empty() {
        let mut expander = Expander {
            written,
            last: expansion,
            has_same_overrides: are_same(&expansion.written.overrides, &written.overrides)
                && are_same(&expansion.written.clusters, &written.clusters),
            all_overrides: OnceCell::new(),
            installed: OnceCell::new(),
            fresh: HashMap::new(),
            observed,
            charts,
            online,
            policies: for_releases(&written.policies),
            overrides: for_releases(&written.overrides),
        };
        let mut jobs: Vec<_> = stale.iter().map(|release| Job::new(written, release)).collect();
        // A release has more foundations than any that it depends on, and so comes after those.
        jobs.sort_by_key(|job| job.foundations.releases.len());
        for job in jobs {
            let (rendered, base) = expander.release(job);
            let rendered = Arc::new(rendered);
            expander.fresh.insert(Arc::as_ptr(&rendered.release), rendered.clone());
            renderings.push(Rendering { rendered, base });
        }
    }
    expansion.update(written, renderings, || observed.scopes());
}

/// The releases that are new, or that a changed cluster, policy, override or prerequisite can render differently.
fn changed_releases(expansion: &Expansion, written: &Desired) -> Vec<Arc<Release>> {
    let last = &expansion.written;
    if written.releases.is_empty() || !are_same(&last.clusters, &written.clusters) {
        return written.releases.clone();
    }
    let policies = Differences::between(&last.policies, &written.policies);
    let overrides = Differences::between(&last.overrides, &written.overrides);
    let mut affected = HashSet::new();
    for rendering in expansion.renderings() {
        let Rendering { rendered, base } = rendering;
        let name = &*rendered.release.template.identity.name;
        // Labels are left aside, since an override can change them.
        let selects = |selectors: &[ResourceSelector]| {
            selectors.iter().any(|selector| is_for_releases(selector) && ["", name].contains(&selector.name.as_str()))
        };
        let names_an_object = |policy: &Policy| base.as_ref().is_some_and(|base| names_any(policy, base));
        let bears_on_hooks = |policy: &OverridePolicy| {
            rendering.renders().into_iter().any(|render| render.follows_overrides() && may_select_from(policy, render))
        };
        // Any file may hold an object that it takes values from.
        if rendered.reads_objects
            || policies.all().any(|policy| selects(&policy.spec.resource_selectors) || names_an_object(policy))
            || overrides.all().any(|policy| selects(&policy.spec.resource_selectors) || bears_on_hooks(policy))
        {
            affected.insert(Arc::as_ptr(&rendered.release));
        }
    }
    let mut releases = Differences::between(&last.releases, &written.releases);
    if !affected.is_empty() || !releases.is_empty() || !are_same(last.crds(), written.crds()) {
        let changed: HashSet<_> = releases.all().map(|release| &release.template.identity.name).collect();
        let is_changed = |other: &&Arc<Release>| {
            affected.contains(&Arc::as_ptr(other)) || changed.contains(&other.template.identity.name)
        };
        let mut dependants = Vec::new();
        for release in written.releases.iter().filter(|release| release.template.prerequisites().next().is_some()) {
            let foundations = Foundations::of(written, release);
            if !foundations.crds.is_empty() || foundations.releases.iter().any(is_changed) {
                dependants.push(Arc::as_ptr(release));
            }
        }
        affected.extend(dependants);
    }
    if !affected.is_empty() {
        releases.renew(&written.releases, |release| affected.contains(&std::ptr::from_ref(release)));
    }
    releases.came
}

fn is_for_releases(selector: &ResourceSelector) -> bool {
    selector.kind == "HelmRelease" || selector.is_for_any_kind()
}

/// The policies that name the kind HelmRelease, or every kind.
fn for_releases<T: Selects>(all: &[Arc<Configured<T>>]) -> PolicyIndex<T> {
    let names_the_kind = |spec: &T| spec.selectors().iter().any(is_for_releases);
    let mut index = PolicyIndex::default();
    index.update(&Vec::from_iter(all.iter().filter(|policy| names_the_kind(&policy.spec)).cloned()));
    index
}

struct Expander<'a> {
    written: &'a Desired,
    last: &'a Expansion,
    /// Neither an override nor a cluster has changed since `last`.
    has_same_overrides: bool,
    /// Made only if some release needs it.
    all_overrides: OnceCell<PolicyIndex<OverrideSpec>>,
    /// Each release with each cluster on which the status has it.
    installed: OnceCell<HashSet<(String, String)>>,
    /// The releases that have been rendered in this pass.
    fresh: HashMap<*const Release, Arc<RenderedRelease>>,
    observed: &'a Observed,
    charts: &'a dyn Charts,
    online: bool,
    policies: PolicyIndex<PropagationSpec>,
    overrides: PolicyIndex<OverrideSpec>,
}

/// One release, while it is being rendered.
struct Job<'a> {
    release: &'a Arc<Release>,
    foundations: Foundations<'a>,
    warnings: Vec<Problem>,
    was_interrupted: bool,
    reads_objects: bool,
}

impl<'a> Job<'a> {
    fn new(written: &'a Desired, release: &'a Arc<Release>) -> Self {
        Self {
            release,
            foundations: Foundations::of(written, release),
            warnings: Vec::new(),
            was_interrupted: false,
            reads_objects: false,
        }
    }
}

/// The policies that name the kind. One with no selectors is meant for the chart's objects.
pub(super) fn overrides_of<'a>(index: &'a PolicyIndex<OverrideSpec>, release: &Release) -> Vec<&'a OverridePolicy> {
    let candidates = index.candidates(&release.template).into_iter().map(Arc::as_ref);
    candidates.filter(|policy| !policy.spec.resource_selectors.is_empty()).collect()
}

fn may_choose(policy: &Policy, cluster: &Cluster) -> bool {
    policy.spec.placement.terms().iter().any(|term| schedule::tier_of(term, cluster).is_ok())
}

impl Expander<'_> {
    /// Also returns the base render, without which there are no templates.
    fn release(&self, mut job: Job) -> (RenderedRelease, Option<Arc<Render>>) {
        let release = job.release;
        let policy = self.policies.contenders(&release.template).first().map(|(policy, _)| *policy);
        let (chosen, others): (Vec<&Cluster>, Vec<_>) = self
            .written
            .clusters
            .iter()
            .map(Arc::as_ref)
            .partition(|c| policy.is_none_or(|policy| may_choose(policy, c)));
        let mut rendered = RenderedRelease {
            release: release.clone(),
            chart: None,
            clusters: BTreeMap::new(),
            overridden: BTreeMap::new(),
            has_overridden_base: false,
            reads_objects: false,
            problems: Vec::new(),
        };
        let (base, is_overridden) = self.base(&mut job, if chosen.is_empty() { &others } else { &chosen });
        rendered.has_overridden_base = is_overridden;
        rendered.reads_objects = job.reads_objects;
        let ClusterRender::Done(base) = base else {
            if let ClusterRender::Failed(problem) = &base {
                rendered.problems.push(problem.clone());
            }
            rendered.clusters =
                self.written.clusters.iter().map(|cluster| (cluster.name.clone(), base.clone())).collect();
            return (rendered, None);
        };
        let named: Vec<_> = self.written.policies.iter().filter(|policy| names_any(policy, &base)).collect();
        let also = others.into_iter().filter(|cluster| named.iter().any(|policy| may_choose(policy, cluster)));
        for cluster in chosen.into_iter().chain(also) {
            let render = match self.render(&mut job, cluster, true) {
                ClusterRender::Done(preview) => self.on_member(preview, release, cluster),
                unfinished => unfinished,
            };
            rendered.clusters.insert(cluster.name.clone(), render);
        }
        rendered.reads_objects = job.reads_objects;
        rendered.problems = job.warnings;
        if policy.is_none() && named.is_empty() {
            let cause = format!("{}: no policy selects it, so it is not deployed", release.template.identity);
            let hint = "add a PropagationPolicy that selects it; copies already on members stay";
            rendered.problems.push(
                Problem::warning(Code::NoPolicy, &release.template.origin.at, cause, hint)
                    .about(&release.template.identity),
            );
        }
        rendered.chart = Some(base.chart.clone());
        rendered.overridden = self.overridden(&rendered);
        (rendered, Some(base))
    }

    fn overridden(&self, rendered: &RenderedRelease) -> BTreeMap<String, Digest> {
        if self.has_same_overrides
            && let Some(last) = self.last.rendered(&rendered.release)
            && last.has_same_renders(rendered)
        {
            return last.overridden.clone();
        }
        if !rendered.clusters.values().filter_map(ClusterRender::done).any(|render| render.follows_overrides()) {
            return BTreeMap::new();
        }
        overridden::digests(rendered, &self.written.clusters, self.all_overrides())
    }

    fn all_overrides(&self) -> &PolicyIndex<OverrideSpec> {
        self.all_overrides.get_or_init(|| {
            let mut index = PolicyIndex::default();
            index.update(&self.written.overrides);
            index
        })
    }

    /// The member's own render, if the chart needs one and the member has stored it. Until then it is the preview.
    fn on_member(&self, preview: Arc<Render>, release: &Release, cluster: &Cluster) -> ClusterRender {
        let releases = self.observed.releases.get(&cluster.name).filter(|_| preview.member_use.is_some());
        match releases {
            Some(MemberReleases::Reading) => ClusterRender::Pending,
            Some(MemberReleases::Unreadable(cause)) => {
                let template = &release.template;
                ClusterRender::Failed(unreadable(&template.origin.at, &cluster.name, cause).about(&template.identity))
            }
            _ => {
                let installed = releases.and_then(|releases| releases.state(&preview.name)?.installed.as_ref());
                ClusterRender::Done(installed.and_then(|installed| installed.render(&preview)).unwrap_or(preview))
            }
        }
    }

    /// Offline, the status tells an upgrade from an install. Online, each member does.
    fn is_previewed_as_upgrade(&self, release: &Release, cluster: &Cluster) -> bool {
        if self.online || !self.observed.releases.is_empty() {
            return false;
        }
        let installed = self.installed.get_or_init(|| {
            let mut installed = HashSet::new();
            for binding in self.observed.bindings.values().filter(|binding| !binding.spec.release.is_empty()) {
                let applied = binding.status.aggregated_status.iter().filter(|status| status.applied);
                installed.extend(applied.map(|status| (binding.spec.release.clone(), status.cluster_name.clone())));
            }
            installed
        });
        installed.contains(&(release.name(), cluster.name.clone()))
    }

    fn resolve(&self, job: &mut Job, cluster: &Cluster, with_overrides: bool) -> Result<Resolved, Unresolved> {
        let release = job.release;
        let overrides = &if with_overrides { overrides_of(&self.overrides, release) } else { Vec::new() };
        let adds_objects = |policy: &&OverridePolicy| {
            let mut patches = policy.spec.rules().flat_map(|rule| &rule.overriders.plaintext);
            patches.any(|patch| patch.path.starts_with("/spec/valuesFrom"))
        };
        job.reads_objects |= values::reads_objects(release) || overrides.iter().any(adds_objects);
        let objects = job.reads_objects.then(|| ObjectSources {
            written: self.written,
            overrides: self.all_overrides(),
            members: self.online.then_some(self.charts),
        });
        let target = Target { release, cluster, overrides, is_common: !with_overrides };
        values::resolve(target, objects.as_ref(), &mut Log::default())
    }

    /// The render that workloads are scheduled by. That is the one with only the values that all clusters share, unless the
    /// chart needs others. Also returns whether it has others.
    fn base(&self, job: &mut Job, samples: &[&Cluster]) -> (ClusterRender, bool) {
        let plain = self.first_render(job, samples, false);
        // After an interruption, one cluster's own count would take the place of the divided one for a while.
        let is_refused = matches!(plain, ClusterRender::Failed(_)) && !job.was_interrupted;
        let has_own_values =
            !overrides_of(&self.overrides, job.release).is_empty() || values::has_own_sources(job.release);
        if is_refused && has_own_values {
            return (self.first_render(job, samples, true), true);
        }
        (plain, false)
    }

    /// One cluster that the chart refuses, say for its age, must not stop it on the rest.
    fn first_render(&self, job: &mut Job, samples: &[&Cluster], with_overrides: bool) -> ClusterRender {
        let mut first_failure = None;
        for cluster in samples {
            match self.render(job, cluster, with_overrides) {
                failure @ ClusterRender::Failed(_) if with_overrides && job.was_interrupted => return failure,
                failure @ ClusterRender::Failed(_) => first_failure.get_or_insert(failure),
                other => return other,
            };
        }
        first_failure.unwrap_or(ClusterRender::Pending)
    }

    /// `None` while one of the releases has yet to render for the cluster.
    fn promised_apis(&self, foundations: &Foundations, cluster: &Cluster) -> Option<BTreeSet<String>> {
        let mut promised = BTreeSet::new();
        promised.extend(foundations.crds.iter().flat_map(|crd| apis_defined_by(&crd.object)));
        for release in &foundations.releases {
            let Some(&(policy, _)) = self.policies.contenders(&release.template).first() else { continue };
            let fresh = self.fresh.get(&Arc::as_ptr(release)).map(Arc::as_ref);
            let render = match fresh.or_else(|| self.last.rendered(release))?.clusters.get(&cluster.name) {
                _ if !may_choose(policy, cluster) => continue,
                Some(ClusterRender::Done(render)) => render,
                Some(ClusterRender::Pending) => return None,
                Some(ClusterRender::Failed(_)) | None => continue,
            };
            promised.extend(render.objects.iter().flat_map(|manifest| apis_defined_by(&manifest.object)));
        }
        Some(promised)
    }

    fn render(&self, job: &mut Job, cluster: &Cluster, with_overrides: bool) -> ClusterRender {
        let release = job.release;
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
        let resolved = match self.resolve(job, cluster, with_overrides) {
            Ok(resolved) => resolved,
            Err(Unresolved::Pending) => return ClusterRender::Pending,
            Err(Unresolved::Failed(problem)) => return ClusterRender::Failed(problem),
        };
        for source in &resolved.unknown {
            let cause = format!("{identity} is shown without its values from {source}");
            let hint = "they are on the members, or encrypted";
            job.warnings.push(Problem::notice(Code::ChartWarning, at, cause, hint).about(identity));
        }
        let ask = |promised_apis: &BTreeSet<String>| {
            self.charts.render(&RenderRequest {
                release,
                spec: &resolved.spec,
                vault: &resolved.vault,
                has_values_from_secret: resolved.has_values_from_secret,
                is_upgrade: self.is_previewed_as_upgrade(release, cluster),
                member: self.online.then_some(&cluster.name),
                cluster: status,
                promised_apis,
            })
        };
        let mut progress = ask(&BTreeSet::new());
        // A promised API may never come, so it must not decide between the branches of a chart that can do without.
        if matches!(progress, Progress::Failed(_)) {
            let Some(promised) = self.promised_apis(&job.foundations, cluster) else { return ClusterRender::Pending };
            if !promised.is_empty() {
                progress = ask(&promised);
            }
        }
        match progress {
            Progress::Pending => ClusterRender::Pending,
            Progress::Failed(cause) => failed(cause),
            Progress::Interrupted(cause) => {
                job.was_interrupted = true;
                failed(cause)
            }
            Progress::Done(ref render, _) if let Some(locked) = render.locked.as_ref().filter(|_| self.online) => {
                failed(format!("{locked}; give a key that fits with --sops-age-key-file"))
            }
            Progress::Done(render, trouble) => {
                let stale = trouble.map(|cause| (cause, "the version that was fetched last stays in force"));
                let all = render.warnings.iter().cloned().chain(stale);
                job.warnings.extend(all.map(|(cause, hint)| {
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
        objects.any(|object| object.name() == selector.name && object.kind() == selector.kind)
    })
}

fn may_select_from(policy: &OverridePolicy, render: &Render) -> bool {
    let selectors = &policy.spec.resource_selectors;
    let fits = |selector: &ResourceSelector| {
        let mut objects = render.objects.iter().map(|manifest| &manifest.object);
        objects.any(|object| object.kind() == selector.kind && ["", object.name()].contains(&selector.name.as_str()))
    };
    selectors.is_empty() || selectors.iter().any(fits)
}
