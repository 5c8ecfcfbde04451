//! Three fresh, real API servers with no controllers, and a client that does nothing but send requests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flotilla::sandbox::{MemberSpec, Sandbox};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::waiting::pause;
use crate::workload::{self, app_name, cluster_name};
use crate::{RUNTIME, settings, usage};

const WRITES_AT_ONCE: usize = 8;
const WARM_UP_APPS: usize = 50;
const WARM_UP_NAMESPACE: &str = "warm-up";
/// The servers renew leases of their own, and pods are other people's.
const NOT_FLOTILLAS: [&str; 2] = ["leases", "pods"];

pub struct Member {
    pub name: String,
    pub process: u32,
    client: reqwest::Client,
    url: String,
    token: String,
}

/// A server-side apply that is ready to send.
pub struct Apply {
    path: String,
    body: String,
}

pub fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (version, namespace) = (text("/apiVersion"), text("/metadata/namespace"));
    let root = if version.contains('/') { "apis" } else { "api" };
    let within = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{version}{within}/{}s/{}", text("/kind").to_lowercase(), text("/metadata/name"))
}

impl Apply {
    pub fn of(object: &Value) -> Self {
        Self { path: format!("{}?fieldManager=benchmark&force=true", path_of(object)), body: object.to_string() }
    }
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub async fn answer(request: RequestBuilder) -> Result<String> {
    let response = request.timeout(settings::get().patience).send().await?;
    let (status, text) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "an API server answered {status}: {text}");
    Ok(text)
}

impl Member {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        answer(self.request(Method::GET, path)).await
    }

    pub async fn apply(&self, applies: Vec<Apply>) -> Result<()> {
        let send = |Apply { path, body }| {
            answer(self.request(Method::PATCH, &path).header("content-type", "application/apply-patch+yaml").body(body))
        };
        stream::iter(applies).map(send).buffer_unordered(WRITES_AT_ONCE).try_for_each(async |_| Ok(())).await
    }
}

pub struct Members {
    pub all: Vec<Member>,
    etcd: u32,
    sandbox: Sandbox,
    _folder: TempDir,
}

impl Members {
    /// Warmed, with the namespaces in place.
    pub fn start(namespaces: &[String]) -> Result<Self> {
        let (folder, names) = (tempfile::tempdir()?, [0, 1, 2].map(cluster_name));
        let specs = names.clone().map(|name| MemberSpec { name, nodes: 0 });
        let sandbox = RUNTIME.block_on(Sandbox::start(folder.path(), &specs))?;
        let authority = reqwest::Certificate::from_pem(&std::fs::read(sandbox.ca_file())?)?;
        let client = reqwest::Client::builder().tls_certs_only([authority]).no_proxy().http1_only().build()?;
        let member = |name: String| {
            let (url, token) = (sandbox.url(&name)?, sandbox.token().into());
            let port = url.rsplit(':').next().unwrap_or_default();
            let process = usage::child_with(&format!("--secure-port={port}"))?;
            Ok(Member { name, process, client: client.clone(), url, token })
        };
        let all = names.into_iter().map(member).collect::<Result<_>>()?;
        let members = Self { all, etcd: usage::child_with("--data-dir=etcd")?, sandbox, _folder: folder };
        members.warm_up(namespaces)?;
        Ok(members)
    }

    /// Servers build their schemas at first use, and stay busy for a while after they are ready.
    fn warm_up(&self, namespaces: &[String]) -> Result<()> {
        let names = namespaces.iter().map(String::as_str).chain([WARM_UP_NAMESPACE]);
        self.apply_everywhere(&names.map(namespace).collect::<Vec<_>>())?;
        let mut objects = Vec::new();
        for name in (0..WARM_UP_APPS).map(app_name) {
            let text = workload::templates(&name, WARM_UP_NAMESPACE, &name, &workload::first_image());
            for document in serde_yaml::Deserializer::from_str(&text) {
                objects.push(Value::deserialize(document)?);
            }
        }
        self.apply_everywhere(&objects)?;
        for path in ["/apis", "/openapi/v3/api/v1", "/openapi/v3/apis/apps/v1"] {
            self.get_from_each(path)?;
        }
        let (start, glance) = (Instant::now(), Duration::from_millis(500));
        loop {
            let before = self.cpu()?;
            pause(glance)?;
            if self.cpu()? - before < glance / 5 || start.elapsed() > Duration::from_secs(15) {
                return Ok(());
            }
        }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.sandbox.kubeconfig()
    }

    /// The floor: each member gets its own list, all members at once.
    pub fn apply(&self, applies: Vec<Vec<Apply>>) -> Result<()> {
        RUNTIME.block_on(try_join_all(self.all.iter().zip(applies).map(|(member, own)| member.apply(own)))).map(drop)
    }

    pub fn apply_everywhere(&self, objects: &[Value]) -> Result<()> {
        self.apply(self.all.iter().map(|_| objects.iter().map(Apply::of).collect()).collect())
    }

    fn get_from_each(&self, path: &str) -> Result<Vec<String>> {
        RUNTIME.block_on(try_join_all(self.all.iter().map(|member| member.get(path))))
    }

    /// Of the API servers, without etcd.
    pub fn cpu(&self) -> Result<Duration> {
        self.all.iter().map(|member| usage::cpu(member.process)).sum()
    }

    pub fn etcd_cpu(&self) -> Result<Duration> {
        usage::cpu(self.etcd)
    }

    /// Requests to write, by the servers' own count, also those that were refused or changed nothing.
    pub fn writes(&self) -> Result<Writes> {
        let mut by_resource = BTreeMap::new();
        for metrics in self.get_from_each("/metrics")? {
            for line in metrics.lines().filter(|line| line.starts_with("apiserver_request_total{")) {
                let label = |name| line.split(&format!(",{name}=\"")).nth(1)?.split('"').next();
                let (verb, resource) = label("verb").zip(label("resource")).context("the metrics have changed")?;
                if !["GET", "LIST", "WATCH"].contains(&verb) && !NOT_FLOTILLAS.contains(&resource) {
                    let requests: f64 = line.rsplit(' ').next().unwrap_or_default().parse()?;
                    *by_resource.entry(resource.to_owned()).or_default() += requests as usize;
                }
            }
        }
        ensure!(!by_resource.is_empty(), "the metrics do not show the warm-up's writes");
        Ok(Writes(by_resource))
    }
}

pub struct Writes(BTreeMap<String, usize>);

impl Writes {
    pub fn since(mut self, earlier: &Self) -> Self {
        self.0.iter_mut().for_each(|(resource, count)| *count -= earlier.0.get(resource).unwrap_or(&0));
        self.0.retain(|_, count| *count > 0);
        self
    }

    pub fn are_none(&self) -> bool {
        self.0.is_empty()
    }
}

impl std::fmt::Display for Writes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} writes", crate::table::count(self.0.values().sum()))?;
        let resources: Vec<_> = self.0.keys().map(String::as_str).collect();
        if self.are_none() { Ok(()) } else { write!(formatter, " ({})", resources.join(", ")) }
    }
}
