//! The parts of one export as one input, with a column for each Hive partition in their paths.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;

use crate::config::{Plan, same_name};
use crate::error::{Error, Result};
use crate::file::Partition;
use crate::input::{
    Batch, Description, Ending, FileDescription, Input, KeyOfRow, PART_SHIFT, Part, Parts, SourceColumn,
};
use crate::value::{ColumnType, is_packed, normalize, to_text};

pub(crate) struct Joined {
    parts: Vec<Box<dyn Input + Send>>,
    /// For each part, where it has each of the columns.
    origins: Vec<Vec<Origin>>,
    description: Description,
}

#[derive(Clone)]
enum Origin {
    Column(usize),
    /// A partition's value, or NULL for a column that the part lacks.
    Constant(Option<String>),
}

/// The partitions that are columns. One that is the same for all parts, such as their date, is none unless the table
/// expects it.
pub fn partition_columns(partitions: &[&Partition], plan: &Plan) -> Vec<String> {
    let names = partitions.iter().flat_map(|partition| partition.iter().map(|(name, _)| name)).unique();
    let varies = |name: &str| !partitions.iter().map(|partition| value_in(partition, name)).all_equal();
    names.filter(|name| varies(name) || plan.expects(name)).cloned().collect()
}

fn value_in<'a>(partition: &'a Partition, name: &str) -> Option<&'a String> {
    partition.iter().find(|(own, _)| own == name)?.1.as_ref()
}

pub fn other_columns(part: &str, first: &str) -> Error {
    Error::refused(format!("{part} does not have the columns of {first}, so they are no parts of one snapshot"))
        .with_hint("keep only the parts of one export in a folder, and give each snapshot a time of its own")
}

impl Joined {
    /// Under `is_sparse`, as in JSON, a part lacks the columns in which it has no value.
    pub(super) fn new(
        label: &str,
        parts: Vec<(Box<dyn Input + Send>, &Partition)>,
        is_sparse: bool,
        plan: &Plan,
    ) -> Result<Self> {
        let (parts, partitions): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let described = parts.iter().map(|part| part.description()).collect_vec();
        let first = described[0];
        let mut columns = first.columns.clone();
        for part in &described[1..] {
            let is_like_first = is_sparse || part.columns.len() == first.columns.len();
            if !is_like_first
                || part.delimiter() != first.delimiter()
                || add_columns(&mut columns, part, is_sparse).is_none()
            {
                return Err(other_columns(&part.label, &first.label));
            }
        }
        for name in partition_columns(&partitions, plan) {
            if position(&columns, &name).is_none() {
                columns.push(SourceColumn { name, column_type: ColumnType::Unknown, untyped: true });
            }
        }
        let origins = described.iter().zip(partitions).map(|(part, partition)| {
            let origin = |(at, column): (usize, &SourceColumn)| {
                // Two columns may have one name, if it is ignored.
                let in_place = part.columns.get(at).filter(|own| own.name == column.name).map(|_| at);
                let own = in_place.or_else(|| position(&part.columns, &column.name));
                own.map_or_else(|| Origin::Constant(value_in(partition, &column.name).cloned()), Origin::Column)
            };
            columns.iter().enumerate().map(origin).collect()
        });
        let origins = origins.collect();
        let labels = described.iter().map(|part| part.label.clone()).filter(|_| parts.len() > 1).collect();
        let description = Description {
            label: label.into(),
            columns,
            weight: described.iter().map(|part| part.weight).sum(),
            file: first.file.clone().map(|file| FileDescription { parts: labels, ..file }),
            ..first.clone()
        };
        Ok(Self { parts, origins, description })
    }

    fn parts(&mut self, wanted: &[usize], skims: bool) -> Parts<'_> {
        let (columns, wanted) = (&self.description.columns, Arc::<[usize]>::from(wanted));
        let each = self.parts.iter_mut().zip(&self.origins).enumerate().map(move |(index, (part, origins))| {
            let own = |position: &usize| if let Origin::Column(own) = origins[*position] { Some(own) } else { None };
            let read: Arc<[usize]> = wanted.iter().filter_map(own).sorted().collect();
            let stretches = if skims { part.skim(&read) } else { part.read(&read) }?;
            let placing =
                Placing { columns, origins, wanted: wanted.clone(), read, first_line: (index as i64) << PART_SHIFT };
            Ok::<_, Error>(stretches.map_ok(move |stretch| {
                let placing = placing.clone();
                Box::new(stretch.map(move |batch| placing.apply(batch?))) as Part
            }))
        });
        Box::new(each.flatten_ok().map(|stretch| stretch?))
    }
}

fn position(columns: &[SourceColumn], name: &str) -> Option<usize> {
    columns
        .iter()
        .position(|column| column.name == name)
        .or_else(|| columns.iter().position(|it| same_name(&it.name, name)))
}

/// Widens the columns to hold a further part's. `None` if that does not have the same.
fn add_columns(columns: &mut Vec<SourceColumn>, part: &Description, is_sparse: bool) -> Option<()> {
    for own in &part.columns {
        let Some(at) = position(columns, &own.name) else {
            is_sparse.then(|| columns.push(own.clone()))?;
            continue;
        };
        let (before, joined) = (columns[at].column_type, columns[at].column_type.join(own.column_type));
        let holds = |narrow: ColumnType| {
            [joined, ColumnType::Unknown].contains(&narrow) || (narrow.is_exact_number() && joined.is_exact_number())
        };
        // Values of two types travel as their text, and the column's conversion then finds the type that holds both.
        columns[at].untyped |= own.untyped || !(holds(before) && holds(own.column_type));
        columns[at].column_type = joined;
    }
    Some(())
}

/// Turns one part's batches into those of the whole.
#[derive(Clone)]
struct Placing<'a> {
    columns: &'a [SourceColumn],
    origins: &'a [Origin],
    wanted: Arc<[usize]>,
    /// The positions in the part of the columns that its batches have.
    read: Arc<[usize]>,
    first_line: i64,
}

impl Placing<'_> {
    fn apply(&self, mut batch: Batch) -> Result<Batch> {
        let (rows, own, own_typed) =
            (batch.lines.len(), std::mem::take(&mut batch.columns), std::mem::take(&mut batch.typed));
        for position in self.wanted.iter() {
            let (column, mut typed) = (&self.columns[*position], BooleanBuffer::new_unset(rows));
            let array: ArrayRef = match &self.origins[*position] {
                Origin::Constant(None) => new_null_array(&ColumnType::Text.arrow(), rows),
                Origin::Constant(Some(text)) => Arc::new(StringArray::new_repeated(text, rows)),
                Origin::Column(at) => {
                    let at = self.read.partition_point(|read| read < at);
                    typed = own_typed.get(at).cloned().unwrap_or(typed);
                    match own[at].data_type() {
                        text if *text == ColumnType::Text.arrow() && column.untyped => own[at].clone(),
                        other if column.untyped => {
                            typed = if is_packed(other) { typed } else { BooleanBuffer::new_set(rows) };
                            Arc::new(to_text(&own[at])?)
                        }
                        _ if column.column_type.is_exact_number() => normalize(&own[at], column.column_type)?,
                        _ => own[at].clone(),
                    }
                }
            };
            batch.columns.push(array);
            batch.typed.push(typed);
        }
        for line in batch.lines.iter_mut().chain(&mut batch.padded) {
            *line += self.first_line;
        }
        for malformed in &mut batch.malformed {
            malformed.line += self.first_line;
            let field = |origin: &Origin| match origin {
                Origin::Column(at) => malformed.fields.get(*at).cloned().flatten(),
                Origin::Constant(text) => text.clone(),
            };
            // With surplus fields, nobody can tell which column each belongs to.
            let is_in_place =
                self.origins.iter().enumerate().all(|(at, it)| matches!(it, Origin::Column(own) if *own == at));
            let width = self.origins.iter().filter(|origin| matches!(origin, Origin::Column(_))).count();
            match malformed.key {
                KeyOfRow::InFields if is_in_place => {}
                KeyOfRow::InFields if malformed.fields.len() > width => malformed.key = KeyOfRow::Unreadable,
                KeyOfRow::InFields => malformed.fields = self.origins.iter().map(field).collect(),
                _ => {}
            }
        }
        Ok(batch)
    }
}

impl Input for Joined {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        Ok(self.parts(wanted, false))
    }

    fn skim(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        Ok(self.parts(wanted, true))
    }

    fn ending(&self) -> Option<Ending> {
        let mut whole = Ending::default();
        for (index, part) in (0_i64..).zip(&self.parts) {
            let own = part.ending()?;
            whole.unterminated.extend(own.unterminated.iter().map(|line| line + (index << PART_SHIFT)));
            whole.footer_is_row |= own.footer_is_row;
        }
        Some(whole)
    }
}
