//! One table's run, as its source sees it.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Instant;

use super::admission::{Admission, SourceRecord};
use super::catalog::{Catalog, Delivered, TableState};
use super::checkpoint::Checkpoint;
use super::verification::{Differences, Verifiable, VerifyProgress, VerifyRequest};
use crate::change::journal::Journal;
use crate::config::Plan;
use crate::error::Result;
use crate::file::PartFile;
use crate::input::Input;
use crate::report::RunReport;
use crate::spool::Spool;
use crate::value::time::Time;

/// A run within its transaction. If a call fails, the source returns that error, and nothing of the run is kept.
pub trait Run {
    /// The catalog, with what this transaction has changed.
    fn catalog(&self) -> &dyn Catalog;

    /// The table as the run has left it so far.
    fn table(&mut self) -> Result<TableState>;

    /// The plan by which rows are compared, to which the source may add what it has found out.
    fn plan(&mut self) -> Result<&mut Plan>;

    /// The table's stored checkpoint.
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>>;

    /// The databases that the table has been read from, oldest first.
    fn sources(&mut self) -> Result<Vec<SourceRecord>>;

    fn report(&mut self) -> &mut RunReport;

    /// Says which database the rows are from. It comes before them.
    fn admit(&mut self, admission: Admission);

    /// Says which file the rows are from.
    fn record_file(&mut self, file: FileMark);

    /// Comes before `open_file`. It moves the table to its engine, and recalls how its earlier files were written.
    /// `has_marker` says that this one has a `_SUCCESS`.
    fn start_file(&mut self, has_marker: bool) -> Result<()>;

    /// Opens files of rows as one input, for the engine that has the table.
    fn open_file(&mut self, label: &str, parts: &[PartFile]) -> Result<Box<dyn Input>>;

    /// Compares rows with history, and stores their changes. A setting may name any of `other_columns`, which the input
    /// lacks. Returns how many rows a key scan has fetched that a poll's window did not reach.
    fn apply(&mut self, input: &mut dyn Input, observing: Observing, other_columns: &[String]) -> Result<u64>;

    /// The same for a log's changes. Returns the run that the next batch may join.
    fn apply_changes(&mut self, batch: &ChangeBatch) -> Result<Option<OpenRun>>;

    /// Records the change events that were applied, so that a repeat of one is known.
    fn record_events(&mut self, events: &Spool<Delivered>) -> Result<()>;

    /// Adds to a source's audit trail.
    fn audit(&mut self, source: &str, entries: &[AuditEntry]) -> Result<()>;

    /// Ends it with nothing stored, since the run `earlier` has loaded the same. That is 0 if there was nothing to load.
    fn skip(&mut self, earlier: i64);

    /// For a run that only verifies: makes it part of `earlier` if that is the table's last, or else a run without rows.
    fn join(&mut self, earlier: Option<i64>) -> Result<()>;

    /// Compares as much of the source's table as is due, repairs what differs, and moves `progress` on.
    fn verify(
        &mut self,
        table: &mut dyn Verifiable,
        request: &VerifyRequest,
        progress: &mut VerifyProgress,
    ) -> Result<()>;

    /// The same comparison in a trial, which only tells what differs.
    fn find_differences(
        &mut self,
        table: &mut dyn Verifiable,
        request: &VerifyRequest,
        progress: &mut VerifyProgress,
    ) -> Result<Differences>;

    /// Counts the rows that a trial has verified.
    fn count_verified(&mut self, rows: u64) -> Result<()>;

    /// How many of the rows just applied have a new value in a column of local times that is `plausible`, and not `expected`.
    fn count_misdated(
        &mut self,
        column: &str,
        expected: RangeInclusive<Time>,
        plausible: RangeInclusive<Time>,
    ) -> Result<u64>;
}

/// What an input's rows and its silences mean.
#[derive(Clone, Copy, Debug)]
pub enum Observing {
    /// Every key at this time: any other is gone.
    Snapshot(Time),
    /// Only its rows, each at its own time or else this one.
    Delta(Time),
    /// The newest truth about its rows, read at this time. If `logged`, a key may have many rows, in order.
    Poll { at: Time, finds_deletes: bool, logged: bool },
    /// A second look at rows that should be stored already. What differs is dated by this time, since its timestamp has
    /// misled once. A key that was observed from `unsettled` on may be newer than the rows, and is left alone.
    Verification { at: Time, finds_deletes: bool, unsettled: Option<Time> },
}

impl Observing {
    pub fn time(self) -> Time {
        match self {
            Self::Snapshot(at) | Self::Delta(at) | Self::Poll { at, .. } | Self::Verification { at, .. } => at,
        }
    }

    pub fn is_snapshot(self) -> bool {
        matches!(self, Self::Snapshot(_))
    }

    pub fn is_verification(self) -> bool {
        matches!(self, Self::Verification { .. })
    }

    /// Whether a key that the source lacks is gone.
    pub fn ends_absent_keys(self) -> bool {
        match self {
            Self::Snapshot(_) => true,
            Self::Delta(_) => false,
            Self::Poll { finds_deletes, .. } | Self::Verification { finds_deletes, .. } => finds_deletes,
        }
    }

    pub fn has_one_row_a_key(self) -> bool {
        !matches!(self, Self::Delta(_) | Self::Poll { logged: true, .. })
    }
}

/// What a run does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunKind {
    Snapshot,
    Delta,
    Poll,
    Log,
    Undo,
    Forget,
    Prune,
    Alter,
    Drop,
}

impl RunKind {
    pub const ALL: [Self; 9] = [
        Self::Snapshot,
        Self::Delta,
        Self::Poll,
        Self::Log,
        Self::Undo,
        Self::Forget,
        Self::Prune,
        Self::Alter,
        Self::Drop,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Delta => "delta",
            Self::Poll => "poll",
            Self::Log => "log",
            Self::Undo => "undo",
            Self::Forget => "forget",
            Self::Prune => "prune",
            Self::Alter => "alter",
            Self::Drop => "drop",
        }
    }
}

/// How a file is known again.
pub struct FileMark {
    pub name: String,
    /// Its size and its times. While they stand, the file is not read again to find its digest.
    pub stat: String,
    pub digest: Digest,
}

/// A file's digest, which another thread works out while the file loads.
pub type Digest = LazyLock<String, Box<dyn FnOnce() -> String + Send>>;

/// One batch of a table's changes.
pub struct ChangeBatch<'a> {
    pub journal: &'a Journal,
    /// The columns that the source is known to have.
    pub source_columns: &'a [String],
    /// The run of the batch before, which this one joins if it can.
    pub open_run: Option<&'a OpenRun>,
    /// Changes that were left out, since they are stored already.
    pub repeats: u64,
}

/// A run that the next batch may join.
#[derive(Clone)]
pub struct OpenRun {
    pub run: i64,
    pub began: Instant,
    pub columns: Vec<String>,
}

/// A statement that a source has logged.
pub struct AuditEntry<'a> {
    pub id: Option<i64>,
    pub log_position: Option<String>,
    pub at: Option<Time>,
    pub command: Option<&'a str>,
    pub tables: Vec<&'a str>,
    /// `None` if it is withheld.
    pub text: Option<&'a str>,
}
