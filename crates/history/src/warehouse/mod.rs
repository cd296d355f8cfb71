//! The DuckDB file: opening it, and running statements and transactions on it.

pub mod append;
mod backup;
mod close;
mod damage;
mod feed;
pub(crate) mod json_value;
pub(crate) mod memory;
mod migrations;
mod open;
pub(crate) mod parquet;
pub mod replacing;
mod rollback_journal;
pub(crate) mod semi_join;
mod spread;
mod threads;
mod upkeep;
mod vectors;
pub(crate) mod write_buffer;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use annals_core::error::Result;
use annals_core::fs::permissions::Readers;
use annals_core::fs::scratch::Scratch;
use annals_core::time;
use annals_core::value::time::Time;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use duckdb::{Appender, Connection, Row};

use crate::engine::spark::SparkTransaction;

pub use migrations::FORMAT_VERSION;
pub use open::Limits;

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
    lent: Cell<u64>,
    is_alone: Cell<bool>,
    /// The ledger's, if this connection has read or written it and not rolled back since.
    pub(crate) last_run: Cell<Option<i64>>,
    write_buffer: RefCell<write_buffer::WriteBuffer>,
    semi_join: semi_join::SemiJoinFilter,
    spread: spread::Spread,
    upkeep: Cell<upkeep::Upkeep>,
    scratch_tables: RefCell<Vec<&'static str>>,
    pub spark_transaction: SparkTransaction,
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
        let Some(job) = self.spark_transaction.job() else { return self.execute_here(sql) };
        let _trace = Trace::of(sql);
        job.execute(self, sql)
    }

    /// In DuckDB, even while a table is open on Spark.
    pub fn execute_here(&self, sql: &str) -> Result<()> {
        self.flush().and_then(|()| self.send(sql))
    }

    /// With no regard for the rows that are still to be written.
    fn send(&self, sql: &str) -> Result<()> {
        let _trace = Trace::of(sql);
        self.connection.execute_batch(sql).map_err(|error| self.failure(error))
    }

    /// The query or, if it is Spark's to answer, one that gives that answer.
    fn answerable<'a>(&self, sql: &'a str) -> Result<Cow<'a, str>> {
        self.spark_transaction.job().map_or(Ok(sql.into()), |job| job.answered(sql).map(Cow::Owned))
    }

    pub fn is_on_spark(&self) -> bool {
        self.spark_transaction.job().is_some()
    }

    pub fn rows<T>(&self, sql: &str, read: impl FnMut(&Row) -> duckdb::Result<T>) -> Result<Vec<T>> {
        let (connection, _trace) = (self.flushed()?, Trace::of(sql));
        let mut statement = connection.prepare(&self.answerable(sql)?).map_err(|error| self.failure(error))?;
        statement.query_map([], read).and_then(Iterator::collect).map_err(|error| self.failure(error))
    }

    pub fn first<T>(&self, sql: &str, read: impl FnMut(&Row) -> duckdb::Result<T>) -> Result<Option<T>> {
        Ok(self.rows(sql, read)?.into_iter().next())
    }

    /// The first row of a query in DuckDB's own SQL. For a table on Spark, DuckDB reads the files that Spark has written.
    pub fn first_here<T>(&self, sql: &str, read: impl FnMut(&Row) -> duckdb::Result<T>) -> Result<Option<T>> {
        let (connection, _trace) = (self.flushed()?, Trace::of(sql));
        let sql = self.spark_transaction.job().map_or(Ok(sql.into()), |job| job.in_duckdb(sql))?;
        let mut statement = connection.prepare(&sql).map_err(|error| self.failure(error))?;
        statement.query_map([], read).and_then(|mut rows| rows.next().transpose()).map_err(|error| self.failure(error))
    }

    /// The row of a query that always has one, such as an aggregate.
    pub fn one<T>(&self, sql: &str, read: impl FnOnce(&Row) -> duckdb::Result<T>) -> Result<T> {
        let (connection, _trace) = (self.flushed()?, Trace::of(sql));
        connection.query_row(&self.answerable(sql)?, [], read).map_err(|error| self.failure(error))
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
    pub fn scratch(&self, name: &'static str, definition: &str) -> Result<()> {
        if let Some(job) = self.spark_transaction.job() {
            let _trace = Trace::of(definition);
            return job.scratch(self, name, definition);
        }
        self.execute(&format!("CREATE OR REPLACE TEMP TABLE {name} {definition}"))?;
        self.scratch_tables.borrow_mut().push(name);
        Ok(())
    }

    pub fn scratch_appender(&self, name: &str) -> Result<Appender<'_>> {
        self.flushed()?.appender_to_catalog_and_db(name, "temp", "main").map_err(|error| self.failure(error))
    }

    pub fn begin(&self) -> Result<()> {
        self.compress_again()?;
        self.send("BEGIN")?;
        self.write_buffer.borrow_mut().begin();
        self.apply_migrations()
    }

    pub fn commit(&self) -> Result<()> {
        if !self.write_buffer.borrow_mut().postpone() {
            self.flush()?;
        }
        self.write_buffer.borrow_mut().end();
        let mut names = self.scratch_tables.take();
        names.sort_unstable();
        names.dedup();
        let drops: String = names.iter().map(|name| format!("DROP TABLE temp.{name}; ")).collect();
        self.save_journal()?;
        self.spark_transaction.keep();
        annals_core::failpoint::at("before-commit");
        self.send(&format!("{drops}COMMIT"))?;
        // DuckDB gives its log the process's group and umask. Most commits leave none.
        let _ = Readers::of(&self.path).confine(&self.path.with_added_extension("wal"));
        annals_core::failpoint::at("after-commit");
        Ok(())
    }

    /// Comes before each commit, which may start a checkpoint.
    fn save_journal(&self) -> Result<()> {
        self.journal.as_ref().map_or(Ok(()), |journal| journal.save(&self.connection))
    }

    pub fn roll_back(&self) {
        self.scratch_tables.take();
        self.last_run.take();
        self.write_buffer.borrow_mut().end();
        self.spark_transaction.discard();
        // A commit that failed has ended the transaction already, and nothing else can be done about an error here.
        let _ = self.send("ROLLBACK");
        let _ = self.execute("RESET preserve_insertion_order");
        let _ = (self.lend_memory(0), self.use_all_threads());
    }

    /// Commits `work` if it succeeds and this is no dry run.
    pub fn amend<T>(&self, dry_run: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !dry_run {
            return self.transaction(work);
        }
        self.begin()?;
        let outcome = work();
        self.roll_back();
        outcome
    }

    /// Commits `work` if it succeeds.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.begin()?;
        work().and_then(|done| self.commit().map(|()| done)).inspect_err(|_| self.roll_back())
    }
}

/// Reads a time that the query gave as `epoch_us(...)`.
pub fn time_at(row: &Row, index: usize) -> duckdb::Result<Option<Time>> {
    Ok(row.get::<_, Option<i64>>(index)?.map(time::from_micros))
}

/// With `ANNALS_TRACE` set, says when each statement started and how long it took.
struct Trace<'a>(&'a str, Instant);

impl<'a> Trace<'a> {
    fn of(sql: &'a str) -> Option<Self> {
        FIRST_TRACED.map(|_| Self(sql, Instant::now()))
    }
}

static FIRST_TRACED: LazyLock<Option<Instant>> =
    LazyLock::new(|| std::env::var_os("ANNALS_TRACE").map(|_| Instant::now()));

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        let Self(sql, started) = *self;
        let [at, took] =
            [started - FIRST_TRACED.unwrap_or(started), started.elapsed()].map(|time| time.as_secs_f64() * 1e3);
        eprintln!("{at:9.1} ms {took:8.1} ms  {:.100}", sql.split_whitespace().collect::<Vec<_>>().join(" "));
    }
}
