//! What a chart is told of a cluster's APIs.
//!
//! Takes the planner's request and a way to render, and returns the render for that cluster. A chart is never told that
//! a group is absent when its discovery has only failed: that could drop an object, which would then be deleted.

use std::sync::Arc;

use flotilla_core::api::cluster::ClusterStatus;
use flotilla_core::api::identity::{GroupKind, group_of};
use flotilla_core::desired::{Progress, Render, RenderRequest};
use flotilla_core::json::text;

use super::chart::Chart;
use super::job::{Capabilities, RenderJob};

/// `job` has no capabilities yet.
pub fn render_for_cluster(
    mut job: RenderJob,
    request: &RenderRequest,
    render: impl Fn(RenderJob) -> Progress<Arc<Render>>,
) -> Progress<Arc<Render>> {
    // A chart that never looks at the cluster is rendered once for all clusters.
    if !job.uses_capabilities() {
        return render(job);
    }
    let mut capabilities = Capabilities {
        kubernetes_version: request.cluster.map(|cluster| cluster.kubernetes_version.clone()),
        api_versions: request.cluster.map(|cluster| served_apis(&job, cluster)).unwrap_or_default(),
    };
    for api in request.promised_apis {
        if !capabilities.api_versions.contains(api) {
            capabilities.api_versions.push(api.clone());
        }
    }
    let doubtful = request.cluster.map(|cluster| doubtful_groups(&job.chart, cluster)).unwrap_or_default();
    if let Some(first) = doubtful.first() {
        // An API that the chart registers itself is there, and a change to the chart may be what repairs it.
        let trial = match render(RenderJob { capabilities: Some(capabilities.clone()), ..job.clone() }) {
            Progress::Done(trial, _) => trial,
            Progress::Failed(_) => return not_known(first),
            unfinished => return unfinished,
        };
        for group in doubtful {
            let own = registered_versions(&trial, group);
            if own.is_empty() || own.iter().any(|api_version| may_ask_for_a_kind(&job.chart, api_version)) {
                return not_known(group);
            }
            capabilities.api_versions.extend(own);
        }
    }
    job.capabilities = Some(capabilities);
    render(job)
}

/// A group that the chart cannot ask for is left out, so that someone else's CRD does not have it rendered again.
fn served_apis(job: &RenderJob, cluster: &ClusterStatus) -> Vec<String> {
    let mut apis = Vec::new();
    let may_ask_for = |group: &str| job.chart.reads_all_apis || job.mentions(group);
    for api in cluster.apis.api_enablements.iter().filter(|api| may_ask_for(group_of(&api.group_version))) {
        apis.extend(api.resources.iter().map(|resource| format!("{}/{}", api.group_version, resource.kind)));
        apis.push(api.group_version.clone());
    }
    apis
}

/// The groups that the chart may ask for, and of which nothing is known.
fn doubtful_groups<'a>(chart: &Chart, cluster: &'a ClusterStatus) -> Vec<&'a str> {
    let is_served = |group: &str| cluster.apis.api_enablements.iter().any(|api| group_of(&api.group_version) == group);
    let unknown = cluster.apis.unknown_api_groups.iter().map(String::as_str);
    unknown.filter(|group| !is_served(group) && chart.mentions(group)).collect()
}

/// Each `group/version` of one group that the render has an APIService for.
fn registered_versions(render: &Render, group: &str) -> Vec<String> {
    let mut versions = Vec::new();
    for object in render.objects.iter().map(|manifest| &manifest.object) {
        let is_api_service = GroupKind::of(object).pair() == ("apiregistration.k8s.io", "APIService");
        if is_api_service && object["spec"]["group"] == group {
            versions.push(format!("{group}/{}", text(&object["spec"]["version"])));
        }
    }
    versions
}

/// An APIService does not say which kinds it serves.
fn may_ask_for_a_kind(chart: &Chart, api_version: &str) -> bool {
    ('A'..='Z').any(|initial| chart.mentions(&format!("{api_version}/{initial}")))
}

fn not_known(group: &str) -> Progress<Arc<Render>> {
    Progress::Failed(format!("the chart may ask for {group}, and it is not known whether the cluster serves that"))
}
