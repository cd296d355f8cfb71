//! SQLite. Any column can hold any value, so most are read as untyped text and typed by what they hold.

mod dialect;
pub(crate) mod endpoint;
mod rows;
mod triggers;
mod types;
mod writer;

use std::path::Path;

use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::input::{BATCH_BYTES, BATCH_ROWS, Parts, deferred};
use annals_core::sql::ident;
use futures_util::TryStreamExt;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

use self::rows::RowCursor;
use crate::sql::dialect::Dialect;
use crate::sql::link::Link;
use crate::sql::server::Server;
use crate::sql::{Database, DbColumn, Relation, Select, TextRow, enclosed};

pub(super) use self::dialect::SqliteSql;

const QUERY_VIEW: &str = "_annals_query";

pub(super) struct Sqlite {
    connection: SqliteConnection,
    link: Link,
}

impl Sqlite {
    pub(super) fn connect(path: &Path, server: &Server, access: Access) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .read_only(access == Access::Read)
            .busy_timeout(server.connect_timeout);
        let (link, connection) = Link::open(server, &path.to_string_lossy(), SqliteConnection::connect_with(&options))?;
        Ok(Self { connection, link })
    }
}

impl Database for Sqlite {
    fn dialect(&self) -> &'static dyn Dialect {
        &SqliteSql
    }

    fn texts(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.link.texts(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.connection))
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
        Ok((ident(name), types::columns(self, name, plan)?))
    }

    fn select(&mut self, select: Select) -> Result<Parts<'_>> {
        let mut rows = sqlx::query(AssertSqlSafe(select.sql())).persistent(false).fetch(&mut self.connection);
        let (link, mut line) = (&self.link, 0);
        let mut next_part = move || {
            let mut batch = RowCursor::new(&select);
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
}
