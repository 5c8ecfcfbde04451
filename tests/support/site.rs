//! A client for a running Flotilla's HTTP API.

use reqwest::Method;
use serde_json::Value;

use super::http::client_builder;
use super::runtime::RUNTIME;
use super::waiting::eventually;

#[derive(Clone)]
pub struct Site {
    /// With no slash at its end.
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
    pub client: reqwest::Client,
}

pub struct Reply {
    pub code: u16,
    pub headers: reqwest::header::HeaderMap,
    pub text: String,
}

impl Site {
    pub fn new(url: &str) -> Self {
        let client = client_builder().build().unwrap();
        Self { url: url.trim_end_matches('/').into(), headers: Vec::new(), client }
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut site = self.clone();
        site.headers.retain(|(other, _)| *other != name);
        site.headers.push((name, value.into()));
        site
    }

    pub fn anonymous(&self) -> Self {
        Self { headers: Vec::new(), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    /// An event stream's text is its first event.
    pub fn send(&self, method: Method, path: &str, body: &str) -> Reply {
        let mut request = self
            .client
            .request(method, format!("{}{path}", self.url))
            .header("content-type", "application/json")
            .body(body.to_owned());
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        RUNTIME.block_on(async {
            let mut response = request.send().await.unwrap();
            let code = response.status().as_u16();
            let headers = response.headers().clone();
            let is_event_stream = headers.get("content-type").is_some_and(|kind| kind == "text/event-stream");
            let text = if is_event_stream {
                String::from_utf8(response.chunk().await.unwrap().unwrap().into()).unwrap()
            } else {
                response.text().await.unwrap()
            };
            Reply { code, headers, text }
        })
    }

    pub fn fetch(&self, path: &str) -> Reply {
        self.send(Method::GET, path, "")
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        let reply = self.fetch(&format!("/api/v1/{route}"));
        assert_eq!(reply.code, 200, "{route}: {}", reply.text);
        serde_json::from_str(&reply.text).unwrap()
    }

    pub fn post(&self, route: &str, body: Value) -> u16 {
        self.send(Method::POST, &format!("/api/v1/{route}"), &body.to_string()).code
    }

    /// Waits until `commit` is active and the fleet is in `state`.
    #[track_caller]
    pub fn reaches(&self, commit: &str, state: &str) {
        eventually(&format!("the fleet is {state}"), || {
            let fleet = self.get("fleet");
            fleet["revision"] == commit && fleet["state"] == state
        });
    }

    /// The route of the template whose title has these words.
    pub fn binding(&self, words: &str) -> String {
        format!("bindings/{}", self.get(&format!("bindings?q={words}"))["items"][0]["id"].as_str().unwrap())
    }
}
