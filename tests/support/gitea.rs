//! A real Gitea on HTTPS, with the user `dev`: a Git server, a forge and an OCI registry.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use flotilla_system::http::trusting_only;
use reqwest::{Method, redirect};
use serde_json::{Value, json};

use super::http::{client_builder, free_port, wait_for_listener};
use super::process::unprivileged_id;
use super::repo::Repo;
use super::runtime::RUNTIME;

const SETTINGS_FILE: &str = "app.ini";

pub struct Gitea {
    pub url: String,
    pub token: String,
    /// Self-signed, so clients take it as their authority.
    pub certificate: String,
    process: std::process::Child,
    _home: tempfile::TempDir,
}

/// `arguments` are split at spaces.
fn gitea_command(home: &Path, arguments: &str) -> Command {
    let mut command = Command::new("gitea");
    command.args(arguments.split(' ')).arg("-w").arg(home).arg("-c").arg(home.join(SETTINGS_FILE));
    command.current_dir(home).env("HOME", home);
    if let Some(id) = unprivileged_id() {
        command.uid(id).gid(id).env("USER", "nobody");
    }
    command
}

fn output_of(mut command: Command) -> String {
    let output = command.output().expect("this test needs `gitea` on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Gitea {
    pub fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let port = free_port();
        let url = format!("https://127.0.0.1:{port}");
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificate = made.cert.pem();
        let folder = home.path().display();
        let settings = format!(
            "[server]\nPROTOCOL=https\nCERT_FILE={folder}/tls.pem\nKEY_FILE={folder}/tls.pem\n\
             HTTP_ADDR=127.0.0.1\nHTTP_PORT={port}\nROOT_URL={url}/\nDISABLE_SSH=true\nOFFLINE_MODE=true\n[database]\nDB_TYPE=sqlite3\n\
             [webhook]\nALLOWED_HOST_LIST=loopback\n[security]\nINSTALL_LOCK=true\n[cron.update_checker]\nENABLED=false\n[picture]\nDISABLE_GRAVATAR=true\nENABLE_FEDERATED_AVATAR=false\n"
        );
        let file = home.path().join(SETTINGS_FILE);
        std::fs::write(&file, settings).unwrap();
        std::fs::write(home.path().join("tls.pem"), certificate.clone() + &made.signing_key.serialize_pem()).unwrap();
        for path in [home.path(), &file] {
            std::os::unix::fs::chown(path, unprivileged_id(), unprivileged_id()).unwrap();
        }
        let run = |arguments| output_of(gitea_command(home.path(), arguments));
        run("migrate");
        run(
            "admin user create --username dev --password dev-password --email dev@example.com --admin --must-change-password=false",
        );
        let token = run(
            "admin user generate-access-token -u dev --scopes write:user,write:repository,write:issue,write:package --raw",
        );
        let process = gitea_command(home.path(), "web").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let started = Self { url, token, certificate, process, _home: home };
        wait_for_listener("Gitea", port);
        started
    }

    /// Makes a new private repository the remote of `repo`. Only `git` is told to trust the server.
    pub fn host(&self, repo: &mut Repo, name: &str) {
        assert_eq!(self.call(Method::POST, "user/repos", json!({"name": name, "private": true})).0, 201);
        repo.address = format!("{}/dev/{name}.git", self.url);
        std::fs::write(repo.path("gitea.crt"), &self.certificate).unwrap();
        repo.set_env("GIT_SSL_CAINFO", repo.path("gitea.crt"));
        repo.set_env("FLOTILLA_GIT_TOKEN", &self.token);
        repo.git(&["remote", "set-url", "origin", &repo.address.replace("://", &format!("://dev:{}@", self.token))]);
    }

    pub fn call(&self, method: Method, path: &str, body: Value) -> (u16, String) {
        let builder = trusting_only(client_builder(), self.certificate.as_bytes()).unwrap();
        let client = builder.redirect(redirect::Policy::default()).build().unwrap();
        let request =
            client.request(method, format!("{}/api/v1/{path}", self.url)).bearer_auth(&self.token).json(&body);
        RUNTIME.block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.call(Method::GET, path, Value::Null).1).unwrap()
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
