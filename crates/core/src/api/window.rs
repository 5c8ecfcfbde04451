//! Times at which changes are allowed or forbidden.

use std::sync::Arc;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::affinity::ClusterAffinity;
use super::cluster::Cluster;
use crate::problem::{Findings, clipped};
use crate::time::{Period, Timestamp, after};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Window {
    kind: Kind,
    /// When it begins, in cron's five fields.
    schedule: Schedule,
    duration: Period,
    #[serde(default)]
    time_zone: Zone,
    #[serde(default)]
    pub cluster_affinity: ClusterAffinity,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
enum Kind {
    Allow,
    Deny,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Schedule(#[schemars(with = "String")] Arc<Cron>);

impl TryFrom<String> for Schedule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let start = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        if text.len() <= 200
            && text.is_ascii()
            && let Ok(cron) = parser.parse(&text)
            && cron.find_next_occurrence(&start, true).is_ok()
        {
            return Ok(Self(Arc::new(cron)));
        }
        Err(format!("`{}` is not a cron schedule that ever comes, such as `0 9 * * 1-5`", clipped(&text, 80)))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Zone(#[schemars(with = "String")] TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        TimeZone::get(&name)
            .map(Self)
            .map_err(|_| format!("`{}` is not a time zone such as Europe/Berlin", clipped(&name, 80)))
    }
}

/// Why changes must wait, and when to ask again.
#[derive(Debug, PartialEq)]
pub struct Closure {
    pub awaited: String,
    pub until: Timestamp,
}

impl Window {
    pub fn validate(&self, path: &str, findings: &mut Findings) {
        self.cluster_affinity.validate(&format!("{path}.clusterAffinity"), findings);
        if self.duration.0.is_zero() {
            findings.error(
                format!("{path}.duration"),
                "must be above zero",
                "say how long the window lasts, such as 8h",
            );
        }
    }

    /// When the window ends, if it is active.
    fn end(&self, now: Timestamp) -> Option<Timestamp> {
        let start =
            self.schedule.0.find_previous_occurrence(&now.to_zoned_datetime(self.time_zone.0.clone()), true).ok()?;
        Some(after(start.timestamp(), self.duration.0)).filter(|end| *end > now)
    }

    fn next_start(&self, now: Timestamp) -> Timestamp {
        let next = self.schedule.0.find_next_occurrence(&now.to_zoned_datetime(self.time_zone.0.clone()), false);
        next.map_or(Timestamp::MAX, |start| start.timestamp())
    }
}

/// What keeps a cluster from changing now. An active Deny window always does. If the cluster has Allow windows, one of
/// them must be active.
pub fn closure(windows: &[Window], cluster: &Cluster, now: Timestamp) -> Option<Closure> {
    let of_kind =
        |kind| windows.iter().filter(move |window| window.kind == kind && window.cluster_affinity.matches(cluster));
    for window in of_kind(Kind::Deny) {
        if let Some(until) = window.end(now) {
            return Some(Closure { awaited: format!("the end of the Deny window `{}`", window.schedule.0), until });
        }
    }
    if of_kind(Kind::Allow).any(|window| window.end(now).is_some()) {
        return None;
    }
    let until = of_kind(Kind::Allow).map(|window| window.next_start(now)).min()?;
    Some(Closure { awaited: format!("the Allow window at {until}"), until })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn windows_follow_their_zone_through_a_change_of_clocks_and_deny_wins() {
        let windows: Vec<Window> = from_value(json!([
            {"kind": "Allow", "schedule": "0 9 * * 1-5", "duration": "8h", "timeZone": "Europe/Berlin"},
            {"kind": "Deny", "schedule": "0 0 1 4 *", "duration": "24h"},
            {"kind": "Deny", "schedule": "* * * * *", "duration": "1h", "clusterAffinity": {"clusterNames": ["other"]}},
        ]))
        .unwrap();
        for (now, until) in [
            ("2026-03-27T07:59:59Z", "2026-03-27T08:00:00Z"),
            ("2026-03-27T08:00:00Z", ""),
            ("2026-03-27T16:00:00Z", "2026-03-30T07:00:00Z"),
            ("2026-04-01T10:00:00Z", "2026-04-02T00:00:00Z"),
        ] {
            let closed = closure(&windows, &Cluster::default(), now.parse().unwrap());
            assert_eq!(closed.map(|closed| closed.until), until.parse().ok(), "{now}");
        }
    }

    #[test]
    fn a_schedule_has_five_fields_and_must_come() {
        for text in ["", "* * * * * *", "0 0 30 2 *", "61 * * * *", "*/0 * * * *", "é * * * *"] {
            assert!(Schedule::try_from(text.to_owned()).is_err(), "{text}");
        }
        assert!(Zone::try_from("../../etc/passwd".to_owned()).is_err());
    }
}
