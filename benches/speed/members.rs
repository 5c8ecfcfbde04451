//! Three fresh, real API servers with no controllers, and a client that does nothing but send requests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flotilla::sandbox::{MemberSpec, Sandbox};
use flotilla_system::http::{client_builder, trusting_only};
use futures::{StreamExt, future::try_join_all, stream};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::runtime::RUNTIME;
use crate::waiting::pause;
use crate::workload::{self, app_name, cluster_name};
use crate::{settings, usage};

const WRITES_AT_ONCE: usize = 8;
const WARM_UP_APPS: usize = 50;
const WARM_UP_NAMESPACE: &str = "warm-up";
/// The servers renew leases of their own, and pods are other people's.
const UNCOUNTED_RESOURCES: [&str; 2] = ["leases", "pods"];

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
    let version = text("/apiVersion");
    let namespace = text("/metadata/namespace");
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

/// Sends a request and returns the body of its answer, which must be a success.
pub async fn answer(request: RequestBuilder) -> Result<String> {
    let response = request.timeout(settings::get().timeout).send().await?;
    let status = response.status();
    let text = response.text().await?;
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
        let mut answers = stream::iter(applies).map(send).buffer_unordered(WRITES_AT_ONCE);
        while let Some(answer) = answers.next().await {
            answer?;
        }
        Ok(())
    }
}

pub struct Members {
    pub all: Vec<Member>,
    etcd: u32,
    sandbox: Sandbox,
    _folder: TempDir,
}

impl Members {
    /// Returns once the servers are warmed up and have the namespaces.
    pub fn start(namespaces: &[String]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let names = [0, 1, 2].map(cluster_name);
        let specs = names.clone().map(|name| MemberSpec { name, nodes: 0 });
        let sandbox = RUNTIME.block_on(Sandbox::start(folder.path(), &specs))?;
        // An API server names a write's field manager after the user agent, and these writes are not Flotilla's.
        let builder = client_builder().user_agent("benchmark").no_proxy().http1_only();
        let client = trusting_only(builder, &std::fs::read(sandbox.ca_file())?)?.build()?;
        let member = |name: String| {
            let url = sandbox.url(&name)?;
            let token = sandbox.token().into();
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
        self.wait_until_quiet()
    }

    /// Waits until the servers take under a fifth of a core, or for 15 seconds.
    fn wait_until_quiet(&self) -> Result<()> {
        let start = Instant::now();
        let interval = Duration::from_millis(500);
        loop {
            let before = self.cpu()?;
            pause(interval)?;
            if self.cpu()? - before < interval / 5 || start.elapsed() > Duration::from_secs(15) {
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

    /// The CPU time of the API servers, without etcd.
    pub fn cpu(&self) -> Result<Duration> {
        self.all.iter().map(|member| usage::cpu(member.process)).sum()
    }

    pub fn etcd_cpu(&self) -> Result<Duration> {
        usage::cpu(self.etcd)
    }

    /// Requests to write, by the servers' own count, also those that were refused or changed nothing.
    /// The writer record's upkeep is left out. The count cannot tell it from an inventory's update, so those are read.
    pub fn writes(&self) -> Result<Writes> {
        let mut by_resource = BTreeMap::new();
        for metrics in self.get_from_each("/metrics")? {
            for line in metrics.lines().filter(|line| line.starts_with("apiserver_request_total{")) {
                let label = |name| line.split(&format!(",{name}=\"")).nth(1)?.split('"').next();
                let (verb, resource) = label("verb").zip(label("resource")).context("the metrics have changed")?;
                let is_record = (verb, resource) == ("PUT", "configmaps");
                let is_read = ["GET", "LIST", "WATCH"].contains(&verb);
                if !is_read && !UNCOUNTED_RESOURCES.contains(&resource) && !is_record {
                    let requests: f64 = line.rsplit(' ').next().unwrap_or_default().parse()?;
                    *by_resource.entry(resource.to_owned()).or_default() += requests as usize;
                }
            }
        }
        ensure!(!by_resource.is_empty(), "the metrics do not show the warm-up's writes");
        let inventories =
            self.get_from_each("/api/v1/namespaces/kube-system/configmaps/flotilla-record-inventory-default")?;
        Ok(Writes { by_resource, inventories })
    }
}

pub struct Writes {
    by_resource: BTreeMap<String, usize>,
    inventories: Vec<String>,
}

impl Writes {
    pub fn since(mut self, earlier: &Self) -> Self {
        for (resource, count) in &mut self.by_resource {
            *count -= earlier.by_resource.get(resource).unwrap_or(&0);
        }
        let changed = self.inventories.iter().zip(&earlier.inventories).filter(|(now, then)| now != then).count();
        self.by_resource.insert("inventories".into(), changed);
        self.by_resource.retain(|_, count| *count > 0);
        self
    }

    pub fn are_none(&self) -> bool {
        self.by_resource.is_empty()
    }
}

impl std::fmt::Display for Writes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} writes", crate::table::count(self.by_resource.values().sum()))?;
        let resources: Vec<_> = self.by_resource.keys().map(String::as_str).collect();
        if self.are_none() { Ok(()) } else { write!(formatter, " ({})", resources.join(", ")) }
    }
}
