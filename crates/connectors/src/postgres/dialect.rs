//! Postgres's SQL.

use annals_core::config::Capture;
use annals_core::error::{Error, Result};
use annals_core::source::identity::{Incarnation, Storage};
use annals_core::time;
use annals_core::value::ColumnType::*;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::{activity, incarnation};
use crate::listed::Listed;
use crate::sql::dialect::{Dialect, SnapshotTransaction, Triggers, Zone};
use crate::sql::server::Server;
use crate::sql::watermark::Activity;
use crate::sql::{Database, DbColumn, Types};

/// The ODBC driver takes an instant for a local time, and infinity for the year 9999.
const ODBC_TYPES: &Types = &[
    ("bool", Boolean, "{}::text"),
    ("oid", Integer { bits: 64, signed: true }, "{}::int8"),
    ("date", Date, "{}::text"),
    ("time", Time, "{}::text"),
    ("timestamp", Timestamp, "{}::text"),
    ("timestamptz", TimestampTz, "{}::text"),
    ("timetz, interval", Text, "{}::text"),
    ("money", Numeric, "{}::numeric::text"),
    ("json, jsonb", Json, "{}::text"),
    ("uuid", Uuid, "{}::text"),
];

pub(crate) struct PostgresSql;

impl PostgresSql {
    pub(super) fn regclass(&self, table: &Listed) -> String {
        format!("{}::regclass", self.literal(&self.qualified(&table.schema, &table.name)))
    }
}

/// The tables whose ids a query gives, and their partitions and heirs, as a relation of `root` and `relid`. Unlike
/// `pg_partition_tree`, it locks none of them.
pub(super) fn descendants(roots: &str) -> String {
    format!(
        "(WITH RECURSIVE tree(root, relid) AS (
              SELECT id, id FROM ({roots}) roots(id) UNION SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = relid)
          SELECT * FROM tree) descendants"
    )
}

impl Dialect for PostgresSql {
    fn grammar(&self) -> &'static dyn sqlparser::dialect::Dialect {
        &sqlparser::dialect::PostgreSqlDialect {}
    }

    fn literal(&self, text: &str) -> String {
        format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
    }

    /// A role's own settings must not change how a value is written. The server ends a wait that annals has left. With
    /// `row_security` off, a query fails where a policy would hide rows from it.
    fn transaction_settings(&self, server: &Server) -> String {
        format!(
            "SET LOCAL IntervalStyle = postgres; SET LOCAL bytea_output = hex; SET LOCAL TimeZone = 'UTC';
             SET LOCAL extra_float_digits = 3; SET LOCAL lock_timeout = {}; SET LOCAL row_security = {}",
            (server.statement_timeout.as_millis() + 1000).min(i32::MAX as u128),
            server.row_security
        )
    }

    fn snapshot_transaction(&self) -> SnapshotTransaction {
        SnapshotTransaction {
            by_client: false,
            statements: &["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"],
            writing: &["BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"],
        }
    }

    fn snapshot_is_stale(&self, database: &mut dyn Database, from: &str) -> Result<bool> {
        incarnation::snapshot_is_stale(database, from)
    }

    /// LOCK is one of the few statements that take no snapshot. It needs a right to the whole table.
    fn pin(&self, database: &mut dyn Database, tables: &[&Listed]) -> Result<()> {
        let lockable = tables.iter().filter(|table| !table.is_restricted);
        match lockable.map(|table| self.qualified(&table.schema, &table.name)).join(", ") {
            names if names.is_empty() => Ok(()),
            names => database.texts(&format!("LOCK TABLE {names} IN ACCESS SHARE MODE")).map(drop),
        }
    }

    fn incarnation(&self, database: &mut dyn Database) -> Result<Incarnation> {
        incarnation::look(database)
    }

    fn storage(&self, database: &mut dyn Database, _: Option<&Listed>, _: &str) -> Result<Storage> {
        incarnation::storage(database)
    }

    /// Both see every row, so neither can keep to what row security shows.
    fn blind_spot(&self, database: &mut dyn Database, table: &Listed, capture: Capture) -> Result<Option<String>> {
        let id = self.regclass(table);
        let is_unseen = match capture {
            Capture::Log => "relkind <> 'p' AND (relkind = 'f' OR relpersistence = 'u')",
            _ => "relkind = 'f' OR (relid <> root AND NOT relispartition)",
        };
        let facts = database.one(&format!(
            "SELECT row_security_active({id}),
                    (SELECT min(relname::text) FROM {} JOIN pg_class ON oid = relid WHERE {is_unseen})",
            descendants(&format!("SELECT {id}::oid"))
        ))?;
        if facts.is_true(0) {
            return Err(Error::refused(format!(
                "row security hides rows from this role, and {capture} capture would show them"
            ))
            .with_hint(
                "run ALTER ROLE <user> BYPASSRLS, or set row_security = true and use snapshot or timestamp capture",
            ));
        }
        Ok(Some(facts.text(1)).filter(|name| !name.is_empty()).map(|name| match capture {
            Capture::Log => {
                format!("its partition {name} is unlogged or foreign, so that its changes are not in the WAL")
            }
            _ => format!("changes to {name}, which is a part of it, fire none of its triggers"),
        }))
    }

    /// A partition's rows, and an heir's, are written under either name.
    fn cascades_sql(&self, table: &Listed) -> Option<String> {
        Some(format!(
            "SELECT nspname, relname, on_update::int, on_insert::int
             FROM (SELECT confrelid, confupdtype NOT IN ('a', 'r'), false FROM pg_constraint
                   WHERE conrelid = {id} AND contype = 'f' AND (confupdtype NOT IN ('a', 'r') OR confdeltype NOT IN ('a', 'r'))
                   UNION SELECT inhrelid, true, true FROM pg_inherits WHERE inhparent = {id}
                   UNION SELECT inhparent, true, true FROM pg_inherits WHERE inhrelid = {id}) related(id, on_update, on_insert)
             JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace",
            id = self.regclass(table)
        ))
    }

    fn clock(&self, database: &mut dyn Database) -> Result<Time> {
        database.time_of(&format!("SELECT {}", self.now_micros()))
    }

    fn activity(&self, database: &mut dyn Database) -> Result<Activity> {
        activity::look(database)
    }

    /// The client sets its own session's zone, which hides the server's. Only a superuser may read the config files,
    /// and UTC there may just be what the command line overrides. The log's zone is a hint and no more.
    fn zone(&self, database: &mut dyn Database) -> Result<Zone> {
        let facts = database.one(
            "SELECT (SELECT substr(setting, 10) FROM pg_db_role_setting, unnest(setconfig) setting
                     WHERE setrole = 0 AND setting ILIKE 'timezone=%'
                       AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
                     ORDER BY setdatabase DESC LIMIT 1),
                    current_setting('log_timezone'), has_table_privilege('pg_catalog.pg_file_settings', 'SELECT')",
        )?;
        let in_files = "SELECT setting FROM pg_file_settings WHERE lower(name) = 'timezone' ORDER BY seqno";
        let in_files = facts.is_true(2).then(|| database.one_if_allowed(in_files)).transpose()?;
        let unless_utc = |name: &str| name.parse().ok().filter(|zone| !time::is_utc(*zone));
        let named = facts.text(0).parse().ok().or_else(|| unless_utc(in_files?.text(0)));
        Ok(named.map_or_else(|| Zone::Guessed(unless_utc(facts.text(1)).map(|zone| zone.to_string())), Zone::Named))
    }

    fn tables_sql(&self) -> Option<&'static str> {
        Some(
            "SELECT nspname, relname, pg_table_is_visible(c.oid), relkind IN ('v', 'm') OR relispartition,
                relkind IN ('m', 'f') OR NOT has_table_privilege(c.oid, 'SELECT'), relispartition
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
           AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')",
        )
    }

    fn keys_sql(&self, table: &Listed) -> Option<String> {
        Some(format!(
            "SELECT indexrelid, attname, indisprimary
             FROM pg_index, unnest(indkey) WITH ORDINALITY k(number, place), pg_attribute
             WHERE indrelid = {} AND attrelid = indrelid AND attnum = number AND place <= indnkeyatts
               AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
               AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey) AND NOT attnotnull)
             ORDER BY indisprimary DESC, indnkeyatts, indexrelid, place",
            self.regclass(table)
        ))
    }

    fn retype(
        &self,
        database: &mut dyn Database,
        _: Option<&Listed>,
        from: &str,
        columns: &mut [DbColumn],
    ) -> Result<()> {
        let name_of = |column: &DbColumn| {
            format!(
                "(SELECT b.typname FROM pg_type t JOIN pg_type b ON b.oid IN (t.oid, t.typbasetype) AND b.typtype <> 'd'
                  WHERE t.oid = pg_typeof(nothing.{}))",
                column.read
            )
        };
        let names = database.one(&format!(
            "SELECT {} FROM (SELECT 1) one LEFT JOIN (SELECT * FROM {from} LIMIT 0) nothing ON false",
            columns.iter().map(name_of).join(", ")
        ))?;
        for (at, column) in columns.iter_mut().enumerate() {
            column.declared = names.text(at).into();
            // The driver makes up these digits for a numeric that has none, and takes one of over 38 for a BIGINT.
            let is_bare =
                matches!(column.source.column_type, Decimal { precision: 28, scale: 6 } | Integer { .. } | Text);
            if column.declared == "numeric" && is_bare {
                (column.source.column_type, column.source.untyped) = (Numeric, false);
                column.read += "::text";
            }
            column.retype_by(ODBC_TYPES);
        }
        Ok(())
    }

    /// By the form that is read, since a type that is read as text may have no equality.
    fn has_key(&self, columns: &[&DbColumn], keys: &[Vec<String>]) -> String {
        let compared =
            |column: &&DbColumn| if column.unknown { column.read.clone() } else { self.ident(&column.source.name) };
        let keys =
            keys.iter().map(|key| format!("({})", key.iter().map(|part| self.literal(part)).join(", "))).join(", ");
        format!("({}) IN ({keys})", columns.iter().map(compared).join(", "))
    }

    /// Every type takes its own text.
    fn bound_of(&self, column: &DbColumn) -> Option<String> {
        (!column.unknown && column.source.column_type != Json)
            .then(|| format!("{}::text", self.ident(&column.source.name)))
    }

    fn bound_literal(&self, _: &DbColumn, text: &str) -> String {
        self.literal(text)
    }

    /// No publication takes an unlogged table, so it cannot break a subscriber that lacks it.
    fn create_local_table(&self) -> &'static str {
        "CREATE UNLOGGED TABLE"
    }

    fn image(&self, columns: &[&DbColumn]) -> Option<String> {
        let row = columns.iter().map(|column| self.ident(&column.source.name)).join(", ");
        Some(format!("encode(sha256(convert_to(ROW({row})::text, 'UTF8')), 'base64')"))
    }

    fn triggers(&self) -> Option<&'static dyn Triggers> {
        Some(&Self)
    }
}
