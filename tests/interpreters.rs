//! Custom kinds, through Lua, a webhook and the `scale` subresource.

use crate::support::http::{Server, base64};
use crate::support::*;

fn customization(name: &str, api_version: &str, scripts: &[(&str, &str)]) -> Value {
    let mut made = object(
        "config.karmada.io/v1alpha1",
        "ResourceInterpreterCustomization",
        name,
        &format!("spec: {{target: {{apiVersion: {api_version}, kind: Widget}}}}"),
    );
    for (key, script) in scripts {
        made["spec"]["customizations"][key] = json!({"luaScript": script});
    }
    made
}

fn webhook(name: &str, group: &str, operations: &str, server: &Server) -> Value {
    let rules =
        format!("rules: [{{operations: [{operations}], apiGroups: [{group}], apiVersions: ['*'], kinds: [Widget]}}]");
    let hook = format!(
        "name: hook, clientConfig: {{{}}}, {rules}, timeoutSeconds: 3, interpreterContextVersions: [v1alpha1]",
        server.client_config()
    );
    object(
        "config.karmada.io/v1alpha1",
        "ResourceInterpreterWebhookConfiguration",
        name,
        &format!("webhooks: [{{{hook}}}]"),
    )
}

const SCRIPTS: [(&str, &str); 6] = [
    ("replicaResource", "function GetReplicas(o) return o.spec.size, {resourceRequest = {cpu = '1m'}} end"),
    ("replicaRevision", "function ReviseReplica(o, n) o.spec.size = n return o end"),
    (
        "healthInterpretation",
        "function InterpretHealth(o) return o.status ~= nil and o.status.running == o.spec.size end",
    ),
    (
        "statusAggregation",
        "function AggregateStatus(o, items) o.status = {running = 0} for _, i in ipairs(items or {}) do if i.status then o.status.running = o.status.running + (i.status.running or 0) end end return o end",
    ),
    ("retention", "function Retain(desired, observed) desired.spec.token = observed.spec.token return desired end"),
    (
        "dependencyInterpretation",
        "function GetDependencies(o) return {{apiVersion = 'v1', kind = 'ConfigMap', namespace = o.metadata.namespace, name = 'needed'}} end",
    ),
];

fn answer_like_the_scripts(context: Value) -> Option<Value> {
    let request = &context["request"];
    let object = &context["request"]["object"];
    let patch = |path: &str, value: Value| json!({"patchType": "JSONPatch", "patch": base64(&json!([{"op": "add", "path": path, "value": value}]).to_string())});
    let items = request["aggregatedStatus"].as_array().into_iter().flatten();
    let mut response = match request["operation"].as_str().unwrap() {
        "InterpretReplica" => json!({"replicas": object["spec"]["size"]}),
        "ReviseReplica" => patch("/spec/size", request["replicas"].clone()),
        "AggregateStatus" => patch(
            "/status",
            json!({"running": items.filter_map(|item| item["status"]["running"].as_u64()).sum::<u64>()}),
        ),
        "InterpretHealth" => json!({"healthy": object["status"]["running"] == object["spec"]["size"]}),
        "InterpretStatus" => json!({"rawStatus": object.get("status").unwrap_or(&json!({}))}),
        _ => json!({}),
    };
    response["uid"] = request["uid"].clone();
    response["successful"] = true.into();
    Some(json!({"response": response}))
}

/// Divides six over the members, plays the operator on each, and checks the summed status.
fn divide_and_aggregate(
    world: &World,
    subresources: &str,
    teach: impl FnOnce(&str) -> Vec<Value>,
    flags: &[&str],
) -> Value {
    let group = format!("{}.example.com", world.name);
    let widget = object(&format!("{group}/v1"), "Widget", "w", "spec: {size: 6, token: git}");
    world.write("interpreter.json", &teach(&group));
    world.deploy(
        &[widget_crd(&group, &format!("status: {{}}, {subresources}")), widget.clone()],
        &format!("propagateDeps: true, {EVENLY}"),
    );
    world.sync(flags).exits(0);
    for member in &world.members {
        assert_eq!(member.get(&widget)["spec"]["size"], 2);
        member.patch(
            "operator",
            &widget,
            "/status",
            "status: {running: 2, conditions: [{type: Ready, status: 'True'}]}",
        );
    }
    world.sync(&[flags, &["--wait"]].concat()).exits(0).says("0 applied");
    assert_eq!(world.binding("w")["status"]["resourceStatus"]["running"], 6);
    widget
}

#[test]
fn lua_divides_aggregates_retains_and_finds_dependencies() {
    let world = World::new();
    let widget = divide_and_aggregate(
        &world,
        "",
        |group| vec![customization("c", &format!("{group}/v1"), &SCRIPTS), config_map("needed", "v")],
        &[],
    );
    assert!(world.members[2].has(&config_map("needed", "")));
    world.members[0].edit(&widget, "spec: {token: issued, size: 9}");
    world.sync(&[]).exits(0);
    assert_eq!(world.members[0].get(&widget)["spec"], json!({"token": "issued", "size": 2}));
}

#[test]
fn an_https_webhook_divides_and_aggregates_only_if_the_operator_allows_it() {
    let world = World::new();
    let server = Server::webhook(answer_like_the_scripts);
    divide_and_aggregate(
        &world,
        "",
        |group| vec![webhook("hooks", group, "'*'", &server)],
        &["--allow-endpoint", &server.url()],
    );
    world.flotilla(&["render"]).exits(1).says("the operator has not allowed its address");
}

#[test]
fn the_scale_subresource_divides_and_aggregates() {
    let world = World::new();
    let widget = divide_and_aggregate(
        &world,
        "scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.running}",
        |_| Vec::new(),
        &[],
    );
    // With the CRD known only from the members, the answer is the same.
    world.deploy(&[with(widget.clone(), "spec: {size: 9}")], EVENLY);
    world.sync(&[]).exits(1).says("the kind is protected");
    assert_eq!(world.members[0].get(&widget)["spec"]["size"], 3);
}

#[test]
fn bad_scripts_and_webhooks_fail_only_their_own_templates() {
    let repo = Repo::new();
    let hanging = Server::webhook(|_| None);
    let nonsense = Server::webhook(|_| Some(json!({"response": {"uid": "other"}})));
    let script = |name: &str, body: &str| {
        customization(
            name,
            &format!("{name}.example/v1"),
            &[("replicaResource", &format!("function GetReplicas(o) {body} end"))],
        )
    };
    let slow_pattern = "local s = 'a' for i = 1, 16 do s = s .. s end return s:find('a*a*a*a*a*b')";
    let interpreters = [
        script("loops", "while true do pcall(function() while true do end end) end"),
        script("hungry", "local t = {} for i = 1, 1e9 do t[i] = {i, i, i, i, i, i, i, i} end"),
        script("pattern", slow_pattern),
        script("good", "return 1"),
        webhook("hangs", "hangs.example", "InterpretReplica", &hanging),
        webhook("nonsense", "nonsense.example", "InterpretReplica", &nonsense),
    ];
    let widgets = ["loops", "hungry", "pattern", "hangs", "nonsense", "good"]
        .map(|name| object(&format!("{name}.example/v1"), "Widget", name, ""));
    repo.write_objects(
        "all.json",
        &[&interpreters[..], &widgets, &[cluster("solo"), policy("all", &widgets, "")]].concat(),
    );
    let run = repo
        .flotilla(&["render", "-o", "json", "--allow-endpoint", &format!("{},{}", hanging.url(), nonsense.url())])
        .exits(1);
    let rendered = run.json()["clusters"]["solo"]
        .as_array()
        .unwrap()
        .iter()
        .map(|object| object["metadata"]["name"].clone())
        .collect::<Vec<_>>();
    assert_eq!(rendered, ["good"]);
    run.says("script of loops failed in InterpretReplica: it ran longer than")
        .says("script of pattern failed in InterpretReplica: it ran longer than")
        .says("used more than the limit of 64 MiB")
        .says("no answer within timeoutSeconds")
        .says("does not carry the request's uid");
}

#[test]
fn interpret_runs_each_operation_on_files() {
    let repo = Repo::new();
    let more = [
        ("statusReflection", "function ReflectStatus(o) return {seen = o.status.running} end"),
        ("componentResource", "function GetComponents(o) return {{name = 'main', replicas = 1}} end"),
    ];
    repo.write_objects("c.json", &[customization("c", "x.example/v1", &[&SCRIPTS[..], &more].concat())]);
    repo.write_objects(
        "desired.json",
        &[object("x.example/v1", "Widget", "w", "metadata: {namespace: shop}, spec: {size: 4}")],
    );
    repo.write_objects(
        "observed.json",
        &[object("x.example/v1", "Widget", "w", "spec: {size: 2, token: t}, status: {running: 2}")],
    );
    repo.write_text("status.yaml", "clusterName: a\nstatus: {running: 2}\n---\nclusterName: b\nstatus: {running: 3}\n");
    let cases = [
        ("InterpretReplica", "/replica", json!(4)),
        ("InterpretReplica", "/requires/resourceRequest/cpu", json!("1m")),
        ("InterpretComponent", "/components/0/name", json!("main")),
        ("ReviseReplica", "/revised/spec/size", json!(7)),
        ("Retain", "/retained/spec", json!({"size": 4, "token": "t"})),
        ("InterpretStatus", "/status", json!({"seen": 2})),
        ("AggregateStatus", "/aggregatedStatus/status/running", json!(5)),
        ("InterpretHealth", "/healthy", json!(true)),
        ("InterpretDependency", "/dependencies/0/namespace", json!("shop")),
    ];
    let files = [
        "--desired-file=desired.json",
        "--observed-file=observed.json",
        "--status-file=status.yaml",
        "--desired-replica=7",
    ];
    for (operation, pointer, expected) in cases {
        let answer = repo
            .flotilla(&[&["interpret", "-f", "c.json", "-o", "json", "--operation", operation], &files[..]].concat())
            .exits(0)
            .json();
        assert_eq!(answer.pointer(pointer), Some(&expected), "{operation}: {answer}");
    }
    repo.flotilla(&["interpret", "-f", "c.json", "--operation=Retain", files[0]])
        .exits(2)
        .says("needs --observed-file");
    repo.write_objects("c.json", &[customization("c", "x.example/v1", &[("retention", "function (")])]);
    repo.flotilla(&["interpret", "-f", "c.json", "--operation=InterpretHealth", files[0]])
        .exits(1)
        .says("c.json:1: error: retention does not compile");
}
