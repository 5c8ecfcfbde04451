//! A fleet at rest, while other people's pods come and go.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use crate::fleet::Fleet;
use crate::members::{Apply, Member, Members, answer, namespace, path_of};
use crate::runtime::RUNTIME;
use crate::settings::scaled_seconds;
use crate::table::{Row, count, percent};
use crate::unmanaged::{NAMESPACE, node, pod};
use crate::waiting::{at_intervals, pause};

const NODES: usize = 10;
const PODS: usize = 200;

pub fn measure(fleet: &mut Fleet) -> Result<Vec<Row>> {
    populate(&fleet.members)?;
    // The new capacity is rightly published, and that is not to be counted.
    pause(scaled_seconds(10).max(Duration::from_secs(5)))?;
    fleet.wait_for_status()?;
    let before = fleet.members.writes()?;
    let length = scaled_seconds(600);
    let mut tips = BTreeSet::from([fleet.repository.status_tip()]);
    let mut replaced = 0;
    let load = fleet.daemon.load_during(|| {
        at_intervals(Duration::from_secs(1), length, || {
            tips.insert(fleet.repository.status_tip());
            let replacements = fleet.members.all.iter().map(|member| replace_pod(member, replaced));
            RUNTIME.block_on(futures::future::try_join_all(replacements))?;
            replaced += 1;
            Ok(())
        })
    })?;
    tips.insert(fleet.repository.status_tip());
    let writes = fleet.members.writes()?.since(&before);
    let commits = tips.len() - 1;
    let row = Row::new(
        format!("{} idle seconds, N = {}", length.as_secs(), count(fleet.workload.apps)),
        format!("{writes}; {commits} commits; {} pods replaced on each member", count(replaced)),
    );
    let holds = writes.are_none() && commits == 0 && load <= 0.01;
    Ok(vec![row.giving(percent(load)).judged("No writes, no commits, ≤ 1% of a core", holds)])
}

fn populate(members: &Members) -> Result<()> {
    members.apply_everywhere(&[namespace(NAMESPACE)])?;
    // No controller makes the account that every pod needs.
    let metadata = json!({"name": "default", "namespace": NAMESPACE});
    members.apply_everywhere(&[json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})])?;
    members.apply_everywhere(&Vec::from_iter((0..NODES).map(node).chain((0..PODS).map(|serial| pod(serial, NODES)))))
}

/// A new pod is created and reported as running, and the oldest is deleted.
async fn replace_pod(member: &Member, oldest: usize) -> Result<()> {
    let new = pod(oldest + PODS, NODES);
    member.apply(vec![Apply::of(&new)]).await?;
    let report = member.request(Method::PATCH, &format!("{}/status", path_of(&new)));
    let status = json!({"status": new["status"]}).to_string();
    answer(report.header("content-type", "application/merge-patch+json").body(status)).await?;
    let old = format!("{}?gracePeriodSeconds=0", path_of(&pod(oldest, NODES)));
    answer(member.request(Method::DELETE, &old)).await.map(drop)
}
