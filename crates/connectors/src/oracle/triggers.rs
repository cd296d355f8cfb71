//! The change log's table and triggers in Oracle.

use itertools::Itertools;

use super::Oracle;
use crate::sql::change_log::ChangeLog;
use crate::sql::dialect::{Dialect, Triggers};

/// Drops an object if it exists. The codes are those for a trigger, a table and a sequence that does not.
pub(super) fn dropped(kind: &str, name: &str) -> String {
    format!(
        "BEGIN\n  EXECUTE IMMEDIATE {};\nEXCEPTION WHEN OTHERS THEN IF SQLCODE NOT IN (-4080, -942, -2289) THEN RAISE; END IF;\nEND;",
        Oracle.literal(&format!("DROP {kind} {name}"))
    )
}

impl Triggers for Oracle {
    /// Both parts are of one instant, since SYSTIMESTAMP stands still during a statement.
    fn now_micros(&self) -> &'static str {
        "ROUND((TRUNC(SYS_EXTRACT_UTC(SYSTIMESTAMP), 'MI') - DATE '1970-01-01') * 1440) * 60000000 + ROUND(EXTRACT(SECOND FROM SYSTIMESTAMP) * 1000000)"
    }

    /// A key need be unique only when a statement ends, so one row can take a key before another has left it. A row
    /// under a new key is therefore marked `k`, and renumbered once all the old keys are logged.
    fn creation(&self, change_log: &ChangeLog) -> Vec<String> {
        let ChangeLog { source, log, columns, key, own: [id, op, at], .. } = change_log;
        let (insert, now, ids) = (change_log.insert(), self.now_micros(), change_log.sibling("ids"));
        let append = |op: char, row: &str| {
            format!(
                "{insert} VALUES ('{op}', {now}, {});",
                columns.iter().map(|column| format!(":{row}.{column}")).join(", ")
            )
        };
        let differs = |column| {
            format!(
                ":OLD.{column} <> :NEW.{column} OR (:OLD.{column} IS NULL AND :NEW.{column} IS NOT NULL) OR (:OLD.{column} IS NOT NULL AND :NEW.{column} IS NULL)"
            )
        };
        let (deleted, copies) =
            (append('d', "OLD"), columns.iter().map(|column| format!("copied.{column}")).join(", "));
        vec![
            format!("CREATE SEQUENCE {ids} ORDER"),
            // The outer join lets every copied column be NULL.
            format!("CREATE TABLE {log} AS SELECT {copies} FROM dual LEFT JOIN {source} copied ON 1 = 0 WHERE 1 = 0"),
            format!("ALTER TABLE {log} ADD {id} NUMBER(19) DEFAULT {ids}.NEXTVAL PRIMARY KEY"),
            format!("ALTER TABLE {log} ADD {op} CHAR(1)"),
            format!("ALTER TABLE {log} ADD {at} NUMBER(19)"),
            format!(
                "CREATE TRIGGER {} AFTER INSERT OR UPDATE OR DELETE ON {source} FOR EACH ROW BEGIN\n  IF DELETING THEN\n  {deleted}\n  \
                 ELSIF UPDATING AND ({}) THEN\n  {deleted}\n  {}\n  ELSE\n  {}\n  END IF;\nEND;",
                change_log.sibling("rows"),
                key.iter().map(differs).join(" OR "),
                append('k', "NEW"),
                append('w', "NEW")
            ),
            format!(
                "CREATE TRIGGER {} AFTER UPDATE OF {} ON {source} BEGIN\n  UPDATE {log} SET {id} = {ids}.NEXTVAL, {op} = 'w' WHERE {op} = 'k';\nEND;",
                change_log.sibling("keys"),
                key.join(", ")
            ),
        ]
    }

    fn removal(&self, log: &ChangeLog) -> Vec<String> {
        let objects = [
            ("TRIGGER", log.sibling("rows")),
            ("TRIGGER", log.sibling("keys")),
            ("TABLE", log.log.clone()),
            ("SEQUENCE", log.sibling("ids")),
        ];
        objects.map(|(kind, name)| dropped(kind, &name)).into()
    }

    fn is_fed_sql(&self, log: &ChangeLog) -> String {
        format!(
            "SELECT CASE count(*) WHEN 2 THEN 1 ELSE 0 END FROM all_triggers WHERE owner = {} AND trigger_name IN ({}) AND status = 'ENABLED'",
            self.literal(&log.table.schema),
            ["rows", "keys"].map(|suffix| self.literal(&format!("{}_{suffix}", log.name))).join(", ")
        )
    }
}
