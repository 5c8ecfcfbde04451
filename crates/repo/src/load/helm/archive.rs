//! Reads and writes a chart's `.tgz` in memory. Reading stops at the size limit however well the archive is compressed.

use std::io::Read;

use anyhow::{Context, Result};

use super::metadata::Metadata;
use crate::load::files::BUNDLE_SIZE_LIMIT;

/// The size of a packed archive that may be fetched.
pub const ARCHIVE_LIMIT: usize = 32 << 20;

/// A path from a chart's top, as the innermost unpacked subchart has it.
pub fn within_subchart(mut path: &str) -> &str {
    while let Some((_, rest)) = path.strip_prefix("charts/").and_then(|inner| inner.split_once('/')) {
        path = rest;
    }
    path
}

/// An archive has its chart in one folder.
pub fn without_top_folder(path: &str) -> &str {
    path.split_once('/').map_or(path, |(_, rest)| rest)
}

/// Whether a file of a chart is a packed subchart.
pub fn is_chart_archive(path: &str) -> bool {
    path.ends_with(".tgz") && within_subchart(path).starts_with("charts/")
}

pub fn pack(files: &[(String, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, bytes.as_slice()).context("a chart's archive has an invalid path")?;
    }
    Ok(archive.into_inner()?.finish()?)
}

/// Calls `visit` with the path and content of each file.
pub fn visit_files(archive: &[u8], mut visit: impl FnMut(&str, &[u8]) -> Result<()>) -> Result<()> {
    let mut files = tar::Archive::new(flate2::read::GzDecoder::new(archive).take(BUNDLE_SIZE_LIMIT as u64));
    let damaged = || format!("a chart's archive is damaged, or unpacks to over {} MiB", BUNDLE_SIZE_LIMIT >> 20);
    for entry in files.entries().with_context(damaged)? {
        let mut entry = entry.with_context(damaged)?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).with_context(damaged)?;
        visit(&String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/"), &bytes)?;
    }
    Ok(())
}

/// The `Chart.yaml` in the archive's top folder.
pub fn read_metadata(archive: &[u8]) -> Result<Metadata> {
    let mut found = None;
    visit_files(archive, |path, bytes| {
        if path.split_once('/').is_some_and(|(_, name)| name == "Chart.yaml") {
            found = Some(Metadata::parse("Chart.yaml", bytes).map_err(anyhow::Error::msg)?);
        }
        Ok(())
    })?;
    found.context("the archive has no Chart.yaml")
}
