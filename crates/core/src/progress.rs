//! How a caller follows a long command.

use crate::report::RunReport;

pub trait Progress: Sync {
    /// A read of one input starts. `weight` is its size, if that is known.
    fn reading(&self, _label: &str, _weight: Option<u64>) {}

    /// `weight` more of the input is done, which makes `rows` in all.
    fn advance(&self, _weight: u64, _rows: u64) {}

    /// The input is read, and its changes are being stored.
    fn storing(&self) {}

    fn finished(&self, _report: &RunReport) {}
}

pub struct Silent;

impl Progress for Silent {}
