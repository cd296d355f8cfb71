//! The change log's table, function and triggers in Postgres.

use itertools::Itertools;

use super::dialect::{PostgresSql, descendants};
use crate::sql::LOCK_WAIT_SECONDS;
use crate::sql::change_log::ChangeLog;
use crate::sql::dialect::{Dialect, Triggers};

impl Triggers for PostgresSql {
    fn now_micros(&self) -> &'static str {
        "(extract(epoch FROM clock_timestamp()) * 1000000)::int8"
    }

    fn creation(&self, change_log: &ChangeLog) -> Vec<String> {
        let ChangeLog { source, log, columns, .. } = change_log;
        let table = [
            format!("CREATE TABLE {log} AS SELECT {} FROM {source} WITH NO DATA", columns.join(", ")),
            format!(
                "ALTER TABLE {log} ADD _annals_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, ADD _annals_op char(1), ADD _annals_at bigint"
            ),
        ];
        table.into_iter().chain(triggers(change_log)).collect()
    }

    fn removal(&self, log: &ChangeLog) -> Vec<String> {
        without_triggers(log).into_iter().chain([self.drop_table(&log.log)]).collect()
    }

    fn renewal(&self, log: &ChangeLog) -> Vec<String> {
        without_triggers(log).into_iter().chain(triggers(log)).collect()
    }

    /// Each partition has a copy of the row trigger, which can be turned off by itself.
    fn is_fed_sql(&self, log: &ChangeLog) -> String {
        let id = self.regclass(&log.table);
        format!(
            "SELECT count(*) FILTER (WHERE relid = root) = 2 AND bool_and(tgenabled IN ('O', 'A')),
                    bool_or(tgenabled = 'O' OR tgattr::text <> ''), sum(t.xmin::text::int8)
             FROM {} JOIN pg_trigger t ON tgrelid = relid WHERE tgfoid = to_regproc({})",
            descendants(&format!("SELECT {id}::oid")),
            self.literal(&log.log)
        )
    }
}

/// Comes first in every script, so it also keeps writers from queueing behind a statement that waits for its lock.
fn without_triggers(log: &ChangeLog) -> [String; 2] {
    [
        format!("SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'"),
        format!("DROP FUNCTION IF EXISTS {}() CASCADE", log.log),
    ]
}

/// The function runs as its owner, so that writers need no rights to the log. The triggers fire ALWAYS, so also for a
/// logical subscriber's writes.
fn triggers(change_log: &ChangeLog) -> Vec<String> {
    let ChangeLog { source, log, name, .. } = change_log;
    let [rows, truncate] = ["rows", "truncate"].map(|suffix| PostgresSql.ident(&format!("{name}_{suffix}")));
    vec![
        format!(
            "CREATE FUNCTION {log}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {}",
            dollar_quoted(&body(change_log))
        ),
        format!("REVOKE ALL ON FUNCTION {log}() FROM PUBLIC"),
        format!(
            "CREATE TRIGGER {rows} AFTER INSERT OR DELETE OR UPDATE ON {source} FOR EACH ROW EXECUTE FUNCTION {log}()"
        ),
        format!("CREATE TRIGGER {truncate} BEFORE TRUNCATE ON {source} EXECUTE FUNCTION {log}()"),
        format!("ALTER TABLE {source} ENABLE ALWAYS TRIGGER {rows}, ENABLE ALWAYS TRIGGER {truncate}"),
    ]
}

/// All that can fail after a column is renamed, retyped or dropped is in the inner block. Its failure is logged, and
/// the write goes on. Rows are inserted outside it, where that does not take a transaction id for each.
fn body(change_log: &ChangeLog) -> String {
    let (ChangeLog { log, key, columns, .. }, now) = (change_log, PostgresSql.now_micros());
    let fields = |row: &str, columns: &[String]| columns.iter().map(|column| format!("{row}.{column}")).join(", ");
    let copy = |from: &str, to: &str| {
        let assignments = columns.iter().map(|column| format!("{to}.{column} := {from}.{column};")).join(" ");
        format!("SELECT (NULL::{log}).* INTO {to}; {assignments}")
    };
    let insert = change_log.insert();
    format!(
        "
DECLARE
  _annals_old record;
  _annals_new record;
  _annals_deletes boolean := TG_OP = 'DELETE';
BEGIN
  BEGIN
    IF TG_OP = 'TRUNCATE' THEN
      EXECUTE {delete_all} || TG_RELID::regclass::text;
      RETURN NULL;
    ELSIF TG_OP = 'UPDATE' THEN
      IF record_image_eq(ROW({old}), ROW({new})) THEN RETURN NULL; END IF;
      _annals_deletes := ROW({old_key})::text <> ROW({new_key})::text;
    END IF;
    IF _annals_deletes THEN {copy_old} END IF;
    IF TG_OP <> 'DELETE' THEN {copy_new} END IF;
  EXCEPTION WHEN OTHERS THEN
    IF to_regclass({log_name}) IS NOT NULL THEN
      INSERT INTO {log} (_annals_op, _annals_at) VALUES ('x', {now});
    END IF;
    RETURN NULL;
  END;
  IF _annals_deletes THEN {insert} VALUES ('d', {now}, {old_copy}); END IF;
  IF TG_OP <> 'DELETE' THEN {insert} VALUES ('w', {now}, {new_copy}); END IF;
  RETURN NULL;
END
",
        delete_all = PostgresSql.literal(&format!("{insert} SELECT 'd', {now}, {} FROM ", columns.join(", "))),
        log_name = PostgresSql.literal(log),
        old = fields("OLD", columns),
        new = fields("NEW", columns),
        old_key = fields("OLD", key),
        new_key = fields("NEW", key),
        copy_old = copy("OLD", "_annals_old"),
        copy_new = copy("NEW", "_annals_new"),
        old_copy = fields("_annals_old", columns),
        new_copy = fields("_annals_new", columns),
    )
}

/// No name in the text can end the quotation.
pub(super) fn dollar_quoted(text: &str) -> String {
    let quote = (0..).map(|number| format!("$body{number}$")).find(|quote| !text.contains(quote)).unwrap_or_default();
    format!("{quote}{text}{quote}")
}
