//! The dashboard in a real browser.

use reqwest::Method;

use crate::serving::{OPERATOR, VIEWER, give_tokens};
use crate::support::browser::Browser;
use crate::support::gitea::Gitea;
use crate::support::*;

const MARKUP: &str = "<img src=x onerror=window.injected=1><b>bold</b>";
const ENTER: &str = "\u{e007}";

#[test]
#[ignore = "heavy: needs chromedriver; run with --ignored"]
fn the_page_follows_a_push_leads_to_a_failures_cause_and_keeps_markup_as_text() {
    let world = World::new();
    let browser = Browser::start();
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    browser.open(&daemon.site().url);
    browser.click("Log in");
    browser.fill("token", &std::fs::read_to_string(daemon.token_file().unwrap()).unwrap().replace('\n', ENTER));
    browser.shows("Log out");
    browser.shows("No revision is in force yet");
    browser.evaluate("window.loadedOnce = true");
    let is_inert =
        || browser.evaluate("[window.injected, document.querySelector('main img, main b')]") == json!([null, null]);

    world.deploy(&[deployment("web", 6, "app:1")], EVENLY);
    world.push(MARKUP);
    for words in ["The fleet matches Git", MARKUP, "Synced · 2/2"] {
        browser.shows(words);
    }
    assert!(is_inert());

    let mut labelled = config_map("labelled", "v");
    labelled["metadata"]["labels"] = json!({"note": MARKUP});
    world.deploy(&[deployment("web", 6, "app:broken"), labelled], EVENLY);
    browser.shows("The fleet needs attention");
    browser.click("labelled on member1, member2, member3");
    browser.shows("a valid label must be");
    browser.shows(&format!("note: {MARKUP}"));
    assert!(is_inert());

    world.proxies[0].inject(|request| request.path.contains("/log?").then_some(Fault::Text(MARKUP)));
    browser.click("Fleet");
    browser.click("web is not healthy");
    browser.shows("Running, not ready");
    browser.click("Logs");
    browser.shows(MARKUP);
    assert!(is_inert());
    for (place, words) in [
        ("Why here", "Divided by static weight"),
        ("Events", "ScalingReplicaSet"),
        ("Clusters", "CPU requested"),
        ("member2", "What runs here"),
        ("What if it were lost", "Failover is not enabled"),
        ("History", MARKUP),
    ] {
        browser.click(place);
        browser.shows(words);
    }
    assert!(is_inert());

    browser.click("Search");
    browser.shows("Add a ResourceRegistry");
    world.write("search.json", &[crate::searching::registry(&world, &["Pod", "ConfigMap"], "")]);
    world.push("Cache");
    let mut marked = config_map("marked", "v");
    marked["data"]["key"] = MARKUP.into();
    world.members[0].create("someone", &marked);
    browser.shows("app:broken");
    browser.press("/kind:ConfigMap onerror");
    browser.click("marked");
    browser.shows(MARKUP);
    assert!(is_inert());

    browser.click("Fleet");
    browser.shows("(top folder)");
    browser.press("/absent");
    browser.shows("No app matches");
    assert_eq!(
        browser.evaluate("[location.hash, document.activeElement.value, window.loadedOnce]"),
        json!(["#/?q=absent", "absent", true])
    );
    drop(daemon);
    browser.shows("Flotilla is not answering");
    assert_eq!(browser.console_errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "heavy: needs chromedriver; run with --ignored"]
fn an_operator_promotes_a_rollout_and_a_viewer_cannot() {
    let mut world = World::new();
    let browser = Browser::start();
    let web = deployment("web", 1, "app:1");
    give_tokens(&mut world.repo);
    let stages = "stages: [{name: canary, clusterAffinity: {clusterNames: [member1]}}, {name: rest, manual: true}]";
    world.write("rollout.json", &[rollout_policy("web", std::slice::from_ref(&web), stages)]);
    let first = world.deploy(std::slice::from_ref(&web), "");
    let daemon = world.run(&["--listen=127.0.0.1:0"]);
    let site = daemon.site().with_token(OPERATOR);
    site.reaches(&first, "Synced and healthy");
    world.deploy(&[deployment("web", 1, "app:2")], "");

    browser.open(&format!("{}/#/rollouts", site.url));
    browser.fill("token", &format!("{VIEWER}{ENTER}"));
    browser.shows("Awaiting promotion");
    assert_eq!(browser.evaluate("document.querySelectorAll('main button:enabled').length"), 0);
    assert_eq!(
        site.post(
            "rollouts/promote",
            json!({"name": format!("{}/web", world.name), "change": "an earlier one", "stage": "rest"})
        ),
        409
    );
    let change = site.get("rollouts")["items"][0]["change"].clone();
    let promote = |rest: &str| {
        site.post("rollouts/promote", with(json!({"name": format!("{}/web", world.name), "change": change}), rest))
    };
    assert_eq!([promote("stage: ''"), promote("stage: null")], [409, 400], "a retry never opens a gate");
    browser.click("Log out");
    browser.fill("token", &format!("{OPERATOR}{ENTER}"));
    browser.click("Promote to rest");
    browser.shows("go to stage rest?");
    browser.click("Promote to rest");
    browser.shows("Promoted to rest by on-call");
    browser.shows("Complete");
    assert_eq!(image_of(&world.members[2].get(&web)), "app:2");
    assert!(daemon.log().contains("to stage rest who=\"on-call\""));
    assert_eq!(browser.console_errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "heavy: needs chromedriver and gitea; run with --ignored"]
fn people_log_in_at_a_real_oidc_provider_and_get_the_role_of_their_claims() {
    let mut world = World::new();
    let gitea = Gitea::start();
    let browser = Browser::start();
    world.connect_directly();
    let repo = &mut world.repo;
    let address = format!("127.0.0.1:{}", free_port());
    let client = json!({"name": "Flotilla", "confidential_client": true, "redirect_uris": [format!("http://{address}/auth/callback")]});
    let client: Value = serde_json::from_str(&gitea.call(Method::POST, "user/applications/oauth2", client).1).unwrap();
    repo.trust(&gitea.certificate);
    for (name, value) in [
        ("LISTEN", &*address),
        ("OIDC_ISSUER", &gitea.url),
        ("OIDC_CLIENT_ID", client["client_id"].as_str().unwrap()),
        ("OIDC_CLIENT_SECRET", client["client_secret"].as_str().unwrap()),
    ] {
        repo.set_env(&format!("FLOTILLA_{name}"), value);
    }
    let begin = |flags: &[&str]| {
        let daemon = repo.run(flags);
        browser.open("about:blank");
        browser.open(&daemon.site().url);
        browser.click("single sign-on");
        daemon
    };
    let role = || {
        browser.shows("No revision is in force yet");
        browser.evaluate("fetch('/api/v1/session').then((answer) => answer.json())")["caller"].clone()
    };
    let daemon = begin(&["--oidc-operator=sub=1"]);
    browser.fill("user_name", "dev");
    browser.fill("password", &format!("dev-password{ENTER}"));
    browser.click("Authorize");
    assert_eq!(role(), json!({"name": "oidc:1 (dev)", "role": "operator"}));
    let forged = daemon.site().fetch("/auth/callback?code=a&state=b");
    assert!(forged.code == 403 && !forged.headers.contains_key("set-cookie"));
    drop(daemon);

    let daemon = begin(&["--oidc-operator=groups=sre", "--oidc-viewer=*"]);
    assert_eq!(role()["role"], "viewer");
    drop(daemon);
    let daemon = begin(&["--oidc-viewer=groups=sre"]);
    browser.shows("oidc:1 (dev) has no role");
    drop(daemon);

    repo.push("Declare the clusters");
    let daemon = repo.run(&["--oidc-viewer=*", "--cluster-proxy"]);
    daemon.waits_to_say("Synced");
    let token = id_token(repo, &gitea, &browser, &client);
    let ask = |token: &str| {
        let path =
            "/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy/apis/authentication.k8s.io/v1/selfsubjectreviews";
        daemon.site().with_token(token).send(
            Method::POST,
            path,
            &object("authentication.k8s.io/v1", "SelfSubjectReview", "", "").to_string(),
        )
    };
    let who = serde_json::from_str::<Value>(&ask(&token).text).unwrap()["status"]["userInfo"].take();
    assert!(
        who["username"].as_str().unwrap().starts_with("flotilla:oidc:") && who["groups"][0] == "flotilla:viewers",
        "{who}"
    );
    assert_eq!(ask(&format!("{}AAAA", &token[..token.len() - 4])).code, 401);
}

/// Gets one as kubectl's login plugin would, for whoever is logged in at the provider.
fn id_token(repo: &Repo, gitea: &Gitea, browser: &Browser, client: &Value) -> String {
    let id = client["client_id"].as_str().unwrap();
    let secret = client["client_secret"].as_str().unwrap();
    let back = client["redirect_uris"][0].as_str().unwrap();
    let start = format!("{}/login/oauth", gitea.url.trim_end_matches('/'));
    let common = format!("client_id={id}&redirect_uri={back}");
    browser.open(&format!("{start}/authorize?{common}&response_type=code&state=s&scope=openid+email+profile"));
    let code = browser.evaluate("new URLSearchParams(location.search).get('code')");
    let form = format!("{common}&client_secret={secret}&grant_type=authorization_code&code={}", code.as_str().unwrap());
    let answer =
        repo.tool("curl", &["-sS", "--cacert", "../ca.crt", "--data", &form, &format!("{start}/access_token")]);
    serde_json::from_str::<Value>(&answer).unwrap()["id_token"].as_str().expect(&answer).into()
}
