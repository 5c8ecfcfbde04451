//! Searches the text of a chart and its subcharts for what changes how the chart must be rendered.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use flotilla_core::json::strings;
use regex::Regex;
use serde_json::Value;

use super::archive::visit_files;
use crate::load::files::BUNDLE_SIZE_LIMIT;

const ARCHIVE_DEPTH_LIMIT: usize = 8;
/// The path that a fetched chart's own archive is given.
pub const OWN_ARCHIVE: &str = "chart.tgz";

#[derive(Default)]
pub struct ChartScan {
    /// All templates and values, joined.
    pub text: String,
    /// A values schema refers to a file or address, which Helm would read.
    pub has_outside_schema: bool,
    size: usize,
}

impl ChartScan {
    /// Also looks inside the file, if it is the archive of a chart.
    pub fn add_file(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        self.add_at_depth(path, bytes, 0)
    }

    fn add_at_depth(&mut self, path: &str, bytes: &[u8], depth: usize) -> Result<()> {
        self.size += bytes.len();
        ensure!(
            self.size <= BUNDLE_SIZE_LIMIT && depth <= ARCHIVE_DEPTH_LIMIT,
            "the chart is too large, or nested too deeply"
        );
        let is_subchart_archive = path.ends_with(".tgz") && path.contains("charts/");
        if path == OWN_ARCHIVE || is_subchart_archive {
            visit_files(bytes, |path, bytes| self.add_at_depth(path, bytes, depth + 1))?;
        } else if path.ends_with("values.schema.json") {
            self.has_outside_schema |= refers_outside(bytes);
        } else if !path.contains("crds/") && !path.ends_with(".md") {
            self.text.push_str(str::from_utf8(bytes).unwrap_or_default());
        }
        Ok(())
    }

    pub fn uses_capabilities(&self) -> bool {
        self.text.contains("Capabilities") || self.text.contains("kubeVersion")
    }

    pub fn uses_clock(&self) -> bool {
        static CALLS_NOW: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\{\{[^}]*\bnow\b").expect("the pattern is valid"));
        CALLS_NOW.is_match(&self.text)
    }
}

fn refers_outside(schema: &[u8]) -> bool {
    // A schema that cannot be parsed here might still be parsed by Helm.
    let Ok(schema) = serde_json::from_slice::<Value>(schema) else { return !schema.is_empty() };
    let is_standard_dialect = |address: &str| {
        address.starts_with("http://json-schema.org/") || address.starts_with("https://json-schema.org/")
    };
    strings(&schema).into_iter().any(|(pointer, address)| match pointer.rsplit('/').next() {
        Some("$ref" | "$dynamicRef" | "$recursiveRef") => !address.starts_with('#'),
        Some("$schema") => !is_standard_dialect(address),
        _ => false,
    })
}
