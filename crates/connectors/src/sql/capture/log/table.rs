//! One table that follows a database's log: its pending changes, its snapshots, and its position.

use std::sync::Arc;
use std::time::Instant;

use annals_core::change::journal::Journal;
use annals_core::config::{Plan, same_name};
use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::report::RunReport;
use annals_core::source::admission::Admission;
use annals_core::source::catalog::{Catalog, TableState};
use annals_core::source::checkpoint::{Checkpoint, parse_checkpoint};
use annals_core::source::loader::{Extracted, Extraction};
use annals_core::source::run::{ChangeBatch, Observing, OpenRun, Run, RunKind};
use annals_core::source::verification::{Clocks, Need, VerifyProgress};
use annals_core::source::{ReadMode, ReadOptions, SourceTable};
use annals_core::value::time::TICK;
use sqlparser::dialect::MySqlDialect;

use super::cursor::{LogCursor, definition, origin, origin_by_own_name};
use super::statements::Statements;
use super::verify::Trial;
use crate::listed::Listed;
use crate::sql::audit::Trail;
use crate::sql::continuity::Continuity;
use crate::sql::log::{Horizon, Log, Watched};
use crate::sql::server::Server;
use crate::sql::table_read::TableRead;
use crate::sql::{Database, catalog};

/// While following, a table that keeps calling for snapshots rests so many times as long as the last one took.
const REST_FACTOR: u32 = 10;

pub(super) struct ReplicatedTable {
    pub(super) table: SourceTable,
    pub(super) server: Arc<Server>,
    pub(super) options: ReadOptions,
    /// Nothing of it is stored.
    pub(super) is_new: bool,
    /// As the warehouse has it.
    saved: Option<Checkpoint<LogCursor>>,
    /// After the changes in `journal`. `None` until a snapshot has given it one.
    pub(super) checkpoint: Option<Checkpoint<LogCursor>>,
    pub(super) journal: Journal,
    /// Those that made the journal's changes.
    pub(super) statements: Statements,
    /// The source's tables.
    pub(super) catalogue: Arc<[Listed]>,
    pub(super) open_run: Option<OpenRun>,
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
    /// The verification that the next snapshot transaction is to serve.
    pub(super) need: Option<Need>,
    /// It needs no routine verification in this round.
    pub(super) is_compared: bool,
    pub(super) trial: Option<Trial>,
    /// Until then, a follower takes no snapshot that the log asks for.
    pub(super) rests_until: Instant,
}

/// What a transaction has done for a table, which holds once that is committed.
pub(super) struct Stored {
    pub(super) checkpoint: Checkpoint<LogCursor>,
    pub(super) open_run: Option<OpenRun>,
}

impl ReplicatedTable {
    pub(super) fn new(table: SourceTable, server: Arc<Server>, options: ReadOptions) -> Self {
        let (saved, checkpoint, journal, statements, open_run, warnings) = Default::default();
        Self {
            table,
            server,
            options,
            is_new: false,
            saved,
            checkpoint,
            journal,
            statements,
            catalogue: Arc::default(),
            open_run,
            full: options.mode == ReadMode::Everything,
            warnings,
            last_run: None,
            admission: Admission::default(),
            continuity: Continuity::default(),
            json_texts: vec![],
            columns: vec![],
            need: None,
            is_compared: false,
            trial: None,
            rests_until: Instant::now(),
        }
    }

    /// Starts again from what the warehouse has. Returns the table's plan.
    pub(super) fn load(&mut self, catalog: &dyn Catalog) -> Result<Plan> {
        let TableState { plan, stored } = catalog.table(&self.table)?;
        (self.saved, self.journal) = (parse_checkpoint(catalog.checkpoint(&self.table)?)?, Journal::default());
        (self.statements, self.is_new) =
            (Statements::default(), stored.as_ref().is_none_or(|table| table.newest.is_none()));
        let mut former_names = stored.iter().flat_map(|table| &table.former_names);
        let was_named_so = former_names.any(|name| same_name(name, self.table.name_in_source()));
        let (own, earlier) = (origin(&self.table.settings), origin_by_own_name(&self.table.settings));
        let usable =
            self.saved.clone().filter(|saved| saved.origin == own || (was_named_so && saved.origin == earlier));
        self.checkpoint = usable.map(|saved| Checkpoint { origin: own, ..saved });
        if let Some((checkpoint, newest)) = self.checkpoint.as_mut().zip(stored.and_then(|table| table.newest)) {
            checkpoint.last_load = checkpoint.last_load.max(newest);
        }
        Ok(plan)
    }

    /// Whether a snapshot may take the place of changes that the log has lost.
    pub(super) fn may_skip_log(&self) -> bool {
        self.full || self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.cursor.is_restored)
    }

    /// Gives up the position, and with it whatever the log has between there and the next snapshot.
    pub(super) fn skip_log(&mut self, why: &Error) {
        self.warnings.push(format!("{why}. It was read whole, and its states since the last run are lost"));
        (self.checkpoint, self.journal, self.statements) = Default::default();
    }

    /// Refuses to play the log under a key that the source has given up, since one row would take another's place.
    pub(super) fn refuse_lost_key(&self, database: &mut dyn Database, watched: &Watched) -> Result<()> {
        let had_unique_key = self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.cursor.had_unique_key);
        if !had_unique_key || !watched.has_unenforced_key || self.full {
            return Ok(());
        }
        let Some(key) = catalog::best_key(database, &watched.table)? else { return Ok(()) };
        let (own, way_out) = (watched.plan.settings.key.join(", "), watched.plan.hint_for_new_key(&key.columns));
        Err(Error::refused(format!(
            "its key in the source is now ({}), and history goes by ({own})",
            key.columns.join(", ")
        ))
        .with_hint(format!("{way_out}. If ({own}) is still unique, `annals run --full` keeps it")))
    }

    /// Why the table must be read whole: empty if that needs no warning.
    pub(super) fn snapshot_due(&self, watched: &Watched) -> Option<String> {
        let Some(Checkpoint { cursor, .. }) = self.checkpoint.as_ref().filter(|_| !self.full) else {
            return Some(String::new());
        };
        let redefined = (cursor.definition != definition(watched)).then(|| "it was altered or rewritten".into());
        cursor.snapshot_reason.clone().or(redefined)
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.cursor.snapshot_reason.is_some())
    }

    /// After a snapshot that began at `started`.
    pub(super) fn was_read_whole(&mut self, started: Instant) {
        (self.full, self.warnings, self.need, self.trial) = Default::default();
        (self.is_compared, self.rests_until) = (true, Instant::now() + started.elapsed() * REST_FACTOR);
    }

    /// `store` gives the run its rows. What it returns is left in `stored`, and holds if the transaction commits.
    pub(super) fn extraction<'a>(
        &'a self,
        kind: RunKind,
        stored: &'a mut Option<Stored>,
        mut store: impl FnMut(&mut dyn Run) -> Result<Option<Stored>> + 'a,
    ) -> Extraction<'a> {
        Extraction::new(&self.table, self.table.name_in_source(), kind, move |run| {
            // While the warehouse was free, another process may have undone a run or made one.
            if !self.options.dry_run && parse_checkpoint(run.checkpoint()?)? != self.saved {
                return Err(
                    Error::failed(format!("another command has moved the position of {}", self.table.name)).transient()
                );
            }
            *stored = store(run)?;
            stored.as_ref().map_or_else(|| Ok(Extracted::default()), |stored| Extracted::up_to(&stored.checkpoint))
        })
    }

    /// Tells a run what is known of the source.
    pub(super) fn start(&self, run: &mut dyn Run) -> Result<()> {
        run.admit(self.admission.clone());
        run.plan().map(|plan| plan.json_texts.clone_from(&self.json_texts))
    }

    /// `always` makes a run even of no changes.
    pub(super) fn store_changes(&self, run: &mut dyn Run, always: bool) -> Result<Option<Stored>> {
        let Some(checkpoint) = self.checkpoint.clone() else { return Ok(None) };
        if self.journal.is_empty() && !always {
            return Ok(Some(Stored { checkpoint, open_run: self.open_run.clone() }));
        }
        self.start(run)?;
        let batch = ChangeBatch {
            journal: &self.journal,
            source_columns: &self.columns,
            open_run: self.open_run.as_ref(),
            repeats: 0,
        };
        let open_run = run.apply_changes(&batch)?;
        let trail = Trail { server: &self.server, catalogue: &self.catalogue, database: "", grammar: &MySqlDialect {} };
        self.statements.keep(&trail, run).map(|()| Some(Stored { checkpoint, open_run }))
    }

    /// Reads the table in the horizon's snapshot transaction. The log has been read up to `reached`.
    pub(super) fn store_snapshot(
        &self,
        run: &mut dyn Run,
        log: &mut dyn Log,
        watched: &Watched,
        horizon: &Horizon,
        reached: LogPosition,
    ) -> Result<Stored> {
        self.start(run)?;
        let table = run.table()?;
        let known = table.newest().max(self.checkpoint.as_ref().map(|checkpoint| checkpoint.last_load));
        let at = known.map_or(horizon.clock, |known| horizon.clock.max(known + TICK));
        let mut read = TableRead::in_snapshot(log.database(), &watched.table, &table.plan)?;
        let unknown = read.unknown_types(table.stored.as_ref());
        run.apply(&mut read, Observing::Snapshot(at), &[])?;
        let why =
            self.snapshot_due(watched).filter(|why| !why.is_empty()).map(|why| format!("{why}, so it was read whole"));
        let blind_spot = watched.blind_spot.iter().map(|why| format!("{why}, so each run compares every row"));
        let warnings = self.warnings.iter().cloned().chain(blind_spot).chain(why).chain(unknown);
        run.report().warnings.extend(warnings.chain(read.remarks()));
        let cursor = LogCursor {
            log: log.name().into(),
            log_position: reached.max(horizon.start()),
            reached: horizon.clock,
            covered: horizon.visible.clone(),
            definition: definition(watched),
            snapshot_at: at,
            snapshot_reason: None,
            clock_offset: watched.clock_offset,
            continuity: Some(self.continuity.clone()),
            verification: VerifyProgress::complete(Clocks::at(horizon.clock)),
            is_restored: false,
            had_unique_key: !watched.has_unenforced_key,
        };
        let checkpoint =
            Checkpoint { last_load: at, current_load: at, held_by: None, origin: origin(&self.table.settings), cursor };
        Ok(Stored { checkpoint, open_run: None })
    }

    /// Goes on from a transaction that has ended, unless it was a dry run.
    pub(super) fn conclude(&mut self, Stored { checkpoint, open_run }: Stored, report: Option<RunReport>) {
        if let Some(report) = report {
            (self.last_run, self.admission) = (Some(report.run), Admission::default());
        }
        if !self.options.dry_run {
            (self.saved, self.checkpoint, self.open_run) = (Some(checkpoint.clone()), Some(checkpoint), open_run);
            (self.journal, self.statements, self.is_new) = Default::default();
        }
    }
}
