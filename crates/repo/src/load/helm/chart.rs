//! A chart with all its dependencies.
//!
//! Takes a folder of the repository or the address of a remote chart, and fetches what is missing. The result can be
//! rendered with no network.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use flotilla_core::api::release::{ChartRef, ChartVersion};
use flotilla_core::desired::ChartFolder;
use flotilla_core::digest::Digest;
use flotilla_system::programs::Tool;

use super::archive::read_metadata;
use super::dependencies::{self, FolderChanges, metadata_at};
use super::fetch::Fetcher;
use super::instrument::{Instrumented, Needs, instrument};
use super::scan::{self, ChartScan, OWN_ARCHIVE};

pub struct Chart {
    pub version: ChartVersion,
    folder: Option<Arc<ChartFolder>>,
    /// With no folder, the chart's own archive is all that is fetched.
    changes: FolderChanges,
    /// The templates and values of the chart and its subcharts.
    text: String,
    /// A values schema refers to a file or address, which Helm would read.
    pub has_outside_schema: bool,
    pub uses_capabilities: bool,
    pub reads_all_apis: bool,
    pub reads_revision: bool,
    pub has_calls_for_tpl: bool,
    /// Whether `text` has each word that was asked for.
    mentioned: Mutex<HashMap<String, bool>>,
    /// By `wraps_tpl` and `sets_revision`.
    instrumented: Mutex<HashMap<(bool, bool), Arc<Instrumented>>>,
    /// If so, the chart can change with no commit.
    pub uses_version_range: bool,
    /// Why a version range could not be resolved again, so that a cached archive is in use.
    pub refresh_error: Option<String>,
}

impl Chart {
    /// `remote` counts only if there is no `folder`. Blocks, and may fetch.
    pub fn prepare(folder: Option<Arc<ChartFolder>>, remote: &ChartRef, fetcher: &Fetcher) -> Result<Self> {
        let mut uses_version_range = false;
        let mut refresh_error = None;
        let mut fetch = |chart: &ChartRef| -> Result<Vec<u8>> {
            let fetched = fetcher.fetch(chart)?;
            uses_version_range |= !chart.is_exact();
            refresh_error = refresh_error.take().or(fetched.refresh_error);
            Ok(fetched.archive)
        };
        let changes = match &folder {
            Some(folder) => dependencies::build(folder, &mut fetch)?,
            None => FolderChanges { fetched: vec![(OWN_ARCHIVE.into(), fetch(remote)?)], ..FolderChanges::default() },
        };
        let mut scan = ChartScan::default();
        for (path, bytes) in all_files(folder.as_deref(), &changes) {
            scan.add_file(path, bytes)?;
        }
        Ok(Self {
            version: chart_version(folder.as_deref(), &changes.fetched)?,
            folder,
            changes,
            has_outside_schema: scan.has_outside_schema,
            uses_capabilities: scan::uses_capabilities(&scan.text),
            reads_all_apis: scan::reads_all_apis(&scan.text),
            reads_revision: scan::reads_revision(&scan.text),
            has_calls_for_tpl: scan.has_calls_for_tpl,
            mentioned: Mutex::default(),
            instrumented: Mutex::default(),
            text: scan.text,
            uses_version_range,
            refresh_error,
        })
    }

    pub fn mentions(&self, word: &str) -> bool {
        let mut mentioned = self.mentioned.lock().unwrap_or_else(PoisonError::into_inner);
        match mentioned.get(word) {
            Some(known) => *known,
            None => *mentioned.entry(word.into()).or_insert(self.text.contains(word)),
        }
    }

    pub fn instrumented(&self, needs: Needs) -> Result<Arc<Instrumented>> {
        let mut known = self.instrumented.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (needs.wraps_tpl, needs.sets_revision);
        if let Some(done) = known.get(&key) {
            return Ok(done.clone());
        }
        let own_archive = self.folder.is_none().then_some(OWN_ARCHIVE);
        let files = BTreeMap::from_iter(all_files(self.folder.as_deref(), &self.changes).map(|file| (&file.0, file)));
        let done = Arc::new(instrument(files.into_values(), own_archive, needs)?);
        Ok(known.entry(key).or_insert(done).clone())
    }

    /// Writes the chart to the tool's scratch folder, and returns the path to give to `helm`.
    pub fn write(&self, tool: &Tool, instrumented: &Instrumented) -> Result<String> {
        for (path, bytes) in all_files(self.folder.as_deref(), &self.changes).chain(&instrumented.files) {
            tool.write(&format!("chart/{path}"), bytes)?;
        }
        Ok(if self.folder.is_some() { "./chart".into() } else { format!("./chart/{OWN_ARCHIVE}") })
    }
}

/// A later file replaces an earlier one with its path.
fn all_files<'a>(
    folder: Option<&'a ChartFolder>,
    changes: &'a FolderChanges,
) -> impl Iterator<Item = &'a (String, Vec<u8>)> {
    let own_files = folder.map(|folder| folder.files.as_slice()).unwrap_or_default();
    let kept = own_files.iter().filter(|(path, _)| !changes.outdated.contains(path));
    kept.chain(&changes.fetched).chain(&changes.rewritten)
}

/// The digest is a stored format: status shows it, and rollouts pin charts by it.
fn chart_version(folder: Option<&ChartFolder>, archives: &[(String, Vec<u8>)]) -> Result<ChartVersion> {
    let archive_digests: Vec<_> = archives.iter().map(|(_, bytes)| Digest::of_bytes(bytes)).collect();
    let metadata = match folder {
        Some(folder) => metadata_at(folder, "Chart.yaml")?,
        None => read_metadata(&archives[0].1)?,
    };
    let digest = match folder {
        Some(folder) => Digest::of(&(folder.digest, archive_digests)),
        None => archive_digests[0],
    };
    Ok(ChartVersion { chart: metadata.name, version: metadata.version, digest: format!("sha256:{digest}") })
}
