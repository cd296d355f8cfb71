//! What a log's entries leave to be worked out from the rows before them. An entry's line is its index.

use std::collections::HashMap;

use super::Cell;
use super::journal::{Entry, Reading};
use crate::time::Time;

#[derive(Default)]
pub(crate) struct Links {
    pub(crate) carried: Vec<Carried>,
    /// The line and the time of each truncate.
    pub(crate) truncates: Vec<(i64, Time)>,
    /// Each with its line.
    pub(crate) premises: Vec<(i64, Premise)>,
    /// Set if the entries are older than stored ones.
    pub(crate) lateness: Option<Lateness>,
}

#[derive(Clone, Copy)]
pub(crate) struct Lateness {
    /// That of the entries' times, within which order cannot be told.
    pub(crate) unit: &'static str,
    /// The runs from this one on have stored what comes before the entries in their own log.
    pub(crate) first_run: i64,
}

/// What an entry takes for granted, which only its key's earlier state can confirm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Premise {
    /// A delete that follows an insert in one transaction. If the key had a row before that, the delete is of that
    /// row, and the inserted one stays.
    KeyWasVacant,
    /// A delete whose key may be a filler. Its other values must be those of the key's row.
    NamesItsRow,
    /// An update that would not show it if it changed the key. So the key must have a row.
    KeepsKey,
    /// The same, where the key may be the source's primary key, whose change would be shown.
    LikelyKeepsKey,
}

/// A value that an entry leaves out because it is unchanged.
pub(crate) struct Carried {
    pub(crate) line: i64,
    /// The column's position in the input.
    pub(crate) position: usize,
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) line: i64,
    /// The value is the stored one of that line's key, and not the line's own.
    pub(crate) stored: bool,
}

impl Reading<'_> {
    /// Follows each row through the entries, and through changes of its key.
    pub(super) fn trace_carried(&self) -> Vec<Carried> {
        let width = self.description.columns.len();
        let (mut carried, mut origins) = (Vec::new(), HashMap::<Vec<Cell>, Vec<Origin>>::new());
        let mut just_deleted = None;
        for (line, entry) in (0..).zip(&self.entries) {
            let Entry::Row(row) = entry else { continue };
            let cells = self.cells(row);
            let key: Vec<_> = self.key.iter().map(|position| cells[*position]).collect();
            let own = origins.remove(&key).unwrap_or_else(|| vec![Origin { line, stored: true }; width]);
            if row.gone {
                just_deleted = Some(own);
                continue;
            }
            let mut known = just_deleted.take().filter(|_| row.follows_delete).unwrap_or(own);
            for (position, (cell, origin)) in cells.iter().zip(&mut known).enumerate() {
                match cell {
                    Cell::Absent => carried.push(Carried { line, position, origin: *origin }),
                    _ => *origin = Origin { line, stored: false },
                }
            }
            origins.insert(key, known);
        }
        carried
    }
}
