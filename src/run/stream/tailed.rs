//! One table that follows a database's log: its pending changes, its snapshots, and its position.

use std::sync::Arc;
use std::time::Instant;

use annals_connectors::listed::Listed;
use annals_connectors::sql::TableRead;
use annals_connectors::sql::log::{Horizon, Log, Watched};
use annals_connectors::sql::server::Server;
use annals_connectors::statements::Logged;
use annals_core::change::journal::Journal;
use annals_core::config::{Plan, Settings};
use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::value::time::TICK;
use annals_history::catalog::checkpoints::Checkpoint;
use annals_history::catalog::ledger::{self, RunKind};
use annals_history::compare::Observing;
use annals_history::warehouse::Warehouse;
use sqlparser::dialect::MySqlDialect;

use super::Desk;
use super::batch::{self, Series};
use super::mark::{self, LogCursor};
use super::verifying::Glance;
use crate::run::admission::Admission;
use crate::run::audit::Trail;
use crate::run::continuity::{Clocks, Continuity};
use crate::run::ingest::{Ingest, Target};
use crate::run::session::{Attempt, Session};
use crate::run::verify::{Need, VerifyProgress};

/// While following, a table that keeps calling for snapshots rests so many times as long as the last one took.
const REST_FACTOR: u32 = 10;

pub(super) struct ReplicatedTable<'a> {
    pub(super) name: &'a str,
    pub(super) settings: &'a Settings,
    pub(super) server: &'a Server,
    /// Nothing of it is stored.
    pub(super) is_new: bool,
    /// As the warehouse has it.
    saved: Option<Checkpoint<LogCursor>>,
    /// After the changes in `journal`. `None` until a snapshot has given it one.
    pub(super) position: Option<Checkpoint<LogCursor>>,
    pub(super) journal: Journal,
    /// Those that made the journal's changes. Only a binlog has them.
    pub(super) statements: Vec<Logged>,
    /// The source's tables.
    pub(super) catalogue: Arc<[Listed]>,
    pub(super) series: Option<Series>,
    /// `--full` has yet to be served.
    pub(super) full: bool,
    /// For the next snapshot's report.
    pub(super) warnings: Vec<String>,
    /// The last run that this command has reported.
    pub(super) last_run: Option<i64>,
    pub(super) admission: Admission,
    /// As the source is now.
    pub(super) continuity: Continuity,
    pub(super) json_texts: Vec<String>,
    pub(super) columns: Vec<String>,
    /// The verification that the next view is to serve.
    pub(super) need: Option<Need>,
    /// It needs no routine verification in this round.
    pub(super) is_compared: bool,
    pub(super) glance: Option<Glance>,
    /// Until then, a follower takes no snapshot for a doubt.
    pub(super) rests_until: Instant,
}

/// What a transaction has done for a table, which holds once that is committed.
pub(super) struct Stored {
    pub(super) attempt: Option<Attempt>,
    pub(super) position: Checkpoint<LogCursor>,
    pub(super) series: Option<Series>,
}

impl<'a> ReplicatedTable<'a> {
    pub(super) fn new(name: &'a str, settings: &'a Settings, server: &'a Server, full: bool) -> Self {
        let (saved, position, journal, statements, series, warnings) = Default::default();
        Self {
            name,
            settings,
            server,
            is_new: false,
            saved,
            position,
            journal,
            statements,
            catalogue: Arc::default(),
            series,
            full,
            warnings,
            last_run: None,
            admission: Admission::default(),
            continuity: Continuity::default(),
            json_texts: vec![],
            columns: vec![],
            need: None,
            is_compared: false,
            glance: None,
            rests_until: Instant::now(),
        }
    }

    /// Starts again from what the warehouse has. Returns the table's plan.
    pub(super) fn load(&mut self, warehouse: &Warehouse) -> Result<Plan> {
        let Target { plan, stored, .. } = Target::resolve(warehouse, self.name, self.settings, true)?;
        (self.saved, self.journal) = (Checkpoint::read(warehouse, &plan.table)?, Journal::default());
        (self.statements, self.is_new) = (vec![], stored.as_ref().is_none_or(|table| table.newest.is_none()));
        self.position = self.saved.clone().filter(|saved| saved.origin == mark::origin(self.settings));
        if let Some((position, newest)) = self.position.as_mut().zip(stored.and_then(|table| table.newest)) {
            position.last_load = position.last_load.max(newest);
        }
        Ok(plan)
    }

    /// Whether a snapshot may take the place of changes that the log has lost.
    pub(super) fn may_skip_log(&self) -> bool {
        self.full || self.position.as_ref().is_some_and(|position| position.cursor.is_restored)
    }

    /// Gives up the position, and with it whatever the log has between there and the next snapshot.
    pub(super) fn skip_log(&mut self, why: &Error) {
        self.warnings.push(format!("{why}. It was read whole, and its states since the last run are lost"));
        (self.position, self.journal, self.statements) = Default::default();
    }

    /// Why the table must be read whole: empty if that needs no warning.
    pub(super) fn snapshot_due(&self, watched: &Watched) -> Option<String> {
        let Some(Checkpoint { cursor: mark, .. }) = self.position.as_ref().filter(|_| !self.full) else {
            return Some(String::new());
        };
        let redefined = (mark.definition != mark::definition(watched)).then(|| "it was altered or rewritten".into());
        mark.snapshot_reason.clone().or(redefined)
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.position.as_ref().is_some_and(|position| position.cursor.snapshot_reason.is_some())
    }

    /// After a snapshot that began at `started`.
    pub(super) fn was_read_whole(&mut self, started: Instant) {
        (self.full, self.warnings, self.need, self.glance) = Default::default();
        (self.is_compared, self.rests_until) = (true, Instant::now() + started.elapsed() * REST_FACTOR);
    }

    pub(super) fn start(&self, session: &Session, kind: RunKind) -> Result<(Target, Attempt)> {
        let mut attempt = Attempt::new(self.name, self.settings.name_in_source(self.name), kind);
        attempt.report.run = ledger::next_run(session.warehouse)?;
        attempt.report.source = Some(self.server.label());
        let mut target = Target::resolve(session.warehouse, self.name, self.settings, true)?;
        target.plan.json_texts.clone_from(&self.json_texts);
        Ok((target, attempt))
    }

    /// While the warehouse was free, another process may have undone a run or made one.
    pub(super) fn check_unmoved(&self, warehouse: &Warehouse) -> Result<()> {
        match Checkpoint::read(warehouse, self.name.trim())? == self.saved {
            true => Ok(()),
            false => Err(Error::failed(format!("another command has moved the position of {}", self.name)).transient()),
        }
    }

    /// `always` makes a run even of no changes.
    pub(super) fn store_changes(&self, session: &Session, always: bool) -> Result<Option<Stored>> {
        let Some(position) = self.position.clone() else { return Ok(None) };
        position.save(session.warehouse, self.name.trim())?;
        if self.journal.is_empty() && !always {
            return Ok(Some(Stored { attempt: None, position, series: self.series.clone() }));
        }
        let (mut target, mut attempt) = self.start(session, RunKind::Log)?;
        let series =
            batch::store(session, &mut target, (&self.journal, &self.columns), self.series.as_ref(), &mut attempt)?;
        self.admission.save(session.warehouse, &attempt.report.table, attempt.report.run)?;
        let trail = Trail { server: self.server, catalogue: &self.catalogue, database: "", grammar: &MySqlDialect {} };
        trail.keep(session.warehouse, attempt.report.run, &self.statements)?;
        Ok(Some(Stored { attempt: Some(attempt), position, series }))
    }

    /// Reads the table in the horizon's view. The log has been read up to `reached`.
    pub(super) fn store_snapshot(
        &self,
        session: &Session,
        (log, watched): (&mut dyn Log, &Watched),
        (horizon, reached): (&Horizon, LogPosition),
    ) -> Result<Stored> {
        let (target, mut attempt) = self.start(session, RunKind::Snapshot)?;
        let newest = target.stored.as_ref().and_then(|table| table.newest);
        let known = newest.max(self.position.as_ref().map(|position| position.last_load));
        let at = known.map_or(horizon.clock, |known| horizon.clock.max(known + TICK));
        attempt.source_change.clone_from(&self.admission.change);
        let mut read = TableRead::in_snapshot(log.database(), &watched.table, &target.plan)?;
        let unknown = crate::run::poll::unknown_types(&read, &target);
        Ingest { session, target: &target, observing: Observing::Snapshot(at), elsewhere: &[] }
            .run(&mut read, &mut attempt)?;
        let why =
            self.snapshot_due(watched).filter(|why| !why.is_empty()).map(|why| format!("{why}, so it was read whole"));
        let blind_spot = watched.blind_spot.iter().map(|why| format!("{why}, so each run compares every row"));
        let warnings = self.warnings.iter().cloned().chain(blind_spot).chain(why).chain(unknown);
        self.admission.save(session.warehouse, &attempt.report.table, attempt.report.run)?;
        attempt.report.warnings.extend(warnings.chain(read.remarks()));
        let cursor = LogCursor {
            log: log.name().into(),
            log_position: reached.max(horizon.start()),
            reached: horizon.clock,
            covered: horizon.visible.clone(),
            definition: mark::definition(watched),
            snapshot_at: at,
            snapshot_reason: None,
            clock_offset: watched.clock_offset,
            continuity: Some(self.continuity.clone()),
            verification: VerifyProgress::complete(Clocks::at(horizon.clock)),
            is_restored: false,
        };
        let position =
            Checkpoint { last_load: at, current_load: at, held_by: None, origin: mark::origin(self.settings), cursor };
        position.save(session.warehouse, self.name.trim())?;
        Ok(Stored { attempt: Some(attempt), position, series: None })
    }

    /// Reports a transaction that has ended, and goes on from it unless it was a dry run.
    pub(super) fn conclude(&mut self, desk: &Desk, Stored { attempt, position, series }: Stored) {
        if let Some(Attempt { report, .. }) = attempt {
            (self.last_run, self.admission) = (Some(report.run), Admission::default());
            desk.finish(report);
        }
        if !desk.options.dry_run {
            (self.saved, self.position, self.series) = (Some(position.clone()), Some(position), series);
            (self.journal, self.statements, self.is_new) = Default::default();
        }
    }
}
