//! What every log and stream of change events is decoded into, and what a database's own log must offer.

mod ahead;
pub(crate) mod cells;
mod change;
pub(crate) mod change_table;
mod journal;
mod links;
mod overlaps;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use ahead::read_ahead;
pub(crate) use change::{Cell, Change, Place, Row, Shape};
pub(crate) use journal::{Journal, NO_KEY};
pub(crate) use links::{Lateness, Links, Premise};
pub(crate) use overlaps::net_effect;

use super::database::Database;
use super::database::catalogue::Listed;
use crate::config::{Plan, Start};
use crate::error::{Error, Result};
use crate::time::Time;

/// A commit is in the log a moment before others can see it. It is taken to be visible after this long.
pub(crate) const SETTLING: Duration = Duration::from_secs(1);

/// A database's log of commits.
pub(crate) trait Log: Send {
    /// The connection that holds the view which `horizon` opens.
    fn database(&mut self) -> &mut dyn Database;

    /// What tells this log from any other. A place in one means nothing in another.
    fn name(&self) -> &str;

    /// Where the log ends now.
    fn head(&mut self) -> Result<Place>;

    /// Checks that the log has all that is needed of a table.
    fn watch(&mut self, table: &Listed, plan: &Plan) -> Result<Watched>;

    /// Why the log cannot be read on from a place that was reached at `reached`, if it cannot.
    fn gap(&mut self, place: Place, reached: Time) -> Result<Option<Error>>;

    /// Makes sure that the log is kept from now on. `renew` starts it anew if it was lost.
    fn hold(&mut self, _renew: bool) -> Result<()> {
        Ok(())
    }

    /// Finds the present end. If tables are named, also opens a view of them at just that point, which `Database::end` ends.
    fn horizon(&mut self, viewed: &[&Watched]) -> Result<Horizon>;

    /// The same without a lock, where `horizon` takes one. The view may then lack the log's last commits, so this also
    /// returns the place up to which it has them all.
    fn horizon_without_lock(&mut self, viewed: &[&Watched]) -> Result<(Horizon, Option<Place>)> {
        Ok((self.horizon(viewed)?, None))
    }

    /// Where to stop for now, if so much follows `from` that the server should not be asked for it at once.
    fn step_end(&mut self, _from: Place) -> Result<Option<Place>> {
        Ok(None)
    }

    /// The same as `horizon`, for a view of the past.
    fn horizon_at(&mut self, _: &Start) -> Result<Horizon> {
        Err(no_such_start())
    }

    /// Hands over each commit from `from` up to the horizon, for as long as `take` returns true.
    /// Returns the place before which none is left.
    fn read(&mut self, span: (Place, &Horizon), tables: &[Watched], take: &mut Taker) -> Result<Place>;

    /// Lets the server drop what is before a place.
    fn release(&mut self, _place: Place) -> Result<()> {
        Ok(())
    }

    /// In bytes: the log after a place, and all that the server retains for annals.
    fn backlog(&mut self, place: Place) -> Result<(Option<u64>, Option<u64>)>;
}

pub(crate) type Taker<'a> = dyn FnMut(Commit) -> Result<bool> + 'a;

pub(crate) struct Watched {
    pub(crate) table: Listed,
    pub(crate) plan: Plan,
    /// The names of all its columns now. The log may lack some, which a setting may name all the same.
    pub(crate) columns: Vec<String>,
    /// Its number in the server's catalogue, where the log goes by that.
    pub(crate) id: u32,
    /// Changes whenever something may have rewritten its rows and left no trace in the log.
    pub(crate) definition: String,
    /// Why it can change with no trace in the log, so that each run must compare it whole.
    pub(crate) blind_spot: Option<String>,
    /// As `Storage::version`, for what `definition` leaves out.
    pub(crate) storage_version: String,
    /// Two rows can have one key until their transaction ends.
    pub(crate) keys_may_overlap: bool,
    /// Where its own log begins, if that is dropped table by table.
    pub(crate) first: Option<Place>,
    /// The server's minutes ahead of UTC, where commits are dated by that for want of a `timezone`.
    pub(crate) clock_offset: Option<i64>,
}

impl Watched {
    pub(crate) fn new(table: &Listed, plan: Plan, columns: Vec<String>) -> Self {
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
        }
    }
}

pub(crate) struct Horizon {
    pub(crate) clock: Time,
    pub(crate) end: Place,
    /// Where a slot stands. Only what was stored, and so could be seen, is before it.
    pub(crate) kept_from: Option<Place>,
    /// Where the view is not a prefix of the log, the commits that it has.
    pub(crate) visible: Option<Visible>,
}

impl Horizon {
    /// Every commit that the view lacks is at or after this.
    pub(crate) fn start(&self) -> Place {
        self.kept_from.unwrap_or(self.end)
    }
}

/// The transactions that a Postgres snapshot sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Visible {
    pub(crate) first_unassigned: u32,
    pub(crate) running: Vec<u32>,
    /// None of them commits at or after this.
    pub(crate) until: Place,
}

impl Visible {
    pub(crate) fn has(&self, commit: &Commit) -> bool {
        // Transaction ids wrap around.
        let earlier = commit.id.wrapping_sub(self.first_unassigned).cast_signed() < 0;
        commit.start < self.until && earlier && !self.running.contains(&commit.id)
    }
}

pub(crate) struct Commit {
    pub(crate) id: u32,
    pub(crate) start: Place,
    pub(crate) end: Place,
    pub(crate) at: Time,
    /// Each with its table's index among the watched.
    pub(crate) changes: Vec<(usize, Change)>,
}

pub(crate) fn no_such_start() -> Error {
    Error::usage("this log cannot be read from that start")
        .with_hint("use \"current\". Only Oracle's can start at a time or an SCN")
}

const START_ANEW: &str =
    "`annals run --full` reads the table whole and goes on from there. The states in between are lost";

/// The error for a stretch of log that is gone, or cannot be decoded.
pub(crate) fn lost(cause: impl Into<String>) -> Error {
    Error::failed(cause).with_hint(START_ANEW)
}

pub(crate) fn is_lost(error: &Error) -> bool {
    error.hint() == Some(START_ANEW)
}
