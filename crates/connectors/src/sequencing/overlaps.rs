//! Transactions in which two rows have one key for a while, as a DEFERRABLE key allows.
//!
//! For `UPDATE t SET id = id + 1`, Debezium says that a row is inserted with the key 2, and then that one is deleted
//! with it. Which row that is cannot be told by its values, which may be fillers. So each key's rows are counted, and
//! this needs no other key's events, which may be in other partitions.

use std::collections::HashMap;

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::error::Result;
use annals_core::input::links::Premise;
use annals_core::source::catalog::{Catalog, Delivered, Reliance, StoredTable};
use annals_core::spool::{Sorter, Spool, Spooled};
use annals_core::value::time::Time;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Events;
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

/// What an event does to its key. Rows are known by their digests.
#[derive(Clone, Serialize, Deserialize)]
enum Move {
    Insert {
        row: u128,
    },
    Update {
        before: Option<u128>,
        row: u128,
    },
    /// `stored_balance` is that of the transaction's earlier inputs. It is `None` if the delete stands whatever else happens.
    Delete {
        row: u128,
        stored_balance: Option<i64>,
    },
}

impl Spooled for Move {
    type Shared = ();
}

/// What becomes of an event.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Stands,
    Void,
    StandsIfKeyWasVacant,
}

/// What one transaction has done to one key.
#[derive(Default)]
struct Holders {
    /// Its inserts less its deletes.
    balance: i64,
    written: Vec<WrittenRow>,
}

/// A row that the transaction has written, and that is still there.
struct WrittenRow {
    digest: u128,
    /// Its event's.
    index: usize,
    began_as_insert: bool,
}

fn is_counted(event: &Event) -> bool {
    event.keys_may_overlap && event.transaction.is_some()
}

/// Empties the deletes that leave their key to another row, and gives a premise to those that may. Adds to `marks` what
/// is to be recorded for the next input.
pub(super) fn resolve(
    catalog: &dyn Catalog,
    table: Option<&StoredTable>,
    events: Events,
    keys: &Keys,
    clock: &Clock,
    marks: &mut Spool<Delivered>,
) -> Result<Events> {
    let (mut last, mut truncates) = (HashMap::new(), HashMap::<_, Vec<usize>>::new());
    let (mut has_counted, mut has_deletes) = (false, false);
    events.scan(|index, event| {
        last.insert(event.log_position.partition(), event.transaction);
        has_counted |= is_counted(event);
        has_deletes |= is_counted(event) && event.is_delete();
        if event.is_truncate() {
            truncates.entry(event.transaction).or_default().push(index);
        }
    })?;
    if !has_counted {
        return Ok(events);
    }
    let (mut moves, mut indexes) = (Sorter::default(), 0..);
    for page in events.pages() {
        let page = page?;
        let stored =
            table.map(|table| stored_tallies(catalog, table, &page, keys, clock)).transpose()?.unwrap_or_default();
        for (event, index) in page.iter().zip(&mut indexes) {
            if is_counted(event) && last[&event.log_position.partition()] == event.transaction {
                let mark = Tally::of(event, keys).and_then(|tally| tally.mark(event));
                marks.extend(mark.map(|(at, digest)| Delivered { at, digest, reliance: Reliance::None }));
            }
            if has_deletes && let Some((key, own)) = Move::of(event, keys, &stored) {
                moves.push((event.transaction, key, index), own);
            }
        }
    }
    let mut verdicts = vec![Verdict::Stands; events.len()];
    moves.sorted().process_results(|moves| {
        for ((transaction, _), own) in &moves.chunk_by(|((transaction, key, _), _)| (*transaction, *key)) {
            let own = own.map(|((.., index), own)| (index, own)).collect_vec();
            judge(&own, truncates.get(&transaction).map_or(&[], Vec::as_slice), &mut verdicts);
        }
    })?;
    if verdicts.iter().all(|verdict| *verdict == Verdict::Stands) {
        return Ok(events);
    }
    events.rewrite(|index, event| {
        Some(match verdicts[index] {
            Verdict::Stands => event,
            Verdict::Void => Event { changes: vec![], ..event },
            Verdict::StandsIfKeyWasVacant => Event { premise: Some(Premise::KeyWasVacant), ..event },
        })
    })
}

fn tallies(key: u64) -> [Tally; 3] {
    [Tally::Inserted(key), Tally::Deleted(key), Tally::Truncated]
}

/// What earlier inputs have counted for the keys that these events delete.
fn stored_tallies(
    catalog: &dyn Catalog,
    table: &StoredTable,
    events: &[Event],
    keys: &Keys,
    clock: &Clock,
) -> Result<HashMap<(Time, u64), usize>> {
    let deletes = events.iter().filter(|event| is_counted(event) && event.is_delete() && clock.has_begun(event));
    let asked =
        deletes.filter_map(|event| Some(tallies(keys.after(&event.changes[0])?).map(|tally| tally.mark(event))));
    catalog.delivered_among(table, &asked.flatten().flatten().collect_vec())
}

impl Move {
    /// With its key.
    fn of(event: &Event, keys: &Keys, stored: &HashMap<(Time, u64), usize>) -> Option<(u64, Self)> {
        let ([change], Some(_)) = (&event.changes[..], event.transaction) else { return None };
        let (key, row) = (keys.after(change)?, change.row()?.digest());
        let own = match change {
            Change::Insert(..) => Self::Insert { row },
            Change::Update(_, before, _) => Self::Update { before: before.as_ref().map(|row| row.digest()), row },
            _ => {
                let count = |tally: Tally| {
                    tally.mark(event).and_then(|mark| stored.get(&mark)).map_or(0, |count| *count as i64)
                };
                let [inserted, deleted, truncated] = tallies(key).map(count);
                // After a stored truncate, the key's state before the transaction says nothing, so its deletes stand.
                Self::Delete {
                    row,
                    stored_balance: (is_counted(event) && truncated == 0).then_some(inserted - deleted),
                }
            }
        };
        Some((key, own))
    }
}

/// Plays one transaction's moves of one key, each with its event's index. `truncates` are the indexes of its truncates.
fn judge(moves: &[(usize, Move)], truncates: &[usize], verdicts: &mut [Verdict]) {
    let stored_balance =
        |(_, own): &(usize, Move)| if let Move::Delete { stored_balance, .. } = own { *stored_balance } else { None };
    let Some(balance) = moves.iter().find_map(stored_balance) else { return };
    let (mut holders, mut truncated) = (Holders { balance, written: vec![] }, 0);
    for (index, own) in moves {
        let before = truncates.partition_point(|truncate| truncate < index);
        if std::mem::replace(&mut truncated, before) < before {
            holders = Holders::default();
        }
        holders.play(*index, own, verdicts);
    }
}

impl Holders {
    fn play(&mut self, index: usize, own: &Move, verdicts: &mut [Verdict]) {
        let before = match *own {
            Move::Insert { .. } => None,
            Move::Update { before, .. } => before,
            Move::Delete { row, .. } => Some(row),
        };
        // Only a whole old row is equal to one that was written, which is then undone.
        let undone = before.and_then(|digest| self.written.iter().rposition(|row| row.digest == digest));
        let undone = undone.map(|position| self.written.remove(position));
        undone.iter().for_each(|row| verdicts[row.index] = Verdict::Void);
        let began_as_insert = undone.is_some_and(|row| row.began_as_insert);
        match *own {
            Move::Insert { row } => {
                self.balance += 1;
                self.written.push(WrittenRow { digest: row, index, began_as_insert: true });
            }
            Move::Update { row, .. } => self.written.push(WrittenRow { digest: row, index, began_as_insert }),
            Move::Delete { .. } => {
                self.balance -= 1;
                if self.balance > 0 || (self.balance == 0 && began_as_insert) {
                    verdicts[index] = Verdict::Void;
                } else if self.balance == 0 {
                    verdicts[index] = Verdict::StandsIfKeyWasVacant;
                }
            }
        }
    }
}
