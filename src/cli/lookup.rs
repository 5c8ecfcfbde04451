//! Finding on all members the objects that `KIND/NAME` words name, for `get` and `describe`.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use flotilla_cluster::client::Api;
use flotilla_cluster::inspect::query::{Query, Resolved, Scope, Shape, Target, resolve};
use flotilla_core::problem::printable;
use serde_json::Value;

use super::members::Members;
use super::output::say;

/// One member's answer to one query.
pub struct Found {
    pub api: Arc<Api>,
    pub query: Query,
    /// Objects, or pages of a Table, as the `Shape` says.
    pub values: Vec<Value>,
}

/// Reports each name that no member has, and then marks `members` as incomplete.
pub async fn find(members: &mut Members, targets: &[Target], scope: &Scope, shape: Shape) -> Result<Vec<Found>> {
    let asking = members.ask(async |api| {
        let resolved = resolve(api, targets, scope).await?;
        let mut results = Vec::new();
        for (_, query) in &resolved.queries {
            results.push(query.fetch(api, shape).await?);
        }
        Ok((resolved, results))
    });
    let answers = asking.await;
    if answers.is_empty() {
        return Ok(Vec::new());
    }
    refuse_unknown_kinds(targets, &answers.iter().map(|(_, (resolved, _))| resolved).collect::<Vec<_>>())?;

    let mut found = Vec::new();
    let mut matched_targets = BTreeSet::new();
    for (api, (resolved, results)) in answers {
        for ((position, query), mut values) in resolved.queries.into_iter().zip(results) {
            if shape != Shape::Objects {
                values.retain(|page| page["rows"][0].is_object());
            }
            if !values.is_empty() {
                matched_targets.insert(position);
            }
            found.push(Found { api: api.clone(), query, values });
        }
    }

    let among = if members.is_complete { "" } else { " that answered" };
    for (position, target) in targets.iter().enumerate() {
        if let Some(name) = &target.name
            && !matched_targets.contains(&position)
        {
            say(printable(&format!("error: no cluster{among} has {}/{name}{}", target.kind, in_namespace(&found))));
            members.is_complete = false;
        }
    }
    if matched_targets.is_empty() && targets.iter().all(|target| target.name.is_none()) {
        say(format_args!("Nothing was found{}.", printable(&in_namespace(&found))));
    }
    Ok(found)
}

/// Names the namespace that was searched, if there was just one.
fn in_namespace(found: &[Found]) -> String {
    let namespaces: BTreeSet<_> =
        found.iter().map(|found| found.query.namespace()).filter(|namespace| !namespace.is_empty()).collect();
    match namespaces.first() {
        Some(only) if namespaces.len() == 1 => format!(" in the namespace `{only}`"),
        _ => String::new(),
    }
}

/// Fails for a kind that no member serves. A kind that only some members serve is listed from those.
pub fn refuse_unknown_kinds(targets: &[Target], answers: &[&Resolved]) -> Result<()> {
    let Some(first) = answers.first() else { return Ok(()) };
    for (position, target) in targets.iter().enumerate() {
        let Some((_, suggestion)) = first.unknown.iter().find(|(unknown, _)| *unknown == position) else { continue };
        if answers.iter().all(|answer| answer.unknown.iter().any(|(unknown, _)| *unknown == position)) {
            let hint = suggestion.as_ref().map(|kind| format!("; did you mean `{kind}`?")).unwrap_or_default();
            bail!("no cluster serves `{}`{hint}", target.kind);
        }
    }
    Ok(())
}
