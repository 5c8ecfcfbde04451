//! Headless Chromium, driven through ChromeDriver.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use reqwest::Method;
use serde_json::{Value, json};

use super::http::{free_port, wait_for_listener};
use super::process::is_root;
use super::site::Site;
use super::waiting::eventually;

pub struct Browser {
    driver: Child,
    session: Site,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let port = free_port();
        let profile = tempfile::tempdir().unwrap();
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={port}")).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
        let driver = driver.spawn().expect("this test needs `chromedriver` and Chromium on PATH");
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
                     --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1300,900";
        let mut flags: Vec<_> = flags.split_whitespace().map(String::from).collect();
        flags.extend([
            format!("--user-data-dir={}", profile.path().display()),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into(),
        ]);
        if is_root() {
            // Chromium refuses to start as root otherwise.
            flags.push("--no-sandbox".into());
        }
        let mut browser =
            Self { driver, session: Site::new(&format!("http://127.0.0.1:{port}/session")), _profile: profile };
        wait_for_listener("ChromeDriver", port);
        let wanted = json!({"acceptInsecureCerts": true, "goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let started = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session.url += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.session.send(Method::POST, path, &body.to_string());
        if reply.code != 200 {
            return Err(reply.text);
        }
        Ok(serde_json::from_str::<Value>(&reply.text).unwrap()["value"].take())
    }

    pub fn open(&self, url: &str) {
        self.command("/url", json!({"url": url})).unwrap();
    }

    /// Null while a page is loading.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn shows(&self, words: &str) {
        eventually(&format!("the page shows {words:?}"), || self.text().contains(words));
    }

    #[track_caller]
    fn act(&self, xpath: &str, verb: &str, body: Value) {
        eventually(&format!("{xpath} takes a {verb}"), || {
            let found = self.command("/element", json!({"using": "xpath", "value": xpath})).ok();
            let id = found.and_then(|found| Some(found.as_object()?.values().next()?.as_str()?.to_owned()));
            id.is_some_and(|id| self.command(&format!("/element/{id}/{verb}"), body.clone()).is_ok())
        });
    }

    /// Clicks the first link or button with these words, in the open dialog if there is one.
    #[track_caller]
    pub fn click(&self, words: &str) {
        let xpath = format!(
            "(//*[self::a or self::button or self::summary][contains(., '{words}')][not(@disabled)][ancestor::dialog[@open] or not(//dialog[@open])])[1]"
        );
        self.act(&xpath, "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, field: &str, text: &str) {
        self.act(&format!("//input[@name='{field}' or @data-param='{field}']"), "value", json!({"text": text}));
    }

    /// Sends keys to whatever has the focus.
    pub fn press(&self, keys: &str) {
        let actions: Vec<_> =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))).collect();
        self.command("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]})).unwrap();
    }

    /// Script errors and violations of the content security policy.
    pub fn console_errors(&self) -> Vec<Value> {
        let log = self.command("/se/log", json!({"type": "browser"})).unwrap();
        log.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["level"] == "SEVERE" && entry["source"] != "network")
            .cloned()
            .collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the page:\n{}", self.text());
        }
        // SAFETY: the driver is ours and not reaped yet, so its id still names the group that it leads.
        unsafe { libc::kill(-(self.driver.id() as i32), libc::SIGKILL) };
        let _ = self.driver.wait();
    }
}
