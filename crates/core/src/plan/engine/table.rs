//! [`Table`]: one stage's rows, and the running of those jobs whose inputs have changed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Deref;

use super::changes::{Changes, Unit};
use super::journal::Journal;
use super::key::{Hashed, Input, hash_of};
use super::reads::{Context, Reads};
use super::rows::{Part, Row, Rows};
use crate::time::Timestamp;

/// One call of the planner.
pub struct Round<'a> {
    pub context: Context<'a>,
    pub changes: Changes,
    pub journal: &'a mut Journal,
    /// How many jobs have run.
    pub jobs: usize,
}

pub struct Table<K, V> {
    rows: Rows<K, V>,
    /// The keys that each job read when it last ran, sorted.
    reads: HashMap<K, Box<[Hashed]>>,
    /// The same, by key. The unit is always `Some`.
    readers: BTreeSet<(Hashed, Option<K>)>,
    fleet_readers: HashSet<K>,
    /// When each job that read the clock must run again.
    timers: BTreeMap<K, Timestamp>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            rows: Rows::default(),
            reads: HashMap::new(),
            readers: BTreeSet::new(),
            fleet_readers: HashSet::new(),
            timers: BTreeMap::new(),
        }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = Rows<K, V>;

    fn deref(&self) -> &Rows<K, V> {
        &self.rows
    }
}

impl<K: Unit, V: Row + Clone> Table<K, V> {
    /// Runs `job` for each unit that may need it. The job returns `None` if its unit has no row.
    pub fn run(&mut self, round: &mut Round, mut job: impl FnMut(&Reads, &K) -> Option<V>) {
        self.run_in_order(round, Vec::new(), |cx, unit, _| job(cx, unit));
    }

    /// Runs jobs in order of their units, the `new` ones among them. Each job also gets this table, of which it may
    /// read the topics of earlier units and peek at its own last row.
    pub fn run_in_order(
        &mut self,
        round: &mut Round,
        new: Vec<K>,
        mut job: impl FnMut(&Reads, &K, &Rows<K, V>) -> Option<V>,
    ) {
        if self.rows.table == 0 {
            self.rows.table = round.journal.new_table();
        }
        let mut due = self.due_units(round);
        due.extend(new);
        let mut announced = HashSet::new();
        while let Some(unit) = due.pop_first() {
            let cx = Reads::new(round.context, K::subject(unit.borrow()));
            let row = job(&cx, &unit, &self.rows);
            let recording = cx.finish();
            round.jobs += 1;
            round.journal.set(self.rows.table, hash_of(&unit), recording.outcome);
            self.set_reads(&unit, recording.keys);
            if recording.has_read_fleet {
                self.fleet_readers.insert(unit.clone());
            } else {
                self.fleet_readers.remove::<K>(&unit);
            }
            match recording.valid_until {
                Some(time) => self.timers.insert(unit.clone(), time),
                None => self.timers.remove::<K>(&unit),
            };
            for topic in self.set_row(&unit, row, &mut round.changes) {
                // After a topic's first change, all its later readers are due already.
                if announced.insert(topic) {
                    due.extend(self.readers_of(topic).filter(|reader| **reader > unit).cloned());
                }
            }
        }
    }

    fn due_units(&self, round: &Round) -> BTreeSet<K> {
        let mut due = K::touched(&round.changes);
        if round.changes.has(Input::Fleet) {
            due.extend(self.fleet_readers.iter().cloned());
        }
        if !self.readers.is_empty() {
            for key in &round.changes.keys {
                due.extend(self.readers_of(*key).cloned());
            }
        }
        let expired = self.timers.iter().filter(|(_, time)| **time <= round.context.inputs.now);
        due.extend(expired.map(|(unit, _)| unit.clone()));
        due
    }

    fn readers_of(&self, key: Hashed) -> impl Iterator<Item = &K> {
        let entries = self.readers.range((key, None)..).take_while(move |(read, _)| *read == key);
        entries.filter_map(|(_, unit)| unit.as_ref())
    }

    fn set_reads(&mut self, unit: &K, keys: Vec<Hashed>) {
        let earlier = self.reads.get::<K>(unit).map_or(&[][..], |keys| keys);
        if earlier == keys {
            return;
        }
        for key in earlier.iter().filter(|key| keys.binary_search(key).is_err()) {
            self.readers.remove(&(*key, Some(unit.clone())));
        }
        for key in keys.iter().filter(|key| earlier.binary_search(key).is_err()) {
            self.readers.insert((*key, Some(unit.clone())));
        }
        if keys.is_empty() {
            self.reads.remove::<K>(unit);
        } else {
            self.reads.insert(unit.clone(), keys.into());
        }
    }

    /// Returns the topics that have changed.
    fn set_row(&mut self, unit: &K, row: Option<V>, changes: &mut Changes) -> Vec<Hashed> {
        if self.rows.peek(unit.borrow()) == row.as_ref() {
            return Vec::new();
        }
        changes.mark_key(self.rows.key(Part::Row(unit.borrow())), K::subject(unit.borrow()));
        changes.mark_key(self.rows.key(Part::Whole), None);
        let mut topics = self.mark_topics(row.as_ref(), changes);
        let earlier = match row {
            Some(row) => self.rows.by_unit.insert(unit.clone(), row),
            None => self.rows.by_unit.remove::<K>(unit),
        };
        let earlier_topics = self.mark_topics(earlier.as_ref(), changes);
        for topic in topics.difference(&earlier_topics) {
            self.rows.by_topic.insert((*topic, Some(unit.clone())));
        }
        for topic in earlier_topics.difference(&topics) {
            self.rows.by_topic.remove(&(*topic, Some(unit.clone())));
        }
        topics.extend(earlier_topics);
        topics.into_iter().collect()
    }

    fn mark_topics(&self, row: Option<&V>, changes: &mut Changes) -> BTreeSet<Hashed> {
        let mut keys = BTreeSet::new();
        for topic in row.map(Row::topics).unwrap_or_default() {
            let key = self.rows.key(Part::Topic(topic));
            changes.mark_key(key, topic.subject());
            keys.insert(key);
        }
        keys
    }

    /// How many rows, topics, reads and timers are kept.
    #[cfg(test)]
    pub fn size(&self) -> usize {
        let reads = self.readers.len() + self.fleet_readers.len();
        self.rows.by_unit.len() + self.rows.by_topic.len() + reads + self.timers.len()
    }
}
