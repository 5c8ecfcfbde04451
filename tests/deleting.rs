//! Nothing is deleted by accident.

use crate::support::*;

fn present(world: &World, objects: &[Value]) -> usize {
    objects.iter().filter(|object| world.members[0].has(object)).count()
}

/// Deploys `objects` and a ConfigMap that stays, then pushes their removal.
fn deploy_then_remove(world: &World, objects: &[Value], spec: &str, meanwhile: impl FnOnce()) {
    let stays = [config_map("stays", "v")];
    world.deploy(&[objects, &stays].concat(), spec);
    world.sync(&[]).exits(0);
    meanwhile();
    world.deploy(&stays, spec);
}

#[test]
fn a_revision_with_no_templates_or_no_files_deletes_nothing() {
    let world = World::new();
    let settings = [config_map("settings", "v")];
    world.deploy(&settings, ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.remove("app.json");
    world.push("No templates");
    world.sync(&[]).exits(1).says("the revision has no templates at all");
    world.git(&["rm", "-r", "."]);
    world.push("Nothing at all");
    world.sync(&[]).exits(1).says("the repository has no Cluster");
    assert_eq!(present(&world, &settings), 1);
}

#[test]
fn a_renamed_path_is_refused_and_moving_files_within_it_writes_nothing() {
    let world = World::new();
    let settings = [config_map("settings", "v")];
    world.write("apps/all.json", &[cluster("member1"), settings[0].clone(), policy("all", &settings, "")]);
    world.push("Deploy");
    world.sync(&["--path=apps"]).exits(0);
    world.assert_no_writes_during(|| {
        world.git(&["mv", "apps/all.json", "apps/moved.json"]);
        world.push("Move");
        world.sync(&["--path=apps"]).exits(0);
        world.git(&["mv", "apps", "services"]);
        world.push("Rename");
        world.sync(&["--path=apps"]).exits(1).says("`apps` does not exist");
    });
}

#[test]
fn the_brake_counts_deletions_and_lets_the_rest_proceed() {
    let world = World::new();
    let kept = config_maps("kept", 20);
    let old = config_maps("old", 20);
    let new = config_maps("new", 20);
    world.deploy(&[&kept[..], &old].concat(), ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.deploy(&[&kept[..], &new].concat(), ON_MEMBER1);
    world.sync(&[]).exits(1).says("holds 20 deletions on member1");
    assert_eq!([present(&world, &old), present(&world, &new)], [20, 20]);
    world.sync(&["--allow-prune"]).exits(0);
    assert_eq!([present(&world, &old), present(&world, &kept)], [0, 20]);
}

#[test]
fn protected_kinds_wait_for_an_approval_that_covers_no_later_revision() {
    let world = World::new();
    let first = claim("first", "none");
    let second = claim("second", "none");
    world.deploy(&[first.clone(), second.clone(), world.namespace(), config_map("stays", "v")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.deploy(&[second.clone(), config_map("stays", "v")], ON_MEMBER1);
    world.sync(&[]).exits(1).says("the kind is protected");
    world.push("Drop the first\n\nFlotilla-Prune: approve");
    world.push("Something else");
    world.sync(&["--ignore-prune-trailer", "--rev=main^"]).exits(1);
    assert!(world.members[0].has(&first) && world.members[1].has(&world.namespace()));
    world.push("Drop the first\n\nFlotilla-Prune: approve");
    world.push("Something else");
    world.sync(&[]).exits(0);
    assert!(!world.members[0].has(&first) && !world.members[1].has(&world.namespace()));
    assert!(world.members[0].has(&world.namespace()), "the plan still has objects in it there");
    world.deploy(&[config_map("stays", "v")], ON_MEMBER1);
    world.sync(&[]).exits(1).says("PersistentVolumeClaim");
    assert!(world.members[0].has(&second));
}

#[test]
fn an_object_with_copied_labels_is_never_pruned() {
    let world = World::new();
    let service = |name| object("v1", "Service", name, "spec: {ports: [{port: 80}]}");
    deploy_then_remove(&world, &[service("ours")], ON_MEMBER1, || {
        let mut child = service("child");
        let ours = world.members[0].get(&service("ours"));
        for field in ["labels", "annotations"] {
            child["metadata"][field] = ours["metadata"][field].clone();
        }
        world.members[0].create("operator", &child);
    });
    world.sync(&["--allow-prune"]).exits(0);
    assert!(world.members[0].has(&service("child")) && !world.members[0].has(&service("ours")));
}

#[test]
fn a_cluster_role_that_gains_a_namespace_is_the_same_object() {
    let world = World::new();
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &world.name, "");
    world.deploy(std::slice::from_ref(&role), ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.deploy(&[with(role, "metadata: {namespace: shop}")], ON_MEMBER1);
    world.assert_at_rest();
}

#[test]
fn the_longest_names_stay_distinct_on_members_and_in_status() {
    let world = World::new();
    let long = ["x", "z"].map(|end| config_map(&("a".repeat(252) + end), "v"));
    world.deploy(&long, ON_MEMBER1);
    world.sync(&[]).exits(0);
    assert_eq!([present(&world, &long), world.status()["bindings"].as_array().unwrap().len()], [2, 2]);
    world.assert_at_rest();
}

#[test]
fn another_fleet_neither_takes_nor_prunes_and_another_source_is_braked() {
    let world = World::new();
    let mut other = World::within(None);
    other.name.clone_from(&world.name);
    let ours = [config_map("contested", "ours"), config_map("only-ours", "ours")];
    world.deploy(&ours, ON_MEMBER1);
    world.sync(&[]).exits(0);
    other.deploy(&[config_map("contested", "theirs")], &format!("conflictResolution: Overwrite, {ON_MEMBER1}"));
    other.sync(&["--allow-prune"]).exits(1).says(&format!("belongs to the fleet `{}`", world.name));
    assert_eq!(world.members[0].get(&ours[0])["data"]["key"], "ours");
    other.sync(&["--fleet", &world.name]).exits(1).says("a second repository needs its own --fleet");
    assert_eq!(present(&world, &ours), 2);
}

#[test]
fn a_refused_prune_is_reported_and_retried_after_a_restart() {
    let world = World::new();
    let guarded = config_map("guarded", "v");
    let member = &world.members[0];
    let name = &world.name;
    let api = "admissionregistration.k8s.io/v1";
    let rules = "resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [DELETE], resources: [configmaps]}]";
    let selector = format!("namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {name}}}}}");
    let rule = object(
        api,
        "ValidatingAdmissionPolicy",
        name,
        &format!(
            "spec: {{matchConstraints: {{{rules}, {selector}}}, validations: [{{expression: 'false', message: no deleting}}]}}"
        ),
    );
    let binding = object(
        api,
        "ValidatingAdmissionPolicyBinding",
        name,
        &format!("spec: {{policyName: {name}, validationActions: [Deny]}}"),
    );
    let is_guarded = || {
        member.try_create("someone", &config_map("canary", "v"));
        member.delete(&config_map("canary", ""));
        member.has(&config_map("canary", ""))
    };
    deploy_then_remove(&world, std::slice::from_ref(&guarded), ON_MEMBER1, || {
        member.create("admin", &rule);
        member.create("admin", &binding);
    });
    eventually("the policy is active", is_guarded);
    world.sync(&[]).exits(1).says("cannot be pruned").says("no deleting");
    member.delete(&binding);
    eventually("the policy is lifted", || !is_guarded());
    world.lose_state_folder();
    world.sync(&[]).exits(0);
    assert!(!member.has(&guarded));
}

#[test]
fn a_finalizer_that_never_clears_is_reported_and_holds_nothing_up() {
    let world = World::new();
    let stuck = config_map("stuck", "v");
    deploy_then_remove(&world, std::slice::from_ref(&stuck), ON_MEMBER1, || {
        world.members[0].edit(&stuck, "metadata: {finalizers: [example.com/hold]}")
    });
    world.sync(&[]).exits(0);
    world.deploy(&[config_map("stays", "later")], ON_MEMBER1);
    world.sync(&[]).exits(0).says("stuck on member1: it is terminating").says("1 applied and 0 pruned");
    assert_eq!(world.members[0].get(&stuck)["metadata"]["finalizers"], json!(["example.com/hold"]));
}

#[test]
fn an_exempt_or_preserved_object_is_orphaned_and_not_deleted() {
    let exempt = with(config_map("exempt", "v"), "metadata: {annotations: {flotilla.dev/prune: disabled}}");
    for (object, spec) in [(exempt, ""), (config_map("preserved", "v"), "preserveResourcesOnDeletion: true")] {
        let world = World::new();
        deploy_then_remove(&world, std::slice::from_ref(&object), &format!("{ON_MEMBER1}, {spec}"), || {});
        world.sync(&[]).exits(0);
        let live = world.members[0].get(&object);
        assert!(live["data"]["key"] == "v" && live["metadata"]["labels"].is_null(), "{live}");
        world.assert_at_rest();
    }
}

#[test]
fn removing_a_policy_or_a_cluster_deletes_nothing() {
    let world = World::new();
    world.deploy(&[config_map("settings", "v")], "");
    world.sync(&[]).exits(0);
    world.write("clusters.json", &[cluster("member1")]);
    world.push("Leave two clusters");
    world.assert_at_rest();
    world.remove("policy.json");
    world.push("Drop the policy");
    world.assert_no_writes_during(|| drop(world.sync(&["--allow-prune"]).exits(0).says("no policy selects it")));
}

#[test]
fn two_names_for_one_cluster_delete_nothing() {
    let world = World::new();
    world.deploy(&[config_map("settings", "v")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.write("alias.json", &[with(cluster("alias"), "metadata: {annotations: {flotilla.dev/context: member1}}")]);
    world.push("Add an alias");
    world.assert_no_writes_during(|| drop(world.sync(&[]).exits(1).says("alias and member1 are the same cluster")));
}

#[test]
fn new_objects_do_not_dilute_the_share_that_the_brake_holds() {
    let world = World::new();
    let kept = config_maps("kept", 29);
    let old = config_maps("old", 11);
    world.deploy(&[&kept[..], &old].concat(), ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.deploy(&[kept, config_maps("new", 11)].concat(), ON_MEMBER1);
    world.sync(&[]).exits(1).says("11 of the 40");
    world.lose_state_folder();
    world.lose_status_branch();
    world.sync(&[]).exits(1).says("11 of the 40");
    assert_eq!(present(&world, &old), 11);
}

#[test]
fn a_namespace_is_not_deleted_over_an_exempt_object() {
    let world = World::new();
    let exempt = with(config_map("exempt", "v"), "metadata: {annotations: {flotilla.dev/prune: disabled}}");
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &world.name, "");
    world.deploy(&[world.namespace(), exempt.clone(), role.clone()], ON_MEMBER1);
    world.sync(&[]).exits(0);
    world.deploy(&[role], ON_MEMBER1);
    world.sync(&[]).exits(1).says("the kind is protected");
    world.sync(&["--allow-prune"]).exits(0);
    assert!(world.members[0].has(&world.namespace()) && world.members[0].has(&exempt));
}
