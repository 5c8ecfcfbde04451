//! Where each node of a document stands in its text, for the editor.

use std::ops::Range;

use granit_parser::Event;

use super::parser;
use crate::json::escape_step;

#[derive(Default)]
pub(super) struct Node {
    /// Set for a field of a map.
    pub key: Option<String>,
    /// From the key, if there is one, to the end of the value.
    pub span: Range<usize>,
    /// Where the bracket of a flow collection is. `None` for a block collection or a scalar.
    pub bracket: Option<usize>,
    pub children: Vec<Node>,
}

/// A collection whose end has not been reached.
#[derive(Default)]
struct Open {
    node: Node,
    is_map: bool,
    /// A key that waits for its value.
    pending_key: Option<Node>,
}

impl Open {
    fn add(&mut self, mut node: Node, text: &str) {
        match self.pending_key.take() {
            None if self.is_map => self.pending_key = Some(node),
            None => self.node.children.push(Node { key: None, ..node }),
            Some(key) => {
                // An empty value ends at its colon, though a `? key` need not have one.
                let after_colon = text.ceil_char_boundary(key.span.end + 1);
                node.span = key.span.start..node.span.end.max(after_colon);
                node.key = key.key;
                self.node.children.push(node);
            }
        }
    }
}

impl Node {
    /// The root of a document. `text` must have been read already, so that its depth is within the limit.
    pub fn outline(text: &str) -> Option<Self> {
        let mut open = vec![Open::default()];
        for next in parser::events(text) {
            let (event, span) = next.ok()?;
            let Range { start, end } = span.byte_range()?;
            let node = match event {
                Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                    let is_map = matches!(event, Event::MappingStart { .. });
                    let is_flow = end > start && text[start..].starts_with(if is_map { '{' } else { '[' });
                    let node = Self { bracket: is_flow.then_some(start), span: start..end, ..Self::default() };
                    open.push(Open { node, is_map, pending_key: None });
                    continue;
                }
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    let mut node = open.pop()?.node;
                    node.span = match node.bracket {
                        Some(bracket) => bracket..start + 1,
                        None => node.span.start.min(node.children.first()?.span.start)..node.children.last()?.span.end,
                    };
                    node
                }
                _ if event.is_node() => {
                    let key = event.scalar().map(|(text, _)| text.to_owned());
                    Self { key, span: start..text[..end].trim_end().len(), ..Self::default() }
                }
                _ => continue,
            };
            open.last_mut()?.add(node, text);
        }
        open.pop()?.node.children.pop()
    }

    /// The index among `children` that one step of a JSON Pointer names.
    pub fn position(&self, step: &str) -> Option<usize> {
        let has_key = |child: &Self| child.key.as_deref().is_some_and(|key| escape_step(key) == step);
        self.children.iter().position(has_key).or(step.parse().ok())
    }

    pub fn find(&self, pointer: &str) -> Option<&Self> {
        pointer.split('/').skip(1).try_fold(self, |node, step| node.children.get(node.position(step)?))
    }

    /// Where a child of a block collection begins: at its key, or at its dash.
    pub fn start_in_block(&self, text: &str) -> usize {
        match self.key {
            Some(_) => self.span.start,
            None => text[..self.span.start].rfind('-').unwrap_or(self.span.start),
        }
    }
}
