//! The change log's table and triggers in MySQL and MariaDB.

use itertools::Itertools;

use super::dialect::MySqlSql;
use crate::sql::LOCK_WAIT_SECONDS;
use crate::sql::change_log::ChangeLog;
use crate::sql::dialect::{Dialect, Triggers};

const EVENTS: [&str; 3] = ["insert", "update", "delete"];

impl Triggers for MySqlSql {
    fn now_micros(&self) -> &'static str {
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    }

    /// The outer join lets every copied column be NULL.
    fn creation(&self, change_log: &ChangeLog) -> Vec<String> {
        let ChangeLog { source, log, columns, .. } = change_log;
        let table = format!(
            "CREATE TABLE {log} (_annals_id BIGINT AUTO_INCREMENT PRIMARY KEY, _annals_op CHAR(1), _annals_at BIGINT) ENGINE = InnoDB\n\
             SELECT {} FROM (SELECT 1) one LEFT JOIN {source} copied ON 1 = 0 WHERE 1 = 0",
            columns.iter().map(|column| format!("copied.{column}")).join(", ")
        );
        [table].into_iter().chain(triggers(change_log)).collect()
    }

    fn removal(&self, log: &ChangeLog) -> Vec<String> {
        without_triggers(log).chain([self.drop_table(&log.log)]).collect()
    }

    fn renewal(&self, log: &ChangeLog) -> Vec<String> {
        without_triggers(log).chain(triggers(log)).collect()
    }

    fn is_fed_sql(&self, log: &ChangeLog) -> String {
        format!(
            "SELECT COUNT(*) = 3, MAX(action_statement NOT LIKE '%CONTINUE HANDLER%'), CAST(MAX(created) AS CHAR)
             FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {} AND trigger_name IN ({})",
            self.literal(&log.table.schema),
            self.literal(&log.table.name),
            EVENTS.map(|event| self.literal(&format!("{}_{event}", log.name))).join(", ")
        )
    }
}

/// Comes first in every script, so it also sets up the session. A trigger keeps the mode that it was made in, and a
/// strict one would fail a lenient writer's zero date. Writers queue behind a statement that waits for its lock.
fn without_triggers(log: &ChangeLog) -> impl Iterator<Item = String> {
    let session = format!("SET SESSION sql_mode = 'ALLOW_INVALID_DATES', lock_wait_timeout = {LOCK_WAIT_SECONDS}");
    [session].into_iter().chain(EVENTS.map(|event| format!("DROP TRIGGER IF EXISTS {}", log.sibling(event))))
}

/// A row that cannot be copied, as after a column is renamed or dropped, is logged as a failure, and the write goes on.
fn triggers(change_log: &ChangeLog) -> [String; 3] {
    let (ChangeLog { source, log, key, .. }, now) = (change_log, MySqlSql.now_micros());
    let same_key =
        key.iter().map(|column| format!("CAST(OLD.{column} AS BINARY) <=> CAST(NEW.{column} AS BINARY)")).join(" AND ");
    change_log.bodies(log, now, &format!(" FROM DUAL WHERE NOT ({same_key})")).map(|(event, body)| {
        format!(
            "CREATE TRIGGER {} AFTER {} ON {source} FOR EACH ROW BEGIN
  DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN
    DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
    INSERT INTO {log} (_annals_op, _annals_at) VALUES ('x', {now});
  END;
  {body};
END",
            change_log.sibling(event),
            event.to_uppercase()
        )
    })
}
