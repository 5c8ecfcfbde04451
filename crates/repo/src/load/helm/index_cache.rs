//! Shares a repository's index among the charts that come from it.
//!
//! Takes a chart and a way to download the index, and returns the chart's entry. An index is downloaded by one caller
//! at a time, and the callers that waited share the outcome, a failure too. A chart is never reported as absent from an
//! index that is older than the request for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use flotilla_core::api::release::ChartRef;
use url::Url;

use super::index::{Index, IndexEntry};

/// Long enough for the charts of one revision, and short beside the usual `interval`.
const AGE_LIMIT: Duration = Duration::from_secs(60);

/// How new an index must be for one caller.
#[derive(Clone, Copy)]
pub struct Freshness {
    /// When the chart was asked for, which can be long before its turn comes.
    pub asked_at: Instant,
    /// The release's `interval`.
    pub interval: Duration,
}

#[derive(Clone)]
struct Download {
    ended_at: Instant,
    index: Result<Arc<Index>, String>,
}

impl Download {
    fn choose(&self, chart: &ChartRef) -> Result<IndexEntry> {
        match &self.index {
            Ok(index) => index.choose(chart),
            Err(cause) => bail!("{cause}"),
        }
    }
}

/// Locked while its index is being downloaded.
type Slot = Arc<Mutex<Option<Download>>>;

#[derive(Default)]
pub struct IndexCache {
    slots: Mutex<HashMap<Url, Slot>>,
}

impl IndexCache {
    /// Blocks.
    pub fn choose(
        &self,
        index_url: &Url,
        chart: &ChartRef,
        freshness: Freshness,
        download: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<IndexEntry> {
        let slot = lock(&self.slots).entry(index_url.clone()).or_default().clone();
        let mut last = lock(&slot);
        if let Some(earlier) = last.clone() {
            if earlier.ended_at > freshness.asked_at {
                drop(last);
                return earlier.choose(chart);
            }
            if earlier.ended_at.elapsed() < freshness.interval.min(AGE_LIMIT)
                && let Ok(entry) = earlier.choose(chart)
            {
                return Ok(entry);
            }
        }
        let index = download().and_then(|bytes| Index::parse(&bytes));
        let index = index.map(Arc::new).map_err(|error| format!("{error:#}"));
        let new = Download { ended_at: Instant::now(), index };
        *last = Some(new.clone());
        drop(last);
        new.choose(chart)
    }

    /// Never waits for a download.
    pub fn forget_old(&self) {
        lock(&self.slots).retain(|_, slot| {
            let is_in_use = Arc::strong_count(slot) > 1;
            is_in_use || lock(slot).as_ref().is_some_and(|last| last.ended_at.elapsed() < AGE_LIMIT)
        });
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn asked_now(interval: Duration) -> Freshness {
        Freshness { asked_at: Instant::now(), interval }
    }

    /// The archive's address or the error, when the server has `served` as its entries. `None` is an outage.
    fn look_up(cache: &IndexCache, name: &str, freshness: Freshness, served: Option<&str>) -> String {
        let chart = ChartRef { name: name.into(), version: "1.0.0".into(), ..ChartRef::default() };
        let download = || match served {
            Some(entries) => Ok(format!("entries: {{{entries}}}").into_bytes()),
            None => bail!("down"),
        };
        match cache.choose(&"https://charts.example/index.yaml".parse().unwrap(), &chart, freshness, download) {
            Ok(entry) => entry.address().unwrap().into(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn an_index_is_downloaded_again_only_for_a_chart_that_it_lacks_or_after_the_interval() {
        let cache = IndexCache::default();
        let first = Some("a: [{version: 1.0.0, urls: [first]}]");
        let second = Some("a: [{version: 1.0.0, urls: [second]}], b: [{version: 1.0.0, urls: [new]}]");
        assert_eq!(look_up(&cache, "a", asked_now(HOUR), first), "first");
        cache.forget_old();
        assert_eq!(look_up(&cache, "a", asked_now(HOUR), second), "first");
        assert_eq!(look_up(&cache, "b", asked_now(HOUR), second), "new");
        assert_eq!(look_up(&cache, "a", asked_now(Duration::ZERO), first), "first");
    }

    #[test]
    fn a_failure_is_shared_only_with_those_who_waited_for_it() {
        let cache = IndexCache::default();
        let served = Some("a: [{version: 1.0.0, urls: [found]}]");
        let waiting = asked_now(HOUR);
        assert_eq!(look_up(&cache, "a", waiting, None), "down");
        assert_eq!(look_up(&cache, "a", waiting, served), "down");
        assert_eq!(look_up(&cache, "a", asked_now(HOUR), served), "found");
    }
}
