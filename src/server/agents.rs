//! Admitting Pull agents. A ticket names one cluster, and its connection is handed to that cluster's member alone.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::bearer;
use super::guard::header;
use super::{Refusal, Server};
use crate::api::names::is_label_value;
use crate::api::ticket::{AgentKey, Ticket};
use crate::api::time::Timestamp;
use crate::member::tunnel::{Dock, PROTOCOL, Tunnel};
use crate::member::{Api, Report};

pub struct AgentTerms {
    pub key: AgentKey,
    pub credential_lifetime: Duration,
}

impl AgentTerms {
    pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
}

fn refused(code: StatusCode, flaw: &str) -> Refusal {
    Refusal::new(code, format!("the agent's ticket is refused, as {flaw}; `flotilla agent token` makes a new one"))
}

impl Server {
    fn ticket(&self, headers: &HeaderMap) -> Result<(&AgentTerms, Ticket), Refusal> {
        let off = Refusal::new(StatusCode::NOT_FOUND, "it takes no agents; start it with --agent-key-file");
        let terms = self.settings.agents.as_ref().ok_or(off)?;
        let ticket = bearer(headers).and_then(|text| terms.key.open(text));
        Ok((terms, ticket.ok_or(refused(StatusCode::UNAUTHORIZED, "this hub's key did not sign it"))?))
    }

    /// A member is replaced when its Cluster changes whom it admits, so its own Cluster is the one to ask.
    fn dock_for(&self, ticket: &Ticket) -> Result<Dock, Refusal> {
        let view = self.hub.view();
        let starting = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "no revision is in force yet");
        let (members, name) = (&view.snapshot.as_ref().ok_or(starting)?.members, &ticket.cluster);
        // This code has the agent stand down, or it would fight whatever manages the cluster next.
        let unwanted =
            || Refusal::new(StatusCode::GONE, format!("Git declares no Cluster `{name}` with `syncMode: Pull`"));
        let (api, dock) = members.get(name).and_then(|(api, _)| Some((api, api.dock()?))).ok_or_else(unwanted)?;
        if let Some(flaw) = ticket.flaw(&api.access.fleet, &api.cluster, Timestamp::now()) {
            return Err(refused(StatusCode::FORBIDDEN, flaw));
        }
        let is_there = |(api, report): &(Arc<Api>, Arc<Report>)| {
            ticket.physical_id.as_ref().is_some_and(|id| [&api.cluster.spec.id, &report.live.physical_id].contains(&id))
        };
        // A Cluster that Git ties to this place cannot be crowded out of it.
        if api.cluster.spec.id.is_empty() && members.iter().any(|(other, member)| other != name && is_there(member)) {
            return Err(Refusal::conflict("the agent runs in a cluster that the fleet has under another name"));
        }
        match dock.borrow().as_ref().is_some_and(|tunnel| Some(&tunnel.physical_id) != ticket.physical_id.as_ref()) {
            true => Err(Refusal::conflict(format!("an agent in another cluster is connected as `{}`", ticket.cluster))),
            false => Ok(dock.clone()),
        }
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
    let (terms, shown) = server.ticket(&headers)?;
    if physical_id.is_empty()
        || !is_label_value(&physical_id)
        || shown.physical_id.as_ref().is_some_and(|id| *id != physical_id)
    {
        return Err(refused(StatusCode::FORBIDDEN, "it was issued in another cluster"));
    }
    let (is_new, now) = (shown.physical_id.is_none(), Timestamp::now());
    let ticket = Ticket { physical_id: Some(physical_id), ..shown };
    server.dock_for(&ticket)?;
    if is_new {
        server.hub.audit(&format!("the agent of {}", ticket.cluster), "Registered".into());
    }
    let renewed = Ticket { issued: now, expires: now + terms.credential_lifetime, ..ticket };
    Ok(Json(json!({"credential": terms.key.sign(&renewed)})))
}

pub async fn connection(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Refusal> {
    let (_, ticket) = server.ticket(request.headers())?;
    let physical_id =
        ticket.physical_id.clone().ok_or(refused(StatusCode::FORBIDDEN, "it is only a registration token"))?;
    let dock = server.dock_for(&ticket)?;
    if !header(request.headers(), "upgrade")
        .is_some_and(|offers| offers.split(',').any(|offer| offer.trim() == PROTOCOL))
    {
        let advice = "upgrade the older of hub and agent, and have any proxy between them pass `Upgrade` on";
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, format!("this hub speaks {PROTOCOL}; {advice}")));
    }
    tokio::spawn(async move {
        let tunnel = Tunnel::over(TokioIo::new(hyper::upgrade::on(request).await.ok()?), physical_id).await.ok()?;
        // This fails if the member has been replaced meanwhile.
        dock.send(Some(Arc::new(tunnel))).ok()
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", PROTOCOL)]).into_response())
}
