//! Transactions in which two rows have one key for a while, as a DEFERRABLE key allows.
//!
//! `UPDATE t SET id = id + 1` logs that row A takes the key 2, and then that row B leaves it. Played key by key, that
//! would delete A. The log has each whole old row, so rows can be told apart by their values.

use itertools::Itertools;

use super::{Cell, Change, Row};
use crate::error::Result;
use crate::spool::{Sorter, Spool};

/// A transaction's changes, each with its table's index.
type Changes = Spool<(usize, Change)>;

/// Replaces one table's changes with what they amount to: the rows that they removed, and then those that they left.
/// A change of any other kind, such as a truncation, stays in its place and parts those before it from those after.
pub fn net_effect(changes: Changes, table: usize) -> Result<Changes> {
    let mut is_cancelled = cancelled(&changes, table)?.into_iter();
    let (mut net, mut added) = (Spool::default(), Spool::default());
    let flush = |net: &mut Changes, added: Changes| added.into_items().process_results(|added| net.extend(added));
    for item in changes.into_items() {
        let (own, change) = item?;
        match (own == table).then(|| halves(&change)) {
            None => net.push((own, change)),
            Some(None) => {
                flush(&mut net, std::mem::take(&mut added))?;
                net.push((own, change));
            }
            Some(Some(halves)) => {
                for half in halves.filter(|_| is_cancelled.next() == Some(false)) {
                    if matches!(half, Change::Insert(..)) { &mut added } else { &mut net }.push((own, half));
                }
            }
        }
    }
    flush(&mut net, added).map(|()| net)
}

/// For each half of the table's changes, whether it writes a row that a later one removes, or is that later one.
fn cancelled(changes: &Changes, table: usize) -> Result<Vec<bool>> {
    let (mut by_row, mut stretch, mut count) = (Sorter::default(), 0_usize, 0);
    changes.scan(|_, (own, change)| match (*own == table).then(|| halves(change)) {
        None => {}
        Some(None) => stretch += 1,
        Some(Some(halves)) => {
            for half in halves {
                by_row.push(((stretch, half.row().map(Row::digest)), count, matches!(half, Change::Insert(..))), ());
                count += 1;
            }
        }
    })?;
    let (mut is_cancelled, mut last_row, mut written) = (vec![false; count], None, Vec::new());
    for sorted in by_row.sorted() {
        let ((row, place, writes), ()) = sorted?;
        if last_row.replace(row) != Some(row) {
            written.clear();
        }
        if writes {
            written.push(place);
        } else if let Some(write) = written.pop() {
            (is_cancelled[write], is_cancelled[place]) = (true, true);
        }
    }
    Ok(is_cancelled)
}

/// A change as the delete of a whole row, the insert of one, or both. `None` if it is no such change.
fn halves(change: &Change) -> Option<impl Iterator<Item = Change> + use<>> {
    let (removed, written) = match change {
        Change::Insert(..) => (None, Some(change.clone())),
        Change::Delete(_, row) if is_whole(row) => (Some(change.clone()), None),
        Change::Update(shape, Some(before), after) if is_whole(before) => {
            let cells = after.cells().zip(before.cells());
            let after = cells.map(|(new, old)| if new == Cell::Absent { old } else { new }).collect();
            (Some(Change::Delete(shape.clone(), before.clone())), Some(Change::Insert(shape.clone(), after)))
        }
        _ => return None,
    };
    Some(removed.into_iter().chain(written))
}

/// An old row is not, if it was logged before the table was set to log whole ones.
fn is_whole(row: &Row) -> bool {
    row.cells().all(|cell| cell != Cell::Absent)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn rows_that_a_transaction_writes_and_removes_again_cancel_out_between_truncations() {
        let row = |text: &str| Row::from_iter([Cell::Value(text.as_bytes())]);
        let update = |old, new| Change::Update(Arc::default(), Some(row(old)), row(new));
        let (insert, delete) =
            (|text| Change::Insert(Arc::default(), row(text)), |text| Change::Delete(Arc::default(), row(text)));
        let mut changes = Spool::with_pages_of(1);
        changes.extend([(0, update("1a", "2a")), (1, delete("2a")), (0, update("2b", "3b")), (0, update("3b", "4b"))]);
        changes
            .extend([insert("x"), insert("x"), delete("x"), Change::Truncate, delete("x")].map(|change| (0, change)));
        changes.move_to_disk();
        let shown = |(table, change): (usize, Change)| match (&change, change.row().and_then(|row| row.cells().next()))
        {
            (Change::Insert(..), Some(Cell::Value(text))) => format!("{table}+{}", text.escape_ascii()),
            (_, Some(Cell::Value(text))) => format!("{table}-{}", text.escape_ascii()),
            _ => "truncate".into(),
        };
        let net = net_effect(changes, 0).unwrap().into_items().map(|item| shown(item.unwrap())).join(" ");
        assert_eq!(net, "0-1a 1-2a 0-2b 0+2a 0+4b 0+x truncate 0-x");
    }
}
