//! SQL Server's SQL, for 2016 SP2 and later.

pub(crate) mod cdc;
mod change_table;
pub(crate) mod export;
mod triggers;

use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::source::identity::{Identity, Incarnation, Storage};
use annals_core::value::ColumnType::{self, *};
use annals_core::value::time::Time;
use chrono::NaiveDateTime;
use itertools::Itertools;

use crate::listed::Listed;
use crate::sql::dialect::{Dialect, SnapshotFlaw, SnapshotTransaction, Triggers, Zone};
use crate::sql::history_log::Collector;
use crate::sql::server::Server;
use crate::sql::watermark::Activity;
use crate::sql::{Database, DbColumn, Types, zone_at};

const CLOCKS: &str = "SELECT SYSUTCDATETIME(), SYSDATETIME()";
const NO_SNAPSHOTS: &str = "the database does not allow snapshot isolation, so two reads may not agree. Allow it with: \
                            ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON";
const HIDDEN: &str = "this login cannot see open transactions, so each run looks at every row for late commits. \
                      Let it with: GRANT VIEW SERVER STATE TO <login>";
/// What a `rowversion` is in every copy of its table.
const ROW_VERSION: &str = "binary(8)";

/// The types that its driver has codes of its own for.
const TYPES: &Types = &[
    ("timestamp", ColumnType::BIGINT, "CAST({} AS bigint)"),
    ("time", Time, "CAST({} AS varchar(16))"),
    ("datetimeoffset", TimestampTz, "CAST({} AS varchar(34))"),
    ("xml, hierarchyid, geography, geometry", Text, "CAST({} AS nvarchar(max))"),
    ("json", Json, "CAST({} AS nvarchar(max))"),
];

pub(crate) struct SqlServer;

impl Dialect for SqlServer {
    fn grammar(&self) -> &'static dyn sqlparser::dialect::Dialect {
        &sqlparser::dialect::MsSqlDialect {}
    }

    /// sqlcmd takes double quotes for a string.
    fn ident(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn literal(&self, text: &str) -> String {
        format!("N'{}'", text.replace('\'', "''"))
    }

    /// On Azure, `DB_ID()` may not be the id that `sys.databases` has.
    fn prepare(&self, database: &mut dyn Database, server: &Server, access: Access) -> Result<Option<SnapshotFlaw>> {
        let facts = database.one(
            "SELECT snapshot_isolation_state, is_read_committed_snapshot_on, is_read_only FROM sys.databases WHERE name = DB_NAME()",
        )?;
        let (has_snapshots, stands_still) = (facts.is_true(0), facts.is_true(1) || facts.is_true(2));
        let level = if has_snapshots {
            Some("SNAPSHOT")
        } else {
            (server.lock_tables && !stands_still).then_some("SERIALIZABLE")
        };
        if let Some(level) = level
            && access == Access::Read
        {
            database.texts(&format!("SET TRANSACTION ISOLATION LEVEL {level}"))?;
        }
        Ok((!has_snapshots)
            .then_some(SnapshotFlaw { why: NO_SNAPSHOTS, tears_reads: level.is_none() && !stands_still }))
    }

    fn snapshot_transaction(&self) -> SnapshotTransaction {
        SnapshotTransaction { by_client: true, statements: &[], writing: &[] }
    }

    /// Each start makes `tempdb` anew, and each restore a new recovery fork.
    fn incarnation(&self, database: &mut dyn Database) -> Result<Incarnation> {
        let names = database.one_if_allowed(
            "SELECT @@SERVERNAME, DB_NAME(), (SELECT create_date FROM sys.databases WHERE name = 'tempdb')",
        )?;
        let fork = database.one_if_allowed(
            "SELECT CAST(recovery_fork_guid AS varchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID()",
        )?;
        let [server, database, instance] = [0, 1, 2].map(|at| names.text(at).into());
        let identity = Identity { server, database, instance, ..Identity::default() };
        Ok(Incarnation { identity, timeline: fork.text(0).into(), ..Incarnation::default() })
    }

    /// A partition switch leaves no changes and fires no trigger, but gives the table other partitions.
    fn storage(&self, database: &mut dyn Database, table: Option<&Listed>, from: &str) -> Result<Storage> {
        let partitions = format!(
            "SELECT object_id, hobt_id FROM sys.partitions WHERE object_id = {} AND index_id IN (0, 1) ORDER BY partition_number",
            self.object_id(from)
        );
        let partitions = table.map(|_| database.texts(&partitions)).transpose()?.unwrap_or_default();
        let version = partitions.iter().map(|row| format!("{} {}", row.text(0), row.text(1))).join(",");
        Ok(Storage { version, ..Storage::default() })
    }

    fn cascades_sql(&self, table: &Listed) -> Option<String> {
        Some(format!(
            "SELECT s.name, o.name, CASE WHEN k.update_referential_action <> 0 THEN 1 ELSE 0 END
             FROM sys.foreign_keys k JOIN sys.objects o ON o.object_id = k.referenced_object_id JOIN sys.schemas s ON s.schema_id = o.schema_id
             WHERE k.parent_object_id = {} AND k.delete_referential_action + k.update_referential_action <> 0",
            self.object_id(&self.qualified(&table.schema, &table.name))
        ))
    }

    fn clock(&self, database: &mut dyn Database) -> Result<Time> {
        database.time_of(CLOCKS)
    }

    /// A start is in local time, which repeats an hour each autumn. So every transaction counts as undated.
    fn activity(&self, database: &mut dyn Database) -> Result<Activity> {
        let activity = Activity { clock: database.clock()?, ..Activity::default() };
        if !database.one("SELECT HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE')")?.is_true(0) {
            return Ok(activity.unseen(HIDDEN));
        }
        let open = database.texts(
            "SELECT t.transaction_id, t.session_id
             FROM (SELECT transaction_id, session_id FROM sys.dm_tran_session_transactions
                   UNION SELECT transaction_id, session_id FROM sys.dm_exec_requests WHERE transaction_id <> 0) t
             JOIN sys.dm_exec_sessions s ON s.session_id = t.session_id
             WHERE s.is_user_process = 1 AND s.session_id <> @@SPID
               AND (s.database_id = DB_ID() OR t.transaction_id IN (
                   SELECT transaction_id FROM sys.dm_tran_database_transactions WHERE database_id = DB_ID()))",
        )?;
        let undated =
            open.iter().map(|row| (row.text(0).into(), format!("the open transaction of session {}", row.text(1))));
        Ok(Activity { undated: undated.collect(), ..activity })
    }

    fn zone(&self, database: &mut dyn Database) -> Result<Zone> {
        database.offset_by(CLOCKS).map(zone_at)
    }

    fn tables_sql(&self) -> Option<&'static str> {
        Some(
            "SELECT s.name, o.name, CASE WHEN OBJECT_ID(QUOTENAME(o.name)) = o.object_id THEN 1 ELSE 0 END,
                    CASE WHEN o.type = 'V' THEN 1 ELSE 0 END
             FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id
             WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0",
        )
    }

    fn keys_sql(&self, table: &Listed) -> Option<String> {
        let parts = "sys.index_columns p JOIN sys.columns c ON c.object_id = p.object_id AND c.column_id = p.column_id";
        let of_index = "p.object_id = i.object_id AND p.index_id = i.index_id AND p.key_ordinal > 0";
        Some(format!(
            "SELECT i.index_id, c.name, i.is_primary_key FROM sys.indexes i, {parts}
             WHERE i.object_id = {} AND {of_index} AND i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0
               AND NOT EXISTS (SELECT 1 FROM {parts} WHERE {of_index} AND c.is_nullable = 1)
             ORDER BY i.is_primary_key DESC, i.index_id, p.key_ordinal",
            self.object_id(&self.qualified(&table.schema, &table.name))
        ))
    }

    fn retype(
        &self,
        database: &mut dyn Database,
        _: Option<&Listed>,
        from: &str,
        columns: &mut [DbColumn],
    ) -> Result<()> {
        let declared = database.texts(&format!(
            "SELECT system_type_name FROM sys.dm_exec_describe_first_result_set({}, NULL, 0) ORDER BY column_ordinal",
            self.literal(&format!("SELECT * FROM {from}"))
        ))?;
        for (column, row) in columns.iter_mut().zip(&declared) {
            column.declared = row.text(0).into();
            column.retype_by(TYPES);
            column.source.untyped |= matches!(row.text(0), "time(7)" | "datetimeoffset(7)");
            if column.declared == "timestamp" {
                (column.declared, column.is_auto_updated) = (ROW_VERSION.into(), true);
            }
        }
        Ok(())
    }

    /// As a `datetime`, the text would be read by the login's language.
    fn moment(&self, at: NaiveDateTime, column_type: ColumnType) -> String {
        match column_type {
            Date => format!("CAST('{}' AS date)", at.date()),
            TimestampTz => format!("CAST('{at} +00:00' AS datetimeoffset)"),
            _ => format!("CAST('{at}' AS datetime2)"),
        }
    }

    /// The server tells every login which row versions are not committed yet.
    fn highest_sql(&self, column: &DbColumn, from: &str) -> String {
        match column.is_auto_updated {
            true => "SELECT CAST(MIN_ACTIVE_ROWVERSION() AS bigint) - 1".into(),
            false => format!("SELECT max({}) FROM {from}", column.read),
        }
    }

    fn ordinal(&self, number: i128, column: &DbColumn) -> String {
        if column.is_auto_updated { format!("0x{number:016X}") } else { number.to_string() }
    }

    fn has_row_values(&self) -> bool {
        false
    }

    fn triggers(&self) -> Option<&'static dyn Triggers> {
        Some(&Self)
    }

    fn statement_log(&self, name: &str, _schemas: &[&str]) -> Option<Vec<String>> {
        let collector = Collector::new(name, |part| self.ident(part));
        let Collector { log, seen, procedure } = &collector;
        // The cache is the whole server's. Another database's statement is wanted only if it names this one.
        let cache = "(SELECT CONCAT(CONVERT(varchar(130), q.plan_handle, 1), '/', q.statement_start_offset, '/', q.plan_generation_num) AS statement_id,
          q.execution_count AS executions, q.last_execution_time AS exec_time, one.sql_fulltext,
          CASE WHEN UPPER(one.sql_fulltext) LIKE 'INSERT%' THEN 'INSERT' WHEN UPPER(one.sql_fulltext) LIKE 'UPDATE%' THEN 'UPDATE'
               WHEN UPPER(one.sql_fulltext) LIKE 'DELETE%' THEN 'DELETE' WHEN UPPER(one.sql_fulltext) LIKE 'MERGE%' THEN 'MERGE' ELSE 'WITH' END AS command_type
   FROM sys.dm_exec_query_stats q
   CROSS APPLY sys.dm_exec_sql_text(q.sql_handle) batch
   CROSS APPLY (SELECT SUBSTRING(batch.text, q.statement_start_offset / 2 + 1,
                       (CASE q.statement_end_offset WHEN -1 THEN DATALENGTH(batch.text) ELSE q.statement_end_offset END
                        - q.statement_start_offset) / 2 + 1) AS sql_fulltext) one
   CROSS APPLY sys.dm_exec_plan_attributes(q.plan_handle) context
   WHERE UPPER(LEFT(one.sql_fulltext, 4)) IN ('INSE', 'UPDA', 'DELE', 'MERG', 'WITH') AND context.attribute = 'dbid'
     AND (CAST(context.value AS int) = DB_ID() OR CHARINDEX(CONCAT(DB_NAME(), '.'), REPLACE(one.sql_fulltext, ']', '')) > 0))";
        let body = collector.steps(cache, &self.literal(&name.to_uppercase())).join(";\n  ");
        let job = format!("@job_name = {}", self.literal(&format!("fill {name}")));
        Some(vec![
            format!(
                "CREATE TABLE {log} (fino_id bigint IDENTITY(1, 1) PRIMARY KEY, sql_fulltext nvarchar(max), exec_time datetime, command_type varchar(20))"
            ),
            format!(
                "CREATE TABLE {seen} (statement_id varchar(200), executions bigint, fresh int, PRIMARY KEY (statement_id, executions))"
            ),
            format!(
                "CREATE PROCEDURE {procedure} AS BEGIN\n  SET XACT_ABORT ON;\n  BEGIN TRANSACTION;\n  {body};\n  COMMIT;\nEND"
            ),
            format!(
                "DECLARE @database sysname = DB_NAME();\nEXEC msdb.dbo.sp_add_job {job};\n\
                 EXEC msdb.dbo.sp_add_jobstep {job}, @step_name = N'fill', @database_name = @database, @command = {};\n\
                 EXEC msdb.dbo.sp_add_jobschedule {job}, @name = N'every minute', @freq_type = 4, @freq_interval = 1, @freq_subday_type = 4, @freq_subday_interval = 1;\n\
                 EXEC msdb.dbo.sp_add_jobserver {job}",
                self.literal(&format!("EXEC {procedure}"))
            ),
        ])
    }

    fn script(&self, statements: &[String]) -> String {
        statements.iter().map(|statement| format!("{statement}\nGO\n")).join("")
    }
}

impl SqlServer {
    fn object_id(&self, quoted: &str) -> String {
        format!("OBJECT_ID({})", self.literal(quoted))
    }
}
