//! A journal as an input: each change becomes the entries of the keys that it writes or ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use arrow::array::{Array, BooleanArray};
use arrow::compute::filter;
use itertools::Itertools;

use super::journal::{Dated, NO_KEY};
use super::{Cell, Change, Row, cells};
use crate::error::{OrFail, Result};
use crate::input::links::{Links, Premise};
use crate::input::log_position::LogPosition;
use crate::input::{Batch, Description, Events, Input, KeyOfRow, Malformed, Parts, SourceColumn, deferred};
use crate::spool::Spool;
use crate::value::time::Time;

/// The places of bad rows are looked up one by one.
const PLACES_PAGE_BYTES: usize = 4 << 10;

pub(super) enum JournalEntry<'a> {
    Row(Written<'a>),
    Bad { reason: &'a str, hint: &'static str, text: Option<&'a str> },
    Truncate(Time),
}

#[derive(Clone, Copy)]
pub(super) struct Written<'a> {
    pub(super) at: Time,
    premise: Option<Premise>,
    /// Which of the description's layouts its row has.
    layout: usize,
    row: &'a Row,
    /// The update's other row, which may have what this one leaves out.
    other: Option<&'a Row>,
    pub(super) gone: bool,
    /// False if only its key is wanted.
    shows_values: bool,
    /// If the entry before has deleted a row at the same time, this is that row under a new key.
    pub(super) may_follow_delete: bool,
}

pub struct JournalInput<'a> {
    changes: &'a Spool<Dated>,
    /// The line of each page's first entry.
    first_lines: Vec<i64>,
    pub(super) description: Description,
    /// Positions in the description.
    pub(super) key: Vec<usize>,
    pub(super) links: Links,
    no_dates: Mutex<BTreeSet<String>>,
}

impl<'j> JournalInput<'j> {
    pub(super) fn new(
        changes: &'j Spool<Dated>,
        description: Description,
        key: Vec<usize>,
        links: Links,
    ) -> Result<Self> {
        let mut input = Self { changes, first_lines: vec![], description, key, links, no_dates: Mutex::default() };
        let (mut places, mut premises) = (Spool::with_pages_of(PLACES_PAGE_BYTES), Spool::default());
        for page in changes.pages() {
            input.first_lines.push(places.len() as i64);
            for (log_position, entry) in input.entries(&page?) {
                let line = places.len() as i64;
                match entry {
                    JournalEntry::Truncate(at) => input.links.truncates.push((line, at)),
                    JournalEntry::Row(Written { premise: Some(premise), .. }) => {
                        let kinds = &mut input.links.kinds_of_premise;
                        kinds.extend((!kinds.contains(&premise)).then_some(premise));
                        premises.push((line, premise));
                    }
                    _ => {}
                }
                places.push(log_position);
            }
        }
        (input.description.places, input.links.premises) = (places.into(), premises.into());
        if !input.links.unchanged_columns.is_empty() {
            input.links.unchanged_values = input.trace_unchanged_values()?.into();
        }
        Ok(input)
    }

    /// Shows each entry, with its line.
    pub(super) fn scan(&self, mut see: impl FnMut(i64, &JournalEntry)) -> Result<()> {
        for (page, first_line) in self.changes.pages().zip(&self.first_lines) {
            (*first_line..).zip(self.entries(&page?)).for_each(|(line, (_, entry))| see(line, &entry));
        }
        Ok(())
    }

    fn entries<'a>(&self, changes: &'a [Dated]) -> Vec<(LogPosition, JournalEntry<'a>)> {
        let (mut entries, mut scratch) = (Vec::with_capacity(changes.len()), Default::default());
        for &Dated { at, log_position, premise, layout, ref change } in changes {
            let written = |row, other, gone| Written {
                at,
                premise,
                layout,
                row,
                other,
                gone,
                shows_values: !gone || premise == Some(Premise::NamesItsRow),
                may_follow_delete: false,
            };
            let entry = match change {
                // Debezium tells of a new key by a delete and an insert.
                Change::Insert(_, row) => {
                    JournalEntry::Row(Written { may_follow_delete: true, ..written(row, None, false) })
                }
                Change::Update(_, before, after) => {
                    let new = written(after, before.as_ref(), false);
                    let old =
                        before.as_ref().map(|before| Written { premise: None, ..written(before, Some(after), true) });
                    let old = old.filter(|old| self.leaves_its_key(old, &new, &mut scratch));
                    entries.extend(old.map(|old| (log_position, JournalEntry::Row(old))));
                    JournalEntry::Row(Written { may_follow_delete: old.is_some(), ..new })
                }
                Change::Delete(_, row) => JournalEntry::Row(written(row, None, true)),
                Change::Bad { reason, hint, text } => JournalEntry::Bad { reason, hint, text: text.as_deref() },
                Change::Truncate => JournalEntry::Truncate(at),
                Change::NeedsSnapshot { .. } | Change::Statement(..) => continue,
            };
            entries.push((log_position, entry));
        }
        entries
    }

    /// False if the log does not give the old key.
    fn leaves_its_key<'a>(
        &self,
        old: &Written<'a>,
        new: &Written<'a>,
        [before, after]: &mut [Vec<Cell<'a>>; 2],
    ) -> bool {
        let width = self.key.last().map_or(0, |last| last + 1);
        self.fill(old, width, before);
        self.fill(new, width, after);
        let key = || self.key.iter().map(|position| before[*position]);
        self.key.iter().any(|position| before[*position] != after[*position])
            && key().all(|cell| cell != Cell::Absent)
            && key().any(|cell| cell != Cell::Null)
    }

    /// By position in the description. A column that the row lacks is NULL.
    pub(super) fn cells<'a>(&self, written: &Written<'a>) -> Vec<Cell<'a>> {
        let mut cells = Vec::new();
        self.fill(written, self.description.columns.len(), &mut cells);
        cells
    }

    /// The same for the first `width` positions, in a vector that serves for many rows.
    fn fill<'a>(&self, Written { row, other, layout, .. }: &Written<'a>, width: usize, cells: &mut Vec<Cell<'a>>) {
        cells.clear();
        cells.resize(width, Cell::Null);
        let (positions, mut missing) = (&self.description.layouts[*layout], width);
        for (at, (position, cell)) in positions.iter().zip(row.cells()).enumerate() {
            if missing == 0 {
                break;
            }
            if let Some(own) = cells.get_mut(*position) {
                *own = other.filter(|_| cell == Cell::Absent).and_then(|other| other.cells().nth(at)).unwrap_or(cell);
                missing -= 1;
            }
        }
    }

    /// Warnings about the values that were read.
    pub fn remarks(self) -> impl Iterator<Item = String> {
        let columns = self.no_dates.into_inner().unwrap_or_else(PoisonError::into_inner);
        columns.into_iter().map(|name| crate::input::zero_dates(&name))
    }

    fn batch(&self, page: usize, wanted: &[usize]) -> Result<Batch> {
        let changes = self.changes.page(page)?;
        let entries = self.entries(&changes);
        let (mut batch, mut rows) = (Batch::default(), Vec::with_capacity(entries.len()));
        let (mut values, mut cells) =
            (wanted.iter().map(|_| Vec::with_capacity(entries.len())).collect_vec(), Vec::new());
        for (line, (_, entry)) in (self.first_lines[page]..).zip(&entries) {
            match entry {
                JournalEntry::Row(written) => {
                    self.fill(written, self.description.columns.len(), &mut cells);
                    if written.gone && self.key.iter().any(|position| cells[*position] == Cell::Absent) {
                        let (reason, fields) = ("a delete does not give the key".into(), texts(&cells));
                        batch.malformed.push(Malformed { line, reason, hint: NO_KEY, fields, key: KeyOfRow::InFields });
                        continue;
                    }
                    for (column, position) in values.iter_mut().zip(wanted) {
                        column.push(match cells[*position] {
                            Cell::Value(value) if written.shows_values || self.key.contains(position) => Some(value),
                            _ => None,
                        });
                    }
                    rows.push((line, written));
                }
                JournalEntry::Bad { reason, hint, text } => {
                    let fields = vec![text.map(Into::into)];
                    batch.malformed.push(Malformed {
                        line,
                        reason: (*reason).into(),
                        hint,
                        fields,
                        key: KeyOfRow::InFields,
                    });
                }
                JournalEntry::Truncate(_) => {}
            }
        }
        let unfit = self.convert(wanted, &values, &mut batch)?;
        for (row, SourceColumn { name, column_type, .. }) in &unfit {
            let (line, written) = rows[*row];
            let reason = format!("column {name} holds a value that {column_type} cannot");
            let hint = "store that column as text with types = { <column> = \"text\" }";
            batch.malformed.push(Malformed {
                line,
                reason,
                hint,
                fields: texts(&self.cells(written)),
                key: KeyOfRow::InFields,
            });
        }
        if !unfit.is_empty() {
            let good = BooleanArray::from_iter((0..rows.len()).map(|row| !unfit.contains_key(&row)));
            let columns = batch.columns.iter().map(|array| filter(array, &good));
            batch.columns = columns.try_collect().or_fail("selecting rows")?;
        }
        let rows = rows.iter().enumerate().filter(|(row, _)| !unfit.contains_key(row));
        let (lines, at, gone) =
            rows.map(|(_, (line, written))| (*line, Some(written.at.timestamp_micros()), written.gone)).collect();
        Ok(Batch { lines, events: Some(Events { at, gone }), ..batch })
    }

    /// Fills the batch's columns. Returns the rows with a value that its type cannot hold, each with that column.
    fn convert(
        &self,
        wanted: &[usize],
        values: &[Vec<Option<&[u8]>>],
        batch: &mut Batch,
    ) -> Result<BTreeMap<usize, &SourceColumn>> {
        let mut unfit = BTreeMap::new();
        for (position, values) in wanted.iter().zip(values) {
            let column = &self.description.columns[*position];
            let array = cells::array(column, values)?;
            for (row, value) in values.iter().enumerate().filter(|(row, _)| array.is_null(*row)) {
                match value {
                    Some(value) if column.column_type.is_datetime() && cells::is_no_date(value) => {
                        self.no_dates.lock().unwrap_or_else(PoisonError::into_inner).insert(column.name.clone());
                    }
                    Some(_) => drop(unfit.insert(row, column)),
                    None => {}
                }
            }
            batch.columns.push(array);
        }
        Ok(unfit)
    }
}

fn texts(cells: &[Cell]) -> Vec<Option<String>> {
    let text =
        |cell: &Cell| if let Cell::Value(bytes) = cell { Some(String::from_utf8_lossy(bytes).into()) } else { None };
    cells.iter().map(text).collect()
}

impl Input for JournalInput<'_> {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let (reading, wanted) = (&*self, wanted.to_vec());
        Ok(Box::new((0..reading.changes.page_count()).map(move |page| {
            let wanted = wanted.clone();
            Ok(deferred(move || reading.batch(page, &wanted)))
        })))
    }

    fn links(&self) -> Option<&Links> {
        Some(&self.links)
    }
}
