//! A result as text, with just enough of each column's type to write it well.

use std::path::Path;

use annals_core::error::{Error, OrFail, Result};
use annals_core::sql::Literal;
use annals_core::value::{ColumnType, normalize, to_text, type_of};
use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use itertools::Itertools;
use serde_json::Value;

use super::in_users_sql;
use crate::warehouse::Warehouse;

/// The last column of a marked result. It has one character for each of the first columns, and is not shown.
pub(super) const MARKS: &str = "_annals_marks";

#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    Number,
    Boolean,
    Date,
    Timestamp,
    Text,
}

#[derive(Clone)]
pub struct Heading {
    pub name: String,
    pub kind: ValueKind,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub headings: &'a [Heading],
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

/// A query that has not run yet.
pub struct Rows {
    warehouse: Warehouse,
    sql: String,
    marked: bool,
    /// The way out if it fails, where a user wrote some of it.
    users_hint: Option<&'static str>,
}

impl Rows {
    pub(super) fn new(warehouse: Warehouse, sql: String) -> Self {
        Self { warehouse, sql, marked: false, users_hint: None }
    }

    pub(super) fn marked(warehouse: Warehouse, sql: String) -> Self {
        Self { marked: true, ..Self::new(warehouse, sql) }
    }

    pub(super) fn by_user(warehouse: Warehouse, sql: String, hint: &'static str) -> Self {
        Self { users_hint: Some(hint), ..Self::new(warehouse, sql) }
    }

    /// A user's own query.
    pub fn of_sql(warehouse: Warehouse, sql: &str) -> Self {
        Self::by_user(warehouse, sql.into(), "the query is in DuckDB's SQL, and can only read")
    }

    /// The path of the warehouse that they are from.
    pub fn origin(&self) -> &Path {
        &self.warehouse.path
    }

    /// Hands the rows over one by one, and returns the headings, which an empty result has too.
    pub fn each(&self, mut write: impl FnMut(Row) -> Result<()>) -> Result<Vec<Heading>> {
        let mut writing_failed = false;
        let write = |row: Row| write(row).inspect_err(|_| writing_failed = true);
        each_row(&self.warehouse, (&self.sql, self.marked), write)
            .map_err(|error| if writing_failed { error } else { self.blamed(error) })
    }

    /// Hands the rows over as Arrow has them. An empty result gives one batch without rows.
    pub fn each_batch(&self, mut write: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let mut written = None;
        let mut shown = |batch: RecordBatch| {
            let columns = (0..batch.num_columns() - usize::from(self.marked)).collect_vec();
            write(&batch.project(&columns).or_fail("selecting columns")?)
        };
        let streamed = self.warehouse.stream(&self.sql, |batch| written.insert(shown(batch)).clone());
        match (streamed, written) {
            (_, Some(Err(error))) => Err(error),
            (Err(error), _) => Err(self.blamed(error)),
            (Ok(schema), None) => shown(RecordBatch::new_empty(schema)),
            _ => Ok(()),
        }
    }

    /// Returns how many rows there were.
    pub fn write_parquet(&self, path: &Path) -> Result<u64> {
        let hidden = if self.marked { format!("EXCLUDE ({MARKS})") } else { String::new() };
        let relation = self.warehouse.portable(&format!("(SELECT * {hidden} FROM query({}))", self.sql.sql()));
        self.warehouse.write_parquet(&format!("FROM {}", relation.map_err(|error| self.blamed(error))?), path)
    }

    fn blamed(&self, error: Error) -> Error {
        match self.users_hint {
            Some(hint) => in_users_sql(error, hint),
            None => error,
        }
    }
}

pub fn each_row(
    warehouse: &Warehouse,
    (sql, marked): (&str, bool),
    mut write: impl FnMut(Row) -> Result<()>,
) -> Result<Vec<Heading>> {
    let schema = warehouse.stream(sql, |batch| {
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
    })?;
    Ok(headings(&schema, marked))
}

fn headings(schema: &Schema, marked: bool) -> Vec<Heading> {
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
