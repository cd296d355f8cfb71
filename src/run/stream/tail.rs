//! Follows a database's log for all its tables: connects, checks each table, and decides which need a snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_connectors::sql::catalog;
use annals_connectors::sql::identity::Incarnation;
use annals_connectors::sql::log::{Horizon, Log, Watched, lost};
use annals_connectors::sql::server::Server;
use annals_core::config::{Plan, Settings, Start};
use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_history::catalog::sources;
use itertools::Itertools;

use super::mark::LogCursor;
use super::pass::{Cycle, Due};
use super::tailed::ReplicatedTable;
use super::{Desk, Feed};
use crate::run::admission::Admission;
use crate::run::session::Session;

/// How often a quiet log's position is stored, which lets the server drop what is before it.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(10);
/// A statement that calls for a snapshot is found only as the log is read, and so takes another pass.
const MOST_PASSES: usize = 3;

/// A connection to the log, with what it has shown of each table.
pub(super) struct Open {
    pub(super) log: Box<dyn Log>,
    incarnation: Incarnation,
    plans: Vec<Plan>,
    pub(super) watched: Vec<Watched>,
}

/// What a pass leaves to be done.
#[derive(PartialEq)]
pub(super) enum Left {
    Nothing,
    /// A snapshot or a verification.
    ReadMode,
    /// More of a backlog.
    Steps,
}

pub(super) struct Replicator<'a> {
    server: &'a Server,
    /// Those that have not failed.
    pub(super) tables: Vec<ReplicatedTable<'a>>,
    /// `None` after a fault, when the next pass starts again from the warehouse.
    pub(super) open: Option<Open>,
    /// Where the log ended at the last pass, if that got there.
    head: Option<LogPosition>,
    saved: Instant,
    /// When the tables were last verified.
    pub(super) verified: Option<Instant>,
}

impl<'a> Replicator<'a> {
    pub(super) fn new(
        server: &'a Server,
        tables: impl IntoIterator<Item = (&'a str, &'a Settings)>,
        full: bool,
    ) -> Self {
        let tables =
            tables.into_iter().map(|(name, settings)| ReplicatedTable::new(name, settings, server, full)).collect();
        Self { server, tables, open: None, head: None, saved: Instant::now(), verified: None }
    }

    /// Takes out each table for which `work` fails, unless the fault is the source's. Returns the others' results.
    fn each<T>(&mut self, desk: &Desk, mut work: impl FnMut(&mut ReplicatedTable) -> Result<T>) -> Result<Vec<T>> {
        let mut results = Vec::new();
        while let Some(table) = self.tables.get_mut(results.len()) {
            match work(table) {
                Ok(result) => results.push(result),
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => desk.fail(self.tables.remove(results.len()).name, &error),
            }
        }
        Ok(results)
    }

    fn connect(&mut self, desk: &Desk) -> Result<Open> {
        let mut log = self.server.connect_to_log()?;
        let (incarnation, listed) = (log.database().incarnation(self.server)?, catalog::tables(log.database())?);
        let plans = self.each(desk, |table| {
            let plan = desk.session(|Session { warehouse, permits, .. }| {
                let plan = table.load(warehouse)?;
                let schema = &catalog::find(&listed, table.settings.name_in_source(&plan.table))?.schema;
                let identity = incarnation.identity.of_table(Some(schema), None);
                table.admission =
                    Admission::of(&sources::of_table(warehouse, &plan.table)?, identity, permits.other_source)?;
                Ok(plan)
            })?;
            table.position.take_if(|_| table.admission.change.is_some());
            let gap = match table.position.as_ref().map(|position| &position.cursor) {
                Some(LogCursor { log: name, .. }) if name != log.name() => {
                    Some(lost(format!("its position is in the log {name}, and the source's is {}", log.name())))
                }
                Some(mark) => log.gap(mark.log_position, mark.reached)?,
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
            log.hold(!desk.options.dry_run && self.tables.iter().any(|table| !table.warnings.is_empty()))?;
        }
        self.head = None;
        Ok(Open { log, incarnation, plans, watched: vec![] })
    }

    /// Takes a table's first snapshot as of its `start`.
    fn start_in_the_past(
        desk: &Desk,
        table: &mut ReplicatedTable,
        (log, watched): (&mut dyn Log, &Watched),
    ) -> Result<()> {
        let (horizon, tables) = (log.horizon_at(&watched.plan.start)?, std::slice::from_mut(table));
        let mut pass = Cycle::new(desk, tables, vec![Due::Snapshot]);
        pass.run((log, std::slice::from_ref(watched)), &horizon, false)?;
        pass.faults.pop().flatten().map_or(Ok(()), |fault| log.database().end().and(Err(fault)))
    }

    /// Checks each table that has not failed against the log.
    fn watch(&mut self, desk: &Desk, Open { log, incarnation, plans, .. }: &mut Open) -> Result<Vec<Watched>> {
        let (listed, mut plans) = (Arc::<[_]>::from(catalog::tables(log.database())?), plans.iter());
        self.each(desk, |table| {
            let plan = plans.next().ok_or_else(|| Error::failed("a table has no plan"))?;
            let found = catalog::find(&listed, table.settings.name_in_source(&plan.table))?;
            let watched = log.watch(catalog::loggable(found)?, plan)?;
            let dropped = |first: &LogPosition| {
                table.position.as_ref().is_some_and(|position| position.cursor.log_position < *first)
            };
            if let Some(first) = watched.first.filter(dropped) {
                let gap = lost(format!("its changes before {first} have been cleaned up, or were never captured"));
                if table.may_skip_log() { table.skip_log(&gap) } else { return Err(gap) }
            }
            table.position.iter_mut().try_for_each(|position| position.cursor.follow_clock(&watched))?;
            table.catalogue = listed.clone();
            table.assess(desk, &watched, incarnation);
            if table.is_new && !matches!(plan.start, Start::Usual) {
                Self::start_in_the_past(desk, table, (&mut **log, &watched))?;
            }
            Ok(watched)
        })
    }

    /// Finds where this pass ends, and opens a view there if any table is to be read. That waits for a backlog's last
    /// step, so that the source holds no view for long.
    fn prepare<'p>(
        &'p mut self,
        desk: &'p Desk,
        log: &mut dyn Log,
        watched: &[Watched],
    ) -> Result<(Cycle<'p, 'a>, Horizon)> {
        let from = self.tables.iter().filter_map(|table| Some(table.position.as_ref()?.cursor.log_position)).min();
        let step_end = from.filter(|_| !desk.options.dry_run).map(|from| log.step_end(from)).transpose()?.flatten();
        let due = |(table, watched): (&ReplicatedTable, &Watched)| match table.snapshot_due(watched) {
            _ if step_end.is_some() => Due::Nothing,
            Some(_) if desk.is_following() && table.needs_snapshot() && Instant::now() < table.rests_until => {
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
        let mut pass = Cycle::new(desk, &mut self.tables, due);
        (pass.is_step, pass.settled) = (step_end.is_some(), settled);
        Ok((pass, horizon))
    }

    pub(super) fn pass(&mut self, desk: &Desk) -> Result<Left> {
        let mut open = self.open.take().map_or_else(|| self.connect(desk), Ok)?;
        let (heartbeat, is_needed) =
            (self.saved.elapsed() >= HEARTBEAT, self.tables.iter().any(|table| table.need.is_some()));
        if self.head.is_some() && !heartbeat && !is_needed && self.head == Some(open.log.head()?) {
            self.open = Some(open);
            return Ok(Left::Nothing);
        }
        let watched = self.watch(desk, &mut open)?;
        if watched.is_empty() {
            return Ok(Left::Nothing);
        }
        let (mut pass, horizon) = self.prepare(desk, &mut *open.log, &watched)?;
        let outcome = pass.run((&mut *open.log, &watched), &horizon, heartbeat);
        let Cycle { faults, stored, is_step, .. } = pass;
        let mut faults_in_order = faults.iter();
        self.each(desk, |_| faults_in_order.next().cloned().flatten().map_or(Ok(()), Err))?;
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
            table.full || table.position.is_none() || table.needs_snapshot() || table.need.is_some()
        };
        let left = match () {
            _ if desk.options.dry_run || desk.is_stopping() => Left::Nothing,
            _ if is_step && reached >= horizon.end => Left::Steps,
            _ if is_step || self.tables.iter().any(is_unserved) => Left::ReadMode,
            _ => Left::Nothing,
        };
        self.head = Some(reached).filter(|reached| left == Left::Nothing && *reached >= horizon.end);
        Ok(left)
    }

    /// Stores the log up to its present end, and serves the snapshots and verifications that are called for.
    pub(super) fn catch_up(&mut self, desk: &Desk) -> Result<()> {
        let mut passes = 0;
        while passes < MOST_PASSES && !self.tables.is_empty() {
            let before = self.tables.len();
            match self.pass(desk)? {
                Left::Nothing => break,
                Left::ReadMode => passes += usize::from(self.tables.len() == before),
                Left::Steps => {}
            }
        }
        Ok(())
    }
}

impl Feed for Replicator<'_> {
    fn advance(&mut self, desk: &Desk) -> Result<()> {
        self.catch_up(desk).and_then(|()| self.verify(desk))
    }

    fn tables(&self) -> Vec<&str> {
        self.tables.iter().map(|table| table.name).collect()
    }

    fn retries(&self) -> u8 {
        self.server.retries
    }
}
