//! Oracle's SQL, for 12.2 and later.

pub(crate) mod logminer;
pub(crate) mod redo;
mod triggers;

use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::source::identity::{Identity, Incarnation};
use annals_core::value::ColumnType::{self, *};
use annals_core::value::time::Time;
use chrono::{NaiveDateTime, TimeDelta};
use itertools::Itertools;

use crate::listed::Listed;
use crate::sql::dialect::{Dialect, SnapshotFlaw, SnapshotTransaction, Triggers, Zone};
use crate::sql::history_log::Collector;
use crate::sql::server::Server;
use crate::sql::watermark::Activity;
use crate::sql::{Database, DbColumn, Types, zone_at};

const CLOCKS: &str = "SELECT TO_CHAR(SYS_EXTRACT_UTC(SYSTIMESTAMP)), TO_CHAR(SYSDATE) FROM dual";
const HIDDEN: &str = "this user cannot see open transactions, so each run looks at every row for late commits. \
                      Let it with: GRANT SELECT ON GV_$TRANSACTION TO <user>, and the same on GV_$SESSION";
/// TO_CHAR and LogMiner write values by these.
const SESSION: &str = "ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' \
    NLS_DATE_FORMAT = 'SYYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9' \
    NLS_TIMESTAMP_TZ_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM'";

/// Its driver takes a NUMBER without digits for a double, and drops a timestamp's zone. A DATE has a time.
const TYPES: &Types = &[
    ("binary_float", Float, "{}"),
    ("binary_double", Double, "{}"),
    ("date, timestamp", Timestamp, "TRIM(TO_CHAR({}))"),
    ("timestamp with time zone", TimestampTz, "TRIM(TO_CHAR({}))"),
    ("timestamp with local time zone", TimestampTz, "TRIM(TO_CHAR(CAST({} AS TIMESTAMP WITH TIME ZONE)))"),
    ("interval day to second, interval year to month", Text, "TO_CHAR({})"),
    ("xmltype", Text, "XMLSERIALIZE(CONTENT {} AS CLOB)"),
    ("json", Json, "JSON_SERIALIZE({} RETURNING CLOB)"),
];

pub(crate) struct Oracle;

/// Whether an error is for a view that this user may not read.
fn is_denied(error: &annals_core::error::Error) -> bool {
    ["ORA-00942", "ORA-01031"].iter().any(|code| error.to_string().contains(code))
}

impl Dialect for Oracle {
    fn grammar(&self) -> &'static dyn sqlparser::dialect::Dialect {
        &sqlparser::dialect::OracleDialect {}
    }

    fn prepare(&self, database: &mut dyn Database, _: &Server, _: Access) -> Result<Option<SnapshotFlaw>> {
        database.texts(SESSION).map(|_| None)
    }

    fn snapshot_transaction(&self) -> SnapshotTransaction {
        SnapshotTransaction { by_client: true, statements: &["SET TRANSACTION READ ONLY"], writing: &[] }
    }

    /// A restore to a point in time resets the redo log, which only a user with rights on V$DATABASE can see.
    fn incarnation(&self, database: &mut dyn Database) -> Result<Incarnation> {
        let names = database.one_if_allowed(
            "SELECT SYS_CONTEXT('USERENV', 'DB_UNIQUE_NAME'), SYS_CONTEXT('USERENV', 'CON_NAME') FROM dual",
        )?;
        let reset = database.one_if_allowed("SELECT TO_CHAR(resetlogs_time) FROM v$database")?;
        let [server, database] = [0, 1].map(|at| names.text(at).into());
        let identity = Identity { server, database, ..Identity::default() };
        Ok(Incarnation { identity, timeline: reset.text(0).into(), ..Incarnation::default() })
    }

    fn drop_table(&self, qualified: &str) -> String {
        triggers::dropped("TABLE", qualified)
    }

    fn clock(&self, database: &mut dyn Database) -> Result<Time> {
        database.time_of(CLOCKS)
    }

    /// A statement timestamps its rows when it starts, and has no transaction until it has written one.
    fn activity(&self, database: &mut dyn Database) -> Result<Activity> {
        let mut activity = Activity { clock: database.clock()?, ..Activity::default() };
        let running = "SELECT last_call_et, sid FROM gv$session
                       WHERE type = 'USER' AND status = 'ACTIVE' AND command IN (2, 6, 7, 47, 189) ORDER BY last_call_et";
        let open = "SELECT inst_id || '.' || xidusn || '.' || xidslot || '.' || xidsqn FROM gv$transaction";
        let (running, open) = match database.one(running).and_then(|running| Ok((running, database.texts(open)?))) {
            Err(error) if is_denied(&error) => return Ok(activity.unseen(HIDDEN)),
            seen => seen?,
        };
        // The server counts them in steps of three.
        let age = running.text(0).parse().ok().and_then(|seconds: i64| TimeDelta::try_seconds(seconds + 4));
        activity.oldest =
            age.map(|age| (activity.clock - age, format!("a running statement of session {}", running.text(1))));
        activity.undated =
            open.iter().map(|row| (row.text(0).into(), format!("the open transaction {}", row.text(0)))).collect();
        Ok(activity)
    }

    fn zone(&self, database: &mut dyn Database) -> Result<Zone> {
        database.offset_by(CLOCKS).map(zone_at)
    }

    fn tables_sql(&self) -> Option<&'static str> {
        Some(
            "SELECT o.owner, o.object_name, CASE WHEN o.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') THEN 1 ELSE 0 END,
                    CASE WHEN o.object_type = 'VIEW' THEN 1 ELSE 0 END
             FROM all_objects o
             WHERE o.object_type IN ('TABLE', 'VIEW') AND o.oracle_maintained = 'N' AND o.object_name NOT LIKE 'BIN$%'",
        )
    }

    fn keys_sql(&self, table: &Listed) -> Option<String> {
        let of_key = "p.owner = k.owner AND p.constraint_name = k.constraint_name";
        Some(format!(
            "SELECT k.constraint_name, p.column_name, CASE k.constraint_type WHEN 'P' THEN 1 ELSE 0 END
             FROM all_constraints k JOIN all_cons_columns p ON {of_key}
             WHERE k.owner = {} AND k.table_name = {} AND k.constraint_type IN ('P', 'U') AND k.status = 'ENABLED'
               AND NOT EXISTS (SELECT 1 FROM all_cons_columns p JOIN all_tab_columns c
                                   ON c.owner = p.owner AND c.table_name = p.table_name AND c.column_name = p.column_name
                               WHERE {of_key} AND c.nullable = 'Y' AND k.constraint_type = 'U')
             ORDER BY k.constraint_type, k.constraint_name, p.position",
            self.literal(&table.schema),
            self.literal(&table.name)
        ))
    }

    /// Oracle has no ON UPDATE.
    fn cascades_sql(&self, table: &Listed) -> Option<String> {
        Some(format!(
            "SELECT p.owner, p.table_name FROM all_constraints k
             JOIN all_constraints p ON p.owner = k.r_owner AND p.constraint_name = k.r_constraint_name
             WHERE k.owner = {} AND k.table_name = {} AND k.delete_rule IN ('CASCADE', 'SET NULL')",
            self.literal(&table.schema),
            self.literal(&table.name)
        ))
    }

    fn retype(
        &self,
        database: &mut dyn Database,
        table: Option<&Listed>,
        _: &str,
        columns: &mut [DbColumn],
    ) -> Result<()> {
        let ask = |table: &Listed| {
            database.texts(&format!(
                "SELECT column_name, data_type || '(' || data_length || ',' || data_precision || ',' || data_scale || ')', data_scale
                 FROM all_tab_columns WHERE owner = {} AND table_name = {}",
                self.literal(&table.schema),
                self.literal(&table.name)
            ))
        };
        let listed = table.map(ask).transpose()?.unwrap_or_default();
        for column in columns {
            let row = listed.iter().find(|row| row.text(0) == column.source.name);
            column.declared = row.map(|row| row.text(1).into()).unwrap_or_default();
            column.retype_by(TYPES);
            let source = &mut column.source;
            if source.column_type.is_number() && !column.declared.starts_with("BINARY_") {
                column.read = format!("TO_CHAR({})", column.read);
                source.untyped = true;
                let has_scale = row.is_none_or(|row| !row.text(2).is_empty());
                if !has_scale || !matches!(source.column_type, Decimal { scale: 1.., .. }) {
                    source.column_type = ColumnType::BIGINT;
                }
            }
            source.untyped |= source.column_type.is_datetime() && row.is_some_and(|row| row.text(2) > "6");
        }
        Ok(())
    }

    fn moment(&self, at: NaiveDateTime, column_type: ColumnType) -> String {
        match column_type {
            TimestampTz => format!("TIMESTAMP '{at} +00:00'"),
            Date => format!("DATE '{}'", at.date()),
            // Against a timestamp, a DATE column would be converted, and its index not used.
            _ => format!("CAST(TIMESTAMP '{at}' AS DATE)"),
        }
    }

    fn triggers(&self) -> Option<&'static dyn Triggers> {
        Some(&Self)
    }

    fn statement_log(&self, name: &str, schemas: &[&str]) -> Option<Vec<String>> {
        let collector = Collector::new(name, |part| self.ident(&folded(part)));
        let Collector { log, seen, procedure } = &collector;
        // The cache is the whole database's. Another schema's statement is wanted only if it names one of these.
        let own = schemas
            .iter()
            .map(|schema| self.literal(&folded(schema)))
            .chain(["SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')".into()]);
        let is_wanted = own.map(|own| {
            format!("parsing_schema_name = {own} OR INSTR(UPPER(REPLACE(sql_text, '\"')), UPPER({own}) || '.') > 0")
        });
        let cache = &format!("(SELECT sql_id || '/' || RAWTOHEX(child_address) AS statement_id, executions, last_active_time AS exec_time, sql_fulltext,
          CASE command_type WHEN 2 THEN 'INSERT' WHEN 6 THEN 'UPDATE' WHEN 7 THEN 'DELETE' WHEN 189 THEN 'MERGE' ELSE 'TRUNCATE' END AS command_type
   FROM v$sql WHERE command_type IN (2, 6, 7, 85, 189) AND parsing_schema_id <> 0 AND ({}))", is_wanted.format(" OR "));
        let body = collector.steps(cache, &self.literal(&name.to_uppercase())).join(";\n  ");
        Some(vec![
            format!(
                "CREATE TABLE {log} (fino_id NUMBER(19) GENERATED ALWAYS AS IDENTITY PRIMARY KEY, sql_fulltext CLOB, exec_time DATE, command_type VARCHAR2(20))"
            ),
            format!(
                "CREATE TABLE {seen} (statement_id VARCHAR2(200), executions NUMBER(19), fresh NUMBER(1), PRIMARY KEY (statement_id, executions))"
            ),
            format!("CREATE PROCEDURE {procedure} AS BEGIN\n  {body};\n  COMMIT;\nEND;"),
            block(&format!(
                "DBMS_SCHEDULER.CREATE_JOB(job_name => {}, job_type => 'STORED_PROCEDURE', job_action => {}, repeat_interval => 'FREQ=MINUTELY', enabled => TRUE)",
                self.literal(&self.ident(&folded(&format!("{}_job", name.rsplit('.').next().unwrap_or(name))))),
                self.literal(procedure)
            )),
        ])
    }

    /// A block ends in its own semicolon, and SQL*Plus runs it at a slash.
    fn script(&self, statements: &[String]) -> String {
        let ended = statements
            .iter()
            .map(|statement| format!("{statement}{}\n", if statement.ends_with(';') { "\n/" } else { ";" }));
        format!("SET DEFINE OFF\n{}COMMIT;\n", ended.format(""))
    }
}

fn block(statement: &str) -> String {
    format!("BEGIN\n  {statement};\nEND;")
}

/// The name that Oracle keeps for one that is typed without quotes.
fn folded(name: &str) -> String {
    if name.contains(char::is_uppercase) { name.into() } else { name.to_uppercase() }
}
