//! The DuckDB file: opening it, running statements, and its bookkeeping.

pub(crate) mod ledger;
mod open;
pub(crate) mod position;
pub(crate) mod retype;
pub(crate) mod schema;
pub(crate) mod snapshots;
mod table;

use std::cell::RefCell;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use duckdb::{Appender, Connection, Row};

pub(crate) use open::Access;
pub(crate) use table::{Column, FOREVER, Role, Table};

use crate::error::{OrFail, Result};
use crate::time::{self, Time};

const DOING: &str = "the warehouse failed";

pub(crate) struct Warehouse {
    connection: Connection,
    pub(crate) threads: usize,
    scratch_tables: RefCell<Vec<&'static str>>,
    /// Last, so that it is released after the connection has closed.
    claim: Option<open::Claim>,
}

impl Warehouse {
    /// Runs statements that return nothing.
    pub(crate) fn execute(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).or_fail(DOING)
    }

    pub(crate) fn rows<T>(&self, sql: &str, read: impl FnMut(&Row) -> duckdb::Result<T>) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare(sql).or_fail(DOING)?;
        statement.query_map([], read).and_then(Iterator::collect).or_fail(DOING)
    }

    pub(crate) fn first<T>(&self, sql: &str, read: impl FnMut(&Row) -> duckdb::Result<T>) -> Result<Option<T>> {
        Ok(self.rows(sql, read)?.into_iter().next())
    }

    /// The row of a query that always has one, such as an aggregate.
    pub(crate) fn one<T>(&self, sql: &str, read: impl FnOnce(&Row) -> duckdb::Result<T>) -> Result<T> {
        self.connection.query_row(sql, [], read).or_fail(DOING)
    }

    pub(crate) fn count(&self, sql: &str) -> Result<u64> {
        self.one(sql, |row| row.get(0))
    }

    /// Hands a query's result over batch by batch, and returns its schema.
    pub(crate) fn stream(&self, sql: &str, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<SchemaRef> {
        let mut statement = self.connection.prepare(sql).or_fail(DOING)?;
        let batches = statement.stream_arrow([]).or_fail(DOING)?;
        let schema = batches.get_schema();
        for batch in batches {
            each(batch.or_fail(DOING)?)?;
        }
        Ok(schema)
    }

    /// Makes a temporary table that lasts until the transaction ends. `definition` is `(columns)` or `AS query`.
    pub(crate) fn scratch(&self, name: &'static str, definition: &str) -> Result<()> {
        self.execute(&format!("CREATE OR REPLACE TEMP TABLE {name} {definition}"))?;
        self.scratch_tables.borrow_mut().push(name);
        Ok(())
    }

    pub(crate) fn scratch_appender(&self, name: &str) -> Result<Appender<'_>> {
        self.connection.appender_to_catalog_and_db(name, "temp", "main").or_fail(DOING)
    }

    pub(crate) fn begin(&self) -> Result<()> {
        self.execute("BEGIN")
    }

    pub(crate) fn commit(&self) -> Result<()> {
        let mut names = self.scratch_tables.take();
        names.sort_unstable();
        names.dedup();
        let drops: String = names.iter().map(|name| format!("DROP TABLE temp.{name}; ")).collect();
        self.execute(&format!("{drops}COMMIT"))
    }

    pub(crate) fn roll_back(&self) {
        self.scratch_tables.take();
        // A commit that failed has ended the transaction already, and nothing else can be done about an error here.
        let _ = self.execute("ROLLBACK");
    }

    /// Commits `work` if it succeeds.
    pub(crate) fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.begin()?;
        work().and_then(|done| self.commit().map(|()| done)).inspect_err(|_| self.roll_back())
    }
}

/// Reads a time that the query gave as `epoch_us(...)`.
pub(crate) fn time_at(row: &Row, index: usize) -> duckdb::Result<Option<Time>> {
    Ok(row.get::<_, Option<i64>>(index)?.map(time::from_micros))
}
