//! Lists, a page at a time.

use schemars::JsonSchema;
use serde::Serialize;

use super::refusal::Refusal;

const PAGE_SIZE: usize = 100;
const PAGE_LIMIT: usize = 1000;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    items: Vec<T>,
    total: usize,
    /// The offset of the next page, if there is one.
    next: Option<usize>,
}

/// Only the page's own rows are built.
pub fn paged<A, T>(
    all: impl Iterator<Item = A>,
    limit: Option<usize>,
    offset: Option<usize>,
    build: impl FnMut(A) -> T,
) -> Result<Page<T>, Refusal> {
    let limit = limit.unwrap_or(PAGE_SIZE);
    if !(1..=PAGE_LIMIT).contains(&limit) {
        return Err(Refusal::invalid(format!("limit must be from 1 to {PAGE_LIMIT}")));
    }
    let all = Vec::from_iter(all);
    let total = all.len();
    let offset = offset.unwrap_or(0);
    let end = offset.saturating_add(limit);
    let items = all.into_iter().skip(offset).take(limit).map(build).collect();
    Ok(Page { items, total, next: (end < total).then_some(end) })
}
