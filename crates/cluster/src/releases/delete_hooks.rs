//! Runs a release's delete hooks from its record, one at a time, since Git no longer has them.
//!
//! Each call takes one step and returns. The hooks get no fleet label, so nothing prunes one while it runs.

use flotilla_core::api::identity::Identity;
use flotilla_core::api::kinds::{Tier, tier};
use flotilla_core::api::marks;
use flotilla_core::api::release::Hook;
use flotilla_core::api::release_record::ReleaseRecord;
use flotilla_core::desired::Lookup;
use flotilla_core::digest::Digest;
use flotilla_core::interpret::has_finished;
use flotilla_core::json::{annotation, condition_holds, label, map_at, remove_key, text};
use flotilla_core::plan::Work;
use flotilla_core::vault::Locked;
use serde_json::Value;

use super::helm_storage::delete;
use super::lookup::path_of;
use crate::applier::for_the_wire;
use crate::client::{Api, ApiError, Call};

/// Annotation: the removal and the event that a hook was made for.
const RUN: &str = "flotilla.dev/delete-hook";
const TTL: &str = "ttlSecondsAfterFinished";

pub enum Step {
    /// Every hook of the event has succeeded.
    Done,
    Running,
    /// This hook has succeeded. It is to be added to the record's `ended` before the next step.
    Succeeded(String),
    /// With the cause, and how to have the hook run again.
    Failed(String, &'static str),
}

/// A hook's work as a record keeps it.
pub fn manifest(work: &Work) -> Result<Value, Locked> {
    let mut object = work.manifest.object();
    work.vault.reveal(&mut object).or_else(|locked| if work.manifest.is_sealed { Err(locked) } else { Ok(()) })?;
    remove_key(&mut object, "/metadata/labels", marks::FLEET);
    for mark in [marks::DIGEST, marks::STAMP] {
        remove_key(&mut object, "/metadata/annotations", mark);
    }
    Ok(for_the_wire(&Identity::of(&object), object))
}

pub async fn step(api: &Api, record: &ReleaseRecord, event: &str) -> Result<Step, ApiError> {
    let revision = record.revisions.first().map(|revision| revision.number);
    let run = Digest::of(&(&record.salt, revision, event)).short();
    let hooks = record.delete_hooks.objects.iter().filter_map(|object| Some((object, Hook::of(object)?)));
    let hooks: Vec<_> = hooks.filter(|(_, hook)| hook.runs_at(event)).collect();
    for (object, _) in &hooks {
        let key = format!("{event} {}", Identity::of(object));
        if !record.removal.ended.contains(&key) {
            return Ok(match run_hook(api, object, &run).await? {
                Step::Done => Step::Succeeded(key),
                Step::Failed(cause, hint) => Step::Failed(format!("the {event} hook {cause}"), hint),
                other => other,
            });
        }
    }
    // Later hooks may have needed the earlier ones, so these go last.
    let goes = |object: &Value, hook: &Hook| hook.deleted_on_success || !object["spec"][TTL].is_null();
    for (object, _) in hooks.iter().filter(|(object, hook)| goes(object, hook) && !holds_data(object)) {
        if let Some((path, Some(live))) = find(api, object).await?
            && annotation(&live, RUN) == Some(&run)
        {
            delete(api, &path, &live).await?;
        }
    }
    Ok(Step::Done)
}

fn holds_data(object: &Value) -> bool {
    let kind = Identity::of(object).kind;
    tier(&kind) == Tier::Containers || matches!(kind.pair(), ("", "PersistentVolumeClaim" | "PersistentVolume"))
}

/// The object's path and its live form. `None` if its kind is not served.
async fn find(api: &Api, object: &Value) -> Result<Option<(String, Option<Value>)>, ApiError> {
    let Identity { kind, namespace, name } = Identity::of(object);
    let lookup = Lookup::new(text(&object["apiVersion"]), &kind.kind, &namespace, &name);
    let Some(path) = path_of(api, &lookup).await? else { return Ok(None) };
    let live = api.find(&path).await?;
    Ok(Some((path, live)))
}

async fn run_hook(api: &Api, object: &Value, run: &str) -> Result<Step, ApiError> {
    let identity = Identity::of(object);
    let Some((path, live)) = find(api, object).await? else {
        return Ok(Step::Failed(format!("{identity} is of a kind that is not served"), "install its CRD"));
    };
    let runs_once = identity.kind.runs_once();
    if let Some(live) = live {
        if !live["metadata"]["deletionTimestamp"].is_null() {
            return Ok(Step::Running);
        }
        if annotation(&live, RUN) == Some(run) {
            return Ok(if runs_once { result(&identity, &live["status"]) } else { Step::Done });
        }
        let is_ours = label(&live, marks::FLEET) == Some(&api.access.fleet);
        let is_a_hook = annotation(&live, "helm.sh/hook").is_some();
        if !is_a_hook && is_ours && !runs_once {
            // The release has it as an ordinary object too.
            return Ok(Step::Done);
        }
        if !is_a_hook || !is_ours && label(&live, marks::FLEET).is_some() {
            return Ok(Step::Failed(format!("{identity} has the name of someone else's object"), "delete that"));
        }
        if runs_once {
            delete(api, &path, &live).await?;
            return Ok(Step::Running);
        }
    }
    let mut object = object.clone();
    // A Job that went before its result was seen would be run again.
    remove_key(&mut object, "/spec", TTL);
    map_at(&mut object, &["metadata", "annotations"]).insert(RUN.into(), run.into());
    match api.json(Call::apply(&path, &object)).await {
        Ok(_) => Ok(if runs_once { Step::Running } else { Step::Done }),
        // Its Namespace has gone with the release.
        Err(error) if error.code == 404 || error.details["causes"][0]["reason"] == "NamespaceTerminating" => {
            Ok(Step::Done)
        }
        Err(error) => Err(ApiError::with_code(error.code, format!("{identity}: {}", error.without_values()))),
    }
}

/// A failed hook stays whatever its delete policy says, so that it is not run again unasked.
fn result(identity: &Identity, status: &Value) -> Step {
    if !has_finished(status) {
        Step::Running
    } else if condition_holds(status, "Complete") || status["phase"] == "Succeeded" {
        Step::Done
    } else {
        Step::Failed(format!("{identity} failed"), "delete it to run it again")
    }
}
