//! The claims that Kubernetes deletes when a StatefulSet with `whenScaled: Delete` loses replicas.

use std::ops::Range;

use serde_json::Value;

use super::observed::ObservedObject;
pub use super::observed::claimed_ordinals;
use super::work::Work;
use crate::api::approval::Collateral;
use crate::api::identity::Identity;
use crate::json::{items, map_at, text};

/// What goes when `work` is written over `copy`.
pub(super) fn lost_by(identity: &Identity, copy: &ObservedObject, work: &Work) -> Collateral {
    let Some(running) = &copy.claimed_ordinals else { return Collateral::default() };
    let mut wanted = work.manifest.object();
    let is_count_ignored = work.manifest.ignored.iter().any(|pointer| pointer == "/spec/replicas");
    let has_no_count = wanted["spec"]["replicas"].is_null() && copy.digest == Some(work.manifest.digest);
    if is_count_ignored || has_no_count {
        map_at(&mut wanted, &["spec"]).insert("replicas".into(), running.end.saturating_sub(running.start).into());
    }
    lost_claims(identity, running, &wanted)
}

/// What goes when a StatefulSet that has the `running` ordinals becomes `wanted`.
pub fn lost_claims(identity: &Identity, running: &Range<u64>, wanted: &Value) -> Collateral {
    let deletes = wanted["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete";
    let Some(kept) = claimed_ordinals(wanted).filter(|_| deletes) else { return Collateral::default() };
    let below = running.start..running.end.min(kept.start);
    let above = running.start.max(kept.end)..running.end;
    let replicas = below.end.saturating_sub(below.start) + above.end.saturating_sub(above.start);
    let templates = items(&wanted["spec"]["volumeClaimTemplates"]);
    let names = below.chain(above).flat_map(|ordinal| {
        templates.iter().map(move |template| {
            let name = format!("{}-{}-{ordinal}", text(&template["metadata"]["name"]), identity.name);
            Identity::new("v1", "PersistentVolumeClaim", &identity.namespace, &name).to_string()
        })
    });
    Collateral {
        count: (replicas as usize).saturating_mul(templates.len()),
        names: names.take(Collateral::SHOWN_NAMES).collect(),
        ..Collateral::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// Of the ordinals 0 to 2.
    fn lost(when_scaled: &str, first: u64, replicas: Option<u64>) -> String {
        let wanted = json!({"kind": "StatefulSet", "spec": {
            "replicas": replicas,
            "ordinals": {"start": first},
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        }});
        let lost = lost_claims(&Identity::new("apps/v1", "StatefulSet", "shop", "db"), &(0..3), &wanted);
        lost.to_string().replace("PersistentVolumeClaim shop/", "")
    }

    #[test]
    fn each_ordinal_that_ends_loses_its_claims() {
        assert_eq!(lost("Delete", 0, Some(2)), "data-db-2");
        assert_eq!(lost("Delete", 0, None), "data-db-1, data-db-2");
        assert_eq!(lost("Delete", 1, Some(3)), "data-db-0");
        assert_eq!(lost("Delete", 9, Some(3)), "data-db-0, data-db-1, data-db-2");
        assert_eq!([lost("Retain", 0, Some(2)), lost("Delete", 0, Some(4))], ["", ""]);
    }
}
