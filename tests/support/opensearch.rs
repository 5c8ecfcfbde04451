//! A real OpenSearch on loopback, which keeps its data and its port across a restart.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use reqwest::Method;
use serde_json::Value;

use super::http::{free_port, wait_for_listener};
use super::process::unprivileged_id;
use super::site::Site;

pub struct OpenSearch {
    pub site: Site,
    port: u16,
    folder: tempfile::TempDir,
    process: Option<Child>,
}

fn prefix() -> PathBuf {
    std::env::var_os("OPENSEARCH_PREFIX").expect("set OPENSEARCH_PREFIX to a conda environment with opensearch").into()
}

impl OpenSearch {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = free_port();
        let succeeds = |program: &str, arguments: [&Path; 3]| {
            assert!(Command::new(program).args(arguments).status().unwrap().success())
        };
        // OpenSearch writes into its installation, so it runs from a copy.
        succeeds("cp", ["-rL".as_ref(), &prefix().join("libexec/opensearch"), &folder.path().join("home")]);
        if let Some(id) = unprivileged_id() {
            succeeds("chown", ["-R".as_ref(), id.to_string().as_ref(), folder.path()]);
        }
        let mut search = Self { site: Site::new(&format!("http://127.0.0.1:{port}")), port, folder, process: None };
        search.resume();
        search
    }

    pub fn resume(&mut self) {
        let settings = format!(
            "-Ediscovery.type=single-node -Enetwork.host=127.0.0.1 -Ehttp.port={} -Etransport.port={} \
             -Ecluster.routing.allocation.disk.threshold_enabled=false",
            self.port,
            free_port()
        );
        let mut command = Command::new(self.folder.path().join("home/bin/opensearch"));
        command.args(settings.split(' ')).current_dir(self.folder.path()).stdout(Stdio::null());
        command
            .env("OPENSEARCH_JAVA_HOME", prefix().join("lib/jvm"))
            .env("OPENSEARCH_JAVA_OPTS", "-Xms256m -Xmx256m -XX:TieredStopAtLevel=1");
        if let Some(id) = unprivileged_id() {
            command.uid(id).gid(id);
        }
        self.process = Some(command.spawn().unwrap());
        wait_for_listener("OpenSearch", self.port);
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub fn documents(&self, index: &str, query: &str) -> Vec<Value> {
        self.site.send(Method::POST, &format!("/{index}/_refresh"), "");
        let reply: Value =
            serde_json::from_str(&self.site.fetch(&format!("/{index}/_search?size=5000&q={query}")).text).unwrap();
        reply["hits"]["hits"].as_array().into_iter().flatten().map(|hit| hit["_source"].clone()).collect()
    }
}

impl Drop for OpenSearch {
    fn drop(&mut self) {
        self.stop();
    }
}
