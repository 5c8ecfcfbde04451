//! The API servers that all tests share, and an administrator's client for each.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use flotilla::sandbox::{MemberSpec, Sandbox};
use flotilla_system::http::trusting_only;
use reqwest::Method;
use serde_json::{Value, json};

use super::http::client_builder;
use super::manifests::{fields, is_namespaced};
use super::runtime::RUNTIME;

/// With 3, 2 and 2 nodes of 4 CPUs.
pub const MEMBERS: [&str; 3] = ["member1", "member2", "member3"];

pub static SANDBOX: LazyLock<Mutex<Sandbox>> = LazyLock::new(|| {
    let members = MEMBERS.into_iter().zip([3, 2, 2]).map(|(name, nodes)| MemberSpec { name: name.into(), nodes });
    Mutex::new(RUNTIME.block_on(Sandbox::start(&fresh_folder(), &members.collect::<Vec<_>>())).unwrap())
});

/// A static is never dropped, so each run clears away the folders of runs that have ended.
fn fresh_folder() -> PathBuf {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sandboxes");
    for old in root.read_dir().into_iter().flatten().flatten() {
        if !Path::new("/proc").join(old.file_name()).exists() {
            let _ = std::fs::remove_dir_all(old.path());
        }
    }
    root.join(std::process::id().to_string())
}

/// A client for one API server. A parameter called `like` is any object with the wanted kind and name, and one called
/// `manager` is the field manager that the server records for a write.
#[derive(Clone)]
pub struct Member {
    pub client: reqwest::Client,
    pub url: String,
    pub token: String,
    pub namespace: String,
}

impl Member {
    pub fn new(url: String, authority: &Path, token: &str, namespace: &str) -> Self {
        let authority = std::fs::read(authority).unwrap();
        let client = trusting_only(client_builder(), &authority).unwrap().http1_only().build().unwrap();
        Self { client, url, token: token.into(), namespace: namespace.into() }
    }

    pub fn call(&self, method: Method, path: &str, content_type: &str, body: &Value) -> (u16, Value) {
        let mut request = self
            .client
            .request(method.clone(), format!("{}{path}", self.url))
            .bearer_auth(&self.token)
            .timeout(std::time::Duration::from_secs(60));
        if method != Method::GET {
            request = request.header("content-type", content_type).body(body.to_string());
        }
        RUNTIME.block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.json().await.unwrap_or_default())
        })
    }

    fn collection(&self, like: &Value) -> String {
        let api_version = like["apiVersion"].as_str().unwrap();
        let kind = like["kind"].as_str().unwrap();
        let plural = match kind.to_lowercase() {
            name if name.ends_with("ss") => name + "es",
            name if name.ends_with("cy") => name.replace("policy", "policies"),
            name => name + "s",
        };
        let within = if is_namespaced(kind) { format!("/namespaces/{}", self.namespace) } else { String::new() };
        let root = if api_version.contains('/') { "apis" } else { "api" };
        format!("/{root}/{api_version}{within}/{plural}")
    }

    fn path(&self, like: &Value) -> String {
        format!("{}/{}", self.collection(like), like["metadata"]["name"].as_str().unwrap())
    }

    /// The live object with the same kind and name, or null.
    pub fn get(&self, like: &Value) -> Value {
        match self.call(Method::GET, &self.path(like), "", &Value::Null) {
            (200, object) => object,
            (404, _) => Value::Null,
            other => panic!("{other:?}"),
        }
    }

    /// Whether the object exists and is not being deleted.
    pub fn has(&self, like: &Value) -> bool {
        let live = self.get(like);
        !live.is_null() && live["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn list(&self, like: &Value) -> Vec<Value> {
        self.call(Method::GET, &self.collection(like), "", &Value::Null).1["items"].as_array().unwrap().clone()
    }

    pub fn try_create(&self, manager: &str, object: &Value) -> (u16, Value) {
        self.call(
            Method::POST,
            &format!("{}?fieldManager={manager}", self.collection(object)),
            "application/json",
            object,
        )
    }

    #[track_caller]
    pub fn create(&self, manager: &str, object: &Value) -> Value {
        let (code, created) = self.try_create(manager, object);
        assert_eq!(code, 201, "{created}");
        created
    }

    pub fn apply(&self, manager: &str, object: &Value) -> Value {
        let (code, applied) = self.call(
            Method::PATCH,
            &format!("{}?fieldManager={manager}", self.path(object)),
            "application/apply-patch+yaml",
            object,
        );
        assert!(code < 300, "{applied}");
        applied
    }

    pub fn try_patch(&self, manager: &str, like: &Value, subresource: &str, changes: &str) -> (u16, Value) {
        let path = format!("{}{subresource}?fieldManager={manager}", self.path(like));
        self.call(Method::PATCH, &path, "application/merge-patch+json", &fields(changes))
    }

    #[track_caller]
    pub fn patch(&self, manager: &str, like: &Value, subresource: &str, changes: &str) {
        let (code, patched) = self.try_patch(manager, like, subresource, changes);
        assert_eq!(code, 200, "{patched}");
    }

    #[track_caller]
    pub fn edit(&self, like: &Value, changes: &str) {
        self.patch("kubectl-edit", like, "", changes);
    }

    pub fn delete(&self, like: &Value) {
        self.call(Method::DELETE, &self.path(like), "application/json", &json!({"propagationPolicy": "Background"}));
    }
}
