//! SQLite. Any column can hold any value, so most are read as loose text and typed by what they hold.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BinaryBuilder, BooleanBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use chrono::TimeDelta;
use chrono_tz::Tz;
use futures_util::TryStreamExt;
use itertools::Itertools;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, Connection, Row, SqliteConnection, TypeInfo, ValueRef};
use tokio::runtime::Runtime;

use super::database::{Database, Select};
use super::{BATCH_BYTES, BATCH_ROWS, Batch, Description, Malformed, Parts, SourceColumn, deferred};
use crate::config::Plan;
use crate::error::{Error, OrFail, Result, nearest};
use crate::sql::ident;
use crate::time::{self, Time};
use crate::value::{ColumnType, float_text};

const DOING: &str = "cannot read the SQLite source";
const QUERY_VIEW: &str = "_annals_query";

pub(super) struct Sqlite {
    connection: SqliteConnection,
    runtime: Runtime,
}

impl Sqlite {
    pub(super) fn connect(path: &Path) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().or_fail(DOING)?;
        let options = SqliteConnectOptions::new().filename(path).read_only(true).busy_timeout(Duration::from_secs(30));
        let connection = runtime
            .block_on(SqliteConnection::connect_with(&options))
            .or_fail(format_args!("cannot open {}", path.display()))
            .map_err(|error| {
                error.with_hint("check the source's url; a relative path starts at the config's folder")
            })?;
        Ok(Self { connection, runtime })
    }

    fn fetch(&mut self, sql: &str) -> Result<Vec<SqliteRow>, sqlx::Error> {
        self.runtime.block_on(sqlx::query(AssertSqlSafe(sql)).persistent(false).fetch_all(&mut self.connection))
    }

    fn column<T: Send + Unpin>(&mut self, sql: &str) -> Result<Vec<T>>
    where
        T: for<'r> sqlx::Decode<'r, sqlx::Sqlite>,
    {
        self.fetch(sql).and_then(|rows| rows.iter().map(|row| row.try_get_unchecked(0)).collect()).or_fail(DOING)
    }

    fn no_such_table(&mut self, name: &str) -> Result<Error> {
        let known: Vec<String> = self.column("SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')")?;
        let hint = match nearest(name, known.iter().map(String::as_str)) {
            Some(known) => format!("set from = {known:?} if that is the one"),
            None => "the source has no tables at all; check its url".into(),
        };
        Ok(Error::failed(format!("the source has no table {name:?}")).with_hint(hint))
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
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

impl Database for Sqlite {
    fn begin(&mut self) -> Result<Time> {
        let millis: Vec<i64> = self.column("SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER)")?;
        // The view starts with the first read of the file.
        self.fetch("BEGIN; SELECT count(*) FROM sqlite_schema").or_fail(DOING).inspect_err(|_| self.end())?;
        Ok(time::from_micros(millis.first().copied().unwrap_or_default() * 1000))
    }

    fn end(&mut self) {
        // Nothing was written, so nothing is lost if this fails. It also drops the view of a query.
        let _ = self.fetch("ROLLBACK");
    }

    fn describe(&mut self, plan: &Plan) -> Result<(String, Description)> {
        let mut name = plan.settings.from.as_deref().unwrap_or(&plan.table);
        let mut label = name.to_owned();
        let mut doing = DOING;
        if let Some(query) = &plan.settings.query {
            // A view gives the declared types of a query's columns, and keeps its WHERE apart from the window's.
            (name, label, doing) = (QUERY_VIEW, "the query".into(), "the query failed");
            self.fetch(&format!("CREATE TEMP VIEW {QUERY_VIEW} AS {query}")).or_fail(doing)?;
        }
        let from = ident(name);
        let sql = format!("SELECT name, type, pk FROM pragma_table_xinfo({}) WHERE hidden <> 1", quoted(name));
        let read =
            |row: &SqliteRow| Ok((row.try_get_unchecked(0)?, row.try_get_unchecked(1)?, row.try_get_unchecked(2)?));
        let declared: Vec<(String, String, i64)> =
            self.fetch(&sql).and_then(|rows| rows.iter().map(read).collect()).or_fail(doing)?;
        if declared.is_empty() {
            return Err(self.no_such_table(name)?);
        }
        let mut columns = Vec::new();
        for (name, declared_type, _) in &declared {
            let stored_name = plan.stored_name(name);
            let mut column_type = suggested_type(declared_type);
            let any_blob = format!("SELECT 1 FROM {from} WHERE typeof({}) = 'blob' LIMIT 1", ident(name));
            let undeclared = column_type == ColumnType::Unknown && !plan.lists(&plan.settings.ignore, stored_name);
            if plan.pinned_type(stored_name) == Some(ColumnType::Blob)
                || (undeclared && !self.column::<i64>(&any_blob)?.is_empty())
            {
                column_type = ColumnType::Blob;
            }
            let loose = !matches!(column_type, ColumnType::Text | ColumnType::Blob);
            columns.push(SourceColumn { name: name.clone(), column_type, loose });
        }
        let keyed = declared.into_iter().filter(|(.., place)| *place > 0).sorted_by_key(|(.., place)| *place);
        let primary_key = keyed.map(|(name, ..)| name).collect();
        Ok((from, Description { label, columns, primary_key, ..Description::default() }))
    }

    fn select(&mut self, select: Select) -> Result<Parts<'_>> {
        let flag = select.flag.iter().map(|flag| format!("CASE WHEN {flag} THEN 1 ELSE 0 END"));
        let list = select.columns.iter().map(|(_, column)| ident(&column.name)).chain(flag).join(", ");
        let sql = format!("SELECT {list} FROM {} WHERE {}", select.from, select.filter.as_deref().unwrap_or("true"));
        let mut rows = sqlx::query(AssertSqlSafe(sql)).persistent(false).fetch(&mut self.connection);
        let (runtime, mut line) = (&self.runtime, 0);
        let mut next_part = move || {
            let mut batch = Rows::new(&select);
            let first = line;
            runtime.block_on(async {
                while line - first < BATCH_ROWS as i64
                    && batch.bytes < BATCH_BYTES
                    && let Some(row) = rows.try_next().await?
                {
                    line += 1;
                    batch.push(&row, line)?;
                }
                Ok::<_, sqlx::Error>(())
            })?;
            Ok::<_, sqlx::Error>((line > first).then(|| batch.finish()).map(|batch| deferred(|| batch)))
        };
        Ok(Box::new(std::iter::from_fn(move || next_part().or_fail(DOING).transpose())))
    }

    fn stamped_since(&self, column: &SourceColumn, since: Time, zone: Tz) -> String {
        // SQLite reads zone-less text as UTC. The least offset near `since` also covers an hour that repeats.
        let offset = |days| time::offset_seconds((since + TimeDelta::days(days)).naive_utc(), zone);
        let (stamp, seconds) = (ident(&column.name), since.timestamp());
        let local = seconds + offset(-1).min(offset(1)).min(0);
        // The magnitudes are those of `compare::dating`: Julian days, then seconds, milliseconds and microseconds.
        format!(
            "CASE WHEN typeof({stamp}) = 'text' THEN
                CASE WHEN {stamp} GLOB '[0-9][0-9][0-9][0-9]-*'
                     THEN unixepoch({stamp}) + iif(length({stamp}) <= 10, 86400, iif(length({stamp}) <= 16, 60, 0)) >= {local} END
             WHEN {stamp} BETWEEN 2.4e6 AND 2.6e6 THEN ({stamp} - 2440587.5) * 86400 + 1 >= {local}
             WHEN {stamp} BETWEEN 1e8 AND 1e11 THEN {stamp} >= {seconds}
             WHEN {stamp} BETWEEN 1e11 AND 1e14 THEN {stamp} >= {seconds} * 1e3
             WHEN {stamp} BETWEEN 1e14 AND 1e17 THEN {stamp} >= {seconds} * 1e6 END"
        )
    }

    fn has_key(&self, columns: &[&SourceColumn], keys: &[Vec<String>]) -> String {
        // As text, because in a column without a declared type 1 does not equal '1'.
        let columns = columns.iter().map(|column| format!("CAST({} AS TEXT)", ident(&column.name))).join(", ");
        let keys = keys.iter().map(|key| format!("({})", key.iter().map(|part| quoted(part)).join(", "))).join(", ");
        format!("({columns}) IN (VALUES {keys})")
    }
}

/// Collects rows into a batch.
struct Rows<'a> {
    select: &'a Select,
    values: Vec<BinaryBuilder>,
    flags: BooleanBuilder,
    bytes: usize,
    batch: Batch,
}

impl<'a> Rows<'a> {
    fn new(select: &'a Select) -> Self {
        let values = select.columns.iter().map(|_| BinaryBuilder::new()).collect();
        Self { select, values, flags: BooleanBuilder::new(), bytes: 0, batch: Batch::default() }
    }

    fn push(&mut self, row: &SqliteRow, line: i64) -> Result<(), sqlx::Error> {
        let mut cells = Vec::with_capacity(self.values.len());
        let mut binary_column = None;
        for (index, (_, column)) in self.select.columns.iter().enumerate() {
            let value = row.try_get_raw(index)?;
            let class = value.type_info();
            let cell: Option<Vec<u8>> = match class.name() {
                _ if value.is_null() => None,
                "INTEGER" => Some(row.try_get_unchecked::<i64, _>(index)?.to_string().into()),
                "REAL" => Some(float_text(row.try_get_unchecked::<f64, _>(index)?).into()),
                _ => Some(row.try_get_unchecked(index)?),
            };
            let is_text = |bytes: &Vec<u8>| class.name() != "BLOB" && str::from_utf8(bytes).is_ok();
            if column.column_type != ColumnType::Blob && !cell.as_ref().is_none_or(is_text) {
                binary_column = Some(&column.name);
            }
            cells.push(cell);
        }
        if let Some(name) = binary_column {
            let mut fields = Vec::new();
            for ((position, _), cell) in self.select.columns.iter().zip(&cells) {
                fields.resize(*position, None);
                fields.push(cell.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
            }
            let reason = format!("column {name} holds binary data");
            let hint = "store that column as binary with types = { <column> = \"blob\" }";
            self.batch.malformed.push(Malformed { line, reason, hint, fields });
            return Ok(());
        }
        for (values, cell) in self.values.iter_mut().zip(cells) {
            self.bytes += cell.as_ref().map_or(0, Vec::len);
            values.append_option(cell);
        }
        if self.select.flag.is_some() {
            self.flags.append_value(row.try_get_unchecked(self.values.len())?);
        }
        self.batch.lines.push(line);
        Ok(())
    }

    fn finish(mut self) -> Result<Batch> {
        for (values, (_, column)) in self.values.iter_mut().zip(&self.select.columns) {
            let layout = if column.column_type == ColumnType::Blob { DataType::Binary } else { DataType::Utf8 };
            self.batch.columns.push(cast(&values.finish(), &layout).or_fail(DOING)?);
        }
        self.batch.columns.extend(self.select.flag.as_ref().map(|_| Arc::new(self.flags.finish()) as ArrayRef));
        Ok(self.batch)
    }
}
