//! The window of a poll that goes by timestamps, numbers or marks.

use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::source::checkpoint::Checkpoint;

use super::consumed::Consumed;
use super::cursor::Cursor;
use super::{sequence, timestamp};
use crate::sql::connection::Connection;
use crate::sql::history_log::HistoryLog;
use crate::sql::table_read::TableRead;
use crate::sql::watermark::Watermark;

/// Where the next window will start.
pub(super) struct Marked {
    pub(super) next: Checkpoint<Cursor>,
    /// Why a row may yet arrive that this window does not reach.
    pub(super) late_rows: Option<&'static str>,
    /// What this user cannot see, and the way out.
    pub(super) hidden: Option<String>,
}

/// Reads all that must come before the data: the highest sequence number, the clock, then the open transactions.
pub(super) fn mark_time(
    connection: &mut Connection,
    plan: &Plan,
    history_log: Option<&HistoryLog>,
    stored: Option<&Checkpoint<Cursor>>,
) -> Result<Marked> {
    let sequence = plan.mode.sequence();
    let at = |last_load, current_load, held_by, cursor| Checkpoint {
        last_load,
        current_load,
        held_by,
        origin: String::new(),
        cursor,
    };
    let numbered = sequence.is_some() || history_log.is_some();
    if plan.mode.timestamps().is_none() && !numbered {
        let clock = connection.database.clock()?;
        return Ok(Marked { next: at(clock, clock, None, Cursor::default()), late_rows: None, hidden: None });
    }
    let mut highest = sequence.map(|column| sequence::highest(connection, plan, column)).transpose()?.flatten();
    if let Some(log) = history_log {
        let mut glance = log.begin(&mut *connection.database, &connection.tables)?;
        highest = Some(glance.last_statement()?);
        glance.end()?;
    }
    let (activity, clock) = connection.activity(numbered)?;
    let (watermark, held_by) = Watermark::after(stored.and_then(|stored| stored.cursor.watermark.as_ref()), &activity);
    let (safe, cursor) = (watermark.safe(), Cursor::new(watermark, activity.clock, highest, activity.hidden.is_some()));
    let late_rows = activity.late_timestamps.or(activity.late_numbers.filter(|_| sequence.is_some()));
    Ok(Marked { next: at(safe, clock, held_by, cursor), late_rows, hidden: activity.hidden })
}

/// A condition for what is new since `previous`. `None` where nothing short of everything is safe.
pub(super) fn since(
    read: &TableRead,
    previous: &Checkpoint<Cursor>,
    next: &Checkpoint<Cursor>,
    consumed: &Consumed,
) -> Result<Option<String>> {
    let (plan, mut conditions) = (read.plan(), Vec::new());
    if let Some(timestamps) = plan.mode.timestamps() {
        conditions.push(timestamp::window(read, timestamps, previous, next)?);
    }
    if let Some(column) = plan.mode.sequence() {
        let Some(window) = sequence::window(read, column, previous)? else { return Ok(None) };
        conditions.push(window);
    }
    conditions.extend(consumed.condition());
    Ok(Some(annals_core::sql::any(conditions)))
}
