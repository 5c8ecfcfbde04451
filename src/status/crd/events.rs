//! Takes a status object, and returns every Event that is true of it. The caller emits those that were not true before.

use flotilla_core::digest::Digest;
use flotilla_core::json::{condition, items, text};
use flotilla_core::problem::short_commit;
use serde_json::Value;

use super::kinds::Kind;
use super::records::Record;

pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    fn normal(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, reason, message }
    }

    fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, reason, message }
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&(self.reason, &self.message))
    }
}

pub fn events_for(Record { kind, status, .. }: &Record) -> Vec<Event> {
    let events = match kind {
        Kind::FleetSync => vec![sync_event(status)],
        Kind::MemberCluster => vec![failed_condition(status, "Ready", "ClusterNotReady")],
        Kind::TemplateBinding => {
            let placement = &status["placement"];
            let evictions = items(&placement["gracefulEvictionTasks"]).iter().chain(items(&placement["pastEvictions"]));
            let mut events = vec![scheduling_event(status)];
            events.extend(evictions.map(|task| Some(eviction_event(task))));
            events.push(applying_event(status));
            events
        }
    };
    events.into_iter().flatten().collect()
}

/// A warning with the condition's message, if the status has the condition and it does not hold.
fn failed_condition(status: &Value, condition_type: &str, reason: &'static str) -> Option<Event> {
    let failed = condition(status, condition_type).filter(|condition| condition["status"] != "True")?;
    Some(Event::warning(reason, text(&failed["message"]).to_owned()))
}

fn sync_event(status: &Value) -> Option<Event> {
    let revision = status["commit"].as_str().map_or("the folder", short_commit);
    match text(&condition(status, "Synced")?["reason"]) {
        "Succeeded" => Some(Event::normal("Synced", format!("Applied {revision} to every cluster"))),
        "Failed" => failed_condition(status, "Synced", "SyncFailed"),
        _ => None,
    }
}

fn scheduling_event(status: &Value) -> Option<Event> {
    if let Some(failure) = failed_condition(status, "Scheduled", "ScheduleFailed") {
        return Some(failure);
    }
    let describe = |target: &Value| match target["replicas"].as_u64() {
        Some(replicas @ 1..) => format!("{}: {replicas}", text(&target["name"])),
        _ => text(&target["name"]).into(),
    };
    let targets = items(&status["placement"]["clusters"]).iter().map(describe).collect::<Vec<_>>().join(", ");
    if targets.is_empty() {
        return None;
    }
    Some(Event::normal("Scheduled", format!("Placed on {targets}")))
}

fn eviction_event(task: &Value) -> Event {
    Event::warning("Evicted", format!("Evicted from {}: {}", text(&task["fromCluster"]), text(&task["reason"])))
}

fn applying_event(status: &Value) -> Option<Event> {
    let members = items(&status["aggregatedStatus"]);
    if members.is_empty() {
        return None;
    }
    if let Some(member) = members.iter().find(|member| member["applied"] != true) {
        let message = format!("{}: {}", text(&member["clusterName"]), text(&member["appliedMessage"]));
        return Some(Event::warning("NotApplied", message));
    }
    let names: Vec<_> = members.iter().map(|member| text(&member["clusterName"])).collect();
    Some(Event::normal("Applied", format!("Applied to {}", names.join(", "))))
}
