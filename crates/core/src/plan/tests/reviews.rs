//! What a preview says of a release.

use super::lab::Lab;
use super::lab::charts::FakeCharts;
use super::lab::objects::*;
use super::*;
use crate::json::{items, text};
use crate::review::preview::{self, Preview};

/// Plans as `flotilla plan` does. A chart with the tag `broken` does not render.
fn preview_on(clusters: &[Value], base: &[Value], head: &[Value]) -> Preview {
    let mut charts = FakeCharts::default();
    charts.failing.insert("broken".into());
    let plan_of = |documents: &[Value], observed: Observed| {
        let mut bench = Bench::new(&[clusters, documents]);
        bench.desired = expand(&bench.desired, &observed, &charts, false);
        bench.observed = observed;
        (bench.desired.clone(), bench.plan())
    };
    let (base, base_plan) = plan_of(base, Observed::default());
    let applied = preview::as_applied(&base_plan, Observed::default());
    let (head, head_plan) = plan_of(head, applied.clone());
    preview::compare((&base, &base_plan), (&head, &head_plan), &applied)
}

fn text_of(base: &[Value], head: &[Value]) -> String {
    preview_on(&trio(), base, head).text(false, at_second(0))
}

/// The release `shop`, whose objects all carry the chart's version in a label.
fn shop(version: &str, objects: &[Value]) -> Vec<Value> {
    let mut objects = objects.to_vec();
    for object in &mut objects {
        object["metadata"]["labels"]["helm.sh/chart"] = format!("app-{version}").into();
    }
    let mut release = release("shop", &format!("app:{version}"), &objects);
    release["spec"]["chart"]["version"] = version.into();
    deployed(&[release], "")
}

fn secret(name: &str, fields: &str) -> Value {
    yaml(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, {fields}}}"))
}

fn crd(versions: &[&str], stored: &str) -> Value {
    let mut crd = widget_crd();
    let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == stored});
    crd["spec"]["versions"] = versions.iter().map(version).collect();
    crd
}

fn role(verbs: &str) -> Value {
    let rules = format!("[{{apiGroups: [''], resources: [secrets], verbs: [{verbs}]}}]");
    yaml(&format!("{{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: app}}, rules: {rules}}}"))
}

fn webhook(on_failure: &str) -> Value {
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "gate"}, "webhooks": [{"name": "pods.example.com", "failurePolicy": on_failure}]})
}

fn upgrade() -> Preview {
    let same = [
        workload("web", "TAG", 1),
        object("Service", "front"),
        hook("migrate", "pre-install,pre-upgrade"),
        annotated(object("ServiceAccount", "migrator"), "helm.sh/hook", "pre-upgrade"),
        hook("seed", "post-install"),
    ];
    // The `user` is the same on both sides, once it is encoded.
    let old = secret("login", "stringData: {password: PLANTED1, token: PLANTED2, user: shop}");
    let new = secret("login", "stringData: {password: PLANTED3, salt: PLANTED4}, data: {user: c2hvcA==}");
    let before = [old, crd(&["v1alpha1", "v1beta1"], "v1beta1"), role("get"), webhook("Ignore")];
    let after = [new, crd(&["v1beta1", "v1"], "v1"), role("get, list"), webhook("Fail")];
    preview_on(&trio(), &shop("1.0.0", &[&same[..], &before].concat()), &shop("2.0.0", &[&same[..], &after].concat()))
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut from = 0;
    for part in parts {
        from += text[from..].find(part).unwrap_or_else(|| panic!("{part:?} is not next in:\n{text}"));
    }
}

#[test]
fn an_upgrade_has_one_block_and_then_its_workloads_before_its_crds() {
    let text = upgrade().text(false, at_second(0));
    let block = "
Release default/shop on a, b, c (all.json:4)
  Chart
    goes from app 1.0.0 to 2.0.0
  Images
    Deployment default/web, Job default/migrate: app:1.0.0 → 2.0.0
  Hooks that will run
    pre-upgrade: Job default/migrate, with 1 other object
  CRDs
    CRD widgets.example.com adds v1; drops v1alpha1; stores v1 in place of v1beta1
  RBAC
    Role default/app gains list on secrets
  Webhooks
    ValidatingWebhookConfiguration gate changes pods.example.com: failurePolicy Ignore → Fail
  Secrets
    Secret default/login changes password; adds salt; drops token
  Labels
    2 objects change only their version labels

update Deployment default/web";
    assert_in_order(&text, &[block, "(its version labels change)", "update Role", "update CustomResourceDefinition"]);
    assert!(!text.contains("Service default/front") && !text.contains("helm.sh/chart"), "{text}");
    assert!(!text.contains("stored version"), "{text}");
}

#[test]
fn the_json_has_the_block_and_every_change_and_no_form_has_a_secret() {
    let preview = upgrade();
    let all = json!(preview);
    let block = &all["releases"][0];
    assert_eq!(block["charts"][0]["before"]["version"], "1.0.0");
    assert_eq!(block["crds"][0]["dropped"], json!(["v1alpha1"]));
    assert_eq!(
        block["hooks"],
        json!([{"event": "pre-upgrade", "objects": ["Job default/migrate", "ServiceAccount default/migrator"],
            "runs": ["Job default/migrate"], "clusters": ["a", "b", "c"]}])
    );
    assert_eq!(block["secrets"][0]["changed"], json!(["password"]));
    assert_eq!(block["versionLabelsOnly"][0]["objects"][0], "Service default/front");
    let front = items(&all["changes"]).iter().find(|change| change["resource"]["name"] == "front").unwrap();
    assert_eq!([&front["helmRelease"], &front["versionLabelsOnly"]], [&json!("default/shop"), &json!(true)]);
    assert_eq!(front["fields"][0]["after"], "app-2.0.0");

    let page = preview.markdown(None, at_second(0)).unwrap();
    let parts =
        ["\n#### Release default/shop on", "\n- **RBAC**\n  - Role default/app gains list on secrets\n", "<details>"];
    assert_in_order(&page, &parts);
    let forms = [all.to_string(), page, preview.text(false, at_second(0))].concat();
    // The second is the first in base64.
    assert!(!forms.contains("PLANTED") && !forms.contains("UExBTlRF"));
}

#[test]
fn clusters_that_differ_are_told_apart_and_what_they_share_is_shown_once() {
    let clusters = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| cluster(name, ""));
    let base = shop("1.0.0", &[workload("web", "TAG", 1), role("get")]);
    let mut head = shop("2.0.0", &[workload("web", "TAG", 1), role("get, list")]);
    head.push(overriding("chart", &head[0], "g", "/spec/chart/version", json!("1.5.0")));
    head.push(overriding(
        "image",
        &deployment("web", 1),
        "h",
        "/spec/template/spec/containers/0/image",
        json!("own:1"),
    ));
    let text = preview_on(&clusters, &base, &head).text(false, at_second(0));
    let block = "
  Chart
    goes from app 1.0.0 to 1.5.0 (on g)
    goes from app 1.0.0 to 2.0.0 (not on g)
  Images
    Deployment default/web: app:1.0.0 → 2.0.0 (not on h)
    Deployment default/web: app:1.0.0 → own:1 (on h)
  RBAC
    Role default/app gains list on secrets

";
    assert!(text.contains(block), "{text}");
}

#[test]
fn an_install_a_removal_and_a_chart_that_does_not_render_are_told_apart() {
    let objects = [workload("web", "TAG", 1), hook("seed", "post-install"), secret("login", "data: {key: eA==}")];
    let working = shop("1.0.0", &objects);
    let mut broken = working.clone();
    broken[0]["spec"]["values"]["tag"] = "broken".into();
    let installed =
        ["installs app 1.0.0", ": adds app:1.0.0", "post-install: Job default/seed", "login is new, with key"];
    assert_in_order(&text_of(&[], &working), &installed);
    assert_in_order(
        &text_of(&working, &[]),
        &["  Chart\n    removes app 1.0.0, with changes held: the revision has no templates at all\n\n"],
    );
    assert_in_order(&text_of(&broken, &working), &["goes from a chart that does not render to app 1.0.0"]);
    for head in [&working, &broken] {
        assert!(!text_of(&working, head).contains("Release"));
    }
}

#[test]
fn an_ordinary_object_that_is_also_a_hook_is_listed_in_its_turn() {
    let account = annotated(object("ServiceAccount", "account"), "flotilla.dev/hook", "pre-upgrade");
    let objects = [workload("web", "TAG", 1), hook("migrate", "pre-upgrade"), account];
    let preview = json!(preview_on(&trio(), &shop("1.0.0", &objects), &shop("2.0.0", &objects)));
    let listed = &preview["releases"][0]["hooks"][0]["objects"];
    assert_eq!(*listed, json!(["ServiceAccount default/account", "Job default/migrate"]));
}

#[test]
fn only_a_releases_own_labels_are_folded() {
    let labelled = |version: &str| {
        let mut web = workload("web", "app:1", 1);
        web["spec"]["template"]["metadata"]["labels"]["helm.sh/chart"] = version.into();
        let mut plain = config_map("plain", "");
        plain["metadata"]["labels"]["helm.sh/chart"] = version.into();
        [shop(version, &[web]), deployed(&[plain], "")].concat()
    };
    let text = text_of(&labelled("1.0.0"), &labelled("2.0.0"));
    let shown =
        ["spec.template.metadata.labels[\"helm.sh/chart\"]", "default/plain", "  metadata.labels[\"helm.sh/chart\"]"];
    assert_in_order(&text, &shown);
    assert!(!text.contains("change only") && !text.contains("changes only"), "{text}");
}

#[test]
fn dropping_a_stored_version_is_a_risk_in_a_chart_and_in_a_file() {
    let old = [crd(&["v1beta1", "v1"], "v1beta1")];
    let new = [crd(&["v1"], "v1")];
    let risk =
        "! Drops a CRD's stored version (1)\n  CustomResourceDefinition widgets.example.com on a, b, c: v1beta1;";
    assert_in_order(&text_of(&shop("1.0.0", &old), &shop("2.0.0", &new)), &[risk]);
    assert_in_order(&text_of(&deployed(&old, ""), &deployed(&new, "")), &[risk]);
    let dropped = text_of(&shop("1.0.0", &old), &shop("2.0.0", &[config_map("a", "")]));
    assert!(dropped.contains("leaves the release, and stays") && !dropped.contains("stored version"), "{dropped}");
}

#[test]
fn a_charts_text_stays_text() {
    let hostile = "</details> @all [x](http://a.example) \u{1b}[2J\n# big";
    let head = shop("2.0.0", &[workload("web", hostile, 1), role(&json!(hostile).to_string())]);
    let preview = preview_on(&trio(), &shop("1.0.0", &[workload("web", "app:1", 1), role("get")]), &head);
    let page = preview.markdown(None, at_second(0)).unwrap();
    let (block, _) = page.split_once("<details>").unwrap();
    assert_eq!(block.matches("&lt;/details").count(), 2, "{block}");
    for markup in ["</", "@all", "](http://", "\u{1b}", "\n# big"] {
        assert!(!block.contains(markup), "{markup:?} is in {block}");
    }
    let text = preview.text(false, at_second(0));
    assert!(!text.contains('\u{1b}') && !text.contains("\n# big"), "{text}");
}

#[test]
fn a_comment_drops_diffs_then_the_ends_of_long_sections_then_releases() {
    let page = |release_count: usize, secret_count: usize| {
        let mut documents = Vec::new();
        for index in 0..release_count {
            let keys = format!("data: {{{}: eA==}}", "k".repeat(900));
            let mut objects = Vec::from_iter((0..secret_count).map(|own| secret(&format!("s{index}-{own}"), &keys)));
            objects.push(workload(&format!("web{index}"), "TAG", 1));
            documents.extend(deployed(&[release(&format!("r{index}"), "app:1", &objects)], ""));
        }
        let page = preview_on(&[cluster("a", "")], &[], &documents).markdown(None, at_second(0)).unwrap();
        assert!(page.len() <= 60_000, "{}", page.len());
        page
    };
    assert_in_order(&page(1, 55), &["s0-9 is new", "**create** Deployment", "changes left out"]);
    assert_in_order(&page(2, 40), &["default/r0", "\n  - and ", "default/r1", "web1: adds", "\n  - and "]);
    assert_in_order(&page(30, 3), &["default/r0", "releases left out"]);
}

#[test]
fn a_crd_that_is_too_long_for_a_comment_takes_no_other_diff_with_it() {
    let objects = |word: &str| {
        let mut crd = widget_crd();
        for index in 0..200 {
            crd["metadata"]["annotations"][format!("k{index}")] = word.repeat(200).into();
        }
        let settings = (0..20).map(|index| config_map(&format!("c{index}"), word));
        Vec::from_iter(settings.chain([crd]))
    };
    let preview = preview_on(&[cluster("a", "")], &shop("1.0.0", &objects("x")), &shop("2.0.0", &objects("z")));
    let page = preview.markdown(None, at_second(0)).unwrap();
    assert_eq!(page.matches("**update** ConfigMap").count(), 20);
    assert_in_order(&page, &["1 CRD changes, and keeps its versions", "\n1 change left out"]);
}

/// The hooks that a preview lists, against the Jobs that the planner has each member run.
#[test]
fn the_hooks_that_are_listed_are_those_that_run() {
    const EVENTS: [&str; 5] = [
        "pre-install",
        "pre-upgrade",
        "pre-install,pre-upgrade",
        "post-install,post-upgrade",
        "pre-upgrade,post-upgrade",
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let mut lab = Lab::new(&["a", "b"]);
    lab.skips_fresh_plans = true;
    let mut base = Vec::new();
    let mut hooks = Vec::new();
    let mut tag = 0;
    let mut counts = BTreeSet::new();
    for round in 0..30 {
        if round % 5 == 0 {
            hooks.clear();
            for name in ["hook-a", "hook-b", "hook-c"].into_iter().take(random.usize(1..4)) {
                let hook = hook(name, random.choice(EVENTS).unwrap());
                hooks.push(annotated(hook, "helm.sh/hook-weight", &random.i8(-1..2).to_string()));
            }
        }
        tag += random.u8(..4) / 3;
        let objects = [&[workload("web", "TAG", 2), config_map("settings", "")], &hooks[..]].concat();
        let placing = random.choice(["", "", "placement: {replicaScheduling: {replicaSchedulingType: Divided}}"]);
        let mut head = deployed(&[release("shop", &format!("v{tag}"), &objects)], placing.unwrap());
        let overrides = [
            overriding("o", &head[0], "a", "/spec/values/tag", json!("own")),
            overriding("o", &objects[1], "b", "/data/key", json!("own")),
            overriding("o", &objects[2], "b", "/spec/backoffLimit", json!(1)),
        ];
        head.extend(overrides.get(random.usize(..6)).cloned());

        let preview = json!(preview_on(&[cluster("a", ""), cluster("b", "")], &base, &head));
        lab.push("shop", &head);
        lab.run(40);
        for name in ["a", "b"] {
            let events = items(&preview["releases"][0]["hooks"]).iter();
            let own = events.filter(|event| items(&event["clusters"]).contains(&json!(name)));
            let listed: Vec<_> = own
                .flat_map(|event| items(&event["runs"]))
                .map(|job| text(job).replace("Job default/", "create "))
                .collect();
            let mut log = std::mem::take(&mut lab.member(name).log);
            log.retain(|entry| entry.starts_with("create hook-"));
            assert_eq!(listed, log, "round {round} on {name}");
            counts.insert(log.len().min(2));
        }
        base = head;
    }
    assert_eq!(counts.len(), 3, "the seed covers no hook, one and several");
}

#[test]
fn a_suspended_upgrade_is_marked_and_ending_the_suspension_names_what_may_be_written() {
    let objects = [config_map("settings", ""), hook("migrate", "pre-upgrade")];
    let suspended = |version: &str| {
        let mut documents = shop(version, &objects);
        for policy in documents.iter_mut().filter(|document| document["kind"] == "ClusterPropagationPolicy") {
            policy["spec"]["suspension"] = json!({"dispatching": true});
        }
        documents
    };
    let text = text_of(&shop("1.0.0", &objects), &suspended("2.0.0"));
    assert_in_order(&text, &["goes from app 1.0.0 to 2.0.0, with changes held: its policy suspends dispatching"]);
    assert_in_order(&text_of(&suspended("2.0.0"), &shop("2.0.0", &objects)), &["Job default/migrate"]);
    assert_in_order(&text_of(&suspended("1.0.0"), &shop("2.0.0", &objects)), &["ConfigMap default/settings"]);
}
