//! A release reaches each cluster whole, or the plan has an error.

use super::lab::Lab;
use super::lab::objects::*;
use super::*;
use crate::problem::{Code, Problem};

fn role() -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
        "metadata": {"name": "election", "namespace": "kube-system"}})
}

fn service(name: &str, address: &str) -> Value {
    let mut service = object("Service", name);
    service["spec"] = json!({"clusterIP": address, "clusterIPs": [address]});
    service
}

fn errors(lab: &Lab) -> Vec<&Problem> {
    lab.plan().problems.iter().filter(|problem| problem.is_error()).collect()
}

#[test]
fn a_chart_keeps_what_would_be_dropped_from_an_exported_file() {
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "lock"}});
    let mut dns = service("dns", "10.0.0.10");
    dns["metadata"]["finalizers"] = json!(["example.com/wait"]);
    let mut lab = Lab::new(&["a"]);
    lab.push("shop", &deployed(&[release("shop", "v1", &[workload("web", "TAG", 1), role(), lease, dns.clone()])], ""));
    lab.run(4);
    assert_eq!(
        lab.contents("a"),
        "Deployment default/web=1, Lease default/lock, Role kube-system/election, Service default/dns"
    );
    let applied = lab.members["a"].find("dns").unwrap();
    assert_eq!(applied["spec"], dns["spec"]);
    assert_eq!(applied["metadata"]["finalizers"], dns["metadata"]["finalizers"]);
    assert_eq!(lab.plan().problems, []);

    lab.push("shop", &deployed(&[role()], ""));
    lab.run(1);
    assert_says(lab.plan(), "skipped, because its namespace is never propagated");
    assert!(errors(&lab).is_empty());
}

#[test]
fn a_release_that_the_fleet_skips_a_part_of_is_an_error() {
    for spec in ["{skippedNamespaces: [kube-.*]}", "{skippedAPIs: [rbac.authorization.k8s.io]}"] {
        let mut lab = Lab::new(&["a"]);
        let fleet = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "Fleet", "metadata": {"name": "f"},
            "spec": yaml(spec)});
        lab.write("fleet", &[fleet]);
        lab.push("shop", &deployed(&[release("shop", "v1", &[workload("web", "TAG", 1), role()])], ""));
        lab.run(4);
        assert_eq!(lab.contents("a"), "Deployment default/web=1");
        assert_eq!(Vec::from_iter(errors(&lab).iter().map(|error| error.code)), [Code::Skipped]);
        assert_says(lab.plan(), "so the release default/shop is not applied whole");
    }
}

#[test]
fn a_cluster_ip_is_dropped_only_if_it_was_exported() {
    let mut stated = service("stated", "10.0.0.10");
    // As `kubectl create --dry-run` writes it.
    stated["metadata"]["creationTimestamp"] = Value::Null;
    let mut exported = service("exported", "10.0.0.11");
    exported["metadata"]["resourceVersion"] = "42".into();
    let on_b = overriding("b", &exported, "b", "/spec/clusterIP", "10.1.0.11".into());
    let plan = Bench::new(&[&trio(), &deployed(&[stated.clone(), exported], ""), &[on_b]]).plan();
    let spec = |cluster: &str, name: &str| manifest(&plan, cluster, name).unwrap()["spec"].take();
    assert_eq!(spec("a", "stated"), stated["spec"]);
    assert_eq!(spec("a", "exported"), json!({}));
    assert_eq!(spec("b", "exported"), json!({"clusterIP": "10.1.0.11"}));
    assert_says(&plan, "exported: spec.clusterIP is not sent to members");
    assert_eq!(plan.problems.len(), 1);
}

fn tagging(shop: &Value, cluster: &str) -> Value {
    overriding(cluster, shop, cluster, "/spec/values/tag", format!("for-{cluster}").into())
}

#[test]
fn a_required_value_may_come_from_overrides_alone() {
    let shop = release("shop", "", &[workload("web", "TAG", 6)]);
    let mut lab = Lab::new(&["a", "b", "c"]);
    lab.push("shop", &deployed(std::slice::from_ref(&shop), &format!("placement: {{{EVENLY}}}")));
    lab.run(2);
    assert_says(lab.plan(), "does not render: a tag is required");

    lab.push("overrides", &[tagging(&shop, "b"), tagging(&shop, "c")]);
    lab.run(4);
    assert_eq!(lab.images("web"), "");
    assert_eq!(errors(&lab).len(), 1);
    assert_says(lab.plan(), "does not render for a: a tag is required");

    lab.push("overrides", &["a", "b", "c"].map(|cluster| tagging(&shop, cluster)));
    lab.run(4);
    assert_eq!(lab.images("web"), "a=for-a b=for-b c=for-c");
    assert_eq!(placed(lab.plan(), "web"), "a=2 b=2 c=2");
    assert_eq!(lab.plan().problems, []);
}

#[test]
fn a_divided_count_from_overrides_alone_must_be_the_same_for_every_cluster() {
    let shop = release("shop", "", &[workload("web", "TAG", 2), config_map("settings", "")]);
    let count = "/spec/values/objects/0/spec/replicas";
    let setting =
        |cluster: &str, path: &str, value: Value| overriding(&format!("set-{cluster}"), &shop, cluster, path, value);
    let many = |cluster: &str| setting(cluster, count, 20.into());
    for (changed, cause) in [
        (vec![many("a")], "different counts: 2 for b, 20 for a"),
        (vec![setting("a", "/spec/no/such/field", 1.into())], "plaintext fails on"),
        (vec![setting("a", "/spec/values/without", "web".into()), many("b")], "different counts: none for a, 20 for b"),
        (vec![many("a"), setting("b", "/spec/values/without", "web".into())], "different counts: none for b, 20 for a"),
    ] {
        let mut lab = Lab::new(&["a", "b"]);
        lab.write("tags", &[tagging(&shop, "a"), tagging(&shop, "b")]);
        lab.write("counts", &[many("a"), many("b")]);
        lab.push("shop", &deployed(std::slice::from_ref(&shop), &format!("placement: {{{EVENLY}}}")));
        lab.log_after(4, "a");
        lab.log_after(0, "b");
        assert_eq!(placed(lab.plan(), "web"), "a=10 b=10");
        lab.push("counts", &changed);
        assert_eq!([lab.log_after(6, "a"), lab.log_after(0, "b")], ["", ""], "{cause}");
        assert_says(lab.plan(), cause);
        lab.push("counts", &[many("a"), many("b")]);
        assert_eq!([lab.log_after(6, "a"), lab.log_after(0, "b")], ["", ""], "{cause}");
        assert_eq!(lab.plan().problems, []);
    }
}

#[test]
fn clusters_that_agree_on_a_count_may_differ_in_its_workloads_name() {
    let shop = release("shop", "", &[workload("web", "TAG", 6)]);
    let rename = overriding("name", &shop, "b", "/spec/values/objects/0/metadata/name", "site".into());
    let mut lab = Lab::new(&["a", "b"]);
    lab.write("overrides", &[tagging(&shop, "a"), tagging(&shop, "b"), rename]);
    lab.push("shop", &deployed(&[shop], &format!("placement: {{{EVENLY}}}")));
    lab.run(4);
    assert_eq!([lab.contents("a"), lab.contents("b")], ["Deployment default/web=3", "Deployment default/site=3"]);
}

#[test]
fn an_interrupted_render_does_not_make_one_clusters_count_the_divided_one() {
    let shop = release("shop", "v1", &[workload("web", "TAG", 4)]);
    let many = overriding("many", &shop, "a", "/spec/values/objects/0/spec/replicas", 50.into());
    let mut lab = Lab::new(&["a", "b"]);
    lab.write("overrides", &[tagging(&shop, "a"), tagging(&shop, "b"), many]);
    lab.push("shop", &deployed(&[shop], &format!("placement: {{{EVENLY}}}")));
    lab.log_after(4, "a");
    lab.charts().interrupted.insert("v1".into());
    assert_eq!(lab.log_after(4, "a"), "");
    assert_eq!(lab.contents("a"), "Deployment default/web=2");
    assert_says(lab.plan(), "helm was killed");
}

/// A release that refuses a cluster with no Widgets. Its name sorts before that of what it depends on.
fn needing_widgets(prerequisite: &str) -> Vec<Value> {
    let mut app = release("app", "v1", &[widget("gadget", None)]);
    app["spec"]["values"]["needs"] = "example.com/v1/Widget".into();
    deployed(&[annotated(app, crate::api::marks::DEPENDS_ON, prerequisite)], "")
}

#[test]
fn a_chart_is_rendered_with_the_crds_that_it_depends_on() {
    let operator = [release("operator", "v1", &[workload("manager", "TAG", 2), widget_crd()])];
    let between = annotated(release("between", "v1", &[role()]), crate::api::marks::DEPENDS_ON, "HelmRelease/operator");
    for (prerequisite, documents) in [
        ("HelmRelease/operator", deployed(&operator, "")),
        ("HelmRelease/operator", deployed(&operator, &format!("placement: {{{EVENLY}}}"))),
        ("HelmRelease/between", deployed(&[between, operator[0].clone()], "")),
        ("CustomResourceDefinition/widgets.example.com", deployed(&[widget_crd()], "")),
    ] {
        let mut lab = Lab::new(&["a", "b"]);
        lab.write("app", &needing_widgets(prerequisite));
        lab.push("operator", &documents);
        let log = lab.log_after(8, "b");
        assert!(log.starts_with("create widgets.example.com") && log.ends_with("create gadget"), "{log}");
        assert_eq!(lab.plan().problems, [], "{prerequisite}");
    }
}

#[test]
fn a_crd_counts_only_where_it_is_placed_and_once_its_chart_has_it() {
    let operator = |objects: &[Value]| {
        deployed(&[release("operator", "v1", objects)], "placement: {clusterAffinity: {clusterNames: [a]}}")
    };
    let mut lab = Lab::new(&["a", "b"]);
    lab.charts().pending.insert("operator".into());
    lab.write("app", &needing_widgets("HelmRelease/operator"));
    lab.push("operator", &operator(&[role()]));
    lab.run(2);
    assert_eq!(lab.plan().problems, []);
    lab.charts().pending.clear();
    lab.run(4);
    assert_says(lab.plan(), "does not render: an API is missing");
    lab.push("operator", &operator(&[role(), widget_crd()]));
    lab.run(6);
    assert!(lab.members["a"].find("gadget").is_some());
    assert_eq!(lab.contents("b"), "");
    assert_says(lab.plan(), "does not render for b: an API is missing");
}

#[test]
fn a_chart_that_can_do_without_a_promised_api_is_not_told_of_it() {
    let mut app = release("app", "v1", &[workload("web", "TAG", 1)]);
    app["spec"]["values"]["prefers"] = "example.com/v1/Widget".into();
    let mut lab = Lab::new(&["a"]);
    lab.write("app", &deployed(&[annotated(app, crate::api::marks::DEPENDS_ON, "HelmRelease/operator")], ""));
    lab.push("operator", &deployed(&[release("operator", "v1", &[widget_crd()])], ""));
    lab.run(8);
    assert_eq!(lab.images("web"), "a=v1");
}

const EVERYTHING: &str = "resourceSelectors: [{apiVersion: '*', kind: '*'}]";

#[test]
fn a_policy_for_every_kind_places_all_that_its_folder_holds() {
    let confined = |name: &str, spec: &str| annotated(policy(name, spec), crate::api::marks::PATH, "shop");
    let on = |name: &str| format!("placement: {{clusterAffinity: {{clusterNames: [{name}]}}}}");
    let mut lab = Lab::new(&["a", "b"]);
    lab.write("shop/chart", &[release("shop", "v1", &[workload("web", "TAG", 1)])]);
    lab.write("shop/more", &[config_map("settings", ""), object("Service", "front")]);
    lab.write("other/more", &[config_map("outside", "")]);
    lab.push("policy", &[confined("all", &format!("{EVERYTHING}, {}", on("a")))]);
    lab.run(4);
    assert_eq!(lab.contents("a"), "ConfigMap default/settings, Deployment default/web=1, Service default/front");
    assert_eq!(lab.contents("b"), "");

    let services = format!("resourceSelectors: [{{apiVersion: v1, kind: Service}}], {}", on("a"));
    lab.push("policy", &[confined("all", &format!("{EVERYTHING}, {}", on("b"))), confined("services", &services)]);
    lab.run(8);
    assert_eq!(lab.contents("a"), "Service default/front");
    assert_eq!(lab.contents("b"), "ConfigMap default/settings, Deployment default/web=1");
}

#[test]
fn a_suspended_policy_for_every_kind_holds_only_its_own_deletions() {
    let by_labels = "resourceSelectors: [{apiVersion: '*', kind: '*', labelSelector: {matchLabels: {team: shop}}}]";
    for (selectors, path) in [(EVERYTHING, Some("shop")), (by_labels, None)] {
        let all = |more: &str| {
            let all = policy("all", &format!("{selectors}{more}"));
            [path.map_or(all.clone(), |path| annotated(all, crate::api::marks::PATH, path))]
        };
        let mut inside = config_map("inside", "");
        inside["metadata"]["labels"] = json!({"team": "shop"});
        let mut lab = Lab::new(&["a"]);
        lab.write("stays", &deployed(&[config_map("stays", "")], ""));
        lab.write("shop/more", &[inside]);
        lab.write("other/more", &deployed(&[config_map("outside", "")], ""));
        lab.push("policy", &all(""));
        lab.log_after(4, "a");
        lab.push("policy", &all(", suspension: {dispatching: true}"));
        lab.run(4);
        lab.write("shop/more", &[]);
        lab.push("other/more", &[]);
        assert_eq!(lab.log_after(4, "a"), "delete outside");
        assert_eq!(lab.held("a"), [("inside", BrakeReason::Suspended)].into());
    }
}

#[test]
fn a_star_that_would_select_nothing_is_refused() {
    let mut overriding_all = overriding("o", &role(), "a", "/rules", json!([]));
    overriding_all["spec"]["resourceSelectors"] = json!([{"apiVersion": "*", "kind": "*"}]);
    for (document, cause) in [
        (policy("p", "resourceSelectors: [{apiVersion: v1, kind: '*'}]"), "only one of apiVersion and kind"),
        (policy("p", "resourceSelectors: [{apiVersion: '*', kind: '*', name: web}]"), "takes no name"),
        (overriding_all, "only a propagation policy"),
    ] {
        let mut lab = Lab::new(&["a"]);
        lab.write("policy", &[document]);
        let problems = lab.commit().unwrap_err();
        assert!(problems.iter().any(|problem| problem.cause.contains(cause)), "{problems:?}");
    }
}
