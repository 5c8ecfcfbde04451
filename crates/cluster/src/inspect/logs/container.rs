//! The containers of a pod whose logs are wanted, and what a later look at the pod says about each.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use serde::Deserialize;
use serde_json::Value;

use crate::client::{collection_path, encode};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

#[derive(Clone)]
pub enum Containers {
    /// The one that kubectl would choose.
    Default,
    Named(String),
    All,
}

/// One run of one container. A restart begins another run, which has a log of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContainerRun {
    namespace: String,
    pub pod: String,
    pub container: String,
    pod_uid: String,
    restart_count: i32,
    /// A container that has not started has no log.
    pub has_started: bool,
}

/// What has become of a [`ContainerRun`].
pub(super) enum RunState {
    Running,
    /// The run is over, and is still the container's latest.
    Stopped,
    /// The next run has begun. The kubelet keeps this run's log as the previous one.
    Replaced,
    /// The pod is gone, or the container has restarted in a way that leaves this run's log out of reach.
    Gone,
}

/// The current run of each wanted container. An object that is not a Pod has none.
pub fn sources(pod: &Value, wanted: &Containers) -> Vec<ContainerRun> {
    let Ok(pod) = Pod::deserialize(pod) else { return Vec::new() };
    let is_wanted = |name: &str| match wanted {
        Containers::Default => default_container(&pod) == Some(name),
        Containers::Named(wanted) => name == wanted,
        Containers::All => true,
    };
    container_names(&pod).into_iter().filter(|name| is_wanted(name)).map(|name| ContainerRun::of(&pod, name)).collect()
}

impl ContainerRun {
    fn of(pod: &Pod, container: &str) -> Self {
        let status = status_of(pod, container);
        Self {
            namespace: pod.metadata.namespace.clone().unwrap_or_default(),
            pod: pod.metadata.name.clone().unwrap_or_default(),
            container: container.into(),
            pod_uid: pod.metadata.uid.clone().unwrap_or_default(),
            restart_count: status.map_or(0, |status| status.restart_count),
            has_started: status.is_some_and(has_started),
        }
    }

    pub(super) fn pod_path(&self) -> String {
        format!("{}/{}", collection_path("v1", "pods", &self.namespace), encode(&self.pod))
    }

    /// `pod` is whatever has this run's pod's name now.
    pub(super) fn state_in(&self, pod: &Pod) -> RunState {
        if pod.metadata.uid.as_ref() != Some(&self.pod_uid) {
            return RunState::Gone;
        }
        let status = status_of(pod, &self.container);
        let restarts_since = status.map_or(0, |status| status.restart_count).saturating_sub(self.restart_count);
        let is_running = status.is_some_and(is_running);
        // A kubelet that has just started can report a running container as not yet created.
        let is_unknown = !status.is_some_and(has_started) && !has_ended(pod);
        match restarts_since {
            0 if is_running || is_unknown => RunState::Running,
            0 => RunState::Stopped,
            1 if is_running => RunState::Replaced,
            _ => RunState::Gone,
        }
    }
}

fn container_names(pod: &Pod) -> Vec<&str> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let init = spec.init_containers.iter().flatten().map(|container| container.name.as_str());
    let regular = spec.containers.iter().map(|container| container.name.as_str());
    let ephemeral = spec.ephemeral_containers.iter().flatten().map(|container| container.name.as_str());
    init.chain(regular).chain(ephemeral).collect()
}

fn default_container(pod: &Pod) -> Option<&str> {
    if let Some(annotations) = &pod.metadata.annotations
        && let Some(name) = annotations.get(DEFAULT_CONTAINER)
    {
        return Some(name);
    }
    Some(&pod.spec.as_ref()?.containers.first()?.name)
}

fn status_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    let status = pod.status.as_ref()?;
    let lists = [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses];
    lists.into_iter().flatten().flatten().find(|status| status.name == container)
}

fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn has_started(status: &ContainerStatus) -> bool {
    let has_ended = status.state.as_ref().is_some_and(|state| state.terminated.is_some());
    let has_run_before = status.last_state.as_ref().is_some_and(|state| state.terminated.is_some());
    is_running(status) || has_ended || has_run_before
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_run_whose_state_the_kubelet_has_lost_goes_on_until_its_pod_ends() {
        let pod = |phase: &str, state: &str| {
            let container = json!({"name": "app", "restartCount": 0, "state": {state: {}}});
            let status = json!({"phase": phase, "containerStatuses": [container]});
            Pod::deserialize(json!({"metadata": {"uid": "1"}, "status": status})).unwrap()
        };
        let run = ContainerRun::of(&pod("Running", "running"), "app");
        assert!(matches!(run.state_in(&pod("Pending", "waiting")), RunState::Running));
        assert!(matches!(run.state_in(&pod("Failed", "waiting")), RunState::Stopped));
        assert!(matches!(run.state_in(&pod("Running", "terminated")), RunState::Stopped));
    }
}
