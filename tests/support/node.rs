//! A cluster whose one node is a real kubelet with containerd. A test on it needs root. The machine stays as it was,
//! because the test runs again in network, mount and PID namespaces of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use flotilla::sandbox::{MemberSpec, SERVICE_ADDRESS, Sandbox};
use flotilla_system::programs::locate;
use serde_json::json;

use super::clusters::Member;
use super::manifests::fields;
use super::process::Daemon;
use super::repo::Repo;
use super::runtime::RUNTIME;
use super::waiting::eventually;
use super::world::SandboxLock;

/// Has busybox, and sleeps unless it is told otherwise.
pub const SHELL_IMAGE: &str = "localhost/shell:1";
const NODE_ADDRESS: &str = "192.0.2.1";
const INSIDE: &str = "FLOTILLA_TEST_HAS_NAMESPACES";

pub struct Node {
    /// The kubeconfig here has the context `real`, and then those of the API servers with no nodes.
    pub repo: Repo,
    pub member: Member,
    pub sandbox: Sandbox,
    daemons: Vec<Daemon>,
}

/// Runs the calling test again in new namespaces, and calls `test` there. `others` name more API servers to start.
pub fn with_real_node(others: &[&str], test: impl FnOnce(&mut Node)) {
    if std::env::var_os(INSIDE).is_some() {
        return test(&mut Node::start(others));
    }
    // There is no network inside, so every download comes first.
    for program in ["kubelet", "kubectl", "helm", "kustomize", "sops", "etcd", "kube-apiserver"] {
        locate(program).unwrap();
    }
    let _lock = SandboxLock::exclusive();
    let mut again = Command::new("unshare");
    again
        .args("--net --mount --pid --uts --fork --mount-proc --kill-child".split(' '))
        .arg(std::env::current_exe().unwrap());
    let output =
        again.args(["--ignored", "--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

impl Node {
    fn start(others: &[&str]) -> Self {
        let mut repo = Repo::new();
        isolate(&repo);
        let specs: Vec<_> =
            ["real"].iter().chain(others).map(|name| MemberSpec { name: name.to_string(), nodes: 0 }).collect();
        let mut sandbox = RUNTIME.block_on(Sandbox::start(&repo.path("sandbox"), &specs)).unwrap();
        sandbox.start_controllers("real").unwrap();
        repo.set_env("KUBECONFIG", sandbox.kubeconfig());
        let member = Member::new(sandbox.url("real").unwrap(), &sandbox.ca_file(), sandbox.token(), "default");
        let mut node = Self { repo, member, sandbox, daemons: Vec::new() };
        node.expose("real", 443);
        node.start_runtime();
        node.import_image(SHELL_IMAGE, &["sleep", "86400"], &[]);
        node.start_kubelet();
        node
    }

    /// Lets pods reach a member's API server, at the address that this returns.
    pub fn expose(&self, member: &str, port: u16) -> String {
        let target = self.sandbox.url(member).unwrap().replace("https://", "");
        forward(&format!("{SERVICE_ADDRESS}:{port}"), target);
        format!("https://{SERVICE_ADDRESS}:{port}")
    }

    fn start_runtime(&mut self) {
        let addresses = json!({"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
        let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "isGateway": true, "ipam": addresses}]});
        fs::create_dir("/run/networks").unwrap();
        fs::write("/run/networks/pods.conflist", network.to_string()).unwrap();
        // Containers stay in the test's own cgroup, and need no privilege that a CI runner may lack.
        let settings = format!(
            "version = 2\ndisabled_plugins = ['io.containerd.internal.v1.opt']\n[plugins.'io.containerd.grpc.v1.cri']\n\
             sandbox_image = '{SHELL_IMAGE}'\ndisable_cgroup = true\ndisable_apparmor = true\nrestrict_oom_score_adj = true\n\
             containerd.snapshotter = 'native'\ncni.conf_dir = '/run/networks'\ncni.bin_dir = '/usr/lib/cni'\n"
        );
        fs::write("/run/containerd.toml", settings).unwrap();
        let flags = ["--config=/run/containerd.toml", "--log-level=warn"];
        self.daemons.push(self.repo.start("containerd", &flags, "containerd.log"));
        eventually("containerd answers", || self.repo.attempt("ctr", &["version"], "").code == Some(0));
    }

    /// An image with busybox, and with each of `programs` in /bin beside the libraries that it needs.
    pub fn import_image(&self, name: &str, entrypoint: &[&str], programs: &[&Path]) {
        let folder = tempfile::tempdir_in("/run").unwrap();
        let root = folder.path().join("root");
        let at = |file: &str| folder.path().join(file).display().to_string();
        let copy = |from: &Path, to: PathBuf| {
            fs::create_dir_all(to.parent().unwrap()).unwrap();
            fs::copy(from, to).unwrap();
        };
        copy("/bin/busybox".as_ref(), root.join("bin/busybox"));
        self.repo.tool(&at("root/bin/busybox"), &["--install", &at("root/bin")]);
        for program in programs {
            copy(program, root.join("bin").join(program.file_name().unwrap()));
            let libraries = self.repo.attempt("ldd", &[program.to_str().unwrap()], "").stdout;
            for file in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
                copy(file.as_ref(), root.join(&file[1..]));
            }
        }
        copy("/etc/ssl/certs/ca-certificates.crt".as_ref(), root.join("etc/ssl/certs/ca-certificates.crt"));
        // The Containerfile's user. ssh does not start for a user id that has no name.
        fs::write(root.join("etc/passwd"), "flotilla:x:65532:65532::/home/flotilla:/bin/sh\n").unwrap();
        self.repo.tool("tar", &["-C", &at("root"), "-cf", &at("layer.tar"), "."]);
        let digest = format!("sha256:{}", &self.repo.tool("sha256sum", &[&at("layer.tar")])[..64]);
        let start = if programs.is_empty() { "Cmd" } else { "Entrypoint" };
        let config = json!({"os": "linux", "architecture": "amd64", "config": {"Env": ["PATH=/bin"], start: entrypoint},
            "rootfs": {"type": "layers", "diff_ids": [digest]}});
        fs::write(at("config.json"), config.to_string()).unwrap();
        fs::write(
            at("manifest.json"),
            json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]).to_string(),
        )
        .unwrap();
        self.repo.tool("tar", &["-C", &at(""), "-cf", &at("image.tar"), "manifest.json", "config.json", "layer.tar"]);
        self.repo.tool("ctr", &["--namespace=k8s.io", "images", "import", "--snapshotter=native", &at("image.tar")]);
    }

    fn start_kubelet(&mut self) {
        // The kubelet is open to anyone, but only this test is on its network.
        let settings = fields(
            "apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, authorization: {mode: AlwaysAllow}, \
             authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, protectKernelDefaults: true, \
             cgroupsPerQOS: false, enforceNodeAllocatable: [], oomScoreAdj: 0, failSwapOn: false, resolvConf: '', \
             makeIPTablesUtilChains: false, volumePluginDir: /run/volume-plugins, syncFrequency: 5s",
        );
        fs::write("/run/kubelet.json", settings.to_string()).unwrap();
        let flags = format!(
            "--config=/run/kubelet.json --kubeconfig={} --node-ip={NODE_ADDRESS} --hostname-override={NODE_ADDRESS}",
            self.sandbox.kubeconfig().display()
        );
        let program = locate("kubelet").unwrap();
        self.daemons.push(self.repo.start(
            program.to_str().unwrap(),
            &flags.split(' ').collect::<Vec<_>>(),
            "kubelet.log",
        ));
        eventually("the node is ready", || {
            self.repo.kubectl("wait --for=condition=Ready node --all --timeout=5s").code == Some(0)
        });
    }
}

/// Passes each connection to `from` on to `to`, as kube-proxy would.
pub fn forward(from: &str, to: String) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(from)).unwrap();
    RUNTIME.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let to = to.clone();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut near, &mut tokio::net::TcpStream::connect(to).await?).await
            });
        }
    });
}

/// Gives the new namespaces their addresses, and empty folders in place of the machine's.
fn isolate(repo: &Repo) {
    assert_eq!(std::process::id(), 1, "{INSIDE} is not for people to set");
    let run = |line: String| repo.tool("sh", &["-c", &line]);
    run(format!(
        "ip link set lo up && for a in {NODE_ADDRESS} {SERVICE_ADDRESS}; do ip address add $a/32 dev lo; done"
    ));
    run("for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done".into());
    // The kubelet wants these values for the whole machine, so it is shown files that have them.
    let wanted = "vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000";
    for (index, (setting, value)) in wanted.split(' ').filter_map(|pair| pair.split_once('=')).enumerate() {
        run(format!("echo {value} >/run/setting{index} && mount --bind /run/setting{index} /proc/sys/{setting}"));
    }
}

impl Drop for Node {
    /// Containers' cgroups would outlast the namespaces.
    fn drop(&mut self) {
        // The kubelet goes first, or it would start the containers again.
        self.daemons.pop();
        let runc = "runc --root /run/containerd/runc/k8s.io";
        self.repo.attempt("sh", &["-c", &format!("{runc} list -q | xargs -rn1 {runc} delete --force")], "");
    }
}
