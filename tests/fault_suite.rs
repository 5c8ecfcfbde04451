//! Seeded mixes of commits and faults on real API servers. A seed fixes the steps, though not their timing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::RwLock;

use fastrand::Rng;

use crate::support::clusters::SANDBOX;
use crate::support::repo::Daemon;
use crate::support::world::Turn;
use crate::support::*;

/// Seeds in a batch run side by side, and suffer each other's member restarts.
const BATCH: usize = 5;
const KINDS: [(&str, &str); 4] =
    [("v1", "ConfigMap"), ("v1", "Secret"), ("v1", "ServiceAccount"), ("apps/v1", "Deployment")];
/// Deployed once only, so that nothing but the inventory can lead back to it.
const RARE_KIND: (&str, &str) = ("rbac.authorization.k8s.io/v1", "Role");

/// Held for writing while a member is down, since the test's own hands need it up.
static RESTARTS: RwLock<()> = RwLock::new(());

#[derive(Clone, Copy, Debug)]
enum Step {
    Commit,
    ForcePush,
    BrokenCommit,
    Kill,
    LoseState,
    Partition,
    LoseReplies,
    Errors,
    Heal,
    HandEdit,
    HandDelete,
    RestartMember,
    CrashWithNewKind,
    KillAgent,
}

/// For each name, the object and the members that should have it.
type Wanted = BTreeMap<String, (Value, BTreeSet<usize>)>;

struct Scenario {
    seed: u64,
    random: Rng,
    daemon: Option<Daemon>,
    /// On odd seeds member3 is in Pull mode: the hub's address, and the agent.
    pull: Option<(String, Option<Daemon>)>,
    world: World,
    wanted: Wanted,
    /// Copies that some revision has stopped wanting: the only ones that may ever be deleted.
    dropped: BTreeSet<(usize, String)>,
    foreign: Vec<Value>,
    names: usize,
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let mut world = World::within(None);
        let pull = (seed % 2 == 1).then(|| (format!("http://{}", world.pull_member3()), None));
        let stages = MEMBERS.map(|name| json!({"name": name, "clusterAffinity": {"clusterNames": [name]}}));
        let spec = format!(
            "spec: {{resourceSelectors: [{{apiVersion: v1, kind: ConfigMap, name: staged}}], stages: {}}}",
            json!(stages)
        );
        world.write("rollout.json", &[object("flotilla.dev/v1alpha1", "RolloutPolicy", "staged", &spec)]);
        let member = world.prepared_member();
        let copied_marks = format!("metadata: {{labels: {{flotilla.dev/fleet: {}}}}}", world.name);
        let foreign = [config_map("contested", "theirs"), with(config_map("child", "theirs"), &copied_marks)]
            .map(|object| member.create("operator", &object))
            .into();
        let wanted = [("contested", 0..1), ("anchor", 0..3), ("staged", 0..3)]
            .map(|(name, members)| (name.to_owned(), (config_map(name, "ours"), members.collect())))
            .into();
        Self {
            seed,
            random: Rng::with_seed(seed),
            daemon: None,
            pull,
            world,
            wanted,
            dropped: BTreeSet::new(),
            foreign,
            names: 0,
        }
    }

    fn new_object(&mut self, (api_version, kind): (&str, &str)) -> String {
        self.names += 1;
        let name = format!("object-{}", self.names);
        let made =
            if kind == "Deployment" { deployment(&name, 0, "app:1") } else { object(api_version, kind, &name, "") };
        self.wanted.insert(name.clone(), (made, (0..3).collect()));
        name
    }

    fn some_name(&mut self) -> Option<String> {
        self.random.choice(self.wanted.keys().filter(|name| name.starts_with("object")).cloned().collect::<Vec<_>>())
    }

    fn keep_only(&mut self, name: &str, members: BTreeSet<usize>) {
        let current = &mut self.wanted.get_mut(name).unwrap().1;
        self.dropped.extend(current.difference(&members).map(|member| (*member, name.to_owned())));
        *current = members;
        self.wanted.retain(|_, (_, members)| !members.is_empty());
    }

    fn commit(&mut self) {
        if self.random.bool() {
            self.wanted.get_mut("staged").unwrap().0["data"]["key"] = self.random.u32(..).to_string().into();
        }
        for _ in 0..self.random.usize(1..4) {
            match (self.random.u8(..5), self.some_name()) {
                (0, Some(name)) => self.keep_only(&name, BTreeSet::new()),
                (1, Some(name)) => {
                    let members = (0..3).filter(|_| self.random.bool()).collect();
                    self.keep_only(&name, members);
                }
                (2, Some(name)) => {
                    self.wanted.get_mut(&name).unwrap().0["metadata"]["labels"] =
                        json!({"version": self.random.u32(..).to_string()})
                }
                _ => {
                    let kind = self.random.choice(KINDS).unwrap();
                    self.new_object(kind);
                }
            }
        }
        self.push();
    }

    fn push(&self) {
        let documents = self.wanted.values().flat_map(|(object, members)| {
            let names: Vec<_> = members.iter().map(|member| MEMBERS[*member]).collect();
            let placement = format!("placement: {{clusterAffinity: {{clusterNames: {}}}}}", json!(names));
            [object.clone(), named_policy(object, &placement)]
        });
        self.world.write("app.json", &documents.collect::<Vec<_>>());
        self.world.push("Change");
    }

    fn start(&mut self) {
        // The brake is tested elsewhere. Here it would only hide deletions.
        self.daemon = Some(self.world.run(&["--request-timeout=5s", "--prune-free=100"]));
    }

    fn restart_agent(&mut self) {
        if let Some((hub, agent)) = &mut self.pull {
            *agent = None;
            *agent = Some(self.world.start_agent(hub));
        }
    }

    fn heal(&self) {
        self.world.proxies.iter().for_each(proxy::Proxy::heal);
    }

    fn take(&mut self, step: Step) {
        let (index, mut dice) = (self.random.usize(..3), self.random.fork());
        let target = self.some_name().map(|name| self.wanted[&name].0.clone());
        let (member, proxy) = (&self.world.members[index], &self.world.proxies[index]);
        match step {
            Step::Commit => self.commit(),
            Step::ForcePush => {
                self.world.git(&["update-ref", "-d", "HEAD"]);
                self.commit();
            }
            Step::BrokenCommit => {
                self.world.write_text("app.json", "{\"apiVersion\": [");
                self.world.push("Break");
            }
            Step::Kill | Step::LoseState => {
                self.daemon = None;
                if matches!(step, Step::LoseState) {
                    self.world.lose_state_folder();
                    dice.bool().then(|| self.world.lose_status_branch());
                }
                self.start();
            }
            Step::Partition => proxy.partition(),
            Step::LoseReplies => {
                proxy.inject(move |request| (request.is_write() && dice.bool()).then_some(Fault::LoseReply))
            }
            Step::Errors => proxy
                .inject(move |_| dice.choice([403, 429, 500, 503]).filter(|_| dice.u8(..3) == 0).map(Fault::Status)),
            Step::Heal => self.heal(),
            Step::KillAgent => self.restart_agent(),
            Step::HandEdit | Step::HandDelete => {
                let (_up, Some(target)) = (RESTARTS.read().unwrap(), target) else { return };
                match step {
                    Step::HandEdit => drop(member.try_patch(
                        "kubectl-edit",
                        &target,
                        "",
                        "metadata: {annotations: {flotilla.dev/digest: edited}}",
                    )),
                    _ => member.delete(&target),
                }
            }
            Step::RestartMember => {
                let (_down, mut sandbox) = (RESTARTS.write().unwrap(), SANDBOX.lock().unwrap());
                sandbox.stop(MEMBERS[index]).unwrap();
                RUNTIME.block_on(sandbox.resume(MEMBERS[index])).unwrap();
            }
            Step::CrashWithNewKind => {
                self.heal();
                proxy.inject(|request| {
                    (request.is_write() && request.path.contains("/kube-system/")).then_some(Fault::Status(500))
                });
                let name = self.new_object(RARE_KIND);
                self.push();
                let is_trying = |proxy: &proxy::Proxy| {
                    proxy.requests().iter().any(|request| String::from_utf8_lossy(&request.body).contains("Role"))
                };
                eventually("it reaches the new kind", || is_trying(&self.world.proxies[index]));
                pause(500);
                self.daemon = None;
                self.keep_only(&name, BTreeSet::new());
                self.push();
                self.heal();
                self.start();
            }
        }
    }

    fn suffer(&mut self) {
        use Step::*;
        let mut deck = [
            [Commit; 8],
            [ForcePush, BrokenCommit, Kill, LoseState, Partition, LoseReplies, Errors, CrashWithNewKind],
            [Heal, Heal, Kill, Partition, HandEdit, HandEdit, HandDelete, HandDelete],
        ]
        .concat();
        deck.extend((self.random.u8(..3) == 0).then_some(RestartMember));
        deck.extend([KillAgent; 2].into_iter().filter(|_| self.pull.is_some()));
        self.random.shuffle(&mut deck);
        self.start();
        for step in deck {
            self.take(step);
            pause(self.random.u64(50..900));
            self.check_safety();
        }
    }

    fn check_safety(&self) {
        for (member, proxy) in self.world.proxies.iter().enumerate() {
            for name in proxy
                .writes()
                .iter()
                .filter(|write| write.starts_with("DELETE"))
                .map(|write| write.rsplit('/').next().unwrap())
            {
                assert!(
                    self.dropped.contains(&(member, name.to_owned())),
                    "seed {}: {name} was deleted from {}",
                    self.seed,
                    MEMBERS[member]
                );
            }
        }
        // Later stages are read first, so that a write between two readings cannot look early.
        let [third, second, first] = [2, 1, 0].map(|member| -> BTreeSet<_> {
            let writes = self.world.proxies[member]
                .requests()
                .into_iter()
                .filter(|request| request.method == "PATCH" && request.path.contains("/staged?"));
            writes.map(|write| serde_json::from_slice::<Value>(&write.body).unwrap()["data"].to_string()).collect()
        });
        assert!(
            third.is_subset(&second) && second.is_subset(&first),
            "seed {}: a version came before its stage was open",
            self.seed
        );
        let _up = RESTARTS.read().unwrap();
        self.foreign.iter().for_each(|theirs| {
            assert_eq!(&self.world.members[0].get(theirs), theirs, "seed {}: a foreign object was touched", self.seed)
        });
    }

    /// Each copy as `member/name` with its digest.
    fn live(&self) -> BTreeMap<String, Value> {
        let mut live = BTreeMap::new();
        for (member, name) in self.world.members.iter().zip(MEMBERS) {
            for copy in KINDS
                .iter()
                .chain([&RARE_KIND])
                .flat_map(|(api_version, kind)| member.list(&object(api_version, kind, "", "")))
            {
                let digest = &copy["metadata"]["annotations"]["flotilla.dev/digest"];
                live.extend(
                    digest.is_string().then(|| (format!("{name}/{}", copy["metadata"]["name"]), digest.clone())),
                );
            }
        }
        live
    }

    fn recover(&mut self) {
        self.heal();
        self.keep_only("contested", BTreeSet::new());
        self.dropped.remove(&(0, "contested".into()));
        self.push();
        let rendered = self.world.flotilla(&["render", "-o", "json"]).exits(0).json();
        let copies = MEMBERS.iter().flat_map(|name| {
            rendered["clusters"][name].as_array().unwrap().iter().map(move |copy| (name, &copy["metadata"]))
        });
        let planned: BTreeMap<_, _> = copies
            .map(|(name, meta)| {
                (format!("{name}/{}", meta["name"]), meta["annotations"]["flotilla.dev/digest"].clone())
            })
            .collect();
        assert_eq!(planned.len(), self.wanted.values().map(|(_, members)| members.len()).sum::<usize>());
        let commit = self.world.git(&["rev-parse", "HEAD"]);
        eventually(&format!("seed {}: the members equal the plan, with no orphan", self.seed), || {
            pause(500);
            self.live() == planned
                && Some(self.world.status())
                    .is_some_and(|status| status["synced"] == true && status["commit"] == commit)
        });
        self.world.assert_no_writes_during(|| pause(3000));
        self.daemon = None;
        self.world.assert_no_writes_during(|| match self.pull {
            Some(_) => self.world.run(&[]).waits_to_say(": Synced"),
            None => drop(self.world.sync(&[]).exits(0)),
        });
        self.check_safety();
    }
}

/// `FAULT_SEEDS` is one seed, such as `17`, or a range, such as `0..50`.
#[test]
#[ignore = "heavy: run with --ignored"]
fn nothing_is_lost_whatever_fails() {
    let chosen = std::env::var("FAULT_SEEDS").unwrap_or("0..5".into());
    let seeds: Vec<u64> = match chosen.split_once("..") {
        Some((first, end)) => (first.parse().unwrap()..end.parse().unwrap()).collect(),
        None => vec![chosen.parse().unwrap()],
    };
    assert!(!seeds.is_empty());
    let _turn = Turn::alone();
    for batch in seeds.chunks(BATCH) {
        let mut scenarios: Vec<_> = batch.iter().map(|seed| Scenario::new(*seed)).collect();
        for scenario in &mut scenarios {
            scenario.commit();
            scenario.world.sync(&[]).exits(1).says("contested");
            scenario.restart_agent();
            if scenario.pull.is_some() {
                // A first deployment is not staged, so it must be over before the stages are watched.
                let _hub = scenario.world.run(&[]);
                eventually("the agent has deployed", || scenario.world.members[2].has(&config_map("staged", "")));
            }
        }
        for phase in [Scenario::suffer, Scenario::recover] {
            scenarios = std::thread::scope(|scope| {
                let start = |mut scenario: Scenario| {
                    let thread = std::thread::Builder::new().name(format!("FAULT_SEEDS={}", scenario.seed));
                    let run = move || {
                        phase(&mut scenario);
                        scenario
                    };
                    thread.spawn_scoped(scope, run).unwrap()
                };
                let threads: Vec<_> = scenarios.into_iter().map(start).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().expect("a seed failed; its thread's name replays it"))
                    .collect()
            });
        }
        eprintln!("seeds {batch:?} passed");
    }
}
