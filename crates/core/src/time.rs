//! Durations as people write them, and the whole-second clock that plans use.

use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

pub use jiff::Timestamp;

/// Far above any real timer, and far below where date arithmetic overflows.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.0).unwrap_or_default())
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
        let valid = parsed.filter(|duration| *duration <= LONGEST);
        valid.map(Self).ok_or_else(|| format!("`{text}` is not a duration such as 30s, 5m or 1h30m"))
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Kubernetes timestamps have no fractions, so a time survives the status store unchanged.
pub fn now() -> Timestamp {
    at_second(Timestamp::now().as_second())
}

pub fn at_second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}

pub fn after(start: Timestamp, wait: Duration) -> Timestamp {
    at_second(start.as_second() + wait.min(LONGEST).as_secs_f64().ceil() as i64)
}

/// How long from the real clock's now until `time`; zero if it has passed.
pub fn until(time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default()
}
