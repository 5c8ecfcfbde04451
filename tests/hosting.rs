//! Git as teams host it: private CAs, proxies, submodules, tags, long histories and signed commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::AsyncWriteExt;

use crate::support::gitea::Gitea;
use crate::support::http::{Request, Server};
use crate::support::*;

fn live(world: &World, name: &str) -> Value {
    world.members[0].get(&config_map(name, ""))["data"]["key"].clone()
}

/// Pushes a ConfigMap in `module`, and has `world` use that commit as the folder `apps`.
fn mount(world: &World, module: &Repo, url: &str, value: &str) {
    module.write_objects(
        "all.json",
        &[with(config_map("mounted", value), &format!("metadata: {{namespace: {}}}", world.name))],
    );
    let commit = module.push("Module");
    module.push("A later commit, which is not the one that is used");
    world.write_text(".gitmodules", format!("[submodule \"apps\"]\n\tpath = apps\n\turl = {url}\n"));
    std::fs::create_dir_all(world.path("clone/apps")).unwrap();
    world.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},apps")]);
    world.push("Mount");
}

/// An HTTP proxy that counts its tunnels.
fn tunnel() -> (Server, Arc<AtomicUsize>) {
    let tunnels = Arc::new(AtomicUsize::new(0));
    let counted = tunnels.clone();
    let server = Server::plain(move |mut client| {
        counted.fetch_add(1, Ordering::SeqCst);
        async move {
            let mut server =
                tokio::net::TcpStream::connect(Request::read(&mut client).await.unwrap().path).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
        }
    });
    (server, tunnels)
}

#[test]
#[ignore = "heavy: needs gitea; run with --ignored"]
fn a_gitea_with_a_private_ca_serves_a_long_history_submodules_and_tags_through_a_proxy() {
    let mut world = World::new();
    let mut module = Repo::new();
    let gitea = Gitea::start();
    gitea.host(&mut world.repo, "fleet");
    gitea.host(&mut module, "apps");
    let commits = ["0", "1", "2", "3", "4"].map(|value| world.deploy(&[config_map("settings", value)], ON_MEMBER1));
    mount(&world, &module, "../apps.git", "one");
    world.sync(&[]).exits(1).says("for a private CA, give --git-ca-file");

    let (proxy, tunnels) = tunnel();
    world.repo.set_env("FLOTILLA_GIT_CA_FILE", world.path("gitea.crt"));
    world.repo.set_env("FLOTILLA_GIT_DEPTH", "2");
    world.repo.set_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
    assert!(!world.sync(&[]).exits(0).stderr.contains("warn"));
    assert_eq!([live(&world, "settings"), live(&world, "mounted")], ["4", "one"]);
    assert!(tunnels.load(Ordering::SeqCst) > 0);
    let caches = std::fs::read_dir(world.path("home/.cache/flotilla/state/source")).unwrap();
    let cache = caches.map(|entry| entry.unwrap().path()).find(|path| path.is_dir()).unwrap();
    assert_eq!(world.git(&["--git-dir", cache.to_str().unwrap(), "rev-list", "--count", "main"]), "2");

    // What a killed shallow fetch leaves behind.
    std::fs::write(cache.join("shallow.lock"), "").unwrap();
    mount(&world, &module, "../apps.git", "two");
    world.sync(&[]).exits(0);
    world.lose_state_folder();
    mount(&world, &module, "../apps.git", "three");
    world.sync(&[]).exits(0);
    assert_eq!(
        (live(&world, "mounted"), &world.status()["commit"]),
        (json!("three"), &json!(world.git(&["rev-parse", "HEAD"])))
    );

    for (tag, commit) in ["v1.9.0", "v1.10.0", "v2.0.0"].into_iter().zip(&commits) {
        world.git(&["tag", "--annotate", "--message=Release", tag, commit]);
    }
    world.git(&["push", "--tags", "origin"]);
    for (flag, value) in [("--semver=1.x", "1"), ("--rev=v2.0.0", "2"), (&format!("--rev={}", commits[3]), "3")] {
        world.sync(&[flag]).exits(0);
        assert_eq!(live(&world, "settings"), value);
    }
    world.sync(&["--semver=3.x"]).exits(1).says("no tag is a version in `3.x`");
}

#[test]
fn a_folder_that_becomes_a_submodule_is_loaded_or_refused_and_never_read_as_empty() {
    let world = World::new();
    let module = Repo::new();
    world.write("apps/all.json", &[config_map("mounted", "plain")]);
    world.deploy(&[config_map("settings", "v")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.git(&["rm", "-r", "apps"]);
    mount(&world, &module, &module.address, "mounted");
    world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says("--allow-endpoint does not list it")));
    world.flotilla(&["validate"]).exits(1).says("git submodule update");
    world.sync(&[&format!("--allow-endpoint=file://{}", module.address)]).exits(0);
    assert_eq!(live(&world, "mounted"), "mounted");
}

#[test]
fn run_follows_new_tags_in_its_range() {
    let world = World::new();
    let tag = |version: &str| {
        world.deploy(&[config_map("settings", version)], ON_MEMBER1);
        world.git(&["tag", version]);
        world.git(&["push", "origin", version]);
    };
    tag("v1.0.0");
    tag("v2.0.0");
    let _daemon = world.run(&["--semver=^1"]);
    eventually("the first is deployed", || live(&world, "settings") == "v1.0.0");
    tag("v1.1.0");
    eventually("the next is deployed", || live(&world, "settings") == "v1.1.0");
}

#[test]
#[ignore = "heavy: needs ssh-keygen and gpg; run with --ignored"]
fn only_commits_signed_by_a_listed_key_are_deployed() {
    let mut world = World::new();
    for name in ["listed", "stranger"] {
        world.tool("ssh-keygen", &["-q", "-N", "", "-t", "ed25519", "-f", &format!("../{name}")]);
        world.tool("gpg", &["--batch", "--passphrase=", "--quick-generate-key", name, "ed25519"]);
    }
    std::fs::write(
        world.path("signers"),
        format!("dev {}", std::fs::read_to_string(world.path("listed.pub")).unwrap()),
    )
    .unwrap();
    std::fs::write(world.path("keys.asc"), world.tool("gpg", &["--armor", "--export", "listed"])).unwrap();
    world.repo.set_env("FLOTILLA_ALLOWED_SIGNERS", world.path("signers"));
    world.repo.set_env("FLOTILLA_GPG_KEYS", world.path("keys.asc"));
    let push_signed = |format: &str, key: &str| {
        for (setting, value) in [("commit.gpgSign", "true"), ("gpg.format", format), ("user.signingKey", key)] {
            world.git(&["config", setting, value]);
        }
        world.deploy(&[config_map("settings", key)], ON_MEMBER1)
    };
    world.deploy(&[config_map("settings", "unsigned")], ON_MEMBER1);
    world.sync(&[]).exits(1).says("is not signed");
    assert_eq!(world.writes(), [""; 0]);
    for (format, prefix) in [("ssh", "../"), ("openpgp", "")] {
        push_signed(format, &format!("{prefix}listed"));
        world.sync(&[]).exits(0);
        push_signed(format, &format!("{prefix}stranger"));
        world.sync(&[]).exits(1).says("has no valid signature by a listed key");
        assert_eq!(live(&world, "settings"), format!("{prefix}listed"));
    }
    world.tool("gpgconf", &["--kill", "gpg-agent"]);
    world.flotilla(&["validate"]).exits(2).says("a folder has no signature");
}
