//! How far a log has been read, so that a new stream repeats no line and loses none.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use crate::api::time::{self, Timestamp};

/// Past this many times in one second, a new stream repeats lines.
const TIME_LIMIT: usize = 200_000;

#[derive(Default)]
pub struct Bookmark {
    /// What is older than the first line was not asked for.
    first: Option<Timestamp>,
    /// How many lines had each time of the newest second. Output and errors interleave, so times can go back.
    recent: BTreeMap<Timestamp, usize>,
    /// Those that the new stream has yet to repeat.
    repeats: BTreeMap<Timestamp, usize>,
    /// If the last piece had no end, whether it was new.
    unfinished: Option<bool>,
    has_line_without_time: bool,
    /// A new stream can start with the rest of a long line, or hold only the kubelet's excuse.
    awaits_time: bool,
}

impl Bookmark {
    pub fn is_usable(&self) -> bool {
        !self.has_line_without_time
    }

    /// Where a new stream is to start. Servers take whole seconds, so it begins with lines that were read already.
    pub fn rewind(&mut self) -> Option<Timestamp> {
        (self.repeats, self.unfinished) = (self.recent.clone(), None);
        self.awaits_time = !self.recent.is_empty();
        self.second()
    }

    fn second(&self) -> Option<Timestamp> {
        self.recent.last_key_value().map(|(newest, _)| time::at_second(newest.as_second()))
    }

    /// Takes a line, or a piece of one. Returns how many bytes its time takes up, or `None` if it was read already.
    pub fn advance(&mut self, piece: &[u8]) -> Option<usize> {
        let word = piece.split(|byte| *byte == b' ').next().filter(|word| word.len() < piece.len());
        let timed = word.and_then(|word| Some((str::from_utf8(word).ok()?.parse().ok()?, word.len() + 1)));
        let (is_new, time_length) = match (self.unfinished, timed) {
            (Some(is_new), _) => (is_new, 0),
            (None, Some((time, length))) => (self.note(time), length),
            (None, None) if self.awaits_time => return None,
            (None, None) => {
                self.has_line_without_time = true;
                (true, 0)
            }
        };
        self.awaits_time = false;
        self.unfinished = (!piece.ends_with(b"\n")).then_some(is_new);
        is_new.then_some(time_length)
    }

    /// Returns whether the line is new.
    fn note(&mut self, time: Timestamp) -> bool {
        let first = *self.first.get_or_insert(time);
        match self.repeats.remove(&time) {
            Some(1) => return false,
            Some(left) => {
                self.repeats.insert(time, left - 1);
                return false;
            }
            None if time < first && !self.repeats.is_empty() => return false,
            None => {}
        }
        match self.second().map(|second| second.as_second().cmp(&time.as_second())) {
            Some(Ordering::Greater) => return true,
            Some(Ordering::Less) => self.recent.clear(),
            _ => {}
        }
        if self.recent.len() < TIME_LIMIT {
            *self.recent.entry(time).or_default() += 1;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_read_once_wherever_the_stream_breaks() {
        for seed in 0..200 {
            let (mut random, mut millisecond) = (fastrand::Rng::with_seed(seed), 0_i64);
            let entry = |number| {
                let step_back = -(millisecond % 1000).min(2);
                millisecond += [0, step_back, 1, 700][random.usize(..4)] * i64::from(number > 0);
                (Timestamp::from_millisecond(millisecond).unwrap(), number)
            };
            let log: Vec<_> = (0..30).map(entry).collect();
            let (mut bookmark, mut read) = (Bookmark::default(), String::new());
            for length in [random.usize(..30), random.usize(..30), random.usize(..30), 30] {
                let start = bookmark.rewind().unwrap_or(Timestamp::MIN);
                for (time, number) in log[..length].iter().filter(|(time, _)| *time >= start) {
                    for piece in [format!("{time} {number}"), format!("{time} is its time\n")] {
                        read.extend(bookmark.advance(piece.as_bytes()).map(|length| &piece[length..]));
                    }
                }
            }
            let whole: String = log.iter().map(|(time, number)| format!("{number}{time} is its time\n")).collect();
            assert_eq!((read, bookmark.is_usable()), (whole, true), "seed {seed}");
        }
    }

    #[test]
    fn a_new_stream_adds_neither_the_kubelets_words_nor_what_a_tail_left_out() {
        let (mut bookmark, line) = (Bookmark::default(), |tenth: u8| format!("2030-01-01T00:00:01.{tenth}Z words\n"));
        assert!(bookmark.advance(line(2).as_bytes()).is_some() && bookmark.rewind().is_some());
        assert_eq!((bookmark.advance(b"unable to retrieve container logs"), bookmark.is_usable()), (None, true));
        assert_eq!([1, 2, 3].map(|tenth| bookmark.advance(line(tenth).as_bytes()).is_some()), [false, false, true]);
    }

    #[test]
    fn a_log_without_times_is_passed_on_and_not_opened_again() {
        let mut bookmark = Bookmark::default();
        assert_eq!((bookmark.advance(b"plain words\n"), bookmark.is_usable()), (Some(0), false));
    }
}
