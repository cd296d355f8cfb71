//! Runs that read a database: connecting, trying again, and telling the source what was stored.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_connectors::listed::Listed;
use annals_connectors::sql::dialect::Zone;
use annals_connectors::sql::history_log::Extent;
use annals_connectors::sql::identity::Incarnation;
use annals_connectors::sql::server::Server;
use annals_connectors::sql::watermark::Activity;
use annals_connectors::sql::{Database, catalog};
use annals_connectors::statements::Logged;
use annals_core::config::{Capture, Settings};
use annals_core::error::{Error, Result};
use annals_core::fs::Access;
use annals_core::report::RunReport;
use annals_core::retry::with_retries;
use annals_history::catalog::ledger::RunKind;

use super::ahead::Ahead;
use super::poll::{self, Consumed, ReadMode};
use super::session::{Attempt, Session};

/// An earlier look at the open transactions is as safe as a new one, and on MySQL a new one costs 0.1 s.
const ACTIVITY_KEEPS: Duration = Duration::from_secs(5);
/// After a wait for the warehouse, a connection made before it may be closed, and its list of tables outdated.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// One source, as its tables share it during a command.
pub(super) struct Connection {
    pub(super) database: Box<dyn Database>,
    pub(super) tables: Vec<Listed>,
    pub(super) zone: Zone,
    pub(super) incarnation: Incarnation,
    activity: Option<(Instant, Activity)>,
    /// The warnings about the whole source that have been given.
    said: Vec<String>,
    /// What was last read of the statement log, which the next table most likely needs too.
    pub(super) statements: Option<(Extent, Arc<[Logged]>)>,
}

impl Connection {
    pub(super) fn open(server: &Server, access: Access) -> Result<Self> {
        let mut database = server.connect(access)?;
        let (tables, zone) = (catalog::tables(&mut *database)?, database.dialect().zone(&mut *database)?);
        let incarnation = database.incarnation(server)?;
        Ok(Self { database, tables, zone, incarnation, activity: None, said: vec![], statements: None })
    }

    /// Also returns the source's clock now.
    pub(super) fn activity(&mut self, fresh: bool) -> Result<(Activity, annals_core::value::time::Time)> {
        if let Some((_, activity)) = self.activity.as_ref().filter(|(at, _)| !fresh && at.elapsed() < ACTIVITY_KEEPS) {
            return Ok((activity.clone(), self.database.clock()?));
        }
        let activity = Activity::sample(&mut *self.database)?;
        self.activity = Some((Instant::now(), activity.clone()));
        let clock = activity.clock;
        Ok((activity, clock))
    }

    pub(super) fn once(&mut self, warning: Option<String>) -> Option<String> {
        warning.filter(|warning| !self.said.contains(warning)).inspect(|warning| self.said.push(warning.clone()))
    }
}

/// By source. One that could not be reached is not tried again for each of its tables.
#[derive(Default)]
pub(super) struct Connections(HashMap<String, Result<Connection>>);

impl Connections {
    /// Gets ready for the `first` table while this thread does other `work`.
    pub(super) fn opened_during<T>(first: Option<(&Server, &Settings)>, work: impl FnOnce() -> T) -> (Self, T) {
        let get_ready = |(server, settings): (&Server, &Settings)| {
            let mut connection = Self::open(server);
            if let Ok(open) = &mut connection
                && settings.capture == Some(Capture::Timestamp)
            {
                // After a failure, the table's run starts afresh, and reports it.
                open.activity(true).ok()?;
            }
            Some((server.name.clone(), connection))
        };
        std::thread::scope(|scope| {
            let opening = first.map(|first| scope.spawn(move || get_ready(first)));
            let (started, done) = (Instant::now(), work());
            let is_fresh = started.elapsed() < LONGEST_IDLE;
            let ready = opening.and_then(|thread| thread.join().ok()?).filter(|_| is_fresh);
            (Self(ready.into_iter().collect()), done)
        })
    }

    fn open(server: &Server) -> Result<Connection> {
        Connection::open(server, Access::Read).map_err(Error::out_of_retries)
    }

    /// A failure leaves the connection in a state that nobody knows, so it is dropped.
    pub(super) fn with<T>(&mut self, server: &Server, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let connection = self.0.entry(server.name.clone()).or_insert_with(|| Self::open(server));
        let outcome = work(connection.as_mut().map_err(|error| error.clone())?);
        if outcome.is_err() {
            self.0.remove(&server.name);
        }
        outcome
    }
}

fn start(table: &str, settings: &Settings) -> Attempt {
    let polled = settings.capture.is_some_and(|capture| capture != Capture::Snapshot);
    Attempt::new(table, settings.name_in_source(table), if polled { RunKind::Poll } else { RunKind::Snapshot })
}

/// The run may be left waiting for its commit, so `Session::settle` must follow.
pub(super) fn run(
    session: &Session,
    (table, settings): (&str, &Settings),
    (connections, server): (&mut Connections, &Server),
    ahead: &mut Ahead,
    reading: ReadMode,
) -> Vec<RunReport> {
    let (warehouse, consumed) = (session.warehouse, RefCell::new(Consumed::default()));
    let work = |(): &(), attempt: &mut Attempt| {
        let (fresh, mut tried) = (attempt.report.clone(), false);
        *consumed.borrow_mut() = with_retries(server.retries, || {
            if std::mem::replace(&mut tried, true) {
                warehouse.roll_back();
                warehouse.begin()?;
                attempt.report = fresh.clone();
            }
            let start = ahead.take(warehouse, table, settings)?;
            connections.with(server, |connection| poll::read(session, (connection, server), start, reading, attempt))
        })?;
        if consumed.borrow().is_empty() {
            warehouse.allow_group_commit(attempt.report.run);
        }
        Ok(())
    };
    // Only now, because a mark that is cleared cannot be read again.
    let acknowledge = |report: &mut RunReport| report.warnings.extend(consumed.borrow().acknowledge(server));
    session.each_then(&[()], |()| start(table, settings), work, acknowledge)
}
