//! Waiting for a database: its time-outs, and which of its faults are transient.

use std::time::Duration;

use annals_core::error::{Cause, Error, OrFail, Result};
use sqlx::{ColumnIndex, Decode, Row};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::TextRow;
use super::server::Server;

const ROW_SECURITY: &str = "hidden rows would count as deleted. Run ALTER ROLE <user> BYPASSRLS, or set \
                            row_security = true on the source to keep only what this role sees";

pub(crate) struct Link {
    runtime: Runtime,
    patience: Duration,
}

impl Link {
    /// `place` names the server without its password.
    pub(crate) fn open<T>(
        server: &Server,
        place: &str,
        connect: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<(Self, T)> {
        let runtime = Builder::new_current_thread().enable_all().build().or_fail("cannot start the database client")?;
        let connection =
            match runtime.block_on(async { timeout(server.connect_timeout, connect).await }) {
                Ok(connected) => connected.map_err(|error| fault(&error)),
                Err(_) => Err(Error::failed(format!("no answer within connect_timeout, {:?}", server.connect_timeout))
                    .transient()),
            };
        let explained = |error: Error| {
            error
                .about(format!("cannot connect to {place}"))
                .with_hint("check the source's url, and that the database is there")
        };
        Ok((Self { runtime, patience: server.statement_timeout }, connection.map_err(explained)?))
    }

    pub(crate) fn wait<T>(&self, answer: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        self.wait_with(|error| fault(error).about("the source failed"), answer)
    }

    pub(crate) fn wait_with<T, E>(
        &self,
        fault: fn(&E) -> Error,
        answer: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        match self.runtime.block_on(async { timeout(self.patience, answer).await }) {
            Ok(answer) => answer.map_err(|error| fault(&error)),
            Err(_) => Err(timed_out(self.patience)),
        }
    }

    pub(crate) fn texts<R: Row>(&self, answer: impl Future<Output = sqlx::Result<Vec<R>>>) -> Result<Vec<TextRow>>
    where
        usize: ColumnIndex<R>,
        for<'r> Option<String>: Decode<'r, R::Database>,
    {
        let texts =
            |row: &R| (0..row.len()).map(|at| row.try_get_unchecked(at)).collect::<sqlx::Result<_>>().map(TextRow);
        self.wait(async { answer.await?.iter().map(texts).collect() })
    }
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

fn fault(error: &sqlx::Error) -> Error {
    use std::io::ErrorKind::{InvalidData, NotFound};
    match error {
        sqlx::Error::Io(error) if matches!(error.kind(), InvalidData | NotFound) => Error::failed(error.to_string()),
        sqlx::Error::Io(error) => Error::failed(error.to_string()).transient(),
        sqlx::Error::Database(error) => fault_of(error.message().into(), &error.code().unwrap_or_default()),
        other => Error::failed(other.to_string()),
    }
}
