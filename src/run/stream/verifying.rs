//! Verification under log capture.
//!
//! A plain view is always a little ahead of the log that is stored. So the routine look only names suspects, and stores
//! nothing. The log is then read on, and a suspect that it explains is none. If any is left, the whole table is
//! compared and repaired in a view that stands at a known place in the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use annals_connectors::sql::TableRead;
use annals_connectors::sql::identity::Incarnation;
use annals_connectors::sql::log::{Horizon, Log, SETTLING, Watched};
use annals_core::error::{Error, Result};
use annals_core::time;
use annals_core::value::time::{TICK, Time};
use annals_history::catalog::ledger::{self, RunKind};
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;

use super::Desk;
use super::tail::{Open, Replicator};
use super::tailed::{ReplicatedTable, Stored};
use crate::run::continuity::{Clocks, Continuity, Lapse};
use crate::run::ingest::Target;
use crate::run::session::{Attempt, Permits, Session};
use crate::run::verify::{Need, Verification, VerifyProgress, WHILE_FOLLOWING};

/// What the routine look at a table has found.
pub(super) struct Glance {
    verified: u64,
    progress: VerifyProgress,
    /// Hashes of the keys that differed.
    suspects: HashSet<u64>,
    /// Whatever the log has brought since is dated from here on.
    since: Time,
}

impl Replicator<'_> {
    /// The routine verification of every table, if it is due. A dry run has had its own, in its only pass.
    pub(super) fn verify(&mut self, desk: &Desk) -> Result<()> {
        if desk.options.dry_run || self.verified.is_some_and(|last| last.elapsed() < WHILE_FOLLOWING) {
            return Ok(());
        }
        if self.verified.take().is_some() {
            self.tables.iter_mut().for_each(|table| table.is_compared = false);
        }
        while let Some(index) = self.tables.iter().position(|table| !table.is_compared) {
            if desk.is_stopping() {
                return Ok(());
            }
            match self.open.take() {
                Some(open) => self.look_at(desk, index, open)?,
                None => _ = self.pass(desk)?,
            }
        }
        let has_suspects =
            |table: &ReplicatedTable| table.glance.as_ref().is_some_and(|glance| !glance.suspects.is_empty());
        for pause in [Duration::ZERO, SETTLING] {
            if self.tables.iter().any(has_suspects) {
                std::thread::sleep(pause);
                self.catch_up(desk)?;
                desk.session(|session| self.tables.iter_mut().try_for_each(|table| table.acquit(session.warehouse)))?;
            }
        }
        for table in self.tables.iter_mut().filter(|table| has_suspects(table)) {
            (table.glance, table.need) = (None, Some(Need::whole(None)));
        }
        self.record_glances(desk).inspect_err(|_| self.open = None)?;
        self.verified = Some(Instant::now());
        if self.tables.iter().any(|table| table.need.is_some()) { self.catch_up(desk) } else { Ok(()) }
    }

    fn look_at(&mut self, desk: &Desk, index: usize, mut open: Open) -> Result<()> {
        let (table, watched) = (&mut self.tables[index], &open.watched[index]);
        let is_served_otherwise = table.need.is_some() || table.needs_snapshot() || table.position.is_none();
        let outcome = match (Need::routine(&watched.plan), &watched.blind_spot) {
            _ if is_served_otherwise => Ok(()),
            (_, Some(blind_spot)) => {
                table.need = Some(Need::whole(Some(blind_spot.clone())));
                Ok(())
            }
            (Some(need), None) => desk
                .session(|session| table.take_glance(session, (&mut *open.log, watched), need))
                .map(|glance| table.glance = Some(glance)),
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
    fn record_glances(&mut self, desk: &Desk) -> Result<()> {
        if self.tables.iter().all(|table| table.glance.is_none()) {
            return Ok(());
        }
        let stored: Vec<_> = desk.session(|session| {
            session.warehouse.transaction(|| self.tables.iter().map(|table| table.store_glance(session)).collect())
        })?;
        for (table, stored) in self.tables.iter_mut().zip(stored) {
            table.glance = None;
            stored.into_iter().for_each(|stored| table.conclude(desk, stored));
        }
        Ok(())
    }
}

impl ReplicatedTable<'_> {
    /// Decides whether the table must be verified whole, whatever `verify` says.
    pub(super) fn assess(&mut self, desk: &Desk, watched: &Watched, incarnation: &Incarnation) {
        let plan = &watched.plan;
        self.continuity = Continuity::new(incarnation, &watched.storage_version, plan, None);
        self.json_texts.clone_from(&plan.json_texts);
        self.columns.clone_from(&watched.columns);
        let Some(mark) = self.position.as_mut().map(|position| &mut position.cursor) else { return };
        let lapse = self.continuity.lapse_since(mark.continuity.as_ref()).map(Lapse::cause);
        if lapse.is_none() {
            mark.continuity = Some(self.continuity.clone());
        }
        // Once a command, so that one whose interval is shorter than a pass can end.
        let is_overdue = plan.full_every.is_some_and(|every| time::now() - mark.snapshot_at >= every)
            && (desk.is_following() || !self.is_compared);
        let cause = lapse.clone().or(watched.blind_spot.clone());
        if is_overdue || desk.options.checks_source {
            self.need = Some(Need::full(cause));
        } else if lapse.is_some() || (desk.options.dry_run && cause.is_some()) {
            self.need = Some(Need::whole(cause));
        } else if desk.options.dry_run {
            self.need = Need::routine(plan);
        }
    }

    fn verification<'s>(
        session: &'s Session,
        target: Target,
        run: i64,
        need: Need,
        clocks: Clocks,
    ) -> Verification<'s> {
        Verification {
            session,
            target,
            run,
            need,
            clocks,
            already_read: None,
            has_scanned_keys: false,
            unsettled: None,
        }
    }

    fn take_glance(&self, session: &Session, (log, watched): (&mut dyn Log, &Watched), need: Need) -> Result<Glance> {
        let session = &Session { permits: Permits { mass_delete: true, ..session.permits }, ..*session };
        let (warehouse, clocks) = (session.warehouse, Clocks::at(log.database().clock()?));
        let mut progress =
            self.position.as_ref().map(|position| position.cursor.verification.clone()).unwrap_or_default();
        warehouse.amend(true, || {
            let (target, attempt) = self.start(session, RunKind::Log)?;
            let before = target.stored.as_ref().and_then(|table| table.newest);
            let mut read = TableRead::begin(log.database(), std::slice::from_ref(&watched.table), &watched.plan)?;
            let mut verification = Self::verification(session, target, attempt.report.run, need, clocks);
            let (found, _) = verification.first_look(&mut read, &mut progress)?;
            read.end()?;
            if found.rejected > 0 {
                return Err(Error::refused("it has bad rows that the log has not shown"));
            }
            let suspects = match verification.target.stored.filter(|table| table.newest != before) {
                Some(table) => key_hashes(warehouse, &table, "incoming")?,
                None => HashSet::new(),
            };
            Ok(Glance { verified: found.verified, progress, suspects, since: before.unwrap_or_default() + TICK })
        })
    }

    /// Clears the suspects that the log has changed since the glance.
    fn acquit(&mut self, warehouse: &Warehouse) -> Result<()> {
        let Some(glance) = self.glance.as_mut().filter(|glance| !glance.suspects.is_empty()) else { return Ok(()) };
        let table = Table::named(warehouse, self.name)?;
        let changed = key_hashes(warehouse, &table, &table.keys_observed_since(glance.since))?;
        glance.suspects.retain(|key| !changed.contains(key));
        Ok(())
    }

    /// The run that a verification is part of: the table's last, if that is this command's, or else a new one.
    fn run_to_join(&self, session: &Session) -> Result<(Target, Attempt)> {
        let (target, mut attempt) = self.start(session, RunKind::Log)?;
        let last = target.stored.as_ref().and_then(|table| table.undoable_run);
        attempt.report.table.clone_from(&target.plan.table);
        match self.last_run.filter(|run| Some(*run) == last && !session.dry_run) {
            Some(run) => attempt.report.run = run,
            None => {
                attempt.report.as_of = target.stored.as_ref().and_then(|table| table.newest);
                ledger::record(session.warehouse, &attempt.entry, &attempt.report)?;
            }
        }
        self.admission.save(session.warehouse, &attempt.report.table, attempt.report.run)?;
        Ok((target, attempt))
    }

    fn store_glance(&self, session: &Session) -> Result<Option<Stored>> {
        let Some((glance, mut position)) = self.glance.as_ref().zip(self.position.clone()) else { return Ok(None) };
        self.check_unmoved(session.warehouse)?;
        let (_, mut attempt) = self.run_to_join(session)?;
        (attempt.report.verified, position.cursor.verification) = (glance.verified, glance.progress.clone());
        ledger::add_verified(session.warehouse, &attempt.report)?;
        position.save(session.warehouse, self.name.trim())?;
        Ok(Some(Stored { attempt: Some(attempt), position, series: self.series.clone() }))
    }

    /// Compares and repairs the table in the horizon's view. `unsettled` is as in `Observing::Verification`.
    pub(super) fn store_verification(
        &self,
        session: &Session,
        (log, watched): (&mut dyn Log, &Watched),
        horizon: &Horizon,
        unsettled: Option<Time>,
    ) -> Result<Stored> {
        let (need, mut position) =
            self.need.clone().zip(self.position.clone()).ok_or_else(|| Error::failed("it has nothing to verify"))?;
        let (target, mut attempt) = self.run_to_join(session)?;
        let (before, mark) = (target.stored.as_ref().and_then(|table| table.newest), &mut position.cursor);
        let clocks = Clocks::at(horizon.clock.max(position.last_load + TICK));
        if need.is_full() {
            mark.snapshot_at = horizon.clock;
        }
        let mut read = TableRead::in_snapshot(log.database(), &watched.table, &watched.plan)?;
        let mut verification =
            Verification { unsettled, ..Self::verification(session, target, attempt.report.run, need, clocks) };
        let found = verification.repair(&mut read, &mut mark.verification)?;
        // The repairs may be ahead of the log, whose commits in the view must then not be played over them.
        if let Some(newest) =
            verification.target.stored.and_then(|table| table.newest).filter(|newest| Some(*newest) != before)
        {
            (position.last_load, mark.covered) = (newest, horizon.visible.clone());
        }
        mark.continuity = Some(self.continuity.clone());
        attempt.report.absorb(found);
        ledger::add_verified(session.warehouse, &attempt.report)?;
        position.save(session.warehouse, self.name.trim())?;
        // A dry run's transactions each number their runs anew.
        if let Some(run) = self.last_run.filter(|_| session.dry_run) {
            attempt.report.run = run;
        }
        Ok(Stored { attempt: Some(attempt), position, series: None })
    }
}

fn key_hashes(warehouse: &Warehouse, table: &Table, rows: &str) -> Result<HashSet<u64>> {
    let hashes = warehouse.rows(&format!("SELECT hash({}) FROM {rows} v", table.keys("v")), |row| row.get(0))?;
    Ok(hashes.into_iter().collect())
}
