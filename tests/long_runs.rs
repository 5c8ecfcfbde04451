//! What must level off as commits come, and what a cache must still have once it is compacted.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use crate::remotes::{TOKEN, has, https_world, serve_over_https};
use crate::support::*;

/// A cache is compacted at 33 packs.
const MOST_PACKS: usize = 36;
const COMMITS: usize = 45;

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files
}

fn state(repo: &Repo, part: &str) -> PathBuf {
    repo.path("home/.cache/flotilla/state").join(part)
}

fn packs_in(folder: &Path) -> usize {
    files_under(folder).iter().filter(|path| path.extension() == Some(OsStr::new("pack"))).count()
}

/// Runs the real Git in the one clone that a part of the state folder has.
#[track_caller]
fn in_cache(repo: &Repo, part: &str, arguments: &[&str]) -> String {
    let entries = state(repo, part).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let clones: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert_eq!(clones.len(), 1, "{clones:?}");
    repo.git(&[&["--git-dir", clones[0].to_str().unwrap()], arguments].concat())
}

fn open_packs(process: u32) -> Vec<String> {
    let descriptors = Path::new("/proc").join(process.to_string()).join("fd").read_dir().unwrap();
    let targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    targets.map(|target| target.display().to_string()).filter(|target| target.contains(".pack")).collect()
}

#[test]
fn open_files_and_packs_level_off_while_another_process_shares_the_cache() {
    let (world, _server, _) = https_world();
    world.deploy(&[config_map("settings", "start")], ON_MEMBER1);
    let daemon = world.spawn(&["run", &world.address, "--interval=100ms", "--git-depth=5"]);
    for number in 0..2 * COMMITS {
        let value = number.to_string();
        world.deploy(&[config_map("settings", &value)], ON_MEMBER1);
        if number % 3 == 0 {
            world.flotilla(&["validate", &world.address, "--git-depth=1"]).exits(0);
        }
        eventually("it is deployed", || has(&world, &value));
    }
    let open = open_packs(daemon.id()).len();
    assert!(open <= MOST_PACKS, "{open} packs are open");
    assert!(!daemon.log().contains("cached clone"));
    assert_eq!(daemon.stop(libc::SIGTERM), Some(0));
    world.flotilla(&["validate", &world.address]).exits(0);
    assert!(packs_in(&state(&world, "source")) <= MOST_PACKS);
    let history: usize = in_cache(&world, "source", &["rev-list", "--count", "main"]).parse().unwrap();
    assert!((25..25 + MOST_PACKS).contains(&history), "{history} commits are cached");
    in_cache(&world, "source", &["fsck", "--full"]);
}

#[test]
fn the_pinned_commit_outlasts_a_force_push_compaction_and_a_killed_fetch() {
    let (world, _server, is_down) = https_world();
    let pinned = world.deploy(&[config_map("settings", "good")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.git(&["update-ref", "-d", "HEAD"]);
    world.write_text("broken.yaml", "kind: [");
    for number in 0..COMMITS {
        world.push(&format!("Still broken {number}"));
        world.flotilla(&["validate", &world.address, "--git-depth=2"]).exits(1).says("broken.yaml");
    }
    assert!(packs_in(&state(&world, "source")) <= MOST_PACKS);
    let clone = in_cache(&world, "source", &["rev-parse", "--absolute-git-dir"]);
    std::fs::write(Path::new(&clone).join("refs/heads/main.lock"), "").unwrap();
    let tip = world.push("After the killed fetch");
    world.flotilla(&["validate", &world.address]).exits(1).says("broken.yaml");
    assert_eq!(in_cache(&world, "source", &["rev-parse", "main"]), tip);
    assert_eq!(in_cache(&world, "source", &["cat-file", "-t", &pinned]), "commit");

    is_down.store(true, Ordering::SeqCst);
    world.members[0].delete(&config_map("settings", ""));
    let _daemon = world.run(&[]);
    eventually("drift is repaired from the cache", || has(&world, "good"));
}

#[test]
fn a_merge_of_an_old_branch_does_not_make_old_commits_look_new() {
    let mut repo = Repo::new();
    let _server = serve_over_https(&mut repo);
    repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    repo.write_objects("clusters.json", &[cluster("solo")]);
    let commits: Vec<_> = (0..8).map(|number| repo.push(&format!("Commit {number}"))).collect();
    let validate = || repo.flotilla(&["validate", &repo.address, "--git-depth=2"]).exits(0);
    validate();
    let side = repo.git(&["commit-tree", "HEAD^{tree}", "-p", &commits[2], "-m", "Forked long ago"]);
    repo.git(&["merge", "--no-ff", "--message=Merge", &side]);
    repo.git(&["push", "origin", "main"]);
    validate();
    assert_eq!(in_cache(&repo, "source", &["rev-list", "--count", &format!("{}..main", commits[7])]), "2");
}

#[test]
fn the_status_cache_levels_off() {
    let (world, _server, _) = https_world();
    for number in 0..20 {
        world.deploy(&[config_map("settings", &number.to_string())], ON_MEMBER1);
        let synced = world.sync(&[]).exits(0);
        assert!(!synced.stderr.contains("not published"), "{}", synced.stderr);
    }
    let counted = in_cache(&world, "status", &["count-objects"]);
    let loose: usize = counted.split(' ').next().unwrap().parse().unwrap();
    assert!(loose <= 64, "{counted}");
    assert_eq!(in_cache(&world, "status", &["rev-parse", "flotilla/status"]), world.status_tip());
    assert!(world.remote_git(&["rev-list", "--count", "flotilla/status"]).parse::<u32>().unwrap() >= 20);
    world.remote_git(&["fsck", "--full"]);
}

#[test]
fn a_submodules_cache_levels_off_and_keeps_what_is_pinned() {
    let (world, _server, _) = https_world();
    // The submodule is another branch of the same remote.
    world.write("app.json", &[config_map("settings", "pinned")]);
    world.git(&["add", "app.json"]);
    let tree = world.git(&["write-tree"]);
    world.remove("app.json");
    world.write("policy.json", &[policy("app", &[config_map("settings", "")], ON_MEMBER1)]);
    world.write_text(".gitmodules", "[submodule \"apps\"]\npath = apps\nurl = ../remote.git\n");
    world.git(&["add", "--all"]);
    world.remote_git(&["config", "uploadpack.allowAnySHA1InWant", "true"]);
    let bump = |number: usize| {
        let commit = world.git(&["commit-tree", &tree, "-m", &format!("Version {number}")]);
        world.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},apps")]);
        world.git(&["commit", "--message=Bump"]);
        world.git(&["push", "--force", "origin", "main", &format!("{commit}:refs/heads/apps")]);
        commit
    };
    let pinned = bump(0);
    world.sync(&[]).exits(0);
    assert!(has(&world, "pinned"));
    for number in 1..COMMITS {
        bump(number);
        world.flotilla(&["validate", &world.address]).exits(0);
    }
    assert!(packs_in(&state(&world, "submodules")) <= MOST_PACKS);
    assert_eq!(in_cache(&world, "submodules", &["cat-file", "-t", &pinned]), "commit");
}

#[test]
fn a_local_repository_may_have_more_packs_than_files_may_be_open() {
    let repo = Repo::new();
    repo.remote_git(&["config", "receive.unpackLimit", "1"]);
    repo.remote_git(&["config", "receive.autogc", "false"]);
    for number in 0..170 {
        repo.write_objects(&format!("{number}.json"), &[cluster(&format!("member{number}"))]);
        repo.push("Add a cluster");
    }
    assert_eq!(packs_in(&repo.path("remote.git")), 170);
    let script = "ulimit -n 160 && exec \"$0\" validate ../remote.git";
    repo.attempt("sh", &["-c", script, env!("CARGO_BIN_EXE_flotilla")], "").exits(0).says("170 clusters");
}

#[test]
fn packs_that_git_has_deleted_from_a_local_repository_are_closed() {
    let world = World::new();
    world.remote_git(&["config", "receive.unpackLimit", "1"]);
    world.deploy(&[config_map("settings", "start")], ON_MEMBER1);
    let daemon = world.run(&[]);
    for value in ["one", "two", "three"] {
        world.deploy(&[config_map("settings", value)], ON_MEMBER1);
        eventually("it is deployed", || has(&world, value));
        world.remote_git(&["repack", "-a", "-d"]);
    }
    world.deploy(&[config_map("settings", "last")], ON_MEMBER1);
    eventually("it is deployed", || has(&world, "last"));
    eventually("their disk is given back", || !open_packs(daemon.id()).iter().any(|pack| pack.ends_with("(deleted)")));
}

#[test]
fn the_soft_limit_of_open_files_is_raised_to_the_hard_one() {
    let repo = Repo::new();
    let script = "ulimit -Sn 256 && ulimit -Hn 900 && exec \"$0\" run --listen=127.0.0.1:0";
    let daemon = repo.start("sh", &["-c", script, env!("CARGO_BIN_EXE_flotilla")], "daemon.log");
    daemon.waits_to_say("dashboard is at");
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", daemon.id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(line.split_whitespace().collect::<Vec<_>>(), ["900", "900", "files"]);
}

#[test]
fn status_is_published_after_a_restart_with_a_shallow_copy_of_its_branch() {
    let (world, _server, _) = https_world();
    for number in 0..5 {
        if number == 2 {
            world.lose_state_folder();
        }
        let commit = world.deploy(&[config_map("settings", &number.to_string())], ON_MEMBER1);
        let synced = world.sync(&[]).exits(0);
        assert!(world.remote_git(&["show", "flotilla/status:status.yaml"]).contains(&commit), "{}", synced.stderr);
    }
}

#[test]
fn references_whose_names_are_not_utf8_are_skipped() {
    let mut repo = Repo::new();
    let local = repo.address.clone();
    let _server = serve_over_https(&mut repo);
    repo.set_env("FLOTILLA_GIT_TOKEN", TOKEN);
    repo.write_objects("clusters.json", &[cluster("solo")]);
    let commit = repo.push("Start");
    for name in [&b"refs/heads/caf\xe9"[..], b"refs/tags/caf\xe9", b"refs/flotilla/caf\xe9"] {
        std::fs::create_dir_all(repo.path("remote.git/refs/flotilla")).unwrap();
        std::fs::write(repo.path("remote.git").join(OsStr::from_bytes(name)), format!("{commit}\n")).unwrap();
    }
    std::fs::write(repo.path("remote.git/HEAD"), b"ref: refs/heads/caf\xe9\n").unwrap();
    for address in [&repo.address, &local] {
        repo.flotilla(&["validate", address]).exits(0);
        repo.flotilla(&["validate", address, "--rev", &commit[..12]]).exits(0);
        repo.flotilla(&["validate", address, "--branch=absent"]).exits(1).says("(it has: main)");
    }
}
