//! One pass over a database's log, up to a horizon.
//!
//! If a table needs a snapshot, a view stands at just that horizon. The log is stored up to there, and then the
//! snapshots are. So a snapshot repeats nothing, and finds only what the log lacked.

use std::time::Instant;

use annals_connectors::sql::log::{Commit, Horizon, Log, Watched, lost};
use annals_connectors::sql::read_ahead::read_ahead;
use annals_connectors::statements::{Effect, Logged, command_of};
use annals_core::change::Change;
use annals_core::config::Capture;
use annals_core::error::{Cause, Error, ErrorKind, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::value::time::{TICK, Time};
use annals_history::catalog::checkpoints::{Checkpoint, LOG};
use annals_history::warehouse::Warehouse;
use itertools::Itertools;

use super::Desk;
use super::mark::{self, LogCursor};
use super::tailed::{ReplicatedTable, Stored};

/// What a table is in the view for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Due {
    Nothing,
    Snapshot,
    Verification,
}

/// Each vector has one entry a table.
pub(super) struct Cycle<'a, 'b> {
    pub(super) desk: &'a Desk<'a>,
    pub(super) tables: &'a mut [ReplicatedTable<'b>],
    due: Vec<Due>,
    pub(super) faults: Vec<Option<Error>>,
    pub(super) stored: bool,
    /// The horizon is one step into a backlog, and not the log's end.
    pub(super) is_step: bool,
    /// The view may lack the commits after this place.
    pub(super) settled: Option<LogPosition>,
    /// The time given to the first of those.
    unsettled: Option<Time>,
}

impl<'a, 'b> Cycle<'a, 'b> {
    pub(super) fn new(desk: &'a Desk<'a>, tables: &'a mut [ReplicatedTable<'b>], due: Vec<Due>) -> Self {
        let faults = vec![None; due.len()];
        Self { desk, tables, due, faults, stored: false, is_step: false, settled: None, unsettled: None }
    }

    /// Returns how far the log was read.
    pub(super) fn run(
        &mut self,
        (log, watched): (&mut dyn Log, &[Watched]),
        horizon: &Horizon,
        heartbeat: bool,
    ) -> Result<LogPosition> {
        let reached = match self.read(log, watched, horizon) {
            Err(error) if error.cause() == Cause::LogGap && self.tables.iter().all(|table| table.full) => {
                self.tables.iter_mut().for_each(|table| table.skip_log(&error));
                horizon.start()
            }
            reached => reached?,
        };
        if !self.desk.is_following()
            || heartbeat
            || self.is_step
            || self.tables.iter().any(|table| !table.journal.is_empty())
        {
            self.store(!self.desk.is_following() && !self.is_step)?;
        }
        for index in (0..watched.len()).filter(|index| self.faults[*index].is_none()).collect_vec() {
            if self.desk.is_stopping() {
                break;
            }
            if let Err(error) = self.read_table(index, (log, &watched[index]), (horizon, reached)) {
                self.faults[index] = Some(if error.is_outage() { Err(error)? } else { error });
                return Ok(reached);
            }
        }
        if self.due.iter().any(|due| *due != Due::Nothing) {
            log.database().end()?;
        }
        if self.stored && !self.desk.options.dry_run {
            let needed = self.desk.session(|session| earliest_needed(self.desk, session.warehouse, log.name()))?;
            needed.map_or(Ok(()), |log_position| log.release(log_position))?;
        }
        Ok(reached)
    }

    fn positions(&mut self) -> impl Iterator<Item = &mut Checkpoint<LogCursor>> {
        self.tables.iter_mut().filter_map(|table| table.position.as_mut())
    }

    fn read(&mut self, log: &mut dyn Log, watched: &[Watched], horizon: &Horizon) -> Result<LogPosition> {
        let earliest = self.positions().map(|position| (position.cursor.log_position, position.last_load)).min();
        let Some((from, mut clock)) = earliest else { return Ok(horizon.start()) };
        // A gap is looked for on connecting. This finds one that has opened since.
        if from > horizon.end || horizon.kept_from.is_some_and(|kept| from < kept) {
            return Err(lost(format!(
                "the log no longer goes on from {from}: it was reset, or another reader has moved its slot"
            )));
        }
        let reached = read_ahead(log, (from, horizon), watched, |commit| {
            let end = commit.end;
            clock = self.take(commit, watched, clock, horizon.clock);
            if self.settled.is_some_and(|settled| end > settled) {
                self.unsettled.get_or_insert(clock);
            }
            let sizes = self.tables.iter().map(|table| (table.journal.len(), table.journal.size));
            let (changes, bytes) = sizes.fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1));
            if self.desk.is_full(changes, bytes) {
                self.move_to(end, clock, horizon.clock);
                self.store(false)?;
            }
            Ok(!self.desk.is_stopping())
        })?;
        self.move_to(reached, clock, horizon.clock);
        if !self.desk.is_stopping() && !self.is_step {
            self.positions().for_each(|position| position.current_load = horizon.clock);
        }
        Ok(reached)
    }

    fn move_to(&mut self, log_position: LogPosition, clock: Time, now: Time) {
        for position in self.positions().filter(|position| position.cursor.log_position <= log_position) {
            position.cursor.move_to(log_position, now);
            position.last_load = position.last_load.max(clock);
        }
    }

    /// Dates a commit after the one before, and after all that its tables hold. Returns its time.
    fn take(&mut self, commit: Commit, watched: &[Watched], clock: Time, now: Time) -> Time {
        let lacking =
            |index: usize| self.tables[index].position.as_ref().filter(|position| position.cursor.lacks(&commit));
        let touched = commit.changes.iter().map(|(index, _)| *index).dedup();
        let touched: Vec<_> = touched.filter_map(|index| Some((index, lacking(index)?.last_load))).unique().collect();
        let at = commit.at.min(now).max(touched.iter().map(|(_, last)| *last).fold(clock, Time::max) + TICK);
        for (index, change) in
            commit.changes.into_iter().filter(|(index, _)| touched.iter().any(|(own, _)| own == index))
        {
            match (change, &mut self.tables[index]) {
                (Change::NeedsSnapshot { why, .. }, ReplicatedTable { position: Some(position), .. }) => {
                    position.cursor.snapshot_reason = Some(why)
                }
                (Change::Statement(log_position, text), table) => {
                    let said = |text: Box<str>| Logged {
                        id: None,
                        log_position: Some(log_position),
                        at: Some(at),
                        command: Some(command_of(&text)),
                        effect: Effect::on(&watched[index].table),
                        text: text.into(),
                    };
                    table.journal.size += text.as_ref().map_or(0, |text| text.len());
                    table.statements.extend(text.map(said));
                }
                (change, table) => table.journal.push(at, commit.start, change),
            }
        }
        at
    }

    /// Stores every table's changes in one transaction, so that no reader meets half of a commit.
    fn store(&mut self, last: bool) -> Result<()> {
        let desk = self.desk;
        desk.session(|session| {
            loop {
                let mut culprit = None;
                let stored = session.warehouse.amend(session.dry_run, || {
                    let mut each = |(index, table): (usize, &ReplicatedTable)| {
                        culprit = Some(index);
                        table.check_unmoved(session.warehouse)?;
                        table.store_changes(
                            session,
                            last && table.last_run.is_none() && self.due[index] != Due::Snapshot,
                        )
                    };
                    let stored: Vec<_> = self.tables.iter().enumerate().map(&mut each).try_collect()?;
                    culprit = None;
                    Ok(stored)
                });
                match (stored, culprit) {
                    (Ok(stored), _) => {
                        for (index, stored) in stored.into_iter().enumerate() {
                            stored.into_iter().for_each(|stored| self.conclude(index, stored));
                        }
                        return Ok(());
                    }
                    (Err(error), Some(index)) if !error.is_outage() && self.tables[index].position.is_some() => {
                        let table = &mut self.tables[index];
                        table.skip_log(&error);
                        if !table.full || error.kind() != ErrorKind::Refused {
                            self.faults[index] = Some(error);
                        }
                    }
                    (Err(error), _) => return Err(error),
                }
            }
        })
    }

    /// Takes the table's snapshot or verifies it, if it is in the view for that.
    fn read_table(
        &mut self,
        index: usize,
        view: (&mut dyn Log, &Watched),
        point: (&Horizon, LogPosition),
    ) -> Result<()> {
        let (table, due, started) = (&self.tables[index], self.due[index], Instant::now());
        // What the log has just cast doubt on is left to the snapshot of the next pass.
        if due == Due::Nothing || (due == Due::Verification && (table.needs_snapshot() || table.position.is_none())) {
            return Ok(());
        }
        let stored = self.desk.session(|session| {
            session.warehouse.amend(session.dry_run, || {
                table.check_unmoved(session.warehouse)?;
                if session.dry_run {
                    table.store_changes(session, false)?;
                }
                match due {
                    Due::Verification => table.store_verification(session, view, point.0, self.unsettled),
                    _ => table.store_snapshot(session, view, point),
                }
            })
        })?;
        self.tables[index].was_read_whole(started);
        self.conclude(index, stored);
        Ok(())
    }

    fn conclude(&mut self, index: usize, stored: Stored) {
        self.tables[index].conclude(self.desk, stored);
        self.stored |= !self.desk.options.dry_run;
    }
}

/// The earliest place that any table needs, those that this run leaves out too.
fn earliest_needed(desk: &Desk, warehouse: &Warehouse, log: &str) -> Result<Option<LogPosition>> {
    let mut places = Vec::new();
    for (name, position) in Checkpoint::<LogCursor>::select(warehouse, &format!("origin LIKE '{LOG}%'"))? {
        let settings = desk.annals.config.table(&name)?.filter(|settings| settings.capture == Some(Capture::Log));
        if position.cursor.log == log && settings.is_some_and(|settings| mark::origin(&settings) == position.origin) {
            places.push(position.cursor.log_position);
        }
    }
    Ok(places.into_iter().min())
}
