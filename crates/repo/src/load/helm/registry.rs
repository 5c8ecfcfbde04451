//! Pulls a chart's archive from an OCI registry, with `helm pull`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use flotilla_core::api::release::ChartRef;
use flotilla_system::programs::{Tool, ToolError};
use serde_json::json;
use url::Url;

use super::archive::ARCHIVE_LIMIT;
use super::logins::Login;

/// The login goes to `helm` in a private file, since anyone can read a process's arguments.
pub fn pull_from_registry(chart: &ChartRef, url: &Url, login: Option<Login>) -> Result<Vec<u8>, ToolError> {
    let mut helm = Tool::new("helm")?.with_network();
    let auths = login.map_or(json!({}), |login| login.auths_for(&chart.repository));
    helm.write("registry.json", json!({"auths": auths}).to_string().as_bytes())?;
    helm.set("HELM_REGISTRY_CONFIG", helm.path("registry.json"));
    // Creates the folder for `--destination`.
    helm.write("pulled/.keep", b"")?;
    let mut arguments = vec!["pull".to_owned(), "--destination=pulled".into(), format!("--version={}", chart.version)];
    if url.scheme() == "http" {
        arguments.push("--plain-http".into());
    }
    arguments.push(format!("{}/{}", chart.repository.trim_end_matches('/'), chart.name));
    helm.run(&arguments, b"")?;
    Ok(read_pulled(&helm.path("pulled"))?)
}

fn read_pulled(folder: &Path) -> Result<Vec<u8>> {
    // A run that was killed can leave a temporary file too.
    let mut pulled = folder.read_dir()?.flatten();
    let archive = pulled.find(|entry| entry.file_name().to_string_lossy().ends_with(".tgz"));
    let archive = archive.context("helm saved no archive")?;
    ensure!(archive.metadata()?.len() <= ARCHIVE_LIMIT as u64, "its archive is over {} MiB", ARCHIVE_LIMIT >> 20);
    Ok(std::fs::read(archive.path())?)
}
