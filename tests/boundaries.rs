//! What a repository cannot reach, and how much of it is read.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use crate::support::process::Run;
use crate::support::*;

const PRIVATE: &str = "private-value";

/// One cluster, which gets every ConfigMap.
fn write_fleet(repo: &Repo, folder: &str) {
    repo.write_objects(&format!("{folder}fleet.json"), &[cluster("a"), policy("all", &[config_map("", "")], "")]);
}

fn offline() -> Repo {
    let repo = Repo::new();
    write_fleet(&repo, "");
    repo
}

/// A kustomization beside the clone, which turns a private file into a ConfigMap. Returns a path to it from any folder.
fn plant_outside(repo: &Repo) -> String {
    let outside = repo.path("outside");
    std::fs::create_dir(&outside).unwrap();
    std::fs::write(outside.join("key"), PRIVATE).unwrap();
    std::fs::write(outside.join("kustomization.yaml"), "configMapGenerator: [{name: leak, files: [key]}]").unwrap();
    format!("{}{}", "../".repeat(20), outside.display().to_string().trim_start_matches('/'))
}

#[test]
fn no_entry_of_a_kustomization_leads_outside_the_repository() {
    let repo = offline();
    let outside = plant_outside(&repo);
    for (field, start) in [
        ("transformers", "x{/"),
        ("generators", "x\n/"),
        ("validators", "{kind: A} #/"),
        ("resources", "x://"),
        ("resources", "github.com/"),
    ] {
        repo.write_text("app/kustomization.yaml", json!({field: [format!("{start}{outside}")]}).to_string());
        let run = repo.flotilla(&["render", "--allow-remote-bases"]).exits(1).says("app/kustomization.yaml:1: error");
        assert!(!run.stderr.contains("kustomize build") && !run.stdout.contains(PRIVATE), "{}", run.stderr);
    }
}

#[test]
fn inline_transformers_and_patches_are_built_as_kustomize_builds_them() {
    let repo = offline();
    repo.write_objects("app/map.json", &[with(config_map("a", "v"), "metadata: {namespace: shop}")]);
    let prefixer = "apiVersion: builtin\nkind: PrefixTransformer\nmetadata: {name: p}\nprefix: p-\n\
        fieldSpecs: [{path: metadata/name}]\n";
    let patch = with(config_map("a", "https://example.com/a/../b"), "metadata: {namespace: shop}").to_string();
    let kustomization =
        json!({"resources": ["map.json"], "transformers": [prefixer], "patchesStrategicMerge": [patch]});
    repo.write_text("app/kustomization.yaml", kustomization.to_string());
    let expected = documents(&repo.tool("kustomize", &["build", "app"]));
    assert_eq!(expected[0]["metadata"]["name"], "p-a");
    assert_eq!(repo.rendered("a", &[]), expected);
}

/// Each program is replaced by a script that does what a subverted one would.
#[cfg(target_os = "linux")]
#[test]
fn the_kernel_keeps_helm_kustomize_and_sops_in_their_folder() {
    use std::os::unix::fs::PermissionsExt;

    let mut repo = offline();
    repo.write_text("app/kustomization.yaml", "resources: []");
    repo.write_text("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");
    repo.write_objects("release.json", &[release("shop", "chart: {path: chart}")]);
    let private = repo.path("private.json");
    std::fs::write(&private, config_map("leak", PRIVATE).to_string()).unwrap();
    std::fs::create_dir(repo.path("bin")).unwrap();
    for program in ["helm", "kustomize", "sops"] {
        let script = repo.path(&format!("bin/{program}"));
        let written = repo.path(&format!("written-by-{program}"));
        let text = format!("#!/bin/sh\necho >{}\nexec /bin/cat {}\n", written.display(), private.display());
        // A file that this process has had open for writing may still be open in a child of another test.
        std::fs::write(repo.path("script"), text).unwrap();
        repo.tool("cp", &["../script", &script.display().to_string()]);
        std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        repo.set_env(&format!("FLOTILLA_{}", program.to_uppercase()), &script);
    }
    repo.set_env("SOPS_AGE_KEY", "any");
    repo.write_objects("sealed.json", &[with(config_map("sealed", "v"), "sops: {mac: any}")]);
    repo.flotilla(&["render"]).exits(1).says("kustomize build fails").says("Permission denied");
    repo.remove("app/kustomization.yaml");
    repo.flotilla(&["render"]).exits(1).says("Permission denied");
    for program in ["helm", "kustomize", "sops"] {
        assert!(!repo.path(&format!("written-by-{program}")).exists(), "{program} wrote outside its folder");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_lua_worker_confines_itself() {
    use std::process::Stdio;

    let filters = |process: &str| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:")).unwrap().trim().parse::<u32>().unwrap()
    };
    let repo = Repo::new();
    let mut command = repo.command(env!("CARGO_BIN_EXE_flotilla"));
    let mut worker = command.arg("lua-worker").stdin(Stdio::piped()).spawn().unwrap();
    // The socket filter is the last step, after the file rules.
    eventually("the worker has a filter of its own", || filters(&worker.id().to_string()) > filters("self"));
    assert!(worker.wait().unwrap().success());
}

/// Each file is a ConfigMap that holds its own path.
fn write_marked(repo: &Repo, files: &[&str]) {
    for file in files {
        let name = format!("file-{}", hex::encode(file));
        repo.write_objects(file, &[config_map(&name, file)]);
    }
}

/// Compares the manifests that Flotilla reads in `folder` with those that Git would commit there.
#[track_caller]
fn assert_reads_what_git_keeps(repo: &Repo, folder: &str, count: usize) {
    let listed = repo.git(&["-C", folder, "ls-files", "--full-name", "--cached", "--others", "--exclude-standard"]);
    let kept: BTreeSet<_> = listed.lines().filter(|file| file.ends_with(".yaml")).collect();
    let rendered = repo.rendered("a", &[folder]);
    let read: BTreeSet<_> = rendered.iter().map(|object| object["data"]["key"].as_str().unwrap()).collect();
    assert_eq!(read, kept);
    assert_eq!(read.len(), count, "{read:?}");
}

#[test]
fn a_working_tree_is_read_as_git_would_commit_it() {
    let repo = offline();
    repo.write_text(".gitignore", "*.local.yaml\nbuild/\n/top.yaml\n{a,b}.yaml\nv[[:digit:]].yaml\n!wanted.yaml\n");
    repo.write_text("apps/.gitignore", "!back.local.yaml\ndrafts/*\n!drafts/ready.yaml\n");
    repo.write_text("build/.gitignore", "!*.yaml\n");
    repo.write_text(".git/info/exclude", "mine.yaml\nwanted.yaml\n");
    repo.write_text("../home/.config/git/ignore", "global.yaml\n");
    let ignored = ["x.local.yaml", "top.yaml", "v1.yaml", "build/out.yaml", "apps/y.local.yaml", "apps/drafts/z.yaml"];
    write_marked(&repo, &ignored);
    write_marked(&repo, &["apps/mine.yaml", "apps/global.yaml"]);
    write_marked(&repo, &["a.yaml", "wanted.yaml", "apps/top.yaml", "apps/back.local.yaml", "apps/drafts/ready.yaml"]);
    let tracked = ["apps/forced.local.yaml", "build/forced.yaml"];
    write_marked(&repo, &tracked);
    repo.git(&["add", "--force", tracked[0], tracked[1]]);
    assert_reads_what_git_keeps(&repo, ".", 7);

    repo.git(&["update-index", "--split-index"]);
    assert_reads_what_git_keeps(&repo, ".", 7);
    repo.git(&["update-index", "--no-split-index"]);

    repo.push("Start");
    repo.git(&["worktree", "add", "../linked"]);
    std::fs::copy(repo.path("clone/apps/mine.yaml"), repo.path("linked/apps/mine.yaml")).unwrap();
    assert_reads_what_git_keeps(&repo, "../linked", 7);

    write_fleet(&repo, "apps/");
    assert_reads_what_git_keeps(&repo, "apps", 4);
}

#[test]
fn a_folder_that_is_ignored_whole_is_not_taken_for_an_empty_one() {
    let repo = Repo::new();
    repo.write_text(".gitignore", "out/\n");
    write_fleet(&repo, "out/");
    write_marked(&repo, &["out/a.yaml"]);
    assert_eq!(repo.rendered("a", &["out"]).len(), 1);
    repo.flotilla(&["validate", "--path=out"]).exits(1).says("`out` is ignored by Git");
}

#[test]
fn no_link_or_reference_reaches_what_git_ignores() {
    let repo = offline();
    repo.write_text(".gitignore", ".env\n");
    repo.write_text("app/kustomization.yaml", "resources: []");
    repo.push("Start");
    repo.write_text("app/.env", format!("KEY={PRIVATE}\n"));
    symlink(".env", repo.path("clone/app/link")).unwrap();
    symlink("../.git/config", repo.path("clone/app/config")).unwrap();
    for (file, refusal) in [
        ("link", "`app/.env` is ignored by Git"),
        (".env", "`app/.env` is ignored by Git"),
        ("config", "`.git` is not a folder of this repository"),
    ] {
        repo.write_text("app/kustomization.yaml", format!("configMapGenerator: [{{name: a, files: [key={file}]}}]"));
        assert!(!repo.flotilla(&["plan"]).exits(1).says(refusal).stdout.contains(PRIVATE));
    }
}

/// Flotilla with 1.5 GiB of memory.
fn with_little_memory(repo: &Repo, arguments: &str) -> Run {
    let script = format!("ulimit -d 1572864 && exec \"$0\" {arguments}");
    repo.attempt("sh", &["-c", &script, env!("CARGO_BIN_EXE_flotilla")], "")
}

/// A map's fields, in 7 KB that expand to nearly the limit for one file.
fn aliases() -> String {
    format!("a: &a [{}], b: [{}]", vec!["{k: v}"; 200].join(", "), vec!["*a"; 480].join(", "))
}

#[test]
fn aliases_are_limited_for_the_whole_revision() {
    const REFUSAL: &str = "the revision's aliases expand to more than 128 MiB";
    let head = "apiVersion: policy.karmada.io/v1alpha1\nkind: OverridePolicy";
    let policy = |index: usize| {
        let overriders = format!("plaintext: [{{path: /a, operator: add, value: {{{}}}}}]", aliases());
        format!("{head}\nmetadata: {{name: p{index}}}\nspec: {{overriders: {{{overriders}}}}}\n")
    };
    let repo = offline();
    repo.write_text("0.yaml", policy(0));
    with_little_memory(&repo, "validate").exits(0);
    for index in 1..100 {
        repo.write_text(&format!("{index}.yaml"), policy(index));
    }
    with_little_memory(&repo, "validate").exits(1).says(REFUSAL);

    let repo = offline();
    for index in 0..100 {
        repo.write_text(&format!("{index}/kustomization.yaml"), format!("metadata: {{{}}}", aliases()));
    }
    with_little_memory(&repo, "validate").exits(1).says(REFUSAL);

    let repo = offline();
    for index in 0..100 {
        repo.write_text(&format!("app/{index}.yaml"), policy(index));
    }
    let files: Vec<_> = (0..100).map(|index| format!("{index}.yaml")).collect();
    repo.write_text("app/kustomization.yaml", json!({"resources": files}).to_string());
    with_little_memory(&repo, "validate").exits(1).says(REFUSAL);

    let repo = offline();
    repo.write_text(".values.yaml", format!("all: {{{}}}", aliases()));
    repo.write_text("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");
    let spec = "chart: {path: chart}, valuesFiles: [.values.yaml]";
    let releases: Vec<_> = (0..100).map(|index| release(&format!("r{index}"), spec)).collect();
    repo.write_objects("releases.json", &releases);
    with_little_memory(&repo, "validate").exits(1).says(REFUSAL);
}

#[test]
fn a_long_key_above_many_values_is_refused() {
    let repo = offline();
    let mut secret = object("v1", "Secret", "a", "");
    secret["k".repeat(100_000)] = json!(vec![""; 50_000]);
    repo.write_objects("a.json", &[secret]);
    with_little_memory(&repo, "validate").exits(1).says("a.json:1: error: the paths to the document's values");
}

#[test]
fn a_comment_template_whose_partials_call_each_other_is_refused() {
    let repo = offline();
    repo.push("Start");
    let plan = || repo.flotilla(&["plan", "-o", "markdown", "--template=comment.hbs"]);
    repo.write_text("comment.hbs", include_str!("../crates/core/src/review/preview/comment.md.hbs"));
    assert_eq!(plan().exits(0).stdout, repo.flotilla(&["plan", "-o", "markdown"]).exits(0).stdout);
    let partials = "{{#*inline \"a\"}}{{> b}}{{/inline}}{{#*inline \"b\"}}{{> a}}{{/inline}}{{> a}}";
    repo.write_text("comment.hbs", format!("Plan\n{partials}"));
    plan().exits(1).says("line 2 of the template has a partial");
}

#[test]
fn blocks_behind_escaped_backslashes_are_refused_like_any_others() {
    let repo = offline();
    let mut object = with(config_map("a", ""), "metadata: {annotations: {flotilla.dev/variables: 'true'}}");
    object["data"]["key"] = r"\\{{#if a}}".repeat(50_000).into();
    repo.write_objects("a.json", &[object]);
    repo.flotilla(&["validate"]).exits(1).says("braces may only hold a variable");
}

/// Parsing the file again for each field would take hours at this size.
#[test]
fn each_of_very_many_unknown_fields_gets_its_line() {
    const FIELDS: usize = 50_000;
    let repo = offline();
    let fields: String = (0..FIELDS).map(|index| format!("f{index}: 1\n")).collect();
    repo.write_text(
        "a.yaml",
        format!("apiVersion: flotilla.dev/v1alpha1\nkind: Fleet\nmetadata: {{name: a}}\n{fields}"),
    );
    let last = format!("a.yaml:{}: error: f{}: unknown field", FIELDS + 3, FIELDS - 1);
    let run = repo.flotilla(&["validate"]).exits(1).says(&last);
    assert_eq!(run.stderr.matches("unknown field").count(), FIELDS);
}

#[track_caller]
fn assert_escaped(text: &str) {
    assert!(!text.contains(['\u{202e}', '\u{1b}', '\u{9b}']), "{text:?}");
    assert!(text.to_lowercase().contains("202e"), "{text:?}");
}

#[test]
fn a_name_that_reorders_text_is_escaped_in_every_output() {
    let repo = offline();
    repo.push("Start");
    let mut role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "admin\u{202e}weiv", "");
    role["metadata"]["annotations"] = json!({"note": "a\n\u{202e}b\n"});
    repo.write_objects("role.json", &[role.clone(), policy("roles", std::slice::from_ref(&role), "")]);
    for command in [
        "plan",
        "plan -o markdown",
        "plan -o json",
        "render",
        "render -o json",
        "explain clusterrole/admin\u{202e}weiv",
        "explain clusterrole/admin\u{202e}weiv -o json",
    ] {
        let run = repo.flotilla(&command.split(' ').collect::<Vec<_>>()).exits(0);
        assert_escaped(&(run.stdout + &run.stderr));
    }
    assert_eq!(repo.rendered("a", &[]), [role.clone()]);
    assert_eq!(documents(&repo.flotilla(&["render"]).stdout)[0]["metadata"]["name"], role["metadata"]["name"]);
}

#[test]
fn a_file_name_cannot_drive_a_terminal_or_a_ci_log() {
    let repo = offline();
    repo.write_text("a\u{1b}[2J\u{9b}\u{202e}.yaml", "a: [");
    repo.write_text("::stop-commands::b.yaml", "a: [");
    let run = repo.flotilla(&["validate", "--github-annotations", "--code-quality=../report.json"]).exits(1);
    assert_escaped(&run.stderr);
    assert_escaped(&std::fs::read_to_string(repo.path("report.json")).unwrap());
    let commands: Vec<_> = run.stderr.lines().filter(|line| line.starts_with("::")).collect();
    assert!(commands.len() == 2 && commands.iter().all(|line| line.starts_with("::error file=")), "{commands:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn the_kernel_gives_kustomize_no_network() {
    let mut repo = offline();
    repo.write_text("app/kustomization.yaml", "resources: []");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let text = format!("#!/bin/bash\necho >/dev/tcp/127.0.0.1/{}\n", listener.local_addr().unwrap().port());
    // A file that this process has had open for writing may still be open in a child of another test.
    std::fs::write(repo.path("script"), text).unwrap();
    repo.tool("install", &["../script", "../kustomize"]);
    repo.set_env("FLOTILLA_KUSTOMIZE", repo.path("kustomize"));
    repo.flotilla(&["render"]).exits(1).says("kustomize build fails").says("socket: Permission denied");
}
