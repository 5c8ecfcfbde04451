use super::*;

fn overriding(kind: &str, name: &str, selector: &str, overriders: &str) -> Value {
    let spec = yaml(&format!("{{resourceSelectors: [{selector}], overrideRules: [{{overriders: {{{overriders}}}}}]}}"));
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn render(template: Value, overrides: &[Value]) -> Plan {
    Bench::new(&[&trio()[..1], &[template, policy("web", "")], overrides]).plan()
}

fn container(plan: &Plan, list: &str) -> Value {
    manifest(plan, "a", "web").unwrap()["spec"]["template"]["spec"][list][0].clone()
}

#[test]
fn priority_beats_specificity_which_beats_name() {
    let on = |name: &str, cluster: &str, rest: &str| {
        policy(name, &format!("placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}, {rest}"))
    };
    let (by_kind, by_name) = (
        "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]",
        "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}]",
    );
    let winner = |policies: &[Value]| Bench::new(&[&trio(), &[deployment("web", 1)], policies]).placed("web");
    assert_eq!(winner(&[on("p", "a", by_kind), on("q", "b", by_kind)]), "a=1");
    assert_eq!(winner(&[on("p", "a", by_kind), on("q", "b", by_name)]), "b=1");
    assert_eq!(winner(&[on("p", "a", &format!("{by_kind}, priority: 1")), on("q", "b", by_name)]), "a=1");
    let mut wide = on("p", "a", &format!("{by_name}, priority: 99"));
    wide["kind"] = "ClusterPropagationPolicy".into();
    assert_eq!(winner(&[wide, on("q", "b", by_kind)]), "b=1");
}

#[test]
fn overrides_run_cluster_wide_first_then_by_specificity_then_by_name() {
    let append = |kind, name: &str, selector| {
        overriding(
            kind,
            name,
            selector,
            &format!("argsOverrider: [{{containerName: app, operator: add, value: [{name}]}}]"),
        )
    };
    let by_name = "{apiVersion: apps/v1, kind: Deployment, name: web}";
    let policies = [
        append("OverridePolicy", "a", by_name),
        append("OverridePolicy", "b", "{apiVersion: apps/v1, kind: Deployment, labelSelector: {}}"),
        append("OverridePolicy", "d", ""),
        append("OverridePolicy", "c", ""),
        append("ClusterOverridePolicy", "z", by_name),
    ];
    assert_eq!(
        container(&render(deployment("web", 1), &policies), "containers")["args"],
        json!(["z", "c", "d", "b", "a"])
    );
}

#[test]
fn only_a_tag_override_drops_a_digest() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let mut template = deployment("web", 1);
    template["spec"]["template"]["spec"]["containers"][0]["image"] = format!("app:1@{digest}").into();
    let image = |component| {
        let policy = overriding(
            "OverridePolicy",
            "o",
            "",
            &format!("imageOverrider: [{{component: {component}, operator: replace, value: r.example}}]"),
        );
        container(&render(template.clone(), &[policy]), "containers")["image"].clone()
    };
    assert_eq!(image("Registry"), format!("r.example/app:1@{digest}"));
    assert_eq!(image("Tag"), "app:r.example");
}

#[test]
fn init_containers_are_skipped_with_a_warning_unless_the_policy_asks() {
    let mut template = deployment("web", 1);
    template["spec"]["template"]["spec"]["initContainers"] = json!([{"name": "init", "image": "init:1"}]);
    let mut policy =
        overriding("OverridePolicy", "o", "", "imageOverrider: [{component: Tag, operator: replace, value: v2}]");
    let plan = render(template.clone(), &[policy.clone()]);
    assert_eq!(container(&plan, "initContainers")["image"], "init:1");
    assert_says(&plan, "init containers are left as they are");
    policy["metadata"]["annotations"] = json!({"flotilla.dev/containers": "all"});
    assert_eq!(container(&render(template, &[policy]), "initContainers")["image"], "init:v2");
}

#[test]
fn embedded_documents_are_patched() {
    let mut template = deployment("web", 1);
    template["spec"]["config"] = "z: 1 # note\na: on\n".into();
    let policy = overriding(
        "OverridePolicy",
        "o",
        "",
        "fieldOverrider: [{fieldPath: /spec/config, yaml: [{subPath: /z, operator: replace, value: 5}]}]",
    );
    assert_eq!(manifest(&render(template, &[policy]), "a", "web").unwrap()["spec"]["config"], "a: true\nz: 5\n");
}

#[test]
fn a_failing_or_renaming_override_renders_nothing() {
    for (path, words) in
        [("/spec/absent", "`/spec/absent` does not exist"), ("/metadata/name", "cannot change an object's")]
    {
        let plan = render(
            deployment("web", 1),
            &[overriding(
                "OverridePolicy",
                "o",
                "",
                &format!("plaintext: [{{path: {path}, operator: replace, value: x}}]"),
            )],
        );
        assert!(plan.clusters["a"].work_set.works.is_empty());
        assert_says(&plan, words);
    }
}

#[test]
fn dependencies_follow_their_workload_and_namespaces_go_everywhere() {
    let mut template = deployment("web", 1);
    template["spec"]["template"]["spec"]["volumes"] = json!([{"secret": {"secretName": "used"}}]);
    let pinned = policy("web", "propagateDeps: true, placement: {clusterAffinity: {clusterNames: [b]}}");
    let others = [
        object("Secret", "used"),
        object("Secret", "spare"),
        object("Namespace", "shop"),
        object("Namespace", "kube-extra"),
    ];
    let plan = Bench::new(&[&trio(), &[template, pinned], &others]).plan();
    assert_eq!(["used", "spare", "shop", "kube-extra"].map(|name| placed(&plan, name)), ["b", "", "a b c", ""]);
    assert_says(&plan, "Secret default/spare: no policy selects it");
    assert_says(&plan, "Namespace kube-extra: skipped");
}

#[test]
fn variants_may_share_an_identity_but_not_a_cluster() {
    let overlay = |folder: &str, replicas, clusters: &str| {
        let mut confined = policy("web", &format!("placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}}}"));
        confined["metadata"]["annotations"] = json!({"flotilla.dev/path": folder});
        stream(&[deployment("web", replicas), confined])
    };
    let plan = |us_clusters| {
        let files = [
            ("clusters.json", stream(&trio())),
            ("eu/web.json", overlay("eu", 1, "a")),
            ("us/web.json", overlay("us", 2, us_clusters)),
        ];
        Bench {
            desired: load(&files.each_ref().map(|(path, text)| (*path, text.as_str()))).unwrap().into(),
            ..Bench::default()
        }
        .plan()
    };
    assert_eq!(placed(&plan("b, c"), "web"), "a=1 b=2 c=2");
    let clashing = plan("a, b");
    assert_eq!(placed(&clashing, "web"), "b=2");
    assert_says(&clashing, "a would also get the variant at eu/web.json:1");
}

#[test]
fn clusters_and_successive_plans_share_one_manifest() {
    let mut bench = Bench::new(&[&trio(), &[deployment("web", 1), policy("web", "")]]);
    let shared =
        |plan: &Plan, cluster: &str| plan.clusters[cluster].work_set.works.values().next().unwrap().manifest.clone();
    let (first, second) = (bench.plan(), bench.plan());
    assert!(Arc::ptr_eq(&shared(&first, "a"), &shared(&second, "c")));
}

#[test]
fn variables_expand_only_where_a_template_or_override_opts_in() {
    let note = |name: &str, opt_in: &str| {
        yaml(&format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, annotations: {{{opt_in}}}}}, data: {{at: '{{{{cluster.region}}}}'}}}}"
        ))
    };
    let (selectors, opt_in) =
        ("resourceSelectors: [{apiVersion: v1, kind: ConfigMap}]", "flotilla.dev/variables: 'true'");
    let rule =
        "overrideRules: [{overriders: {plaintext: [{path: /data/cluster, operator: add, value: '{{cluster.name}}'}]}}]";
    let naming = yaml(&format!(
        "{{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {{name: o, annotations: {{{opt_in}}}}}, spec: {{{selectors}, {rule}}}}}"
    ));
    let clusters = [cluster("a", "region: eu"), cluster("b", "")];
    let plan =
        Bench::new(&[&clusters, &[note("opted", opt_in), note("plain", ""), naming, policy("all", selectors)]]).plan();
    assert_eq!(manifest(&plan, "a", "opted").unwrap()["data"], json!({"at": "eu", "cluster": "a"}));
    assert_eq!(manifest(&plan, "b", "plain").unwrap()["data"], json!({"at": "{{cluster.region}}", "cluster": "b"}));
    assert_eq!(manifest(&plan, "b", "opted"), None);
    assert_says(&plan, "b has no cluster.region");
}

#[test]
fn a_flux_release_takes_its_source_credentials_and_values_along() {
    let release = yaml(
        "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: app, namespace: default}, spec: \
         {chart: {spec: {sourceRef: {kind: HelmRepository, name: charts}}}, valuesFrom: [{kind: ConfigMap, name: values}]}}",
    );
    let source = yaml(
        "{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {name: charts, namespace: default}, \
         spec: {secretRef: {name: login}}}",
    );
    let spec = "resourceSelectors: [{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease}], propagateDeps: true, \
                placement: {clusterAffinity: {clusterNames: [b]}}";
    let objects = [release, source, object("Secret", "login"), object("ConfigMap", "values"), policy("app", spec)];
    let plan = Bench::new(&[&trio(), &objects]).plan();
    assert_eq!(["app", "charts", "login", "values"].map(|name| placed(&plan, name)), ["b"; 4]);
}
