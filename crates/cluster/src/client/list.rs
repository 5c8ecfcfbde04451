//! Listing one collection, page by page. Each item is handed over as its page arrives, so no whole list is parsed.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::api::{Api, parse};
use super::call::Call;
use super::error::ApiError;
use super::paths::encode;

const PAGE_SIZE: usize = 500;
/// Ends a list whose `continue` token never runs out.
const PAGE_LIMIT: usize = 10_000;

#[derive(Deserialize)]
struct Page<'a> {
    kind: Option<String>,
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

/// Returns every object and the list's resource version, which a kind that cannot be watched lacks.
///
/// `url` ends in `?` or `&`. `trim` reduces each object to what the caller keeps. If `accept` asks for a Table, each
/// page counts as one object.
pub async fn list<T>(
    api: &Api,
    url: &str,
    accept: &'static str,
    trim: impl Fn(Value) -> T,
) -> Result<(Vec<T>, Option<String>), ApiError> {
    list_text(api, url, accept, |text| parse(text.as_bytes()).map(&trim)).await
}

/// Like [`list`], but `read` gets each object as the server wrote it.
pub(super) async fn list_text<T>(
    api: &Api,
    url: &str,
    accept: &'static str,
    read: impl Fn(&str) -> Result<T, ApiError>,
) -> Result<(Vec<T>, Option<String>), ApiError> {
    let mut objects = Vec::new();
    let mut continue_token = String::new();
    for _ in 0..PAGE_LIMIT {
        let page_url = format!("{url}limit={PAGE_SIZE}&continue={}", encode(&continue_token));
        let bytes = api.bytes(Call::get(page_url).accepting(accept)).await?;
        let page: Page = parse(&bytes).map_err(|_| ApiError::unanswered("the answer is not a list"))?;
        if page.kind.as_deref() == Some("Table") {
            objects.push(read(&String::from_utf8_lossy(&bytes))?);
        }
        for item in page.items.unwrap_or_default() {
            let is_object = item.get().starts_with('{');
            if is_object {
                objects.push(read(item.get())?);
            }
        }
        continue_token = page.metadata.r#continue.unwrap_or_default();
        if continue_token.is_empty() {
            return Ok((objects, page.metadata.resource_version));
        }
    }
    Err(ApiError::unanswered("the list has no end"))
}
