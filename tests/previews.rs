//! `flotilla plan`.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::*;

fn random_app(name: &str, random: &mut Rng) -> Vec<Value> {
    let settings = config_map(&format!("{name}-settings"), &random.u8(..2).to_string());
    let volumes =
        format!("spec: {{template: {{spec: {{volumes: [{{name: v, configMap: {{name: {name}-settings}}}}]}}}}}}");
    let workload =
        with(requesting(deployment(name, random.u32(0..7), &format!("app:{}", random.u8(..2))), "500m"), &volumes);
    let clusters: Vec<_> = MEMBERS.into_iter().filter(|_| random.bool()).collect();
    let strategy = random
        .choice([
            "",
            "replicaScheduling: {}",
            "replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}",
        ])
        .unwrap();
    let placing = named_policy(
        &workload,
        &format!(
            "propagateDeps: true, placement: {{clusterAffinity: {{clusterNames: {}}}, {strategy}}}",
            json!(clusters)
        ),
    );
    let rule = format!(
        "targetCluster: {{clusterNames: [{}]}}, overriders: {{labelsOverrider: [{{operator: add, value: {{edge: 'yes'}}}}]}}",
        random.choice(MEMBERS).unwrap()
    );
    let overriding = object(
        "policy.karmada.io/v1alpha1",
        "OverridePolicy",
        name,
        &format!("spec: {{resourceSelectors: {}, {rule}}}", placing["spec"]["resourceSelectors"]),
    );
    [workload, settings, placing].into_iter().chain(random.bool().then_some(overriding)).collect()
}

/// Our objects by cluster and name, without what controllers and the server write.
fn live(world: &World) -> BTreeMap<(String, String), Value> {
    let mut live = BTreeMap::new();
    for (member, cluster) in world.members.iter().zip(MEMBERS) {
        for copy in [deployment("a", 0, ""), config_map("", "")].iter().flat_map(|like| member.list(like)) {
            let metadata = &copy["metadata"];
            let name = copy["metadata"]["name"].as_str().unwrap();
            let content = json!({"digest": metadata["annotations"]["flotilla.dev/digest"], "spec": copy["spec"], "data": copy["data"], "metadata": {"labels": metadata["labels"]}});
            if content["digest"].is_string() {
                live.insert((cluster.into(), name.into()), content);
            }
        }
    }
    live
}

/// A plan holds for the capacity that was published, and the pods of a deleted Deployment can outlast `sync`.
fn publish_settled_capacity(world: &World) {
    let is_settled = |member: &Member| {
        let deployments = member.list(&deployment("a", 0, ""));
        let wanted: u64 = deployments.iter().filter_map(|live| live["spec"]["replicas"].as_u64()).sum();
        member.list(&object("v1", "Pod", "", "")).len() as u64 == wanted
    };
    eventually("only the wanted pods are left", || world.members.iter().all(is_settled));
    world.assert_at_rest();
}

#[test]
fn what_changes_on_the_members_is_exactly_what_the_plan_said() {
    let world = World::alone();
    let mut random = Rng::with_seed(5);
    world.deploy(&[object("v1", "Secret", "anchor", "")], "");
    world.sync(&["--wait"]).exits(0);
    let mut actions = BTreeSet::new();
    for round in 0..12 {
        for name in (0..2).map(|_| format!("app{}", random.u8(..4))).collect::<Vec<_>>() {
            world.write(
                &format!("{name}.json"),
                &if random.u8(..5) == 0 { Vec::new() } else { random_app(&name, &mut random) },
            );
        }
        let plan = world.flotilla(&["plan", "-o", "json", "--prune-free=100"]).exits(0).json();
        let before = live(&world);
        world.push("Change");
        world.sync(&["--wait", "--prune-free=100"]).exits(0);
        let after = live(&world);
        publish_settled_capacity(&world);
        let happened = before.keys().chain(after.keys()).filter(|key| before.get(key) != after.get(key)).map(|key| {
            (
                key.clone(),
                if !before.contains_key(key) {
                    "create"
                } else if after.contains_key(key) {
                    "update"
                } else {
                    "delete"
                },
            )
        });
        let mut predicted = BTreeMap::new();
        for change in plan["changes"].as_array().unwrap() {
            for cluster in change["clusters"].as_array().unwrap() {
                let key =
                    (cluster.as_str().unwrap().to_owned(), change["resource"]["name"].as_str().unwrap().to_owned());
                let updated_fields =
                    if change["action"] == "update" { &change["fields"].as_array().unwrap()[..] } else { &[] };
                for field in updated_fields {
                    let pointer =
                        format!("/{}", field["path"].as_str().unwrap().replace("[app]", ".0").replace('.', "/"));
                    let is_whole_map = pointer == "/metadata/labels";
                    let values = [&before, &after].map(|state| {
                        state
                            .get(&key)
                            .unwrap_or_else(|| panic!("round {round}: no {key:?} for {plan:#}"))
                            .pointer(&pointer)
                            .cloned()
                            .unwrap_or_default()
                    });
                    let said = [&field["before"], &field["after"]];
                    assert!(
                        if is_whole_map {
                            values.each_ref().map(|v| &v["edge"]) == said.map(|v| &v["edge"])
                        } else {
                            values.each_ref() == said
                        },
                        "round {round}: {field}"
                    );
                }
                predicted.insert(key, change["action"].as_str().unwrap());
            }
        }
        assert_eq!(happened.collect::<BTreeMap<_, _>>(), predicted, "round {round}: {plan:#}");
        for workload in plan["workloads"].as_array().unwrap() {
            let like = deployment(workload["template"].as_str().unwrap().rsplit('/').next().unwrap(), 0, "");
            assert_eq!(world.replicas(&like), MEMBERS.map(|name| workload["after"][name].as_u64()), "round {round}");
        }
        actions.extend(predicted.into_values().map(String::from));
    }
    assert_eq!(actions.len(), 3, "the seed covers creating, updating and deleting");
}

fn repository(objects: &[Value]) -> Repo {
    let repo = Repo::new();
    repo.write_objects("clusters.json", &["a", "b"].map(cluster));
    repo.write_objects("app.json", objects);
    repo.push("Start");
    repo
}

#[test]
fn the_plan_leads_with_the_risks_and_shows_alike_diffs_once() {
    let on = |object: Value, clusters: &str| {
        [named_policy(&object, &format!("placement: {{clusterAffinity: {{clusterNames: [{clusters}]}}}}")), object]
    };
    let secret = |value| object("v1", "Secret", "key", &format!("stringData: {{token: {value}}}"));
    let gone = [on(config_map("old", "v"), "a"), on(claim("data", "fast"), "b")].concat();
    let before = [
        on(deployment("web", 3, "app:1"), "a, b"),
        on(deployment("mover", 2, "app:1"), "a"),
        on(secret("PLANTED1"), "a"),
        on(config_map("orphan", "v"), "a"),
        on(config_map("misfit", "v"), "a"),
    ];
    let repo = repository(&[before.concat(), gone].concat());
    repo.flotilla(&["plan", "--exit-code"]).exits(0);
    let web = with(deployment("web", 5, "app:2"), "spec: {selector: {matchLabels: {tier: front}}}");
    let tainted = with(cluster("c"), "spec: {taints: [{key: gpu, effect: NoSchedule}]}");
    let after = [
        on(web, "a, b"),
        on(deployment("mover", 2, "app:1"), "b"),
        on(secret("PLANTED2"), "a"),
        on(config_map("misfit", "v"), "c"),
        [config_map("orphan", "v"), tainted],
    ];
    repo.write_objects("app.json", &after.concat());
    let text = repo.flotilla(&["plan"]).exits(1).stdout;
    let expected = [
        "Plan: 1 error; 1 to create, 3 to update, 3 to delete, on 2 clusters\nThe working tree against ",
        "! Deletes (2)\n  ConfigMap default/old on a\n  Deployment default/mover on a\n",
        "! Held by the prune brake until approved (1)\n  PersistentVolumeClaim default/data on b: the kind is protected\n",
        "! Changes an immutable field (1)\n  Deployment default/web on a, b: spec.selector.matchLabels.tier; the members will refuse it\n",
        "! Does not fit (1)\n  ConfigMap default/misfit: no cluster fits",
        "! Loses its policy (1)\n  ConfigMap default/orphan stays on a",
        "! Moves replicas between clusters (1)\n  Deployment default/mover: 2 replicas, from (a: 2) to (b: 2)\n",
        "Deployment default/web    3 → 5  3 → 5\n",
        "update Deployment default/web on a, b (app.json:2)\n",
        "  spec.template.spec.containers[app].image\n-   \"app:1\"\n+   \"app:2\"\n",
        "  stringData.token\n+   (changed; the value is hidden)\n",
    ];
    let mut from = 0;
    for part in expected {
        from += text[from..].find(part).unwrap_or_else(|| panic!("{part:?} is not next in:\n{text}"));
    }
    let all_forms = ["text", "json", "markdown"].map(|form| repo.flotilla(&["plan", "-o", form]).stdout).concat();
    assert!(!all_forms.contains("PLANTED"));
}

#[test]
fn a_huge_plan_fits_a_comment_and_keeps_its_risks() {
    let many = |value: &str| {
        (0..400)
            .map(|index| config_map(&format!("c{index}"), &format!("{index}{}", value.repeat(200))))
            .collect::<Vec<_>>()
    };
    let repo = repository(&[many("x"), config_maps("doomed", 60), vec![policy("all", &many("")[..1], "")]].concat());
    repo.write_objects("app.json", &[many("z"), vec![policy("all", &many("")[..1], "")]].concat());
    let page = repo.flotilla(&["plan", "-o", "markdown", "--exit-code"]).exits(1).stdout;
    assert!(page.chars().count() < 65_536 && page.contains("changes left out to fit"), "{}", page.len());
    assert!((0..60).all(|index| page.contains(&format!("- ConfigMap default/doomed-{index} on a, b\n"))));
    repo.write_text(".custom.hbs", "{{headline}}{{#each risks}} / {{title}}{{/each}}");
    assert_eq!(
        repo.flotilla(&["plan", "-o", "markdown", "--template=.custom.hbs"]).stdout,
        "800 to update, 120 to delete, on 2 clusters / Deletes"
    );
}

#[test]
fn the_base_is_the_merge_base_and_a_shallow_clone_says_what_to_fetch() {
    let repo = repository(&[config_map("c", "one"), policy("all", &[config_map("", "")], "")]);
    repo.git(&["checkout", "-b", "feature"]);
    repo.write_objects("feature.json", &[config_map("feature", "v")]);
    repo.git(&["add", "."]);
    repo.git(&["commit", "--message=Feature"]);
    repo.git(&["push", "origin", "feature"]);
    repo.git(&["checkout", "main"]);
    repo.write_objects("later.json", &[config_map("later", "v")]);
    repo.push("Later");
    let only_the_feature = json!({"create": 2, "update": 0, "delete": 0, "release": 0});
    assert_eq!(
        repo.flotilla(&["plan", &repo.address, "--branch=feature", "-o", "json"]).exits(0).json()["summary"],
        only_the_feature
    );
    repo.git(&["clone", "--depth=1", "--branch=feature", &format!("file://{}", repo.address), "../shallow"]);
    repo.flotilla(&["plan", "../shallow"]).exits(1).says("run `git fetch origin main:refs/remotes/origin/main`");
    repo.git(&["-C", "../shallow", "fetch", "--depth=1", "origin", "main:refs/remotes/origin/main"]);
    repo.flotilla(&["plan", "../shallow"]).exits(1).says("run `git fetch --unshallow origin main`");
    assert_eq!(
        repo.flotilla(&["plan", "../shallow", "--base=origin/main", "-o", "json"]).exits(0).json()["summary"]["delete"],
        2
    );
    repo.git(&["-C", "../shallow", "fetch", "--unshallow", "origin", "main"]);
    assert_eq!(repo.flotilla(&["plan", "../shallow", "-o", "json"]).exits(0).json()["summary"], only_the_feature);
}

#[test]
fn a_live_plan_shows_what_members_would_refuse_and_changes_nothing() {
    let world = World::new();
    let member = world.prepared_member();
    world.deploy(&[config_map("settings", "one")], ON_MEMBER1);
    world.sync(&[]).exits(0);
    let quota = member.create("admin", &object("v1", "ResourceQuota", "none", "spec: {hard: {services: '0'}}"));
    eventually("the quota is active", || member.get(&quota)["status"]["used"].is_object());
    member.create("someone", &config_map("taken", "theirs"));
    let objects = [
        config_map("settings", "two"),
        config_map("new", "v"),
        config_map("taken", "v"),
        object("v1", "Service", "web", "spec: {ports: [{port: 80}]}"),
        deployment("Bad_Name", 1, "app"),
    ];
    world.write("app.json", &objects);
    world.write("policy.json", &[policy("app", &objects, ON_MEMBER1)]);
    assert!(world.flotilla(&["plan"]).exits(0).stdout.contains("Observation: flotilla/status, last changed "));
    world
        .flotilla(&["plan", "--live"])
        .exits(1)
        .says("exceeded quota")
        .says("is not managed by Flotilla")
        .says("Bad_Name on member1: Deployment.apps");
    assert!(member.get(&objects[0])["data"]["key"] == "one" && !member.has(&objects[1]));
    let with_quota = [objects[3].clone(), object("v1", "ResourceQuota", "more", "spec: {hard: {services: '5'}}")];
    world.write("app.json", &with_quota);
    world.write("policy.json", &[policy("app", &with_quota, ON_MEMBER1)]);
    world.flotilla(&["plan", "--live"]).exits(0).says("exceeded quota").says("/more may lift this");
}

#[test]
fn counts_that_are_retained_or_overridden_and_copies_that_git_does_not_place_are_shown_truly() {
    let retained = |replicas| {
        with(
            deployment("kept", replicas, "app"),
            "metadata: {labels: {resourcetemplate.karmada.io/retain-replicas: 'true'}}",
        )
    };
    let on_a = |object: &Value| named_policy(object, "placement: {clusterAffinity: {clusterNames: [a]}}");
    let stray = config_map("stray", "v");
    let new = deployment("new", 4, "app");
    let repo = repository(&[on_a(&retained(2)), retained(2), stray.clone()]);
    let rule = "spec: {resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: new}], \
        overrideRules: [{overriders: {plaintext: [{path: /spec/replicas, operator: replace, value: 50}]}}]}";
    let fifty = object("policy.karmada.io/v1alpha1", "OverridePolicy", "fifty", rule);
    repo.write_objects("app.json", &[on_a(&retained(9)), retained(9), on_a(&stray), stray, on_a(&new), new, fifty]);
    let text = repo.flotilla(&["plan"]).exits(0).stdout;
    assert!(text.contains("replicas: 50") && !text.contains("2 → 9") && !text.contains("spec.replicas"), "{text}");
    assert!(text.contains("ConfigMap default/stray on any other cluster where"), "{text}");
    repo.write_objects("app.json", &[on_a(&retained(2)), retained(2)]);
    assert!(repo.flotilla(&["plan", "--exit-code"]).exits(1).stdout.contains("ConfigMap default/stray wherever"));
    repo.write_objects("app.json", &[with(deployment("unplaced", 1, "app"), "spec: {replica: 2}")]);
    repo.flotilla(&["validate"]).exits(1).says("did you mean `replicas`?");
}

#[test]
fn an_error_stays_in_a_comment_whose_risks_are_too_long() {
    let placing = policy("all", &[config_map("", "")], "");
    let repo = repository(&[config_maps(&"long".repeat(30), 600), vec![placing.clone()]].concat());
    repo.write_objects("app.json", &[with(config_map("typo", "v"), "dta: {}"), placing]);
    let page = repo.flotilla(&["plan", "-o", "markdown"]).exits(1).stdout;
    assert!(page.len() <= 60_001 && page.contains("(600)") && page.contains(" more\n"), "{}", page.len());
    assert!(page.contains("dta: unknown field"));
}
