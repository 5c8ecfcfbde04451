//! What Git has wanted, revision by revision.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::*;

pub const KINDS: [(&str, &str); 4] =
    [("v1", "ConfigMap"), ("v1", "Secret"), ("v1", "ServiceAccount"), ("apps/v1", "Deployment")];
/// Deployed once only, so that nothing but the inventory can lead back to it.
pub const RARE_KIND: (&str, &str) = ("rbac.authorization.k8s.io/v1", "Role");
pub const FLOATING_REPLICAS: u32 = 3;

/// For each name, the object and the members that should have it.
pub type Wanted = BTreeMap<String, (Value, BTreeSet<usize>)>;

#[derive(Clone)]
pub struct Revision {
    pub commit: String,
    pub wanted: Wanted,
    /// The value of the ConfigMap `anchor`, which each commit changes. It tells which revision a member was sent.
    pub number: usize,
    /// The image of the chart's hook.
    pub hook: String,
}

pub struct History {
    /// Every tip that loads, in the order of pushing. A reset repeats an earlier one.
    pub pushed: Vec<Revision>,
    pub wanted: Wanted,
    pub has_chart: bool,
    hook: String,
    names: usize,
}

impl History {
    pub fn new(world: &World, has_chart: bool) -> Self {
        let stages = MEMBERS.map(|name| json!({"name": name, "clusterAffinity": {"clusterNames": [name]}}));
        let selectors = "resourceSelectors: [{apiVersion: v1, kind: ConfigMap, name: staged}]";
        let spec = format!("spec: {{{selectors}, stages: {}}}", json!(stages));
        let floating = deployment("floating", FLOATING_REPLICAS, "app:1");
        let mut constant = vec![
            object("flotilla.dev/v1alpha1", "RolloutPolicy", "staged", &spec),
            fleet("failover: {enabled: true, failureThreshold: 1s, evictionTimeout: 0s}"),
            named_policy(&floating, EVENLY),
            floating,
        ];
        if has_chart {
            let chart = release("chart", "chart: {path: chart}");
            constant.extend([named_policy(&chart, ON_MEMBER1), chart]);
            world.write_text("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n");
        }
        world.write("constant.json", &constant);
        let placements = [("contested", 0..1), ("anchor", 0..3), ("staged", 0..3), ("home-0", 0..1), ("home-1", 1..2)];
        let mut wanted: Wanted =
            placements.map(|(name, members)| (name.to_owned(), (config_map(name, "ours"), members.collect()))).into();
        for name in ["claim-0", "claim-1", "claim-2"] {
            wanted.insert(name.into(), (claim(name, "none"), (0..3).collect()));
        }
        Self { pushed: Vec::new(), wanted, has_chart, hook: "hook:0".into(), names: 2 }
    }

    pub fn add(&mut self, (api_version, kind): (&str, &str)) -> String {
        self.names += 1;
        let name = format!("{}-{}", if kind == "PersistentVolumeClaim" { "claim" } else { "object" }, self.names);
        let made = match kind {
            "Deployment" => deployment(&name, 0, "app:1"),
            "PersistentVolumeClaim" => claim(&name, "none"),
            _ => object(api_version, kind, &name, ""),
        };
        self.wanted.insert(name.clone(), (made, (0..3).collect()));
        name
    }

    pub fn some_name(&self, prefix: &str, random: &mut Rng) -> Option<String> {
        random.choice(self.wanted.keys().filter(|name| name.starts_with(prefix)).cloned().collect::<Vec<_>>())
    }

    pub fn keep_only(&mut self, name: &str, members: BTreeSet<usize>) {
        if let Some((_, current)) = self.wanted.get_mut(name) {
            *current = members;
        }
        self.wanted.retain(|_, (_, members)| !members.is_empty());
    }

    pub fn change(&mut self, random: &mut Rng) {
        if random.bool() {
            self.wanted.get_mut("staged").unwrap().0["data"]["key"] = random.u32(..).to_string().into();
        }
        if random.u8(..3) == 0 {
            self.hook = format!("hook:{}", self.pushed.len());
        }
        for _ in 0..random.usize(1..4) {
            match (random.u8(..6), self.some_name("object", random)) {
                (0, Some(name)) => self.keep_only(&name, BTreeSet::new()),
                (1, Some(name)) => self.keep_only(&name, (0..3).filter(|_| random.bool()).collect()),
                (2, Some(name)) => {
                    self.wanted.get_mut(&name).unwrap().0["metadata"]["labels"] =
                        json!({"version": random.u32(..).to_string()})
                }
                (3, _) => drop(self.add(("v1", "PersistentVolumeClaim"))),
                _ => drop(self.add(random.choice(KINDS).unwrap())),
            }
        }
    }

    pub fn push(&mut self, world: &World, message: &str) -> String {
        let number = self.pushed.len();
        self.wanted.get_mut("anchor").unwrap().0["data"]["key"] = number.to_string().into();
        let documents = self.wanted.values().flat_map(|(object, members)| {
            let names: Vec<_> = members.iter().map(|member| MEMBERS[*member]).collect();
            let placement = format!("placement: {{clusterAffinity: {{clusterNames: {}}}}}", json!(names));
            [object.clone(), named_policy(object, &placement)]
        });
        world.write("app.json", &documents.collect::<Vec<_>>());
        if self.has_chart {
            let mut hook =
                with(job("migrate", ""), "metadata: {annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}");
            hook["spec"]["template"]["spec"]["containers"][0]["image"] = self.hook.as_str().into();
            world.write_text("chart/templates/hook.yaml", hook.to_string());
            world.write_text("chart/templates/settings.yaml", config_map("charted", &self.hook).to_string());
        }
        let commit = world.push(message);
        self.pushed.push(Revision {
            commit: commit.clone(),
            wanted: self.wanted.clone(),
            number,
            hook: self.hook.clone(),
        });
        commit
    }

    /// `git reset --hard` to one of the last few tips, and a forced push.
    pub fn reset(&mut self, world: &World, random: &mut Rng) {
        let earlier = self.pushed[random.usize(self.pushed.len().saturating_sub(4)..self.pushed.len())].clone();
        world.git(&["reset", "--hard", &earlier.commit]);
        world.git(&["push", "--force", "origin", "main"]);
        self.wanted = earlier.wanted.clone();
        self.hook = earlier.hook.clone();
        self.pushed.push(earlier);
    }
}
