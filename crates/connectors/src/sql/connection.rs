//! The connection that the polled tables of one database share during a command.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use annals_core::error::{Error, Result};
use annals_core::fs::Access;
use annals_core::source::identity::Incarnation;

use super::dialect::Zone;
use super::history_log::Extent;
use super::server::Server;
use super::watermark::Activity;
use super::{Database, catalog};
use crate::listed::Listed;
use crate::statements::Logged;

/// An earlier look at the open transactions is as safe as a new one, and on MySQL a new one costs 0.1 s.
const ACTIVITY_KEEPS: Duration = Duration::from_secs(5);
/// After a wait for the warehouse, a connection made before it may be closed, and its list of tables outdated.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// One source, as its tables share it during a command.
pub struct Connection {
    pub database: Box<dyn Database>,
    pub tables: Vec<Listed>,
    pub zone: Zone,
    pub(crate) incarnation: Incarnation,
    activity: Option<(Instant, Activity)>,
    /// The warnings about the whole source that have been given.
    said: Vec<String>,
    /// What was last read of the statement log, which the next table most likely needs too.
    pub(crate) statements: Option<(Extent, Arc<[Logged]>)>,
}

impl Connection {
    pub fn open(server: &Server, access: Access) -> Result<Self> {
        let mut database = server.connect(access)?;
        let (tables, zone) = (catalog::tables(&mut *database)?, database.dialect().zone(&mut *database)?);
        let incarnation = database.incarnation(server)?;
        Ok(Self { database, tables, zone, incarnation, activity: None, said: vec![], statements: None })
    }

    /// Also returns the source's clock now.
    pub(crate) fn activity(&mut self, fresh: bool) -> Result<(Activity, annals_core::value::time::Time)> {
        if let Some((_, activity)) = self.activity.as_ref().filter(|(at, _)| !fresh && at.elapsed() < ACTIVITY_KEEPS) {
            return Ok((activity.clone(), self.database.clock()?));
        }
        let activity = Activity::sample(&mut *self.database)?;
        self.activity = Some((Instant::now(), activity.clone()));
        let clock = activity.clock;
        Ok((activity, clock))
    }

    pub(crate) fn once(&mut self, warning: Option<String>) -> Option<String> {
        warning.filter(|warning| !self.said.contains(warning)).inspect(|warning| self.said.push(warning.clone()))
    }
}

/// A database that could not be reached is not tried again for each of its tables.
#[derive(Clone, Default)]
pub(crate) struct SharedConnection(Arc<Mutex<Slot>>);

#[derive(Default)]
struct Slot {
    connection: Option<Result<Connection>>,
    /// When `prepare` made it, until it is first used.
    prepared_at: Option<Instant>,
}

impl SharedConnection {
    /// Connects ahead of the first table. `needs_activity` also has it look at the open transactions.
    pub(crate) fn prepare(&self, server: &Server, needs_activity: bool) {
        let mut connection = open(server);
        // After a failure there, the table's run starts afresh, and reports it.
        if !(needs_activity && connection.as_mut().is_ok_and(|open| open.activity(true).is_err())) {
            *self.slot() = Slot { connection: Some(connection), prepared_at: Some(Instant::now()) };
        }
    }

    /// A failure leaves the connection in a state that nobody knows, so it is dropped.
    pub(crate) fn with<T>(&self, server: &Server, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut slot = self.slot();
        if slot.prepared_at.take().is_some_and(|at| at.elapsed() >= LONGEST_IDLE) {
            slot.connection = None;
        }
        let connection = slot.connection.get_or_insert_with(|| open(server)).as_mut().map_err(|error| error.clone())?;
        work(connection).inspect_err(|_| slot.connection = None)
    }

    fn slot(&self) -> MutexGuard<'_, Slot> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn open(server: &Server) -> Result<Connection> {
    Connection::open(server, Access::Read).map_err(Error::out_of_retries)
}
