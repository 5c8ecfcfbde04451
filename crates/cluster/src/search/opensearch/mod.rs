//! Keeping an OpenSearch index equal to the caches. The indexer compares the two, so an outage needs no queue.

mod index;
mod indexer;
mod server;

pub(super) use indexer::Indexer;
