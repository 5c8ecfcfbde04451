//! The count to divide, for a release that renders only with overrides.
//!
//! Its base render is that of whichever cluster the chart accepts first. So that no cluster's trouble rescales the
//! others, a count is divided only while every cluster's render has that same count.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::claim::Claimed;
use super::catalog::revisions::Catalog;
use super::engine::{Reads, Remark};
use crate::api::release::Hook;
use crate::desired::{ClusterRender, ReleaseObject, Template};
use crate::interpret::Answer;
use crate::problem::Code;

/// For a template whose policy divides. Returns false, and says why, if it has no one count to divide.
pub fn has_agreed_count(cx: &Reads, head: &Catalog, claimed: &Claimed) -> Answer<bool> {
    let template = &claimed.template;
    let Some(part) = template.part.as_ref().filter(|part| part.rendered.has_overridden_base) else { return Ok(true) };
    // A stand-in's count is compared when its original is.
    if !part.originals.is_empty() || Hook::of(&template.object).is_some() {
        return Ok(true);
    }
    let count_of = |form: &Template| -> Answer<Option<u32>> {
        Ok(cx.interpreter().workload(&form.object.parse())?.map(|workload| workload.replicas))
    };
    if count_of(template)?.is_none() {
        return Ok(true);
    }
    let mut first_with = BTreeMap::new();
    for (cluster, render) in &part.rendered.clusters {
        match render {
            ClusterRender::Pending => {
                cx.mark_pending();
                return Ok(false);
            }
            ClusterRender::Failed(problem) => {
                cx.remark(&claimed.key, Remark::Problem(problem.clone()));
                return Ok(false);
            }
            ClusterRender::Done(_) => {}
        }
        let count = match template.template_for_cluster(cluster).or_else(|| stand_in(cx, head, part, cluster)) {
            Some(form) => count_of(form)?,
            None => None,
        };
        first_with.entry(count).or_insert(cluster);
    }
    if first_with.len() <= 1 {
        return Ok(true);
    }
    let mut counts = Vec::new();
    for (count, cluster) in first_with {
        counts.push(format!("{} for {cluster}", count.map_or("none".into(), |count| count.to_string())));
    }
    let cause = format!(
        "cannot be divided, because its chart renders only with overrides, and those give different counts: {}",
        counts.join(", ")
    );
    let hint = "give the required values in the release itself, give every cluster the same count, or use Duplicated";
    claimed.fail(cx, Code::CannotDivide, cause, hint);
    Ok(false)
}

fn stand_in<'a>(cx: &Reads, head: &'a Catalog, part: &ReleaseObject, cluster: &str) -> Option<&'a Template> {
    let is_of_same_release =
        |template: &&Template| template.part.as_ref().is_some_and(|own| Arc::ptr_eq(&own.release, &part.release));
    let mut variants = head.variants(cx, part.stand_ins.get(cluster)?).iter().map(|claimed| &*claimed.template);
    variants.find(is_of_same_release)?.template_for_cluster(cluster)
}
