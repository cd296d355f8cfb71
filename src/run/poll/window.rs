//! The window of a poll that goes by timestamps, numbers or marks.

use annals_connectors::sql::TableRead;
use annals_connectors::sql::history_log::HistoryLog;
use annals_connectors::sql::watermark::Watermark;
use annals_core::config::Plan;
use annals_core::error::Result;
use annals_history::catalog::checkpoints::Checkpoint;

use super::consumed::Consumed;
use super::cursor::Cursor;
use crate::run::source::Connection;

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
    (plan, history_log): (&Plan, Option<&HistoryLog>),
    stored: Option<&Checkpoint<Cursor>>,
) -> Result<Marked> {
    let capture = plan.capture();
    let at = |last_load, current_load, held_by, cursor| Checkpoint {
        last_load,
        current_load,
        held_by,
        origin: String::new(),
        cursor,
    };
    let numbered = capture.by_sequence() || history_log.is_some();
    if !capture.by_time() && !numbered {
        let clock = connection.database.clock()?;
        return Ok(Marked { next: at(clock, clock, None, Cursor::default()), late_rows: None, hidden: None });
    }
    let mut highest = None;
    if let Some(sequence) = plan.settings.sequence.as_ref().filter(|_| capture.by_sequence()) {
        let mut glance = TableRead::begin(&mut *connection.database, &connection.tables, plan)?;
        highest = glance.highest(sequence)?;
        glance.end()?;
    }
    if let Some(log) = history_log {
        let mut glance = log.begin(&mut *connection.database, &connection.tables)?;
        highest = Some(glance.last_statement()?);
        glance.end()?;
    }
    let (activity, clock) = connection.activity(numbered)?;
    let (watermark, held_by) = Watermark::after(stored.and_then(|stored| stored.cursor.watermark.as_ref()), &activity);
    let (safe, cursor) =
        (watermark.safe(), Cursor::new(watermark, (activity.clock, highest), activity.hidden.is_some()));
    let late_rows = activity.late_timestamps.or(activity.late_numbers.filter(|_| capture.by_sequence()));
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
    if plan.capture().by_time() {
        let continuities = next.cursor.continuity.as_ref().zip(previous.cursor.continuity.as_ref());
        let lost = continuities.map(|(now, before)| now.time_lost_since(before)).unwrap_or_default();
        conditions.push(read.modified_since(previous.last_load.min(next.current_load) - plan.overlap - lost)?);
    }
    if let Some(sequence) = plan.settings.sequence.as_ref().filter(|_| plan.capture().by_sequence()) {
        let Some(bound) = previous.cursor.settled_number(previous.last_load, plan) else { return Ok(None) };
        conditions.push(read.numbered_above(sequence, bound)?);
    }
    conditions.extend(consumed.condition());
    Ok(Some(annals_core::sql::any(conditions)))
}
