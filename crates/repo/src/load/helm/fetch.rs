//! Fetches charts from repositories and registries, and caches them by digest in the state folder.
//!
//! Takes a chart's address and a version or range, and returns an archive. An exact version is fetched only once. A
//! range is resolved at each call, and falls back on the cached archive during an outage.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use flotilla_core::allow_list::{AllowList, may_carry_secrets};
use flotilla_core::api::release::ChartRef;
use flotilla_core::digest::Digest;
use flotilla_system::programs::{ToolError, write_private};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::archive::{ARCHIVE_LIMIT, read_metadata};
use super::download::Downloader;
use super::index::INDEX_LIMIT;
use super::index_cache::{Freshness, IndexCache};
use super::logins::Login;
use super::registry::pull_from_registry;

/// What the operator decides about charts from elsewhere.
#[derive(Clone, Debug, Default)]
pub struct ChartAccess {
    pub cache: Option<PathBuf>,
    /// A file in the form of Docker's `config.json`, which is read at each use.
    pub credentials: Option<PathBuf>,
    pub allowed: AllowList,
}

/// Fetches one release's chart or dependencies.
pub(super) struct Fetcher<'a> {
    pub access: &'a ChartAccess,
    pub indexes: &'a IndexCache,
    pub freshness: Freshness,
}

pub(super) struct FetchedChart {
    pub archive: Vec<u8>,
    /// Set if the fetch failed, so that `archive` is from the cache and may be out of date.
    pub refresh_error: Option<String>,
}

/// Stored format: the archive that a version or range last resolved to, which is cached as `DIGEST.tgz`.
#[derive(Serialize, Deserialize)]
struct CacheRecord {
    format: u32,
    digest: String,
}

fn record_file_name(chart: &ChartRef) -> String {
    format!("{}.json", Digest::of(chart).short())
}

impl Fetcher<'_> {
    /// Blocks.
    pub fn fetch(&self, chart: &ChartRef) -> Result<FetchedChart> {
        let url = self.address(chart)?;
        let cached = match self.read_cache(chart) {
            Some(archive) if chart.is_exact() => return Ok(FetchedChart { archive, refresh_error: None }),
            cached => cached,
        };
        match self.pull_and_cache(chart, &url) {
            Ok(archive) => Ok(FetchedChart { archive, refresh_error: None }),
            Err(fault) => {
                let cause = format!("cannot fetch {} from {}: {}", chart.name, chart.repository, fault.brief());
                let Some(archive) = cached else { bail!(cause) };
                Ok(FetchedChart { archive, refresh_error: Some(cause) })
            }
        }
    }

    fn pull_and_cache(&self, chart: &ChartRef, url: &Url) -> Result<Vec<u8>, ToolError> {
        let archive = if chart.repository.starts_with("oci://") {
            pull_from_registry(chart, url, self.login(url)?)?
        } else {
            self.pull_from_repository(chart, url)?
        };
        // A rollout pins a range to its exact version, so the archive is cached under that too.
        let exact = ChartRef { version: read_metadata(&archive)?.version, ..chart.clone() };
        // The cache only helps in an outage, so a fetch succeeds without it.
        if let Err(error) = self.write_cache(&[chart, &exact], &archive) {
            tracing::debug!("the chart is not cached: {error:#}");
        }
        Ok(archive)
    }

    /// The operator's certificate authorities vouch for an HTTPS server, and only the allow-list for any other.
    fn address(&self, chart: &ChartRef) -> Result<Url> {
        let as_scheme = |scheme| Url::parse(&chart.repository.replacen("oci://", scheme, 1));
        let plain = as_scheme("http://")?;
        let secure = as_scheme("https://")?;
        if self.access.allowed.allows(&plain) {
            return Ok(plain);
        }
        ensure!(secure.scheme() == "https", "{} is not HTTPS, and --allow-endpoint does not list it", chart.repository);
        Ok(secure)
    }

    fn read_cache(&self, chart: &ChartRef) -> Option<Vec<u8>> {
        let cache = self.access.cache.as_ref()?;
        let record = std::fs::read(cache.join(record_file_name(chart))).ok()?;
        let record: CacheRecord = serde_json::from_slice(&record).ok()?;
        let digest = Digest::parse(&record.digest)?;
        let path = cache.join(format!("{digest}.tgz"));
        // Marks the archive as in use, for `trim_chart_cache`. A read-only cache serves as well.
        let _ = std::fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        std::fs::read(path).ok().filter(|archive| Digest::of_bytes(archive) == digest)
    }

    fn write_cache(&self, names: &[&ChartRef], archive: &[u8]) -> Result<()> {
        let cache = self.access.cache.as_ref().context("there is no state folder")?;
        let digest = Digest::of_bytes(archive).to_string();
        write_private(&cache.join(format!("{digest}.tgz")), archive)?;
        let record = serde_json::to_vec(&CacheRecord { format: 1, digest })?;
        for chart in names {
            write_private(&cache.join(record_file_name(chart)), &record)?;
        }
        crate::source::trim_chart_cache(cache);
        Ok(())
    }

    /// The login for this host and port.
    fn login(&self, url: &Url) -> Result<Option<Login>> {
        let Some(path) = &self.access.credentials else { return Ok(None) };
        if !may_carry_secrets(url) {
            return Ok(None);
        }
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file: Value = serde_json::from_slice(&bytes).map_err(|_| anyhow!("{} is not JSON", path.display()))?;
        Ok(Login::find(&file, url))
    }

    /// Does not use `helm pull`, which would follow the index and redirects anywhere, and check no digest.
    fn pull_from_repository(&self, chart: &ChartRef, url: &Url) -> Result<Vec<u8>, ToolError> {
        let downloader = Downloader { repository: url, login: self.login(url)?, allowed: &self.access.allowed };
        let resolve = |name: &str| Url::parse(&format!("{}/", url.as_str().trim_end_matches('/')))?.join(name);
        let index_url = resolve("index.yaml").context("its address is not valid")?;
        let download_index = || {
            downloader.get(&index_url, INDEX_LIMIT).map_err(|error| {
                anyhow!("its index.yaml cannot be fetched ({error:#}); check the address and --chart-credentials")
            })
        };
        let entry = self.indexes.choose(&index_url, chart, self.freshness, download_index)?;
        let address = resolve(entry.address()?).context("its index gives the archive no valid address")?;
        let archive = if address.scheme() == "oci" {
            self.pull_listed_in_index(&address, &entry.version, url)?
        } else {
            downloader.get(&address, ARCHIVE_LIMIT).context("its archive cannot be fetched")?
        };
        entry.verify(&archive)?;
        Ok(archive)
    }

    /// A chart that the index of `repository` has moved to a registry, as `oci://host/path/name:tag`.
    fn pull_listed_in_index(&self, address: &Url, version: &str, repository: &Url) -> Result<Vec<u8>, ToolError> {
        let (registry, last) = address.as_str().rsplit_once('/').unwrap_or_default();
        let (name, tag) = last.split_once(':').unwrap_or((last, version));
        let chart = ChartRef { repository: registry.into(), name: name.into(), version: tag.into(), path: "".into() };
        if let Some((_, cause, _)) = chart.remote_flaw() {
            return Err(ToolError::Refused(format!("its index names a registry that cannot be used: {cause}")));
        }
        let url = self.address(&chart)?;
        // An index must not be able to spend the login for another host.
        let login = if url.origin() == repository.origin() { self.login(&url)? } else { None };
        pull_from_registry(&chart, &url, login)
    }
}
