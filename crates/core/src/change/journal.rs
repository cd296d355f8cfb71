//! One table's dated changes, gathered from a log and read as one input.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::shapes::Shapes;
use super::spooling::HoldsChanges;
use super::{Cell, Change, Shape};
use crate::config::{Plan, same_name};
use crate::error::{Error, Result};
use crate::input::links::{Lateness, Links, Premise};
use crate::input::log_position::LogPosition;
use crate::input::{Description, SourceColumn};
use crate::spool::Spool;
use crate::value::time::Time;
use crate::value::{ColumnType, DecimalMark};

pub use super::journal_input::JournalInput;

pub const NO_KEY: &str = "have the source log the old key: in Postgres, ALTER TABLE ... REPLICA IDENTITY FULL";

#[derive(Default)]
pub struct Journal {
    /// In log order. The changes of one commit share their time.
    changes: Spool<Dated>,
    /// Roughly, in bytes.
    pub size: usize,
    pub lateness: Option<Lateness>,
    shapes: Shapes,
    last_shape: Option<usize>,
    /// Each shape's number, with the index of each cell that one of its new rows leaves out.
    absent: BTreeSet<(usize, usize)>,
    has_whole_rows: bool,
    has_lines: bool,
    span: Option<(Time, Time)>,
    first_fault: Option<(LogPosition, String, &'static str)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Dated {
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub(super) at: Time,
    pub(super) log_position: LogPosition,
    pub(super) premise: Option<Premise>,
    /// The number of its shape.
    pub(super) layout: usize,
    pub(super) change: Change,
}

impl HoldsChanges for Dated {
    fn changes(&self) -> &[Change] {
        self.change.changes()
    }

    fn changes_mut(&mut self) -> &mut [Change] {
        self.change.changes_mut()
    }
}

impl Journal {
    pub fn push(&mut self, at: Time, log_position: LogPosition, change: Change, premise: Option<Premise>) {
        let shape = change.shape().map(|shape| self.shapes.number(shape));
        let layout = shape.unwrap_or_default();
        self.last_shape = shape.or(self.last_shape);
        self.size += change.size();
        self.has_lines = matches!(log_position, LogPosition::Line(_));
        if let Change::Insert(_, row) | Change::Update(_, _, row) = &change {
            self.has_whole_rows = true;
            self.absent.extend(row.cells().positions(|cell| cell == Cell::Absent).map(|index| (layout, index)));
        }
        match &change {
            Change::Bad { reason, hint, .. } => {
                self.first_fault.get_or_insert_with(|| (log_position, reason.clone(), hint));
            }
            _ => self.span = Some(self.span.map_or((at, at), |(first, last)| (first.min(at), last.max(at)))),
        }
        self.changes.push(Dated { at, log_position, premise, layout, change });
    }

    /// Comes before a large transaction, which may reach the journals of many tables.
    pub fn move_to_disk(&mut self) {
        self.changes.move_to_disk();
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn has_rows(&self) -> bool {
        self.last_shape.is_some()
    }

    /// The refusal of the first event that cannot be decoded.
    pub fn first_fault(&self, label: &str, plan: &Plan) -> Option<Error> {
        let (log_position, reason, hint) = self.first_fault.as_ref()?;
        let reason = if plan.settings.hash.is_empty() { reason } else { "the event cannot be decoded" };
        Some(Error::refused(format!("{label}, {log_position}: {reason}")).with_hint(*hint))
    }

    /// The first and the last time.
    pub fn span(&self) -> Option<(Time, Time)> {
        self.span
    }

    /// `stored` are the table's columns, which stand in where no change has a whole row.
    pub fn read(&self, label: &str, plan: &Plan, stored: &[String]) -> Result<JournalInput<'_>> {
        let mut columns = Vec::new();
        let layouts: Arc<[_]> = self.shapes.iter().map(|shape| place(&mut columns, shape, plan)).collect();
        if !self.has_whole_rows {
            let settings = &plan.settings;
            let own =
                stored.iter().filter(|name| plan.shard.as_ref().is_none_or(|shard| !same_name(&shard.column, name)));
            for name in own.chain(&settings.key).chain(&settings.deleted).chain(&settings.updated) {
                if !columns.iter().any(|column| plan.means(name, plan.stored_name(&column.name))) {
                    columns.push(SourceColumn { name: name.clone(), column_type: ColumnType::Unknown, untyped: true });
                }
            }
        }
        let primary_key = self.last_shape.map(|last| self.shapes.get(last).primary_key.clone()).unwrap_or_default();
        let key = if plan.settings.key.is_empty() { &primary_key } else { &plan.settings.key };
        let key = columns.iter().positions(|column| plan.lists(key, plan.stored_name(&column.name))).collect();
        let absent = self.absent.iter().filter_map(|(layout, index)| layouts[*layout].get(*index).copied());
        let links = Links { lateness: self.lateness, unchanged_columns: absent.unique().collect(), ..Links::default() };
        let description = Description {
            label: label.into(),
            columns,
            primary_key,
            layouts,
            has_lines: self.has_lines,
            decimal: DecimalMark::Point,
            ..Description::default()
        };
        JournalInput::new(&self.changes, description, key, links)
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
