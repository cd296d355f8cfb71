//! Follows a database's log for all its tables: connects, checks each table, and decides which need a snapshot.

pub(crate) mod cursor;
mod cycle;
mod statements;
mod table;
mod verify;

use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_core::config::{Plan, Start};
use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::source::admission::Admission;
use annals_core::source::checkpoint::{Checkpoint, LOG};
use annals_core::source::identity::Incarnation;
use annals_core::source::loader::Loader;
use annals_core::source::run::RunKind;
use annals_core::source::{Lag, ReadOptions, Source, SourceKind, SourceTable};
use itertools::Itertools;

use self::cursor::LogCursor;
use self::cycle::{Cycle, Due};
use self::table::ReplicatedTable;
use crate::sql::catalog;
use crate::sql::log::{Horizon, Log, Watched, lost};
use crate::sql::server::Server;

/// How often a quiet log's position is stored, which lets the server drop what is before it.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10);
/// A statement that calls for a snapshot is found only as the log is read, and so takes another cycle.
const MOST_CYCLES: usize = 3;

/// A connection to the log, with what it has shown of each table.
pub(super) struct Open {
    pub(super) log: Box<dyn Log>,
    incarnation: Incarnation,
    plans: Vec<Plan>,
    pub(super) watched: Vec<Watched>,
}

/// What a cycle leaves to be done.
#[derive(PartialEq)]
pub(super) enum Left {
    Nothing,
    /// A snapshot or a verification.
    ReadMode,
    /// More of a backlog.
    Steps,
}

pub(super) struct Replicator {
    server: Arc<Server>,
    pub(super) options: ReadOptions,
    /// Those that have not failed.
    tables: Vec<ReplicatedTable>,
    /// `None` after a fault, when the next cycle starts again from the warehouse.
    pub(super) open: Option<Open>,
    /// Where the log ended at the last cycle, if that got there.
    head: Option<LogPosition>,
    saved: Instant,
    /// When the tables were last verified.
    pub(super) verified: Option<Instant>,
    /// The connection that tells each table's lag. If it has failed, it is not tried again.
    lag_probe: Option<Result<Box<dyn Log>>>,
}

impl Replicator {
    pub(super) fn new(server: &Arc<Server>, tables: Vec<SourceTable>, options: ReadOptions) -> Self {
        let tables = tables.into_iter().map(|table| ReplicatedTable::new(table, server.clone(), options)).collect();
        let (server, saved) = (server.clone(), Instant::now());
        Self { server, options, tables, open: None, head: None, saved, verified: None, lag_probe: None }
    }

    /// Takes out each table for which `work` fails, unless the fault is the source's. Returns the others' results.
    fn each<T>(
        &mut self,
        loader: &dyn Loader,
        mut work: impl FnMut(&mut ReplicatedTable) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        while let Some(table) = self.tables.get_mut(results.len()) {
            match work(table) {
                Ok(result) => results.push(result),
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => loader.fail(&self.tables.remove(results.len()).table, RunKind::Log, error),
            }
        }
        Ok(results)
    }

    fn connect(&mut self, loader: &dyn Loader) -> Result<Open> {
        let mut log = self.server.connect_to_log()?;
        let (incarnation, listed) = (log.database().incarnation(&self.server)?, catalog::tables(log.database())?);
        let plans = self.each(loader, |table| {
            let plan = loader.look_up(|catalog| {
                let plan = table.load(catalog)?;
                let schema = &catalog::find_among(&listed, table.table.name_in_source(), &table.server.tables)?.schema;
                let identity = incarnation.identity.of_table(Some(schema), None);
                table.admission =
                    Admission::of(&catalog.sources(&table.table)?, identity, table.options.accept_source)?;
                Ok(plan)
            })?;
            table.checkpoint.take_if(|_| table.admission.change.is_some());
            let gap = match table.checkpoint.as_ref().map(|checkpoint| &checkpoint.cursor) {
                Some(LogCursor { log: name, .. }) if name != log.name() => {
                    Some(lost(format!("its position is in the log {name}, and the source's is {}", log.name())))
                }
                Some(cursor) => log.gap(cursor.log_position, cursor.reached)?,
                None => None,
            };
            match gap {
                Some(gap) if table.may_skip_log() => table.skip_log(&gap),
                Some(gap) => return Err(gap),
                None => {}
            }
            Ok(plan)
        })?;
        if !self.tables.is_empty() {
            log.hold(!self.options.dry_run && self.tables.iter().any(|table| !table.warnings.is_empty()))?;
        }
        self.head = None;
        Ok(Open { log, incarnation, plans, watched: vec![] })
    }

    /// Takes a table's first snapshot as of its `start`.
    fn start_in_the_past(
        loader: &dyn Loader,
        table: &mut ReplicatedTable,
        log: &mut dyn Log,
        watched: &Watched,
    ) -> Result<()> {
        let (options, horizon, tables) =
            (table.options, log.horizon_at(&watched.plan.start)?, std::slice::from_mut(table));
        let mut cycle = Cycle::new(loader, options, tables, vec![Due::Snapshot]);
        cycle.run(log, std::slice::from_ref(watched), &horizon, false)?;
        cycle.faults.pop().flatten().map_or(Ok(()), |fault| log.database().end().and(Err(fault)))
    }

    /// Checks each table that has not failed against the log.
    fn watch(&mut self, loader: &dyn Loader, Open { log, incarnation, plans, .. }: &mut Open) -> Result<Vec<Watched>> {
        let (listed, mut plans) = (Arc::<[_]>::from(catalog::tables(log.database())?), plans.iter());
        self.each(loader, |table| {
            let plan = plans.next().ok_or_else(|| Error::failed("a table has no plan"))?;
            let found = catalog::find(&listed, table.table.settings.name_in_source(&plan.table))?;
            let watched = log.watch(catalog::loggable(found)?, plan)?;
            table.refuse_lost_key(log.database(), &watched)?;
            let dropped = |first: &LogPosition| {
                table.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.cursor.log_position < *first)
            };
            if let Some(first) = watched.first.filter(dropped) {
                let gap = lost(format!("its changes before {first} have been cleaned up, or were never captured"));
                if table.may_skip_log() { table.skip_log(&gap) } else { return Err(gap) }
            }
            table.checkpoint.iter_mut().try_for_each(|checkpoint| checkpoint.cursor.follow_clock(&watched))?;
            table.catalogue = listed.clone();
            table.assess(&watched, incarnation);
            if table.is_new && !matches!(plan.start, Start::Usual) {
                Self::start_in_the_past(loader, table, &mut **log, &watched)?;
            }
            Ok(watched)
        })
    }

    /// Finds where this cycle ends, and opens a snapshot transaction there if any table is to be read. That waits for a backlog's last
    /// step, so that the source holds no snapshot transaction for long.
    fn prepare<'p>(
        &'p mut self,
        loader: &'p dyn Loader,
        log: &mut dyn Log,
        watched: &[Watched],
    ) -> Result<(Cycle<'p>, Horizon)> {
        let from = self.tables.iter().filter_map(|table| Some(table.checkpoint.as_ref()?.cursor.log_position)).min();
        let step_end = from.filter(|_| !self.options.dry_run).map(|from| log.step_end(from)).transpose()?.flatten();
        let due = |(table, watched): (&ReplicatedTable, &Watched)| match table.snapshot_due(watched) {
            _ if step_end.is_some() => Due::Nothing,
            Some(_) if self.options.is_following && table.needs_snapshot() && Instant::now() < table.rests_until => {
                Due::Nothing
            }
            Some(_) => Due::Snapshot,
            None if table.need.is_some() => Due::Verification,
            None => Due::Nothing,
        };
        let due = self.tables.iter().zip(watched).map(due).collect_vec();
        let viewed = watched.iter().zip(&due).filter(|(_, due)| **due != Due::Nothing).map(|(watched, _)| watched);
        let (mut horizon, settled) = match viewed.collect_vec() {
            viewed if viewed.is_empty() || due.contains(&Due::Snapshot) => (log.horizon(&viewed)?, None),
            viewed => log.horizon_without_lock(&viewed)?,
        };
        horizon.end = step_end.unwrap_or(horizon.end);
        let mut cycle = Cycle::new(loader, self.options, &mut self.tables, due);
        (cycle.is_step, cycle.settled) = (step_end.is_some(), settled);
        Ok((cycle, horizon))
    }

    pub(super) fn cycle(&mut self, loader: &dyn Loader) -> Result<Left> {
        let mut open = self.open.take().map_or_else(|| self.connect(loader), Ok)?;
        let (heartbeat, is_needed) =
            (self.saved.elapsed() >= HEARTBEAT, self.tables.iter().any(|table| table.need.is_some()));
        if self.head.is_some() && !heartbeat && !is_needed && self.head == Some(open.log.head()?) {
            self.open = Some(open);
            return Ok(Left::Nothing);
        }
        let watched = self.watch(loader, &mut open)?;
        if watched.is_empty() {
            return Ok(Left::Nothing);
        }
        let (mut cycle, horizon) = self.prepare(loader, &mut *open.log, &watched)?;
        let outcome = cycle.run(&mut *open.log, &watched, &horizon, heartbeat);
        let Cycle { faults, stored, is_step, .. } = cycle;
        let mut faults_in_order = faults.iter();
        self.each(loader, |_| faults_in_order.next().cloned().flatten().map_or(Ok(()), Err))?;
        let reached = outcome?;
        if stored {
            self.saved = Instant::now();
        }
        // A snapshot that failed has left the connection in a state that nobody knows.
        if faults.iter().all(Option::is_none) {
            self.open =
                Some(Open { plans: watched.iter().map(|watched| watched.plan.clone()).collect(), watched, ..open });
        }
        let is_unserved = |table: &ReplicatedTable| {
            table.full || table.checkpoint.is_none() || table.needs_snapshot() || table.need.is_some()
        };
        let left = match () {
            _ if self.options.dry_run || loader.is_stopping() => Left::Nothing,
            _ if is_step && reached >= horizon.end => Left::Steps,
            _ if is_step || self.tables.iter().any(is_unserved) => Left::ReadMode,
            _ => Left::Nothing,
        };
        self.head = Some(reached).filter(|reached| left == Left::Nothing && *reached >= horizon.end);
        Ok(left)
    }

    /// Stores the log up to its present end, and serves the snapshots and verifications that are called for.
    pub(super) fn catch_up(&mut self, loader: &dyn Loader) -> Result<()> {
        let mut cycles = 0;
        while cycles < MOST_CYCLES && !self.tables.is_empty() {
            let before = self.tables.len();
            match self.cycle(loader)? {
                Left::Nothing => break,
                Left::ReadMode => cycles += usize::from(self.tables.len() == before),
                Left::Steps => {}
            }
        }
        Ok(())
    }
}

impl Source for Replicator {
    fn kind(&self) -> SourceKind {
        SourceKind::Stream
    }

    fn label(&self) -> Option<String> {
        Some(self.server.label())
    }

    fn tables(&self) -> Vec<&SourceTable> {
        self.tables.iter().map(|table| &table.table).collect()
    }

    fn retries(&self) -> u8 {
        self.server.retries
    }

    fn read(&mut self, loader: &dyn Loader) -> Result<()> {
        self.catch_up(loader).and_then(|()| self.verify(loader))
    }

    fn failed_run(&self, table: &SourceTable) -> (String, RunKind) {
        (table.name.clone(), RunKind::Log)
    }

    fn lag(&mut self, _: &SourceTable, checkpoint: &Checkpoint) -> Result<Lag> {
        if !checkpoint.origin.starts_with(LOG) {
            return Ok(Lag::default());
        }
        let log =
            self.lag_probe.get_or_insert_with(|| Server { retries: 0, ..Server::clone(&self.server) }.connect_to_log());
        let (bytes, retained) = log
            .as_mut()
            .map_err(|error| error.clone())?
            .backlog(checkpoint.parsed::<LogCursor>()?.cursor.log_position)?;
        Ok(Lag { bytes, retained, messages: None })
    }
}
