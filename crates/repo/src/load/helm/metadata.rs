//! Parses the files in which a chart describes itself and its dependencies.

use flotilla_core::api::names::is_path_segment;
use serde::Deserialize;

/// Where a chart of `apiVersion: v1` lists its dependencies. To Helm it overrides `Chart.yaml` in any chart.
pub const REQUIREMENTS_FILE: &str = "requirements.yaml";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub version: String,
    pub dependencies: Option<Vec<Dependency>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Dependency {
    /// Safe to use as one step of a path.
    pub name: String,
    pub version: String,
    pub repository: String,
    pub alias: String,
}

impl Metadata {
    /// serde_yaml reads a version such as `1.10` as the text that was written, and not as a number.
    pub fn parse(path: &str, bytes: &[u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let parsed: Self = serde_yaml::from_slice(bytes).map_err(|error| format!("{path} is not valid: {error}"))?;
        if !parsed.dependencies.iter().flatten().all(|dependency| is_path_segment(&dependency.name)) {
            return Err(format!("{path} has a dependency with no valid name"));
        }
        Ok(parsed)
    }
}

impl Dependency {
    /// The path of a `file://` dependency, from its chart's folder.
    pub fn local_path(&self) -> Option<&str> {
        self.repository.strip_prefix("file://")
    }

    pub fn is_remote(&self) -> bool {
        !self.repository.is_empty() && self.local_path().is_none()
    }

    /// Whether Helm needs the version to fit in order to tell which subchart is meant. Otherwise the name is enough.
    pub fn is_told_by_version(&self, all: &[Self]) -> bool {
        !self.alias.is_empty() || all.iter().filter(|other| other.name == self.name).count() > 1
    }
}

/// How a subchart lies in `charts/`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Packing {
    Folder,
    Archive,
}

impl Packing {
    /// `None` unless `path`, from a chart's top, is a subchart's archive or `Chart.yaml`.
    pub fn of(path: &str) -> Option<Self> {
        match path.split('/').collect::<Vec<_>>()[..] {
            // Helm skips these.
            ["charts", name, ..] if name.starts_with(['_', '.']) => None,
            ["charts", _, "Chart.yaml"] => Some(Self::Folder),
            ["charts", name] if name.ends_with(".tgz") => Some(Self::Archive),
            _ => None,
        }
    }
}
