//! Warnings about stamps that have no zone. A wrong `timezone` hides no change, but it misdates versions.

use chrono::TimeDelta;

use super::Poll;
use crate::config::Settings;
use crate::error::{Result, counted};
use crate::extract::database::TableRead;
use crate::extract::database::dialect::Zone;
use crate::report::RunReport;
use crate::run::ingest::Target;
use crate::sql::Literal;
use crate::time;
use crate::value::ColumnType;

/// The least and the greatest difference between two zones.
const NEAREST: TimeDelta = TimeDelta::minutes(15);
const FARTHEST: TimeDelta = TimeDelta::hours(26);

/// For a table whose stamps are taken for UTC on a server that seems to be elsewhere.
pub(super) fn unset(read: &TableRead, server: &Zone) -> Option<String> {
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

/// For rows that were written since the last run, and are stamped as another zone's clock would have: before that run,
/// or after this one. The rows must still be in `incoming`.
pub(super) fn contradicted(poll: &Poll, target: &Target, report: &RunReport) -> Result<Option<String>> {
    let Poll { plan, previous: Some(previous), doubt: None, .. } = poll else { return Ok(None) };
    let stamp = plan.cursors().next().filter(|_| plan.capture().by_time() && report.inserted + report.updated > 0);
    let stamp = stamp.zip(target.stored.as_ref()).and_then(|(name, table)| table.column(plan.stored_name(name)));
    let Some(stamp) = stamp.filter(|stamp| stamp.column_type == ColumnType::Timestamp) else { return Ok(None) };
    let (from, to, slack) = (previous.last_load, poll.next.current_load, plan.overlap.max(NEAREST));
    let rows = poll.session.warehouse.count(&format!(
        "SELECT count(*) FROM (SELECT timezone({zone}, {value}) AS stamp FROM incoming i LEFT JOIN prior p USING (seq) WHERE {moved})
         WHERE stamp NOT BETWEEN {} AND {} AND stamp BETWEEN {} AND {}",
        (from - slack).sql(),
        (to + slack).sql(),
        (from - FARTHEST).sql(),
        (to + FARTHEST).sql(),
        zone = plan.zone.name().sql(),
        value = stamp.of("i"),
        moved = stamp.differs("i", "p")
    ))?;
    Ok((rows > 0).then(|| {
        format!(
            "the stamps in {} contradict timezone = \"{}\": by it, {} changed before the last run or in the future. Set the \
             source's timezone to the zone in which the application writes",
            stamp.name,
            plan.zone,
            counted(rows, "row")
        )
    }))
}
