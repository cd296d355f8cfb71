//! What a source asks of verification, and where that stands.

use std::collections::HashSet;
use std::time::Duration;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::config::{Plan, Verify};
use crate::error::Result;
use crate::input::Input;
use crate::time;
use crate::value::time::Time;

/// Each run compares at least so many rows.
pub const LEAST_ROWS: u64 = 100_000;

/// Every row is compared within this time.
const CYCLE: TimeDelta = TimeDelta::days(7);

/// How often `--follow` verifies.
pub const WHILE_FOLLOWING: Duration = Duration::from_secs(3600);

/// A source's table that can be read a range of keys at a time.
pub trait Verifiable: Input {
    /// The next `rows` rows after `start`. `None` if that is all of them, or the key has no order to go by.
    fn slice(&mut self, start: &Bound, rows: u64) -> Result<Option<Slice>>;

    /// Makes `read` give the rows of a slice, or of the whole table, that do not meet the condition `except`.
    fn restrict_to(&mut self, slice: Option<&Slice>, except: Option<&str>);
}

/// The last key of a slice, as the source gives it. Empty stands before the first.
pub type Bound = Vec<String>;

/// The range of keys that one run verifies.
pub struct Slice {
    pub condition: String,
    pub end: Bound,
    /// It reaches the last key, and goes on from the first.
    pub wraps: bool,
}

/// The verification of one table in one snapshot transaction.
pub struct VerifyRequest {
    pub need: Need,
    pub clocks: Clocks,
    /// A condition for the rows that the run has just compared, and how many they are. A row that is written meanwhile
    /// meets it too, so that it is no difference even where the source has no consistent snapshot.
    pub already_read: Option<(String, u64)>,
    /// The run has looked for deletes already.
    pub has_scanned_keys: bool,
    /// As in `Observing::Verification`.
    pub unsettled: Option<Time>,
}

impl VerifyRequest {
    pub fn new(need: Need, clocks: Clocks) -> Self {
        Self { need, clocks, already_read: None, has_scanned_keys: false, unsettled: None }
    }
}

/// What a trial verification has found.
pub struct Differences {
    pub verified: u64,
    /// Hashes of the keys that differ.
    pub keys: HashSet<u64>,
    /// Whatever is stored of the table later is dated from here on.
    pub since: Time,
}

/// The source's clock and this machine's, at one moment.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Clocks {
    pub source: Time,
    pub own: Time,
}

impl Clocks {
    /// The source's clock has just been read.
    pub fn at(source: Time) -> Self {
        Self { source, own: time::now() }
    }
}

/// Where verification stands in a table. It is stored with the position, as `verification`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VerifyProgress {
    /// When the last slice was compared.
    pub at: Clocks,
    pub bound: Bound,
}

impl VerifyProgress {
    /// For a table that has just been read whole.
    pub fn complete(at: Clocks) -> Self {
        Self { at, bound: Bound::new() }
    }

    /// How many of a table's rows are due. Runs at this interval then cover it in the cycle, even if it grows a little.
    pub fn rows_due(&self, now: Clocks, rows: u64) -> u64 {
        let interval = (now.source - self.at.source).max(now.own - self.at.own).max(TimeDelta::seconds(1));
        // A nightly job that starts a few minutes late is still a nightly job.
        let runs = (CYCLE.as_seconds_f64() / interval.as_seconds_f64() + 0.05).floor().max(1.0);
        LEAST_ROWS.max((rows as f64 * 1.02 / runs).ceil() as u64)
    }
}

/// How much a run must compare.
#[derive(Clone)]
pub struct Need {
    pub extent: Extent,
    /// Why the capture mode is not relied on, if that is known beforehand.
    pub cause: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Slice,
    Whole,
    /// As a full read would, it ends keys even under `deletes = "ignore"`.
    WholeWithDeletes,
}

impl Need {
    /// What `verify` asks for.
    pub fn routine(plan: &Plan) -> Option<Self> {
        match plan.settings.verify.unwrap_or_default() {
            Verify::Auto => Some(Self { extent: Extent::Slice, cause: None }),
            Verify::Always => Some(Self::whole(None)),
            Verify::Off => None,
        }
    }

    pub fn whole(cause: Option<String>) -> Self {
        Self { extent: Extent::Whole, cause }
    }

    /// What `full_every` and `check --source` ask for.
    pub fn full(cause: Option<String>) -> Self {
        Self { extent: Extent::WholeWithDeletes, cause }
    }

    pub fn is_full(&self) -> bool {
        self.extent == Extent::WholeWithDeletes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_at_any_interval_cover_a_table_within_the_cycle() {
        const ROWS: u64 = 50_000_000;
        for minutes in [1, 60, 12 * 60, 24 * 60 - 5, 24 * 60, 24 * 60 + 5, 36 * 60, 3 * 24 * 60, 4 * 24 * 60] {
            let interval = TimeDelta::minutes(minutes);
            let now = Clocks { source: Time::default() + interval, own: Time::default() };
            let due = VerifyProgress::default().rows_due(now, ROWS);
            assert!(due >= LEAST_ROWS);
            assert!(interval * ROWS.div_ceil(due) as i32 <= CYCLE + TimeDelta::hours(1), "{minutes}");
        }
        let next_night = Clocks { source: Time::default(), own: Time::default() + TimeDelta::days(1) };
        assert!(VerifyProgress::default().rows_due(next_night, ROWS) < ROWS / 6);
    }
}
