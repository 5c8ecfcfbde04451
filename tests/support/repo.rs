//! A Git remote with a clone, and the binary run against them in a clean environment.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

use super::eventually;

/// Each test has a home of its own, and would otherwise download these again.
static PATH: LazyLock<OsString> = LazyLock::new(|| {
    let tools = ["helm", "kubectl", "kustomize", "sops"]
        .map(|name| flotilla::sandbox::locate(name).unwrap().with_file_name(""));
    std::env::join_paths(std::env::split_paths(&std::env::var_os("PATH").unwrap()).chain(tools)).unwrap()
});

pub struct Repo {
    folder: tempfile::TempDir,
    /// What is passed as REPO.
    pub address: String,
    pub environment: Vec<(String, String)>,
}

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is not in:\n{}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }
}

impl Repo {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let repo =
            Self { address: folder.path().join("remote.git").display().to_string(), folder, environment: Vec::new() };
        ["clone", "home"].iter().for_each(|name| fs::create_dir(repo.path(name)).unwrap());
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
        command.env_clear().env("PATH", &*PATH).env("HOME", self.path("home"));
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
        super::in_order(objects)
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

    pub fn attempt(&self, program: &str, arguments: &[&str], input: &str) -> Run {
        let mut command = self.command(program);
        let mut child = command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        std::io::Write::write_all(&mut child.stdin.take().unwrap(), input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub fn sync(&self, flags: &[&str]) -> Run {
        self.flotilla(&[&["sync", &self.address], flags].concat())
    }

    pub fn spawn(&self, arguments: &[&str]) -> Daemon {
        self.start(env!("CARGO_BIN_EXE_flotilla"), arguments, "daemon.log")
    }

    /// Programs that run side by side each need a `log` of their own.
    pub fn start(&self, program: &str, arguments: &[&str], log: &str) -> Daemon {
        let path = self.path(log);
        let log = fs::File::options().create(true).append(true).open(&path).unwrap();
        let start = log.metadata().unwrap().len() as usize;
        let child = self.command(program).args(arguments).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Daemon { child, path, start }
    }

    pub fn run(&self, flags: &[&str]) -> Daemon {
        self.spawn(&[&["run", &self.address, "--interval=1s"], flags].concat())
    }

    /// Null until one is published.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.flotilla(&["status", &self.address, "-o", "json"]).stdout).unwrap_or_default()
    }

    pub fn binding(&self, name: &str) -> Value {
        let status = self.status();
        status["bindings"]
            .as_array()
            .and_then(|all| all.iter().find(|binding| binding["spec"]["resource"]["name"] == name))
            .cloned()
            .unwrap_or_default()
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
        self.remote_git(&["update-ref", "-d", "refs/heads/flotilla/status"]);
    }
}

/// Dropping it is `kill -9`.
pub struct Daemon {
    child: Child,
    path: PathBuf,
    start: usize,
}

impl Daemon {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).unwrap()[self.start..]).into()
    }

    #[track_caller]
    pub fn waits_to_say(&self, words: &str) {
        eventually(&format!("the log says {words:?}"), || self.log().contains(words));
    }

    pub fn site(&self) -> super::Site {
        const LEAD: &str = "dashboard is at ";
        self.waits_to_say(LEAD);
        super::Site::new(self.log().split(LEAD).nth(1).unwrap().split_whitespace().next().unwrap())
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child is ours and not reaped yet.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    pub fn stop(self, signal: i32) -> Option<i32> {
        self.signal(signal);
        self.ends()
    }

    pub fn ends(mut self) -> Option<i32> {
        eventually("it stops", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- {}:\n{}",
                self.path.display(),
                String::from_utf8_lossy(&fs::read(&self.path).unwrap_or_default())
            );
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
