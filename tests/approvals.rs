//! Held deletions, and what releases them.

use crate::support::http::Server;
use crate::support::*;

const TRAILER: &str = "Drop it\n\nFlotilla-Prune: approve";

fn data(name: &str) -> Value {
    claim(name, "none")
}

/// Commits `objects` and a ConfigMap that stays, all for member1.
fn commit(world: &World, objects: &[Value], message: &str) -> String {
    let all = [objects, &[config_map("stays", "v")]].concat();
    world.write("app.json", &all);
    world.write("policy.json", &[policy("app", &all, ON_MEMBER1)]);
    world.push(message)
}

fn deployed(objects: &[Value]) -> World {
    let world = World::new();
    commit(&world, objects, "Deploy");
    world.sync(&[]).exits(0);
    world
}

fn has(world: &World, object: &Value) -> bool {
    world.members[0].has(object)
}

fn approve(world: &World, words: &str) -> process::Run {
    world.flotilla(&[&["approve", "--by=storage-team"], &words.split(' ').collect::<Vec<_>>()[..]].concat())
}

#[test]
fn a_trailer_covers_only_what_its_own_commit_drops() {
    let scratch = |world: &World| object("v1", "Namespace", &format!("{}-scratch", world.name), "");
    let world = World::new();
    commit(&world, &[data("old"), scratch(&world)], "Deploy");
    world.sync(&[]).exits(0);
    commit(&world, &[scratch(&world)], "Drop the claim");
    world.sync(&[]).exits(1).says("the kind is protected");
    commit(&world, &[], TRAILER);
    let run = world.sync(&[]);
    assert!(has(&world, &data("old")) && !has(&world, &scratch(&world)));
    run.exits(1).says("approved by Test, by the trailer of").says("holds 1 deletion");

    world.push(TRAILER);
    world.sync(&[]).exits(0);
    assert!(!has(&world, &data("old")), "a commit that drops nothing covers what was held");
}

#[test]
fn a_trailer_does_not_cover_a_later_commit_of_the_same_fetch_and_plan_agrees() {
    let world = deployed(&[data("first"), data("second"), data("third")]);
    commit(&world, &[data("second")], TRAILER);
    commit(&world, &[data("third")], "Drop the second, and bring the third back");
    commit(&world, &[], "Drop the third again");
    let changes = world.flotilla(&["plan", "--base=HEAD~3", "-o", "json"]).json()["changes"].take();
    world.sync(&[]);
    let names = ["first", "second", "third"];
    assert_eq!(names.map(|name| has(&world, &data(name))), [false, true, true]);
    let is_held =
        |name| changes.as_array().unwrap().iter().any(|it| it["resource"]["name"] == name && it["held"].is_string());
    assert_eq!(names.map(is_held), [false, true, true]);
}

#[test]
fn a_trailer_is_spent_once_even_if_all_state_is_lost() {
    let mut world = World::new();
    let author = Repo::new();
    let packages = author.path("packages");
    let server =
        Server::tls(move |request| Some((200, String::new(), std::fs::read(packages.join(&request.path[1..])).ok()?)));
    let publish = |version: &str, claim_name: &str| {
        author.write_text("db/Chart.yaml", format!("apiVersion: v2\nname: db\nversion: {version}\n"));
        author.write_text("db/templates/claim.yaml", data(claim_name).to_string());
        author.tool("helm", &["package", "db", "--destination=../packages"]);
        author.tool("helm", &["repo", "index", "../packages"]);
    };
    world.repo.trust(&server.certificate);
    publish("1.0.0", "old");
    commit(
        &world,
        &[release("db", &format!("chart: {{repository: '{}', name: db, version: 1.x}}", server.url()))],
        TRAILER,
    );
    world.sync(&[]).exits(0);
    publish("1.1.0", "new");
    for _ in 0..2 {
        let run = world.sync(&[]);
        assert!(has(&world, &data("old")) && has(&world, &data("new")));
        run.exits(1).says("the kind is protected");
        world.lose_state_folder();
        world.lose_status_branch();
    }
}

#[test]
fn approve_releases_what_it_names_once_and_needs_no_cluster() {
    let world = deployed(&[data("first"), data("second")]);
    approve(&world, "--all").exits(1).says("nothing waits for an approval");
    commit(&world, &[], "Drop both");
    world.sync(&[]).exits(1).says("flotilla approve");
    approve(&world, "pvc/frist").exits(1).says("is not held").says("/first");
    let run = approve(&world, &format!("pvc/first -n {} --kubeconfig=/nonexistent", world.name)).exits(0);
    assert_eq!(run.stdout, format!("Approved deleting PersistentVolumeClaim {}/first on member1\n", world.name));
    world.push("Something else");
    world.sync(&[]).exits(1).says("approved by storage-team");
    assert!(!has(&world, &data("first")) && has(&world, &data("second")));

    approve(&world, "--all").exits(0);
    commit(&world, &[data("second")], "Keep it after all");
    commit(&world, &[], "Drop it again");
    world.sync(&[]).exits(1).says("the kind is protected");
    assert!(has(&world, &data("second")), "it stopped being wanted after the approval");
}

#[test]
fn approving_part_of_a_large_change_does_not_release_the_rest() {
    let old = config_maps("old", 11);
    let world = deployed(&old);
    commit(&world, &[], "Drop them");
    world.sync(&[]).exits(1).says("holds 11 deletions");
    approve(&world, "cm/old-0 configmaps/old-1").exits(0);
    world.sync(&[]).exits(1).says("holds 9 deletions");
    assert_eq!(old.iter().filter(|object| has(&world, object)).count(), 9);
    approve(&world, "--all").exits(0);
    world.sync(&[]).exits(0);
    assert!(!old.iter().any(|object| has(&world, object)));
}

fn stateful_set() -> Value {
    let mut set = with(deployment("db", 1, "db:1"), "kind: StatefulSet");
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": data("")["spec"]}]);
    set
}

#[test]
fn a_stateful_set_that_takes_its_claims_along_is_held() {
    let world = deployed(&[stateful_set()]);
    let is_owned = || world.members[0].get(&data("data-db-0"))["metadata"]["ownerReferences"].is_array();
    eventually("it owns its claim", is_owned);
    let mut elsewhere = with(stateful_set(), "spec: {replicas: 0}");
    elsewhere["metadata"]["namespace"] = world.name.as_str().into();
    world.deploy(&[elsewhere, config_map("stays", "v")], "placement: {clusterAffinity: {clusterNames: [member2]}}");
    assert!(world.flotilla(&["plan", "--base=HEAD~"]).stdout.contains("claims would be deleted with it"));
    let run = world.sync(&[]);
    assert!(has(&world, &stateful_set()) && has(&world, &data("data-db-0")));
    run.exits(1).says(&format!("would take along PersistentVolumeClaim {}/data-db-0", world.name));
    world.sync(&["--allow-prune"]).exits(0).says("/data-db-0");
    assert!(!has(&world, &stateful_set()));
}

#[test]
fn a_scale_down_that_deletes_claims_is_held_and_approved_for_its_size_alone() {
    let set = |replicas: u32| {
        let policy = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Delete}";
        with(stateful_set(), &format!("spec: {{replicas: {replicas}, podManagementPolicy: Parallel, {policy}}}"))
    };
    let world = deployed(&[set(3)]);
    commit(&world, &[set(2)], "Scale down");
    assert!(world.flotilla(&["plan", "--base=HEAD~"]).stdout.contains("/data-db-2"));
    let run = world.sync(&[]);
    assert_eq!(world.replicas(&set(0))[0], Some(3));
    run.exits(1).says(&format!("takes along PersistentVolumeClaim {}/data-db-2", world.name));
    // While another member is awaited, the planner judges no deletions.
    world.proxies[1].partition();
    world.sync(&[]).exits(1);
    world.proxies[1].heal();
    world.sync(&[]).exits(1);
    assert_eq!(world.replicas(&set(0))[0], Some(3));
    approve(&world, "sts/db").exits(0);
    commit(&world, &[set(1)], "Scale further down");
    world.sync(&[]).exits(1).says("/data-db-1");
    assert_eq!(world.replicas(&set(0))[0], Some(3));
    approve(&world, "sts/db").exits(0);
    world.sync(&[]).exits(0);
    assert_eq!(world.replicas(&set(0))[0], Some(1));

    world.members[0].edit(&set(0), "spec: {replicas: 2}");
    world.sync(&[]).exits(1).says("/data-db-1");
    assert_eq!(world.replicas(&set(0))[0], Some(2));
    world.sync(&["--allow-prune"]).exits(0);
    assert_eq!(world.replicas(&set(0))[0], Some(1));
}

#[test]
fn a_trailer_for_a_member_out_of_reach_releases_nothing_older() {
    let world = World::new();
    let far = data("far");
    world.write("far.json", &[named_policy(&far, "placement: {clusterAffinity: {clusterNames: [member2]}}"), far]);
    commit(&world, &[data("old")], "Deploy");
    world.sync(&[]).exits(0);
    commit(&world, &[], "Drop the old claim");
    world.sync(&[]).exits(1);
    world.proxies[1].partition();
    world.write("far.json", &[]);
    world.push(TRAILER);
    world.sync(&[]).exits(1);
    assert!(has(&world, &data("old")));
}

#[test]
fn an_approval_that_came_to_nothing_does_not_return_with_a_reset() {
    let world = deployed(&[data("old")]);
    let dropped = commit(&world, &[], "Drop it");
    world.sync(&[]).exits(1);
    approve(&world, "pvc/old").exits(0);
    commit(&world, &[data("old")], "Keep it after all");
    world.sync(&[]).exits(0);
    world.git(&["push", "--force", "origin", &format!("{dropped}:main")]);
    world.sync(&[]).exits(1).says("the kind is protected");
    assert!(has(&world, &data("old")));
}

#[test]
fn a_resource_whose_operator_made_a_claim_is_held_on_a_pull_member_too() {
    let mut world = World::new();
    let hub = format!("http://{}", world.pull_member3());
    let api = format!("{}.example.com/v1", world.name);
    let crd = loose_crd(&api, "Database");
    let database = object(&api, "Database", "orders", "");
    let on_member3 = "placement: {clusterAffinity: {clusterNames: [member3]}}";
    let member = &world.members[2];
    world.deploy(&[crd.clone(), database.clone()], on_member3);
    let daemon = world.run(&[]);
    let _agent = world.start_agent(&hub);
    daemon.waits_to_say("Synced and healthy");
    let owned_by = |owner: &Value, mut object: Value| {
        let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]});
        object["metadata"]["ownerReferences"] = json!([reference]);
        member.create("operator", &object)
    };
    owned_by(&owned_by(&member.get(&database), config_map("instance", "v")), data("wal"));

    world.deploy(&[crd], on_member3);
    eventually("it is held or gone", || world.status()["held"].is_array() || !member.has(&database));
    assert!(member.has(&database) && member.has(&data("wal")));
    assert!(approve(&world, "database/orders").exits(0).stdout.contains("which takes along PersistentVolumeClaim"));
    eventually("it is deleted", || !member.has(&database));
}

#[test]
fn a_labelled_or_suspended_object_is_held_when_its_file_goes() {
    let label = "metadata: {labels: {resourcetemplate.karmada.io/deletion-protected: Always}}";
    let labelled = with(config_map("labelled", "v"), label);
    let suspended = config_map("suspended", "v");
    let world = deployed(&[labelled.clone(), suspended.clone()]);
    world.write("own.json", &[named_policy(&suspended, &format!("suspension: {{dispatching: true}}, {ON_MEMBER1}"))]);
    world.push("Suspend");
    world.sync(&[]).exits(0);
    world.remove("own.json");
    commit(&world, &[], "Drop both, and the policy");
    world.lose_state_folder();
    let run = world.sync(&[]);
    assert!(has(&world, &labelled) && has(&world, &suspended));
    run.exits(1).says("deletion-protected").says("its policy suspends dispatching");
    world.sync(&["--allow-prune"]).exits(0);
    assert!(!has(&world, &labelled) && !has(&world, &suspended));
}

#[test]
fn the_hold_and_the_approval_say_what_else_a_namespace_or_crd_holds() {
    let world = World::new();
    let api = format!("{}.example.com/v1", world.name);
    let crd = loose_crd(&api, "Gadget");
    let member = &world.members[0];
    let anchor = object("rbac.authorization.k8s.io/v1", "ClusterRole", &world.name, "");
    world.deploy(&[world.namespace(), crd.clone(), anchor.clone()], ON_MEMBER1);
    world.sync(&["--wait"]).exits(0);
    member.create("someone", &config_map("by-hand", "v"));
    member.create("someone", &object(&api, "Gadget", "theirs", ""));
    world.write("app.json", &[anchor]);
    world.push(TRAILER);
    world.push(TRAILER);
    let run = world.sync(&[]);
    assert!(member.has(&world.namespace()) && member.has(&crd), "nobody has been shown what is in them");
    let by_hand = format!("ConfigMap {}/by-hand", world.name);
    let theirs = format!("Gadget {}/theirs", world.name);
    run.exits(1).says(&format!("would take along {by_hand}, {theirs}")).says(&format!("would take along {theirs}"));

    assert!(approve(&world, &format!("ns/{}", world.name)).exits(0).stdout.contains(&by_hand));
    member.create("someone", &config_map("later", "v"));
    world.sync(&[]).exits(1).says("/later");
    assert!(member.has(&world.namespace()), "the approval did not name the later one");
    world.sync(&["--allow-prune"]).exits(0).says("/later");
    assert!(!member.has(&world.namespace()) && !member.has(&crd));
}

#[test]
fn with_signers_a_promotion_or_approval_counts_only_if_a_listed_key_signed_it() {
    let world = World::new();
    let use_key = |world: &World, name: &str| {
        world.git(&["config", "user.signingKey", &world.path(name).display().to_string()]);
    };
    for key in ["listed", "stranger"] {
        world.tool("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", &format!("../{key}")]);
    }
    let public = std::fs::read_to_string(world.path("listed.pub")).unwrap();
    std::fs::write(world.path("signers"), format!("test@localhost {public}")).unwrap();
    world.git(&["config", "gpg.format", "ssh"]);
    world.git(&["config", "commit.gpgSign", "true"]);
    use_key(&world, "listed");
    let sync = || world.sync(&["--allowed-signers=../signers"]);
    let staged = |value| config_map("staged", value);
    let gate =
        "stages: [{name: all, manual: true}], resourceSelectors: [{apiVersion: v1, kind: ConfigMap, name: staged}]";
    world.write(
        "rollout.json",
        &[object("flotilla.dev/v1alpha1", "RolloutPolicy", "gate", &format!("spec: {{{gate}}}"))],
    );
    commit(&world, &[data("old"), staged("v1")], "Deploy");
    sync().exits(0);
    commit(&world, &[staged("v2")], "Change");
    sync().exits(1);
    let decide_with = |key| {
        use_key(&world, key);
        world.flotilla(&["rollout", "promote", "--by=x"]).exits(0);
        approve(&world, "--all");
        let run = sync();
        (run, world.members[0].get(&staged(""))["data"]["key"].clone(), has(&world, &data("old")))
    };
    let (run, value, has_claim) = decide_with("stranger");
    assert_eq!((value, has_claim), (json!("v1"), true));
    run.exits(1).says("is not signed by a listed key and does not count");
    world.git(&["config", "--unset", "user.signingKey"]);
    approve(&world, "--all").exits(1).says("takes only signed decisions");
    let (run, value, has_claim) = decide_with("listed");
    assert_eq!((value, has_claim), (json!("v2"), false));
    run.exits(0);
}

#[test]
fn an_approved_namespace_waits_for_the_held_claim_in_it() {
    let world = World::new();
    let anchor = object("rbac.authorization.k8s.io/v1", "ClusterRole", &world.name, "");
    world.deploy(&[world.namespace(), data("orders"), anchor.clone()], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.write("app.json", &[anchor]);
    world.push("Drop both");
    world.sync(&[]).exits(1);
    approve(&world, &format!("ns/{} -C member1", world.name)).exits(0);
    world.sync(&[]).exits(1);
    assert!(has(&world, &data("orders")) && has(&world, &world.namespace()));
    world.sync(&["--allow-prune"]).exits(0);
    assert!(!has(&world, &world.namespace()));
}

#[test]
fn an_observer_reports_what_a_trailer_releases() {
    let world = deployed(&[data("old")]);
    commit(&world, &[], TRAILER);
    world.assert_no_writes_during(|| world.run(&["--observe-only"]).waits_to_say("would be deleted"));
    world.sync(&[]).exits(0);
    assert!(!has(&world, &data("old")));
}
