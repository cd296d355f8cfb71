//! A run in the making, and what all runs of a command share.

use annals_core::progress::Progress;
use annals_core::report::{RunReport, Status};
use annals_core::source::run::RunKind;

use crate::catalog::columns::History;
use crate::catalog::ledger::RunRecord;
use crate::store::Store;
use crate::table::Table;

/// The guards that the user has lifted.
#[derive(Clone, Copy, Default)]
pub struct Permits {
    pub replace: bool,
    pub mass_delete: bool,
    pub other_source: bool,
    pub as_is: bool,
}

#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub store: &'a Store,
    pub progress: &'a dyn Progress,
    pub permits: Permits,
    pub dry_run: bool,
}

pub struct Attempt {
    pub entry: RunRecord,
    pub report: RunReport,
    /// Rows that were known to be stored before they reached the comparator.
    pub(super) passed_over: u64,
    /// `Admission::change`, for the guard against another source.
    pub(super) source_change: Option<String>,
    /// The rows that verification has read.
    pub(super) compared: u64,
    /// `Staged::missed`.
    pub(super) missed: u64,
    /// The table as the run has left it, for its verification.
    pub(super) outcome: Option<(Table, History)>,
}

impl Attempt {
    pub fn new(table: &str, input: &str, kind: RunKind) -> Self {
        Self {
            entry: RunRecord::new(kind),
            report: RunReport { table: table.trim().into(), input: input.into(), ..RunReport::default() },
            passed_over: 0,
            source_change: None,
            compared: 0,
            missed: 0,
            outcome: None,
        }
    }

    /// Ends it with nothing stored, since the run `earlier` has loaded the same.
    pub(super) fn skip_for(&mut self, earlier: i64) {
        let report = &mut self.report;
        (report.run, report.status, report.rejected, report.warnings) = (earlier, Status::Skipped, 0, vec![]);
    }
}
