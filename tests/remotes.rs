//! Git remotes over HTTPS and SSH, and the status branch on them.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flotilla_repo::source::{Address, Edits, GitRepo, Source, SourceOptions};

use crate::support::http::{Request, Server, base64};
use crate::support::*;

pub const TOKEN: &str = "s3cret-token";

/// The real `git http-backend` behind TLS and a token. It answers 503 while the flag is set.
pub fn serve_over_https(repo: &mut Repo) -> (Server, Arc<AtomicBool>) {
    let (root, is_down) = (repo.path(""), Arc::new(AtomicBool::new(false)));
    let down = is_down.clone();
    let server = Server::tls(move |request: Request| {
        if down.load(Ordering::SeqCst) {
            return Some((503, String::new(), Vec::new()));
        }
        if request.header("authorization") != format!("Basic {}", base64(&format!("x-access-token:{TOKEN}"))) {
            return Some((401, "www-authenticate: Basic realm=\"git\"\r\n".into(), Vec::new()));
        }
        let (headers, body) = run_backend(&root, &request);
        Some((200, headers, body))
    });
    repo.trust(&server.certificate);
    repo.address = format!("{}/remote.git", server.url());
    (server, is_down)
}

/// The header lines and the body of `git http-backend`'s answer.
fn run_backend(root: &Path, request: &Request) -> (String, Vec<u8>) {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let variables = [
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("REQUEST_METHOD", &request.method),
        ("CONTENT_TYPE", request.header("content-type")),
        ("REMOTE_USER", "test"),
        ("GIT_HTTP_EXPORT_ALL", "1"),
    ];
    let mut backend = Command::new("git")
        .arg("http-backend")
        .envs(variables)
        .env("GIT_PROJECT_ROOT", root)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    backend.stdin.take().unwrap().write_all(&request.body).unwrap();
    let output = backend.wait_with_output().unwrap().stdout;
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    (String::from_utf8_lossy(&output[..end + 2]).into(), output[end + 4..].into())
}

pub fn https_world() -> (World, Server, Arc<AtomicBool>) {
    let mut world = World::new();
    let (server, is_down) = serve_over_https(&mut world.repo);
    world.repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    (world, server, is_down)
}

pub fn has(world: &World, value: &str) -> bool {
    world.members[0].get(&config_map("settings", ""))["data"]["key"] == value
}

#[test]
fn https_takes_a_token_or_a_credential_helper_and_shows_neither() {
    let mut repo = Repo::new();
    let _server = serve_over_https(&mut repo);
    repo.write_objects("clusters.json", &[cluster("solo")]);
    repo.push("Start");
    repo.flotilla(&["validate", &repo.address]).exits(1).says("set FLOTILLA_GIT_TOKEN");
    let with_wrong_password = repo.address.replace("https://", "https://me:wrong-password@");
    assert!(!repo.flotilla(&["validate", &with_wrong_password]).exits(1).stderr.contains("wrong-password"));
    std::fs::write(repo.path("token"), format!("{TOKEN}\n")).unwrap();
    repo.flotilla(&["validate", &repo.address, "--git-token-file=../token"]).exits(0);
    repo.git(&[
        "config",
        "--global",
        "credential.helper",
        &format!("!f() {{ echo username=x-access-token; echo password={TOKEN}; }}; f"),
    ]);
    repo.flotilla(&["validate", &repo.address]).exits(0);
    repo.flotilla(&["validate", &repo.address, "--branch=absent"])
        .exits(1)
        .says("has no branch `absent` (it has: main)");
    repo.set_env("SSL_CERT_FILE", "/dev/null");
    repo.flotilla(&["validate", &repo.address]).exits(1).says("cannot reach");
}

#[test]
fn force_pushes_a_missing_branch_an_outage_and_a_damaged_cache_are_survived() {
    let (world, _server, is_down) = https_world();
    world.deploy(&[config_map("settings", "one")], ON_MEMBER1);
    let daemon = world.run(&[]);
    eventually("it is deployed", || has(&world, "one"));
    world.git(&["update-ref", "-d", "HEAD"]);
    world.deploy(&[config_map("settings", "rewritten")], ON_MEMBER1);
    eventually("the force push is followed", || has(&world, "rewritten"));
    world.remote_git(&["update-ref", "-d", "refs/heads/main"]);
    daemon.waits_to_say("has no branch `main`");
    world.push("Restore");
    is_down.store(true, Ordering::SeqCst);
    daemon.waits_to_say("cannot reach");
    drop(daemon);
    world.members[0].delete(&config_map("settings", ""));
    let daemon = world.run(&[]);
    eventually("drift is repaired from the cache", || has(&world, "rewritten"));
    let caches =
        std::fs::read_dir(world.path("home/.cache/flotilla/state/source")).unwrap().map(|entry| entry.unwrap().path());
    for cache in caches.filter(|path| path.is_dir()) {
        std::fs::write(cache.join("refs/heads/main.lock"), "").unwrap();
    }
    let commit = world.deploy(&[config_map("settings", "back")], ON_MEMBER1);
    is_down.store(false, Ordering::SeqCst);
    eventually("it catches up", || has(&world, "back") && world.status()["commit"] == commit);
    assert!(!daemon.log().contains(TOKEN));
}

#[test]
fn a_start_with_no_state_during_an_outage_waits_for_the_stored_status() {
    let (world, _server, is_down) = https_world();
    world.deploy(&[config_map("settings", "one")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.write_text("broken.yaml", "kind: [");
    world.push("Break");
    world.lose_state_folder();
    is_down.store(true, Ordering::SeqCst);
    let daemon = world.run(&[]);
    daemon.waits_to_say("cannot reach");
    is_down.store(false, Ordering::SeqCst);
    daemon.waits_to_say("staying on");
}

#[test]
fn a_refused_or_raced_status_push_holds_no_deployment_up() {
    let (world, _server, _) = https_world();
    let hook = world.path("remote.git/hooks/update");
    std::fs::write(&hook, "#!/bin/sh\ntest \"$1\" = refs/heads/main\n").unwrap();
    std::fs::set_permissions(&hook, std::fs::Permissions::from_mode(0o755)).unwrap();
    world.deploy(&[config_map("settings", "one")], ON_MEMBER1);
    world.sync(&[]).exits(0).says("status is not published").says("hook declined");
    assert!(has(&world, "one"));
    std::fs::remove_file(hook).unwrap();
    let _daemon = world.run(&[]);
    eventually("status is published", || !world.remote_git(&["branch", "--list", "flotilla/status"]).is_empty());
    let rival =
        world.remote_git(&["commit-tree", "flotilla/status^{tree}", "-p", "flotilla/status", "-m", "Another writer"]);
    world.reset_status_branch(&rival);
    let commit = world.deploy(&[config_map("settings", "two")], ON_MEMBER1);
    eventually("status follows", || world.status()["commit"] == commit);
    assert_eq!(world.remote_git(&["merge-base", &rival, "flotilla/status"]), rival);
}

/// Runs the real sshd for each connection, as inetd would.
#[test]
#[ignore = "heavy: needs sshd; run with --ignored"]
fn ssh_takes_a_key_or_an_agent_and_checks_the_host_key() {
    let mut repo = Repo::new();
    repo.write_objects("clusters.json", &[cluster("solo")]);
    repo.push("Start");
    for (name, kind) in [("host", "ed25519"), ("host-rsa", "rsa"), ("id", "ed25519")] {
        assert!(
            repo.command("ssh-keygen")
                .args(["-q", "-N", "", "-t", kind, "-f"])
                .arg(repo.path(name))
                .status()
                .unwrap()
                .success()
        );
    }
    let root = repo.path("");
    let server = Server::plain(move |stream| {
        let socket = std::os::fd::OwnedFd::from(
            stream.into_std().inspect(|socket| socket.set_nonblocking(false).unwrap()).unwrap(),
        );
        let mut sshd = tokio::process::Command::new("/usr/sbin/sshd");
        sshd.args(["-i", "-f/dev/null", "-oStrictModes=no"])
            .arg(format!("-oAuthorizedKeysFile={}", root.join("id.pub").display()));
        sshd.arg("-h")
            .arg(root.join("host"))
            .arg("-h")
            .arg(root.join("host-rsa"))
            .stdin(socket.try_clone().unwrap())
            .stdout(socket)
            .kill_on_drop(true);
        async move {
            sshd.status().await.expect("this test needs sshd: install openssh-server");
        }
    });
    let user = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
    let url = format!("ssh://{}@127.0.0.1:{}{}", user.trim(), server.port, repo.path("remote.git").display());
    let trust = |repo: &Repo, key: &str| {
        std::fs::create_dir_all(repo.path("home/.ssh")).unwrap();
        let line = format!("[127.0.0.1]:{} {}", server.port, std::fs::read_to_string(repo.path(key)).unwrap());
        std::fs::write(repo.path("home/.ssh/known_hosts"), line).unwrap();
    };
    let with_key = ["validate", &url, "--ssh-key=../id"];
    repo.flotilla(&with_key).exits(1).says("known_hosts");
    trust(&repo, "id.pub");
    repo.flotilla(&with_key).exits(1).says("known_hosts");
    for only_key in ["host-rsa.pub", "host.pub"] {
        trust(&repo, only_key);
        repo.flotilla(&with_key).exits(0);
    }
    repo.flotilla(&["validate", &url]).exits(1).says("no SSH key was accepted");
    repo.set_env("FLOTILLA", env!("CARGO_BIN_EXE_flotilla"));
    let with_agent = repo
        .command("ssh-agent")
        .args(["sh", "-c", "ssh-add -q ../id && \"$FLOTILLA\" validate \"$0\"", &url])
        .output()
        .unwrap();
    assert!(with_agent.status.success(), "{}", String::from_utf8_lossy(&with_agent.stderr));
}

#[test]
fn a_redirect_to_another_host_is_not_sent_the_token() {
    let mut repo = Repo::new();
    let was_reached = Arc::new(AtomicBool::new(false));
    let reached = was_reached.clone();
    let elsewhere = Server::plain(move |_| {
        reached.store(true, Ordering::SeqCst);
        async {}
    });
    let location = format!("location: http://localhost:{}/r.git/info/refs?service=git-upload-pack\r\n", elsewhere.port);
    let origin = Server::plain(move |mut stream| {
        let location = location.clone();
        async move {
            Request::read(&mut stream).await;
            http::respond(&mut stream, 302, &location, b"").await
        }
    });
    repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    repo.flotilla(&["validate", &format!("http://127.0.0.1:{}/r.git", origin.port)]).exits(1).says("redirect");
    assert!(!was_reached.load(Ordering::SeqCst));
}

#[test]
fn a_redirect_to_another_port_is_not_sent_the_token() {
    let mut repo = Repo::new();
    let (elsewhere, requests) = serve_answers(&mut repo, |_| (401, "www-authenticate: Basic realm=\"git\"\r\n"));
    let location = format!("location: https://localhost:{}/r.git/info/refs\r\n", elsewhere.port);
    let origin = Server::plain(move |mut stream| {
        let location = location.clone();
        async move {
            Request::read(&mut stream).await;
            http::respond(&mut stream, 302, &location, b"").await
        }
    });
    repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    let url = format!("http://localhost:{}/r.git", origin.port);
    repo.flotilla(&["validate", &url]).exits(1).says("is not given the credentials");
    let logins: Vec<_> = requests.lock().unwrap().iter().map(|[_, _, login]| login.clone()).collect();
    assert_eq!(logins, [""]);
}

#[test]
fn a_tag_and_a_range_are_refused_together_on_either_side_of_the_command() {
    Repo::new().flotilla(&["--rev=v1.0.0", "render", "--semver=1.x"]).exits(2).says("not both");
}

/// What an HTTPS server was asked: each request's method, path and `authorization` header.
type Requests = Arc<std::sync::Mutex<Vec<[String; 3]>>>;

fn serve_answers(repo: &mut Repo, answer: fn(&Request) -> (u16, &'static str)) -> (Server, Requests) {
    let requests = Requests::default();
    let seen = requests.clone();
    let server = Server::tls(move |request| {
        let line = [&request.method, &request.path, request.header("authorization")].map(String::from);
        seen.lock().unwrap().push(line);
        let (code, headers) = answer(&request);
        Some((code, headers.into(), Vec::new()))
    });
    repo.trust(&server.certificate);
    (server, requests)
}

#[test]
fn a_login_is_sent_only_when_asked_for_and_each_is_tried_once() {
    let mut repo = Repo::new();
    let (server, requests) = serve_answers(&mut repo, |request| {
        if request.path.starts_with("/old/") {
            (301, "location: /new/info/refs?service=git-upload-pack\r\n")
        } else {
            (401, "www-authenticate: Bearer\r\nwww-authenticate: Basic realm=\"git\"\r\n")
        }
    });
    repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    let url = format!("https://me:pass%40word@localhost:{}/old", server.port);
    let run = repo.flotilla(&["validate", &url]).exits(1).says("the server refused the token");
    assert!(!run.stderr.contains("word") && !run.stderr.contains(TOKEN), "{}", run.stderr);
    let listing = |folder: &str, authorization: String| {
        ["GET".into(), format!("/{folder}/info/refs?service=git-upload-pack"), authorization]
    };
    let expected = [
        listing("old", String::new()),
        listing("new", String::new()),
        listing("new", format!("Basic {}", base64("me:pass@word"))),
        listing("new", format!("Basic {}", base64(&format!("me:{TOKEN}")))),
    ];
    assert_eq!(*requests.lock().unwrap(), expected);
}

#[test]
fn an_answer_that_is_not_gits_is_explained() {
    let mut repo = Repo::new();
    let (server, _) = serve_answers(&mut repo, |request| match request.path.split('/').nth(1).unwrap() {
        "page" => (200, "content-type: text/html\r\n"),
        "circle" => (302, "location: /circle/info/refs\r\n"),
        "kerberos" => (401, "www-authenticate: Negotiate\r\n"),
        _ => (404, ""),
    });
    for (path, words) in [
        ("page", "invalid content-type: 'text/html'"),
        ("circle", "too many redirects"),
        ("kerberos", "authentication that we do not support"),
        ("absent", "unexpected http status code: 404"),
    ] {
        repo.flotilla(&["validate", &format!("{}/{path}", server.url())]).exits(1).says(words);
    }
}

#[test]
fn a_private_ca_and_a_proxy_are_taken_from_flags_variables_and_gits_configuration() {
    let mut repo = Repo::new();
    let (server, _) = serve_over_https(&mut repo);
    repo.write_objects("clusters.json", &[cluster("solo")]);
    repo.push("Start");
    repo.environment.clear();
    repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    let validate = |repo: &Repo| repo.flotilla(&["validate", &repo.address]);
    validate(&repo).exits(1).says("for a private CA, give --git-ca-file");
    repo.flotilla(&["validate", &repo.address, "--git-ca-file=/dev/null"]).exits(1).says("holds no PEM certificate");
    repo.flotilla(&["validate", &repo.address, "--git-ca-file=../ca.crt"]).exits(0);
    std::fs::write(repo.path("marked"), format!("\u{feff}{}", server.certificate.replace('\n', "\r\n"))).unwrap();
    repo.flotilla(&["validate", &repo.address, "--git-ca-file=../marked"]).exits(0);
    std::fs::remove_file(repo.path("marked")).unwrap();
    repo.set_env("SSL_CERT_DIR", repo.path(""));
    validate(&repo).exits(0);

    let refusing_proxy = Server::plain(|mut stream| async move {
        Request::read(&mut stream).await;
        http::respond(&mut stream, 407, "", b"").await
    });
    let proxy = format!("me:proxy-password@127.0.0.1:{}", refusing_proxy.port);
    repo.set_env("HTTPS_PROXY", format!("http://{proxy}"));
    assert!(!validate(&repo).exits(1).says("proxy authorization required").stderr.contains("proxy-password"));
    repo.set_env("NO_PROXY", format!("other.example,localhost:{}", server.port));
    validate(&repo).exits(0);
    repo.git(&["config", "--global", "http.proxy", &proxy]);
    validate(&repo).exits(1).says("proxy authorization required");
}

/// In this process, since no command pushes a pack of a chosen size.
#[test]
fn large_packs_pass_both_ways_and_a_shallow_cache_is_deepened() {
    let repo = Repo::new();
    let root = repo.path("");
    let server = Server::plain(move |mut stream| {
        let root = root.clone();
        async move {
            let request = Request::read(&mut stream).await.unwrap();
            // A fetch is asked for the login only at its first POST.
            let is_open = request.path.ends_with("?service=git-upload-pack");
            if !is_open && request.header("authorization") != format!("Basic {}", base64(&format!("me:{TOKEN}"))) {
                return http::respond(&mut stream, 401, "www-authenticate: Basic\r\n", b"").await;
            }
            let (headers, body) = tokio::task::spawn_blocking(move || run_backend(&root, &request)).await.unwrap();
            http::respond(&mut stream, 200, &headers, &body).await
        }
    });
    let noise = || std::iter::repeat_with(fastrand::alphanumeric).take(1 << 20).collect::<String>();
    let first = repo.push("First").parse().unwrap();
    repo.push("Second");
    repo.write_text("noise.txt", noise());
    let tip = repo.push("Noise");

    let address = Address::Url(format!("http://me:{TOKEN}@127.0.0.1:{}/remote.git", server.port));
    let options = SourceOptions { depth: 1, ..SourceOptions::new(address.clone(), repo.path("state")) };
    let mut source = Source::open(options).unwrap();
    assert_eq!(source.latest().unwrap().commit.unwrap().id.to_string(), tip);
    assert!(source.git().unwrap().commit(first).is_err());
    source.earlier("default", "main", first).unwrap();

    let mut git = GitRepo::open(&address, &Default::default(), &repo.path("state/status")).unwrap();
    let files = [("noise.txt".into(), Some(git.store_blob(noise().as_bytes()).unwrap()))].into();
    let pushed = git.publish("status", None, &Edits { files, is_whole: true }, "Status\n").unwrap().unwrap();
    assert_eq!(repo.remote_git(&["rev-parse", "status"]), pushed.to_string());
}

/// The real sshd, with the key `id` authorized. The `known_hosts` of the test's home has its host key.
fn serve_over_ssh(repo: &mut Repo) -> Server {
    for name in ["host", "id"] {
        repo.tool("ssh-keygen", &["-q", "-N", "", "-t", "ed25519", "-f", &format!("../{name}")]);
    }
    let root = repo.path("");
    let server = Server::plain(move |stream| {
        let socket = stream.into_std().unwrap();
        socket.set_nonblocking(false).unwrap();
        let socket = std::os::fd::OwnedFd::from(socket);
        let mut sshd = tokio::process::Command::new("/usr/sbin/sshd");
        sshd.args(["-i", "-f/dev/null", "-oStrictModes=no", "-h"]).arg(root.join("host"));
        sshd.arg(format!("-oAuthorizedKeysFile={}", root.join("id.pub").display()));
        sshd.stdin(socket.try_clone().unwrap()).stdout(socket).kill_on_drop(true);
        async move {
            sshd.status().await.expect("this test needs sshd: install openssh-server");
        }
    });
    let host_key = std::fs::read_to_string(repo.path("host.pub")).unwrap();
    std::fs::create_dir_all(repo.path("home/.ssh")).unwrap();
    std::fs::write(repo.path("home/.ssh/known_hosts"), format!("[127.0.0.1]:{} {host_key}", server.port)).unwrap();
    let user = repo.tool("id", &["-un"]);
    repo.address = format!("ssh://{user}@127.0.0.1:{}{}", server.port, repo.path("remote.git").display());
    server
}

#[test]
#[ignore = "heavy: needs sshd; run with --ignored"]
fn ssh_fetches_and_pushes_with_a_key_as_a_secret_mounts_it() {
    let mut world = World::new();
    let _server = serve_over_ssh(&mut world.repo);
    let key = std::fs::read_to_string(world.path("id")).unwrap();
    std::fs::write(world.path("mounted"), key.trim_end()).unwrap();
    std::fs::set_permissions(world.path("mounted"), std::fs::Permissions::from_mode(0o644)).unwrap();
    std::fs::create_dir(world.path("tmp")).unwrap();
    world.repo.set_env("TMPDIR", world.path("tmp"));
    world.repo.set_env("FLOTILLA_SSH_KEY", world.path("mounted"));
    world.repo.set_env("FLOTILLA_GIT_DEPTH", "1");
    world.push("Earlier");
    for value in ["one", "two"] {
        let commit = world.deploy(&[config_map("settings", value)], ON_MEMBER1);
        assert!(!world.sync(&[]).exits(0).stderr.contains("warn"));
        assert!(has(&world, value) && world.status()["commit"] == commit);
    }
    assert_eq!(world.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "heavy: needs sshd; run with --ignored"]
fn ssh_reads_the_users_configuration_and_keys_and_passes_any_path() {
    let mut repo = Repo::new();
    let server = serve_over_ssh(&mut repo);
    repo.write_objects("clusters.json", &[cluster("solo")]);
    repo.push("Start");
    std::fs::rename(repo.path("id"), repo.path("100% a key")).unwrap();
    repo.flotilla(&["validate", &repo.address, "--ssh-key=../100% a key"]).exits(0);
    std::fs::rename(repo.path("100% a key"), repo.path("home/.ssh/id_ed25519")).unwrap();
    let absent = repo.address.replace("remote.git", "absent.git");
    repo.flotilla(&["validate", &absent]).exits(1).says("does not appear to be a git repository");

    let config = format!("Host forge\nHostName 127.0.0.1\nPort {}\nStrictHostKeyChecking no\n", server.port);
    std::fs::write(repo.path("home/.ssh/config"), config).unwrap();
    let odd_path = repo.path("it's $HOME; a repository!");
    std::fs::rename(repo.path("remote.git"), &odd_path).unwrap();
    let scp_like = format!("{}@forge:{}", repo.tool("id", &["-un"]), odd_path.display());
    repo.flotilla(&["validate", &scp_like]).exits(0);
    std::fs::remove_file(repo.path("home/.ssh/known_hosts")).unwrap();
    repo.flotilla(&["validate", &scp_like]).exits(1).says("known_hosts");
    repo.set_env("PATH", "/nonexistent");
    repo.flotilla(&["validate", &scp_like]).exits(1).says("ssh is not on PATH");
}
