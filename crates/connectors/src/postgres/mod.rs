//! Postgres, read by binary COPY.
//!
//! A pooler may hand the connection to the application between any two transactions. So nothing outlasts one: every
//! setting is local, and no statement has a name.

mod activity;
mod copy;
mod dialect;
pub(crate) mod endpoint;
mod guard;
mod incarnation;
mod opening;
mod parts;
mod peek;
mod pgoutput;
mod publication;
mod relation;
pub(crate) mod sink;
mod slot;
mod triggers;
mod types;
mod wal;

use std::sync::Arc;

use annals_core::config::Plan;
use annals_core::error::{Cause, Result};
use annals_core::input::Parts;
use itertools::Itertools;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Column, Connection, Executor, PgConnection, SqlSafeStr, Statement};

use crate::listed::Listed;
use crate::sql::ahead::Ahead;
use crate::sql::dialect::Dialect;
use crate::sql::link::Link;
use crate::sql::server::Server;
use crate::sql::{Database, DbColumn, Relation, Select, TextRow, enclosed};

pub(super) use self::dialect::PostgresSql;

pub(super) struct Postgres {
    connection: PgConnection,
    link: Link,
    settings: String,
    is_in_transaction: bool,
    ahead: Ahead,
    /// Where its helpers connect, and how many it may have.
    address: Arc<(String, Server)>,
    helpers: usize,
    /// The table that was last described, if this user may read it by its pages.
    described: Option<String>,
}

/// `None` if the url cannot be read.
fn connect_options(url: &str) -> Option<PgConnectOptions> {
    let options = url.parse::<PgConnectOptions>().ok()?.application_name("annals");
    // PgBouncer turns away a client that starts with extra_float_digits.
    Some(options.extra_float_digits(None).statement_cache_capacity(0))
}

/// The server, for a message.
fn place_of(options: &PgConnectOptions) -> String {
    format!("Postgres at {}:{}", options.get_host(), options.get_port())
}

impl Postgres {
    pub(super) fn connect(url: &str, server: &Server) -> Result<Self> {
        let options = connect_options(url).ok_or_else(|| server.malformed())?;
        let (link, connection) = Link::open(server, &place_of(&options), PgConnection::connect_with(&options))?;
        Ok(Self {
            connection,
            link,
            settings: PostgresSql.transaction_settings(server),
            is_in_transaction: false,
            ahead: Ahead::default(),
            address: Arc::new((url.into(), server.clone())),
            helpers: 0,
            described: None,
        })
    }

    /// The statements that start a transaction, with its settings.
    fn beginning(&self, statements: &[&str]) -> String {
        format!("{}; {}", statements.join("; "), self.settings)
    }

    /// Does `work` under a transaction's settings. Whatever it sets is taken back, and its failure ends no open view.
    fn in_isolation<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (start, end) = match self.is_in_transaction {
            true => ("SAVEPOINT annals".into(), "ROLLBACK TO annals; RELEASE annals"),
            false => (format!("BEGIN; {}", self.settings), "ROLLBACK"),
        };
        self.texts(&start)?;
        match work(self) {
            Err(error) if error.cause() != Cause::StatementRejected => Err(error),
            outcome => self.texts(end).and(outcome),
        }
    }
}

impl Database for Postgres {
    fn dialect(&self) -> &'static dyn Dialect {
        &PostgresSql
    }

    fn texts(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        match self.ahead.answer(sql) {
            Some(rows) => Ok(rows),
            None => self
                .link
                .texts(sqlx::raw_sql(AssertSqlSafe(self.ahead.with_owed_end(sql))).fetch_all(&mut self.connection)),
        }
    }

    fn open_ahead(&mut self, table: &Listed) -> Result<bool> {
        opening::open(self, table)
    }

    fn ahead(&mut self) -> Option<&mut Ahead> {
        Some(&mut self.ahead)
    }

    fn allow_helpers(&mut self, count: usize) {
        self.helpers = count;
    }

    fn open_with(&mut self, statements: &[&str]) -> Result<()> {
        self.is_in_transaction = true;
        self.texts(&self.beginning(statements)).map(drop)
    }

    fn end(&mut self) -> Result<()> {
        self.is_in_transaction = false;
        self.texts("ROLLBACK").map(drop)
    }

    fn describe(&mut self, relation: Relation, plan: &Plan) -> Result<(String, Vec<DbColumn>)> {
        let from = match relation {
            Relation::Table(table) => self.qualified(&table.schema, &table.name),
            Relation::Query(query) => format!("{} AS query", enclosed(query)),
        };
        self.described = matches!(relation, Relation::Table(table) if !table.is_restricted).then(|| from.clone());
        if let Some(known) = self.ahead.answer(&opening::columns_sql(&from)) {
            return Ok((from, known.iter().map(|facts| types::column(facts.text(4), facts, plan)).collect()));
        }
        let statement =
            self.link.wait(self.connection.prepare(AssertSqlSafe(format!("SELECT * FROM {from}")).into_sql_str()))?;
        // Only the table that a column comes from knows a numeric's precision.
        let origins = statement.columns().iter().enumerate().map(|(place, column)| {
            let (table, number) =
                (column.relation_id().unwrap_or_default().0, column.relation_attribute_no().unwrap_or(0));
            format!("({place}, {}::oid, {table}::oid, {number})", column.type_info().oid().unwrap_or_default().0)
        });
        let facts = self.texts(&format!(
            "SELECT t.typname, t.typcategory, coalesce(nullif(a.atttypmod, -1), d.typtypmod, -1), t.typnamespace = 'pg_catalog'::regnamespace
             FROM (VALUES {}) c(place, type, relation, number)
             LEFT JOIN pg_type t ON t.oid = c.type
             LEFT JOIN pg_attribute a ON a.attrelid = c.relation AND a.attnum = c.number
             LEFT JOIN pg_type d ON d.oid = a.atttypid
             ORDER BY place",
            origins.format(", ")
        ))?;
        Ok((
            from,
            statement
                .columns()
                .iter()
                .zip(&facts)
                .map(|(column, facts)| types::column(column.name(), facts, plan))
                .collect(),
        ))
    }

    fn select(&mut self, mut select: Select) -> Result<Parts<'_>> {
        for (_, column) in select.columns.iter_mut().filter(|(_, column)| column.source.name.is_empty()) {
            column.read = format!("({})::int8", column.read);
        }
        parts::read(self, select)
    }
}

/// Takes the bytes for a pgoutput message, and for a COPY stream of a column of the given type.
pub fn fuzz(bytes: &[u8], column_type: annals_core::value::ColumnType) {
    if let Some(pgoutput::Message::Insert(_, tuple)) = pgoutput::parse(bytes) {
        let attribute = pgoutput::Attribute { name: String::new(), in_identity: false, type_id: 0, modifier: 0 };
        tuple.row(&[attribute], &[true]);
    }
    let columns = vec![(0, DbColumn::new("c", column_type, "", String::new()))];
    let _ = copy::decode(&Select { from: String::new(), columns, filter: String::new() }, 1, bytes, false);
}
