//! Transactions in which two rows have one key for a while, as a DEFERRABLE key allows.
//!
//! `UPDATE t SET id = id + 1` logs that row A takes the key 2, and then that row B leaves it. Played key by key, that
//! would delete A. The log has each whole old row, so rows can be told apart by their values.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Cell, Change, Row, Shape};

/// What one table's changes in one transaction amount to: the rows that it removed, and then those that it left.
pub fn net_effect(changes: Vec<Change>) -> Vec<Change> {
    let mut net = Net::default();
    for change in changes {
        match change {
            Change::Insert(shape, row) => net.add(shape, row),
            Change::Delete(shape, row) if is_whole(&row) => net.remove(shape, row),
            Change::Update(shape, Some(before), after) if is_whole(&before) => {
                let cells = after.cells().zip(before.cells());
                let after = cells.map(|(new, old)| if new == Cell::Absent { old } else { new }).collect();
                net.remove(shape.clone(), before);
                net.add(shape, after);
            }
            other => {
                net.flush();
                net.changes.push(other);
            }
        }
    }
    net.flush();
    net.changes
}

/// An old row is not, if it was logged before the table was set to log whole ones.
fn is_whole(row: &Row) -> bool {
    row.cells().all(|cell| cell != Cell::Absent)
}

#[derive(Default)]
struct Net {
    changes: Vec<Change>,
    /// The rows that the transaction has written, and not removed again.
    added: Vec<Option<Change>>,
    /// The positions in `added` of the rows with these values.
    positions: HashMap<Row, Vec<usize>>,
}

impl Net {
    fn add(&mut self, shape: Arc<Shape>, row: Row) {
        self.positions.entry(row.clone()).or_default().push(self.added.len());
        self.added.push(Some(Change::Insert(shape, row)));
    }

    fn remove(&mut self, shape: Arc<Shape>, row: Row) {
        match self.positions.get_mut(&row).and_then(Vec::pop) {
            Some(position) => self.added[position] = None,
            None => self.changes.push(Change::Delete(shape, row)),
        }
    }

    fn flush(&mut self) {
        self.changes.extend(self.added.drain(..).flatten());
        self.positions.clear();
    }
}
