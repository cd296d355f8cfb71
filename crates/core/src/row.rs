//! Arrow rows as text, with just enough of each column's type to write it well.

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use itertools::Itertools;
use serde_json::Value;

use crate::error::Result;
use crate::value::{ColumnType, normalize, to_text, type_of};

/// As much of a type as it takes to write its values well.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    Number,
    Boolean,
    Date,
    Timestamp,
    Text,
}

/// A column of a result.
#[derive(Clone)]
pub struct Heading {
    /// Its name.
    pub name: String,
    /// What its values are.
    pub kind: ValueKind,
}

#[derive(Clone, Copy)]
/// One row, with each value as text.
pub struct Row<'a> {
    /// One for each cell.
    pub headings: &'a [Heading],
    /// `None` is NULL.
    pub cells: &'a [Option<&'a str>],
    /// For each of the first cells: `+` if it is new, `~` if it has changed, `-` if it is gone, else a space.
    pub marks: &'a str,
}

impl Row<'_> {
    /// Numbers are written digit for digit, never by way of a float.
    pub fn json(self) -> String {
        let Self { headings, cells, .. } = self;
        let value = |kind: ValueKind, cell: Option<&str>| match (kind, cell) {
            (_, None) => "null".into(),
            (ValueKind::Boolean, Some(text)) => text.into(),
            (ValueKind::Number, Some(text)) if text.ends_with(|last: char| last.is_ascii_digit()) => text.into(),
            (ValueKind::Timestamp, Some(text)) => {
                Value::from(text.replacen(' ', "T", 1).replace("+00", "Z")).to_string()
            }
            (_, Some(text)) => Value::from(text).to_string(),
        };
        let fields = headings
            .iter()
            .zip(cells)
            .map(|(heading, cell)| format!("{}:{}", Value::from(heading.name.as_str()), value(heading.kind, *cell)));
        format!("{{{}}}", fields.format(","))
    }
}

/// The headings of a result. The last column of a `marked` one has its rows' marks.
pub fn headings(schema: &Schema, marked: bool) -> Vec<Heading> {
    let kind = |column_type: ColumnType| match column_type {
        ColumnType::Boolean => ValueKind::Boolean,
        ColumnType::Date => ValueKind::Date,
        _ if column_type.is_number() => ValueKind::Number,
        _ if column_type.is_datetime() => ValueKind::Timestamp,
        _ => ValueKind::Text,
    };
    let shown = schema.fields().iter().dropping_back(marked.into());
    shown.map(|field| Heading { name: field.name().clone(), kind: kind(type_of(field.data_type())) }).collect()
}

pub fn rows_as_text(batch: &RecordBatch, marked: bool, mut write: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let headings = &headings(&batch.schema(), marked);
    let text = |array| match type_of(Array::data_type(array)) {
        ColumnType::Json => to_text(&normalize(array, ColumnType::Json)?),
        _ => to_text(array),
    };
    let columns: Vec<StringArray> = batch.columns().iter().map(text).try_collect()?;
    (0..batch.num_rows()).try_for_each(|row| {
        let mut cells = columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))).collect_vec();
        let marks = cells.pop_if(|_| marked).flatten().unwrap_or_default();
        write(Row { headings, cells: &cells, marks })
    })
}
