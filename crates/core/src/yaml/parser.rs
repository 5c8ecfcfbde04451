//! The YAML parser, set up to leave out comments.

use granit_parser::{Options, Parser, StrInput};

pub(super) fn events(text: &str) -> Parser<'_, StrInput<'_>> {
    Parser::new_from_str_with_options(text, options(false))
}

/// Also gives an event for each anchor, with its name.
pub(super) fn events_with_anchors(text: &str) -> Parser<'_, StrInput<'_>> {
    Parser::new_from_str_with_options(text, options(true))
}

fn options(emit_anchor_events: bool) -> Options {
    let mut options = Options::default();
    options.emit_comments = false;
    options.emit_anchor_events = emit_anchor_events;
    options
}
