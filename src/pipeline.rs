//! The one way by which rows become history.
//!
//! [`Annals::run`] is the nightly job. For each source, `Pipeline::drain` has it read to its end, with retries. The source
//! hands over an extraction for each run, which goes through the steps of `Pipeline::extract` and `Pipeline::commit`:
//! extract, compare, apply, checkpoint, commit and acknowledge. Last, the changes are delivered to the sinks.

use std::cell::{Ref, RefCell};
use std::thread;

use annals_core::config::EngineKind;
use annals_core::error::{Cause, Error, ErrorKind, Result};
use annals_core::failpoint;
use annals_core::progress::{Progress, Uncancelled, stop_if_cancelled};
use annals_core::report::{RunReport, Status};
use annals_core::retry::with_retries;
use annals_core::source::catalog::Catalog;
use annals_core::source::loader::{Extracted, Extraction, Failure, FileStat, Loader, NextCheckpoint};
use annals_core::source::run::RunKind;
use annals_core::source::{Source, SourceKind, SourceTable};
use annals_history::catalog::ledger;
use annals_history::ingest::attempt::{Attempt, Permits, RunContext};
use annals_history::ingest::prefetch::Prefetch;
use annals_history::ingest::table_run::TableRun;
use annals_history::store::Store;
use annals_history::table::Table;
use annals_history::warehouse::transaction::Transaction;
use itertools::Itertools;

use crate::options::RunOptions;
use crate::project::Annals;

impl Annals {
    /// The nightly job: reads each configured table from its source.
    pub fn run(&self, options: &RunOptions) -> Result<Vec<RunReport>> {
        let mut sources = self.sources(&options.tables, options.reading())?;
        // Starting DuckDB leaves the other cores idle.
        let store = thread::scope(|scope| {
            sources.first_mut().map(|first| scope.spawn(|| first.prepare()));
            self.writable(options.dry_run)
        })?;
        let pipeline = self.pipeline(Warehousing::Held(&store), options.permits(), options.dry_run);
        self.refuse_former_names(&store, options, &mut sources)?
            .into_iter()
            .for_each(|refusal| pipeline.report(refusal));
        let (mut streams, mut others): (Vec<_>, Vec<_>) =
            sources.into_iter().partition(|source| source.kind() == SourceKind::Stream);
        let tables = streams.iter().chain(&others).flat_map(|source| source.tables()).cloned().collect_vec();
        streams.iter_mut().for_each(|stream| pipeline.drain(&mut **stream));
        pipeline.drain_all(&store, &mut others);
        let mut reports = pipeline.into_reports();
        if !options.dry_run {
            self.apply_policies(&store, &tables, &mut reports);
        }
        Ok(self.deliver(store, options.dry_run, reports))
    }

    pub(crate) fn pipeline<'a>(
        &'a self,
        warehousing: Warehousing<'a>,
        permits: Permits,
        dry_run: bool,
    ) -> Pipeline<'a> {
        Pipeline::new(warehousing, &*self.progress, permits, dry_run)
    }
}

/// How a pipeline comes by the warehouse.
#[derive(Clone, Copy)]
pub(crate) enum Warehousing<'a> {
    Held(&'a Store),
    /// It is opened for each batch, and free in between.
    PerBatch(&'a dyn Fn() -> Result<Store>),
}

pub(crate) struct Pipeline<'a> {
    warehousing: Warehousing<'a>,
    progress: &'a dyn Progress,
    uncancelled: Uncancelled<'a>,
    permits: Permits,
    dry_run: bool,
    /// The kind and the label of the source that is being read.
    source: RefCell<(SourceKind, Option<String>)>,
    prefetch: RefCell<Prefetch>,
    reports: RefCell<Vec<RunReport>>,
}

/// A run that has had its rows, and awaits its commit.
struct Pending<'a> {
    run: TableRun<'a>,
    extracted: Extracted,
}

impl<'a> Pipeline<'a> {
    pub(crate) fn new(
        warehousing: Warehousing<'a>,
        progress: &'a dyn Progress,
        permits: Permits,
        dry_run: bool,
    ) -> Self {
        let (source, prefetch, reports) = ((SourceKind::Files, None).into(), RefCell::default(), RefCell::default());
        Self { warehousing, progress, uncancelled: Uncancelled(progress), permits, dry_run, source, prefetch, reports }
    }

    /// Reads polled tables and folders, one after another, while the warehouse is held.
    pub(crate) fn drain_all(&self, store: &Store, sources: &mut [Box<dyn Source>]) {
        match failpoint::fail("reading-ahead").and_then(|()| Prefetch::read(store)) {
            Ok(prefetch) => drop(self.prefetch.replace(prefetch)),
            Err(error) => {
                let tables = sources.iter().flat_map(|source| source.tables());
                return tables.for_each(|table| self.report(failure(&table.name, &table.name, error.clone())));
            }
        }
        let count = sources.len();
        for (number, source) in (1..).zip(sources) {
            if number == count && source.kind() == SourceKind::Poll {
                store.expect_last_run();
            }
            match source.kind() {
                SourceKind::Files => self.drain_files(store, &mut **source),
                _ => self.drain(&mut **source),
            }
        }
        // The group commit of the runs that wait for one.
        if let Err(error) = store.flush() {
            for report in self.reports.borrow_mut().iter_mut().filter(|report| store.is_waiting(report.run)) {
                *report = std::mem::take(report).stopped(error.clone());
                self.progress.finished(report);
            }
        }
    }

    /// Reads a source once, to its present end.
    pub(crate) fn drain(&self, source: &mut dyn Source) {
        with_retries(source.retries(), || self.read(source)).unwrap_or_else(|error| self.abandon(source, &error));
    }

    /// One try at that.
    pub(crate) fn read(&self, source: &mut dyn Source) -> Result<()> {
        let _span = tracing::info_span!("source", label = source.label()).entered();
        self.source.replace((source.kind(), source.label()));
        stop_if_cancelled(self.run_progress()).and_then(|()| source.read(self))
    }

    /// Records the failure of each table that the source has left.
    pub(crate) fn abandon(&self, source: &dyn Source, error: &Error) {
        for table in source.tables() {
            let (input, kind) = source.failed_run(table);
            self.record_failure_of(table, &input, kind, error.clone());
        }
    }

    /// Extracts a run's rows, compares them with history, applies their changes, and saves the checkpoint.
    fn extract<'r, 't: 'r>(
        &'r self,
        store: &'r Store,
        extraction: &mut Extraction<'t>,
    ) -> (TableRun<'r>, Result<Extracted>) {
        let Extraction { table, kind, .. } = *extraction;
        let context = RunContext { store, progress: self.run_progress(), permits: self.permits, dry_run: self.dry_run };
        let is_poll = self.source.borrow().0 == SourceKind::Poll;
        let prefetched = if is_poll { self.prefetch.borrow_mut().take(&table.name) } else { None };
        let mut run = TableRun::new(context, table, self.attempt(table, &extraction.input, kind), prefetched);
        let extracted = ledger::next_run(store).and_then(|number| {
            let _span = tracing::info_span!("run", number, table = table.name).entered();
            run.attempt.report.run = number;
            // The source gives its rows to `run`, which compares and applies them, and then has it verify the table.
            let extracted = (extraction.read)(&mut run)?;
            run.save_checkpoint(&extracted.checkpoint).map(|()| extracted)
        });
        (run, extracted)
    }

    /// Commits runs, and only then lets their sources acknowledge them.
    fn commit(&self, transaction: Transaction, runs: &mut [Pending]) -> Result<()> {
        let _span = tracing::info_span!("commit").entered();
        match runs {
            [Pending { run, extracted: Extracted { acknowledge: None, .. } }]
                if self.source.borrow().0 == SourceKind::Poll =>
            {
                transaction.commit_in_group(run.attempt.report.run)?;
            }
            _ => transaction.commit()?,
        }
        for Pending { run, extracted } in runs {
            run.attempt
                .report
                .warnings
                .extend(extracted.acknowledge.take().into_iter().flat_map(|acknowledge| acknowledge()));
        }
        Ok(())
    }

    /// As `Loader::load_each`.
    fn each(&self, store: &Store, extractions: &mut [Extraction]) -> Result<Vec<RunReport>> {
        // A dry run keeps one transaction open, so that each input meets the history that those before it would leave.
        // After one that is not stored, it plays the others again.
        let (mut kept_open, mut previewed, mut reports) = (None, Vec::<usize>::new(), Vec::new());
        for index in 0..extractions.len() {
            let mut begin = || {
                let transaction = store.begin()?;
                previewed.iter().try_for_each(|earlier| self.extract(store, &mut extractions[*earlier]).1.map(drop))?;
                Ok(transaction)
            };
            let transaction: Transaction = kept_open.take().map_or_else(&mut begin, Ok::<_, Error>)?;
            let (run, extracted) = self.extract(store, &mut extractions[index]);
            let mut pending = [Pending { run, extracted: Extracted::default() }];
            let outcome = extracted.and_then(|extracted| {
                if pending[0].run.attempt.report.status == Status::Skipped {
                    drop(transaction);
                    return self.save_checkpoint_alone(store, &pending[0].run, &extracted.checkpoint);
                }
                pending[0].extracted = extracted;
                if !self.dry_run {
                    return self.commit(transaction, &mut pending);
                }
                (kept_open, pending[0].run.attempt.report.status) = (Some(transaction), Status::DryRun);
                previewed.push(index);
                Ok(())
            });
            let [Pending { run, .. }] = pending;
            let report = match outcome {
                Ok(()) if !run.is_a_run() => continue,
                Ok(()) => run.attempt.report,
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => self.record_failure(store, run.attempt, error),
            };
            self.report(report.clone());
            let ends_all = |error: &Error| error.kind() == ErrorKind::Usage || error.cause() == Cause::Cancelled;
            let is_last = report.error.as_ref().is_some_and(ends_all);
            reports.push(report);
            if is_last {
                break;
            }
        }
        Ok(reports)
    }

    /// As `Loader::load_together`.
    fn together(&self, store: &Store, extractions: &mut [Extraction]) -> Result<Vec<Option<RunReport>>, Failure> {
        let (transaction, mut runs) = (store.begin()?, Vec::new());
        for (index, extraction) in extractions.iter_mut().enumerate() {
            let (run, extracted) = self.extract(store, extraction);
            runs.push(Pending { run, extracted: extracted.map_err(|error| Failure { culprit: Some(index), error })? });
        }
        if !self.dry_run && !extractions.iter().any(|extraction| extraction.is_trial) {
            self.commit(transaction, &mut runs)?;
        }
        let report = |(Pending { run, .. }, extraction): (Pending, &Extraction)| {
            let report =
                (run.is_a_run() && !extraction.is_trial).then(|| run.attempt.report.as_dry_run_if(self.dry_run));
            report.inspect(|report| self.report(report.clone()))
        };
        Ok(runs.into_iter().zip(&*extractions).map(report).collect())
    }

    /// A source moves on even past an input that had nothing to store.
    fn save_checkpoint_alone(&self, store: &Store, run: &TableRun, checkpoint: &NextCheckpoint) -> Result<()> {
        if self.dry_run || matches!(checkpoint, NextCheckpoint::Unchanged) {
            return Ok(());
        }
        store.transaction(|| run.save_checkpoint(checkpoint))
    }

    /// `drain`, for files. If their table is to be on another engine, it moves even if none of them is stored.
    pub(crate) fn drain_files(&self, store: &Store, source: &mut dyn Source) {
        let Some(table) = source.tables().first().copied().cloned() else { return };
        // A run meets the same error, and reports it.
        let (on_spark, first) = (Table::find_on_spark(store, &table.name).ok().flatten(), self.reports.borrow().len());
        self.drain(source);
        if self.dry_run || (on_spark.is_none() && table.settings.engine != Some(EngineKind::Spark)) {
            return;
        }
        let all_went_well = self.reports.borrow()[first..].iter().all(|report| report.error.is_none());
        if let (Err(error), true) = (store.settle_engine(&table, on_spark.as_ref(), all_went_well), all_went_well) {
            self.report(failure(table.name.trim(), "its storage", error));
        }
    }

    fn attempt(&self, table: &SourceTable, input: &str, kind: RunKind) -> Attempt {
        let mut attempt = Attempt::new(&table.name, input, kind);
        attempt.report.source.clone_from(&self.source.borrow().1);
        attempt.report.shard = table.settings.shard().map(Into::into);
        attempt
    }

    /// Puts a run that has been rolled back into the ledger, unless it was a mistake in the command.
    fn record_failure(&self, store: &Store, Attempt { entry, report, .. }: Attempt, error: Error) -> RunReport {
        let is_recorded = !self.dry_run && error.kind() != ErrorKind::Usage;
        let mut report = report.stopped(error);
        // If it would have joined an earlier run, that one stands.
        if entry.continues || report.run == 0 {
            report.run = ledger::next_run(store).unwrap_or_default();
        }
        if is_recorded {
            // The run's own error says more than a failure to record it would.
            let _ = ledger::record(store, &entry, &report);
        }
        report
    }

    /// The same for a table that has failed outside any run. If the warehouse cannot be had, it is still reported.
    fn record_failure_of(&self, table: &SourceTable, input: &str, kind: RunKind, error: Error) {
        let recorded =
            self.with_store(|store| Ok(self.record_failure(store, self.attempt(table, input, kind), error.clone())));
        self.report(recorded.unwrap_or_else(|_: Error| failure(&table.name, input, error)));
    }

    /// Tells the caller of a run, and keeps its report. The batches of one run make one report.
    pub(crate) fn report(&self, report: RunReport) {
        let RunReport { run, table, status, read, inserted, updated, deleted, .. } = &report;
        tracing::info!(run, table, %status, read, inserted, updated, deleted, "run ended");
        self.progress.finished(&report);
        self.keep(report);
    }

    pub(crate) fn keep(&self, report: RunReport) {
        if self.is_following() {
            self.progress.followed(&report);
        }
        let (mut reports, is_batch) = (self.reports.borrow_mut(), self.source.borrow().0 == SourceKind::Stream);
        let is_same_run = |known: &&mut RunReport| {
            (known.run, &known.table, known.status) == (report.run, &report.table, report.status)
                && matches!(report.status, Status::Loaded | Status::DryRun)
        };
        match if is_batch { reports.iter_mut().rfind(is_same_run) } else { None } {
            Some(known) => known.absorb(report),
            None => reports.push(report),
        }
    }

    pub(crate) fn reports(&self) -> Ref<'_, Vec<RunReport>> {
        self.reports.borrow()
    }

    pub(crate) fn into_reports(self) -> Vec<RunReport> {
        self.reports.into_inner()
    }

    fn is_following(&self) -> bool {
        matches!(self.warehousing, Warehousing::PerBatch(_))
    }

    /// A follower that is cancelled still stores the batch in hand.
    fn run_progress(&self) -> &dyn Progress {
        if self.is_following() { &self.uncancelled } else { self.progress }
    }

    fn with_store<T, E: From<Error>>(&self, work: impl FnOnce(&Store) -> Result<T, E>) -> Result<T, E> {
        match self.warehousing {
            Warehousing::Held(store) => work(store),
            Warehousing::PerBatch(open) => work(&open()?),
        }
    }
}

impl Loader for Pipeline<'_> {
    fn with_catalog(&self, ask: &mut dyn FnMut(&dyn Catalog) -> Result<()>) -> Result<()> {
        self.with_store(|store| ask(&store.warehouse))
    }

    fn load_each(&self, extractions: &mut [Extraction]) -> Result<Vec<RunReport>> {
        self.with_store(|store| self.each(store, extractions))
    }

    fn load_together(&self, extractions: &mut [Extraction]) -> Result<Vec<Option<RunReport>>, Failure> {
        self.with_store(|store| self.together(store, extractions))
    }

    fn fail(&self, table: &SourceTable, kind: RunKind, error: Error) {
        self.record_failure_of(table, &table.name, kind, error);
    }

    fn update_file_stats(&self, stats: &[FileStat]) {
        if !self.dry_run && !stats.is_empty() {
            // If this fails, the next run only reads those files again.
            _ = self.with_store(|store| {
                store
                    .transaction(|| stats.iter().try_for_each(|it| ledger::set_stat(store, it.run, &it.name, &it.stat)))
            });
        }
    }

    fn is_stopping(&self) -> bool {
        self.is_following() && self.progress.is_cancelled()
    }
}

/// The report of a table or a step that has failed, and is not in the ledger.
pub(crate) fn failure(table: &str, input: &str, error: Error) -> RunReport {
    RunReport { table: table.into(), input: input.into(), ..RunReport::default() }.stopped(error)
}
