//! A real Git repository that tests commit to, and a reconciler's view of it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flotilla_core::allow_list::AllowList;
use flotilla_core::api::release_record::HelmName;
use flotilla_core::desired::{Assembly, Charts, Desired, Expansion, Progress, Render, RenderRequest, manifest};
use flotilla_core::digest::Digest;
use flotilla_core::plan::{self, Observed, Refresh};
use flotilla_core::problem::Problem;
use flotilla_core::vault::Vault;
use flotilla_core::yaml;
use git2::FileMode;
use git2::build::TreeUpdateBuilder;

use crate::load::Loader;
use crate::source::{Address, Changes, CommitId, Entry, Source, SourceOptions, Tree, TreeVersion};

/// Path to content. Content that starts with `-> ` is a link, and with `=> ` a submodule's commit.
pub type Texts = BTreeMap<String, String>;

pub struct Repository {
    pub folder: tempfile::TempDir,
    git: git2::Repository,
}

impl Repository {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let git = git2::Repository::init_bare(folder.path().join("git")).unwrap();
        git.set_head("refs/heads/main").unwrap();
        Self { folder, git }
    }

    pub fn commit(&self, texts: &Texts) -> CommitId {
        let git = &self.git;
        let mut update = TreeUpdateBuilder::new();
        for (path, text) in texts {
            if let Some(commit) = text.strip_prefix("=> ") {
                update.upsert(path, commit.parse().unwrap(), FileMode::Commit);
            } else if let Some(target) = text.strip_prefix("-> ") {
                update.upsert(path, git.blob(target.as_bytes()).unwrap(), FileMode::Link);
            } else {
                update.upsert(path, git.blob(text.as_bytes()).unwrap(), FileMode::Blob);
            }
        }
        let empty = git.find_tree(git.treebuilder(None).unwrap().write().unwrap()).unwrap();
        let tree = git.find_tree(update.create_updated(git, &empty).unwrap()).unwrap();
        let parent = git.head().ok().map(|head| head.peel_to_commit().unwrap());
        let author = git2::Signature::now("Test", "test@example.com").unwrap();
        git.commit(Some("HEAD"), &author, &author, "Change", &tree, &Vec::from_iter(&parent)).unwrap()
    }
}

/// Loads one commit after another, as the reconciler does.
pub struct Follower {
    source: Source,
    root: &'static str,
    loader: Loader,
    assembly: Assembly,
    expansion: Expansion,
    /// What the last load asked of the tree: each file's path, and each folder's with a `/` after it.
    pub reads: Vec<String>,
}

impl Follower {
    pub fn new(repository: &Repository, root: &'static str) -> Self {
        let folder = repository.folder.path();
        let mut options = SourceOptions::new(Address::Local(folder.join("git")), folder.join("state"));
        options.allowed = AllowList(vec![url::Url::from_directory_path(std::env::temp_dir()).unwrap()]);
        Self {
            source: Source::open(options).unwrap(),
            root,
            loader: Loader::default(),
            assembly: Assembly::default(),
            expansion: Expansion::default(),
            reads: Vec::new(),
        }
    }

    /// The tip's desired state, with its releases expanded.
    pub fn load(&mut self, charts: &FakeCharts) -> Result<Arc<Desired>, Vec<Problem>> {
        let revision = self.source.latest().unwrap();
        let tree = WatchedTree { tree: self.source.tree(&revision).unwrap(), reads: RefCell::default() };
        let contents = self.loader.read(&tree, self.root);
        self.reads = tree.reads.take();
        self.reads.sort();
        self.assembly = self.assembly.next(&contents, Default::default)?;
        let written = &self.assembly.desired;
        plan::expand_again(&mut self.expansion, written, &Observed::default(), charts, false, Refresh::Changed);
        Ok(self.expansion.desired.clone())
    }
}

struct WatchedTree<'a> {
    tree: Box<dyn Tree + 'a>,
    reads: RefCell<Vec<String>>,
}

impl Tree for WatchedTree<'_> {
    fn list(&self, folder: &str) -> anyhow::Result<Vec<Entry>> {
        self.reads.borrow_mut().push(format!("{folder}/"));
        self.tree.list(folder)
    }

    fn read(&self, path: &str, blob: Option<CommitId>, limit: usize) -> anyhow::Result<Vec<u8>> {
        self.reads.borrow_mut().push(path.into());
        self.tree.read(path, blob, limit)
    }

    fn version(&self) -> Option<TreeVersion> {
        self.tree.version()
    }

    fn changes_since(&self, earlier: &TreeVersion) -> Option<Changes> {
        self.tree.changes_since(earlier)
    }
}

/// Renders a chart as the text of its templates, with `VALUE` replaced by the value `v`.
#[derive(Default)]
pub struct FakeCharts {
    renders: RefCell<HashMap<String, Arc<Render>>>,
    /// The name of the release in each request.
    pub requests: RefCell<Vec<String>>,
}

impl Charts for FakeCharts {
    fn render(&self, request: &RenderRequest) -> Progress<Arc<Render>> {
        self.requests.borrow_mut().push(request.release.name());
        let files = &request.release.folder.as_ref().unwrap().files;
        let templates = files.iter().filter(|(path, _)| path.starts_with("templates/"));
        let text: String = templates.map(|(_, bytes)| str::from_utf8(bytes).unwrap()).collect();
        let value = request.spec.values.get("v").map(ToString::to_string).unwrap_or_default();
        let text = text.replace("VALUE", &value);
        let documents = yaml::read("", text.as_bytes(), &mut Vec::new());
        let render = Render {
            name: HelmName { namespace: "default".into(), name: "any".into() },
            output: Digest::of_bytes(&text),
            objects: manifest::from_documents(documents, Vault::default(), &mut Vec::new()),
            ..Render::default()
        };
        Progress::Done(self.renders.borrow_mut().entry(text).or_insert(Arc::new(render)).clone(), None)
    }
}

/// One document. `metadata` and `body` are the insides of YAML maps.
pub fn document(kind: &str, metadata: &str, body: &str) -> String {
    let api_version = match kind {
        "Cluster" => "cluster.karmada.io/v1alpha1",
        "PropagationPolicy" | "OverridePolicy" => "policy.karmada.io/v1alpha1",
        "HelmRelease" | "Fleet" => "flotilla.dev/v1alpha1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "ServiceImport" => "multicluster.x-k8s.io/v1alpha1",
        "MultiClusterIngress" => "networking.karmada.io/v1alpha1",
        "Widget" => "example.com/v1",
        _ => "v1",
    };
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{{metadata}}}, {body}}}\n")
}

pub fn config_map(name: &str, value: &str) -> String {
    document("ConfigMap", &format!("name: {name}"), &format!("data: {{v: '{value}'}}"))
}

pub fn cluster(name: &str) -> String {
    document("Cluster", &format!("name: {name}"), "spec: {syncMode: Push}")
}

/// Selects one ConfigMap by its name, or with an empty name every HelmRelease.
pub fn policy(metadata: &str, selected: &str, cluster: &str) -> String {
    let selector = match selected {
        "" => "apiVersion: flotilla.dev/v1alpha1, kind: HelmRelease".into(),
        name => format!("apiVersion: v1, kind: ConfigMap, name: {name}"),
    };
    let placement = format!("placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}");
    document("PropagationPolicy", metadata, &format!("spec: {{resourceSelectors: [{{{selector}}}], {placement}}}"))
}

pub fn release(name: &str, chart: &str, values_file: &str) -> String {
    let spec = format!("spec: {{chart: {{path: {chart}}}, valuesFiles: [{values_file}]}}");
    document("HelmRelease", &format!("name: {name}"), &spec)
}

pub const CHART: &str = "apiVersion: v2\nname: chart\nversion: 1.0.0\n";
