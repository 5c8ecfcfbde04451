//! A repository that uses every feature, and in which a commit changes one choice.

use fastrand::Rng;

use crate::api::marks;
use crate::plan::tests::lab::Lab;
use crate::plan::tests::lab::objects::*;
use crate::plan::tests::*;

pub const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];
const APPS: [&str; 4] = ["w0", "w1", "w2", "w3"];
const IMAGES: [&str; 5] = ["v1", "v2", "v3", "v4", "broken"];

const WHERE: [&str; 8] = [
    "clusterAffinity: {}",
    "clusterAffinity: {}",
    "clusterAffinity: {clusterNames: [a, b]}",
    "clusterAffinity: {clusterNames: [b, c, d]}",
    "clusterAffinity: {labelSelector: {matchLabels: {env: prod}}}",
    "clusterAffinities: [{affinityName: first, clusterNames: [c]}, {affinityName: rest}]",
    "spreadConstraints: [{spreadByField: cluster, maxGroups: 1}]",
    "spreadConstraints: [{spreadByField: cluster, minGroups: 2, maxGroups: 2}]",
];

const HOW: [&str; 5] = ["replicaScheduling: {replicaSchedulingType: Duplicated}", EVENLY, BY_ROOM, BY_ROOM, AGGREGATED];

const NEIGHBOURS: [&str; 4] = [
    "",
    "",
    ", workloadAffinity: {affinity: {groupByLabelKey: team}}",
    ", workloadAffinity: {antiAffinity: {groupByLabelKey: team}}",
];

const EXTRAS: [&str; 9] = [
    "",
    ", propagateDeps: true",
    ", propagateDeps: true",
    ", propagateDeps: true, preserveResourcesOnDeletion: true",
    ", propagateDeps: true, activationPreference: Lazy",
    ", propagateDeps: true, failover: {application: {decisionConditions: {tolerationSeconds: 30}}}",
    ", schedulePriority: {priorityClassSource: KubePriorityClass, priorityClassName: high}",
    ", suspension: {dispatchingOnClusters: {clusterNames: [b]}}",
    ", dependentOverrides: [o0]",
];

const STAGES: [&str; 4] = [
    "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}, soak: 20s}]",
    "stages: [{name: canary, clusterAffinity: {clusterNames: [a]}}, {name: rest, manual: true, maxConcurrent: 1}]",
    "stages: [{name: canary, clusterAffinity: {clusterNames: [b]}}], onUnreachable: Skip",
    "windows: [{kind: Deny, schedule: '*/4 * * * *', duration: 2m, clusterAffinity: {clusterNames: [b, c]}}]",
];

pub struct Repository {
    random: Rng,
    /// By what each is about. One is drawn when it is first needed.
    choices: BTreeMap<String, usize>,
}

impl Repository {
    pub fn new(random: Rng) -> Self {
        Self { random, choices: BTreeMap::new() }
    }

    /// Draws one of the choices with this ending again, and returns what it is about.
    pub fn change(&mut self, ending: &str) -> String {
        let fitting: Vec<_> = self.choices.keys().filter(|name| name.ends_with(ending)).cloned().collect();
        let name = self.random.choice(fitting).unwrap_or_default();
        self.choices.remove(&name);
        name
    }

    pub fn write(&mut self, lab: &mut Lab) {
        lab.files.clear();
        self.write_fleet(lab);
        self.write_apps(lab);
        self.write_variants(lab);
        self.write_releases(lab);
        self.write_overrides(lab);
        self.write_rollouts(lab);
        self.write_services(lab);
        self.write_data(lab);
    }

    fn pick<T: Clone>(&mut self, owner: &str, what: &str, options: &[T]) -> T {
        let choice = self.choices.entry(format!("{owner} {what}")).or_insert_with(|| self.random.usize(..5040));
        options[*choice % options.len()].clone()
    }

    fn has(&mut self, owner: &str) -> bool {
        self.pick(owner, "presence", &[true, true, false])
    }

    fn placement(&mut self, owner: &str) -> String {
        let clusters = self.pick(owner, "clusters", &WHERE);
        let division = self.pick(owner, "division", &HOW);
        let neighbours = self.pick(owner, "neighbours", &NEIGHBOURS);
        format!("placement: {{{clusters}, {division}{neighbours}}}{}", self.pick(owner, "extras", &EXTRAS))
    }

    /// Writes the objects with a policy for them, if they are to be there.
    fn offer(&mut self, lab: &mut Lab, path: &str, objects: &[Value]) {
        if self.has(path) {
            let clusters = self.pick(path, "clusters", &WHERE);
            lab.write(path, &deployed(objects, &format!("placement: {{{clusters}}}")));
        }
    }

    fn write_fleet(&mut self, lab: &mut Lab) {
        let taint = self.pick("c", "taint", &["", "", "", "taints: [{key: drain, effect: NoExecute}]"]);
        for name in CLUSTERS {
            let mut cluster = cluster(name, if name == "c" { taint } else { "" });
            cluster["metadata"]["labels"] = json!({"env": self.pick(name, "label", &["prod", "test"])});
            if name != "d" || self.has(name) {
                lab.write(&format!("clusters/{name}"), &[cluster]);
            }
        }
        let spec = json!({
            "failover": {"enabled": true, "failureThreshold": "10s", "evictionTimeout": "20s",
                "failback": self.pick("fleet", "failback", &[false, true]),
                "evictionsPerMinute": self.pick("fleet", "pace", &[1, 30])},
            "descheduler": {"unschedulableFor": "20s"},
            "moves": {"stuckAfter": "1m"},
        });
        let fleet =
            json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "Fleet", "metadata": {"name": "f"}, "spec": spec});
        lab.write("fleet", &[fleet]);
        let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"},
            "value": self.pick("high", "value", &[-5, 5])});
        self.offer(lab, "priority", &[class]);
        if self.has("rebalancer") {
            let name = self.pick("rebalancer", "workload", &APPS);
            let rebalancer = json!({"apiVersion": "apps.karmada.io/v1alpha1", "kind": "WorkloadRebalancer",
                "metadata": {"name": "r"}, "spec": {"workloads": selectors(&[deployment(name, 1)])}});
            lab.write("rebalancer", &[rebalancer]);
        }
    }

    fn write_apps(&mut self, lab: &mut Lab) {
        let migration = job("migrate", self.pick("migrate", "image", &IMAGES));
        self.offer(lab, "migrate", &[annotated(migration, marks::RECREATE, "true")]);
        let shared = config_map("shared", self.pick("shared", "value", &IMAGES));
        self.offer(lab, "shared", &[shared]);
        let mut prerequisites = [None, None, None, None, None, None];
        prerequisites[0] = self.has("migrate").then(|| "Job/default/migrate".to_owned());
        prerequisites[1] = self.has("r0").then(|| "HelmRelease/default/r0".to_owned());
        for name in APPS {
            let namespace = self.pick(name, "namespace", &["default", "default", "default", "shop"]);
            let image = self.pick(name, "image", &IMAGES);
            // As Kustomize names what it generates.
            let own = format!("{name}-{image:0>10}");
            let mounted = self.pick(name, "mount", &[own.as_str(), "shared"]);
            let mut app = mounting(workload(name, image, self.pick(name, "replicas", &[0, 1, 3, 6, 12])), mounted);
            app["metadata"]["labels"]["team"] = self.pick(name, "team", &["red", "blue"]).into();
            if let Some(prerequisite) = self.pick(name, "prerequisite", &prerequisites) {
                app = annotated(app, marks::DEPENDS_ON, &prerequisite);
            }
            if self.has(name) {
                lab.write(&format!("apps/{name}"), &within(namespace, &[app, config_map(&own, image)]));
                prerequisites[2] = Some(format!("Deployment/{namespace}/{name}"));
            }
            if self.pick(name, "policy", &[true, true, true, true, false]) {
                lab.write(&format!("policies/{name}"), &within(namespace, &[policy(name, &self.placement(name))]));
            }
        }
        if self.has("fallback") {
            let priority = self.pick("fallback", "priority", &[0, 0, 1]);
            let selectors = "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]";
            let spec = format!("{selectors}, priority: {priority}, {}", self.placement("fallback"));
            lab.write("policies/fallback", &[policy("fallback", &spec)]);
        }
    }

    fn write_variants(&mut self, lab: &mut Lab) {
        for (folder, clusters) in [("eu", ["[a]", "[a, b]"]), ("us", ["[c, d]", "[b, c]"])] {
            if !self.has(folder) {
                continue;
            }
            let image = self.pick(folder, "image", &IMAGES);
            let clusters = self.pick(folder, "clusters", &clusters);
            let division = self.pick(folder, "division", &HOW);
            let spec = format!(
                "propagateDeps: true, placement: {{clusterAffinity: {{clusterNames: {clusters}}}, {division}}}"
            );
            let mut policy = annotated(policy("site", &spec), marks::PATH, folder);
            policy["metadata"]["name"] = folder.into();
            let site = mounting(workload("site", image, 4), "site-settings");
            lab.write(&format!("{folder}/site"), &[site, config_map("site-settings", folder), policy]);
        }
    }

    fn write_releases(&mut self, lab: &mut Lab) {
        for name in ["r0", "r1"] {
            if !self.has(name) {
                continue;
            }
            let settings = format!("{name}-settings");
            let web = workload(&format!("{name}-web"), "TAG", self.pick(name, "replicas", &[1, 4]));
            let mut objects = vec![mounting(web, &settings), config_map(&settings, "TAG")];
            if self.pick(name, "hooks", &[true, true, false]) {
                let deletion = self.pick(name, "deletion", &["before-hook-creation", "hook-succeeded", "hook-failed"]);
                let before = hook(&format!("{name}-before"), "pre-install,pre-upgrade");
                objects.push(annotated(before, "helm.sh/hook-delete-policy", deletion));
                objects.push(hook(&format!("{name}-after"), "post-install,post-upgrade"));
            }
            let more = [vec![], vec![config_map("shared", "chart")], vec![widget_crd(), widget(name, Some("r0-web"))]];
            objects.extend(self.pick(name, "objects", &more));
            let release = release(name, self.pick(name, "image", &IMAGES), &objects);
            let documents = deployed(&[release], &self.placement(name));
            lab.write(&format!("releases/{name}"), &documents[..1]);
            if self.pick(name, "policy", &[true, true, true, true, false]) {
                lab.write(&format!("policies/{name}"), &documents[1..]);
            }
        }
        if self.pick("r1-web", "policy", &[true, false, false]) {
            lab.write("policies/r1-web", &[policy("r1-web", &self.placement("r1-web"))]);
        }
    }

    fn write_overrides(&mut self, lab: &mut Lab) {
        for name in ["o0", "o1"] {
            let app = deployment(self.pick(name, "target", &["w0", "w1", "site", "r0-web", "w9"]), 1);
            let chart = release(self.pick(name, "release", &["r0", "r1"]), "", &[]);
            let changes = [
                (&app, "/spec/template/spec/containers/0/image", json!("v9")),
                (&app, "/spec/replicas", json!(5)),
                (&app, "/spec/template/spec/containers/7/image", json!("v9")),
                (&chart, "/spec/values/tag", json!("v3")),
                (&chart, "/spec/values/without", json!("r0-web")),
                (&chart, "/spec/targetNamespace", json!("shop")),
            ];
            let (object, path, value) = self.pick(name, "change", &changes);
            let cluster = self.pick(name, "cluster", &CLUSTERS[..3]);
            if self.has(name) {
                lab.write(&format!("overrides/{name}"), &[overriding(name, object, cluster, path, value)]);
            }
        }
    }

    fn write_rollouts(&mut self, lab: &mut Lab) {
        let selections = [
            vec![],
            vec![deployment("w0", 1)],
            vec![deployment("w0", 1), deployment("w1", 1), job("migrate", "")],
            vec![deployment("site", 1), deployment("w2", 1)],
            vec![release("r0", "", &[])],
            vec![deployment("r1-web", 1), deployment("w1", 1)],
        ];
        for owner in ["s0", "s1"] {
            if !self.has(owner) {
                continue;
            }
            let name = format!("{owner}{}", self.pick(owner, "name", &["", "-renamed"]));
            let stages = self.pick(owner, "stages", &STAGES);
            let spec =
                format!("{stages}, deadline: 40s, onFailure: {}", self.pick(owner, "failure", &["Halt", "Rollback"]));
            let mut policy = staging(&name, &self.pick(owner, "selection", &selections), &spec);
            policy["kind"] = self.pick(owner, "scope", &["RolloutPolicy", "ClusterRolloutPolicy"]).into();
            lab.write(&format!("rollouts/{owner}"), &[policy]);
        }
    }

    fn write_services(&mut self, lab: &mut Lab) {
        let ports = json!([{"port": self.pick("api", "port", &[80, 81])}]);
        let named = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "api", "namespace": "default"}, "spec": spec});
        let mut offer = |path: &str, object: Value| {
            if self.has(path) {
                let clusters = self.pick(path, "clusters", &WHERE);
                let mut documents = deployed(&[object], &format!("placement: {{{clusters}}}"));
                documents[1]["metadata"]["name"] = path.into();
                lab.write(path, &documents);
            }
        };
        offer("service", named("v1", "Service", json!({"ports": ports})));
        offer("export", named("multicluster.x-k8s.io/v1alpha1", "ServiceExport", json!({})));
        let import = json!({"type": "ClusterSetIP", "ports": ports});
        offer("import", named("multicluster.x-k8s.io/v1alpha1", "ServiceImport", import));
        let backend = json!({"defaultBackend": {"service": {"name": "api", "port": {"number": 80}}}});
        offer("ingress", named("networking.karmada.io/v1alpha1", "MultiClusterIngress", backend));
        if self.has("sharing") {
            let provider = self.pick("sharing", "provider", &CLUSTERS[..3]);
            let spec = json!({"types": ["CrossCluster"], "providerClusters": [{"name": provider}]});
            lab.write("sharing", &[named("networking.karmada.io/v1alpha1", "MultiClusterService", spec)]);
        }
    }

    /// What the gate protects.
    fn write_data(&mut self, lab: &mut Lab) {
        if self.has("shop") {
            lab.write("shop", &[object("Namespace", "shop")]);
        }
        let mut claim = annotated(object("PersistentVolumeClaim", "claim"), marks::RECREATE, "true");
        claim["spec"] = json!({"storageClassName": self.pick("claim", "class", &["fast", "slow"])});
        self.offer(lab, "claim", &within("shop", &[claim]));
        let database = stateful_set("db", self.pick("db", "replicas", &[1, 2, 3]));
        self.offer(lab, "db", &[database]);
        self.offer(lab, "crd", &[widget_crd()]);
        self.offer(lab, "widget", &[widget("gadget", Some("w0"))]);
        let many: Vec<_> = (0..3).map(|index| config_map(&format!("m{index}"), "")).collect();
        self.offer(lab, "many", &many);
    }
}
