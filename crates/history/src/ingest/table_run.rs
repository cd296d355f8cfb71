//! One table's run: what becomes of each thing that its source hands over.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use annals_core::config::{EngineKind, Format, Plan, same_name};
use annals_core::error::{Error, Result};
use annals_core::file::PartFile;
use annals_core::input::Input;
use annals_core::report::RunReport;
use annals_core::source::SourceTable;
use annals_core::source::admission::{Admission, SourceRecord};
use annals_core::source::catalog::{Catalog, Delivered, TableState};
use annals_core::source::checkpoint::Checkpoint;
use annals_core::source::loader::NextCheckpoint;
use annals_core::source::run::{AuditEntry, ChangeBatch, FileMark, Observing, OpenRun, Run};
use annals_core::source::verification::{Differences, Verifiable, VerifyProgress, VerifyRequest};
use annals_core::spool::Spool;
use annals_core::sql::Literal;
use annals_core::value::time::{TICK, Time};

use super::attempt::{Attempt, Permits, RunContext};
use super::lookups::key_hashes;
use super::prefetch::Prefetched;
use super::target::Target;
use super::verify::Verification;
use super::{Ingest, change_batch};
use crate::catalog::file_traits::FileTraits;
use crate::catalog::{audit, checkpoints, delivered, ledger, sources};
use crate::table::Column;
use crate::table::relation::INCOMING;

pub struct TableRun<'a> {
    context: RunContext<'a>,
    table: &'a SourceTable,
    pub attempt: Attempt,
    /// It is looked up when it is first needed, since a quiet log only moves its checkpoint.
    target: Option<Target>,
    prefetched: Option<Prefetched>,
    admission: Admission,
    stage: Stage,
}

/// What a run has been given so far.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Nothing,
    Rows,
    /// It only verifies, as part of a run that is recorded.
    Joined,
}

impl<'a> TableRun<'a> {
    pub fn new(
        context: RunContext<'a>,
        table: &'a SourceTable,
        attempt: Attempt,
        prefetched: Option<Prefetched>,
    ) -> Self {
        // What was read ahead is of whole tables.
        let prefetched = if table.settings.shard().is_none() { prefetched } else { None };

        Self {
            context,
            table,
            attempt,
            target: None,
            prefetched,
            admission: Admission::default(),
            stage: Stage::Nothing,
        }
    }

    /// False if its source has only moved the checkpoint.
    pub fn is_a_run(&self) -> bool {
        self.stage != Stage::Nothing
    }

    /// Saves where the source stands, and which source that is.
    pub fn save_checkpoint(&self, checkpoint: &NextCheckpoint) -> Result<()> {
        let (store, RunReport { table, run, shard, .. }) = (self.context.store, &self.attempt.report);
        match checkpoint {
            NextCheckpoint::Unchanged => {}
            NextCheckpoint::Save(checkpoint) => checkpoints::save(store, table, shard.as_deref(), checkpoint)?,
            NextCheckpoint::Clear => checkpoints::forget(store, table, shard.as_deref())?,
        }
        self.admission.record(*run)?.map_or(Ok(()), |record| sources::save(store, table, shard.as_deref(), &record))
    }

    fn parts(&mut self) -> Result<(&mut Target, &mut Attempt)> {
        let target = match (self.target.take(), &self.prefetched) {
            (Some(target), _) => target,
            (None, Some(Prefetched { table, history, .. })) => {
                Target { history: Some(history.clone()), ..Target::of(Some(table.clone()), self.table)? }
            }
            (None, None) => Target::resolve(self.context.store, self.table)?,
        };
        Ok((self.target.insert(target), &mut self.attempt))
    }

    fn verification<'v>(&'v mut self, context: RunContext<'v>, request: &'v VerifyRequest) -> Result<Verification<'v>> {
        let (target, attempt) = self.parts()?;
        Ok(Verification { context, target, run: attempt.report.run, request })
    }
}

impl Run for TableRun<'_> {
    fn catalog(&self) -> &dyn Catalog {
        &self.context.store.warehouse
    }

    fn table(&mut self) -> Result<TableState> {
        Ok(self.parts()?.0.state())
    }

    fn plan(&mut self) -> Result<&mut Plan> {
        Ok(&mut self.parts()?.0.plan)
    }

    fn checkpoint(&mut self) -> Result<Option<Checkpoint>> {
        match &self.prefetched {
            Some(prefetched) => Ok(prefetched.checkpoint.clone()),
            None => self.catalog().checkpoint(self.table),
        }
    }

    fn sources(&mut self) -> Result<Vec<SourceRecord>> {
        match &self.prefetched {
            Some(prefetched) => Ok(prefetched.sources.clone()),
            None => self.catalog().sources(self.table),
        }
    }

    fn report(&mut self) -> &mut RunReport {
        &mut self.attempt.report
    }

    fn admit(&mut self, admission: Admission) {
        self.attempt.source_change.clone_from(&admission.change);
        self.admission = admission;
    }

    fn record_file(&mut self, file: FileMark) {
        self.attempt.entry.file = Some(file);
    }

    fn start_file(&mut self, has_marker: bool) -> Result<()> {
        let (RunContext { store, dry_run, .. }, SourceTable { name, is_configured, .. }) = (self.context, self.table);
        let (Target { plan, stored, .. }, Attempt { entry, .. }) = self.parts()?;
        if plan.engine() == EngineKind::Spark && !dry_run {
            store.tidy_spark_files(name)?;
        }
        stored.iter_mut().try_for_each(|table| store.switch_engine(table, plan.engine()))?;
        if plan.settings.format.is_some_and(Format::is_events) {
            return Ok(());
        }
        let mut earlier = FileTraits::default();
        if let Some(table) = stored.as_ref().filter(|table| table.newest.is_some()) {
            earlier = FileTraits::last(store, &table.name, plan.settings.shard())?;
            let is_in_files = |column: &&Column| {
                !column.is_private() && plan.shard.as_ref().is_none_or(|shard| !same_name(&shard.column, &column.name))
            };
            plan.stored_columns = table
                .columns
                .iter()
                .filter(is_in_files)
                .map(|column| (column.name.clone(), column.column_type))
                .collect();
            // A table's section is the whole truth about how its files are read.
            if !is_configured {
                plan.earlier_files = (earlier.shown, earlier.delimiter);
            }
        }
        entry.traits = Some(FileTraits { has_marker, ..earlier });
        Ok(())
    }

    fn open_file(&mut self, label: &str, parts: &[PartFile]) -> Result<Box<dyn Input>> {
        let plan = self.plan()?;
        crate::files::open(label, parts, plan.settings.format, plan)
    }

    fn apply(&mut self, input: &mut dyn Input, observing: Observing, other_columns: &[String]) -> Result<u64> {
        let context = self.context;
        self.stage = Stage::Rows;
        let (target, attempt) = self.parts()?;
        Ingest { context, target, observing, elsewhere: other_columns }.run(input, attempt)?;
        target.advance(attempt);
        Ok(attempt.missed)
    }

    fn apply_changes(&mut self, batch: &ChangeBatch) -> Result<Option<OpenRun>> {
        let context = self.context;
        self.stage = Stage::Rows;
        let (target, attempt) = self.parts()?;
        change_batch::store(context, target, batch, attempt).inspect(|_| target.advance(attempt))
    }

    fn record_events(&mut self, events: &Spool<Delivered>) -> Result<()> {
        let store = self.context.store;
        let (target, attempt) = self.parts()?;
        target.stored.as_ref().map_or(Ok(()), |table| delivered::record(store, table, attempt.report.run, events))
    }

    fn audit(&mut self, source: &str, entries: &[AuditEntry]) -> Result<()> {
        audit::record(self.context.store, source, self.attempt.report.run, entries)
    }

    fn skip(&mut self, earlier: i64) {
        self.stage = Stage::Rows;
        self.attempt.skip_for(earlier);
    }

    fn join(&mut self, earlier: Option<i64>) -> Result<()> {
        let RunContext { store, dry_run, .. } = self.context;
        self.stage = Stage::Joined;
        let (Target { plan, stored, newest, .. }, Attempt { entry, report, .. }) = self.parts()?;
        report.table.clone_from(&plan.table);
        if let Some(run) =
            earlier.filter(|_| earlier == stored.as_ref().and_then(|table| table.undoable_run) && !dry_run)
        {
            report.run = run;
            return Ok(());
        }
        report.as_of = *newest;
        ledger::record(store, entry, report)
    }

    fn verify(
        &mut self,
        table: &mut dyn Verifiable,
        request: &VerifyRequest,
        progress: &mut VerifyProgress,
    ) -> Result<()> {
        let (_span, context) = (tracing::info_span!("verify").entered(), self.context);
        let found = self.verification(context, request)?.repair(table, progress)?;
        let Attempt { entry, report, .. } = &mut self.attempt;
        report.absorb(found);
        match self.stage {
            Stage::Joined => ledger::add_verified(context.store, report),
            _ => ledger::set_verified(context.store, entry, report),
        }
    }

    fn find_differences(
        &mut self,
        table: &mut dyn Verifiable,
        request: &VerifyRequest,
        progress: &mut VerifyProgress,
    ) -> Result<Differences> {
        let context = RunContext { permits: Permits { mass_delete: true, ..self.context.permits }, ..self.context };
        let before = self.table()?.newest();
        let mut verification = self.verification(context, request)?;
        let (found, _) = verification.first_look(table, progress)?;
        if found.rejected > 0 {
            return Err(Error::refused("it has bad rows that the log has not shown"));
        }
        let keys = match &*verification.target {
            Target { stored: Some(table), newest, .. } if *newest != before => {
                key_hashes(context.store, table, &INCOMING.to_string())?
            }
            _ => HashSet::new(),
        };
        Ok(Differences { verified: found.verified, keys, since: before.unwrap_or_default() + TICK })
    }

    fn count_verified(&mut self, rows: u64) -> Result<()> {
        self.attempt.report.verified = rows;
        ledger::add_verified(self.context.store, &self.attempt.report)
    }

    fn count_misdated(
        &mut self,
        column: &str,
        expected: RangeInclusive<Time>,
        plausible: RangeInclusive<Time>,
    ) -> Result<u64> {
        let store = self.context.store;
        let (Target { plan, stored, .. }, _) = self.parts()?;
        let Some(column) = stored.as_ref().and_then(|table| table.column(column)) else { return Ok(0) };
        let between =
            |range: RangeInclusive<Time>| format!("BETWEEN {} AND {}", range.start().sql(), range.end().sql());
        store.count(&format!(
            "SELECT count(*) FROM (SELECT timezone({zone}, {value}) AS instant FROM incoming i LEFT JOIN prior p USING (seq) WHERE {moved})
             WHERE instant NOT {} AND instant {}",
            between(expected),
            between(plausible),
            zone = plan.zone.name().sql(),
            value = column.of("i"),
            moved = column.differs("i", "p")
        ))
    }
}
