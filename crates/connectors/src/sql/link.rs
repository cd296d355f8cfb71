//! Waiting for a database: its time-outs, and which of its faults are transient.

use std::time::Duration;

use annals_core::error::{Cause, Error, OrFail, Result};
use futures_util::{Stream, TryStreamExt};
use sqlx::{ColumnIndex, Decode, Either, Row};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::TextRow;
use super::server::Server;

const ROW_SECURITY: &str = "hidden rows would count as deleted. Run ALTER ROLE <user> BYPASSRLS, or set \
                            row_security = true on the source to keep only what this role sees";

pub(crate) struct Link {
    runtime: Runtime,
    party: Party,
}

/// The database at the other end of a link: how long it may take, and what is said when it fails.
pub(crate) struct Party {
    /// "source" or "sink".
    pub(crate) kind: &'static str,
    pub(crate) connect_timeout: Duration,
    /// The setting that raises that.
    pub(crate) connect_setting: &'static str,
    pub(crate) patience: Duration,
    pub(crate) timed_out: fn(Duration) -> Error,
    pub(crate) failed: fn(&sqlx::Error) -> Error,
}

impl Link {
    /// To a source. `place` names the server without its password.
    pub(crate) fn open<T>(
        server: &Server,
        place: &str,
        connect: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<(Self, T)> {
        let source = Party {
            kind: "source",
            connect_timeout: server.connect_timeout,
            connect_setting: "connect_timeout",
            patience: server.statement_timeout,
            timed_out,
            failed: |error| fault(error).about("the source failed"),
        };
        Self::open_to(source, place, connect)
    }

    pub(crate) fn open_to<T>(
        party: Party,
        place: &str,
        connect: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<(Self, T)> {
        let Party { kind, connect_timeout, connect_setting, .. } = party;
        let runtime = Builder::new_current_thread().enable_all().build().or_fail("cannot start the database client")?;
        let connection = match runtime.block_on(async { timeout(connect_timeout, connect).await }) {
            Ok(connected) => connected.map_err(|error| fault(&error)),
            Err(_) => {
                Err(Error::failed(format!("no answer within {connect_setting}, {connect_timeout:?}")).transient())
            }
        };
        let explained = |error: Error| {
            error
                .about(format!("cannot connect to {place}"))
                .with_hint(format!("check the {kind}'s url, and that the database is there"))
        };
        Ok((Self { runtime, party }, connection.map_err(explained)?))
    }

    pub(crate) fn wait<T>(&self, answer: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        self.wait_with(self.party.failed, answer)
    }

    pub(crate) fn wait_with<T, E>(
        &self,
        fault: fn(&E) -> Error,
        answer: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        match self.runtime.block_on(async { timeout(self.party.patience, answer).await }) {
            Ok(answer) => answer.map_err(|error| fault(&error)),
            Err(_) => Err((self.party.timed_out)(self.party.patience)),
        }
    }

    pub(crate) fn texts<R: Row>(&self, answer: impl Future<Output = sqlx::Result<Vec<R>>>) -> Result<Vec<TextRow>>
    where
        usize: ColumnIndex<R>,
        for<'r> Option<String>: Decode<'r, R::Database>,
    {
        self.wait(async { answer.await?.iter().map(text_row).collect() })
    }

    /// The rows of each of several statements that were sent together.
    pub(crate) fn texts_of_each<R: Row, Done>(
        &self,
        answer: impl Stream<Item = sqlx::Result<Either<Done, R>>>,
    ) -> Result<Vec<Vec<TextRow>>>
    where
        usize: ColumnIndex<R>,
        for<'r> Option<String>: Decode<'r, R::Database>,
    {
        self.wait(async {
            let (mut all, mut rows) = (Vec::new(), Vec::new());
            for part in answer.try_collect::<Vec<_>>().await? {
                match part {
                    Either::Left(_) => all.push(std::mem::take(&mut rows)),
                    Either::Right(row) => rows.push(text_row(&row)?),
                }
            }
            Ok(all)
        })
    }
}

fn text_row<R: Row>(row: &R) -> sqlx::Result<TextRow>
where
    usize: ColumnIndex<R>,
    for<'r> Option<String>: Decode<'r, R::Database>,
{
    (0..row.len()).map(|at| row.try_get_unchecked(at)).collect::<sqlx::Result<_>>().map(TextRow)
}

pub(crate) fn timed_out(patience: Duration) -> Error {
    Error::failed(format!("the source gave no answer within statement_timeout, {patience:?}"))
        .with_hint("look for a lock on the table, or raise statement_timeout")
}

/// `state` is its SQLSTATE.
pub(crate) fn fault_of(cause: String, state: &str) -> Error {
    // Lost connections, deadlocks, too many clients, a slot that a killed run still holds, a server going down or up,
    // a lock that was not granted in time, a killed session, a connection that has timed out.
    let states = ["08", "40", "53300", "55006", "55P03", "57P0", "70100", "HYT01"];
    // MySQL has no state of its own for a table that was rebuilt after the view began.
    let is_transient = (state.len() == 5 && states.iter().any(|known| state.starts_with(known)))
        || cause.contains("Table definition has changed");
    if cause.contains("row-level security policy") {
        return Error::refused(cause).with_hint(ROW_SECURITY).with_cause(Cause::StatementRejected);
    }
    if is_transient {
        Error::failed(cause).transient()
    } else {
        Error::failed(cause).with_cause(Cause::StatementRejected)
    }
}

pub(crate) fn fault(error: &sqlx::Error) -> Error {
    use std::io::ErrorKind::{InvalidData, NotFound};
    match error {
        sqlx::Error::Io(error) if matches!(error.kind(), InvalidData | NotFound) => Error::failed(error.to_string()),
        sqlx::Error::Io(error) => Error::failed(error.to_string()).transient(),
        sqlx::Error::Database(error) => fault_of(error.message().into(), &error.code().unwrap_or_default()),
        other => Error::failed(other.to_string()),
    }
}
