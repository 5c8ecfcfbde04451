//! What one cache holds.

use flotilla_core::api::registry::KindSelector;

/// One kind on one member, perhaps in one namespace only.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheKey {
    pub cluster: String,
    pub selector: KindSelector,
}
