//! Admitting Pull agents. A token names one cluster, and its connection is handed to that cluster's member alone.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use flotilla_cluster::applier::Report;
use flotilla_cluster::client::Api;
use flotilla_cluster::client::tunnel::{PROTOCOL, Tunnel, TunnelSlot};
use flotilla_cluster::protocol::agent_token::AgentToken;
use flotilla_core::api::names::is_label_value;
use flotilla_core::time::Timestamp;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};

use super::context::Server;
use super::headers::{bearer, header};
use super::refusal::Refusal;
use super::settings::AgentAdmission;

fn refused(code: StatusCode, flaw: &str) -> Refusal {
    Refusal::new(code, format!("the agent's ticket is refused, as {flaw}; `flotilla agent token` makes a new one"))
}

impl Server {
    fn agent_token(&self, headers: &HeaderMap) -> Result<(&AgentAdmission, AgentToken), Refusal> {
        let off = Refusal::new(StatusCode::NOT_FOUND, "it takes no agents; start it with --agent-key-file");
        let settings = self.settings.agents.as_ref().ok_or(off)?;
        let token = bearer(headers).and_then(|text| settings.key.open(text));
        Ok((settings, token.ok_or(refused(StatusCode::UNAUTHORIZED, "this hub's key did not sign it"))?))
    }

    /// A member is replaced when its Cluster changes whom it admits, so its own Cluster is the one to ask.
    fn tunnel_slot(&self, token: &AgentToken) -> Result<TunnelSlot, Refusal> {
        let view = self.shared.view();
        let starting = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "no revision is in force yet");
        let members = &view.snapshot.as_ref().ok_or(starting)?.members;
        let name = &token.cluster;
        // This code has the agent stand down, or it would fight whatever manages the cluster next.
        let unwanted =
            || Refusal::new(StatusCode::GONE, format!("Git declares no Cluster `{name}` with `syncMode: Pull`"));
        let (api, slot) =
            members.get(name).and_then(|(api, _)| Some((api, api.tunnel_slot()?))).ok_or_else(unwanted)?;
        if let Some(flaw) = token.flaw(&api.access.fleet, &api.cluster, Timestamp::now()) {
            return Err(refused(StatusCode::FORBIDDEN, flaw));
        }
        let is_there = |(api, report): &(Arc<Api>, Arc<Report>)| {
            token.physical_id.as_ref().is_some_and(|id| [&api.cluster.spec.id, &report.live.physical_id].contains(&id))
        };
        // A Cluster that Git ties to this place cannot be crowded out of it.
        if api.cluster.spec.id.is_empty() && members.iter().any(|(other, member)| other != name && is_there(member)) {
            return Err(Refusal::conflict("the agent runs in a cluster that the fleet has under another name"));
        }
        let is_taken =
            slot.borrow().as_ref().is_some_and(|tunnel| Some(&tunnel.physical_id) != token.physical_id.as_ref());
        if is_taken {
            return Err(Refusal::conflict(format!("an agent in another cluster is connected as `{name}`")));
        }
        Ok(slot.clone())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    physical_id: String,
}

/// Takes a registration token, or a credential that is still good.
pub async fn credential(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    Json(Application { physical_id }): Json<Application>,
) -> Result<Json<Value>, Refusal> {
    let (settings, shown) = server.agent_token(&headers)?;
    let is_valid = !physical_id.is_empty() && is_label_value(&physical_id);
    let has_moved = shown.physical_id.as_ref().is_some_and(|id| *id != physical_id);
    if !is_valid || has_moved {
        return Err(refused(StatusCode::FORBIDDEN, "it was issued in another cluster"));
    }
    let is_new = shown.physical_id.is_none();
    let now = Timestamp::now();
    let token = AgentToken { physical_id: Some(physical_id), ..shown };
    server.tunnel_slot(&token)?;
    if is_new {
        server.shared.audit(&format!("the agent of {}", token.cluster), "Registered".into());
    }
    let renewed = AgentToken { issued: now, expires: now + settings.credential_lifetime, ..token };
    Ok(Json(json!({"credential": settings.key.sign(&renewed)})))
}

pub async fn connection(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Refusal> {
    let (_, token) = server.agent_token(request.headers())?;
    let physical_id =
        token.physical_id.clone().ok_or(refused(StatusCode::FORBIDDEN, "it is only a registration token"))?;
    let slot = server.tunnel_slot(&token)?;
    let offers = header(request.headers(), "upgrade").unwrap_or_default();
    if !offers.split(',').any(|offer| offer.trim() == PROTOCOL) {
        let advice = "upgrade the older of hub and agent, and have any proxy between them pass `Upgrade` on";
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, format!("this hub speaks {PROTOCOL}; {advice}")));
    }
    tokio::spawn(async move {
        let tunnel = Tunnel::over(TokioIo::new(hyper::upgrade::on(request).await.ok()?), physical_id).await.ok()?;
        // This fails if the member has been replaced meanwhile.
        slot.send(Some(Arc::new(tunnel))).ok()
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", PROTOCOL)]).into_response())
}
