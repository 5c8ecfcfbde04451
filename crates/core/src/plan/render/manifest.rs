//! Making one manifest from its key: the count, variables, overrides, and Flotilla's own marks, in that order.

use std::sync::Arc;

use serde_json::Value;

use super::key::{RenderInput, RenderKey};
use super::overrides::{self, Log};
use crate::api::identity::GroupKind;
use crate::api::marks::{self, Stamp};
use crate::api::prerequisite::Prerequisite;
use crate::api::selector::best_match;
use crate::api::variables::{self, Variables};
use crate::desired::Template;
use crate::digest::Digest;
use crate::json::{annotation, is_blank, items, label, map_at, remove_key, text};
use crate::plan::catalog::claim::Claimed;
use crate::plan::engine::{Reads, Remark};
use crate::plan::interpret::report_unanswered;
use crate::plan::schedule::Failure;
use crate::plan::work::Manifest;
use crate::problem::{Code, Problem};
use crate::vault::{self, Cause};

#[derive(Clone, PartialEq)]
pub struct Made {
    pub manifest: Arc<Manifest>,
    /// What `/spec/replicas` is in the end.
    pub replicas: Option<u32>,
    /// Warnings carry line numbers, which no key covers, so such a manifest is made again each time.
    pub has_warnings: bool,
}

/// `None` if it cannot be made just now. The cause is then reported for `subject`.
pub fn make(cx: &Reads, subject: &Claimed, input: RenderInput, key: &RenderKey) -> Option<Made> {
    let RenderInput { claimed, template, cluster } = input;
    let mut object = template.object.parse();
    if let Some(replicas) = key.replicas {
        match cx.interpreter().revise(&object, replicas.count, replicas.is_share) {
            Ok(revised) => object = revised,
            Err(unanswered) => {
                report_unanswered(cx, subject, unanswered);
                return None;
            }
        }
    }
    if variables::is_opted_in(&object)
        && let Err(cause) = Variables::of(cluster).expand(&mut object)
    {
        subject.fail(cx, Code::MissingVariable, cause, "give the Cluster that field, label or annotation");
        return None;
    }
    if let Some(completions) = key.completions {
        map_at(&mut object, &["spec"]).insert("completions".into(), completions.into());
    }
    map_at(&mut object, &["metadata", "annotations"]);
    let labels = key.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into()));
    map_at(&mut object, &["metadata", "labels"]).extend(labels);

    let mut log = Log { changes: cx.is_explained(&subject.key.identity).then(Vec::new), ..Log::default() };
    if let Err(problem) = overrides::apply(&mut object, &claimed.override_policies(), cluster, &mut log) {
        let cause = format!("{} (the template is at {})", problem.cause, template.origin.at);
        subject.report(cx, Problem { cause, ..problem });
        return None;
    }
    // The scheduler refuses a template that is written as an Indexed Job, but does not see overrides.
    let is_part = key.completions.is_some_and(|share| template.object["spec"]["completions"] != share);
    if is_part
        && object["spec"]["completionMode"] == "Indexed"
        && template.object["spec"]["completionMode"] != "Indexed"
    {
        let failure = Failure::IndexedJob;
        subject.fail(
            cx,
            Code::CannotDivide,
            format_args!("an override makes it Indexed, and {failure}"),
            failure.hint(),
        );
        return None;
    }
    for path in strip(&mut object, &claimed.template) {
        let cause = format!("{}: {path} is not sent to members", subject.key);
        let hint = "remove it; each cluster sets its own";
        log.warnings.push(Problem::warning(Code::FieldDropped, &template.origin.locate(path), cause, hint));
    }
    if let Some(changes) = log.changes {
        cx.remark(&subject.key, Remark::FieldChanges { cluster: cluster.name.clone(), changes });
    }
    let has_warnings = !log.warnings.is_empty();
    for warning in log.warnings {
        subject.report(cx, warning);
    }
    let replicas = object["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok());
    Some(Made { manifest: Arc::new(finish(cx, template, object, key)), replicas, has_warnings })
}

/// Removes what belongs to the cluster that a manifest was exported from. Returns the fields that may have been meant.
fn strip(object: &mut Value, template: &Template) -> Vec<&'static str> {
    let mut meant = Vec::new();
    remove_key(object, "", "status");
    let assigned = "uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds \
        managedFields selfLink";
    for field in assigned.split_whitespace() {
        remove_key(object, "/metadata", field);
    }
    // Nothing in a chart is exported.
    if template.part.is_none() {
        remove_key(object, "/metadata", "ownerReferences");
        if remove_key(object, "/metadata", "finalizers").is_some_and(|list| !items(&list).is_empty()) {
            meant.push("metadata.finalizers");
        }
    }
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
        ("", "Service") if object["spec"]["clusterIP"] == "" => {
            remove_key(object, "/spec", "clusterIP");
            remove_key(object, "/spec", "clusterIPs");
        }
        ("", "Service") if object["spec"]["clusterIP"].is_string() && template.part.is_none() => {
            meant.extend(strip_exported_addresses(object, &template.object.parse()));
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

/// If the Service was exported from a cluster, removes the addresses that it had there. One that an override has set
/// stays. Returns the field to warn of.
fn strip_exported_addresses(service: &mut Value, written: &Value) -> Option<&'static str> {
    let server_fields = ["uid", "resourceVersion", "creationTimestamp", "managedFields"];
    let is_export = server_fields.iter().any(|field| !is_blank(&written["metadata"][*field]));
    if !is_export || service["spec"]["clusterIP"] == "None" {
        return None;
    }
    if service["spec"]["clusterIPs"] == written["spec"]["clusterIPs"] {
        remove_key(service, "/spec", "clusterIPs");
    }
    if service["spec"]["clusterIP"] != written["spec"]["clusterIP"] {
        return None;
    }
    remove_key(service, "/spec", "clusterIP");
    remove_key(service, "/spec", "clusterIPs");
    Some("spec.clusterIP")
}

/// Adds our marks, and reads what the member needs to know without parsing the manifest.
fn finish(cx: &Reads, template: &Template, mut object: Value, key: &RenderKey) -> Manifest {
    let ignoring = cx.settings().ignored_fields.iter().filter(|i| best_match(&i.resource_selectors, &object).is_some());
    let mut ignored: Vec<String> = ignoring.flat_map(|ignored| ignored.paths.clone()).collect();
    if label(&object, marks::KARMADA_RETAIN_REPLICAS) == Some("true") {
        ignored.push("/spec/replicas".into());
    }
    let overwrite = match annotation(&object, marks::KARMADA_CONFLICT_RESOLUTION) {
        Some("overwrite") => true,
        Some("abort") => false,
        _ => key.overwrite,
    };
    let has_ttl = template.identity.kind.is_job() && !object["spec"]["ttlSecondsAfterFinished"].is_null();
    let run_digest = has_ttl.then(|| match key.stamp.change.as_str() {
        "" => Digest::of(&object["spec"]),
        change => Digest::of(&(&object["spec"], change)),
    });
    map_at(&mut object, &["metadata", "labels"]).insert(marks::FLEET.into(), cx.fleet().name.as_str().into());
    let may_have_masks = !template.vault.is_empty();
    let [is_sealed, is_generated] =
        [Cause::Sealed, Cause::Random].map(|cause| may_have_masks && !vault::pointers(&object, cause).is_empty());
    let stamp = Stamp { hidden: is_sealed || is_generated, ..key.stamp.clone() };
    let annotations = map_at(&mut object, &["metadata", "annotations"]);
    if key.preserve {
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
        after: key.stamp.after.iter().filter_map(|text| Prerequisite::parse(text, "")).collect(),
        digest,
        api_version: text(&object["apiVersion"]).into(),
        wants_recreate: annotation(&object, marks::RECREATE) == Some("true"),
        ignored,
        overwrite,
        run_digest,
    }
}
