//! Sending alerts to webhooks. Each receiver has its own queue, so that one that is down delays nothing else.
//!
//! No error quotes a receiver's address, which may be the only secret that the receiver has.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_cluster::client::Access;
use flotilla_core::allow_list::may_carry_secrets;
use flotilla_core::api::notification::{Flavour, Receiver};
use flotilla_core::digest::Digest;
use flotilla_core::problem::short_commit;
use flotilla_core::time::Timestamp;
use flotilla_system::retry::backoff;
use flotilla_system::tasks::Background;
use prometheus::IntCounterVec;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

use super::alerts::Alert;
use super::settings::NotifySettings;

const ATTEMPTS: u32 = 8;
const QUEUE: usize = 100;
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);
/// The first retry waits up to a second, so that the attempts outlast a receiver's restart.
const SKIPPED_BACKOFF_STEPS: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(300);

struct Notification {
    url: Url,
    body: Value,
}

struct Queue {
    sender: mpsc::Sender<Notification>,
    _task: Background,
}

pub struct Notifier {
    settings: NotifySettings,
    access: Arc<Access>,
    /// Counts notifications by their result.
    counter: IntCounterVec,
    /// By the receiver's name.
    queues: HashMap<String, Queue>,
}

impl Notifier {
    pub fn new(settings: NotifySettings, access: Arc<Access>, counter: IntCounterVec) -> Self {
        Self { settings, access, counter, queues: HashMap::new() }
    }

    pub fn send(&mut self, receivers: &[Receiver], commit: Option<&str>, alert: &Alert) {
        for receiver in receivers {
            let is_subscribed = receiver.events.is_empty() || receiver.events.contains(&alert.event);
            if is_subscribed && let Err(error) = self.enqueue(receiver, commit.unwrap_or_default(), alert) {
                give_up(&self.counter, &receiver.name, &error);
            }
        }
    }

    fn enqueue(&mut self, receiver: &Receiver, commit: &str, alert: &Alert) -> Result<()> {
        let notification = Notification { url: self.address(receiver)?, body: self.body(receiver, commit, alert)? };
        let queue = self.queues.entry(receiver.name.clone()).or_insert_with(|| {
            let (sender, waiting) = mpsc::channel(QUEUE);
            let task = Background::spawn(deliver_all(self.counter.clone(), receiver.name.clone(), waiting));
            Queue { sender, _task: task }
        });
        queue.sender.try_send(notification).ok().context("too many are waiting")
    }

    fn body(&self, receiver: &Receiver, commit: &str, alert: &Alert) -> Result<Value> {
        let mut fields = json!({
            "event": alert.event, "fleet": self.access.fleet, "commit": short_commit(commit), "title": alert.title,
            "details": alert.details.join("\n"), "link": self.settings.link,
        });
        let text = receiver.text(&fields)?;
        if receiver.flavour == Flavour::Slack {
            return Ok(json!({"mrkdwn": false, "text": text}));
        }
        // The text's template gets forms for people. A program gets the whole commit, and the details as a list.
        let at = Timestamp::now();
        fields["id"] = Digest::of(&(&fields, at)).short().into();
        fields["at"] = json!(at);
        fields["commit"] = commit.into();
        fields["details"] = json!(alert.details);
        fields["text"] = text.into();
        Ok(fields)
    }

    fn address(&self, receiver: &Receiver) -> Result<Url> {
        let allowed = &self.access.credentials.allowed;
        if let Some(stated) = &receiver.url {
            let url = stated.parse().ok().filter(|url| allowed.allows(url));
            return url.context("--allow-endpoint does not list its url");
        }
        let path = self.settings.urls.as_ref().context("it has no url, and there is no --notification-urls")?;
        let lines = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut entries = lines.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
        let url = entries
            .find(|(name, _)| *name == receiver.name)
            .and_then(|(_, url)| url.trim().parse().ok())
            .with_context(|| format!("{} has no address for it", path.display()))?;
        ensure!(
            may_carry_secrets(&url) || allowed.allows(&url),
            "its address is not HTTPS, and --allow-endpoint does not list it"
        );
        Ok(url)
    }
}

fn give_up(counter: &IntCounterVec, receiver: &str, error: &anyhow::Error) {
    counter.with_label_values(&["failure"]).inc();
    tracing::warn!("a notification to {receiver} is not sent: {error:#}");
}

async fn deliver_all(counter: IntCounterVec, receiver: String, mut waiting: mpsc::Receiver<Notification>) {
    while let Some(notification) = waiting.recv().await {
        match deliver(&notification).await {
            Ok(()) => counter.with_label_values(&["success"]).inc(),
            Err(error) => give_up(&counter, &receiver, &error),
        }
    }
}

async fn deliver(notification: &Notification) -> Result<()> {
    let client = flotilla_system::http::client(REQUEST_DEADLINE)?;
    let mut failures = 0;
    loop {
        let mut requested_wait = None;
        let cause = match client.post(notification.url.clone()).json(&notification.body).send().await {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => {
                let cause = format!("it answered HTTP {}", response.status());
                let is_transient = matches!(response.status().as_u16(), 408 | 429 | 500..);
                if !is_transient {
                    bail!("{cause}");
                }
                requested_wait = retry_after(&response);
                cause
            }
            Err(error) => format!("{:#}", anyhow::Error::from(error.without_url())),
        };
        failures += 1;
        ensure!(failures < ATTEMPTS, "{cause}");
        let wait = requested_wait.unwrap_or_else(|| backoff(failures + SKIPPED_BACKOFF_STEPS, LONGEST_WAIT));
        tokio::time::sleep(wait.min(LONGEST_WAIT)).await;
    }
}

fn retry_after(response: &reqwest::Response) -> Option<Duration> {
    let seconds = response.headers().get("retry-after")?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}
