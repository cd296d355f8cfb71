//! One table's dated changes, gathered from a log and read as one input.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, BooleanArray};
use arrow::compute::filter;
use itertools::Itertools;

use super::{Cell, Change, Row, Shape, cells};
use crate::config::{Plan, same_name};
use crate::error::{Error, OrFail, Result};
use crate::input::links::{Lateness, Links, Premise};
use crate::input::log_position::LogPosition;
use crate::input::{BATCH_ROWS, Batch, Description, Events, Input, KeyOfRow, Malformed, Parts, SourceColumn, deferred};
use crate::value::time::Time;
use crate::value::{ColumnType, DecimalMark};

pub const NO_KEY: &str = "have the source log the old key: in Postgres, ALTER TABLE ... REPLICA IDENTITY FULL";

#[derive(Default)]
pub struct Journal {
    /// In log order. The changes of one commit share their time.
    changes: Vec<(Time, LogPosition, Change)>,
    /// Roughly, in bytes.
    pub size: usize,
    pub lateness: Option<Lateness>,
    /// By the index of their change.
    premises: HashMap<usize, Premise>,
}

impl Journal {
    pub fn push(&mut self, at: Time, log_position: LogPosition, change: Change) {
        self.size += change.size();
        self.changes.push((at, log_position, change));
    }

    /// Gives the last change a premise.
    pub fn assume(&mut self, premise: Premise) {
        self.premises.extend(self.changes.len().checked_sub(1).map(|index| (index, premise)));
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn has_rows(&self) -> bool {
        self.changes.iter().any(|(.., change)| change.shape().is_some())
    }

    /// The refusal of the first event that cannot be decoded.
    pub fn first_fault(&self, label: &str, plan: &Plan) -> Option<Error> {
        self.changes.iter().find_map(|(_, log_position, change)| match change {
            Change::Bad { reason, hint, .. } => {
                let reason = if plan.settings.hash.is_empty() { reason } else { "the event cannot be decoded" };
                Some(Error::refused(format!("{label}, {log_position}: {reason}")).with_hint(*hint))
            }
            _ => None,
        })
    }

    /// The first and the last time.
    pub fn span(&self) -> Option<(Time, Time)> {
        self.changes.iter().filter(|(.., change)| !change.is_bad()).map(|(at, ..)| *at).minmax().into_option()
    }

    /// `stored` are the table's columns, which stand in where no change has a whole row.
    pub fn read<'a>(&'a self, label: &str, plan: &Plan, stored: &[String]) -> JournalInput<'a> {
        let shapes = self.changes.iter().filter_map(|(.., change)| change.shape());
        let shapes = shapes.dedup_by(|a, b| Arc::ptr_eq(a, b)).unique_by(|shape| Arc::as_ptr(shape)).collect_vec();
        let mut columns = Vec::new();
        let mut place_all = |shape: &Shape| place(&mut columns, shape, plan);
        let layouts: Arc<[_]> = shapes.iter().map(|shape| place_all(shape)).collect();
        if !self.changes.iter().any(|(.., change)| matches!(change, Change::Insert(..) | Change::Update(..))) {
            let settings = &plan.settings;
            let own =
                stored.iter().filter(|name| plan.shard.as_ref().is_none_or(|shard| !same_name(&shard.column, name)));
            for name in own.chain(&settings.key).chain(&settings.deleted).chain(&settings.updated) {
                if !columns.iter().any(|column| plan.means(name, plan.stored_name(&column.name))) {
                    columns.push(SourceColumn { name: name.clone(), column_type: ColumnType::Unknown, untyped: true });
                }
            }
        }
        let primary_key = shapes.last().map(|shape| shape.primary_key.clone()).unwrap_or_default();
        let key = if plan.settings.key.is_empty() { &primary_key } else { &plan.settings.key };
        let key = columns.iter().positions(|column| plan.lists(key, plan.stored_name(&column.name))).collect();
        let description = Description {
            label: label.into(),
            columns,
            primary_key,
            layouts,
            has_lines: matches!(self.changes.first(), Some((_, LogPosition::Line(_), _))),
            decimal: DecimalMark::Point,
            ..Description::default()
        };
        let links = Links { lateness: self.lateness, ..Links::default() };
        let mut reading = JournalInput { description, key, entries: vec![], links, no_dates: Mutex::default() };
        reading.enter(self, &shapes.iter().map(|shape| Arc::as_ptr(shape)).zip(0..).collect());
        reading
    }
}

/// The position among `columns` of each of a shape's. One that the source has renamed in mid-log keeps its position, if
/// the plan stores both names as one.
fn place(columns: &mut Vec<SourceColumn>, shape: &Shape, plan: &Plan) -> Vec<usize> {
    let position = |columns: &[SourceColumn], name: &str| {
        let is_former = |known: &SourceColumn| {
            same_name(plan.stored_name(&known.name), plan.stored_name(name))
                && !shape.columns.iter().any(|own| same_name(&own.name, &known.name))
        };
        columns.iter().position(|known| same_name(&known.name, name)).or_else(|| columns.iter().position(is_former))
    };
    let mut positions = Vec::new();
    for column in &shape.columns {
        let known = position(columns, &column.name).filter(|known| !positions.contains(known));
        positions.push(merge(columns, known, column));
    }
    positions
}

/// Returns the column's position among `columns`. If that is `known`, its type may widen.
fn merge(columns: &mut Vec<SourceColumn>, known: Option<usize>, column: &SourceColumn) -> usize {
    let says_nothing = |column: &SourceColumn| column.column_type == ColumnType::Unknown;
    let Some(position) = known else {
        columns.push(SourceColumn { untyped: column.untyped || says_nothing(column), ..column.clone() });
        return columns.len() - 1;
    };
    let known = &mut columns[position];
    if !says_nothing(column) {
        known.untyped = column.untyped || (known.untyped && !says_nothing(known));
        known.column_type = known.column_type.join(column.column_type);
    }
    position
}

pub(super) enum JournalEntry<'a> {
    Row(Written<'a>),
    Bad { reason: &'a str, hint: &'static str, text: Option<&'a str> },
    Truncate,
}

#[derive(Clone, Copy)]
pub(super) struct Written<'a> {
    at: Time,
    /// Which of the description's layouts its row has.
    layout: usize,
    row: &'a Row,
    /// The update's other row, which may have what this one leaves out.
    other: Option<&'a Row>,
    pub(super) gone: bool,
    /// False if only its key is wanted.
    shows_values: bool,
    /// It is the row of the entry before, under a new key.
    pub(super) follows_delete: bool,
}

pub struct JournalInput<'a> {
    pub(super) description: Description,
    /// Positions in the description.
    pub(super) key: Vec<usize>,
    pub(super) entries: Vec<JournalEntry<'a>>,
    links: Links,
    no_dates: Mutex<BTreeSet<String>>,
}

impl<'a> JournalInput<'a> {
    fn enter(&mut self, Journal { changes, premises, .. }: &'a Journal, layouts: &HashMap<*const Shape, usize>) {
        let (mut places, mut scratch) = (Vec::with_capacity(changes.len()), Default::default());
        for (index, (at, log_position, change)) in changes.iter().enumerate() {
            let premise = premises.get(&index).copied();
            let layout = change.shape().map_or(0, |shape| layouts[&Arc::as_ptr(shape)]);
            let written = |row, other, gone| Written {
                at: *at,
                layout,
                row,
                other,
                gone,
                shows_values: !gone || premise == Some(Premise::NamesItsRow),
                follows_delete: false,
            };
            let entry = match change {
                // Debezium tells of a new key by a delete and an insert.
                Change::Insert(_, row) => {
                    let follows_delete =
                        matches!(self.entries.last(), Some(JournalEntry::Row(last)) if last.gone && last.at == *at);
                    JournalEntry::Row(Written { follows_delete, ..written(row, None, false) })
                }
                Change::Update(_, before, after) => {
                    let new = written(after, before.as_ref(), false);
                    let old = before.as_ref().map(|before| written(before, Some(after), true));
                    let old = old.filter(|old| self.leaves_its_key(old, &new, &mut scratch));
                    self.entries.extend(old.map(JournalEntry::Row));
                    JournalEntry::Row(Written { follows_delete: old.is_some(), ..new })
                }
                Change::Delete(_, row) => JournalEntry::Row(written(row, None, true)),
                Change::Bad { reason, hint, text } => JournalEntry::Bad { reason, hint, text: text.as_deref() },
                Change::Truncate => {
                    self.links.truncates.push((self.entries.len() as i64, *at));
                    JournalEntry::Truncate
                }
                Change::NeedsSnapshot { .. } | Change::Statement(..) => continue,
            };
            self.links.premises.extend(premise.map(|premise| (self.entries.len() as i64, premise)));
            self.entries.push(entry);
            places.resize(self.entries.len(), *log_position);
        }
        self.description.places = places.into();
        if changes.iter().any(|(.., change)| change.relies_on_the_past()) {
            self.links.unchanged_values = self.trace_unchanged_values();
        }
    }

    /// False if the log does not give the old key.
    fn leaves_its_key(&self, old: &Written<'a>, new: &Written<'a>, [before, after]: &mut [Vec<Cell<'a>>; 2]) -> bool {
        let width = self.key.last().map_or(0, |last| last + 1);
        self.fill(old, width, before);
        self.fill(new, width, after);
        let key = || self.key.iter().map(|position| before[*position]);
        self.key.iter().any(|position| before[*position] != after[*position])
            && key().all(|cell| cell != Cell::Absent)
            && key().any(|cell| cell != Cell::Null)
    }

    /// By position in the description. A column that the row lacks is NULL.
    pub(super) fn cells(&self, written: &Written<'a>) -> Vec<Cell<'a>> {
        let mut cells = Vec::new();
        self.fill(written, self.description.columns.len(), &mut cells);
        cells
    }

    /// The same for the first `width` positions, in a vector that serves for many rows.
    fn fill(&self, Written { row, other, layout, .. }: &Written<'a>, width: usize, cells: &mut Vec<Cell<'a>>) {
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

    fn batch(&self, first_line: usize, entries: &[JournalEntry<'a>], wanted: &[usize]) -> Result<Batch> {
        let (mut batch, mut rows) = (Batch::default(), Vec::with_capacity(entries.len()));
        let (mut values, mut cells) =
            (wanted.iter().map(|_| Vec::with_capacity(entries.len())).collect_vec(), Vec::new());
        for (line, entry) in (first_line as i64..).zip(entries) {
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
                JournalEntry::Truncate => {}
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
        Ok(Box::new(reading.entries.chunks(BATCH_ROWS).enumerate().map(move |(index, entries)| {
            let wanted = wanted.clone();
            Ok(deferred(move || reading.batch(index * BATCH_ROWS, entries, &wanted)))
        })))
    }

    fn links(&self) -> Option<&Links> {
        Some(&self.links)
    }
}
