//! The Events that one change of a status object calls for.

use serde_json::Value;

use super::kinds::Kind;
use super::records::Record;
use crate::api::digest::Digest;
use crate::api::json::{condition, items, text};
use crate::api::problem::short_commit;

pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

/// Everything that could be said of a record. An Event is emitted when its words are new.
pub fn facts(Record { kind, status, .. }: &Record) -> Vec<Event> {
    let event = |is_warning, reason, message| Event { is_warning, reason, message };
    let failure =
        |name| condition(status, name).filter(|it| it["status"] != "True").map(|it| text(&it["message"]).to_owned());
    let mut facts = Vec::new();
    match kind {
        Kind::FleetSync => {
            let revision = status["commit"].as_str().map_or("the folder", short_commit);
            match condition(status, "Synced").map(|synced| text(&synced["reason"])) {
                Some("Succeeded") => facts.push(event(false, "Synced", format!("Applied {revision} to every cluster"))),
                Some("Failed") => facts.extend(failure("Synced").map(|cause| event(true, "SyncFailed", cause))),
                _ => {}
            }
        }
        Kind::MemberCluster => facts.extend(failure("Ready").map(|cause| event(true, "ClusterNotReady", cause))),
        Kind::TemplateBinding => {
            let (placement, members) = (&status["placement"], items(&status["aggregatedStatus"]));
            let share = |target: &Value| match target["replicas"].as_u64().filter(|count| *count > 0) {
                Some(count) => format!("{}: {count}", text(&target["name"])),
                None => text(&target["name"]).into(),
            };
            let shares = items(&placement["clusters"]).iter().map(share).collect::<Vec<_>>().join(", ");
            match failure("Scheduled") {
                Some(cause) => facts.push(event(true, "ScheduleFailed", cause)),
                None => {
                    facts.extend((!shares.is_empty()).then(|| event(false, "Scheduled", format!("Placed on {shares}"))))
                }
            }
            for task in items(&placement["gracefulEvictionTasks"]).iter().chain(items(&placement["pastEvictions"])) {
                facts.push(event(
                    true,
                    "Evicted",
                    format!("Evicted from {}: {}", text(&task["fromCluster"]), text(&task["reason"])),
                ));
            }
            let names: Vec<_> = members.iter().map(|member| text(&member["clusterName"])).collect();
            facts.extend(match members.iter().find(|member| member["applied"] != true) {
                Some(member) => Some(event(
                    true,
                    "NotApplied",
                    format!("{}: {}", text(&member["clusterName"]), text(&member["appliedMessage"])),
                )),
                None => {
                    (!names.is_empty()).then(|| event(false, "Applied", format!("Applied to {}", names.join(", "))))
                }
            });
        }
    }
    facts
}

impl Event {
    pub fn digest(&self) -> Digest {
        Digest::of(&(self.reason, &self.message))
    }
}
