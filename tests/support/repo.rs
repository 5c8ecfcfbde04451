//! A Git remote with a clone, and the binary run against them in a clean environment.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use flotilla_system::programs::locate;
use serde_json::Value;

use super::manifests::in_order;
use super::process::{Daemon, Run};
use super::waiting::eventually;

const STATUS_REFERENCE: &str = "refs/heads/flotilla/status";

/// The programs that Flotilla would choose, each with the variable that names it. Each test has a home of its own, and
/// would otherwise download them again.
static PROGRAMS: LazyLock<[(&str, PathBuf); 3]> = LazyLock::new(|| {
    [("FLOTILLA_HELM", "helm"), ("FLOTILLA_KUSTOMIZE", "kustomize"), ("FLOTILLA_SOPS", "sops")]
        .map(|(variable, name)| (variable, locate(name).unwrap()))
});

/// Starts with the folders of `PROGRAMS`, so that a test compares Flotilla with the very build that it runs.
static PATH: LazyLock<OsString> = LazyLock::new(|| {
    let mut folders: Vec<_> = PROGRAMS.iter().map(|(_, path)| path.with_file_name("")).collect();
    folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    folders.push(locate("kubectl").unwrap().with_file_name(""));
    std::env::join_paths(folders).unwrap()
});

/// A temporary folder that holds `remote.git`, `clone` and `home`. Programs run in `clone`.
pub struct Repo {
    folder: tempfile::TempDir,
    /// What is passed as REPO.
    pub address: String,
    pub environment: Vec<(String, String)>,
}

impl Repo {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let repo =
            Self { address: folder.path().join("remote.git").display().to_string(), folder, environment: Vec::new() };
        for name in ["clone", "home"] {
            fs::create_dir(repo.path(name)).unwrap();
        }
        repo.git(&["init", "--bare", "--initial-branch=main", &repo.address]);
        repo.git(&["init", "--initial-branch=main"]);
        repo.git(&["remote", "add", "origin", &repo.address]);
        repo
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.environment.push((name.into(), value.as_ref().to_string_lossy().into()));
    }

    /// Makes `certificate` the only authority that programs trust.
    pub fn trust(&mut self, certificate: &str) {
        fs::write(self.path("ca.crt"), certificate).unwrap();
        self.set_env("SSL_CERT_FILE", self.path("ca.crt"));
    }

    /// Has `run` serve HTTPS, which kubectl needs to send a token, and has clients trust it.
    pub fn give_certificate(&mut self) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(self.path("hub.crt"), made.cert.pem()).unwrap();
        fs::write(self.path("hub.key"), made.signing_key.serialize_pem()).unwrap();
        for (name, file) in [("TLS_CERT", "hub.crt"), ("TLS_KEY", "hub.key"), ("HUB_CA_FILE", "hub.crt")] {
            self.set_env(&format!("FLOTILLA_{name}"), self.path(file));
        }
    }

    /// kubectl's flags for one member, through the proxy of the Flotilla at `url`.
    pub fn through_proxy(&self, url: &str, cluster: &str, token: &str) -> String {
        let server = format!("{url}/apis/cluster.karmada.io/v1alpha1/clusters/{cluster}/proxy");
        format!(
            "--kubeconfig=/dev/null --server={server} --certificate-authority={} --token={token}",
            self.path("hub.crt").display()
        )
    }

    /// `words` are split at spaces.
    pub fn kubectl(&self, words: &str) -> Run {
        self.attempt("kubectl", &words.split(' ').collect::<Vec<_>>(), "")
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", &*PATH).env("HOME", self.path("home")).envs(PROGRAMS.iter().cloned());
        command.envs(self.environment.iter().cloned()).current_dir(self.path("clone")).stdin(Stdio::null());
        command
    }

    /// The standard output of a program that must succeed.
    #[track_caller]
    pub fn tool(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        self.tool("git", &[&["-c", "user.name=Test", "-c", "user.email=test@localhost"], arguments].concat())
    }

    /// What `render` gives one cluster, without Flotilla's marks.
    pub fn rendered(&self, cluster: &str, flags: &[&str]) -> Vec<Value> {
        let all = self.flotilla(&[&["render", "-o", "json"], flags].concat()).exits(0).json();
        let mut objects = all["clusters"][cluster].as_array().unwrap().clone();
        for metadata in objects.iter_mut().map(|object| object["metadata"].as_object_mut().unwrap()) {
            for map in ["labels", "annotations"] {
                metadata[map].as_object_mut().unwrap().retain(|key, _| !key.starts_with("flotilla.dev/"));
            }
            metadata.retain(|_, field| *field != serde_json::json!({}));
        }
        in_order(objects)
    }

    pub fn remote_git(&self, arguments: &[&str]) -> String {
        self.git(&[&["--git-dir=../remote.git"], arguments].concat())
    }

    pub fn write_text(&self, file: &str, text: impl AsRef<[u8]>) {
        let path = self.path("clone").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn write_objects(&self, file: &str, objects: &[Value]) {
        self.write_text(file, objects.iter().map(|object| format!("{object}\n")).collect::<String>());
    }

    pub fn remove(&self, file: &str) {
        fs::remove_file(self.path("clone").join(file)).unwrap();
    }

    /// Commits everything and pushes, by force if need be. Returns the commit.
    pub fn push(&self, message: &str) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message", message]);
        self.git(&["push", "--force", "origin", "main"]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn flotilla(&self, arguments: &[&str]) -> Run {
        self.attempt(env!("CARGO_BIN_EXE_flotilla"), arguments, "")
    }

    /// Runs a program to its end with `input` on its standard input. The caller checks the exit code.
    pub fn attempt(&self, program: &str, arguments: &[&str], input: &str) -> Run {
        let mut command = self.command(program);
        let mut child = command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub fn sync(&self, flags: &[&str]) -> Run {
        self.flotilla(&[&["sync", &self.address], flags].concat())
    }

    /// Starts Flotilla in the background.
    pub fn spawn(&self, arguments: &[&str]) -> Daemon {
        self.start(env!("CARGO_BIN_EXE_flotilla"), arguments, "daemon.log")
    }

    /// Programs that run side by side each need a `log` of their own.
    pub fn start(&self, program: &str, arguments: &[&str], log: &str) -> Daemon {
        Daemon::start(self.command(program).args(arguments), self.path(log))
    }

    pub fn run(&self, flags: &[&str]) -> Daemon {
        self.spawn(&[&["run", &self.address, "--interval=1s"], flags].concat())
    }

    /// The published status, or null until there is one.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.flotilla(&["status", &self.address, "-o", "json"]).stdout).unwrap_or_default()
    }

    /// The published binding of the template with this name, or null.
    pub fn binding(&self, name: &str) -> Value {
        let status = self.status();
        let mut bindings = status["bindings"].as_array().into_iter().flatten();
        bindings.find(|binding| binding["spec"]["resource"]["name"] == name).cloned().unwrap_or_default()
    }

    pub fn status_tip(&self) -> String {
        self.remote_git(&["rev-parse", "flotilla/status"])
    }

    pub fn lose_state_folder(&self) {
        let state = self.path("home/.cache");
        if state.exists() {
            fs::remove_dir_all(state).unwrap();
        }
    }

    pub fn lose_status_branch(&self) {
        self.update_status_branch(&["-d", STATUS_REFERENCE]);
    }

    pub fn reset_status_branch(&self, commit: &str) {
        self.update_status_branch(&[STATUS_REFERENCE, commit]);
    }

    /// A Flotilla that was killed as it published has left its lock on the branch. A live one lets go at once.
    fn update_status_branch(&self, arguments: &[&str]) {
        let lock = self.path(&format!("remote.git/{STATUS_REFERENCE}.lock"));
        eventually("the status branch is updated", || {
            let age = lock.metadata().and_then(|lock| lock.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age.as_secs() >= 10) {
                let _ = fs::remove_file(&lock);
            }
            self.attempt("git", &[&["--git-dir=../remote.git", "update-ref"], arguments].concat(), "").code == Some(0)
        });
    }
}
