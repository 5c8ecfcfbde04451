//! Cutting a long line of a diff so that its difference stays in view. Lengths are in characters.

use std::ops::Range;

/// No line that is returned is longer.
const WIDTH: usize = 300;
/// The start of a line has its key and its indent, so it always stays.
const START: usize = 40;
/// What stays on each side of a difference.
const CONTEXT: usize = 40;
/// What stays of each end of a difference that is itself too long. The marks for gaps take the rest of the width.
const EDGE: usize = 75;
/// Stands for the middle of such a difference. A plain ellipsis would pass for text that is the same.
const MAY_DIFFER: &str = "…(may differ here too)…";

pub fn is_long(line: &str) -> bool {
    line.chars().nth(WIDTH).is_some()
}

/// For a line that has no counterpart.
pub fn cut_in_the_middle(line: &str) -> String {
    if !is_long(line) {
        return line.into();
    }
    let line: Vec<_> = line.chars().collect();
    format!("{}…{}", String::from_iter(&line[..WIDTH / 2]), String::from_iter(&line[line.len() - (WIDTH / 2 - 1)..]))
}

/// Keeps where `line` starts to differ from `other`, and where it stops.
pub fn cut_around_difference(line: &str, other: &str) -> String {
    if !is_long(line) {
        return line.into();
    }
    let Alike { start, end } = Alike::of(line, other);
    let line: Vec<_> = line.chars().collect();
    let stop = line.len() - end;
    let part = |range: Range<usize>| String::from_iter(&line[range]);
    let before =
        if start <= START + CONTEXT { part(0..start) } else { part(0..START) + "…" + &part(start - CONTEXT..start) };
    let difference = if stop - start <= 2 * EDGE {
        part(start..stop)
    } else {
        part(start..start + EDGE) + MAY_DIFFER + &part(stop - EDGE..stop)
    };
    let after = if end <= CONTEXT { part(stop..line.len()) } else { part(stop..stop + CONTEXT) + "…" };
    format!("{before}{difference}{after}")
}

/// The one of `others` that shares most with `line` at its two ends.
pub fn most_alike<'a>(line: &str, others: &[&'a str]) -> Option<&'a str> {
    others.iter().copied().max_by_key(|other| {
        let Alike { start, end } = Alike::of(line, other);
        start + end
    })
}

/// How much two lines share at each end. The two parts do not overlap.
struct Alike {
    start: usize,
    end: usize,
}

impl Alike {
    fn of(one: &str, other: &str) -> Self {
        let mut start = 0;
        let mut bytes = 0;
        for (c, _) in one.chars().zip(other.chars()).take_while(|(a, b)| a == b) {
            start += 1;
            bytes += c.len_utf8();
        }
        let from_the_end = one[bytes..].chars().rev().zip(other[bytes..].chars().rev());
        Self { start, end: from_the_end.take_while(|(a, b)| a == b).count() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_of_a_difference_stay_wherever_it_is() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut filler = || {
                let length = random.choice([0, 1, 39, 41, 150, 900]).unwrap();
                String::from_iter((0..length).map(|_| random.choice(['a', 'é', '日', ' ']).unwrap()))
            };
            let [start, middle, end] = [filler(), filler(), filler()];
            let old = format!("{start}{middle}{end}");
            let new = format!("{start}<{middle}>{end}");
            let cut = cut_around_difference(&new, &old);
            assert!(cut.contains('<') && cut.contains('>'), "{cut}");
            assert_eq!(cut == new, !cut.contains('…'));
            assert!(cut.contains(&middle) || cut.contains(MAY_DIFFER), "{cut}");
            for line in [cut, cut_around_difference(&old, &new), cut_in_the_middle(&new)] {
                assert!(!is_long(&line), "{line}");
            }
        }
    }

    #[test]
    fn a_line_without_a_counterpart_keeps_its_ends() {
        let cut = cut_in_the_middle(&format!("spec.{}.type", "x".repeat(400)));
        assert!(cut.starts_with("spec.x") && cut.contains("x…x") && cut.ends_with("x.type"), "{cut}");
    }
}
