//! Schemas and admission policies, offline and on real members.

use crate::support::http::Server;
use crate::support::*;

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

#[test]
fn manifests_are_checked_against_built_in_and_custom_schemas() {
    let mut repo = Repo::new();
    let mut crd = widget_crd("example.com", "");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = fields(
        "type: object, properties: {spec: {type: object, required: [colour], properties: {size: {type: integer, maximum: 9}, colour: {type: string}, extra: {type: object, additionalProperties: true}}}}",
    );
    let widget = object("example.com/v1", "Widget", "w", "spec: {size: 10, sise: 1, extra: {any: 1}}");
    let objects = [crd, widget, requesting(deployment("fine", 1, "app"), "1")];
    repo.write_objects("all.json", &[&objects[..], &[cluster("solo"), policy("all", &objects, "")]].concat());
    repo.write_text("web.yaml", "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  replica: 3\n  template:\n    spec:\n      containers:\n        - name: a\n          env: [{name: PORT, value: 80}]\n");
    repo.set_env("GITHUB_ACTIONS", "true");
    let run = repo.flotilla(&["validate", "--code-quality=../report.json"]).exits(1);
    assert_eq!(run.stderr.matches(": error: ").count(), 5, "{}", run.stderr);
    run.says(
        "web.yaml:5: error: Deployment default/web: spec.replica: unknown field\n  hint: did you mean `replicas`?",
    )
    .says("web.yaml:10: error: Deployment default/web: spec.template.spec.containers[0].env[0].value: must be text")
    .says("spec.size: beyond its maximum of 9")
    .says("spec.colour: required")
    .says("::error file=web.yaml,line=5::Deployment default/web: spec.replica: unknown field%0Adid you mean");
    let report: Value = serde_json::from_slice(&std::fs::read(repo.path("report.json")).unwrap()).unwrap();
    assert_eq!(report[3]["location"], json!({"path": "web.yaml", "lines": {"begin": 5}}));
}

/// Each case: an expression, more of the policy's spec, and whether Flotilla must have a verdict.
const CASES: &[(&str, &str, bool)] = &[
    ("object.spec.replicas <= 5", "", true),
    ("object.spec.replicas - 4 > 0", "", true),
    ("object.spec.replicas / 2 == 1", "", true),
    ("has(object.metadata.labels.team)", "", true),
    ("'owner' in object.metadata.labels", "", true),
    ("object.metadata.labels.owner == 'me'", "", true),
    ("object.metadata.labels.owner == 'me'", "failurePolicy: Ignore", true),
    ("object.metadata.labels.owner == 'me' || true", "", true),
    ("object.metadata.?labels.?owner.orValue('none') == 'none'", "", true),
    ("object.spec.template.spec.containers.all(c, c.image.startsWith('registry.example/'))", "", true),
    ("object.spec.template.spec.containers.exists(c, c.image.matches(':latest$'))", "", true),
    ("object.spec.template.spec.containers.map(c, c.image.split(':')[1].upperAscii()) == ['LATEST']", "", true),
    (
        "object.spec.template.spec.containers.all(c, quantity(c.resources.requests.cpu).isLessThan(quantity('2')))",
        "",
        true,
    ),
    (
        "object.spec.template.spec.containers.all(c, quantity(c.resources.requests.cpu).isGreaterThan(quantity('1')))",
        "",
        true,
    ),
    ("object.spec.template.spec.containers.all(c, has(c.resources.limits))", "", true),
    ("object.spec.template.spec.containers.all(c, has(c.livenessProbe))", "", true),
    ("variables.count < 3", "variables: [{name: count, expression: object.spec.replicas}]", true),
    ("true", "variables: [{name: unused, expression: object.spec.nothing}]", true),
    ("false", "matchConditions: [{name: c, expression: \"object.metadata.name == 'other'\"}]", true),
    ("false", "matchConditions: [{name: c, expression: \"request.namespace != 'kube-system'\"}]", true),
    ("object.spec.replicas <= int(params.data.key)", "paramKind: {apiVersion: v1, kind: ConfigMap}", true),
    ("namespaceObject.metadata.labels.env == 'prod'", "", true),
    (
        "false",
        "matchConstraints: {excludeResourceRules: [{apiGroups: [apps], apiVersions: ['*'], operations: ['*'], resources: ['*']}]}",
        true,
    ),
    ("false", "matchConstraints: {namespaceSelector: {matchLabels: {env: dev}}}", true),
    ("object.spec.strategy.type == 'RollingUpdate'", "", false),
    ("has(object.spec.revisionHistoryLimit)", "", false),
    ("object.spec.template.spec.containers.all(c, c.imagePullPolicy == 'Always')", "", false),
    ("object.spec.template.spec.containers.all(c, c.resources.requests.cpu == '1')", "", false),
    ("object.spec.template.spec.hostNetwork == false", "", false),
    ("has(object.spec.template.spec.securityContext)", "", false),
    (
        "variables.policy == 'Always'",
        "variables: [{name: policy, expression: object.spec.template.spec.restartPolicy}]",
        false,
    ),
    ("request.userInfo.username == 'admin'", "", false),
    ("oldObject == null", "", false),
    ("size(object.spec) > 4", "", false),
    ("object.spec.template.spec.exists(key, key.startsWith('dns'))", "", false),
    ("has(namespaceObject.spec)", "", false),
    ("url('https://example.com').getHost() == 'example.com'", "", false),
];

#[test]
fn no_rule_gets_one_verdict_offline_and_the_other_from_the_server() {
    let world = World::new();
    let mut rules = vec![with(world.namespace(), "metadata: {labels: {env: prod}}"), config_map("limit", "2")];
    let mut workloads = Vec::new();
    for (index, (expression, rest, _)) in CASES.iter().chain([&("false", "", true)]).enumerate() {
        let name = format!("{}-{index}", world.name);
        let constraints = "matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}]}";
        let rule = object(
            ADMISSION,
            "ValidatingAdmissionPolicy",
            &name,
            &format!("spec: {{{constraints}, validations: [{{expression: {}}}]}}", json!(expression)),
        );
        let parameters =
            if rest.contains("paramKind") { "paramRef: {name: limit, parameterNotFoundAction: Deny}" } else { "" };
        let binding = format!(
            "spec: {{policyName: {name}, validationActions: [Deny], matchResources: {{objectSelector: {{matchLabels: {{case: {name}}}}}}}, {parameters}}}"
        );
        rules.extend([
            with(rule, &format!("spec: {{{rest}}}")),
            object(ADMISSION, "ValidatingAdmissionPolicyBinding", &name, &binding),
        ]);
        let marks = format!(
            "metadata: {{labels: {{case: {name}, team: shop}}}}, spec: {{paused: true, template: {{spec: {{hostNetwork: false}}}}}}"
        );
        workloads.push(with(requesting(deployment(&format!("case-{index}"), 3, "app:latest"), "1000m"), &marks));
    }
    // The last policy and its binding deny everything. They are made after the rest, so the server loads them last.
    for deployed in [&rules[..rules.len() - 2], &rules[..]] {
        world.deploy(deployed, ON_MEMBER1);
        world.sync(&[]).exits(0);
    }
    let is_denied = |workload: &Value| {
        let (code, answer) = world.members[0].try_create("someone", workload);
        world.members[0].delete(workload);
        assert!(code == 201 || answer["message"].as_str().unwrap().contains("ValidatingAdmissionPolicy"), "{answer}");
        code != 201
    };
    eventually("the policies are active", || is_denied(&workloads[CASES.len()]));

    world.deploy(&[rules, workloads.clone()].concat(), ON_MEMBER1);
    let offline = world.flotilla(&["validate"]).exits(1).stderr;
    for (index, (expression, rest, has_verdict)) in CASES.iter().enumerate() {
        let says = |words: &str| offline.contains(&format!("case-{index}: the policy {}-{index} {words}", world.name));
        assert_eq!(!says("cannot be judged offline"), *has_verdict, "{expression} {rest}\n{offline}");
        assert_eq!(says("denies it"), *has_verdict && is_denied(&workloads[index]), "{expression} {rest}\n{offline}");
    }
}

#[test]
fn a_policy_is_judged_only_where_it_is_bound_and_after_overrides() {
    let repo = Repo::new();
    let constraints = "matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}";
    let validation =
        "validations: [{expression: \"object.data.key == 'v'\", messageExpression: \"'key is ' + object.data.key\"}]";
    let rules = [
        object(ADMISSION, "ValidatingAdmissionPolicy", "r", &format!("spec: {{{constraints}, {validation}}}")),
        object(ADMISSION, "ValidatingAdmissionPolicyBinding", "r", "spec: {policyName: r, validationActions: [Deny]}"),
    ];
    let changing = "spec: {targetCluster: {clusterNames: [b, c]}, overriders: {plaintext: [{path: /data/key, operator: replace, value: w}]}}";
    let rest = [config_map("settings", "v"), object("policy.karmada.io/v1alpha1", "OverridePolicy", "o", changing)];
    let policies = [
        policy("rules", &rules, "placement: {clusterAffinity: {clusterNames: [a, b]}}"),
        policy("rest", &rest[..1], ""),
    ];
    repo.write_objects("all.json", &[&rest[..], &rules, &policies, &["a", "b", "c"].map(cluster)].concat());
    repo.flotilla(&["validate"])
        .exits(1)
        .says("all.json:1: error: ConfigMap default/settings: the policy r denies it: key is w (on b)\n");
}

/// The engines themselves do not run here: the test plays their controllers, and a real webhook denies.
#[test]
fn gatekeeper_and_kyverno_policies_are_distributed_and_their_denials_reported() {
    let world = World::new();
    let crd = |group: &str, kind: &str, plural: &str, version: &str| {
        let mut crd = with(
            widget_crd(group, "status: {}"),
            &format!(
                "metadata: {{name: {plural}.{group}}}, spec: {{scope: Cluster, names: {{kind: {kind}, plural: {plural}}}}}"
            ),
        );
        crd["spec"]["versions"][1]["name"] = version.into();
        crd
    };
    for member in &world.members {
        member
            .create("engine", &crd("templates.gatekeeper.sh", "ConstraintTemplate", "constrainttemplates", "v1beta1"));
        member.create("engine", &crd("kyverno.io", "ClusterPolicy", "clusterpolicies", "v2beta1"));
    }
    let template = object(
        "templates.gatekeeper.sh/v1",
        "ConstraintTemplate",
        "requiredlabel",
        "spec: {crd: {spec: {names: {kind: RequiredLabel}}}}",
    );
    let constraint =
        object("constraints.gatekeeper.sh/v1beta1", "RequiredLabel", "team", "spec: {parameters: {label: team}}");
    let kyverno = object("kyverno.io/v1", "ClusterPolicy", "tags", "spec: {rules: []}");
    let rules = [template.clone(), constraint.clone(), kyverno.clone()];
    eventually("the engines' APIs are served", || {
        world
            .members
            .iter()
            .all(|member| member.call(reqwest::Method::GET, "/apis/kyverno.io/v1", "", &Value::Null).0 == 200)
    });
    world.deploy(&rules, "");
    let daemon = world.run(&[]);
    for member in &world.members {
        eventually("the template arrives", || member.has(&template) && member.has(&kyverno));
        member.create("engine", &crd("constraints.gatekeeper.sh", "RequiredLabel", "requiredlabels", "v1beta1"));
        member.patch("engine", &template, "/status", "status: {created: true}");
        member.patch("engine", &kyverno, "/status", "status: {conditions: [{type: Ready, status: 'True'}]}");
        eventually("the constraint follows its generated CRD", || member.has(&constraint));
        member.patch(
            "engine",
            &constraint,
            "/status",
            "status: {auditTimestamp: now, totalViolations: 1, violations: [{name: x}]}",
        );
    }
    let aggregate = |name| world.binding(name)["status"]["resourceStatus"].clone();
    eventually("the statuses are aggregated", || {
        aggregate("team")["totalViolations"] == 3 && world.status()["healthy"] == true
    });
    assert_eq!(aggregate("team")["violations"][2], json!({"cluster": "member3", "name": "x"}));
    assert_eq!(
        [&aggregate("requiredlabel")["created"], &aggregate("tags")["conditions"][0]["status"]],
        [&json!(true), &json!("True")]
    );
    let engine = Server::webhook(|request| {
        review(&request, json!({"allowed": false, "status": {"message": "[team] you must provide a team label"}}))
    });
    world.prepared_member().create(
        "engine",
        &admission_hook(&world.name, "ValidatingWebhookConfiguration", "services", &engine.client_config()),
    );
    let service = |name: &str| object("v1", "Service", name, "spec: {ports: [{port: 80}]}");
    eventually("the webhook is active", || {
        world.members[0].try_create("someone", &service("canary")).1.to_string().contains("team label")
    });
    world.deploy(&[&rules[..], &[service("web")]].concat(), "");
    daemon.waits_to_say("you must provide a team label");
    eventually("status has the denial", || {
        world.binding("web")["status"]["aggregatedStatus"][0]["appliedMessage"]
            .to_string()
            .contains("you must provide a team label")
    });
}

#[test]
fn parameters_get_their_defaults_and_uncertain_rules_deny_nothing() {
    let mut crd = widget_crd("example.com", "");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = fields(
        "type: object, properties: {spec: {type: object, properties: {size: {type: integer, default: 1}, \
         parts: {type: array, x-kubernetes-preserve-unknown-fields: true, items: {type: object}}}}}",
    );
    let subjects = [
        crd,
        object("example.com/v1", "Widget", "limit", "spec: {parts: [{any: thing}]}"),
        object("v1", "Secret", "limit", "stringData: {key: v}"),
        config_map("settings", "é"),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}),
    ];
    for (resource, expression, parameters, has_verdict) in [
        ("configmaps", "params.spec.size == 1", "paramKind: {apiVersion: example.com/v1, kind: Widget}", true),
        ("configmaps", "'key' in params.data", "paramKind: {apiVersion: v1, kind: Secret}", false),
        ("configmaps", r"!object.data.key.matches('^\\w+$')", "", false),
        ("configmaps", "request['operation'] == 'CREATE'", "", false),
        ("namespaces", "request.namespace == 'shop'", "", true),
    ] {
        let covered = format!("{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [{resource}]}}");
        let spec = format!(
            "spec: {{matchConstraints: {{resourceRules: [{covered}]}}, validations: [{{expression: {}}}], {parameters}}}",
            json!(expression)
        );
        let binding = "spec: {policyName: r, validationActions: [Deny], paramRef: {name: limit}}";
        let rules = [
            object(ADMISSION, "ValidatingAdmissionPolicy", "r", &spec),
            object(ADMISSION, "ValidatingAdmissionPolicyBinding", "r", binding),
        ];
        let repo = Repo::new();
        let objects = [&subjects[..], &rules].concat();
        repo.write_objects("all.json", &[&objects[..], &[cluster("solo"), policy("all", &objects, "")]].concat());
        let said = repo.flotilla(&["validate"]).exits(0).stderr;
        assert_eq!(!said.contains("cannot be judged offline"), has_verdict, "{expression}\n{said}");
    }
}
