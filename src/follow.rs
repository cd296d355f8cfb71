//! `run --follow`: small batches until it is told to stop. The warehouse is free between them.

use std::time::{Duration, Instant};

use annals_connectors::delivery::Delivery;
use annals_core::error::{Error, Result};
use annals_core::progress::{Progress, Uncancelled};
use annals_core::report::{RunReport, Status};
use annals_core::source::verification::WHILE_FOLLOWING;
use annals_core::source::{ReadMode, ReadOptions, SourceKind};
use annals_history::ingest::attempt::Permits;
use annals_history::store::Store;
use itertools::Itertools;

use crate::options::RunOptions;
use crate::pipeline::{Pipeline, Warehousing, failure};
use crate::project::Annals;

/// Long enough for a waiting reader to get in.
const PAUSE: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

/// When to try again after a fault that may pass.
#[derive(Clone)]
struct BackOff {
    until: Instant,
    pause: Duration,
}

impl BackOff {
    fn new() -> Self {
        Self { until: Instant::now(), pause: PAUSE }
    }

    /// Does `work` unless it is too soon. Gives back only a fault that will not pass.
    fn attempt(&mut self, progress: &dyn Progress, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if Instant::now() < self.until {
            return Ok(());
        }
        match work() {
            Err(error) if error.is_outage() => {
                progress.waiting_out(&error);
                *self = Self { until: Instant::now() + self.pause, pause: LONGEST_BACK_OFF.min(self.pause * 2) };
                Ok(())
            }
            outcome => outcome.map(|()| *self = Self::new()),
        }
    }
}

impl Annals {
    /// Stores each log's and topic's changes as they come. The other tables are read, and the Parquet copy and the lakes are refreshed,
    /// `every` so often. It returns once its [`Progress`] is cancelled, or at the first failure that waiting cannot mend.
    pub fn follow(&self, options: &RunOptions, every: Duration) -> Result<Vec<RunReport>> {
        if options.dry_run {
            return Err(Error::usage("a dry run cannot follow").with_hint("use `run`"));
        }
        let (progress, reading) = (&*self.progress, ReadOptions { is_following: true, ..options.reading() });
        let mut streams = self.sources(&options.tables, reading)?;

        let hashes = streams.iter().flat_map(|source| source.tables()).any(|table| !table.settings.hash.is_empty());
        let sends = streams.iter().flat_map(|source| source.tables()).any(|table| !table.settings.sinks().is_empty());
        let others = streams.extract_if(.., |source| source.kind() != SourceKind::Stream).collect_vec();
        let others = others.iter().flat_map(|source| source.tables()).map(|table| table.name.clone()).collect_vec();
        let open = || self.writable(false);
        let pipeline = self.pipeline(Warehousing::PerBatch(&open), options.permits(), false);
        let mut back_offs = vec![BackOff::new(); streams.len()];
        let (mut rounds, mut sending) = (BackOff::new(), BackOff::new());
        let (mut last_round, mut last_verified, mut sent) = (None::<Instant>, None, None);
        // An erasure that was interrupted must not wait until this ends.
        if self.path.exists() {
            let finish = |store: Store| {
                let refusals = self.refuse_former_names(&store, options, &mut vec![])?;
                refusals.into_iter().for_each(|refusal| pipeline.report(refusal));
                if store.is_purge_due() { self.deliver_amendment(store, false) } else { Ok(()) }
            };
            open().and_then(finish).unwrap_or_else(|error| progress.waiting_out(&error));
        }
        while !progress.is_cancelled() && pipeline.reports().iter().all(|report| report.error.is_none()) {
            for (stream, back_off) in streams.iter_mut().zip(&mut back_offs) {
                back_off
                    .attempt(progress, || pipeline.read(&mut **stream))
                    .unwrap_or_else(|error| pipeline.abandon(&**stream, &error));
            }
            if last_round.is_none_or(|last| last.elapsed() >= every) {
                let outcome = rounds.attempt(progress, || {
                    let mode = match last_verified {
                        None if options.full => ReadMode::Everything,
                        Some(last) if Instant::elapsed(&last) < WHILE_FOLLOWING => ReadMode::OnlyWhatIsNew,
                        _ => ReadMode::WhatIsNew,
                    };
                    self.round(&pipeline, &others, ReadOptions { mode, ..reading }, options.permits())?;
                    last_round = Some(Instant::now());
                    if mode != ReadMode::OnlyWhatIsNew {
                        last_verified = last_round;
                    }
                    Ok(())
                });
                outcome.unwrap_or_else(|error| pipeline.report(failure("(follow)", "", error)));
            }
            let stored = Some(pipeline.reports().iter().map(|report| report.read + 1).sum::<u64>());
            if (sends || hashes) && stored != sent {
                // A column that has come under `hash` leaves a purge due.
                let send = |store: Store| {
                    if store.is_purge_due() { self.deliver_amendment(store, false) } else { self.send_changes(&store) }
                };
                let outcome = sending.attempt(progress, || open().and_then(send).map(|()| sent = stored));
                outcome.unwrap_or_else(|error| pipeline.report(failure("(send)", "", error)));
            }
            std::thread::sleep(PAUSE);
        }
        let mut reports = pipeline.into_reports();
        if sends || self.has_copies() {
            match open() {
                Ok(store) => reports = self.deliver(store, false, reports),
                Err(error) => reports.push(self.failure("(publish)", "", error)),
            }
        }
        Ok(reports)
    }

    /// Reads the tables that have no log, and publishes. Only the runs that are news go into the follower's reports.
    fn round(&self, follower: &Pipeline, tables: &[String], reading: ReadOptions, permits: Permits) -> Result<()> {
        if tables.is_empty() && !self.has_copies() {
            return Ok(());
        }
        let mut sources = if tables.is_empty() { vec![] } else { self.sources(tables, reading)? };
        sources.retain(|source| source.kind() != SourceKind::Stream);
        let (store, progress) = (self.writable(false)?, Uncancelled(&*self.progress));
        let pipeline = Pipeline::new(Warehousing::Held(&store), &progress, permits, false);
        pipeline.drain_all(&store, &mut sources);
        let mut reports = pipeline.into_reports();
        self.apply_policies(
            &store,
            &sources.iter().flat_map(|source| source.tables()).cloned().collect_vec(),
            &mut reports,
        );
        let is_news = |report: &RunReport| match &report.error {
            Some(error) => !error.is_outage(),
            None => {
                report.status == Status::Loaded
                    && report.inserted + report.updated + report.deleted + report.rejected > 0
            }
        };
        reports.into_iter().filter(is_news).for_each(|report| follower.keep(report));
        self.fill_lakes(&store, Delivery::default()).and(self.refresh_copies(&store))
    }

    fn has_copies(&self) -> bool {
        self.publish_to.is_some() || self.config.lakes().next().is_some()
    }
}
