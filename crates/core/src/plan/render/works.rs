//! Stage: takes an object's destinations, and returns its work for each cluster.
//!
//! A cluster whose manifest cannot be made is left untouched, so that a failure to render never deletes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::key::{RenderInput, RenderKey};
use super::manifest::{self, Made};
use super::overrides::{FieldChange, Log};
use crate::api::cluster::Cluster;
use crate::api::identity::Identity;
use crate::api::ids::ClusterId;
use crate::api::kinds;
use crate::api::propagation::PurgeMode;
use crate::desired::{ClusterRender, Template};
use crate::digest::Digest;
use crate::plan::by_cluster::ByCluster;
use crate::plan::catalog::claim::Claimed;
use crate::plan::catalog::contents::Contents;
use crate::plan::current::Wanted;
use crate::plan::engine::{ObjectId, Reads, Remark, Round, Row, Table, Topic};
use crate::plan::fleet::Member;
use crate::plan::follow::destinations::{Destinations, destinations};
use crate::plan::follow::links::LinkTable;
use crate::plan::place::placed::{Placed, Placements, placed};
use crate::plan::place::recall::State;
use crate::plan::stage::Pin;
use crate::plan::values::{self, Target};
use crate::plan::work::{Manifest, Recreate, WaitReason, Work};
use crate::plan::{releases, schedule};
use crate::problem::Code;
use crate::vault::Locked;

pub type Renders = Table<ObjectId, Arc<Rendered>>;

/// Topics: its release and that release's name, its own name if it has left Git, [`withheld`], its namespace
/// on each cluster that it is withheld from, and its kind in its namespace if it cannot be decrypted.
#[derive(PartialEq)]
pub struct Rendered {
    pub variants: Box<[RenderedVariant]>,
    pub works: ByCluster<Arc<Work>>,
    /// For the next plan to reuse, sorted by the digest of each one's key.
    made: Box<[(Digest, Made)]>,
}

#[derive(PartialEq)]
pub struct RenderedVariant {
    pub to: Destinations,
    /// Clusters whose copy is neither written nor removed.
    pub untouched: BTreeSet<ClusterId>,
    /// The counts that overrides or a chart's values set in place of the scheduled ones.
    pub overridden_replicas: ByCluster<u32>,
}

impl RenderedVariant {
    pub fn claimed(&self) -> &Claimed {
        self.to.placed.claimed()
    }

    /// The workload that takes its place on a cluster, with that one's work.
    pub fn stand_in_on<'a>(&'a self, cx: &Reads, renders: &'a Renders, cluster: &'a str) -> Option<Wanted<'a>> {
        let identity = self.to.placed.staged().stand_in(cluster)?;
        let work = renders.get(cx, identity).and_then(|rendered| rendered.works.get(cluster));
        Some(Wanted { cluster, identity, work: work.map(Arc::as_ref) })
    }

    /// Whether a cluster is to get a manifest that could not be made.
    pub fn is_unmade_for(&self, cluster: &str) -> bool {
        let placed = &self.to.placed;
        let is_left_alone = placed.unvouched.contains(cluster)
            || placed.unheard.contains(cluster)
            || placed.staged().pin(cluster) == Some(&Pin::Unknown);
        self.untouched.contains(cluster) && !is_left_alone && self.to.clusters().any(|name| name == cluster)
    }

    pub fn is_withheld_from(&self, cluster: &str) -> bool {
        let staged = self.to.placed.staged();
        !staged.is_retired() && staged.is_absent_from(cluster) && self.to.binding.goes_to(cluster)
    }
}

/// The topic of an object that is to go to a cluster, and that a rollout does not let in there yet.
pub fn withheld(identity: &Identity) -> Topic<'static> {
    Topic::other("withheld", identity)
}

impl Row for Rendered {
    fn topics(&self) -> Vec<Topic<'_>> {
        let is_locked = self.works.iter().any(|(_, work)| matches!(work.hold, Some(WaitReason::Locked(_))));
        let mut topics = Vec::new();
        for variant in &self.variants {
            let claimed = variant.claimed();
            let identity = &claimed.key.identity;
            if let (Some(release), Some(part)) = (&claimed.release, &claimed.template.part) {
                topics.extend([Topic::Release(release), Topic::Name(&part.release.template.identity.name)]);
            }
            if variant.to.placed.staged().is_retired() {
                topics.push(Topic::Name(&identity.name));
            }
            for (cluster, _) in variant.to.placed.staged().pins().filter(|(name, _)| variant.is_withheld_from(name)) {
                topics.extend([withheld(identity), Topic::NamespaceOn(&identity.namespace, cluster)]);
            }
            if is_locked {
                topics.push(Topic::KindIn(&identity.kind, &identity.namespace));
            }
        }
        topics
    }
}

pub fn run(round: &mut Round, renders: &mut Renders, contents: &Contents, placements: &Placements, links: &LinkTable) {
    renders.run_in_order(round, Vec::new(), |cx, identity, own| {
        let all = destinations(cx, links, identity, placed(cx, placements, identity)?);
        let last = own.peek(identity).map_or(&[][..], |last| &last.made);
        let mut renderer = Renderer { cx, contents, placements, last, made: BTreeMap::new(), works: Vec::new() };
        let clashes = clashing_clusters(cx, &all);
        let variants = all.into_iter().map(|to| renderer.render_variant(to, &clashes)).collect();
        let made = renderer.made.into_iter().collect();
        Some(Arc::new(Rendered { variants, works: renderer.works.into_iter().collect(), made }))
    });
}

/// The clusters that would get two different variants, or two shares of one.
fn clashing_clusters(cx: &Reads, variants: &[Destinations]) -> BTreeSet<ClusterId> {
    let mut clashes = BTreeSet::new();
    for (index, later) in variants.iter().enumerate() {
        for earlier in &variants[..index] {
            let other = &earlier.placed.claimed().template;
            let are_alike = other.digest == later.placed.claimed().template.digest;
            if are_alike && !earlier.placed.is_divided && !later.placed.is_divided {
                continue;
            }
            let shared = later.clusters().filter(|name| earlier.clusters().any(|destination| destination == *name));
            let shared: Vec<_> = shared.map(String::as_str).collect();
            if !shared.is_empty() {
                let cause = format!("{} would also get the variant at {}", shared.join(", "), other.origin.at);
                let hint = "make the two policies choose different clusters";
                later.placed.claimed().fail(cx, Code::VariantClash, cause, hint);
                clashes.extend(shared.into_iter().map(ClusterId::from));
            }
        }
    }
    clashes
}

struct Renderer<'a> {
    cx: &'a Reads<'a>,
    contents: &'a Contents,
    placements: &'a Placements,
    last: &'a [(Digest, Made)],
    made: BTreeMap<Digest, Made>,
    works: Vec<(ClusterId, Arc<Work>)>,
}

impl Renderer<'_> {
    fn render_variant(&mut self, to: Destinations, clashes: &BTreeSet<ClusterId>) -> RenderedVariant {
        let mut untouched = to.placed.unvouched.clone();
        let mut overridden = Vec::new();
        if !matches!(to.placed.state, State::Bound | State::Unclaimed) {
            return RenderedVariant { to, untouched, overridden_replicas: ByCluster::default() };
        }
        untouched.extend(clashes.iter().cloned());
        let completions = divide_completions(&to);
        for member in to.clusters().filter_map(|name| self.cx.fleet().get(name)) {
            if member.is_duplicate || untouched.contains(&member.id) {
                continue;
            }
            let Some(made) = self.render_on(&to, member, completions.get(&*member.id).copied()) else {
                untouched.insert(member.id.clone());
                continue;
            };
            overridden.extend(overridden_replicas(&to, member, &made).map(|count| (member.id.clone(), count)));
        }
        RenderedVariant { to, untouched, overridden_replicas: overridden.into_iter().collect() }
    }

    fn render_on(&mut self, to: &Destinations, member: &Member, completions: Option<u64>) -> Option<Made> {
        let cx = self.cx;
        let subject = to.placed.claimed();
        let original = original_on(cx, self.placements, to, &member.id);
        let scheduled = original.unwrap_or(&to.placed);
        let (claimed, cluster) = match to.placed.staged().pin(&member.id) {
            _ if scheduled.unheard.contains(&member.id) || scheduled.state == State::Frozen => return None,
            None => (subject, &member.cluster),
            Some(Pin::At { claimed, cluster }) => (&**claimed, cluster),
            Some(Pin::Absent | Pin::Unknown) => return None,
        };
        let Some(template) = claimed.template.template_for_cluster(&member.id) else {
            report_unrendered(cx, subject, claimed, &member.id);
            return None;
        };
        let input = RenderInput { claimed, template, cluster };
        let key = RenderKey::new(to, scheduled, input, completions);
        let digest = Digest::of_hashed((cx.fleet().settings_digest, &key));
        let made = if cx.is_explained(&subject.key.identity) {
            explain_values(cx, self.contents, subject, &member.cluster);
            manifest::make(cx, subject, input, &key)?
        } else {
            self.known(digest).or_else(|| manifest::make(cx, subject, input, &key))?
        };
        self.made.insert(digest, made.clone());

        let work = work(cx, to, scheduled, template, member, made.manifest.clone());
        let shared =
            self.works.last().filter(|(_, last)| Arc::ptr_eq(&last.manifest, &work.manifest) && **last == work);
        let work = shared.map_or_else(|| Arc::new(work.clone()), |(_, last)| last.clone());
        self.works.push((member.id.clone(), work));
        Some(made)
    }

    fn known(&self, key: Digest) -> Option<Made> {
        let from_last = || Some(&self.last[self.last.binary_search_by_key(&key, |(known, _)| *known).ok()?].1);
        self.made.get(&key).or_else(from_last).filter(|made| !made.has_warnings).cloned()
    }
}

/// For a stand-in, the workload whose share it runs on a cluster.
fn original_on<'p>(cx: &Reads, placements: &'p Placements, to: &Destinations, cluster: &str) -> Option<&'p Placed> {
    let identity = to.placed.staged().original(cluster)?;
    if to.binding.target(cluster).is_some() {
        return None;
    }
    placed(cx, placements, identity)?.iter().map(Arc::as_ref).find(|original| original.leads(&to.placed))
}

fn divide_completions(to: &Destinations) -> BTreeMap<&str, u64> {
    let template = &to.placed.claimed().template;
    if !to.placed.is_divided || !template.identity.kind.is_job() || to.binding.spec.replicas == 0 {
        return BTreeMap::new();
    }
    let Some(total) = template.object["spec"]["completions"].as_u64() else { return BTreeMap::new() };
    let targets = &to.binding.spec.clusters;
    let weights: Vec<_> = targets.iter().map(|target| (target.name.as_str(), u64::from(target.replicas), 0)).collect();
    let shares = schedule::apportion(&template.identity, &weights, total);
    targets.iter().map(|target| target.name.as_str()).zip(shares).collect()
}

fn overridden_replicas(to: &Destinations, member: &Member, made: &Made) -> Option<u32> {
    to.placed.workload.as_ref()?;
    let share = to.binding.target(&member.id)?.replicas;
    let kept = to.binding.spec.moving.as_ref().and_then(|moving| moving.from.get(&*member.id).copied());
    made.replicas.filter(|written| *written != share && Some(*written) != kept)
}

/// Says why an object has no form for a cluster that it is to go to.
fn report_unrendered(cx: &Reads, subject: &Claimed, claimed: &Claimed, cluster: &str) {
    match claimed.template.part.as_ref().and_then(|part| part.render_on(cluster)) {
        // It is about the release, and the same for all its objects.
        Some(ClusterRender::Failed(problem)) => cx.remark(&subject.key, Remark::Problem(problem.clone())),
        Some(_) => {}
        None => {
            let cause = format!("its chart is not rendered for {cluster}");
            subject.warn(cx, Code::ChartNotRendered, cause, "let the release's policy choose that cluster");
        }
    }
}

/// Notes which override policies changed the release's values for a cluster.
fn explain_values(cx: &Reads, contents: &Contents, claimed: &Claimed, cluster: &Cluster) {
    let Some(part) = &claimed.template.part else { return };
    let index = &contents.policies_for(cx, &part.release.template).overrides;
    let mut log = Log { changes: Some(Vec::new()), ..Log::default() };
    let overrides = &releases::overrides_of(index, &part.release);
    // A failure is reported where the release is rendered.
    let _ = values::resolve(Target { release: &part.release, cluster, overrides, is_common: false }, None, &mut log);
    for FieldChange { pointer, policy, at } in log.changes.into_iter().flatten() {
        claimed.note(cx, || format!("For {}, {policy} ({at}) sets the release's {pointer}.", cluster.name));
    }
}

fn work(
    cx: &Reads,
    to: &Destinations,
    scheduled: &Placed,
    template: &Template,
    member: &Member,
    manifest: Arc<Manifest>,
) -> Work {
    let claimed = to.placed.claimed();
    let needs_key = manifest.is_sealed || manifest.is_generated;
    // Offline, a missing key is the ordinary case.
    let locked =
        template.vault.locked.as_ref().filter(|why| needs_key && (cx.fleet().is_online || **why != Locked::NoKey));
    if let Some(locked) = locked {
        let hint = "give a key that fits with --sops-age-key-file; until then its copies stay as they are";
        claimed.fail(cx, Code::SecretLocked, locked, hint);
    }
    let purging =
        scheduled.binding.spec.graceful_eviction_tasks.iter().find(|task| task.purge_mode == PurgeMode::Directly);
    let hold = if scheduled.claimed().policy.as_ref().is_some_and(|policy| policy.spec.suspension.covers(&member.id)) {
        Some(WaitReason::Suspended)
    } else if let Some(task) = purging {
        Some(WaitReason::AwaitingRemoval(task.from_cluster.clone()))
    } else {
        locked.cloned().map(WaitReason::Locked)
    };
    // The gate allows it, once it knows the live copy.
    let may_recreate = manifest.wants_recreate && kinds::tier(&claimed.key.identity.kind) != kinds::Tier::Containers;
    let recreate = if may_recreate { Recreate::NeedsApproval } else { Recreate::Never };
    Work { manifest, at: claimed.template.origin.at.clone(), hold, recreate, vault: template.vault.clone() }
}
