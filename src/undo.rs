//! `undo`, and finishing one that was killed.

use std::fs;
use std::path::{Path, PathBuf};

use annals_core::error::{OrFail, Result};
use annals_core::report::RunReport;
use annals_history::catalog::ledger;
use annals_history::undo::withdraw;

use crate::options::UndoOptions;
use crate::project::Annals;

impl Annals {
    /// Withdraws one run: history becomes what the other runs alone would have made it.
    pub fn undo(&self, run: i64, options: &UndoOptions) -> Result<RunReport> {
        let (store, dry_run) = (self.existing(options.dry_run)?, options.dry_run);
        let marker = unfinished_undo(&store.path);
        let was_begun = fs::read_to_string(&marker).is_ok_and(|begun| begun == run.to_string());
        let report = match ledger::undo_of(&store, run)? {
            Some(report) if was_begun => report,
            _ => store.amend(dry_run, || {
                let report = withdraw(&store, run)?;
                if !dry_run {
                    fs::write(&marker, run.to_string()).or_fail(format_args!("cannot write {}", marker.display()))?;
                }
                Ok(report)
            })?,
        };
        store.tidy_spark_files(&report.table)?;
        self.deliver_amendment(store, dry_run)?;
        if !dry_run {
            // If it stays, a repeat of this undo only passes for the rest of it.
            let _ = fs::remove_file(marker);
        }
        Ok(report.as_dry_run_if(dry_run))
    }
}

/// A file that names the run being undone, from before the commit until all is published and sent. It tells the rest of
/// a killed undo from a second one, which is a mistake. In the warehouse it could not outlast the file's closing.
pub(crate) fn unfinished_undo(warehouse: &Path) -> PathBuf {
    warehouse.with_added_extension("undoing")
}
