//! The line of each field of a document. The text is parsed once more for this, however many fields are asked for.

use std::collections::HashMap;

use granit_parser::Event;

use super::parser;

type NodeId = usize;

const ROOT: NodeId = 0;

#[derive(Clone, Copy)]
struct Child {
    id: NodeId,
    /// The line of the child's key, or of the child itself in a list.
    line: usize,
}

/// A collection whose end has not been reached.
enum Open {
    List { id: NodeId, length: usize },
    Map { id: NodeId, pending_key: Option<(String, usize)> },
}

/// Each node, by its parent and its key or index there.
pub struct FieldLines(HashMap<(NodeId, String), Child>);

impl FieldLines {
    pub fn of(text: &str) -> Self {
        #[cfg(test)]
        PARSES.set(PARSES.get() + 1);
        let mut children = HashMap::new();
        let mut open = Vec::new();
        let mut next_id = ROOT;
        for (event, span) in parser::events(text).map_while(Result::ok) {
            if matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                open.pop();
            }
            if !event.is_node() {
                continue;
            }
            let id = next_id;
            next_id += 1;
            let line = span.start.line();
            match open.last_mut() {
                Some(Open::List { id: parent, length }) => {
                    children.insert((*parent, length.to_string()), Child { id, line });
                    *length += 1;
                }
                Some(Open::Map { id: parent, pending_key }) => match pending_key.take() {
                    Some((key, line)) => {
                        children.insert((*parent, key), Child { id, line });
                    }
                    None => *pending_key = Some((event.scalar().map_or("", |(key, _)| key).to_owned(), line)),
                },
                None => {}
            }
            match event {
                Event::SequenceStart { .. } => open.push(Open::List { id, length: 0 }),
                Event::MappingStart { .. } => open.push(Open::Map { id, pending_key: None }),
                _ => {}
            }
        }
        Self(children)
    }

    /// The line of a field such as `spec.taints[0].key`, or of its nearest ancestor that exists.
    pub fn line_of(&self, path: &str) -> Option<usize> {
        let mut node = ROOT;
        let mut line = None;
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let Some(child) = self.0.get(&(node, step.to_owned())) else { break };
            node = child.id;
            line = Some(child.line);
        }
        line
    }
}

#[cfg(test)]
thread_local! {
    /// How many documents this thread has parsed to find lines.
    pub static PARSES: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}
