//! Runs scripts and webhooks in the background, and remembers their answers.
//!
//! Takes a provider and a request. Returns the remembered answer, or Pending while the first call runs, and never
//! waits. While a failed call is retried its failure stands, so that status does not flicker.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use flotilla_core::allow_list::AllowList;
use flotilla_core::digest::Digest;
use flotilla_core::interpret::{Answer, Calls, Code, Provider, Request, Unanswered};
use serde_json::Value;
use tokio::sync::watch;

use super::lua_worker::LuaWorker;
use super::webhook::WebhookClient;
use crate::jobs::{JobCache, JobOutput};

/// For a failure that may be transient: any of a webhook's, and a Lua process that dies.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Answers about live objects pile up with each status change.
const FORGET_AFTER: Duration = Duration::from_secs(600);

type CallResult = Result<Value, String>;

/// Each provider has its own runner and queue, so that a slow provider delays only its own kinds.
enum Runner {
    Lua(LuaWorker),
    Webhook(WebhookClient),
}

impl Runner {
    fn new(provider: &Provider, allowed: &AllowList) -> Self {
        match &provider.code {
            Code::Lua(script) => Self::Lua(LuaWorker::new(script)),
            Code::Webhook(hook) => Self::Webhook(WebhookClient::new(hook, allowed)),
        }
    }

    async fn call(&self, request: &Request) -> JobOutput<CallResult> {
        let final_or_transient = match self {
            Self::Lua(worker) => worker.call(request).await,
            Self::Webhook(client) => client.call(request).await.map(Ok),
        };
        match final_or_transient {
            Ok(answer) => JobOutput { answer, expires_after: None },
            Err(cause) => JobOutput { answer: Err(cause), expires_after: Some(RETRY_AFTER) },
        }
    }
}

struct CachedRunner {
    runner: Arc<Runner>,
    last_used: Instant,
}

#[derive(Default)]
struct Runners {
    by_provider: HashMap<Digest, CachedRunner>,
    last_swept: Option<Instant>,
}

#[derive(Clone)]
pub struct Executor {
    answers: JobCache<Digest, CallResult>,
    runners: Arc<Mutex<Runners>>,
    allowed: AllowList,
    progress: watch::Sender<()>,
}

impl Executor {
    pub fn new(allowed: AllowList) -> Self {
        let progress = watch::Sender::new(());
        Self { answers: JobCache::new(progress.clone()), runners: Arc::default(), allowed, progress }
    }

    /// Changes when asking again may give another answer.
    pub fn progress(&self) -> watch::Receiver<()> {
        self.progress.subscribe()
    }

    /// Asks until the answer is not Pending. Every call has a deadline, so this ends.
    pub async fn settle<T>(&self, mut ask: impl FnMut() -> Answer<T>) -> Result<T, String> {
        let mut progress = self.progress();
        loop {
            match ask() {
                Ok(answer) => return Ok(answer),
                Err(Unanswered::Failed(failure)) => return Err(failure),
                Err(Unanswered::Pending) => progress.changed().await.map_err(|error| error.to_string())?,
            }
        }
    }

    /// The runner for a new call. Only new calls add to memory, so old answers and runners are dropped here too.
    fn runner_for(&self, provider: &Provider) -> Arc<Runner> {
        let now = Instant::now();
        let mut runners = self.runners.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = runners
            .by_provider
            .entry(provider.digest)
            .or_insert_with(|| CachedRunner { runner: Arc::new(Runner::new(provider, &self.allowed)), last_used: now });
        cached.last_used = now;
        let runner = cached.runner.clone();

        let last_swept = *runners.last_swept.get_or_insert(now);
        if now - last_swept > FORGET_AFTER {
            self.answers.forget_older_than(FORGET_AFTER);
            runners.by_provider.retain(|_, cached| now - cached.last_used < FORGET_AFTER);
            runners.last_swept = Some(now);
        }
        runner
    }
}

impl Calls for Executor {
    fn call(&self, provider: &Arc<Provider>, request: &Request) -> Answer<Value> {
        let key = Digest::of(&(provider.digest, request));
        let answer = self.answers.get(key, |_| {
            let runner = self.runner_for(provider);
            let request = request.clone();
            async move { runner.call(&request).await }
        });
        match answer {
            Some(result) => result.map_err(Unanswered::Failed),
            None => Err(Unanswered::Pending),
        }
    }
}
