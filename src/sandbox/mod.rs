//! Real Kubernetes control planes on loopback, with simulated nodes. No container runs.
//!
//! Takes a folder and a list of members, and returns once every member accepts workloads. The members share one etcd.
//! No process outlives the [`Sandbox`].

mod nodes;
mod pki;
mod process;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_cluster::client::{Access, Api, Credentials};
use flotilla_system::programs::{create_private_folder, find_or_download, write_private};
use flotilla_system::tasks::Background;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub use pki::SERVICE_ADDRESS;
use process::{Launcher, Process};

/// Generous, for three control planes that start at once on two busy cores.
const START_DEADLINE: Duration = Duration::from_secs(180);
const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

#[derive(Clone)]
pub struct MemberSpec {
    pub name: String,
    /// Each node has 4 CPUs, 16 GiB and 110 pod slots. With none, the member is an API server with no controllers.
    pub nodes: u32,
}

struct Member {
    spec: MemberSpec,
    port: u16,
    /// `None` while the member is stopped.
    control_plane: Option<ControlPlane>,
}

struct ControlPlane {
    processes: Vec<Process>,
    /// The task that stands in for the kubelets of the simulated nodes.
    kubelet: Option<Background>,
}

/// Dropping the sandbox ends its processes. On Linux, so does the death of Flotilla's own process.
pub struct Sandbox {
    folder: PathBuf,
    token: String,
    programs: BTreeMap<&'static str, PathBuf>,
    members: Vec<Member>,
    etcd_url: String,
    etcd: Option<Process>,
    launcher: Launcher,
}

/// Ports that were free a moment ago, from below the range that the kernel hands to clients.
fn free_ports(count: usize) -> Result<Vec<u16>> {
    const FIRST_PORT: usize = 20_000;
    const PORT_COUNT: usize = 12_000;
    // Sandboxes that start together search from different places, so that they do not pick the same ports.
    let start = std::process::id() as usize * 61 + jiff::Timestamp::now().subsec_microsecond() as usize;
    let candidates = (0..PORT_COUNT).map(|offset| (FIRST_PORT + (start + offset) % PORT_COUNT) as u16);
    let ports: Vec<_> =
        candidates.filter(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).take(count).collect();
    ensure!(ports.len() == count, "no free ports on loopback");
    Ok(ports)
}

fn loopback_url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

impl Sandbox {
    /// Keeps keys, data and logs in `folder`, which only the current user can read.
    pub async fn start(folder: &Path, members: &[MemberSpec]) -> Result<Self> {
        let mut programs = BTreeMap::new();
        for program in PROGRAMS {
            programs.insert(program, find_or_download(program).await?);
        }
        create_private_folder(folder)?;
        let folder = folder.canonicalize()?;
        let ports = free_ports(2 + members.len())?;
        let (etcd_ports, member_ports) = ports.split_at(2);
        let members = members
            .iter()
            .zip(member_ports)
            .map(|(spec, port)| Member { spec: spec.clone(), port: *port, control_plane: None })
            .collect();
        let token = pki::create(&folder)?;
        let etcd_url = loopback_url(etcd_ports[0]);
        let mut sandbox = Self { folder, token, programs, members, etcd_url, etcd: None, launcher: Launcher::new() };
        sandbox.write_kubeconfigs()?;
        sandbox.start_etcd(&loopback_url(etcd_ports[1]))?;
        let all_positions: Vec<_> = (0..sandbox.members.len()).collect();
        sandbox.start_members(&all_positions).await?;
        Ok(sandbox)
    }

    fn start_etcd(&mut self, peer: &str) -> Result<()> {
        let url = &self.etcd_url;
        let flags = format!(
            "--data-dir=etcd --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} \
             --cert-file=tls.crt --key-file=tls.key --trusted-ca-file=ca.crt --client-cert-auth \
             --peer-cert-file=tls.crt --peer-key-file=tls.key --peer-trusted-ca-file=ca.crt --peer-client-cert-auth"
        );
        self.etcd = Some(self.launch("etcd", "etcd", &flags)?);
        Ok(())
    }

    /// Has a context for each member.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    /// An administrator's token for every member.
    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn url(&self, name: &str) -> Result<String> {
        Ok(loopback_url(self.members[self.position(name)?].port))
    }

    /// Kills a member's control plane. The member's data stays in etcd.
    pub fn stop(&mut self, name: &str) -> Result<()> {
        let position = self.position(name)?;
        self.members[position].control_plane = None;
        Ok(())
    }

    pub async fn resume(&mut self, name: &str) -> Result<()> {
        let position = self.position(name)?;
        if self.members[position].control_plane.is_none() {
            self.start_members(&[position]).await?;
        }
        Ok(())
    }

    /// A member with simulated nodes has them already. One with none needs them for a real kubelet.
    pub fn start_controllers(&mut self, name: &str) -> Result<()> {
        let common = format!(
            "--kubeconfig={name}.kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400"
        );
        // Simulated nodes send no heartbeats.
        let manager_flags = format!(
            "{common} --root-ca-file=ca.crt --service-account-private-key-file=accounts.key \
                 --node-monitor-grace-period=8760h --flex-volume-plugin-dir=volume-plugins"
        );
        let controllers = [
            self.launch(name, "kube-controller-manager", &manager_flags)?,
            self.launch(name, "kube-scheduler", &common)?,
        ];
        let position = self.position(name)?;
        let control_plane = self.members[position].control_plane.as_mut().context("the member is stopped")?;
        control_plane.processes.extend(controllers);
        Ok(())
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.members
            .iter()
            .position(|member| member.spec.name == name)
            .with_context(|| format!("the sandbox has no member `{name}`"))
    }

    /// One for the user, and one for each member's controllers. They differ only in the current context.
    fn write_kubeconfigs(&self) -> Result<()> {
        for member in &self.members {
            self.write_kubeconfig(&self.folder.join(format!("{}.kubeconfig", member.spec.name)), member)?;
        }
        if let Some(first) = self.members.first() {
            self.write_kubeconfig(&self.kubeconfig(), first)?;
        }
        Ok(())
    }

    fn write_kubeconfig(&self, path: &Path, current: &Member) -> Result<()> {
        let mut clusters: Vec<Value> = Vec::new();
        let mut contexts: Vec<Value> = Vec::new();
        for Member { spec: MemberSpec { name, .. }, port, .. } in &self.members {
            let cluster = json!({"server": loopback_url(*port), "certificate-authority": self.ca_file()});
            clusters.push(json!({"name": name, "cluster": cluster}));
            contexts.push(json!({"name": name, "context": {"cluster": name, "user": "admin"}}));
        }
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": current.spec.name,
            "clusters": clusters,
            "contexts": contexts,
            "users": [{"name": "admin", "user": {"token": self.token}}],
        });
        write_private(path, flotilla_core::yaml::write(&kubeconfig))
    }

    fn launch(&self, owner: &str, program: &str, flags: &str) -> Result<Process> {
        let log = self.folder.join(format!("{owner}.{program}.log"));
        self.launcher.launch(&self.programs[program], flags, &self.folder, log)
    }

    fn api(&self, name: &str) -> Arc<Api> {
        let credentials = Credentials { kubeconfig: Some(self.kubeconfig()), ..Credentials::default() };
        Arc::new(Api::for_context(name, Arc::new(Access::with(credentials))))
    }

    /// Each step is begun for all members before the next, so that they start side by side.
    async fn start_members(&mut self, positions: &[usize]) -> Result<()> {
        for &position in positions {
            self.start_api_server(position)?;
        }
        for &position in positions {
            let MemberSpec { name, nodes } = self.members[position].spec.clone();
            let api = self.api(&name);
            let is_ready =
                async || api.ping("/readyz").await.is_ok() && api.ping("/api/v1/namespaces/kube-system").await.is_ok();
            self.wait_for(position, "its API server", is_ready).await?;
            if nodes == 0 {
                continue;
            }
            nodes::register(&api, nodes).await?;
            self.start_controllers(&name)?;
            if let Some(control_plane) = &mut self.members[position].control_plane {
                control_plane.kubelet = Some(Background::spawn(nodes::run_pods(api)));
            }
        }
        for &position in positions {
            if self.members[position].spec.nodes > 0 {
                let api = self.api(&self.members[position].spec.name);
                self.wait_for(position, "its controllers", async || nodes::are_schedulable(&api).await).await?;
            }
        }
        Ok(())
    }

    fn start_api_server(&mut self, position: usize) -> Result<()> {
        let Member { spec: MemberSpec { name, .. }, port, .. } = &self.members[position];
        let flags = format!(
            "--etcd-servers={} --etcd-prefix=/{name} --etcd-cafile=ca.crt --etcd-certfile=tls.crt --etcd-keyfile=tls.key \
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv --anonymous-auth=false \
             --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 --profiling=false \
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key \
             --service-account-issuer=https://kubernetes.default.svc",
            self.etcd_url
        );
        let api_server = self.launch(name, "kube-apiserver", &flags)?;
        self.members[position].control_plane = Some(ControlPlane { processes: vec![api_server], kubelet: None });
        Ok(())
    }

    /// Fails at once if one of the member's processes or etcd ends.
    async fn wait_for(&mut self, position: usize, what: &str, is_done: impl AsyncFn() -> bool) -> Result<()> {
        let member = &mut self.members[position];
        let deadline = Instant::now() + START_DEADLINE;
        while !is_done().await {
            if let Some(control_plane) = &mut member.control_plane {
                for process in &mut control_plane.processes {
                    process.ensure_running()?;
                }
            }
            if let Some(etcd) = &mut self.etcd {
                etcd.ensure_running()?;
            }
            if Instant::now() > deadline {
                bail!("{} did not start {what} in time; see the logs in {}", member.spec.name, self.folder.display());
            }
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}
