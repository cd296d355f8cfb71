//! The SQL of MySQL and MariaDB.

use annals_core::config::Capture;
use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::source::identity::{Incarnation, Storage};
use annals_core::value::ColumnType::{self, *};
use annals_core::value::time::Time;
use chrono::TimeDelta;
use itertools::Itertools;

use super::{activity, add_shown, definition, incarnation};
use crate::listed::Listed;
use crate::sql::dialect::{Dialect, SnapshotFlaw, SnapshotTransaction, Triggers, Zone};
use crate::sql::server::Server;
use crate::sql::watermark::Activity;
use crate::sql::{Database, DbColumn, TextRow, Types, window, zone_at};

/// The ODBC driver takes an instant for a local time, hides a zero date, and cuts a float to six digits.
const ODBC_TYPES: &Types = &[
    ("date", Date, "CAST({} AS CHAR)"),
    ("datetime", Timestamp, "CAST({} AS CHAR)"),
    ("timestamp", TimestampTz, "CAST({} AS CHAR)"),
    ("time", Text, "CAST({} AS CHAR)"),
    ("float", Float, "{} + 0e0"),
    ("bit", Integer { bits: 64, signed: false }, "CAST({} AS UNSIGNED)"),
    ("tinyint", Integer { bits: 8, signed: true }, "CAST({} AS SIGNED)"),
    ("year", Integer { bits: 16, signed: true }, "CAST({} AS SIGNED)"),
    ("json", Json, "CAST({} AS CHAR)"),
    ("uuid", Uuid, "CAST({} AS CHAR)"),
];

pub(crate) struct MySqlSql;

impl Dialect for MySqlSql {
    fn grammar(&self) -> &'static dyn sqlparser::dialect::Dialect {
        &sqlparser::dialect::MySqlDialect {}
    }

    fn ident(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    /// In hex, which no sql_mode reads another way.
    fn literal(&self, text: &str) -> String {
        format!("_utf8mb4 X'{:02x}'", text.bytes().format(""))
    }

    fn schemas_are_databases(&self) -> bool {
        true
    }

    fn prepare(&self, database: &mut dyn Database, server: &Server, access: Access) -> Result<Option<SnapshotFlaw>> {
        // The writer must not wait on, or lock, rows that its statement does not change.
        let session = if access == Access::Read { "REPEATABLE READ, READ ONLY" } else { "READ COMMITTED" };
        database.texts(&format!("SET SESSION TRANSACTION ISOLATION LEVEL {session}"))?;
        let settings = format!(
            "SET autocommit = 1, time_zone = '+00:00', net_write_timeout = 3600, sql_select_limit = 18446744073709551615,
                 lock_wait_timeout = {}",
            (server.statement_timeout.as_secs() + 1).min(31_536_000)
        );
        database.texts(&settings).map(|_| None)
    }

    fn snapshot_transaction(&self) -> SnapshotTransaction {
        SnapshotTransaction {
            by_client: false,
            statements: &["START TRANSACTION WITH CONSISTENT SNAPSHOT"],
            writing: &["BEGIN"],
        }
    }

    fn incarnation(&self, database: &mut dyn Database) -> Result<Incarnation> {
        incarnation::look(database)
    }

    fn storage(&self, database: &mut dyn Database, table: Option<&Listed>, _: &str) -> Result<Storage> {
        table.map_or(Ok(Storage::default()), |table| incarnation::storage(database, table))
    }

    /// The binlog's reader follows cascades itself, so this is for triggers.
    fn blind_spot(&self, database: &mut dyn Database, table: &Listed, _: Capture) -> Result<Option<String>> {
        Ok(match definition::cascades(database, &table.schema, &table.name)?.as_deref() {
            None => Some("this user cannot see its foreign keys, whose cascades fire no trigger".into()),
            Some([cascade, ..]) => Some(format!("the cascades of the foreign key {} fire no trigger", cascade.name)),
            Some([]) => None,
        })
    }

    fn cascades(&self, database: &mut dyn Database, table: &Listed) -> Result<Option<Vec<TextRow>>> {
        let row = |definition::Cascade { schema, parent, on_update, .. }| {
            TextRow([schema, parent, u8::from(on_update).to_string()].map(Some).into())
        };
        Ok(definition::cascades(database, &table.schema, &table.name)?.map(|all| all.into_iter().map(row).collect()))
    }

    fn json_texts(&self, database: &mut dyn Database, table: &Listed, columns: &[DbColumn]) -> Result<Vec<String>> {
        match columns.iter().any(|column| column.declared.contains("text")) {
            true => definition::json_texts(database, &table.schema, &table.name),
            false => Ok(vec![]),
        }
    }

    fn clock(&self, database: &mut dyn Database) -> Result<Time> {
        database.time_of(&format!("SELECT {}", self.now_micros()))
    }

    fn activity(&self, database: &mut dyn Database) -> Result<Activity> {
        activity::look(database)
    }

    /// The system's zone has only an abbreviation.
    fn zone(&self, database: &mut dyn Database) -> Result<Zone> {
        let zone = database.one(
            "SELECT @@global.time_zone, TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', @@global.time_zone))",
        )?;
        let offset = TimeDelta::minutes(zone.text(1).parse().unwrap_or_default());
        let is_fixed_hours = zone.text(0).ends_with(":00");
        let name = if is_fixed_hours { format!("Etc/GMT{:+}", -offset.num_hours()) } else { zone.text(0).into() };
        Ok(name.parse().map_or_else(|_| zone_at(offset), Zone::Named))
    }

    fn tables_sql(&self) -> Option<&'static str> {
        Some("SELECT table_schema, table_name, table_schema <=> DATABASE(), table_type = 'VIEW' FROM information_schema.tables
         WHERE table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') AND table_type <> 'SEQUENCE'")
    }

    fn keys_sql(&self, table: &Listed) -> Option<String> {
        let (schema, name) = (self.literal(&table.schema), self.literal(&table.name));
        let parts = format!(
            "information_schema.statistics WHERE table_schema = {schema} AND table_name = {name} AND non_unique = 0"
        );
        Some(format!(
            "SELECT index_name, column_name, index_name = 'PRIMARY'
             FROM (SELECT index_name, column_name, seq_in_index FROM {parts}) parts
             JOIN (SELECT index_name AS name, COUNT(*) AS width, MAX(nullable = 'YES' OR column_name IS NULL) AS unfit
                   FROM {parts} GROUP BY index_name) whole ON name = index_name
             WHERE NOT unfit ORDER BY index_name <> 'PRIMARY', width, index_name, seq_in_index"
        ))
    }

    fn retype(
        &self,
        database: &mut dyn Database,
        table: Option<&Listed>,
        from: &str,
        columns: &mut [DbColumn],
    ) -> Result<()> {
        let shown =
            table.map(|_| database.texts(&format!("SHOW FULL COLUMNS FROM {from}"))).transpose()?.unwrap_or_default();
        for column in columns {
            // Of a query's column only the driver's word is known, and it has one for both kinds of timestamp.
            let row = shown.iter().find(|row| row.text(0) == column.source.name);
            let reported = column.source.column_type.to_string().replace("TIMESTAMP", "datetime");
            column.declared = row.map_or(reported, |row| row.text(1).into());
            column.retype_by(ODBC_TYPES);
            // With its leading zeros, a number would be taken for text.
            if column.declared.ends_with("zerofill") {
                column.read += " + 0";
            }
            match row {
                Some(row) => add_shown(column, row),
                None => column.declared.clear(),
            }
        }
        Ok(())
    }

    fn modified_since(&self, column: &DbColumn, since: Time, undated: bool) -> String {
        let (timestamp, recent) =
            (self.ident(&column.source.name), window::modified_since(self, column, since, undated));
        // A zero date is no time.
        match column.source.column_type {
            TimestampTz if undated => format!("({recent} OR {timestamp} < '1970-01-01 00:00:01')"),
            Timestamp | Date if undated => format!("({recent} OR {timestamp} < '0001-01-01')"),
            _ => recent,
        }
    }

    fn image(&self, columns: &[&DbColumn]) -> Option<String> {
        let part = |column: &&DbColumn| {
            let widened = if column.source.column_type == ColumnType::Float { " + 0e0" } else { "" };
            format!("IFNULL(SHA2(CAST({}{widened} AS BINARY), 224), '')", column.read)
        };
        Some(format!("SHA2(CONCAT_WS(',', {}), 224)", columns.iter().map(part).join(", ")))
    }

    /// An enum sorts by its number, and compares by its text.
    fn bound_of(&self, column: &DbColumn) -> Option<String> {
        let name = self.ident(&column.source.name);
        match column.source.column_type {
            _ if ["enum", "set", "bit"].iter().any(|kind| column.declared.starts_with(kind)) => None,
            Blob => Some(format!("HEX({name})")),
            Float | Double | Json => None,
            _ => Some(format!("CAST({name} AS CHAR)")),
        }
    }

    fn bound_literal(&self, column: &DbColumn, text: &str) -> String {
        match column.source.column_type {
            Blob => format!("UNHEX({})", self.literal(text)),
            _ => self.value_literal(column, text),
        }
    }

    fn one_row_after(&self, rows: u64) -> String {
        format!("LIMIT 1 OFFSET {rows}")
    }

    /// A server that is too old to skip takes the words for comments, and waits.
    fn lock_clause(&self) -> &'static str {
        "FOR UPDATE /*!80001 SKIP LOCKED */ /*M!100600 SKIP LOCKED */"
    }

    fn triggers(&self) -> Option<&'static dyn Triggers> {
        Some(&Self)
    }

    fn script(&self, statements: &[String]) -> String {
        format!("DELIMITER //\n{}DELIMITER ;\n", statements.iter().map(|statement| format!("{statement}//\n")).join(""))
    }
}
