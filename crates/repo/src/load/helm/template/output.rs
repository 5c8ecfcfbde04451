//! Reads what Helm has rendered.
//!
//! Returns the objects to deploy. Hooks that never run are left out. A chart that renders an invalid manifest, two
//! different objects of one name, or Flotilla's own configuration is refused.

use std::collections::BTreeMap;

use flotilla_core::api::identity::Identity;
use flotilla_core::api::release::{Hook, ReleaseSpec, merge_with_hook};
use flotilla_core::desired::config::is_config;
use flotilla_core::desired::manifest::{self, Manifest};
use flotilla_core::problem::Problem;
use flotilla_core::vault::Vault;
use flotilla_core::yaml;
use serde_json::Value;

use crate::load::helm::job::RenderJob;

pub type Objects = BTreeMap<Identity, Value>;

pub fn parse(output: &str, job: &RenderJob) -> Result<Objects, String> {
    let mut problems = Vec::new();
    let mut documents = yaml::read("", output.as_bytes(), &mut problems);
    documents.retain(|document| Hook::of(&document.value).is_none_or(|hook| ever_runs(&hook, &job.spec)));
    let manifests = manifest::from_documents(documents, Vault::default(), &mut problems);
    if let Some(Problem { at, cause, .. }) = problems.iter().find(|problem| problem.is_error()) {
        // Helm starts each document with a comment that names its template.
        let source = output.lines().take(at.line).filter_map(|line| line.strip_prefix("# Source: ")).last();
        return Err(format!("in what {} renders, {cause}", source.unwrap_or("the chart")));
    }

    let mut objects = Objects::new();
    for Manifest { object, .. } in manifests {
        let identity = Identity::of(&object);
        if is_config(&object) {
            return Err(format!("it renders {identity}, but only files can configure Flotilla"));
        }
        if let Some((twin, merged)) = merged_with_twin(&objects, &object, &job.name.namespace) {
            objects.remove(&twin);
            objects.insert(Identity::of(&merged), merged);
            continue;
        }
        let duplicate = objects.insert(identity.clone(), Value::clone(&object));
        if duplicate.is_some_and(|first| first != *object) {
            return Err(format!("it renders {identity} twice, differently"));
        }
    }
    Ok(objects)
}

/// For an object that is rendered both as a hook and not, the form that `objects` has already, and the two as one.
fn merged_with_twin(objects: &Objects, object: &Value, default_namespace: &str) -> Option<(Identity, Value)> {
    let own = Identity::of(object);
    // Only one of the two may state the release's namespace.
    let is_in_default = ["", default_namespace].contains(&&*own.namespace);
    let namespaces = if is_in_default { vec!["", default_namespace] } else { vec![&*own.namespace] };
    namespaces.into_iter().find_map(|namespace| {
        let twin = Identity { namespace: namespace.into(), ..own.clone() };
        let merged = merge_with_hook(objects.get(&twin)?, object)?;
        Some((twin, merged))
    })
}

fn ever_runs(hook: &Hook, spec: &ReleaseSpec) -> bool {
    hook.events.iter().any(|event| match event.as_str() {
        "pre-install" | "post-install" => !spec.install.disable_hooks,
        "pre-upgrade" | "post-upgrade" | "pre-rollback" | "post-rollback" => !spec.upgrade.disable_hooks,
        "pre-delete" | "post-delete" => !spec.uninstall.disable_hooks,
        _ => false,
    })
}
