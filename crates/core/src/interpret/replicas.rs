//! Reading and writing replica counts, for built-in kinds and for CRDs with a `scale` subresource.

use std::collections::BTreeMap;

use serde_json::Value;

use super::pod::{self, Requirements};
use crate::api::cluster::{Apis, Scale};
use crate::api::identity::GroupKind;
use crate::api::object::Head;
use crate::desired::Desired;
use crate::json::{map_at, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub replicas: u32,
    pub requirements: Requirements,
}

/// The `scale` subresources, by apiVersion and kind. A CRD in the repository overrules what members have installed.
pub fn scales<'a>(desired: &Desired, served: impl Iterator<Item = &'a Apis>) -> BTreeMap<(String, String), Scale> {
    let mut scales = BTreeMap::new();
    for api in served.flat_map(|apis| &apis.api_enablements) {
        for resource in &api.resources {
            if let Some(scale) = &resource.scale {
                scales.insert((api.group_version.clone(), resource.kind.clone()), scale.clone());
            }
        }
    }
    for crd in desired.templates.iter().filter(|template| template.identity.kind.is_crd()) {
        let kind = text(&crd.object["spec"]["names"]["kind"]);
        for (api_version, scale) in Scale::defined_by(&crd.object) {
            let key = (api_version, kind.to_owned());
            match scale {
                Some(scale) => scales.insert(key, scale),
                None => scales.remove(&key),
            };
        }
    }
    scales
}

/// The keys of a path such as `.spec.replicas`.
pub fn steps(path: &str) -> Vec<&str> {
    path.split('.').filter(|step| !step.is_empty()).take(32).collect()
}

fn count_path<'a>(kind: &GroupKind, scale: Option<&'a Scale>) -> Option<Vec<&'a str>> {
    match kind.pair() {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet") => Some(vec!["spec", "replicas"]),
        ("batch", "Job") => Some(vec!["spec", "parallelism"]),
        _ => scale.map(|scale| steps(&scale.spec_replicas_path)).filter(|steps| !steps.is_empty()),
    }
}

fn count_at(object: &Value, path: &[&str]) -> Result<Option<u32>, String> {
    let value = path.iter().fold(object, |value, step| &value[step]);
    let count = value.as_u64().and_then(|count| u32::try_from(count).ok());
    if count.is_some() || value.is_null() {
        Ok(count)
    } else {
        Err(format!("{} is {value}, not a whole number", path.join(".")))
    }
}

pub fn workload(object: &Value, scale: Option<&Scale>) -> Result<Option<Workload>, String> {
    let kind = GroupKind::of(object);
    if kind.pair() == ("", "Pod") {
        return Ok(Some(Workload { replicas: 1, requirements: pod::full_requirements(&object["spec"])? }));
    }
    let Some(path) = count_path(&kind, scale) else { return Ok(None) };
    let completions = if kind.is_job() { count_at(object, &["spec", "completions"])? } else { None };
    let replicas = count_at(object, &path)?.unwrap_or(1).min(completions.unwrap_or(u32::MAX));
    Ok(Some(Workload { replicas, requirements: pod::full_requirements(&object["spec"]["template"]["spec"])? }))
}

/// A Pod needs no writing: its one replica goes to one cluster.
pub fn can_revise(object: &impl Head, scale: Option<&Scale>) -> bool {
    let kind = GroupKind::of_head(object);
    kind.pair() == ("", "Pod") || count_path(&kind, scale).is_some()
}

pub fn revise(object: &Value, scale: Option<&Scale>, count: u32, create: bool) -> Value {
    let mut revised = object.clone();
    let Some(path) = count_path(&GroupKind::of(object), scale) else { return revised };
    let is_absent = count_at(object, &path) == Ok(None);
    if is_absent && !create {
        return revised;
    }
    if let Some((field, parents)) = path.split_last() {
        map_at(&mut revised, parents).insert((*field).into(), count.into());
    }
    revised
}
