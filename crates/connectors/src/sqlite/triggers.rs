//! The change log's table and triggers in SQLite.

use annals_core::sql::ident;
use itertools::Itertools;

use super::dialect::SqliteSql;
use crate::sql::change_log::ChangeLog;
use crate::sql::dialect::{Dialect, Triggers};

const EVENTS: [&str; 3] = ["insert", "update", "delete"];

fn trigger(log: &ChangeLog, event: &str) -> String {
    format!("{}_{event}", log.name)
}

impl Triggers for SqliteSql {
    /// Triggers run in the writer's own SQLite, which may be too old for `unixepoch`.
    fn now_micros(&self) -> &'static str {
        "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000"
    }

    fn creation(&self, log: &ChangeLog) -> Vec<String> {
        let name = ident(&log.name);
        let table = format!(
            "CREATE TABLE {name} (_annals_id INTEGER PRIMARY KEY AUTOINCREMENT, _annals_op TEXT, _annals_at INTEGER, {})",
            log.columns.join(", ")
        );
        let changed =
            log.key.iter().map(|column| format!("OLD.{column} IS NOT NEW.{column} COLLATE BINARY")).join(" OR ");
        let triggers = log.bodies(&name, self.now_micros(), &format!(" WHERE {changed}")).map(|(event, body)| {
            format!(
                "CREATE TRIGGER {} AFTER {} ON {} BEGIN\n  {body};\nEND",
                ident(&trigger(log, event)),
                event.to_uppercase(),
                log.source
            )
        });
        [table].into_iter().chain(triggers).collect()
    }

    fn removal(&self, log: &ChangeLog) -> Vec<String> {
        let triggers = EVENTS.map(|event| format!("DROP TRIGGER IF EXISTS {}", ident(&trigger(log, event))));
        triggers.into_iter().chain([format!("DROP TABLE IF EXISTS {}", log.log)]).collect()
    }

    fn is_fed_sql(&self, log: &ChangeLog) -> String {
        let names = EVENTS.map(|event| self.literal(&trigger(log, event))).join(", ");
        format!(
            "SELECT count(*) = 3, 0, (SELECT schema_version FROM pragma_schema_version)
             FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = {} AND name IN ({names})",
            self.literal(&log.table.name)
        )
    }
}
