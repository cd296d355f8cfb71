//! Traces each value that a log leaves out as unchanged, as Postgres does a TOASTed one, to the row that has it.

use std::collections::HashMap;

use super::Cell;
use super::journal::{JournalEntry, JournalInput};
use crate::input::links::{Origin, UnchangedValue};

impl JournalInput<'_> {
    /// Follows each row through the entries, and through changes of its key.
    pub(super) fn trace_unchanged_values(&self) -> Vec<UnchangedValue> {
        let width = self.description.columns.len();
        let (mut unchanged_values, mut origins) = (Vec::new(), HashMap::<Vec<Cell>, Vec<Origin>>::new());
        let mut just_deleted = None;
        for (line, entry) in (0..).zip(&self.entries) {
            let JournalEntry::Row(row) = entry else { continue };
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
                    Cell::Absent => unchanged_values.push(UnchangedValue { line, position, origin: *origin }),
                    _ => *origin = Origin { line, stored: false },
                }
            }
            origins.insert(key, known);
        }
        unchanged_values
    }
}
