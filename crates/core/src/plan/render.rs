//! Each cluster's final manifests. Clusters with the same inputs share one, and so do successive plans.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::claim::{Entry, Held, Index, Source, State};
use super::fleet::Fleet;
use super::memo::PlanCache;
use super::overrides::{self, Log};
use super::{Inputs, Plan, Recreate, WaitReason, Work, failover, parts, schedule};
use crate::api::identity::GroupKind;
use crate::api::kinds;
use crate::api::marks::{self, Stamp};
use crate::api::prerequisite::Prerequisite;
use crate::api::propagation::PurgeMode;
use crate::api::release::{Hook, is_kept};
use crate::api::selector::best_match;
use crate::api::variables::{self, Variables};
use crate::desired::{ClusterRender, Template};
use crate::digest::Digest;
use crate::interpret::{Dependency, Unanswered, Workload};
use crate::json::{annotation, items, label, map_at, remove_key, text};
use crate::problem::{Code, Problem};
use crate::vault::{self, Cause, Locked};

/// What the interpreter says of a template.
#[derive(PartialEq)]
pub struct Facts {
    pub workload: Option<Workload>,
    /// Asked for only if its policy propagates them.
    pub dependencies: Option<Vec<Dependency>>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Text is a tenth the size of a parsed value.
    json: Box<str>,
    pub digest: Digest,
    pub api_version: String,
    /// Fields that are set at creation and then left to the member.
    pub ignored: Vec<String>,
    pub overwrite: bool,
    pub wants_recreate: bool,
    /// For a Job with a TTL, what would have to change for it to run again.
    pub run_digest: Option<Digest>,
    /// It has masks for values from encrypted files.
    pub is_sealed: bool,
    /// It has masks for values that a chart makes at random.
    pub is_generated: bool,
    pub after: Vec<Prerequisite>,
}

impl std::fmt::Debug for Manifest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "manifest {}", self.digest.short())
    }
}

impl Manifest {
    /// Its text with one more field in `metadata`, which spares parsing it.
    pub fn text_with(&self, field: &str) -> Option<String> {
        #[derive(Deserialize)]
        struct Outline<'a> {
            #[serde(borrow)]
            metadata: &'a serde_json::value::RawValue,
        }
        let metadata = serde_json::from_str::<Outline>(&self.json).ok()?.metadata.get().strip_prefix('{')?;
        let (before, after) = self.json.split_at(metadata.as_ptr() as usize - self.json.as_ptr() as usize);
        Some(format!("{before}{field},{after}"))
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

/// What decides a manifest wherever its replicas are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Basics {
    template: Digest,
    file: Arc<str>,
    rules: Vec<(Digest, Option<usize>)>,
    variables: Option<Digest>,
}

impl Basics {
    pub fn of(form: &Template, Source { template, overrides, cluster }: &Source) -> Self {
        let has_variables = variables::is_opted_in(&form.object) || overrides.iter().any(|policy| policy.has_variables);
        let rules = overrides
            .iter()
            .flat_map(|policy| overrides::rules_for(policy, cluster).map(|rule| (policy.digest, rule.index)));
        let variables = has_variables.then(|| Variables::of(cluster).digest());
        Self { template: form.digest, file: template.file.clone(), rules: rules.collect(), variables }
    }
}

/// Everything that decides a manifest, except what [`PlanCache::begin`] checks.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Recipe {
    basics: Basics,
    /// The count to write, and whether it is a share.
    replicas: Option<(u32, bool)>,
    completions: Option<u64>,
    stamp: Stamp,
    labels: BTreeMap<String, String>,
    overwrite: bool,
    preserve: bool,
}

pub fn render_all<'a>(
    inputs: &Inputs<'a>,
    fleet: &Fleet<'a>,
    entries: &mut [Entry<'a>],
    memo: &mut PlanCache,
    plan: &mut Plan,
) {
    let index = Index::new(&inputs.desired.overrides, |spec| &spec.resource_selectors);
    for variants in entries.chunk_by_mut(|a, b| a.key.identity == b.key.identity) {
        let clashes = check_variants(variants);
        for entry in variants.iter_mut().filter(|entry| matches!(entry.state, State::Bound | State::Unclaimed)) {
            entry.untouched.extend(clashes.iter().cloned());
            let overrides: Rc<[_]> = index.candidates(entry.template).into();
            let completions = divide_completions(entry);
            for name in entry.homes().filter(|name| !entry.untouched.contains(*name)).cloned().collect::<Vec<_>>() {
                let Some(member) = fleet.get(&name).filter(|member| member.twin.is_none()) else { continue };
                let source = match entry.held.get(&name) {
                    None => Source { template: entry.template, overrides: overrides.clone(), cluster: member.cluster },
                    Some(Held::At(source)) => source.clone(),
                    Some(_) => {
                        entry.untouched.insert(name);
                        continue;
                    }
                };
                let Some(form) = source.template.template_for_cluster(&name) else {
                    parts::report_unrendered(entry, &name);
                    entry.untouched.insert(name);
                    continue;
                };
                parts::trace_values(&index, entry, member.cluster);
                let recipe = recipe(entry, form, &source, completions.get(&name).copied());
                let known = memo.manifests.get(&recipe).filter(|_| entry.trace.is_none());
                let manifest = known.or_else(|| render_and_report(inputs, entry, &source, recipe, memo, plan));
                match (manifest, plan.clusters.get_mut(&name)) {
                    (Some(manifest), Some(cluster)) => {
                        cluster
                            .work_set
                            .works
                            .entry(entry.key.identity.clone())
                            .or_insert(work(inputs, entry, form, &name, manifest));
                    }
                    _ => drop(entry.untouched.insert(name)),
                }
            }
        }
    }
}

/// The clusters that would get two different variants, or two shares of one.
fn check_variants(variants: &mut [Entry]) -> BTreeSet<String> {
    let mut clashes = BTreeSet::new();
    for later in 1..variants.len() {
        let (earlier, [entry, ..]) = variants.split_at_mut(later) else { continue };
        for other in earlier
            .iter()
            .filter(|other| other.template.digest != entry.template.digest || other.divided || entry.divided)
            .collect::<Vec<_>>()
        {
            let shared: Vec<_> = entry.homes().filter(|name| other.homes().any(|n| n == *name)).cloned().collect();
            if !shared.is_empty() {
                let cause = format!("{} would also get the variant at {}", shared.join(", "), other.template.origin.at);
                entry.fail(Code::VariantClash, cause, "make the two policies choose different clusters");
                clashes.extend(shared);
            }
        }
    }
    clashes
}

fn divide_completions(entry: &Entry) -> BTreeMap<String, u64> {
    let is_divided_job = entry.divided && entry.key.identity.kind.is_job() && entry.binding.spec.replicas > 0;
    let Some(total) = is_divided_job.then(|| entry.template.object["spec"]["completions"].as_u64()).flatten() else {
        return BTreeMap::new();
    };
    let targets = &entry.binding.spec.clusters;
    let clusters: Vec<_> = targets.iter().map(|target| (target.name.as_str(), u64::from(target.replicas), 0)).collect();
    targets
        .iter()
        .map(|target| target.name.clone())
        .zip(schedule::apportion(&entry.key.identity, &clusters, total))
        .collect()
}

fn recipe(entry: &Entry, form: &Template, source: &Source, completions: Option<u64>) -> Recipe {
    let cluster = source.cluster;
    let (spec, target) = (&entry.binding.spec, entry.binding.target(&cluster.name));
    // A count from the status store never exceeds what Git asks for.
    let replicas =
        target.zip(entry.replicas()).map(|(target, all)| if entry.divided { target.replicas.min(all) } else { all });
    // A chart's own count for this cluster stands, unless the workload is divided.
    let (part, release) = (source.template.part.as_ref(), source.template.release_name());
    let scaled =
        || entry.template.template_for_cluster(&cluster.name)?.object["spec"]["replicas"].as_u64()?.try_into().ok();
    let replicas = replicas
        .filter(|_| entry.divided || part.is_none())
        .or_else(|| entry.held.get(&cluster.name).and(replicas).and_then(|_| scaled()));
    let kept =
        spec.moving.as_ref().and_then(|moving| moving.from.get(&cluster.name).copied()).filter(|_| entry.divided);
    let mut stamp = Stamp { path: spec.path.clone(), dependency: target.is_none(), release, kept, ..Stamp::default() };
    stamp.after = source.template.prerequisites().map(|prerequisite| prerequisite.to_string()).collect();
    if let Some(part) = part.filter(|_| Hook::of(&form.object).is_some()) {
        let render = part.render_on(&cluster.name).and_then(ClusterRender::done);
        stamp.change = render.map(|render| render.output.short()).unwrap_or_default();
    }
    let is_rerun = !stamp.change.is_empty() && form.identity.kind.runs_once();

    if entry.stateful && target.is_some() {
        stamp.replicas = replicas.filter(|_| entry.divided);
        stamp.placement = spec.placement_digest.clone();
        stamp.affinity = entry.binding.status.affinity_name.clone();
        stamp.template = spec.template_digest.clone();
        stamp.rebalancers = spec.rebalancers.clone();
    }
    Recipe {
        basics: Basics::of(form, source),
        replicas: replicas.map(|replicas| (kept.unwrap_or(replicas), entry.divided)),
        completions,
        stamp,
        labels: failover::inherited_labels(entry),
        // Only its own annotation can have a Namespace adopted.
        overwrite: entry.overwrite && !entry.key.identity.kind.is_namespace(),
        // A hook must be deleted to run again.
        preserve: !is_rerun && (entry.preserve || part.is_some() && is_kept(&form.object)),
    }
}

fn render_and_report(
    inputs: &Inputs,
    entry: &mut Entry,
    Source { template, overrides: candidates, cluster }: &Source,
    recipe: Recipe,
    memo: &mut PlanCache,
    plan: &mut Plan,
) -> Option<Arc<Manifest>> {
    let template = template.template_for_cluster(&cluster.name)?;
    let written = template.object.parse();
    let revised = recipe.replicas.map(|(count, is_share)| inputs.interpreter.revise(&written, count, is_share));
    let mut object = match revised.unwrap_or(Ok(written)) {
        Ok(object) => object,
        Err(unanswered) => {
            match unanswered {
                Unanswered::Pending => plan.pending = true,
                Unanswered::Failed(cause) => {
                    entry.fail(Code::InterpreterFailed, cause, "its copies stay as they are until this is fixed")
                }
            }
            return None;
        }
    };
    if let Some(Err(cause)) = variables::is_opted_in(&object).then(|| Variables::of(cluster).expand(&mut object)) {
        entry.fail(Code::MissingVariable, cause, "give the Cluster that field, label or annotation");
        return None;
    }
    if let Some(completions) = recipe.completions {
        map_at(&mut object, &["spec"]).insert("completions".into(), completions.into());
    }
    map_at(&mut object, &["metadata", "annotations"]);
    map_at(&mut object, &["metadata", "labels"])
        .extend(recipe.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
    let mut log = Log { changes: entry.trace.as_ref().map(|_| Vec::new()), ..Log::default() };
    if let Err(problem) = overrides::apply(&mut object, candidates, cluster, &mut log) {
        let cause = format!("{} (the template is at {})", problem.cause, template.origin.at);
        entry.problems.push(Problem { cause, ..problem }.about(&entry.key.identity));
        return None;
    }
    for path in strip(&mut object) {
        let cause = format!("{}: {path} is not sent to members", entry.key);
        log.warnings.push(
            Problem::warning(
                Code::FieldDropped,
                &template.origin.locate(path),
                cause,
                "remove it; each cluster sets its own",
            )
            .about(&entry.key.identity),
        );
    }
    let manifest = Arc::new(finish(inputs, template, object, &recipe));
    if let Some((trace, changes)) = entry.trace.as_mut().zip(log.changes) {
        trace.changes.insert(cluster.name.clone(), changes);
    }
    // Warnings carry line numbers, which no digest covers.
    if log.warnings.is_empty() {
        memo.manifests.put(recipe, manifest.clone());
    }
    entry.problems.append(&mut log.warnings);
    Some(manifest)
}

/// Removes what belongs to the cluster that a manifest was exported from. Returns the fields that may have been meant.
fn strip(object: &mut Value) -> Vec<&'static str> {
    let mut meant = Vec::new();
    remove_key(object, "", "status");
    let assigned = "uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds \
        managedFields selfLink ownerReferences";
    for field in assigned.split_whitespace() {
        remove_key(object, "/metadata", field);
    }
    meant.extend(
        remove_key(object, "/metadata", "finalizers")
            .filter(|list| !items(list).is_empty())
            .map(|_| "metadata.finalizers"),
    );
    let mut annotations = vec![marks::DIGEST, marks::STAMP];
    match GroupKind::of(object).pair() {
        ("apps", "Deployment") => {
            annotations.extend(["deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history"])
        }
        ("batch", "Job") if object["spec"]["manualSelector"] != true => {
            for key in
                ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"]
            {
                remove_key(object, "/spec/template/metadata/labels", key);
                remove_key(object, "/spec/selector/matchLabels", key);
            }
        }
        ("", "Service") if object["spec"]["clusterIP"].as_str().is_some_and(|address| address != "None") => {
            meant.extend(
                remove_key(object, "/spec", "clusterIP").filter(|address| address != "").map(|_| "spec.clusterIP"),
            );
            remove_key(object, "/spec", "clusterIPs");
        }
        ("", "ServiceAccount") => {
            let prefix = format!("{}-token-", text(&object["metadata"]["name"]));
            if let Some(Value::Array(secrets)) = object.get_mut("secrets") {
                secrets.retain(|secret| !text(&secret["name"]).starts_with(&prefix));
            }
        }
        ("", "Secret") if object["type"] == "kubernetes.io/service-account-token" => {
            annotations.push("kubernetes.io/service-account.uid");
            remove_key(object, "", "data");
        }
        ("", "PersistentVolumeClaim") => annotations.push("volume.kubernetes.io/selected-node"),
        _ => {}
    }
    for key in annotations {
        remove_key(object, "/metadata/annotations", key);
    }
    meant
}

/// Adds our marks, and reads what the member needs to know without parsing the manifest.
fn finish(inputs: &Inputs, template: &Template, mut object: Value, recipe: &Recipe) -> Manifest {
    let ignoring =
        inputs.desired.fleet.ignored_fields.iter().filter(|i| best_match(&i.resource_selectors, &object).is_some());
    let mut ignored: Vec<String> = ignoring.flat_map(|ignored| ignored.paths.clone()).collect();
    if label(&object, marks::KARMADA_RETAIN_REPLICAS) == Some("true") {
        ignored.push("/spec/replicas".into());
    }
    let overwrite = match annotation(&object, marks::KARMADA_CONFLICT_RESOLUTION) {
        Some("overwrite") => true,
        Some("abort") => false,
        _ => recipe.overwrite,
    };
    let has_ttl = template.identity.kind.is_job() && !object["spec"]["ttlSecondsAfterFinished"].is_null();
    let run_digest = has_ttl.then(|| match recipe.stamp.change.as_str() {
        "" => Digest::of(&object["spec"]),
        change => Digest::of(&(&object["spec"], change)),
    });
    map_at(&mut object, &["metadata", "labels"]).insert(marks::FLEET.into(), inputs.options.fleet.as_str().into());
    let may_have_masks = !template.vault.is_empty();
    let [is_sealed, is_generated] =
        [Cause::Sealed, Cause::Random].map(|cause| may_have_masks && !vault::pointers(&object, cause).is_empty());
    let stamp = Stamp { hidden: is_sealed || is_generated, ..recipe.stamp.clone() };
    let annotations = map_at(&mut object, &["metadata", "annotations"]);
    if recipe.preserve {
        annotations.insert(marks::PRUNE.into(), "disabled".into());
    }
    if stamp != Stamp::default() {
        annotations.insert(marks::STAMP.into(), serde_json::json!(stamp).to_string().into());
    }
    let digest = Digest::of(&object);
    map_at(&mut object, &["metadata", "annotations"]).insert(marks::DIGEST.into(), digest.to_string().into());
    Manifest {
        is_sealed,
        is_generated,
        json: object.to_string().as_str().into(),
        after: recipe.stamp.after.iter().filter_map(|text| Prerequisite::parse(text, "")).collect(),
        digest,
        api_version: text(&object["apiVersion"]).into(),
        wants_recreate: annotation(&object, marks::RECREATE) == Some("true"),
        ignored,
        overwrite,
        run_digest,
    }
}

fn work(inputs: &Inputs, entry: &mut Entry, form: &Template, cluster: &str, manifest: Arc<Manifest>) -> Work {
    let purging = entry.binding.spec.graceful_eviction_tasks.iter().find(|task| task.purge_mode == PurgeMode::Directly);
    let is_suspended = entry.policy.is_some_and(|policy| policy.spec.suspension.covers(cluster));
    let hold = is_suspended
        .then_some(WaitReason::Suspended)
        .or(purging.map(|task| WaitReason::AwaitingRemoval(task.from_cluster.clone())));
    // Offline, a missing key is the ordinary case.
    let locked = form.vault.locked.clone().filter(|locked| {
        (manifest.is_sealed || manifest.is_generated) && (inputs.options.online || *locked != Locked::NoKey)
    });
    if let Some(locked) = &locked {
        entry.fail(
            Code::SecretLocked,
            locked,
            "give a key that fits with --sops-age-key-file; until then its copies stay as they are",
        );
    }
    let hold = hold.or(locked.map(WaitReason::Locked));
    let kind = &entry.key.identity.kind;
    // The gate allows it, once it knows the live copy.
    let may_recreate = manifest.wants_recreate && kinds::tier(kind) != kinds::Tier::Containers;
    let recreate = if may_recreate { Recreate::NeedsApproval } else { Recreate::Never };
    Work { manifest, at: entry.template.origin.at.clone(), hold, recreate, vault: form.vault.clone() }
}
