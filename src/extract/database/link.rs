//! Waiting for a database: time-outs, and trying again after a fault that may pass.

use std::time::Duration;

use sqlx::{ColumnIndex, Decode, Row};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::TextRow;
use crate::config::Server;
use crate::error::{Error, OrFail, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

const ROW_SECURITY: &str = "hidden rows would count as deleted. Run ALTER ROLE <user> BYPASSRLS, or set \
                            row_security = true on the source to keep only what this role sees";

pub(super) struct Link {
    runtime: Runtime,
    patience: Duration,
}

impl Link {
    /// `place` names the server without its password.
    pub(super) fn open<T>(
        server: &Server,
        place: &str,
        connect: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<(Self, T)> {
        let runtime = Builder::new_current_thread().enable_all().build().or_fail("cannot start the database client")?;
        let connection = match runtime.block_on(async { timeout(server.connect_timeout, connect).await }) {
            Ok(connected) => connected.map_err(|error| fault(&error)),
            Err(_) => {
                Err(Error::failed(format!("no answer within connect_timeout, {:?}", server.connect_timeout)).passing())
            }
        };
        let explained = |error: Error| {
            error
                .about(format!("cannot connect to {place}"))
                .with_hint("check the source's url, and that the database is there")
        };
        Ok((Self { runtime, patience: server.statement_timeout }, connection.map_err(explained)?))
    }

    pub(super) fn wait<T>(&self, answer: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        self.wait_with(|error| fault(error).about("the source failed"), answer)
    }

    pub(super) fn wait_with<T, E>(
        &self,
        fault: fn(&E) -> Error,
        answer: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        match self.runtime.block_on(async { timeout(self.patience, answer).await }) {
            Ok(answer) => answer.map_err(|error| fault(&error)),
            Err(_) => Err(timed_out(self.patience)),
        }
    }

    pub(super) fn texts<R: Row>(&self, answer: impl Future<Output = sqlx::Result<Vec<R>>>) -> Result<Vec<TextRow>>
    where
        usize: ColumnIndex<R>,
        for<'r> Option<String>: Decode<'r, R::Database>,
    {
        let texts =
            |row: &R| (0..row.len()).map(|at| row.try_get_unchecked(at)).collect::<sqlx::Result<_>>().map(TextRow);
        self.wait(async { answer.await?.iter().map(texts).collect() })
    }
}

pub(super) fn timed_out(patience: Duration) -> Error {
    Error::failed(format!("the source gave no answer within statement_timeout, {patience:?}"))
        .with_hint("look for a lock on the table, or raise statement_timeout")
}

/// `state` is its SQLSTATE.
pub(super) fn fault_of(cause: String, state: &str) -> Error {
    // Lost connections, deadlocks, too many clients, a slot that a killed run still holds, a server going down or up,
    // a lock that was not granted in time, a killed session, a connection that has timed out.
    let passing = ["08", "40", "53300", "55006", "55P03", "57P0", "70100", "HYT01"];
    // MySQL has no state of its own for a table that was rebuilt after the view began.
    let may_pass = (state.len() == 5 && passing.iter().any(|known| state.starts_with(known)))
        || cause.contains("Table definition has changed");
    if cause.contains("row-level security policy") {
        return Error::refused(cause).with_hint(ROW_SECURITY).answered();
    }
    if may_pass { Error::failed(cause).passing() } else { Error::failed(cause).answered() }
}

fn fault(error: &sqlx::Error) -> Error {
    use std::io::ErrorKind::{InvalidData, NotFound};
    match error {
        sqlx::Error::Io(error) if matches!(error.kind(), InvalidData | NotFound) => Error::failed(error.to_string()),
        sqlx::Error::Io(error) => Error::failed(error.to_string()).passing(),
        sqlx::Error::Database(error) => fault_of(error.message().into(), &error.code().unwrap_or_default()),
        other => Error::failed(other.to_string()),
    }
}

/// Tries again, after ever longer pauses, while the fault is one that may pass.
pub(crate) fn patiently<T>(retries: u8, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut pause = FIRST_PAUSE;
    for _ in 0..retries {
        match attempt() {
            Err(error) if error.may_pass() => std::thread::sleep(pause),
            outcome => return outcome,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    attempt().map_err(Error::lasting)
}
