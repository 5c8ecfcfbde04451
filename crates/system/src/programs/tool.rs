//! Runs a program such as `helm` on a repository's behalf.
//!
//! The caller writes the inputs into a scratch folder, and gets back standard output or a [`ToolError`]. The program has a
//! clean environment, writes only in that folder, and has no network unless the caller allows it.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_core::problem::clipped;

use super::confine::Permissions;
use super::find::locate;
use super::folders::create_private_folder;
use super::launcher::{check_launched, confined_command};
use super::run::{Limits, finish_as};

/// Far above the largest public charts, which render to under 20 MiB in a few seconds.
const LIMITS: Limits = Limits { deadline: Duration::from_secs(120), output: 32 << 20 };
const PAUSE_BEFORE_REPEAT: Duration = Duration::from_millis(250);
/// How the C library and Go say that the machine has run out of something.
const SHORTAGES: [&str; 7] = [
    "runtime: out of memory",
    "cannot allocate memory",
    "no space left on device",
    "disk quota exceeded",
    "too many open files",
    "resource temporarily unavailable",
    "failed to create new os thread",
];
/// What a program that fetches may see of the operator's environment.
const NETWORK_VARIABLES: &str = "PATH SSL_CERT_FILE SSL_CERT_DIR GIT_SSL_CAINFO SSH_AUTH_SOCK HTTP_PROXY HTTPS_PROXY \
    NO_PROXY http_proxy https_proxy no_proxy";
/// What any program needs in order to start. Not all of `/usr` or `/etc`, where checkouts and keys are kept too.
const SYSTEM_PATHS: &str = "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/local/bin /usr/local/lib \
    /usr/local/libexec /usr/share/zoneinfo /nix/store /home/linuxbrew/.linuxbrew /dev/random /dev/urandom \
    /etc/ld.so.cache /etc/localtime /etc/passwd /etc/group /etc/nsswitch.conf /etc/ssl/openssl.cnf \
    /etc/crypto-policies /usr/share/crypto-policies /etc/gcrypt /proc/sys/crypto";
/// What a program that fetches needs besides: names, certificate authorities, and the settings of git and ssh.
const NETWORK_PATHS: &str = "/etc/hosts /etc/host.conf /etc/resolv.conf /etc/gai.conf /etc/services /etc/ssl/certs \
    /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem /etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf \
    /etc/ca-certificates /var/lib/ca-certificates /usr/share/ca-certificates /usr/local/share/ca-certificates \
    /etc/gitconfig /etc/gitattributes /usr/local/etc/gitconfig /usr/share/git-core /usr/local/share/git-core \
    /etc/ssh/ssh_config /etc/ssh/ssh_config.d /etc/ssh/ssh_known_hosts";

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// The program ran and failed with this message. The same input would fail again.
    #[error("{0}")]
    Refused(String),
    /// The program could not be run to its end. Another try may work.
    #[error("{0:#}")]
    Unavailable(#[from] anyhow::Error),
}

impl ToolError {
    /// The message, at a length that suits a problem.
    pub fn brief(&self) -> String {
        clipped(&self.to_string(), 700)
    }
}

pub struct Tool {
    program: PathBuf,
    scratch: tempfile::TempDir,
    environment: Vec<(String, OsString)>,
    permissions: Permissions,
}

impl Tool {
    /// Blocks, and may download the program.
    pub fn new(name: &str) -> Result<Self> {
        let program = locate(name)?;
        let scratch = tempfile::tempdir().context("no temporary folder")?;
        let permissions = Permissions {
            readable: SYSTEM_PATHS.split_whitespace().map(PathBuf::from).collect(),
            writable: vec![scratch.path().into(), "/dev/null".into()],
            ..Permissions::default()
        };
        let mut tool = Self { program: program.clone(), scratch, environment: Vec::new(), permissions };
        tool.allow_running(&program);
        for (variable, folder) in [("HOME", "home"), ("TMPDIR", "tmp")] {
            create_private_folder(&tool.path(folder))?;
            tool.set(variable, tool.path(folder));
        }
        Ok(tool)
    }

    /// Allows the network, with the operator's proxies and certificate authorities.
    pub fn with_network(mut self) -> Self {
        for name in NETWORK_VARIABLES.split_whitespace() {
            if let Some(value) = std::env::var_os(name) {
                self.set(name, value);
            }
        }
        for name in ["SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO"] {
            self.permissions.readable.extend(std::env::split_paths(&std::env::var_os(name).unwrap_or_default()));
        }
        self.permissions.readable.extend(NETWORK_PATHS.split_whitespace().map(PathBuf::from));
        self.permissions.has_network = true;
        self
    }

    /// Lets a program with no network connect to one TCP port.
    pub fn allow_port(&mut self, port: u16) {
        self.permissions.port = Some(port);
    }

    /// Lets the program read one more file or folder.
    pub fn allow_reading(&mut self, path: &Path) {
        self.permissions.readable.push(path.into());
    }

    /// Lets the program start another, with the libraries and helpers that were installed beside that one.
    pub fn allow_running(&mut self, program: &Path) {
        let Ok(program) = program.canonicalize() else { return };
        // For `/opt/git/bin/git`, the prefix is `/opt/git`.
        if let Some(prefix) = program.ancestors().nth(2) {
            self.permissions
                .readable
                .extend(["lib", "lib64", "libexec", "etc/gitconfig"].map(|name| prefix.join(name)));
        }
        self.permissions.readable.push(program);
    }

    /// Sets a variable of the program's environment.
    pub fn set(&mut self, variable: &str, value: impl AsRef<OsStr>) {
        self.environment.push((variable.into(), value.as_ref().into()));
    }

    /// The full path of `name` in the scratch folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Writes a file in the scratch folder.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let stays_inside = Path::new(name).components().all(|step| matches!(step, Component::Normal(_)));
        ensure!(stays_inside, "`{name}` is not a plain path");
        let path = self.path(name);
        if let Some(folder) = path.parent() {
            create_private_folder(folder)?;
        }
        std::fs::write(&path, content).with_context(|| format!("cannot write {name} to a temporary folder"))
    }

    /// Standard output. The scratch folder is the working directory.
    ///
    /// A run that is interrupted is repeated once, since a command such as `plan` has no later chance.
    pub fn run<S: AsRef<OsStr>>(
        &self,
        arguments: impl IntoIterator<Item = S>,
        input: &[u8],
    ) -> Result<Vec<u8>, ToolError> {
        let arguments: Vec<S> = arguments.into_iter().collect();
        let mut output = self.run_once(&arguments, input)?;
        if interruption(&output).is_some() {
            std::thread::sleep(PAUSE_BEFORE_REPEAT);
            output = self.run_once(&arguments, input)?;
        }
        if output.status.success() {
            return Ok(output.stdout);
        }
        if let Some(cause) = interruption(&output) {
            let name = self.program.file_name().unwrap_or_default().display();
            return Err(anyhow!("{name} did not run to its end ({cause})").into());
        }
        Err(ToolError::Refused(self.failure_message(&output)))
    }

    fn run_once(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Output> {
        let mut command = confined_command(&self.program, &self.permissions)?;
        command.args(arguments).current_dir(self.scratch.path()).env_clear().envs(self.environment.iter().cloned());
        let name = self.program.file_name().unwrap_or_default().to_string_lossy();
        check_launched(finish_as(&name, &mut command, input, LIMITS)?)
    }

    /// Standard error on one line, without the scratch folder's path and the warnings that came before the error.
    fn failure_message(&self, output: &Output) -> String {
        let scratch = self.scratch.path().canonicalize().unwrap_or_default();
        let stderr = String::from_utf8_lossy(&output.stderr).replace(&format!("{}/", scratch.display()), "");
        let message = stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        if message.is_empty() {
            return format!("it failed ({})", output.status);
        }
        // With several errors, no single one is the cause.
        match message.split_once("Error: ") {
            Some((_, cause)) if !cause.contains("Error: ") => cause.into(),
            _ => message,
        }
    }
}

/// Why a run failed, if the cause lies with the machine and not with the input. Quotes nothing of standard error, which
/// may hold a secret.
fn interruption(output: &Output) -> Option<String> {
    let stderr = String::from_utf8_lossy(&output.stderr).to_lowercase();
    let reports_signal = stderr.lines().any(|line| line.starts_with("sigquit: ") || line.starts_with("sigabrt: "));
    match output.status.code() {
        Some(0) => None,
        // A wrapper script has these codes when its program cannot start or is killed. 128 is one of sops's own.
        None | Some(126 | 127 | 129..=192) => Some(output.status.to_string()),
        // Go catches these signals, and exits.
        Some(2) if reports_signal => Some("it was sent a signal".into()),
        Some(_) => SHORTAGES.into_iter().find(|shortage| stderr.contains(shortage)).map(String::from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_or_a_shortage_is_not_the_fault_of_the_input() {
        let run = |script: &str| Tool::new("bash").unwrap().run(["-c", script], b"").unwrap_err();
        for script in [
            "kill -KILL $$",
            "echo private >&2; kill -TERM $$",
            "exit 137",
            "exit 127",
            "echo 'SIGQUIT: quit private' >&2; exit 2",
            "echo 'fatal error: runtime: out of memory' >&2; exit 2",
            "echo 'Error: write private: no space left on device' >&2; exit 1",
        ] {
            let error = run(script);
            assert!(matches!(error, ToolError::Unavailable(_)), "{script}: {error}");
            assert!(!error.to_string().contains("private"), "{error}");
        }
        for code in [1, 2, 128, 255] {
            let error = run(&format!("echo 'Error: bad input' >&2; exit {code}"));
            assert!(matches!(&error, ToolError::Refused(message) if message == "bad input"), "{code}: {error}");
        }
    }

    #[test]
    fn a_run_that_is_killed_is_repeated_with_its_input_and_a_refusal_is_not() {
        let tool = Tool::new("bash").unwrap();
        let killed_once = "[[ -e ran ]] || { : >ran; kill -KILL $$; }; read -r line; echo $line";
        assert_eq!(tool.run(["-c", killed_once], b"input\n").unwrap(), b"input\n");
        assert!(tool.run(["-c", "echo >>runs; exit 1"], b"").is_err());
        assert_eq!(std::fs::read(tool.path("runs")).unwrap(), b"\n");
    }

    #[test]
    fn a_tool_sees_no_variable_of_ours_and_writes_only_in_its_folder() {
        let tool = Tool::new("env").unwrap();
        let printed = String::from_utf8(tool.run([""; 0], b"").unwrap()).unwrap();
        assert_eq!(printed.lines().filter_map(|line| line.split('=').next()).collect::<Vec<_>>(), ["HOME", "TMPDIR"]);
        assert!(tool.write("a/../../b", b"").is_err() && tool.write("/b", b"").is_err());
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_kernel_keeps_a_tool_from_files_outside_its_folder() {
        let outside = tempfile::NamedTempFile::new().unwrap();
        let read = format!(": <{}", outside.path().display());
        let write = format!("echo changed >{}", outside.path().display());
        for mut tool in [Tool::new("bash").unwrap(), Tool::new("bash").unwrap().with_network()] {
            tool.run(["-c", "echo inside >file && : <file"], b"").unwrap();
            let refusal = tool.run(["-c", &read], b"").expect_err("this test needs Landlock");
            assert!(refusal.to_string().contains("Permission denied"), "{refusal}");
            tool.allow_reading(outside.path());
            tool.run(["-c", &read], b"").unwrap();
            assert!(tool.run(["-c", &write], b"").is_err());
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_tool_has_no_network_unless_it_is_to_fetch() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = ["-c".into(), format!("echo >/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port())];
        let refusal = Tool::new("bash").unwrap().run(&connect, b"").unwrap_err();
        assert!(refusal.to_string().contains("Permission denied"), "{refusal}");
        Tool::new("bash").unwrap().with_network().run(&connect, b"").unwrap();
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_tool_that_may_use_one_port_opens_no_other_socket() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut tool = Tool::new("bash").unwrap();
        tool.allow_port(port);
        tool.run(["-c", &format!("echo >/dev/tcp/127.0.0.1/{port}")], b"").unwrap();
        let refusal = tool.run(["-c", &format!("echo >/dev/udp/127.0.0.1/{port}")], b"").unwrap_err();
        assert!(refusal.to_string().contains("Permission denied"), "{refusal}");
    }
}
