//! The rows that every run adds to the bookkeeping, written as late as they can be.
//!
//! A statement costs DuckDB a millisecond or two however little it does, and these rows are all that a run writes if
//! its table has nothing new. So such runs, one after another, share their statements and one commit.

use duckdb::Connection;
use itertools::Itertools;

use super::Warehouse;
use crate::error::Result;

/// Bounds a statement's size, and the runs that a crash leaves unrecorded.
const MOST_WAITING: usize = 100;

pub(super) struct Line {
    /// A table in `_annals`.
    pub(super) book: &'static str,
    /// An expression, and its value in the row that this one replaces.
    pub(super) replaces: Option<(&'static str, String)>,
    pub(super) values: String,
}

#[derive(Default)]
pub(super) struct Books {
    transaction: Transaction,
    /// The open transaction's.
    lines: Vec<Line>,
    /// Runs that have ended, and their lines. While there are any, the open transaction has changed nothing.
    waiting: Vec<(i64, Vec<Line>)>,
    are_aside: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Transaction {
    #[default]
    None,
    /// No statement has run in it, but those that leave the books aside.
    Unused {
        may_wait_as: Option<i64>,
    },
    Used,
}

impl Books {
    pub(super) fn begin(&mut self) {
        self.transaction = Transaction::Unused { may_wait_as: None };
    }

    /// Returns whether the transaction's lines now wait, so that it has nothing to commit.
    pub(super) fn postpone(&mut self) -> bool {
        let Transaction::Unused { may_wait_as: Some(run) } = self.transaction else { return false };
        let has_room = self.waiting.len() + 1 < MOST_WAITING;
        if has_room {
            self.waiting.push((run, std::mem::take(&mut self.lines)));
        }
        has_room
    }

    pub(super) fn end(&mut self) {
        self.transaction = Transaction::None;
        self.lines.clear();
    }
}

impl Warehouse {
    /// It is written before the next statement, or with the commit.
    pub(super) fn write_down(&self, line: Line) -> Result<()> {
        let mut books = self.books.borrow_mut();
        books.lines.push(line);
        let is_alone = books.transaction == Transaction::None;
        drop(books);
        if is_alone { self.catch_up() } else { Ok(()) }
    }

    /// Takes back the open transaction's line in a book. Returns false if it has been written already.
    pub(super) fn strike_out(&self, book: &str) -> bool {
        let lines = &mut self.books.borrow_mut().lines;
        lines.iter().rposition(|line| line.book == book).map(|at| lines.remove(at)).is_some()
    }

    /// Lets the commit of this transaction wait for later ones, if it has only lines to write. The caller must see to
    /// `catch_up` before it tells anyone that `run` is stored.
    pub(crate) fn may_wait(&self, run: i64) {
        if let Transaction::Unused { may_wait_as } = &mut self.books.borrow_mut().transaction {
            *may_wait_as = Some(run);
        }
    }

    /// Whether a second connection sees the same rows of users' tables as this transaction.
    pub(crate) fn has_changed_nothing(&self) -> bool {
        matches!(self.books.borrow().transaction, Transaction::Unused { .. })
    }

    pub(crate) fn is_waiting(&self, run: i64) -> bool {
        self.books.borrow().waiting.iter().any(|(waiting, _)| *waiting == run)
    }

    /// For statements that store nothing and do not read the bookkeeping, so that no line need be written first.
    pub(crate) fn books_aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = std::mem::replace(&mut self.books.borrow_mut().are_aside, true);
        let done = work();
        self.books.borrow_mut().are_aside = before;
        done
    }

    /// The connection, on which everything that was written down can be read.
    pub(super) fn caught_up(&self) -> Result<&Connection> {
        self.catch_up().map(|()| &self.connection)
    }

    /// Commits the runs that wait, and writes the open transaction's lines.
    pub(crate) fn catch_up(&self) -> Result<()> {
        let books = &mut *self.books.borrow_mut();
        if books.are_aside {
            return Ok(());
        }
        let (is_open, lines) = (books.transaction != Transaction::None, std::mem::take(&mut books.lines));
        if !books.waiting.is_empty() {
            // The open transaction has nothing to lose.
            if is_open {
                self.send("ROLLBACK")?;
            }
            let waiting = statements(books.waiting.iter().flat_map(|(_, lines)| lines));
            self.save_journal()?;
            self.send(&format!("BEGIN; {waiting} COMMIT")).inspect_err(|_| _ = self.send("ROLLBACK"))?;
            books.waiting.clear();
            if is_open {
                self.send("BEGIN")?;
            }
        }
        if is_open {
            books.transaction = Transaction::Used;
        } else if !lines.is_empty() {
            self.save_journal()?;
        }
        if lines.is_empty() { Ok(()) } else { self.send(&statements(lines.iter())) }
    }
}

/// At most two for each book.
fn statements<'a>(lines: impl Iterator<Item = &'a Line> + Clone) -> String {
    let mut sql = String::new();
    for book in lines.clone().map(|line| line.book).unique() {
        let mut lines = lines.clone().filter(|line| line.book == book).collect_vec();
        if let Some((key, _)) = lines[0].replaces {
            lines = lines.into_iter().rev().unique_by(|line| &line.replaces).collect();
            let replaced = lines.iter().flat_map(|line| &line.replaces).map(|(_, value)| value);
            sql += &format!("DELETE FROM _annals.{book} WHERE {key} IN ({}); ", replaced.format(", "));
        }
        let rows = lines.iter().map(|line| format!("({})", line.values));
        sql += &format!("INSERT INTO _annals.{book} VALUES {}; ", rows.format(", "));
    }
    sql
}
