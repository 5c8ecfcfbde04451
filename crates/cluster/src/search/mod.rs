//! A cache of the members' objects that ResourceRegistries choose, and its copy in OpenSearch.
//!
//! [`Search`] keeps one [`KindCache`] for each selected kind on each member, within one memory limit. [`find`] reads
//! the caches with no request to a member. No secret value is ever cached.

mod hits;
mod item;
mod key;
mod kind_cache;
mod opensearch;
mod query;
mod registry;

pub use hits::{Hit, find};
pub use item::Item;
pub use key::CacheKey;
pub use kind_cache::KindCache;
pub use query::Query;
pub use registry::{DEFAULT_MEMORY, Search};
