//! Verification: the net under every incremental capture mode.
//!
//! After a run has stored what its mode found, it compares a slice of the table with the source by value. A difference
//! makes it compare the whole table. What differs is stored as part of the same run.

use std::time::Duration;

use annals_connectors::sql::TableRead;
use annals_connectors::sql::slice::{Bound, Slice};
use annals_core::config::{Capture, Plan, Verify};
use annals_core::error::{Result, counted};
use annals_core::report::RunReport;
use annals_core::value::time::Time;
use annals_history::catalog::checkpoints::Checkpoint;
use annals_history::catalog::forgotten::Forgotten;
use annals_history::catalog::ledger::RunKind;
use annals_history::compare::Observing;
use annals_history::compare::owner::{Owner, Owners};
use annals_history::warehouse::Warehouse;
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::continuity::Clocks;
use super::ingest::{Ingest, Target};
use super::session::{Attempt, Session};

const LEAST_ROWS: u64 = 100_000;
/// Every row is compared within this time.
const CYCLE: TimeDelta = TimeDelta::days(7);
/// How often `--follow` verifies.
pub(super) const WHILE_FOLLOWING: Duration = Duration::from_secs(3600);

/// Where verification stands in a table. It is stored with the position, as `verification`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct VerifyProgress {
    /// When the last slice was compared.
    at: Clocks,
    bound: Bound,
}

impl VerifyProgress {
    /// For a table that has just been read whole.
    pub(super) fn complete(at: Clocks) -> Self {
        Self { at, bound: Bound::new() }
    }

    /// How many of a table's rows are due. Runs at this interval then cover it in the cycle, even if it grows a little.
    fn rows_due(&self, now: Clocks, rows: u64) -> u64 {
        let interval = (now.source - self.at.source).max(now.own - self.at.own).max(TimeDelta::seconds(1));
        // A nightly job that starts a few minutes late is still a nightly job.
        let runs = (CYCLE.as_seconds_f64() / interval.as_seconds_f64() + 0.05).floor().max(1.0);
        LEAST_ROWS.max((rows as f64 * 1.02 / runs).ceil() as u64)
    }

    /// A bound is a key of the table. If it may be a key that is being forgotten, verification starts afresh, with
    /// every row.
    pub(super) fn forget_keys(warehouse: &Warehouse, table: &str, owners: &Owners) -> Result<()> {
        let Some(mut position) = Checkpoint::<serde_json::Value>::read(warehouse, table)? else { return Ok(()) };
        let bound = Bound::deserialize(&position.cursor["verification"]["bound"]).unwrap_or_default();
        if bound.is_empty() || owners.of_key(&bound) == Owner::Other {
            return Ok(());
        }
        position.cursor["verification"] = serde_json::json!({});
        position.save(warehouse, table)
    }
}

/// How much a run must compare.
#[derive(Clone)]
pub(super) struct Need {
    extent: Extent,
    /// Why the capture mode is not relied on, if that is known beforehand.
    cause: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Slice,
    Whole,
    /// As a full read would, it ends keys even under `deletes = "ignore"`.
    WholeWithDeletes,
}

impl Need {
    /// What `verify` asks for.
    pub(super) fn routine(plan: &Plan) -> Option<Self> {
        match plan.settings.verify.unwrap_or_default() {
            Verify::Auto => Some(Self { extent: Extent::Slice, cause: None }),
            Verify::Always => Some(Self::whole(None)),
            Verify::Off => None,
        }
    }

    pub(super) fn whole(cause: Option<String>) -> Self {
        Self { extent: Extent::Whole, cause }
    }

    /// What `full_every` and `check --source` ask for.
    pub(super) fn full(cause: Option<String>) -> Self {
        Self { extent: Extent::WholeWithDeletes, cause }
    }

    pub(super) fn is_full(&self) -> bool {
        self.extent == Extent::WholeWithDeletes
    }
}

/// The verification of one table in one view. The caller holds the transaction, in which `run` is recorded.
pub(super) struct Verification<'a> {
    pub(super) session: &'a Session<'a>,
    /// As the run has left it so far.
    pub(super) target: Target,
    pub(super) run: i64,
    pub(super) need: Need,
    pub(super) clocks: Clocks,
    /// A condition for the rows that the run has just compared, and how many they are. A row that is written meanwhile
    /// meets it too, so that it is no difference even where the view does not stand still.
    pub(super) already_read: Option<(String, u64)>,
    /// The run has looked for deletes already.
    pub(super) has_scanned_keys: bool,
    /// As in `Observing::Verification`.
    pub(super) unsettled: Option<Time>,
}

impl Verification<'_> {
    /// Returns what is to be added to the run's report. The ledger has all of that but `verified` and `repaired`.
    pub(super) fn repair(&mut self, read: &mut TableRead, progress: &mut VerifyProgress) -> Result<RunReport> {
        let (mut found, was_whole) = self.first_look(read, progress)?;
        if found.repaired > 0 && !was_whole {
            found.verified = 0;
            found.absorb(self.compare(read, None)?);
        }
        if found.repaired > 0 {
            found.warnings.insert(0, self.warning(&found));
        }
        found.unexplained_key.take_if(|_| self.need.cause.is_some());
        Ok(found)
    }

    /// Compares as much as is due. Also returns whether that was the whole table.
    pub(super) fn first_look(
        &mut self,
        read: &mut TableRead,
        progress: &mut VerifyProgress,
    ) -> Result<(RunReport, bool)> {
        let slice = self.slice(read, progress)?;
        let found = self.compare(read, slice.as_ref())?;
        let was_whole = slice.is_none();
        *progress = VerifyProgress { at: self.clocks, bound: slice.map(|slice| slice.end).unwrap_or_default() };
        Ok((found, was_whole))
    }

    /// `None` for the whole table.
    fn slice(&self, read: &mut TableRead, progress: &VerifyProgress) -> Result<Option<Slice>> {
        let warehouse = self.session.warehouse;
        let large = self.target.stored.as_ref().filter(|table| table.next_version_id as u64 > LEAST_ROWS);
        let Some(table) = large.filter(|_| self.need.extent == Extent::Slice) else { return Ok(None) };
        let rows = warehouse.without_flushing(|| warehouse.count(&format!("SELECT count(*) FROM {}", table.open())))?;
        let forgotten = Forgotten::of(warehouse, table)?;
        let owners = table.forgets.then(|| Owners::new(table, &forgotten, &self.target.plan)).transpose()?;
        // Its last key is stored, so a slice that would end at a forgotten one goes on past that.
        let ends_at_forgotten =
            |slice: &Slice| owners.as_ref().is_some_and(|owners| owners.of_key(&slice.end) == Owner::Forgotten);
        let lengths = (0..u64::BITS).map(|doubling| progress.rows_due(self.clocks, rows) + (1 << doubling) - 1);
        for length in lengths.take_while(|length| *length < rows) {
            match read.slice(&progress.bound, length)? {
                Some(slice) if ends_at_forgotten(&slice) => {}
                slice => return Ok(slice),
            }
        }
        Ok(None)
    }

    /// A slice cannot show a delete, since the source's order of keys is not the warehouse's. So all keys are scanned
    /// once in each cycle.
    fn compare(&mut self, read: &mut TableRead, slice: Option<&Slice>) -> Result<RunReport> {
        let Self { session, target, unsettled, .. } = self;
        let unread = self.already_read.as_ref().map(|(read, _)| format!("CASE WHEN {read} THEN 0 ELSE 1 END = 1"));
        let conditions: Vec<_> =
            slice.map(|slice| format!("({})", slice.condition)).into_iter().chain(unread).collect();
        read.restrict((!conditions.is_empty()).then(|| annals_core::sql::all(conditions)));
        let may_end_keys = self.need.extent == Extent::WholeWithDeletes || !target.plan.ignores_deletes();
        let finds_deletes = may_end_keys && !self.has_scanned_keys && slice.is_none_or(|slice| slice.wraps);
        let at = target.after_all_observations(self.clocks.source);
        let observing = Observing::Verification { at, finds_deletes, unsettled: *unsettled };

        let mut attempt =
            Attempt::new(&target.plan.table, target.plan.settings.name_in_source(&target.plan.table), RunKind::Poll);
        (attempt.report.run, attempt.entry.continues) = (self.run, true);
        Ingest { session, target, observing, elsewhere: &[] }.run(read, &mut attempt)?;
        target.advance(&mut attempt);
        let mut found = attempt.report;
        found.verified = attempt.compared + self.already_read.as_ref().map_or(0, |(_, rows)| *rows);
        found.repaired = found.inserted + found.updated + found.deleted;
        if found.repaired + found.rejected == 0 {
            found.as_of = None;
        }
        if found.rejected > 0 {
            found.warnings.push(format!("verification kept {} in _annals.rejects", counted(found.rejected, "bad row")));
        }
        if let Some(table) = target.stored.as_ref().filter(|_| found.repaired > 0) {
            let repaired = "incoming v ANTI JOIN (FROM prior WHERE NOT matters) USING (seq)";
            let first = format!("SELECT min({}) FROM {repaired}", table.key_text("v"));
            found.unexplained_key = session.warehouse.one(&first, |row| row.get(0))?;
        }
        Ok(found)
    }

    fn warning(&self, found: &RunReport) -> String {
        let RunReport { inserted, updated, deleted, repaired, .. } = found;
        format!(
            "verification repaired {} that {} capture missed ({inserted} new, {updated} changed, {deleted} deleted), such as \
             key {}. Likely cause: {}",
            counted(*repaired, "row"),
            self.target.plan.capture(),
            found.unexplained_key.as_deref().unwrap_or_default(),
            self.need.cause.clone().unwrap_or_else(|| usual_cause(&self.target.plan))
        )
    }
}

fn usual_cause(plan: &Plan) -> String {
    let cursors: Vec<_> = plan.cursors().map(String::as_str).collect();
    match plan.capture() {
        Capture::Flag => format!("a write that did not set {}", plan.settings.flag.as_deref().unwrap_or_default()),
        Capture::Trigger => "a write that fired no trigger, or entries that were deleted from the change log".into(),
        Capture::Log => "a write that was kept out of the log, as by sql_log_bin = 0, or has yet to reach it".into(),
        Capture::Statements => {
            "a statement that the log lacks or has yet to get, or one that names another table".into()
        }
        _ => format!("a write that did not move {}", cursors.join(" or ")),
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
