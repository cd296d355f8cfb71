//! The transaction around each run: commit it, or roll it back and record why.

use annals_core::error::{ErrorKind, Result};
use annals_core::progress::Progress;
use annals_core::report::{RunReport, Status};
use annals_history::catalog::columns::History;
use annals_history::catalog::ledger::{self, RunKind, RunRecord};
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;

/// The guards that the user has lifted.
#[derive(Clone, Copy, Default)]
pub(super) struct Permits {
    pub(super) replace: bool,
    pub(super) mass_delete: bool,
    pub(super) other_source: bool,
    pub(super) as_is: bool,
}

pub(super) struct Session<'a> {
    pub(super) warehouse: &'a Warehouse,
    pub(super) progress: &'a dyn Progress,
    pub(super) permits: Permits,
    pub(super) dry_run: bool,
    /// What the ledger is to name as each run's source.
    pub(super) source: Option<&'a str>,
}

/// A run in the making.
pub(super) struct Attempt {
    pub(super) entry: RunRecord,
    pub(super) report: RunReport,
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
    pub(super) fn new(table: &str, input: &str, kind: RunKind) -> Self {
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

impl Session<'_> {
    /// Makes one run of each of a table's inputs. Wrong usage ends the series, since the rest would fail alike.
    pub(super) fn each<T>(
        &self,
        inputs: &[T],
        start: impl Fn(&T) -> Attempt,
        work: impl FnMut(&T, &mut Attempt) -> Result<()>,
    ) -> Vec<RunReport> {
        self.each_then(inputs, start, work, |_| {})
    }

    /// `committed` follows each run that was stored.
    pub(super) fn each_then<T>(
        &self,
        inputs: &[T],
        start: impl Fn(&T) -> Attempt,
        mut work: impl FnMut(&T, &mut Attempt) -> Result<()>,
        committed: impl Fn(&mut RunReport),
    ) -> Vec<RunReport> {
        let mut reports = Vec::new();
        // A dry run keeps one transaction open, so that each input meets the history that those before it would leave.
        let mut previewed: Vec<&T> = Vec::new();
        let mut open = false;
        for input in inputs {
            let mut attempt = start(input);
            attempt.report.source = self.source.map(Into::into);
            let mut perform = |input, attempt: &mut Attempt| {
                attempt.report.run = ledger::next_run(self.warehouse)?;
                work(input, attempt)
            };
            let mut outcome = Ok(());
            if !open {
                let replay = |()| previewed.iter().try_for_each(|&earlier| perform(earlier, &mut start(earlier)));
                outcome = self.warehouse.begin().and_then(replay);
            }
            outcome = outcome.and_then(|()| perform(input, &mut attempt));
            let stored = outcome.is_ok() && attempt.report.status == Status::Loaded;
            open = stored && self.dry_run;
            if open {
                previewed.push(input);
                attempt.report.status = Status::DryRun;
            } else if stored {
                outcome = self.warehouse.commit().map(|()| committed(&mut attempt.report));
            }
            if !stored || outcome.is_err() {
                self.warehouse.roll_back();
            }
            let misused = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Usage);
            if let Err(error) = outcome {
                attempt.report = attempt.report.stopped(error);
                // The run that it would have joined stands.
                if attempt.entry.continues {
                    attempt.report.run = ledger::next_run(self.warehouse).unwrap_or_default();
                }
                if !self.dry_run && !misused {
                    // The run's own error says more than a failure to record it would.
                    let _ = ledger::record(self.warehouse, &attempt.entry, &attempt.report);
                }
            }
            self.progress.finished(&attempt.report);
            reports.push(attempt.report);
            if misused {
                break;
            }
        }
        if open {
            self.warehouse.roll_back();
        }
        reports
    }

    /// Commits the runs that wait for it, and fails their reports if it cannot.
    pub(super) fn settle(&self, mut reports: Vec<RunReport>) -> Vec<RunReport> {
        if let Err(error) = self.warehouse.flush() {
            for report in reports.iter_mut().filter(|report| self.warehouse.is_waiting(report.run)) {
                *report = std::mem::take(report).stopped(error.clone());
                self.progress.finished(report);
            }
        }
        reports
    }
}
