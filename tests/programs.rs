//! Which `helm`, `kustomize` and `sops` run, and what follows when one is killed.

use std::path::{Path, PathBuf};

use flotilla_system::programs::locate;

use crate::secrets::{KEY, encrypt};
use crate::support::http::Server;
use crate::support::*;

const PROGRAMS: [(&str, &str); 3] =
    [("helm", "FLOTILLA_HELM"), ("kustomize", "FLOTILLA_KUSTOMIZE"), ("sops", "FLOTILLA_SOPS")];

/// Returns the path of the script, which is outside the clone.
fn install_script(repo: &Repo, path: &str, body: &str) -> PathBuf {
    install(repo, path, &format!("#!/bin/sh\n{body}\n"))
}

/// A shell opens its script by name once more, and so could meet the next target of a link. This one opens nothing.
fn install_one_line(repo: &Repo, path: &str, command: &str) -> PathBuf {
    install(repo, path, &format!("#!/usr/bin/env -S /bin/sh -c '{command}'\n"))
}

fn install(repo: &Repo, path: &str, text: &str) -> PathBuf {
    let script = repo.path(path);
    std::fs::create_dir_all(script.parent().unwrap()).unwrap();
    std::fs::write(repo.path("script"), text).unwrap();
    // A file that this process has had open for writing may still be open in a child of another test.
    repo.tool("install", &["-m", "755", "../script", &script.display().to_string()]);
    script
}

/// A ConfigMap named after each program, which needs that program. Its value is `done`.
fn write_work_for_each_program(repo: &mut Repo, namespace: &str) {
    let made = |name| with(config_map(name, "done"), &format!("metadata: {{namespace: {namespace}}}"));
    repo.write_text("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");
    repo.write_text("chart/templates/all.yaml", made("helm").to_string());
    repo.write_text("built/kustomization.yaml", "resources: [all.json]");
    repo.write_objects("built/all.json", &[made("kustomize")]);
    encrypt(repo, "sealed.yaml", &serde_yaml::to_string(&made("sops")).unwrap(), "^data$");
    repo.set_env("SOPS_AGE_KEY", KEY);
    let shop = with(release("shop", "chart: {path: chart}"), &format!("metadata: {{namespace: {namespace}}}"));
    repo.write_objects("app.json", &[policy("all", &[shop.clone(), made("any")], ON_MEMBER1), shop]);
}

fn offline() -> Repo {
    let mut repo = Repo::new();
    repo.write_objects("clusters.json", &[cluster("member1")]);
    write_work_for_each_program(&mut repo, "shop");
    repo
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn the_pinned_builds_win_over_others_on_path_and_a_copy_of_them_needs_no_network() {
    let mut repo = offline();
    let mut pinned_folders = Vec::new();
    for (program, variable) in PROGRAMS {
        install_script(&repo, &format!("shims/{program}"), "echo 'no version is set' >&2; exit 1");
        repo.set_env(variable, "");
        let pinned = RUNTIME.block_on(flotilla_system::programs::pinned(program)).unwrap();
        pinned_folders.push(pinned.with_file_name(""));
    }
    let dead_proxy = Server::plain(|_| async {});
    repo.set_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", dead_proxy.port));
    repo.set_env("PATH", repo.path("shims"));
    repo.flotilla(&["validate"]).exits(1).says("cannot download").says("name another kustomize in FLOTILLA_KUSTOMIZE");

    repo.set_env("PATH", std::env::join_paths([vec![repo.path("shims")], pinned_folders].concat()).unwrap());
    repo.flotilla(&["validate"]).exits(0);
    assert_eq!(repo.rendered("member1", &[]).iter().filter(|object| object["kind"] == "ConfigMap").count(), 3);

    repo.set_env("PATH", repo.path("shims"));
    repo.set_env("XDG_CACHE_HOME", flotilla_system::programs::cache_folder().unwrap().parent().unwrap());
    repo.set_env("FLOTILLA_STATE_DIR", repo.path("state"));
    repo.flotilla(&["validate"]).exits(0);

    repo.set_env("FLOTILLA_HELM", "helm");
    repo.flotilla(&["validate"]).exits(1).says("no version is set");
}

#[test]
fn a_variable_that_names_no_program_is_an_error() {
    let mut repo = offline();
    for (name, cause) in [
        ("/nonexistent/helm", "which is not an executable file"),
        ("helm-of-another-name", "which is not on PATH"),
        ("bin/helm", "give an absolute path"),
    ] {
        repo.set_env("FLOTILLA_HELM", name);
        repo.flotilla(&["validate"]).exits(1).says(&format!("FLOTILLA_HELM names {name}")).says(cause);
    }
}

/// In one step, since Flotilla is running.
fn point(link: &Path, target: &Path) {
    let staged = link.with_extension("new");
    std::os::unix::fs::symlink(target, &staged).unwrap();
    std::fs::rename(staged, link).unwrap();
}

#[test]
fn a_program_that_is_killed_is_tried_again_with_no_commit() {
    let mut world = World::new();
    write_work_for_each_program(&mut world.repo, &world.name);
    world.push("Deploy");
    let killed = install_one_line(&world, "bin/killed", "kill -KILL $$");
    // The real helm does this at SIGTERM.
    let cancelled = install_one_line(&world, "bin/cancelled", "echo Release shop has been cancelled.");
    let link = |repo: &Repo, program: &str| repo.path(&format!("bin/{program}"));
    for (program, variable) in PROGRAMS {
        let path = link(&world, program);
        point(&path, &killed);
        world.repo.set_env(variable, path);
    }

    let daemon = world.run(&[]);
    daemon.waits_to_say("kustomize did not run to its end");
    point(&link(&world, "kustomize"), &locate("kustomize").unwrap());
    daemon.waits_to_say("sops did not run to its end");
    daemon.waits_to_say("helm did not run to its end");
    point(&link(&world, "helm"), &cancelled);
    daemon.waits_to_say("helm was told to stop");
    for (program, _) in PROGRAMS {
        point(&link(&world, program), &locate(program).unwrap());
    }
    for (program, _) in PROGRAMS {
        let made = config_map(program, "");
        eventually(&format!("{program}'s object arrives"), || world.members[0].has(&made));
        assert_eq!(world.members[0].get(&made)["data"]["key"], "done");
    }
}

#[test]
fn a_plan_warns_if_the_reconciler_has_another_helm() {
    let mut world = World::new();
    write_work_for_each_program(&mut world.repo, &world.name);
    world.push("Deploy");
    world.sync(&[]).exits(0);
    let version = world.status()["helmVersion"].as_str().unwrap().to_owned();
    assert!(world.tool("helm", &["version", "--short"]).starts_with(&version), "{version}");
    let same = world.flotilla(&["plan"]).exits(0);
    assert!(!same.stderr.contains("are deployed with"), "{}", same.stderr);

    let made = with(config_map("helm", "done"), &format!("metadata: {{namespace: {}}}", world.name));
    let script = format!("if [ $1 = version ]; then echo v3.0.0+g1234567; else echo '{made}'; fi");
    let other = install_script(&world, "bin/helm", &script);
    world.repo.set_env("FLOTILLA_HELM", other);
    world.flotilla(&["plan"]).exits(0).says(&format!("with Helm v3.0.0 here, but are deployed with {version}"));
}
