//! The real kubectl through the cluster proxy.

use reqwest::Method;

use crate::support::clusters::SANDBOX;
use crate::support::*;

const ADA: &str = "ada-0123456789abcdef";
const BOB: &str = "bob-0123456789abcdef";
const PATH: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy/version";

fn allow(member: &Member, user: &str, verbs: &str) {
    let rbac = "rbac.authorization.k8s.io/v1";
    let rules = format!("rules: [{{apiGroups: [''], resources: [configmaps], verbs: [{verbs}]}}]");
    member.create("someone", &object(rbac, "Role", "notes", &rules));
    member.create(
        "someone",
        &object(
            rbac,
            "RoleBinding",
            "notes",
            &format!("roleRef: {{kind: Role, name: notes}}, subjects: [{{kind: User, name: '{user}'}}]"),
        ),
    );
}

#[test]
fn kubectl_works_through_the_proxy_and_the_members_rbac_decides() {
    let mut world = World::new();
    // The test's own proxies would drop the impersonation. A group in the kubeconfig must not rub off on callers.
    let direct = std::fs::read_to_string(SANDBOX.lock().unwrap().kubeconfig()).unwrap();
    let stripping = std::fs::read(world.path("kubeconfig")).unwrap();
    let mut direct: Value = serde_saphyr::from_str(&direct).unwrap();
    direct["users"][0] = with(direct["users"][0].take(), "user: {as: boss, as-groups: ['system:masters']}");
    std::fs::write(world.path("kubeconfig"), direct.to_string()).unwrap();
    std::fs::write(world.path("tokens"), format!("viewer ada {ADA}\noperator bob {BOB}\n")).unwrap();
    world.deploy(&[config_map("note", "v")], "placement: {}");
    world.flotilla(&["run", "--cluster-proxy"]).exits(2).says("must know who is calling");
    let tokens = format!("--tokens-file={}", world.path("tokens").display());
    let off = world.run(&["--listen=127.0.0.1:0", &tokens]);
    assert!(off.site().with_token(BOB).fetch(PATH).text.contains("--cluster-proxy"));
    drop(off);

    let plain = world.run(&["--listen=127.0.0.1:0", &tokens, "--cluster-proxy"]);
    plain.waits_to_say("Synced");
    let login = plain.site().send(Method::POST, "/auth/token", &json!({"token": BOB}).to_string());
    let cookie = login.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let codes = [plain.site(), plain.site().with("cookie", cookie), plain.site().with_token(BOB)]
        .map(|site| site.fetch(PATH).code);
    assert_eq!(codes, [401, 401, 200]);
    assert!(
        plain.site().with_token(BOB).fetch(&PATH.replace("member1", "absent")).text.contains("no cluster `absent`")
    );
    drop(plain);

    std::fs::write(world.path("stripping"), stripping).unwrap();
    let stripped = world.run(&["--listen=127.0.0.1:0", &tokens, "--cluster-proxy", "--kubeconfig=../stripping"]);
    stripped.waits_to_say("Synced");
    assert!(stripped.site().with_token(BOB).fetch(PATH).text.contains("may drop the Impersonate headers"));
    drop(stripped);

    world.repo.give_certificate();
    let daemon = world.run(&["--listen=127.0.0.1:0", &tokens, "--cluster-proxy"]);
    daemon.waits_to_say("Synced");
    allow(&world.members[0], "flotilla:ada", "get, list, watch, create");
    let flags =
        |cluster, token| format!("{} -n {}", world.through_proxy(&daemon.site().url, cluster, token), world.name);
    let kubectl = |cluster, token, words| world.kubectl(&format!("{} {words}", flags(cluster, token)));
    assert_eq!(kubectl("member1", ADA, "get cm note -o jsonpath={.data.key}").exits(0).stdout, "v");
    let who = kubectl("member1", BOB, "auth whoami -o json").exits(0).json()["status"]["userInfo"].take();
    assert_eq!(who, json!({"username": "flotilla:bob", "groups": ["flotilla:operators", "system:authenticated"]}));
    kubectl("member1", BOB, "get cm note").exits(1).says("User \"flotilla:bob\" cannot get");
    kubectl("member2", ADA, "get cm note").exits(1).says("Forbidden");
    kubectl("member1", ADA, "delete cm note").exits(1).says("Forbidden");
    kubectl("member1", ADA, "get cm note --as admin").exits(1).says("leave out --as");

    let words = format!("{} get cm -w", flags("member1", ADA));
    let watch = world.start("kubectl", &words.split(' ').collect::<Vec<_>>(), "watch.log");
    watch.waits_to_say("note");
    kubectl("member1", ADA, "create cm later").exits(0);
    watch.waits_to_say("later");
    assert!(daemon.log().contains("proxied POST") && !daemon.log().contains(ADA));
    std::fs::write(world.path("tokens"), format!("operator bob {BOB}\n")).unwrap();
    assert!(watch.ends().is_some(), "withdrawing a token ends its streams");
}

#[test]
fn a_clusters_impersonator_secret_is_used_in_place_of_flotillas_own_credential() {
    let world = World::new();
    world.connect_directly();
    let member = world.prepared_member();
    let rbac = "rbac.authorization.k8s.io/v1";
    member.create("admin", &object("v1", "ServiceAccount", "stand-in", ""));
    let token = world.kubectl(&format!("--context=member1 -n {} create token stand-in", world.name)).exits(0).stdout;
    member.create("admin", &object("v1", "Secret", "stand-in", &format!("stringData: {{token: '{}'}}", token.trim())));
    let rules = "rules: [{apiGroups: [''], resources: [users, groups], verbs: [impersonate], \
        resourceNames: ['flotilla:ada', 'flotilla:viewers', 'flotilla:impersonation:check']}]";
    member.create("admin", &object(rbac, "ClusterRole", &world.name, rules));
    let binding = format!(
        "roleRef: {{kind: ClusterRole, name: {0}}}, subjects: [{{kind: ServiceAccount, name: stand-in, namespace: {0}}}]",
        world.name
    );
    member.create("admin", &object(rbac, "ClusterRoleBinding", &world.name, &binding));
    let spec = format!("spec: {{impersonatorSecretRef: {{namespace: {}, name: stand-in}}}}", world.name);
    world.write_objects("clusters.json", &[with(cluster("member1"), &spec)]);
    world.deploy(&[config_map("note", "v")], "placement: {}");
    std::fs::write(world.path("tokens"), format!("viewer ada {ADA}\noperator bob {BOB}\n")).unwrap();
    let flags = ["--listen=127.0.0.1:0", "--tokens-file=../tokens", "--cluster-proxy", "--host-context=member1"];
    let daemon = world.run(&[&flags[..], &["--secret-namespace", &world.name]].concat());
    daemon.waits_to_say("Synced");
    eventually("ada gets through", || daemon.site().with_token(ADA).fetch(PATH).code == 200);
    let refusal = daemon.site().with_token(BOB).fetch(PATH);
    assert!(refusal.code == 403 && refusal.text.contains("stand-in\\\" cannot impersonate"), "{}", refusal.text);
    assert!(!daemon.log().contains(token.trim()));
}
