//! Webster's method of sharing whole things by weight.

use std::cmp::Reverse;

use crate::api::identity::Identity;
use crate::digest::Digest;

/// Hands out `amount` more to clusters given as name, weight and what each holds already, and returns what each
/// then holds. The last tie goes by a hash of template and cluster, so that single replicas spread evenly.
pub fn apportion(identity: &Identity, clusters: &[(&str, u64, u64)], amount: u64) -> Vec<u64> {
    let mut held: Vec<u64> = clusters.iter().map(|(.., held)| *held).collect();
    let (weights, goal): (u128, u64) =
        (clusters.iter().map(|c| u128::from(c.1)).sum(), held.iter().sum::<u64>() + amount);
    if weights == 0 {
        return held;
    }
    // Start from a point that handing out one at a time would pass anyway, so that the cost does not follow the amount.
    let head_start =
        |sure: u64| clusters.iter().map(move |c| c.2.max((u128::from(c.1) * u128::from(sure) / weights) as u64));
    let (mut low, mut high) = (0, goal);
    while low < high {
        let middle = (low + high).div_ceil(2);
        (low, high) = if head_start(middle).sum::<u64>() + clusters.len() as u64 <= goal {
            (middle, high)
        } else {
            (low, middle - 1)
        };
    }
    held = head_start(low).collect();
    let ties: Vec<_> =
        clusters.iter().map(|(name, ..)| Digest::of_bytes(format!("{}\0{name}", identity.canonical()))).collect();
    for _ in held.iter().sum::<u64>()..goal {
        // Positive floats order as their bits do.
        let claim =
            |i: &usize| ((clusters[*i].1 as f64 / (2 * held[*i] + 1) as f64).to_bits(), Reverse(held[*i]), ties[*i]);
        if let Some(next) = (0..clusters.len()).max_by_key(claim) {
            held[next] += 1;
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

    fn shares(amount: u64, weights: &[u64], held: &[u64]) -> Vec<u64> {
        let clusters: Vec<_> =
            weights.iter().enumerate().map(|(i, weight)| (NAMES[i], *weight, *held.get(i).unwrap_or(&0))).collect();
        apportion(&Identity::new("apps/v1", "Deployment", "shop", "web"), &clusters, amount)
    }

    #[test]
    fn follows_webster_and_not_largest_remainder() {
        assert_eq!(shares(7, &[1, 2], &[]), [2, 5]);
        assert_eq!(shares(2, &[3, 1], &[]), [1, 1]);
        assert_eq!(shares(4, &[5, 3, 1], &[]), [2, 1, 1]);
        assert_eq!(shares(3, &[8, 2, 2, 2], &[])[0], 2);
        assert_eq!(shares(3_000_000_000, &[2, 1], &[]), [2_000_000_000, 1_000_000_000]);
    }

    #[test]
    fn the_head_start_changes_no_result() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let weights: Vec<u64> = (0..random.usize(1..=6)).map(|_| random.u64(1..30)).collect();
            let start: Vec<u64> = weights.iter().map(|_| random.u64(0..12).saturating_sub(6)).collect();
            let amount = random.u64(0..60);
            let one_by_one = (0..amount).fold(start.clone(), |held, _| shares(1, &weights, &held));
            assert_eq!(shares(amount, &weights, &start), one_by_one, "{weights:?} {start:?}");
        }
    }
}
