//! Traces each value that a log leaves out as unchanged, as Postgres does a TOASTed one, to the row that has it.

use std::collections::HashMap;

use super::journal_input::{JournalEntry, JournalInput};
use super::{Cell, Row};
use crate::error::Result;
use crate::input::links::{Origin, UnchangedValue};
use crate::spool::{Recurrences, Spool};

impl JournalInput<'_> {
    /// Follows each row through the entries, and through changes of its key.
    pub(super) fn trace_unchanged_values(&self) -> Result<Spool<UnchangedValue>> {
        let mut keys = Recurrences::default();
        self.scan(|_, entry| {
            if let JournalEntry::Row(row) = entry {
                keys.push(self.key_digest(&self.cells(row)));
            }
        })?;
        let (mut recurs, columns) = (keys.find()?.into_iter(), &self.links.unchanged_columns);
        let (mut unchanged_values, mut origins) = (Spool::default(), HashMap::<u128, Box<[Origin]>>::new());
        let mut just_deleted = None;
        self.scan(|line, entry| {
            let deleted = just_deleted.take();
            let JournalEntry::Row(row) = entry else { return };
            let (cells, comes_again) = (self.cells(row), recurs.next().is_some_and(|recurs| recurs.later));
            let key = self.key_digest(&cells);
            let own = origins.remove(&key).unwrap_or_else(|| vec![Origin { line, stored: true }; columns.len()].into());
            if row.gone {
                just_deleted = Some((row.at, own));
                return;
            }
            let moved = deleted.filter(|(at, _)| row.may_follow_delete && *at == row.at);
            let mut known = moved.map_or(own, |(_, moved)| moved);
            for (column, (position, origin)) in columns.iter().zip(&mut known).enumerate() {
                match cells[*position] {
                    Cell::Absent => unchanged_values.push(UnchangedValue { line, column, origin: *origin }),
                    _ => *origin = Origin { line, stored: false },
                }
            }
            origins.extend(comes_again.then_some((key, known)));
        })?;
        Ok(unchanged_values)
    }

    fn key_digest(&self, cells: &[Cell]) -> u128 {
        self.key.iter().map(|position| cells[*position]).collect::<Row>().digest()
    }
}
