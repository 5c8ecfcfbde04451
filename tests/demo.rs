//! The demo, used as its instructions say.

use crate::support::world::SandboxLock;
use crate::support::*;

#[test]
#[ignore = "heavy: starts a second sandbox; run with --ignored"]
fn the_demo_deploys_fails_over_and_leaves_nothing_behind() {
    let _lock = SandboxLock::exclusive();
    let mut repo = Repo::new();
    let cache = match std::env::var_os("XDG_CACHE_HOME") {
        Some(folder) => folder.into(),
        None => std::env::home_dir().unwrap().join(".cache"),
    };
    repo.set_env("XDG_CACHE_HOME", cache);
    for (name, value) in std::env::vars() {
        if name.starts_with("SSL_") || name.ends_with("_PROXY") {
            repo.set_env(&name, value);
        }
    }
    repo.set_env("FLOTILLA_STATE_DIR", repo.path("state"));
    let demo = repo.spawn(&["demo"]);
    let folder = repo.path("state/demo");
    demo.waits_to_say("Synced and healthy");
    assert_eq!(demo.site().get("fleet")["state"], "Synced and healthy");
    repo.address = folder.join("fleet").display().to_string();
    let git = |arguments: &[&str]| repo.git(&[&["-C", &repo.address], arguments].concat());
    let file = folder.join("fleet/shop/storefront.yaml");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("replicas: 6", "replicas: 12")).unwrap();
    git(&["commit", "--all", "--message=Scale up"]);
    git(&["push"]);
    let shows = |words: &str| {
        repo.flotilla(&["status", &repo.address])
            .stdout
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(words)
    };
    eventually("status sums the ready replicas", || {
        shows("shop/storefront 12/12 Healthy member1: 6, member2: 4, member3: 2")
    });
    assert!(shows("shop/search 4/4 Healthy member1: 2, member2: 1, member3: 1"));
    assert!(shows("shop/payments (payments/us-east) 1/1 Healthy member3: 1"));
    repo.flotilla(&["demo", "stop", "member2"]).exits(0);
    eventually("the replicas are elsewhere", || shows("shop/storefront 12/12 Healthy member1: 9, member3: 3"));
    repo.flotilla(&["demo", "start", "member2"]).exits(0);
    demo.waits_to_say("pruned Deployment shop/storefront");
    assert_eq!(demo.stop(libc::SIGINT), Some(0));
    let working_folders =
        std::fs::read_dir("/proc").unwrap().filter_map(|process| process.ok()?.path().join("cwd").read_link().ok());
    assert_eq!(working_folders.filter(|path| path.starts_with(&folder)).count(), 0);
    assert!(!folder.join("sandbox").exists());
}
