//! A result as text, with just enough of each column's type to write it well.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use annals_core::error::{Error, OrFail, Result};
use annals_core::fs::atomic;
use annals_core::row::{Heading, Row, headings, rows_as_text};
use annals_core::sql::{Literal, ident};
use annals_core::value::ColumnType;
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema};
use itertools::Itertools;

use super::in_users_sql;
use crate::table::Table;
use crate::warehouse::Warehouse;

/// The last column of a marked result. It has one character for each of the first columns, and is not shown.
pub(super) const MARKS: &str = "_annals_marks";

/// A result. Its query runs when it is read, and the warehouse is held for reading until it is dropped.
pub struct Rows {
    warnings: Vec<String>,
    warehouse: Warehouse,
    sql: String,
    marked: bool,
    /// By name, the columns that Arrow gets as text though they are none.
    true_types: HashMap<String, ColumnType>,
    /// The way out if it fails, where a user wrote some of it.
    users_hint: Option<&'static str>,
}

impl Rows {
    pub(super) fn new(warehouse: Warehouse, sql: String) -> Self {
        Self { warehouse, sql, warnings: vec![], marked: false, true_types: HashMap::new(), users_hint: None }
    }

    pub(super) fn marked(warehouse: Warehouse, sql: String) -> Self {
        Self { marked: true, ..Self::new(warehouse, sql) }
    }

    pub(super) fn by_user(warehouse: Warehouse, sql: String, hint: &'static str) -> Self {
        Self { users_hint: Some(hint), ..Self::new(warehouse, sql) }
    }

    /// They have this table's columns.
    pub(super) fn of(self, table: &Table) -> Self {
        let columns = table.shown().filter(|it| matches!(it.column_type, ColumnType::Duration | ColumnType::Uuid));
        Self { true_types: columns.map(|column| (column.name.clone(), column.column_type)).collect(), ..self }
    }

    /// A user's own query.
    #[doc(hidden)]
    pub fn of_sql(warehouse: Warehouse, sql: &str) -> Self {
        Self::by_user(warehouse, sql.into(), "the query is in DuckDB's SQL, and can only read")
    }

    #[doc(hidden)]
    pub fn with_warnings(self, warnings: impl IntoIterator<Item = String>) -> Self {
        Self { warnings: warnings.into_iter().collect(), ..self }
    }

    /// The same, without the columns that are NULL in every row.
    pub fn without_empty_columns(self) -> Result<Self> {
        let mut filled = BTreeSet::new();
        let headings = self.each(|row| {
            filled.extend(row.cells.iter().positions(Option::is_some));
            Ok(())
        })?;
        if filled.is_empty() || self.marked {
            return Ok(self);
        }
        let sql =
            format!("SELECT {} FROM ({})", filled.iter().map(|at| ident(&headings[*at].name)).join(", "), self.sql);
        Ok(Self { sql, ..self })
    }

    /// What deserves a look, such as that they are from the published copy.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// All of them, as Arrow has them. An empty result is one batch without rows.
    pub fn to_arrow(&self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        self.each_batch(|batch| {
            batches.push(batch.clone());
            Ok(())
        })?;
        Ok(batches)
    }

    /// Lets `write` make a file of them at another path, which then takes the place of `path`. Nobody meets half of it,
    /// and nobody can read it who cannot read the warehouse.
    pub fn export<T>(&self, path: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        atomic::export(path, &self.warehouse.path, write)
    }

    /// Hands the rows over one by one, and returns the headings, which an empty result has too.
    pub fn each(&self, mut write: impl FnMut(Row) -> Result<()>) -> Result<Vec<Heading>> {
        let mut writing_failed = false;
        let write = |row: Row| write(row).inspect_err(|_| writing_failed = true);
        each_row(&self.warehouse, &self.sql, self.marked, write)
            .map_err(|error| if writing_failed { error } else { self.blamed(error) })
    }

    /// Hands the rows over as Arrow has them. An empty result gives one batch without rows. A table's UUIDs and durations
    /// are text, and their fields' metadata has `annals.type`.
    pub fn each_batch(&self, mut write: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let mut written = None;
        let mut shown = |batch: RecordBatch| {
            let columns = (0..batch.num_columns() - usize::from(self.marked)).collect_vec();
            let batch = batch.project(&columns).or_fail("selecting columns")?;
            let schema = Schema::new(batch.schema().fields().iter().map(|field| self.labelled(field)).collect_vec());
            write(&RecordBatch::try_new(Arc::new(schema), batch.columns().to_vec()).or_fail("selecting columns")?)
        };
        let streamed = self.warehouse.stream(&self.sql, |batch| written.insert(shown(batch)).clone());
        match (streamed, written) {
            (_, Some(Err(error))) => Err(error),
            (Err(error), _) => Err(self.blamed(error)),
            (Ok(schema), None) => shown(RecordBatch::new_empty(schema)),
            _ => Ok(()),
        }
    }

    /// Writes them to a new Parquet file, and returns how many there were.
    pub fn write_parquet(&self, path: &Path) -> Result<u64> {
        let hidden = if self.marked { format!("EXCLUDE ({MARKS})") } else { String::new() };
        let relation = self.warehouse.portable(&format!("(SELECT * {hidden} FROM query({}))", self.sql.sql()));
        self.warehouse.write_parquet(&format!("FROM {}", relation.map_err(|error| self.blamed(error))?), path)
    }

    fn labelled(&self, field: &FieldRef) -> Field {
        let mut field = Field::clone(field);
        if let Some(true_type) = self.true_types.get(field.name()) {
            field.metadata_mut().insert("annals.type".to_owned(), true_type.to_string());
        }
        field
    }

    fn blamed(&self, error: Error) -> Error {
        match self.users_hint {
            Some(hint) => in_users_sql(error, hint),
            None => error,
        }
    }
}

fn each_row(
    warehouse: &Warehouse,
    sql: &str,
    marked: bool,
    mut write: impl FnMut(Row) -> Result<()>,
) -> Result<Vec<Heading>> {
    let schema = warehouse.stream(sql, |batch| rows_as_text(&batch, marked, &mut write))?;
    Ok(headings(&schema, marked))
}
