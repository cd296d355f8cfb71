//! Puts Arrow columns into a temporary table.

use annals_core::error::{OrFail, Result};
use arrow::array::{ArrayRef, RecordBatch};

use super::Warehouse;

pub(crate) const STAGING: &str = "staging rows";

/// An appender goes by position, so the columns need no names.
pub(crate) fn batch_of(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column))).or_fail(STAGING)
}

impl Warehouse {
    pub fn append(&self, name: &str, batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Result<()> {
        let mut appender = self.appender(name)?;
        for batch in batches {
            appender.append_record_batch(batch?).or_fail(STAGING)?;
        }
        appender.flush().or_fail(STAGING)
    }
}
