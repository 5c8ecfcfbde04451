//! What an agent shows to the hub. Tokens are signed, so the hub stores nothing and any replica can check them.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use flotilla_core::api::cluster::Cluster;
use flotilla_core::time::Timestamp;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "flotilla1";
const SHORTEST_KEY: usize = 32;

/// Tokens outlive releases, so no field may be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentToken {
    pub fleet: String,
    pub cluster: String,
    /// The cluster that the agent runs in. A registration token has none yet, and can only get a credential.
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

    pub fn sign(&self, token: &AgentToken) -> String {
        let body = format!("{PREFIX}.{}", BASE64.encode(serde_json::json!(token).to_string()));
        format!("{body}.{}", BASE64.encode(hmac::sign(&self.0, body.as_bytes())))
    }

    /// `None` unless this key signed `text`. See [`AgentToken::flaw`] for whether the token admits its holder.
    pub fn open(&self, text: &str) -> Option<AgentToken> {
        let (body, signature) = text.rsplit_once('.')?;
        hmac::verify(&self.0, body.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        AgentToken::unchecked(text)
    }
}

impl AgentToken {
    /// What a token says of itself, with no check of the signature. For the agent, which has no key.
    pub fn unchecked(text: &str) -> Option<Self> {
        let (body, _) = text.strip_prefix(PREFIX)?.strip_prefix('.')?.split_once('.')?;
        serde_json::from_slice(&BASE64.decode(body).ok()?).ok()
    }

    /// Why the token does not admit its holder as the agent of `cluster`.
    pub fn flaw(&self, fleet: &str, cluster: &Cluster, now: Timestamp) -> Option<&'static str> {
        if self.fleet != fleet || self.cluster != cluster.name {
            return Some("it is for another fleet or cluster");
        }
        if self.expires <= now {
            return Some("it has expired");
        }
        if !cluster.is_pull() {
            return Some("its Cluster does not have `syncMode: Pull`");
        }
        if cluster.agents_since().is_some_and(|since| self.registered < since) {
            return Some("it is revoked");
        }
        let stated_id = &cluster.spec.id;
        if !stated_id.is_empty() && self.physical_id.as_ref().is_some_and(|id| id != stated_id) {
            return Some("the agent runs in another cluster than its Cluster's `spec.id` names");
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use flotilla_core::api::cluster::SyncMode;
    use flotilla_core::api::marks::AGENTS_SINCE;
    use flotilla_core::time::at_second;

    fn token() -> AgentToken {
        AgentToken {
            fleet: "f".into(),
            cluster: "edge".into(),
            physical_id: Some("id".into()),
            registered: at_second(10),
            issued: at_second(20),
            expires: at_second(30),
        }
    }

    #[test]
    fn no_change_to_a_token_survives_its_signature() {
        let key = AgentKey::new(&"a".repeat(32)).unwrap();
        let other = AgentKey::new(&"b".repeat(32)).unwrap();
        let signed = key.sign(&token());
        assert_eq!((key.open(&signed), other.open(&signed)), (Some(token()), None));
        for index in 0..signed.len() {
            let mut changed = signed.clone();
            changed.replace_range(index..=index, if &signed[index..=index] == "A" { "B" } else { "A" });
            assert_eq!((key.open(&changed), key.open(&signed[..index])), (None, None));
        }
    }

    #[test]
    fn git_decides_whom_a_token_admits() {
        let flaw = |second, change: fn(&mut Cluster)| {
            let mut cluster = Cluster { name: "edge".into(), ..Cluster::default() };
            cluster.spec.sync_mode = Some(SyncMode::Pull);
            change(&mut cluster);
            token().flaw("f", &cluster, at_second(second)).unwrap_or_default()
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
