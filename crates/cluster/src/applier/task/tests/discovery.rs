//! The APIs that the in-memory member serves.
//!
//! Only `Discovery::run` can make a `Discovery`, so it is run once, against canned answers over an in-memory tunnel.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use axum::body::Body;
use flotilla_core::api::cluster::{Cluster, ClusterSpec, SyncMode};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::client::discovery::Discovery;
use crate::client::tunnel::{self, Pipe, Tunnel};
use crate::client::{Access, Api};

/// Of the core API group. All but Namespace are namespaced.
pub const KINDS: [&str; 4] = ["ConfigMap", "Namespace", "Pod", "Service"];

pub static DISCOVERY: LazyLock<Arc<Discovery>> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    Arc::new(runtime.block_on(discover()))
});

fn answer(path: &str) -> Value {
    match path {
        "/api" => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        "/apis" => json!({"kind": "APIGroupList", "groups": []}),
        "/api/v1" => {
            let resources = KINDS.map(|kind| {
                let singular = kind.to_lowercase();
                let plural = format!("{singular}s");
                let namespaced = kind != "Namespace";
                json!({"name": plural, "singularName": singular, "kind": kind, "namespaced": namespaced, "verbs": []})
            });
            json!({"kind": "APIResourceList", "groupVersion": "v1", "resources": resources})
        }
        "/version" => json!({"gitVersion": "v1.34.0"}),
        _ => json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system", "uid": "id"}}),
    }
}

async fn discover() -> Discovery {
    let (hub_end, agent_end) = upgraded_pair().await;
    let (opened, mut streams) = mpsc::channel(16);
    tokio::spawn(tunnel::accept(agent_end, opened));
    tokio::spawn(async move {
        while let Some((_, stream)) = streams.recv().await {
            let service = service_fn(|request: Request<Incoming>| {
                let body = Body::from(answer(request.uri().path()).to_string());
                std::future::ready(Ok::<_, Infallible>(Response::new(body)))
            });
            tokio::spawn(Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    let spec = ClusterSpec { sync_mode: Some(SyncMode::Pull), ..ClusterSpec::default() };
    let cluster = Arc::new(Cluster { spec, ..Cluster::default() });
    let api = Api::for_reconciler(cluster, Arc::new(Access::with(Default::default())));
    let tunnel = Tunnel::over(hub_end, "id".into()).await.unwrap();
    api.tunnel_slot().unwrap().send_replace(Some(Arc::new(tunnel)));
    Discovery::run(&api, &Discovery::default()).await.unwrap()
}

async fn upgraded_pair() -> (Pipe, Pipe) {
    let (client_end, server_end) = tokio::io::duplex(4096);
    let (upgrade_sender, mut upgrades) = mpsc::channel(1);
    let service = service_fn(move |request: Request<Incoming>| {
        let _ = upgrade_sender.try_send(hyper::upgrade::on(request));
        std::future::ready(Response::builder().status(101).header("upgrade", "test").body(Body::empty()))
    });
    tokio::spawn(Builder::new().serve_connection(TokioIo::new(server_end), service).with_upgrades());
    let (mut client, connection) = hyper::client::conn::http1::handshake(TokioIo::new(client_end)).await.unwrap();
    tokio::spawn(connection.with_upgrades());
    let request = Request::get("/").header("upgrade", "test").body(Body::empty()).unwrap();
    let client_side = hyper::upgrade::on(client.send_request(request).await.unwrap()).await.unwrap();
    let server_side = upgrades.recv().await.unwrap().await.unwrap();
    (TokioIo::new(client_side), TokioIo::new(server_side))
}
