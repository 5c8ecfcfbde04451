//! A client for Karmada's interpreter webhook protocol.
//!
//! Takes a [`Request`], and returns the webhook's answer in the shape that a Lua script would give. Only an address on
//! the operator's allow-list is called, and the size of the answer and of the patched object is limited.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::allow_list::AllowList;
use flotilla_core::api::interpreter::{Operation, Webhook};
use flotilla_core::interpret::Request;
use flotilla_core::json::{self, Operator, text};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::http::{self, BodyError};

const CONCURRENT_CALLS: usize = 8;
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
/// Twice the largest object that an API server stores, allowing for base64.
const REPLY_LIMIT: usize = 8 << 20;
const PATCHED_DEPTH_LIMIT: usize = 100;

pub struct WebhookClient {
    /// If the webhook cannot be used, every call fails with this error.
    endpoint: Result<Endpoint, String>,
    permits: Semaphore,
}

impl WebhookClient {
    pub fn new(hook: &Webhook, allowed: &AllowList) -> Self {
        Self {
            endpoint: Endpoint::new(hook, allowed).map_err(|error| format!("{error:#}")),
            permits: Semaphore::new(CONCURRENT_CALLS),
        }
    }

    pub async fn call(&self, request: &Request) -> Result<Value, String> {
        let endpoint = self.endpoint.as_ref().map_err(String::clone)?;
        let _permit = self.permits.acquire().await;
        match endpoint.call(request).await {
            Ok(answer) => Ok(answer),
            Err(error) if is_timeout(&error) => Err("no answer within timeoutSeconds".into()),
            Err(error) => Err(format!("{error:#}")),
        }
    }
}

fn is_timeout(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(reqwest::Error::is_timeout)
        || error.downcast_ref().is_some_and(BodyError::is_timeout)
}

struct Endpoint {
    client: reqwest::Client,
    url: url::Url,
}

impl Endpoint {
    fn new(hook: &Webhook, allowed: &AllowList) -> Result<Self> {
        let url = hook.client_config.url().context("it has no address")?;
        ensure!(allowed.allows(&url), "the operator has not allowed its address; pass --allow-endpoint {url}");
        let timeout = Duration::from_secs(hook.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS));
        // `timeoutSeconds` is the only deadline, also where it is longer than the usual one for connecting.
        let mut builder = http::client_builder().timeout(timeout).connect_timeout(timeout);
        let bundle = hook.client_config.ca_bundle().unwrap_or_default();
        if !bundle.is_empty() {
            let authorities = reqwest::Certificate::from_pem_bundle(&bundle).context("caBundle is not PEM")?;
            builder = builder.tls_certs_only(authorities);
        }
        Ok(Self { client: builder.build()?, url })
    }

    async fn call(&self, request: &Request) -> Result<Value> {
        let uid = Uuid::new_v4().to_string();
        let response = self.client.post(self.url.clone()).json(&request_body(&uid, request)).send().await?;
        ensure!(response.status().is_success(), "it answered HTTP {}", response.status());
        let bytes = match http::read_limited(response, REPLY_LIMIT).await {
            Err(BodyError::TooLarge(limit)) => bail!("its answer is larger than {} MiB", limit >> 20),
            other => other?,
        };
        let body: Value = serde_json::from_slice(&bytes).map_err(|_| anyhow!("its answer is not JSON"))?;
        let reply = &body["response"];
        ensure!(reply["uid"] == uid, "its answer does not carry the request's uid");
        ensure!(reply["successful"] == true, "it refused: {}", text(&reply["status"]["message"]));
        answer_from(request, reply)
    }
}

/// Karmada's `ResourceInterpreterContext`.
fn request_body(uid: &str, request: &Request) -> Value {
    let Request { operation, object, argument } = request;
    let api_version = text(&object["apiVersion"]);
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let mut body = json!({
        "uid": uid,
        "kind": {"group": group, "version": version, "kind": object["kind"]},
        "name": text(&object["metadata"]["name"]),
        "namespace": text(&object["metadata"]["namespace"]),
        "operation": operation,
        "object": object,
        "replicas": 0,
    });
    match operation {
        Operation::Retain => body["observedObject"] = argument.clone(),
        Operation::ReviseReplica => body["replicas"] = argument.clone(),
        Operation::AggregateStatus => body["aggregatedStatus"] = argument.clone(),
        _ => {}
    }
    json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterContext", "request": body})
}

/// Gives the fields of the reply the names that a Lua script's results have.
fn answer_from(request: &Request, reply: &Value) -> Result<Value> {
    let Request { operation, object, .. } = request;
    Ok(match operation {
        Operation::InterpretReplica => json!({"replica": reply["replicas"], "requires": reply["replicaRequirements"]}),
        Operation::InterpretComponent => json!({"components": reply["components"]}),
        Operation::ReviseReplica => json!({"revised": patched(object, reply)?}),
        Operation::Retain => json!({"retained": patched(object, reply)?}),
        Operation::AggregateStatus => json!({"aggregatedStatus": patched(object, reply)?}),
        Operation::InterpretStatus => json!({"status": reply.get("rawStatus").context("its answer has no rawStatus")?}),
        Operation::InterpretHealth => json!({"healthy": reply["healthy"]}),
        Operation::InterpretDependency => json!({"dependencies": reply["dependencies"]}),
    })
}

/// Applies the reply's JSON Patch with [`json::patch`], as override policies do. Unlike the json-patch crate, that
/// counts a negative index from the end of a list.
fn patched(object: &Value, reply: &Value) -> Result<Value> {
    let mut object = object.clone();
    let steps: Vec<Value> = match (text(&reply["patch"]), text(&reply["patchType"])) {
        ("", "") => return Ok(object),
        (patch, "JSONPatch") => {
            serde_json::from_slice(&BASE64_STANDARD.decode(patch)?).context("its patch is not a JSON patch")?
        }
        _ => bail!("its patch needs `patchType: JSONPatch`"),
    };
    // `copy` can double a document at each step.
    let mut copy_budget = REPLY_LIMIT;
    for step in &steps {
        let path = text(&step["path"]);
        let value = step["value"].clone();
        match text(&step["op"]) {
            "add" => json::patch(&mut object, Operator::Add, path, value)?,
            "remove" => json::patch(&mut object, Operator::Remove, path, value)?,
            "replace" => json::patch(&mut object, Operator::Replace, path, value)?,
            "test" => ensure!(object.pointer(path) == Some(&value), "its patch's test of `{path}` fails"),
            op @ ("copy" | "move") => {
                let from = text(&step["from"]);
                let value = object.pointer(from).with_context(|| format!("`{from}` does not exist"))?.clone();
                copy_budget = copy_budget.checked_sub(value.to_string().len()).context("its patch copies too much")?;
                if op == "move" {
                    json::patch(&mut object, Operator::Remove, from, Value::Null)?;
                }
                json::patch(&mut object, Operator::Add, path, value)?;
            }
            other => bail!("its patch has the unknown operation `{other}`"),
        }
        ensure!(json::depth(&object) <= PATCHED_DEPTH_LIMIT, "its patch nests too deeply");
    }
    Ok(object)
}
