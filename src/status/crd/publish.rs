//! Writes one status to the objects.
//!
//! Only objects that have changed are written. The FleetSync comes last, and is not Ready unless every other write has
//! succeeded, so that `kubectl wait` on it covers them all.

use flotilla_cluster::client::ApiError;
use flotilla_core::problem::{Code, Location, Problem};
use flotilla_core::published::Status;
use flotilla_core::time;
use futures::{StreamExt, stream};
use serde_json::Value;

use super::cache::{ObjectCache, Write};
use super::client::ObjectClient;
use super::events::Event;
use super::records::Record;

/// For one publication. A first sync of thousands of templates must not flood the cluster.
const EVENT_LIMIT: usize = 200;

/// One object that is refused does not stop the others. The last such error is returned at the end.
pub async fn publish(client: &ObjectClient, cache: &mut ObjectCache, status: &Status) -> Result<(), ApiError> {
    let changes = cache.changes_for(client.fleet(), status);
    if changes.is_empty() {
        return Ok(());
    }
    // A newer Flotilla may have written since the objects were listed.
    client.fleet_sync().await?;

    let mut publication = Publication { client, cache, events: Vec::new(), last_error: None };
    for key in &changes.deletions {
        match client.delete(client.path_of(key).await?).await {
            Ok(()) => publication.cache.remove(key),
            Err(error) => publication.last_error = Some(error),
        }
    }
    publication.write_all(changes.writes).await?;
    publication.write_fleet_sync(status).await?;
    publication.finish().await
}

struct PendingEvent {
    involved_object: Value,
    event: Event,
}

struct Publication<'a> {
    client: &'a ObjectClient,
    cache: &'a mut ObjectCache,
    events: Vec<PendingEvent>,
    last_error: Option<ApiError>,
}

impl Publication<'_> {
    async fn write_all(&mut self, writes: Vec<Write>) -> Result<(), ApiError> {
        let client = self.client;
        let mut results = stream::iter(writes)
            .map(|write| async move { (client.write(&write.record, None).await, write) })
            .buffer_unordered(client.concurrency());
        while let Some((result, write)) = results.next().await {
            self.note_result(write, result)?;
        }
        Ok(())
    }

    async fn write_fleet_sync(&mut self, status: &Status) -> Result<(), ApiError> {
        let mut status = status.clone();
        if let Some(error) = &self.last_error {
            let cause = format!("a status object is not written: {error}");
            status.summary.synced = false;
            status.summary.problems.push(Problem::error(Code::StatusNotWritten, &Location::default(), cause, ""));
        }
        let mut record = Record::of_sync(&status);
        self.cache.set_transition_times(&mut record);
        // Incomplete objects get no time, so that a complete status on the branch counts as the newer.
        let changed_at = self.last_error.is_none().then(time::now);
        let result = self.client.write(&record, changed_at).await;
        self.note_result(Write { record, binding: None }, result)
    }

    /// Fails only if the server gave no answer, since each further write would wait for the same dead server.
    fn note_result(&mut self, write: Write, result: Result<Value, ApiError>) -> Result<(), ApiError> {
        match result {
            Ok(involved_object) => {
                for event in self.cache.insert(write) {
                    self.events.push(PendingEvent { involved_object: involved_object.clone(), event });
                }
            }
            Err(error) if error.is_unanswered() => return Err(error),
            Err(error) => self.last_error = Some(error),
        }
        Ok(())
    }

    async fn finish(self) -> Result<(), ApiError> {
        let Self { client, mut events, last_error, .. } = self;
        // The FleetSync's Events and then the warnings come first, so that the limit drops the least important.
        events.sort_by_key(|pending| (pending.involved_object["kind"] != "FleetSync", !pending.event.is_warning));
        events.truncate(EVENT_LIMIT);
        stream::iter(events)
            .for_each_concurrent(client.concurrency(), |pending| client.emit(pending.involved_object, pending.event))
            .await;
        match last_error {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}
