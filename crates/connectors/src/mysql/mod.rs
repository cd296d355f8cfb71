//! MySQL and MariaDB, read by the binary protocol, in which a FLOAT keeps all its digits.

mod activity;
mod annotations;
pub(crate) mod binlog;
mod cascades;
mod definition;
mod dialect;
pub(crate) mod endpoint;
mod incarnation;
mod log;
mod replica;
pub mod rows;
mod triggers;
pub(crate) mod values;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use annals_core::config::Plan;
use annals_core::error::{Cause, Result};
use annals_core::fs::Access;
use annals_core::input::{BATCH_BYTES, BATCH_ROWS, Parts, deferred};
use futures_util::TryStreamExt;
use itertools::Itertools;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::{AssertSqlSafe, Column, Connection, Executor, MySqlConnection, SqlSafeStr, Statement, TypeInfo};

use self::values::types;
use crate::listed::Listed;
use crate::sql::ahead::{Ahead, SMALL_TABLE_BYTES};
use crate::sql::dialect::{Dialect, Triggers};
use crate::sql::link::Link;
use crate::sql::server::Server;
use crate::sql::{Database, DbColumn, Relation, Select, TextRow, enclosed};

pub(super) use self::dialect::MySqlSql;

pub(super) struct MySql {
    connection: MySqlConnection,
    link: Link,
    /// The columns in which a date that does not exist was read as NULL.
    zero_dates: Mutex<BTreeSet<String>>,
    ahead: Ahead,
}

impl MySql {
    pub(super) fn connect(url: &str, server: &Server, access: Access) -> Result<Self> {
        let options = url.parse::<MySqlConnectOptions>().map_err(|_| server.malformed())?;
        let options = options.pipes_as_concat(false).timezone(Some("+00:00".into()));
        let place = format!("MySQL at {}:{}", options.get_host(), options.get_port());
        let (link, connection) = Link::open(server, &place, MySqlConnection::connect_with(&options))?;
        let mut mysql = Self { connection, link, zero_dates: Mutex::default(), ahead: Ahead::default() };
        MySqlSql.prepare(&mut mysql, server, access)?;
        Ok(mysql)
    }

    /// The protocol gives a type's name alone. A NULL of the type shows its character set, and a zero its scale.
    fn query_types(&mut self, from: &str) -> Result<Vec<(String, String)>> {
        self.link.wait(self.connection.clear_cached_statements())?;
        let statement =
            self.link.wait(self.connection.prepare(AssertSqlSafe(format!("SELECT * FROM {from}")).into_sql_str()))?;
        let probes =
            statement.columns().iter().map(|column| match (self.ident(column.name()), column.type_info().name()) {
                (name, "DECIMAL") => format!("CAST(COALESCE(none.{name}, 0) AS CHAR)"),
                (name, _) => format!("CAST(CHARSET(none.{name}) AS CHAR)"),
            });
        let probe = format!(
            "SELECT {} FROM (SELECT 1) one LEFT JOIN (SELECT * FROM {from} LIMIT 0) none ON 1 = 0",
            probes.format(", ")
        );
        let shown = (self as &mut dyn Database).one(&probe)?;
        let columns = statement.columns().iter().enumerate();
        Ok(columns
            .map(|(at, column)| (column.name().into(), types::of_result(column.type_info().name(), shown.text(at))))
            .collect())
    }
}

impl Database for MySql {
    fn dialect(&self) -> &'static dyn Dialect {
        &MySqlSql
    }

    fn texts(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        match self.ahead.answer(sql) {
            Some(rows) => Ok(rows),
            None => self
                .link
                .texts(sqlx::raw_sql(AssertSqlSafe(self.ahead.with_owed_end(sql))).fetch_all(&mut self.connection)),
        }
    }

    /// Reading no row still takes the lock that keeps the table from being altered.
    fn open_ahead(&mut self, table: &Listed) -> Result<bool> {
        let from = self.qualified(&table.schema, &table.name);
        let statements = [
            format!("SELECT {}", MySqlSql.now_micros()),
            MySqlSql.snapshot_transaction().statements.concat(),
            format!("SELECT 1 FROM {from} LIMIT 0"),
            format!("SHOW FULL COLUMNS FROM {from}"),
            format!("SHOW CREATE TABLE {from}"),
            MySqlSql.keys_sql(table).unwrap_or_default(),
            incarnation::storage_sql(table),
        ];
        let all = sqlx::raw_sql(AssertSqlSafe(self.ahead.with_owed_end(&statements.join("; "))));
        let mut answers = match self.link.texts_of_each(all.fetch_many(&mut self.connection)) {
            Err(error) if error.cause() == Cause::StatementRejected => vec![],
            answers => answers?,
        };
        let answers = answers.split_off(answers.len().saturating_sub(statements.len()));
        // Another engine has no snapshot, so what was read ahead could be older than what is read after it.
        let is_usable = |facts: &TextRow| {
            facts.is_true(1) && facts.text(4).parse().is_ok_and(|bytes: u64| bytes <= SMALL_TABLE_BYTES)
        };
        if !answers.last().and_then(|storage| storage.first()).is_some_and(is_usable) {
            return self.end().map(|()| false);
        }
        self.ahead.open(statements.into_iter().zip(answers));
        Ok(true)
    }

    fn ahead(&mut self) -> Option<&mut Ahead> {
        Some(&mut self.ahead)
    }

    fn describe(&mut self, relation: Relation, plan: &Plan) -> Result<(String, Vec<DbColumn>)> {
        match relation {
            Relation::Table(table) => {
                let from = self.qualified(&table.schema, &table.name);
                let shown = self.texts(&format!("SHOW FULL COLUMNS FROM {from}"))?;
                let column = |row: &TextRow| {
                    let mut column = types::column(row.text(0), &self.ident(row.text(0)), row.text(1), plan);
                    add_shown(&mut column, row);
                    column
                };
                Ok((from, shown.iter().map(column).collect()))
            }
            Relation::Query(query) => {
                let from = format!("{} AS query", enclosed(query));
                let declared = self.query_types(&from)?;
                let column =
                    |(name, declared): &(String, String)| types::column(name, &self.ident(name), declared, plan);
                Ok((from, declared.iter().map(column).collect()))
            }
        }
    }

    fn select(&mut self, mut select: Select) -> Result<Parts<'_>> {
        // For each date in binary, sqlx 0.9 formats an error that it does not need, which doubles the time of a read.
        for (_, column) in select.columns.iter_mut().filter(|(_, column)| column.source.column_type.is_datetime()) {
            column.read = format!("CAST({} AS BINARY)", column.read);
        }
        let Self { connection, link, zero_dates, .. } = self;
        let mut stream = sqlx::query(AssertSqlSafe(select.sql())).persistent(false).fetch(connection);
        let (select, zero_dates, mut first_line) = (Arc::new(select), &*zero_dates, 1);
        let unbounded = select.columns.iter().positions(|(_, column)| types::may_be_long(column)).collect_vec();
        let mut next_part = move || {
            let (mut rows, mut bytes) = (Vec::with_capacity(BATCH_ROWS), 0);
            link.wait(async {
                while rows.len() < BATCH_ROWS
                    && bytes < BATCH_BYTES
                    && let Some(row) = stream.try_next().await?
                {
                    bytes += unbounded.iter().filter_map(|at| rows::value(&row, *at)).map(<[u8]>::len).sum::<usize>();
                    rows.push(row);
                }
                Ok(())
            })?;
            let (select, line) = (select.clone(), first_line);
            first_line += rows.len() as i64;
            Ok((!rows.is_empty()).then(|| deferred(move || rows::decode(&select, line, &rows, zero_dates))))
        };
        Ok(Box::new(std::iter::from_fn(move || next_part().transpose())))
    }

    fn remarks(&mut self) -> Vec<String> {
        let columns = std::mem::take(self.zero_dates.get_mut().unwrap_or_else(PoisonError::into_inner));
        columns.iter().map(|name| annals_core::input::zero_dates(name)).collect()
    }
}

/// Adds what a row of SHOW FULL COLUMNS tells beside the column's type.
fn add_shown(column: &mut DbColumn, shown: &TextRow) {
    column.collation = shown.text(2).into();
    column.is_auto_updated = shown.text(6).to_lowercase().contains("on update");
}
