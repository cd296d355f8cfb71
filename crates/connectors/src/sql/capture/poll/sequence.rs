//! `sequence` capture: a poll reads the rows that are numbered above those of the last run.

use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::source::checkpoint::Checkpoint;

use super::cursor::Cursor;
use crate::sql::connection::Connection;
use crate::sql::table_read::TableRead;

/// It must be read before the clock and the open transactions are.
pub(super) fn highest(connection: &mut Connection, plan: &Plan, column: &str) -> Result<Option<i128>> {
    let mut glance = TableRead::begin(&mut *connection.database, &connection.tables, plan)?;
    let highest = glance.highest(column)?;
    glance.end().map(|_| highest)
}

/// A condition for the rows that may be new. `None` if no number is known below which all had been committed.
pub(super) fn window(read: &TableRead, column: &str, previous: &Checkpoint<Cursor>) -> Result<Option<String>> {
    let bound = previous.cursor.settled_number(previous.last_load, read.plan());
    bound.map(|bound| read.numbered_above(column, bound)).transpose()
}
