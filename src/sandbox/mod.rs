//! Real Kubernetes control planes on loopback, with simulated nodes. No container runs.

mod nodes;
mod pki;
mod process;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::member::{Access, Api, Background};
use crate::programs::{create_private_folder, find_or_download, write_private};
use process::{Launcher, Process};

pub use crate::programs::locate;

/// Generous, for three control planes that start at once on two busy cores.
const START_DEADLINE: Duration = Duration::from_secs(180);
/// Where pods look for the API server.
pub const SERVICE_ADDRESS: &str = "10.96.0.1";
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
    running: Option<(Vec<Process>, Option<Background>)>,
}

/// Dropping it ends every process. So does the death of this one, on Linux.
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
    let start = (std::process::id() as usize * 61 + jiff::Timestamp::now().subsec_microsecond() as usize) % 12_000;
    let candidates = (0..12_000).map(|offset| 20_000 + ((start + offset) % 12_000) as u16);
    let ports: Vec<_> =
        candidates.filter(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).take(count).collect();
    (ports.len() == count).then_some(ports).context("no free ports on loopback")
}

impl Sandbox {
    /// Keeps its keys, data and logs in `folder`, which only the current user can read.
    pub async fn start(folder: &Path, members: &[MemberSpec]) -> Result<Self> {
        let mut programs = BTreeMap::new();
        for program in PROGRAMS {
            programs.insert(program, find_or_download(program).await?);
        }
        create_private_folder(folder)?;
        let folder = folder.canonicalize()?;
        let ports = free_ports(2 + members.len())?;
        let members = members
            .iter()
            .zip(&ports[2..])
            .map(|(spec, port)| Member { spec: spec.clone(), port: *port, running: None })
            .collect();
        let (token, etcd_url) = (pki::create(&folder)?, format!("https://127.0.0.1:{}", ports[0]));
        let mut sandbox = Self { folder, token, programs, members, etcd_url, etcd: None, launcher: Launcher::new() };
        sandbox.write_kubeconfigs()?;
        let (url, peer) = (&sandbox.etcd_url, format!("https://127.0.0.1:{}", ports[1]));
        let flags = format!(
            "--data-dir=etcd --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} \
             --cert-file=tls.crt --key-file=tls.key --trusted-ca-file=ca.crt --client-cert-auth \
             --peer-cert-file=tls.crt --peer-key-file=tls.key --peer-trusted-ca-file=ca.crt --peer-client-cert-auth"
        );
        sandbox.etcd = Some(sandbox.launch("etcd", "etcd", &flags)?);
        sandbox.bring_up(&(0..sandbox.members.len()).collect::<Vec<_>>()).await?;
        Ok(sandbox)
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
        Ok(format!("https://127.0.0.1:{}", self.members[self.position(name)?].port))
    }

    /// Kills a member's control plane. Its data stays.
    pub fn stop(&mut self, name: &str) -> Result<()> {
        let position = self.position(name)?;
        self.members[position].running = None;
        Ok(())
    }

    pub async fn resume(&mut self, name: &str) -> Result<()> {
        let position = self.position(name)?;
        if self.members[position].running.is_some() { Ok(()) } else { self.bring_up(&[position]).await }
    }

    /// A member with simulated nodes has them already. One with none needs them for a real kubelet.
    pub fn start_controllers(&mut self, name: &str) -> Result<()> {
        let common = format!(
            "--kubeconfig={name}.kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400"
        );
        // Simulated nodes send no heartbeats.
        let managing = format!(
            "{common} --root-ca-file=ca.crt --service-account-private-key-file=accounts.key \
                 --node-monitor-grace-period=8760h --flex-volume-plugin-dir=volume-plugins"
        );
        let controllers =
            [self.launch(name, "kube-controller-manager", &managing)?, self.launch(name, "kube-scheduler", &common)?];
        let position = self.position(name)?;
        self.members[position].running.as_mut().context("the member is stopped")?.0.extend(controllers);
        Ok(())
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.members
            .iter()
            .position(|member| member.spec.name == name)
            .with_context(|| format!("the sandbox has no member `{name}`"))
    }

    fn write_kubeconfigs(&self) -> Result<()> {
        let cluster = |m: &Member| json!({"name": m.spec.name, "cluster": {"server": format!("https://127.0.0.1:{}", m.port), "certificate-authority": self.ca_file()}});
        let context = |m: &Member| json!({"name": m.spec.name, "context": {"cluster": m.spec.name, "user": "admin"}});
        let own_files =
            self.members.iter().map(|member| (self.folder.join(format!("{}.kubeconfig", member.spec.name)), member));
        for (path, current) in own_files.chain(self.members.first().map(|first| (self.kubeconfig(), first))) {
            let kubeconfig = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": current.spec.name,
                "clusters": self.members.iter().map(cluster).collect::<Vec<_>>(),
                "contexts": self.members.iter().map(context).collect::<Vec<_>>(),
                "users": [{"name": "admin", "user": {"token": self.token}}],
            });
            write_private(&path, crate::load::yaml::write(&kubeconfig))?;
        }
        Ok(())
    }

    fn launch(&self, owner: &str, program: &str, flags: &str) -> Result<Process> {
        self.launcher.launch(
            &self.programs[program],
            flags,
            &self.folder,
            self.folder.join(format!("{owner}.{program}.log")),
        )
    }

    fn api(&self, name: &str) -> Arc<Api> {
        Arc::new(Api::for_context(name, Arc::new(Access { kubeconfig: Some(self.kubeconfig()), ..Access::default() })))
    }

    async fn bring_up(&mut self, positions: &[usize]) -> Result<()> {
        for &position in positions {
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
            self.members[position].running = Some((vec![self.launch(name, "kube-apiserver", &flags)?], None));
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
            if let Some((_, kubelet)) = &mut self.members[position].running {
                *kubelet = Some(Background::spawn(nodes::run_pods(api)));
            }
        }
        for &position in positions.iter().filter(|position| self.members[**position].spec.nodes > 0).collect::<Vec<_>>()
        {
            let api = self.api(&self.members[position].spec.name);
            self.wait_for(position, "its controllers", async || nodes::are_schedulable(&api).await).await?;
        }
        Ok(())
    }

    async fn wait_for(&mut self, position: usize, what: &str, is_done: impl AsyncFn() -> bool) -> Result<()> {
        let (member, deadline) = (&mut self.members[position], Instant::now() + START_DEADLINE);
        while !is_done().await {
            let processes = member.running.iter_mut().flat_map(|(processes, _)| processes);
            processes.chain(&mut self.etcd).try_for_each(Process::check)?;
            if Instant::now() > deadline {
                bail!("{} did not start {what} in time; see the logs in {}", member.spec.name, self.folder.display());
            }
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}
