//! The condition that picks the rows stamped since a time, in SQL that an index on the stamp can serve.

use chrono::{NaiveDateTime, SubsecRound, TimeDelta};

use super::DbColumn;
use super::dialect::Dialect;
use crate::time::Time;
use crate::value::ColumnType;

/// No zone is further behind UTC.
const WESTERNMOST: TimeDelta = TimeDelta::hours(12);

/// The earliest that a clock anywhere can show from `since` on. Whatever `timezone` says, each writer has its own.
pub(super) fn earliest_local(since: Time) -> NaiveDateTime {
    since.naive_utc() - WESTERNMOST
}

/// The session's zone must be UTC.
pub(super) fn stamped_since(
    dialect: &(impl Dialect + ?Sized),
    column: &DbColumn,
    since: Time,
    unstamped: bool,
) -> String {
    // A column of whole seconds may have cut a later stamp down to this.
    let (stamp, since) = (dialect.ident(&column.source.name), since.trunc_subsecs(0));
    let (local, seconds) = (earliest_local(since), since.timestamp());
    let from = |at, column_type| (format!("{stamp} >= {}", dialect.moment(at, column_type)), String::new());
    let (recent, no_time) = match column.source.column_type {
        ColumnType::TimestampTz => from(since.naive_utc(), ColumnType::TimestampTz),
        zoneless @ (ColumnType::Timestamp | ColumnType::Date) => from(local, zoneless),
        // The magnitudes are those of `time::epoch`: seconds, milliseconds and microseconds since 1970.
        number if number.is_number() => (
            format!(
                "{stamp} BETWEEN {seconds} AND 100000000000 OR {stamp} BETWEEN {seconds}000 AND 100000000000000 OR {stamp} >= {seconds}000000"
            ),
            format!("{stamp} < 100000000 OR "),
        ),
        // Text has no order that can be trusted.
        _ => return "1 = 1".into(),
    };
    if unstamped { format!("({recent} OR {no_time}{stamp} IS NULL)") } else { format!("({recent})") }
}
