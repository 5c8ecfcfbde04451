//! Stand-ins for API servers, for sizes that real ones cannot reach on one machine. They speak plain HTTP.

mod requests;
mod store;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use axum::serve::ListenerExt;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::runtime::RUNTIME;
use crate::workload::cluster_name;

pub use store::Store;

/// All of a member's watches and writers may connect at once.
const BACKLOG: u32 = 1024;

pub struct StandIns {
    pub members: Vec<Arc<Store>>,
    addresses: Vec<SocketAddr>,
    servers: JoinSet<std::io::Result<()>>,
}

impl StandIns {
    pub fn start(count: usize) -> Result<Self> {
        let _inside = RUNTIME.enter();
        let mut started = Self { members: Vec::new(), addresses: Vec::new(), servers: JoinSet::new() };
        for _ in 0..count {
            let socket = tokio::net::TcpSocket::new_v4()?;
            let store = Arc::new(Store::default());
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            started.addresses.push(socket.local_addr()?);
            store.put(
                "namespaces",
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system"}}),
            );
            let listener = socket.listen(BACKLOG)?.tap_io(|connection| drop(connection.set_nodelay(true)));
            let router = axum::Router::new().fallback(requests::answer).with_state(store.clone());
            started.servers.spawn(axum::serve(listener, router).into_future());
            started.members.push(store);
        }
        Ok(started)
    }

    pub fn kubeconfig(&self) -> Value {
        let named = || self.addresses.iter().enumerate().map(|(index, address)| (cluster_name(index), address));
        let cluster = |(name, address)| json!({"name": name, "cluster": {"server": format!("http://{address}")}});
        let context = |(name, _)| json!({"name": name, "context": {"cluster": name, "user": "anyone"}});
        json!({
            "clusters": named().map(cluster).collect::<Vec<_>>(),
            "contexts": named().map(context).collect::<Vec<_>>(),
            "users": [{"name": "anyone", "user": {"token": "any"}}],
        })
    }

    /// Requests to write, also those that were refused or changed nothing.
    pub fn writes(&self) -> usize {
        self.members.iter().map(|member| member.write_requests.load(std::sync::atomic::Ordering::Relaxed)).sum()
    }
}
