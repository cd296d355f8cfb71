//! A connection to the sink's database. As for a source, nothing outlasts a transaction, so a pooler may stand between.

use std::time::Duration;

use annals_core::error::{Error, Result};
use annals_core::failpoint;
use annals_core::sql::ident;
use futures_util::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgDatabaseError};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use xxhash_rust::xxh3::xxh3_64;

use super::super::{PostgresSql, copy, place_of};
use crate::section::CONNECT_TIMEOUT;
use crate::sql::dialect::Dialect;
use crate::sql::link::{self, Link, Party};
use crate::sql::{LOCK_WAIT_SECONDS, TextRow};

/// The signature, no flags, and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = &[0xff, 0xff];

const DEPENDENT_OBJECTS: &str = "2BP01";
/// That of a change to the type of a column which a view uses.
const NOT_SUPPORTED: &str = "0A000";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const LOCK_NOT_AVAILABLE: &str = "55P03";

pub(super) struct Session {
    connection: PgConnection,
    link: Link,
    pub(super) schema: String,
    timeout: Duration,
}

pub(super) fn literal(text: &str) -> String {
    PostgresSql.literal(text)
}

impl Session {
    pub(super) fn open(options: &PgConnectOptions, schema: &str, timeout: Duration) -> Result<Self> {
        let sink = Party {
            kind: "sink",
            connect_timeout: timeout.min(CONNECT_TIMEOUT),
            connect_setting: "the time to connect",
            patience: timeout,
            timed_out,
            failed,
        };
        let (link, connection) = Link::open_to(sink, &place_of(options), PgConnection::connect_with(options))?;
        Ok(Self { connection, link, schema: schema.into(), timeout })
    }

    /// A name in the sink's schema, as SQL.
    pub(super) fn qualified(&self, name: &str) -> String {
        format!("{}.{}", ident(&self.schema), ident(name))
    }

    pub(super) fn texts(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        tracing::trace!(sql = &sql[..sql.floor_char_boundary(1000)], "to Postgres");
        self.link.texts(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.connection))
    }

    pub(super) fn execute(&mut self, sql: &str) -> Result<()> {
        self.texts(sql).map(drop)
    }

    /// The writers of one schema take turns. A role's own settings do not apply, and the server ends what annals has left.
    /// Readers queue behind a statement that waits to lock their table, so none waits long.
    pub(super) fn transaction(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let millis = (self.timeout.as_millis() + 1000).min(i32::MAX as u128);
        self.execute(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL search_path = pg_catalog; SET LOCAL row_security = off; SET LOCAL client_min_messages = error;
             SET LOCAL statement_timeout = {millis}; SET LOCAL idle_in_transaction_session_timeout = {millis};
             SET LOCAL lock_timeout = 0;
             SELECT pg_advisory_xact_lock({})::text;
             SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'",
            xxh3_64(format!("annals sink {}", self.schema).as_bytes()) >> 1
        ))?;
        work(self)?;
        failpoint::at("postgres-written");
        self.execute("COMMIT")?;
        failpoint::at("postgres-committed");
        Ok(())
    }

    /// Runs a binary `COPY FROM STDIN` of the rows that `produce` sends.
    pub(super) fn copy_in(
        &mut self,
        statement: &str,
        produce: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let Self { connection, link, .. } = self;
        let mut copy = link.wait(connection.copy_in_raw(statement))?;
        let mut send = |bytes: &[u8]| link.wait(copy.send(bytes)).map(drop);
        send(COPY_HEADER)?;
        produce(&mut send)?;
        send(COPY_TRAILER)?;
        link.wait(copy.finish()).map(drop)
    }

    /// Runs a binary `COPY TO STDOUT`, and hands over each row.
    pub(super) fn copy_out(&mut self, statement: &str, mut take: impl FnMut(&[u8])) -> Result<()> {
        let Self { connection, link, .. } = self;
        link.wait(async {
            let (mut messages, mut at_start) = (connection.copy_out_raw(statement).await?, true);
            // The server sends one message a row.
            while let Some(message) = messages.try_next().await? {
                let row = if std::mem::take(&mut at_start) { copy::after_header(&message) } else { Some(&*message) };
                row.into_iter().filter(|row| *row != COPY_TRAILER).for_each(&mut take);
            }
            Ok(())
        })
    }
}

fn timed_out(patience: Duration) -> Error {
    Error::failed(format!("Postgres gave no answer within the sink's timeout, {patience:?}"))
        .with_hint("look for another writer, or raise timeout")
        .transient()
        .out_of_retries()
}

fn failed(error: &sqlx::Error) -> Error {
    let Some(said) = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) else {
        return link::fault(error).about("the connection to Postgres failed");
    };
    let cause = format!("Postgres answers: {}", said.message());
    // The detail of other errors may quote a row.
    match (said.code(), said.detail()) {
        (DEPENDENT_OBJECTS | NOT_SUPPORTED, Some(detail)) => Error::failed(format!("{cause} ({detail})"))
            .with_hint("annals drops nothing of yours. Drop that, run `annals publish`, and make it again"),
        (INSUFFICIENT_PRIVILEGE, _) => Error::failed(cause).with_hint(
            "the sink's role needs USAGE and CREATE on the schema, and must own the tables that annals made",
        ),
        (LOCK_NOT_AVAILABLE, _) => link::fault_of(cause, LOCK_NOT_AVAILABLE)
            .with_hint("end the query or the transaction that holds the table, which pg_locks shows"),
        (state, _) => link::fault_of(cause, state),
    }
}
