//! A chart with all its dependencies.
//!
//! Takes a folder of the repository or the address of a remote chart, and fetches what is missing. The result can be
//! rendered with no network.

use std::sync::Arc;

use anyhow::{Result, bail};
use flotilla_core::api::release::{ChartRef, ChartVersion};
use flotilla_core::desired::ChartFolder;
use flotilla_core::digest::Digest;
use flotilla_system::programs::Tool;

use super::archive::read_metadata;
use super::fetch::ChartAccess;
use super::metadata::{Dependency, Metadata, is_subchart_metadata};
use super::scan::{ChartScan, OWN_ARCHIVE};

pub struct Chart {
    pub version: ChartVersion,
    folder: Option<Arc<ChartFolder>>,
    /// The chart's own archive, or those of the folder's dependencies, with the path that each is written to.
    archives: Vec<(String, Vec<u8>)>,
    /// The templates and values of the chart and its subcharts.
    text: String,
    /// A values schema refers to a file or address, which Helm would read.
    pub has_outside_schema: bool,
    pub uses_capabilities: bool,
    pub uses_clock: bool,
    /// If so, the chart can change with no commit.
    pub uses_version_range: bool,
    /// Why a version range could not be resolved again, so that a cached archive is in use.
    pub refresh_error: Option<String>,
}

/// An archive to fetch.
struct RemoteChart {
    /// Where the archive goes among the chart's files.
    path: String,
    chart: ChartRef,
}

impl Chart {
    /// `remote` counts only if there is no `folder`. Blocks, and may fetch.
    pub fn prepare(folder: Option<Arc<ChartFolder>>, remote: &ChartRef, access: &ChartAccess) -> Result<Self> {
        let remotes = match &folder {
            Some(folder) => remote_dependencies(folder)?,
            None => vec![RemoteChart { path: OWN_ARCHIVE.into(), chart: remote.clone() }],
        };
        let mut archives = Vec::new();
        let mut refresh_error = None;
        for remote in &remotes {
            let fetched = access.fetch(&remote.chart)?;
            archives.push((remote.path.clone(), fetched.archive));
            refresh_error = refresh_error.or(fetched.refresh_error);
        }
        let mut scan = ChartScan::default();
        for (path, bytes) in all_files(folder.as_deref(), &archives) {
            scan.add_file(path, bytes)?;
        }
        Ok(Self {
            version: chart_version(folder.as_deref(), &archives)?,
            folder,
            archives,
            has_outside_schema: scan.has_outside_schema,
            uses_capabilities: scan.uses_capabilities(),
            uses_clock: scan.uses_clock(),
            text: scan.text,
            uses_version_range: remotes.iter().any(|remote| !remote.chart.is_exact()),
            refresh_error,
        })
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.text.contains(word)
    }

    /// Writes the chart to the tool's scratch folder, and returns the path to give to `helm`.
    pub fn write(&self, tool: &Tool) -> Result<String> {
        for (path, bytes) in all_files(self.folder.as_deref(), &self.archives) {
            tool.write(&format!("chart/{path}"), bytes)?;
        }
        Ok(if self.folder.is_some() { "./chart".into() } else { format!("./chart/{OWN_ARCHIVE}") })
    }
}

fn all_files<'a>(
    folder: Option<&'a ChartFolder>,
    archives: &'a [(String, Vec<u8>)],
) -> impl Iterator<Item = &'a (String, Vec<u8>)> {
    let own_files = folder.map(|folder| folder.files.as_slice()).unwrap_or_default();
    own_files.iter().chain(archives)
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

/// A file that does not exist reads as empty.
fn metadata_at(folder: &ChartFolder, path: &str) -> Result<Metadata> {
    match folder.files.iter().find(|(name, _)| name == path) {
        Some((_, bytes)) => Metadata::parse(bytes).map_err(anyhow::Error::msg),
        None => Ok(Metadata::default()),
    }
}

/// What `helm dependency build` would fetch, for the chart and for each subchart that is a folder.
fn remote_dependencies(folder: &ChartFolder) -> Result<Vec<RemoteChart>> {
    let mut remotes = Vec::new();
    for prefix in folder.files.iter().filter_map(|(path, _)| chart_prefix(path)) {
        let declared = metadata_at(folder, &format!("{prefix}Chart.yaml"))?;
        let lock = metadata_at(folder, &format!("{prefix}Chart.lock"))?;
        for Dependency { name, version, repository } in missing_dependencies(&declared, folder, prefix) {
            let mut chart = ChartRef { repository, name, version, ..ChartRef::default() };
            if !chart.is_exact()
                && let Some(locked) = lock.dependencies().iter().find(|locked| locked.name == chart.name)
            {
                chart.version = locked.version.clone();
            }
            if let Some((_, cause, _)) = chart.remote_flaw() {
                bail!("its dependency `{}` is not in charts/, and cannot be fetched: {cause}", chart.name);
            }
            // The number keeps two versions of one chart apart.
            let path = format!("{prefix}charts/{}-{}.tgz", chart.name, remotes.len());
            remotes.push(RemoteChart { path, chart });
        }
    }
    Ok(remotes)
}

/// What comes before `Chart.yaml` in the path of a chart or subchart: nothing, `charts/a/`, `charts/a/charts/b/` and so
/// on.
fn chart_prefix(path: &str) -> Option<&str> {
    let prefix = path.strip_suffix("Chart.yaml")?;
    let is_chart = prefix.split('/').step_by(2).all(|step| matches!(step, "charts" | ""));
    is_chart.then_some(prefix)
}

fn missing_dependencies(declared: &Metadata, folder: &ChartFolder, prefix: &str) -> Vec<Dependency> {
    let mut paths = Vec::new();
    let mut subchart_metadata = Vec::new();
    for (path, bytes) in &folder.files {
        let Some(path) = path.strip_prefix(prefix) else { continue };
        paths.push(path);
        if is_subchart_metadata(path) {
            subchart_metadata.push(bytes.as_slice());
        }
    }
    declared.missing_dependencies(&paths, &subchart_metadata)
}
