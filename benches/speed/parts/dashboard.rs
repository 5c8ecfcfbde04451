//! How fast the dashboard's API and search answer.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::daemon::Daemon;
use crate::fleet::Fleet;
use crate::repository::File;
use crate::settings::scaled;
use crate::table::{Row, count, median, size, time};
use crate::workload::{REGISTRY_PATH, app_name};

const REGISTRY: &str = "apiVersion: search.karmada.io/v1alpha1
kind: ResourceRegistry
metadata:
  name: applications
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: v1, kind: ConfigMap}
";

fn time_request(daemon: &Daemon, route: &str) -> Result<Duration> {
    let start = Instant::now();
    daemon.get(&format!("/api/v1/{route}"))?;
    Ok(start.elapsed())
}

fn medians(daemon: &Daemon, prefix: &str, requests: &[String]) -> Result<String> {
    let figure = |request: &String| {
        let samples = (0..scaled(21)).map(|_| time_request(daemon, &format!("{prefix}{request}")));
        Ok(format!("`{request}` {}", time(median(samples.collect::<Result<Vec<_>>>()?))))
    };
    Ok(requests.iter().map(figure).collect::<Result<Vec<_>>>()?.join(", "))
}

pub fn pages(fleet: &mut Fleet) -> Result<Vec<Row>> {
    fleet.push_change()?;
    fleet.wait_for_status()?;
    let first = time_request(&fleet.daemon, "apps")?;
    let last_app = fleet.workload.apps - 1;
    let listed: Value = serde_json::from_str(&fleet.daemon.get("/api/v1/apps?limit=1")?)?;
    let app = listed["items"][0]["id"].as_str().context("no app is listed")?;
    let mut routes = ["fleet", "apps", "bindings", "clusters", "problems", "history"].map(String::from).to_vec();
    routes.extend([format!("apps/{app}"), format!("bindings?q={}", app_name(last_app))]);
    let figures =
        format!("The first page after a change {}; then {}", time(first), medians(&fleet.daemon, "", &routes)?);
    Ok(vec![Row::new(format!("Dashboard, N = {}", count(fleet.workload.apps)), figures)])
}

pub fn search(fleet: &mut Fleet) -> Result<Vec<Row>> {
    let objects = 6 * fleet.workload.apps;
    let peak_before = fleet.daemon.peak_memory()?;
    let landed = fleet.repository.land(&File { path: REGISTRY_PATH.into(), text: REGISTRY.into() })?;
    fleet.daemon.until("search finds every object", Duration::from_millis(200), |daemon| {
        let found: Value = serde_json::from_str(&daemon.get("/api/v1/search?limit=1&q=ns:team-*")?)?;
        Ok(found["total"].as_u64() >= Some(objects as u64))
    })?;
    let filled = landed.elapsed();
    let name = app_name(fleet.workload.apps - 1);
    let queries = [format!("name:{name}"), "kind:Deployment image:example".into(), name, "nowhere".into()];
    let figures = format!(
        "The cache fills in {}, taking the peak from {} to {}; {}",
        time(filled),
        size(peak_before),
        size(fleet.daemon.peak_memory()?),
        medians(&fleet.daemon, "search?q=", &queries)?,
    );
    Ok(vec![Row::new(format!("Search of {} objects", count(objects)), figures)])
}
