//! The DuckDB file: opening it, and running statements and transactions on it.

pub(crate) mod append;
mod backup;
mod close;
mod damage;
mod deleting;
mod feed;
pub(crate) mod json_value;
pub(crate) mod memory;
mod migrations;
mod open;
mod optimizers;
pub(crate) mod parquet;
pub mod replacing;
mod rollback_journal;
pub(crate) mod semi_join;
mod spread;
mod threads;
pub mod transaction;
mod upkeep;
mod vectors;
pub(crate) mod write_buffer;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use annals_core::error::Result;
use annals_core::fs::scratch::Scratch;
use annals_core::time;
use annals_core::value::time::Time;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use duckdb::{Appender, Connection, Row};
use itertools::Itertools;

pub use migrations::FORMAT_VERSION;
pub use open::Limits;
pub(crate) use open::STORAGE;

const DOING: &str = "the warehouse failed";

pub struct Warehouse {
    connection: Connection,
    /// The format of what is committed.
    pub format: u64,
    /// What tells it from any other warehouse. A backup has the same.
    pub id: String,
    /// Its file, or the one that it stands in for, as an absolute path without links.
    pub path: PathBuf,
    pub threads: usize,
    /// In bytes, for DuckDB and the index together.
    pub memory_limit: u64,
    /// DuckDB's own limit, while it lends none.
    duckdb_memory: u64,
    lent: Cell<u64>,
    is_alone: Cell<bool>,
    /// The ledger's, if this connection has read or written it and not rolled back since.
    pub(crate) last_run: Cell<Option<i64>>,
    write_buffer: RefCell<write_buffer::WriteBuffer>,
    semi_join: semi_join::SemiJoinFilter,
    spread: spread::Spread,
    upkeep: Cell<upkeep::Upkeep>,
    /// The open transaction adds a few rows to a wide table, and its checkpoint neither merges nor compresses them.
    has_short_segments: Cell<bool>,
    temporary_tables: RefCell<Vec<&'static str>>,
    /// Folders that only the open transaction names.
    uncommitted_folders: RefCell<Vec<PathBuf>>,
    is_purge_due: Cell<bool>,
    /// The folder to which one that has no file spills.
    spill: Option<Arc<Scratch>>,
    /// `None` unless it has a file to write.
    journal: Option<rollback_journal::RollbackJournal>,
    /// Last, so that it is released after the connection has closed.
    claim: Option<open::Claim>,
}

impl Warehouse {
    /// Runs statements that return nothing.
    pub fn execute(&self, sql: &str) -> Result<()> {
        self.flush().and_then(|()| self.send(sql))
    }

    /// With no regard for the rows that are still to be written.
    fn send(&self, sql: &str) -> Result<()> {
        let _trace = Trace::of(sql);
        self.connection.execute_batch(sql).map_err(|error| self.failure(error))
    }

    pub fn rows<T>(&self, sql: &str, read: impl FnMut(&Row) -> duckdb::Result<T>) -> Result<Vec<T>> {
        let (connection, _trace) = (self.flushed()?, Trace::of(sql));
        let mut statement = connection.prepare(sql).map_err(|error| self.failure(error))?;
        statement.query_map([], read).and_then(Iterator::collect).map_err(|error| self.failure(error))
    }

    pub fn first<T>(&self, sql: &str, read: impl FnMut(&Row) -> duckdb::Result<T>) -> Result<Option<T>> {
        let (connection, _trace) = (self.flushed()?, Trace::of(sql));
        let mut statement = connection.prepare(sql).map_err(|error| self.failure(error))?;
        statement.query_map([], read).and_then(|mut rows| rows.next().transpose()).map_err(|error| self.failure(error))
    }

    /// The row of a query that always has one, such as an aggregate.
    pub fn one<T>(&self, sql: &str, read: impl FnOnce(&Row) -> duckdb::Result<T>) -> Result<T> {
        let (connection, _trace) = (self.flushed()?, Trace::of(sql));
        connection.query_row(sql, [], read).map_err(|error| self.failure(error))
    }

    pub fn count(&self, sql: &str) -> Result<u64> {
        self.one(sql, |row| row.get(0))
    }

    /// Hands a query's result over batch by batch, and returns its schema.
    pub fn stream(&self, sql: &str, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<SchemaRef> {
        let (connection, _trace) = (self.flushed()?, Trace::of(sql));
        let mut statement = connection.prepare(sql).map_err(|error| self.failure(error))?;
        let batches = statement.stream_arrow([]).map_err(|error| self.failure(error))?;
        let schema = batches.get_schema();
        for batch in batches {
            each(batch.map_err(|error| self.failure(error))?)?;
        }
        Ok(schema)
    }

    /// Makes a temporary table that lasts until the transaction ends. `definition` is `(columns)` or `AS query`.
    pub fn create_temporary(&self, name: &'static str, definition: &str) -> Result<()> {
        self.execute(&format!("CREATE OR REPLACE TEMP TABLE {name} {definition}"))?;
        self.temporary_tables.borrow_mut().push(name);
        Ok(())
    }

    pub fn appender(&self, name: &str) -> Result<Appender<'_>> {
        self.flushed()?.appender_to_catalog_and_db(name, "temp", "main").map_err(|error| self.failure(error))
    }

    /// Comes before each commit, which may start a checkpoint.
    fn save_journal(&self) -> Result<()> {
        self.journal.as_ref().map_or(Ok(()), |journal| journal.save(&self.connection))
    }
}

/// Reads a time that the query gave as `epoch_us(...)`.
pub fn time_at(row: &Row, index: usize) -> duckdb::Result<Option<Time>> {
    Ok(row.get::<_, Option<i64>>(index)?.map(time::from_micros))
}

/// Logs a statement when it has ended, with how long it took.
struct Trace<'a>(&'a str, Instant);

impl<'a> Trace<'a> {
    fn of(sql: &'a str) -> Option<Self> {
        tracing::enabled!(tracing::Level::DEBUG).then(|| Self(sql, Instant::now()))
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        let Self(sql, started) = *self;
        // Its start tells which it is, and the rest may hold users' values.
        let sql = format!("{:.100}", sql.split_whitespace().join(" "));
        tracing::debug!(ms = started.elapsed().as_micros() as f64 / 1e3, sql, "statement");
    }
}
