//! How far a log has been read, so that a new stream repeats no line and loses none.
//!
//! A server starts a stream only at a whole second, so a new stream begins with lines that were read already. The
//! bookmark counts the lines of the newest second by their times, and skips that many when they come again.

use std::collections::BTreeMap;

use flotilla_core::time::{self, Timestamp};

/// If one second has more distinct times than this, a new stream repeats lines.
const TIME_LIMIT: usize = 200_000;

#[derive(Default)]
pub(super) struct Bookmark {
    /// The time of the first line. Older lines were not asked for.
    first: Option<Timestamp>,
    /// How many lines had each time of the newest second. Output and errors interleave, so times can go back.
    recent: BTreeMap<Timestamp, usize>,
    /// The lines of `recent` that the new stream has yet to repeat.
    repeats: BTreeMap<Timestamp, usize>,
    /// Set while the last piece had no newline, so that the next piece belongs to the same line.
    open_line: Option<Line>,
    has_line_without_time: bool,
    /// Set until a new stream brings a line with a time. Before that it can bring the rest of a long line, or an error
    /// message of the kubelet.
    awaits_time: bool,
}

#[derive(Clone, Copy)]
enum Line {
    New,
    Repeated,
}

impl Bookmark {
    /// False for a log that has lines but no times. A stray line, such as an error of the kubelet, does no harm.
    pub fn is_usable(&self) -> bool {
        self.first.is_some() || !self.has_line_without_time
    }

    /// Prepares for a new stream. Returns the time to start it from, unless no line was read yet.
    pub fn rewind(&mut self) -> Option<Timestamp> {
        self.repeats = self.recent.clone();
        self.open_line = None;
        self.awaits_time = !self.recent.is_empty();
        self.newest_second().map(time::at_second)
    }

    /// Takes a line, or a piece of one. Returns how many bytes its time takes up, or `None` if it was read already.
    pub fn advance(&mut self, piece: &[u8]) -> Option<usize> {
        let (line, time_length) = if let Some(line) = self.open_line {
            (line, 0)
        } else if let Some((time, length)) = leading_time(piece) {
            (self.classify(time), length)
        } else if self.awaits_time {
            return None;
        } else if !self.repeats.is_empty() {
            (Line::Repeated, 0)
        } else {
            self.has_line_without_time = true;
            (Line::New, 0)
        };
        self.awaits_time = false;
        self.open_line = if piece.ends_with(b"\n") { None } else { Some(line) };
        match line {
            Line::New => Some(time_length),
            Line::Repeated => None,
        }
    }

    fn classify(&mut self, time: Timestamp) -> Line {
        let first = *self.first.get_or_insert(time);
        if let Some(left) = self.repeats.remove(&time) {
            if left > 1 {
                self.repeats.insert(time, left - 1);
            }
            return Line::Repeated;
        }
        // The first second can hold lines that `--tail` left out.
        if time < first && !self.repeats.is_empty() {
            return Line::Repeated;
        }
        self.remember(time);
        Line::New
    }

    fn remember(&mut self, time: Timestamp) {
        match self.newest_second() {
            // No new stream starts that early.
            Some(newest) if time.as_second() < newest => return,
            Some(newest) if time.as_second() > newest => self.recent.clear(),
            _ => {}
        }
        if self.recent.len() < TIME_LIMIT {
            *self.recent.entry(time).or_default() += 1;
        }
    }

    fn newest_second(&self) -> Option<i64> {
        self.recent.last_key_value().map(|(newest, _)| newest.as_second())
    }
}

/// The time that starts a line, and its length with the space after it.
fn leading_time(line: &[u8]) -> Option<(Timestamp, usize)> {
    let space = line.iter().position(|byte| *byte == b' ')?;
    let time = str::from_utf8(&line[..space]).ok()?.parse().ok()?;
    Some((time, space + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_read_once_wherever_the_stream_breaks() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut millisecond = 0_i64;
            let entry = |number| {
                let step_back = -(millisecond % 1000).min(2);
                millisecond += [0, step_back, 1, 700][random.usize(..4)] * i64::from(number > 0);
                (Timestamp::from_millisecond(millisecond).unwrap(), number)
            };
            let log: Vec<_> = (0..30).map(entry).collect();
            let mut bookmark = Bookmark::default();
            let mut read = String::new();
            for length in [random.usize(..30), random.usize(..30), random.usize(..30), 30] {
                let start = bookmark.rewind().unwrap_or(Timestamp::MIN);
                for (time, number) in log[..length].iter().filter(|(time, _)| *time >= start) {
                    for piece in [format!("{time} {number}"), format!("{time} is its time\n")] {
                        if let Some(time_length) = bookmark.advance(piece.as_bytes()) {
                            read.push_str(&piece[time_length..]);
                        }
                    }
                }
            }
            let whole: String = log.iter().map(|(time, number)| format!("{number}{time} is its time\n")).collect();
            assert_eq!((read, bookmark.is_usable()), (whole, true), "seed {seed}");
        }
    }

    #[test]
    fn a_new_stream_adds_neither_the_kubelets_words_nor_what_a_tail_left_out() {
        let mut bookmark = Bookmark::default();
        let line = |tenth: u8| format!("2030-01-01T00:00:01.{tenth}Z words\n");
        assert!(bookmark.advance(line(2).as_bytes()).is_some() && bookmark.rewind().is_some());
        assert_eq!((bookmark.advance(b"unable to retrieve container logs"), bookmark.is_usable()), (None, true));
        assert_eq!([1, 2, 3].map(|tenth| bookmark.advance(line(tenth).as_bytes()).is_some()), [false, false, true]);
    }

    #[test]
    fn a_stray_line_without_a_time_neither_ends_the_log_nor_comes_twice() {
        let mut bookmark = Bookmark::default();
        let log = ["2030-01-01T00:00:01.1Z one\n", "stray\n", "2030-01-01T00:00:01.2Z two\n"];
        for is_new in [true, false] {
            assert_eq!(log.map(|line| bookmark.advance(line.as_bytes()).is_some()), [is_new; 3]);
            assert!(bookmark.is_usable() && bookmark.rewind().is_some());
        }
    }

    #[test]
    fn a_log_without_times_is_passed_on_and_not_opened_again() {
        let mut bookmark = Bookmark::default();
        assert_eq!((bookmark.advance(b"plain words\n"), bookmark.is_usable()), (Some(0), false));
    }
}
