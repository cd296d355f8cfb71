//! One cycle over a database's log, up to a horizon.
//!
//! If a table needs a snapshot, a snapshot transaction stands at just that horizon. The log is stored up to there, and then the
//! snapshots are. So a snapshot repeats nothing, and finds only what the log lacked.

use std::collections::BTreeSet;
use std::time::Instant;

use annals_core::change::Change;
use annals_core::config::same_name;
use annals_core::error::{Cause, Error, ErrorKind, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::report::RunReport;
use annals_core::source::ReadOptions;
use annals_core::source::catalog::{Catalog, TableCheckpoint};
use annals_core::source::checkpoint::Checkpoint;
use annals_core::source::loader::{Extraction, Failure, Loader};
use annals_core::source::run::RunKind;
use annals_core::value::time::{TICK, Time};
use itertools::Itertools;

use super::cursor::{LogCursor, origin, origin_by_own_name};
use super::table::{ReplicatedTable, Stored};
use crate::sql::log::{Commit, Horizon, Log, Watched, lost};
use crate::sql::read_ahead::read_ahead;
use crate::sql::server::Server;

/// What a table is in the snapshot transaction for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Due {
    Nothing,
    Snapshot,
    Verification,
}

/// Each vector has one entry a table.
pub(super) struct Cycle<'a> {
    loader: &'a dyn Loader,
    options: ReadOptions,
    pub(super) tables: &'a mut [ReplicatedTable],
    due: Vec<Due>,
    pub(super) faults: Vec<Option<Error>>,
    pub(super) stored: bool,
    /// The horizon is one step into a backlog, and not the log's end.
    pub(super) is_step: bool,
    /// The snapshot transaction may lack the commits after this place.
    pub(super) settled: Option<LogPosition>,
    /// The time given to the first of those.
    unsettled: Option<Time>,
}

impl<'a> Cycle<'a> {
    pub(super) fn new(
        loader: &'a dyn Loader,
        options: ReadOptions,
        tables: &'a mut [ReplicatedTable],
        due: Vec<Due>,
    ) -> Self {
        let faults = vec![None; due.len()];
        Self { loader, options, tables, due, faults, stored: false, is_step: false, settled: None, unsettled: None }
    }

    /// Returns how far the log was read.
    pub(super) fn run(
        &mut self,
        log: &mut dyn Log,
        watched: &[Watched],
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
        if !self.options.is_following
            || heartbeat
            || self.is_step
            || self.tables.iter().any(|table| !table.journal.is_empty())
        {
            self.store(!self.options.is_following && !self.is_step)?;
        }
        for index in (0..watched.len()).filter(|index| self.faults[*index].is_none()).collect_vec() {
            if self.loader.is_stopping() {
                break;
            }
            if let Err(error) = self.read_table(index, log, &watched[index], horizon, reached) {
                self.faults[index] = Some(if error.is_outage() { Err(error)? } else { error });
                return Ok(reached);
            }
        }
        if self.due.iter().any(|due| *due != Due::Nothing) {
            log.database().end()?;
        }
        if self.stored && !self.options.dry_run {
            let server = &self.tables[0].server;
            let needed = self.loader.look_up(|catalog| earliest_needed(catalog, server, log.name()))?;
            needed.map_or(Ok(()), |log_position| log.release(log_position))?;
        }
        Ok(reached)
    }

    fn checkpoints(&mut self) -> impl Iterator<Item = &mut Checkpoint<LogCursor>> {
        self.tables.iter_mut().filter_map(|table| table.checkpoint.as_mut())
    }

    fn read(&mut self, log: &mut dyn Log, watched: &[Watched], horizon: &Horizon) -> Result<LogPosition> {
        let earliest =
            self.checkpoints().map(|checkpoint| (checkpoint.cursor.log_position, checkpoint.last_load)).min();
        let Some((from, mut clock)) = earliest else { return Ok(horizon.start()) };
        // A gap is looked for on connecting. This finds one that has opened since.
        if from > horizon.end || horizon.kept_from.is_some_and(|kept| from < kept) {
            return Err(lost(format!(
                "the log no longer goes on from {from}: it was reset, or another reader has moved its slot"
            )));
        }
        let reached = read_ahead(log, from, horizon, watched, |commit| {
            let end = commit.end;
            clock = self.take(commit, watched, clock, horizon.clock)?;
            if self.settled.is_some_and(|settled| end > settled) {
                self.unsettled.get_or_insert(clock);
            }
            let sizes = self.tables.iter().map(|table| (table.journal.len(), table.journal.size));
            let (changes, bytes) = sizes.fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1));
            if self.options.is_batch_full(changes, bytes) {
                self.move_to(end, clock, horizon.clock);
                self.store(false)?;
            }
            Ok(!self.loader.is_stopping())
        })?;
        self.move_to(reached, clock, horizon.clock);
        if !self.loader.is_stopping() && !self.is_step {
            self.checkpoints().for_each(|checkpoint| checkpoint.current_load = horizon.clock);
        }
        Ok(reached)
    }

    fn move_to(&mut self, log_position: LogPosition, clock: Time, now: Time) {
        for checkpoint in self.checkpoints().filter(|checkpoint| checkpoint.cursor.log_position <= log_position) {
            checkpoint.cursor.move_to(log_position, now);
            checkpoint.last_load = checkpoint.last_load.max(clock);
        }
    }

    /// Dates a commit after the one before, and after all that its tables hold. Returns its time.
    fn take(&mut self, commit: Commit, watched: &[Watched], clock: Time, now: Time) -> Result<Time> {
        let lacking =
            |index: usize| self.tables[index].checkpoint.as_ref().filter(|checkpoint| checkpoint.cursor.lacks(&commit));
        let mut touched = BTreeSet::new();
        commit.changes.scan(|_, (index, _)| _ = touched.insert(*index))?;
        let touched: Vec<_> =
            touched.into_iter().filter_map(|index| Some((index, lacking(index)?.last_load))).collect();
        let at = commit.at.min(now).max(touched.iter().map(|(_, last)| *last).fold(clock, Time::max) + TICK);
        if commit.changes.is_on_disk() {
            touched.iter().for_each(|(index, _)| self.tables[*index].journal.move_to_disk());
        }
        for change in commit.changes.into_items().filter_ok(|(index, _)| touched.iter().any(|(own, _)| own == index)) {
            let (index, change) = change?;
            match (change, &mut self.tables[index]) {
                (Change::NeedsSnapshot { why, .. }, ReplicatedTable { checkpoint: Some(checkpoint), .. }) => {
                    checkpoint.cursor.snapshot_reason = Some(why)
                }
                (Change::Statement(_, None), _) => {}
                (Change::Statement(log_position, Some(text)), table) => {
                    table.journal.size += text.len();
                    table.statements.push(&watched[index].table, log_position, at, text.into());
                }
                (change, table) => table.journal.push(at, commit.start, change, None),
            }
        }
        Ok(at)
    }

    /// Stores every table's changes in one transaction, so that no reader meets half of a commit.
    fn store(&mut self, last: bool) -> Result<()> {
        loop {
            let mut stored = self.tables.iter().map(|_| None).collect_vec();
            let mut extractions = Vec::new();
            for ((table, due), stored) in self.tables.iter().zip(&self.due).zip(&mut stored) {
                let always = last && table.last_run.is_none() && *due != Due::Snapshot;
                extractions.push(table.extraction(RunKind::Log, stored, move |run| table.store_changes(run, always)));
            }
            let loaded = self.loader.load_together(&mut extractions);
            drop(extractions);
            match loaded {
                Ok(reports) => {
                    stored
                        .into_iter()
                        .zip(reports)
                        .enumerate()
                        .for_each(|(index, (stored, report))| self.conclude(index, stored, report));
                    return Ok(());
                }
                Err(Failure { culprit: Some(index), error })
                    if !error.is_outage() && self.tables[index].checkpoint.is_some() =>
                {
                    let table = &mut self.tables[index];
                    table.skip_log(&error);
                    if !table.full || error.kind() != ErrorKind::Refused {
                        self.faults[index] = Some(error);
                    }
                }
                Err(failure) => return Err(failure.error),
            }
        }
    }

    /// Takes the table's snapshot or verifies it, if it is in the snapshot transaction for that.
    fn read_table(
        &mut self,
        index: usize,
        log: &mut dyn Log,
        watched: &Watched,
        horizon: &Horizon,
        reached: LogPosition,
    ) -> Result<()> {
        let (table, due, started) = (&self.tables[index], self.due[index], Instant::now());
        // What the log has just cast doubt on is left to the snapshot of the next cycle.
        if due == Due::Nothing || (due == Due::Verification && (table.needs_snapshot() || table.checkpoint.is_none())) {
            return Ok(());
        }
        let (mut replayed, mut stored, unsettled, mut extractions) = (None, None, self.unsettled, Vec::new());
        // A dry run has kept nothing of the changes that come first.
        if self.options.dry_run {
            let changes = table.extraction(RunKind::Log, &mut replayed, |run| table.store_changes(run, false));
            extractions.push(Extraction { is_trial: true, ..changes });
        }
        let kind = if due == Due::Verification { RunKind::Log } else { RunKind::Snapshot };
        extractions.push(table.extraction(kind, &mut stored, |run| match due {
            Due::Verification => table.store_verification(run, log, watched, horizon, unsettled).map(Some),
            _ => table.store_snapshot(run, log, watched, horizon, reached).map(Some),
        }));
        let report = self.loader.load_together(&mut extractions)?.pop().flatten();
        drop(extractions);
        self.tables[index].was_read_whole(started);
        self.conclude(index, stored, report);
        Ok(())
    }

    fn conclude(&mut self, index: usize, stored: Option<Stored>, report: Option<RunReport>) {
        if let Some(stored) = stored {
            self.tables[index].conclude(stored, report);
            self.stored |= !self.options.dry_run;
        }
    }
}

/// The earliest position that any table needs, those that this run leaves out too.
fn earliest_needed(catalog: &dyn Catalog, server: &Server, log: &str) -> Result<Option<LogPosition>> {
    let mut needed = Vec::new();
    for TableCheckpoint { table: name, checkpoint, .. } in catalog.checkpoints()? {
        let mut configured = server.logged_tables.iter().filter(|(logged, _)| same_name(logged, &name));
        if configured.any(|(_, settings)| [origin(settings), origin_by_own_name(settings)].contains(&checkpoint.origin))
        {
            let LogCursor { log: own, log_position, .. } = checkpoint.parsed()?.cursor;
            needed.extend((own == log).then_some(log_position));
        }
    }
    Ok(needed.into_iter().min())
}
