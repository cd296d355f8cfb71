//! Warnings about timestamps that have no zone. A wrong `timezone` hides no change, but it misdates versions.

use annals_connectors::sql::TableRead;
use annals_connectors::sql::dialect::Zone;
use annals_core::config::Settings;
use annals_core::error::{Result, counted};
use annals_core::report::RunReport;
use annals_core::sql::Literal;
use annals_core::time;
use annals_core::value::ColumnType;
use chrono::TimeDelta;

use super::Poll;
use crate::run::ingest::Target;

/// The least and the greatest difference between two zones.
const NEAREST: TimeDelta = TimeDelta::minutes(15);
const FARTHEST: TimeDelta = TimeDelta::hours(26);

/// For a table whose timestamps are taken for UTC on a server that seems to be elsewhere.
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

/// For rows that were written since the last run, and are timestamped as another zone's clock would have: before that run,
/// or after this one. The rows must still be in `incoming`.
pub(super) fn contradicted(poll: &Poll, target: &Target, report: &RunReport) -> Result<Option<String>> {
    let Poll { plan, previous: Some(previous), verify_reason: None, .. } = poll else { return Ok(None) };
    let timestamp = plan.cursors().next().filter(|_| plan.capture().by_time() && report.inserted + report.updated > 0);
    let timestamp =
        timestamp.zip(target.stored.as_ref()).and_then(|(name, table)| table.column(plan.stored_name(name)));
    let Some(timestamp) = timestamp.filter(|timestamp| timestamp.column_type == ColumnType::Timestamp) else {
        return Ok(None);
    };
    let (from, to, slack) = (previous.last_load, poll.next.current_load, plan.overlap.max(NEAREST));
    let rows = poll.session.warehouse.count(&format!(
        "SELECT count(*) FROM (SELECT timezone({zone}, {value}) AS stamp FROM incoming i LEFT JOIN prior p USING (seq) WHERE {moved})
         WHERE stamp NOT BETWEEN {} AND {} AND stamp BETWEEN {} AND {}",
        (from - slack).sql(),
        (to + slack).sql(),
        (from - FARTHEST).sql(),
        (to + FARTHEST).sql(),
        zone = plan.zone.name().sql(),
        value = timestamp.of("i"),
        moved = timestamp.differs("i", "p")
    ))?;
    Ok((rows > 0).then(|| {
        format!(
            "the stamps in {} contradict timezone = \"{}\": by it, {} changed before the last run or in the future. Set the \
             source's timezone to the zone in which the application writes",
            timestamp.name,
            plan.zone,
            counted(rows, "row")
        )
    }))
}
