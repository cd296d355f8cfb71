//! Verification: the net under every incremental capture mode.
//!
//! After a run has stored what its mode found, it compares a slice of the table with the source by value. A difference
//! makes it compare the whole table. What differs is stored as part of the same run.

use annals_core::config::{Capture, Plan};
use annals_core::error::{Result, counted};
use annals_core::report::RunReport;

use annals_core::source::run::{Observing, RunKind};
use annals_core::source::verification::{Bound, Extent, LEAST_ROWS, Slice, Verifiable, VerifyProgress, VerifyRequest};
use serde::Deserialize;

use super::Ingest;
use super::attempt::{Attempt, RunContext};
use super::target::Target;
use crate::catalog::checkpoints;
use crate::catalog::forgotten::Forgotten;
use crate::compare::owner::{Owner, Owners};
use crate::warehouse::Warehouse;

/// The caller holds the transaction, in which `run` is recorded.
pub(super) struct Verification<'a> {
    pub(super) context: RunContext<'a>,
    /// As the run has left it so far.
    pub(super) target: &'a mut Target,
    pub(super) run: i64,
    pub(super) request: &'a VerifyRequest,
}

impl Verification<'_> {
    /// Returns what is to be added to the run's report. The ledger has all of that but `verified` and `repaired`.
    pub(super) fn repair(&mut self, read: &mut dyn Verifiable, progress: &mut VerifyProgress) -> Result<RunReport> {
        let (mut found, was_whole) = self.first_look(read, progress)?;
        if found.repaired > 0 && !was_whole {
            found.verified = 0;
            found.absorb(self.compare(read, None)?);
        }
        if found.repaired > 0 {
            found.warnings.insert(0, self.warning(&found));
        }
        found.unexplained_key.take_if(|_| self.request.need.cause.is_some());
        Ok(found)
    }

    /// Compares as much as is due. Also returns whether that was the whole table.
    pub(super) fn first_look(
        &mut self,
        read: &mut dyn Verifiable,
        progress: &mut VerifyProgress,
    ) -> Result<(RunReport, bool)> {
        let slice = self.slice(read, progress)?;
        let found = self.compare(read, slice.as_ref())?;
        let was_whole = slice.is_none();
        *progress = VerifyProgress { at: self.request.clocks, bound: slice.map(|slice| slice.end).unwrap_or_default() };
        Ok((found, was_whole))
    }

    /// `None` for the whole table.
    fn slice(&self, read: &mut dyn Verifiable, progress: &VerifyProgress) -> Result<Option<Slice>> {
        let warehouse = self.context.store;
        let large = self.target.stored.as_ref().filter(|table| table.next_version_id as u64 > LEAST_ROWS);
        let Some(table) = large.filter(|_| self.request.need.extent == Extent::Slice) else { return Ok(None) };
        let live = format!(
            "SELECT count(*) FROM {} s WHERE {}",
            table.open(),
            table.in_shard(self.target.plan.shard.as_ref(), "s")
        );
        let rows = warehouse.without_flushing(|| warehouse.count(&live))?;
        let forgotten = Forgotten::of(warehouse, table)?;
        let owners = table.forgets.then(|| Owners::new(table, &forgotten, &self.target.plan)).transpose()?;
        let in_table = |bound: &Bound| {
            let mut key = bound.clone();
            self.target
                .plan
                .shard
                .iter()
                .for_each(|shard| key.insert(shard.key_position.min(key.len()), shard.name.clone()));
            key
        };
        // Its last key is stored, so a slice that would end at a forgotten one goes on past that.
        let ends_at_forgotten = |slice: &Slice| {
            owners.as_ref().is_some_and(|owners| owners.of_key(&in_table(&slice.end)) == Owner::Forgotten)
        };
        let lengths = (0..u64::BITS).map(|doubling| progress.rows_due(self.request.clocks, rows) + (1 << doubling) - 1);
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
    fn compare(&mut self, read: &mut dyn Verifiable, slice: Option<&Slice>) -> Result<RunReport> {
        let (context, target, unsettled) = (self.context, &mut *self.target, self.request.unsettled);
        read.restrict_to(slice, self.request.already_read.as_ref().map(|(condition, _)| condition.as_str()));
        let may_end_keys = self.request.need.extent == Extent::WholeWithDeletes || !target.plan.ignores_deletes();
        let finds_deletes = may_end_keys && !self.request.has_scanned_keys && slice.is_none_or(|slice| slice.wraps);
        let at = target.state().after_all_observations(self.request.clocks.source);
        let observing = Observing::Verification { at, finds_deletes, unsettled };

        let mut attempt =
            Attempt::new(&target.plan.table, target.plan.settings.name_in_source(&target.plan.table), RunKind::Poll);
        (attempt.report.run, attempt.entry.continues) = (self.run, true);
        Ingest { context, target, observing, elsewhere: &[] }.run(read, &mut attempt)?;
        target.advance(&mut attempt);
        let mut found = attempt.report;
        found.verified = attempt.compared + self.request.already_read.as_ref().map_or(0, |(_, rows)| *rows);
        found.repaired = found.inserted + found.updated + found.deleted;
        if found.repaired + found.rejected == 0 {
            found.as_of = None;
        }
        if found.rejected > 0 {
            found.warnings.push(format!("verification kept {} in _annals.rejects", counted(found.rejected, "bad row")));
        }
        if let Some(table) = target.stored.as_ref()
            && found.repaired > 0
        {
            let repaired = "incoming v ANTI JOIN (FROM prior WHERE NOT matters) USING (seq)";
            let first = format!("SELECT min({}) FROM {repaired}", table.key_text("v"));
            found.unexplained_key = context.store.one(&first, |row| row.get(0))?;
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
            self.request.need.cause.clone().unwrap_or_else(|| usual_cause(&self.target.plan))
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

/// Verification's bound is a key of the table. If it may be a key that is being forgotten, verification starts afresh, with
/// every row.
pub fn forget_bound(warehouse: &Warehouse, table: &str, owners: &Owners) -> Result<()> {
    checkpoints::edit_cursors(warehouse, table, |cursor| {
        let bound = Bound::deserialize(&cursor["verification"]["bound"]).unwrap_or_default();
        if !bound.is_empty() && owners.of_key(&bound) != Owner::Other {
            cursor["verification"] = serde_json::json!({});
        }
    })
}
