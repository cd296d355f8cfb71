//! A result as text, with just enough of each column's type to write it well.

use arrow::array::{Array, StringArray};
use arrow::datatypes::Schema;
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::value::{ColumnType, normalize, to_text, type_of};
use crate::warehouse::Warehouse;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Number,
    Boolean,
    Timestamp,
    Text,
}

#[derive(Clone)]
pub(crate) struct Heading {
    pub(crate) name: String,
    pub(crate) kind: Kind,
}

/// A query that has not run yet.
pub(crate) struct Rows {
    warehouse: Warehouse,
    sql: String,
    by_user: bool,
}

impl Rows {
    pub(super) fn new(warehouse: Warehouse, sql: String) -> Self {
        Self { warehouse, sql, by_user: false }
    }

    /// A user's own query.
    pub(crate) fn of_sql(warehouse: Warehouse, sql: &str) -> Self {
        Self { warehouse, sql: sql.into(), by_user: true }
    }

    /// Hands the rows over one by one, and returns the headings, which an empty result has too.
    pub(crate) fn each(
        &self,
        mut write: impl FnMut(&[Heading], &[Option<&str>]) -> Result<()>,
    ) -> Result<Vec<Heading>> {
        let mut writing_failed = false;
        let schema = self.warehouse.stream(&self.sql, |batch| {
            let headings = headings(&batch.schema());
            let text = |array| match type_of(Array::data_type(array)) {
                ColumnType::Json => to_text(&normalize(array, ColumnType::Json)?),
                _ => to_text(array),
            };
            let columns: Vec<StringArray> = batch.columns().iter().map(text).try_collect()?;
            let cells =
                |row| columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))).collect_vec();
            (0..batch.num_rows())
                .try_for_each(|row| write(&headings, &cells(row)))
                .inspect_err(|_| writing_failed = true)
        });
        schema.map(|schema| headings(&schema)).map_err(|error| match error.to_string().split_once(": ") {
            Some((_, cause)) if self.by_user && !writing_failed => {
                Error::usage(cause).with_hint("the query is in DuckDB's SQL, and can only read")
            }
            _ => error,
        })
    }
}

fn headings(schema: &Schema) -> Vec<Heading> {
    let kind = |column_type: ColumnType| match column_type {
        ColumnType::Boolean => Kind::Boolean,
        ColumnType::Date => Kind::Text,
        _ if column_type.is_number() => Kind::Number,
        _ if column_type.is_datetime() => Kind::Timestamp,
        _ => Kind::Text,
    };
    schema
        .fields()
        .iter()
        .map(|field| Heading { name: field.name().clone(), kind: kind(type_of(field.data_type())) })
        .collect()
}
