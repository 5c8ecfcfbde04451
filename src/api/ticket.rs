//! What an agent shows to the hub. Tickets are signed, so the hub stores nothing and any replica can check them.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::time::Timestamp;

const PREFIX: &str = "flotilla1";
const SHORTEST_KEY: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    pub fleet: String,
    pub cluster: String,
    /// The cluster that its agent runs in. A registration token has none yet, and is good only for getting a credential.
    pub physical_id: Option<String>,
    /// When the registration token was made. Rotation keeps it, so that a revocation covers every descendant.
    pub registered: Timestamp,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

pub struct AgentKey(hmac::Key);

impl AgentKey {
    pub fn new(secret: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(
            secret.len() >= SHORTEST_KEY,
            "the agent key is shorter than {SHORTEST_KEY} characters; make one with `openssl rand -hex 32`"
        );
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())))
    }

    pub fn sign(&self, ticket: &Ticket) -> String {
        let body = format!("{PREFIX}.{}", BASE64.encode(serde_json::json!(ticket).to_string()));
        format!("{body}.{}", BASE64.encode(hmac::sign(&self.0, body.as_bytes())))
    }

    pub fn open(&self, text: &str) -> Option<Ticket> {
        let (body, signature) = text.rsplit_once('.')?;
        hmac::verify(&self.0, body.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        Ticket::unchecked(text)
    }
}

impl Ticket {
    /// What a ticket says of itself, for its holder.
    pub fn unchecked(text: &str) -> Option<Self> {
        let (body, _) = text.strip_prefix(PREFIX)?.strip_prefix('.')?.split_once('.')?;
        serde_json::from_slice(&BASE64.decode(body).ok()?).ok()
    }

    /// Why it does not admit its holder as the agent of `cluster`.
    pub fn flaw(&self, fleet: &str, cluster: &Cluster, now: Timestamp) -> Option<&'static str> {
        let is_elsewhere = self.physical_id.as_ref().is_some_and(|id| !["", id].contains(&&*cluster.spec.id));
        Some(match () {
            _ if self.fleet != fleet || self.cluster != cluster.name => "it is for another fleet or cluster",
            _ if self.expires <= now => "it has expired",
            _ if !cluster.is_pull() => "its Cluster does not have `syncMode: Pull`",
            _ if cluster.agents_since().is_some_and(|since| self.registered < since) => "it is revoked",
            _ if is_elsewhere => "the agent runs in another cluster than its Cluster's `spec.id` names",
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::cluster::SyncMode;
    use crate::api::marks::AGENTS_SINCE;
    use crate::api::time::at_second;

    fn ticket() -> Ticket {
        let [registered, issued, expires] = [10, 20, 30].map(at_second);
        Ticket {
            fleet: "f".into(),
            cluster: "edge".into(),
            physical_id: Some("id".into()),
            registered,
            issued,
            expires,
        }
    }

    #[test]
    fn no_change_to_a_ticket_survives_its_signature() {
        let [key, other] = ["a", "b"].map(|letter| AgentKey::new(&letter.repeat(32)).unwrap());
        let signed = key.sign(&ticket());
        assert_eq!((key.open(&signed), other.open(&signed)), (Some(ticket()), None));
        for index in 0..signed.len() {
            let mut changed = signed.clone();
            changed.replace_range(index..=index, if &signed[index..=index] == "A" { "B" } else { "A" });
            assert_eq!((key.open(&changed), key.open(&signed[..index])), (None, None));
        }
    }

    #[test]
    fn git_decides_whom_a_ticket_admits() {
        let flaw = |second, change: fn(&mut Cluster)| {
            let mut cluster = Cluster { name: "edge".into(), ..Cluster::default() };
            cluster.spec.sync_mode = Some(SyncMode::Pull);
            change(&mut cluster);
            ticket().flaw("f", &cluster, at_second(second)).unwrap_or_default()
        };
        assert_eq!([flaw(29, |_| ()), flaw(30, |_| ())], ["", "it has expired"]);
        assert_eq!(
            flaw(25, |c| drop(c.annotations.insert(AGENTS_SINCE.into(), at_second(15).to_string()))),
            "it is revoked"
        );
        assert!(flaw(25, |c| c.spec.sync_mode = Some(SyncMode::Push)).contains("syncMode"));
        assert!(flaw(25, |c| c.spec.id = "other".into()).contains("spec.id"));
        assert!(flaw(25, |c| c.name = "core".into()).contains("another fleet or cluster"));
    }
}
