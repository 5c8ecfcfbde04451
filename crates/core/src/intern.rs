//! One copy in memory of a text that many objects repeat, such as a kind or a namespace.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

/// A slot keeps only the last text that hashed to it, so the table cannot grow.
static RECENT: [Mutex<Option<Arc<str>>>; 4096] = [const { Mutex::new(None) }; 4096];
const LONGEST: usize = 8 << 10;

/// `text`, in the allocation of an equal text if one was seen lately.
pub fn shared(text: &str) -> Arc<str> {
    if text.len() > LONGEST {
        return text.into();
    }
    let mut slot = slot_of(&RECENT, text).lock().unwrap_or_else(PoisonError::into_inner);
    slot.take_if(|known| **known != *text);
    slot.get_or_insert_with(|| text.into()).clone()
}

pub(crate) fn slot_of<'a, T>(table: &'a [T], text: &str) -> &'a T {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    &table[hasher.finish() as usize % table.len()]
}
