//! SQLite's SQL.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use annals_core::error::Result;
use annals_core::source::identity::{Identity, Incarnation, Storage};
use annals_core::sql::ident;
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::types::suggested_type;
use super::writer;
use crate::listed::Listed;
use crate::sql::dialect::{Dialect, SnapshotTransaction, Triggers};
use crate::sql::watermark::Activity;
use crate::sql::window::earliest_local;
use crate::sql::{Database, DbColumn, QUERY_ALIAS};

pub(crate) struct SqliteSql;

fn file_of(database: &mut dyn Database) -> Result<PathBuf> {
    Ok(database.one("SELECT file FROM pragma_database_list WHERE name = 'main'")?.text(0).into())
}

/// The file's inode and when that was made, since an inode's number is used again.
fn instance_of(file: &Path) -> Option<String> {
    let metadata = file.metadata().ok()?;
    let made = metadata.created().ok().and_then(|made| made.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    Some(format!("{inode} {}", made.as_nanos()))
}

impl Dialect for SqliteSql {
    fn grammar(&self) -> &'static dyn sqlparser::dialect::Dialect {
        &sqlparser::dialect::SQLiteDialect {}
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''").replace('\0', "' || char(0) || '"))
    }

    /// The view starts with the first read of the file. A reader cannot become a writer once another has written.
    fn snapshot_transaction(&self) -> SnapshotTransaction {
        SnapshotTransaction {
            by_client: false,
            statements: &["BEGIN", "SELECT count(*) FROM sqlite_schema"],
            writing: &["BEGIN IMMEDIATE"],
        }
    }

    fn incarnation(&self, database: &mut dyn Database) -> Result<Incarnation> {
        let file = file_of(database)?;
        let (address, instance) = (format!("sqlite://{}", file.display()), instance_of(&file).unwrap_or_default());
        Ok(Incarnation { identity: Identity { address, instance, ..Identity::default() }, ..Incarnation::default() })
    }

    fn storage(&self, database: &mut dyn Database, table: Option<&Listed>, _: &str) -> Result<Storage> {
        let Some(table) = table else { return Ok(Storage::default()) };
        let name = self.literal(&table.name);
        let entry = database.one(&format!("SELECT rowid || ' ' || sql FROM sqlite_schema WHERE name = {name}"))?;
        Ok(Storage { version: entry.text(0).into(), ..Storage::default() })
    }

    fn clock(&self, database: &mut dyn Database) -> Result<Time> {
        database.time_of(&format!("SELECT {}", self.now_micros()))
    }

    fn activity(&self, database: &mut dyn Database) -> Result<Activity> {
        let clock = database.clock()?;
        let undated = writer::holder(&file_of(database)?).map(|who| ("writer".into(), who)).into_iter().collect();
        Ok(Activity { clock, undated, ..Activity::default() })
    }

    fn tables_sql(&self) -> Option<&'static str> {
        Some(
            "SELECT 'main', name, 1, type = 'view' FROM pragma_table_list
         WHERE schema = 'main' AND type <> 'shadow' AND name NOT GLOB 'sqlite_*'",
        )
    }

    fn keys_sql(&self, table: &Listed) -> Option<String> {
        Some(format!(
            "SELECT '' AS key, name, 1, pk AS place FROM pragma_table_info({name}) WHERE pk > 0
             UNION ALL
             SELECT i.name, p.name, 0, p.seqno FROM pragma_index_list({name}) i, pragma_index_info(i.name) p
             WHERE i.\"unique\" AND NOT i.partial AND NOT EXISTS (
                 SELECT 1 FROM pragma_index_info(i.name) p LEFT JOIN pragma_table_info({name}) c USING (cid) WHERE c.\"notnull\" IS NOT 1)
             ORDER BY key, place",
            name = self.literal(&table.name)
        ))
    }

    fn cascades_sql(&self, table: &Listed) -> Option<String> {
        Some(format!(
            "SELECT {}, \"table\", on_update NOT IN ('NO ACTION', 'RESTRICT') FROM pragma_foreign_key_list({})
             WHERE on_update NOT IN ('NO ACTION', 'RESTRICT') OR on_delete NOT IN ('NO ACTION', 'RESTRICT')",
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
        let sql = table.map(|table| {
            format!("SELECT name, type FROM pragma_table_xinfo({}) WHERE hidden <> 1", self.literal(&table.name))
        });
        let declared = sql.map(|sql| database.texts(&sql)).transpose()?.unwrap_or_default();
        for (at, DbColumn { source, declared: own, read, unknown, .. }) in columns.iter_mut().enumerate() {
            // The driver cuts a name at its last dot, and SQLite takes a bare name that it does not know for text.
            match declared.get(at) {
                Some(row) => {
                    (source.name, *read) = (row.text(0).into(), ident(row.text(0)));
                    (*own, source.column_type) = (row.text(1).into(), suggested_type(row.text(1)));
                }
                None => *read = format!("{QUERY_ALIAS}.{read}"),
            }
            (source.untyped, *unknown) = (!matches!(source.column_type, ColumnType::Text | ColumnType::Blob), false);
            if source.column_type != ColumnType::Blob {
                // The driver gives a real only 15 digits.
                let formatted = |digits| format!("printf('%!.{digits}g', {read})");
                let [short, longer] = [15, 16].map(|digits| format!("CAST({} AS REAL) = {read}", formatted(digits)));
                *read = format!(
                    "CASE WHEN typeof({read}) <> 'real' OR {short} THEN {read} WHEN {longer} THEN {} ELSE {} END",
                    formatted(16),
                    formatted(17)
                );
            }
        }
        Ok(())
    }

    fn modified_since(&self, column: &DbColumn, since: Time, undated: bool) -> String {
        let (timestamp, seconds) = (ident(&column.source.name), since.timestamp());
        // SQLite reads zone-less text as UTC, and text with a zone as what it says.
        let local = earliest_local(since).and_utc().timestamp();
        // The magnitudes are those of `compare::dating`: Julian days, then seconds, milliseconds and microseconds.
        format!(
            "coalesce(CASE WHEN typeof({timestamp}) = 'text' THEN
                CASE WHEN {timestamp} GLOB '[0-9][0-9][0-9][0-9]-*'
                     THEN unixepoch({timestamp}) + iif(length({timestamp}) <= 10, 86400, iif(length({timestamp}) <= 16, 60, 0)) >= {local} END
             WHEN {timestamp} BETWEEN 2.4e6 AND 2.6e6 THEN ({timestamp} - 2440587.5) * 86400 + 1 >= {local}
             WHEN {timestamp} BETWEEN 1e8 AND 1e11 THEN {timestamp} >= {seconds}
             WHEN {timestamp} BETWEEN 1e11 AND 1e14 THEN {timestamp} >= {seconds} * 1e3
             WHEN {timestamp} BETWEEN 1e14 AND 1e17 THEN {timestamp} >= {seconds} * 1e6 END, {undated})"
        )
    }

    /// As text, because in a column without a declared type 1 does not equal '1'.
    fn has_key(&self, columns: &[&DbColumn], keys: &[Vec<String>]) -> String {
        let compared = |column: &&DbColumn| {
            if column.declared.is_empty() {
                format!("CAST({} AS TEXT)", column.read)
            } else {
                ident(&column.source.name)
            }
        };
        let keys =
            keys.iter().map(|key| format!("({})", key.iter().map(|part| self.literal(part)).join(", "))).join(", ");
        format!("({}) IN (VALUES {keys})", columns.iter().map(compared).join(", "))
    }

    /// A column can hold values of any type, so a bound is kept as a literal.
    fn bound_of(&self, column: &DbColumn) -> Option<String> {
        Some(format!("quote({})", ident(&column.source.name)))
    }

    fn bound_literal(&self, _: &DbColumn, literal: &str) -> String {
        literal.into()
    }

    fn one_row_after(&self, rows: u64) -> String {
        format!("LIMIT 1 OFFSET {rows}")
    }

    fn image(&self, columns: &[&DbColumn]) -> Option<String> {
        Some(format!("({})", columns.iter().map(|column| format!("quote({})", column.read)).join(" || ',' || ")))
    }

    fn lock_clause(&self) -> &'static str {
        ""
    }

    fn triggers(&self) -> Option<&'static dyn Triggers> {
        Some(&Self)
    }
}
