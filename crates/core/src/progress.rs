//! How a caller follows a long call, and cancels it.

use crate::error::{Cause, Error, Result};
use crate::report::RunReport;

/// Hears how a call is getting on. Any thread may call it, and each method does nothing by default.
pub trait Progress: Sync {
    /// A read of one input starts. `weight` is its size, if that is known.
    fn reading(&self, _label: &str, _weight: Option<u64>) {}

    /// `weight` more of the input is done, which makes `rows` in all.
    fn advance(&self, _weight: u64, _rows: u64) {}

    /// The input is read, and its changes are being stored.
    fn storing(&self) {}

    /// A run, or a batch of one, has ended.
    fn finished(&self, _report: &RunReport) {}

    /// While following: a batch has changed something, or has failed.
    fn followed(&self, _report: &RunReport) {}

    /// While following: a fault is being waited out.
    fn waiting_out(&self, _fault: &Error) {}

    /// It is asked between batches of rows. Once it is true, the run in hand is rolled back, and it and all later ones
    /// fail with [`Cause::Cancelled`]. A call that follows stores the batch in hand instead, and returns.
    fn is_cancelled(&self) -> bool {
        false
    }
}

pub struct Silent;

impl Progress for Silent {}

pub fn stop_if_cancelled(progress: &dyn Progress) -> Result<()> {
    if progress.is_cancelled() { Err(Error::failed("it was cancelled").with_cause(Cause::Cancelled)) } else { Ok(()) }
}

/// Passes on how runs get on, and lets each of them finish.
pub struct Uncancelled<'a>(pub &'a dyn Progress);

impl Progress for Uncancelled<'_> {
    fn reading(&self, label: &str, weight: Option<u64>) {
        self.0.reading(label, weight);
    }

    fn advance(&self, weight: u64, rows: u64) {
        self.0.advance(weight, rows);
    }

    fn storing(&self) {
        self.0.storing();
    }

    fn finished(&self, report: &RunReport) {
        self.0.finished(report);
    }
}
