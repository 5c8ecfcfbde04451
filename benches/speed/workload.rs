//! The applications that are measured: each a file with a Deployment, a ConfigMap and a policy.

use crate::repository::File;

/// A folder is also a namespace.
pub const APPS_IN_A_FOLDER: usize = 100;
pub const WEIGHTS: [usize; 3] = [3, 2, 1];
/// The file that turns on the search cache.
pub const REGISTRY_PATH: &str = "search.yaml";

#[derive(Clone, Copy)]
pub enum Placement {
    /// Six replicas by [`WEIGHTS`], over three neighbouring clusters.
    Divided,
    Everywhere,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub apps: usize,
    pub clusters: usize,
    pub placement: Placement,
    /// A policy of one application selects by name, and any other by label. The number must divide [`APPS_IN_A_FOLDER`].
    pub apps_per_policy: usize,
}

pub fn cluster_name(index: usize) -> String {
    format!("member{}", index + 1)
}

pub fn app_name(app: usize) -> String {
    format!("app-{app:05}")
}

pub fn namespace_of(app: usize) -> String {
    format!("team-{:03}", app / APPS_IN_A_FOLDER)
}

pub fn first_image() -> String {
    "registry.example.com/app:1.0".into()
}

/// One that no earlier change has used.
pub fn new_image() -> String {
    format!("registry.example.com/app:{:016x}", fastrand::u64(..))
}

pub fn clusters_file(clusters: usize) -> File {
    let cluster = |index| {
        let name = cluster_name(index);
        format!(
            "---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: {name}
spec:
  syncMode: Push
"
        )
    };
    File { path: "clusters.yaml".into(), text: (0..clusters).map(cluster).collect() }
}

/// A Deployment and its ConfigMap.
pub fn templates(name: &str, namespace: &str, group: &str, image: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
  namespace: {namespace}
  labels:
    group: {group}
spec:
  replicas: 6
  selector:
    matchLabels:
      app: {name}
  template:
    metadata:
      labels:
        app: {name}
    spec:
      containers:
        - name: app
          image: {image}
          ports:
            - containerPort: 8080
          envFrom:
            - configMapRef:
                name: {name}
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
  namespace: {namespace}
  labels:
    group: {group}
data:
  SERVICE_NAME: {name}
  LOG_LEVEL: info
"
    )
}

impl Workload {
    pub fn on_three_members(apps: usize) -> Self {
        Self { apps, clusters: 3, placement: Placement::Divided, apps_per_policy: 1 }
    }

    pub fn everywhere(apps: usize, clusters: usize) -> Self {
        Self { apps, clusters, placement: Placement::Everywhere, apps_per_policy: 1 }
    }

    pub fn policies(&self) -> usize {
        self.apps.div_ceil(self.apps_per_policy)
    }

    pub fn namespaces(&self) -> Vec<String> {
        (0..self.apps).step_by(APPS_IN_A_FOLDER).map(namespace_of).collect()
    }

    pub fn any_app(&self) -> usize {
        fastrand::usize(..self.apps)
    }

    pub fn files(&self) -> impl Iterator<Item = File> {
        (0..self.apps).map(|app| self.app_file(app, &first_image())).chain([clusters_file(self.clusters)])
    }

    pub fn file_without_policy(&self, app: usize, image: &str) -> File {
        let name = app_name(app);
        let namespace = namespace_of(app);
        let text = templates(&name, &namespace, &app_name(app - app % self.apps_per_policy), image);
        File { path: format!("apps/{namespace}/{name}.yaml"), text }
    }

    /// The first application of a group holds its policy.
    pub fn app_file(&self, app: usize, image: &str) -> File {
        let mut file = self.file_without_policy(app, image);
        if app.is_multiple_of(self.apps_per_policy) {
            file.text += &self.policy(app);
        }
        file
    }

    fn policy(&self, app: usize) -> String {
        let name = app_name(app);
        let namespace = namespace_of(app);
        let placement = self.placement_of(app);
        let selector = match self.apps_per_policy {
            1 => format!("name: {name}"),
            _ => format!("labelSelector: {{matchLabels: {{group: {name}}}}}"),
        };
        format!(
            "---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: {name}
  namespace: {namespace}
spec:
  resourceSelectors:
    - {{apiVersion: apps/v1, kind: Deployment, {selector}}}
    - {{apiVersion: v1, kind: ConfigMap, {selector}}}
  placement:
{placement}"
        )
    }

    fn placement_of(&self, app: usize) -> String {
        let Placement::Divided = self.placement else {
            return "    replicaScheduling:\n      replicaSchedulingType: Duplicated\n".into();
        };
        let names = [0, 1, 2].map(|offset| cluster_name((3 * app + offset) % self.clusters));
        let weight = |(name, weight): (&String, usize)| {
            format!("          - {{targetCluster: {{clusterNames: [{name}]}}, weight: {weight}}}\n")
        };
        let listed = names.join(", ");
        let weights = names.iter().zip(WEIGHTS).map(weight).collect::<String>();
        format!(
            "    clusterAffinity:
      clusterNames: [{listed}]
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference:
        staticWeightList:
{weights}"
        )
    }
}
