//! Assigning replicas to the selected clusters.

use std::cmp::Reverse;

use super::apportion::apportion;
use super::attempt::{Failure, Shares, total};
use super::request::{Candidate, Mode, Request, no_room};
use crate::api::placement::{StaticWeight, Strategy};

pub fn divide(request: &Request, selected: Vec<Candidate>) -> Result<Shares, Failure> {
    let replicas = request.replicas();
    let each = |clusters: &[Candidate]| clusters.iter().map(|c| (c.cluster.name.clone(), replicas)).collect();
    if !request.divides() {
        return Ok(each(&selected));
    }
    if replicas == 0 {
        let holders: Vec<_> =
            selected.iter().filter(|c| request.run.previous.contains_key(&c.cluster.name)).cloned().collect();
        return Ok(each(if holders.is_empty() { &selected } else { &holders }));
    }
    let mut shares = match request.placement.strategy() {
        Strategy::StaticWeight(rules) => by_static_weight(request, rules, &selected)?,
        _ => by_tier(request, &selected)?,
    };
    if request.run.mode == Mode::Steady && u64::from(replicas) < total(&request.run.previous) {
        shrink_closed_clusters_first(&selected, &mut shares);
    }
    shares.retain(|_, replicas| *replicas > 0);
    let template = request.template;
    if shares.len() > 1 && template.identity.kind.is_job() && template.object["spec"]["completionMode"] == "Indexed" {
        return Err(Failure::IndexedJob);
    }
    Ok(shares)
}

/// A scale-down must not take running replicas away while it leaves some on a cluster that is down.
fn shrink_closed_clusters_first(selected: &[Candidate], shares: &mut Shares) {
    for closed in selected.iter().filter(|candidate| candidate.is_closed) {
        for open in selected.iter().filter(|candidate| !candidate.is_closed) {
            let share_of = |candidate: &Candidate| shares.get(&candidate.cluster.name).copied().unwrap_or(0);
            let moved = (open.held as u32).saturating_sub(share_of(open)).min(share_of(closed));
            *shares.entry(open.cluster.name.clone()).or_default() += moved;
            *shares.entry(closed.cluster.name.clone()).or_default() -= moved;
        }
    }
}

/// Whether the weights could have given replicas to every cluster that holds some, before any other joined.
pub fn allows(request: &Request, candidates: &[Candidate]) -> bool {
    let Strategy::StaticWeight(rules) = request.placement.strategy() else { return true };
    let holders: Vec<_> = candidates.iter().filter(|candidate| candidate.held > 0).cloned().collect();
    !static_weights(rules, &holders).contains(&0)
}

/// The largest matching rule counts. If no cluster matches any, all are equal.
fn static_weights(rules: &[StaticWeight], clusters: &[Candidate]) -> Vec<u64> {
    let weight = |c: &Candidate| {
        rules.iter().filter(|rule| rule.target_cluster.matches(c.cluster)).map(|rule| rule.weight).max()
    };
    let weights: Vec<_> = clusters.iter().map(weight).collect();
    let fallback = u64::from(weights.iter().all(Option::is_none));
    weights.into_iter().map(|weight| weight.unwrap_or(fallback)).collect()
}

fn named(clusters: &[(&str, u64, u64)], counts: Vec<u64>) -> Shares {
    clusters.iter().zip(counts).map(|((name, ..), count)| (name.to_string(), count as u32)).collect()
}

fn by_static_weight(request: &Request, rules: &[StaticWeight], selected: &[Candidate]) -> Result<Shares, Failure> {
    let replicas = u64::from(request.replicas());
    let held: u64 = selected.iter().map(|candidate| candidate.held).sum();
    let keeps = request.run.mode == Mode::TopUp && held <= replicas;
    let mut open: Vec<_> = selected.iter().zip(static_weights(rules, selected)).collect();
    // A closed cluster whose weight would give it more stays at what it has, and the others divide the rest.
    let mut capped = Shares::new();
    loop {
        let clusters: Vec<_> =
            open.iter().map(|(c, weight)| (c.cluster.name.as_str(), *weight, if keeps { c.held } else { 0 })).collect();
        let missing = replicas.saturating_sub(total(&capped) + clusters.iter().map(|(.., held)| held).sum::<u64>());
        let mut shares = named(&clusters, apportion(&request.template.identity, &clusters, missing));
        let is_over = |c: &Candidate| c.is_closed && u64::from(shares[&c.cluster.name]) > c.held;
        if let Some(index) = open.iter().position(|(candidate, _)| is_over(candidate)) {
            let (candidate, _) = open.remove(index);
            capped.insert(candidate.cluster.name.clone(), candidate.held as u32);
            continue;
        }
        let has_capped = !capped.is_empty();
        shares.extend(capped);
        if !has_capped || total(&shares) == replicas {
            return Ok(shares);
        }
        return Err(no_room(replicas, total(&shares), selected));
    }
}

/// Each overflow tier takes what it has room for, in order. Without overflow there is one tier.
fn by_tier(request: &Request, selected: &[Candidate]) -> Result<Shares, Failure> {
    let replicas = u64::from(request.replicas());
    if request.term.overflow.is_empty() {
        return by_capacity(request, selected, replicas);
    }
    let (mut shares, mut unplaced) = (Shares::new(), replicas);
    for tier in 0..=request.term.overflow.len() {
        let clusters: Vec<_> = selected.iter().filter(|candidate| candidate.tier == tier).cloned().collect();
        let later = selected.iter().filter(|c| c.tier > tier && request.run.mode == Mode::TopUp).map(|c| c.held).sum();
        let amount = unplaced.saturating_sub(later).min(clusters.iter().map(Candidate::total).sum());
        shares.extend(by_capacity(request, &clusters, amount)?);
        unplaced -= amount;
    }
    if unplaced > 0 { Err(no_room(replicas, replicas - unplaced, selected)) } else { Ok(shares) }
}

fn by_capacity(request: &Request, selected: &[Candidate], replicas: u64) -> Result<Shares, Failure> {
    let held: u64 = selected.iter().map(|candidate| candidate.held).sum();
    let is_growing = request.run.mode != Mode::Fresh && held <= replicas;
    let (amount, weight): (u64, fn(&Candidate) -> u64) = match request.run.mode {
        Mode::Fresh => (replicas, |candidate| candidate.total()),
        _ if is_growing => (replicas - held, |candidate| candidate.free),
        _ => (replicas, |candidate| candidate.held),
    };
    let room = selected.iter().map(weight).sum();
    if room < amount {
        return Err(no_room(amount, room, selected));
    }
    let mut takers: Vec<&Candidate> = selected.iter().collect();
    if matches!(request.placement.strategy(), Strategy::Aggregated) {
        takers.sort_by_key(|c| {
            Reverse((is_growing && c.held > 0 || request.run.preferred.contains(&c.cluster.name), weight(c)))
        });
        let mut covered = 0;
        takers.retain(|candidate| {
            let is_needed = covered < amount;
            covered += weight(candidate);
            is_needed
        });
    }
    let clusters: Vec<_> = takers.iter().map(|c| (c.cluster.name.as_str(), weight(c), 0)).collect();
    let mut shares = named(&clusters, apportion(&request.template.identity, &clusters, amount));
    for candidate in selected.iter().filter(|_| is_growing) {
        *shares.entry(candidate.cluster.name.clone()).or_default() += candidate.held as u32;
    }
    Ok(shares)
}
