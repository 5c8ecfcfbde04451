//! An application for a world with pods: a Deployment, its Service, its ConfigMap and their policy.

use super::world::World;
use super::*;

#[derive(Clone, Debug)]
pub struct Shop {
    /// The pods' `app` label, and the name of the Service and the policy.
    pub app: &'static str,
    /// Of the Deployment.
    pub name: String,
    pub namespace: String,
    pub replicas: u32,
    pub placement: String,
    pub propagates_deps: bool,
    /// The ConfigMap that the pods name. Git has the one that is named like the app.
    pub config_ref: String,
    /// The Service has a policy of its own, for every cluster.
    pub has_service_everywhere: bool,
}

impl Shop {
    pub fn new(app: &'static str, replicas: u32, placement: &str) -> Self {
        Self {
            app,
            name: app.into(),
            namespace: "default".into(),
            replicas,
            placement: placement.into(),
            propagates_deps: true,
            config_ref: app.into(),
            has_service_everywhere: false,
        }
    }

    pub fn placed(&self, placement: &str) -> Self {
        Self { placement: placement.into(), ..self.clone() }
    }

    pub fn identity(&self) -> Identity {
        Identity::new("apps/v1", "Deployment", &self.namespace, &self.name)
    }

    pub fn documents(&self) -> Vec<Value> {
        let mut workload = deployment(&self.name, self.replicas);
        let template = &mut workload["spec"]["template"];
        template["metadata"] = json!({"labels": {"app": self.app}});
        template["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": self.config_ref}}]);
        let mut service = object("Service", self.app);
        service["spec"] = json!({"selector": {"app": self.app}, "ports": [{"port": 80}]});
        let mut documents = vec![workload, service, object("ConfigMap", self.app)];

        let mut selectors = format!("{{apiVersion: apps/v1, kind: Deployment, name: {}}}", self.name);
        let of_service = format!("{{apiVersion: v1, kind: Service, name: {}}}", self.app);
        if self.has_service_everywhere {
            documents.push(policy(&format!("{}-service", self.app), &format!("resourceSelectors: [{of_service}]")));
        } else {
            selectors = format!("{selectors}, {of_service}");
        }
        let spec = format!(
            "resourceSelectors: [{selectors}], propagateDeps: {}, placement: {{{}}}",
            self.propagates_deps, self.placement
        );
        documents.push(policy(self.app, &spec));
        for document in &mut documents {
            document["metadata"]["namespace"] = self.namespace.as_str().into();
        }
        documents
    }
}

pub fn on(clusters: &str) -> String {
    format!("clusterAffinity: {{clusterNames: [{clusters}]}}")
}

pub const A_THEN_B: &str =
    "clusterAffinities: [{affinityName: primary, clusterNames: [a]}, {affinityName: backup, clusterNames: [b]}]";

pub const QUICK_FAILOVER: &str = "enabled: true, failureThreshold: 20s, evictionTimeout: 20s";

/// Clusters a, b and c with pods, at rest.
pub fn serving(documents: &[Value]) -> World {
    let mut world = World::with_pods(&["a", "b", "c"], QUICK_FAILOVER);
    world.commit(documents);
    world.settle();
    world
}

/// Runs the world, and checks after each round that so many replicas can be reached, and that all have their ConfigMap.
#[track_caller]
pub fn assert_serves(world: &mut World, app: &str, replicas: usize, ticks: usize) -> Plan {
    for _ in 0..ticks {
        for round in [World::tick, World::round] {
            round(world);
            let reachable = world.reachable(app);
            assert!(reachable.values().sum::<usize>() >= replicas, "fewer than {replicas}: {reachable:?}");
            assert_eq!(world.missing_config_maps(), [""; 0]);
        }
    }
    world.round()
}
