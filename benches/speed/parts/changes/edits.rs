//! Changes that go straight to the members. Each returns the time from the ref moving until all three have it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::session::{Session, config_map_path, deployment_path};
use crate::arrivals::{ADDED, DELETED, MODIFIED};
use crate::repository::File;
use crate::workload::{WEIGHTS, app_name, first_image, namespace_of, new_image};

pub fn image(session: &mut Session) -> Result<Duration> {
    let image = new_image();
    let file = session.fleet.workload.app_file(session.reused_app(), &image);
    let landed = session.push(&file)?;
    Ok(session.deployments_seen(&[&image])? - landed)
}

/// A whole application, in a folder and namespace that have others.
pub fn new_file(session: &mut Session) -> Result<Duration> {
    let neighbour = session.reused_app();
    let File { path, text } = session.fleet.workload.app_file(neighbour, &first_image());
    let name = format!("new-{:016x}", fastrand::u64(..));
    let renamed = |text: String| text.replace(&app_name(neighbour), &name);
    let landed = session.push(&File { path: renamed(path), text: renamed(text) })?;
    Ok(session.both_kinds_seen(&[ADDED, &name])? - landed)
}

pub fn removed_file(session: &mut Session) -> Result<Duration> {
    let app = session.fresh_app()?;
    let file = session.current_file(app)?;
    let landed = session.push_removal(&file.path)?;
    Ok(session.both_kinds_seen(&[DELETED, &app_name(app)])? - landed)
}

pub fn replica_count(session: &mut Session) -> Result<Duration> {
    let app = session.fresh_app()?;
    let file = replaced(session.current_file(app)?, "replicas: 6", "replicas: 12")?;
    time_scaling(session, app, &file, WEIGHTS.map(|weight| 2 * weight))
}

/// From divided to duplicated. Every member gains replicas, so none waits for another to be healthy.
pub fn policy(session: &mut Session) -> Result<Duration> {
    let app = session.fresh_app()?;
    let mut file = session.current_file(app)?;
    let (before, _) = file.text.split_once("Divided").context("the policy does not divide")?;
    file.text = format!("{before}Duplicated\n");
    time_scaling(session, app, &file, [6; 3])
}

fn time_scaling(session: &mut Session, app: usize, file: &File, replicas: [usize; 3]) -> Result<Duration> {
    let landed = session.push(file)?;
    let arrived = session.deployments_seen(&[MODIFIED, &app_name(app)])?;
    session.ensure_live(&deployment_path(app), "/spec/replicas", replicas.map(Into::into))?;
    Ok(arrived - landed)
}

pub fn new_override(session: &mut Session) -> Result<Duration> {
    let app = session.fresh_app()?;
    let name = app_name(app);
    let namespace = namespace_of(app);
    let image = new_image();
    let mut file = session.current_file(app)?;
    file.text += &format!(
        "---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: {name}
  namespace: {namespace}
spec:
  resourceSelectors:
    - {{apiVersion: apps/v1, kind: Deployment, name: {name}}}
  overrideRules:
    - overriders:
        plaintext:
          - {{path: /spec/template/spec/containers/0/image, operator: replace, value: '{image}'}}
"
    );
    let landed = session.push(&file)?;
    Ok(session.deployments_seen(&[&image])? - landed)
}

pub fn add_dependent_app(session: &mut Session) -> Result<()> {
    let file = dependent_file(session, "info")?;
    session.push(&file)?;
    session.both_kinds_seen(&[ADDED, &app_name(session.added.dependent)]).map(drop)
}

pub fn dependency(session: &mut Session) -> Result<Duration> {
    let app = session.added.dependent;
    let level = format!("level-{:016x}", fastrand::u64(..));
    let file = dependent_file(session, &level)?;
    let landed = session.push(&file)?;
    let arrived = session.config_maps_seen(&[MODIFIED, &app_name(app)])?;
    session.ensure_live(&config_map_path(app), "/data/LOG_LEVEL", [&*level; 3].map(Into::into))?;
    Ok(arrived - landed)
}

/// No policy selects this ConfigMap. It is on the members only because the Deployment refers to it.
fn dependent_file(session: &Session, log_level: &str) -> Result<File> {
    let app = session.added.dependent;
    let file = session.fleet.workload.app_file(app, &first_image());
    let selector = format!("    - {{apiVersion: v1, kind: ConfigMap, name: {}}}\n", app_name(app));
    let file = replaced(file, &selector, "  propagateDeps: true\n")?;
    replaced(file, "LOG_LEVEL: info", &format!("LOG_LEVEL: {log_level}"))
}

fn replaced(file: File, old: &str, new: &str) -> Result<File> {
    ensure!(file.text.contains(old), "{} lacks `{old}`", file.path);
    Ok(File { text: file.text.replace(old, new), ..file })
}
