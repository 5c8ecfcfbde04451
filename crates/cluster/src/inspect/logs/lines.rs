//! Putting a log's lines together from the bytes of one stream after another. No I/O happens here.

use flotilla_core::time::Timestamp;

use super::bookmark::Bookmark;

/// A longer line is passed on in pieces.
const LINE_LIMIT: usize = 1 << 20;

pub(super) struct Lines {
    /// Only a followed log has one. The server then starts each line with its time.
    bookmark: Option<Bookmark>,
    keeps_times: bool,
    /// The line whose end has not come.
    unfinished: Vec<u8>,
    /// An earlier stream's unfinished line, kept until a later stream brings a new line.
    cut_off: Vec<u8>,
}

impl Lines {
    pub fn new(bookmark: Option<Bookmark>, keeps_times: bool) -> Self {
        Self { bookmark, keeps_times, unfinished: Vec::new(), cut_off: Vec::new() }
    }

    /// Whether a new stream could go on where the last one ended.
    pub fn can_resume(&self) -> bool {
        self.bookmark.as_ref().is_some_and(Bookmark::is_usable)
    }

    /// Prepares for a new stream. Returns the time to start it from, unless no line was read yet.
    pub fn rewind(&mut self) -> Option<Timestamp> {
        self.bookmark.as_mut()?.rewind()
    }

    /// A stream has opened, and will bring the unfinished line again from its start.
    pub fn start_stream(&mut self) {
        if !self.unfinished.is_empty() {
            self.cut_off = std::mem::take(&mut self.unfinished);
        }
    }

    /// Takes bytes that have a newline only at their end, if at all. Returns the line that they complete, if it is new.
    pub fn push(&mut self, piece: &[u8]) -> Option<Vec<u8>> {
        self.unfinished.extend_from_slice(piece);
        let is_complete = piece.ends_with(b"\n") || self.unfinished.len() >= LINE_LIMIT;
        if is_complete { self.take_line() } else { None }
    }

    /// At the end of the log, returns the last line if that never got its newline.
    pub fn finish(mut self) -> Option<Vec<u8>> {
        if !self.unfinished.is_empty()
            && let Some(line) = self.take_line()
        {
            return Some(line);
        }
        if self.cut_off.is_empty() {
            return None;
        }
        self.unfinished = std::mem::take(&mut self.cut_off);
        self.take_line()
    }

    /// `None` if an earlier stream brought the same line.
    fn take_line(&mut self) -> Option<Vec<u8>> {
        let mut line = std::mem::take(&mut self.unfinished);
        if let Some(bookmark) = &mut self.bookmark {
            let time_length = bookmark.advance(&line)?;
            if !self.keeps_times {
                line.drain(..time_length);
            }
        }
        self.cut_off.clear();
        line.pop_if(|last| *last == b'\n');
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_cut_off_comes_whole_from_the_next_stream_or_else_as_it_is() {
        let after_a_cut = || {
            let mut lines = Lines::new(Some(Bookmark::default()), false);
            assert_eq!(lines.push(b"2030-01-01T00:00:01Z one\n").unwrap(), b"one");
            assert_eq!(lines.push(b"2030-01-01T00:00:02Z tw"), None);
            assert!(lines.rewind().is_some());
            lines.start_stream();
            assert_eq!(lines.push(b"2030-01-01T00:00:01Z one\n"), None);
            lines
        };
        let mut lines = after_a_cut();
        assert_eq!(lines.push(b"2030-01-01T00:00:02Z two\n").unwrap(), b"two");
        assert_eq!(lines.finish(), None);
        assert_eq!(after_a_cut().finish().unwrap(), b"tw");
    }
}
