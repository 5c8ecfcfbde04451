//! Searches the text of a chart and its subcharts for what changes how the chart must be rendered.

use anyhow::{Result, ensure};
use flotilla_core::json::strings;
use serde_json::Value;

use super::archive::{is_chart_archive, visit_files, within_subchart, without_top_folder};
use super::instrument::{may_have_calls, quotes_calls, template_name};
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
    /// Some text that may be given to `tpl` has calls: a file that is not a template, or a string in one that is.
    pub has_calls_for_tpl: bool,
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
        if path == OWN_ARCHIVE || is_chart_archive(path) {
            visit_files(bytes, |path, bytes| self.add_at_depth(without_top_folder(path), bytes, depth + 1))?;
        } else if path.ends_with("values.schema.json") {
            self.has_outside_schema |= refers_outside(bytes);
        } else if !within_subchart(path).starts_with("crds/") && !path.ends_with(".md") {
            let text = str::from_utf8(bytes).unwrap_or_default();
            self.has_calls_for_tpl |=
                if template_name(path).is_some() { quotes_calls(text) } else { may_have_calls(text) };
            self.text.push_str(text);
        }
        Ok(())
    }
}

pub fn uses_capabilities(text: &str) -> bool {
    text.contains("Capabilities") || text.contains("kubeVersion")
}

/// Whether it does more with a cluster's APIs than to ask for some by name.
pub fn reads_all_apis(text: &str) -> bool {
    text.split(".APIVersions").skip(1).any(|rest| !rest.starts_with(".Has"))
}

pub fn reads_revision(text: &str) -> bool {
    [".IsUpgrade", ".IsInstall", ".Revision"].iter().any(|field| text.contains(field))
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
