//! The catalog's write buffer: the rows that every run adds to it, written as late as they can be.
//!
//! A statement costs DuckDB a millisecond or two however little it does, and these rows are all that a run writes if
//! its table has nothing new. So such runs, one after another, share their statements and one group commit.

use annals_core::error::Result;
use duckdb::Connection;
use itertools::Itertools;

use super::Warehouse;

/// Bounds a statement's size, and the runs that a crash leaves unrecorded.
const MOST_WAITING: usize = 100;

pub(crate) struct CatalogRow {
    /// A table in `_annals`.
    pub(crate) table: &'static str,
    /// An expression, and its value in the row that this one replaces.
    pub(crate) replaces: Option<(&'static str, String)>,
    pub(crate) values: String,
}

#[derive(Default)]
pub(super) struct WriteBuffer {
    transaction: State,
    /// The open transaction's.
    rows: Vec<CatalogRow>,
    /// Runs that have ended, and their rows. While there are any, the open transaction has changed nothing.
    waiting: Vec<(i64, Vec<CatalogRow>)>,
    is_held: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    None,
    /// No statement has run in it, but those that do not read what is buffered.
    Unused,
    Used,
}

impl WriteBuffer {
    pub(super) fn begin(&mut self) {
        self.transaction = State::Unused;
    }

    /// Returns whether the transaction's rows now wait, so that it has nothing to commit.
    pub(super) fn postpone(&mut self, run: i64) -> bool {
        let can_wait = self.transaction == State::Unused && self.waiting.len() + 1 < MOST_WAITING;
        if can_wait {
            self.waiting.push((run, std::mem::take(&mut self.rows)));
        }
        can_wait
    }

    pub(super) fn end(&mut self) {
        self.transaction = State::None;
        self.rows.clear();
    }
}

impl Warehouse {
    /// It is written before the next statement, or with the commit.
    pub(crate) fn buffer_row(&self, row: CatalogRow) -> Result<()> {
        let mut write_buffer = self.write_buffer.borrow_mut();
        write_buffer.rows.push(row);
        let is_alone = write_buffer.transaction == State::None;
        drop(write_buffer);
        if is_alone { self.flush() } else { Ok(()) }
    }

    /// Takes back the open transaction's row in a catalog table. Returns false if it has been written already.
    pub(crate) fn unbuffer_row(&self, table: &str) -> bool {
        let rows = &mut self.write_buffer.borrow_mut().rows;
        rows.iter().rposition(|row| row.table == table).map(|at| rows.remove(at)).is_some()
    }

    /// Whether a second connection sees the same rows of users' tables as this transaction.
    pub fn has_changed_nothing(&self) -> bool {
        self.write_buffer.borrow().transaction == State::Unused
    }

    pub fn is_waiting(&self, run: i64) -> bool {
        self.write_buffer.borrow().waiting.iter().any(|(waiting, _)| *waiting == run)
    }

    /// For statements that store nothing and do not read the catalog, so that no row need be written first.
    pub fn without_flushing<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = std::mem::replace(&mut self.write_buffer.borrow_mut().is_held, true);
        let done = work();
        self.write_buffer.borrow_mut().is_held = before;
        done
    }

    /// The connection, on which everything that was written down can be read.
    pub(super) fn flushed(&self) -> Result<&Connection> {
        self.flush().map(|()| &self.connection)
    }

    /// Commits the runs that wait, and writes the open transaction's rows.
    pub fn flush(&self) -> Result<()> {
        let write_buffer = &mut *self.write_buffer.borrow_mut();
        if write_buffer.is_held {
            return Ok(());
        }
        let (is_open, rows) = (write_buffer.transaction != State::None, std::mem::take(&mut write_buffer.rows));
        if !write_buffer.waiting.is_empty() {
            // The open transaction has nothing to lose.
            if is_open {
                self.send("ROLLBACK")?;
            }
            let waiting = statements(write_buffer.waiting.iter().flat_map(|(_, rows)| rows));
            self.save_journal()?;
            self.send(&format!("BEGIN; {waiting} COMMIT")).inspect_err(|_| _ = self.send("ROLLBACK"))?;
            write_buffer.waiting.clear();
            if is_open {
                self.send("BEGIN")?;
            }
        }
        if is_open {
            write_buffer.transaction = State::Used;
        } else if !rows.is_empty() {
            self.save_journal()?;
        }
        if rows.is_empty() { Ok(()) } else { self.send(&statements(rows.iter())) }
    }
}

/// At most two for each catalog table.
fn statements<'a>(rows: impl Iterator<Item = &'a CatalogRow> + Clone) -> String {
    let mut sql = String::new();
    for table in rows.clone().map(|row| row.table).unique() {
        let mut rows = rows.clone().filter(|row| row.table == table).collect_vec();
        if let Some((key, _)) = rows[0].replaces {
            rows = rows.into_iter().rev().unique_by(|row| &row.replaces).collect();
            let replaced = rows.iter().flat_map(|row| &row.replaces).map(|(_, value)| value);
            sql += &format!("DELETE FROM _annals.{table} WHERE {key} IN ({}); ", replaced.format(", "));
        }
        let rows = rows.iter().map(|row| format!("({})", row.values));
        sql += &format!("INSERT INTO _annals.{table} VALUES {}; ", rows.format(", "));
    }
    sql
}
