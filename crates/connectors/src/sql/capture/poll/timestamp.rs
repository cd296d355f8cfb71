//! `timestamp` capture: a poll reads the rows that were written since the last run.
//!
//! A wrong `timezone` hides no change, but it misdates versions, so there are warnings about timestamps without a zone.

use annals_core::config::{Settings, Timestamps, same_name};
use annals_core::error::{Result, counted};
use annals_core::source::checkpoint::Checkpoint;
use annals_core::source::run::Run;
use annals_core::time;
use annals_core::value::ColumnType;
use chrono::TimeDelta;

use super::Poll;
use super::cursor::Cursor;
use crate::sql::dialect::Zone;
use crate::sql::table_read::TableRead;

/// The least and the greatest difference between two zones.
const NEAREST: TimeDelta = TimeDelta::minutes(15);
const FARTHEST: TimeDelta = TimeDelta::hours(26);

/// A condition for the rows that may have been written since `previous`.
pub(super) fn window(
    read: &TableRead,
    timestamps: &Timestamps,
    previous: &Checkpoint<Cursor>,
    next: &Checkpoint<Cursor>,
) -> Result<String> {
    let continuities = next.cursor.continuity.as_ref().zip(previous.cursor.continuity.as_ref());
    let lost = continuities.map(|(now, before)| now.time_lost_since(before)).unwrap_or_default();
    read.modified_since(timestamps, previous.last_load.min(next.current_load) - read.plan().overlap - lost)
}

/// For a table whose timestamps are taken for UTC on a server that seems to be elsewhere.
pub(super) fn unset_zone(read: &TableRead, server: &Zone) -> Option<String> {
    let Settings { updated, created, timezone, .. } = &read.plan().settings;
    let is_zoneless =
        |name: &String| read.column("", name).is_ok_and(|column| column.source.column_type == ColumnType::Timestamp);
    let zone = match server {
        _ if timezone.is_some() || !updated.iter().chain(created).any(is_zoneless) => None,
        Zone::Named(zone) => (!time::is_utc(*zone)).then(|| zone.to_string()),
        Zone::Guessed(zone) => zone.clone(),
    }?;
    Some(format!(
        "its stamps have no zone and were taken for UTC, but the server seems to be in {zone}; set the source's timezone"
    ))
}

/// For rows that were written since the last run, and are timestamped as another zone's clock would have: before that run,
/// or after this one.  It comes right after they are applied.
pub(super) fn contradicted_zone(poll: &Poll, run: &mut dyn Run) -> Result<Option<String>> {
    let Poll { plan, previous: Some(previous), verify_reason: None, .. } = poll else { return Ok(None) };
    let has_written = run.report().inserted + run.report().updated > 0;
    let Some(given) = plan.cursors().next().filter(|_| has_written && plan.mode.timestamps().is_some()) else {
        return Ok(None);
    };
    let mut columns = run.table()?.stored.into_iter().flat_map(|table| table.columns);
    let Some((name, ColumnType::Timestamp)) = columns.find(|(name, _)| same_name(name, plan.stored_name(given))) else {
        return Ok(None);
    };
    let (from, to, slack) = (previous.last_load, poll.next.current_load, plan.overlap.max(NEAREST));
    let rows = run.count_misdated(&name, from - slack..=to + slack, from - FARTHEST..=to + FARTHEST)?;
    Ok((rows > 0).then(|| {
        format!(
            "the stamps in {} contradict timezone = \"{}\": by it, {} changed before the last run or in the future. Set the \
             source's timezone to the zone in which the application writes",
            name,
            plan.zone,
            counted(rows, "row")
        )
    }))
}
