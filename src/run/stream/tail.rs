//! Follows a database's log for all its tables: connects, checks each table, and decides which need a snapshot.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::mark::Mark;
use super::pass::{Inspector, Pass};
use super::tailed::Tailed;
use super::{Desk, Feed};
use crate::config::{Plan, Server, Settings, Start};
use crate::error::{Error, Result};
use crate::extract::database::{self, catalogue};
use crate::extract::log::{Log, Place, Watched, lost};
use crate::time;

/// How often a quiet log's position is stored, which lets the server drop what is before it.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(10);
/// A statement that calls for a snapshot is found only as the log is read, and so takes another pass.
const MOST_PASSES: usize = 3;

pub(in crate::run) struct Tail<'a> {
    server: &'a Server,
    /// Those that have not failed.
    tables: Vec<Tailed<'a>>,
    /// With each table's plan. `None` after a fault, when the next pass starts again from the warehouse.
    open: Option<(Box<dyn Log>, Vec<Plan>)>,
    /// Where the log ended at the last pass, if that got there.
    head: Option<Place>,
    saved: Instant,
    /// Sees each rehearsed snapshot before it is rolled back.
    pub(in crate::run) inspector: Option<&'a mut Inspector<'a>>,
}

impl<'a> Tail<'a> {
    pub(in crate::run) fn new(
        server: &'a Server,
        tables: impl IntoIterator<Item = (&'a str, &'a Settings)>,
        full: bool,
    ) -> Self {
        let tables = tables.into_iter().map(|(name, settings)| Tailed::new(name, settings, server, full)).collect();
        Self { server, tables, open: None, head: None, saved: Instant::now(), inspector: None }
    }

    /// Takes out each table for which `work` fails, unless the fault is the source's. Returns the others' results.
    fn each<T>(&mut self, desk: &Desk, mut work: impl FnMut(&mut Tailed) -> Result<T>) -> Result<Vec<T>> {
        let mut results = Vec::new();
        while let Some(table) = self.tables.get_mut(results.len()) {
            match work(table) {
                Ok(result) => results.push(result),
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => desk.fail(self.tables.remove(results.len()).name, &error)?,
            }
        }
        Ok(results)
    }

    fn connect(&mut self, desk: &Desk) -> Result<(Box<dyn Log>, Vec<Plan>)> {
        let mut log = database::connect_to_log(self.server)?;
        let plans = self.each(desk, |table| {
            let plan = desk.session(|session| table.load(session.warehouse))?;
            let gap = match table.position.as_ref().map(|position| &position.cursor) {
                Some(Mark { log: name, .. }) if name != log.name() => {
                    Some(lost(format!("its position is in the log {name}, and the source's is {}", log.name())))
                }
                Some(mark) => log.gap(mark.place, mark.reached)?,
                None => None,
            };
            match gap {
                Some(gap) if table.full => table.skip_log(&gap),
                Some(gap) => return Err(gap),
                None => {}
            }
            Ok(plan)
        })?;
        if !self.tables.is_empty() {
            log.hold(!desk.options.dry_run && self.tables.iter().any(|table| !table.warnings.is_empty()))?;
        }
        self.head = None;
        Ok((log, plans))
    }

    /// Takes a table's first snapshot as of its `start`.
    fn start_in_the_past(desk: &Desk, table: &mut Tailed, (log, watched): (&mut dyn Log, &Watched)) -> Result<()> {
        let (horizon, tables) = (log.horizon_at(&watched.plan.start)?, std::slice::from_mut(table));
        let mut pass = Pass { desk, tables, faults: vec![None], due: vec![true], stored: false };
        pass.run((log, std::slice::from_ref(watched)), &horizon, (false, &mut None))?;
        pass.faults.pop().flatten().map_or(Ok(()), |fault| log.database().end().and(Err(fault)))
    }

    /// Returns whether another pass is called for.
    fn pass(&mut self, desk: &Desk) -> Result<bool> {
        let (mut log, plans) = self.open.take().map_or_else(|| self.connect(desk), Ok)?;
        if self.head.is_some() && self.saved.elapsed() < HEARTBEAT && self.head == Some(log.head()?) {
            self.open = Some((log, plans));
            return Ok(false);
        }
        let (listed, mut plans) = (catalogue::tables(log.database())?, plans.iter());
        let watched = self.each(desk, |table| {
            let plan = plans.next().ok_or_else(|| Error::failed("a table has no plan"))?;
            let found = catalogue::find(&listed, table.settings.name_in_source(&plan.table))?;
            let watched = log.watch(catalogue::loggable(found)?, plan)?;
            let dropped =
                |first: &Place| table.position.as_ref().is_some_and(|position| position.cursor.place < *first);
            if let Some(first) = watched.first.filter(dropped) {
                let gap = lost(format!("its changes before {first} have been cleaned up, or were never captured"));
                if table.full { table.skip_log(&gap) } else { return Err(gap) }
            }
            if table.is_new && !matches!(plan.start, Start::Usual) {
                Self::start_in_the_past(desk, table, (&mut *log, &watched))?;
            }
            Ok(watched)
        })?;
        if watched.is_empty() {
            return Ok(false);
        }
        let due =
            self.tables.iter().zip(&watched).map(|(table, watched)| table.snapshot_due(watched, time::now()).is_some());
        let due = due.collect_vec();
        let horizon =
            log.horizon(&watched.iter().zip(&due).filter(|(_, due)| **due).map(|(watched, _)| watched).collect_vec())?;
        let mut pass = Pass { desk, tables: &mut self.tables, faults: vec![None; watched.len()], due, stored: false };
        let outcome =
            pass.run((&mut *log, &watched), &horizon, (self.saved.elapsed() >= HEARTBEAT, &mut self.inspector));
        let Pass { faults, stored, .. } = pass;
        let mut faults_in_order = faults.iter();
        self.each(desk, |_| faults_in_order.next().cloned().flatten().map_or(Ok(()), Err))?;
        let reached = outcome?;
        if stored {
            self.saved = Instant::now();
        }
        // A snapshot that failed has left the connection in a state that nobody knows.
        if faults.iter().all(Option::is_none) {
            self.open = Some((log, watched.iter().map(|watched| watched.plan.clone()).collect()));
        }
        let unserved = |table: &Tailed| table.position.as_ref().is_none_or(|position| position.cursor.doubt.is_some());
        let again = !desk.options.dry_run
            && !desk.is_stopping()
            && self.tables.iter().any(|table| table.full || unserved(table));
        self.head = Some(reached).filter(|reached| !again && *reached >= horizon.end);
        Ok(again)
    }
}

impl Feed for Tail<'_> {
    fn advance(&mut self, desk: &Desk) -> Result<()> {
        let mut passes = 0;
        while passes < MOST_PASSES && !self.tables.is_empty() {
            let before = self.tables.len();
            if !self.pass(desk)? {
                break;
            }
            passes += usize::from(self.tables.len() == before);
        }
        Ok(())
    }

    fn tables(&self) -> Vec<&str> {
        self.tables.iter().map(|table| table.name).collect()
    }

    fn retries(&self) -> u8 {
        self.server.retries
    }
}
