//! Asks for each release's render for each cluster that it could go to.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::policies::{for_releases, may_choose, names_any, overrides_of};
use crate::api::cluster::{Cluster, ClusterStatus};
use crate::api::overrides::OverrideSpec;
use crate::api::propagation::PropagationSpec;
use crate::desired::lists::are_same;
use crate::desired::{
    Charts, ClusterRender, Desired, Expansion, MemberReleases, OverridePolicy, Progress, Release, Render,
    RenderRequest, RenderedRelease, Rendering, unreadable,
};
use crate::digest::Digest;
use crate::plan::catalog::policy_index::PolicyIndex;
use crate::plan::observed::Observed;
use crate::plan::promised::{Foundations, apis_defined_by};
use crate::plan::render::overridden;
use crate::plan::render::overrides::Log;
use crate::plan::values::{self, ObjectSources, Resolved, Target, Unresolved};
use crate::problem::{Code, Problem};

const HINT: &str = "what it has deployed stays as it is, and nothing that it might replace is pruned";

pub fn render_all(
    stale: &[Arc<Release>],
    last: &Expansion,
    written: &Desired,
    observed: &Observed,
    charts: &dyn Charts,
    online: bool,
) -> Vec<Rendering> {
    let mut renderings = Vec::new();
    let mut expander = Expander {
        written,
        last,
        has_same_overrides: are_same(&last.written.overrides, &written.overrides)
            && are_same(&last.written.clusters, &written.clusters),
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
    renderings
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
        rendered.problems.extend(failures_without_templates(&base, &rendered));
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

/// A cluster's failure is reported with the release's templates. If there are none, it must be reported here.
fn failures_without_templates(base: &Render, rendered: &RenderedRelease) -> Vec<Problem> {
    let mut failures = Vec::new();
    let mut has_templates = !base.objects.is_empty();
    for render in rendered.clusters.values() {
        match render {
            ClusterRender::Done(render) => has_templates |= !render.objects.is_empty(),
            ClusterRender::Failed(problem) => failures.push(problem.clone()),
            ClusterRender::Pending => {}
        }
    }
    if has_templates { Vec::new() } else { failures }
}
