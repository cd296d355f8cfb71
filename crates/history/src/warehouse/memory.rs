//! How much of `memory_limit` DuckDB has at each step.

use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::Warehouse;
use crate::table::{Column, Table};

/// What a thread pins for each column of a scan into a table: blocks of values, of NULLs and of output. The least
/// limits that worked, for 3 to 42 columns on 1 to 8 threads, were at most three fifths of what `picking` sets.
const BYTES_A_COLUMN: u64 = 680 << 10;
/// A checkpoint writes one column at a time on each thread.
const CHECKPOINT_BYTES_A_THREAD: u64 = 64 << 20;
/// The rows that a thread decodes at once.
pub(super) const VECTOR: u64 = 2048;

/// DuckDB passes its limit by a twentieth while it only caches blocks, and by a fifth while it spills. A small excess is
/// within what the process may take beyond `memory_limit`, though less so beside the rows that a load is decoding.
pub(super) fn duckdb_share(memory_limit: u64, access: Access) -> u64 {
    let whole = if access == Access::Read { 512 << 20 } else { 200 << 20 };
    memory_limit - memory_limit.saturating_sub(whole) / 5
}

impl Warehouse {
    /// Leaves DuckDB `bytes` less than its share, until the next call.
    pub fn lend_memory(&self, bytes: u64) -> Result<()> {
        let bytes = if bytes < self.duckdb_memory / 16 { 0 } else { bytes };
        if self.lent.get() != bytes {
            self.execute(&format!("SET memory_limit = '{}B'", self.duckdb_memory - bytes))?;
            self.lent.set(bytes);
        }
        Ok(())
    }

    /// DuckDB keeps every block that it reads until it meets its limit. So for a scan that picks `rows` of the table's
    /// open rows and joins them to as many others, the limit is what that needs if every one is of the greatest width.
    pub fn picking(&self, table: &Table, rows: u64, text_bytes: u64, scan: impl FnOnce() -> Result<()>) -> Result<()> {
        let in_use = self.memory_in_use()?;
        let (columns, threads) = (table.columns.len() as u64 + 5, self.threads as u64);
        let width = text_bytes + 16 * columns;
        let needed = in_use + (2 * rows + 4 * VECTOR * threads) * width + (threads + 1) * columns * BYTES_A_COLUMN;
        self.lend_memory(self.duckdb_memory.saturating_sub(needed))?;
        scan()?;
        self.lend_memory(0)
    }

    /// Runs the statements that end a transaction. In a checkpoint, DuckDB 2.0.0 keeps a whole block for each short column
    /// segment until it meets its limit, which 2.0.1 does not. So for a few rows of a wide table, the limit is what
    /// appending them needs.
    pub(super) fn commit_with(&self, statements: &str) -> Result<()> {
        if !self.has_short_segments.take() {
            return self.send(statements);
        }
        self.without_flushing(|| {
            let needed = 3 * self.memory_in_use()? + (self.threads as u64 + 2) * CHECKPOINT_BYTES_A_THREAD;
            self.lend_memory(self.duckdb_memory.saturating_sub(needed))?;
            self.send(statements)?;
            // The commit stands, and the next step that lends memory sets the limit again.
            let _ = self.lend_memory(0);
            Ok(())
        })
    }

    /// What DuckDB holds, but for the blocks of the file, which it can read again.
    fn memory_in_use(&self) -> Result<u64> {
        let uses = "SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag <> 'BASE_TABLE'";
        Ok(self.rows(uses, |row| row.get::<_, u64>(0))?.iter().sum())
    }

    /// The most text that one of the table's open rows can have.
    pub fn text_bytes(&self, table: &Table) -> Result<u64> {
        let longest = format!("SELECT {} FROM {} s LIMIT 1", longest_texts(&table.columns), table.open());
        Ok(self.first(&longest, |row| row.get(0))?.unwrap_or_default())
    }
}

/// The most bytes that a row of `s` can have in those of the columns whose width varies. It reads no row.
pub(crate) fn longest_texts<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    let texts = columns.into_iter().filter(|column| {
        column.column_type != ColumnType::Boolean && column.column_type.arrow().primitive_width().is_none()
    });
    let longest =
        |column: &Column| format!("CAST(CAST(stats({}) AS JSON) ->> 'max_string_length' AS UBIGINT), ", column.of("s"));
    // `list_sum` is a macro, and DuckDB takes 4 ms to parse it.
    format!("list_aggr([{} 0], 'sum')", texts.map(longest).format(""))
}
