mod changes;
mod costs;
mod repository;

use std::sync::Arc;

use flotilla_core::desired::{Desired, Scopes};
use flotilla_core::problem::{Code, Problem};

use super::loader::Loader;
use crate::source::memory_tree::MemoryTree;

fn load(files: &[(&str, &str)]) -> Result<Desired, Vec<Problem>> {
    let contents = Loader::default().read(&MemoryTree::of(files), "");
    Desired::assemble(&contents, &Scopes::new())
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

fn identities(files: &[(&str, &str)]) -> Vec<String> {
    load(files).unwrap().templates.iter().map(|template| template.identity.to_string()).collect()
}

fn refusal(files: &[(&str, &str)]) -> String {
    load(files).err().expect("a refusal").iter().map(|problem| format!("{problem}\n")).collect()
}

#[test]
fn a_refusal_has_its_code_place_and_object_as_fields() {
    let bad_label = config_map("a") + "  namespace: shop\n  labels: {size: 1}\n";
    let other_b = config_map("b") + "data: {k: v}\n";
    let nameless = "apiVersion: v1\nkind: ConfigMap\nmetadata: {}\n";
    let files = [
        ("1.yaml", bad_label.as_str()),
        ("2.yaml", &config_map("b")),
        ("3.yaml", &other_b),
        ("4.yaml", nameless),
        ("5.yaml", "a: ["),
    ];
    let fields = |problem: &Problem| {
        let object = problem.object.as_ref().map(ToString::to_string);
        format!("{} in {} about {}", problem.code, problem.at.file, object.as_deref().unwrap_or("nothing"))
    };
    let problems = load(&files).err().expect("a refusal");
    let expected = [
        "InvalidField in 1.yaml about ConfigMap shop/a",
        "DuplicateDefinition in 3.yaml about ConfigMap default/b",
        "InvalidField in 4.yaml about nothing",
        "InvalidYaml in 5.yaml about nothing",
    ];
    assert_eq!(problems.iter().map(fields).collect::<Vec<_>>(), expected);
    assert_eq!((problems[0].code, problems[0].at.line), (Code::InvalidField, 6));
}

#[test]
fn hidden_ignored_and_chart_files_are_not_read() {
    let a = config_map("a");
    let broken = "a: [";
    let files = [
        ("A.YML", a.as_str()),
        (".github/ci.yaml", broken),
        (".flotillaignore", "\u{feff}drafts/\r\n*.tmp.yaml\r\n"),
        ("drafts/x.yaml", broken),
        ("apps/x.tmp.yaml", broken),
        ("chart/Chart.yaml", "name: x"),
        ("chart/templates/x.yaml", broken),
        ("renovate.json", "{\"extends\": []}"),
    ];
    assert_eq!(identities(&files), ["ConfigMap default/a"]);
}

#[test]
fn lists_without_metadata_give_their_items() {
    let roles = "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleList\nitems:\n- metadata: {name: r}\n";
    let list = "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Secret, metadata: {name: s}}\n";
    assert_eq!(identities(&[("r.yaml", roles), ("l.yaml", list)]), ["Secret default/s", "Role default/r"]);
}

#[test]
fn a_cluster_scoped_kind_ignores_its_namespace() {
    let role = |namespace| {
        format!("apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {{name: r{namespace}}}")
    };
    assert_eq!(identities(&[("a.yaml", &role("")), ("b.yaml", &role(", namespace: shop"))]), ["ClusterRole r"]);
}

#[test]
fn differing_duplicates_name_both_files() {
    let changed = config_map("a") + "data: {k: v}\n";
    let message = refusal(&[("a.yaml", &config_map("a")), ("b.yaml", &changed)]);
    assert!(
        message.starts_with("b.yaml:1: error: ConfigMap default/a is already defined differently at a.yaml:1"),
        "{message}"
    );
}

#[test]
fn links_are_followed_inside_the_repository_and_refused_elsewhere() {
    assert_eq!(
        identities(&[(".shared/a.yaml", &config_map("a")), ("apps/web", "-> ../.shared")]),
        ["ConfigMap default/a"]
    );
    for (target, cause) in [
        ("-> ../..", "outside"),
        ("-> /etc", "outside"),
        ("-> .", "contains it"),
        ("-> web", "loop"),
        ("-> gone", "not exist"),
    ] {
        assert!(refusal(&[("apps/web", target)]).contains(cause), "{target}");
    }
}

#[test]
fn a_missing_path_is_not_an_empty_one() {
    let contents = Loader::default().read(&MemoryTree::of(&[("renamed/a.yaml", &config_map("a"))]), "apps");
    let problems = Desired::assemble(&contents, &Scopes::new()).err().unwrap();
    assert!(problems[0].cause.contains("`apps` does not exist"), "{problems:?}");
}

#[test]
fn what_is_kept_as_text_reads_back_the_same_or_is_refused() {
    let with = |spec: &str| format!("apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: a}}\nspec: {spec}\n");
    let desired = load(&[("a.yaml", &with("[1.1e-30, 0.9259338926496359]"))]).unwrap();
    assert_eq!(desired.templates[0].object["spec"], serde_json::json!([1.1e-30, 0.9259338926496359]));
    assert!(refusal(&[("a.yaml", &with("[{'$serde_json::private::RawValue': 1}]"))]).contains("cannot carry"));
}

#[test]
fn only_changed_files_are_parsed_again() {
    let mut loader = Loader::default();
    let before = loader.read(&MemoryTree::of(&[("a.yaml", &config_map("a")), ("b.yaml", &config_map("b"))]), "");
    let after = loader.read(&MemoryTree::of(&[("a.yaml", &config_map("a")), ("b.yaml", &config_map("c"))]), "");
    let reused: Vec<bool> = before.files.iter().zip(&*after.files).map(|(a, b)| Arc::ptr_eq(a, b)).collect();
    assert_eq!(reused, [true, false]);
}

#[test]
fn invalid_policies_are_refused_at_the_offending_line() {
    let head = "apiVersion: policy.karmada.io/v1alpha1\nkind: PropagationPolicy\nmetadata: {name: p}\nspec:\n  \
                resourceSelectors: [{apiVersion: v1, kind: Secret}]\n";
    let cases = [
        ("placement: {clusterAfinity: {}}", "did you mean `clusterAffinity`?"),
        ("placement: {replicaScheduling: {replicaSchedulingType: divided}}", "did you mean `Divided`?"),
        ("placement: {spreadConstraints: [{spreadByField: region}]}", "needs a constraint on clusters too"),
        ("placement: {spreadConstraints: [{minGroups: 3, maxGroups: 2}]}", "maxGroups is below minGroups"),
        ("placement: {clusterAffinities: [{affinityName: a}, {affinityName: a}]}", "used twice"),
        ("placement: {clusterTolerations: [{key: a, operator: Lt}]}", "not a toleration operator"),
        ("priority: high", "write a whole number"),
        ("preemption: Always", "needs a name"),
        ("failover: {application: {}}", "needs propagateDeps"),
        ("failover: {cluster: {purgeMode: Graciously}}", "Gracefully"),
    ];
    for (field, expected) in cases {
        let message = refusal(&[("p.yaml", &format!("{head}  {field}\n"))]);
        let line = if field.starts_with("preemption") { 5 } else { 6 };
        assert!(message.starts_with(&format!("p.yaml:{line}: error")) && message.contains(expected), "{message}");
    }
}

#[test]
fn nothing_meant_for_flotilla_passes_in_silence() {
    let object = |api_version, kind| format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: a}}\n");
    let cases = [
        (object("autoscaling.karmada.io/v1alpha1", "FederatedHPA"), "does not have the kind"),
        (object("flotilla.dev/v1alpha1", "HelmRelease"), "chart is required"),
        (object("policy.karmda.io/v1alpha1", "PropagationPolicy"), "use policy.karmada.io/v1alpha1"),
        (object("cluster.karmada.io/v1alpha1", "Cluster"), "syncMode is required"),
        (object("v1", "Deployment"), "did you mean Deployment, of the group apps?"),
        (object("v1", "Configmap"), "did you mean ConfigMap"),
        (config_map("a") + "namespace: shop\n", "indent it under"),
        ("ApiVersion: v1\nKind: Secret\n".into(), "exactly this case"),
        ("a: &x:y 1\n".into(), "anchor's name"),
        (config_map("a") + "  annotations: {flotilla.dev/prun: disabled}\n", "not valid here"),
        ("kind: ConfigMap\nmetadata: {name: a}\n".into(), "apiVersion: missing"),
        ("- {apiVersion: v1, kind: Secret, metadata: {name: a}}\n".into(), "wrap them in a List"),
    ];
    for (text, expected) in cases {
        assert!(refusal(&[("a.yaml", &text)]).contains(expected), "{text}");
    }
}
