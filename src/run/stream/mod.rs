//! Runs that read a log or a stream of events, in as many batches as it takes.

mod backlog;
mod batch;
pub(crate) mod events;
mod follow;
mod mark;
mod pass;
mod tail;
mod tailed;
mod topic;
mod verifying;

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use annals_connectors::registry::Location;
use annals_core::config::Capture;
use annals_core::error::{Error, Result};
use annals_core::report::{RunReport, Status};
use annals_core::retry::with_retries;
use annals_history::catalog::ledger::RunKind;
use annals_history::warehouse::Warehouse;
use itertools::Itertools;

use self::tail::Replicator;
use self::topic::Topic;
use super::options::RunOptions;
use super::session::{Attempt, Permits, Session};
use super::{Annals, Sourced};

pub(crate) use follow::Following;

/// A batch ends at the first commit past one of these. It fills two of DuckDB's row groups, which two cores store.
const BATCH_CHANGES: usize = 2 * 122_880;
const BATCH_BYTES: usize = 64 << 20;

/// A database's log with all its tables, or a topic.
pub(super) trait Feed {
    /// Reads to the present end. A table that fails is reported and left out. An error is the whole source's.
    fn advance(&mut self, desk: &Desk) -> Result<()>;

    /// The tables that have not failed.
    fn tables(&self) -> Vec<&str>;

    fn retries(&self) -> u8;
}

/// The feeds of some tables, and the tables that are in none.
pub(super) fn feeds<'a>(tables: &'a [Sourced], full: bool) -> (Vec<Box<dyn Feed + 'a>>, Vec<&'a Sourced<'a>>) {
    let (mut feeds, mut logged, mut others) = (Vec::<Box<dyn Feed>>::new(), Vec::new(), Vec::new());
    for table @ (name, settings, location) in tables {
        match location {
            Location::Topics(broker) => feeds.push(Box::new(Topic::new(name, settings, broker, full))),
            Location::Database(server) if settings.capture == Some(Capture::Log) => {
                logged.push((server, (*name, settings)))
            }
            _ => others.push(table),
        }
    }
    for (server, _) in logged.iter().unique_by(|(server, _)| &server.name) {
        let own = logged.iter().filter(|(other, _)| other.name == server.name).map(|(_, table)| *table);
        feeds.push(Box::new(Replicator::new(server, own, full)));
    }
    (feeds, others)
}

/// What a feed works with: the warehouse, and a place for its reports.
pub(super) struct Desk<'a> {
    annals: &'a Annals,
    options: &'a RunOptions,
    hold: Hold<'a>,
    pub(super) reports: RefCell<Vec<RunReport>>,
}

pub(super) enum Hold<'a> {
    Throughout(&'a Warehouse),
    /// The warehouse is opened for each batch.
    Briefly(&'a Following<'a>),
}

impl<'a> Desk<'a> {
    pub(super) fn new(annals: &'a Annals, options: &'a RunOptions, hold: Hold<'a>) -> Self {
        Self { annals, options, hold, reports: RefCell::default() }
    }

    pub(super) fn session<T>(&self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let RunOptions { replace, dry_run, allow_mass_delete, accept_source, as_is, .. } = *self.options;
        let permits = Permits { replace, mass_delete: allow_mass_delete, other_source: accept_source, as_is };
        let (progress, source) = (&*self.annals.progress, None);
        match self.hold {
            Hold::Throughout(warehouse) => work(&Session { warehouse, progress, permits, dry_run, source }),
            Hold::Briefly(_) => {
                work(&Session { warehouse: &self.annals.writable(dry_run)?, progress, permits, dry_run, source })
            }
        }
    }

    fn is_following(&self) -> bool {
        matches!(self.hold, Hold::Briefly(_))
    }

    fn is_stopping(&self) -> bool {
        matches!(self.hold, Hold::Briefly(following) if AtomicBool::load(following.stop, Relaxed))
    }

    /// A dry run has one batch, since nothing of it is kept for the next to build on.
    fn is_full(&self, changes: usize, bytes: usize) -> bool {
        !self.options.dry_run && (changes >= BATCH_CHANGES || bytes >= BATCH_BYTES)
    }

    /// The batches of one run make one report.
    fn keep(&self, report: RunReport) {
        if let Hold::Briefly(following) = self.hold {
            (following.told)(&report);
        }
        let mut reports = self.reports.borrow_mut();
        let is_same_run = |known: &&mut RunReport| {
            (known.run, &known.table, known.status) == (report.run, &report.table, report.status)
                && matches!(report.status, Status::Loaded | Status::DryRun)
        };
        match reports.iter_mut().rfind(is_same_run) {
            Some(known) => known.absorb(report),
            None => reports.push(report),
        }
    }

    /// Tells of a batch that is stored, or would be.
    fn finish(&self, report: RunReport) {
        let report = report.as_dry_run_if(self.options.dry_run);
        self.annals.progress.finished(&report);
        self.keep(report);
    }

    /// Records that a table's run has failed. If not even that can be done, the failure is still reported.
    fn fail(&self, table: &str, error: &Error) {
        let start = |(): &()| Attempt::new(table, table, RunKind::Log);
        let reports = self.session(|session| {
            let source = self.annals.source_of(table)?.2.label();
            Ok(Session { source: Some(&source), ..*session }.each(&[()], start, |(), _| Err(error.clone())))
        });
        let reports = reports.unwrap_or_else(|_| vec![self.annals.failure(table, table, error.clone())]);
        reports.into_iter().for_each(|report| self.keep(report));
    }

    /// Reads a feed once, to its present end.
    pub(super) fn drain(&self, feed: &mut dyn Feed) {
        with_retries(feed.retries(), || feed.advance(self)).unwrap_or_else(|error| self.abandon(feed, &error));
    }

    fn abandon(&self, feed: &dyn Feed, error: &Error) {
        feed.tables().into_iter().for_each(|table| self.fail(table, error));
    }
}
