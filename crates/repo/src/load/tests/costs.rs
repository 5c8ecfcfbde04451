//! What each kind of change reads, renders and replaces.

use std::sync::Arc;

use flotilla_core::desired::Desired;
use flotilla_core::desired::lists::Differences;

use super::repository::{CHART, FakeCharts, Follower, Repository, Texts, cluster, config_map, policy, release};

struct Fleet {
    repository: Repository,
    texts: Texts,
    follower: Follower,
    charts: FakeCharts,
    desired: Arc<Desired>,
}

/// Each list is joined by spaces.
#[derive(Debug, PartialEq)]
struct Cost {
    reads: String,
    /// The names of the templates and policies that are not the `Arc` that they were.
    replaced: String,
}

fn cost(reads: &str, replaced: &str) -> Cost {
    Cost { reads: reads.into(), replaced: replaced.into() }
}

fn app(name: &str, value: &str, cluster: &str) -> String {
    config_map(name, value) + &policy(&format!("name: place-{name}"), name, cluster)
}

impl Fleet {
    /// Twenty applications, and `others`.
    fn with(others: &[(&str, &str)]) -> Self {
        let repository = Repository::new();
        let follower = Follower::new(&repository, "");
        let mut texts: Texts = (0..20).map(|i| (format!("apps/{i}.yaml"), app(&format!("app{i}"), "1", "a"))).collect();
        texts.insert("clusters.yaml".into(), cluster("a") + &cluster("b"));
        let mut fleet = Self { repository, texts, follower, charts: FakeCharts::default(), desired: Arc::default() };
        fleet.commit(others);
        fleet
    }

    /// An empty text removes the file.
    fn commit(&mut self, edits: &[(&str, &str)]) -> Cost {
        self.texts.extend(edits.iter().map(|(path, text)| (path.to_string(), text.to_string())));
        self.texts.retain(|_, text| !text.is_empty());
        self.repository.commit(&self.texts);
        self.charts.requests.take();
        let desired = self.follower.load(&self.charts).unwrap();
        let templates = Differences::between(&self.desired.templates, &desired.templates).came;
        let policies = Differences::between(&self.desired.policies, &desired.policies).came;
        let mut replaced: Vec<_> = templates.iter().map(|template| &*template.identity.name).collect();
        replaced.extend(policies.iter().map(|policy| &*policy.identity.name));
        self.desired = desired;
        cost(&self.follower.reads.join(" "), &replaced.join(" "))
    }

    fn rendered_releases(&self) -> Vec<String> {
        let mut names = self.charts.requests.take();
        names.dedup();
        names
    }
}

#[test]
fn an_edited_new_moved_or_removed_file_is_all_that_is_read() {
    let mut fleet = Fleet::with(&[]);
    assert_eq!(fleet.commit(&[("apps/3.yaml", &app("app3", "2", "a"))]), cost("apps/3.yaml", "app3"));
    assert_eq!(fleet.commit(&[("apps/3.yaml", &app("app3", "2", "b"))]), cost("apps/3.yaml", "place-app3"));
    let new = app("new", "1", "a");
    assert_eq!(fleet.commit(&[("apps/new.yaml", &new)]), cost("apps/new.yaml", "new place-new"));
    let moved = fleet.commit(&[("apps/new.yaml", ""), ("team/new.yaml", &new)]);
    assert_eq!(moved, cost("team/ team/new.yaml", "new place-new"));
    assert_eq!(fleet.commit(&[("team/new.yaml", ""), ("apps/4.yaml", "")]), cost("", ""));
    assert_eq!(fleet.desired.templates.len(), 19);
    assert_eq!(fleet.commit(&[("README.md", "Hello")]), cost("", ""));
    assert_eq!(fleet.commit(&[(".flotillaignore", "1?.yaml")]), cost(".flotillaignore", ""));
    assert_eq!(fleet.desired.templates.len(), 9);
}

#[test]
fn a_refused_commit_and_its_repair_read_only_the_broken_file() {
    let mut fleet = Fleet::with(&[]);
    let mut broken = fleet.texts.clone();
    broken.insert("apps/3.yaml".into(), "a: [".into());
    fleet.repository.commit(&broken);
    assert!(fleet.follower.load(&fleet.charts).is_err());
    assert_eq!(fleet.follower.reads, ["apps/3.yaml"]);
    assert_eq!(fleet.commit(&[]), cost("apps/3.yaml", ""));
}

#[test]
fn only_the_kustomizations_that_use_a_changed_file_are_read() {
    let mut fleet = Fleet::with(&[
        ("base/kustomization.yaml", "resources: [x.yaml, w.yaml]"),
        ("base/x.yaml", &config_map("x", "1")),
        ("base/w.yaml", &config_map("w", "1")),
        ("one/kustomization.yaml", "resources: [../base]\nnamePrefix: one-"),
        ("two/kustomization.yaml", "resources: [z.yaml]"),
        ("two/z.yaml", &config_map("z", "1")),
    ]);
    assert_eq!(fleet.commit(&[("apps/3.yaml", &app("app3", "2", "a"))]), cost("apps/3.yaml", "app3"));
    assert_eq!(fleet.commit(&[("two/z.yaml", &config_map("z", "2"))]), cost("two/kustomization.yaml two/z.yaml", "z"));
    let reads = "base/kustomization.yaml base/kustomization.yaml base/w.yaml base/x.yaml one/kustomization.yaml";
    assert_eq!(fleet.commit(&[("base/x.yaml", &config_map("x", "2"))]), cost(reads, "one-x"));
    let freed = fleet.commit(&[("one/kustomization.yaml", "")]);
    assert_eq!(freed, cost("base/kustomization.yaml base/w.yaml base/x.yaml", "w x"));
}

#[test]
fn a_circle_is_found_when_one_kustomization_closes_it() {
    let mut fleet = Fleet::with(&[
        ("one/kustomization.yaml", "resources: [../two]"),
        ("two/kustomization.yaml", "resources: [x.yaml]"),
        ("two/x.yaml", &config_map("x", "1")),
    ]);
    fleet.texts.insert("two/kustomization.yaml".into(), "resources: [../one]".into());
    fleet.repository.commit(&fleet.texts);
    let problems = fleet.follower.load(&fleet.charts).err().unwrap();
    let in_circle = problems.iter().filter(|problem| problem.cause.contains("in a circle"));
    let files: Vec<_> = in_circle.map(|problem| &*problem.at.file).collect();
    assert_eq!(files, ["one/kustomization.yaml", "two/kustomization.yaml"]);
}

#[test]
fn only_the_releases_that_a_change_bears_on_are_read_and_rendered() {
    let mut fleet = Fleet::with(&[
        ("one.yaml", &release("one", "one", "values.yaml")),
        ("one/Chart.yaml", CHART),
        ("one/templates/x.yaml", &config_map("x", "VALUE")),
        ("values.yaml", "v: 1"),
        ("two.yaml", &release("two", "two", "")),
        ("two/Chart.yaml", CHART),
        ("two/templates/w.yaml", &config_map("w", "1")),
    ]);
    assert_eq!(fleet.commit(&[("apps/3.yaml", &app("app3", "2", "b"))]), cost("apps/3.yaml", "app3 place-app3"));
    assert!(fleet.rendered_releases().is_empty());
    assert_eq!(fleet.commit(&[("values.yaml", "v: 2")]), cost("one/Chart.yaml values.yaml values.yaml", "x"));
    assert_eq!(fleet.rendered_releases(), ["default/one"]);
    let chart = fleet.commit(&[("two/templates/w.yaml", &config_map("w", "2"))]);
    assert_eq!(chart, cost("two/Chart.yaml two/Chart.yaml two/templates/w.yaml", "w"));
    assert_eq!(fleet.rendered_releases(), ["default/two"]);
}

#[test]
fn a_submodule_is_read_only_when_it_moves_or_is_needed() {
    let module = Repository::new();
    let mut texts = Texts::from([("x.yaml".into(), config_map("x", "1")), (".w.yaml".into(), config_map("w", "1"))]);
    let declared = format!("[submodule \"lib\"]\npath = lib\nurl = {}\n", module.folder.path().join("git").display());
    let mut fleet = Fleet::with(&[(".gitmodules", &declared), ("lib", &format!("=> {}", module.commit(&texts)))]);
    assert_eq!(fleet.commit(&[("apps/3.yaml", &app("app3", "2", "a"))]), cost("apps/3.yaml", "app3"));
    assert_eq!(fleet.commit(&[("w.yaml", "-> lib/.w.yaml")]), cost("lib/.w.yaml", "w"));
    texts.insert(".w.yaml".into(), config_map("w", "2"));
    assert_eq!(fleet.commit(&[("lib", &format!("=> {}", module.commit(&texts)))]), cost("lib/ lib/.w.yaml", "w"));
}
