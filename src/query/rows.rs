//! A result as text, with just enough of each column's type to write it well.

use std::path::Path;

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use itertools::Itertools;
use serde_json::Value;

use crate::error::{Error, OrFail, Result};
use crate::sql::Literal;
use crate::value::{ColumnType, normalize, to_text, type_of};
use crate::warehouse::Warehouse;

/// The last column of a marked result. It has one character for each of the first columns, and is not shown.
pub(super) const MARKS: &str = "_annals_marks";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Number,
    Boolean,
    Date,
    Timestamp,
    Text,
}

#[derive(Clone)]
pub(crate) struct Heading {
    pub(crate) name: String,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) headings: &'a [Heading],
    pub(crate) cells: &'a [Option<&'a str>],
    /// For each of the first cells: `+` if it is new, `~` if it has changed, `-` if it is gone, else a space.
    pub(crate) marks: &'a str,
}

impl Row<'_> {
    /// Numbers are written digit for digit, never by way of a float.
    pub(crate) fn json(self) -> String {
        let Self { headings, cells, .. } = self;
        let value = |kind: Kind, cell: Option<&str>| match (kind, cell) {
            (_, None) => "null".into(),
            (Kind::Boolean, Some(text)) => text.into(),
            (Kind::Number, Some(text)) if text.ends_with(|last: char| last.is_ascii_digit()) => text.into(),
            (Kind::Timestamp, Some(text)) => Value::from(text.replacen(' ', "T", 1).replace("+00", "Z")).to_string(),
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
pub(crate) struct Rows {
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
    pub(crate) fn of_sql(warehouse: Warehouse, sql: &str) -> Self {
        Self::by_user(warehouse, sql.into(), "the query is in DuckDB's SQL, and can only read")
    }

    /// The path of the warehouse that they are from.
    pub(crate) fn origin(&self) -> &Path {
        &self.warehouse.path
    }

    /// Hands the rows over one by one, and returns the headings, which an empty result has too.
    pub(crate) fn each(&self, mut write: impl FnMut(Row) -> Result<()>) -> Result<Vec<Heading>> {
        let mut writing_failed = false;
        let write = |row: Row| write(row).inspect_err(|_| writing_failed = true);
        each_row(&self.warehouse, (&self.sql, self.marked), write)
            .map_err(|error| if writing_failed { error } else { self.blamed(error) })
    }

    /// Hands the rows over as Arrow has them. An empty result gives one batch without rows.
    pub(crate) fn each_batch(&self, mut write: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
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
    pub(crate) fn write_parquet(&self, path: &Path) -> Result<u64> {
        let hidden = if self.marked { format!("EXCLUDE ({MARKS})") } else { String::new() };
        let relation = self.warehouse.portable(&format!("(SELECT * {hidden} FROM query({}))", self.sql.sql()));
        self.warehouse.write_parquet(&format!("FROM {}", relation.map_err(|error| self.blamed(error))?), path)
    }

    fn blamed(&self, error: Error) -> Error {
        match self.users_hint {
            Some(hint) => error.in_users_sql(hint),
            None => error,
        }
    }
}

pub(crate) fn each_row(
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
        ColumnType::Boolean => Kind::Boolean,
        ColumnType::Date => Kind::Date,
        _ if column_type.is_number() => Kind::Number,
        _ if column_type.is_datetime() => Kind::Timestamp,
        _ => Kind::Text,
    };
    let shown = schema.fields().iter().dropping_back(marked.into());
    shown.map(|field| Heading { name: field.name().clone(), kind: kind(type_of(field.data_type())) }).collect()
}
