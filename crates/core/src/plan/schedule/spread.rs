//! Selecting among ranked clusters so that the spread constraints hold.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::attempt::Failure;
use super::request::{Candidate, Request, no_room};
use crate::api::cluster::Cluster;
use crate::api::placement::{SpreadConstraint, SpreadField};

/// Combinations grow exponentially with the number of groups. Past this many steps, a search settles for less.
const SEARCH_LIMIT: usize = 20_000;

pub fn select<'a>(request: &Request, ranked: &[Candidate<'a>]) -> Result<Vec<Candidate<'a>>, Failure> {
    let constraints = request.placement.enforced_spread();
    let all: Vec<_> = ranked.iter().map(|candidate| candidate.cluster).collect();
    for constraint in constraints {
        let found = group_count(constraint, &all);
        if found < constraint.min() {
            return Err(Failure::TooFewGroups { noun: constraint.noun(), needed: constraint.min(), found });
        }
    }
    let unlimited = SpreadConstraint::default();
    let clusters = constraints.iter().find(|c| c.field() == Some(SpreadField::Cluster)).unwrap_or(&unlimited);
    let mut groupings: Vec<_> = constraints.iter().filter(|c| c.field() != Some(SpreadField::Cluster)).collect();
    groupings.sort_by_key(|constraint| constraint.field() != Some(SpreadField::Region));
    let Some((leading, others)) = groupings.split_first() else {
        return if constraints.is_empty() { Ok(ranked.to_vec()) } else { by_cluster(request, ranked, clusters.max()) };
    };
    let selected = by_group(request, ranked, leading, clusters)?;
    let chosen: Vec<_> = selected.iter().map(|candidate| candidate.cluster).collect();
    if others.iter().all(|constraint| (constraint.min()..=constraint.max()).contains(&group_count(constraint, &chosen)))
    {
        return Ok(selected);
    }
    let mut chosen = Vec::new();
    let found = meet_all(constraints, &all, &mut chosen, &mut { SEARCH_LIMIT });
    let selected =
        ranked.iter().filter(|candidate| chosen.iter().any(|cluster| cluster.name == candidate.cluster.name));
    if found { Ok(selected.cloned().collect()) } else { Err(Failure::SpreadConflict) }
}

/// Whether these clusters could be a selection. A division may leave selected clusters empty, so it has no minimum.
pub fn allows(request: &Request, clusters: &[&Cluster]) -> bool {
    let constraints = request.placement.enforced_spread();
    // One cluster is taken from each chosen group, even beyond the limit on clusters.
    let groups =
        constraints.iter().filter(|c| c.field() != Some(SpreadField::Cluster)).map(|c| group_count(c, clusters)).max();
    constraints.iter().all(|constraint| {
        let (count, is_clusters) =
            (group_count(constraint, clusters), constraint.field() == Some(SpreadField::Cluster));
        (count <= constraint.max() || is_clusters && Some(count) == groups)
            && (request.divides() || count >= constraint.min())
    })
}

pub fn group_count(constraint: &SpreadConstraint, clusters: &[&Cluster]) -> usize {
    clusters.iter().filter_map(|cluster| constraint.group_of(cluster)).collect::<BTreeSet<_>>().len()
}

/// Takes the best, then trades the worst of those for roomier ones until the replicas fit.
fn by_cluster<'a>(request: &Request, ranked: &[Candidate<'a>], max: usize) -> Result<Vec<Candidate<'a>>, Failure> {
    let mut chosen = ranked.to_vec();
    let mut rest = chosen.split_off(max.min(ranked.len()));
    let needed = if request.divides() { u64::from(request.replicas()) } else { 0 };
    let room = |clusters: &[Candidate]| clusters.iter().map(Candidate::total).sum::<u64>();
    for position in (0..chosen.len()).rev() {
        let roomiest = rest.iter_mut().min_by_key(|candidate| Reverse(candidate.total()));
        if let Some(roomiest) =
            roomiest.filter(|other| room(&chosen) < needed && other.total() > chosen[position].total())
        {
            std::mem::swap(roomiest, &mut chosen[position]);
        }
    }
    if room(&chosen) < needed { Err(no_room(needed, room(&chosen), &chosen)) } else { Ok(chosen) }
}

struct Group<'a, 'b> {
    name: &'a str,
    score: u64,
    clusters: Vec<&'b Candidate<'a>>,
}

fn group_score(request: &Request, clusters: &[&Candidate], min_groups: usize, min_clusters: usize) -> u64 {
    let replicas = u64::from(request.replicas());
    let mean = |counted: &[&Candidate]| counted.iter().map(|c| c.score).sum::<u64>() / counted.len().max(1) as u64;
    if !request.placement.strategy().divides() {
        let able: Vec<_> = clusters.iter().copied().filter(|candidate| candidate.total() >= replicas).collect();
        return 1000 * able.len() as u64 + mean(&able);
    }
    let share = replicas.div_ceil(min_groups as u64);
    let room = |count: usize| clusters[..count].iter().map(|candidate| candidate.total()).sum::<u64>();
    let counted =
        (min_groups.max(min_clusters)..=clusters.len()).find(|count| room(*count) >= share).unwrap_or(clusters.len());
    1000 * share.min(room(counted)) + mean(&clusters[..counted])
}

/// Karmada's region method, for any way of grouping clusters.
fn by_group<'a>(
    request: &Request,
    ranked: &[Candidate<'a>],
    grouping: &SpreadConstraint,
    clusters: &SpreadConstraint,
) -> Result<Vec<Candidate<'a>>, Failure> {
    let mut members: BTreeMap<&str, Vec<&Candidate>> = BTreeMap::new();
    for candidate in ranked {
        members.entry(grouping.group_of(candidate.cluster).unwrap_or_default()).or_default().push(candidate);
    }
    let score = |members: &[&Candidate]| group_score(request, members, grouping.min(), clusters.min());
    let mut groups: Vec<_> =
        members.into_iter().map(|(name, clusters)| Group { name, score: score(&clusters), clusters }).collect();
    groups.sort_by_key(|group| (group.clusters.len(), Reverse(group.score), group.name));
    let chosen = best_combination(&groups, grouping, clusters.min()).ok_or(Failure::SpreadConflict)?;
    let mut selected: Vec<Candidate> = chosen.iter().map(|group| group.clusters[0].clone()).collect();
    let is_further =
        |c: &&Candidate| chosen.iter().any(|group| group.clusters[1..].iter().any(|other| std::ptr::eq(*other, *c)));
    selected.extend(ranked.iter().filter(is_further).take(clusters.max().saturating_sub(chosen.len())).cloned());
    Ok(selected)
}

fn best_combination<'g, 'a, 'b>(
    groups: &'g [Group<'a, 'b>],
    grouping: &SpreadConstraint,
    min_clusters: usize,
) -> Option<Vec<&'g Group<'a, 'b>>> {
    let size = |combination: &[&Group]| combination.iter().map(|group| group.clusters.len()).sum::<usize>();
    let qualifies = |c: &[&Group]| (grouping.min()..=grouping.max()).contains(&c.len()) && size(c) >= min_clusters;
    let (mut found, mut stack) = (Vec::new(), vec![(Vec::new(), 0)]);
    for _ in 0..SEARCH_LIMIT {
        let Some((combination, next)) = stack.pop() else { break };
        if qualifies(&combination) {
            found.push(combination);
        } else if next < groups.len() && combination.len() < grouping.max() {
            let extended = [&combination[..], &[&groups[next]]].concat();
            stack.extend([(combination, next + 1), (extended, next + 1)]);
        }
    }
    if !stack.is_empty() {
        // The search was cut short, so offer the best-scored and the largest groups as well.
        for order in [|g: &Group| (g.score, 0), |g: &Group| (g.clusters.len() as u64, g.score)] {
            let mut sorted: Vec<_> = groups.iter().collect();
            sorted.sort_by_key(|group| Reverse(order(group)));
            found.extend((1..=sorted.len()).map(|count| &sorted[..count]).find(|c| qualifies(c)).map(<[_]>::to_vec));
        }
    }
    for combination in &mut found {
        combination.sort_by_key(|group| (Reverse(group.score), group.name));
    }
    found.sort_by_key(|combination| {
        Reverse((combination.iter().map(|group| group.score).sum::<u64>(), size(combination)))
    });
    found.into_iter().reduce(|leader, other| {
        let is_prefix = other.len() < leader.len() && other.iter().zip(&leader).all(|(a, b)| a.name == b.name);
        if is_prefix { other } else { leader }
    })
}

/// With several groupings at once: the first selection, in rank order, that meets every constraint.
fn meet_all<'a>(
    constraints: &[SpreadConstraint],
    rest: &[&'a Cluster],
    chosen: &mut Vec<&'a Cluster>,
    steps: &mut usize,
) -> bool {
    let reachable = [&chosen[..], rest].concat();
    let is_viable = |c: &SpreadConstraint| group_count(c, chosen) <= c.max() && group_count(c, &reachable) >= c.min();
    if *steps == 0 || !constraints.iter().all(is_viable) {
        return false;
    }
    *steps -= 1;
    let Some((next, rest)) = rest.split_first() else { return true };
    chosen.push(next);
    meet_all(constraints, rest, chosen, steps) || {
        chosen.pop();
        meet_all(constraints, rest, chosen, steps)
    }
}
