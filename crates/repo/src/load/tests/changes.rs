//! Following random commits, against loading each from nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use flotilla_core::desired::{ClusterRender, Configured, Desired, RenderedRelease, Template};
use flotilla_core::paths::is_within;

use super::repository::{
    CHART, FakeCharts, Follower, Repository, Texts, cluster, config_map, document, policy, release,
};

const FOLDERS: [&str; 6] = ["top", "top/a", "top/a/b", "top/a-b", "top/c", "top/.hidden"];
/// The last is also a folder's name.
const FILES: [&str; 4] = ["x.yaml", "y.yaml", "a.yaml", "b"];

fn pick(random: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[random.usize(..choices.len())]
}

fn any_path(random: &mut Rng) -> String {
    format!("{}/{}", pick(random, &FOLDERS), pick(random, &FILES))
}

/// Names and values are few, so that documents repeat, clash and refer to each other.
fn any_document(random: &mut Rng) -> String {
    let name = pick(random, &["p", "q", "r"]);
    let named = format!("name: {name}");
    let value = pick(random, &["1", "1", "2"]);
    let ports = format!("spec: {{ports: [{{port: {value}}}]}}");
    match random.u8(..16) {
        0..=2 => config_map(name, value),
        3 | 4 => {
            let wanted = pick(random, &["ConfigMap/p", "Secret/p", "Secret/q", "HelmRelease/p", "ConfigMap/fixed"]);
            document("Secret", &format!("{named}, annotations: {{flotilla.dev/depends-on: {wanted}}}"), "")
        }
        5 => policy(&named, pick(random, &["", "p", "made"]), pick(random, &["a", "p", "q"])),
        6 => {
            let folder = pick(random, &["a", "a/b", "c", "top/a"]);
            policy(&format!("{named}, annotations: {{flotilla.dev/path: {folder}}}"), name, "a")
        }
        7 => {
            let selector = "resourceSelectors: [{apiVersion: flotilla.dev/v1alpha1, kind: HelmRelease}]";
            let edit = format!("{{path: /spec/values/v, operator: add, value: {value}0}}");
            let rules = format!("overrideRules: [{{overriders: {{plaintext: [{edit}]}}}}]");
            document("OverridePolicy", &named, &format!("spec: {{{selector}, {rules}}}"))
        }
        8 => cluster(name),
        9 => document("Widget", &named, ""),
        10 => {
            let scope = pick(random, &["Cluster", "Namespaced"]);
            let spec = format!("spec: {{group: example.com, names: {{kind: Widget}}, scope: {scope}}}");
            document("CustomResourceDefinition", &named, &spec)
        }
        11 => document("Service", &named, &ports),
        12 => document("ServiceImport", &named, &ports),
        13 => {
            let backend = format!("service: {{name: {}, port: {{number: 1}}}}", pick(random, &["p", "made"]));
            document("MultiClusterIngress", &named, &format!("spec: {{defaultBackend: {{{backend}}}}}"))
        }
        14 => release(name, "CHARTS/chart", pick(random, &["", "CHARTS/values.yaml"])),
        _ => document("Fleet", &named, "spec: {}"),
    }
}

fn put(texts: &mut Texts, path: String, text: String) {
    texts.retain(|other, _| !is_within(other, &path) && !is_within(&path, other));
    texts.insert(path, text);
}

/// A path that exists, or one of the folders around it.
fn existing_path(random: &mut Rng, texts: &Texts) -> String {
    let paths: Vec<_> = texts.keys().filter(|path| !path.contains("fixed")).collect();
    let Some(path) = random.choice(paths) else { return any_path(random) };
    match path.rsplit_once('/') {
        Some((folder, _)) if folder.contains('/') && random.u8(..4) == 0 => folder.into(),
        _ => path.clone(),
    }
}

fn change(random: &mut Rng, texts: &mut Texts, has_kustomizations: bool) {
    let folder = pick(random, &FOLDERS[1..]);
    let to_top = "../".repeat(folder.matches('/').count());
    match random.u8(..if has_kustomizations { 28 } else { 20 }) {
        0..=5 => put(texts, any_path(random), (0..random.u8(1..4)).map(|_| any_document(random)).collect()),
        6..=8 => {
            let path = any_path(random);
            let text = texts.get(&path).filter(|text| text.starts_with("---")).cloned().unwrap_or_default();
            put(texts, path, if random.bool() { text + &any_document(random) } else { any_document(random) + &text });
        }
        9..=11 => {
            let path = existing_path(random, texts);
            texts.retain(|other, _| !is_within(other, &path));
        }
        12 | 13 => {
            let from = existing_path(random, texts);
            let to = if texts.contains_key(&from) { any_path(random) } else { folder.into() };
            for (path, text) in texts.clone().into_iter().filter(|(path, _)| is_within(path, &from)) {
                if random.u8(..4) > 0 {
                    texts.remove(&path);
                }
                put(texts, path.replacen(&from, &to, 1), text);
            }
        }
        14 => put(texts, any_path(random), pick(random, &["a: [", "note: no object"]).into()),
        15 => {
            let target = existing_path(random, texts);
            put(texts, format!("{folder}/{}", pick(random, &FILES)), format!("-> {to_top}../{target}"));
        }
        16 => {
            let folder = pick(random, &["", "top/", "top/a/"]);
            put(
                texts,
                format!("{folder}.flotillaignore"),
                pick(random, &["x.yaml", "b/", "!x.yaml", "-> a.yaml"]).into(),
            );
        }
        17 => put(texts, format!("{folder}/Chart.yaml"), CHART.into()),
        18 => put(texts, "top/fixed/values.yaml".into(), format!("v: {}", random.u8(..3))),
        19 => {
            let text = [config_map("p", "VALUE"), document("Widget", "name: w", ""), String::new()];
            put(texts, format!("top/fixed/chart/templates/{}.yaml", random.u8(..2)), random.choice(text).unwrap());
        }
        20..=22 => {
            let head = pick(random, &["", "", "", "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n"]);
            put(texts, format!("{folder}/kustomization.yaml"), format!("{head}resources: [x.yaml]"));
            put(texts, format!("{folder}/x.yaml"), config_map(pick(random, &["p", "k", "l"]), "1"));
        }
        23 => {
            put(texts, "top/a-b/kustomization.yaml".into(), "resources: [../c]".into());
            put(texts, "top/c/kustomization.yaml".into(), "resources: [../a-b]".into());
        }
        _ => {
            let bases: Vec<_> = texts.keys().filter_map(|path| path.strip_suffix("/kustomization.yaml")).collect();
            let Some(base) = random.choice(bases) else { return };
            let text = format!("resources: [{to_top}../{base}]\nnamePrefix: k{}-", random.u8(..));
            put(texts, format!("{folder}/kustomization.yaml"), text);
        }
    }
}

/// All that the planner can see of an item, and the item's address.
type Item = (String, usize);

fn item<T>(description: String, item: &Arc<T>) -> Item {
    (description, Arc::as_ptr(item).addr())
}

fn describe_template(Template { identity, digest, origin, file, variant, .. }: &Template) -> String {
    format!("{identity} {digest} {origin:?} {file} ({variant})")
}

fn describe_rendered(rendered: &RenderedRelease) -> String {
    let output = |render: &ClusterRender| render.done().map(|render| render.output);
    let outputs: Vec<_> = rendered.clusters.iter().map(|(cluster, render)| (cluster, output(render))).collect();
    format!("rendered {} {outputs:?} {:?}", describe_template(&rendered.release.template), rendered.problems)
}

fn configs<T>(list: &[Arc<Configured<T>>]) -> impl Iterator<Item = Item> {
    list.iter().map(|config| item(format!("{} {} {:?}", config.identity, config.digest, config.origin), config))
}

fn items(desired: &Desired) -> Vec<Item> {
    let mut items = Vec::new();
    for template in &desired.templates {
        let mut description = describe_template(template);
        if let Some(part) = &template.part {
            // A release's objects are made together, so one that changes its scope replaces them all.
            let siblings = desired.templates.iter().filter(|other| other.release_name() == template.release_name());
            let siblings: Vec<_> = siblings.map(|other| other.identity.to_string()).collect();
            description += &format!(" {} shared: {} {siblings:?}", describe_rendered(&part.rendered), part.is_shared);
        }
        items.push(item(description, template));
    }
    items.extend(desired.releases.iter().map(|release| item(describe_template(&release.template), release)));
    items.extend(desired.rendered_releases.iter().map(|rendered| item(describe_rendered(rendered), rendered)));
    items.extend(desired.clusters.iter().map(|cluster| item(format!("{cluster:?}"), cluster)));
    items.extend(configs(&desired.policies).chain(configs(&desired.overrides)));
    items
}

fn describe(desired: &Desired) -> Vec<String> {
    let mut lines: Vec<_> = items(desired).into_iter().map(|(description, _)| description).collect();
    lines.push(format!("{} {:?} {:?}", desired.fleet_digest, desired.assumed_scopes, desired.problems));
    lines
}

/// Returns the text of every outcome.
fn follow_random_commits(seed: u64, has_kustomizations: bool) -> String {
    let mut random = Rng::with_seed(seed);
    let (root, charts_folder) = [("", "top/fixed"), ("top", "fixed"), ("fixed-link", "fixed")][seed as usize % 3];
    let mut texts = Texts::from([
        ("top/fixed/main.yaml".into(), cluster("a") + &config_map("fixed", "1") + &document("Widget", "name: p", "")),
        ("top/fixed/values.yaml".into(), "v: 1".into()),
        ("top/fixed/chart/Chart.yaml".into(), CHART.into()),
        (
            "top/fixed/chart/templates/made.yaml".into(),
            config_map("made", "VALUE") + &document("Service", "name: made", ""),
        ),
    ]);
    if seed.is_multiple_of(2) {
        let backend = "spec: {defaultBackend: {service: {name: made, port: {number: 1}}}}";
        texts.insert("top/release.yaml".into(), release("first", "CHARTS/chart", "CHARTS/values.yaml"));
        texts.insert("top/ingress.yaml".into(), document("MultiClusterIngress", "name: first", backend));
    }
    if root == "fixed-link" {
        texts.insert(root.into(), "-> top".into());
    }
    let repository = Repository::new();
    let charts = FakeCharts::default();
    let mut follower = Follower::new(&repository, root);
    let mut last_valid = (texts.clone(), Arc::<Desired>::default());
    let mut outcomes = String::new();
    for step in 0..40 {
        for _ in 0..random.u8(1..3) {
            change(&mut random, &mut texts, has_kustomizations);
        }
        repository
            .commit(&texts.iter().map(|(path, text)| (path.clone(), text.replace("CHARTS", charts_folder))).collect());
        let followed = follower.load(&charts);
        let fresh = Follower::new(&repository, root).load(&charts);
        let outcome = followed.as_deref().map(describe);
        assert_eq!(outcome, fresh.as_deref().map(describe), "seed {seed}, step {step}: {texts:#?}");
        outcomes += &format!("{outcome:?}");
        let Ok(desired) = followed else {
            if random.u8(..5) > 0 {
                texts.clone_from(&last_valid.0);
            }
            continue;
        };
        let earlier = items(&last_valid.1);
        for now in items(&desired) {
            let is_unchanged = earlier.iter().any(|(description, _)| *description == now.0);
            assert!(!is_unchanged || earlier.contains(&now), "seed {seed}, step {step}: {} was replaced", now.0);
        }
        last_valid = (texts.clone(), desired);
    }
    outcomes
}

fn assert_all_met(outcomes: &str, expected: &[&str]) {
    let missed: BTreeSet<_> = expected.iter().filter(|text| !outcomes.contains(**text)).collect();
    assert!(missed.is_empty(), "no commit led to {missed:?}");
}

#[test]
fn following_commits_gives_what_a_fresh_load_gives_and_keeps_what_is_unchanged() {
    let outcomes: String = (0..15).map(|seed| follow_random_commits(seed, false)).collect();
    assert_all_met(
        &outcomes,
        &[
            "already defined differently",
            "wait for each other",
            "the repository has no ConfigMap",
            "no Cluster is named",
            "has no templates",
            "cannot follow the link",
            "no release uses this chart",
            "Service default/derived-p",
            "Service default/mci-made",
            "Widget default/p",
            "OverridePolicy default/p",
            "shared: true",
            "(a/b)",
        ],
    );
}

#[test]
fn following_commits_to_kustomizations_gives_what_a_fresh_load_gives() {
    let outcomes: String = (0..3).map(|seed| follow_random_commits(seed, true)).collect();
    assert_all_met(&outcomes, &["kustomization.yaml (", "no kustomization uses this component"]);
}

#[test]
#[ignore = "heavy: run with --ignored"]
fn many_more_histories_load_alike() {
    for seed in 15..75 {
        follow_random_commits(seed, seed % 4 == 3);
    }
}
