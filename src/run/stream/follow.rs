//! `run --follow`: small batches until it is told to stop. The warehouse is free between them.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use annals_core::error::{Error, Result};
use annals_core::report::{RunReport, Status};
use annals_history::warehouse::Warehouse;

use super::{Desk, Hold, feeds};
use crate::run::options::RunOptions;
use crate::run::poll::ReadMode;
use crate::run::source::Connections;
use crate::run::verify::WHILE_FOLLOWING;
use crate::run::{Annals, Sourced};

/// Long enough for a waiting reader to get in.
const PAUSE: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

pub(crate) struct Following<'a> {
    /// How often the tables that have no log are read, and the Parquet copy is refreshed.
    pub(crate) every: Duration,
    pub(crate) stop: &'a AtomicBool,
    /// Hears of each batch.
    pub(crate) told: &'a dyn Fn(&RunReport),
    /// Hears of each fault that is waited out.
    pub(crate) troubled: &'a dyn Fn(&Error),
}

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
    fn attempt(&mut self, following: &Following, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if Instant::now() < self.until {
            return Ok(());
        }
        match work() {
            Err(error) if error.is_outage() => {
                (following.troubled)(&error);
                *self = Self { until: Instant::now() + self.pause, pause: LONGEST_BACK_OFF.min(self.pause * 2) };
                Ok(())
            }
            outcome => outcome.map(|()| *self = Self::new()),
        }
    }
}

impl Annals {
    /// Ends when it is stopped, or at the first failure that waiting cannot mend.
    pub(crate) fn follow(&self, options: &RunOptions, following: &Following) -> Result<Vec<RunReport>> {
        let tables = self.sourced(&options.tables)?;
        let (mut feeds, others) = feeds(&tables, options.full);
        let desk = &Desk::new(self, options, Hold::Briefly(following));
        let mut back_offs = vec![BackOff::new(); feeds.len()];
        let (mut rounds, mut sending, mut last_round) = (BackOff::new(), BackOff::new(), None::<Instant>);
        let mut last_verified = None;
        // An erasure that was interrupted must not wait until this ends.
        if self.path.exists() {
            let finish = |warehouse: Warehouse| match warehouse.is_purge_due() {
                true => self.conclude_amendment(warehouse, false),
                false => Ok(()),
            };
            self.writable(false).and_then(finish).unwrap_or_else(|error| (following.troubled)(&error));
        }
        let (mut sent, sends) = (None, tables.iter().any(|(_, settings, _)| settings.sink.is_some()));
        while !desk.is_stopping() && desk.reports.borrow().iter().all(|report| report.error.is_none()) {
            for (feed, back_off) in feeds.iter_mut().zip(&mut back_offs) {
                back_off
                    .attempt(following, || feed.advance(desk))
                    .unwrap_or_else(|error| desk.abandon(&**feed, &error));
            }
            if last_round.is_none_or(|last| last.elapsed() >= following.every) {
                let outcome = rounds.attempt(following, || {
                    let reading = match last_verified {
                        None if options.full => ReadMode::Everything,
                        Some(last) if Instant::elapsed(&last) < WHILE_FOLLOWING => ReadMode::OnlyWhatIsNew,
                        _ => ReadMode::WhatIsNew,
                    };
                    self.round(desk, &others, reading)?;
                    last_round = Some(Instant::now());
                    if reading != ReadMode::OnlyWhatIsNew {
                        last_verified = last_round;
                    }
                    Ok(())
                });
                outcome.unwrap_or_else(|error| desk.keep(self.failure("(follow)", "", error)));
            }
            let progress = Some(desk.reports.borrow().iter().map(|report| report.read + 1).sum::<u64>());
            if sends && progress != sent {
                let outcome = sending.attempt(following, || {
                    desk.session(|session| self.send_changes(session.warehouse)).map(|()| sent = progress)
                });
                outcome.unwrap_or_else(|error| desk.keep(self.failure("(send)", "", error)));
            }
            std::thread::sleep(PAUSE);
        }
        let mut reports = desk.reports.take();
        if sends || self.publish_to.is_some() {
            match self.writable(false) {
                Ok(warehouse) => reports = self.conclude(warehouse, false, reports),
                Err(error) => reports.push(self.failure("(publish)", "", error)),
            }
        }
        Ok(reports)
    }

    /// Reads the tables that have no log, and publishes.
    fn round(&self, desk: &Desk, tables: &[&Sourced], reading: ReadMode) -> Result<()> {
        if tables.is_empty() && self.publish_to.is_none() {
            return Ok(());
        }
        desk.session(|session| {
            let is_news = |report: &RunReport| match &report.error {
                Some(error) => !error.is_outage(),
                None => {
                    report.status == Status::Loaded
                        && report.inserted + report.updated + report.deleted + report.rejected > 0
                }
            };
            let mut reports = self.read_each(session, tables, Connections::default(), reading)?;
            for (name, settings, _) in tables {
                self.apply_ignore(session.warehouse, (name, settings, true), &mut reports);
            }
            reports.into_iter().filter(is_news).for_each(|report| desk.keep(report));
            self.refresh_copies(session.warehouse)
        })
    }
}
