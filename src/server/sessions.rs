//! The dashboard's sessions. They live in memory, under the digests of their ids.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use flotilla_core::digest::Digest;
use flotilla_system::secret::random_text;

use super::caller::Caller;

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// For one caller, so that nobody can push out another's.
const SESSION_LIMIT: usize = 100;

#[derive(Clone)]
pub struct Session {
    pub caller: Caller,
    /// The session ends when this token is withdrawn.
    pub token: Option<Digest>,
    since: Instant,
}

impl Session {
    fn has_expired(&self) -> bool {
        self.since.elapsed() >= SESSION_LIFETIME
    }
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Digest, Session>>);

impl Sessions {
    /// Returns the new session's id. A caller at the limit loses its oldest session.
    pub fn start(&self, caller: Caller, token: Option<Digest>) -> Result<String> {
        let id = random_text()?;
        let mut sessions = self.all();
        let own = sessions.values().filter(|session| session.caller.subject == caller.subject);
        let own_starts: Vec<_> = own.map(|session| session.since).collect();
        let evicted = if own_starts.len() >= SESSION_LIMIT { own_starts.into_iter().min() } else { None };
        sessions.retain(|_, session| !session.has_expired() && Some(session.since) != evicted);
        tracing::info!(who = caller.name, "logged in as {:?}", caller.role);
        sessions.insert(Digest::of_bytes(&id), Session { caller, token, since: Instant::now() });
        Ok(id)
    }

    pub fn find(&self, id: &str) -> Option<Session> {
        self.all().get(&Digest::of_bytes(id)).filter(|session| !session.has_expired()).cloned()
    }

    pub fn end(&self, id: &str) {
        self.all().remove(&Digest::of_bytes(id));
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Digest, Session>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
