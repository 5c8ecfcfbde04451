//! The Helm charts, and what Cargo packages.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use flotilla::sandbox::SERVICE_ADDRESS;
use flotilla_system::programs::locate;
use reqwest::Method;

use crate::remotes::{TOKEN, serve_over_https};
use crate::support::http::base64;
use crate::support::node::{Node, SHELL_IMAGE, forward, with_real_node};
use crate::support::process::{Daemon, Run};
use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const IMAGE: &str = concat!("flotilla:", env!("CARGO_PKG_VERSION"));
const HUB: &str = "flotilla";
const AGENT: &str = "flotilla-agent";
const REPOSITORY: &str = "repository: {url: 'https://git.example.com/fleet.git'}";

/// `words` are split at spaces, and followed by the chart.
fn helm(repo: &Repo, words: &str, chart: &str, values: &Value) -> Run {
    let chart = format!("{ROOT}/deploy/helm/{chart}");
    repo.attempt("helm", &[words.split(' ').collect(), vec![&chart, "--values=-"]].concat(), &values.to_string())
}

fn ci_values(chart: &str) -> Value {
    documents(&fs::read_to_string(format!("{ROOT}/deploy/helm/{chart}/ci/values.yaml")).unwrap()).remove(0)
}

fn render(repo: &Repo, chart: &str, values: &Value) -> Vec<Value> {
    documents(&helm(repo, &format!("template {chart}"), chart, values).exits(0).stdout)
}

fn kinds(objects: &[Value]) -> BTreeSet<&str> {
    objects.iter().map(|object| object["kind"].as_str().unwrap()).collect()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

#[test]
fn both_charts_lint_and_have_this_version() {
    let repo = Repo::new();
    for chart in [HUB, AGENT] {
        helm(&repo, "lint --strict", chart, &ci_values(chart)).exits(0);
        assert_eq!(image_of(of_kind(&render(&repo, chart, &ci_values(chart)), "Deployment")), IMAGE);
        let about = documents(&repo.tool("helm", &["show", "chart", &format!("{ROOT}/deploy/helm/{chart}")]));
        assert_eq!(about[0]["version"], env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn the_hub_needs_only_a_repository() {
    let repo = Repo::new();
    helm(&repo, "template", HUB, &json!({})).exits(1).says("/repository/url");
    let usual = render(&repo, HUB, &fields(REPOSITORY));
    let mut expected = BTreeSet::from(["Deployment", "Role", "RoleBinding", "Service", "ServiceAccount"]);
    let bare = "status: git, replicas: 1, auth: {existingSecret: logins}";
    let bare = render(&repo, HUB, &with(fields(REPOSITORY), bare));
    assert_eq!(kinds(&bare), expected);
    assert!(of_kind(&bare, "Role")["rules"].as_array().unwrap().iter().all(|rule| rule["resources"][0] == "leases"));

    expected.extend(["CustomResourceDefinition", "PodDisruptionBudget", "Secret"]);
    assert_eq!(kinds(&usual), expected);
    assert_eq!(of_kind(&usual, "Deployment")["spec"]["replicas"], 2);
    let second = render(&repo, HUB, &with(fields(REPOSITORY), "crds: {install: false}"));
    assert!(!kinds(&second).contains("CustomResourceDefinition"));
}

#[test]
fn bad_values_are_refused() {
    let repo = Repo::new();
    for (chart, change, message) in [
        (HUB, "repository: {url: 'https://me:password@git.example.com/fleet.git'}", "/repository/url"),
        (HUB, "repository: {token: plain}", "/repository/token"),
        (HUB, "repository: {interval: often}", "/repository/interval"),
        (HUB, "status: etcd", "/status"),
        (HUB, "fleet: Blue", "/fleet"),
        (HUB, "replicaCount: 3", "replicaCount"),
        (HUB, "publicUrl: 'https://example.com/flotilla'", "/publicUrl"),
        (HUB, "ingress: {host: ''}", "needs ingress.host"),
        (HUB, "ingress: {enabled: false}", "needs publicUrl"),
        (HUB, "auth: {oidc: {viewers: [], operators: []}}", "needs viewers or operators"),
        (HUB, "serviceAccount: {create: false}", "give serviceAccount.name"),
        (HUB, "clusterApi: {namespaces: []}", "needs clusterApi.namespaces"),
        (HUB, "members: {secretNamespace: default, secretNames: []}", "list members.secretNames"),
        (AGENT, "cluster: ''", "/cluster"),
        (AGENT, "hub: {url: 'http://flotilla.example.com'}", "/hub/url"),
        (AGENT, "replicas: 2", "replicas"),
    ] {
        helm(&repo, "template", chart, &with(ci_values(chart), change)).exits(1).says(message);
    }
}

/// A variable that Flotilla does not know would be ignored in silence.
#[test]
fn the_charts_use_only_flags_and_variables_that_exist() {
    let repo = Repo::new();
    let rest = "observeOnly: true, tls: {secretName: tls}, repository: {ssh: {secretName: ssh}}";
    for (chart, values) in [(HUB, with(ci_values(HUB), rest)), (AGENT, ci_values(AGENT))] {
        let objects = render(&repo, chart, &values);
        let container = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0];
        let help = repo.flotilla(&[container["args"][0].as_str().unwrap(), "--help"]).exits(0).stdout;
        let help = help + &repo.flotilla(&["get", "--help"]).exits(0).stdout;
        let known: BTreeSet<_> = help.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).collect();
        let variables = container["env"].as_array().unwrap().iter().map(|variable| &variable["name"]);
        let used = container["args"].as_array().unwrap().iter().chain(variables);
        let unknown: Vec<_> = used
            .map(|word| word.as_str().unwrap().split('=').next().unwrap())
            .filter(|name| (name.starts_with("--") || name.starts_with("FLOTILLA_")) && !known.contains(name))
            .collect();
        assert!(unknown.is_empty(), "{chart}: {unknown:?}");
    }
}

fn read_yaml(file: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(Path::new(ROOT).join(file)).unwrap()).unwrap()
}

#[test]
fn no_workflow_leaves_its_token_in_the_checkout() {
    let mut files = vec!["deploy/ci/github-actions.yml".to_owned()];
    for entry in Path::new(ROOT).join(".github/workflows").read_dir().unwrap() {
        files.push(entry.unwrap().path().display().to_string());
    }
    for file in files {
        let workflow = read_yaml(&file);
        let steps = workflow["jobs"].as_object().unwrap().values().flat_map(|job| job["steps"].as_array().unwrap());
        let checkouts: Vec<_> = steps.filter(|step| step["uses"].to_string().contains("actions/checkout")).collect();
        assert!(!checkouts.is_empty(), "{file}");
        assert!(checkouts.iter().all(|step| step["with"]["persist-credentials"] == false), "{file}");
    }
}

/// Runs the job's script as a runner would, on a branch that has a program and a link of its own.
#[test]
fn the_gitlab_job_runs_nothing_from_the_checkout_and_follows_no_link_out_of_it() {
    let mut repo = Repo::new();
    let job = &read_yaml("deploy/ci/gitlab-ci.yml")["flotilla-plan"];
    repo.write_objects("clusters.json", &[cluster("solo")]);
    repo.push("Start");
    repo.write_text(".flotilla-bin/bin/flotilla", "#!/bin/sh\ntouch ../was-run\n");
    repo.tool("chmod", &["+x", ".flotilla-bin/bin/flotilla"]);
    std::os::unix::fs::symlink("../was-written", repo.path("clone/.flotilla-quality.json")).unwrap();
    repo.set_env("CI_PROJECT_DIR", repo.path("clone"));
    let lines: Vec<_> = job["script"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect();
    // The image has Flotilla on its PATH. There is no forge to comment on.
    let installed = Path::new(env!("CARGO_BIN_EXE_flotilla")).parent().unwrap().display();
    let script = format!("PATH='{installed}':$PATH\n{}", lines.join("\n").replace(" --comment", ""));
    repo.attempt("sh", &["-ec", &script], "").exits(0);
    assert!(!repo.path("was-run").exists() && !repo.path("was-written").exists());
    let report = job["artifacts"]["reports"]["codequality"].as_str().unwrap();
    assert_eq!(fs::read_to_string(repo.path("clone").join(report)).unwrap().trim(), "[]");
}

#[test]
fn the_package_holds_every_file_that_the_binary_embeds() {
    let mut list = Command::new(env!("CARGO"));
    let listed = list.args(["package", "--list", "--allow-dirty", "--offline"]).current_dir(ROOT).output().unwrap();
    assert!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr));
    let listed = String::from_utf8(listed.stdout).unwrap();
    let embedded = ["examples-repo", "src", "build.rs", "Cargo.lock"].map(|name| format!("{ROOT}/{name}"));
    let found = Repo::new().tool("find", &[embedded.iter().map(String::as_str).collect(), vec!["-type", "f"]].concat());
    let files: BTreeSet<_> = found.lines().map(|path| &path[ROOT.len() + 1..]).collect();
    assert!(files.contains("examples-repo/fleet/clusters.yaml") && files.contains("src/server/dashboard/index.html"));
    assert_eq!(&files - &listed.lines().collect(), BTreeSet::new());
}

/// Prints the pods' logs if the test fails.
struct PodLogs;

impl Drop for PodLogs {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = Command::new("sh").args(["-c", "tail -n 60 /var/log/pods/*/*/*.log"]).status();
        }
    }
}

fn within(node: &Node, namespace: &str) -> Member {
    Member { namespace: namespace.into(), ..node.member.clone() }
}

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Stands in for kube-proxy: each connection goes to the next ready endpoint of the hub's Service.
fn route_to_hub(hub: Member) -> String {
    let listener = std::net::TcpListener::bind((SERVICE_ADDRESS, 8470)).unwrap();
    let slices =
        "/apis/discovery.k8s.io/v1/namespaces/hub/endpointslices?labelSelector=kubernetes.io/service-name=flotilla";
    std::thread::spawn(move || {
        for (turn, near) in listener.incoming().flatten().enumerate() {
            let slice = hub.call(Method::GET, slices, "", &Value::Null).1["items"][0].take();
            let endpoints = slice["endpoints"].as_array().into_iter().flatten();
            let ready: Vec<_> = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true).collect();
            let Some(endpoint) = ready.get(turn % ready.len().max(1)) else { continue };
            let far = format!("{}:{}", endpoint["addresses"][0].as_str().unwrap(), slice["ports"][0]["port"]);
            RUNTIME.spawn(async move {
                near.set_nonblocking(true)?;
                let mut near = tokio::net::TcpStream::from_std(near)?;
                tokio::io::copy_bidirectional(&mut near, &mut tokio::net::TcpStream::connect(far).await?).await
            });
        }
    });
    format!("https://{SERVICE_ADDRESS}:8470")
}

/// Returns the server, the remote's address there, and the Secret that reaches it.
fn serve_over_ssh(repo: &Repo) -> (Daemon, String, Value) {
    let at = |name: &str| repo.path(name).display().to_string();
    for name in ["host", "id"] {
        repo.tool("ssh-keygen", &["-qN", "", "-ted25519", "-f", &at(name)]);
    }
    fs::create_dir("/run/sshd").unwrap();
    let flags = format!(
        "-D -e -f/dev/null -oStrictModes=no -oPidFile=none -oListenAddress={SERVICE_ADDRESS}:22 -h{} -oAuthorizedKeysFile={}",
        at("host"),
        at("id.pub")
    );
    let server = repo.start("/usr/sbin/sshd", &flags.split(' ').collect::<Vec<_>>(), "sshd.log");
    let known = format!("{SERVICE_ADDRESS} {}", read(at("host.pub")));
    let keys = secret("ssh", json!({"ssh-privatekey": read(at("id")), "known_hosts": known}));
    (server, format!("ssh://root@{SERVICE_ADDRESS}{}", at("remote.git")), keys)
}

/// A chart's ConfigMap for the Push members, and a Deployment for the Pull member.
fn commit_version(repo: &Repo, version: u32) -> String {
    let by_secret = "secretRef: {namespace: members, name: by-secret}";
    let by_secret = format!("spec: {{apiEndpoint: 'https://{SERVICE_ADDRESS}:6444', {by_secret}}}");
    let clusters = [
        cluster("by-context"),
        with(cluster("by-secret"), &by_secret),
        with(cluster("real"), "spec: {syncMode: Pull}"),
    ];
    repo.write_objects("clusters.json", &clusters);
    let settings = config_map("settings", &version.to_string());
    let web = deployment("web", version, SHELL_IMAGE);
    repo.write_text("chart/Chart.yaml", "{apiVersion: v2, name: settings, version: 1.0.0}");
    repo.write_text("chart/templates/settings.yaml", settings.to_string());
    let on = |names: &str| format!("placement: {{clusterAffinity: {{clusterNames: [{names}]}}}}");
    let policies = [named_policy(&settings, &on("by-context, by-secret")), named_policy(&web, &on("real"))];
    repo.write_objects("policies.json", &policies);
    repo.write_objects("apps.json", &[release("settings", "chart: {path: chart}"), web]);
    repo.push("Deploy")
}

/// The Secrets that the hub's values name. Returns the certificate that it serves.
fn give_hub_secrets(node: &Node, git_certificate: &str) -> String {
    let authority = read(node.sandbox.ca_file());
    let token = node.sandbox.token();
    let server = json!({"server": node.expose("by-context", 6443), "certificate-authority-data": base64(&authority)});
    let kubeconfig = json!({
        "clusters": [{"name": "member", "cluster": server}],
        "users": [{"name": "member", "user": {"token": token}}],
        "contexts": [{"name": "by-context", "context": {"cluster": "member", "user": "member"}}],
    });
    let made = rcgen::generate_simple_self_signed([SERVICE_ADDRESS.to_owned()]).unwrap();
    node.expose("by-secret", 6444);
    for (namespace, name, data) in [
        ("hub", "git", json!({"token": TOKEN, "ca.crt": git_certificate})),
        ("hub", "members", json!({"kubeconfig": kubeconfig.to_string()})),
        ("hub", "tls", json!({"tls.crt": made.cert.pem(), "tls.key": made.signing_key.serialize_pem()})),
        ("members", "by-secret", json!({"token": token, "caBundle": authority})),
    ] {
        within(node, namespace).create("test", &secret(name, data));
    }
    made.cert.pem()
}

fn restrict_namespaces(node: &Node) {
    let labels = "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}";
    for name in ["hub", "edge", "members"] {
        node.member.create("test", &object("v1", "Namespace", name, labels));
    }
    let plain = object("v1", "Pod", "plain", "spec: {containers: [{name: app, image: app}]}");
    eventually("a plain pod is refused", || {
        within(node, "hub").try_create("test", &plain).1.to_string().contains("violates PodSecurity")
    });
}

/// The templates that are off by default, against the API server's own schemas.
fn accepts_every_template(node: &Node) {
    node.member.create("test", &loose_crd("monitoring.coreos.com/v1", "ServiceMonitor"));
    node.member.create("test", &object("v1", "Namespace", "fleet-members", ""));
    node.repo.kubectl("wait --for=condition=Established crd --all --timeout=90s").exits(0);
    for chart in [HUB, AGENT] {
        let all = helm(&node.repo, "template", chart, &ci_values(chart)).exits(0).stdout;
        node.repo.attempt("kubectl", &["create", "--dry-run=server", "--validate=strict", "-f-"], &all).exits(0);
    }
}

fn upgrade_hub(node: &Node, values: &Value) {
    helm(&node.repo, "upgrade -n hub --wait flotilla", HUB, values).exits(0);
    eventually("the old pods are gone", || within(node, "hub").list(&object("v1", "Pod", "", "")).len() == 2);
}

#[track_caller]
fn wait_until_active(node: &Node, commit: &str) {
    eventually("the commit is active", || node.repo.kubectl("-n hub get fleetsyncs -o json").stdout.contains(commit));
}

#[track_caller]
fn reaches(node: &Node, commit: &str) {
    wait_until_active(node, commit);
    node.repo.kubectl("-n hub wait --for=condition=Ready fleetsync/default --timeout=180s").exits(0);
    for (namespace, name) in [("hub", HUB), ("edge", AGENT)] {
        let log = node.repo.kubectl(&format!("-n {namespace} logs --tail=-1 -l app.kubernetes.io/name={name}"));
        let log = log.exits(0).stdout;
        assert!(!log.is_empty() && !log.to_lowercase().contains("forbidden"), "{log}");
    }
}

#[test]
#[ignore = "heavy: needs root, containerd, runc and sshd; run with --ignored"]
fn helm_installs_upgrades_and_uninstalls_a_hub_and_an_agent_that_run_as_restricted_pods() {
    with_real_node(&["by-context", "by-secret"], |node| {
        let _logs = PodLogs;
        let (git, _) = serve_over_https(&mut node.repo);
        let node = &*node;
        let repo = &node.repo;
        forward(&format!("{SERVICE_ADDRESS}:8443"), format!("127.0.0.1:{}", git.port));
        let helm_program = locate("helm").unwrap();
        node.import_image(
            IMAGE,
            &["flotilla"],
            &[env!("CARGO_BIN_EXE_flotilla").as_ref(), &helm_program, "/usr/bin/ssh".as_ref()],
        );
        restrict_namespaces(node);
        accepts_every_template(node);
        let hub = within(node, "hub");
        let edge = within(node, "edge");
        let first = commit_version(repo, 1);
        let certificate = give_hub_secrets(node, &git.certificate);

        let flags = ["daemon", "--export-all", &format!("--base-path={}", repo.path("").display())];
        let _anonymous = repo.start("git", &flags, "git.log");
        let least = fields(&format!("repository: {{url: 'git://{SERVICE_ADDRESS}/remote.git'}}"));
        helm(repo, "install -n hub --wait flotilla", HUB, &least).exits(0);
        wait_until_active(node, &first);

        let hub_values = fields(&format!(
            "repository: {{url: 'https://{SERVICE_ADDRESS}:8443/remote.git', token: {{secretName: git}}, ca: {{secretName: git}}}}, \
             members: {{kubeconfig: {{secretName: members}}, secretNamespace: members, secretNames: [by-secret]}}, \
             tls: {{secretName: tls}}"
        ));
        upgrade_hub(node, &hub_values);
        let url = route_to_hub(hub.clone());
        let token = repo.kubectl("-n hub exec deploy/flotilla -- flotilla agent token real").exits(0).stdout;
        let token = edge.create("test", &secret("flotilla-agent-token", json!({"token": token})));
        edge.create("test", &secret("hub-ca", json!({"ca.crt": certificate})));
        let agent_values = fields(&format!("cluster: real, hub: {{url: '{url}', ca: {{secretName: hub-ca}}}}"));
        helm(repo, "install -n edge --wait flotilla-agent", AGENT, &agent_values).exits(0);

        let member = |name| Member { url: node.sandbox.url(name).unwrap(), ..node.member.clone() };
        let copies = || {
            let settings = ["by-context", "by-secret"].map(|name| member(name).get(&config_map("settings", "")));
            [settings[0].clone(), settings[1].clone(), node.member.get(&deployment("web", 0, ""))]
        };
        let versions = || copies().map(|copy| json!([copy["data"]["key"], copy["status"]["readyReplicas"]]));
        reaches(node, &first);
        assert_eq!(json!(versions()), json!([["1", null], ["1", null], [null, 1]]));
        eventually("the status branch has it too", || {
            repo.flotilla(&["status", "../remote.git", "-o", "json"]).stdout.contains(&first)
        });

        let logins = || hub.get(&secret("flotilla-auth", json!({})))["data"].take();
        let generated = logins();
        let identities = || copies().map(|copy| copy["metadata"]["uid"].clone());
        let viewer = repo.attempt("base64", &["-d"], generated["FLOTILLA_VIEWER_TOKEN"].as_str().unwrap()).stdout;
        fs::write(repo.path("hub.crt"), &certificate).unwrap();
        let client = Member::new(url.clone(), &repo.path("hub.crt"), "", "").client;
        let site = Site { client, ..Site::new(&url) }.with("host", "flotilla.hub.svc").with("connection", "close");
        assert_eq!(site.fetch("/api/v1/fleet").code, 401);
        let mut leaders = 0;
        for pod in hub.list(&object("v1", "Pod", "", "")) {
            assert_eq!(site.with_token(&viewer).get("fleet")["revision"], first);
            let probes = Site::new(&format!("http://{}:8471", pod["status"]["podIP"].as_str().unwrap()));
            leaders += probes.fetch("/metrics").text.matches("\nflotilla_leader 1\n").count();
        }
        assert_eq!(leaders, 1);
        let address = hub_values["repository"]["url"].as_str().unwrap();
        repo.kubectl(&format!("-n hub exec deploy/flotilla -- flotilla doctor {address}")).exits(0);
        eventually("there are Events", || {
            hub.list(&object("v1", "Event", "", "")).iter().any(|it| it["involvedObject"]["kind"] == "TemplateBinding")
        });
        for (answer, action) in [
            ("yes", "get secret/by-secret -n members"),
            ("no", "get secret/other -n members"),
            ("no", "get secrets -n hub"),
            ("no", "create pods -n hub"),
            ("no", "create configmaps -n default"),
        ] {
            let asked = repo.kubectl(&format!("auth can-i --as=system:serviceaccount:hub:flotilla {action}"));
            assert_eq!(asked.stdout.trim(), answer, "{action}");
        }

        // The hub moves to SSH and mends a CRD. The agent loses its token, and every right but to Deployments.
        let (_sshd, address, keys) = serve_over_ssh(repo);
        let original = identities();
        hub.create("test", &keys);
        let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "fleetsyncs.flotilla.dev", "");
        let names = hub.get(&crd)["spec"]["names"].take();
        hub.patch("test", &crd, "", "spec: {names: {shortNames: null}}");
        let change = format!("repository: {{url: '{address}', ssh: {{secretName: ssh}}, interval: 1s}}");
        upgrade_hub(node, &with(hub_values, &change));
        drop(git);
        assert!(logins() == generated && hub.get(&crd)["spec"]["names"] == names);
        edge.delete(&token);
        let rules =
            "rules: [{apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}]";
        node.member.create("test", &object("rbac.authorization.k8s.io/v1", "ClusterRole", "deployer", rules));
        let narrowed = with(agent_values, "rbac: {deployRoles: [deployer]}, concurrency: 2");
        helm(repo, "upgrade -n edge --wait flotilla-agent", AGENT, &narrowed).exits(0);
        let asked = repo.kubectl("auth can-i --as=system:serviceaccount:edge:flotilla-agent get secrets -n hub");
        assert_eq!(asked.stdout.trim(), "no");
        let second = commit_version(repo, 2);
        // The SSH address is another source to the members, each of which is listed once it is in reach.
        eventually("every takeover is approved", || {
            repo.flotilla(&["approve", "--all", "--repo=../remote.git", "--by=test"]);
            // Polls slowly, since each attempt can push a decision.
            pause(1000);
            versions().iter().all(|version| version[0] == "2" || version[1] == 2)
        });
        reaches(node, &second);
        assert_eq!(json!(versions()), json!([["2", null], ["2", null], [null, 2]]));

        for (release, owner) in [(AGENT, &edge), (HUB, &hub)] {
            repo.tool("helm", &["uninstall", "--wait", "-n", &owner.namespace, release]);
            eventually("its pods are gone", || owner.list(&object("v1", "Pod", "", "")).is_empty());
        }
        assert_eq!(identities(), original);
        assert_eq!(json!(versions()), json!([["2", null], ["2", null], [null, 2]]));
        assert!(hub.has(&crd) && logins() == generated);
    });
}
