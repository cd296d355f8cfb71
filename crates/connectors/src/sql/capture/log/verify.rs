//! Verification under log capture.
//!
//! A plain snapshot transaction is always a little ahead of the log that is stored. So the routine look only names suspects, and stores
//! nothing. The log is then read on, and a suspect that it explains is none. If any is left, the whole table is
//! compared and repaired in a snapshot transaction that stands at a known place in the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use annals_core::error::{Error, Result};
use annals_core::source::ReadMode;
use annals_core::source::catalog::Catalog;
use annals_core::source::identity::Incarnation;
use annals_core::source::loader::{Extracted, Extraction, Loader};
use annals_core::source::run::{Run, RunKind};
use annals_core::source::verification::{Clocks, Differences, Need, VerifyProgress, VerifyRequest, WHILE_FOLLOWING};
use annals_core::time;
use annals_core::value::time::{TICK, Time};
use itertools::Itertools;

use super::table::{ReplicatedTable, Stored};
use super::{Open, Replicator};
use crate::sql::continuity::{Continuity, Lapse};
use crate::sql::log::{Horizon, Log, SETTLING, Watched};
use crate::sql::table_read::TableRead;

/// What the routine look at a table has found.
pub(super) struct Trial {
    verified: u64,
    progress: VerifyProgress,
    /// Hashes of the keys that differed.
    suspects: HashSet<u64>,
    /// Whatever the log has brought since is dated from here on.
    since: Time,
}

impl Replicator {
    /// The routine verification of every table, if it is due. A dry run has had its own, in its only cycle.
    pub(super) fn verify(&mut self, loader: &dyn Loader) -> Result<()> {
        if self.options.dry_run || self.verified.is_some_and(|last| last.elapsed() < WHILE_FOLLOWING) {
            return Ok(());
        }
        if self.verified.take().is_some() {
            self.tables.iter_mut().for_each(|table| table.is_compared = false);
        }
        while let Some(index) = self.tables.iter().position(|table| !table.is_compared) {
            if loader.is_stopping() {
                return Ok(());
            }
            match self.open.take() {
                Some(open) => self.look_at(loader, index, open)?,
                None => _ = self.cycle(loader)?,
            }
        }
        let has_suspects =
            |table: &ReplicatedTable| table.trial.as_ref().is_some_and(|trial| !trial.suspects.is_empty());
        for pause in [Duration::ZERO, SETTLING] {
            if self.tables.iter().any(has_suspects) {
                std::thread::sleep(pause);
                self.catch_up(loader)?;
                loader
                    .look_up(|catalog| self.tables.iter_mut().try_for_each(|table| table.clear_explained(catalog)))?;
            }
        }
        for table in self.tables.iter_mut().filter(|table| has_suspects(table)) {
            (table.trial, table.need) = (None, Some(Need::whole(None)));
        }
        self.record_trials(loader).inspect_err(|_| self.open = None)?;
        self.verified = Some(Instant::now());
        if self.tables.iter().any(|table| table.need.is_some()) { self.catch_up(loader) } else { Ok(()) }
    }

    fn look_at(&mut self, loader: &dyn Loader, index: usize, mut open: Open) -> Result<()> {
        let (table, watched) = (&mut self.tables[index], &open.watched[index]);
        let is_served_otherwise = table.need.is_some() || table.needs_snapshot() || table.checkpoint.is_none();
        let outcome = match (Need::routine(&watched.plan), &watched.blind_spot) {
            _ if is_served_otherwise => Ok(()),
            (_, Some(blind_spot)) => {
                table.need = Some(Need::whole(Some(blind_spot.clone())));
                Ok(())
            }
            (Some(need), None) => {
                table.take_trial(loader, &mut *open.log, watched, need).map(|trial| table.trial = Some(trial))
            }
            (None, None) => Ok(()),
        };
        match outcome {
            Ok(()) => self.open = Some(open),
            Err(error) if error.is_outage() => return Err(error),
            // If it is more than a suspicion, the comparison that follows meets it again, and reports it.
            Err(_) => table.need = Some(Need::whole(None)),
        }
        table.is_compared = true;
        Ok(())
    }

    /// Stores the counts and the progress of the tables that had no difference.
    fn record_trials(&mut self, loader: &dyn Loader) -> Result<()> {
        if self.tables.iter().all(|table| table.trial.is_none()) {
            return Ok(());
        }
        let tried = self.tables.iter().filter(|table| table.trial.is_some()).collect_vec();
        let mut stored = tried.iter().map(|_| None).collect_vec();
        let extractions = tried
            .iter()
            .zip(&mut stored)
            .map(|(table, stored)| table.extraction(RunKind::Log, stored, |run| table.store_trial(run)));
        let reports = loader.load_together(&mut extractions.collect_vec())?;
        for (table, (stored, report)) in
            self.tables.iter_mut().filter(|table| table.trial.is_some()).zip(stored.into_iter().zip(reports))
        {
            table.trial = None;
            if let Some(stored) = stored {
                table.conclude(stored, report);
            }
        }
        Ok(())
    }
}

impl ReplicatedTable {
    /// Decides whether the table must be verified whole, whatever `verify` says.
    pub(super) fn assess(&mut self, watched: &Watched, incarnation: &Incarnation) {
        let plan = &watched.plan;
        self.continuity = Continuity::new(incarnation, &watched.storage_version, plan, None);
        self.json_texts.clone_from(&plan.json_texts);
        self.columns.clone_from(&watched.columns);
        let Some(cursor) = self.checkpoint.as_mut().map(|checkpoint| &mut checkpoint.cursor) else { return };
        let lapse = self.continuity.lapse_since(cursor.continuity.as_ref()).map(Lapse::cause);
        if lapse.is_none() {
            cursor.continuity = Some(self.continuity.clone());
        }
        // Once a command, so that one whose interval is shorter than a cycle can end.
        let is_overdue = plan.full_every.is_some_and(|every| time::now() - cursor.snapshot_at >= every)
            && (self.options.is_following || !self.is_compared);
        let cause = lapse.clone().or(watched.blind_spot.clone());
        if is_overdue || self.options.mode == ReadMode::Checking {
            self.need = Some(Need::full(cause));
        } else if lapse.is_some() || (self.options.dry_run && cause.is_some()) {
            self.need = Some(Need::whole(cause));
        } else if self.options.dry_run {
            self.need = Need::routine(plan);
        }
    }

    fn take_trial(&self, loader: &dyn Loader, log: &mut dyn Log, watched: &Watched, need: Need) -> Result<Trial> {
        let mut trial = None;
        let extraction = Extraction::new(&self.table, self.table.name_in_source(), RunKind::Log, |run| {
            let request = VerifyRequest::new(need.clone(), Clocks::at(log.database().clock()?));
            let mut progress =
                self.checkpoint.as_ref().map(|checkpoint| checkpoint.cursor.verification.clone()).unwrap_or_default();
            run.plan()?.json_texts.clone_from(&self.json_texts);
            let mut read = TableRead::begin(log.database(), std::slice::from_ref(&watched.table), &watched.plan)?;
            let Differences { verified, keys, since } = run.find_differences(&mut read, &request, &mut progress)?;
            trial = Some(Trial { verified, progress, suspects: keys, since });
            read.end().map(|_| Extracted::default())
        });
        loader.load_together(&mut [Extraction { is_trial: true, ..{ extraction } }])?;
        trial.ok_or_else(|| Error::failed("it was not compared"))
    }

    /// Clears the suspects that the log has changed since the trial.
    fn clear_explained(&mut self, catalog: &dyn Catalog) -> Result<()> {
        let Some(trial) = self.trial.as_mut().filter(|trial| !trial.suspects.is_empty()) else { return Ok(()) };
        let changed = catalog.keys_observed_since(&self.table.name, trial.since)?;
        trial.suspects.retain(|key| !changed.contains(key));
        Ok(())
    }

    fn store_trial(&self, run: &mut dyn Run) -> Result<Option<Stored>> {
        let Some((trial, mut checkpoint)) = self.trial.as_ref().zip(self.checkpoint.clone()) else { return Ok(None) };
        self.start(run)?;
        run.join(self.last_run)?;
        run.count_verified(trial.verified)?;
        checkpoint.cursor.verification = trial.progress.clone();
        Ok(Some(Stored { checkpoint, open_run: self.open_run.clone() }))
    }

    /// Compares and repairs the table as of the horizon. `unsettled` is as in `Observing::Verification`.
    pub(super) fn store_verification(
        &self,
        run: &mut dyn Run,
        log: &mut dyn Log,
        watched: &Watched,
        horizon: &Horizon,
        unsettled: Option<Time>,
    ) -> Result<Stored> {
        let (need, mut checkpoint) =
            self.need.clone().zip(self.checkpoint.clone()).ok_or_else(|| Error::failed("it has nothing to verify"))?;
        self.start(run)?;
        run.join(self.last_run)?;
        let (before, cursor) = (run.table()?.newest(), &mut checkpoint.cursor);
        let clocks = Clocks::at(horizon.clock.max(checkpoint.last_load + TICK));
        if need.is_full() {
            cursor.snapshot_at = horizon.clock;
        }
        let mut read = TableRead::in_snapshot(log.database(), &watched.table, &watched.plan)?;
        run.verify(
            &mut read,
            &VerifyRequest { unsettled, ..VerifyRequest::new(need, clocks) },
            &mut cursor.verification,
        )?;
        // The repairs may be ahead of the log, whose commits that they have must then not be played over them.
        if let Some(newest) = run.table()?.newest().filter(|newest| Some(*newest) != before) {
            (checkpoint.last_load, cursor.covered) = (newest, horizon.visible.clone());
        }
        cursor.continuity = Some(self.continuity.clone());
        // A dry run's transactions each number their runs anew.
        if let (Some(last), true) = (self.last_run, self.options.dry_run) {
            run.report().run = last;
        }
        Ok(Stored { checkpoint, open_run: None })
    }
}
