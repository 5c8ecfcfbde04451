//! Keeps the `kube::Client` of one API server between requests.
//!
//! The client is built at first use, and again after a reset or when its credentials are about to expire. A member's
//! connection never goes to a second address.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flotilla_core::api::cluster::Cluster;
use flotilla_core::time::{self, Timestamp};
use tokio::sync::Mutex;

use super::connector::{ActingAs, Connector};
use super::error::ApiError;
use super::tunnel::{self, TunnelSlot};

/// Credentials are renewed this long before they expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(10);

/// The way to an API server.
#[derive(Clone)]
pub(super) enum Route {
    /// To a member, with the credentials that its Cluster chooses.
    Direct,
    /// To the cluster that Flotilla runs in.
    Host,
    /// To a Pull member, through the tunnel that its agent opens.
    Agent(TunnelSlot),
}

struct CachedClient {
    client: kube::Client,
    expires_at: Option<Timestamp>,
}

impl CachedClient {
    fn is_fresh(&self) -> bool {
        self.expires_at.is_none_or(|expiry| time::until(expiry) > RENEWAL_MARGIN)
    }
}

pub(super) struct Connection {
    route: Route,
    acting_as: ActingAs,
    cached: Mutex<Option<CachedClient>>,
    /// The address that the first client went to.
    first_server: OnceLock<String>,
    has_moved: AtomicBool,
}

impl Connection {
    pub fn new(route: Route, acting_as: ActingAs) -> Self {
        Self {
            route,
            acting_as,
            cached: Mutex::new(None),
            first_server: OnceLock::new(),
            has_moved: AtomicBool::new(false),
        }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved.load(Ordering::SeqCst)
    }

    pub async fn reset(&self) {
        *self.cached.lock().await = None;
    }

    pub async fn client(&self, cluster: &Cluster, connector: Connector<'_>) -> Result<kube::Client, ApiError> {
        // The lock is held while connecting, so that requests that wait together run an exec plugin only once.
        let mut cached = self.cached.lock().await;
        if let Some(known) = &*cached
            && known.is_fresh()
        {
            return Ok(known.client.clone());
        }
        let fresh = self.connect(cluster, connector).await?;
        Ok(cached.insert(fresh).client.clone())
    }

    async fn connect(&self, cluster: &Cluster, connector: Connector<'_>) -> Result<CachedClient, ApiError> {
        let connected = match &self.route {
            Route::Agent(slot) => return Ok(CachedClient { client: tunnel::client(slot.clone()), expires_at: None }),
            Route::Host => connector.connect_to_host(cluster, self.acting_as).await,
            Route::Direct => connector.connect_to_member(cluster, self.acting_as).await,
        };
        let connected = connected.map_err(|error| ApiError::unanswered(format!("{error:#}")))?;
        if matches!(self.route, Route::Direct) && self.acting_as == ActingAs::Flotilla {
            self.check_address(&connected.server)?;
        }
        Ok(CachedClient { client: connected.client, expires_at: connected.expires_at })
    }

    /// Refuses a new address, because what the watches have seen would be taken for the state of another cluster.
    fn check_address(&self, server: &str) -> Result<(), ApiError> {
        let first_server = self.first_server.get_or_init(|| server.to_owned());
        if first_server != server {
            self.has_moved.store(true, Ordering::SeqCst);
            return Err(ApiError::unanswered("its context now leads to another address"));
        }
        Ok(())
    }
}
