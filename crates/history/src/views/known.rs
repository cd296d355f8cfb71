//! A table's timeline as the warehouse held it at a load time.
//!
//! That is every segment, stored or displaced, which had been placed by then and not yet displaced. One that a later run
//! ended was still open.

use annals_core::sql::Literal;

use super::versions::{punched, started};
use crate::catalog::{gaps, ledger};
use crate::storage::displaced::with_placed_by;
use crate::table::displaced::SEGMENT;
use crate::table::{FOREVER, Table};

pub(crate) struct Known {
    /// In types that hold the displaced values too.
    pub(crate) table: Table,
    /// A relation of the stored columns, `observed_at`, `valid_from`, `valid_to` (NULL while open), `version_id`, `run`
    /// and `superseded`.
    pub(crate) segments: String,
    /// A relation of the ledger's rows that were in force.
    pub(crate) runs: String,
}

impl Known {
    /// `at` is an expression for the load time.
    pub(crate) fn at(table: &Table, at: &str) -> Self {
        let (shape, name) = (table.widened(), table.name.sql());
        // The table's last run by then, and how far that had come if it took further batches.
        let last = format!(
            "(SELECT CASE WHEN refusal IS NOT NULL THEN error(refusal) ELSE coalesce(last_run, 0) END AS last_run, last_newest
              FROM (SELECT max(run) AS last_run, arg_max(newest, (run, newest)) AS last_newest FROM (
                        SELECT run, finished_at, {FOREVER} AS newest FROM _annals.runs WHERE table_name = {name} AND status IN ('loaded', 'undone')
                        UNION ALL SELECT run, finished_at, newest FROM _annals.batches WHERE table_id = {id})
                    WHERE finished_at <= {at}),
                   ({refusal}) r (refusal))",
            id = table.id,
            refusal = gaps::refusal(table, at)
        );
        let displaced = table.displaced_segments(&shape).map(|rows| {
            format!("UNION ALL SELECT {}, {SEGMENT}, placed_by, displaced_by FROM {rows} s", table.all("s"))
        });
        let has_ended = format!(
            "coalesce(end_run < last_run OR (end_run = last_run AND valid_to <= last_newest), valid_to < {FOREVER})"
        );
        let segments = format!(
            "(SELECT {all}, observed_at, valid_from, CASE WHEN {has_ended} THEN s.valid_to END AS valid_to, version_id, run,
                     {has_ended} AND s.superseded AS superseded
              FROM (SELECT {values}, {SEGMENT}, placed_by, CAST(NULL AS BIGINT) AS displaced_by FROM {stored} s {displaced}) s, {last}
              WHERE placed_by <= last_run AND (run < last_run OR observed_at <= last_newest) AND coalesce(displaced_by > last_run, true))",
            all = table.all("s"),
            values = table.values_as(&shape, false),
            stored = with_placed_by(table, &table.segments(None)),
            displaced = displaced.unwrap_or_default()
        );
        let runs = format!(
            "(SELECT r.* FROM _annals.runs r, {last} WHERE table_name = {name} AND status IN ('loaded', 'undone') AND {}
              AND run <= last_run AND coalesce(undone_by > last_run, true))",
            ledger::OBSERVES
        );
        Self { table: shape, segments, runs }
    }

    /// A relation like that of `views::versions`.
    pub(crate) fn versions(&self) -> String {
        let first_runs = format!("SELECT run FROM {} QUALIFY as_of = min(as_of) OVER (PARTITION BY shard)", self.runs);
        let in_force = format!("(FROM {} WHERE NOT superseded)", self.segments);
        let rows = started(&self.table, in_force, &self.segments, Some(&first_runs));
        format!(
            "(SELECT {}, valid_from, valid_to, version_id FROM {} s)",
            self.table.all("s"),
            punched(&self.table, rows)
        )
    }
}
