//! Which of a chart's versions a range stands for.

use anyhow::{Context, Result};
use flotilla_system::programs::Tool;
use serde_json::{Value, json};

/// The position of the newest version that fits `range`, which may be an exact version too. Blocks.
///
/// Asks `helm`, with no network, because its ranges differ from the semver crate's.
pub fn newest_in_range(versions: &[&str], range: &str) -> Result<Option<usize>> {
    let position_of = |wanted: &str| versions.iter().position(|version| *version == wanted);
    if versions.is_empty() || versions.contains(&range) {
        return Ok(position_of(range));
    }
    let mut helm = Tool::new("helm")?;
    let listed: Vec<_> = versions.iter().map(|version| json!({"name": "chart", "version": version})).collect();
    let index = json!({"apiVersion": "v1", "entries": {"chart": listed}});
    helm.write("cache/source-index.yaml", index.to_string().as_bytes())?;
    helm.write("repositories.yaml", json!({"repositories": [{"name": "source"}]}).to_string().as_bytes())?;
    helm.set("HELM_REPOSITORY_CACHE", helm.path("cache"));
    helm.set("HELM_REPOSITORY_CONFIG", helm.path("repositories.yaml"));
    let printed = helm.run(["search", "repo", "--output=json", &format!("--version={range}")], b"")?;
    let found: Value = serde_json::from_slice(&printed).context("`helm search` printed no JSON")?;
    Ok(found[0]["version"].as_str().and_then(position_of))
}
