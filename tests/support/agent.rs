//! Making member3 a Pull cluster.

use serde_json::Value;

use super::clusters::SANDBOX;
use super::manifests::{cluster, with};
use super::process::Daemon;
use super::repo::Repo;
use super::world::World;

pub const KEY: &str = "a key for tests, which protects nothing";

pub fn pull_cluster(name: &str) -> Value {
    with(cluster(name), "spec: {syncMode: Pull}")
}

/// A free port below those that the kernel hands out, so that nothing takes it while a hub restarts.
fn port_for_restarts() -> u16 {
    loop {
        let port = fastrand::u16(10_000..20_000);
        if std::net::TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

impl Repo {
    pub fn agent_token(&self, cluster: &str) -> String {
        self.flotilla(&["agent", "token", cluster]).exits(0).stdout.trim().into()
    }

    /// Starts an agent inside the cluster of the context `host`, with its token in a file.
    pub fn agent(&self, cluster: &str, host: &str, hub: &str, token: &str) -> Daemon {
        let file = self.path(&format!("{cluster}-{host}.token"));
        std::fs::write(&file, token).unwrap();
        let words = format!(
            "agent --cluster={cluster} --host-context={host} --host-namespace=kube-system --hub={hub} --hub-token-file={} --request-timeout=5s",
            file.display()
        );
        self.start(
            env!("CARGO_BIN_EXE_flotilla"),
            &words.split(' ').collect::<Vec<_>>(),
            &format!("agent-{cluster}-{host}.log"),
        )
    }
}

impl World {
    /// Returns the address that every hub of this world is to listen on.
    pub fn pull_member3(&mut self) -> String {
        let address = format!("127.0.0.1:{}", port_for_restarts());
        self.repo.set_env("FLOTILLA_AGENT_KEY", KEY);
        self.repo.set_env("FLOTILLA_LISTEN", &address);
        self.write_objects("clusters.json", &[cluster("member1"), cluster("member2"), pull_cluster("member3")]);
        address
    }

    pub fn start_agent(&self, hub: &str) -> Daemon {
        self.agent("member3", "member3", hub, &self.agent_token("member3"))
    }

    /// Drops the proxies, which pass on neither impersonation nor upgrades.
    pub fn connect_directly(&self) {
        std::fs::copy(SANDBOX.lock().unwrap().kubeconfig(), self.path("kubeconfig")).unwrap();
    }

    /// A flag for a kubeconfig that has no way to member3.
    pub fn without_member3(&self) -> String {
        let mut config: Value =
            serde_saphyr::from_str(&std::fs::read_to_string(self.path("kubeconfig")).unwrap()).unwrap();
        config["contexts"].as_array_mut().unwrap().retain(|context| context["name"] != "member3");
        std::fs::write(self.path("kubeconfig-of-two"), config.to_string()).unwrap();
        format!("--kubeconfig={}", self.path("kubeconfig-of-two").display())
    }
}
