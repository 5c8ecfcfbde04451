//! Who is an operator when no login is set up, and who an ID token's bearer is.

use std::os::unix::fs::PermissionsExt;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Method;

use crate::support::browser::Browser;
use crate::support::http::Server;
use crate::support::process::Daemon;
use crate::support::*;

const LISTEN: &str = "--listen=127.0.0.1:0";

fn role(site: &Site) -> Value {
    site.get("session")["caller"]["role"].take()
}

fn token_of(daemon: &Daemon) -> String {
    std::fs::read_to_string(daemon.token_file().unwrap()).unwrap().trim().into()
}

/// `script` gives it a terminal, and ends it by hanging up.
fn run_on_a_terminal(repo: &mut Repo, flags: &str) -> Daemon {
    repo.set_env("NO_COLOR", "1");
    let command = format!("exec '{}' run {LISTEN} {flags}", env!("CARGO_BIN_EXE_flotilla"));
    let daemon = repo.start("script", &["--quiet", "--flush", "--command", &command, "/dev/null"], "daemon.log");
    daemon.waits_to_say("dashboard is at");
    daemon
}

fn link_of(daemon: &Daemon) -> Option<String> {
    daemon.log().split_whitespace().find(|word| word.contains("#/login?code=")).map(String::from)
}

#[test]
fn with_no_login_everyone_is_a_viewer_and_a_private_file_has_the_operators_token() {
    let repo = Repo::new();
    let daemon = repo.run(&[LISTEN, "--log-level=debug"]);
    let anyone = daemon.site().anonymous();
    for site in [&anyone, &anyone.with_token("a-guess-at-the-token")] {
        assert_eq!(role(site), "viewer");
        assert_eq!(site.fetch("/api/v1/fleet").code, 200);
        assert_eq!(site.fetch("/api/v1/bindings/a/clusters/b/pods/c/log").code, 403);
        for action in ["sync", "prunes/approve", "rollouts/promote", "rollouts/abort"] {
            assert_eq!(site.post(action, json!({})), 403, "{action}");
        }
    }

    let file = daemon.token_file().unwrap();
    let token = token_of(&daemon);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(anyone.with_token(&token).post("sync", json!({})), 200);
    daemon.waits_to_say("who=\"the local operator\"");
    assert!(!daemon.log().contains(&token));
    assert_eq!(link_of(&daemon), None, "a log file gets no link");

    drop(daemon);
    let daemon = repo.run(&[LISTEN]);
    assert_eq!(role(&daemon.site().with_token(&token)), "viewer", "a token ends with its process");
    assert!(daemon.token_file().unwrap() == file || !file.exists());
}

#[test]
fn commands_find_the_token_and_keep_it_from_other_addresses() {
    let repo = Repo::new();
    let daemon = repo.run(&[LISTEN]);
    let url = daemon.site().url;
    for flags in [&["hub-credential"][..], &["hub-credential", "--hub", &url]] {
        assert_eq!(repo.flotilla(flags).exits(0).json()["status"]["token"], token_of(&daemon));
    }
    let other = Repo::new();
    let other_daemon = other.run(&[LISTEN]);
    repo.flotilla(&["hub-credential", "--hub", &other_daemon.site().url]).exits(1).says("FLOTILLA_HUB_TOKEN");
}

#[test]
fn a_terminal_gets_a_link_that_works_once_and_json_logs_get_none() {
    let mut repo = Repo::new();
    let daemon = run_on_a_terminal(&mut repo, "");
    let anyone = daemon.site().anonymous();
    let link = link_of(&daemon).expect("a link is printed");
    let code = link.strip_prefix(&format!("{}/#/login?code=", anyone.url)).unwrap();
    assert!(!daemon.log().contains(&token_of(&daemon)));
    assert_eq!(role(&anyone.with_token(code)), "viewer");
    let follow = || anyone.send(Method::POST, "/auth/link", &json!({"code": code}).to_string());
    let cookie = follow().headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
    assert_eq!(role(&anyone.with("cookie", &cookie)), "operator");
    assert_eq!(follow().code, 401);

    let mut repo = Repo::new();
    assert_eq!(link_of(&run_on_a_terminal(&mut repo, "--log-format=json")), None);
}

#[test]
#[ignore = "heavy: needs chromedriver; run with --ignored"]
fn the_link_logs_a_browser_in_once_and_leaves_the_address_bar() {
    let mut repo = Repo::new();
    let daemon = run_on_a_terminal(&mut repo, "");
    let link = link_of(&daemon).expect("a link is printed");
    let browser = Browser::start();
    browser.open(&link);
    browser.shows("Log out");
    browser.shows("No revision is in force yet");
    assert_eq!(browser.evaluate("location.hash"), "#/login");
    browser.click("Log out");
    browser.shows("Its log names the file");
    browser.open(&link);
    browser.shows("link has been used");
    assert_eq!(browser.console_errors(), [Value::Null; 0]);
}

/// Signs whatever claims a test wants, which no real provider would.
struct Provider {
    server: Server,
    key: Ed25519KeyPair,
}

impl Provider {
    fn start() -> Self {
        let key = Ed25519KeyPair::generate().unwrap();
        let public = BASE64_URL_SAFE_NO_PAD.encode(key.public_key());
        let server = Server::tls(move |request| {
            let issuer = format!("https://{}", request.header("host"));
            let answer = match request.path.as_str() {
                "/keys" => json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "x": public}]}),
                _ => json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")}),
            };
            Some((200, String::new(), answer.to_string().into()))
        });
        Self { server, key }
    }

    fn id_token(&self, subject: &str, username: &str) -> String {
        let expires = jiff::Timestamp::now().as_second() + 3600;
        let claims = json!({"iss": self.server.url(), "aud": "flotilla", "exp": expires, "sub": subject, "preferred_username": username});
        let parts = [json!({"alg": "EdDSA"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let signed = parts.join(".");
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(self.key.sign(signed.as_bytes())))
    }

    fn run_flotilla(&self, repo: &mut Repo, flags: &[&str]) -> Daemon {
        repo.trust(&self.server.certificate);
        repo.set_env("FLOTILLA_OIDC_ISSUER", self.server.url());
        repo.set_env("FLOTILLA_OIDC_CLIENT_ID", "flotilla");
        repo.run(&[&[LISTEN, "--oidc-operator=*"], flags].concat())
    }
}

#[test]
fn an_id_tokens_bearer_is_logged_by_subject() {
    let provider = Provider::start();
    let mut repo = Repo::new();
    let daemon = provider.run_flotilla(&mut repo, &[]);
    let namesake = daemon.site().with_token(&provider.id_token("1002", "alice"));
    assert_eq!(namesake.post("sync", json!({})), 200);
    assert_eq!(namesake.get("history")["items"][0]["who"], "oidc:1002 (alice)");
    daemon.waits_to_say("who=\"oidc:1002 (alice)\"");
}

#[test]
fn an_id_tokens_bearer_is_rate_limited_by_subject() {
    let provider = Provider::start();
    let mut repo = Repo::new();
    let daemon = provider.run_flotilla(&mut repo, &["--request-rate=1"]);
    let site = daemon.site();
    let ask = |subject: &str, username: &str| {
        site.with_token(&provider.id_token(subject, username)).fetch("/api/v1/fleet").code
    };
    eventually("the namesake is refused", || (0..10).any(|_| ask("1002", "alice") == 429));
    // A whole burst, which the namesake's requests would have used up.
    assert_eq!([(); 4].map(|()| ask("1001", "alice")), [200; 4]);
    let mut names = 0..;
    eventually("new names bring no new allowance", || {
        names.by_ref().take(10).any(|number| ask("1003", &format!("name-{number}")) == 429)
    });
}

#[test]
fn no_role_is_granted_by_a_claim_that_people_choose() {
    let repo = Repo::new();
    let refused = repo.flotilla(&["run", "--oidc-operator=preferred_username=alice"]);
    refused.exits(2).says("people can choose that claim");
}
