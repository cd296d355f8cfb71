//! What a database's own log must offer.

use std::time::Duration;

use annals_core::change::Change;
use annals_core::config::{Plan, Start};
use annals_core::error::{Cause, Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::spool::Spool;
use annals_core::value::time::Time;
use serde::{Deserialize, Serialize};

use super::Database;
use crate::listed::Listed;

/// A commit is in the log a moment before others can see it. It is taken to be visible after this long.
pub(crate) const SETTLING: Duration = Duration::from_secs(1);

/// A database's log of commits.
pub trait Log: Send {
    /// The connection that holds the view which `horizon` opens.
    fn database(&mut self) -> &mut dyn Database;

    /// What tells this log from any other. A place in one means nothing in another.
    fn name(&self) -> &str;

    /// Where the log ends now.
    fn head(&mut self) -> Result<LogPosition>;

    /// Checks that the log has all that is needed of a table.
    fn watch(&mut self, table: &Listed, plan: &Plan) -> Result<Watched>;

    /// Why the log cannot be read on from a place that was reached at `reached`, if it cannot.
    fn gap(&mut self, log_position: LogPosition, reached: Time) -> Result<Option<Error>>;

    /// Makes sure that the log is kept from now on. `renew` starts it anew if it was lost.
    fn hold(&mut self, _renew: bool) -> Result<()> {
        Ok(())
    }

    /// Finds the present end. If tables are named, also opens a view of them at just that point, which `Database::end` ends.
    fn horizon(&mut self, viewed: &[&Watched]) -> Result<Horizon>;

    /// The same without a lock, where `horizon` takes one. The view may then lack the log's last commits, so this also
    /// returns the place up to which it has them all.
    fn horizon_without_lock(&mut self, viewed: &[&Watched]) -> Result<(Horizon, Option<LogPosition>)> {
        Ok((self.horizon(viewed)?, None))
    }

    /// Where to stop for now, if so much follows `from` that the server should not be asked for it at once.
    fn step_end(&mut self, _from: LogPosition) -> Result<Option<LogPosition>> {
        Ok(None)
    }

    /// The same as `horizon`, for a view of the past.
    fn horizon_at(&mut self, _: &Start) -> Result<Horizon> {
        Err(no_such_start())
    }

    /// Hands over each commit from `from` up to the horizon, for as long as `take` returns true.
    /// Returns the place before which none is left.
    fn read(
        &mut self,
        from: LogPosition,
        horizon: &Horizon,
        tables: &[Watched],
        take: &mut Taker,
    ) -> Result<LogPosition>;

    /// Lets the server drop what is before a place.
    fn release(&mut self, _place: LogPosition) -> Result<()> {
        Ok(())
    }

    /// In bytes: the log after a place, and all that the server retains for annals.
    fn backlog(&mut self, log_position: LogPosition) -> Result<(Option<u64>, Option<u64>)>;
}

pub(crate) type Taker<'a> = dyn FnMut(Commit) -> Result<bool> + 'a;

pub struct Watched {
    pub table: Listed,
    pub plan: Plan,
    /// The names of all its columns now. The log may lack some, which a setting may name all the same.
    pub columns: Vec<String>,
    /// Its number in the server's catalog, where the log goes by that.
    pub id: u32,
    /// Changes whenever something may have rewritten its rows and left no trace in the log.
    pub definition: String,
    /// Why it can change with no trace in the log, so that each run must compare it whole.
    pub blind_spot: Option<String>,
    /// As `Storage::version`, for what `definition` leaves out.
    pub storage_version: String,
    /// Two rows can have one key until their transaction ends.
    pub keys_may_overlap: bool,
    /// Where its own log begins, if that is dropped table by table.
    pub first: Option<LogPosition>,
    /// The server's minutes ahead of UTC, where commits are dated by that for want of a `timezone`.
    pub clock_offset: Option<i64>,
    /// No unique index of the source covers the key.
    pub has_unenforced_key: bool,
}

impl Watched {
    pub fn new(table: &Listed, plan: Plan, columns: Vec<String>) -> Self {
        let (id, definition, blind_spot, storage_version, keys_may_overlap, first, clock_offset) = Default::default();
        Self {
            table: table.clone(),
            plan,
            columns,
            id,
            definition,
            blind_spot,
            storage_version,
            keys_may_overlap,
            first,
            clock_offset,
            has_unenforced_key: false,
        }
    }
}

pub struct Horizon {
    pub clock: Time,
    pub end: LogPosition,
    /// Where a slot stands. Only what was stored, and so could be seen, is before it.
    pub kept_from: Option<LogPosition>,
    /// Where the view is not a prefix of the log, the commits that it has.
    pub visible: Option<Visible>,
}

impl Horizon {
    /// Every commit that the view lacks is at or after this.
    pub fn start(&self) -> LogPosition {
        self.kept_from.unwrap_or(self.end)
    }
}

/// The transactions that a Postgres snapshot sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visible {
    pub first_unassigned: u32,
    pub running: Vec<u32>,
    /// None of them commits at or after this.
    pub until: LogPosition,
}

impl Visible {
    pub fn has(&self, commit: &Commit) -> bool {
        // Transaction ids wrap around.
        let earlier = commit.id.wrapping_sub(self.first_unassigned).cast_signed() < 0;
        commit.start < self.until && earlier && !self.running.contains(&commit.id)
    }
}

pub struct Commit {
    pub id: u32,
    pub start: LogPosition,
    pub end: LogPosition,
    pub at: Time,
    /// Each with its table's index among the watched.
    pub changes: Spool<(usize, Change)>,
}

pub(crate) fn no_such_start() -> Error {
    Error::usage("this log cannot be read from that start")
        .with_hint("use \"current\". Only Oracle's can start at a time or an SCN")
}

const START_ANEW: &str =
    "`annals run --full` reads the table whole and goes on from there. The states in between are lost";

/// The error for a stretch of log that is gone, or cannot be decoded.
pub(crate) fn lost(cause: impl Into<String>) -> Error {
    Error::failed(cause).with_hint(START_ANEW).with_cause(Cause::LogGap)
}
