//! Transactions in which two rows have one key for a while, as a DEFERRABLE key allows.
//!
//! For `UPDATE t SET id = id + 1`, Debezium says that a row is inserted with the key 2, and then that one is deleted
//! with it. Which row that is cannot be told by its values, which may be fillers. So each key's rows are counted, and
//! this needs no other key's events, which may be in other partitions.

use std::collections::HashMap;

use annals_core::change::event::Event;
use annals_core::change::{Change, Row};
use annals_core::error::Result;
use annals_core::input::links::Premise;
use annals_core::source::catalog::{Catalog, Delivered, Reliance, StoredTable};
use annals_core::value::time::Time;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::clock::Clock;
use super::keys::Keys;

/// What is counted of a transaction that may go on in the next input.
#[derive(Clone, Copy)]
enum Tally {
    Inserted(u64),
    Deleted(u64),
    Truncated,
}

impl Tally {
    fn of(event: &Event, keys: &Keys) -> Option<Self> {
        match &event.changes[..] {
            [change @ Change::Insert(..)] => keys.after(change).map(Self::Inserted),
            [change @ Change::Delete(..)] => keys.after(change).map(Self::Deleted),
            [Change::Truncate] => Some(Self::Truncated),
            _ => None,
        }
    }

    fn mark(self, event: &Event) -> Option<(Time, u64)> {
        let (kind, key) = match self {
            Self::Inserted(key) => (1, key),
            Self::Deleted(key) => (2, key),
            Self::Truncated => (3, 0),
        };
        Some((event.at?, xxh3_64([event.transaction?, kind, key].map(u64::to_le_bytes).as_flattened())))
    }
}

/// What one transaction has done to one key.
#[derive(Default)]
struct Holders {
    /// Its inserts less its deletes.
    balance: i64,
    /// The events that have written the rows which are there: each one's index, and whether it began as an insert.
    written: Vec<(usize, bool)>,
}

/// Empties the deletes that leave their key to another row, and gives a premise to those that may. Returns what is to
/// be recorded for the next input.
pub(super) fn resolve(
    catalog: &dyn Catalog,
    table: Option<&StoredTable>,
    events: &mut [Event],
    keys: &Keys,
    clock: &Clock,
) -> Result<Vec<Delivered>> {
    let is_counted = |event: &Event| event.keys_may_overlap && event.transaction.is_some();
    let last: HashMap<_, _> = events.iter().map(|event| (event.log_position.partition(), event.transaction)).collect();
    let may_go_on =
        events.iter().filter(|event| is_counted(event) && last[&event.log_position.partition()] == event.transaction);
    let marks = may_go_on.filter_map(|event| Tally::of(event, keys)?.mark(event));
    let marks = marks.map(|(at, digest)| Delivered { at, digest, reliance: Reliance::None }).collect_vec();

    let deletes = events.iter().filter(|event| is_counted(event) && event.is_delete()).collect_vec();
    let deletes = deletes.into_iter().filter_map(|event| Some((event, keys.after(&event.changes[0])?))).collect_vec();
    let tallies = |key| [Tally::Inserted(key), Tally::Deleted(key), Tally::Truncated];
    let begun = deletes.iter().filter(|(event, _)| clock.has_begun(event));
    let asked = begun.flat_map(|(event, key)| tallies(*key).map(|tally| tally.mark(event))).flatten().collect_vec();
    let stored = table.map(|table| catalog.delivered_among(table, &asked)).transpose()?.unwrap_or_default();
    let mut shared = HashMap::<_, HashMap<u64, Holders>>::new();
    for (event, key) in deletes {
        let count =
            |tally: Tally| tally.mark(event).and_then(|mark| stored.get(&mark)).map_or(0, |count| *count as i64);
        let [inserted, deleted, truncated] = tallies(key).map(count);
        // After a stored truncate, the key's state before the transaction says nothing, so its deletes stand.
        if truncated == 0 {
            let holders = Holders { balance: inserted - deleted, written: vec![] };
            shared.entry(event.transaction).or_default().entry(key).or_insert(holders);
        }
    }
    for index in 0..events.len() {
        let Some(of_transaction) = shared.get_mut(&events[index].transaction) else { continue };
        if events[index].is_truncate() {
            of_transaction.values_mut().for_each(|holders| *holders = Holders::default());
        } else if let [change] = &events[index].changes[..]
            && let Some(holders) = keys.after(change).and_then(|key| of_transaction.get_mut(&key))
        {
            holders.play(events, index);
        }
    }
    Ok(marks)
}

impl Holders {
    fn play(&mut self, events: &mut [Event], index: usize) {
        let before = match &events[index].changes[0] {
            Change::Update(_, before, _) => before.as_ref(),
            Change::Delete(_, row) => Some(row),
            _ => None,
        };
        // Only a whole old row is equal to one that was written, which is then undone.
        let wrote =
            |(other, _): &(usize, bool), row: &Row| events[*other].changes.first().and_then(Change::row) == Some(row);
        let undone = before.and_then(|row| self.written.iter().rposition(|other| wrote(other, row)));
        let undone = undone.map(|position| self.written.remove(position));
        undone.iter().for_each(|(other, _)| events[*other].changes.clear());
        let was_inserted = undone.is_some_and(|(_, was_inserted)| was_inserted);
        let event = &mut events[index];
        match event.changes[0] {
            Change::Insert(..) => {
                self.balance += 1;
                self.written.push((index, true));
            }
            Change::Update(..) => self.written.push((index, was_inserted)),
            _ => {
                self.balance -= 1;
                if self.balance > 0 || (self.balance == 0 && was_inserted) {
                    event.changes.clear();
                } else if self.balance == 0 {
                    event.premise = Some(Premise::KeyWasVacant);
                }
            }
        }
    }
}
