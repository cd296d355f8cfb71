//! SQLite. Any column can hold any value, so most are read as loose text and typed by what they hold.

mod rows;
mod writer;

use std::path::{Path, PathBuf};

use chrono_tz::Tz;
use futures_util::TryStreamExt;
use itertools::Itertools;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

use self::rows::Rows;
use super::catalogue::Listed;
use super::change_log::ChangeLog;
use super::link::Link;
use super::watermark::Activity;
use super::window::earliest_local;
use super::{Database, DbColumn, Relation, Select, TextRow, enclosed};
use crate::config::{Plan, Server};
use crate::error::Result;
use crate::extract::{BATCH_BYTES, BATCH_ROWS, Parts, deferred};
use crate::sql::ident;
use crate::time::Time;
use crate::value::ColumnType;
use crate::warehouse::Access;

const QUERY_VIEW: &str = "_annals_query";
const EVENTS: [&str; 3] = ["insert", "update", "delete"];

pub(super) struct Sqlite {
    connection: SqliteConnection,
    link: Link,
    path: PathBuf,
}

impl Sqlite {
    pub(super) fn connect(path: &Path, server: &Server, access: Access) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .read_only(access == Access::Read)
            .busy_timeout(server.connect_timeout);
        let (link, connection) = Link::open(server, &path.to_string_lossy(), SqliteConnection::connect_with(&options))?;
        Ok(Self { connection, link, path: path.into() })
    }
}

/// What a declared type suggests, by SQLite's own rules of affinity and the usual names for dates.
fn suggested_type(declared: &str) -> ColumnType {
    const WORDS: &[(&[&str], ColumnType)] = &[
        (&["BOOL"], ColumnType::Boolean),
        (&["INT"], ColumnType::BIGINT),
        (&["CHAR", "CLOB", "TEXT"], ColumnType::Text),
        (&["BLOB"], ColumnType::Blob),
        (&["REAL", "FLOA", "DOUB"], ColumnType::Double),
        (&["DATETIME", "TIMESTAMP"], ColumnType::Timestamp),
    ];
    let declared = declared.to_uppercase();
    match WORDS.iter().find(|(words, _)| words.iter().any(|word| declared.contains(word))) {
        Some((_, column_type)) => *column_type,
        None => declared.parse().unwrap_or_default(),
    }
}

fn trigger(log: &ChangeLog, event: &str) -> String {
    format!("{}_{event}", log.name)
}

impl Database for Sqlite {
    fn texts(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.link.texts(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.connection))
    }

    fn activity(&mut self) -> Result<Activity> {
        let clock = (self as &mut dyn Database).clock()?;
        let undated = writer::holder(&self.path).map(|who| ("writer".into(), who)).into_iter().collect();
        Ok(Activity { clock, undated, ..Activity::default() })
    }

    fn zone(&mut self) -> Result<Option<Tz>> {
        Ok(None)
    }

    /// The view starts with the first read of the file.
    fn begin(&mut self) -> Result<()> {
        self.texts("BEGIN; SELECT count(*) FROM sqlite_schema").map(drop)
    }

    fn tables_sql(&self) -> &'static str {
        "SELECT 'main', name, 1, type = 'view' FROM pragma_table_list
         WHERE schema = 'main' AND type <> 'shadow' AND name NOT GLOB 'sqlite_*'"
    }

    fn keys_sql(&self, table: &Listed) -> String {
        format!(
            "SELECT '' AS key, name, 1, pk AS place FROM pragma_table_info({name}) WHERE pk > 0
             UNION ALL
             SELECT i.name, p.name, 0, p.seqno FROM pragma_index_list({name}) i, pragma_index_info(i.name) p
             WHERE i.\"unique\" AND NOT i.partial AND NOT EXISTS (
                 SELECT 1 FROM pragma_index_info(i.name) p LEFT JOIN pragma_table_info({name}) c USING (cid) WHERE c.\"notnull\" IS NOT 1)
             ORDER BY key, place",
            name = self.literal(&table.name)
        )
    }

    fn describe(&mut self, relation: Relation, plan: &Plan) -> Result<(String, Vec<DbColumn>)> {
        let name = match relation {
            Relation::Table(table) => &table.name,
            Relation::Query(query) => {
                // A view gives the declared types of a query's columns. The end of the transaction drops it.
                self.texts(&format!("CREATE TEMP VIEW {QUERY_VIEW} AS SELECT * FROM {}", enclosed(query)))?;
                QUERY_VIEW
            }
        };
        let from = ident(name);
        let mut columns = Vec::new();
        for row in
            self.texts(&format!("SELECT name, type FROM pragma_table_xinfo({}) WHERE hidden <> 1", self.literal(name)))?
        {
            let (name, declared) = (row.text(0), row.text(1));
            let (stored_name, mut column_type) = (plan.stored_name(name), suggested_type(declared));
            let any_blob = format!("SELECT 1 FROM {from} WHERE typeof({}) = 'blob' LIMIT 1", ident(name));
            let undeclared = column_type == ColumnType::Unknown && !plan.lists(&plan.settings.ignore, stored_name);
            if plan.pinned_type(stored_name) == Some(ColumnType::Blob)
                || (undeclared && !self.texts(&any_blob)?.is_empty())
            {
                column_type = ColumnType::Blob;
            }
            let mut column = DbColumn::new(name, column_type, declared, ident(name));
            column.source.loose = !matches!(column_type, ColumnType::Text | ColumnType::Blob);
            columns.push(column);
        }
        Ok((from, columns))
    }

    fn select(&mut self, select: Select) -> Result<Parts<'_>> {
        let mut rows = sqlx::query(AssertSqlSafe(select.sql())).persistent(false).fetch(&mut self.connection);
        let (link, mut line) = (&self.link, 0);
        let mut next_part = move || {
            let mut batch = Rows::new(&select);
            let first = line;
            link.wait(async {
                while line - first < BATCH_ROWS as i64
                    && batch.bytes < BATCH_BYTES
                    && let Some(row) = rows.try_next().await?
                {
                    line += 1;
                    batch.push(&row, line)?;
                }
                Ok(())
            })?;
            Ok((line > first).then(|| batch.finish()).map(|batch| deferred(|| batch)))
        };
        Ok(Box::new(std::iter::from_fn(move || next_part().transpose())))
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''").replace('\0', "' || char(0) || '"))
    }

    /// Triggers run in the writer's own SQLite, which may be too old for `unixepoch`.
    fn now_micros(&self) -> &'static str {
        "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000"
    }

    fn stamped_since(&self, column: &DbColumn, since: Time, zones: &[Tz], unstamped: bool) -> String {
        let (stamp, seconds) = (ident(&column.source.name), since.timestamp());
        // SQLite reads zone-less text as UTC, and text with a zone as what it says.
        let local = earliest_local(since, zones).and_utc().timestamp().min(seconds);
        // The magnitudes are those of `compare::dating`: Julian days, then seconds, milliseconds and microseconds.
        format!(
            "coalesce(CASE WHEN typeof({stamp}) = 'text' THEN
                CASE WHEN {stamp} GLOB '[0-9][0-9][0-9][0-9]-*'
                     THEN unixepoch({stamp}) + iif(length({stamp}) <= 10, 86400, iif(length({stamp}) <= 16, 60, 0)) >= {local} END
             WHEN {stamp} BETWEEN 2.4e6 AND 2.6e6 THEN ({stamp} - 2440587.5) * 86400 + 1 >= {local}
             WHEN {stamp} BETWEEN 1e8 AND 1e11 THEN {stamp} >= {seconds}
             WHEN {stamp} BETWEEN 1e11 AND 1e14 THEN {stamp} >= {seconds} * 1e3
             WHEN {stamp} BETWEEN 1e14 AND 1e17 THEN {stamp} >= {seconds} * 1e6 END, {unstamped})"
        )
    }

    /// As text, because in a column without a declared type 1 does not equal '1'.
    fn has_key(&self, columns: &[&DbColumn], keys: &[Vec<String>]) -> String {
        let compared = |column: &&DbColumn| {
            if column.declared.is_empty() { format!("CAST({} AS TEXT)", column.read) } else { column.read.clone() }
        };
        let keys =
            keys.iter().map(|key| format!("({})", key.iter().map(|part| self.literal(part)).join(", "))).join(", ");
        format!("({}) IN (VALUES {keys})", columns.iter().map(compared).join(", "))
    }

    fn image(&self, columns: &[&DbColumn]) -> String {
        format!("({})", columns.iter().map(|column| format!("quote({})", column.read)).join(" || ',' || "))
    }

    fn lock_clause(&self) -> &'static str {
        ""
    }

    fn log_creation(&self, log: &ChangeLog) -> Vec<String> {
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

    fn log_removal(&self, log: &ChangeLog) -> Vec<String> {
        let triggers = EVENTS.map(|event| format!("DROP TRIGGER IF EXISTS {}", ident(&trigger(log, event))));
        triggers.into_iter().chain([format!("DROP TABLE IF EXISTS {}", log.log)]).collect()
    }

    fn log_is_fed_sql(&self, log: &ChangeLog) -> String {
        let names = EVENTS.map(|event| self.literal(&trigger(log, event))).join(", ");
        format!(
            "SELECT count(*) = 3 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = {} AND name IN ({names})",
            self.literal(&log.table.name)
        )
    }
}
