//! One test's fleet: a repository, a fleet id and a namespace of its own, and a proxy before each shared member.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::clusters::{MEMBERS, Member, SANDBOX};
use super::manifests::{cluster, config_map, is_namespaced, named_policy, object, policy, with};
use super::proxy::Proxy;
use super::repo::Repo;
use super::waiting::eventually;

static SANDBOX_USERS: RwLock<()> = RwLock::const_new(());

/// A test's right to the shared members.
pub enum SandboxLock {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Exclusive { _guard: RwLockWriteGuard<'static, ()> },
}

impl SandboxLock {
    fn shared() -> Self {
        Self::Shared { _guard: SANDBOX_USERS.blocking_read() }
    }

    pub fn exclusive() -> Self {
        Self::Exclusive { _guard: SANDBOX_USERS.blocking_write() }
    }
}

pub struct World {
    pub repo: Repo,
    /// Both the fleet id and the namespace.
    pub name: String,
    pub members: [Member; 3],
    pub proxies: [Proxy; 3],
    lock: Option<SandboxLock>,
}

impl std::ops::Deref for World {
    type Target = Repo;

    fn deref(&self) -> &Repo {
        &self.repo
    }
}

impl World {
    pub fn new() -> Self {
        Self::within(Some(SandboxLock::shared()))
    }

    /// For a test that depends on the members' capacity or APIs standing still, or that disturbs them for others.
    pub fn alone() -> Self {
        let world = Self::within(Some(SandboxLock::exclusive()));
        let running = "/api/v1/pods?fieldSelector=status.phase!=Succeeded,status.phase!=Failed";
        eventually("the pods of earlier tests are gone", || {
            world
                .members
                .iter()
                .all(|member| member.call(reqwest::Method::GET, running, "", &Value::Null).1["items"] == json!([]))
        });
        world
    }

    /// With `None`, the caller holds the lock already.
    pub fn within(lock: Option<SandboxLock>) -> Self {
        static WORLDS: AtomicUsize = AtomicUsize::new(0);
        let name = format!("world{}", WORLDS.fetch_add(1, Ordering::Relaxed));
        let members = {
            let sandbox = SANDBOX.lock().unwrap();
            MEMBERS.map(|member| Member::new(sandbox.url(member).unwrap(), &sandbox.ca_file(), sandbox.token(), &name))
        };
        let mut repo = Repo::new();
        repo.set_env("FLOTILLA_FLEET", &name);
        repo.set_env("FLOTILLA_TIMEOUT", "90s");
        repo.set_env("KUBECONFIG", repo.path("kubeconfig"));
        repo.write_objects("clusters.json", &MEMBERS.map(cluster));
        let world = Self { repo, name, proxies: members.clone().map(Proxy::start), members, lock };
        world.write_kubeconfig(|_, _| {});
        world
    }

    /// `change` gets member1's cluster and user entries.
    pub fn write_kubeconfig(&self, change: impl FnOnce(&mut Value, &mut Value)) {
        let mut clusters = Vec::new();
        for (name, proxy) in MEMBERS.iter().zip(&self.proxies) {
            let server = format!("http://127.0.0.1:{}", proxy.server.port);
            clusters.push(json!({"name": name, "cluster": {"server": server}}));
        }
        let mut users = MEMBERS.map(|name| json!({"name": name, "user": {"token": "any"}}));
        change(&mut clusters[0]["cluster"], &mut users[0]["user"]);
        let contexts = MEMBERS.map(|name| json!({"name": name, "context": {"cluster": name, "user": name}}));
        // A running Flotilla must never read half of the file.
        std::fs::write(
            self.path("kubeconfig.new"),
            json!({"clusters": clusters, "users": users, "contexts": contexts}).to_string(),
        )
        .unwrap();
        std::fs::rename(self.path("kubeconfig.new"), self.path("kubeconfig")).unwrap();
    }

    pub fn namespace(&self) -> Value {
        object("v1", "Namespace", &self.name, "")
    }

    /// member1, with the namespace there for objects that a test makes by hand.
    pub fn prepared_member(&self) -> &Member {
        self.members[0].try_create("someone", &self.namespace());
        &self.members[0]
    }

    /// Writes a file of the clone, with each namespaced object in this world's namespace.
    pub fn write(&self, file: &str, objects: &[Value]) {
        let placed = |object: &Value| {
            if is_namespaced(object["kind"].as_str().unwrap()) {
                with(object.clone(), &format!("metadata: {{namespace: {}}}", self.name))
            } else {
                object.clone()
            }
        };
        self.write_objects(file, &objects.iter().map(placed).collect::<Vec<_>>());
    }

    /// Pushes `objects` as the whole of app.json, with one policy for them all.
    pub fn deploy(&self, objects: &[Value], spec: &str) -> String {
        self.write("app.json", objects);
        self.write("policy.json", &[policy("app", objects, spec)]);
        self.push("Deploy")
    }

    /// Returns once a running Flotilla has done on `member` whatever the commits so far ask of it.
    #[track_caller]
    pub fn wait_for_marker(&self, member: &Member) {
        // A member applies before it deletes, so only the second version shows that the first one's round is over.
        for _ in 0..2 {
            let marker = config_map("marker", &self.git(&["rev-parse", "HEAD"]));
            self.write("marker.json", &[named_policy(&marker, "placement: {}"), marker.clone()]);
            self.push("Change the marker");
            eventually("the marker arrives", || member.get(&marker)["data"] == marker["data"]);
        }
    }

    /// As if the cluster had been built again: this fleet's objects of these kinds are gone, and so are its records.
    pub fn empty_member(&self, index: usize, kinds: &[(&str, &str)]) {
        let member = &self.members[index];
        for (api_version, kind) in kinds {
            for live in member.list(&object(api_version, kind, "", "")) {
                if live["metadata"]["annotations"]["flotilla.dev/digest"].is_string() {
                    let named = object(api_version, kind, live["metadata"]["name"].as_str().unwrap(), "");
                    member.delete(&named);
                    eventually("it is gone", || member.get(&named).is_null());
                }
            }
        }
        let records = Member { namespace: "kube-system".into(), ..member.clone() };
        for record in ["inventory", "writer"] {
            records.delete(&config_map(&format!("flotilla-record-{record}-{}", self.name), ""));
        }
    }

    /// Each member's `spec.replicas`.
    pub fn replicas(&self, like: &Value) -> [Option<u64>; 3] {
        self.members.each_ref().map(|member| member.get(like)["spec"]["replicas"].as_u64())
    }

    /// Each as `member METHOD path`.
    pub fn writes(&self) -> Vec<String> {
        self.proxies
            .iter()
            .zip(MEMBERS)
            .flat_map(|(proxy, name)| proxy.writes().into_iter().map(move |write| format!("{name} {write}")))
            .collect()
    }

    #[track_caller]
    pub fn assert_no_writes_during(&self, action: impl FnOnce()) {
        let before = self.writes();
        action();
        assert_eq!(self.writes(), before);
    }

    /// Neither a restart nor the events that follow it cause a write.
    #[track_caller]
    pub fn assert_at_rest(&self) {
        self.assert_no_writes_during(|| drop(self.sync(&[]).exits(0)));
    }
}

impl Drop for World {
    /// Gives the capacity back. Owners go first, so that no pod is replaced.
    fn drop(&mut self) {
        if std::thread::panicking() && self.lock.is_none() {
            return;
        }
        let kinds = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"].map(|kind| ("apps/v1", kind));
        for member in &self.members {
            for (api_version, kind) in kinds.into_iter().chain([("batch/v1", "Job"), ("v1", "Pod")]) {
                for live in member.list(&object(api_version, kind, "", "")) {
                    member.delete(&object(api_version, kind, live["metadata"]["name"].as_str().unwrap(), ""));
                }
            }
        }
    }
}
