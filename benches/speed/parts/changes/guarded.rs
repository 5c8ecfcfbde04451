//! Changes made while something waits: for a rollout's stage, for approval, or for a freeze to end.
//!
//! Each checks that the wait was real. All but the freeze of a member end it, so that it slows no other kind.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::edits;
use super::session::{Session, deployment_path, live_object};
use crate::arrivals::ADDED;
use crate::members::answer;
use crate::repository::File;
use crate::runtime::RUNTIME;
use crate::workload::{app_name, cluster_name, first_image, namespace_of, new_image};

const FIRST_MEMBER: Range<usize> = 0..1;
const OTHER_MEMBERS: Range<usize> = 1..3;
const ALL_MEMBERS: Range<usize> = 0..3;

pub fn add_apps(session: &mut Session) -> Result<()> {
    let added = session.added;
    for app in [added.staged, added.frozen] {
        let file = session.fleet.workload.app_file(app, &first_image());
        session.push(&file)?;
        session.both_kinds_seen(&[ADDED, &app_name(app)])?;
    }
    session.push(&protected_file(added.protected))?;
    session.config_maps_seen(&[ADDED, &app_name(added.protected)])?;
    report_healthy(session, added.staged, ALL_MEMBERS)?;
    session.push(&canary_policy(added.staged)).map(drop)
}

/// No ref moves for this step, so the time runs from the canary's report of health until the others have the image.
pub fn rollout_step(session: &mut Session) -> Result<Duration> {
    let app = session.added.staged;
    let image = new_image();
    let file = session.fleet.workload.app_file(app, &image);
    session.push(&file)?;
    session.seen_on_first_member(&[&image])?;
    session.wait_until_quiet()?;
    ensure_lacking(session, app, &image, OTHER_MEMBERS)?;
    report_healthy(session, app, FIRST_MEMBER)?;
    let healthy = Instant::now();
    let arrived = session.seen_on_other_members(&[&image])?;
    report_healthy(session, app, OTHER_MEMBERS)?;
    wait_for_rollouts(session, 0)?;
    Ok(arrived - healthy)
}

pub fn image_while_held(session: &mut Session) -> Result<Duration> {
    let file = protected_file(session.added.protected);
    session.push_removal(&file.path)?;
    wait_for_held_deletions(session, 1)?;
    let time = edits::image(session)?;
    wait_for_held_deletions(session, 1)?;
    session.push(&file)?;
    wait_for_held_deletions(session, 0)?;
    Ok(time)
}

/// Another application's change waits behind the freeze meanwhile.
pub fn image_beside_freeze(session: &mut Session) -> Result<Duration> {
    let app = session.added.frozen;
    let freeze = freeze("RolloutPolicy", &format!("{{name: freeze, namespace: {}}}", namespace_of(app)), "{}");
    session.push(&freeze)?;
    let image = new_image();
    let file = session.fleet.workload.app_file(app, &image);
    session.push(&file)?;
    wait_for_rollouts(session, 1)?;
    let time = edits::image(session)?;
    ensure_lacking(session, app, &image, ALL_MEMBERS)?;
    session.push_removal(&freeze.path)?;
    session.deployments_seen(&[&image])?;
    wait_for_rollouts(session, 0)?;
    Ok(time)
}

/// Includes a first change, which marks every binding as behind on that member.
pub fn freeze_first_member(session: &mut Session) -> Result<()> {
    let affinity = format!("{{clusterNames: [{}]}}", cluster_name(0));
    session.push(&freeze("ClusterRolloutPolicy", "{name: freeze}", &affinity))?;
    image_past_frozen_member(session).map(drop)
}

pub fn image_past_frozen_member(session: &mut Session) -> Result<Duration> {
    let app = session.reused_app();
    let image = new_image();
    let file = session.fleet.workload.app_file(app, &image);
    let landed = session.push(&file)?;
    let arrived = session.seen_on_other_members(&[&image])?;
    ensure_lacking(session, app, &image, FIRST_MEMBER)?;
    Ok(arrived - landed)
}

fn wait_for_rollouts(session: &mut Session, under_way: usize) -> Result<()> {
    session.wait_for_metric(&format!("flotilla_rollouts{{state=\"under_way\"}} {under_way}"))
}

fn wait_for_held_deletions(session: &mut Session, held: usize) -> Result<()> {
    for cluster in ALL_MEMBERS.map(cluster_name) {
        session.wait_for_metric(&format!("flotilla_held_prunes{{cluster=\"{cluster}\"}} {held}"))?;
    }
    Ok(())
}

fn ensure_lacking(session: &Session, app: usize, image: &str, members: Range<usize>) -> Result<()> {
    for member in &session.fleet.members.all[members] {
        let has_image = live_object(member, &deployment_path(app))?.to_string().contains(image);
        ensure!(!has_image, "{} did not wait for its turn on {}", app_name(app), member.name);
    }
    Ok(())
}

/// Does what the members' controllers would.
fn report_healthy(session: &Session, app: usize, members: Range<usize>) -> Result<()> {
    let path = deployment_path(app);
    for member in &session.fleet.members.all[members] {
        let live = live_object(member, &path)?;
        let replicas = &live["spec"]["replicas"];
        let status = json!({"status": {
            "observedGeneration": live["metadata"]["generation"],
            "replicas": replicas,
            "updatedReplicas": replicas,
            "readyReplicas": replicas,
            "availableReplicas": replicas,
        }});
        let request = member.request(Method::PATCH, &format!("{path}/status"));
        let request = request.header("content-type", "application/merge-patch+json").body(status.to_string());
        RUNTIME.block_on(answer(request))?;
    }
    Ok(())
}

fn canary_policy(app: usize) -> File {
    let name = app_name(app);
    let namespace = namespace_of(app);
    let canary = cluster_name(0);
    let text = format!(
        "apiVersion: flotilla.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: {name}
  namespace: {namespace}
spec:
  resourceSelectors:
    - {{apiVersion: apps/v1, kind: Deployment, name: {name}}}
  stages:
    - {{name: canary, clusterAffinity: {{clusterNames: [{canary}]}}}}
    - {{name: rest}}
"
    );
    File { path: "canary.yaml".into(), text }
}

/// The window began at midnight, and lasts two days.
fn freeze(kind: &str, metadata: &str, affinity: &str) -> File {
    let today = jiff::Timestamp::now().strftime("%-d %-m").to_string();
    let text = format!(
        "apiVersion: flotilla.dev/v1alpha1
kind: {kind}
metadata: {metadata}
spec:
  windows:
    - {{kind: Deny, schedule: '0 0 {today} *', duration: 48h, clusterAffinity: {affinity}}}
"
    );
    File { path: "freeze.yaml".into(), text }
}

fn protected_file(app: usize) -> File {
    let name = app_name(app);
    let namespace = namespace_of(app);
    let text = format!(
        "apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
  namespace: {namespace}
  labels:
    resourcetemplate.karmada.io/deletion-protected: Always
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: {name}
  namespace: {namespace}
spec:
  resourceSelectors:
    - {{apiVersion: v1, kind: ConfigMap, name: {name}}}
"
    );
    File { path: "protected.yaml".into(), text }
}
