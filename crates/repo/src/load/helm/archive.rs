//! Reads a chart's `.tgz` in memory, and stops at the size limit however well the archive is compressed.

use std::io::Read;

use anyhow::{Context, Result};

use super::metadata::Metadata;
use crate::load::files::BUNDLE_SIZE_LIMIT;

/// The size of a packed archive that may be fetched.
pub const ARCHIVE_LIMIT: usize = 32 << 20;

/// Calls `visit` with the path and content of each file.
pub fn visit_files(archive: &[u8], mut visit: impl FnMut(&str, &[u8]) -> Result<()>) -> Result<()> {
    let mut files = tar::Archive::new(flate2::read::GzDecoder::new(archive).take(BUNDLE_SIZE_LIMIT as u64));
    let damaged = || format!("a chart's archive is damaged, or unpacks to over {} MiB", BUNDLE_SIZE_LIMIT >> 20);
    for entry in files.entries().with_context(damaged)? {
        let mut entry = entry.with_context(damaged)?;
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
