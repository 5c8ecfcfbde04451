//! Tells apart the draws that share a field or a list, by the text around each.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_core::api::identity::Identity;

use super::traced::Traced;

/// What stands for any draw in the text around another.
const BLANK: char = '\0';

/// What a draw is known by within its field or list. An earlier one counts before a later.
#[derive(Clone, Copy)]
pub enum Clue {
    /// It is the only one of its kind there.
    None,
    Line,
    /// The item of a list or the map that its line is in, going by indentation.
    Block,
    StartOfLine,
    /// The whole text is the same, and so is its position in it.
    Everything,
}

impl Clue {
    pub const ALL: [Self; 5] = [Self::None, Self::Line, Self::Block, Self::StartOfLine, Self::Everything];
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Site<'a> {
    /// Sorts a Secret first, as that is where a password counts.
    is_outside_secrets: bool,
    object: &'a Identity,
    path: &'a str,
    recipe: &'a str,
    part: &'static str,
    clue: String,
}

/// Each site that only one draw has, with that draw.
pub fn sites(traced: &Traced, clue: Clue) -> BTreeMap<Site<'_>, usize> {
    let mut draws_by_site: BTreeMap<Site, BTreeSet<usize>> = BTreeMap::new();
    for (index, spot) in traced.spots.iter().enumerate() {
        let field = &traced.fields[spot.field];
        let (path, siblings) = field.item.as_ref().map_or((&field.place.path, ""), |(pattern, texts)| (pattern, texts));
        let (text, at) = blanked(traced, index);
        let line_start = text[..at].rfind('\n').map_or(0, |end| end + 1);
        let clue = match clue {
            Clue::None => String::new(),
            Clue::Line => format!("{} {}", at - line_start, text[line_start..].lines().next().unwrap_or_default()),
            Clue::Block => format!("{siblings}\n{}", block(&text, line_start, at)),
            Clue::StartOfLine => text[line_start..at].into(),
            Clue::Everything => format!("{} {at} {siblings} {text}", field.place.path),
        };
        let site = Site {
            is_outside_secrets: !field.identity.kind.is_secret(),
            object: &field.place.object,
            path,
            recipe: &traced.draws[spot.draw].recipe,
            part: spot.part,
            clue,
        };
        draws_by_site.entry(site).or_default().insert(spot.draw);
    }
    let unique = draws_by_site.into_iter().filter(|(_, draws)| draws.len() == 1);
    unique.filter_map(|(site, draws)| Some((site, *draws.first()?))).collect()
}

/// The text of a spot's field without its draws, and where in that the spot is.
fn blanked(traced: &Traced, index: usize) -> (String, usize) {
    let field = traced.spots[index].field;
    let written = &traced.fields[field].text;
    let (mut text, mut at, mut copied_to) = (String::new(), 0, 0);
    for (other, spot) in traced.spots.iter().enumerate().filter(|(_, spot)| spot.field == field) {
        text += &written[copied_to..spot.span.start];
        if other == index {
            at = text.len();
        }
        text.push(BLANK);
        copied_to = spot.span.end;
    }
    (text + &written[copied_to..], at)
}

/// With the spot's position in it.
fn block(text: &str, line_start: usize, at: usize) -> String {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let own = text[line_start..].lines().next().unwrap_or_default();
    let mut start = line_start;
    if !own.trim_start().starts_with("- ") {
        for line in text[..line_start].split_inclusive('\n').rev() {
            start -= line.len();
            // A file with no indentation has sections.
            if indentation(line) < indentation(own) || line.starts_with('[') {
                break;
            }
        }
    }
    let mut lines = text[start..].lines();
    let head = lines.next().unwrap_or_default();
    let is_inside = |line: &&str| {
        if head.starts_with('[') { !line.starts_with('[') } else { indentation(line) > indentation(head) }
    };
    let body: Vec<_> = lines.take_while(is_inside).collect();
    format!("{} {head}\n{}", at - start, body.join("\n").trim_end())
}
