//! Parses `Chart.yaml` and `Chart.lock`, and tells which dependencies a chart does not carry in `charts/`.

use flotilla_core::api::names::is_path_segment;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub version: String,
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Dependency {
    /// Safe to use as one step of a path.
    pub name: String,
    pub version: String,
    pub repository: String,
}

impl Metadata {
    /// serde_yaml reads a version such as `1.10` as the text that was written, and not as a number.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let parsed: Self =
            serde_yaml::from_slice(bytes).map_err(|error| format!("Chart.yaml is not valid: {error}"))?;
        if !parsed.dependencies().iter().all(|dependency| is_path_segment(&dependency.name)) {
            return Err("Chart.yaml has a dependency with no valid name".into());
        }
        Ok(parsed)
    }

    pub fn dependencies(&self) -> &[Dependency] {
        self.dependencies.as_deref().unwrap_or_default()
    }

    /// The dependencies that are not in `charts/`, sorted and each once.
    ///
    /// `paths` are those of all the chart's files. `subchart_metadata` is the content of those that
    /// [`is_subchart_metadata`] picks, since a subchart's folder need not have the subchart's name.
    pub fn missing_dependencies(&self, paths: &[&str], subchart_metadata: &[&[u8]]) -> Vec<Dependency> {
        let subcharts: Vec<_> = subchart_metadata.iter().filter_map(|bytes| Self::parse(bytes).ok()).collect();
        let is_present = |name: &str| {
            subcharts.iter().any(|subchart| subchart.name == name)
                || paths.iter().any(|path| is_in_subchart(path, name))
        };
        let mut missing = self.dependencies().to_vec();
        missing.retain(|dependency| !is_present(&dependency.name));
        missing.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
        missing.dedup_by(|a, b| (&a.name, &a.version) == (&b.name, &b.version));
        missing
    }
}

/// Whether `path` is below `charts/NAME/`, or is an archive such as `charts/NAME-1.2.3.tgz`.
fn is_in_subchart(path: &str, name: &str) -> bool {
    let Some(rest) = path.strip_prefix("charts/").and_then(|path| path.strip_prefix(name)) else { return false };
    let is_archive = rest.ends_with(".tgz") && rest.trim_start_matches(['-', 'v']).starts_with(char::is_numeric);
    rest.starts_with('/') || is_archive
}

pub fn is_subchart_metadata(path: &str) -> bool {
    matches!(path.split('/').collect::<Vec<_>>()[..], ["charts", _, "Chart.yaml"])
}
