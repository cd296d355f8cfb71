//! The condition that picks the rows timestamped since a time, in SQL that an index on the timestamp can serve.

use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use chrono::{NaiveDateTime, SubsecRound, TimeDelta};

use super::DbColumn;
use super::dialect::Dialect;

/// No zone is further behind UTC.
const WESTERNMOST: TimeDelta = TimeDelta::hours(12);

/// The earliest that a clock anywhere can show from `since` on. Whatever `timezone` says, each writer has its own.
pub(crate) fn earliest_local(since: Time) -> NaiveDateTime {
    since.naive_utc() - WESTERNMOST
}

/// The session's zone must be UTC.
pub(crate) fn modified_since(
    dialect: &(impl Dialect + ?Sized),
    column: &DbColumn,
    since: Time,
    undated: bool,
) -> String {
    // A column of whole seconds may have cut a later timestamp down to this.
    let (timestamp, since) = (dialect.ident(&column.source.name), since.trunc_subsecs(0));
    let (local, seconds) = (earliest_local(since), since.timestamp());
    let from = |at, column_type| (format!("{timestamp} >= {}", dialect.moment(at, column_type)), String::new());
    let (recent, no_time) = match column.source.column_type {
        ColumnType::TimestampTz => from(since.naive_utc(), ColumnType::TimestampTz),
        zoneless @ (ColumnType::Timestamp | ColumnType::Date) => from(local, zoneless),
        // The magnitudes are those of `time::epoch`: seconds, milliseconds and microseconds since 1970.
        number if number.is_number() => (
            format!(
                "{timestamp} BETWEEN {seconds} AND 100000000000 OR {timestamp} BETWEEN {seconds}000 AND 100000000000000 OR {timestamp} >= {seconds}000000"
            ),
            format!("{timestamp} < 100000000 OR "),
        ),
        // Text has no order that can be trusted.
        _ => return "1 = 1".into(),
    };
    if undated { format!("({recent} OR {no_time}{timestamp} IS NULL)") } else { format!("({recent})") }
}
