//! The rows of one table, as later stages read them: by unit, or by topic.

use std::sync::Arc;

use super::changes::{Changes, Unit};
use super::key::{Hashed, Topic, hash_of};
use super::reads::Reads;
use crate::map::{self, Map};

/// A stage's result for one unit. An equal result plans nothing further.
pub trait Row: PartialEq {
    fn topics(&self) -> Vec<Topic<'_>> {
        Vec::new()
    }
}

/// For a table in which only the presence of a row matters.
impl Row for () {}

/// A row with a part for each variant of an object, in order of their paths.
pub type Variants<T> = Arc<[Arc<T>]>;

impl<T: Row + ?Sized> Row for Arc<T> {
    fn topics(&self) -> Vec<Topic<'_>> {
        T::topics(self)
    }
}

impl<T: Row> Row for [T] {
    fn topics(&self) -> Vec<Topic<'_>> {
        self.iter().flat_map(Row::topics).collect()
    }
}

/// What a reader of a table can have read. It is hashed with the table's number.
#[derive(Hash)]
pub(super) enum Part<'a, Name: ?Sized> {
    Row(&'a Name),
    Topic(Topic<'a>),
    Whole,
}

/// A clone shares its memory, and is not affected by later rounds.
#[derive(Clone)]
pub struct Rows<K, V> {
    pub(super) table: u32,
    pub(super) by_unit: Map<K, V>,
    /// The unit is always `Some`. `None` sorts first, and so starts a range.
    pub(super) by_topic: imbl::OrdSet<(Hashed, Option<K>)>,
}

impl<K, V> Default for Rows<K, V> {
    fn default() -> Self {
        Self { table: 0, by_unit: Map::new(), by_topic: imbl::OrdSet::new() }
    }
}

impl<K: Unit, V: Row + Clone> Rows<K, V> {
    pub(super) fn key(&self, part: Part<K::Name>) -> Hashed {
        hash_of((self.table, part))
    }

    pub fn get(&self, cx: &Reads, unit: &K::Name) -> Option<&V> {
        cx.record_key((self.table, Part::Row(unit)), K::subject(unit));
        self.peek(unit)
    }

    /// The rows with this topic, in order of their units.
    pub fn tagged<'r>(&'r self, cx: &Reads, topic: Topic) -> impl Iterator<Item = (&'r K, &'r V)> + use<'r, K, V> {
        self.tagged_after(cx, topic, None)
    }

    /// Those of them whose units come after `start`.
    pub fn tagged_after<'r>(
        &'r self,
        cx: &Reads,
        topic: Topic,
        start: Option<K>,
    ) -> impl Iterator<Item = (&'r K, &'r V)> + use<'r, K, V> {
        cx.record_key((self.table, Part::<K::Name>::Topic(topic)), topic.subject());
        let wanted = self.key(Part::Topic(topic));
        let from = (std::ops::Bound::Excluded((wanted, start)), std::ops::Bound::Unbounded);
        let units = self.by_topic.range(from).take_while(move |(key, _)| *key == wanted);
        units.filter_map(|(_, unit)| self.by_unit.get_key_value::<K>(unit.as_ref()?))
    }

    pub fn has_tagged(&self, cx: &Reads, topic: Topic) -> bool {
        self.tagged(cx, topic).next().is_some()
    }

    /// Any change to the table plans the reader again.
    pub fn all<'r>(&'r self, cx: &Reads) -> impl Iterator<Item = (&'r K, &'r V)> + use<'r, K, V> {
        cx.record_key((self.table, Part::<K::Name>::Whole), None);
        self.by_unit.iter()
    }

    /// The units that `earlier`, a clone from another round, has a different row for.
    pub fn differing_from<'r>(&'r self, cx: &Reads, earlier: &'r Self) -> Vec<&'r K> {
        cx.record_key((self.table, Part::<K::Name>::Whole), None);
        self.peek_differing_from(earlier)
    }

    /// Records nothing. It is for code outside jobs.
    pub fn peek_differing_from<'r>(&'r self, earlier: &'r Self) -> Vec<&'r K> {
        map::changes(&earlier.by_unit, &self.by_unit).map(|(unit, _)| unit).collect()
    }

    /// Records nothing. It is for code outside jobs, and for a job to save work with its own last row.
    pub fn peek(&self, unit: &K::Name) -> Option<&V> {
        self.by_unit.get(unit)
    }

    /// For code outside jobs.
    pub fn has_changed(&self, changes: &Changes, unit: &K::Name) -> bool {
        changes.keys.contains(&self.key(Part::Row(unit)))
    }

    /// Records nothing. It is for code outside jobs.
    pub fn peek_all(&self) -> impl Iterator<Item = (&K, &V)> {
        self.by_unit.iter()
    }
}
