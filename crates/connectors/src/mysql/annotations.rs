//! MariaDB's annotations: the statement behind each run of row events.
//!
//! The server sends them only to a replica that asks, which mysql_async cannot. So they are listed by SQL.

use std::collections::HashMap;

use annals_core::error::Result;
use annals_core::input::log_position::LogPosition;
use sqlx::{AssertSqlSafe, MySqlConnection, Row};

use super::rows::value;
use crate::sql::link::Link;

const EVENTS_A_PAGE: usize = 4096;

/// The last page of events, by place. Only an annotation has text.
#[derive(Default)]
pub(super) struct Annotations(HashMap<LogPosition, Option<String>>);

impl Annotations {
    /// `stem` is the files' name before their number.
    pub(super) fn at(
        &mut self,
        log_position: LogPosition,
        stem: &str,
        link: &Link,
        connection: &mut MySqlConnection,
    ) -> Result<Option<String>> {
        if let (LogPosition::Binlog(number, offset), false) = (log_position, self.0.contains_key(&log_position)) {
            let file = format!("{stem}.{number:06}").replace('\'', "''");
            let listing = AssertSqlSafe(format!("SHOW BINLOG EVENTS IN '{file}' FROM {offset} LIMIT {EVENTS_A_PAGE}"));
            let events = link.wait(sqlx::raw_sql(listing).fetch_all(connection))?;
            let entry = |event: &sqlx::mysql::MySqlRow| {
                let text = if value(event, 2) == Some(b"Annotate_rows") { value(event, 5) } else { None };
                Some((
                    LogPosition::Binlog(number, event.try_get_unchecked(1).ok()?),
                    text.map(|text| String::from_utf8_lossy(text).into()),
                ))
            };
            self.0 = events.iter().filter_map(entry).collect();
        }
        Ok(self.0.get(&log_position).cloned().flatten())
    }
}
