//! Git remotes over HTTPS and SSH, and the status branch on them.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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
            .env("GIT_PROJECT_ROOT", &root)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        backend.stdin.take().unwrap().write_all(&request.body).unwrap();
        let output = backend.wait_with_output().unwrap().stdout;
        let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
        Some((200, String::from_utf8_lossy(&output[..end + 2]).into(), output[end + 4..].into()))
    });
    repo.trust(&server.certificate);
    repo.address = format!("{}/remote.git", server.url());
    (server, is_down)
}

fn https_world() -> (World, Server, Arc<AtomicBool>) {
    let mut world = World::new();
    let (server, is_down) = serve_over_https(&mut world.repo);
    world.repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    (world, server, is_down)
}

fn has(world: &World, value: &str) -> bool {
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
    caches
        .filter(|path| path.is_dir())
        .for_each(|cache| std::fs::write(cache.join("refs/heads/main.lock"), "").unwrap());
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
    world.remote_git(&["update-ref", "refs/heads/flotilla/status", &rival]);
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
